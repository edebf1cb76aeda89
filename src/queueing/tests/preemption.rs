//! Who is evicted for whom.

use serde_json::Value;

use super::queueing::Happening;
use super::world::group;
use super::{World, job, json};

fn within(policy: &str) -> Value {
    json!({"cohortName": null, "preemption": {"withinClusterQueue": policy}})
}

fn reclaim(policy: &str) -> Value {
    json!({"preemption": {"reclaimWithinCohort": policy}})
}

/// Every preemption so far, as the victim and the reason.
fn victims(world: &World) -> Vec<String> {
    let preemptions = world.notices.iter().filter_map(|notice| match &notice.what {
        Happening::Preempted { cause, .. } => Some(format!("{} {}", notice.object.name, cause.code())),
        _ => None,
    });
    let mut victims: Vec<_> = preemptions.collect();
    victims.sort();
    victims
}

#[test]
fn fungibility_chooses_between_preemption_and_the_next_flavor() {
    for (policy, flavor, evicted) in [("TryNextFlavor", "f2", &[][..]), ("MayStopSearch", "f1", &["v InClusterQueue"])]
    {
        let mut world = World::new();
        world.queue("a", "f1=4 f2=4", within("LowerPriority"));
        world.apply("ClusterQueue", "a", json!({"spec": {"flavorFungibility": {"whenCanPreempt": policy}}}));
        world.submit(job("v", "a", 4));
        world.submit(job("w", "a", 4).priority(10));
        assert_eq!(world.placed()["w"], flavor);
        assert_eq!(victims(&world), evicted);
    }
}

#[test]
fn the_preference_ranks_preemption_against_borrowing() {
    for (preference, flavor) in [("BorrowingOverPreemption", "f2"), ("PreemptionOverBorrowing", "f1")] {
        let mut world = World::new();
        let fungibility = json!({"whenCanBorrow": "TryNextFlavor", "preference": preference});
        world.queue(
            "a",
            "f1=4 f2=0",
            json!({"flavorFungibility": fungibility, "preemption": {"withinClusterQueue": "LowerPriority"}}),
        );
        world.queue("b", "f2=4", json!({}));
        world.submit(job("v", "a", 4));
        world.submit(job("w", "a", 4).priority(10));
        assert_eq!(world.placed()["w"], flavor);
    }
}

#[test]
fn only_the_victims_that_are_needed_go() {
    for (cpus, evicted) in [(6, &["c InClusterQueue"][..]), (7, &["a InClusterQueue", "c InClusterQueue"]), (11, &[])] {
        let mut world = World::new();
        world.queue("q", "f=10", within("LowerPriority"));
        for (name, cpus, priority) in [("a", 2, 1), ("b", 2, 2), ("c", 6, 3)] {
            world.submit(job(name, "q", cpus).priority(priority));
        }
        world.submit(job("w", "q", cpus).priority(10));
        assert_eq!(victims(&world), evicted);
        assert_eq!(world.running().contains(&"w"), cpus <= 10);
    }
}

#[test]
fn a_newer_workload_of_equal_priority_yields_only_if_the_policy_says_so() {
    for (policy, running) in [("LowerOrNewerEqualPriority", ["u", "w"]), ("LowerPriority", ["u", "v"])] {
        let mut world = World::new();
        world.queue("a", "f=10", within(policy));
        world.submit(job("w", "a", 5).with(json!({"spec": {"active": false}})));
        world.submit(job("u", "a", 5));
        world.submit(job("v", "a", 5));
        world.edit("w", |workload| workload.spec.active = true);
        world.settle();
        assert_eq!(world.running(), running);
    }
}

#[test]
fn a_lender_reclaims_its_own_quota_and_no_more() {
    for (policy, cpus, evicted) in
        [("Any", 4, &["b2 InCohortReclamation"][..]), ("Any", 6, &[]), ("LowerPriority", 4, &[])]
    {
        let mut world = World::new();
        world.queue("a", "f=5", reclaim(policy));
        world.queue("b", "f=5", json!({}));
        world.submit(job("b1", "b", 4).priority(100));
        world.submit(job("b2", "b", 4).priority(100));
        world.submit(job("w", "a", cpus));
        assert_eq!(victims(&world), evicted);
        assert_eq!(world.running().contains(&"w"), !evicted.is_empty());
    }
}

