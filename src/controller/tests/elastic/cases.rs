//! Batch Jobs that grow and shrink.

use super::*;
use crate::api::json::items;
use crate::jobs::elastic::slices_to_read;

/// `j` runs 3 pods, and waits for 12.
fn outgrown(setup: Setup, change: Value) -> World {
    let mut world = World::new(Setup { quota: 10, ..setup });
    world.submit(with(job("j", 3, 1), change));
    world.scale("j", 12);
    assert_eq!(world.state("j"), "3 admitted, 12 pending; 3 run, 9 wait; usage 3");
    world
}

fn set_active(world: &mut World, position: usize, active: bool) {
    world.edit_workload(&world.slice_name("j", position), json!({"spec": {"active": active}}));
    world.settle();
}

#[test]
fn a_job_grows_by_the_difference_and_shrinks_in_place() {
    let mut world = outgrown(Setup::default(), json!({}));
    let first = world.running("j");
    let gated = world.live_pods("j").into_iter().filter(|pod| !items(&pod["spec"]["schedulingGates"]).is_empty());
    assert_eq!(gated.count(), 9);
    let (old, new) = (world.slice_name("j", 0), world.slice_name("j", 1));
    assert!(world.message(&new).contains("can never fit"), "{}", world.message(&new));
    let expected = json!({
        "kueue.x-k8s.io/elastic-job": "true",
        "kueue.x-k8s.io/workload-slice-name": old,
        "kueue.x-k8s.io/workload-slice-replacement-for": format!("team/{old}"),
    });
    assert_eq!(json!(world.workloads[&new].metadata.annotations), expected);

    world.scale("j", 8);
    assert_eq!(world.state("j"), "3 replaced, 8 admitted; 8 run, 0 wait; usage 8");
    assert_eq!(world.running("j")[..3], first);
    world.scale("j", 2);
    assert_eq!(world.state("j"), "3 replaced, 2 admitted; 2 run, 0 wait; usage 2");
    assert_eq!((world.peak, world.stops), (8, 0));
}

#[test]
fn a_slice_that_is_no_longer_needed_ends_and_only_a_few_ended_ones_are_kept() {
    let mut world = outgrown(Setup::default(), json!({}));
    world.scale("j", 2);
    assert_eq!(world.state("j"), "2 admitted, 12 OutOfSync; 2 run, 0 wait; usage 2");
    for pods in [3, 2].repeat(24) {
        world.scale("j", pods);
    }
    assert_eq!((world.slices("j").len(), world.running("j").len(), world.peak, world.stops), (21, 2, 3, 0));
}

#[test]
fn pods_that_still_run_after_shrinking_keep_their_quota() {
    let mut world = World::with_quota(10);
    world.submit(job("j", 3, 1));
    world.scale("j", 8);
    world.ends_pods = false;
    world.scale("j", 2);
    world.crash();
    world.submit(job("other", 4, 1));
    assert_eq!(world.state("other"), "4 pending; 0 run, 0 wait; usage 8");
    world.ends_pods = true;
    world.settle();
    assert_eq!(world.state("other"), "4 admitted; 4 run, 0 wait; usage 6");
}

#[test]
fn a_slice_preempts_for_the_difference_and_never_its_own_job() {
    let mut world = World::with_quota(10);
    world.submit(job("low", 3, 0));
    world.submit(job("j", 4, 1));
    world.submit(job("equal", 3, 1));
    world.scale("j", 7);
    assert_eq!(world.state("j"), "4 replaced, 7 admitted; 7 run, 0 wait; usage 10");
    assert_eq!(world.state("low"), "3 pending; 0 run, 0 wait; usage 10");

    world.scale("j", 8);
    let (old, new) = (world.slice_name("j", 1), world.slice_name("j", 2));
    assert!(world.message(&new).contains("it needs 1 cpu"), "{}", world.message(&new));
    world.edit_workload(&old, json!({"spec": {"priority": 0}}));
    world.settle();
    assert_eq!(world.state("j"), "4 replaced, 7 admitted, 8 pending; 7 run, 1 wait; usage 10");
}

