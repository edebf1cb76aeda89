//! Pods on their way in and out.

use super::*;

#[test]
fn one_pinning_pod_is_in_flight_until_the_report_shows_it() {
    let mut fixture = PlacementFixture::new(&["a"]);
    // Under this policy, no pods go in a batch.
    fixture.report("a", json!({"settings": {"topologyPolicy": "restricted"}}));
    let [first, second, third] = ["first", "second", "third"].map(|name| fixture.set_pod(&pod(name, 3)));
    let shared = fixture.set_pod(&pod("shared", "500m"));
    assert_eq!(fixture.bind(&first, "a"), "allow on 0");
    assert_eq!(fixture.bind(&second, "a"), "hold InFlight");
    assert_eq!(fixture.bind(&third, "a"), "hold InFlight");
    assert_eq!(fixture.bind(&first, "a"), "allow on 0", "a Binding comes twice");
    assert_eq!(fixture.bind(&shared, "a"), "allow");

    fixture.set_pod(&on("a", &first));
    assert_eq!(fixture.bind(&second, "a"), "hold InFlight", "bound is not admitted");
    fixture.report("a", json!({"pods": {"first": {"state": "Admitting", "containers": {"app": {"cpus": "1-3"}}}}}));
    assert_eq!(fixture.bind(&second, "a"), "hold InFlight", "halfway is not admitted");
    fixture.report_holding("a", "first", "1-3");
    assert_eq!(fixture.bind(&third, "a"), "hold InFlight", "the longest held goes first");
    assert_eq!(fixture.bind(&second, "a"), "allow on 0");
}

#[test]
fn a_clone_starts_with_the_same_reservations_and_then_goes_its_own_way() {
    let mut fixture = PlacementFixture::new(&["a"]);
    let [first, second] = ["first", "second"].map(|name| fixture.set_pod(&pod(name, 5)));
    fixture.bind(&first, "a");
    let mut copy = PlacementFixture { core: fixture.core.clone(), now: fixture.now, reports: fixture.reports.clone() };
    copy.core.assume_in_flight_pods_admitted();
    assert_eq!(copy.bind(&second, "a"), "allow on 1");
    assert_eq!(fixture.bind(&second, "a"), "hold InFlight");
}

#[test]
fn a_hold_that_is_given_up_blocks_nobody() {
    let mut fixture = PlacementFixture::new(&["a"]);
    let [first, second, third] =
        [("first", 2), ("second", 6), ("third", 2)].map(|(name, cpus)| fixture.set_pod(&pod(name, cpus)));
    fixture.bind(&first, "a");
    assert_eq!(fixture.bind(&second, "a"), "hold InFlight");
    fixture.core.cancel_hold(&binding(&second, "a"));
    fixture.report_holding("a", "first", "1-2");
    assert_eq!(fixture.bind(&third, "a"), "allow on 0");
}

#[test]
fn a_reservation_ends_on_evidence_and_never_on_a_timer() {
    let mut fixture = PlacementFixture::new(&["a"]);
    let [lost, next] = ["lost", "next"].map(|name| fixture.set_pod(&pod(name, 5)));
    fixture.bind(&lost, "a");
    fixture.core.found_unbound(&"lost".into(), fixture.now + Duration::from_secs(34));
    assert_eq!(fixture.poll(), []);
    fixture.advance(600);
    assert_eq!(fixture.poll(), [PlacementAction::Verify(parse(&lost).id)]);
    assert_eq!(fixture.bind(&next, "a"), "hold InFlight");
    assert!(!fixture.core.is_safe_to_hand_over(fixture.now));
    fixture.core.found_unbound(&"lost".into(), fixture.now);
    assert!(fixture.core.is_safe_to_hand_over(fixture.now));
    assert_eq!(fixture.bind(&next, "a"), "allow on 0");
}

#[test]
fn a_pod_whose_bindings_keep_failing_does_not_block_the_node_for_good() {
    let mut fixture = PlacementFixture::new(&["a"]);
    let [denied, other] = ["denied", "other"].map(|name| fixture.set_pod(&pod(name, 5)));
    let mut decisions = Vec::new();
    for _ in 0..8 {
        decisions.push(fixture.bind(&denied, "a"));
        fixture.advance(10);
        fixture.core.found_unbound(&"denied".into(), fixture.now);
    }
    assert_eq!(decisions, [["allow on 0"; 4], ["refuse BindingsFail"; 4]].concat());
    assert_eq!(fixture.decide(&BindRequest { dry_run: true, ..binding(&other, "a") }), "allow on 0");
    fixture.advance(140);
    assert_eq!(fixture.bind(&denied, "a"), "allow on 0");
}

