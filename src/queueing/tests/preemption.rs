//! Who is evicted for whom.

use serde_json::Value;

use super::fixture::group;
use super::queueing::WorkloadEventKind;
use super::{QueueingFixture, job, json};

fn within(policy: &str) -> Value {
    json!({"cohortName": null, "preemption": {"withinClusterQueue": policy}})
}

fn reclaim(policy: &str) -> Value {
    json!({"preemption": {"reclaimWithinCohort": policy}})
}

/// Every preemption so far, as the victim and the reason.
fn victims(fixture: &QueueingFixture) -> Vec<String> {
    let preemptions = fixture.events.iter().filter_map(|event| match &event.kind {
        WorkloadEventKind::Preempted { cause, .. } => Some(format!("{} {}", event.object.name, cause.code())),
        _ => None,
    });
    let mut victims: Vec<_> = preemptions.collect();
    victims.sort();
    victims
}

#[test]
fn on_request_a_cycle_reports_what_it_considered() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f1=4", within("LowerPriority"));
    fixture.submit(job("low", "a", 4));
    fixture.add(job("high", "a", 4).priority(10));
    assert!(fixture.queues.clone().decide(fixture.now).considered.is_empty());
    fixture.queues.report_considered();
    let head = fixture.queues.decide(fixture.now).considered.remove(0);
    assert_eq!((head.verdict, head.is_chosen, head.victims.len()), ("Preempt", true, 1));
    assert!(head.job.ends_with("/high") && head.victims[0].ends_with("/low"), "{head:?}");
}

#[test]
fn fungibility_chooses_between_preemption_and_the_next_flavor() {
    for (policy, flavor, evicted) in [("TryNextFlavor", "f2", &[][..]), ("MayStopSearch", "f1", &["v InClusterQueue"])]
    {
        let mut fixture = QueueingFixture::new();
        fixture.queue("a", "f1=4 f2=4", within("LowerPriority"));
        fixture.apply("ClusterQueue", "a", json!({"spec": {"flavorFungibility": {"whenCanPreempt": policy}}}));
        fixture.submit(job("v", "a", 4));
        fixture.submit(job("w", "a", 4).priority(10));
        assert_eq!(fixture.placed()["w"], flavor);
        assert_eq!(victims(&fixture), evicted);
    }
}

#[test]
fn the_preference_ranks_preemption_against_borrowing() {
    for (preference, flavor) in [("BorrowingOverPreemption", "f2"), ("PreemptionOverBorrowing", "f1")] {
        let mut fixture = QueueingFixture::new();
        let fungibility = json!({"whenCanBorrow": "TryNextFlavor", "preference": preference});
        fixture.queue(
            "a",
            "f1=4 f2=0",
            json!({"flavorFungibility": fungibility, "preemption": {"withinClusterQueue": "LowerPriority"}}),
        );
        fixture.queue("b", "f2=4", json!({}));
        fixture.submit(job("v", "a", 4));
        fixture.submit(job("w", "a", 4).priority(10));
        assert_eq!(fixture.placed()["w"], flavor);
    }
}

#[test]
fn only_the_victims_that_are_needed_go() {
    for (cpus, evicted) in [(6, &["c InClusterQueue"][..]), (7, &["a InClusterQueue", "c InClusterQueue"]), (11, &[])] {
        let mut fixture = QueueingFixture::new();
        fixture.queue("q", "f=10", within("LowerPriority"));
        for (name, cpus, priority) in [("a", 2, 1), ("b", 2, 2), ("c", 6, 3)] {
            fixture.submit(job(name, "q", cpus).priority(priority));
        }
        fixture.submit(job("w", "q", cpus).priority(10));
        assert_eq!(victims(&fixture), evicted);
        assert_eq!(fixture.running().contains(&"w"), cpus <= 10);
    }
}

#[test]
fn a_newer_workload_of_equal_priority_yields_only_if_the_policy_says_so() {
    for (policy, running) in [("LowerOrNewerEqualPriority", ["u", "w"]), ("LowerPriority", ["u", "v"])] {
        let mut fixture = QueueingFixture::new();
        fixture.queue("a", "f=10", within(policy));
        fixture.submit(job("w", "a", 5).with(json!({"spec": {"active": false}})));
        fixture.submit(job("u", "a", 5));
        fixture.submit(job("v", "a", 5));
        fixture.edit("w", |workload| workload.spec.active = true);
        fixture.settle();
        assert_eq!(fixture.running(), running);
    }
}

