//! Jobs and Workloads that are edited or deleted along the way.

use super::namespace::*;
use crate::harness::*;

#[test]
fn an_edit_updates_a_waiting_workload_and_replaces_an_admitted_one() -> Result<()> {
    let namespace = shared_namespace("edit", 2)?;
    namespace.submit(&job("job", json!({"spec": {"parallelism": 5}})))?;
    let first = namespace.waiting("job")?["metadata"]["uid"].clone();
    namespace.add_queue("second")?;
    namespace.edit("job", json!({"metadata": {"labels": {QUEUE_LABEL: "second"}}}))?;
    namespace.workload("job", "to move", |workload| workload["spec"]["queueName"] == "second")?;
    namespace.edit("job", json!({"spec": {"parallelism": 2}}))?;
    namespace.running("job", 2)?;
    assert_eq!(namespace.workloads()?[0]["metadata"]["uid"], first);

    assert_refused(namespace.edit("job", json!({"metadata": {"labels": {QUEUE_LABEL: null}}})), "while the job runs");
    namespace.edit("job", json!({"spec": {"parallelism": 3}}))?;
    let second = namespace.workload("job", "to be replaced", |workload| workload["metadata"]["uid"] != first)?;
    assert_eq!(second["spec"]["podSets"][0]["count"], 3);
    assert!(second["spec"]["podSets"][0]["template"]["spec"]["nodeSelector"].is_null());
    assert_eq!(namespace.cluster.get(&namespace.job_path("job"))?["spec"]["suspend"], true);
    Ok(())
}

#[test]
fn suspend_follows_the_workload_whatever_a_user_sets() -> Result<()> {
    let namespace = shared_namespace("suspend", 0)?;
    namespace.submit(&job("job", json!({})))?;
    namespace.waiting("job")?;
    namespace.edit("job", json!({"spec": {"suspend": false}}))?;
    assert!(namespace.event("job", "Stopped")?.contains("not admitted"));
    namespace.set_quota(1)?;
    let admitted = namespace.running("job", 1)?;
    assert_eq!(admitted["spec"]["template"]["spec"]["nodeSelector"], json!({"pool": "suspend"}));
    namespace.edit("job", json!({"spec": {"suspend": true}}))?;
    assert_eq!(namespace.started("job")?["spec"], admitted["spec"]);
    Ok(())
}

#[test]
fn deleting_a_workload_stops_its_job_and_queues_it_again() -> Result<()> {
    let namespace = shared_namespace("unclaim", 1)?;
    let created = namespace.submit(&job("job", json!({})))?;
    namespace.running("job", 1)?;
    namespace.edit_queue(json!({"stopPolicy": "Hold"}))?;
    let old = namespace.workloads()?.remove(0);
    namespace.cluster.delete(&namespace.workload_path(&old))?;
    namespace.workload("job", "to be replaced", |workload| workload["metadata"]["uid"] != old["metadata"]["uid"])?;
    assert_eq!(namespace.cluster.get(&namespace.job_path("job"))?["spec"], created["spec"]);
    Ok(())
}

#[test]
fn a_job_deleted_in_any_state_and_any_way_leaves_no_finalizer_and_no_usage() -> Result<()> {
    let namespace = shared_namespace("delete", 9)?;
    let states = ["waiting", "running", "finished"];
    let cases: Vec<_> =
        states.iter().flat_map(|state| ["Background", "Foreground", "Orphan"].map(|way| (*state, way))).collect();
    let name = |state: &str, way: &str| format!("{state}-{}", way.to_lowercase());
    for (state, way) in &cases {
        namespace.submit(&job(
            &name(state, way),
            json!({"spec": {"parallelism": if *state == "waiting" { 10 } else { 1 }}}),
        ))?;
    }
    for (state, way) in &cases {
        let name = name(state, way);
        match *state {
            "waiting" => namespace.waiting(&name)?,
            "running" => namespace.running(&name, 1)?,
            _ => {
                namespace.set_pods(&name, 1, json!({"phase": "Succeeded"}))?;
                namespace.workload(&name, "to finish", |workload| true_reason(workload, "Finished").is_some())?
            }
        };
        let options = json!({"propagationPolicy": way}).to_string();
        namespace.cluster.request("DELETE", &namespace.job_path(&name), "application/json", options.into())?;
    }
    let settled = |workload: &Value| {
        workload["metadata"]["finalizers"].is_null() && workload["metadata"]["ownerReferences"].is_null()
    };
    let left = namespace.cluster.wait_for("only orphans to be left", || {
        Ok(Some(namespace.workloads()?).filter(|all| all.iter().all(settled)))
    })?;
    let reasons: Vec<_> = left.iter().filter_map(|workload| true_reason(workload, "Finished")).collect();
    assert_eq!(reasons, ["Succeeded", "OwnerNotFound", "OwnerNotFound"]);
    namespace
        .cluster
        .wait_until("the Jobs to go", || Ok(namespace.cluster.list(&objects::jobs(namespace.name))?.is_empty()))?;
    namespace.submit(&job("running-orphan", json!({"spec": {"parallelism": 9}})))?;
    namespace.started("running-orphan").map(drop)
}

#[test]
fn a_job_whose_writes_are_refused_says_so_and_holds_up_no_other() -> Result<()> {
    let namespace = shared_namespace("refused", 2)?;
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
    namespace.cluster.apply(policy)?;
    namespace.edit_queue(json!({"stopPolicy": "Hold"}))?;
    namespace.submit(&job("frozen", json!({"metadata": {"labels": {"frozen": "true"}}})))?;
    namespace
        .cluster
        .wait_until("the policy", || Ok(namespace.edit("frozen", json!({"spec": {"backoffLimit": 1}})).is_err()))?;
    namespace.edit_queue(json!({"stopPolicy": "None"}))?;
    assert!(namespace.event("frozen", "FailedRequest")?.contains("this Job is frozen"));
    namespace.submit(&job("free", json!({})))?;
    namespace.started("free")?;
    namespace.cluster.delete("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/freeze")?;
    namespace.started("frozen").map(drop)
}

#[test]
fn applying_the_same_manifests_again_disturbs_nothing() -> Result<()> {
    let namespace = shared_namespace("gitops", 1)?;
    namespace
        .cluster
        .patch(&format!("{KUEUE}/resourceflavors/gitops"), &json!({"metadata": {"labels": {"app": "queues"}}}))?;
    let manifest = job("job", json!({"metadata": {"namespace": "gitops"}})).to_string();
    namespace.cluster.apply(&manifest)?;
    let running = namespace.running("job", 1)?;
    for _ in 0..3 {
        namespace.cluster.apply(&manifest)?;
    }
    assert_eq!(
        namespace.cluster.get(&namespace.job_path("job"))?["metadata"]["generation"],
        running["metadata"]["generation"]
    );
    assert_eq!(running["spec"]["template"]["spec"]["nodeSelector"], json!({"pool": "gitops"}));
    Ok(())
}