#[test]
fn a_pod_that_binds_elsewhere_or_goes_frees_its_reservation() {
    let mut fixture = PlacementFixture::new(&["a", "b"]);
    let [retried, deleted, next] = ["retried", "deleted", "next"].map(|name| fixture.set_pod(&pod(name, 5)));
    fixture.bind(&retried, "a");
    assert_eq!(fixture.bind(&retried, "b"), "allow on 0");
    assert_eq!(fixture.bind(&deleted, "a"), "hold InFlight", "the first Binding may yet land");
    fixture.set_pod(&on("b", &retried));
    assert_eq!(fixture.bind(&deleted, "a"), "allow on 0");
    fixture.core.remove_pod(&"deleted".into());
    assert_eq!(fixture.bind(&next, "a"), "allow on 0");
}

#[test]
fn only_a_real_unbound_pod_reserves() {
    let mut fixture = PlacementFixture::new(&["a"]);
    let real = fixture.set_pod(&pod("real", 5));
    let bound = fixture.run("bound", "a", "1");
    let namesake = with(real.clone(), json!({"metadata": {"uid": "another"}}));
    for pod in [pod("unknown", 5), bound, namesake] {
        assert_eq!(fixture.bind(&pod, "a"), "hold NotSeen");
    }
    assert_eq!(fixture.decide(&BindRequest { dry_run: true, ..binding(&real, "a") }), "allow on 0");
    assert!(fixture.core.is_safe_to_hand_over(fixture.now));
    assert_eq!(fixture.bind(&with(real, json!({"metadata": {"uid": null}})), "a"), "allow on 0");
}

#[test]
fn exempt_pods_are_counted_but_never_stopped() {
    let mut fixture = PlacementFixture::new(&["a"]);
    let system = fixture.set_pod(&with(pod("system", 9), json!({"metadata": {"namespace": "kube-system"}})));
    let critical =
        fixture.set_pod(&with(pod("critical", 20), json!({"spec": {"priorityClassName": "system-node-critical"}})));
    let ordinary = fixture.set_pod(&pod("ordinary", 1));
    assert_eq!(fixture.filter(&system, &["a"]), ["ok"]);
    assert_eq!(fixture.bind(&system, "a"), "allow");
    assert_eq!(fixture.bind(&ordinary, "a"), "hold InFlight");
    assert_eq!(fixture.bind(&critical, "a"), "allow");
}

#[test]
fn pods_created_on_a_node_are_checked_and_capped_per_user() {
    let mut fixture = PlacementFixture::new(&["a"]);
    let create = |name: &str, cpus: &str, creator: &str| BindRequest {
        pod: BindPod::New { pod: Arc::new(parse(&on("a", &pod(name, cpus)))), creator: creator.into() },
        ..binding(&pod(name, cpus), "a")
    };
    assert_eq!(fixture.decide(&create("large", "9", "ci")), "refuse NoNumaRoom");
    let decisions: Vec<_> = (0..65).map(|index| fixture.decide(&create(&format!("p{index}"), "1m", "ci"))).collect();
    assert_eq!(decisions[63..], ["allow", "hold TooManyDirectPods"]);
    assert_eq!(fixture.decide(&create("pinned", "5", "other")), "allow on 0");
    let created = fixture.set_pod(&on("a", &pod("pinned", 5)));
    assert!(fixture.poll().contains(&PlacementAction::Annotate(parse(&created).id, "0".into())));
}

#[test]
fn node_totals_count_reservations_and_shrinking_pods() {
    let mut fixture = PlacementFixture::new(&["a"]);
    let [first, second] = ["first", "second"].map(|name| fixture.set_pod(&pod(name, "7600m")));
    assert_eq!(fixture.bind(&first, "a"), "allow");
    assert_eq!(fixture.bind(&second, "a"), "refuse NodeFull");
    let still_set_aside =
        json!({"status": {"containerStatuses": [{"name": "app", "allocatedResources": {"cpu": "7600m"}}]}});
    fixture.set_pod(&with(on("a", &pod("first", "100m")), still_set_aside));
    assert_eq!(fixture.bind(&second, "a"), "refuse NodeFull");
    fixture.set_pod(&on("a", &pod("first", "100m")));
    assert_eq!(fixture.bind(&second, "a"), "allow");
}