#[test]
fn a_lender_reclaims_its_own_quota_and_no_more() {
    for (policy, cpus, evicted) in
        [("Any", 4, &["b2 InCohortReclamation"][..]), ("Any", 6, &[]), ("LowerPriority", 4, &[])]
    {
        let mut fixture = QueueingFixture::new();
        fixture.queue("a", "f=5", reclaim(policy));
        fixture.queue("b", "f=5", json!({}));
        fixture.submit(job("b1", "b", 4).priority(100));
        fixture.submit(job("b2", "b", 4).priority(100));
        fixture.submit(job("w", "a", cpus));
        assert_eq!(victims(&fixture), evicted);
        assert_eq!(fixture.running().contains(&"w"), !evicted.is_empty());
    }
}

#[test]
fn a_borrower_evicts_only_up_to_the_threshold() {
    for (cpus, evicted) in [(5, &["b1 InCohortReclaimWhileBorrowing"][..]), (7, &[])] {
        let mut fixture = QueueingFixture::new();
        let borrowing = json!({"policy": "LowerPriority", "maxPriorityThreshold": 20});
        fixture.queue(
            "a",
            "f=2",
            json!({"preemption": {"reclaimWithinCohort": "LowerPriority", "borrowWithinCohort": borrowing}}),
        );
        fixture.queue("b", "f=2", json!({}));
        fixture.queue("c", "f=6", json!({}));
        fixture.submit(job("b1", "b", 4).priority(10));
        fixture.submit(job("b2", "b", 4).priority(50));
        fixture.submit(job("w", "a", cpus).priority(100));
        assert_eq!(victims(&fixture), evicted);
        assert_eq!(fixture.running().contains(&"w"), cpus == 5);
    }
}

#[test]
fn a_branch_reclaims_the_quota_of_its_cohort() {
    let mut fixture = QueueingFixture::new();
    fixture.apply("Cohort", "near", json!({"spec": {"parentName": "all", "resourceGroups": [group("cpu", "f=4")]}}));
    fixture.queue("a", "f=0", json!({"cohortName": "near", "preemption": {"reclaimWithinCohort": "Any"}}));
    fixture.queue("far", "f=0", json!({}));
    fixture.submit(job("v", "far", 4).priority(100));
    fixture.submit(job("w", "a", 4));
    assert_eq!((fixture.running(), victims(&fixture)), (vec!["w"], vec!["v InCohortReclamation".into()]));
}

fn with_fair_sharing(strategies: &str, quota: &str) -> QueueingFixture {
    let mut fixture = QueueingFixture::with_config(&format!("fairSharing: {{preemptionStrategies: [{strategies}]}}"));
    fixture.apply("Cohort", "all", json!({"spec": {"resourceGroups": [group("cpu", quota)]}}));
    fixture.queue("a", "f=0", reclaim("Any"));
    fixture.queue("b", "f=0", json!({}));
    fixture
}

const BOTH: &str = "LessThanOrEqualToFinalShare, LessThanInitialShare";

#[test]
fn fair_sharing_evicts_until_the_shares_are_even() {
    let mut fixture = with_fair_sharing(BOTH, "f=12");
    for index in 1..=4 {
        fixture.submit(job(&format!("b{index}"), "b", 3));
    }
    for index in 1..=3 {
        fixture.submit(job(&format!("a{index}"), "a", 3));
    }
    assert_eq!(victims(&fixture), ["b3 InCohortFairSharing", "b4 InCohortFairSharing"]);
    assert_eq!(fixture.running(), ["a1", "a2", "b1", "b2"]);
}

#[test]
fn the_second_strategy_evicts_one_large_workload() {
    for (strategies, running) in [("LessThanOrEqualToFinalShare", "large"), (BOTH, "w"), ("LessThanInitialShare", "w")]
    {
        let mut fixture = with_fair_sharing(strategies, "f=10");
        fixture.submit(job("large", "b", 10));
        fixture.submit(job("w", "a", 4));
        assert_eq!(fixture.running(), [running], "{strategies}");
    }
}

#[test]
fn freed_quota_goes_to_the_preemptor_and_then_nothing_changes() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f=6", reclaim("Any"));
    fixture.queue("b", "f=0", json!({}));
    for job in [job("borrower", "b", 2), job("nine", "a", 9), job("six", "a", 6)] {
        fixture.submit(job);
    }
    assert_eq!((fixture.running(), victims(&fixture)), (vec!["six"], vec!["borrower InCohortReclamation".into()]));
    assert!(
        fixture.message("nine").contains("can never fit")
            && fixture.message("borrower").starts_with("Waiting for quota")
    );
    let writes = fixture.writes;
    fixture.wait(1200);
    assert_eq!(fixture.writes, writes);
}

