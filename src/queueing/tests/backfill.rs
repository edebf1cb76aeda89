//! Backfill and start times, case by case.

use serde_json::Value;

use super::api::kueue::{CheckState, condition};
use super::fixture::Job;
use super::model::NamespacedName;
use super::model::start::{StartCaveat, StartTimes};
use super::queueing::{PastRun, StartForecast};
use super::topology::{Racks, gang};
use super::{QueueingFixture, job, json};

/// Between the end of the last job in the way and a latest start.
const MARGIN: i64 = 10;

impl Job {
    /// Its pods stop at once.
    pub(super) fn for_seconds(self, limit: u32) -> Self {
        self.with(json!({"spec": {"maximumExecutionTimeSeconds": limit}}))
            .pod(json!({"terminationGracePeriodSeconds": 0}))
    }

    fn by(self, user: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {"berth.dev/submitter": user}}}))
    }
}

impl QueueingFixture {
    pub(super) fn turn_on_backfill(&mut self, queue: &str) {
        self.apply("QueuePolicy", queue, json!({"metadata": {"name": queue}, "spec": {"backfill": true}}));
    }

    pub(super) fn start_of(&self, name: &str) -> StartTimes {
        let key = NamespacedName { namespace: "team".into(), name: name.into() };
        self.queues.start_of(&key, &mut StartForecast::default(), self.now)
    }

    /// The likely and the latest start, in seconds since the fixture began.
    fn starts(&self, name: &str) -> (Option<i64>, Option<i64>) {
        let (start, began) = (self.start_of(name), Self::new().now.as_second());
        (start.likely.map(|it| it.as_second() - began), start.latest.map(|it| it.as_second() - began))
    }

    fn past_run(&mut self, user: &str, limit: i64, seconds: i64) {
        self.queues.learn_run_time(PastRun {
            workload_uid: format!("{user}-{limit}-{seconds}").into(),
            namespace: "team".into(),
            user: user.into(),
            queue: "a".into(),
            limit_seconds: Some(limit),
            pods: 1,
            run_seconds: seconds,
            ended: self.now,
        });
    }
}

fn backfilling(flavors: &str, more: Value) -> QueueingFixture {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", flavors, more);
    fixture.turn_on_backfill("a");
    fixture
}

/// 6 of 10 CPUs are taken until second 1001, and `big` waits for 8.
fn with_big_waiting(more: Value) -> QueueingFixture {
    let mut fixture = backfilling("f=10", more);
    fixture.submit(job("old", "a", 6).for_seconds(1000));
    fixture.submit(job("big", "a", 8).for_seconds(500));
    fixture
}

#[test]
fn a_job_goes_ahead_only_if_it_ends_in_time_or_fits_beside_the_first() {
    let grace = |seconds: u32| json!({"terminationGracePeriodSeconds": seconds});
    let used = json!({"status": {"accumulatedPastExecutionTimeSeconds": 4500}});
    for strategy in ["StrictFIFO", "BestEffortFIFO"] {
        let cases = [
            ("ends just in time", job("w", "a", 4).for_seconds(998), true),
            ("ends a second late", job("w", "a", 4).for_seconds(999), false),
            ("stops too slowly", job("w", "a", 4).for_seconds(990).pod(grace(9)), false),
            (
                "has the default grace period",
                job("w", "a", 4).for_seconds(990).pod(json!({"terminationGracePeriodSeconds": null})),
                false,
            ),
            ("has used most of its limit", job("w", "a", 4).for_seconds(5000).with(used.clone()), true),
            ("has no limit", job("w", "a", 3), false),
            ("has no limit, and fits beside it", job("w", "a", 2), true),
        ];
        for (case, candidate, goes_ahead) in cases {
            let mut fixture = with_big_waiting(json!({"queueingStrategy": strategy}));
            fixture.submit(candidate);
            assert_eq!(fixture.running().contains(&"w"), goes_ahead, "{strategy}: {case}");
            assert!(goes_ahead || fixture.message("w").contains("would delay the reserved start"), "{case}");
            assert_eq!(fixture.starts("big"), (Some(1001), Some(1001 + MARGIN)), "{strategy}: {case}");
            fixture.wait(998);
            assert!(fixture.running().contains(&"big"), "{strategy}: {case}");
            assert_eq!(fixture.condition("big", condition::START_RESERVED), "");
        }
    }
}

