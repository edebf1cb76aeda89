//! The kubelet model against real kubelets.

mod differential;
mod edge_cases;
mod node_checks;
mod odd_machines;

use std::path::Path;
use std::sync::LazyLock;

use differential::DifferentialPlan;

use crate::harness::{self, *};

/// Without `berth serve`, so that pods reach the kubelets unchecked.
static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| harness::control_plane().unwrap());

#[test]
fn random_scenarios_go_as_predicted() -> Result<()> {
    let record = Path::new(env!("CARGO_TARGET_TMPDIR")).join("kubelet-verdicts.jsonl");
    let plan =
        DifferentialPlan { seed: 1, scenarios: 16, adds: 20, jobs: 8, agent_every: 3, record, nodes: Vec::new() };
    let tally = differential::run(&CLUSTER, &plan)?;
    assert!(tally.disagreements.is_empty() && tally.failures.is_empty(), "{tally:#?}\nsee {}", plan.record.display());
    // A model that is never sure, or pods that all fit, would agree too.
    let rejected = tally.total() - tally.verdicts["admitted"];
    assert!(tally.total() == 320 && rejected > 40 && tally.uncertain < 8 && tally.from_reports == 120, "{tally:#?}");
    Ok(())
}
