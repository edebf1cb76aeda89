//! `waitForPodsReady` awaits no pod that will never come. There are no nodes: the test writes each pod's status.

use super::fixture::*;
use crate::harness::{self, *};
use crate::jobs::namespace::*;

const CONFIG: &str = "
integrations: {frameworks: [batch/job, pod]}
waitForPodsReady: {timeout: 10m, recoveryTimeout: 5s}
";

fn set_phase(cluster: &Cluster, pod: &Value, phase: &str) -> Result<()> {
    let ready = json!({"type": "Ready", "status": if phase == "Running" { "True" } else { "False" }});
    let status = json!({"status": {"phase": phase, "conditions": [ready]}});
    cluster.patch(&format!("{}/status", objects::pod_path(pod)), &status).map(drop)
}

/// Makes the namespace's three pods ready, and returns them once its Workload says so.
fn all_ready(namespace: &TestNamespace) -> Result<Vec<Value>> {
    let cluster = namespace.cluster;
    let pods = cluster.wait_for("three pods", || {
        let pods = cluster.list(&objects::pods(namespace.name))?;
        Ok((pods.len() == 3 && !pods.iter().any(is_gated)).then_some(pods))
    })?;
    pods.iter().try_for_each(|pod| set_phase(cluster, pod, "Running"))?;
    await_workload(namespace, "to be ready", |workload| true_reason(workload, "PodsReady").is_some())?;
    Ok(pods)
}

fn await_workload(namespace: &TestNamespace, what: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
    let what = format!("the Workload in {} {what}", namespace.name);
    namespace.cluster.wait_for(&what, || Ok(namespace.workloads()?.into_iter().find(&test)))
}

#[test]
fn a_job_runs_on_without_the_pods_that_it_has_lost_for_good() -> Result<()> {
    let cluster = harness::control_plane()?;
    let _berth = cluster.start_berth(CONFIG)?;
    cluster.start_controller_manager()?;
    let with_job = |name, spec: Value| {
        let namespace = TestNamespace::new(&cluster, name, 3)?;
        namespace.submit(&job("sample", json!({"spec": with(json!({"parallelism": 3, "backoffLimit": 6}), spec)})))?;
        anyhow::Ok(namespace)
    };
    let indexed =
        with_job("indexed", json!({"completions": 3, "completionMode": "Indexed", "backoffLimitPerIndex": 0}))?;
    let work_queue = with_job("work-queue", json!({"completions": null}))?;
    let replacing = with_job("replacing", json!({"completions": 3}))?;
    let group = TestNamespace::new(&cluster, "group", 3)?;
    for name in ["a", "b", "c"] {
        let member = annotated(in_group(pod(name), "group", 3), "kueue.x-k8s.io/retriable-in-group", "false");
        cluster.create(&objects::pods(group.name), &member)?;
    }

    set_phase(&cluster, &all_ready(&indexed)?[0], "Failed")?;
    indexed.job("sample", "to give up an index", |job| {
        job["status"]["failedIndexes"].as_str().is_some_and(|it| !it.is_empty())
    })?;
    let pods = all_ready(&work_queue)?;
    set_phase(&cluster, &pods[0], "Succeeded")?;
    work_queue.job("sample", "to count the success", |job| job["status"]["succeeded"] == 1)?;
    set_phase(&cluster, &pods[1], "Failed")?;
    work_queue.job("sample", "to count the failure", |job| job["status"]["failed"] == 1)?;
    set_phase(&cluster, &all_ready(&group)?[0], "Failed")?;
    await_workload(&group, "to miss a pod", |it| true_reason(it, "WaitingForReplacementPods").is_some())?;

    // This Job fails last, and its replacement is never ready. Once it is evicted, the others' time is up as well.
    set_phase(&cluster, &all_ready(&replacing)?[0], "Failed")?;
    let was_evicted = |workload: &Value| workload["status"]["schedulingStats"]["evictions"].is_array();
    await_workload(&replacing, "to be evicted", was_evicted)?;
    for (namespace, left) in [(&indexed, 2), (&work_queue, 1), (&group, 2)] {
        let workload = await_workload(namespace, "to exist", |_| true)?;
        assert!(!was_evicted(&workload) && true_reason(&workload, "PodsReady").is_some(), "{workload}");
        assert_eq!(cluster.list(&objects::pods(namespace.name))?.iter().filter(|pod| is_running(pod)).count(), left);
    }
    cluster.wait_until("the failed index to free its quota", || {
        let queue = cluster.get(&format!("{KUEUE}/clusterqueues/indexed"))?;
        Ok(text(&queue, "/status/flavorsReservation/0/resources/0/total") == "2")
    })
}
