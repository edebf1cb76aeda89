//! QueuePolicies: fair order, caps, budgets, priority classes and time limits.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::Value;

use super::api::queue_policy::QueuePolicyStatus;
use super::fixture::{Job, NAMESPACE};
use super::model::charge::{AccountKey, Excess, LeftoverPods};
use super::model::{Amount, NamespacedName, Resources};
use super::queueing::{PastUsage, QueueRef, WorkloadEventKind};
use super::{QueueingFixture, job, json};

const STRATEGIES: [&str; 2] = ["BestEffortFIFO", "StrictFIFO"];
const HOUR: u64 = 3600;

/// The queue `q`, whose jobs are never evicted for lack of ready pods.
fn with_policy(cpus: u32, strategy: &str, spec: Value) -> QueueingFixture {
    let mut fixture = QueueingFixture::with_config("waitForPodsReady: {timeout: 100000h}");
    fixture.queue("q", &format!("f={cpus}"), json!({"queueingStrategy": strategy}));
    set_policy(&mut fixture, spec);
    fixture
}

fn set_policy(fixture: &mut QueueingFixture, spec: Value) {
    if !spec.is_null() {
        fixture.apply("QueuePolicy", "q", json!({"metadata": {"name": "q"}, "spec": spec}));
    }
    fixture.settle();
}

/// The user is the first letter of the job's name.
fn of_user(name: &str, cpus: u32) -> Job {
    job(name, "q", cpus).with(json!({"metadata": {"annotations": {"berth.dev/submitter": name[..1]}}}))
}

fn limited(job: Job, seconds: u64) -> Job {
    job.with(json!({"spec": {"maximumExecutionTimeSeconds": seconds}}))
}

fn key(name: &str) -> NamespacedName {
    NamespacedName { namespace: NAMESPACE.into(), name: name.into() }
}

fn code(fixture: &QueueingFixture, name: &str) -> &'static str {
    fixture.queues.why(&key(name), fixture.now).map_or("", |why| why.code())
}

fn line(fixture: &QueueingFixture) -> Vec<String> {
    fixture
        .queues
        .pending(&QueueRef::Cluster("q".into()))
        .unwrap()
        .iter()
        .map(|it| it.object.name.to_string())
        .collect()
}

fn status(fixture: &mut QueueingFixture) -> Value {
    fixture.settle();
    json!(fixture.queues.policy_status(&"q".into(), &QueuePolicyStatus::default(), None, fixture.now).unwrap())
}

/// A new process, which finds the status that this one would have written.
fn restarted(mut fixture: QueueingFixture) -> QueueingFixture {
    let status = status(&mut fixture);
    fixture.setup.get_mut(&("QueuePolicy".to_owned(), "q".to_owned())).unwrap()["status"] = status;
    let mut fixture = fixture.restarted();
    fixture.settle();
    fixture
}

/// The status keeps millionths of an hour, so this rounds.
fn spent_seconds(fixture: &mut QueueingFixture) -> i128 {
    fixture.settle();
    (fixture.queues.policy_report(&"q".into()).unwrap().budget[0].spent.millis() + 500) / 1000
}

#[test]
fn a_flood_from_one_user_does_not_push_back_the_next() {
    for strategy in STRATEGIES {
        for (fair_share, expected) in [(false, ["a1", "a2"]), (true, ["a1", "b0"])] {
            let mut fixture = with_policy(2, strategy, json!({"perUser": {"fairShare": fair_share}}));
            (0..120).for_each(|index| fixture.add(of_user(&format!("a{index}"), 1)));
            fixture.settle();
            fixture.submit(of_user("b0", 1));
            assert_eq!(line(&fixture).iter().position(|name| name == "b0"), Some(if fair_share { 0 } else { 118 }));
            fixture.finish("a0");
            assert_eq!(fixture.running(), expected, "{strategy}");
        }
    }
}

#[test]
fn users_take_turns_after_priority_as_their_places_say() {
    for strategy in STRATEGIES {
        let mut fixture = with_policy(4, strategy, json!({"perUser": {"fairShare": true}, "starvationGuard": "1000h"}));
        fixture.submit(of_user("x", 4));
        ["a0", "a1", "a2", "b0", "b1"].into_iter().for_each(|name| fixture.submit(of_user(name, 1)));
        fixture.submit(of_user("x1", 1).priority(1));
        assert_eq!(line(&fixture), ["x1", "a0", "b0", "a1", "b1", "a2"]);
        fixture.finish("x");
        assert_eq!(fixture.running(), ["a0", "a1", "b0", "x1"], "{strategy}");
    }
}

