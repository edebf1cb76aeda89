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
