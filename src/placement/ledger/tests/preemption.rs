//! Victims that really make room.

use super::*;
use crate::model::ObjectId;
use crate::model::selector::Selector;

fn urgent(cpus: u32) -> Value {
    with(pod("urgent", cpus), json!({"spec": {"priority": 10}}))
}

/// From pods such as `p:1=1-5`: name, priority and CPUs.
fn node_with(pods: &str) -> World {
    let mut world = World::new(&["n"]);
    for entry in pods.split_whitespace() {
        let ((name, priority), cpus) =
            entry.split_once('=').map(|(id, cpus)| (id.split_once(':').unwrap(), cpus)).unwrap();
        let running = world.run(name, "n", cpus);
        let fields = json!({"metadata": {"labels": {"app": &name[..1]}}, "spec": {"priority": priority.parse::<i32>().unwrap()}});
        world.see(&with(running, fields));
    }
    world
}

impl World {
    fn victims_for(&mut self, pod: &Value) -> String {
        self.see(pod);
        assert_ne!(self.filter(pod, &["n"]), ["ok"]);
        self.evictions()
    }

    fn evictions(&mut self) -> String {
        self.poll();
        self.pass(1);
        let victims = |effect| if let Effect::Evict { victims, .. } = effect { victims } else { Vec::new() };
        let mut names: Vec<_> = self.poll().into_iter().flat_map(victims).map(|pod| pod.name).collect();
        names.sort();
        names.join(" ")
    }

    fn budget(&mut self, app: &str, allowed: i32) {
        let selector = Selector::from(&serde_json::from_value(json!({"matchLabels": {"app": app}})).unwrap());
        self.ledger.set_budget(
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
    let mut world = node_with("p1:1=1-2 p2:1=3-4 r:2=8-11");
    world.budget("p", 1);
    world.budget("r", 0);
    assert_eq!(world.victims_for(&urgent(6)), "");
    world.budget("r", 1);
    let evicted =
        world.poll().into_iter().any(|it| matches!(it, Effect::Evict { victims, .. } if victims[0].name == "r"));
    assert!(evicted);
}

#[test]
fn the_freed_room_is_held_for_the_preemptor_who_evicts_only_once() {
    let mut world = node_with("p:1=1-5 q:2=8-12");
    assert_eq!(world.victims_for(&urgent(5)), "p");
    assert_eq!(world.victims_for(&urgent(5)), "");
    world.ledger.remove_pod(&"p".into());
    world.report_gone("n", "p");
    let replacement = world.see(&pod("replacement", 5));
    assert_eq!(world.gate(&replacement, "n"), "refuse RoomNominated");
    assert_eq!(world.woken(), ["urgent"]);
    assert_eq!(world.gate(&urgent(5), "n"), "allow on 0");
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
        let mut world = node_with(pods);
        let verdict = world.ledger.review_victims(&parse(&urgent(cpus)), &proposal, world.now).remove(0);
        assert_eq!(verdict.map(|victims| victims.join(" ")).as_deref(), expected, "{pods}");
    }
}

#[test]
fn nobody_is_evicted_while_other_nodes_only_wait_out_a_takeover() {
    let mut world = node_with("p:1=1-5 q:2=8-12");
    world.ledger.take_over(world.now + Duration::from_secs(3));
    assert_eq!([world.victims_for(&urgent(5)), world.evictions()], ["", ""]);
    world.pass(1);
    assert_eq!(world.evictions(), "p");
}

#[test]
fn a_correction_counts_the_schedulers_victims_against_their_budget() {
    let mut world = node_with("p1:1=1 x:20=2-5 p2:2=8-11");
    world.budget("p", 1);
    assert_eq!(world.ledger.review_victims(&parse(&urgent(5)), &[("n".into(), vec!["p1".into()])], world.now), [None]);
}