#[test]
fn the_head_of_a_fair_strict_queue_is_not_guarded_for_an_older_job() {
    let mut fixture = with_policy(1, "StrictFIFO", json!({"perUser": {"fairShare": true}, "starvationGuard": "1s"}));
    ["a0", "a1", "b0"].into_iter().for_each(|name| fixture.submit(of_user(name, 1)));
    fixture.wait(10);
    fixture.finish("a0");
    assert_eq!(fixture.running(), ["b0"]);
}

#[test]
fn past_usage_decays_and_survives_a_restart() {
    // a runs for 8 h, and b for the last hour. After a pause of several half-lives, that is more.
    for (pause_hours, first) in [(0, "b1"), (60, "a1")] {
        let mut fixture = with_policy(1, "BestEffortFIFO", json!({"perUser": {"fairShare": true, "halfLife": "10h"}}));
        for (name, hours, pause) in [("a0", 8, pause_hours), ("b0", 1, 0)] {
            fixture.submit(of_user(name, 1));
            fixture.wait(hours * HOUR);
            fixture.finish(name);
            fixture.delete(name);
            fixture.wait(pause * HOUR);
        }
        let mut fixture = restarted(fixture);
        let names = if first == "a1" { ["b1", "a1"] } else { ["a1", "b1"] };
        names.into_iter().for_each(|name| fixture.add(of_user(name, 1)));
        fixture.settle();
        assert_eq!(fixture.running(), [first]);
    }
}

#[test]
fn a_capped_user_waits_and_blocks_nobody() {
    for strategy in STRATEGIES {
        let spec = json!({"perUser": {"maxRunning": {"cpu": 4, "jobs": 3}}, "starvationGuard": "1s"});
        let mut fixture = with_policy(20, strategy, spec);
        let jobs = [("a0", 3), ("a1", 2), ("a2", 5), ("b0", 1), ("b1", 1), ("b2", 1), ("b3", 1), ("c0", 4)];
        jobs.into_iter().for_each(|(name, cpus)| fixture.submit(of_user(name, cpus)));
        assert_eq!(fixture.running(), ["a0", "b0", "b1", "b2", "c0"], "{strategy}");
        assert_eq!(
            ["a1", "a2", "b3"].map(|it| code(&fixture, it)),
            ["UserCapReached", "ExceedsUserCap", "UserCapReached"]
        );
        assert!(fixture.message("a1").contains("it needs 2 cpu, and QueuePolicy q lets one user run 4 cpu"));
        assert_eq!(
            (fixture.status("q").pending_workloads, fixture.queues.policy_reports().next().unwrap().capped),
            (3, 3)
        );

        fixture.finish("a0");
        fixture.delete("b0");
        fixture.settle();
        assert_eq!(fixture.running(), ["a1", "b1", "b2", "b3", "c0"], "{strategy}");
        fixture.apply("QueuePolicy", "q", Value::Null);
        fixture.settle();
        assert!(fixture.running().contains(&"a2"));
    }
}

#[test]
fn jobs_without_a_submitter_count_by_namespace() {
    let mut fixture = with_policy(9, "BestEffortFIFO", json!({"perUser": {"maxRunning": {"jobs": 1}}}));
    fixture.apply("LocalQueue", "other/q", json!({"spec": {"clusterQueue": "q"}}));
    for (name, namespace) in [("one", NAMESPACE), ("two", NAMESPACE), ("three", "other")] {
        fixture.submit(job(name, "q", 1).with(json!({"metadata": {"namespace": namespace}})));
    }
    assert_eq!(fixture.running(), ["one", "three"]);
}

