//! What the dashboard's timeline draws: Reservations, running jobs up to their limits, and the starts of waiting ones.

use jiff::Timestamp;
use serde::Serialize;

use super::overview::{WorkloadFilter, WorkloadRow, list_workloads};
use super::reservations::{ReservationRow, reservation_rows};
use super::{ClusterSnapshot, ResourceKind, WorkloadPhase};
use crate::api::kueue::{Conditions, condition};
use crate::model::NamespacedName;

/// Of each of the three lists.
const MAX_ROWS: usize = 100;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    pub reservations: Vec<ReservationRow>,
    pub running: TimelineJobs,
    pub waiting: TimelineJobs,
    /// If not, a job without a limit may have its queue's default.
    pub knows_default_limits: bool,
}

#[derive(Serialize)]
pub struct TimelineJobs {
    pub total: usize,
    pub rows: Vec<TimelineJob>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TimelineJob {
    #[serde(flatten)]
    pub row: WorkloadRow,
    pub admitted: Option<Timestamp>,
    /// What is left of its time limit for this run.
    pub allowed_seconds: Option<u64>,
    /// When a Reservation will evict it.
    pub evict_at: Option<Timestamp>,
}

/// The filter's phases are ignored.
pub fn timeline(snapshot: &ClusterSnapshot, filter: &WorkloadFilter) -> Timeline {
    let mut reservations = reservation_rows(snapshot);
    let with_times = |row: WorkloadRow| {
        let key = NamespacedName { namespace: row.namespace.clone(), name: row.workload.clone() };
        let status = snapshot.store().workload(&key).map(|workload| workload.status).unwrap_or_default();
        let used = status.accumulated_past_execution_time_seconds.and_then(|used| used.try_into().ok()).unwrap_or(0);
        let in_the_way = reservations.iter().flat_map(|it| &it.still_running).map(|it| &it.entry);
        let own = in_the_way.filter(|it| (&it.namespace, &it.workload) == (&key.namespace, &key.name));
        TimelineJob {
            admitted: status.conditions.find_true(condition::ADMITTED).map(|it| it.last_transition_time.0),
            allowed_seconds: snapshot.queueing().time_limit(&key).map(|limit| limit.as_secs().saturating_sub(used)),
            evict_at: own.filter_map(|it| it.evict_at).min(),
            row,
        }
    };
    let [running, waiting] = [WorkloadPhase::Admitted, WorkloadPhase::Waiting].map(|phase| {
        let page = list_workloads(snapshot, &WorkloadFilter { phases: &[phase], ..*filter }, 0, MAX_ROWS);
        TimelineJobs { total: page.total, rows: page.rows.into_iter().map(&with_times).collect() }
    });
    // Maintenance concerns the jobs of every queue.
    reservations.retain(|it| {
        let is_found = |word: &str| it.name.contains(word) || it.holds.contains(word);
        it.cluster_queue.is_none() || filter.words.split_whitespace().all(is_found)
    });
    reservations.truncate(MAX_ROWS);
    let knows_default_limits = snapshot.permissions().has_all(&[ResourceKind::QueuePolicy]);
    Timeline { reservations, running, waiting, knows_default_limits }
}
