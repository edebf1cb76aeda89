//! Jobs and Workloads that are edited or deleted along the way.

use super::team::*;
use crate::harness::*;

#[test]
fn an_edit_updates_a_waiting_workload_and_replaces_an_admitted_one() -> Result<()> {
    let team = team("edit", 2)?;
    team.submit(&job("job", json!({"spec": {"parallelism": 5}})))?;
    let first = team.waiting("job")?["metadata"]["uid"].clone();
    team.add_queue("second")?;
    team.edit("job", json!({"metadata": {"labels": {QUEUE_LABEL: "second"}}}))?;
    team.workload("job", "to move", |workload| workload["spec"]["queueName"] == "second")?;
    team.edit("job", json!({"spec": {"parallelism": 2}}))?;
    team.running("job", 2)?;
    assert_eq!(team.workloads()?[0]["metadata"]["uid"], first);

    assert_refused(team.edit("job", json!({"metadata": {"labels": {QUEUE_LABEL: null}}})), "while the job runs");
    team.edit("job", json!({"spec": {"parallelism": 3}}))?;
    let second = team.workload("job", "to be replaced", |workload| workload["metadata"]["uid"] != first)?;
    assert_eq!(second["spec"]["podSets"][0]["count"], 3);
    assert!(second["spec"]["podSets"][0]["template"]["spec"]["nodeSelector"].is_null());
    assert_eq!(team.cluster.get(&team.job_path("job"))?["spec"]["suspend"], true);
    Ok(())
}

#[test]
fn suspend_follows_the_workload_whatever_a_user_sets() -> Result<()> {
    let team = team("suspend", 0)?;
    team.submit(&job("job", json!({})))?;
    team.waiting("job")?;
    team.edit("job", json!({"spec": {"suspend": false}}))?;
    assert!(team.event("job", "Stopped")?.contains("not admitted"));
    team.set_quota(1)?;
    let admitted = team.running("job", 1)?;
    assert_eq!(admitted["spec"]["template"]["spec"]["nodeSelector"], json!({"pool": "suspend"}));
    team.edit("job", json!({"spec": {"suspend": true}}))?;
    assert_eq!(team.started("job")?["spec"], admitted["spec"]);
    Ok(())
}

#[test]
fn deleting_a_workload_stops_its_job_and_queues_it_again() -> Result<()> {
    let team = team("unclaim", 1)?;
    let created = team.submit(&job("job", json!({})))?;
    team.running("job", 1)?;
    team.edit_queue(json!({"stopPolicy": "Hold"}))?;
    let old = team.workloads()?.remove(0);
    team.cluster.delete(&team.workload_path(&old))?;
    team.workload("job", "to be replaced", |workload| workload["metadata"]["uid"] != old["metadata"]["uid"])?;
    assert_eq!(team.cluster.get(&team.job_path("job"))?["spec"], created["spec"]);
    Ok(())
}

#[test]
fn a_job_deleted_in_any_state_and_any_way_leaves_no_finalizer_and_no_usage() -> Result<()> {
    let team = team("delete", 9)?;
    let states = ["waiting", "running", "finished"];
    let cases: Vec<_> =
        states.iter().flat_map(|state| ["Background", "Foreground", "Orphan"].map(|way| (*state, way))).collect();
    let name = |state: &str, way: &str| format!("{state}-{}", way.to_lowercase());
    for (state, way) in &cases {
        team.submit(&job(
            &name(state, way),
            json!({"spec": {"parallelism": if *state == "waiting" { 10 } else { 1 }}}),
        ))?;
    }
    for (state, way) in &cases {
        let name = name(state, way);
        match *state {
            "waiting" => team.waiting(&name)?,
            "running" => team.running(&name, 1)?,
            _ => {
                team.set_pods(&name, 1, json!({"phase": "Succeeded"}))?;
                team.workload(&name, "to finish", |workload| holds(workload, "Finished").is_some())?
            }
        };
        let options = json!({"propagationPolicy": way}).to_string();
        team.cluster.request("DELETE", &team.job_path(&name), "application/json", options.into())?;
    }
    let settled = |workload: &Value| {
        workload["metadata"]["finalizers"].is_null() && workload["metadata"]["ownerReferences"].is_null()
    };
    let left = team
        .cluster
        .wait_for("only orphans to be left", || Ok(Some(team.workloads()?).filter(|all| all.iter().all(settled))))?;
    let reasons: Vec<_> = left.iter().filter_map(|workload| holds(workload, "Finished")).collect();
    assert_eq!(reasons, ["Succeeded", "OwnerNotFound", "OwnerNotFound"]);
    team.cluster.wait_until("the Jobs to go", || Ok(team.cluster.list(&objects::jobs(team.name))?.is_empty()))?;
    team.submit(&job("running-orphan", json!({"spec": {"parallelism": 9}})))?;
    team.started("running-orphan").map(drop)
}

#[test]
fn a_job_whose_writes_are_refused_says_so_and_holds_up_no_other() -> Result<()> {
    let team = team("refused", 2)?;
    let policy = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: freeze}
spec:
  matchConstraints:
    objectSelector: {matchLabels: {frozen: 'true'}}
    resourceRules: [{apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [UPDATE]}]
  validations: [{expression: 'false', message: this Job is frozen}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: freeze}
spec: {policyName: freeze, validationActions: [Deny]}
";
    team.cluster.apply(policy)?;
    team.edit_queue(json!({"stopPolicy": "Hold"}))?;
    team.submit(&job("frozen", json!({"metadata": {"labels": {"frozen": "true"}}})))?;
    team.cluster.wait_until("the policy", || Ok(team.edit("frozen", json!({"spec": {"backoffLimit": 1}})).is_err()))?;
    team.edit_queue(json!({"stopPolicy": "None"}))?;
    assert!(team.event("frozen", "FailedRequest")?.contains("this Job is frozen"));
    team.submit(&job("free", json!({})))?;
    team.started("free")?;
    team.cluster.delete("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/freeze")?;
    team.started("frozen").map(drop)
}

#[test]
fn applying_the_same_manifests_again_disturbs_nothing() -> Result<()> {
    let team = team("gitops", 1)?;
    team.cluster
        .patch(&format!("{KUEUE}/resourceflavors/gitops"), &json!({"metadata": {"labels": {"app": "queues"}}}))?;
    let manifest = job("job", json!({"metadata": {"namespace": "gitops"}})).to_string();
    team.cluster.apply(&manifest)?;
    let running = team.running("job", 1)?;
    for _ in 0..3 {
        team.cluster.apply(&manifest)?;
    }
    assert_eq!(team.cluster.get(&team.job_path("job"))?["metadata"]["generation"], running["metadata"]["generation"]);
    assert_eq!(running["spec"]["template"]["spec"]["nodeSelector"], json!({"pool": "gitops"}));
    Ok(())
}
