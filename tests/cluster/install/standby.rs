//! A leader that is killed while a standby runs.

use std::net::TcpListener;
use std::time::Instant;

use super::replicas::{LEASE, QUICK, second_replica};
use crate::harness::*;
use crate::placement::fixture::{ClusterFixture, Stack, metric};

/// Keeps the Binding of the pod `slow` between berth's answer and the commit, until the result is dropped.
fn hold_back_commit(cluster: &Cluster) -> Result<TcpListener> {
    let scope =
        json!({"timeoutSeconds": 30, "matchConditions": [{"name": "slow", "expression": "request.name == 'slow'"}]});
    stall_bindings(cluster, "validating", "delay", scope)
}

fn await_on_lease(cluster: &Cluster, standby: &Berth) -> Result<()> {
    let pid = format!("_{}_", standby.pid()?);
    cluster.wait_until("the Lease to name the standby", || {
        let succession = cluster.get(LEASE)?["metadata"]["annotations"]["berth.dev/succession"].take();
        let succession: Value = serde_json::from_str(succession.as_str().unwrap_or("{}"))?;
        Ok(succession["standbys"].to_string().contains(&pid))
    })
}

#[test]
fn a_standby_takes_over_a_killed_leaders_open_reservation_and_places_other_pods_at_once() -> Result<()> {
    let fixture = ClusterFixture::on(Stack::start(QUICK)?, "standby", ["a", "b"].map(NodeSpec::small))?;
    let on = |node: &str| with(objects::guaranteed(5), json!({"nodeSelector": {"kubernetes.io/hostname": node}}));
    let commit = hold_back_commit(&fixture)?;
    fixture.run("earlier", on("a"))?;

    // The webhooks and the scheduler lead to the first replica, so that one has to be the standby.
    let standby = fixture.berth();
    let leader = second_replica(&fixture, standby)?;
    leader.start()?;
    standby.stop()?;
    standby.start()?;
    await_on_lease(&fixture, standby)?;

    let slow = fixture.submit("slow", on("a"))?;
    fixture
        .wait_until("the leader to allow it", || Ok(metric(&leader, "berth_gate_decisions_total", "allowed")? > 0.0))?;
    // By the time that this one runs, the API server has the leader's answer for the other.
    fixture.run("unpinned", json!({"containers": [{"name": "app"}]}))?;
    await_on_lease(&fixture, standby)?;
    assert_eq!(metric(&leader, "berth_standbys_in_sync", "")?, 1.0);
    assert!(!standby.api.text("/metrics")?.contains("berth_numa_free"));
    leader.kill();

    fixture.wait_until("the Lease to pass", || Ok(metric(standby, "berth_leader", "")? == 1.0))?;
    let passed = Instant::now();
    let elsewhere = fixture.submit("elsewhere", on("b"))?;
    fixture.wait_until("a pinning pod to be bound", || {
        Ok(fixture.get(&objects::pod_path(&elsewhere))?["spec"]["nodeName"] == "b")
    })?;
    eprintln!("a pinning pod was bound {:?} after the Lease had passed", passed.elapsed());
    let log = standby.log_text();
    assert!(log.contains("adopting the last leader's reservations") && !log.contains("did not hand over"), "{log}");

    // It fits the node's totals, and the NUMA node that the reservation is for.
    let rival = fixture.submit("rival", on("a"))?;
    fixture.wait_until("the rival to be refused", || {
        anyhow::ensure!(fixture.get(&objects::pod_path(&rival))?["spec"]["nodeName"].is_null(), "the rival was bound");
        Ok(metric(standby, "berth_placement_refusals_total", "")? > 0.0)
    })?;
    drop(commit);
    fixture.running(&slow)?;
    fixture.await_counts(4, 1, "needs 5 CPUs on one NUMA node").map(drop)
}
