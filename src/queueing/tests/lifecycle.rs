//! Stops, timeouts, checks, and writes that go wrong.

use super::api::kueue::{CheckState, whole_seconds};
use super::{World, job, json};

fn one_queue(config: &str) -> World {
    let mut world = World::with_config(config);
    world.queue("a", "f=4", json!({}));
    world
}

fn set_active(world: &mut World, name: &str, active: bool) {
    world.edit(name, |workload| workload.spec.active = active);
    world.settle();
}

#[test]
fn stop_policies_hold_and_drain() {
    for kind in ["ClusterQueue", "LocalQueue"] {
        let mut world = one_queue("");
        let stop = |world: &mut World, policy| {
            world.apply(kind, "a", json!({"spec": {"stopPolicy": policy}}));
            world.settle();
        };
        world.submit(job("old", "a", 1));
        stop(&mut world, "Hold");
        world.submit(job("new", "a", 1));
        assert_eq!(
            (world.running(), world.condition("new", "QuotaReserved")),
            (vec!["old"], "False Inadmissible".into())
        );
        stop(&mut world, "HoldAndDrain");
        assert_eq!(
            (world.condition("old", "Evicted"), world.usage("a")[0].as_str()),
            (format!("True {kind}Stopped"), "0")
        );
        assert_eq!(world.status("a").pending_workloads, if kind == "ClusterQueue" { 2 } else { 0 });
        stop(&mut world, "None");
        assert_eq!(
            (world.running(), world.condition("old", "Requeued")),
            (vec!["new", "old"], format!("True {kind}Restarted"))
        );
    }
}

#[test]
fn a_deactivated_workload_holds_quota_until_its_job_has_stopped() {
    let mut world = one_queue("");
    world.stops_jobs = false;
    world.submit(job("w", "a", 4));
    world.submit(job("next", "a", 4));
    set_active(&mut world, "w", false);
    assert_eq!((world.running().len(), world.condition("w", "Evicted")), (0, "True Deactivated".into()));
    world.stop("w");
    world.settle();
    world.finish("next");
    assert!(world.running().is_empty() && world.status("a").pending_workloads == 0);
    set_active(&mut world, "w", true);
    assert_eq!((world.running(), world.condition("w", "Requeued")), (vec!["w"], "True Reactivated".into()));
}

#[test]
fn pods_that_never_get_ready_back_off_and_then_give_up() {
    let mut world = one_queue("waitForPodsReady: {timeout: 5m, requeuingStrategy: {backoffLimitCount: 2}}");
    world.submit(job("w", "a", 4));
    for (count, pause) in [(1, 60), (2, 120)] {
        world.wait(299);
        assert_eq!(world.running(), ["w"]);
        world.wait(1);
        assert_eq!(world.condition("w", "Evicted"), "True PodsReadyTimeout");
        assert_eq!(world.workloads["w"].status.requeue_state.as_ref().unwrap().count, Some(count));
        world.wait(pause - 1);
        assert!(world.running().is_empty() && world.message("w").contains("rejoins the queue at"));
        world.wait(1);
        assert_eq!((world.running(), world.condition("w", "Requeued")), (vec!["w"], "True BackoffFinished".into()));
    }
    world.wait(300);
    let workload = &world.workloads["w"];
    assert_eq!(world.condition("w", "Evicted"), "True DeactivatedDueToRequeuingLimitExceeded");
    assert!(!workload.spec.active && workload.status.requeue_state.is_none());
    let evictions = json!([
        {"reason": "PodsReadyTimeout", "underlyingCause": "WaitForStart", "count": 2},
        {"reason": "Deactivated", "underlyingCause": "RequeuingLimitExceeded", "count": 1},
    ]);
    assert_eq!(json!(workload.status.scheduling_stats)["evictions"], evictions);
}

#[test]
fn a_timed_out_workload_requeues_by_the_configured_timestamp() {
    for (timestamp, next) in [("Eviction", "third"), ("Creation", "first")] {
        let mut world =
            one_queue(&format!("waitForPodsReady: {{timeout: 5m, requeuingStrategy: {{timestamp: {timestamp}}}}}"));
        ["first", "second", "third"].into_iter().for_each(|name| world.submit(job(name, "a", 4)));
        world.wait(400);
        world.finish("second");
        assert_eq!(world.running(), [next]);
    }
}

#[test]
fn lost_readiness_has_its_own_timeout() {
    for (recovery, evicted) in [("1m", "True PodsReadyTimeout"), ("0s", "")] {
        let mut world = one_queue(&format!("waitForPodsReady: {{timeout: 5m, recoveryTimeout: {recovery}}}"));
        world.submit(job("w", "a", 4));
        world.set_condition("w", "PodsReady", true, "Started");
        world.wait(1000);
        world.set_condition("w", "PodsReady", false, "WaitForRecovery");
        world.wait(59);
        assert_eq!(world.running(), ["w"]);
        world.wait(1);
        assert_eq!(world.condition("w", "Evicted"), evicted);
    }
}

