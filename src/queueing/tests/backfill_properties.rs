//! What backfill promises, tried on seeded random clusters. The judge is the time at which each job is admitted.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::Timestamp;

use super::api::kueue::{Conditions, condition};
use super::fixture::Job;
use super::topology::{Racks, gang};
use super::{QueueingFixture, job, json};

const STEPS: usize = 40;

/// Each job's earliest latest start, and the faults so far.
#[derive(Default)]
struct Promises {
    latest: BTreeMap<String, Timestamp>,
    given: usize,
    faults: Vec<String>,
}

impl Promises {
    /// A latest start may only move up, and the job has to start by it.
    fn check(&mut self, fixture: &QueueingFixture, context: &str) {
        let conditions = |name: &str| &fixture.workloads[name].status.conditions;
        let is_new = |name: &str| {
            !conditions(name).is_true(condition::ADMITTED) && conditions(name).of_type(condition::EVICTED).is_none()
        };
        let queues = fixture.queues.queue_reports().map(|queue| queue.name.clone());
        let starts = queues.flat_map(|queue| fixture.queues.start_times(&queue, fixture.now));
        let stated: BTreeMap<_, _> = starts.filter_map(|(key, it)| Some((key.name.to_string(), it.latest?))).collect();
        self.latest.retain(|name, latest| {
            let admitted = conditions(name)
                .find_true(condition::ADMITTED)
                .filter(|_| conditions(name).of_type(condition::EVICTED).is_none());
            let is_late =
                admitted.map(|it| it.last_transition_time.0).or(is_new(name).then_some(fixture.now)) > Some(*latest);
            // A start by preemption has a larger margin, and may take the place of one that is a moment later.
            let has_slipped =
                is_new(name) && stated.get(name).is_some_and(|new| new.as_second() > latest.as_second() + 10);
            if is_late || has_slipped {
                self.faults.push(format!(
                    "{context}: {name} was promised {latest}; now {}: {:?}",
                    fixture.now,
                    stated.get(name)
                ));
            }
            is_new(name) && !is_late && !has_slipped
        });
        for (name, latest) in stated.into_iter().filter(|(name, _)| is_new(name)) {
            self.given += usize::from(!self.latest.contains_key(&name));
            self.latest.entry(name).and_modify(|known| *known = latest.min(*known)).or_insert(latest);
        }
    }

    /// The one thing here that may move a latest start.
    fn forgive_below(&mut self, fixture: &QueueingFixture, new: &Job) {
        let spec = &new.0["spec"];
        self.latest.retain(|name, _| {
            let own = &fixture.workloads[name].spec;
            spec["queueName"] != own.queue_name.as_str() || spec["priority"].as_i64() <= own.priority.map(i64::from)
        });
    }

    fn conclude(&self, at_least: usize) {
        assert!(self.faults.is_empty(), "{} faults:\n{}", self.faults.len(), self.faults.join("\n"));
        assert!(self.given >= at_least, "only {} latest starts were given", self.given);
    }
}

fn with_limit(rng: &mut Rng, job: Job) -> Job {
    let limited = job.for_seconds(rng.u32(20..400));
    if rng.u8(..20) == 0 { limited.with(json!({"spec": {"maximumExecutionTimeSeconds": null}})) } else { limited }
}

fn finish_any(rng: &mut Rng, fixture: &mut QueueingFixture) {
    if let Some(name) = rng.choice(fixture.running()).map(str::to_owned) {
        fixture.finish(&name);
    }
}

#[test]
fn no_latest_start_is_missed_in_any_cohort_and_a_restart_states_the_same() {
    let mut promises = Promises::default();
    for seed in 0..std::env::var("BERTH_SEEDS").map_or(12, |count| count.parse().unwrap()) {
        let (mut rng, mut fixture) = (Rng::with_seed(seed), QueueingFixture::new());
        let queues = &["a", "b", "c"][..rng.usize(1..=3)];
        let (has_priorities, has_two_flavors) = (rng.bool(), rng.u8(..3) == 0);
        for (position, name) in queues.iter().enumerate() {
            let limits = rng.choice(["", "", "+2", "-4"]).filter(|_| queues.len() > 1).unwrap_or_default();
            let flavors = format!("f={}{limits} {}", rng.u8(6..12), if has_two_flavors { "g=6" } else { "" });
            let preemption = json!({
                "withinClusterQueue": rng.choice(["Never", "LowerPriority"]),
                "reclaimWithinCohort": rng.choice(["Never", "Never", "LowerPriority", "Any"]),
            });
            let strategy = rng.choice(["StrictFIFO", "BestEffortFIFO"]);
            fixture.queue(name, &flavors, json!({"preemption": preemption, "queueingStrategy": strategy}));
            if position == 0 || rng.bool() {
                fixture.turn_on_backfill(name);
            }
        }
        promises.latest.clear();
        for step in 0..STEPS {
            let context = format!("seed {seed}, step {step}");
            match rng.u8(..10) {
                0..6 => {
                    let cpus = if rng.bool() { rng.u8(1..4) } else { rng.u8(4..11) };
                    let priority = if has_priorities { rng.i32(0..3) } else { 0 };
                    let new = job(&format!("w{step}"), queues[rng.usize(..queues.len())], cpus).priority(priority);
                    promises.forgive_below(&fixture, &new);
                    fixture.submit(with_limit(&mut rng, new));
                }
                6..8 => finish_any(&mut rng, &mut fixture),
                _ => {}
            }
            fixture.wait(rng.u64(1..40));
            promises.check(&fixture, &context);
            if step % 16 == 15 {
                let before: Vec<_> = promises.latest.keys().map(|name| fixture.start_of(name).latest).collect();
                fixture = fixture.restarted();
                fixture.settle();
                let after: Vec<_> = promises.latest.keys().map(|name| fixture.start_of(name).latest).collect();
                if before != after {
                    promises.faults.push(format!("{context}: {before:?} before a restart, {after:?} after it"));
                }
            }
        }
    }
    promises.conclude(25);
}

#[test]
fn no_latest_start_is_missed_on_racks() {
    let mut promises = Promises::default();
    for seed in 0..std::env::var("BERTH_SEEDS").map_or(4, |count| count.parse().unwrap()) {
        let (mut rng, mut racks) = (Rng::with_seed(seed), Racks::new("a1 a2 b1 b2 b3", json!({})));
        racks.fixture.turn_on_backfill("a");
        promises.latest.clear();
        for step in 0..STEPS {
            if rng.u8(..4) == 0 {
                finish_any(&mut rng, &mut racks.fixture);
            } else {
                let new = gang(&format!("w{step}"), rng.u32(1..5), rng.u32(2..=8));
                racks.submit(with_limit(&mut rng, new));
            }
            racks.wait(rng.u64(1..40));
            promises.check(&racks.fixture, &format!("seed {seed}, step {step}"));
        }
    }
    promises.conclude(5);
}
