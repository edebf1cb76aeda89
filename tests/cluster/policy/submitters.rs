//! Who is on record for each kind of job, whatever its manifest claims.

use super::*;
use crate::kinds::fixture::{in_group, owned_by, pod, replicated};

fn submitter(object: &Value) -> &str {
    objects::text(&object["metadata"]["annotations"][SUBMITTER])
}

fn as_bob(object: Value) -> Value {
    with(object, annotations(SUBMITTER, Some("bob")))
}

/// Waits for a Workload whose name starts so, and which has this submitter.
fn await_workload(namespace: &TestNamespace, prefix: &str, user: &str) -> Result<Value> {
    let is_it = |it: &Value| name_of(it).starts_with(prefix) && submitter(it) == user;
    let found = namespace
        .cluster
        .wait_for(&format!("{prefix} of {user}"), || Ok(namespace.workloads()?.into_iter().find(is_it)));
    found.with_context(|| format!("{:#}", json!(namespace.workloads().ok())))
}

pub fn of_jobs(fixture: &KindsFixture) -> Result<()> {
    let namespace = TestNamespace::new(&fixture.cluster, "submitters", 0)?;
    let [ada, pipeline] = ["ada", "pipeline"].map(|name| User::new(&namespace, name, may_edit()));
    let (ada, pipeline) = (ada?, pipeline?);
    let cases = [
        (job("forged", json!({})), "job-forged"),
        (pod("alone"), "pod-alone"),
        (in_group(pod("member"), "group", 1), "group"),
        (queued(replicated("StatefulSet", "set", 1, template("Always"))), "statefulset-set"),
        (bare_workload("bare", json!({})), "bare"),
    ];
    for (object, workload) in cases {
        assert_eq!(submitter(&ada.create(&as_bob(object.clone()))?), "ada", "{workload}");
        await_workload(&namespace, workload, "ada")?;
        for (user, value) in [(&ada, Some("bob")), (&ada, None), (&pipeline, Some("bob"))] {
            assert_eq!(submitter(&user.patch(&object, annotations(SUBMITTER, value))?), "ada", "{workload}");
        }
    }

    let late = ada.create(&as_bob(job("late", json!({"metadata": {"labels": null}, "spec": {"suspend": true}}))))?;
    assert_eq!(submitter(&ada.patch(&late, queued(json!({})))?), "ada");
    await_workload(&namespace, "job-late", "ada")?;

    assert_eq!(submitter(&pipeline.create(&as_bob(job("named", json!({}))))?), "bob");
    assert_eq!(submitter(&pipeline.create(&job("unnamed", json!({})))?), "pipeline");
    assert_refused(pipeline.create(&job("odd", annotations(SUBMITTER, Some("a\nb")))), "must be a user's name");
    await_workload(&namespace, "job-named", "bob").map(drop)
}

pub fn of_templates(fixture: &KindsFixture) -> Result<()> {
    let (cluster, namespace) = (&fixture.cluster, TestNamespace::new(&fixture.cluster, "templates", 0)?);
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    let (ada, eve) = (User::new(&namespace, "ada", may_edit())?, User::new(&namespace, "eve", everything)?);
    let of_jobs = |cron_job: &Value| submitter(&cron_job["spec"]["jobTemplate"]).to_owned();
    let nightly = ada.create(&cron_job("nightly", &as_bob(job("", json!({})))))?;
    let run_now = || {
        let missed = jiff::Timestamp::now() - std::time::Duration::from_hours(367 * 24);
        let status = json!({"status": {"lastScheduleTime": format!("{missed:.0}")}});
        cluster.patch(&format!("{}/status", ada.url(&nightly)), &status)
    };
    run_now()?;
    await_workload(&namespace, "job-nightly", "ada")?;
    let stolen = eve.create(&owned_by(job("stolen", annotations(SUBMITTER, Some("ada"))), &nightly))?;
    assert_eq!(submitter(&stolen), "eve");
    let template_of = |change: Value| json!({"spec": {"jobTemplate": change}});
    for (patch, expected) in [
        (json!({"spec": {"suspend": true}}), "ada"),
        (template_of(as_bob(json!({}))), "ada"),
        (template_of(annotations(SUBMITTER, None)), "ada"),
        (template_of(json!({"spec": {"parallelism": 2}})), "eve"),
    ] {
        assert_eq!(of_jobs(&eve.patch(&nightly, patch.clone())?), expected, "{patch}");
    }

    let web = ada.create(&queued(replicated("Deployment", "web", 1, as_bob(template("Always")))))?;
    await_workload(&namespace, "pod-web", "ada")?;
    let scaled = eve.patch(&web, json!({"spec": {"replicas": 2}}))?;
    assert_eq!(scaled["spec"]["template"], web["spec"]["template"], "nothing rolls");
    eve.create(&replicated("ReplicaSet", "plain", 1, as_bob(queued(template("Always")))))?;
    await_workload(&namespace, "pod-plain", "eve")?;

    let unlabelled = job("", json!({"metadata": {"labels": null}}));
    assert_eq!(of_jobs(&ada.create(&cron_job("outside", &unlabelled))?), "");
    namespace.add_queue("default")?;
    assert_eq!(of_jobs(&ada.create(&cron_job("by-default", &unlabelled))?), "ada");
    Ok(())
}

/// The test plays the operator, under an account that may write the status of every JobSet.
pub fn of_children(fixture: &KindsFixture) -> Result<()> {
    let namespace = TestNamespace::new(&fixture.cluster, "children", 0)?;
    fixture.cluster.kubectl(&[
        "create",
        "clusterrole",
        "operator",
        "--verb=patch",
        "--resource=jobsets.jobset.x-k8s.io/status",
    ])?;
    fixture.cluster.kubectl(&[
        "create",
        "clusterrolebinding",
        "operator",
        "--clusterrole=operator",
        "--user=operator",
    ])?;
    let operator = User::new(&namespace, "operator", json!([]))?;
    let (ada, eve) = (User::new(&namespace, "ada", json!([]))?, User::new(&namespace, "eve", json!([]))?);
    let set = ada.create(&as_bob(job_set("set")))?;
    await_workload(&namespace, "jobset-set", "ada")?;
    assert_eq!(submitter(&eve.patch(&set, annotations(SUBMITTER, Some("eve")))?), "ada");
    let child = |name| owned_by(job(name, json!({"spec": {"suspend": true}})), &set);
    assert_eq!(submitter(&operator.create(&child("real"))?), "ada");
    assert_eq!(submitter(&eve.create(&child("false"))?), "eve");
    Ok(())
}
