//! Pods that the extender refused on every node.

use super::*;
use crate::model::Amount;

/// With 2 and 3 CPUs free.
fn fragmented() -> PlacementFixture {
    let mut fixture = PlacementFixture::new(&["a", "not-offered"]);
    fixture.run("left", "a", "1-5");
    fixture.run("right", "a", "8-12");
    fixture
}

#[test]
fn as_many_pods_are_activated_as_fit_once_the_report_shows_the_capacity() {
    let mut fixture = fragmented();
    for (name, priority) in [("low", 0), ("high", 5), ("lower", -1)] {
        let waiting = fixture.set_pod(&with(pod(name, 5), json!({"spec": {"priority": priority}})));
        assert_eq!(fixture.filter(&waiting, &["a"]), ["NoNumaRoom"]);
    }
    fixture.core.remove_pod(&"left".into());
    assert_eq!(fixture.activated(), [""; 0]);
    fixture.report_gone("a", "left");
    assert_eq!(fixture.activated(), ["high"]);
    assert_eq!(fixture.activated(), [""; 0]);
    fixture.advance(12);
    assert_eq!(fixture.activated(), ["low"], "the scheduler did not take up the first");
}

#[test]
fn a_pod_that_an_earlier_process_refused_is_activated_too() {
    let mut fixture = PlacementFixture::new(&["a"]);
    fixture.run("full", "a", "8-15");
    let condition = json!({"type": "PodScheduled", "message": "0/1 nodes are available: 1 refused by berth: x."});
    fixture.set_pod(&with(pod("parked", 8), json!({"status": {"conditions": [condition]}})));
    assert_eq!(fixture.poll(), []);
    fixture.core.remove_pod(&"full".into());
    fixture.report_gone("a", "full");
    assert_eq!(fixture.activated(), ["parked"]);
}

#[test]
fn an_explanation_has_the_numbers_and_is_repeated_only_when_they_change() {
    let mut fixture = fragmented();
    let waiting = fixture.set_pod(&pod("p", 5));
    fixture.filter(&waiting, &["a"]);
    let explanation = fixture.explanations().concat();
    let expected = "No node can take this pod now. On a: the pod needs 5 CPUs on one NUMA node, and 2 and 3 are free";
    assert!(explanation.starts_with(expected), "{explanation}");
    for _ in 0..3 {
        fixture.advance(20);
        fixture.filter(&waiting, &["a"]);
        assert_eq!(fixture.explanations(), [""; 0]);
    }
    fixture.advance(20);
    fixture.report_holding("a", "right", "8-13");
    assert!(fixture.explanations().concat().contains("2 and 2 are free"));
    for _ in 0..31 {
        fixture.advance(60);
        fixture.filter(&waiting, &["a"]);
        if !fixture.explanations().is_empty() {
            return;
        }
    }
    panic!("the event would expire while the pod still waits");
}

#[test]
fn an_explanation_counts_the_nodes_that_it_cannot_describe_in_full() {
    let nodes = ["a", "b", "c", "d", "e"];
    let mut fixture = PlacementFixture::new(&nodes);
    fixture.filter(&pod("p", 9), &nodes);
    let explanation = fixture.explanations().concat();
    assert!(explanation.starts_with("No node can take this pod as it is. On a, b, c: "), "{explanation}");
    assert!(explanation.contains(" On 2 more: "), "{explanation}");
}

#[test]
fn capacity_is_stranded_while_a_pod_fits_only_by_totals() {
    let mut fixture = fragmented();
    let capacity = |fixture: &PlacementFixture| {
        let node = fixture.core.gauges(fixture.now).remove(0);
        node.numa_capacity.iter().map(|gauge| (gauge.free, gauge.stranded)).collect::<Vec<_>>()
    };
    let expected = |stranded| [2, 3].map(|cpus| (Amount::from_units(cpus), stranded));
    assert_eq!(capacity(&fixture), expected(false));
    fixture.filter(&pod("p", 5), &["a"]);
    assert_eq!(capacity(&fixture), expected(true));
    fixture.advance(61);
    fixture.poll();
    assert_eq!(capacity(&fixture), expected(false), "a pod that the informer never shows is forgotten");
}

