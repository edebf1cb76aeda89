//! No scheduling gate or finalizer of berth's outlasts its purpose, whatever happens to the pod, its queue or berth.

use super::fixture::*;
use crate::harness::*;
use crate::jobs::namespace::*;

/// A serving group of three, one of which belongs to a StatefulSet, is evicted.
fn evict_a_serving_group(fixture: &KindsFixture, name: &'static str, restart: bool) -> Result<()> {
    let tenant = fixture.tenant(name, 1)?;
    let member = |object| {
        let slow = annotated(in_group(object, "group", 3), objects::STOP_SECONDS, "2");
        annotated(slow, "kueue.x-k8s.io/pod-group-serving", "true")
    };
    tenant.create(&replicated("StatefulSet", "store", 1, member(template("Always"))))?;
    // One has the finalizer that Kueue would have given it.
    tenant.create(&with(member(pod("a")), json!({"metadata": {"finalizers": ["kueue.x-k8s.io/managed"]}})))?;
    tenant.create(&member(pod("b")))?;
    tenant.settled(3, 0)?;
    let lost = with(in_group(pod("lost"), "lost", 1), json!({"metadata": {"labels": {QUEUE_LABEL: "nowhere"}}}));
    assert_eq!(tenant.create(&lost)?["metadata"]["finalizers"], json!(["kueue.x-k8s.io/managed"]));
    tenant.waiting("lost")?;

    tenant.edit_queue(json!({"stopPolicy": "HoldAndDrain"}))?;
    if restart {
        tenant.cluster.wait_until("the pods to be stopped", || Ok(!tenant.pods()?.iter().any(is_running)))?;
        fixture.berth.kill();
    }
    tenant.cluster.delete(&tenant.url(&lost))?;
    if restart {
        fixture.berth.start()?;
    }
    let replacement = tenant.settled(0, 1)?.remove(0);
    tenant.uses("0")?;

    tenant.edit_queue(json!({"stopPolicy": "None"}))?;
    ["c", "d"].iter().try_for_each(|name| tenant.create(&member(pod(name))).map(drop))?;
    assert_eq!(tenant.settled(3, 0)?[2]["metadata"]["uid"], replacement["metadata"]["uid"], "it is made once");
    tenant.all_workloads("only the group's Workload", |all| all.iter().map(name_of).eq(["group"])).map(drop)
}

#[test]
fn stopped_and_deleted_pods_go_and_a_replacement_is_made_once() -> Result<()> {
    evict_a_serving_group(&FIXTURE, "serving-group", false)
}

#[test]
fn a_restart_an_outage_and_a_new_configuration_leave_nothing_behind() -> Result<()> {
    let fixture = KindsFixture::start(1)?;
    evict_a_serving_group(&fixture, "restart", true)?;
    let tenant = fixture.tenant("outage", 0)?;
    tenant.create(&in_group(pod("waiting"), "group", 1))?;
    tenant.create(&queued(replicated("StatefulSet", "waiting", 1, template("Always"))))?;
    tenant.settled(0, 2)?;

    fixture.berth.kill();
    assert_refused(tenant.create(&pod("queued")), "mpod.kb.io");
    assert_refused(
        tenant.create(&queued(replicated("Deployment", "queued", 1, template("Always")))),
        "kinds.berth.dev",
    );
    tenant.create(&with(pod("plain"), json!({"metadata": {"labels": null}})))?;
    tenant.create(&with(super::operators::sample("JobSet"), json!({"metadata": {"labels": null}})))?;
    let web = tenant.create(&replicated("Deployment", "web", 1, template("Always")))?;
    tenant.change(&web, json!({"spec": {"template": annotated(json!({}), "note", "edited")}}))?;
    tenant.cluster.wait_until("the Deployment's pods", || Ok(tenant.pods()?.len() >= 4))?;

    fixture.berth.set_config(&quick_release())?;
    fixture.berth.start()?;
    assert!(tenant.settled(4, 0)?.iter().all(|pod| pod["metadata"]["finalizers"].is_null()));
    tenant
        .all_workloads("no open Workload", |all| all.iter().all(|it| it["metadata"]["finalizers"].is_null()))
        .map(drop)
}
