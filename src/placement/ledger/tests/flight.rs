//! Pods on their way in and out.

use super::*;

#[test]
fn one_pinning_pod_is_in_flight_until_the_report_shows_it() {
    let mut world = World::new(&["a"]);
    let [first, second, third] = ["first", "second", "third"].map(|name| world.see(&pod(name, 3)));
    let shared = world.see(&pod("shared", "500m"));
    assert_eq!(world.gate(&first, "a"), "allow on 0");
    assert_eq!(world.gate(&second, "a"), "hold InFlight");
    assert_eq!(world.gate(&third, "a"), "hold InFlight");
    assert_eq!(world.gate(&first, "a"), "allow on 0", "a Binding comes twice");
    assert_eq!(world.gate(&shared, "a"), "allow");

    world.see(&on("a", &first));
    assert_eq!(world.gate(&second, "a"), "hold InFlight", "bound is not admitted");
    world.report("a", json!({"pods": {"first": {"state": "Admitting", "containers": {"app": {"cpus": "1-3"}}}}}));
    assert_eq!(world.gate(&second, "a"), "hold InFlight", "halfway is not admitted");
    world.report_holding("a", "first", "1-3");
    assert_eq!(world.gate(&third, "a"), "hold InFlight", "the longest held goes first");
    assert_eq!(world.gate(&second, "a"), "allow on 0");
}

#[test]
fn a_hold_that_is_given_up_blocks_nobody() {
    let mut world = World::new(&["a"]);
    let [first, second, third] = ["first", "second", "third"].map(|name| world.see(&pod(name, 2)));
    world.gate(&first, "a");
    world.gate(&second, "a");
    world.ledger.withdraw(&binding(&second, "a"));
    world.report_holding("a", "first", "1-2");
    assert_eq!(world.gate(&third, "a"), "allow on 0");
}

#[test]
fn a_reservation_ends_on_evidence_and_never_on_a_timer() {
    let mut world = World::new(&["a"]);
    let [lost, next] = ["lost", "next"].map(|name| world.see(&pod(name, 5)));
    world.gate(&lost, "a");
    world.ledger.found_unbound(&"lost".into(), world.now + Duration::from_secs(34));
    assert_eq!(world.poll(), []);
    world.pass(600);
    assert_eq!(world.poll(), [Effect::Verify(parse(&lost).id)]);
    assert_eq!(world.gate(&next, "a"), "hold InFlight");
    assert!(!world.ledger.is_settled(world.now));
    world.ledger.found_unbound(&"lost".into(), world.now);
    assert!(world.ledger.is_settled(world.now));
    assert_eq!(world.gate(&next, "a"), "allow on 0");
}

#[test]
fn a_pod_whose_bindings_keep_failing_does_not_block_the_node_for_good() {
    let mut world = World::new(&["a"]);
    let [denied, other] = ["denied", "other"].map(|name| world.see(&pod(name, 5)));
    let mut rulings = Vec::new();
    for _ in 0..8 {
        rulings.push(world.gate(&denied, "a"));
        world.pass(10);
        world.ledger.found_unbound(&"denied".into(), world.now);
    }
    assert_eq!(rulings, [["allow on 0"; 4], ["refuse BindingsFail"; 4]].concat());
    assert_eq!(world.attempt(&Attempt { dry_run: true, ..binding(&other, "a") }), "allow on 0");
    world.pass(140);
    assert_eq!(world.gate(&denied, "a"), "allow on 0");
}

#[test]
fn a_pod_that_binds_elsewhere_or_goes_frees_its_reservation() {
    let mut world = World::new(&["a", "b"]);
    let [retried, deleted, next] = ["retried", "deleted", "next"].map(|name| world.see(&pod(name, 5)));
    world.gate(&retried, "a");
    assert_eq!(world.gate(&retried, "b"), "allow on 0");
    assert_eq!(world.gate(&deleted, "a"), "hold InFlight", "the first Binding may yet land");
    world.see(&on("b", &retried));
    assert_eq!(world.gate(&deleted, "a"), "allow on 0");
    world.ledger.remove_pod(&"deleted".into());
    assert_eq!(world.gate(&next, "a"), "allow on 0");
}

