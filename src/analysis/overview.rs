//! The cohort tree with its usage, and lists of Workloads.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::snapshot::read;
use super::{ClusterSnapshot, ResourceKind, WorkloadPhase, WorkloadSummary, spell};
use crate::api::kueue::{ClusterQueue, Conditions, LocalQueue, condition};
use crate::model::{Amount, Name, NamespacedName, Resolvability};
use crate::queueing::QueueRef;
use crate::queueing::status::inspect;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueRow {
    /// A LocalQueue only for those who may not see the ClusterQueues.
    pub kind: &'static str,
    pub name: String,
    /// Why it admits nothing.
    pub inactive: Option<String>,
    pub running: usize,
    pub waiting: usize,
    pub quotas: Vec<QuotaRow>,
    pub children: Vec<QueueRow>,
}

/// In CPUs, bytes or devices.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaRow {
    pub flavor: Name,
    pub resource: Name,
    /// Unknown for a LocalQueue.
    pub nominal: Option<f64>,
    pub used: f64,
    pub borrowed: f64,
    pub lent: f64,
    pub ceiling: Option<f64>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadRow {
    pub namespace: Name,
    pub workload: Name,
    pub job: String,
    pub phase: WorkloadPhase,
    pub local_queue: Name,
    pub cluster_queue: Option<Name>,
    /// In its ClusterQueue's line, from 1.
    pub place: Option<usize>,
    pub priority: i32,
    pub created: Timestamp,
    pub needs: String,
    pub never: bool,
    pub reason: Option<&'static str>,
    pub message: String,
}

#[derive(Debug, Serialize)]
pub struct WorkloadPage {
    pub total: usize,
    pub rows: Vec<WorkloadRow>,
}

/// Empty texts select everything.
#[derive(Debug, Default)]
pub struct WorkloadFilter<'a> {
    pub queue: &'a str,
    pub namespace: &'a str,
    pub words: &'a str,
    pub phases: &'a [WorkloadPhase],
}

/// As `Job/train`.
pub fn title(key: &NamespacedName, summary: &WorkloadSummary) -> String {
    match &summary.owners[..] {
        [(owner, _)] => format!("{}/{}", owner.kind, owner.name),
        _ => format!("Workload/{}", key.name),
    }
}

impl ClusterSnapshot {
    pub fn tree(&self) -> Vec<QueueRow> {
        if self.permissions.has_quota() {
            return self.queues.hierarchy_roots().into_iter().map(|branch| self.branch(branch)).collect();
        }
        self.all(ResourceKind::LocalQueue).filter_map(|object| read(object).ok()).map(local_branch).collect()
    }

    fn branch(
        &self,
        inspect::HierarchyEntry { name, is_queue, quotas, children }: inspect::HierarchyEntry,
    ) -> QueueRow {
        let children: Vec<_> = children.into_iter().map(|child| self.branch(child)).collect();
        let report = self.queues.queue_report(&name).filter(|_| is_queue);
        let inactive = match &report {
            Some(_) if !self.is_complete() => {
                self.read::<ClusterQueue>(ResourceKind::ClusterQueue, "", &name).and_then(|queue| {
                    queue
                        .status
                        .conditions
                        .of_type(condition::ACTIVE)
                        .filter(|it| it.status != "True")
                        .map(|it| it.message.clone())
                })
            }
            report => report.as_ref().and_then(|it| it.inactive).map(|cause| format!("It admits nothing: {cause}.")),
        };
        let (running, waiting) = report.map_or((0, 0), |it| (it.stats.reserving(), it.stats.pending()));
        let quotas = quotas.into_iter().map(|((flavor, resource), it)| {
            let [nominal, used, borrowed, lent, ceiling] =
                [it.nominal, it.used, it.borrowed, it.lent, it.ceiling].map(Amount::as_f64);
            QuotaRow { flavor, resource, nominal: Some(nominal), used, borrowed, lent, ceiling: Some(ceiling) }
        });
        QueueRow {
            kind: if is_queue { "ClusterQueue" } else { "Cohort" },
            name: name.into(),
            inactive,
            running: running + children.iter().map(|it| it.running).sum::<usize>(),
            waiting: waiting + children.iter().map(|it| it.waiting).sum::<usize>(),
            quotas: quotas.collect(),
            children,
        }
    }

