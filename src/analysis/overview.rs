//! The cohort tree with its usage, and lists of Workloads.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::Serialize;

use super::explain::job_reason;
use super::search::Search;
use super::{ClusterSnapshot, JobStatus, ResourceKind, WorkloadPhase, WorkloadSummary, format_resources};
use crate::api::kueue::{ClusterQueue, Conditions, LocalQueue, condition};
use crate::model::start::StartTimes;
use crate::model::{Amount, Name, NamespacedName, ObjectId, Resolvability};
use crate::queueing::StartForecast;
use crate::queueing::status::inspect::HierarchyEntry;

/// One list tries pods on this many nodes in all. For the rest of its pods it gives what the scheduler has said.
const MAX_FIT_CHECKS: usize = 250_000;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueRow {
    /// Cohort or ClusterQueue; LocalQueue for a user who may not see those.
    pub kind: &'static str,
    pub name: String,
    /// Why it admits nothing.
    pub inactive: Option<String>,
    pub running: usize,
    /// The jobs that hold quota and do not run. Where that is unknown, `running` counts all that hold quota.
    pub not_running: Option<usize>,
    pub waiting: usize,
    pub quotas: Vec<QuotaRow>,
    /// In words, one for each resource that its QueuePolicy has a budget for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub budget: Vec<String>,
    pub children: Vec<QueueRow>,
}

/// In CPUs, bytes or devices.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaRow {
    pub flavor: Name,
    pub resource: Name,
    pub used: f64,
    /// This and what follows is unknown for a LocalQueue.
    pub nominal: Option<f64>,
    pub borrowed: Option<f64>,
    pub lent: Option<f64>,
    pub ceiling: Option<f64>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadRow {
    pub namespace: Name,
    pub workload: Name,
    pub job: String,
    pub phase: WorkloadPhase,
    pub status: JobStatus,
    pub local_queue: Name,
    pub cluster_queue: Option<Name>,
    /// Its position among its ClusterQueue's pending Workloads, from 1.
    pub place: Option<usize>,
    pub start: StartTimes,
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
    pub statuses: &'a [JobStatus],
}

pub fn queue_tree(snapshot: &ClusterSnapshot) -> Vec<QueueRow> {
    let (mut by_cluster_queue, mut by_local_queue) = (BTreeMap::new(), BTreeMap::<_, [usize; 2]>::new());
    for (key, summary) in snapshot.store().workloads().iter().filter(|(_, it)| it.phase.holds_quota()) {
        let is_idle = usize::from(JobStatus::of(snapshot, key, summary) != JobStatus::Running);
        *by_cluster_queue.entry(summary.reserved_in.clone().unwrap_or_default()).or_default() += is_idle;
        by_local_queue.entry(summary.local_queue_key(key)).or_default()[is_idle] += 1;
    }
    if snapshot.permissions().has_quota() {
        let roots = snapshot.queueing().hierarchy_roots().into_iter();
        return roots.map(|root| queue_row(snapshot, root, &by_cluster_queue)).collect();
    }
    let rows = snapshot.store().read_all::<LocalQueue>(ResourceKind::LocalQueue).map(|queue| {
        let (key, row) = (NamespacedName::from(&ObjectId::of(&queue.metadata)), local_queue_row(queue));
        match by_local_queue.get(&key).copied().unwrap_or_default() {
            _ if !snapshot.permissions().has(ResourceKind::Workload, &key.namespace) => row,
            [running, not_running] => QueueRow { running, not_running: Some(not_running), ..row },
        }
    });
    rows.collect()
}

/// How many of the jobs that the user may see are in each state. An empty namespace stands for all.
pub fn status_counts(snapshot: &ClusterSnapshot, namespace: &str) -> BTreeMap<JobStatus, usize> {
    let mut counts = BTreeMap::new();
    let workloads = snapshot.store().workloads().iter().filter(|(key, _)| ["", &key.namespace].contains(&namespace));
    for (key, summary) in workloads.filter(|(_, it)| !it.is_past_slice) {
        *counts.entry(JobStatus::of(snapshot, key, summary)).or_default() += 1;
    }
    counts
}

/// The row of a ClusterQueue or LocalQueue.
pub fn find_queue(tree: Vec<QueueRow>, name: &str) -> Option<QueueRow> {
    let is_wanted = |row: &QueueRow| row.kind != "Cohort" && row.name == name;
    tree.into_iter().find_map(|row| if is_wanted(&row) { Some(row) } else { find_queue(row.children, name) })
}

