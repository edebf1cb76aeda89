//! Pods that wait.

use super::*;
use crate::model::Amount;

/// With 2 and 3 CPUs free.
fn fragmented() -> World {
    let mut world = World::new(&["a", "not-offered"]);
    world.run("left", "a", "1-5");
    world.run("right", "a", "8-12");
    world
}

#[test]
fn as_many_pods_are_woken_as_fit_once_the_report_shows_the_room() {
    let mut world = fragmented();
    for (name, priority) in [("low", 0), ("high", 5), ("lower", -1)] {
        let waiting = world.see(&with(pod(name, 5), json!({"spec": {"priority": priority}})));
        assert_eq!(world.filter(&waiting, &["a"]), ["NoNumaRoom"]);
    }
    world.ledger.remove_pod(&"left".into());
    assert_eq!(world.woken(), [""; 0]);
    world.report_gone("a", "left");
    assert_eq!(world.woken(), ["high"]);
    assert_eq!(world.woken(), [""; 0]);
    world.pass(12);
    assert_eq!(world.woken(), ["low"], "the scheduler did not take up the first");
}

#[test]
fn a_pod_that_an_earlier_process_refused_is_woken_too() {
    let mut world = World::new(&["a"]);
    world.run("full", "a", "8-15");
    let condition = json!({"type": "PodScheduled", "message": "0/1 nodes are available: 1 refused by berth: x."});
    world.see(&with(pod("parked", 8), json!({"status": {"conditions": [condition]}})));
    assert_eq!(world.poll(), []);
    world.ledger.remove_pod(&"full".into());
    world.report_gone("a", "full");
    assert_eq!(world.woken(), ["parked"]);
}

#[test]
fn an_explanation_has_the_numbers_and_is_repeated_only_when_they_change() {
    let mut world = fragmented();
    let waiting = world.see(&pod("p", 5));
    world.filter(&waiting, &["a"]);
    let explanation = world.explanations().concat();
    let expected = "No node can take this pod now. On a: the pod needs 5 CPUs on one NUMA node, and 2 and 3 are free";
    assert!(explanation.starts_with(expected), "{explanation}");
    for _ in 0..3 {
        world.pass(20);
        world.filter(&waiting, &["a"]);
        assert_eq!(world.explanations(), [""; 0]);
    }
    world.pass(20);
    world.report_holding("a", "right", "8-13");
    assert!(world.explanations().concat().contains("2 and 2 are free"));
    for _ in 0..31 {
        world.pass(60);
        world.filter(&waiting, &["a"]);
        if !world.explanations().is_empty() {
            return;
        }
    }
    panic!("the event would expire while the pod still waits");
}

#[test]
fn an_explanation_counts_the_nodes_that_it_has_no_room_for() {
    let nodes = ["a", "b", "c", "d", "e"];
    let mut world = World::new(&nodes);
    world.filter(&pod("p", 9), &nodes);
    let explanation = world.explanations().concat();
    assert!(explanation.starts_with("No node can take this pod as it is. On a, b, c: "), "{explanation}");
    assert!(explanation.contains(" On 2 more: "), "{explanation}");
}

#[test]
fn room_is_stranded_while_a_pod_fits_only_by_totals() {
    let mut world = fragmented();
    let room = |world: &World| {
        let node = world.ledger.gauges(world.now).remove(0);
        node.room.iter().map(|room| (room.free, room.stranded)).collect::<Vec<_>>()
    };
    let expected = |stranded| [2, 3].map(|cpus| (Amount::from_units(cpus), stranded));
    assert_eq!(room(&world), expected(false));
    world.filter(&pod("p", 5), &["a"]);
    assert_eq!(room(&world), expected(true));
    world.pass(61);
    world.poll();
    assert_eq!(room(&world), expected(false), "a pod that the watch never shows is forgotten");
}
