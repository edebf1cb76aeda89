//! A change that is undone in time leaves the work that was queued before it as it was.

use std::collections::BTreeSet;

use super::fixture::*;
use crate::harness::*;
use crate::jobs::namespace::*;
use crate::placement::fixture::{QUICK_TAKEOVER, metric};

const JOB_KIND: &str = "/apis/berth.dev/v1/jobkinds/simulations.example.com";
const CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/simulations.example.com";

fn config(frameworks: &str) -> String {
    let selector = "{matchExpressions: [{key: unmanaged, operator: DoesNotExist}]}";
    format!("{QUICK_TAKEOVER}managedJobsNamespaceSelector: {selector}\nintegrations: {{frameworks: [{frameworks}]}}")
}

/// Each pod and Workload by its UID, with whether it runs or waits.
fn state(tenant: &Tenant) -> Result<BTreeSet<String>> {
    let line = |it: &Value, state| format!("{} {} {state:?}", name_of(it), it["metadata"]["uid"]);
    let pods = tenant.pods()?.into_iter().map(|pod| line(&pod, [is_running(&pod), is_gated(&pod), false]));
    let workloads = tenant.workloads()?.into_iter().map(|workload| {
        line(&workload, ["Admitted", "Evicted", "Finished"].map(|kind| true_reason(&workload, kind).is_some()))
    });
    Ok(pods.chain(workloads).collect())
}

/// Waits until berth has said of that many objects that they are about to leave the queues, and forgets the events.
fn await_notices(tenant: &Tenant, count: usize) -> Result<()> {
    let events = format!("/api/v1/namespaces/{}/events", tenant.name);
    tenant.cluster.wait_until(&format!("{count} notices in {}", tenant.name), || {
        let notices = tenant.cluster.list(&format!("{events}?fieldSelector=reason%3DLeavingQueues"))?;
        Ok(notices.iter().map(|event| text(event, "/involvedObject/uid")).collect::<BTreeSet<_>>().len() >= count)
    })?;
    tenant.cluster.delete(&events).map(drop)
}

#[test]
fn what_ran_is_still_charged_and_what_waited_still_waits() -> Result<()> {
    let usual = config("batch/job, deployment, statefulset");
    let fixture = KindsFixture::with_config(1, &usual)?;
    let KindsFixture { cluster, berth, .. } = &fixture;
    let (tenant, custom, others) =
        (fixture.tenant("team", 6)?, fixture.tenant("custom", 1)?, fixture.tenant("others", 0)?);
    let two_cpus = |policy| {
        let mut template = template(policy);
        template["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!(2);
        template
    };
    tenant.submit(&objects::job("running", "main", two_cpus("Never")["spec"].take()))?;
    tenant.create(&queued(replicated("StatefulSet", "store", 1, two_cpus("Always"))))?;
    tenant.create(&queued(replicated("Deployment", "web", 1, two_cpus("Always"))))?;
    tenant.settled(3, 0)?;
    tenant.submit(&objects::job("waiting", "main", two_cpus("Never")["spec"].take()))?;
    tenant.create(&queued(replicated("Deployment", "later", 2, two_cpus("Always"))))?;
    tenant.settled(3, 2)?;
    tenant.all_workloads("six Workloads", |all| all.len() == 6)?;

    let job_kind = include_str!("../../../examples/job-kind/job-kind.yaml");
    cluster.apply(job_kind)?;
    let simulation = yaml(include_str!("../../../examples/job-kind/job.yaml"));
    let second = with(simulation.clone(), json!({"metadata": {"name": "second"}}));
    custom.create(&simulation)?;
    let started = custom.await_object(&simulation, "the job to start", |job| job["spec"]["paused"] == false)?;
    custom.create(&second)?;
    custom.waiting("second")?;

    let before = (state(&tenant)?, state(&custom)?);
    let assert_unchanged = |after: &str| {
        // New jobs come last in the controller's queue, so it has then looked at all that the change affects.
        others.submit(&job(after, json!({})))?;
        others.waiting(after)?;
        assert_eq!((state(&tenant)?, state(&custom)?), before, "after the change of the {after}");
        tenant.uses("6")?;
        custom.uses("900m")
    };
    let await_watched = |value| {
        cluster.wait_until("the JobKind", || Ok(metric(berth, "berth_job_kind_active", "Simulation")? == value))
    };
    let serve =
        |served| cluster.patch(CRD, &json!([{"op": "replace", "path": "/spec/versions/0/served", "value": served}]));

    cluster.patch("/api/v1/namespaces/team", &json!({"metadata": {"labels": {"unmanaged": "true"}}}))?;
    await_notices(&tenant, 6)?;
    cluster.patch("/api/v1/namespaces/team", &json!({"metadata": {"labels": {"unmanaged": null}}}))?;
    assert_unchanged("label")?;

    let sets = json!([{"name": "coordinator", "template": "spec.coordinator"}, {"name": "solver", "template": "spec.solver", "count": "9"}]);
    cluster.patch(JOB_KIND, &json!({"spec": {"podSets": sets}}))?;
    await_notices(&custom, 1)?;
    cluster.delete(JOB_KIND)?;
    await_watched(0.0)?;
    others.submit(&job("meanwhile", json!({})))?;
    others.waiting("meanwhile")?;
    cluster.apply(job_kind)?;
    await_watched(1.0)?;
    assert_unchanged("job-kind")?;

    serve(false)?;
    cluster.wait_until("the kind to go", || Ok(cluster.find(&custom.url(&simulation))?.is_none()))?;
    berth.set_config(&config("jobset.x-k8s.io/jobset"))?;
    berth.restart()?;
    await_notices(&tenant, 6)?;
    cluster.wait_until("berth to miss the kind", || {
        Ok(cluster.get(JOB_KIND)?["status"]["conditions"][0]["reason"] == "KindNotServed")
    })?;
    serve(true)?;
    berth.set_config(&usual)?;
    berth.restart()?;
    await_watched(1.0)?;
    assert_unchanged("configuration-and-crd")?;
    assert_eq!(cluster.get(&custom.url(&simulation))?["metadata"]["generation"], started["metadata"]["generation"]);

    tenant.set_quota(12)?;
    tenant.settled(6, 0)?;
    custom.set_quota(2)?;
    custom.await_object(&second, "the second job to start", |job| job["spec"]["paused"] == false).map(drop)
}