#[test]
fn a_borrower_evicts_only_up_to_the_threshold() {
    for (cpus, evicted) in [(5, &["b1 InCohortReclaimWhileBorrowing"][..]), (7, &[])] {
        let mut world = World::new();
        let borrowing = json!({"policy": "LowerPriority", "maxPriorityThreshold": 20});
        world.queue(
            "a",
            "f=2",
            json!({"preemption": {"reclaimWithinCohort": "LowerPriority", "borrowWithinCohort": borrowing}}),
        );
        world.queue("b", "f=2", json!({}));
        world.queue("c", "f=6", json!({}));
        world.submit(job("b1", "b", 4).priority(10));
        world.submit(job("b2", "b", 4).priority(50));
        world.submit(job("w", "a", cpus).priority(100));
        assert_eq!(victims(&world), evicted);
        assert_eq!(world.running().contains(&"w"), cpus == 5);
    }
}

#[test]
fn a_branch_reclaims_the_quota_of_its_cohort() {
    let mut world = World::new();
    world.apply("Cohort", "near", json!({"spec": {"parentName": "all", "resourceGroups": [group("cpu", "f=4")]}}));
    world.queue("a", "f=0", json!({"cohortName": "near", "preemption": {"reclaimWithinCohort": "Any"}}));
    world.queue("far", "f=0", json!({}));
    world.submit(job("v", "far", 4).priority(100));
    world.submit(job("w", "a", 4));
    assert_eq!((world.running(), victims(&world)), (vec!["w"], vec!["v InCohortReclamation".into()]));
}

fn fair_world(strategies: &str, quota: &str) -> World {
    let mut world = World::with_config(&format!("fairSharing: {{preemptionStrategies: [{strategies}]}}"));
    world.apply("Cohort", "all", json!({"spec": {"resourceGroups": [group("cpu", quota)]}}));
    world.queue("a", "f=0", reclaim("Any"));
    world.queue("b", "f=0", json!({}));
    world
}

const BOTH: &str = "LessThanOrEqualToFinalShare, LessThanInitialShare";

#[test]
fn fair_sharing_evicts_until_the_shares_are_even() {
    let mut world = fair_world(BOTH, "f=12");
    (1..=4).for_each(|index| world.submit(job(&format!("b{index}"), "b", 3)));
    (1..=3).for_each(|index| world.submit(job(&format!("a{index}"), "a", 3)));
    assert_eq!(victims(&world), ["b3 InCohortFairSharing", "b4 InCohortFairSharing"]);
    assert_eq!(world.running(), ["a1", "a2", "b1", "b2"]);
}

#[test]
fn the_second_strategy_evicts_one_large_workload() {
    for (strategies, running) in [("LessThanOrEqualToFinalShare", "large"), (BOTH, "w"), ("LessThanInitialShare", "w")]
    {
        let mut world = fair_world(strategies, "f=10");
        world.submit(job("large", "b", 10));
        world.submit(job("w", "a", 4));
        assert_eq!(world.running(), [running], "{strategies}");
    }
}

#[test]
fn freed_quota_goes_to_the_preemptor_and_then_nothing_changes() {
    let mut world = World::new();
    world.queue("a", "f=6", reclaim("Any"));
    world.queue("b", "f=0", json!({}));
    [job("borrower", "b", 2), job("nine", "a", 9), job("six", "a", 6)].into_iter().for_each(|job| world.submit(job));
    assert_eq!((world.running(), victims(&world)), (vec!["six"], vec!["borrower InCohortReclamation".into()]));
    assert!(
        world.message("nine").contains("can never fit") && world.message("borrower").starts_with("Waiting for quota")
    );
    let writes = world.writes;
    world.wait(1200);
    assert_eq!(world.writes, writes);
}

