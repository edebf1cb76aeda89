//! Capacity that is reserved for gangs, and the ungating of a gang's pods.

mod devices;

use super::*;

const HOST: &str = "kubernetes.io/hostname";

impl PlacementFixture {
    /// An admitted Job `gang` of 5-CPU pods, with the pods for each value of the level.
    fn admit_gang(&mut self, level: &str, domains: &[(&str, i32)]) {
        self.admit_gang_with(level, domains, json!({}));
    }

    /// With more fields in the Workload's status.
    fn admit_gang_with(&mut self, level: &str, domains: &[(&str, i32)], status: Value) {
        self.admit_gang_as(level, domains, json!({"status": status}));
    }

    fn admit_bare_gang(&mut self, domains: &[(&str, i32)]) {
        self.admit_gang_as(HOST, domains, json!({"metadata": {"ownerReferences": null}}));
    }

    fn admit_gang_as(&mut self, level: &str, domains: &[(&str, i32)], fields: Value) {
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
        self.core.set_workload(&serde_json::from_str(&with(workload, fields).to_string()).unwrap());
    }

    /// As `pod=domain`, `-pod` for one that is evicted, or `!pod` for one that is failed.
    fn ungater_actions(&mut self) -> Vec<String> {
        let text = |action| match action {
            PlacementAction::Ungate(pod, path) => Some(format!("{}={}", pod.name, path.0[0].1)),
            PlacementAction::EvictForReplacement(pod) => Some(format!("-{}", pod.name)),
            PlacementAction::Fail { pod, .. } => Some(format!("!{}", pod.name)),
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
fn reserved_capacity_is_for_the_gang_and_for_higher_priorities() {
    let mut fixture = PlacementFixture::new(&["a1", "a2"]);
    fixture.admit_gang(HOST, &[("a1", 2)]);
    let stranger = fixture.set_pod(&pod("stranger", 3));
    assert_eq!(fixture.filter(&stranger, &["a1", "a2"]), ["RoomPromised", "ok"], "by totals it would fit");
    assert_eq!(fixture.bind(&stranger, "a1"), "refuse RoomPromised");
    assert_eq!(fixture.filter(&with(pod("urgent", 3), json!({"spec": {"priority": 1}})), &["a1"]), ["ok"]);
    fixture.core.remove_pod(&"stranger".into());

    let own = fixture.set_pod(&with(member("own", None), json!({"spec": {"schedulingGates": null}})));
    assert_eq!(fixture.bind(&own, "a2"), "refuse OutsideDomain");
    assert_eq!([fixture.bind(&own, "a1"), fixture.bind(&own, "a1")], ["allow on 0", "allow on 0"]);
    let forged = fixture.set_pod(&with(member("forged", None), json!({"metadata": {"ownerReferences": null}})));
    assert_eq!(fixture.bind(&forged, "a1"), "refuse NotOfGang");
}

/// With no owner and no label, and shared CPUs.
fn by_hand(name: &str, cpus: u32, workload: Option<&str>) -> Value {
    let annotations =
        json!({"kueue.x-k8s.io/workload": workload, "kueue.x-k8s.io/podset-unconstrained-topology": "true"});
    let requests = json!({"cpu": cpus, "memory": "1Gi"});
    let spec = json!({"containers": [{"name": "app", "resources": {"requests": requests}}]});
    with(
        pod(name, cpus),
        json!({"metadata": {"annotations": annotations}, "spec": spec, "status": {"qosClass": "Burstable"}}),
    )
}

#[test]
fn an_annotation_gives_a_pod_the_room_of_an_ownerless_workload_in_its_namespace_and_no_other() {
    for (is_bare, namespace, workload, expected) in [
        (true, "team", Some("gang"), "allow"),
        (false, "team", Some("gang"), "refuse RoomPromised"),
        (true, "other", Some("gang"), "refuse RoomPromised"),
        (true, "team", Some("another"), "refuse RoomPromised"),
    ] {
        let mut fixture = PlacementFixture::new(&["a1"]);
        if is_bare {
            fixture.admit_bare_gang(&[("a1", 2)])
        } else {
            fixture.admit_gang(HOST, &[("a1", 2)])
        }
        let pod = fixture.set_pod(&with(by_hand("p", 6, workload), json!({"metadata": {"namespace": namespace}})));
        assert_eq!(fixture.bind(&pod, "a1"), expected, "{is_bare} {namespace} {workload:?}");
    }
}

#[test]
fn a_small_pod_that_names_an_ownerless_workload_frees_none_of_its_room() {
    let mut fixture = PlacementFixture::new(&["a1"]);
    fixture.admit_bare_gang(&[("a1", 2)]);
    fixture.set_pod(&by_hand("small", 1, Some("gang")));
    assert_eq!(fixture.filter(&pod("stranger", 6), &["a1"]), ["RoomPromised"]);
}

#[test]
fn an_annotation_does_not_stand_in_for_a_queue() {
    let text = "{apiVersion: config.kueue.x-k8s.io/v1beta2, kind: Configuration, manageJobsWithoutQueueName: true, \
                integrations: {frameworks: [batch/job, pod]}}";
    let mut fixture = PlacementFixture::configured(&["a1"], |config| *config = Config::parse(text).unwrap().0);
    fixture.core.set_namespace("team".into(), Some(true));
    fixture.admit_bare_gang(&[("a1", 1)]);
    let pod = fixture.set_pod(&by_hand("p", 5, Some("gang")));
    assert_eq!(fixture.bind(&pod, "a1"), "refuse NotQueued");
}

#[test]
fn a_bound_pod_of_an_ownerless_workload_is_counted_once() {
    for (is_bare, cpus, workload, fills_its_place) in [
        (true, 5, Some("gang"), true),
        (true, 5, None, true),
        (true, 1, None, false),
        (false, 5, Some("gang"), false),
        (false, 5, None, false),
    ] {
        let mut fixture = PlacementFixture::new(&["a1"]);
        // The pod may be listed first.
        fixture.core.take_node_delta(fixture.now);
        fixture.set_pod(&on("a1", &by_hand("p", cpus, workload)));
        fixture.poll();
        if is_bare {
            fixture.admit_bare_gang(&[("a1", 1)])
        } else {
            fixture.admit_gang(HOST, &[("a1", 1)])
        }
        fixture.poll();
        let is_reserved = fixture.core.cluster.gangs.tas_cache().has_reserved_pods("a1");
        assert_eq!(is_reserved, !fills_its_place, "{is_bare} {cpus} {workload:?}");
    }
}

#[test]
fn a_stray_pod_that_nothing_would_replace_is_failed() {
    let mut fixture = PlacementFixture::new(&["a1", "a2"]);
    fixture.admit_bare_gang(&[("a1", 1)]);
    fixture.set_pod(&ungated(by_hand("placed", 5, Some("gang")), "a1"));
    fixture.set_pod(&ungated(by_hand("late", 5, Some("gang")), "a2"));
    fixture.set_pod(&ungated(by_hand("early", 5, Some("waiting")), "a2"));
    fixture.set_pod(&ungated(by_hand("nameless", 5, None), "a2"));
    fixture.set_pod(&by_hand("anywhere", 5, Some("waiting")));
    assert_eq!(fixture.ungater_actions(), ["!late"]);
    fixture.advance(3);
    assert_eq!(fixture.ungater_actions(), ["!early"]);
}

#[test]
fn a_pod_that_was_kept_out_is_activated_when_the_reservation_ends() {
    let mut fixture = PlacementFixture::new(&["a1"]);
    fixture.admit_gang("rack", &[("a", 2)]);
    let stranger = fixture.set_pod(&pod("stranger", 5));
    assert_eq!(fixture.filter(&stranger, &["a1"]), ["RoomPromised"]);
    assert!(fixture.explanations()[0].contains("promised to an admitted job"));
    fixture.core.remove_workload(&"gang".into());
    assert_eq!(fixture.activated(), ["stranger"]);
}

#[test]
fn capacity_is_reserved_on_the_nodes_that_an_admission_check_selects() {
    for (selected, expected) in [("a1", ["RoomPromised", "ok"]), ("a2", ["ok", "RoomPromised"])] {
        let mut fixture = PlacementFixture::new(&["a1", "a2"]);
        let check = json!({
            "name": "provision", "state": "Ready", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z",
            "podSetUpdates": [{"name": "main", "nodeSelector": {HOST: selected}}],
        });
        fixture.admit_gang_with("rack", &[("a", 2)], json!({"admissionChecks": [check]}));
        assert_eq!(fixture.filter(&pod("stranger", 5), &["a1", "a2"]), expected, "{selected}");
    }
}

#[test]
fn ranks_fill_domains_in_order_and_the_rest_take_what_is_left() {
    let mut fixture = PlacementFixture::new(&["a1", "a2"]);
    fixture.admit_gang(HOST, &[("a1", 2), ("a2", 2)]);
    for (name, rank) in [("p", Some("3")), ("q", Some("0")), ("r", Some("9")), ("s", Some("2")), ("t", None)] {
        fixture.set_pod(&member(name, rank));
    }
    assert_eq!(fixture.ungater_actions(), ["q=a1", "s=a2", "p=a2", "t=a1"]);
    assert_eq!(fixture.ungater_actions(), [""; 0], "nothing is sent twice");
    fixture.set_pod(&ungated(member("t", None), "a1"));
    fixture.core.remove_pod(&"q".into());
    assert_eq!(fixture.ungater_actions(), ["r=a1"]);
}

#[test]
fn a_gang_starts_whole_and_follows_a_new_assignment() {
    let mut fixture = PlacementFixture::new(&["a1", "a2", "a3"]);
    fixture.run("first", "a2", "1-7");
    fixture.run("second", "a2", "8-15");
    fixture.admit_gang(HOST, &[("a1", 1), ("a2", 1)]);
    let pods = [fixture.set_pod(&member("p", Some("0"))), fixture.set_pod(&member("q", Some("1")))];
    assert_eq!(fixture.ungater_actions(), [""; 0], "a2 was taken before the admission was seen");
    fixture.admit_gang(HOST, &[("a1", 1), ("a3", 1)]);
    assert_eq!(fixture.ungater_actions(), ["p=a1", "q=a3"]);
    fixture.set_pod(&ungated(pods[0].clone(), "a1"));
    fixture.set_pod(&ungated(pods[1].clone(), "a3"));
    fixture.admit_gang(HOST, &[("a1", 2)]);
    assert_eq!(fixture.ungater_actions(), ["-q"]);
}

#[test]
fn pods_larger_than_their_template_go_to_the_scheduler_in_the_end() {
    let mut fixture = PlacementFixture::new(&["a1"]);
    fixture.admit_gang(HOST, &[("a1", 1)]);
    fixture.set_pod(&with(member("p", None), json!({"spec": {"containers": [container("app", 9)]}})));
    assert_eq!(fixture.ungater_actions(), [""; 0]);
    fixture.advance(30);
    assert_eq!(fixture.ungater_actions(), ["p=a1"]);
}

#[test]
fn berths_own_hold_does_not_count_as_a_refusal_by_the_scheduler() {
    let mut fixture = PlacementFixture::new(&["a1"]);
    fixture.admit_gang(HOST, &[("a1", 1)]);
    fixture.core.take_over(fixture.now + Duration::from_secs(60));
    let refused = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no"});
    fixture.set_pod(&with(ungated(member("p", None), "a1"), json!({"status": {"conditions": [refused]}})));
    let reported_after = (0..100).find(|_| {
        fixture.poll();
        let gangs = fixture.core.take_node_delta(fixture.now).gangs;
        fixture.advance(1);
        gangs.iter().any(|(_, report)| !report.as_ref().unwrap().review.misplaced.is_empty())
    });
    assert_eq!(reported_after, Some(72), "15 s after the last check that found the hold");
}

#[test]
fn a_gangs_node_stops_counting_when_its_agent_falls_silent() {
    let mut fixture = PlacementFixture::new(&["a1", "a2"]);
    fixture.core.take_node_delta(fixture.now);
    for (renewing, outdated) in
        [(&["a1", "a2"][..], &[][..]), (&["a1"], &[]), (&["a1"], &["a2"]), (&[], &[]), (&[], &["a1"])]
    {
        fixture.advance(2000);
        renewing.iter().for_each(|node| fixture.heartbeat(node));
        fixture.poll();
        let nodes = fixture.core.take_node_delta(fixture.now).nodes;
        assert_eq!(nodes.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>(), outdated);
    }
}

#[test]
fn a_large_gang_gets_a_pause_between_passes_and_loses_no_pod_by_it() {
    let names: Vec<_> = (0..300).map(|node| format!("a{node}")).collect();
    let mut fixture = PlacementFixture::new(&names.iter().map(String::as_str).collect::<Vec<_>>());
    fixture.admit_gang(HOST, &names.iter().map(|name| (name.as_str(), 1)).collect::<Vec<_>>());
    fixture.set_pod(&member("p", Some("0")));
    assert_eq!(fixture.ungater_actions(), ["p=a0"]);
    fixture.set_pod(&member("q", Some("299")));
    assert_eq!(fixture.ungater_actions(), [""; 0]);
    fixture.now += Duration::from_millis(10);
    assert_eq!(fixture.ungater_actions(), ["q=a299"]);
}