#[test]
fn only_a_real_unbound_pod_reserves() {
    let mut world = World::new(&["a"]);
    let real = world.see(&pod("real", 5));
    let bound = world.run("bound", "a", "1");
    let namesake = with(real.clone(), json!({"metadata": {"uid": "another"}}));
    for pod in [pod("unknown", 5), bound, namesake] {
        assert_eq!(world.gate(&pod, "a"), "hold NotSeen");
    }
    assert_eq!(world.attempt(&Attempt { dry_run: true, ..binding(&real, "a") }), "allow on 0");
    assert!(world.ledger.is_settled(world.now));
    assert_eq!(world.gate(&with(real, json!({"metadata": {"uid": null}})), "a"), "allow on 0");
}

#[test]
fn exempt_pods_are_counted_but_never_stopped() {
    let mut world = World::new(&["a"]);
    let system = world.see(&with(pod("system", 9), json!({"metadata": {"namespace": "kube-system"}})));
    let critical =
        world.see(&with(pod("critical", 20), json!({"spec": {"priorityClassName": "system-node-critical"}})));
    let ordinary = world.see(&pod("ordinary", 1));
    assert_eq!(world.filter(&system, &["a"]), ["ok"]);
    assert_eq!(world.gate(&system, "a"), "allow");
    assert_eq!(world.gate(&ordinary, "a"), "hold InFlight");
    assert_eq!(world.gate(&critical, "a"), "allow");
}

#[test]
fn pods_created_on_a_node_are_judged_and_capped_per_user() {
    let mut world = World::new(&["a"]);
    let create = |name: &str, cpus: &str, creator: &str| Attempt {
        applicant: Applicant::New { pod: Arc::new(parse(&on("a", &pod(name, cpus)))), creator: creator.into() },
        ..binding(&pod(name, cpus), "a")
    };
    assert_eq!(world.attempt(&create("large", "9", "ci")), "refuse NoNumaRoom");
    let rulings: Vec<_> = (0..65).map(|index| world.attempt(&create(&format!("p{index}"), "1m", "ci"))).collect();
    assert_eq!(rulings[63..], ["allow", "hold TooManyDirectPods"]);
    assert_eq!(world.attempt(&create("pinned", "5", "other")), "allow on 0");
    let created = world.see(&on("a", &pod("pinned", 5)));
    assert!(world.poll().contains(&Effect::Annotate(parse(&created).id, "0".into())));
}

#[test]
fn node_totals_count_reservations_and_shrinking_pods() {
    let mut world = World::new(&["a"]);
    let [first, second] = ["first", "second"].map(|name| world.see(&pod(name, "7600m")));
    assert_eq!(world.gate(&first, "a"), "allow");
    assert_eq!(world.gate(&second, "a"), "refuse NodeFull");
    let still_set_aside =
        json!({"status": {"containerStatuses": [{"name": "app", "allocatedResources": {"cpu": "7600m"}}]}});
    world.see(&with(on("a", &pod("first", "100m")), still_set_aside));
    assert_eq!(world.gate(&second, "a"), "refuse NodeFull");
    world.see(&on("a", &pod("first", "100m")));
    assert_eq!(world.gate(&second, "a"), "allow");
}

#[test]
fn a_pod_must_pass_whichever_ending_pods_have_let_go() {
    let mut world = World::new(&["a"]);
    let [small, large] = [("small", "1-2"), ("large", "3-7")].map(|(name, cpus)| world.run(name, "a", cpus));
    // With 2 CPUs free on NUMA node 0, its init container lands there and strands the rest. With 0 or 7, all is well.
    let tied = world.see(&with(pod("tied", 6), json!({"spec": {"initContainers": [container("init", 1)]}})));
    let dry_run = Attempt { dry_run: true, ..binding(&tied, "a") };
    assert_eq!(world.attempt(&dry_run), "allow on 1");
    for ending in [small, large] {
        world.see(&with(ending, json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})));
        assert_eq!(world.attempt(&dry_run), "hold PodsEnding");
    }
    world.report("a", json!({"pods": null}));
    assert_eq!(world.attempt(&dry_run), "allow on 0");
}

#[test]
fn a_pod_must_also_pass_a_release_between_two_of_its_containers() {
    let mut world = World::new(&["a"]);
    let ending = world.run("ending", "a", "1-6");
    world.run("steady", "a", "14-15");
    world.see(&with(ending, json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})));
    let of = |name, sizes: &[u32]| {
        let containers: Vec<_> = sizes.iter().zip(["x", "y", "z"]).map(|(cpus, name)| container(name, cpus)).collect();
        with(pod(name, 1), json!({"spec": {"containers": containers}}))
    };
    // Either way round it is on one NUMA node, but a release after its first container would split it.
    let single = with(of("single", &[2, 2]), json!({"metadata": {"annotations": {"berth.dev/numa": "single"}}}));
    let cases = [(single, "PodsEnding"), (of("moving", &[2, 2, 2]), "PodsEnding"), (of("staying", &[1, 2, 2]), "ok")];
    for (pod, code) in cases {
        assert_eq!(world.filter(&pod, &["a"]), [code], "{pod}");
    }
}

