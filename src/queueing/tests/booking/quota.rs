use serde_json::{Value, json};

use super::{assert_has, at, cpus};
use crate::api::kueue::condition;
use crate::api::reservation::StillRunningAction;
use crate::model::charge::{AccountKey, Excess};
use crate::model::{Amount, NamespacedName};
use crate::queueing::tests::{QueueingFixture, job};

const NONE: [&str; 0] = [];

/// Queues `a` and `b` of one cohort, with these quotas of flavor `f`.
fn cohort(a: &str, b: &str, more: Value) -> QueueingFixture {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", a, more.clone());
    fixture.queue("b", b, more);
    fixture
}

#[test]
fn until_the_start_only_jobs_that_end_in_time_get_what_is_reserved() {
    let ours = "is set aside for Reservation r from 2030-01-01T00:01:41Z until 2030-01-01T00:03:20Z";
    let mut faults = Vec::new();
    // Each is submitted in second 1, and 6 CPUs of queue a are reserved from second 101.
    for (quotas, candidate, waits_with) in [
        (["f=10", "f=0"], job("w", "a", 4), ""),
        (["f=10", "f=0"], job("w", "a", 5), ours),
        (["f=10", "f=0"], job("w", "a", 5), "and it has no time limit"),
        (["f=10", "f=0"], job("w", "a", 10).ending_after(100), ""),
        (["f=10", "f=0"], job("w", "a", 10).ending_after(101), "it could run into that"),
        (["f=10", "f=0"], job("w", "a", 10).ending_after(80).grace(20), ""),
        (["f=10", "f=0"], job("w", "a", 10).ending_after(80).grace(21), ours),
        (["f=10 g=5", "f=0"], job("w", "a", 5), ""),
        (["f=10", "f=2"], job("w", "a", 6), ""),
        (["f=10", "f=0"], job("w", "b", 4), ""),
        (["f=10", "f=0"], job("w", "b", 5), "for a Reservation of another queue"),
        (["f=10", "f=0"], job("w", "b", 10).ending_after(100), ""),
        (["f=10-4", "f=1"], job("w", "b", 5), ""),
        (["f=10+0", "f=9"], job("w", "a", 5), ours),
    ] {
        let mut fixture = cohort(quotas[0], quotas[1], json!({}));
        fixture.book("r", (101, 200), cpus("a", 6));
        fixture.submit(candidate.clone());
        let message = fixture.message("w").to_owned();
        let was_admitted = fixture.running() == ["w"];
        fixture.wait_until_second(199);
        let waited_to_the_end = !was_admitted && fixture.running().is_empty();
        fixture.wait(1);
        let is_right = match waits_with {
            "" => was_admitted && fixture.publish("r").evicted.is_empty(),
            words => waited_to_the_end && message.contains(words) && fixture.running() == ["w"],
        };
        faults.extend((!is_right).then(|| format!("{quotas:?} {}: {message}", candidate.0["spec"])));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn what_ends_before_the_start_leaves_room_for_an_endless_job() {
    let mut fixture = cohort("f=10", "f=0", json!({}));
    fixture.book("r", (100, 200), cpus("a", 6));
    fixture.submit(job("short", "b", 6).ending_after(50));
    fixture.submit(job("endless", "a", 4));
    assert_eq!(fixture.running(), ["endless", "short"]);
}

#[test]
fn two_heads_of_one_cycle_do_not_both_take_what_is_left() {
    let mut fixture = cohort("f=10", "f=0", json!({}));
    fixture.book("r", (100, 200), cpus("a", 6));
    fixture.add(job("one", "a", 3));
    fixture.submit(job("two", "b", 3));
    assert_eq!(fixture.running(), ["one"]);
}

#[test]
fn a_queues_default_limit_counts() {
    let mut fixture = cohort("f=10", "f=0", json!({}));
    fixture.book("r", (100, 200), cpus("a", 6));
    fixture.submit(job("w", "a", 10));
    assert_eq!(fixture.running(), NONE);
    let policy = json!({"metadata": {"name": "a"}, "spec": {"runTime": {"default": "1m"}}});
    fixture.queues.set_queue_policy(&"a".into(), Some(&serde_json::from_value(policy).unwrap()), fixture.now);
    fixture.settle();
    assert_eq!(fixture.running(), ["w"]);
}

#[test]
fn a_job_preempts_for_room_beside_a_reservation_and_never_in_vain() {
    let preempts = json!({"preemption": {"withinClusterQueue": "LowerPriority"}});
    let mut fixture = cohort("f=10", "f=0", preempts.clone());
    fixture.book("r", (100, 200), cpus("a", 6));
    fixture.submit(job("low", "a", 4));
    fixture.submit(job("high", "a", 4).priority(9));
    assert_eq!(fixture.running(), ["high"]);

    let mut fixture = cohort("f=10", "f=0", preempts);
    fixture.book("r", (100, 200), cpus("a", 6));
    fixture.submit(job("short", "a", 6).ending_after(50));
    fixture.submit(job("high", "a", 5).priority(9));
    assert_eq!(fixture.running(), ["short"]);
}

#[test]
fn its_own_jobs_wait_for_the_window_pass_the_line_in_it_and_are_ordinary_after() {
    for strategy in ["StrictFIFO", "BestEffortFIFO"] {
        let spec = json!({"queueingStrategy": strategy, "preemption": {"withinClusterQueue": "LowerPriority"}});
        let mut fixture = cohort("g=0 f=10", "f=0", spec);
        fixture.book("r", (100, 200), cpus("a", 6));
        fixture.submit(job("first", "a", 4).booked_on("r"));
        fixture.submit(job("small", "a", 1).priority(20));
        fixture.submit(job("head", "a", 9).priority(9));
        fixture.submit(job("second", "a", 4).booked_on("r"));
        fixture.submit(job("third", "a", 2).booked_on("r"));
        fixture.submit(job("last", "a", 5).booked_on("r"));
        fixture.wait_until_second(99);
        assert_eq!(fixture.running(), ["small"]);
        assert_has(
            fixture.message("first"),
            "Waiting for its Reservation, r: it holds quota from 2030-01-01T00:01:40Z",
        );

        fixture.wait(1);
        assert_eq!(fixture.running(), ["first", "small", "third"], "{strategy}");
        assert_has(fixture.message("second"), "too much of it to leave 4 cpu");
        assert_eq!(json!(fixture.publish("r").used), json!({"cpu": "6"}));

        fixture = fixture.restarted();
        fixture.finish("first");
        assert_eq!(fixture.running(), ["second", "small", "third"], "{strategy}");
        fixture.finish("second");
        assert_eq!(fixture.running(), ["small", "third"], "{strategy}");
        assert_eq!(fixture.status("a").pending_workloads, 2);

        fixture.delete("head");
        fixture.wait_until_second(200);
        assert_eq!(fixture.running(), ["last", "small", "third"], "{strategy}");
        assert_eq!(fixture.verdict("r"), "Ended Ended: The window is over");
        fixture.submit(job("urgent", "a", 9).priority(9));
        fixture.wait(1);
        assert_eq!(fixture.running(), ["small", "urgent"], "{strategy}");
    }
}

#[test]
fn a_label_gives_nothing_beyond_what_its_reservation_holds_for_the_job() {
    let mut fixture = cohort("f=10 g=10", "f=10", json!({}));
    fixture.apply("ResourceFlavor", "f", json!({"spec": {"nodeLabels": {"pool": "f"}}}));
    fixture.book("r", (0, 200), cpus("a", 6));
    fixture.book("refused", (0, 200), cpus("a", 11));
    fixture.book("over", (-9, -1), cpus("a", 1));
    fixture.book("nodes", (0, 200), json!({"nodeSelector": {"rack": "a"}}));
    fixture.book(
        "theirs",
        (0, 200),
        json!({"namespaces": ["other"], "clusterQueue": "b", "flavor": "f", "resources": {"cpu": 1}}),
    );
    let cases = [
        (job("typo", "a", 1).booked_on("s"), "It cannot use Reservation s: there is none of that name"),
        (job("refused", "a", 1).booked_on("refused"), "that was refused"),
        (job("queue", "b", 1).booked_on("r"), "holds no quota for its ClusterQueue and namespace"),
        (job("namespace", "b", 1).booked_on("theirs"), "holds no quota for its ClusterQueue and namespace"),
        (job("nodes", "a", 1).booked_on("nodes"), "holds no quota for its ClusterQueue and namespace"),
        (job("large", "a", 7).booked_on("r"), "it needs 7 cpu, and that holds 6"),
        (job("flavor", "a", 1).booked_on("r").pod(json!({"nodeSelector": {"pool": "g"}})), "holds flavor f, which"),
        (job("over", "a", 2).booked_on("over"), "Quota reserved"),
    ];
    for (job, words) in cases {
        let name = job.0["metadata"]["name"].as_str().unwrap().to_owned();
        fixture.submit(job);
        assert_has(fixture.message(&name), words);
    }
    fixture.book("s", (0, 200), cpus("a", 1));
    fixture.settle();
    assert_eq!(fixture.running(), ["over", "typo"]);
}

#[test]
fn its_own_jobs_end_in_time_for_the_next_reservation() {
    let mut fixture = cohort("f=10", "f=0", json!({}));
    fixture.book("r", (0, 100), cpus("a", 6));
    fixture.book("beside", (50, 120), cpus("a", 4));
    fixture.book("next", (150, 200), cpus("a", 8));
    fixture.submit(job("endless", "a", 3).booked_on("r"));
    fixture.submit(job("small", "a", 2).booked_on("r"));
    fixture.submit(job("in-time", "a", 4).ending_after(140).booked_on("r"));
    assert_eq!(fixture.running(), ["in-time", "small"]);
    fixture.finish("in-time");
    assert_has(fixture.message("endless"), "another Reservation needs that quota from 2030-01-01T00:02:30Z");
}

#[test]
fn of_two_that_conflict_the_accepted_one_stays() {
    let mut fixture = cohort("f=10", "f=50", json!({}));
    fixture.book("y", (100, 200), cpus("a", 6));
    fixture.book("z", (150, 250), cpus("a", 6));
    assert_has(&fixture.verdict("y"), "Upcoming Accepted");
    assert_eq!(
        fixture.verdict("z"),
        "Refused Conflict: spec.resources[cpu]: ClusterQueue a has a nominal quota of 10 cpu in flavor f, and at \
         2030-01-01T00:02:30Z this would reserve 12 together with Reservation y; ask for less, or choose another time"
    );
    for (window, spec, words) in [
        ((200, 300), cpus("a", 10), "Upcoming Accepted"),
        ((50, 100), cpus("a", 10), "Upcoming Accepted"),
        ((50, 101), cpus("a", 5), "Refused Conflict"),
        ((50, 300), cpus("a", 4), "Upcoming Accepted"),
        ((300, 400), cpus("a", 11), "ExceedsQuota: spec.resources[cpu]: ClusterQueue a has a nominal quota of 10"),
        ((100, 200), cpus("b", 50), "Upcoming Accepted"),
        ((100, 200), cpus("c", 1), "ClusterQueueMissing"),
        (
            (100, 200),
            json!({"clusterQueue": "a", "flavor": "g", "resources": {"cpu": 1}}),
            "no quota for cpu in flavor g",
        ),
        ((100, 200), cpus("a", 0), "Refused Invalid: spec.resources[cpu]: must be more than 0"),
    ] {
        fixture.book("x", window, spec);
        assert_has(&fixture.verdict("x"), words);
        fixture.apply("Reservation", "x", Value::Null);
    }

    // The older one moves into the other's window, and stays refused under a new leader.
    fixture.book("z", (200, 250), cpus("a", 6));
    assert_has(&fixture.verdict("z"), "Upcoming Accepted");
    fixture.book("y", (100, 201), cpus("a", 6));
    for mut fixture in [fixture.restarted(), fixture] {
        assert_has(&fixture.verdict("y"), "Refused Conflict");
        assert_has(&fixture.verdict("z"), "Upcoming Accepted");
        fixture.queue("a", "f=12", json!({}));
        assert_has(&fixture.verdict("y"), "Upcoming Accepted");
    }
}

#[test]
fn one_that_is_in_conflict_at_its_start_does_not_open_later() {
    let mut fixture = cohort("f=10", "f=0", json!({}));
    fixture.book("y", (10, 50), cpus("a", 6));
    fixture.book("z", (20, 90), cpus("a", 6));
    assert_has(&fixture.verdict("z"), "Refused Conflict");
    fixture.wait_until_second(60);
    for mut fixture in [fixture.restarted(), fixture] {
        assert_has(&fixture.verdict("z"), "Refused Conflict: spec.start: it conflicted with another Reservation then");
        fixture.book("z", (60, 90), cpus("a", 6));
        assert_has(&fixture.verdict("z"), "Active Accepted");
    }
}

#[test]
fn the_status_names_the_fewest_jobs_that_must_go_and_they_go_in_time() {
    let mut fixture = cohort("f=10", "f=4", json!({}));
    fixture.submit(job("owner", "b", 4).priority(-5));
    fixture.submit(job("borrower", "b", 3).grace(20));
    fixture.submit(job("own", "a", 2).priority(-9));
    fixture.submit(job("short", "a", 5).ending_after(50));
    fixture.book("r", (100, 200), cpus("a", 8));
    let status = fixture.publish("r");
    let listed: Vec<_> = status.still_running.iter().map(|it| (&*it.workload, it.action, it.evict_at)).collect();
    // Queue a stays within its quota. Queue b loses its job of the lowest priority, and then borrows nothing.
    assert_eq!(listed, [("owner", StillRunningAction::Evict, Some(at(55)))]);
    assert_eq!(
        status.conditions[0].message,
        "1 job would still be running at the start, and will be evicted and queued again"
    );

    fixture.edit("owner", |workload| workload.spec.priority = Some(5));
    assert_eq!(fixture.publish("r").still_running[0].evict_at, Some(at(65)));
    fixture = fixture.restarted();
    fixture.wait_until_second(64);
    assert_eq!(fixture.running(), ["borrower", "own", "owner"]);
    fixture.wait(1);
    assert_eq!(fixture.running(), ["own", "owner"]);
    assert_eq!(fixture.condition("borrower", condition::PREEMPTED), "True Reservation");
    let status = fixture.publish("r");
    assert_eq!((status.still_running_count, &status.evicted[..]), (0, &["team/borrower".to_owned()][..]));
    fixture.wait_until_second(200);
    assert_eq!(fixture.running(), ["borrower", "own", "owner"]);
}

#[test]
fn what_pods_take_beyond_their_job_and_their_margin_is_in_the_way_and_is_not_given_again() {
    let mut fixture = cohort("f=10", "f=0", json!({}));
    fixture.book("r", (100, 200), cpus("a", 6));
    fixture.submit(job("w", "a", 4));
    let cpu = || ("f".into(), "cpu".into());
    let take = |fixture: &mut QueueingFixture, cpus: u32| {
        let workload = NamespacedName { namespace: "team".into(), name: "w".into() };
        let excess = Excess { usage: [(cpu(), Amount::from_units(cpus))].into(), leftover: None };
        fixture
            .queues
            .apply_excesses([(AccountKey { workload, queue: "a".into() }, Some(excess).filter(|_| cpus > 0))].into());
        let in_the_way = fixture.publish("r").still_running_count;
        (in_the_way, fixture.queues.quota_reply(vec!["a".into()]).free["a"][&cpu()].units())
    };
    assert_eq!([take(&mut fixture, 1), take(&mut fixture, 2)], [(0, 5), (1, 4)]);
    fixture.stops_jobs = false;
    fixture.wait_until_second(55);
    assert_eq!(fixture.running(), NONE);
    fixture.stops_jobs = true;
    assert_eq!((take(&mut fixture, 0), fixture.running()), ((0, 0), vec!["w"]));
}

#[test]
fn with_keep_the_window_gets_its_quota_as_jobs_end() {
    let mut fixture = cohort("f=10", "f=0", json!({}));
    fixture.submit(job("old", "a", 8));
    let mut spec = cpus("a", 6);
    spec["whenStillRunning"] = "Keep".into();
    fixture.book("r", (100, 200), spec);
    fixture.submit(job("own", "a", 6).booked_on("r"));
    fixture.wait_until_second(110);
    assert_has(
        &fixture.verdict("r"),
        "Active Accepted: The window is open, with 1 job still in its way, and will be left",
    );
    fixture.submit(job("other", "a", 5).ending_after(5));
    assert_eq!(fixture.running(), ["old"]);
    fixture.finish("old");
    assert_eq!(fixture.running(), ["own"]);
}

#[test]
fn deleting_it_frees_the_quota_and_an_idle_core_has_no_deadline() {
    for start in [0, 100] {
        let mut fixture = cohort("f=10", "f=0", json!({}));
        fixture.book("r", (start, 200), cpus("a", 6));
        fixture.submit(job("w", "a", 5));
        fixture.wait(5);
        assert_eq!(
            (fixture.running(), fixture.queues.next_deadline()),
            (vec![], Some(at(if start == 0 { 200 } else { 100 })))
        );
        fixture.apply("Reservation", "r", Value::Null);
        fixture.settle();
        assert_eq!(fixture.running(), ["w"]);
        fixture.finish("w");
        fixture.wait(2);
        assert_eq!((fixture.queues.next_deadline(), fixture.queues.needs_nodes()), (None, false));
    }
}