/// Nodes that are fragmented at random, and more waiting pods than a slice can look at, in few shapes.
fn crowded(rng: &mut fastrand::Rng, nodes: &[&str]) -> PlacementFixture {
    let mut fixture = PlacementFixture::new(nodes);
    for node in nodes {
        fixture.run(&format!("{node}-left"), node, &format!("1-{}", rng.u32(4..8)));
        fixture.run(&format!("{node}-right"), node, &format!("8-{}", rng.u32(12..16)));
    }
    fixture.poll();
    for number in 0..40 {
        let fields = json!({"spec": {"priority": rng.i32(0..2), "preemptionPolicy": "Never"}});
        let waiting = fixture.set_pod(&with(pod(&format!("p{number}"), rng.u32(4..7)), fields));
        fixture.filter(&waiting, if number % 4 == 0 { &nodes[1..] } else { nodes });
    }
    fixture
}

/// Polls with a stopwatch on which each reading takes 100 µs. Returns the actions and the number of slices.
fn poll_in_slices(core: &mut PlacementCore, now: MonotonicTime) -> (Vec<PlacementAction>, usize) {
    let (readings, mut actions) = (std::cell::Cell::new(0), Vec::new());
    let stopwatch = || Duration::from_micros(100 * readings.replace(readings.get() + 1));
    for slices in 1..10_000 {
        let before = readings.get();
        actions.extend(core.poll_slice(now, &stopwatch));
        assert!(readings.get() - before <= 3 * 7, "a slice went on after its time");
        if !core.has_unfinished_poll() {
            return (actions, slices);
        }
    }
    panic!("the poll never finishes");
}

#[test]
fn slices_add_up_to_the_whole_poll() {
    let nodes = ["a", "b", "c", "d", "e", "f", "g", "h"];
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut fixture = crowded(&mut rng, &nodes);
        let (sliced, slices) = poll_in_slices(&mut fixture.core.clone(), fixture.now);
        assert_eq!((sliced.len(), slices > 8), (40, true), "seed {seed}");
        assert_eq!(sliced, fixture.poll(), "seed {seed}");

        for node in rng.choose_multiple(nodes, 3) {
            fixture.core.remove_pod(&format!("{node}-right").as_str().into());
            fixture.report_gone(node, &format!("{node}-right"));
        }
        let (sliced, _) = poll_in_slices(&mut fixture.core.clone(), fixture.now);
        assert!(sliced.len() >= 3, "seed {seed}");
        assert_eq!(sliced, fixture.poll(), "seed {seed}");
    }
}

#[test]
fn a_change_during_a_pass_reaches_the_pods_that_it_has_left_behind() {
    let mut fixture = crowded(&mut fastrand::Rng::with_seed(1), &["a", "b"]);
    let first = fixture.set_pod(&with(pod("first", 8), json!({"spec": {"priority": 9, "preemptionPolicy": "Never"}})));
    fixture.filter(&first, &["a"]);
    fixture.poll();
    fixture.report("a", json!({}));
    let readings = std::cell::Cell::new(0);
    fixture.core.poll_slice(fixture.now, &|| Duration::from_micros(100 * readings.replace(readings.get() + 1)));
    assert!(fixture.core.has_unfinished_poll());
    fixture.core.remove_pod(&"a-right".into());
    fixture.report_gone("a", "a-right");
    fixture.core.poll(fixture.now);
    assert!(fixture.core.has_unfinished_poll());
    fixture.advance(12);
    assert!(fixture.activated().contains(&"first".to_owned()));
}

#[test]
fn a_victim_search_in_slices_finds_the_same_victims_and_none_for_a_pod_that_has_gone() {
    let nodes: Vec<_> = (0..20).map(|number| format!("n{number}")).collect();
    let nodes: Vec<_> = nodes.iter().map(String::as_str).collect();
    let mut fixture = crowded(&mut fastrand::Rng::with_seed(1), &nodes);
    let urgent = fixture.set_pod(&with(pod("urgent", 8), json!({"spec": {"priority": 9}})));
    fixture.filter(&urgent, &nodes);
    fixture.poll();
    fixture.advance(2);
    let (mut whole, mut abandoned) = (fixture.core.clone(), fixture.core.clone());
    let (sliced, _) = poll_in_slices(&mut fixture.core, fixture.now);
    assert!(matches!(sliced[..], [PlacementAction::Evict { .. }]), "{sliced:?}");
    assert_eq!(sliced, whole.poll(fixture.now));

    let readings = std::cell::Cell::new(0);
    let stopwatch = || Duration::from_micros(100 * readings.replace(readings.get() + 1));
    assert_eq!(abandoned.poll_slice(fixture.now, &stopwatch), []);
    abandoned.remove_pod(&"urgent".into());
    assert_eq!(abandoned.poll(fixture.now), []);
}
