//! Role hashes: Kueue's, and those of groups that berth's first release queued.

use serde_json::{Value, json};

use super::cluster::{FakeCluster, with};
use super::eviction::member;
use crate::jobs::role_hash;

#[test]
fn the_role_hash_is_kueues() {
    let toleration = |what| json!({"key": format!("node.kubernetes.io/{what}"), "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
    for (resources, expected) in [
        (json!({}), "bf90803c"),
        (json!({"requests": {"cpu": "1"}}), "4b0469f7"),
        (json!({"requests": {"cpu": "100m"}, "limits": {"cpu": "2"}}), "5949e52e"),
    ] {
        let tolerations = ["not-ready", "unreachable"].map(toleration);
        let spec =
            json!({"containers": [{"name": "c", "resources": resources}], "priority": 0, "tolerations": tolerations});
        assert_eq!(role_hash::of(&spec), expected);
    }
}

#[test]
fn so_is_that_of_a_pod_with_affinities_ports_and_spread_constraints() {
    let recorded: Value = serde_json::from_str(include_str!("../../../tests/data/multikueue/role-hash.json")).unwrap();
    assert_eq!(role_hash::of(&recorded["spec"]), recorded["roleHash"]);
}

fn limited(name: &str, total: u32, cpus: &str) -> Value {
    let resources = json!({"requests": {"cpu": "1"}, "limits": {"cpu": cpus}});
    with(member(name, total), json!({"spec": {"containers": [{"name": "app", "resources": resources}]}}))
}

#[test]
fn pods_that_differ_only_in_limits_and_labels_share_a_role_and_all_start() {
    let mut cluster = FakeCluster::new("integrations: {labelKeysToCopy: [team]}");
    cluster.create(limited("a", 2, "1"));
    cluster.create(with(limited("b", 2, "2"), json!({"metadata": {"labels": {"team": "red"}}})));
    cluster.settle();
    cluster.admit("group");
    assert_eq!(cluster.pods(), "a:running b:running");
    let workload = cluster.find("Workload", "group").unwrap();
    assert_eq!(
        json!([workload["spec"]["podSets"][0]["count"], workload["metadata"]["labels"]["team"]]),
        json!([2, "red"])
    );
}

#[test]
fn a_group_of_the_first_release_keeps_its_hashes_and_takes_replacements() {
    // That release told these two roles apart, and Kueue's hash does not.
    let roles = [("1", "734ff4a8"), ("2", "5e0d5fb7")];
    let mut cluster = FakeCluster::new("");
    for (cpus, hash) in roles {
        let annotations = json!({"kueue.x-k8s.io/role-hash": hash});
        cluster
            .create(with(limited(&format!("old-{cpus}"), 2, cpus), json!({"metadata": {"annotations": annotations}})));
    }
    cluster.settle();
    cluster.admit("group");
    let admitted = cluster.find("Workload", "group").unwrap().clone();
    let pod_set_of = |cluster: &FakeCluster, pod| {
        cluster.find("Pod", pod).unwrap()["metadata"]["labels"]["kueue.x-k8s.io/podset"].clone()
    };

    cluster.patch("Pod", "old-2", json!({"status": {"phase": "Failed"}}));
    cluster.create(with(limited("elsewhere", 2, "2"), json!({"spec": {"nodeSelector": {"zone": "b"}}})));
    cluster.create(limited("new-2", 2, "2"));
    cluster.settle();
    assert!(cluster.pods().ends_with("elsewhere:gated new-2:running"), "{}", cluster.pods());
    assert_eq!(pod_set_of(&cluster, "new-2"), roles[1].1);
    cluster.delete("Pod", "elsewhere");
    cluster.delete("Pod", "old-2");

    cluster.evict("group", "Preempted", json!({}));
    cluster.create(limited("last-1", 2, "1"));
    cluster.create(limited("last-2", 2, "2"));
    cluster.settle();
    cluster.admit("group");
    assert_eq!(cluster.pods(), "last-1:running last-2:running");
    assert_eq!(pod_set_of(&cluster, "last-1"), roles[0].1);

    cluster.patch("Pod", "last-1", json!({"status": {"phase": "Succeeded"}}));
    cluster.settle();
    let workload = cluster.find("Workload", "group").unwrap();
    assert_eq!(workload["status"]["reclaimablePods"], json!([{"name": roles[0].1, "count": 1}]));
    assert_eq!([&workload["metadata"]["uid"], &workload["spec"]], [&admitted["metadata"]["uid"], &admitted["spec"]]);
}
