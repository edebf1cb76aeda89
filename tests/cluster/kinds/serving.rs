//! Scaling and rolling updates.

use super::fixture::*;
use crate::harness::*;
use crate::jobs::namespace::*;

/// A pod template of which a quota of 1 holds three.
fn large() -> Value {
    let mut template = template("Always");
    template["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "300m".into();
    template
}

fn scale(tenant: &Tenant, object: &Value, replicas: u32) -> Result<Value> {
    tenant.cluster.patch(&format!("{}/scale", tenant.url(object)), &json!({"spec": {"replicas": replicas}}))
}

fn uids(objects: &[Value]) -> Vec<&str> {
    objects.iter().map(|object| text(object, "/metadata/uid")).collect()
}

fn roll(tenant: &Tenant, object: &Value, replicas: usize) -> Result<()> {
    tenant.change(
        object,
        json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "nothing:2"}]),
    )?;
    tenant.cluster.wait_until("the rolling update", || {
        let pods = tenant.pods()?;
        assert!(pods.iter().filter(|pod| is_running(pod)).count() <= 3, "it runs beyond its quota");
        Ok(pods.len() == replicas
            && pods.iter().all(|pod| is_running(pod) && pod["spec"]["containers"][0]["image"] == "nothing:2"))
    })
}

#[test]
fn a_deployment_scales_and_rolls_within_its_quota() -> Result<()> {
    let tenant = FIXTURE.tenant("web", 1)?;
    let web = tenant.create(&queued(replicated("Deployment", "web", 4, large())))?;
    tenant.settled(3, 1)?;
    scale(&tenant, &web, 2)?;
    tenant.settled(2, 0)?;
    roll(&tenant, &web, 2)?;
    tenant.all_workloads("one Workload for each pod", |all| all.len() == 2)?;
    tenant.await_object(&web, "ready replicas", |web| web["status"]["readyReplicas"] == 2)?;
    assert_refused(tenant.change(&web, json!({"metadata": {"labels": {QUEUE_LABEL: "other"}}})), "while the job runs");
    assert_refused(tenant.change(&web, json!({"metadata": {"labels": {QUEUE_LABEL: null}}})), "cannot be removed");
    tenant.uses("600m")
}

#[test]
fn a_stateful_set_scales_and_rolls_without_a_restart() -> Result<()> {
    let tenant = FIXTURE.tenant("store", 1)?;
    let store = tenant.create(&queued(replicated("StatefulSet", "store", 2, large())))?;
    let first = tenant.settled(2, 0)?;
    scale(&tenant, &store, 4)?;
    tenant.settled(2, 1)?;
    tenant.all_workloads("the new pods to wait together", |all| all.iter().map(pod_sets).eq(["main=2"; 2]))?;
    scale(&tenant, &store, 3)?;
    assert_eq!(uids(&tenant.settled(3, 0)?[..2]), uids(&first));

    let workloads = tenant.workloads()?;
    roll(&tenant, &store, 3)?;
    assert_eq!(uids(&tenant.workloads()?), uids(&workloads));
    let larger =
        json!([{"op": "replace", "path": "/spec/template/spec/containers/0/resources/requests/cpu", "value": "1"}]);
    assert_refused(tenant.change(&store, larger.clone()), "scale to 0 first");

    let rolled = tenant.pods()?;
    scale(&tenant, &store, 1)?;
    tenant.uses("300m")?;
    assert_eq!(uids(&tenant.settled(1, 0)?), uids(&rolled[..1]));
    scale(&tenant, &store, 0)?;
    tenant.uses("0")?;
    tenant.await_object(&store, "no replicas", |store| store["status"]["replicas"] == 0)?;
    tenant.change(&store, larger)?;
    scale(&tenant, &store, 1)?;
    tenant.settled(1, 0)?;
    tenant.uses("1")
}

#[test]
fn the_waiting_pods_of_an_orphaned_stateful_set_are_let_go() -> Result<()> {
    let tenant = FIXTURE.tenant("orphans", 0)?;
    let store = tenant.create(&queued(replicated("StatefulSet", "store", 1, large())))?;
    tenant.settled(0, 1)?;
    let options = json!({"propagationPolicy": "Orphan"}).to_string();
    tenant.cluster.request("DELETE", &tenant.url(&store), "application/json", options.into())?;
    tenant.settled(1, 0)?;
    tenant.all_workloads("no finalizers", |all| all.iter().all(|it| it["metadata"]["finalizers"].is_null())).map(drop)
}