#[test]
fn a_start_that_moves_up_costs_no_write_and_a_restart_keeps_the_first_in_line() {
    let mut fixture = backfilling("f=10", json!({}));
    fixture.past_run("x", 9000, 8000);
    fixture.submit(job("long", "a", 3).for_seconds(2000));
    fixture.submit(job("short", "a", 6).for_seconds(1000));
    fixture.submit(job("big", "a", 10).for_seconds(5000));
    fixture.submit(job("quick", "a", 10).for_seconds(5));
    assert_eq!(fixture.starts("big").1, Some(2001 + MARGIN));
    let mark = |fixture: &QueueingFixture| fixture.workloads["big"].status.conditions.clone();
    let before = mark(&fixture);
    fixture.finish("long");
    assert_eq!((fixture.starts("big").1, mark(&fixture)), (Some(1002 + MARGIN), before));

    let mut restarted = fixture.restarted();
    restarted.past_run("x", 9000, 8000);
    restarted.settle();
    assert_eq!((restarted.start_of("big"), restarted.writes), (fixture.start_of("big"), 0));
    restarted.finish("short");
    assert_eq!(restarted.running(), ["big"]);
    assert_eq!(restarted.queues.take_start_outcomes()[0].kept_latest, Some(true));
}

#[test]
fn a_short_job_gets_the_next_reserved_start_unless_an_older_one_is_overdue() {
    // How many past runs there are, of up to 500 s, and how long the two wait.
    for (runs, wait, next) in [(10, 100, "slow"), (64, 100, "quick"), (64, 600, "slow")] {
        let mut fixture = backfilling("f=10", json!({}));
        (0..runs).for_each(|run| fixture.past_run("x", 9000, 500 - run));
        for (name, limit) in [("old", 1000), ("big", 1000), ("slow", 5000), ("quick", 50)] {
            fixture.submit(job(name, "a", 10).for_seconds(limit).by(name));
        }
        fixture.wait(wait);
        fixture.delete("old");
        fixture.settle();
        fixture.finish("big");
        assert_eq!(fixture.running(), [next], "{runs} {wait}");
    }
}

#[test]
fn past_runs_choose_among_the_jobs_that_may_go_ahead_and_move_only_the_likely_start() {
    let mut fixture = backfilling("f=10", json!({}));
    fixture.past_run("ann", 1000, 300);
    fixture.past_run("bob", 600, 10);
    fixture.past_run("bob", 5000, 10);
    fixture.submit(job("old", "a", 6).for_seconds(1000).by("ann"));
    fixture.submit(job("big", "a", 10).for_seconds(500));
    assert_eq!(fixture.starts("big"), (Some(301), Some(1001 + MARGIN)));
    fixture.add(job("risky", "a", 4).for_seconds(5000).by("bob"));
    fixture.add(job("unknown", "a", 4).for_seconds(200));
    fixture.submit(job("quick", "a", 4).for_seconds(600).by("bob"));
    assert_eq!(fixture.running(), ["old", "quick"]);
    fixture.wait(400);
    assert_eq!(fixture.starts("big"), (Some(1001), Some(1001 + MARGIN)));
}

#[test]
fn a_job_that_can_never_fit_or_waits_for_an_endless_one_leaves_the_start_to_the_next() {
    let mut fixture = backfilling("f=10", json!({}));
    fixture.submit(job("service", "a", 2));
    fixture.submit(job("old", "a", 5).for_seconds(1000));
    fixture.submit(job("huge", "a", 11).for_seconds(10));
    fixture.submit(job("all", "a", 10).for_seconds(10));
    assert_eq!((fixture.starts("huge"), fixture.starts("all")), ((None, None), (None, None)));
    assert!(fixture.start_of("all").could_move.contains(&StartCaveat::NoTimeLimit));
    fixture.submit(job("endless", "a", 1));
    fixture.submit(job("limited", "a", 1).for_seconds(2000));
    assert_eq!(fixture.running(), ["limited", "old", "service"]);
    fixture.delete("endless");
    fixture.submit(job("big", "a", 7).for_seconds(10));
    assert_eq!(fixture.starts("big").1, Some(1002 + MARGIN));
}

