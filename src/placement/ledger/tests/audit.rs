//! Predictions against outcomes.

use super::*;
use crate::placement::RejectionCause;

fn rejected(pod: &Value, reason: &str) -> Value {
    with(on("a", pod), json!({"status": {"phase": "Failed", "reason": reason, "message": "Pod was rejected: no"}}))
}

#[test]
fn a_report_confirms_or_contradicts_the_prediction() {
    for (cpus, first_ended, confirmed) in [("8-12", false, true), ("11-15", false, false), ("1-5", true, true)] {
        let mut world = World::new(&["a"]);
        world.run("first", "a", "1-5");
        let second = world.see(&pod("second", 5));
        assert_eq!(world.gate(&second, "a"), "allow on 1");
        if first_ended {
            world.report_gone("a", "first");
        }
        world.report_holding("a", "second", cpus);
        match &world.findings()[..] {
            [Finding::Confirmed] => assert!(confirmed, "{cpus}"),
            [Finding::Miss { rejected: false, snapshot: Some(_), .. }] => assert!(!confirmed, "{cpus}"),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_pod_that_exits_before_its_report_is_no_miss() {
    let mut world = World::new(&["a"]);
    let brief = world.see(&pod("brief", 2));
    assert_eq!(world.gate(&brief, "a"), "allow on 0");
    world.report("a", json!({"pods": {"brief": {"state": "Admitted"}}}));
    assert_eq!(world.findings(), []);
}

#[test]
fn a_release_between_two_containers_is_no_miss() {
    let mut world = World::new(&["a"]);
    world.run("first", "a", "1-7");
    let pair =
        world.see(&with(pod("pair", 2), json!({"spec": {"containers": [container("one", 2), container("two", 2)]}})));
    assert_eq!(world.gate(&pair, "a"), "allow on 1");
    let containers = json!({"one": {"cpus": "8-9"}, "two": {"cpus": "1-2"}});
    world.report("a", json!({"pods": {"first": null, "pair": {"state": "Admitted", "containers": containers}}}));
    assert_eq!(world.findings(), []);
}

#[test]
fn a_rejection_is_put_down_to_its_cause() {
    let cases = [
        (false, "TopologyAffinityError", false, Some(RejectionCause::Unchecked)),
        (true, "Evicted", false, Some(RejectionCause::Unmodelled)),
        (true, "UnexpectedAdmissionError", true, Some(RejectionCause::Readmission)),
        (true, "OutOfcpu", false, None),
    ];
    for (gated, reason, ran, cause) in cases {
        let mut world = World::new(&["a"]);
        let pod = world.see(&pod("p", 5));
        if gated {
            world.gate(&pod, "a");
        }
        world.see(&with(on("a", &pod), json!({"status": {"startTime": "2026-01-01T00:00:00Z"}})));
        if ran {
            world.run("p", "a", "1-5");
            world.poll();
        }
        world.see(&rejected(&pod, reason));
        match (&world.findings()[..], cause) {
            ([Finding::Rejected { cause, .. }], Some(expected)) => assert_eq!(*cause, expected),
            ([Finding::Miss { rejected: true, snapshot: Some(_), .. }], None) => {}
            (other, _) => panic!("{reason}: {other:?}"),
        }
        assert!(world.ledger.pods.is_empty());
    }
}

#[test]
fn a_pod_that_loses_its_room_to_one_that_was_not_passed_is_no_miss() {
    for (shadow, namespace, expected) in
        [(true, "team", RejectionCause::Preventable), (false, "kube-system", RejectionCause::Unchecked)]
    {
        let mut world = World::configured(&["a"], |config| config.berth.shadow = shadow);
        let passed = world.see(&pod("passed", 8));
        let intruder = world.see(&with(pod("intruder", 7), json!({"metadata": {"namespace": namespace}})));
        world.gate(&passed, "a");
        world.gate(&intruder, "a");
        world.see(&rejected(&passed, "TopologyAffinityError"));
        assert_eq!(world.findings(), [Finding::Rejected { cause: expected, reason: "TopologyAffinityError".into() }]);
    }
}

#[test]
fn a_fit_that_another_pods_end_would_upset_scores_lowest_and_its_rejection_is_told_apart() {
    for small_ended in [false, true] {
        let mut world = World::new(&["a", "b"]);
        world.run("small", "a", "1-2");
        world.run("large", "a", "3-7");
        // Without the small pod, its init container lands on NUMA node 0 and strands the rest.
        let tied = world.see(&with(pod("tied", 6), json!({"spec": {"initContainers": [container("init", 1)]}})));
        assert_eq!(world.ledger.prioritize(&Arc::new(parse(&tied)), &offers(&["a", "b"]), world.now), [0, 10]);
        assert_eq!(world.gate(&tied, "a"), "allow on 1");
        if small_ended {
            world.report_gone("a", "small");
        }
        world.see(&rejected(&tied, "TopologyAffinityError"));
        match &world.findings()[..] {
            [Finding::Rejected { cause: RejectionCause::UnannouncedEnd, .. }] => assert!(small_ended),
            [Finding::Miss { rejected: true, .. }] => assert!(!small_ended),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn shadow_mode_refuses_nothing_and_counts_what_it_would_have_prevented() {
    let mut world = World::configured(&["a"], |config| config.berth.shadow = true);
    let pod = world.see(&pod("p", 9));
    assert_eq!(world.filter(&pod, &["a"]), ["ok"]);
    assert_eq!(world.gate(&pod, "a"), "overlook NoNumaRoom");
    world.see(&on("a", &pod));
    world.see(&rejected(&pod, "TopologyAffinityError"));
    let reason = "TopologyAffinityError".into();
    assert_eq!(world.findings(), [Finding::Rejected { cause: RejectionCause::Preventable, reason }]);
}
