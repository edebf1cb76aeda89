//! Many pods at once, with slow Bindings, slow kubelets and a berth that dies.

use std::net::TcpListener;

use super::fixture::{ClusterFixture, QUICK_TAKEOVER, Stack, metric};
use crate::harness::*;

const FRAGMENTED: &str = "needs 5 CPUs on one NUMA node, and 2 and 3 are free";

#[test]
fn six_jobs_on_two_small_nodes_run_four_and_fail_none() -> Result<()> {
    let fixture = ClusterFixture::shared("six", ["six-a", "six-b"].map(NodeSpec::small))?;
    fixture.create_queue(30)?;
    for index in 0..6 {
        fixture
            .create(&objects::jobs("six"), &objects::job(&format!("job-{index}"), "main", objects::guaranteed(5)))?;
    }
    fixture.await_counts(4, 2, FRAGMENTED)?;
    let workloads = fixture.list("/apis/kueue.x-k8s.io/v1beta2/namespaces/six/workloads")?;
    let admitted =
        |workload: &&Value| objects::condition(workload, "Admitted").is_some_and(|it| it["status"] == "True");
    assert_eq!(workloads.iter().filter(admitted).count(), 6);

    let ending = fixture.in_phase("Running")?.remove(0);
    fixture.nodes.iter().find(|node| ending["spec"]["nodeName"] == node.name()).unwrap().finish_pod(&ending, 0)?;
    fixture.wait_until("a waiting Job to take its place", || {
        Ok(["Succeeded", "Running", "Pending"].map(|phase| fixture.in_phase(phase).map(|pods| pods.len()).ok())
            == [1, 4, 1].map(Some))
    })
}

/// Makes each Binding of the fixture take 2 s longer, with a fail-open webhook that never answers. A mutating one comes
/// before berth's binding webhook, and a validating one between that webhook's answer and the commit.
fn delay_bindings(fixture: &ClusterFixture, kind: &str) -> Result<TcpListener> {
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": fixture.name}});
    stall_bindings(
        fixture,
        kind,
        &format!("a-delay-{}", fixture.name),
        json!({"timeoutSeconds": 2, "namespaceSelector": selector}),
    )
}

fn submit_six(fixture: &ClusterFixture) -> Result<()> {
    (0..6).try_for_each(|index| fixture.submit(&format!("pod-{index}"), objects::guaranteed(5)).map(drop))
}

#[test]
fn bindings_that_are_slow_to_reach_the_webhook_fail_no_pod() -> Result<()> {
    let fixture = ClusterFixture::shared("slow", ["slow-a", "slow-b"].map(NodeSpec::small))?;
    let _delay = delay_bindings(&fixture, "mutating")?;
    submit_six(&fixture)?;
    fixture.await_counts(4, 2, FRAGMENTED).map(drop)
}

#[test]
fn killing_berth_between_its_answer_and_the_commit_fails_no_pod() -> Result<()> {
    let fixture = ClusterFixture::on(Stack::start(QUICK_TAKEOVER)?, "killed", ["a", "b"].map(NodeSpec::small))?;
    let _delay = delay_bindings(&fixture, "validating")?;
    submit_six(&fixture)?;
    fixture.wait_until("the gate to allow a pod", || {
        Ok(metric(fixture.berth(), "berth_gate_decisions_total", "allowed")? > 0.0)
    })?;
    fixture.berth().restart()?;
    assert!(fixture.berth().log_text().contains("did not hand over"));
    let waiting = fixture.await_counts(4, 2, FRAGMENTED)?;

    // Nothing makes the scheduler ask about these again, so the next process must find them by itself.
    fixture.agents.iter().try_for_each(|agent| agent.stop())?;
    fixture.berth().stop()?;
    fixture.berth().start()?;
    assert_eq!(fixture.berth().log_text().matches("did not hand over").count(), 1);
    for pod in fixture.in_phase("Running")? {
        fixture.nodes.iter().find(|node| pod["spec"]["nodeName"] == node.name()).unwrap().delete_pod(&pod)?;
    }
    fixture.agents.iter().try_for_each(Agent::start)?;
    waiting.iter().try_for_each(|pod| fixture.running(pod).map(drop))
}

