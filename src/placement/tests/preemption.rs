//! Victims that really free enough capacity.

use super::*;
use crate::model::ObjectId;
use crate::model::selector::Selector;

fn urgent(cpus: u32) -> Value {
    with(pod("urgent", cpus), json!({"spec": {"priority": 10}}))
}

/// From pods such as `p:1=1-5`: name, priority and CPUs.
fn node_with(pods: &str) -> PlacementFixture {
    let mut fixture = PlacementFixture::new(&["n"]);
    for entry in pods.split_whitespace() {
        let ((name, priority), cpus) =
            entry.split_once('=').map(|(id, cpus)| (id.split_once(':').unwrap(), cpus)).unwrap();
        let running = fixture.run(name, "n", cpus);
        let fields = json!({"metadata": {"labels": {"app": &name[..1]}}, "spec": {"priority": priority.parse::<i32>().unwrap()}});
        fixture.set_pod(&with(running, fields));
    }
    fixture
}

impl PlacementFixture {
    fn victims_for(&mut self, pod: &Value) -> String {
        self.set_pod(pod);
        assert_ne!(self.filter(pod, &["n"]), ["ok"]);
        self.evictions()
    }

    fn evictions(&mut self) -> String {
        self.poll();
        self.advance(1);
        let victims = |action| if let PlacementAction::Evict { victims, .. } = action { victims } else { Vec::new() };
        let mut names: Vec<_> = self.poll().into_iter().flat_map(victims).map(|pod| pod.name).collect();
        names.sort();
        names.join(" ")
    }

    fn budget(&mut self, app: &str, allowed: i32) {
        let selector = Selector::from(&serde_json::from_value(json!({"matchLabels": {"app": app}})).unwrap());
        self.core.set_disruption_budget(
            &ObjectId { namespace: "team".into(), name: app.into(), uid: app.into() },
            Some((selector, allowed)),
        );
    }
}

#[test]
fn the_fewest_pods_of_the_lowest_priority_go() {
    let never = with(urgent(5), json!({"spec": {"preemptionPolicy": "Never"}}));
    for (pods, preemptor, expected) in [
        ("p:1=1-5 q:2=8-12", urgent(5), "p"),
        ("p:1=1-5 q:1=8-12", urgent(9), ""),
        ("p:1=1-5 q:1=8-12", never, ""),
        ("p:10=1-5 q:11=8-12", urgent(5), ""),
        ("p:1=1-2 q:1=3-4 r:1=8-11", urgent(6), "r"),
        ("p:1=1-2 q:1=3-4 r:2=8-11", urgent(6), "p q"),
        ("p:1=1 keep:20=2-5 r:2=8-11", urgent(5), "r"),
    ] {
        assert_eq!(node_with(pods).victims_for(&preemptor), expected, "{pods}");
    }
}

#[test]
fn a_disruption_budget_is_never_exceeded() {
    let mut fixture = node_with("p1:1=1-2 p2:1=3-4 r:2=8-11");
    fixture.budget("p", 1);
    fixture.budget("r", 0);
    assert_eq!(fixture.victims_for(&urgent(6)), "");
    fixture.budget("r", 1);
    let evicted = fixture
        .poll()
        .into_iter()
        .any(|action| matches!(action, PlacementAction::Evict { victims, .. } if victims[0].name == "r"));
    assert!(evicted);
}

#[test]
fn the_freed_capacity_is_held_for_the_preemptor_who_evicts_only_once() {
    let mut fixture = node_with("p:1=1-5 q:2=8-12");
    assert_eq!(fixture.victims_for(&urgent(5)), "p");
    assert_eq!(fixture.victims_for(&urgent(5)), "");
    fixture.core.remove_pod(&"p".into());
    fixture.report_gone("n", "p");
    let replacement = fixture.set_pod(&pod("replacement", 5));
    assert_eq!(fixture.bind(&replacement, "n"), "refuse RoomNominated");
    assert_eq!(fixture.activated(), ["urgent"]);
    assert_eq!(fixture.bind(&urgent(5), "n"), "allow on 0");
}

#[test]
fn the_schedulers_victims_are_kept_corrected_or_vetoed() {
    for (pods, cpus, proposed, expected) in [
        ("p:1=1-7 q:1=8-15", 6, "p", Some("p")),
        ("p:1=1-3 x:20=4-7 q:1=8-10 r:2=11-15", 5, "p q", Some("r")),
        ("p:1=1-3 x:20=4-7 q:1=8-10 y:20=11-15", 5, "p q", None),
        // Totals would do without p, so the scheduler has a reason of its own.
        ("p:1=1 x:20=2-7 q:1=8-11", 5, "p q", Some("p q")),
        ("p:1=1 x:20=2-5 q:2=8-11", 5, "p", Some("q p")),
    ] {
        let proposal = [("n".into(), proposed.split(' ').map(Into::into).collect())];
        let mut fixture = node_with(pods);
        let verdict = fixture.core.review_victims(&parse(&urgent(cpus)), &proposal, fixture.now).remove(0);
        assert_eq!(verdict.map(|victims| victims.join(" ")).as_deref(), expected, "{pods}");
    }
}

#[test]
fn nobody_is_evicted_while_other_nodes_only_wait_out_a_takeover() {
    let mut fixture = node_with("p:1=1-5 q:2=8-12");
    fixture.core.take_over(fixture.now + Duration::from_secs(3));
    assert_eq!([fixture.victims_for(&urgent(5)), fixture.evictions()], ["", ""]);
    fixture.advance(1);
    assert_eq!(fixture.evictions(), "p");
}

#[test]
fn a_correction_counts_the_schedulers_victims_against_their_budget() {
    let mut fixture = node_with("p1:1=1 x:20=2-5 p2:2=8-11");
    fixture.budget("p", 1);
    assert_eq!(
        fixture.core.review_victims(&parse(&urgent(5)), &[("n".into(), vec!["p1".into()])], fixture.now),
        [None]
    );
}
