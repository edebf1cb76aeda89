//! Status, finalizers and events, and Workloads that no job owns.

use super::{SHARED, Tenant, await_condition, create};
use crate::harness::objects::text;
use crate::harness::*;

fn await_events(tenant: &Tenant, object: &str, reasons: &[&str]) -> Result<()> {
    let path = format!("/api/v1/namespaces/{}/events?fieldSelector=involvedObject.name={object}", tenant.name);
    tenant.cluster.wait_until(&format!("the events {reasons:?} on {object}"), || {
        let events = tenant.cluster.list(&path)?;
        Ok(reasons.iter().all(|reason| events.iter().any(|event| event["reason"] == *reason)))
    })
}

fn await_gone(cluster: &Cluster, path: &str) -> Result<()> {
    cluster.wait_until(&format!("{path} to go"), || Ok(cluster.find(path)?.is_none()))
}

/// As Kueue's libraries do it for whoever made the Workload.
fn end_eviction(cluster: &Cluster, path: &str) -> Result<()> {
    let mut workload = cluster.get(path)?;
    for condition in workload["status"]["conditions"].as_array_mut().context("no conditions")? {
        if condition["type"] == "QuotaReserved" || condition["type"] == "Admitted" {
            condition["status"] = "False".into();
        }
    }
    cluster.replace(&format!("{path}/status"), &workload).map(drop)
}

