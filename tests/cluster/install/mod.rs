//! berth inside the cluster: installing, trusting, disturbing and removing it.

mod bind_verb;
mod certificates;
mod chart;
mod commands;
mod faults;
pub mod fixture;
mod gitops;
mod helm_release;
mod invariants;
mod migration;
mod release;
mod replicas;
mod standby;
mod upgrade;
mod webhooks;

use crate::harness::Result;

#[test]
fn faults_lose_no_job_break_no_quota_and_get_no_pod_rejected() -> Result<()> {
    faults::run(&faults::Size { jobs: 40, nodes: 2, rounds: 1, quick_takeover: true }).map(drop)
}
