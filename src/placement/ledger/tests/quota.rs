//! Quota and flavors.

use super::*;

fn owned_by(kind: &str, uid: &str) -> Value {
    let owner = json!({"apiVersion": "batch/v1", "kind": kind, "name": uid, "uid": uid, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

fn job_pod(name: &str) -> Value {
    with(pod(name, "100m"), owned_by("Job", "job"))
}

fn conditions(kinds: &[&str]) -> Value {
    let condition = |kind| json!({"type": kind, "status": "True", "reason": "R", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    json!({"conditions": kinds.iter().map(condition).collect::<Vec<_>>()})
}

impl World {
    /// A queued Job, whose Workload is admitted for two pods on the flavor `gpu` unless `status` says otherwise.
    fn admit(&mut self, status: Value) {
        let assignment = json!({"name": "main", "count": 2, "flavors": {"cpu": "gpu"}});
        let admission = json!({"admission": {"clusterQueue": "q", "podSetAssignments": [assignment]}});
        let workload = json!({
            "metadata": {"namespace": "team", "name": "workload", "uid": "workload"},
            "spec": {"podSets": [{"name": "main", "count": 2, "template": {}}]},
            "status": with(with(admission, conditions(&["Admitted"])), status),
        });
        self.ledger.set_job("job".into(), true, None);
        self.ledger.set_workload(&serde_json::from_str(&with(workload, owned_by("Job", "job")).to_string()).unwrap());
    }

    fn flavor(&mut self, spec: Value) {
        let flavor = json!({"metadata": {"name": "gpu"}, "spec": spec});
        self.ledger.set_flavor("gpu".into(), Some(&serde_json::from_value(flavor).unwrap()));
    }
}

#[test]
fn a_queued_pod_goes_nowhere_until_its_workload_is_admitted() {
    let mut world = World::new(&["a"]);
    world.flavor(json!({}));
    let pod = world.see(&job_pod("p"));
    assert_eq!(world.gate(&pod, "a"), "hold NotSeen", "its Job may be a queued one");
    world.ledger.set_job("job".into(), true, None);
    assert_eq!(world.gate(&pod, "a"), "refuse NotAdmitted");
    for state in [&["QuotaReserved"][..], &["Admitted", "Evicted"], &["Admitted", "Finished"]] {
        world.admit(conditions(state));
        assert_eq!(world.filter(&pod, &["a"]), ["NotAdmitted"], "{state:?}");
    }
    assert_eq!(world.woken(), [""; 0]);
    world.admit(json!({}));
    assert_eq!(world.woken(), ["p"]);
    assert_eq!(world.gate(&pod, "a"), "allow");
}

#[test]
fn no_more_pods_are_placed_than_were_admitted() {
    let mut world = World::new(&["a"]);
    world.flavor(json!({}));
    world.admit(json!({}));
    let [first, second, third] = ["first", "second", "third"].map(|name| world.see(&job_pod(name)));
    world.see(&on("a", &first));
    assert_eq!([world.gate(&second, "a"), world.gate(&second, "a")], ["allow", "allow"]);
    assert_eq!(world.gate(&third, "a"), "refuse OverAdmittedCount");
    assert_eq!(world.filter(&third, &["a"]), ["OverAdmittedCount"]);
    world.see(&with(on("a", &first), json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})));
    assert_eq!(world.woken(), ["third"]);
    world.admit(json!({"reclaimablePods": [{"name": "main", "count": 1}]}));
    assert_eq!(world.gate(&third, "a"), "refuse OverAdmittedCount");
}

#[test]
fn a_pod_belongs_to_a_workload_by_its_owners_alone() {
    let mut world = World::new(&["a"]);
    world.admit(conditions(&[]));
    world.ledger.set_job("parent".into(), false, Some("job".into()));
    world.ledger.set_job("child".into(), false, Some("parent".into()));
    world.ledger.set_job("unqueued".into(), false, Some("unqueued".into()));
    let labels = json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "q"}}});
    assert_eq!(world.filter(&with(pod("p", 1), labels), &["a"]), ["ok"]);
    assert_eq!(world.filter(&with(pod("p", 1), owned_by("Job", "unqueued")), &["a"]), ["ok"]);
    assert_eq!(world.filter(&with(pod("p", 1), owned_by("Job", "child")), &["a"]), ["NotAdmitted"]);
    world.flavor(json!({}));
    world.admit(json!({}));
    let elsewhere = with(job_pod("p"), json!({"metadata": {"namespace": "other"}}));
    assert_eq!(world.filter(&elsewhere, &["a"]), ["NotAdmitted"]);
    world.ledger.set_namespace("other".into(), false);
    assert_eq!(world.filter(&elsewhere, &["a"]), ["ok"]);
}

#[test]
fn replicas_that_each_own_a_workload_do_not_count_against_each_other() {
    let mut world = World::new(&["a"]);
    for name in ["first", "second"] {
        let admission =
            json!({"admission": {"clusterQueue": "q", "podSetAssignments": [{"name": "main", "count": 1}]}});
        let workload = json!({
            "metadata": {"namespace": "team", "name": name, "uid": format!("workload-{name}")},
            "spec": {"podSets": [{"name": "main", "count": 1, "template": {}}]},
            "status": with(admission, conditions(&["Admitted"])),
        });
        world.ledger.set_workload(&serde_json::from_str(&with(workload, owned_by("Pod", name)).to_string()).unwrap());
        let replica = world.see(&with(pod(name, "100m"), owned_by("ReplicaSet", "replicas")));
        assert_eq!(world.gate(&replica, "a"), "allow");
    }
}

#[test]
fn the_assigned_flavor_decides_the_nodes() {
    let mut world = World::new(&["plain", "gpu"]);
    world.set_node(&with(node("gpu"), json!({"metadata": {"labels": {"pool": "gpu"}}})));
    world.admit(json!({}));
    let (pod, nodes) = (job_pod("p"), ["plain", "gpu"]);
    assert_eq!(world.filter(&pod, &nodes), ["FlavorMissing"; 2]);
    let labelled = json!({"nodeLabels": {"pool": "gpu"}});
    world.flavor(labelled.clone());
    assert_eq!(world.filter(&pod, &nodes), ["FlavorLabel", "ok"]);

    let tainted = with(labelled, json!({"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]}));
    let tolerations = json!({"tolerations": [{"key": "spot", "operator": "Exists"}]});
    world.flavor(tainted.clone());
    assert_eq!(world.filter(&pod, &nodes), ["FlavorTaint"; 2]);
    assert_eq!(world.filter(&with(pod.clone(), json!({"spec": tolerations})), &nodes), ["FlavorLabel", "ok"]);
    world.flavor(with(tainted, tolerations));
    assert_eq!(world.filter(&pod, &nodes), ["FlavorLabel", "ok"]);
}
