//! What a job is doing, by its Workload and its pods. A Workload that is admitted need not run.

use serde::Serialize;

use super::summary::eviction;
use super::{ClusterModel, WorkloadPhase, WorkloadSummary};
use crate::api::kueue::{Conditions, Workload, condition, reason};
use crate::model::NamespacedName;
use crate::model::slice::is_past_slice;

const FAILURES: [&str; 3] = [reason::FAILED, reason::FAILED_TO_START, reason::OUT_OF_SYNC];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum JobStatus {
    /// It is admitted, and its pods do not exist or do not run.
    NotRunning,
    Waiting,
    /// It stops for another job, or has stopped and waits again.
    Preempted,
    /// The same, for any other cause.
    Evicted,
    Held,
    /// It has quota, and waits for admission checks.
    Reserved,
    Running,
    Succeeded,
    Failed,
    /// Its Workload has ended for another cause, such as that its job is gone.
    Finished,
}

impl JobStatus {
    pub const ALL: [Self; 10] = {
        use JobStatus::*;
        [NotRunning, Waiting, Preempted, Evicted, Held, Reserved, Running, Succeeded, Failed, Finished]
    };

    /// By its conditions alone, which is all that a user who may not list pods has.
    pub(super) fn published(workload: &Workload) -> Self {
        let conditions = &workload.status.conditions;
        let has_reason = |kind, reason: &str| conditions.find_true(kind).is_some_and(|it| it.reason == reason);
        match WorkloadPhase::of(workload) {
            WorkloadPhase::Finished if has_reason(condition::FINISHED, reason::SUCCEEDED) => Self::Succeeded,
            WorkloadPhase::Finished if is_past_slice(workload) => Self::Finished,
            WorkloadPhase::Finished if FAILURES.iter().any(|it| has_reason(condition::FINISHED, it)) => Self::Failed,
            WorkloadPhase::Finished => Self::Finished,
            WorkloadPhase::Admitted if conditions.is_true(condition::PODS_READY) => Self::Running,
            WorkloadPhase::Admitted => Self::NotRunning,
            WorkloadPhase::Reserved => Self::Reserved,
            WorkloadPhase::Held => Self::Held,
            _ if has_reason(condition::EVICTED, reason::PREEMPTED) => Self::Preempted,
            _ if eviction(workload).is_some() => Self::Evicted,
            _ => Self::Waiting,
        }
    }

    pub fn of(cluster: &ClusterModel, key: &NamespacedName, workload: &WorkloadSummary) -> Self {
        if workload.phase != WorkloadPhase::Admitted {
            return workload.published_status;
        }
        let (mut live, mut running) = (0, 0);
        for (_, pod) in cluster.store().pods_of(key).filter(|(_, pod)| pod.is_live()) {
            (live, running) = (live + 1, running + u32::from(pod.running));
        }
        match running {
            _ if running >= workload.admitted_pods => Self::Running,
            _ if running < live => Self::NotRunning,
            0 if cluster.assumes_pods_run() => Self::Running,
            // Some kinds run fewer pods than they were admitted for. Only their controller knows whether more are due.
            _ => workload.published_status,
        }
    }

    /// Whether it has yet to run, or to run again.
    pub fn waits(self) -> bool {
        self < Self::Running
    }
}