#[test]
fn workloads_made_by_hand_are_admitted_preempted_and_expired() -> Result<()> {
    let cluster = &SHARED.0;
    let tenant = Tenant::new(cluster, "by-hand", "4", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}))?;
    let low = tenant.create_workload("low", "4", 0)?;
    await_condition(cluster, &low, "Admitted", "True Admitted")?;
    let high = tenant.create_workload("high", "3", 1)?;
    await_condition(cluster, &low, "Evicted", "True Preempted")?;
    await_condition(cluster, &high, "QuotaReserved", "False WaitingForPreemptedWorkloads")?;
    end_eviction(cluster, &low)?;
    await_condition(cluster, &high, "Admitted", "True Admitted")?;
    await_events(&tenant, "low", &["Admitted", "Preempted", "EvictedDueToPreempted"])?;
    await_events(&tenant, "high", &["Admitted", "PreemptedWorkload"])?;
    let local = format!("{KUEUE}/namespaces/by-hand/localqueues/by-hand");
    cluster.wait_until("the LocalQueue's status", || {
        let status = &cluster.get(&local)?["status"];
        Ok(status["pendingWorkloads"] == 1 && status["flavorsReservation"][0]["resources"][0]["total"] == "3")
    })?;

    let finished = json!({"type": "Finished", "status": "True", "reason": "Succeeded", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let mut object = cluster.get(&high)?;
    object["status"]["conditions"].as_array_mut().context("no conditions")?.push(finished);
    cluster.replace(&format!("{high}/status"), &object)?;
    await_gone(cluster, &high)?;
    await_condition(cluster, &low, "Evicted", "False QuotaReserved")?;

    cluster.patch(&low, &json!({"spec": {"active": false}}))?;
    tenant.await_queue(0, 0, "0")?;
    cluster.patch(&low, &json!({"spec": {"active": true, "maximumExecutionTimeSeconds": 1}}))?;
    let ended = await_condition(cluster, &low, "Evicted", "True DeactivatedDueToMaximumExecutionTimeExceeded")?;
    assert_eq!(ended["spec"]["active"], false);
    await_events(
        &tenant,
        "low",
        &["EvictedDueToDeactivated", "EvictedDueToDeactivatedDueToMaximumExecutionTimeExceeded"],
    )
}

#[test]
fn an_outside_check_decides_and_what_is_in_use_outlives_its_deletion() -> Result<()> {
    let cluster = &SHARED.0;
    let tenant = Tenant::new(
        cluster,
        "checked",
        "4",
        json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "checked"}]}}),
    )?;
    let [queue, flavor, check] =
        ["clusterqueues", "resourceflavors", "admissionchecks"].map(|it| format!("{KUEUE}/{it}/checked"));
    let local = format!("{KUEUE}/namespaces/checked/localqueues/checked");
    await_condition(cluster, &queue, "Active", "False AdmissionCheckNotFound")?;
    await_condition(cluster, &local, "Active", "False ClusterQueueIsInactive")?;
    create(cluster, "admissionchecks", "AdmissionCheck", "checked", json!({"controllerName": "example.com/budget"}))?;
    let active = json!({"type": "Active", "status": "True", "reason": "Active", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    cluster.patch(&format!("{check}/status"), &json!({"status": {"conditions": [active]}}))?;

    let workload = tenant.create_workload("w", "1", 0)?;
    let answer = |state: &str, retries: Value| {
        let mut checks = cluster.wait_for("a pending check", || {
            let status = cluster.get(&workload)?["status"].take();
            let is_due = status["admission"].is_object() && status["admissionChecks"][0]["retryCount"] == retries;
            Ok(is_due.then(|| status["admissionChecks"].clone()))
        })?;
        checks[0]["state"] = json!(state);
        cluster.patch(&format!("{workload}/status"), &json!({"status": {"admissionChecks": checks}}))
    };
    answer("Retry", Value::Null)?;
    await_condition(cluster, &workload, "Evicted", "True AdmissionCheck")?;
    end_eviction(cluster, &workload)?;
    await_condition(cluster, &workload, "Evicted", "False QuotaReserved")?;
    answer("Ready", json!(1))?;
    await_events(&tenant, "w", &["QuotaReserved", "EvictedDueToAdmissionCheck", "Admitted"])?;

    cluster.wait_until("the check's finalizer", || Ok(cluster.get(&check)?["metadata"]["finalizers"].is_array()))?;
    [&flavor, &check, &queue].into_iter().try_for_each(|path| cluster.delete(path).map(drop))?;
    await_condition(cluster, &queue, "Active", "False Terminating")?;
    assert!(cluster.find(&flavor)?.is_some() && cluster.find(&check)?.is_some());
    cluster.delete(&workload)?;
    [&queue, &flavor, &check].into_iter().try_for_each(|path| await_gone(cluster, path))?;
    await_condition(cluster, &local, "Active", "False ClusterQueueDoesNotExist").map(drop)
}

#[test]
fn a_workload_whose_writes_are_refused_does_not_keep_the_quota() -> Result<()> {
    let cluster = &SHARED.0;
    let tenant = Tenant::new(cluster, "refusing", "1", json!({"stopPolicy": "Hold"}))?;
    let (refused, next) = (tenant.create_workload("refused", "1", 1)?, tenant.create_workload("next", "1", 0)?);
    cluster.apply(
        "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refusing}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [kueue.x-k8s.io], apiVersions: [v1beta2], operations: [UPDATE], resources: [workloads/status], resourceNames: [refused]}
  validations: [{expression: 'false'}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refusing}
spec: {policyName: refusing, validationActions: [Deny]}
",
    )?;
    cluster.wait_until("the policy", || Ok(cluster.patch(&format!("{refused}/status"), &json!({})).is_err()))?;
    cluster.patch(&format!("{KUEUE}/clusterqueues/refusing"), &json!({"spec": {"stopPolicy": "None"}}))?;
    await_condition(cluster, &next, "Admitted", "True Admitted")?;
    await_events(&tenant, "refused", &["WriteRefused"])?;
    cluster.kubectl(&["delete", "validatingadmissionpolicybinding", "refusing"])?;
    cluster.delete(&next)?;
    let admitted = await_condition(cluster, &refused, "Admitted", "True Admitted")?;
    assert_eq!(text(&admitted["status"]["admission"]["clusterQueue"]), "refusing");
    Ok(())
}