#[test]
fn a_preempted_job_waits_for_its_full_size_in_the_slice_that_has_its_history() {
    let limited = json!({"metadata": {"labels": {label::MAX_EXEC_TIME_SECONDS: "9999"}}});
    for (change, expected) in [(json!({}), "3 replaced, 12 pending"), (limited, "12 pending, 12 OutOfSync")] {
        let mut world = outgrown(Setup::default(), change);
        world.submit(job("high", 9, 2));
        assert_eq!(world.state("j"), format!("{expected}; 0 run, 0 wait; usage 9"));
        world.scale("j", 1);
        assert_eq!((world.running("j").len(), world.usage()), (1, 10), "{}", world.story());
    }
}

#[test]
fn deactivating_the_waiting_slice_pauses_growth_and_the_running_one_stops_the_job() {
    let mut world = outgrown(Setup::default(), json!({}));
    set_active(&mut world, 1, false);
    world.scale("j", 5);
    assert_eq!(world.state("j"), "3 admitted, 5 inactive; 3 run, 2 wait; usage 3");
    set_active(&mut world, 0, false);
    assert_eq!(world.state("j"), "5 inactive, 5 OutOfSync; 0 run, 0 wait; usage 0");
    set_active(&mut world, 0, true);
    assert_eq!(world.state("j"), "5 admitted, 5 OutOfSync; 5 run, 0 wait; usage 5");
}

#[test]
fn a_deactivation_that_crosses_a_replacement_is_passed_on() {
    let mut world = outgrown(Setup::default(), json!({}));
    world.edit_job("j", json!({"spec": {"parallelism": 5}}));
    while world.reconcile_jobs(0) {}
    world.decide();
    set_active(&mut world, 0, false);
    assert_eq!(world.state("j"), "3 replaced, 5 inactive; 0 run, 0 wait; usage 0", "{}", world.story());
}

#[test]
fn a_slice_passes_its_own_admission_checks_while_the_job_runs() {
    let mut world = World::new(Setup { quota: 10, has_check: true, ..Setup::default() });
    world.submit(job("j", 3, 1));
    let answer = |world: &mut World, state| {
        assert!(world.answer_checks(state), "{}", world.story());
        world.settle();
        world.state("j")
    };
    answer(&mut world, CheckState::Ready);
    world.scale("j", 8);
    assert_eq!(world.state("j"), "3 admitted, 8 reserved; 3 run, 5 wait; usage 8");
    assert_eq!(answer(&mut world, CheckState::Retry), "3 admitted, 8 reserved; 3 run, 5 wait; usage 8");
    assert_eq!(answer(&mut world, CheckState::Ready), "3 replaced, 8 admitted; 8 run, 0 wait; usage 8");
    world.scale("j", 9);
    assert_eq!(answer(&mut world, CheckState::Rejected), "3 replaced, 8 admitted, 9 inactive; 8 run, 1 wait; usage 8");
    assert_eq!((world.peak, world.stops), (9, 0));
}

#[test]
fn pods_that_wait_for_a_slice_do_not_count_against_readiness() {
    let config = "waitForPodsReady: {timeout: 1m, recoveryTimeout: 1m, blockAdmission: true}";
    let mut world = outgrown(Setup { config, ..Setup::default() }, json!({}));
    world.wait(600);
    world.scale("j", 5);
    world.wait(600);
    assert_eq!((world.state("j").as_str(), world.stops), ("3 replaced, 5 admitted; 5 run, 0 wait; usage 5", 0));
}

#[test]
fn growing_renews_neither_the_time_limit_nor_the_minimum_run_time() {
    let mut world = World::with_quota(10);
    world.edit_queue(json!({"metadata": {"annotations": {annotation::MIN_RUN_TIME: "100s"}}}));
    world.submit(with(job("j", 3, 1), json!({"metadata": {"labels": {label::MAX_EXEC_TIME_SECONDS: "100"}}})));
    world.submit(job("k", 3, 1));
    world.wait(60);
    world.scale("j", 4);
    world.scale("k", 4);
    world.submit(job("high", 9, 2));
    assert_eq!(world.stops, 0);
    world.wait(35);
    assert_eq!(world.state("j"), "3 replaced, 4 inactive; 0 run, 0 wait; usage 9");
    assert_eq!(world.state("k"), "3 replaced, 4 pending; 0 run, 0 wait; usage 9");
}