#[test]
fn blocked_admission_starts_one_job_at_a_time() {
    let mut world = one_queue("waitForPodsReady: {timeout: 5m, blockAdmission: true}");
    world.queue("b", "f=4", json!({}));
    world.queue("c", "f=4", json!({"cohortName": null}));
    ["a", "b", "c"].into_iter().for_each(|name| world.add(job(name, name, 1)));
    for count in 1..=3 {
        world.settle();
        let running: Vec<String> = world.running().into_iter().map(String::from).collect();
        assert_eq!(running.len(), count);
        assert_eq!(
            ["a", "b", "c"].iter().filter(|it| world.condition(it, "QuotaReserved") == "False Waiting").count(),
            3 - count
        );
        running.iter().for_each(|name| world.set_condition(name, "PodsReady", true, "Started"));
    }
}

#[test]
fn execution_time_adds_up_over_admissions() {
    let mut world = one_queue("");
    world.submit(job("w", "a", 4).with(json!({"spec": {"maximumExecutionTimeSeconds": 100}})));
    world.wait(60);
    set_active(&mut world, "w", false);
    world.wait(500);
    for allowance in [40, 100] {
        set_active(&mut world, "w", true);
        world.wait(allowance - 1);
        assert_eq!(world.running(), ["w"]);
        world.wait(1);
        assert_eq!(world.condition("w", "Evicted"), "True DeactivatedDueToMaximumExecutionTimeExceeded");
    }
}

#[test]
fn a_workload_that_nobody_reports_on_times_out_only_if_the_file_asks() {
    for (config, runs) in [("", true), ("waitForPodsReady: {timeout: 30m}", false)] {
        let mut world = one_queue(config);
        world.submit(job("w", "a", 4).with(json!({"metadata": {"ownerReferences": null}})));
        world.wait(30 * 60 + 1);
        assert_eq!(!world.running().is_empty(), runs, "{config}");
    }
}

#[test]
fn a_workload_whose_admission_is_removed_starts_over() {
    let mut world = one_queue("waitForPodsReady: {timeout: 5m}");
    world.submit(job("w", "a", 4));
    world.wait(200);
    world.edit("w", |workload| workload.status.admission = None);
    world.wait(200);
    assert_eq!(world.running(), ["w"]);
    assert_eq!(world.workloads["w"].status.accumulated_past_execution_time_seconds, Some(200));
}

#[test]
fn finished_workloads_are_kept_for_the_configured_time() {
    let mut world = one_queue("objectRetentionPolicies: {workloads: {afterFinished: 1h}}");
    world.submit(job("w", "a", 4));
    world.finish("w");
    world.wait(3599);
    assert_eq!(world.workloads.len(), 1);
    world.wait(1);
    assert!(world.workloads.is_empty() && world.queues.shapes.is_empty() && world.queues.books.queues.is_empty());
}

#[test]
fn a_job_that_failed_to_start_keeps_its_workload() {
    let mut world = one_queue("objectRetentionPolicies: {workloads: {afterFinished: 0s}}");
    world.submit(job("w", "a", 4));
    world.set_condition("w", "Finished", true, "FailedToStart");
    world.wait(60);
    assert_eq!(world.workloads.len(), 1);
}

/// `everywhere` applies to both flavors, `on-spot` to the second.
fn with_checks() -> World {
    let mut world = World::new();
    let checks = json!([{"name": "everywhere"}, {"name": "on-spot", "onFlavors": ["spot"]}]);
    world.queue("a", "f=4 spot=4", json!({"admissionChecksStrategy": {"admissionChecks": checks}}));
    let active = super::api::kueue::new_condition("Active", true, "Active", "", world.now);
    for name in ["everywhere", "on-spot"] {
        world.apply(
            "AdmissionCheck",
            name,
            json!({"spec": {"controllerName": "x"}, "status": {"conditions": [active]}}),
        );
    }
    world
}

fn answer(world: &mut World, name: &str, check: usize, state: CheckState) {
    let now = whole_seconds(world.now);
    world.edit(name, |workload| {
        let check = &mut workload.status.admission_checks[check];
        (check.state, check.last_transition_time, check.requeue_after_seconds) = (state, now, Some(30));
    });
    world.settle();
}

#[test]
fn admission_waits_for_the_checks_of_the_assigned_flavor() {
    let mut world = with_checks();
    ["on-f", "on-spot", "waiting"].into_iter().for_each(|name| world.submit(job(name, "a", 4)));
    assert_eq!(
        ["on-f", "on-spot", "waiting"].map(|name| world.workloads[name].status.admission_checks.len()),
        [1, 2, 1]
    );
    assert!(world.message("on-spot").contains("Waiting for admission checks: everywhere, on-spot"));
    answer(&mut world, "on-f", 0, CheckState::Ready);
    answer(&mut world, "on-spot", 0, CheckState::Ready);
    let status = world.status("a");
    assert_eq!((world.running(), status.reserving_workloads, status.admitted_workloads), (vec!["on-f"], 2, 1));
    assert_eq!(json!(status.flavors_usage)[1]["resources"][0]["total"], "0");

    world.apply("ClusterQueue", "a", json!({"spec": {"stopPolicy": "Hold"}}));
    world.settle();
    assert_eq!(
        (world.running(), world.status("a").reserving_workloads),
        (vec!["on-f"], 1),
        "Hold cancels the reservation"
    );
}

