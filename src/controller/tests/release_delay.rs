//! Work that the configuration leaves out of the queues, which here has only batch Jobs.

use super::*;

const DELAY: Duration = Duration::from_mins(15);

async fn cluster_with(objects: Vec<(&str, Value)>) -> Cluster {
    let (mut cluster, mut manager) = Cluster::new();
    crate::controller::job::start(&mut manager);
    for (plural, object) in objects {
        cluster.apply(plural, object);
    }
    cluster.run(manager).await;
    cluster
}

/// The first write, which must come when the delay is over.
async fn release(cluster: &mut Cluster) -> FakeRequest {
    let start = Instant::now();
    let write = cluster.serve_until(2 * DELAY, |request| request.method != "GET").await.expect("a write");
    assert!(start.elapsed().abs_diff(DELAY) < SECOND, "{write:?} came after {:?}", start.elapsed());
    write
}

fn gated_pod(namespace: &str) -> Value {
    let labels = json!({"kueue.x-k8s.io/queue-name": "queue", "kueue.x-k8s.io/managed": "true"});
    let fields = json!({"metadata": {"namespace": namespace, "labels": labels}, "spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}});
    with(object("pod", template()), fields)
}

fn job_set() -> Value {
    json!([{"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "name": "set", "uid": "set", "controller": true}])
}

fn workload_of_job_set() -> Value {
    with(
        workload("w"),
        json!({"metadata": {"ownerReferences": job_set(), "labels": {"kueue.x-k8s.io/job-uid": "set"}}}),
    )
}

#[tokio::test(start_paused = true)]
async fn a_gated_pod_is_released_once_the_change_has_lasted_and_is_told_so() {
    let mut cluster = cluster_with(vec![("pods", gated_pod("team"))]).await;
    let write = release(&mut cluster).await;
    assert!(write.path.ends_with("/pods/pod") && write.body["spec"].get("schedulingGates").is_some(), "{write:?}");
    assert_eq!(cluster.events("LeavingQueues"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_pod_of_a_namespace_that_is_never_managed_is_released_at_once() {
    let mut cluster = cluster_with(vec![("pods", gated_pod("kube-system"))]).await;
    cluster.next("PATCH", "/pods/pod").await;
}

#[tokio::test(start_paused = true)]
async fn a_waiting_workload_keeps_its_place_until_the_change_has_lasted() {
    let mut cluster = cluster_with(vec![("workloads", workload_of_job_set())]).await;
    assert_eq!(release(&mut cluster).await.method, "DELETE");
}

#[tokio::test(start_paused = true)]
async fn a_running_child_is_not_stopped_for_its_parents_kind_until_the_change_has_lasted() {
    let admission = json!({"clusterQueue": "main", "podSetAssignments": [{"name": "main"}]});
    let status = json!({"admission": admission, "conditions": [condition("QuotaReserved"), condition("Admitted")]});
    let metadata = json!({"ownerReferences": job_set(), "labels": {"kueue.x-k8s.io/queue-name": "queue"}});
    let child = namespaced("child", json!({"metadata": metadata, "spec": {"template": template()}}));
    let mut cluster =
        cluster_with(vec![("workloads", with(workload_of_job_set(), json!({"status": status}))), ("jobs", child)])
            .await;
    assert_eq!(release(&mut cluster).await.body["spec"]["suspend"], true);
}
