//! Stops, timeouts, checks, and writes that go wrong.

use super::api::kueue::{CheckState, whole_seconds};
use super::{QueueingFixture, job, json};

fn one_queue(config: &str) -> QueueingFixture {
    let mut fixture = QueueingFixture::with_config(config);
    fixture.queue("a", "f=4", json!({}));
    fixture
}

fn set_active(fixture: &mut QueueingFixture, name: &str, active: bool) {
    fixture.edit(name, |workload| workload.spec.active = active);
    fixture.settle();
}

#[test]
fn stop_policies_hold_and_drain() {
    for kind in ["ClusterQueue", "LocalQueue"] {
        let mut fixture = one_queue("");
        let stop = |fixture: &mut QueueingFixture, policy| {
            fixture.apply(kind, "a", json!({"spec": {"stopPolicy": policy}}));
            fixture.settle();
        };
        fixture.submit(job("old", "a", 1));
        stop(&mut fixture, "Hold");
        fixture.submit(job("new", "a", 1));
        assert_eq!(
            (fixture.running(), fixture.condition("new", "QuotaReserved")),
            (vec!["old"], "False Suspended".into())
        );
        stop(&mut fixture, "HoldAndDrain");
        assert_eq!(
            (fixture.condition("old", "Evicted"), fixture.usage("a")[0].as_str()),
            (format!("True {kind}Stopped"), "0")
        );
        assert_eq!(fixture.status("a").pending_workloads, if kind == "ClusterQueue" { 2 } else { 0 });
        stop(&mut fixture, "None");
        assert_eq!(
            (fixture.running(), fixture.condition("old", "Requeued")),
            (vec!["new", "old"], format!("True {kind}Restarted"))
        );
    }
}

#[test]
fn a_deactivated_workload_holds_quota_until_its_job_has_stopped() {
    let mut fixture = one_queue("");
    fixture.stops_jobs = false;
    fixture.submit(job("w", "a", 4));
    fixture.submit(job("next", "a", 4));
    set_active(&mut fixture, "w", false);
    assert_eq!((fixture.running().len(), fixture.condition("w", "Evicted")), (0, "True Deactivated".into()));
    fixture.stop("w");
    fixture.settle();
    fixture.finish("next");
    assert!(fixture.running().is_empty() && fixture.status("a").pending_workloads == 0);
    set_active(&mut fixture, "w", true);
    assert_eq!((fixture.running(), fixture.condition("w", "Requeued")), (vec!["w"], "True Reactivated".into()));
}

#[test]
fn pods_that_never_get_ready_back_off_and_then_give_up() {
    let mut fixture = one_queue("waitForPodsReady: {timeout: 5m, requeuingStrategy: {backoffLimitCount: 2}}");
    fixture.submit(job("w", "a", 4));
    for (count, pause) in [(1, 60), (2, 120)] {
        fixture.wait(299);
        assert_eq!(fixture.running(), ["w"]);
        fixture.wait(1);
        assert_eq!(fixture.condition("w", "Evicted"), "True PodsReadyTimeout");
        assert_eq!(fixture.workloads["w"].status.requeue_state.as_ref().unwrap().count, Some(count));
        fixture.wait(pause - 1);
        assert!(fixture.running().is_empty() && fixture.message("w").contains("rejoins the queue at"));
        fixture.wait(1);
        assert_eq!((fixture.running(), fixture.condition("w", "Requeued")), (vec!["w"], "True BackoffFinished".into()));
    }
    fixture.wait(300);
    let workload = &fixture.workloads["w"];
    assert_eq!(fixture.condition("w", "Evicted"), "True DeactivatedDueToRequeuingLimitExceeded");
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
        let mut fixture =
            one_queue(&format!("waitForPodsReady: {{timeout: 5m, requeuingStrategy: {{timestamp: {timestamp}}}}}"));
        for name in ["first", "second", "third"] {
            fixture.submit(job(name, "a", 4));
        }
        fixture.wait(400);
        fixture.finish("second");
        assert_eq!(fixture.running(), [next]);
    }
}