#[test]
fn a_pod_must_pass_whichever_terminating_pods_have_been_released() {
    let mut fixture = PlacementFixture::new(&["a"]);
    let [small, large] = [("small", "1-2"), ("large", "3-7")].map(|(name, cpus)| fixture.run(name, "a", cpus));
    // With 2 CPUs free on NUMA node 0, its init container lands there and strands the rest. With 0 or 7, all is well.
    let tied = fixture.set_pod(&with(pod("tied", 6), json!({"spec": {"initContainers": [container("init", 1)]}})));
    let dry_run = BindRequest { dry_run: true, ..binding(&tied, "a") };
    assert_eq!(fixture.decide(&dry_run), "allow on 1");
    for terminating in [small, large] {
        fixture.set_pod(&with(terminating, json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})));
        assert_eq!(fixture.decide(&dry_run), "hold PodsEnding");
    }
    fixture.report("a", json!({"pods": null}));
    assert_eq!(fixture.decide(&dry_run), "allow on 0");
}

#[test]
fn a_pod_must_also_pass_a_release_between_two_of_its_containers() {
    let mut fixture = PlacementFixture::new(&["a"]);
    let terminating = fixture.run("ending", "a", "1-6");
    fixture.run("steady", "a", "14-15");
    fixture.set_pod(&with(terminating, json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})));
    let of = |name, sizes: &[u32]| {
        let containers: Vec<_> = sizes.iter().zip(["x", "y", "z"]).map(|(cpus, name)| container(name, cpus)).collect();
        with(pod(name, 1), json!({"spec": {"containers": containers}}))
    };
    // Either way round it is on one NUMA node, but a release after its first container would split it.
    let single = with(of("single", &[2, 2]), json!({"metadata": {"annotations": {"berth.dev/numa": "single"}}}));
    let cases = [(single, "PodsEnding"), (of("moving", &[2, 2, 2]), "PodsEnding"), (of("staying", &[1, 2, 2]), "ok")];
    for (pod, code) in cases {
        assert_eq!(fixture.filter(&pod, &["a"]), [code], "{pod}");
    }
}

#[test]
fn capacity_is_held_for_a_nominated_pod_against_its_equals() {
    let mut fixture = PlacementFixture::new(&["a"]);
    fixture.run("steady", "a", "1-5");
    let nominated = json!({"spec": {"priority": 10}, "status": {"nominatedNodeName": "a"}});
    let nominee = fixture.set_pod(&with(pod("nominee", 5), nominated));
    let at = |priority: i32, cpus: u32| with(pod("rival", cpus), json!({"spec": {"priority": priority}}));
    assert_eq!(fixture.filter(&at(10, 4), &["a"]), ["RoomNominated"]);
    assert_eq!(fixture.filter(&at(10, 3), &["a"]), ["ok"]);
    assert_eq!(fixture.filter(&at(11, 4), &["a"]), ["ok"]);
    assert_eq!(fixture.bind(&nominee, "a"), "allow on 1");
}

#[test]
fn the_filter_waits_for_the_report_of_a_preemptors_victims() {
    let mut fixture = PlacementFixture::new(&["a"]);
    fixture.run("victim", "a", "8-15");
    let preemptor = parse(&with(pod("preemptor", 8), json!({"status": {"nominatedNodeName": "a"}})));
    let waits =
        |fixture: &PlacementFixture, nodes| fixture.core.awaits_victims(&preemptor, &candidates(nodes), fixture.now);
    assert!(!waits(&fixture, &["a"]), "no pod is terminating");
    fixture.core.remove_pod(&"victim".into());
    assert!(waits(&fixture, &["a"]) && !waits(&fixture, &["b"]));
    fixture.report_gone("a", "victim");
    assert!(!waits(&fixture, &["a"]));
}

#[test]
fn the_filter_counts_the_pods_that_it_passed_until_they_expire() {
    let mut fixture = PlacementFixture::new(&["a"]);
    let pods = ["first", "second", "third"].map(|name| fixture.set_pod(&pod(name, 5)));
    assert_eq!(pods.each_ref().map(|pod| fixture.filter(pod, &["a"])[0]), ["ok", "ok", "NoNumaRoom"]);
    assert_eq!(fixture.filter(&pods[0], &["a"]), ["ok"], "a new attempt replaces the last");
    fixture.advance(12);
    assert_eq!(fixture.activated(), ["third"]);
}