#[test]
fn a_budget_counts_what_running_jobs_may_spend_and_says_until_when() {
    for strategy in STRATEGIES {
        let mut fixture = with_policy(9, strategy, json!({"budget": {"period": "Day", "resourceHours": {"cpu": 10}}}));
        for (name, cpus, hours) in [("a", 2, 3), ("b", 1, 5), ("c", 1, 11), ("d", 1, 4)] {
            fixture.submit(limited(of_user(name, cpus), hours * HOUR));
        }
        assert_eq!(fixture.running(), ["a", "d"], "together they may spend exactly the budget");
        assert_eq!(["b", "c"].map(|name| code(&fixture, name)), ["BudgetSpent", "ExceedsBudget"]);
        assert!(fixture.message("b").starts_with("Waiting for budget until 2030-01-02T00:00:00Z"));

        // What a job leaves unspent is free again.
        fixture.finish("a");
        assert_eq!(fixture.running(), ["b", "d"]);
        fixture.wait(6 * HOUR);
        let mut fixture = restarted(fixture);
        assert_eq!(spent_seconds(&mut fixture), 9 * 3600 + 6);
        assert_eq!(status(&mut fixture)["usage"]["budget"]["summary"], "9/10 cpu");
        fixture.submit(limited(of_user("e", 1), 8 * HOUR));
        fixture.wait(17 * HOUR);
        assert!(fixture.running().is_empty());
        fixture.wait(HOUR);
        assert_eq!(fixture.running(), ["e"], "a new day has begun");
    }
}

#[test]
fn a_job_without_a_limit_starts_while_hours_are_left_and_is_not_stopped() {
    let mut fixture = with_policy(9, "BestEffortFIFO", Value::Null);
    fixture.submit(of_user("a", 1));
    fixture.wait(HOUR);
    set_policy(&mut fixture, json!({"budget": {"resourceHours": {"cpu": 2}}}));
    assert_eq!(spent_seconds(&mut fixture), 3600, "the hour before the policy counts");
    fixture.submit(of_user("b", 1));
    fixture.wait(HOUR);
    fixture.submit(of_user("c", 1));
    assert_eq!((fixture.running(), code(&fixture, "c")), (vec!["a", "b"], "BudgetSpent"));
    set_policy(&mut fixture, json!({"budget": {"resourceHours": {"cpu": 4}}}));
    assert_eq!(fixture.running(), ["a", "b", "c"]);
}

#[test]
fn pods_that_outlive_their_job_count_for_its_user_and_keep_its_time_limit() {
    let spec = json!({"perUser": {"maxRunning": {"cpu": 2}}, "budget": {"resourceHours": {"cpu": 99}}});
    let mut fixture = with_policy(9, "BestEffortFIFO", spec);
    fixture.submit(limited(of_user("a0", 2), HOUR));
    fixture.submit(of_user("a1", 1));
    let account = AccountKey { workload: key("a0"), queue: "q".into() };
    let pods = LeftoverPods { local_queue: "q".into(), priority: 0, created: 0, stopping: false, grace_ends: 0 };
    let usage = [(("f".into(), "cpu".into()), Amount::from_units(2))].into();
    let excess = Excess { usage: BTreeMap::new(), leftover: Some((usage, pods)) };
    fixture.delete("a0");
    fixture.queues.apply_excesses([(account.clone(), Some(excess))].into());
    for (seconds, expected) in [(HOUR - 2, vec![]), (1, vec![account.clone()])] {
        fixture.wait(seconds);
        assert_eq!(fixture.queues.quota_reply(Vec::new()).preempted, expected);
    }
    assert_eq!((code(&fixture, "a1"), spent_seconds(&mut fixture)), ("UserCapReached", 2 * 3600));
    fixture.queues.apply_excesses([(account, None)].into());
    fixture.settle();
    assert_eq!(fixture.running(), ["a1"]);
}

#[test]
fn a_pod_cannot_grow_past_a_cap_or_the_budget() {
    let cases = [
        (json!({}), 63),
        (json!({"perUser": {"maxRunning": {"cpu": 4}}}), 3),
        (json!({"budget": {"resourceHours": {"cpu": 20}}}), 9),
    ];
    for (spec, expected) in cases {
        let mut fixture = with_policy(64, "BestEffortFIFO", spec);
        fixture.submit(limited(of_user("a", 1), 2 * HOUR));
        let free = fixture.queues.quota_reply(vec!["q".into()]).free;
        assert_eq!(Vec::from_iter(free["q"].values().map(|amount| amount.units())), [expected]);
    }
}

