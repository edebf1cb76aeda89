//! What becomes of gated pods and their Workloads when they are evicted, replaced or deleted.

use serde_json::{Value, json};

use super::cluster::{FakeCluster, name_of, with};

pub fn pod(name: &str) -> Value {
    let container = json!({"name": "app", "resources": {"requests": {"cpu": "1"}}});
    let metadata = json!({"name": name, "labels": {"kueue.x-k8s.io/queue-name": "q"}});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}})
}

pub fn member(name: &str, total: u32) -> Value {
    let annotations =
        json!({"kueue.x-k8s.io/pod-group-name": "group", "kueue.x-k8s.io/pod-group-total-count": total.to_string()});
    with(pod(name), json!({"metadata": {"annotations": annotations}}))
}

fn running_group(config: &str, change: &Value) -> FakeCluster {
    let mut cluster = FakeCluster::new(config);
    add(&mut cluster, ["a", "b"], change);
    cluster.admit("group");
    assert_eq!(cluster.pods(), "a:running b:running");
    cluster
}

fn add<const N: usize>(cluster: &mut FakeCluster, names: [&str; N], change: &Value) {
    for name in names {
        cluster.create(with(member(name, 2), change.clone()));
    }
    cluster.settle();
}

fn inactive() -> Value {
    json!({"spec": {"active": false}})
}

/// The reason of an eviction, and the field that keeps the Workload out of the queue afterwards.
fn setbacks() -> [(&'static str, Value); 2] {
    [("Deactivated", inactive()), ("PodsReadyTimeout", json!({"status": {"requeueState": {"count": 1}}}))]
}

/// What a new Workload would not have.
fn memory(workload: &Value) -> Value {
    json!([workload["metadata"]["uid"], workload["spec"]["active"], workload["status"]["requeueState"]])
}

#[test]
fn a_deactivation_and_a_back_off_hold_for_the_replacements_of_a_whole_group() {
    let serving = json!({"metadata": {"annotations": {"kueue.x-k8s.io/pod-group-serving": "true"}}});
    for (change, left) in [(json!({}), "a:deleted b:deleted"), (serving, "")] {
        for (reason, setback) in setbacks() {
            let mut cluster = running_group("", &change);
            let expected = memory(&with(cluster.find("Workload", "group").unwrap().clone(), setback.clone()));
            cluster.evict("group", reason, setback);
            assert_eq!(cluster.pods(), left, "{reason} {change}");
            let conditions = ["QuotaReserved", "WaitingForReplacementPods"];
            let conditions = conditions.map(|kind| cluster.condition("Workload", "group", kind));
            assert_eq!(conditions, ["False Pending".into(), format!("True {reason}")], "{change}");

            add(&mut cluster, ["c", "d"], &change);
            assert_eq!(cluster.pods(), "c:gated d:gated", "{reason} {change}");
            assert_eq!(cluster.find("Workload", "group").map(memory), Some(expected), "{change}");
            cluster.admit("group");
            assert_eq!(cluster.pods(), "c:running d:running");
        }
    }
}

#[test]
fn a_stopped_pod_says_why_and_stays_until_it_is_replaced_or_its_workload_is_deleted() {
    let mut cluster = running_group("", &json!({}));
    cluster.evict("group", "Preempted", json!({}));
    assert_eq!(cluster.condition("Pod", "a", "TerminationTarget"), "True WorkloadEvictedDueToPreempted");
    add(&mut cluster, ["c"], &json!({}));
    assert_eq!(cluster.pods(), "b:deleted c:gated");
    cluster.delete("Workload", "group");
    cluster.settle();
    assert_eq!(json!(cluster.objects), json!([]));
}

#[test]
fn deleting_every_pod_ends_a_group_unless_it_is_held_back() {
    for (is_held_back, left) in [(false, 0), (true, 3)] {
        let mut cluster = FakeCluster::new("");
        add(&mut cluster, ["a", "b"], &json!({}));
        if is_held_back {
            cluster.evict("group", "Deactivated", inactive());
        }
        for name in ["a", "b"] {
            cluster.delete("Pod", name);
        }
        cluster.settle();
        assert_eq!(cluster.objects.len(), left);
    }
}

#[test]
fn a_failed_pod_loses_its_finalizer_once_it_is_replaced() {
    let mut cluster = running_group("", &json!({}));
    let finalizers = |cluster: &FakeCluster| cluster.find("Pod", "a").unwrap()["metadata"]["finalizers"].clone();
    cluster.patch("Pod", "a", json!({"status": {"phase": "Failed"}}));
    cluster.settle();
    assert_eq!(finalizers(&cluster), json!(["kueue.x-k8s.io/managed"]));
    add(&mut cluster, ["c"], &json!({}));
    assert_eq!(finalizers(&cluster), json!([]));
}

#[test]
fn a_group_that_berth_deactivated_goes_after_its_retention() {
    for (kept, left) in [(100, 0), (101, 3)] {
        let config = format!("objectRetentionPolicies: {{workloads: {{afterDeactivatedByKueue: {kept}s}}}}");
        let mut cluster = running_group(&config, &json!({}));
        cluster.evict("group", "DeactivatedDueToRequeuingLimitExceeded", inactive());
        assert_eq!(cluster.objects.len(), left);
    }
}

#[test]
fn an_evicted_single_pod_frees_its_quota_and_is_not_requeued() {
    let mut cluster = FakeCluster::new("");
    cluster.create(with(pod("a"), json!({"metadata": {"finalizers": ["example.com/keep"]}})));
    cluster.settle();
    let workload = cluster.all("Workload")[0].clone();
    let request = &workload["spec"]["podSets"][0]["topologyRequest"];
    assert_eq!(*request, json!({"podIndexLabel": "kueue.x-k8s.io/pod-group-pod-index"}));
    cluster.admit(name_of(&workload));
    cluster.evict(name_of(&workload), "Preempted", json!({}));
    let conditions =
        ["QuotaReserved", "Requeued", "Finished"].map(|it| cluster.condition("Workload", name_of(&workload), it));
    assert_eq!(conditions, ["False Pending", "False Preempted", "True OwnerNotFound"]);
}

#[test]
fn of_two_workloads_a_job_keeps_its_own() {
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": pod("")["spec"]}}});
    let job = with(job, json!({"metadata": pod("a")["metadata"]}));
    for (object, stray_name, count) in [(&job, "aaa", 2), (&job, "zzz", 2), (&job, "zzz", 1), (&pod("a"), "zzz", 1)] {
        let mut cluster = FakeCluster::new("");
        cluster.create(object.clone());
        cluster.settle();
        let own = cluster.all("Workload")[0].clone();
        let mut stray = with(own.clone(), json!({"metadata": {"name": stray_name}}));
        stray["spec"]["podSets"][0]["count"] = count.into();
        cluster.create(stray);
        cluster.settle();
        assert_eq!(cluster.all("Workload"), [&own], "{stray_name} of {count}");
    }
}

fn parent(api_version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": pod("set")["metadata"], "spec": spec})
}

/// A pod of a StatefulSet, or the leader of a replica of a LeaderWorkerSet.
pub fn replica(parent: &Value, index: u32) -> Value {
    let (name, kind) = (name_of(parent), parent["kind"].as_str().unwrap().to_lowercase());
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "controller": true});
    let metadata = json!({
        "labels": {"leaderworkerset.sigs.k8s.io/name": name},
        "annotations": {"kueue.x-k8s.io/pod-suspending-parent": kind},
        "ownerReferences": [with(owner, json!({"uid": parent["metadata"]["uid"]}))],
    });
    with(pod(&format!("{name}-{index}")), json!({"metadata": metadata}))
}