#[test]
fn quota_stays_held_until_each_victim_has_stopped() {
    let mut world = World::new();
    world.stops_jobs = false;
    world.queue("a", "f=4", within("LowerPriority"));
    [job("v1", "a", 2), job("v2", "a", 2), job("w", "a", 4).priority(1)].into_iter().for_each(|job| world.submit(job));
    assert!(world.message("w").starts_with("It has preempted other jobs"));
    assert_eq!(
        [world.condition("v1", "Evicted"), world.condition("v2", "Preempted")],
        ["True Preempted", "True InClusterQueue"]
    );
    world.stop("v1");
    world.wait(5);
    assert_eq!(
        (world.running().len(), world.usage("a")[0].as_str()),
        (0, "2"),
        "the first victim must not get back in"
    );
    world.stop("v2");
    world.settle();
    assert_eq!((world.running(), victims(&world).len()), (vec!["w"], 2));
    world.finish("w");
    assert_eq!([world.condition("v1", "Evicted"), world.condition("v1", "Preempted")], ["False QuotaReserved"; 2]);
}

#[test]
fn a_tree_waits_a_moment_for_the_rest_of_the_victims() {
    let mut world = World::new();
    world.stops_jobs = false;
    world.queue("a", "f=4", within("LowerPriority"));
    world.queue("b", "h=1", json!({}));
    [job("v1", "a", 2), job("v2", "a", 2), job("w", "a", 4).priority(1)].into_iter().for_each(|job| world.submit(job));
    world.stop("v1");
    world.submit(job("elsewhere", "b", 1));
    assert_eq!(world.running(), ["elsewhere"]);
    assert!(world.queues.next_deadline().is_some_and(|due| due < world.now + std::time::Duration::from_secs(1)));
}

#[test]
fn a_minimum_run_time_puts_preemption_off() {
    let mut world = World::new();
    world.queue("a", "f=4", reclaim("Any"));
    world.queue("b", "f=0", json!({}));
    world.apply("ClusterQueue", "b", json!({"metadata": {"annotations": {"berth.dev/min-run-time": "10m"}}}));
    world.submit(job("v", "b", 4));
    world.submit(job("w", "a", 4));
    world.wait(598);
    assert_eq!(world.running(), ["v"]);
    world.wait(1);
    assert_eq!(world.running(), ["w"]);
}

#[test]
fn a_stream_of_young_jobs_does_not_starve_their_preemptor() {
    for queue in ["a", "b"] {
        let mut world = World::new();
        world.queue(
            "a",
            "f=2",
            json!({"preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}}),
        );
        world.queue("b", "f=0", json!({}));
        world.apply("ClusterQueue", queue, json!({"metadata": {"annotations": {"berth.dev/min-run-time": "10m"}}}));
        ["v1", "v2", "v3"].into_iter().for_each(|name| world.submit(job(name, queue, 1)));
        world.submit(job("w", "a", 2).priority(1));
        assert!(world.message("w").contains("have not had their berth.dev/min-run-time yet"));
        world.finish("v1");
        assert_eq!(world.running(), ["v2"]);
        world.finish("v2");
        assert_eq!((world.running(), victims(&world).len()), (vec!["w"], 0));
    }
}

#[test]
fn a_workload_without_a_controller_gives_its_quota_back_by_itself() {
    for owners in [json!(null), json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "c", "uid": "c"}])] {
        let mut world = World::new();
        world.queue("a", "f=4", within("LowerPriority"));
        world.submit(job("v", "a", 4).with(json!({"metadata": {"ownerReferences": owners}})));
        world.wait(7200);
        assert_eq!(world.condition("v", "Evicted"), "", "nobody reports on its pods, so it has no default timeout");
        world.submit(job("w", "a", 4).priority(1));
        assert_eq!((world.running(), world.condition("v", "Requeued")), (vec!["w"], "True Preempted".into()));
    }
}
