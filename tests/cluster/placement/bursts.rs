//! Many pods at once, with slow Bindings, slow kubelets and a berth that dies.

use std::net::TcpListener;

use super::site::{QUICK_TAKEOVER, Site, Stack, metric, with};
use crate::harness::*;

const FRAGMENTED: &str = "needs 5 CPUs on one NUMA node, and 2 and 3 are free";

#[test]
fn six_jobs_on_two_small_nodes_run_four_and_fail_none() -> Result<()> {
    let site = Site::shared("six", ["six-a", "six-b"].map(NodeSpec::small))?;
    site.create_queue(30)?;
    for index in 0..6 {
        site.create(&objects::jobs("six"), &objects::job(&format!("job-{index}"), "main", objects::guaranteed(5)))?;
    }
    site.settles_at(4, 2, FRAGMENTED)?;
    let workloads = site.list("/apis/kueue.x-k8s.io/v1beta2/namespaces/six/workloads")?;
    let admitted =
        |workload: &&Value| objects::condition(workload, "Admitted").is_some_and(|it| it["status"] == "True");
    assert_eq!(workloads.iter().filter(admitted).count(), 6);

    let ending = site.in_phase("Running")?.remove(0);
    site.nodes.iter().find(|node| ending["spec"]["nodeName"] == node.name()).unwrap().finish_pod(&ending, 0)?;
    site.wait_until("a waiting Job to take its place", || {
        Ok(["Succeeded", "Running", "Pending"].map(|phase| site.in_phase(phase).map(|pods| pods.len()).ok())
            == [1, 4, 1].map(Some))
    })
}

/// Makes each Binding of the site take 2 s longer, with a fail-open webhook that never answers. A mutating one comes
/// before the gate, and a validating one between the gate's answer and the commit.
fn delay_bindings(site: &Site, kind: &str) -> Result<TcpListener> {
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let hook = json!({
        "name": "delay.example.com",
        "clientConfig": {"url": format!("https://{}", silent.local_addr()?)},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "timeoutSeconds": 2,
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": site.name}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}],
    });
    let configuration = json!({"metadata": {"name": format!("a-delay-{}", site.name)}, "webhooks": [hook]});
    site.create(&format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"), &configuration)?;
    Ok(silent)
}

fn submit_six(site: &Site) -> Result<()> {
    (0..6).try_for_each(|index| site.submit(&format!("pod-{index}"), objects::guaranteed(5)).map(drop))
}

#[test]
fn bindings_that_are_slow_to_reach_the_gate_fail_no_pod() -> Result<()> {
    let site = Site::shared("slow", ["slow-a", "slow-b"].map(NodeSpec::small))?;
    let _delay = delay_bindings(&site, "mutating")?;
    submit_six(&site)?;
    site.settles_at(4, 2, FRAGMENTED).map(drop)
}

#[test]
fn killing_berth_between_its_answer_and_the_commit_fails_no_pod() -> Result<()> {
    let site = Site::on(Stack::start(QUICK_TAKEOVER)?, "killed", ["a", "b"].map(NodeSpec::small))?;
    let _delay = delay_bindings(&site, "validating")?;
    submit_six(&site)?;
    site.wait_until("the gate to allow a pod", || {
        Ok(metric(site.berth(), "berth_gate_decisions_total", "allowed")? > 0.0)
    })?;
    site.berth().restart()?;
    assert!(site.berth().log_text().contains("did not hand over"));
    let waiting = site.settles_at(4, 2, FRAGMENTED)?;

    // Nothing makes the scheduler ask about these again, so the next process must find them by itself.
    site.agents.iter().try_for_each(|agent| agent.stop())?;
    site.berth().stop()?;
    site.berth().start()?;
    assert_eq!(site.berth().log_text().matches("did not hand over").count(), 1);
    for pod in site.in_phase("Running")? {
        site.nodes.iter().find(|node| pod["spec"]["nodeName"] == node.name()).unwrap().delete_pod(&pod)?;
    }
    site.agents.iter().try_for_each(Agent::start)?;
    waiting.iter().try_for_each(|pod| site.running(pod).map(drop))
}

#[test]
fn a_binding_is_held_until_the_kubelets_order_cannot_matter() -> Result<()> {
    let site = Site::shared("order", [NodeSpec::small("order")])?;
    let gated = |cpus| with(objects::guaranteed(cpus), json!({"schedulingGates": [{"name": "example.com/wait"}]}));
    // A kubelet sorts a batch by the second of creation, and in this order the last pod would not fit.
    let mut pods: Vec<Value> = Vec::new();
    for cpus in [3, 7, 5] {
        let last =
            pods.last().map(|pod| pod["metadata"]["creationTimestamp"].as_str().unwrap().parse::<jiff::Timestamp>());
        let last = last.transpose()?.map_or(0, |time| time.as_second());
        site.wait_until("the next second", || Ok(jiff::Timestamp::now().as_second() > last))?;
        pods.push(site.submit(&format!("cpus-{cpus}"), gated(cpus))?);
    }
    site.nodes[0].pause()?;
    let bound =
        || Ok::<_, anyhow::Error>(site.pods()?.iter().filter(|pod| pod["spec"]["nodeName"].is_string()).count());
    for index in [1, 0, 2] {
        site.patch(&objects::pod_path(&pods[index]), &json!({"spec": {"schedulingGates": null}}))?;
        site.wait_until("the first Binding", || Ok(bound()? > 0))?;
    }
    site.wait_until("the gate to give up on a hold", || {
        let scheduled = objects::condition(&site.get(&objects::pod_path(&pods[0]))?, "PodScheduled").cloned();
        Ok(scheduled.is_some_and(|condition| condition["message"].to_string().contains("berth")))
    })?;
    assert_eq!(bound()?, 1);
    // Started afresh, it learns of all its pods at once.
    site.nodes[0].restart_kubelet()?;
    site.settles_at(3, 0, "").map(drop)
}