#[test]
fn lost_readiness_has_its_own_timeout() {
    for (recovery, evicted) in [("1m", "True PodsReadyTimeout"), ("0s", "")] {
        let mut fixture = one_queue(&format!("waitForPodsReady: {{timeout: 5m, recoveryTimeout: {recovery}}}"));
        fixture.submit(job("w", "a", 4));
        fixture.set_condition("w", "PodsReady", true, "Started");
        fixture.wait(1000);
        fixture.set_condition("w", "PodsReady", false, "WaitForRecovery");
        fixture.wait(59);
        assert_eq!(fixture.running(), ["w"]);
        fixture.wait(1);
        assert_eq!(fixture.condition("w", "Evicted"), evicted);
    }
}

#[test]
fn blocked_admission_starts_one_job_at_a_time() {
    let mut fixture = one_queue("waitForPodsReady: {timeout: 5m, blockAdmission: true}");
    fixture.queue("b", "f=4", json!({}));
    fixture.queue("c", "f=4", json!({"cohortName": null}));
    for name in ["a", "b", "c"] {
        fixture.add(job(name, name, 1));
    }
    for count in 1..=3 {
        fixture.settle();
        let running: Vec<String> = fixture.running().into_iter().map(String::from).collect();
        assert_eq!(running.len(), count);
        assert_eq!(
            ["a", "b", "c"]
                .iter()
                .filter(|name| fixture.condition(name, "QuotaReserved") == "False WaitingForPodsReady")
                .count(),
            3 - count
        );
        for name in &running {
            fixture.set_condition(name, "PodsReady", true, "Started");
        }
    }
}

#[test]
fn execution_time_adds_up_over_admissions() {
    let mut fixture = one_queue("");
    fixture.submit(job("w", "a", 4).with(json!({"spec": {"maximumExecutionTimeSeconds": 100}})));
    fixture.wait(60);
    set_active(&mut fixture, "w", false);
    fixture.wait(500);
    for allowance in [40, 100] {
        set_active(&mut fixture, "w", true);
        fixture.wait(allowance - 1);
        assert_eq!(fixture.running(), ["w"]);
        fixture.wait(1);
        assert_eq!(fixture.condition("w", "Evicted"), "True DeactivatedDueToMaximumExecutionTimeExceeded");
    }
}

#[test]
fn a_workload_that_nobody_reports_on_times_out_only_if_the_file_asks() {
    for (config, runs) in [("", true), ("waitForPodsReady: {timeout: 30m}", false)] {
        let mut fixture = one_queue(config);
        fixture.submit(job("w", "a", 4).with(json!({"metadata": {"ownerReferences": null}})));
        fixture.wait(30 * 60 + 1);
        assert_eq!(!fixture.running().is_empty(), runs, "{config}");
    }
}

#[test]
fn a_reservation_that_awaits_no_check_is_admitted_even_without_its_local_queue() {
    let mut fixture = one_queue("");
    fixture.submit(job("w", "a", 4));
    fixture.apply("LocalQueue", "a", json!(null));
    fixture.edit("w", |workload| workload.status.conditions.retain(|condition| condition.type_ != "Admitted"));
    fixture.settle();
    assert_eq!(fixture.running(), ["w"]);
}

#[test]
fn an_eviction_that_is_ended_by_its_conditions_alone_lets_the_workload_start_on_another_flavor() {
    for (flavors, expected) in [("f=4 g=4", Some("g")), ("f=4", None)] {
        let mut fixture = QueueingFixture::new();
        let fungibility = json!({"whenCanPreempt": "MayStopSearch"});
        fixture.queue(
            "a",
            flavors,
            json!({"preemption": {"withinClusterQueue": "LowerPriority"}, "flavorFungibility": fungibility}),
        );
        fixture.stops_jobs = false;
        fixture.submit(job("v", "a", 4));
        fixture.submit(job("w", "a", 4).priority(1));
        for kind in ["QuotaReserved", "Admitted"] {
            fixture.set_condition("v", kind, false, "Pending");
        }
        let stale = fixture.workloads["v"].clone();
        fixture.wait(1);
        let now = &fixture.workloads["v"];
        assert_eq!(
            (fixture.placed().get("v").copied(), now.status.admission.is_some()),
            (expected, expected.is_some())
        );
        assert_eq!(crate::api::validate::workload_update(now, &stale).to_string(), "");
    }
}

#[test]
fn a_workload_whose_admission_is_removed_starts_over() {
    let mut fixture = one_queue("waitForPodsReady: {timeout: 5m}");
    fixture.submit(job("w", "a", 4));
    fixture.wait(200);
    fixture.edit("w", |workload| workload.status.admission = None);
    fixture.wait(200);
    assert_eq!(fixture.running(), ["w"]);
    assert_eq!(fixture.workloads["w"].status.accumulated_past_execution_time_seconds, Some(200));
}