#[test]
fn the_starvation_guard_stops_all_jobs_for_one_that_has_no_start() {
    let mut fixture = backfilling("f=10", json!({}));
    fixture.apply("QueuePolicy", "a", json!({"spec": {"starvationGuard": "100s"}}));
    fixture.submit(job("service", "a", 2));
    fixture.submit(job("all", "a", 10).for_seconds(10));
    fixture.submit(job("early", "a", 1).for_seconds(500));
    fixture.wait(100);
    fixture.submit(job("late", "a", 1).for_seconds(5));
    assert_eq!(fixture.running(), ["early", "service"]);
}

#[test]
fn a_higher_priority_takes_the_start_and_the_published_one_is_withdrawn() {
    let mut fixture = with_big_waiting(json!({}));
    let published = |fixture: &QueueingFixture| {
        let mark = fixture.workloads["big"].status.conditions.iter().find(|it| it.type_ == condition::START_RESERVED);
        StartTimes::from_message(&mark.unwrap().message).latest
    };
    assert_eq!(published(&fixture), fixture.start_of("big").latest);
    fixture.submit(job("urgent", "a", 9).for_seconds(100).priority(1));
    assert_eq!((fixture.starts("urgent").1, fixture.starts("big")), (Some(1001 + MARGIN), (Some(1101), None)));
    assert_eq!(published(&fixture), None);
}

#[test]
fn a_displaced_job_does_not_break_a_promise_that_was_made_since() {
    let mut fixture = with_big_waiting(json!({}));
    fixture.submit(job("service", "a", 3).priority(1));
    assert_eq!(fixture.condition("big", condition::START_RESERVED), "True Displaced");
    fixture.submit(job("next", "a", 7).for_seconds(100));
    fixture.finish("service");
    assert_eq!((fixture.starts("next").1, fixture.starts("big")), (Some(1001 + MARGIN), (Some(1101), None)));
    fixture.wait(1000);
    assert_eq!((fixture.running(), fixture.starts("big").1), (vec!["next"], Some(1101 + MARGIN)));
}

#[test]
fn a_strict_head_has_no_bound_while_an_older_job_is_gated() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f=10", json!({"queueingStrategy": "StrictFIFO"}));
    fixture.submit(job("old", "a", 10).for_seconds(1000));
    let gate = json!({"metadata": {"annotations": {"kueue.x-k8s.io/admission-gated-by": "example.com/gate"}}});
    fixture.submit(job("gated", "a", 10).for_seconds(1000).with(gate));
    fixture.submit(job("head", "a", 10).for_seconds(1000));
    assert_eq!(fixture.starts("head"), (Some(1001), None));
}

