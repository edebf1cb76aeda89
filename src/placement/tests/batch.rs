//! Several pinning pods in flight on one node.

use super::*;

fn deleting(pod: Value) -> Value {
    with(pod, json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}))
}

#[test]
fn a_burst_goes_in_one_batch_for_each_numa_node_and_is_audited() {
    let mut fixture = PlacementFixture::new(&["a"]);
    let pods: Vec<_> = (0..14).map(|index| fixture.set_pod(&pod(&format!("p{index}"), 1))).collect();
    for pod in &pods {
        assert_eq!(fixture.filter(pod, &["a"]), ["ok"], "{pod}");
    }
    let bind_all = |fixture: &mut PlacementFixture, pods: &[Value]| -> Vec<_> {
        pods.iter().map(|pod| fixture.bind(pod, "a")).collect()
    };
    assert_eq!(bind_all(&mut fixture, &pods), [["allow on 0"; 7], ["hold InFlight"; 7]].concat());
    assert_eq!(bind_all(&mut fixture, &pods[..7]), ["allow on 0"; 7], "a Binding comes twice");
    // The kubelet takes them in reverse.
    for index in (0..7).rev() {
        assert_eq!(fixture.bind(&pods[7], "a"), "hold InFlight", "it could take the place of p{index}");
        fixture.report_holding("a", &format!("p{index}"), &(7 - index).to_string());
    }
    assert_eq!(fixture.findings(), vec![AuditResult::Confirmed; 7]);
    assert_eq!(bind_all(&mut fixture, &pods[7..]), ["allow on 1"; 7]);
    fixture.report_holding("a", "p7", "8-9");
    assert!(matches!(fixture.findings()[..], [AuditResult::Miss { .. }]));
}

#[test]
fn a_pod_joins_only_where_no_order_changes_a_numa_node() {
    let single = json!({"metadata": {"annotations": {"berth.dev/numa": "single"}}});
    let two_containers = json!({"spec": {"containers": [container("app", 1), container("logs", "500m")]}});
    let cases = [
        (pod("next", 4), "allow on 0"),
        (with(pod("next", 4), single.clone()), "allow on 0"),
        (with(pod("next", 1), two_containers.clone()), "allow on 0"),
        (with(with(pod("next", 1), two_containers), single), "hold InFlight"),
        (with(pod("next", 1), json!({"spec": {"initContainers": [container("init", 1)]}})), "hold InFlight"),
        (pod("next", 5), "hold InFlight"),
        (pod("next", 8), "hold InFlight"),
    ];
    for (next, expected) in cases {
        let mut fixture = PlacementFixture::new(&["a"]);
        let [first, next] = [pod("first", 3), next].map(|pod| fixture.set_pod(&pod));
        assert_eq!(fixture.bind(&first, "a"), "allow on 0");
        assert_eq!(fixture.bind(&next, "a"), expected, "{next}");
    }
}

#[test]
fn no_pod_joins_ahead_of_a_held_one_nor_beside_one_that_is_stuck_or_unchecked() {
    for case in ["held", "stuck", "unchecked"] {
        let mut fixture = PlacementFixture::new(&["a"]);
        let [first, large, next] =
            [("first", 1), ("large", 8), ("next", 1)].map(|(name, cpus)| fixture.set_pod(&pod(name, cpus)));
        fixture.bind(&first, "a");
        match case {
            "held" => assert_eq!(fixture.bind(&large, "a"), "hold InFlight"),
            "stuck" => fixture.advance(6),
            _ => drop(fixture.set_pod(&on("a", &pod("unchecked", 1)))),
        }
        assert_eq!(fixture.bind(&next, "a"), "hold InFlight", "{case}");
    }
}

#[test]
fn the_second_calls_of_a_batch_pass_after_a_release_but_not_after_a_loss_of_room() {
    for (gains_room, expected) in [(true, "allow on 1"), (false, "hold InFlight")] {
        let mut fixture = PlacementFixture::new(&["a"]);
        let ending = fixture.run("ending", "a", "1-4");
        fixture.run("steady", "a", "5-7");
        let pods = ["first", "second"].map(|name| fixture.set_pod(&pod(name, 3)));
        assert_eq!(pods.each_ref().map(|pod| fixture.bind(pod, "a")), ["allow on 1"; 2]);
        if gains_room {
            fixture.set_pod(&deleting(ending));
            let late = fixture.set_pod(&pod("late", 1));
            assert_eq!(fixture.bind(&late, "a"), "hold InFlight", "a release would move one to NUMA node 0");
        } else {
            fixture.report_holding("a", "static", "8-10");
        }
        assert_eq!(pods.each_ref().map(|pod| fixture.bind(pod, "a")), [expected; 2]);
    }
}

#[test]
fn the_next_leader_passes_the_second_calls_of_an_adopted_batch() {
    let pods = ["first", "second"].map(|name| pod(name, 3));
    let [mut leader, mut standby] = [(); 2].map(|()| PlacementFixture::new(&["a"]));
    for pod in &pods {
        standby.set_pod(pod);
        leader.set_pod(pod);
        assert_eq!(leader.bind(pod, "a"), "allow on 0");
    }
    standby.core.adopt_reservations(&leader.core.export_reservations(leader.now), standby.now);
    assert_eq!(pods.each_ref().map(|pod| standby.bind(pod, "a")), ["allow on 0"; 2]);
}
