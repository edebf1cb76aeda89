//! The profile `numa`: Jobs that fit the nodes' totals, and not their NUMA nodes.

use anyhow::{Context, Result};

use super::jobs::{self, DemoJobState, JobRow};
use super::print;
use crate::sandbox::{Cluster, NodeSpec, objects};

pub const QUEUES: &str = include_str!("../../../examples/demo/queues.yaml");
const JOBS: &str = include_str!("../../../examples/demo/jobs.yaml");
const OVER_QUOTA: &str = include_str!("../../../examples/demo/over-quota.yaml");
const JOB_COUNT: usize = 6;
/// One for each NUMA node.
const JOBS_THAT_FIT: usize = 4;

pub const DESCRIPTION: &str =
    "Each node has two NUMA nodes, with 7 and 8 CPUs to give, and the policy single-numa-node.";

pub fn nodes() -> Vec<NodeSpec> {
    ["node-a", "node-b"].map(NodeSpec::small).into()
}

pub fn show_with_berth(cluster: &Cluster) -> Result<()> {
    print("\nSubmitting six Jobs of 5 CPUs, then one of 2, to a queue with a quota of 30 CPUs\n");
    cluster.apply(JOBS)?;
    let admitted = |rows: &[JobRow]| rows.iter().filter(|row| row.has_pod).count();
    await_rows(cluster, "the Jobs to get quota", |rows| admitted(rows) == JOB_COUNT)?;
    cluster.apply(OVER_QUOTA)?;
    let rows = await_rows(cluster, "every Job to run or to say why not", |rows| is_settled(rows, JOBS_THAT_FIT))?;
    print(&jobs::table(&rows));

    let first = rows.iter().find(|row| row.state == DemoJobState::Running).context("no Job is running")?;
    print(&format!("\nDeleting {}, which frees its NUMA node and its quota\n", first.name));
    cluster.delete(&format!("{}/{}", objects::jobs("default"), first.name))?;
    let rows = await_rows(cluster, "waiting Jobs to start", |rows| is_settled(rows, JOBS_THAT_FIT + 1))?;
    print(&jobs::table(&rows));
    print(&format!("\nPods rejected by a kubelet: {}. Compare with: berth dev --without-berth", rejected(&rows)));
    Ok(())
}

pub fn show_without_berth(cluster: &Cluster) -> Result<()> {
    print("\nSubmitting six Jobs of 5 CPUs, without berth\n");
    cluster.apply(JOBS)?;
    let decided = |row: &JobRow| matches!(row.state, DemoJobState::Running | DemoJobState::Rejected);
    let rows = await_rows(cluster, "the kubelets' verdicts", |rows| rows.iter().all(decided))?;
    print(&jobs::table(&rows));
    print(&format!("\nPods rejected by a kubelet: {}. The scheduler counted only each node's total.", rejected(&rows)));
    Ok(())
}

fn await_rows(cluster: &Cluster, what: &str, is_done: impl Fn(&[JobRow]) -> bool) -> Result<Vec<JobRow>> {
    let mut rows = Vec::new();
    let outcome = cluster.wait_until(what, || {
        rows = jobs::read(cluster)?;
        Ok(is_done(&rows))
    });
    outcome.with_context(|| format!("the demonstration stopped here:\n{}\n", jobs::table(&rows))).map(|()| rows)
}

fn is_settled(rows: &[JobRow], running: usize) -> bool {
    let is_explained = |row: &JobRow| match row.state {
        DemoJobState::Running => !row.cpus.is_empty(),
        // Its first event may only say that the nodes are busy admitting other pods.
        DemoJobState::Pending => row.why.contains("NUMA"),
        DemoJobState::Queued | DemoJobState::Rejected => !row.why.is_empty(),
    };
    rows.iter().filter(|row| row.state == DemoJobState::Running).count() == running && rows.iter().all(is_explained)
}

fn rejected(rows: &[JobRow]) -> usize {
    rows.iter().map(|row| row.rejected_pods).sum()
}