#[test]
fn an_outage_is_charged_only_up_to_the_time_limit() {
    let mut fixture = with_policy(9, "BestEffortFIFO", json!({"budget": {"resourceHours": {"cpu": 99}}}));
    fixture.submit(limited(of_user("a", 1), HOUR));
    let mut stopped = restarted(fixture);
    stopped.now += std::time::Duration::from_hours(9);
    assert_eq!(spent_seconds(&mut stopped.restarted()), 3600);
}

#[test]
fn usage_from_the_records_is_never_counted_twice() {
    let mut fixture = with_policy(9, "BestEffortFIFO", json!({"budget": {"resourceHours": {"cpu": 5}}}));
    fixture.submit(of_user("a", 1));
    fixture.wait(HOUR);
    let past = |at: &str, hours: u64| PastUsage {
        user: "a".into(),
        namespace: NAMESPACE.into(),
        at: at.parse().unwrap(),
        resource_seconds: Resources::from_iter([("cpu".into(), Amount::from_units(hours * HOUR))]),
    };
    assert_eq!(fixture.queues.queues_wanting_past_usage(), ["q"]);
    for (hours, expected) in [(0, 3600), (1, 3600), (5, 18_000), (5, 18_000)] {
        let records = [past("2029-12-31T12:00:00Z", 99), past("2030-01-01T00:30:00Z", hours)];
        fixture.queues.set_past_usage(&"q".into(), &records, fixture.now);
        assert_eq!(spent_seconds(&mut fixture), expected);
    }
    assert!(fixture.queues.queues_wanting_past_usage().is_empty());
    fixture.submit(of_user("b", 1));
    assert_eq!(code(&fixture, "b"), "BudgetSpent");
}

#[test]
fn what_the_webhook_would_refuse_is_never_admitted() {
    let spec = json!({"priorityClasses": ["low"], "runTime": {"max": "1h"}});
    let class = |kind: &str, name: &str| {
        let group = if kind == "PriorityClass" { "scheduling.k8s.io" } else { "kueue.x-k8s.io" };
        of_user("a", 1)
            .with(json!({"spec": {"priority": 9, "priorityClassRef": {"group": group, "kind": kind, "name": name}}}))
    };
    let cases = [
        (of_user("a", 1), ""),
        (of_user("a", 1).priority(-1), ""),
        (of_user("a", 1).priority(1), "PriorityNotAllowed"),
        (class("WorkloadPriorityClass", "low"), ""),
        (class("WorkloadPriorityClass", "top"), "PriorityNotAllowed"),
        (class("PriorityClass", "top"), "PriorityNotAllowed"),
        (class("PriorityClass", "everyone"), ""),
        (class("WorkloadPriorityClass", "low").pod(json!({"priorityClassName": "top"})), "PriorityNotAllowed"),
        (limited(of_user("a", 1), HOUR), ""),
        (of_user("a", 1).pod(json!({"terminationGracePeriodSeconds": HOUR})), ""),
        (of_user("a", 1).pod(json!({"terminationGracePeriodSeconds": HOUR + 1})), "RunTimeTooLong"),
        (limited(of_user("a", 1), HOUR + 1), "RunTimeTooLong"),
        (of_user("a", 1).with(json!({"metadata": {"annotations": {"berth.dev/hold": "true"}}})), "Held"),
    ];
    for (job, expected) in cases {
        let (mut fixture, text) = (with_policy(9, "BestEffortFIFO", spec.clone()), job.0.to_string());
        let everyone = serde_json::from_value(json!({"metadata": {}, "value": 9, "globalDefault": true})).unwrap();
        fixture.queues.set_priority_class(&"everyone".into(), Some(&everyone));
        fixture.submit(job);
        assert_eq!((code(&fixture, "a"), fixture.running().is_empty()), (expected, !expected.is_empty()), "{text}");
    }
}

#[test]
fn the_default_limit_is_enforced_after_one_warning() {
    for run_time in [json!({"default": "1h", "max": "9h"}), json!({"max": "1h"})] {
        let mut fixture = with_policy(9, "BestEffortFIFO", json!({"runTime": run_time}));
        let warnings = |fixture: &QueueingFixture| {
            let kinds = fixture.events.iter().map(|event| &event.kind);
            kinds.filter(|kind| matches!(kind, WorkloadEventKind::Warning { reason: "TimeLimitNear", .. })).count()
        };
        fixture.submit(of_user("a", 1));
        for (seconds, expected) in [(HOUR - 361, (0, 1)), (1, (1, 1)), (359, (1, 1)), (1, (1, 0))] {
            fixture.wait(seconds);
            assert_eq!((warnings(&fixture), fixture.running().len()), expected, "{run_time} at {}", fixture.now);
        }
        assert_eq!(fixture.condition("a", "Evicted"), "True DeactivatedDueToMaximumExecutionTimeExceeded");
    }
}