#[test]
fn a_start_counts_on_preemption_and_on_the_minimum_run_time() {
    let mut fixture = backfilling("f=10", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    fixture.apply("QueuePolicy", "a", json!({"spec": {"minRunTime": "300s"}}));
    fixture.submit(job("low", "a", 4).pod(json!({"terminationGracePeriodSeconds": 20})));
    fixture.submit(job("peer", "a", 4).for_seconds(100).priority(1));
    fixture.submit(job("big", "a", 10).for_seconds(100).priority(1));
    assert_eq!(fixture.starts("big"), (Some(301), Some(301 + 20 + 2 * MARGIN)));
    fixture.submit(job("long", "a", 2).for_seconds(400).priority(1));
    fixture.submit(job("short", "a", 2).for_seconds(200).priority(1));
    assert_eq!(fixture.running(), ["low", "peer", "short"]);
    fixture.wait(296);
    assert_eq!(fixture.running(), ["big"]);
}

#[test]
fn the_start_is_reserved_in_the_flavor_that_frees_first() {
    let mut fixture = backfilling("f=10 g=10", json!({}));
    fixture.submit(job("in-f", "a", 6).for_seconds(2000));
    fixture.submit(job("in-g", "a", 6).for_seconds(1000));
    fixture.submit(job("big", "a", 10).for_seconds(100));
    fixture.submit(job("first", "a", 4));
    fixture.submit(job("second", "a", 4));
    assert_eq!(fixture.placed(), [("first", "f"), ("in-f", "f"), ("in-g", "g")].into());
    assert_eq!(fixture.starts("big").1, Some(1002 + MARGIN));
}

#[test]
fn a_borrower_cannot_delay_a_start_within_nominal_quota_and_a_start_that_borrows_has_no_bound() {
    let mut fixture = with_big_waiting(json!({}));
    fixture.queue("b", "f=0", json!({}));
    fixture.submit(job("long", "b", 4).for_seconds(2000));
    fixture.submit(job("short", "b", 4).for_seconds(500));
    assert_eq!((fixture.running(), fixture.starts("big").1), (vec!["old", "short"], Some(1001 + MARGIN)));

    let mut fixture = backfilling("f=4", json!({}));
    fixture.queue("b", "f=6", json!({}));
    fixture.queue("c", "f=0", json!({}));
    fixture.submit(job("old", "a", 4).for_seconds(1000));
    fixture.submit(job("big", "a", 10).for_seconds(100));
    assert_eq!(fixture.starts("big"), (Some(1001), None));
    assert!(fixture.start_of("big").could_move.contains(&StartCaveat::OtherQueues));
    fixture.submit(job("borrower", "c", 1).for_seconds(3000));
    fixture.submit(job("lender", "b", 1).for_seconds(2000));
    assert_eq!((fixture.running(), fixture.starts("big")), (vec!["lender", "old"], (Some(2004), None)));
}

#[test]
fn a_start_counts_on_reclaiming_lent_quota() {
    let mut fixture = backfilling("f=10", json!({"preemption": {"reclaimWithinCohort": "Any"}}));
    fixture.queue("b", "f=0", json!({}));
    fixture.submit(job("old", "a", 6).for_seconds(1000));
    fixture.submit(job("borrower", "b", 4).pod(json!({"terminationGracePeriodSeconds": 0})));
    fixture.submit(job("big", "a", 10).for_seconds(100));
    assert_eq!(fixture.starts("big").1, Some(1001 + 2 * MARGIN));
    fixture.wait(998);
    assert_eq!(fixture.running(), ["big"]);
}

#[test]
fn a_users_short_job_does_not_use_up_the_cap_that_their_first_job_needs() {
    let mut fixture = backfilling("f=10", json!({}));
    fixture.apply("QueuePolicy", "a", json!({"spec": {"perUser": {"maxRunning": {"cpu": 9}}}}));
    fixture.submit(job("old", "a", 6).for_seconds(1000).by("ann"));
    fixture.submit(job("big", "a", 8).for_seconds(100).by("bob"));
    for (name, cpus, user) in [("two", 2, "bob"), ("one", 1, "bob"), ("other", 2, "ann")] {
        fixture.submit(job(name, "a", cpus).for_seconds(100).by(user));
    }
    assert_eq!((fixture.running(), fixture.starts("big").1), (vec!["old", "one", "other"], Some(1001 + MARGIN)));
}

#[test]
fn admission_checks_take_any_time() {
    let mut fixture = backfilling("f=10", json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "c"}]}}));
    let active =
        json!({"type": "Active", "status": "True", "reason": "R", "message": "", "lastTransitionTime": fixture.now});
    fixture.apply("AdmissionCheck", "c", json!({"spec": {"controllerName": "x"}, "status": {"conditions": [active]}}));
    fixture.submit(job("old", "a", 6).for_seconds(1000));
    fixture.edit("old", |workload| workload.status.admission_checks[0].state = CheckState::Ready);
    fixture.settle();
    fixture.submit(job("big", "a", 8).for_seconds(100));
    fixture.submit(job("short", "a", 4).for_seconds(10));
    assert!(fixture.workloads["short"].status.admission.is_none());
    assert_eq!(fixture.starts("big"), (Some(1001), None));
}

#[test]
fn a_start_is_planned_around_a_reservation() {
    let mut fixture = backfilling("f=10", json!({}));
    let spec = json!({"start": "2030-01-01T00:20:00Z", "duration": "10m", "clusterQueue": "a", "flavor": "f", "resources": {"cpu": 5}});
    fixture.apply("Reservation", "r", json!({"metadata": {"name": "r"}, "spec": spec}));
    fixture.submit(job("old", "a", 6).for_seconds(1000));
    fixture.submit(job("big", "a", 8).for_seconds(500));
    fixture.submit(job("gap", "a", 4).for_seconds(1700));
    assert_eq!((fixture.running(), fixture.starts("big")), (vec!["gap", "old"], (Some(1800), None)));
    assert!(fixture.start_of("big").could_move.contains(&StartCaveat::Reservation));
    fixture.wait(1797);
    assert_eq!(fixture.running(), ["big"]);
}