#[test]
fn room_is_held_for_a_nominated_pod_against_its_equals() {
    let mut world = World::new(&["a"]);
    world.run("steady", "a", "1-5");
    let nominated = json!({"spec": {"priority": 10}, "status": {"nominatedNodeName": "a"}});
    let nominee = world.see(&with(pod("nominee", 5), nominated));
    let at = |priority: i32, cpus: u32| with(pod("rival", cpus), json!({"spec": {"priority": priority}}));
    assert_eq!(world.filter(&at(10, 4), &["a"]), ["RoomNominated"]);
    assert_eq!(world.filter(&at(10, 3), &["a"]), ["ok"]);
    assert_eq!(world.filter(&at(11, 4), &["a"]), ["ok"]);
    assert_eq!(world.gate(&nominee, "a"), "allow on 1");
}

#[test]
fn the_filter_waits_for_the_report_of_a_preemptors_victims() {
    let mut world = World::new(&["a"]);
    world.run("victim", "a", "8-15");
    let preemptor = parse(&with(pod("preemptor", 8), json!({"status": {"nominatedNodeName": "a"}})));
    let waits = |world: &World, nodes| world.ledger.awaits_victims(&preemptor, &offers(nodes), world.now);
    assert!(!waits(&world, &["a"]), "nobody is ending");
    world.ledger.remove_pod(&"victim".into());
    assert!(waits(&world, &["a"]) && !waits(&world, &["b"]));
    world.report_gone("a", "victim");
    assert!(!waits(&world, &["a"]));
}

#[test]
fn the_filter_counts_its_own_advice_until_it_lapses() {
    let mut world = World::new(&["a"]);
    let pods = ["first", "second", "third"].map(|name| world.see(&pod(name, 5)));
    assert_eq!(pods.each_ref().map(|pod| world.filter(pod, &["a"])[0]), ["ok", "ok", "NoNumaRoom"]);
    assert_eq!(world.filter(&pods[0], &["a"]), ["ok"], "a new attempt replaces the last");
    world.pass(12);
    assert_eq!(world.woken(), ["third"]);
}

#[test]
fn the_next_pinning_pod_waits_to_hear_where_the_last_one_went() {
    let mut world = World::new(&["a", "b"]);
    let [first, second] = ["first", "second"].map(|name| world.see(&pod(name, 8)));
    world.filter(&first, &["a", "b"]);
    assert!(world.ledger.undecided_until(&parse(&second), world.now).is_some());
    world.gate(&first, "b");
    assert_eq!(world.ledger.undecided_until(&parse(&second), world.now), None);
    world.report_holding("b", "first", "8-15");
    assert_eq!(world.filter(&second, &["a", "b"]), ["ok", "NodeFull"]);
}

#[test]
fn scores_prefer_aligned_fits_and_then_tight_ones() {
    let mut world = World::new(&["empty", "tight", "split"]);
    world.run("x", "tight", "1-2");
    world.report("split", json!({"settings": {"topologyPolicy": "best-effort"}}));
    world.run("y", "split", "1-4");
    world.run("z", "split", "8-11");
    let (plain, nodes) = (pod("p", 5), ["empty", "tight", "split"]);
    assert_eq!(world.ledger.prioritize(&Arc::new(parse(&plain)), &offers(&nodes), world.now), [4, 10, 0]);
    assert_eq!(world.filter(&plain, &nodes), ["ok"; 3]);

    world.set_node(&node("ordinary"));
    let asking = |value, cpus| with(pod("p", cpus), json!({"metadata": {"annotations": {"berth.dev/numa": value}}}));
    assert_eq!(
        world.filter(&asking("single", "5"), &["empty", "split", "ordinary"]),
        ["ok", "NotAligned", "NotPinned"]
    );
    assert_eq!(world.filter(&asking("single", "2500m"), &["empty"]), ["NotPinned"]);
    assert_eq!(world.filter(&asking("Single", "5"), &["empty"]), ["BadAlignment"]);
}