#[test]
fn a_binding_is_held_until_the_kubelets_order_cannot_matter() -> Result<()> {
    let fixture = ClusterFixture::shared("order", [NodeSpec::small("order")])?;
    let gated = |cpus| with(objects::guaranteed(cpus), json!({"schedulingGates": [{"name": "example.com/wait"}]}));
    // A kubelet sorts a batch by the second of creation, and in this order the last pod would not fit.
    let mut pods: Vec<Value> = Vec::new();
    for cpus in [3, 7, 5] {
        let last =
            pods.last().map(|pod| pod["metadata"]["creationTimestamp"].as_str().unwrap().parse::<jiff::Timestamp>());
        let last = last.transpose()?.map_or(0, |time| time.as_second());
        fixture.wait_until("the next second", || Ok(jiff::Timestamp::now().as_second() > last))?;
        pods.push(fixture.submit(&format!("cpus-{cpus}"), gated(cpus))?);
    }
    fixture.nodes[0].pause()?;
    let bound =
        || Ok::<_, anyhow::Error>(fixture.pods()?.iter().filter(|pod| pod["spec"]["nodeName"].is_string()).count());
    for index in [1, 0, 2] {
        fixture.patch(&objects::pod_path(&pods[index]), &json!({"spec": {"schedulingGates": null}}))?;
        fixture.wait_until("the first Binding", || Ok(bound()? > 0))?;
    }
    fixture.wait_until("the gate to give up on a hold", || {
        let scheduled = objects::condition(&fixture.get(&objects::pod_path(&pods[0]))?, "PodScheduled").cloned();
        Ok(scheduled.is_some_and(|condition| condition["message"].to_string().contains("berth")))
    })?;
    assert_eq!(bound()?, 1);
    // Started afresh, it learns of all its pods at once.
    fixture.nodes[0].restart_kubelet()?;
    fixture.await_counts(3, 0, "").map(drop)
}

#[test]
fn pods_that_share_a_numa_node_in_every_order_need_no_report_between_them() -> Result<()> {
    let fixture = ClusterFixture::shared("batch", [NodeSpec::small("batch")])?;
    fixture.run("earlier", objects::guaranteed(1))?;
    let is_reported = || Ok(fixture.agents[0].report()?["spec"]["pods"].to_string().contains("Admitted"));
    fixture.wait_until("the report", is_reported)?;
    let call = json!({"Pod": objects::guaranteed_pod("scored", 1), "NodeNames": ["batch"]});
    let scores = |verb: &str| fixture.berth().api.create(&format!("/extender/{verb}"), &call);
    assert_eq!((scores("prioritize")?[0]["Host"].take(), scores("prioritize?relative")?), (json!("batch"), json!([])));
    fixture.agents[0].pause()?;
    let mut pods = Vec::new();
    for cpus in [3, 1, 2] {
        pods.push((fixture.submit(&format!("cpus-{cpus}"), objects::guaranteed(cpus))?, "0"));
    }
    pods.iter().try_for_each(|(pod, _)| fixture.running(pod).map(drop))?;
    fixture.agents[0].resume()?;
    pods.push((fixture.submit("next", objects::guaranteed(1))?, "1"));
    fixture.running(&pods[3].0)?;
    let held = fixture.nodes[0].pod_resources()?;
    let cpus_of = |pod: &Value| objects::items(&held[format!("batch/{}", name_of(pod))]["app"]["cpus"]).to_vec();
    let report = fixture.agents[0].report()?;
    for (pod, numa_node) in &pods {
        let annotations = fixture.get(&objects::pod_path(pod))?["metadata"]["annotations"].take();
        assert_eq!(annotations["berth.dev/numa-nodes"], *numa_node, "{}", name_of(pod));
        let cores = objects::items(&report["spec"]["numaNodes"][numa_node.parse::<usize>()?]["cores"]);
        let is_there = |cpu: &Value| cores.iter().any(|core| objects::text(&core["cpus"]).parse().ok() == cpu.as_u64());
        assert!(!cpus_of(pod).is_empty() && cpus_of(pod).iter().all(is_there), "{}: {held}", name_of(pod));
    }
    Ok(())
}

