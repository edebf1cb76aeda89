//! The guide to JobKinds, step by step.

use super::fixture::*;
use crate::harness::*;
use crate::jobs::namespace::*;
use crate::webhooks::warnings;

const FILE: &str = include_str!("../../../examples/job-kind/job-kind.yaml");
const JOB_KINDS: &str = "/apis/berth.dev/v1/jobkinds";

fn reported(cluster: &Cluster, name: &str, reason: &str) -> Result<Value> {
    let is_so = |it: &Value| it["status"]["conditions"][0]["reason"] == reason;
    cluster.wait_for(reason, || Ok(Some(cluster.get(&format!("{JOB_KINDS}/{name}"))?).filter(is_so)))
}

fn description() -> &'static str {
    FILE.split("---").next().unwrap()
}

#[test]
fn one_file_takes_a_custom_kind_into_the_queues() -> Result<()> {
    assert!(include_str!("../../../docs/job-kind.md").contains(FILE), "the guide shows the file");
    let (tenant, cluster) = (FIXTURE.tenant("guide", 0)?, &FIXTURE.cluster);
    let job = yaml(include_str!("../../../examples/job-kind/job.yaml"));
    assert!(warnings(cluster, "guide", &job)?.contains("there is no valid JobKind simulations.example.com"));
    cluster.apply(description())?;
    let status = reported(cluster, "simulations.example.com", "MissingRights")?["status"].take();
    assert!(items(&status["missingRights"]).contains(&json!("patch simulations.example.com")), "{status}");

    cluster.apply(FILE)?;
    let created = tenant.create(&job)?;
    assert_eq!(created["spec"]["paused"], true);
    reported(cluster, "simulations.example.com", "Ready")?;
    assert_eq!(pod_sets(&tenant.waiting("weather")?), "coordinator=1 solver=4");
    tenant.set_quota(1)?;
    let started = tenant.await_object(&job, "the job to start", |job| job["spec"]["paused"] == false)?;
    assert_eq!(started["spec"]["solver"]["spec"]["nodeSelector"], json!({"pool": "yard"}));
    tenant.set_status(&job, &json!({"phase": "Running", "pods": 5}))?;
    tenant.workload("weather", "to be ready", |workload| true_reason(workload, "PodsReady").is_some())?;

    let preemptor = tenant.preempt()?;
    tenant.await_object(&job, "the job to stop", |job| job["spec"]["paused"] == true)?;
    tenant.set_status(&job, &json!({"pods": 0}))?;
    tenant.await_object(&job, "the job to be as it was", |job| job["spec"] == created["spec"])?;
    cluster.delete(&tenant.url(&preemptor))?;
    tenant.await_object(&job, "the job to start again", |job| job["spec"]["paused"] == false)?;
    tenant.set_status(&job, &json!({"phase": "Done"}))?;
    tenant.workload("weather", "to finish", |workload| true_reason(workload, "Finished") == Some("Succeeded"))?;

    tenant.add_queue("default")?;
    let vast = with(job, json!({"metadata": {"name": "vast", "labels": null}, "spec": {"solvers": 99}}));
    assert_refused(tenant.create(&with(vast.clone(), json!({"spec": {"solvers": "many"}}))), "spec.podSets[1].count");
    assert_eq!(tenant.create(&vast)?["metadata"]["labels"][QUEUE_LABEL], "default");
    tenant.waiting("vast")?;
    cluster.delete(&format!("{JOB_KINDS}/simulations.example.com"))?;
    tenant.all_workloads("only the finished Workload", |all| all.len() == 1).map(drop)
}

#[test]
fn a_job_kind_is_checked_when_applied_and_says_when_its_crd_is_missing() -> Result<()> {
    let cluster = &FIXTURE.cluster;
    let absent = json!({"metadata": {"name": "ghosts.example.com"}, "spec": {"kind": "Ghost", "plural": "ghosts"}});
    let absent = with(yaml(description()), absent);
    assert_refused(
        cluster.create(JOB_KINDS, &with(absent.clone(), json!({"spec": {"ready": "self.phase =="}}))),
        "spec.ready",
    );
    cluster.create(JOB_KINDS, &absent)?;
    reported(cluster, "ghosts.example.com", "KindNotServed").map(drop)
}