#[test]
fn a_gang_keeps_the_rack_that_frees_first() {
    let mut racks = Racks::new("a1 a2 b1 b2", json!({}));
    racks.fixture.turn_on_backfill("a");
    assert_eq!(racks.submit(gang("in-a", 1, 8).for_seconds(1000)), "a1=1");
    assert_eq!(racks.submit(gang("in-b", 2, 5).for_seconds(5000)), "b1=1 b2=1");
    assert_eq!(racks.submit(gang("big", 2, 8).for_seconds(100)), "");
    assert_eq!(racks.fixture.starts("big"), (Some(1001), Some(1001 + MARGIN)));
    assert_eq!(racks.submit(gang("long", 1, 8).for_seconds(2000)), "");
    assert!(racks.fixture.message("long").contains("would delay the reserved start"));
    assert_eq!(racks.submit(gang("beside", 1, 3).for_seconds(2000)), "b1=1");
    assert_eq!(racks.submit(gang("short", 1, 8).for_seconds(500)), "a2=1");
    racks.wait(985);
    assert_eq!(racks.assignment("big"), "a1=1 a2=1");
}

#[test]
fn a_gang_that_has_quota_but_no_room_is_not_expected_before_there_is_room() {
    let mut racks = Racks::new("a1 a2", json!({}));
    for (name, pods, limit) in [("old", 2, 1000), ("first", 2, 100), ("second", 2, 100)] {
        racks.submit(gang(name, pods, 8).for_seconds(limit));
    }
    assert_eq!(["first", "second"].map(|name| racks.fixture.starts(name)), [(Some(1001), None), (Some(1101), None)]);

    let mut racks = Racks::new("a1 a2", json!({}));
    racks.submit(gang("service", 1, 8));
    racks.submit(gang("first", 2, 8).for_seconds(100));
    assert_eq!(racks.fixture.starts("first"), (None, None));
}

#[test]
fn a_gang_that_would_run_into_maintenance_starts_after_it() {
    let mut racks = Racks::new("a1 a2", json!({}));
    racks.fixture.turn_on_backfill("a");
    let spec = json!({"start": "2030-01-01T00:20:00Z", "duration": "10m", "nodeSelector": {"rack": "a"}});
    racks.fixture.apply("Reservation", "r", json!({"metadata": {"name": "r"}, "spec": spec}));
    racks.submit(gang("old", 1, 8).for_seconds(1000));
    racks.submit(gang("big", 2, 8).for_seconds(500));
    assert_eq!(racks.fixture.starts("big").1, Some(1800 + MARGIN));
    assert_eq!(racks.submit(gang("gap", 1, 8).for_seconds(1100)), "a2=1");
}

#[test]
fn without_backfill_every_job_has_a_guess_and_only_a_strict_head_a_bound() {
    let expected = [
        ("StrictFIFO", [(Some(1001), Some(1001 + MARGIN)), (Some(1501), None), (Some(1501), None)]),
        ("BestEffortFIFO", [(Some(1001), None), (Some(1501), None), (Some(1001), None)]),
    ];
    for (strategy, starts) in expected {
        let mut fixture = QueueingFixture::new();
        fixture.queue("a", "f=10", json!({"queueingStrategy": strategy}));
        for (name, cpus, limit) in [("old", 10, 1000), ("first", 8, 500), ("second", 8, 500), ("third", 2, 500)] {
            fixture.submit(job(name, "a", cpus).for_seconds(limit));
        }
        assert_eq!(["first", "second", "third"].map(|name| fixture.starts(name)), starts, "{strategy}");
        assert_eq!(fixture.condition("first", condition::START_RESERVED), "");
    }
}

#[test]
fn a_job_that_does_not_stop_ends_the_promise_and_turning_backfill_off_removes_the_mark() {
    let mut fixture = with_big_waiting(json!({}));
    fixture.stops_jobs = false;
    fixture.wait(1100);
    assert_eq!(fixture.start_of("big").latest, None);
    fixture.submit(job("small", "a", 4).for_seconds(10));
    assert_eq!(fixture.condition("big", condition::START_RESERVED), "True FirstInLine");
    assert!(fixture.running().is_empty());
    fixture.apply("QueuePolicy", "a", Value::Null);
    fixture.settle();
    assert_eq!(
        (fixture.running(), fixture.condition("big", condition::START_RESERVED)),
        (vec!["small"], String::new())
    );
}
