//! The cohort tree with its usage, and lists of Workloads.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::Serialize;

use super::explain::pending_reason;
use super::{ClusterSnapshot, ResourceKind, WorkloadPhase, WorkloadSummary, format_resources};
use crate::api::kueue::{ClusterQueue, Conditions, LocalQueue, condition};
use crate::model::{Amount, Name, NamespacedName, ObjectId, Resolvability};
use crate::queueing::status::inspect::HierarchyEntry;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueRow {
    /// Cohort or ClusterQueue; LocalQueue for a user who may not see those.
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
    /// Its position among its ClusterQueue's pending Workloads, from 1.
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

pub fn queue_tree(snapshot: &ClusterSnapshot) -> Vec<QueueRow> {
    if !snapshot.permissions().has_quota() {
        return snapshot.store().read_all(ResourceKind::LocalQueue).map(local_queue_row).collect();
    }
    snapshot.queueing().hierarchy_roots().into_iter().map(|root| queue_row(snapshot, root)).collect()
}

/// The row of a ClusterQueue or LocalQueue.
pub fn find_queue(tree: Vec<QueueRow>, name: &str) -> Option<QueueRow> {
    let is_wanted = |row: &QueueRow| row.kind != "Cohort" && row.name == name;
    tree.into_iter().find_map(|row| if is_wanted(&row) { Some(row) } else { find_queue(row.children, name) })
}

fn queue_row(snapshot: &ClusterSnapshot, entry: HierarchyEntry) -> QueueRow {
    let HierarchyEntry { name, is_queue, quotas, children } = entry;
    let children: Vec<_> = children.into_iter().map(|child| queue_row(snapshot, child)).collect();
    let report = snapshot.queueing().queue_report(&name).filter(|_| is_queue);
    let inactive = match &report {
        None => None,
        Some(report) if snapshot.is_complete() => report.inactive.map(|cause| format!("It admits nothing: {cause}.")),
        Some(_) => {
            let queue = snapshot.store().read::<ClusterQueue>(ResourceKind::ClusterQueue, "", &name);
            queue.and_then(|queue| inactive_message(queue.status.conditions))
        }
    };
    let (running, waiting) = report.map_or((0, 0), |report| (report.stats.reserving(), report.stats.pending()));
    let quotas = quotas.into_iter().map(|((flavor, resource), it)| {
        let [nominal, used, borrowed, lent, ceiling] =
            [it.nominal, it.used, it.borrowed, it.lent, it.potential_available].map(Amount::as_f64);
        QuotaRow { flavor, resource, nominal: Some(nominal), used, borrowed, lent, ceiling: Some(ceiling) }
    });
    QueueRow {
        kind: if is_queue { "ClusterQueue" } else { "Cohort" },
        name: name.into(),
        inactive,
        running: running + children.iter().map(|child| child.running).sum::<usize>(),
        waiting: waiting + children.iter().map(|child| child.waiting).sum::<usize>(),
        quotas: quotas.collect(),
        children,
    }
}

/// From the status that the server has published.
fn local_queue_row(LocalQueue { metadata, status, .. }: LocalQueue) -> QueueRow {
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
        name: ObjectId::of(&metadata).to_string(),
        running: status.reserving_workloads.try_into().unwrap_or(0),
        waiting: status.pending_workloads.try_into().unwrap_or(0),
        quotas: quotas.collect(),
        inactive: inactive_message(status.conditions),
        children: Vec::new(),
    }
}

fn inactive_message(conditions: Vec<Condition>) -> Option<String> {
    conditions.of_type(condition::ACTIVE).filter(|active| active.status != "True").map(|it| it.message.clone())
}

/// The fields are in the order by which a list is sorted.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ListEntry<'a> {
    phase: WorkloadPhase,
    lacks_position: bool,
    position: Option<usize>,
    created: Timestamp,
    key: &'a NamespacedName,
    queue: Option<&'a Name>,
}

/// Pending Workloads first, by their position in the queue, and then the others by age.
pub fn list_workloads(snapshot: &ClusterSnapshot, filter: &WorkloadFilter, skip: usize, take: usize) -> WorkloadPage {
    let words: Vec<_> = filter.words.to_lowercase().split_whitespace().map(String::from).collect();
    let cluster_queues: BTreeMap<_, _> = snapshot.local_queues().collect();
    let mut positions = BTreeMap::<&Name, foldhash::HashMap<NamespacedName, usize>>::new();
    let mut found = Vec::new();
    for (key, summary) in snapshot.store().workloads() {
        let WorkloadSummary { phase, created, .. } = *summary;
        let is_in_phase = filter.phases.is_empty() || filter.phases.contains(&phase);
        if !is_in_phase || !["", &key.namespace].contains(&filter.namespace) {
            continue;
        }
        let local = summary.local_queue_key(key);
        let queue = summary.reserved_in.as_ref().or(cluster_queues.get(&local).copied());
        let is_in_queue = match filter.queue.split_once('/') {
            Some((namespace, name)) => local.namespace == namespace && local.name == name,
            None => filter.queue.is_empty() || queue.is_some_and(|queue| queue == filter.queue),
        };
        let owner = summary.owners.first().map(|owner| &owner.key.name);
        let names = [Some(&key.namespace), Some(&key.name), Some(&local.name), queue, owner];
        if is_in_queue && words.iter().all(|word| names.iter().flatten().any(|name| name.contains(word))) {
            let position = queue.filter(|_| phase == WorkloadPhase::Waiting).and_then(|queue| {
                let numbered = || snapshot.pending_in(queue).into_iter().zip(1..).collect();
                positions.entry(queue).or_insert_with(numbered).get(key).copied()
            });
            found.push(ListEntry { phase, lacks_position: position.is_none(), position, created, key, queue });
        }
    }
    let (total, end) = (found.len(), skip.saturating_add(take));
    if end < total {
        found.select_nth_unstable(end);
        found.truncate(end);
    }
    found.sort_unstable();
    WorkloadPage { total, rows: found.into_iter().skip(skip).map(|entry| workload_row(snapshot, entry)).collect() }
}

fn workload_row(snapshot: &ClusterSnapshot, ListEntry { key, queue, position, .. }: ListEntry) -> WorkloadRow {
    let summary = &snapshot.store().workloads()[key];
    let reason = pending_reason(snapshot, key);
    WorkloadRow {
        namespace: key.namespace.clone(),
        workload: key.name.clone(),
        job: summary.title(key),
        phase: summary.phase,
        local_queue: summary.local_queue.clone(),
        cluster_queue: queue.cloned(),
        place: position,
        priority: summary.priority,
        created: summary.created,
        needs: snapshot.queueing().total_requests(key).as_ref().map(format_resources).unwrap_or_default(),
        never: reason.as_ref().is_some_and(|reason| reason.resolvability == Resolvability::Never),
        reason: reason.as_ref().map(|reason| reason.code),
        message: reason.map(|reason| reason.message).unwrap_or_default(),
    }
}