#[test]
fn finished_workloads_are_kept_for_the_configured_time() {
    let mut fixture = one_queue("objectRetentionPolicies: {workloads: {afterFinished: 1h}}");
    fixture.submit(job("w", "a", 4));
    fixture.finish("w");
    fixture.wait(3599);
    assert_eq!(fixture.workloads.len(), 1);
    fixture.wait(1);
    assert!(
        fixture.workloads.is_empty() && !fixture.queues.workloads.has_shapes() && fixture.queues.cache.usage.is_empty()
    );
}

#[test]
fn a_job_that_failed_to_start_keeps_its_workload() {
    let mut fixture = one_queue("objectRetentionPolicies: {workloads: {afterFinished: 0s}}");
    fixture.submit(job("w", "a", 4));
    fixture.set_condition("w", "Finished", true, "FailedToStart");
    fixture.wait(60);
    assert_eq!(fixture.workloads.len(), 1);
}

/// `everywhere` applies to both flavors, `on-spot` to the second.
fn with_checks() -> QueueingFixture {
    let mut fixture = QueueingFixture::new();
    let checks = json!([{"name": "everywhere"}, {"name": "on-spot", "onFlavors": ["spot"]}]);
    fixture.queue("a", "f=4 spot=4", json!({"admissionChecksStrategy": {"admissionChecks": checks}}));
    let active = super::api::kueue::new_condition("Active", true, "Active", "", fixture.now);
    for name in ["everywhere", "on-spot"] {
        fixture.apply(
            "AdmissionCheck",
            name,
            json!({"spec": {"controllerName": "x"}, "status": {"conditions": [active]}}),
        );
    }
    fixture
}

fn answer(fixture: &mut QueueingFixture, name: &str, check: usize, state: CheckState) {
    let now = whole_seconds(fixture.now);
    fixture.edit(name, |workload| {
        let check = &mut workload.status.admission_checks[check];
        (check.state, check.last_transition_time, check.requeue_after_seconds) = (state, now, Some(30));
    });
    fixture.settle();
}

#[test]
fn admission_waits_for_the_checks_of_the_assigned_flavor() {
    let mut fixture = with_checks();
    for name in ["on-f", "on-spot", "waiting"] {
        fixture.submit(job(name, "a", 4));
    }
    assert_eq!(
        ["on-f", "on-spot", "waiting"].map(|name| fixture.workloads[name].status.admission_checks.len()),
        [1, 2, 1]
    );
    assert!(fixture.message("on-spot").contains("Waiting for admission checks: everywhere, on-spot"));
    answer(&mut fixture, "on-f", 0, CheckState::Ready);
    answer(&mut fixture, "on-spot", 0, CheckState::Ready);
    let status = fixture.status("a");
    assert_eq!((fixture.running(), status.reserving_workloads, status.admitted_workloads), (vec!["on-f"], 2, 1));
    assert_eq!(json!(status.flavors_usage)[1]["resources"][0]["total"], "0");

    fixture.apply("ClusterQueue", "a", json!({"spec": {"stopPolicy": "Hold"}}));
    fixture.settle();
    assert_eq!(
        (fixture.running(), fixture.status("a").reserving_workloads),
        (vec!["on-f"], 1),
        "Hold cancels the reservation"
    );
}

#[test]
fn a_check_can_ask_for_a_retry_or_reject() {
    let mut fixture = with_checks();
    fixture.submit(job("w", "a", 4));
    answer(&mut fixture, "w", 0, CheckState::Retry);
    let check = &fixture.workloads["w"].status.admission_checks[0];
    assert_eq!((check.state, check.retry_count), (CheckState::Pending, Some(1)));
    fixture.wait(29);
    assert_eq!(
        (fixture.condition("w", "Evicted"), fixture.usage("a")[0].as_str()),
        ("True AdmissionCheck".into(), "0")
    );
    fixture.wait(1);
    assert_eq!(fixture.condition("w", "QuotaReserved"), "True QuotaReserved");
    answer(&mut fixture, "w", 0, CheckState::Rejected);
    assert_eq!(fixture.condition("w", "Evicted"), "True DeactivatedDueToAdmissionCheck");
    set_active(&mut fixture, "w", true);
    answer(&mut fixture, "w", 0, CheckState::Ready);
    assert_eq!(fixture.running(), ["w"]);
}

