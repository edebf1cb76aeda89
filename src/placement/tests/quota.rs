//! Quota and flavors.

use super::*;
use crate::placement::OwnerEvent;

const ADMITTED: [&str; 2] = ["QuotaReserved", "Admitted"];

fn owned_by(kind: &str, uid: &str) -> Value {
    let api_version = if kind == "Pod" { "v1" } else { "batch/v1" };
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": uid, "uid": uid, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

fn job_pod(name: &str) -> Value {
    with(pod(name, "100m"), owned_by("Job", "job"))
}

fn conditions(kinds: &[&str]) -> Value {
    let condition = |kind| json!({"type": kind, "status": "True", "reason": "R", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    json!({"conditions": kinds.iter().map(condition).collect::<Vec<_>>()})
}

impl PlacementFixture {
    /// An object with this UID, below the owner of that kind and UID.
    pub fn set_owner(&mut self, uid: &str, queued: bool, parent: Option<(&str, &str)>) {
        let object =
            with(json!({"metadata": {"uid": uid}}), parent.map_or(json!({}), |(kind, uid)| owned_by(kind, uid)));
        self.core.apply_owner_event(OwnerEvent::of(&crate::jobs::metadata_of(&object), queued));
    }

    /// A queued Job, whose Workload is admitted for two pods on the flavor `gpu` unless `status` says otherwise.
    fn admit(&mut self, status: Value) {
        let assignment = json!({"name": "main", "count": 2, "flavors": {"cpu": "gpu"}});
        let admission = json!({"admission": {"clusterQueue": "q", "podSetAssignments": [assignment]}});
        let workload = json!({
            "metadata": {"namespace": "team", "name": "workload", "uid": "workload"},
            "spec": {"podSets": [{"name": "main", "count": 2, "template": {}}]},
            "status": with(with(admission, conditions(&ADMITTED)), status),
        });
        self.set_owner("job", true, None);
        self.core.set_workload(&serde_json::from_str(&with(workload, owned_by("Job", "job")).to_string()).unwrap());
    }

    fn flavor(&mut self, spec: Value) {
        let flavor = json!({"metadata": {"name": "gpu"}, "spec": spec});
        self.core.set_flavor("gpu".into(), Some(&serde_json::from_value(flavor).unwrap()));
    }
}

#[test]
fn a_queued_pod_goes_nowhere_until_its_workload_is_admitted() {
    let mut fixture = PlacementFixture::new(&["a"]);
    fixture.flavor(json!({}));
    let pod = fixture.set_pod(&job_pod("p"));
    assert_eq!(fixture.bind(&pod, "a"), "hold NotSeen", "its Job may be a queued one");
    fixture.set_owner("job", true, None);
    assert_eq!(fixture.bind(&pod, "a"), "refuse NotAdmitted");
    for state in
        [&["QuotaReserved"][..], &["QuotaReserved", "Admitted", "Evicted"], &["QuotaReserved", "Admitted", "Finished"]]
    {
        fixture.admit(conditions(state));
        assert_eq!(fixture.filter(&pod, &["a"]), ["NotAdmitted"], "{state:?}");
    }
    assert_eq!(fixture.activated(), [""; 0]);
    fixture.admit(json!({}));
    assert_eq!(fixture.activated(), ["p"]);
    assert_eq!(fixture.bind(&pod, "a"), "allow");
}

#[test]
fn no_more_pods_are_placed_than_were_admitted() {
    let mut fixture = PlacementFixture::new(&["a"]);
    fixture.flavor(json!({}));
    fixture.admit(json!({}));
    let [first, second, third] = ["first", "second", "third"].map(|name| fixture.set_pod(&job_pod(name)));
    fixture.set_pod(&on("a", &first));
    assert_eq!([fixture.bind(&second, "a"), fixture.bind(&second, "a")], ["allow", "allow"]);
    assert_eq!(fixture.bind(&third, "a"), "refuse OverAdmittedCount");
    assert_eq!(fixture.filter(&third, &["a"]), ["OverAdmittedCount"]);
    fixture.set_pod(&with(on("a", &first), json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})));
    assert_eq!(fixture.activated(), ["third"]);
    fixture.admit(json!({"reclaimablePods": [{"name": "main", "count": 1}]}));
    assert_eq!(fixture.bind(&third, "a"), "refuse OverAdmittedCount");
}

#[test]
fn a_pod_belongs_to_a_workload_by_its_owners_alone() {
    let mut fixture = PlacementFixture::new(&["a"]);
    fixture.admit(conditions(&[]));
    fixture.set_owner("parent", false, Some(("Job", "job")));
    fixture.set_owner("child", false, Some(("Job", "parent")));
    fixture.set_owner("unqueued", false, Some(("Job", "unqueued")));
    let labels = json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "q"}}});
    assert_eq!(fixture.filter(&with(pod("p", 1), labels), &["a"]), ["ok"]);
    assert_eq!(fixture.filter(&with(pod("p", 1), owned_by("Job", "unqueued")), &["a"]), ["ok"]);
    assert_eq!(fixture.filter(&with(pod("p", 1), owned_by("Job", "child")), &["a"]), ["NotAdmitted"]);
    fixture.flavor(json!({}));
    fixture.admit(json!({}));
    let elsewhere = with(job_pod("p"), json!({"metadata": {"namespace": "other"}}));
    assert_eq!(fixture.filter(&elsewhere, &["a"]), ["NotAdmitted"]);
    fixture.core.set_namespace("other".into(), Some(false));
    assert_eq!(fixture.filter(&elsewhere, &["a"]), ["ok"]);
}

