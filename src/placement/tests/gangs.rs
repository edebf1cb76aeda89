//! Promised room, and the ungating of a gang's pods.

use super::*;

const HOST: &str = "kubernetes.io/hostname";

impl PlacementFixture {
    /// An admitted Job `gang` of 5-CPU pods, with the pods for each value of the level.
    fn promise(&mut self, level: &str, domains: &[(&str, i32)]) {
        let (roots, counts): (Vec<_>, Vec<i32>) = domains.iter().copied().unzip();
        let values = json!([{"individual": {"roots": roots}}]);
        let slice =
            json!({"domainCount": domains.len(), "valuesPerLevel": values, "podCounts": {"individual": counts}});
        let assignment = json!({"name": "main", "topologyAssignment": {"levels": [level], "slices": [slice]}});
        let holds = |kind| json!({"type": kind, "status": "True", "reason": "", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let set = json!({"count": counts.iter().sum::<i32>(), "template": pod("", 5), "topologyRequest": {"podIndexLabel": "rank"}});
        let workload = json!({
            "metadata": {"namespace": "team", "name": "gang", "uid": "gang", "ownerReferences": [owner()]},
            "spec": {"podSets": [set]},
            "status": {"conditions": [holds("QuotaReserved"), holds("Admitted")], "admission": {"podSetAssignments": [assignment]}},
        });
        self.core.set_workload(&serde_json::from_str(&workload.to_string()).unwrap());
    }

    /// As `pod=domain`, or `-pod` for one that is displaced.
    fn moves(&mut self) -> Vec<String> {
        let text = |effect| match effect {
            PlacementAction::Ungate(pod, path) => Some(format!("{}={}", pod.name, path.0[0].1)),
            PlacementAction::EvictForReplacement(pod) => Some(format!("-{}", pod.name)),
            _ => None,
        };
        self.poll().into_iter().filter_map(text).collect()
    }
}

fn owner() -> Value {
    json!({"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": "job", "controller": true})
}

fn member(name: &str, rank: Option<&str>) -> Value {
    let labels = json!({"kueue.x-k8s.io/podset": "main", "rank": rank});
    let metadata =
        json!({"ownerReferences": [owner()], "labels": labels, "annotations": {"kueue.x-k8s.io/workload": "gang"}});
    with(
        pod(name, 5),
        json!({"metadata": metadata, "spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/topology"}]}}),
    )
}

fn ungated(pod: Value, node: &str) -> Value {
    with(pod, json!({"spec": {"schedulingGates": null, "nodeSelector": {HOST: node}}}))
}

#[test]
fn promised_room_is_for_the_gang_and_for_higher_priorities() {
    let mut fixture = PlacementFixture::new(&["a1", "a2"]);
    fixture.promise(HOST, &[("a1", 2)]);
    let stranger = fixture.see(&pod("stranger", 3));
    assert_eq!(fixture.filter(&stranger, &["a1", "a2"]), ["RoomPromised", "ok"], "by totals it would fit");
    assert_eq!(fixture.gate(&stranger, "a1"), "refuse RoomPromised");
    assert_eq!(fixture.filter(&with(pod("urgent", 3), json!({"spec": {"priority": 1}})), &["a1"]), ["ok"]);
    fixture.core.remove_pod(&"stranger".into());

    let own = fixture.see(&with(member("own", None), json!({"spec": {"schedulingGates": null}})));
    assert_eq!(fixture.gate(&own, "a2"), "refuse OutsideDomain");
    assert_eq!([fixture.gate(&own, "a1"), fixture.gate(&own, "a1")], ["allow on 0", "allow on 0"]);
    let forged = fixture.see(&with(member("forged", None), json!({"metadata": {"ownerReferences": null}})));
    assert_eq!(fixture.gate(&forged, "a1"), "refuse NotOfGang");
}

#[test]
fn a_pod_that_was_kept_out_is_woken_when_the_promise_ends() {
    let mut fixture = PlacementFixture::new(&["a1"]);
    fixture.promise("rack", &[("a", 2)]);
    let stranger = fixture.see(&pod("stranger", 5));
    assert_eq!(fixture.filter(&stranger, &["a1"]), ["RoomPromised"]);
    assert!(fixture.explanations()[0].contains("promised to an admitted job"));
    fixture.core.remove_workload(&"gang".into());
    assert_eq!(fixture.woken(), ["stranger"]);
}

#[test]
fn ranks_fill_domains_in_order_and_the_rest_take_what_is_left() {
    let mut fixture = PlacementFixture::new(&["a1", "a2"]);
    fixture.promise(HOST, &[("a1", 2), ("a2", 2)]);
    for (name, rank) in [("p", Some("3")), ("q", Some("0")), ("r", Some("9")), ("s", Some("2")), ("t", None)] {
        fixture.see(&member(name, rank));
    }
    assert_eq!(fixture.moves(), ["q=a1", "s=a2", "p=a2", "t=a1"]);
    assert_eq!(fixture.moves(), [""; 0], "nothing is sent twice");
    fixture.see(&ungated(member("t", None), "a1"));
    fixture.core.remove_pod(&"q".into());
    assert_eq!(fixture.moves(), ["r=a1"]);
}

#[test]
fn a_gang_starts_whole_and_follows_a_new_plan() {
    let mut fixture = PlacementFixture::new(&["a1", "a2", "a3"]);
    fixture.run("first", "a2", "1-7");
    fixture.run("second", "a2", "8-15");
    fixture.promise(HOST, &[("a1", 1), ("a2", 1)]);
    let pods = [fixture.see(&member("p", Some("0"))), fixture.see(&member("q", Some("1")))];
    assert_eq!(fixture.moves(), [""; 0], "a2 was taken before the promise was seen");
    fixture.promise(HOST, &[("a1", 1), ("a3", 1)]);
    assert_eq!(fixture.moves(), ["p=a1", "q=a3"]);
    fixture.see(&ungated(pods[0].clone(), "a1"));
    fixture.see(&ungated(pods[1].clone(), "a3"));
    fixture.promise(HOST, &[("a1", 2)]);
    assert_eq!(fixture.moves(), ["-q"]);
}

#[test]
fn pods_larger_than_their_template_go_to_the_scheduler_in_the_end() {
    let mut fixture = PlacementFixture::new(&["a1"]);
    fixture.promise(HOST, &[("a1", 1)]);
    fixture.see(&with(member("p", None), json!({"spec": {"containers": [container("app", 9)]}})));
    assert_eq!(fixture.moves(), [""; 0]);
    fixture.pass(30);
    assert_eq!(fixture.moves(), ["p=a1"]);
}