#[test]
fn a_deactivation_and_a_back_off_hold_for_the_replicas_of_a_parent() {
    let template = json!({"spec": pod("")["spec"]});
    let stateful = parent("apps/v1", "StatefulSet", json!({"template": template}));
    let groups = json!({"leaderWorkerTemplate": {"workerTemplate": template}});
    for object in [stateful, parent("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", groups)] {
        for (reason, setback) in setbacks() {
            let mut cluster = FakeCluster::new("");
            let (set, kind) = (cluster.create(object.clone()), object["kind"].as_str().unwrap());
            let names = [0, 1].map(|index| {
                cluster.patch(kind, "set", json!({"spec": {"replicas": index + 1}}));
                cluster.create(replica(&set, index));
                cluster.settle();
                let name = name_of(cluster.all("Workload").last().unwrap()).to_owned();
                cluster.admit(&name);
                name
            });
            let expected = memory(&with(cluster.find("Workload", &names[1]).unwrap().clone(), setback.clone()));
            cluster.evict(&names[1], reason, setback);
            cluster.evict(&names[0], "Preempted", json!({}));
            for index in [0, 1] {
                cluster.create(replica(&set, index));
            }
            cluster.admit(&names[0]);
            assert_eq!(cluster.pods(), "set-0:running set-1:gated", "{kind} {reason}");
            assert_eq!(cluster.find("Workload", &names[1]).map(memory), Some(expected), "{kind}");
        }
    }
}

#[test]
fn a_stateful_set_without_replicas_keeps_its_workload_on_hold() {
    let mut cluster = FakeCluster::new("");
    cluster.create(parent("apps/v1", "StatefulSet", json!({"template": {"spec": pod("")["spec"]}})));
    cluster.settle();
    let name = name_of(cluster.all("Workload")[0]).to_owned();
    cluster.admit(&name);
    for (replicas, expected) in [(0, "False OnHold"), (3, "False Pending")] {
        cluster.patch("StatefulSet", "set", json!({"spec": {"replicas": replicas}}));
        cluster.settle();
        assert_eq!(cluster.condition("Workload", &name, "QuotaReserved"), expected);
    }
    assert_eq!(cluster.find("Workload", &name).unwrap()["spec"]["podSets"][0]["count"], 3);
}
