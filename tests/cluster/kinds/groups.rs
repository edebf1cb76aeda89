//! Plain pods and pod groups, beyond the usual lifecycle.

use super::fixture::*;
use crate::harness::*;
use crate::jobs::namespace::*;

#[test]
fn a_group_keeps_quota_for_a_replacement_and_frees_that_of_a_pod_that_succeeded() -> Result<()> {
    let tenant = FIXTURE.tenant("replace", 1)?;
    let member = |name, key, value| tenant.create(&annotated(in_group(pod(name), "group", 3), key, value));
    let quick = member("quick", objects::EXIT_CODE, "0")?;
    assert!(tenant.event("quick", "WaitingForPods")?.contains("of its 3 pods"));
    member("broken", objects::EXIT_CODE, "1")?;
    let slow = member("slow", "note", "")?;
    let waits = |all: &[Value]| all.iter().any(|it| true_reason(it, "WaitingForReplacementPods") == Some("PodsFailed"));
    tenant.all_workloads("a wait for a replacement", waits)?;
    tenant.uses("200m")?;

    tenant.cluster.delete(&tenant.url(&quick))?;
    member("second", objects::EXIT_CODE, "0")?;
    tenant.uses("100m")?;
    member("spare", "note", "")?;
    tenant
        .cluster
        .wait_until("the spare pod to go", || Ok(tenant.pods()?.iter().all(|pod| name_of(pod) != "spare")))?;
    tenant.change(&slow, json!({"spec": {"activeDeadlineSeconds": 1}}))?;
    tenant.await_object(&slow, "the pod to fail", |pod| pod["status"]["phase"] == "Failed")?;
    member("last", objects::EXIT_CODE, "0")?;
    tenant.all_workloads("the group to finish", |all| {
        all.iter().any(|it| true_reason(it, "Finished") == Some("Succeeded"))
    })?;
    tenant.cluster.wait_until("the finalizers to go", || {
        let pods = tenant.pods()?;
        Ok(pods.iter().map(name_of).eq(["broken", "last", "second", "slow"])
            && pods.iter().all(|it| it["metadata"]["finalizers"].is_null()))
    })
}

#[test]
fn a_deactivated_group_stays_stopped_when_all_its_pods_are_made_again() -> Result<()> {
    for (namespace, serving, kept) in [("paused", "false", 2), ("paused-serving", "true", 0)] {
        let tenant = FIXTURE.tenant(namespace, 1)?;
        let add = |name| {
            tenant.create(&annotated(in_group(pod(name), "group", 2), "kueue.x-k8s.io/pod-group-serving", serving))
        };
        let path = tenant.path("workloads/group");
        let set_active = |active| tenant.cluster.patch(&path, &json!({"spec": {"active": active}}));
        add("a").and(add("b"))?;
        tenant.settled(2, 0)?;
        let before = set_active(false)?;
        tenant.uses("0")?;
        tenant.cluster.wait_until("the pods to end", || {
            let pods = tenant.pods()?;
            Ok(pods.len() == kept && pods.iter().all(|pod| pod["status"]["phase"] == "Failed"))
        })?;

        add("c").and(add("d"))?;
        tenant.settled(0, 2)?;
        let is_complete =
            |it: &Value| objects::condition(it, "WaitingForReplacementPods").is_some_and(|it| it["status"] == "False");
        let after = tenant.all_workloads("the group to be complete", |all| all.iter().any(is_complete))?.remove(0);
        assert_eq!([&after["metadata"]["uid"], &after["spec"]], [&before["metadata"]["uid"], &before["spec"]]);
        set_active(true)?;
        tenant.settled(2, 0)?;
    }
    Ok(())
}

#[test]
fn a_pod_cannot_slip_out_of_its_queue() -> Result<()> {
    let tenant = FIXTURE.tenant("slip", 0)?;
    let held = tenant.create(&pod("held"))?;
    assert_refused(
        tenant.change(&held, json!({"metadata": {"labels": {"kueue.x-k8s.io/managed": null}}})),
        "cannot change",
    );
    assert_refused(tenant.create(&with(pod("pinned"), json!({"spec": {"nodeName": "node-0"}}))), "nodeName");
    let sizeless = with(pod("sizeless"), json!({"metadata": {"labels": {"kueue.x-k8s.io/pod-group-name": "group"}}}));
    assert_refused(tenant.create(&sizeless), "pod-group-total-count");
    tenant.waiting("held")?;
    tenant.change(&held, json!({"spec": {"schedulingGates": null}}))?;
    assert!(tenant.event("held", "Stopped")?.contains("not admitted"));
    tenant.settled(0, 0).map(drop)
}

#[test]
fn a_default_queue_takes_pods_and_deployments_once() -> Result<()> {
    let tenant = FIXTURE.tenant("by-default", 1)?;
    tenant.add_queue("default")?;
    tenant.create(&with(pod("plain"), json!({"metadata": {"labels": null}})))?;
    tenant.create(&replicated("Deployment", "web", 1, template("Always")))?;
    tenant.create(&replicated("StatefulSet", "store", 1, template("Always")))?;
    tenant.submit(&json!({"metadata": {"name": "job"}, "spec": {"template": template("Never")}}))?;
    tenant.settled(4, 0)?;
    let workloads = tenant.workloads()?;
    assert!(workloads.len() == 4 && workloads.iter().all(|it| it["spec"]["queueName"] == "default"), "{workloads:?}");
    Ok(())
}