/// If berth did not learn the outcome, each of these would hold the node for an hour.
#[test]
fn a_denied_binding_or_a_failed_creation_holds_its_node_only_briefly() -> Result<()> {
    let stack = Stack::start("berth: {bindDeadlineSeconds: 3600}")?;
    let fixture = ClusterFixture::on(stack, "denied", [NodeSpec::small("denied")])?;
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]});
    let rules = json!({"resourceRules": [rule]});
    let policy =
        json!({"matchConstraints": rules, "validations": [{"expression": "object.metadata.name != 'denied'"}]});
    for (plural, spec) in [
        ("validatingadmissionpolicies", policy),
        ("validatingadmissionpolicybindings", json!({"policyName": "deny", "validationActions": ["Deny"]})),
    ] {
        let object = json!({"metadata": {"name": "deny"}, "spec": spec});
        fixture.create(&format!("/apis/admissionregistration.k8s.io/v1/{plural}"), &object)?;
    }
    let gated = with(objects::guaranteed(1), json!({"schedulingGates": [{"name": "example.com/wait"}]}));
    let denied = objects::pod_path(&fixture.submit("denied", gated)?);
    fixture.wait_until("the policy to apply", || {
        let outcome = fixture.create(&format!("{denied}/binding?dryRun=All"), &objects::binding("denied", "denied"));
        Ok(outcome.is_err_and(|error| format!("{error:#}").contains("ValidatingAdmissionPolicy")))
    })?;
    fixture.patch(&denied, &json!({"spec": {"schedulingGates": null}}))?;
    let refusals = || metric(fixture.berth(), "berth_placement_refusals_total", "BindingsFail");
    fixture.wait_until("the denied pod to back off", || Ok(refusals()? > 0.0))?;
    fixture.run("after-denial", objects::guaranteed(1))?;
    fixture.delete(&denied)?;

    let fails_with = |name: &str, words: &str| {
        fixture.wait_until(words, || {
            let outcome = fixture.nodes[0].create_pod("denied", objects::guaranteed_pod(name, 1));
            Ok(format!("{:#}", outcome.expect_err("it was created")).contains(words))
        })
    };
    fails_with("after-denial", "already exists")?;
    fixture.run("after-conflict", objects::guaranteed(1))?;

    let quota = json!({"metadata": {"name": "quota"}, "spec": {"hard": {"pods": "0"}}});
    fixture.create("/api/v1/namespaces/denied/resourcequotas", &quota)?;
    fixture.wait_until("the quota to apply", || {
        let outcome =
            fixture.create(&format!("{}?dryRun=All", objects::pods("denied")), &objects::guaranteed_pod("p", 1));
        Ok(outcome.is_err_and(|error| format!("{error:#}").contains("exceeded quota")))
    })?;
    fails_with("over-quota", "exceeded quota")?;
    fixture
        .wait_until("the node to be free", || Ok(metric(fixture.berth(), "berth_node_pods_in_flight", "")? == 0.0))?;

    // With the permissions that berth ships with, it can read the node, and so refuses what the kubelet would reject.
    fixture.create("/api/v1/namespaces", &objects::namespace("ordinary"))?;
    let large = objects::pod("large", json!({"containers": [objects::container("app", json!({"cpu": "14"}))]}));
    fixture.wait_until("a refusal", || {
        let outcome = fixture.nodes[0].create_pod("ordinary", large.clone());
        if let Ok(pod) = &outcome {
            fixture.nodes[0].delete_pod(pod)?;
        }
        Ok(outcome.is_err_and(|error| format!("{error:#}").contains("cannot go to node denied")))
    })
}
