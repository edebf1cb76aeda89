//! What must hold for any set-up, tried on seeded random ones.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::Value;

use super::fixture::Job;
use super::queueing::cache::QuotaView;
use super::queueing::scheduler::{BoundsCache, CycleInput, precheck};
use super::queueing::{WorkloadEventKind, WorkloadId};
use super::{QueueingFixture, job, json};

const SEEDS: u64 = 80;
const STEPS: usize = 30;
const QUEUES: [&str; 4] = ["a", "b", "c", "d"];
const RESOURCES: [&str; 2] = ["cpu", "memory"];

/// By queue, flavor and resource.
type Usage = BTreeMap<[String; 3], i64>;

fn pick(rng: &mut Rng, options: &[&'static str]) -> &'static str {
    options[rng.usize(..options.len())]
}

fn random_groups(rng: &mut Rng, flavors: &[&str], has_parent: bool) -> Value {
    let mut quota = |name| {
        let nominal = 2 * rng.i64(0..=4);
        let [borrowing, lending] = [8, nominal].map(|most| (has_parent && rng.u8(..4) == 0).then(|| rng.i64(0..=most)));
        json!({"name": name, "nominalQuota": nominal, "borrowingLimit": borrowing, "lendingLimit": lending})
    };
    let flavors: Vec<_> =
        flavors.iter().map(|name| json!({"name": name, "resources": RESOURCES.map(&mut quota)})).collect();
    json!([{"coveredResources": RESOURCES, "flavors": flavors}])
}

fn random_queue(rng: &mut Rng, flavors: &[&str]) -> Value {
    let reclaim = pick(rng, &["Never", "LowerPriority", "Any", "Any"]);
    let search = ["MayStopSearch", "TryNextFlavor"];
    json!({
        "cohortName": pick(rng, &["all", "all", "left", "right"]),
        "queueingStrategy": pick(rng, &["StrictFIFO", "BestEffortFIFO", "BestEffortFIFO"]),
        "preemption": {
            "reclaimWithinCohort": reclaim,
            "withinClusterQueue": pick(rng, &["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
            "borrowWithinCohort": {"policy": if reclaim == "Never" { reclaim } else { pick(rng, &["Never", "LowerPriority"]) }},
        },
        "flavorFungibility": {"whenCanBorrow": pick(rng, &search), "whenCanPreempt": pick(rng, &search)},
        "fairSharing": {"weight": rng.u8(0..4)},
        "resourceGroups": random_groups(rng, flavors, true),
    })
}

fn random_cluster(rng: &mut Rng, flavors: &[&str]) -> QueueingFixture {
    let fair = "fairSharing: {preemptionStrategies: [LessThanOrEqualToFinalShare, LessThanInitialShare]}";
    let mut fixture = QueueingFixture::with_config(if rng.bool() { fair } else { "" });
    for (name, parent) in [("all", None), ("left", Some("all")), ("right", Some("all"))] {
        let groups = (rng.u8(..3) == 0).then(|| random_groups(rng, flavors, parent.is_some()));
        fixture.apply("Cohort", name, json!({"spec": {"parentName": parent, "resourceGroups": groups}}));
    }
    for name in QUEUES {
        fixture.queue(name, "", random_queue(rng, flavors));
    }
    for key in ["berth.dev/min-run-time", "berth.dev/starvation-guard"] {
        if flavors.len() > 1 && rng.u8(..4) == 0 {
            fixture.apply("ClusterQueue", pick(rng, &QUEUES), json!({"metadata": {"annotations": {key: "10s"}}}));
        }
    }
    fixture
}

fn random_job(rng: &mut Rng, step: usize) -> Job {
    let requests = json!({"cpu": rng.u8(1..=4), "memory": rng.u8(1..=4)});
    job(&format!("w{step}"), pick(rng, &QUEUES), 0)
        .requests(requests)
        .priority(rng.i32(0..6))
        .pod_set(json!({"count": rng.u8(1..=2)}))
}

/// Submits, finishes or deletes a job, or stops one that was evicted.
fn random_event(rng: &mut Rng, fixture: &mut QueueingFixture, step: usize) {
    let known = rng.choice(fixture.workloads.keys()).cloned();
    match (rng.u8(..10), known) {
        (0 | 1, Some(name)) => fixture.set_condition(&name, "Finished", true, "Succeeded"),
        (2, Some(name)) => fixture.delete(&name),
        (3, Some(name)) => fixture.edit(&name, |workload| workload.spec.priority = Some(rng.i32(0..6))),
        _ => {
            let job = random_job(rng, step);
            fixture.add(if rng.u8(..5) == 0 { job.pod_set(json!({"count": 4, "minCount": 1})) } else { job });
        }
    }
}

/// From the stored objects alone.
fn stored_usage(fixture: &QueueingFixture, counts: impl Fn(&str) -> bool) -> Usage {
    let mut usage = Usage::new();
    let admitted = fixture.workloads.iter().filter(|(name, workload)| !workload.is_finished() && counts(name));
    for admission in admitted.filter_map(|(_, workload)| workload.status.admission.as_ref()) {
        let set = &admission.pod_set_assignments[0];
        for (resource, flavor) in &set.flavors {
            let key = [admission.cluster_queue.clone(), flavor.clone(), resource.clone()];
            *usage.entry(key).or_default() +=
                set.resource_usage.get(resource.as_str()).unwrap().as_str().parse::<i64>().unwrap();
        }
    }
    usage
}

/// What a node has left to lend (negative if it borrows), or `None` if it or a node below is over its limit.
/// This is a different formulation from the core's, on purpose.
fn balance(
    fixture: &QueueingFixture,
    usage: &Usage,
    (kind, name): (&str, &str),
    flavor: &str,
    resource: usize,
) -> Option<i64> {
    let flavors = fixture.setup[&(kind.into(), name.into())]["spec"]["resourceGroups"][0]["flavors"].as_array();
    let quota = flavors
        .into_iter()
        .flatten()
        .find(|entry| entry["name"] == flavor)
        .map_or(&Value::Null, |entry| &entry["resources"][resource]);
    let mut left = quota["nominalQuota"].as_i64().unwrap_or(0);
    left -= usage.get(&[name, flavor, RESOURCES[resource]].map(String::from)).unwrap_or(&0);
    for ((kind, child), object) in &fixture.setup {
        if object["spec"]["cohortName"] == name || object["spec"]["parentName"] == name {
            left += balance(fixture, usage, (kind, child), flavor, resource)?;
        }
    }
    let may_borrow = if name == "all" { 0 } else { quota["borrowingLimit"].as_i64().unwrap_or(i64::MAX) };
    (-left <= may_borrow).then(|| left.min(quota["lendingLimit"].as_i64().unwrap_or(i64::MAX)))
}

fn is_allowed(fixture: &QueueingFixture, usage: &Usage) -> bool {
    let pairs = [("f", 0), ("f", 1), ("g", 0), ("g", 1)];
    pairs.into_iter().all(|(flavor, resource)| balance(fixture, usage, ("Cohort", "all"), flavor, resource).is_some())
}

#[test]
fn usage_never_exceeds_what_the_tree_allows_in_any_order_of_writes() {
    let mut most_running = 0;
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let (mut fixture, mut in_flight) = (random_cluster(&mut rng, &["f", "g"]), Vec::new());
        for step in 0..2 * STEPS {
            random_event(&mut rng, &mut fixture, step);
            in_flight.extend(fixture.queues.decide(fixture.now).writes);
            in_flight.extend(fixture.queues.next_explanation(fixture.now));
            rng.shuffle(&mut in_flight);
            for write in in_flight.split_off(rng.usize(..=in_flight.len() / 2)) {
                fixture.perform(write);
                assert!(is_allowed(&fixture, &stored_usage(&fixture, |_| true)), "seed {seed}, step {step}");
            }
            let stopping: Vec<_> = fixture.workloads.keys().filter(|_| rng.u8(..3) == 0).cloned().collect();
            for name in &stopping {
                fixture.stop(name);
            }
        }
        most_running = fixture.running().len().max(most_running);
    }
    assert!(most_running >= 10, "the scenarios admit too little to show anything");
}

/// Everything that decisions depend on, by name.
fn digest(fixture: &QueueingFixture) -> String {
    let (queues, mut digest) = (&fixture.queues, String::new());
    let name = |id: &WorkloadId| queues.workloads.get(*id).unwrap().spec.object.name.clone();
    for report in queues.queue_reports() {
        let (tree, queue) = queues.cache.hierarchy.queue(report.name).unwrap();
        let pending: Vec<_> = queues.queues.pending(queue).front(usize::MAX).iter().map(name).collect();
        let admitted: BTreeMap<_, _> = queue
            .admitted
            .values()
            .map(|each| (name(&each.id), (each.preemption_order.priority, each.evicted)))
            .collect();
        let available: Vec<_> =
            queue.quotas.iter().flatten().flatten().map(|index| tree.quota().available(*index)).collect();
        let cohorts: Vec<_> =
            report.cohorts().map(|cohort| (cohort, queues.cohort_report(cohort).unwrap().share)).collect();
        digest +=
            &format!("{:?}\n{pending:?}\n{admitted:?}\n{available:?}\n{cohorts:?}\n", fixture.status(report.name));
    }
    digest
}

#[test]
fn the_incremental_state_equals_one_rebuilt_from_scratch() {
    for seed in 0..SEEDS / 2 {
        let mut rng = Rng::with_seed(seed);
        let mut fixture = random_cluster(&mut rng, &["f", "g"]);
        for step in 0..STEPS {
            random_event(&mut rng, &mut fixture, step);
            let (queue, cohort) = (pick(&mut rng, &QUEUES), pick(&mut rng, &["all", "left", "right"]));
            let parent = rng.choice([Some("all"), Some("left"), Some("top"), None]).unwrap();
            match rng.u8(..16) {
                0..3 => fixture.queue(queue, "", random_queue(&mut rng, &["g", "f"][..1 + step % 2])),
                3 | 4 => fixture.apply("Cohort", cohort, json!({"spec": {"parentName": parent}})),
                5 => fixture.apply("Cohort", cohort, json!(null)),
                6 => fixture.apply(pick(&mut rng, &["ClusterQueue", "LocalQueue"]), queue, json!(null)),
                7 => fixture.apply("ResourceFlavor", "f", json!(null)),
                _ => {}
            }
            fixture.stops_jobs = rng.bool();
            fixture.settle();
            let mut rebuilt = fixture.restarted();
            rebuilt.queues.reconcile_without_scheduling(fixture.now);
            assert_eq!(digest(&fixture), digest(&rebuilt), "seed {seed}, step {step}");
        }
    }
}

#[test]
fn a_clone_of_an_observed_core_decides_as_a_fresh_one() {
    let mut writes = 0;
    for seed in 0..SEEDS / 4 {
        let mut rng = Rng::with_seed(seed);
        let mut fixture = random_cluster(&mut rng, &["f", "g"]);
        for step in 0..STEPS {
            random_event(&mut rng, &mut fixture, step);
            // A deactivation is written by the reconciliation that `reconcile_without_scheduling` runs, and not by a cycle.
            if let Some(name) = rng.choice(fixture.workloads.keys()).filter(|_| step % 5 == 0).cloned() {
                fixture.edit(&name, |workload| workload.spec.active = false);
            }
            let mut fresh = fixture.restarted().queues;
            let mut observed = fresh.clone();
            observed.reconcile_without_scheduling(fixture.now);
            let expected = fresh.decide(fixture.now);
            writes += expected.writes.len();
            for mut core in [observed.clone(), observed] {
                assert_eq!(
                    format!("{:?}", core.decide(fixture.now)),
                    format!("{expected:?}"),
                    "seed {seed}, step {step}"
                );
            }
            fixture.settle();
        }
    }
    assert!(writes > 100, "only {writes} writes were compared");
}

#[test]
fn no_victim_is_evicted_needlessly() {
    let mut checked = 0;
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let mut fixture = random_cluster(&mut rng, &["f"]);
        for step in 0..STEPS {
            let job = random_job(&mut rng, step);
            fixture.add(job.clone());
            let writes = fixture.queues.decide(fixture.now).writes;
            let by_newcomer = |write: &super::queueing::WorkloadWrite| {
                let mut events = write.events.iter();
                events.any(|event| {
                    matches!(event.kind, WorkloadEventKind::Preempting { .. })
                        && event.object.name == format!("w{step}")
                })
            };
            if !writes.is_empty() && writes.iter().all(by_newcomer) {
                let victims: Vec<_> = writes.iter().map(|write| write.object.name.as_str()).collect();
                assert!(
                    fits_beside(&fixture, &job, |name| !victims.contains(&name)).0,
                    "seed {seed}, step {step}: in vain"
                );
                for spared in &victims {
                    let (fits, borrows) =
                        fits_beside(&fixture, &job, |name| name == *spared || !victims.contains(&name));
                    // Some victims may be evicted only by a Workload that then stays within its nominal quota.
                    let keeps_it_from_borrowing =
                        borrows && !fits_beside(&fixture, &job, |name| !victims.contains(&name)).1;
                    assert!(!fits || keeps_it_from_borrowing, "seed {seed}, step {step}: {spared} of {victims:?}");
                    checked += 1;
                }
            }
            for write in writes {
                fixture.perform(write);
            }
            fixture.settle();
        }
    }
    assert!(checked > 100, "only {checked} victims were checked");
}

/// Whether the job fits beside those that stay, and whether its queue then borrows.
fn fits_beside(fixture: &QueueingFixture, job: &Job, stays: impl Fn(&str) -> bool) -> (bool, bool) {
    let (mut usage, mut borrows) = (stored_usage(fixture, stays), false);
    let (queue, set) = (job.0["spec"]["queueName"].as_str().unwrap(), &job.0["spec"]["podSets"][0]);
    let quotas =
        &fixture.setup[&("ClusterQueue".into(), queue.into())]["spec"]["resourceGroups"][0]["flavors"][0]["resources"];
    for (index, resource) in RESOURCES.into_iter().enumerate() {
        let request = set["template"]["spec"]["containers"][0]["resources"]["requests"][resource].as_i64().unwrap();
        let used = usage.entry([queue, "f", resource].map(String::from)).or_default();
        *used += request * set["count"].as_i64().unwrap();
        borrows |= *used > quotas[index]["nominalQuota"].as_i64().unwrap();
    }
    (is_allowed(fixture, &usage), borrows)
}

#[test]
fn every_run_settles_with_a_reason_for_all_that_wait() {
    let mut repeated = 0;
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let mut fixture = random_cluster(&mut rng, &["f", "g"][..1 + seed as usize % 2]);
        for step in 0..STEPS {
            random_event(&mut rng, &mut fixture, step);
            fixture.events.clear();
            fixture.wait(2);
            let evictions = |name: &String| {
                fixture
                    .events
                    .iter()
                    .filter(|event| {
                        event.object.name == *name && matches!(event.kind, WorkloadEventKind::Preempted { .. })
                    })
                    .count()
            };
            repeated += fixture.workloads.keys().filter(|name| evictions(name) > 1).count();
        }
        fixture.wait(600);
        let writes = fixture.writes;
        fixture.wait(1000);
        assert_eq!(fixture.writes, writes, "seed {seed}");
        for (name, workload) in fixture
            .workloads
            .iter()
            .filter(|(_, workload)| !workload.has_admitted_condition() && !workload.is_finished())
        {
            let why =
                fixture.queues.why(&(&super::model::ObjectId::of(&workload.metadata)).into(), fixture.now).unwrap();
            assert!(
                fixture.message(name).starts_with(&format!("{why:#}")),
                "seed {seed}: {} but {why}",
                fixture.message(name)
            );
        }
    }
    assert!(repeated > 0, "no scenario has a preemption loop to end");
}

#[test]
fn the_precheck_passes_over_no_workload_that_could_be_admitted() {
    let mut rejected = 0;
    for seed in 0..SEEDS / 2 {
        let mut rng = Rng::with_seed(seed);
        let mut fixture = random_cluster(&mut rng, &["f", "g"]);
        for step in 0..STEPS {
            random_event(&mut rng, &mut fixture, step);
            let mut copy = fixture.restarted();
            copy.queues.reconcile_without_scheduling(fixture.now);
            let strategies = fixture.config.fair_sharing.clone().unwrap_or_default().preemption_strategies;
            let core = &mut copy.queues;
            let tree = core.cache.hierarchy.tree(core.queues.next_tree_to_schedule(fixture.now).unwrap()).unwrap();
            let queues = core.queues.tree_mut(tree.id());
            queues.start_cycle(tree, seed % 2 == 0);
            if !precheck::is_worth_trying(&mut BoundsCache::default().of(tree, !strategies.is_empty()), queues) {
                rejected += 1;
                // The cycles below take no shortcuts, and skip a precheck that has passed once.
                core.scheduler.reports_considered = true;
                queues.passes_precheck(tree, |_| true);
                let input = CycleInput {
                    tree,
                    topology: core.tas.cache(),
                    strategies: &strategies,
                    bookings: &core.cache.bookings,
                    now: Default::default(),
                    max_heads: 0,
                };
                let mut rounds = std::iter::repeat_with(|| core.scheduler.schedule(&input, queues)).take(2 * STEPS);
                assert!(
                    rounds.all(|result| result.admissions.is_empty() && result.preemptions.is_empty()),
                    "seed {seed}, step {step}"
                );
            }
            fixture.settle();
        }
    }
    assert!(rejected > 50, "the precheck said no only {rejected} times");
}
