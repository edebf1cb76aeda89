//! The same objects in v1beta1 and v1beta2.

use crate::harness::*;
use crate::jobs::namespace::*;

const V1BETA1: &str = "/apis/kueue.x-k8s.io/v1beta1";

const OLD_QUEUE: &str = "
apiVersion: kueue.x-k8s.io/v1beta1
kind: ClusterQueue
metadata: {name: old}
spec:
  namespaceSelector: {}
  cohort: old
  admissionChecks: [approval]
  flavorFungibility: {whenCanBorrow: Borrow, whenCanPreempt: Preempt}
";

#[test]
fn a_v1beta1_manifest_reads_back_as_written_and_applies_again_without_change() -> Result<()> {
    let cluster = &SHARED.0;
    let (old, new) = (format!("{V1BETA1}/clusterqueues/old"), format!("{KUEUE}/clusterqueues/old"));
    cluster.apply(OLD_QUEUE)?;
    // By now berth has written to the object in v1beta2.
    let stored =
        cluster.wait_for("a status", || Ok(Some(cluster.get(&new)?).filter(|queue| queue["status"].is_object())))?;
    assert_eq!(stored["spec"]["cohortName"], "old");
    assert_eq!(stored["spec"]["admissionChecksStrategy"], json!({"admissionChecks": [{"name": "approval"}]}));
    assert_eq!(
        stored["spec"]["flavorFungibility"],
        json!({"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "MayStopSearch"})
    );

    cluster.apply(OLD_QUEUE)?;
    let read = cluster.get(&old)?;
    assert_eq!(read["spec"]["flavorFungibility"], json!({"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"}));
    assert_eq!(read["spec"]["admissionChecks"], json!(["approval"]));
    assert!(read["spec"]["admissionChecksStrategy"].is_null() && read["metadata"]["annotations"].is_null());
    assert_eq!(read["metadata"]["generation"], 1);

    cluster.apply(&OLD_QUEUE.replace("  admissionChecks: [approval]\n", ""))?;
    assert!(cluster.get(&new)?["spec"]["admissionChecksStrategy"].is_null());
    assert_refused(cluster.patch(&old, &json!({"spec": {"concurrentAdmissionPolicy": {}}})), "concurrent admission");
    Ok(())
}

#[test]
fn a_v1beta1_client_can_create_a_workload_and_follow_it() -> Result<()> {
    let namespace = shared_namespace("older", 2)?;
    let path = |rest| format!("{V1BETA1}/namespaces/older/{rest}");
    let spec = json!({
        "queueName": "main",
        "active": true,
        "priority": 5,
        "priorityClassName": "high",
        "priorityClassSource": "scheduling.k8s.io/priorityclass",
        "podSets": [{"name": "main", "count": 2, "template": {"spec": objects::guaranteed(1)}}],
    });
    let workload =
        json!({"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": "Workload", "metadata": {"name": "w"}, "spec": spec});
    namespace.cluster.create(&path("workloads"), &workload)?;
    namespace.cluster.wait_until("the usage", || {
        Ok(text(&namespace.cluster.get(&path("localqueues/main"))?, "/status/flavorUsage/0/resources/0/total") == "2")
    })?;
    assert_eq!(namespace.cluster.list(&path("workloads"))?[0]["spec"], spec);

    namespace
        .cluster
        .patch(&path("workloads/w/status"), &json!({"status": {"accumulatedPastExexcutionTimeSeconds": 4}}))?;
    let stored = &namespace.workloads()?[0];
    assert_eq!(
        stored["spec"]["priorityClassRef"],
        json!({"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": "high"})
    );
    assert_eq!(stored["status"]["accumulatedPastExecutionTimeSeconds"], 4);
    assert!(true_reason(stored, "Admitted").is_some());
    Ok(())
}
