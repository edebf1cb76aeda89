//! The admission check states of a Workload.

use std::time::Duration;

use jiff::Timestamp;

use super::{WorkloadState, after};
use crate::api::kueue::{AdmissionCheckState, CheckState, whole_seconds};
use crate::model::Name;
use crate::queueing::cache::ClusterQueueInfo;

fn pending(name: &str, message: String, now: Timestamp) -> AdmissionCheckState {
    AdmissionCheckState {
        name: name.into(),
        state: CheckState::Pending,
        last_transition_time: whole_seconds(now),
        message,
        requeue_after_seconds: None,
        retry_count: None,
        pod_set_updates: Vec::new(),
    }
}

/// Lists the checks of its assigned flavors or, while it has none, those that apply to every flavor.
/// A check that has asked for a retry stays in between, or its count would start over with each reservation.
pub fn sync(workload: &mut WorkloadState, queue: &ClusterQueueInfo, now: Timestamp) {
    let status = workload.status();
    let applies = |on: &[Name]| match &status.admission {
        _ if on.is_empty() => true,
        None => queue.flavors().all(|flavor| on.contains(flavor)),
        Some(admission) => {
            let mut assigned = admission.pod_set_assignments.iter().flat_map(|set| set.flavors.values());
            assigned.any(|flavor| on.iter().any(|name| name == flavor))
        }
    };
    let known = |name: &Name| status.admission_checks.iter().find(|check| check.name == *name);
    let retried = |name| status.admission.is_none() && known(name).is_some_and(|check| check.retry_count.is_some());
    let due = queue.checks.iter().filter(|rule| applies(&rule.on_flavors) || retried(&rule.name));
    let due: Vec<&Name> = due.map(|rule| &rule.name).collect();
    if due.len() != status.admission_checks.len() || !due.iter().all(|name| known(name).is_some()) {
        let states = due.iter().map(|name| known(name).cloned().unwrap_or_else(|| pending(name, String::new(), now)));
        let mut states: Vec<_> = states.collect();
        states.sort_by(|a, b| a.name.cmp(&b.name));
        workload.edit().admission_checks = states;
    }
}

/// Every reservation is checked afresh.
pub fn reset(workload: &mut WorkloadState, now: Timestamp) {
    for check in workload.edit().admission_checks.iter_mut().filter(|check| check.state != CheckState::Pending) {
        let retry_count = (check.state == CheckState::Retry).then(|| check.retry_count.unwrap_or(0).saturating_add(1));
        let fresh = pending(&check.name, format!("It was {:?} when the Workload lost its quota", check.state), now);
        *check = AdmissionCheckState { retry_count, requeue_after_seconds: check.requeue_after_seconds, ..fresh };
    }
}

pub fn in_state(workload: &WorkloadState, state: CheckState) -> impl Iterator<Item = &AdmissionCheckState> {
    workload.status().admission_checks.iter().filter(move |check| check.state == state)
}

pub fn unready(workload: &WorkloadState) -> Vec<Name> {
    let checks = workload.status().admission_checks.iter();
    checks.filter(|check| check.state != CheckState::Ready).map(|check| Name::new(&check.name)).collect()
}

/// What the checks in this state say, if there are any.
pub fn describe(workload: &WorkloadState, state: CheckState) -> Option<String> {
    let sentences = in_state(workload, state).map(|check| {
        let colon = if check.message.is_empty() { "" } else { ": " };
        format!("AdmissionCheck {} answered {state:?}{colon}{}", check.name, check.message)
    });
    sentences.reduce(|text, next| format!("{text}; {next}"))
}

/// The latest time that a check asked to wait for.
pub fn retry_time(workload: &WorkloadState) -> Option<Timestamp> {
    let times = in_state(workload, CheckState::Retry).filter_map(|check| {
        Some(after(check.last_transition_time.0, Duration::from_secs(check.requeue_after_seconds?.try_into().ok()?)))
    });
    times.max()
}