#[test]
fn the_next_pinning_pod_waits_to_learn_where_the_last_one_went() {
    let mut fixture = PlacementFixture::new(&["a", "b"]);
    let [first, second] = ["first", "second"].map(|name| fixture.set_pod(&pod(name, 8)));
    fixture.filter(&first, &["a", "b"]);
    assert!(fixture.core.undecided_until(&parse(&second), fixture.now).is_some());
    fixture.bind(&first, "b");
    assert_eq!(fixture.core.undecided_until(&parse(&second), fixture.now), None);
    fixture.report_holding("b", "first", "8-15");
    assert_eq!(fixture.filter(&second, &["a", "b"]), ["ok", "NodeFull"]);
}

#[test]
fn scores_prefer_aligned_fits_and_then_tight_ones() {
    let mut fixture = PlacementFixture::new(&["empty", "tight", "split"]);
    fixture.run("x", "tight", "1-2");
    fixture.report("split", json!({"settings": {"topologyPolicy": "best-effort"}}));
    fixture.run("y", "split", "1-4");
    fixture.run("z", "split", "8-11");
    let (plain, nodes) = (pod("p", 5), ["empty", "tight", "split"]);
    assert_eq!(fixture.core.prioritize(&Arc::new(parse(&plain)), &candidates(&nodes), fixture.now), [4, 10, 0]);
    assert_eq!(fixture.filter(&plain, &nodes), ["ok"; 3]);

    fixture.set_node(&node("ordinary"));
    let annotated = |value, cpus| with(pod("p", cpus), json!({"metadata": {"annotations": {"berth.dev/numa": value}}}));
    assert_eq!(
        fixture.filter(&annotated("single", "5"), &["empty", "split", "ordinary"]),
        ["ok", "NotAligned", "NotPinned"]
    );
    assert_eq!(fixture.filter(&annotated("single", "2500m"), &["empty"]), ["NotPinned"]);
    assert_eq!(fixture.filter(&annotated("Single", "5"), &["empty"]), ["BadAlignment"]);
}

fn with_scheduler_error(pod: &Value, message: &str) -> Value {
    let condition = json!({"type": "PodScheduled", "status": "False", "reason": "SchedulerError", "message": message});
    with(pod.clone(), json!({"status": {"conditions": [condition]}}))
}

const DENIAL: &str = r#"admission webhook "policy.example.com" denied the request: no"#;

#[test]
fn a_reservation_ends_early_once_its_only_binding_is_known_to_have_failed() {
    let failing = pod("failing", 5);
    let deleting = with(failing.clone(), json!({"metadata": {"deletionTimestamp": "2020-01-01T00:00:00Z"}}));
    for (later, attempts, ends_early) in [
        (with_scheduler_error(&failing, DENIAL), 1, true),
        (with_scheduler_error(&failing, "ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no"), 1, true),
        (deleting, 2, true),
        (with_scheduler_error(&failing, DENIAL), 2, false),
        (with_scheduler_error(&failing, "context deadline exceeded"), 1, false),
        (with_scheduler_error(&failing, r#"admission webhook "gate.berth.dev" denied the request: x"#), 1, false),
    ] {
        let mut fixture = PlacementFixture::new(&["a"]);
        fixture.set_pod(&failing);
        for _ in 0..attempts {
            fixture.advance(1);
            assert_eq!(fixture.bind(&failing, "a"), "allow on 0");
        }
        fixture.set_pod(&later);
        fixture.advance(1);
        assert_eq!(fixture.poll().contains(&PlacementAction::Verify(parse(&failing).id)), ends_early, "{later}");
        fixture.core.found_unbound(&"failing".into(), fixture.now);
        assert_eq!(fixture.core.is_safe_to_hand_over(fixture.now), ends_early, "{later}");
    }
}

#[test]
fn a_pod_backs_off_for_longer_after_each_denial() {
    let mut fixture = PlacementFixture::new(&["a"]);
    let denied = pod("denied", 5);
    for seconds in [2, 12, 72, 175, 175] {
        fixture.set_pod(&denied);
        assert_eq!(fixture.bind(&denied, "a"), "allow on 0");
        fixture.set_pod(&with_scheduler_error(&denied, DENIAL));
        fixture.advance(10);
        fixture.core.found_unbound(&"denied".into(), fixture.now);
        assert_eq!(fixture.bind(&denied, "a"), "refuse BindingsFail");
        fixture.advance(seconds - 1);
        assert_eq!(fixture.bind(&denied, "a"), "refuse BindingsFail");
        fixture.advance(1);
    }
}