fn queue_row(snapshot: &ClusterSnapshot, entry: HierarchyEntry, not_running: &BTreeMap<Name, usize>) -> QueueRow {
    let HierarchyEntry { name, is_queue, quotas, children } = entry;
    let children: Vec<_> = children.into_iter().map(|child| queue_row(snapshot, child, not_running)).collect();
    let report = snapshot.queueing().queue_report(&name).filter(|_| is_queue);
    let inactive = match &report {
        None => None,
        Some(report) if snapshot.is_complete() => report.inactive.map(|cause| format!("It admits nothing: {cause}.")),
        Some(_) => {
            let queue = snapshot.store().read::<ClusterQueue>(ResourceKind::ClusterQueue, "", &name);
            queue.and_then(|queue| inactive_message(queue.status.conditions))
        }
    };
    let (reserving, waiting) = report.map_or((0, 0), |report| (report.stats.reserving(), report.stats.pending()));
    let not_running = not_running.get(&name).copied().filter(|_| is_queue).unwrap_or(0);
    let quotas = quotas.into_iter().map(|((flavor, resource), it)| {
        let [nominal, borrowed, lent, ceiling] =
            [it.nominal, it.borrowed, it.lent, it.potential_available].map(|amount| Some(amount.as_f64()));
        QuotaRow { flavor, resource, used: it.used.as_f64(), nominal, borrowed, lent, ceiling }
    });
    QueueRow {
        kind: if is_queue { "ClusterQueue" } else { "Cohort" },
        budget: if is_queue { super::policies::budget_lines(snapshot, &name) } else { Vec::new() },
        name: name.into(),
        inactive,
        running: reserving.saturating_sub(not_running) + children.iter().map(|child| child.running).sum::<usize>(),
        not_running: Some(not_running + children.iter().filter_map(|child| child.not_running).sum::<usize>()),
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
        not_running: None,
        waiting: status.pending_workloads.try_into().unwrap_or(0),
        quotas: quotas.collect(),
        inactive: inactive_message(status.conditions),
        budget: Vec::new(),
        children: Vec::new(),
    }
}

fn inactive_message(conditions: Vec<Condition>) -> Option<String> {
    conditions.of_type(condition::ACTIVE).filter(|active| active.status != "True").map(|it| it.message.clone())
}

/// The fields are in the order by which a list is sorted.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ListEntry<'a> {
    /// False for a job whose whole name was searched for.
    is_inexact: bool,
    /// False for an admitted job that does not run.
    is_in_order: bool,
    phase: WorkloadPhase,
    lacks_position: bool,
    position: Option<usize>,
    created: Timestamp,
    key: &'a NamespacedName,
    queue: Option<&'a Name>,
    status: JobStatus,
}

/// First the admitted jobs that do not run, then pending Workloads by their position, and then the others by age.
pub fn list_workloads(snapshot: &ClusterSnapshot, filter: &WorkloadFilter, skip: usize, take: usize) -> WorkloadPage {
    let search = Search::new(filter.words);
    let cluster_queues: BTreeMap<_, _> = snapshot.local_queues().collect();
    let mut positions = BTreeMap::<&Name, foldhash::HashMap<NamespacedName, usize>>::new();
    let mut found = Vec::new();
    for (key, summary) in snapshot.store().workloads().iter() {
        let WorkloadSummary { phase, created, .. } = *summary;
        let is_in_phase = filter.phases.is_empty() || filter.phases.contains(&phase);
        if !is_in_phase || summary.is_past_slice || !["", &key.namespace].contains(&filter.namespace) {
            continue;
        }
        let status = JobStatus::of(snapshot, key, summary);
        if !filter.statuses.is_empty() && !filter.statuses.contains(&status) {
            continue;
        }
        let local = summary.local_queue_key(key);
        let queue = summary.reserved_in.as_ref().or(cluster_queues.get(&local).copied());
        let is_in_queue = match filter.queue.split_once('/') {
            Some((namespace, name)) => local.namespace == namespace && local.name == name,
            None => filter.queue.is_empty() || queue.is_some_and(|queue| queue == filter.queue),
        };
        if is_in_queue && search.finds_job(snapshot.store(), key, summary, queue) {
            let position = queue.filter(|_| phase == WorkloadPhase::Waiting).and_then(|queue| {
                let numbered = || snapshot.pending_in(queue).into_iter().zip(1..).collect();
                positions.entry(queue).or_insert_with(numbered).get(key).copied()
            });
            let (is_in_order, lacks_position) = (status != JobStatus::NotRunning, position.is_none());
            let is_inexact = !search.names(summary);
            found.push(ListEntry {
                is_inexact,
                is_in_order,
                phase,
                lacks_position,
                position,
                created,
                key,
                queue,
                status,
            });
        }
    }
    let (total, end) = (found.len(), skip.saturating_add(take));
    if end < total {
        found.select_nth_unstable(end);
        found.truncate(end);
    }
    found.sort_unstable();
    let tried = MAX_FIT_CHECKS / snapshot.placement().all_node_facts().count().max(1);
    let mut starts = StartForecast::default();
    let rows = found.into_iter().skip(skip).enumerate();
    let rows = rows.map(|(index, it)| workload_row(snapshot, it, index < tried, &mut starts));
    WorkloadPage { total, rows: rows.collect() }
}

fn workload_row(
    snapshot: &ClusterSnapshot,
    entry: ListEntry,
    tries_nodes: bool,
    starts: &mut StartForecast,
) -> WorkloadRow {
    let ListEntry { key, queue, position, status, .. } = entry;
    let summary = &snapshot.store().workloads()[key];
    let reason = job_reason(snapshot, key, status, tries_nodes);
    let never = reason.as_ref().is_some_and(|reason| reason.resolvability == Resolvability::Never);
    WorkloadRow {
        namespace: key.namespace.clone(),
        workload: key.name.clone(),
        job: summary.title(key),
        phase: summary.phase,
        status,
        local_queue: summary.local_queue.clone(),
        cluster_queue: queue.cloned(),
        place: position,
        start: if never { StartTimes::default() } else { snapshot.start_of(key, starts) },
        priority: summary.priority,
        created: summary.created,
        needs: snapshot.queueing().total_requests(key).as_ref().map(format_resources).unwrap_or_default(),
        never,
        reason: reason.as_ref().map(|reason| reason.code),
        message: reason.map(|reason| reason.message).unwrap_or_default(),
    }
}
