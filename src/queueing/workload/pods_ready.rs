//! The `PodsReady` condition of a job that has not started. The job controller takes it from there.

use jiff::Timestamp;

use super::WorkloadState;
use crate::api::config::Config;
use crate::api::kueue::{Conditions, condition, reason};

/// For a Workload that is being written anyway, so that the condition costs no write of its own.
pub fn add_if_absent(workload: &mut WorkloadState, config: &Config, now: Timestamp) {
    let is_absent = workload.status().conditions.of_type(condition::PODS_READY).is_none();
    if is_absent && workload.spec.reports_pods && !config.wait_for_pods_ready.is_disabled {
        wait_for_start(workload, now);
    }
}

/// Also covers a Workload whose admission somebody else has set or cleared.
pub fn sync(workload: &mut WorkloadState, config: &Config, now: Timestamp) {
    let known = workload.status().conditions.of_type(condition::PODS_READY);
    let has_started = known.is_some_and(|known| known.status == "True" || known.reason == reason::WAIT_FOR_RECOVERY);
    if has_started && workload.spec.reports_pods && !workload.is(condition::ADMITTED) {
        wait_for_start(workload, now);
    } else if workload.admission().is_some() {
        add_if_absent(workload, config, now);
    }
}

fn wait_for_start(workload: &mut WorkloadState, now: Timestamp) {
    workload.set_condition(condition::PODS_READY, false, reason::WAIT_FOR_START, "The pods are not ready yet", now);
}