#[test]
fn quota_for_pods_that_are_done_comes_back_only_by_a_new_slice() {
    let mut world = World::with_quota(20);
    world.submit(with(job("j", 20, 1), json!({"spec": {"completions": 20}})));
    let mut edit = |change| {
        world.edit_job("j", change);
        world.settle();
        let slice = world.open_slices("j")[0];
        (world.state("j"), slice.status.reclaimable_pods.first().map(|pods| pods.count))
    };
    assert_eq!(edit(json!({"status": {"succeeded": 15}})), ("20 admitted; 5 run, 0 wait; usage 5".into(), Some(15)));
    assert_eq!(edit(json!({"spec": {"parallelism": 10}})), ("10 admitted; 5 run, 0 wait; usage 5".into(), Some(5)));
    let grown = "8 replaced, 8 admitted; 8 run, 0 wait; usage 8";
    assert_eq!(edit(json!({"spec": {"parallelism": 8, "completions": 40}})), (grown.into(), None));
}

#[test]
fn indexes_that_a_smaller_job_no_longer_has_do_not_count_as_done() {
    let mut world = World::with_quota(20);
    world.submit(with(job("j", 8, 1), json!({"spec": {"completions": 8, "completionMode": "Indexed"}})));
    world.edit_job("j", json!({"status": {"succeeded": 3, "completedIndexes": "3-5", "failedIndexes": "7"}}));
    world.settle();
    world.edit_job("j", json!({"spec": {"parallelism": 4, "completions": 4}}));
    world.settle();
    assert_eq!((world.slices("j").len(), world.usage()), (1, 3));
}

#[test]
fn removing_the_scheduling_gate_gets_no_pod_past_the_admitted_count() {
    let mut world = World::with_quota(10);
    world.submit(job("j", 2, 1));
    world.scale("j", 3);
    world.scale("j", 12);
    world.remove_gates("j");
    // Nor does naming another slice, finished or waiting.
    for (position, pod) in world.live_pods("j").into_iter().cloned().collect::<Vec<_>>().into_iter().enumerate() {
        let name = world.slice_name("j", position % 3);
        let annotations = json!({annotation::WORKLOAD: name, annotation::WORKLOAD_SLICE_NAME: name});
        world.put_pod(with(pod, json!({"metadata": {"annotations": annotations}})));
    }
    world.settle();
    assert_eq!(world.state("j"), "2 replaced, 3 admitted, 12 pending; 3 run, 9 wait; usage 3");
}

/// A copy of the job's first slice that claims to replace it.
fn claim(world: &World, name: &str, pods: u32, change: Value) -> Value {
    let first = world.slice_name("j", 0);
    let mut copy = with(json!(world.workloads[&first]), json!({"status": null, "metadata": {"name": name}}));
    copy["metadata"]["annotations"][annotation::WORKLOAD_SLICE_REPLACEMENT_FOR] = json!(format!("team/{first}"));
    copy["spec"]["podSets"][0]["count"] = json!(pods);
    with(copy, change)
}

#[test]
fn a_forged_replacement_gets_nothing_of_another_jobs_quota() {
    let owner = json!([{"apiVersion": "example.com/v1", "kind": "Other", "name": "o", "uid": "o", "controller": true}]);
    let mut larger = template();
    larger["spec"]["containers"][0]["resources"]["requests"]["memory"] = json!("1Mi");
    let elsewhere =
        json!({annotation::WORKLOAD_SLICE_REPLACEMENT_FOR: "other/w", annotation::WORKLOAD_SLICE_NAME: null});
    for (change, expected) in [
        (json!({"metadata": {"ownerReferences": owner}}), "It cannot replace"),
        (json!({"metadata": {"ownerReferences": null, "labels": null}}), "It cannot replace"),
        (json!({"metadata": {"annotations": {annotation::WORKLOAD_SLICE_NAME: "own"}}}), "It cannot replace"),
        (json!({"metadata": {"annotations": {annotation::ELASTIC_JOB: null}}}), "It cannot replace"),
        (
            json!({"metadata": {"annotations": {annotation::WORKLOAD_SLICE_REPLACEMENT_FOR: "team/forged"}}}),
            "It cannot replace",
        ),
        (json!({"spec": {"podSets": [{"name": "main", "count": 9, "template": larger}]}}), "It cannot replace"),
        (json!({"metadata": {"annotations": elsewhere}}), "it needs 9 cpu"),
    ] {
        let mut world = World::with_quota(10);
        world.submit(job("j", 8, 1));
        world.create_workload(claim(&world, "forged", 9, change.clone()));
        // Queueing has to see through it without the job controller's help.
        for _ in 0..5 {
            world.seconds += 1;
            world.decide();
            while world.send_write(0) {}
        }
        assert!(world.message("forged").contains(expected), "{change}: {}", world.message("forged"));
        assert_eq!((describe(world.slices("j")[0]).as_str(), world.peak), ("8 admitted", 8), "{change}");
    }
}

