//! What a Workload's status means: whether it holds quota, whether its pods may run, and how many are left.
//!
//! Queueing, placement, the job controller and the tools all ask here, so they cannot disagree.

use crate::api::kueue::{Admission, Conditions, ReclaimablePods, WorkloadStatus, condition};

/// How far a Workload has come through admission.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AdmissionState {
    quota_reserved: bool,
    admitted: bool,
    evicted: bool,
    finished: bool,
}

impl AdmissionState {
    pub fn of(status: &WorkloadStatus) -> Self {
        let quota_reserved = has_quota_reservation(status);
        Self {
            quota_reserved,
            admitted: quota_reserved && status.conditions.is_true(condition::ADMITTED),
            evicted: status.conditions.is_true(condition::EVICTED),
            finished: status.conditions.is_true(condition::FINISHED),
        }
    }

    /// Stays true after the Workload has finished. For what counts against quota, see [`Self::holds_quota`].
    pub fn has_quota_reservation(self) -> bool {
        self.quota_reserved
    }

    /// It has a quota reservation, and has passed its admission checks. Stays true during an eviction.
    pub fn is_admitted(self) -> bool {
        self.admitted
    }

    pub fn is_evicted(self) -> bool {
        self.evicted
    }

    pub fn is_finished(self) -> bool {
        self.finished
    }

    /// An evicted Workload holds its quota until its job has stopped.
    pub fn holds_quota(self) -> bool {
        self.quota_reserved && !self.finished
    }

    /// Whether its pods may start now, or will once its admission checks pass.
    pub fn expects_pods(self) -> bool {
        self.holds_quota() && !self.evicted
    }

    /// Whether its pods may start now.
    pub fn may_run(self) -> bool {
        self.admitted && self.expects_pods()
    }
}

fn has_quota_reservation(status: &WorkloadStatus) -> bool {
    status.admission.is_some() && status.conditions.is_true(condition::QUOTA_RESERVED)
}

/// The Workload's admission, while it [holds quota](AdmissionState::holds_quota).
pub fn held_admission(status: &WorkloadStatus) -> Option<&Admission> {
    status.admission.as_ref().filter(|_| AdmissionState::of(status).holds_quota())
}

/// The time limit that a Workload has from its queue, which only the message of its Admitted condition tells.
pub fn default_time_limit(message: &str) -> Option<std::time::Duration> {
    let (limit, _) = message.strip_prefix("The job may run for ")?.split_once(' ')?;
    crate::api::config::parse_duration(limit).ok()
}

/// A pod count from the API. A negative one, which the schema does not allow, means none.
pub fn pod_count(count: i32) -> u32 {
    count.try_into().unwrap_or(0)
}

/// How many pods of a pod set are done, and will not be replaced.
pub fn reclaimable_pods(reclaimable: &[ReclaimablePods], pod_set: &str) -> u32 {
    reclaimable.iter().find(|pods| pods.name == pod_set).map_or(0, |pods| pod_count(pods.count))
}

/// How many pods of a pod set still have to run. `count` is the size in its spec, even under partial admission.
pub fn remaining_pods(reclaimable: &[ReclaimablePods], pod_set: &str, count: u32) -> u32 {
    count.saturating_sub(reclaimable_pods(reclaimable, pod_set))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn status(has_admission: bool, true_conditions: &[&str]) -> WorkloadStatus {
        let condition = |kind| json!({"type": kind, "status": "True", "reason": "R", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"});
        let conditions: Vec<_> = true_conditions.iter().map(condition).collect();
        let admission = has_admission.then(|| json!({"clusterQueue": "research"}));
        serde_json::from_value(json!({"admission": admission, "conditions": conditions})).unwrap()
    }

    #[test]
    fn quota_is_held_from_the_reservation_until_the_end_and_pods_run_only_while_admitted() {
        // Whether it holds quota, expects pods, and may run.
        let cases: [(bool, &[&str], [bool; 3]); 7] = [
            (false, &[], [false, false, false]),
            (true, &["QuotaReserved"], [true, true, false]),
            (true, &["QuotaReserved", "Admitted"], [true, true, true]),
            (true, &["QuotaReserved", "Admitted", "Evicted"], [true, false, false]),
            (true, &["QuotaReserved", "Admitted", "Finished"], [false, false, false]),
            (false, &["QuotaReserved", "Admitted"], [false, false, false]),
            (true, &["Admitted"], [false, false, false]),
        ];
        for (has_admission, conditions, expected) in cases {
            let status = status(has_admission, conditions);
            let state = AdmissionState::of(&status);
            assert_eq!([state.holds_quota(), state.expects_pods(), state.may_run()], expected, "{conditions:?}");
            assert_eq!(held_admission(&status).is_some(), state.holds_quota());
        }
    }

    #[test]
    fn remaining_pods_stay_between_zero_and_the_count() {
        for (reclaimable, expected) in [(0, 5), (2, 3), (9, 0), (-1, 5)] {
            let pods = [ReclaimablePods { name: "workers".into(), count: reclaimable }];
            assert_eq!(remaining_pods(&pods, "workers", 5), expected);
            assert_eq!(remaining_pods(&pods, "leader", 1), 1);
        }
    }
}
