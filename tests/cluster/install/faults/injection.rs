//! What goes wrong.

use std::time::Duration;

use super::super::fixture::*;
use super::{Run, TENANT};
use crate::harness::*;

const FLOW_CONTROL: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";

pub(super) type Fault = (&'static str, fn(&Run) -> Result<()>);

/// Faults that every process of berth's outlives, if the outages are shorter than the Lease.
pub(super) const SURVIVABLE_FAULTS: [Fault; 8] = [
    ("stall berth's connections", stall_connections),
    ("replace the CA", replace_the_ca),
    ("freeze the API server", |run| freeze(run, "kube-apiserver")),
    ("delete a node", delete_a_node),
    ("restart the API server", |run| run.start_api_server()),
    ("reset berth's connections", reset_connections),
    ("answer berth with 429", |run| throttle(run)),
    ("freeze etcd", |run| freeze(run, "etcd")),
];

pub(super) const FATAL_FAULTS: [Fault; 4] = [
    ("pause the leader", |run| pause_the_leader(run)),
    ("kill the agents", |run| {
        run.ready("agent")?.iter().try_for_each(|pod| run.process(name_of(pod)).map(|it| it.kill()))
    }),
    ("delete the leader's pod", |run| {
        replace_the_leader(run, |pod| run.delete(&format!("{}/{pod}", objects::pods(&run.namespace))).map(drop))
    }),
    ("kill the leader", |run| replace_the_leader(run, |pod| run.process(pod).map(|it| it.kill()))),
];

fn stall_connections(run: &Run) -> Result<()> {
    run.proxy.stall();
    run.wait_until("a connection to stall", || Ok(run.proxy.stalled_connections() > 0))?;
    run.wait_until("berth to close every stalled connection", || Ok(run.proxy.stalled_connections() == 0))
}

/// Several times, to hit requests that are under way, and the retries too.
fn reset_connections(run: &Run) -> Result<()> {
    for _ in 0..5 {
        run.proxy.reset();
        std::thread::sleep(Duration::from_millis(300));
    }
    Ok(())
}

fn freeze(run: &Run, component: &str) -> Result<()> {
    let process = run.component(component)?;
    process.pause()?;
    std::thread::sleep(run.outage);
    process.resume()?;
    run.wait_until("the API server to be ready again", || Ok(run.text("/readyz").is_ok()))
}

/// The node comes back with a new UID, before Kubernetes would delete its pods, so no Job has cause to fail.
fn delete_a_node(run: &Run) -> Result<()> {
    let node = run.nodes.last().context("there is no node")?;
    let mut object = node.object()?;
    run.delete(&objects::node(node.name()))?;
    std::thread::sleep(run.outage / 2);
    object["metadata"] = json!({"name": node.name(), "labels": object["metadata"]["labels"]});
    let uid = run.create("/api/v1/nodes", &object)?["metadata"]["uid"].take();
    run.wait_until("a report of the new node", || {
        Ok(run.find(&objects::node_report(node.name()))?.is_some_and(|report| report["spec"]["nodeUid"] == uid))
    })
}

fn replace_the_leader(fixture: &InstallFixture, disturb: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    let (pod, holder) = (fixture.leader()?, fixture.lease_holder()?);
    disturb(&pod)?;
    fixture.wait_until("another leader", || Ok(![holder.as_str(), ""].contains(&fixture.lease_holder()?.as_str())))
}

fn pause_the_leader(fixture: &InstallFixture) -> Result<()> {
    let pod = fixture.leader()?;
    let (old, as_old) = (fixture.process(&pod)?, fixture.acting_as("berth", Some(&pod))?);
    replace_the_leader(fixture, |_| old.pause())?;
    // A write that the old leader had in flight would be refused in the same way.
    let workloads = format!("{KUEUE}/namespaces/{TENANT}/workloads");
    fixture.wait_until("the API server to refuse the old leader", || {
        let Some(workload) = fixture.list(&format!("{workloads}?limit=1"))?.pop() else { return Ok(false) };
        let write = as_old
            .patch(&format!("{workloads}/{}/status?dryRun=All&fieldManager=berth", name_of(&workload)), &json!({}));
        Ok(write.is_err_and(|error| format!("{error:#}").contains("does not hold the Lease")))
    })?;
    old.resume()?;
    fixture.wait_until("the old leader to stop", || Ok(old.pid().is_err()))
}

fn replace_the_ca(run: &Run) -> Result<()> {
    let old = run.secret("berth-tls")?.remove("ca.crt").context("no CA")?;
    run.delete(&run.secret_path("berth-tls"))?;
    run.await_new_ca(&old)?;
    run.replaced_cas.update(|count| count + 1);
    // A scheduler follows only five replacements, so an administrator would have to do the same.
    if run.replaced_cas.get().is_multiple_of(4) {
        for pod in run.pods_of("scheduler")? {
            run.delete(&format!("{}/{}", objects::pods(&run.namespace), name_of(&pod)))?;
        }
        run.wait_until("a new scheduler", || Ok(!run.ready("scheduler")?.is_empty()))?;
    }
    Ok(())
}

/// Gives berth's writes no share of the API server, until some have been refused.
fn throttle(fixture: &InstallFixture) -> Result<()> {
    let refused = || -> Result<f64> {
        let metrics = fixture.text("/metrics")?;
        let lines = metrics
            .lines()
            .filter(|line| line.starts_with("apiserver_flowcontrol_rejected_requests_total{flow_schema=\"jail\""));
        Ok(lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
    };
    let (before, metadata) = (refused()?, json!({"name": "jail"}));
    let none = json!({"nominalConcurrencyShares": 0, "lendablePercent": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    fixture.create(
        &format!("{FLOW_CONTROL}/prioritylevelconfigurations"),
        &json!({"metadata": metadata, "spec": {"type": "Limited", "limited": none}}),
    )?;
    let mut spec = fixture.get(&format!("{FLOW_CONTROL}/flowschemas/berth"))?["spec"].take();
    (spec["priorityLevelConfiguration"], spec["matchingPrecedence"]) = (metadata.clone(), json!(800));
    fixture.create(&format!("{FLOW_CONTROL}/flowschemas"), &json!({"metadata": metadata, "spec": spec}))?;
    let mut weight = 0;
    fixture.wait_until("berth to be refused", || {
        // Each edit of the queue gives berth a status to write.
        weight += 1;
        let _ = fixture
            .patch(&format!("{KUEUE}/clusterqueues/{TENANT}"), &json!({"spec": {"fairSharing": {"weight": weight}}}));
        Ok(refused()? >= before + 5.0)
    })?;
    ["flowschemas", "prioritylevelconfigurations"]
        .iter()
        .try_for_each(|plural| fixture.delete(&format!("{FLOW_CONTROL}/{plural}/jail")).map(drop))
}