#[test]
fn of_two_slices_that_replace_the_same_one_only_one_counts_on_its_quota() {
    let mut world = World::with_quota(10);
    world.submit(job("j", 8, 1));
    world.create_workload(claim(&world, "one", 9, json!({})));
    world.create_workload(claim(&world, "two", 9, json!({})));
    while world.decide() {
        world.send_write(0);
    }
    assert_eq!(
        (world.state("j").as_str(), world.peak),
        ("8 replaced, 9 admitted, 9 pending; 8 run, 0 wait; usage 9", 9)
    );
}

#[test]
fn a_job_keeps_its_flavor_or_does_not_grow() {
    let mut world = outgrown(Setup::default(), json!({}));
    let mut group = world.queue["spec"]["resourceGroups"][0].clone();
    let other = with(group["flavors"][0].clone(), json!({"name": "other"}));
    world.queueing.set_flavor(&"other".into(), Some(&read(&json!({}))));
    world.submit(job("full", 7, 1));
    for (flavors, expected) in
        [(json!([other, group["flavors"][0]]), "Waiting for quota"), (json!([other]), "other flavors")]
    {
        group["flavors"] = flavors;
        world.edit_queue(json!({"spec": {"resourceGroups": [group]}}));
        world.scale("j", 5);
        world.wait(60);
        let message = world.message(&world.slice_name("j", 1));
        assert!(message.contains(expected) && world.running("j").len() == 3, "{message}");
    }
}

#[test]
fn a_job_with_prebuilt_slices_follows_a_multikueue_manager() {
    let mut world = World::with_quota(10);
    let slice = |name: &str, pods: u32, replaces: Option<&str>| {
        let annotations = json!({
            annotation::ELASTIC_JOB: "true",
            annotation::WORKLOAD_SLICE_NAME: "first",
            annotation::WORKLOAD_SLICE_REPLACEMENT_FOR: replaces,
        });
        // The manager's next slice has the templates of its running job.
        let marks = replaces.map(|_| json!({annotation::WORKLOAD: "first", annotation::WORKLOAD_SLICE_NAME: "first"}));
        let sets = json!([{"name": "main", "count": pods, "template": with(template(), json!({"metadata": {"annotations": marks}}))}]);
        let spec = json!({"queueName": "main", "podSets": sets});
        with(
            json!({}),
            json!({"metadata": {"namespace": "team", "name": name, "annotations": annotations}, "spec": spec}),
        )
    };
    let named = |name: &str, pods: u32| json!({"metadata": {"annotations": {annotation::PREBUILT_WORKLOAD_NAME: name}}, "spec": {"parallelism": pods}});
    world.create_workload(slice("first", 6, None));
    world.submit(with(job("j", 6, 0), named("first", 6)));
    world.create_workload(slice("second", 8, Some("team/first")));
    world.settle();
    assert_eq!(world.state("j"), "6 replaced, 8 admitted; 6 run, 0 wait; usage 8");
    world.edit_job("j", named("second", 8));
    world.settle();
    assert_eq!((world.running("j").len(), world.peak, world.stops), (8, 8, 0));
    set_active(&mut world, 1, false);
    assert_eq!(world.state("j"), "6 replaced, 8 inactive; 0 run, 0 wait; usage 0");
}

#[test]
fn slices_are_read_in_the_order_in_which_they_replace_each_other() {
    let mut world = World::with_quota(10);
    world.submit(job("j", 3, 1));
    let to_read = |world: &World| {
        let slices: Vec<_> =
            world.slices("j").into_iter().rev().map(|it| JobWorkload::of(Arc::new(it.clone()))).collect();
        slices_to_read(&Vec::from_iter(&slices))
    };
    let foreseen = to_read(&world);
    world.scale("j", 12);
    let names = [0, 1].map(|position| Name::from(world.slice_name("j", position)));
    assert_eq!([foreseen, to_read(&world)], [names.to_vec(), names.to_vec()]);
}