#[test]
fn a_check_can_ask_for_a_retry_or_reject() {
    let mut world = with_checks();
    world.submit(job("w", "a", 4));
    answer(&mut world, "w", 0, CheckState::Retry);
    let check = &world.workloads["w"].status.admission_checks[0];
    assert_eq!((check.state, check.retry_count), (CheckState::Pending, Some(1)));
    world.wait(29);
    assert_eq!((world.condition("w", "Evicted"), world.usage("a")[0].as_str()), ("True AdmissionCheck".into(), "0"));
    world.wait(1);
    assert_eq!(world.condition("w", "QuotaReserved"), "True QuotaReserved");
    answer(&mut world, "w", 0, CheckState::Rejected);
    assert_eq!(world.condition("w", "Evicted"), "True DeactivatedDueToAdmissionCheck");
    set_active(&mut world, "w", true);
    answer(&mut world, "w", 0, CheckState::Ready);
    assert_eq!(world.running(), ["w"]);
}

#[test]
fn a_check_of_one_flavor_counts_its_retries_over_all_reservations() {
    let mut world = with_checks();
    ["on-f", "w"].into_iter().for_each(|name| world.submit(job(name, "a", 4)));
    for count in [1, 2] {
        answer(&mut world, "w", 1, CheckState::Retry);
        world.wait(30);
        assert_eq!(world.workloads["w"].status.admission_checks[1].retry_count, Some(count));
    }
}

#[test]
fn only_a_fresh_deactivation_by_us_reads_as_one() {
    let mut world = with_checks();
    world.submit(job("w", "a", 4));
    answer(&mut world, "w", 0, CheckState::Rejected);
    world.apply("ClusterQueue", "a", json!({"spec": {"stopPolicy": "Hold"}}));
    set_active(&mut world, "w", true);
    set_active(&mut world, "w", false);
    assert_eq!(world.condition("w", "Evicted"), "True Deactivated");
    set_active(&mut world, "w", true);
    world.wait(3600);
    answer(&mut world, "w", 0, CheckState::Rejected);
    let evicted = world.workloads["w"].status.conditions.iter().find(|it| it.type_ == "Evicted").unwrap();
    assert_eq!(
        (evicted.reason.as_str(), evicted.last_transition_time.0),
        ("DeactivatedDueToAdmissionCheck", world.now)
    );
}

#[test]
fn an_admission_is_assumed_until_the_next_version_is_seen() {
    let mut world = one_queue("");
    world.add(job("first", "a", 4));
    let stale = world.queues.decide(world.now).writes.remove(0);
    world.submit(job("second", "a", 4));
    world.queues.set_workload(&world.workloads["first"], world.now);
    world.settle();
    assert_eq!((world.running().len(), world.usage("a")[0].as_str()), (0, "4"), "a repeated version settles nothing");
    world.edit("first", |workload| workload.spec.priority = Some(-1));
    assert!(!world.queues.is_current(&stale));
    world.settle();
    assert_eq!(world.running(), ["second"]);
}

#[test]
fn a_workload_that_cannot_be_written_makes_way_and_is_tried_again() {
    let mut world = one_queue("");
    world.add(job("refused", "a", 4));
    world.add(job("next", "a", 4));
    let write = world.queues.decide(world.now).writes.remove(0);
    world.queues.write_refused(&write, "denied by a policy".into(), world.now);
    world.settle();
    assert_eq!(world.running(), ["next"]);
    world.finish("next");
    world.wait(1);
    assert_eq!(world.running(), ["refused"]);
}

#[test]
fn an_unreadable_workload_keeps_its_quota_and_is_never_written() {
    let mut world = World::new();
    world.queue("a", "f=4", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    world.submit(job("broken", "a", 3));
    let mut broken = world.workloads["broken"].clone();
    broken.metadata.resource_version = Some("later".into());
    let mut stored = json!(broken);
    stored["spec"]["priority"] = json!("high");
    world.queues.set_unreadable_workload(&broken.metadata, &stored, "spec.priority: not a number", world.now);
    world.submit(job("large", "a", 2).priority(5));
    world.submit(job("small", "a", 1).priority(5));
    assert_eq!((world.running(), world.usage("a")[0].as_str()), (vec!["broken", "small"], "4"));
}

#[test]
fn an_unreadable_queue_or_cohort_admits_nothing_and_stops_no_other() {
    let mut world = one_queue("");
    world.queue("b", "f=4", json!({"cohortName": "second"}));
    world.queue("c", "f=4", json!({"cohortName": "third"}));
    world.queues.set_unreadable_cluster_queue(&"a".into(), "spec: bad");
    world.queues.set_unreadable_cohort(&"second".into(), "spec: bad");
    ["a", "b", "c"].into_iter().for_each(|name| world.submit(job(name, name, 1)));
    assert_eq!(world.running(), ["c"]);
    assert!(world.message("b").contains("Cohort second: it cannot be read (spec: bad)"));
}
