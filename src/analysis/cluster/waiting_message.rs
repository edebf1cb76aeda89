//! Keeps from the queueing core the condition that only says why a Workload waits.
//!
//! The core reads it only to publish a newer one, which the tools never do. Without it, most waiting Workloads share one
//! blank status. The store has the condition, for those who show it.

use crate::api::kueue::{Conditions, Workload, WorkloadStatus, condition, reason};

fn is_only_a_message(Workload { spec, status, .. }: &Workload) -> bool {
    let [only] = &status.conditions[..] else { return false };
    only.type_ == condition::QUOTA_RESERVED
        && only.status == "False"
        && only.reason != reason::ON_HOLD
        && spec.active
        && status.admission.is_none()
        && status.admission_checks.is_empty()
}

pub(super) fn hide(workload: &mut Workload) {
    if is_only_a_message(workload) {
        workload.status.conditions.clear();
    }
}

/// Gives a stored Workload the status that the core wants, with what was hidden from the core.
pub(super) fn write_status(workload: &mut Workload, wanted: &WorkloadStatus) {
    let is_hidden = is_only_a_message(workload);
    let stored = std::mem::replace(&mut workload.status, wanted.clone());
    if is_hidden {
        for condition in std::mem::replace(&mut workload.status.conditions, stored.conditions) {
            workload.status.conditions.set(condition);
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::api::kueue::new_condition;

    #[test]
    fn a_write_comes_to_the_same_as_if_nothing_were_hidden() {
        let at =
            |kind, holds, why, second| new_condition(kind, holds, why, "text", Timestamp::from_second(second).unwrap());
        let waits = at(condition::QUOTA_RESERVED, false, reason::PENDING, 1);
        let evicted = at(condition::EVICTED, true, reason::PREEMPTED, 2);
        let stored = [
            (vec![waits.clone()], true),
            (vec![waits, evicted.clone()], false),
            (vec![at(condition::QUOTA_RESERVED, false, reason::ON_HOLD, 1)], false),
            (vec![at(condition::QUOTA_RESERVED, true, reason::QUOTA_RESERVED, 1)], false),
        ];
        let edits = [true, false].map(|holds| vec![at(condition::QUOTA_RESERVED, holds, "Other", 3)]);
        for (conditions, is_hidden) in stored {
            for edit in edits.iter().chain(&[vec![], vec![evicted.clone()]]) {
                let mut workload = Workload::default();
                (workload.spec.active, workload.status.conditions) = (true, conditions.clone());
                let (mut plain, mut of_core) = (workload.clone(), workload.clone());
                hide(&mut of_core);
                assert_eq!(of_core.status.conditions.is_empty(), is_hidden);
                for condition in edit {
                    plain.status.conditions.set(condition.clone());
                    of_core.status.conditions.set(condition.clone());
                }
                write_status(&mut workload, &of_core.status);
                assert_eq!(workload.status, plain.status);
            }
        }
    }
}
