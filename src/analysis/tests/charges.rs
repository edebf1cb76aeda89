//! The tools count what pods are charged, as the server does.

use serde_json::{Value, json};

use super::{job, of_class, pod_spec, priority_class, queue, settled, with, workload_of};
use crate::analysis::explain::{JobState, explain};
use crate::analysis::overview::queue_tree;
use crate::analysis::{ClusterModel, RawManifest, WorkloadPhase};
use crate::api::kueue::CHARGED_TO_ANNOTATION;

/// A bound pod of the queue `main`.
fn charged_pod(namespace: &str, workload: &str, cpus: u32) -> Value {
    let flavors = json!({"cpu": "standard", "memory": "standard"});
    let record =
        json!({"pod": namespace, "clusterQueue": "main", "workload": workload, "podSet": "main", "flavors": flavors});
    let annotations = json!({CHARGED_TO_ANNOTATION: record.to_string()});
    json!({
        "apiVersion": "v1", "kind": "Pod", "spec": with(pod_spec(cpus), json!({"nodeName": "n"})),
        "metadata": {"namespace": namespace, "name": "pod", "uid": namespace, "annotations": annotations},
    })
}

fn quota_details(cluster: &mut ClusterModel, job: &str) -> (JobState, String) {
    let key = workload_of(cluster, job);
    let explanation = explain(&cluster.snapshot(), &key, None).unwrap();
    (explanation.state, explanation.stages.iter().find(|stage| stage.name == "Quota").unwrap().details.join("\n"))
}

#[test]
fn pods_that_outlive_their_workload_are_counted_named_and_preempted() {
    let preempts = json!({"preemption": {"withinClusterQueue": "LowerPriority"}});
    let pods = vec![charged_pod("team", "job-gone", 3), charged_pod("other", "job-secret", 1)];
    let objects =
        [queue("main", 4, preempts), pods, vec![priority_class("high", 9), job("waits", "main", 1, 2)]].concat();
    let mut cluster = settled(&objects);
    assert_eq!(queue_tree(&cluster.snapshot())[0].quotas[0].used, 4.0);
    let (state, details) = quota_details(&mut cluster, "waits");
    assert_eq!(state, JobState::NotNow);
    assert!(
        details.contains("3 cpu, 1Gi memory is charged to pods that outlive the quota of Workload job-gone"),
        "{details}"
    );
    assert!(details.contains("a job in another namespace") && !details.contains("secret"), "{details}");

    let cluster = settled(&[objects, vec![of_class(job("urgent", "main", 1, 4), "high")]].concat());
    assert_eq!(cluster.store().workloads()[&workload_of(&cluster, "urgent")].phase, WorkloadPhase::Admitted);
}

#[test]
fn why_says_what_a_job_with_larger_pods_is_charged() {
    let mut cluster = settled(&[queue("main", 8, json!({})), vec![job("grown", "main", 2, 1)]].concat());
    cluster.put(RawManifest::of(&charged_pod("team", &workload_of(&cluster, "grown").name, 3)));
    assert_eq!(quota_details(&mut cluster, "grown").1, "its pods differ from that, so it is charged 4 cpu, 2Gi memory");
}
