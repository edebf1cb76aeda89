//! Elastic Jobs on two racks of two nodes, with 3 CPUs each.

use super::*;

pub fn in_rack(level: &str, job: Value) -> Value {
    let annotations = json!({format!("kueue.x-k8s.io/podset-{level}-topology"): "rack"});
    with(job, json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}))
}

fn racks() -> World {
    World::new(Setup { quota: 12, node_cpus: Some(3), ..Setup::default() })
}

fn nodes(world: &World, job: &str) -> String {
    let mut nodes: Vec<_> = world.running(job).into_iter().map(|(_, node)| node).collect();
    nodes.sort();
    nodes.join(" ")
}

#[test]
fn new_pods_join_the_required_rack_or_their_slice_waits_and_says_why() {
    let mut world = racks();
    world.submit(in_rack("required", job("j", 2, 1)));
    world.submit(in_rack("required", job("other", 2, 1)));
    let first = world.running("j");
    assert_eq!([nodes(&world, "j"), nodes(&world, "other")], ["a1 a1", "a2 a2"]);
    world.scale("j", 4);
    assert_eq!(nodes(&world, "j"), "a1 a1 a1 a2");

    for (pods, expected) in
        [(7, "It can never fit on the present nodes"), (6, "its domain, a, had room for 0 beside its 4")]
    {
        world.scale("j", pods);
        world.wait(60);
        let message = world.message(&world.slice_name("j", 2));
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(world.state("j"), "2 replaced, 4 admitted, 6 pending; 4 run, 2 wait; usage 6");
    world.crash();
    world.scale("other", 0);
    assert_eq!(nodes(&world, "j"), "a1 a1 a1 a2 a2 a2");
    assert_eq!((&world.running("j")[..2], world.stops), (&first[..], 0));
}

#[test]
fn a_job_that_starts_without_pods_gets_its_places_when_it_grows() {
    let mut world = racks();
    world.submit(in_rack("required", job("j", 0, 1)));
    world.scale("j", 4);
    assert_eq!(nodes(&world, "j"), "a1 a1 a1 a2");
}

#[test]
fn places_that_a_job_gave_up_stay_with_their_new_owner_after_a_restart() {
    let mut world = racks();
    world.submit(in_rack("required", job("j", 3, 1)));
    world.scale("j", 0);
    world.put_job(in_rack("required", job("k", 3, 1)));
    while !world.open_slices("k").iter().any(|slice| slice.status.admission.is_some()) {
        assert!([world.reconcile_jobs(0), world.decide(), world.send_write(0)].contains(&true), "{}", world.story());
    }
    world.crash();
    world.settle();
    assert_eq!(nodes(&world, "k"), "a1 a1 a1");
}

#[test]
fn a_preferred_rack_is_left_only_once_it_is_full() {
    let mut world = racks();
    world.submit(in_rack("preferred", job("j", 2, 1)));
    world.scale("j", 5);
    assert!(!nodes(&world, "j").contains('b'), "{}", nodes(&world, "j"));
    world.scale("j", 8);
    assert_eq!((world.running("j").len(), world.stops), (8, 0));
}

#[test]
fn shrinking_frees_places_and_growing_again_preempts_only_in_the_jobs_rack() {
    let mut world = racks();
    world.submit(in_rack("required", job("j", 6, 1)));
    world.submit(in_rack("required", job("far", 4, 0)));
    world.scale("j", 2);
    world.submit(in_rack("required", job("near", 4, 0)));
    assert!(nodes(&world, "near").starts_with('a'), "{}", world.story());
    let kept = world.running("j");
    world.scale("j", 4);
    assert_eq!(["j", "near", "far"].map(|job| world.running(job).len()), [4, 0, 4], "{}", world.story());
    assert_eq!(world.running("j")[..2], kept);
    assert!(!nodes(&world, "j").contains('b'));
}

#[test]
fn a_job_is_not_stopped_when_its_new_pods_lose_their_places() {
    let mut world = racks();
    world.submit(in_rack("required", job("j", 3, 1)));
    world.edit_job("j", json!({"spec": {"parallelism": 6}}));
    while world.reconcile_jobs(0) || world.decide() {
        world.send_write(0);
    }
    let mut intruder =
        with(template(), json!({"metadata": {"namespace": "x", "name": "x", "uid": "x"}, "spec": {"nodeName": "a2"}}));
    intruder["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!("3");
    world.put_pod(intruder);
    for _ in 0..4 {
        world.wait(20);
    }
    assert_eq!(world.state("j"), "3 replaced, 6 admitted; 3 run, 3 wait; usage 6");
    world.remove_pod("x");
    world.wait(20);
    assert_eq!((world.running("j").len(), world.stops), (6, 0));
}