#[test]
fn a_running_job_keeps_the_limit_that_it_was_admitted_under() {
    for restarts in [false, true] {
        let mut fixture = with_policy(9, "BestEffortFIFO", Value::Null);
        for (name, next_default) in [("a", "3h"), ("b", "1h"), ("c", "10m")] {
            fixture.submit(of_user(name, 1));
            fixture.wait(1);
            set_policy(&mut fixture, json!({"runTime": {"default": next_default}}));
        }
        let mut fixture = if restarts { restarted(fixture) } else { fixture };
        let limits = ["a", "b", "c"].map(|name| fixture.queues.time_limit(&key(name)).map(|limit| limit.as_secs()));
        assert_eq!(limits, [None, Some(3 * HOUR), Some(HOUR)]);
        fixture.wait(2 * HOUR);
        assert_eq!(fixture.running(), ["a", "b"]);
    }
}

#[test]
fn a_policy_replaces_the_annotations_only_while_it_sets_those_fields() {
    let mut fixture = with_policy(2, "BestEffortFIFO", json!({"starvationGuard": "1h"}));
    fixture.apply("ClusterQueue", "q", json!({"metadata": {"annotations": {"berth.dev/starvation-guard": "1s"}}}));
    [("a", 1), ("b", 2), ("c", 1)].into_iter().for_each(|(name, cpus)| fixture.submit(of_user(name, cpus)));
    assert_eq!(fixture.running(), ["a", "c"]);
    set_policy(&mut fixture, json!({"starvationGuard": null}));
    fixture.finish("c");
    fixture.submit(of_user("d", 1));
    assert_eq!(code(&fixture, "d"), "StarvationGuard");

    let mut fixture = with_policy(1, "BestEffortFIFO", json!({"minRunTime": "1h"}));
    fixture.apply("ClusterQueue", "q", json!({"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}}));
    fixture.submit(of_user("a", 1));
    fixture.submit(of_user("b", 1).priority(1));
    assert_eq!(code(&fixture, "b"), "AwaitingMinRunTime");
    fixture.wait(HOUR);
    assert_eq!(fixture.running(), ["b"]);
}

#[test]
fn the_status_says_what_is_wrong_and_an_invalid_policy_admits_nothing() {
    let cases = [
        (json!({}), "True Ready", "It applies to ClusterQueue q"),
        (json!({"perUser": {"maxRunning": {"gpu": 1, "jobs": 1}}}), "True Ready", "does not count gpu, so"),
        (
            json!({"runTime": {"default": "2h", "max": "1h"}}),
            "False Invalid",
            "default: must be at most spec.runTime.max",
        ),
        (json!({"runTime": {"max": "2d"}}), "False Invalid", "spec.runTime.max: \"2d\" is not a duration"),
        (json!({"runTime": {"default": "0"}}), "False Invalid", "whole number of seconds"),
        (json!({"perUser": {"halfLife": "1h"}}), "False Invalid", "has no effect without fairShare"),
        (json!({"perUser": {"maxPending": 0}}), "False Invalid", "maxPending: must be 1 or more"),
        (json!({"budget": {"resourceHours": {"cpu": -1}}}), "False Invalid", "resourceHours[cpu]: is negative"),
        (json!({"budget": {"resourceHours": {}}}), "False Invalid", "name at least one resource"),
        (json!({"priorityClasses": ["No"]}), "False Invalid", "spec.priorityClasses[0]"),
    ];
    for (spec, state, words) in cases {
        let mut fixture = with_policy(1, "BestEffortFIFO", spec);
        fixture.submit(of_user("a", 1));
        let active = status(&mut fixture)["conditions"][0].take();
        let [holds, reason, message] = ["status", "reason", "message"].map(|field| active[field].as_str().unwrap());
        assert!(format!("{holds} {reason}") == state && message.contains(words), "{words}: {active}");
        assert_eq!(fixture.running().len(), usize::from(holds == "True"), "{words}");
    }
}

#[test]
fn the_status_comes_to_rest() {
    let mut fixture = with_policy(1, "BestEffortFIFO", json!({"budget": {"resourceHours": {"cpu": 9}}}));
    fixture.submit(of_user("a", 1));
    let (mut stored, mut writes) = (QueuePolicyStatus::default(), 0);
    for _ in 0..100 {
        fixture.wait(2);
        fixture.settle();
        let wanted = fixture.queues.policy_status(&"q".into(), &stored, None, fixture.now).unwrap();
        writes += usize::from(std::mem::replace(&mut stored, wanted) != stored);
    }
    assert_eq!(writes, 4, "after the admission, and then once a minute");
}

/// The test keeps its own account of what each job held, from the Workloads alone.
#[test]
fn limits_hold_nothing_waits_in_vain_and_restarts_lose_no_hours() {
    const QUOTA: u32 = 8;
    const CAP: u32 = 4;
    const BUDGET: u64 = 2 * HOUR;
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let (strategy, backfill) = (STRATEGIES[rng.usize(..2)], rng.u8(..4) == 0);
        let spec = json!({
            "backfill": backfill,
            "perUser": {"fairShare": rng.bool(), "maxRunning": {"cpu": CAP}},
            "budget": {"resourceHours": {"cpu": BUDGET / HOUR}},
        });
        let mut fixture = with_policy(QUOTA, strategy, spec);
        // By name: CPUs, time limit, and the seconds that it has run.
        let mut jobs = BTreeMap::<String, (u32, u64, u64)>::new();
        for step in 0..40 {
            let running: Vec<String> = fixture.running().into_iter().map(String::from).collect();
            match rng.u8(..8) {
                0 => fixture = restarted(fixture),
                1 if !running.is_empty() => fixture.finish(&running[rng.usize(..running.len())]),
                2 if !running.is_empty() => fixture.delete(&running[rng.usize(..running.len())]),
                3 | 4 => {
                    // No further than the next end of a job, after which others may run.
                    let seconds =
                        running.iter().map(|name| jobs[name].1 - jobs[name].2).fold(rng.u64(1..600), u64::min);
                    running.iter().for_each(|name| jobs.get_mut(name).unwrap().2 += seconds);
                    fixture.wait(seconds);
                }
                _ => {
                    let (name, cpus, limit) =
                        (format!("{}{step}", rng.char('a'..='c')), rng.u32(1..=5), rng.u64(60..900));
                    running.iter().for_each(|name| jobs.get_mut(name).unwrap().2 += 1);
                    fixture.add(limited(of_user(&name, cpus), limit));
                    jobs.insert(name, (cpus, limit, 0));
                }
            }
            let spent: u64 = jobs.values().map(|(cpus, _, run)| u64::from(*cpus) * run).sum();
            let at = format!("seed {seed}, step {step}");
            assert_eq!(spent_seconds(&mut fixture), i128::from(spent), "{at}");

            let running = fixture.running();
            let held = |user: &str| {
                running.iter().filter(|name| name.starts_with(user)).map(|name| jobs[*name].0).sum::<u32>()
            };
            let promised: u64 = running.iter().map(|name| jobs[*name]).map(|it| u64::from(it.0) * (it.1 - it.2)).sum();
            assert!(["a", "b", "c"].into_iter().all(|user| held(user) <= CAP) && spent + promised <= BUDGET, "{at}");
            let is_allowed = |name: &String| {
                let (cpus, limit, _) = jobs[name];
                held(&name[..1]) + cpus <= CAP && spent + promised + u64::from(cpus) * limit <= BUDGET
            };
            let fits: Vec<_> =
                line(&fixture).into_iter().filter(is_allowed).map(|it| held("") + jobs[&it].0 <= QUOTA).collect();
            // Where a job may have to leave quota to one ahead of it, some allowed job must be too large.
            let is_idle = match strategy == "StrictFIFO" || backfill {
                true => !fits.is_empty() && !fits.contains(&false),
                false => fits.contains(&true),
            };
            assert!(!is_idle, "{at}: {running:?} run, and {:?} wait, of {jobs:?}", line(&fixture));
        }
    }
}
