//! Predictions against outcomes.

use super::*;
use crate::placement::RejectionCause;

fn rejected(pod: &Value, reason: &str) -> Value {
    with(on("a", pod), json!({"status": {"phase": "Failed", "reason": reason, "message": "Pod was rejected: no"}}))
}

#[test]
fn a_report_confirms_or_contradicts_the_prediction() {
    for (cpus, first_ended, confirmed) in [("8-12", false, true), ("11-15", false, false), ("1-5", true, true)] {
        let mut fixture = PlacementFixture::new(&["a"]);
        fixture.run("first", "a", "1-5");
        let second = fixture.set_pod(&pod("second", 5));
        assert_eq!(fixture.bind(&second, "a"), "allow on 1");
        if first_ended {
            fixture.report_gone("a", "first");
        }
        fixture.report_holding("a", "second", cpus);
        match &fixture.findings()[..] {
            [AuditResult::Confirmed] => assert!(confirmed, "{cpus}"),
            [AuditResult::Miss { rejected: false, snapshot: Some(_), .. }] => assert!(!confirmed, "{cpus}"),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_pod_that_exits_before_its_report_is_no_miss() {
    let mut fixture = PlacementFixture::new(&["a"]);
    let brief = fixture.set_pod(&pod("brief", 2));
    assert_eq!(fixture.bind(&brief, "a"), "allow on 0");
    fixture.report("a", json!({"pods": {"brief": {"state": "Admitted"}}}));
    assert_eq!(fixture.findings(), []);
}

#[test]
fn a_release_between_two_containers_is_no_miss() {
    let mut fixture = PlacementFixture::new(&["a"]);
    fixture.run("first", "a", "1-7");
    let pair = fixture
        .set_pod(&with(pod("pair", 2), json!({"spec": {"containers": [container("one", 2), container("two", 2)]}})));
    assert_eq!(fixture.bind(&pair, "a"), "allow on 1");
    let containers = json!({"one": {"cpus": "8-9"}, "two": {"cpus": "1-2"}});
    fixture.report("a", json!({"pods": {"first": null, "pair": {"state": "Admitted", "containers": containers}}}));
    assert_eq!(fixture.findings(), []);
}

#[test]
fn a_rejection_is_put_down_to_its_cause() {
    let cases = [
        (false, "TopologyAffinityError", false, Some(RejectionCause::Unchecked)),
        (true, "Evicted", false, Some(RejectionCause::Unmodelled)),
        (true, "UnexpectedAdmissionError", true, Some(RejectionCause::Readmission)),
        (true, "OutOfcpu", false, None),
    ];
    for (checked, reason, ran, cause) in cases {
        let mut fixture = PlacementFixture::new(&["a"]);
        let pod = fixture.set_pod(&pod("p", 5));
        if checked {
            fixture.bind(&pod, "a");
        }
        fixture.set_pod(&with(on("a", &pod), json!({"status": {"startTime": "2026-01-01T00:00:00Z"}})));
        if ran {
            fixture.run("p", "a", "1-5");
            fixture.poll();
        }
        fixture.set_pod(&rejected(&pod, reason));
        match (&fixture.findings()[..], cause) {
            ([AuditResult::Rejected { cause, .. }], Some(expected)) => assert_eq!(*cause, expected),
            ([AuditResult::Miss { rejected: true, snapshot: Some(_), .. }], None) => {}
            (other, _) => panic!("{reason}: {other:?}"),
        }
        assert!(fixture.core.cluster.pods.is_empty());
    }
}

#[test]
fn a_pod_that_loses_its_capacity_to_one_that_was_not_passed_is_no_miss() {
    for (shadow, namespace, expected) in
        [(true, "team", RejectionCause::Preventable), (false, "kube-system", RejectionCause::Unchecked)]
    {
        let mut fixture = PlacementFixture::configured(&["a"], |config| config.berth.shadow = shadow);
        let passed = fixture.set_pod(&pod("passed", 8));
        let intruder = fixture.set_pod(&with(pod("intruder", 7), json!({"metadata": {"namespace": namespace}})));
        fixture.bind(&passed, "a");
        fixture.bind(&intruder, "a");
        fixture.set_pod(&rejected(&passed, "TopologyAffinityError"));
        assert_eq!(
            fixture.findings(),
            [AuditResult::Rejected { cause: expected, reason: "TopologyAffinityError".into() }]
        );
    }
}

#[test]
fn a_fit_that_another_pods_end_would_upset_scores_lowest_and_its_rejection_is_told_apart() {
    for small_ended in [false, true] {
        let mut fixture = PlacementFixture::new(&["a", "b"]);
        fixture.run("small", "a", "1-2");
        fixture.run("large", "a", "3-7");
        // Without the small pod, its init container lands on NUMA node 0 and strands the rest.
        let tied = fixture.set_pod(&with(pod("tied", 6), json!({"spec": {"initContainers": [container("init", 1)]}})));
        assert_eq!(fixture.core.prioritize(&Arc::new(parse(&tied)), &candidates(&["a", "b"]), fixture.now), [0, 10]);
        assert_eq!(fixture.bind(&tied, "a"), "allow on 1");
        if small_ended {
            fixture.report_gone("a", "small");
        }
        fixture.set_pod(&rejected(&tied, "TopologyAffinityError"));
        match &fixture.findings()[..] {
            [AuditResult::Rejected { cause: RejectionCause::UnannouncedEnd, .. }] => assert!(small_ended),
            [AuditResult::Miss { rejected: true, .. }] => assert!(!small_ended),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn shadow_mode_refuses_nothing_and_counts_what_it_would_have_prevented() {
    let mut fixture = PlacementFixture::configured(&["a"], |config| config.berth.shadow = true);
    let pod = fixture.set_pod(&pod("p", 9));
    assert_eq!(fixture.filter(&pod, &["a"]), ["ok"]);
    assert_eq!(fixture.bind(&pod, "a"), "overlook NoNumaRoom");
    fixture.set_pod(&on("a", &pod));
    fixture.set_pod(&rejected(&pod, "TopologyAffinityError"));
    let reason = "TopologyAffinityError".into();
    assert_eq!(fixture.findings(), [AuditResult::Rejected { cause: RejectionCause::Preventable, reason }]);
}