#[test]
fn a_check_of_one_flavor_counts_its_retries_over_all_reservations() {
    let mut fixture = with_checks();
    for name in ["on-f", "w"] {
        fixture.submit(job(name, "a", 4));
    }
    for count in [1, 2] {
        answer(&mut fixture, "w", 1, CheckState::Retry);
        fixture.wait(30);
        assert_eq!(fixture.workloads["w"].status.admission_checks[1].retry_count, Some(count));
    }
}

#[test]
fn only_a_fresh_deactivation_by_us_reads_as_one() {
    let mut fixture = with_checks();
    fixture.submit(job("w", "a", 4));
    answer(&mut fixture, "w", 0, CheckState::Rejected);
    fixture.apply("ClusterQueue", "a", json!({"spec": {"stopPolicy": "Hold"}}));
    set_active(&mut fixture, "w", true);
    set_active(&mut fixture, "w", false);
    assert_eq!(fixture.condition("w", "Evicted"), "True Deactivated");
    set_active(&mut fixture, "w", true);
    fixture.wait(3600);
    answer(&mut fixture, "w", 0, CheckState::Rejected);
    let evicted = fixture.workloads["w"].status.conditions.iter().find(|found| found.type_ == "Evicted").unwrap();
    assert_eq!(
        (evicted.reason.as_str(), evicted.last_transition_time.0),
        ("DeactivatedDueToAdmissionCheck", fixture.now)
    );
}

#[test]
fn an_admission_is_assumed_until_the_next_version_is_seen() {
    let mut fixture = one_queue("");
    fixture.add(job("first", "a", 4));
    let stale = fixture.queues.decide(fixture.now).writes.remove(0);
    fixture.submit(job("second", "a", 4));
    fixture.queues.set_workload(&fixture.workloads["first"], fixture.now);
    fixture.settle();
    assert_eq!(
        (fixture.running().len(), fixture.usage("a")[0].as_str()),
        (0, "4"),
        "a repeated version settles nothing"
    );
    fixture.edit("first", |workload| workload.spec.priority = Some(-1));
    assert!(!fixture.queues.is_current(&stale));
    fixture.settle();
    assert_eq!(fixture.running(), ["second"]);
}

#[test]
fn a_workload_that_cannot_be_written_makes_way_and_is_tried_again() {
    let mut fixture = one_queue("");
    fixture.add(job("refused", "a", 4));
    fixture.add(job("next", "a", 4));
    let write = fixture.queues.decide(fixture.now).writes.remove(0);
    fixture.queues.write_refused(&write, "denied by a policy".into(), fixture.now);
    fixture.settle();
    assert_eq!(fixture.running(), ["next"]);
    fixture.finish("next");
    fixture.wait(1);
    assert_eq!(fixture.running(), ["refused"]);
}

#[test]
fn an_unreadable_workload_keeps_its_quota_and_is_never_written() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f=4", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    fixture.submit(job("broken", "a", 3));
    let mut broken = fixture.workloads["broken"].clone();
    broken.metadata.resource_version = Some("later".into());
    let mut stored = json!(broken);
    stored["spec"]["priority"] = json!("high");
    fixture.queues.set_unreadable_workload(&broken.metadata, &stored, "spec.priority: not a number", fixture.now);
    fixture.submit(job("large", "a", 2).priority(5));
    fixture.submit(job("small", "a", 1).priority(5));
    assert_eq!((fixture.running(), fixture.usage("a")[0].as_str()), (vec!["broken", "small"], "4"));
}

#[test]
fn an_unreadable_queue_or_cohort_admits_nothing_and_stops_no_other() {
    let mut fixture = one_queue("");
    fixture.queue("b", "f=4", json!({"cohortName": "second"}));
    fixture.queue("c", "f=4", json!({"cohortName": "third"}));
    fixture.queues.set_unreadable_cluster_queue(&"a".into(), "spec: bad");
    fixture.queues.set_unreadable_cohort(&"second".into(), "spec: bad");
    for name in ["a", "b", "c"] {
        fixture.submit(job(name, name, 1));
    }
    assert_eq!(fixture.running(), ["c"]);
    assert!(fixture.message("b").contains("Cohort second: it cannot be read (spec: bad)"));
}