#[test]
fn replicas_that_each_own_a_workload_do_not_count_against_each_other() {
    let mut fixture = PlacementFixture::new(&["a"]);
    for name in ["first", "second"] {
        let admission =
            json!({"admission": {"clusterQueue": "q", "podSetAssignments": [{"name": "main", "count": 1}]}});
        let workload = json!({
            "metadata": {"namespace": "team", "name": name, "uid": format!("workload-{name}")},
            "spec": {"podSets": [{"name": "main", "count": 1, "template": {}}]},
            "status": with(admission, conditions(&ADMITTED)),
        });
        fixture.core.set_workload(&serde_json::from_str(&with(workload, owned_by("Pod", name)).to_string()).unwrap());
        let replica = fixture.set_pod(&with(pod(name, "100m"), owned_by("ReplicaSet", "replicas")));
        assert_eq!(fixture.bind(&replica, "a"), "allow");
    }
}

#[test]
fn the_assigned_flavor_decides_the_nodes() {
    let mut fixture = PlacementFixture::new(&["plain", "gpu"]);
    fixture.set_node(&with(node("gpu"), json!({"metadata": {"labels": {"pool": "gpu"}}})));
    fixture.admit(json!({}));
    let (pod, nodes) = (job_pod("p"), ["plain", "gpu"]);
    assert_eq!(fixture.filter(&pod, &nodes), ["FlavorMissing"; 2]);
    let labelled = json!({"nodeLabels": {"pool": "gpu"}});
    fixture.flavor(labelled.clone());
    assert_eq!(fixture.filter(&pod, &nodes), ["FlavorLabel", "ok"]);

    let tainted = with(labelled, json!({"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]}));
    let tolerations = json!({"tolerations": [{"key": "spot", "operator": "Exists"}]});
    fixture.flavor(tainted.clone());
    assert_eq!(fixture.filter(&pod, &nodes), ["FlavorTaint"; 2]);
    assert_eq!(fixture.filter(&with(pod.clone(), json!({"spec": tolerations})), &nodes), ["FlavorLabel", "ok"]);
    fixture.flavor(with(tainted, tolerations));
    assert_eq!(fixture.filter(&pod, &nodes), ["FlavorLabel", "ok"]);
}

impl PlacementFixture {
    /// An admitted Workload with these owners, and with pod sets of these names and counts.
    fn admit_workload(&mut self, name: &str, owners: &[(&str, &str)], sets: &[(&str, u32)]) {
        let owner = |(kind, uid): &(&str, &str)| json!({"apiVersion": "v1", "kind": kind, "name": uid, "uid": uid});
        let sets: Value =
            sets.iter().map(|(name, count)| json!({"name": name, "count": count, "template": {}})).collect();
        let owners: Value = owners.iter().map(owner).collect();
        let workload = json!({
            "metadata": {"namespace": "team", "name": name, "uid": name, "ownerReferences": owners},
            "spec": {"podSets": sets},
            "status": with(json!({"admission": {"podSetAssignments": sets}}), conditions(&ADMITTED)),
        });
        self.core.set_workload(&serde_json::from_str(&workload.to_string()).unwrap());
    }

    /// Takes a new pod to the binding webhook. Empty text stands for no label or annotation.
    fn try_pod(&mut self, name: &str, owner: (&str, &str), workload: &str, pod_set: &str) -> String {
        let value = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let labels = json!({"kueue.x-k8s.io/podset": value(pod_set), "kueue.x-k8s.io/managed": "true"});
        let marks =
            json!({"metadata": {"labels": labels, "annotations": {"kueue.x-k8s.io/workload": value(workload)}}});
        let pod = self.set_pod(&with(with(pod(name, "100m"), owned_by(owner.0, owner.1)), marks));
        self.bind(&pod, "a")
    }
}

const FULL: &str = "refuse OverAdmittedCount";

#[test]
fn the_pods_of_all_children_share_their_ancestors_count() {
    let mut fixture = PlacementFixture::new(&["a"]);
    fixture.admit_workload("w", &[("JobSet", "set")], &[("driver", 1), ("workers", 2)]);
    for job in ["one", "two", "three"] {
        fixture.set_owner(job, false, Some(("JobSet", "set")));
    }
    for (name, job, pod_set, expected) in [
        ("a", "one", "workers", "allow"),
        ("b", "two", "workers", "allow"),
        ("c", "three", "workers", FULL),
        ("d", "three", "", "allow"),
        ("e", "one", "driver", FULL),
        ("f", "one", "invented", FULL),
    ] {
        assert_eq!(fixture.try_pod(name, ("Job", job), "w", pod_set), expected, "{name}");
    }
}

#[test]
fn an_annotation_only_chooses_among_the_workloads_of_an_owner() {
    let mut fixture = PlacementFixture::new(&["a"]);
    for name in ["first", "second"] {
        fixture.admit_workload(name, &[("LeaderWorkerSet", "set")], &[("main", 1)]);
    }
    fixture.admit_workload("foreign", &[("Job", "other")], &[("main", 9)]);
    fixture.set_owner("leaders", false, Some(("LeaderWorkerSet", "set")));
    fixture.set_owner("leader", true, Some(("StatefulSet", "leaders")));
    fixture.set_owner("workers", false, Some(("Pod", "leader")));
    for (name, owner, workload, expected) in [
        ("leader", "leaders", "first", "allow"),
        ("b", "workers", "first", FULL),
        ("c", "workers", "foreign", FULL),
        ("d", "workers", "second", "allow"),
        ("e", "leaders", "second", FULL),
    ] {
        assert_eq!(fixture.try_pod(name, ("StatefulSet", owner), workload, "main"), expected, "{name}");
    }
}

#[test]
fn a_groups_workload_covers_its_owners_up_to_its_count_and_nothing_that_they_make() {
    let mut fixture = PlacementFixture::new(&["a"]);
    fixture.admit_workload("group", &[("Pod", "a"), ("Pod", "b"), ("Pod", "c")], &[("main", 2)]);
    fixture.set_owner("stranger", true, None);
    for (name, owner, expected) in [
        ("stranger", ("ReplicaSet", "any"), "refuse NotAdmitted"),
        ("a", ("ReplicaSet", "any"), "allow"),
        ("b", ("ReplicaSet", "other"), "allow"),
        ("c", ("ReplicaSet", "any"), FULL),
        ("unqueued", ("Pod", "a"), "allow"),
    ] {
        assert_eq!(fixture.try_pod(name, owner, "group", "main"), expected, "{name}");
    }
}

#[test]
fn a_started_pod_waits_for_its_owners_to_be_seen_unless_it_cleans_up() {
    let mut fixture = PlacementFixture::new(&["a"]);
    fixture.core.apply_owner_event(OwnerEvent::KindWatched("RayCluster.batch".into(), true));
    assert_eq!(fixture.try_pod("a", ("RayCluster", "ray"), "w", "head"), "hold NotSeen");
    assert_eq!(fixture.try_pod("unqueued", ("RayCluster", "ray"), "", ""), "allow");
    fixture.set_owner("ray", true, None);
    fixture.set_owner("cleanup", false, Some(("RayCluster", "ray")));
    assert_eq!(fixture.try_pod("b", ("Job", "cleanup"), "w", "head"), "refuse NotAdmitted");
    let deleted = json!({"metadata": {"uid": "ray", "deletionTimestamp": "2026-01-01T00:00:00Z"}});
    fixture.core.apply_owner_event(OwnerEvent::of(&crate::jobs::metadata_of(&deleted), true));
    assert_eq!(fixture.try_pod("b", ("Job", "cleanup"), "w", "head"), "allow");
}

impl PlacementFixture {
    /// What jobs are told once a refusal has had time to pass.
    fn job_warnings(&mut self) -> Vec<String> {
        self.advance(5);
        let warnings = self.poll().into_iter().filter_map(|action| match action {
            PlacementAction::OverAdmittedCount { kind, job, message, .. } => {
                Some(format!("{kind}/{}: {message}", job.name))
            }
            _ => None,
        });
        warnings.collect()
    }
}

#[test]
fn a_job_is_told_once_for_each_admission_of_a_pod_that_stays_beyond_its_count() {
    let mut fixture = PlacementFixture::new(&["a"]);
    fixture.flavor(json!({}));
    fixture.admit(json!({}));
    let [first, second, third, fourth, fifth] =
        ["first", "second", "third", "fourth", "fifth"].map(|name| fixture.set_pod(&job_pod(name)));
    fixture.set_pod(&on("a", &first));
    fixture.set_pod(&on("a", &second));

    fixture.filter(&third, &["a"]);
    assert!(!fixture.poll().iter().any(|action| matches!(action, PlacementAction::OverAdmittedCount { .. })));
    fixture.core.remove_pod(&"first".into());
    fixture.set_pod(&on("a", &third));
    assert_eq!(fixture.job_warnings(), [""; 0], "it was a replacement");

    fixture.filter(&fourth, &["a"]);
    fixture.filter(&fifth, &["a"]);
    let [warning] = &fixture.job_warnings()[..] else { panic!("not one warning") };
    assert!(
        warning.starts_with("Job/job: Pod fourth is one more") && warning.contains("quota for 2 pods"),
        "{warning}"
    );
    fixture.admit(json!({}));
    fixture.filter(&fifth, &["a"]);
    assert_eq!(fixture.job_warnings(), [""; 0]);

    // Another scheduler's pod meets only the binding webhook.
    fixture.admit(conditions(&[]));
    fixture.admit(json!({}));
    assert_eq!(fixture.bind(&fifth, "a"), FULL);
    assert_eq!(fixture.job_warnings().len(), 1);
}