#[test]
fn quota_stays_held_until_each_victim_has_stopped() {
    let mut fixture = QueueingFixture::new();
    fixture.stops_jobs = false;
    fixture.queue("a", "f=4", within("LowerPriority"));
    for job in [job("v1", "a", 2), job("v2", "a", 2), job("w", "a", 4).priority(1)] {
        fixture.submit(job);
    }
    assert!(fixture.message("w").starts_with("It has preempted other jobs"));
    assert_eq!(
        [fixture.condition("v1", "Evicted"), fixture.condition("v2", "Preempted")],
        ["True Preempted", "True InClusterQueue"]
    );
    fixture.stop("v1");
    fixture.wait(5);
    assert_eq!(
        (fixture.running().len(), fixture.usage("a")[0].as_str()),
        (0, "2"),
        "the first victim must not get back in"
    );
    fixture.stop("v2");
    fixture.settle();
    assert_eq!((fixture.running(), victims(&fixture).len()), (vec!["w"], 2));
    fixture.finish("w");
    assert_eq!([fixture.condition("v1", "Evicted"), fixture.condition("v1", "Preempted")], ["False QuotaReserved"; 2]);
}

#[test]
fn a_tree_waits_a_moment_for_the_rest_of_the_victims() {
    let mut fixture = QueueingFixture::new();
    fixture.stops_jobs = false;
    fixture.queue("a", "f=4", within("LowerPriority"));
    fixture.queue("b", "h=1", json!({}));
    for job in [job("v1", "a", 2), job("v2", "a", 2), job("w", "a", 4).priority(1)] {
        fixture.submit(job);
    }
    fixture.stop("v1");
    fixture.submit(job("elsewhere", "b", 1));
    assert_eq!(fixture.running(), ["elsewhere"]);
    assert!(fixture.queues.next_deadline().is_some_and(|due| due < fixture.now + std::time::Duration::from_secs(1)));
}

#[test]
fn a_minimum_run_time_puts_preemption_off() {
    let mut fixture = QueueingFixture::new();
    fixture.queue("a", "f=4", reclaim("Any"));
    fixture.queue("b", "f=0", json!({}));
    fixture.apply("ClusterQueue", "b", json!({"metadata": {"annotations": {"berth.dev/min-run-time": "10m"}}}));
    fixture.submit(job("v", "b", 4));
    fixture.submit(job("w", "a", 4));
    fixture.wait(598);
    assert_eq!(fixture.running(), ["v"]);
    fixture.wait(1);
    assert_eq!(fixture.running(), ["w"]);
}

#[test]
fn a_stream_of_young_jobs_does_not_starve_their_preemptor() {
    for queue in ["a", "b"] {
        let mut fixture = QueueingFixture::new();
        fixture.queue(
            "a",
            "f=2",
            json!({"preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}}),
        );
        fixture.queue("b", "f=0", json!({}));
        fixture.apply("ClusterQueue", queue, json!({"metadata": {"annotations": {"berth.dev/min-run-time": "10m"}}}));
        for name in ["v1", "v2", "v3"] {
            fixture.submit(job(name, queue, 1));
        }
        fixture.submit(job("w", "a", 2).priority(1));
        assert!(fixture.message("w").contains("have not had their berth.dev/min-run-time yet"));
        fixture.finish("v1");
        assert_eq!(fixture.running(), ["v2"]);
        fixture.finish("v2");
        assert_eq!((fixture.running(), victims(&fixture).len()), (vec!["w"], 0));
    }
}

#[test]
fn a_workload_without_a_controller_holds_its_quota_until_it_is_cleared_or_deactivated() {
    for owners in [json!(null), json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "c", "uid": "c"}])] {
        let mut fixture = QueueingFixture::new();
        fixture.queue("a", "f=4", within("LowerPriority"));
        fixture.submit(job("v", "a", 4).with(json!({"metadata": {"ownerReferences": owners}})));
        fixture.wait(7200);
        assert_eq!(fixture.condition("v", "Evicted"), "", "nobody reports on its pods, so it has no default timeout");
        fixture.submit(job("w", "a", 4).priority(1));
        fixture.wait(60);
        assert_eq!((fixture.running(), fixture.condition("v", "Evicted")), (vec![], "True Preempted".into()));
        let mut deactivated = fixture.restarted();
        deactivated.edit("v", |workload| workload.spec.active = false);
        fixture.stop("v");
        for mut fixture in [fixture, deactivated] {
            fixture.wait(1);
            assert_eq!(fixture.running(), ["w"]);
        }
    }
}
