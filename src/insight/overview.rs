//! The cohort tree with its usage, and lists of Workloads.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::picture::read;
use super::{Brief, Phase, Picture, Sort, spell};
use crate::api::kueue::{ClusterQueue, Conditions, LocalQueue, condition};
use crate::model::{Amount, Name, Outlook};
use crate::queueing::{LocalKey, Whose, inspect};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Branch {
    /// A LocalQueue only for those who may not see the ClusterQueues.
    pub kind: &'static str,
    pub name: String,
    /// Why it admits nothing.
    pub inactive: Option<String>,
    pub running: usize,
    pub waiting: usize,
    pub quotas: Vec<Quota>,
    pub children: Vec<Branch>,
}

/// In CPUs, bytes or devices.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Quota {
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
pub struct Row {
    pub namespace: Name,
    pub workload: Name,
    pub job: String,
    pub phase: Phase,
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
pub struct Page {
    pub total: usize,
    pub rows: Vec<Row>,
}

/// Empty texts select everything.
#[derive(Debug, Default)]
pub struct Filter<'a> {
    pub queue: &'a str,
    pub namespace: &'a str,
    pub words: &'a str,
    pub phases: &'a [Phase],
}

/// As `Job/train`.
pub fn title(key: &LocalKey, brief: &Brief) -> String {
    match &brief.owners[..] {
        [(owner, _)] => format!("{}/{}", owner.kind, owner.name),
        _ => format!("Workload/{}", key.name),
    }
}

impl Picture {
    pub fn tree(&self) -> Vec<Branch> {
        if self.sight.has_quota() {
            return self.queues.branches().into_iter().map(|branch| self.branch(branch)).collect();
        }
        self.all(Sort::LocalQueue).filter_map(|object| read(object).ok()).map(local_branch).collect()
    }

    fn branch(&self, inspect::Branch { name, is_queue, quotas, children }: inspect::Branch) -> Branch {
        let children: Vec<_> = children.into_iter().map(|child| self.branch(child)).collect();
        let report = self.queues.queue_report(&name).filter(|_| is_queue);
        let inactive = match &report {
            Some(_) if !self.is_whole() => self.read::<ClusterQueue>(Sort::ClusterQueue, "", &name).and_then(|queue| {
                queue
                    .status
                    .conditions
                    .of_type(condition::ACTIVE)
                    .filter(|it| it.status != "True")
                    .map(|it| it.message.clone())
            }),
            report => report.as_ref().and_then(|it| it.inactive).map(|cause| format!("It admits nothing: {cause}.")),
        };
        let (running, waiting) = report.map_or((0, 0), |it| (it.tally.reserving(), it.tally.pending()));
        let quotas = quotas.into_iter().map(|((flavor, resource), it)| {
            let [nominal, used, borrowed, lent, ceiling] =
                [it.nominal, it.used, it.borrowed, it.lent, it.ceiling].map(Amount::as_f64);
            Quota { flavor, resource, nominal: Some(nominal), used, borrowed, lent, ceiling: Some(ceiling) }
        });
        Branch {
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
    pub(super) fn line(&self, queue: &Name) -> Vec<LocalKey> {
        let line = self.sight.has_quota().then(|| self.queues.pending(&Whose::Cluster(queue.clone()))).flatten();
        line.into_iter().flatten().map(|waiting| waiting.object.into()).collect()
    }

    /// Waiting ones first, by their place in line, and then the others by age.
    pub fn list(&self, filter: &Filter, skip: usize, take: usize) -> Page {
        let words: Vec<_> = filter.words.to_lowercase().split_whitespace().map(String::from).collect();
        let locals = self.all(Sort::LocalQueue).map(|it| it.key.local());
        let targets: BTreeMap<_, _> = locals
            .filter_map(|key| Some((self.queues.local_report(&key)?.queue, key)))
            .map(|(queue, key)| (key, queue))
            .collect();
        let mut lines = BTreeMap::<&Name, foldhash::HashMap<LocalKey, usize>>::new();
        let mut found = Vec::new();
        for (key, brief) in &self.workloads {
            if !(filter.phases.is_empty() || filter.phases.contains(&brief.phase))
                || !["", &key.namespace].contains(&filter.namespace)
            {
                continue;
            }
            let local = LocalKey { namespace: key.namespace.clone(), name: brief.local_queue.clone() };
            let queue = brief.reserved_in.as_ref().or(targets.get(&local).copied());
            let is_in_queue = match filter.queue.split_once('/') {
                Some((namespace, name)) => local.namespace == namespace && local.name == name,
                None => filter.queue.is_empty() || queue.is_some_and(|queue| queue == filter.queue),
            };
            let names = || {
                [&key.namespace, &key.name, &brief.local_queue]
                    .into_iter()
                    .chain(queue)
                    .chain(brief.owners.first().map(|it| &it.0.name))
            };
            if is_in_queue && words.iter().all(|word| names().any(|name| name.contains(word))) {
                let place = queue.filter(|_| brief.phase == Phase::Waiting).and_then(|queue| {
                    lines
                        .entry(queue)
                        .or_insert_with(|| self.line(queue).into_iter().zip(1..).collect())
                        .get(key)
                        .copied()
                });
                found.push(((brief.phase, place.is_none(), place, brief.created, key), queue));
            }
        }
        let (total, end) = (found.len(), skip.saturating_add(take));
        if end < total {
            found.select_nth_unstable(end);
            found.truncate(end);
        }
        found.sort_unstable();
        let rows = found.into_iter().skip(skip).map(|((.., place, _, key), queue)| self.row(key, queue, place));
        Page { total, rows: rows.collect() }
    }

    fn row(&self, key: &LocalKey, queue: Option<&Name>, place: Option<usize>) -> Row {
        let (brief, answer) = (&self.workloads[key], self.answer(key));
        Row {
            namespace: key.namespace.clone(),
            workload: key.name.clone(),
            job: title(key, brief),
            phase: brief.phase,
            local_queue: brief.local_queue.clone(),
            cluster_queue: queue.cloned(),
            place,
            priority: brief.priority,
            created: brief.created,
            needs: self.queues.needs(key).as_ref().map(spell).unwrap_or_default(),
            never: answer.as_ref().is_some_and(|it| it.outlook == Outlook::Never),
            reason: answer.as_ref().map(|it| it.code),
            message: answer.map(|it| it.message).unwrap_or_default(),
        }
    }
}

/// From what the server has published.
fn local_branch(queue: LocalQueue) -> Branch {
    let (status, size) = (&queue.status, |count: i32| count.try_into().unwrap_or(0));
    let quotas = status.flavors_reservation.iter().flat_map(|flavor| {
        flavor.resources.iter().map(|usage| Quota {
            flavor: Name::new(&flavor.name),
            resource: Name::new(&usage.name),
            used: usage.total.as_ref().and_then(|total| Amount::parse(total).ok()).unwrap_or_default().as_f64(),
            ..Quota::default()
        })
    });
    Branch {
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