    /// The Workloads of a ClusterQueue's line, in order; none where that cannot be known.
    pub(super) fn pending_in(&self, queue: &Name) -> Vec<NamespacedName> {
        let line =
            self.permissions.has_quota().then(|| self.queues.pending(&QueueRef::Cluster(queue.clone()))).flatten();
        line.into_iter().flatten().map(|waiting| waiting.object.into()).collect()
    }

    /// Waiting ones first, by their place in line, and then the others by age.
    pub fn list(&self, filter: &WorkloadFilter, skip: usize, take: usize) -> WorkloadPage {
        let words: Vec<_> = filter.words.to_lowercase().split_whitespace().map(String::from).collect();
        let locals = self.all(ResourceKind::LocalQueue).map(|it| it.key.namespaced_name());
        let targets: BTreeMap<_, _> = locals
            .filter_map(|key| Some((self.queues.local_report(&key)?.queue, key)))
            .map(|(queue, key)| (key, queue))
            .collect();
        let mut lines = BTreeMap::<&Name, foldhash::HashMap<NamespacedName, usize>>::new();
        let mut found = Vec::new();
        for (key, summary) in &self.workloads {
            if !(filter.phases.is_empty() || filter.phases.contains(&summary.phase))
                || !["", &key.namespace].contains(&filter.namespace)
            {
                continue;
            }
            let local = NamespacedName { namespace: key.namespace.clone(), name: summary.local_queue.clone() };
            let queue = summary.reserved_in.as_ref().or(targets.get(&local).copied());
            let is_in_queue = match filter.queue.split_once('/') {
                Some((namespace, name)) => local.namespace == namespace && local.name == name,
                None => filter.queue.is_empty() || queue.is_some_and(|queue| queue == filter.queue),
            };
            let names = || {
                [&key.namespace, &key.name, &summary.local_queue]
                    .into_iter()
                    .chain(queue)
                    .chain(summary.owners.first().map(|it| &it.0.name))
            };
            if is_in_queue && words.iter().all(|word| names().any(|name| name.contains(word))) {
                let place = queue.filter(|_| summary.phase == WorkloadPhase::Waiting).and_then(|queue| {
                    lines
                        .entry(queue)
                        .or_insert_with(|| self.pending_in(queue).into_iter().zip(1..).collect())
                        .get(key)
                        .copied()
                });
                found.push(((summary.phase, place.is_none(), place, summary.created, key), queue));
            }
        }
        let (total, end) = (found.len(), skip.saturating_add(take));
        if end < total {
            found.select_nth_unstable(end);
            found.truncate(end);
        }
        found.sort_unstable();
        let rows = found.into_iter().skip(skip).map(|((.., place, _, key), queue)| self.row(key, queue, place));
        WorkloadPage { total, rows: rows.collect() }
    }

    fn row(&self, key: &NamespacedName, queue: Option<&Name>, place: Option<usize>) -> WorkloadRow {
        let (summary, answer) = (&self.workloads[key], self.pending_reason(key));
        WorkloadRow {
            namespace: key.namespace.clone(),
            workload: key.name.clone(),
            job: title(key, summary),
            phase: summary.phase,
            local_queue: summary.local_queue.clone(),
            cluster_queue: queue.cloned(),
            place,
            priority: summary.priority,
            created: summary.created,
            needs: self.queues.needs(key).as_ref().map(spell).unwrap_or_default(),
            never: answer.as_ref().is_some_and(|it| it.resolvability == Resolvability::Never),
            reason: answer.as_ref().map(|it| it.code),
            message: answer.map(|it| it.message).unwrap_or_default(),
        }
    }
}

/// From what the server has published.
fn local_branch(queue: LocalQueue) -> QueueRow {
    let (status, size) = (&queue.status, |count: i32| count.try_into().unwrap_or(0));
    let quotas = status.flavors_reservation.iter().flat_map(|flavor| {
        flavor.resources.iter().map(|usage| QuotaRow {
            flavor: Name::new(&flavor.name),
            resource: Name::new(&usage.name),
            used: usage.total.as_ref().and_then(|total| Amount::parse(total).ok()).unwrap_or_default().as_f64(),
            ..QuotaRow::default()
        })
    });
    QueueRow {
        kind: "LocalQueue",
        name: crate::model::ObjectId::of(&queue.metadata).to_string(),
        inactive: status
            .conditions
            .of_type(condition::ACTIVE)
            .filter(|it| it.status != "True")
            .map(|it| it.message.clone()),
        running: size(status.reserving_workloads),
        waiting: size(status.pending_workloads),
        quotas: quotas.collect(),
        children: Vec::new(),
    }
}
