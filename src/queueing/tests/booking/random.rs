//! What must hold for any Reservations of quota, judged by the stored objects alone.

use fastrand::Rng;
use serde_json::json;

use super::{at, cpus};
use crate::api::kueue::{Workload, condition};
use crate::api::meta;
use crate::api::reservation::{RESERVATION_LABEL, ReservationPhase};
use crate::queueing::WorkloadEventKind;
use crate::queueing::tests::{QueueingFixture, job};

const SEEDS: u64 = 16;
const QUEUES: [&str; 3] = ["a", "b", "c"];
/// By then every window is over.
const HORIZON: i64 = 420;

struct Booked {
    name: String,
    queue: usize,
    cpus: u32,
    start: i64,
    end: i64,
}

fn book(fixture: &mut QueueingFixture, rng: &mut Rng, number: usize) -> Option<Booked> {
    let start = fixture.now.duration_since(at(0)).as_secs() + rng.i64(0..120);
    let (name, queue, amount, end) = (format!("r{number}"), rng.usize(..3), rng.u32(1..=8), start + rng.i64(10..80));
    fixture.book(&name, (start, end), cpus(QUEUES[queue], amount));
    (fixture.publish(&name).phase != ReservationPhase::Refused).then_some(Booked {
        name,
        queue,
        cpus: amount,
        start,
        end,
    })
}

fn held(workload: &Workload) -> u32 {
    let admission = workload.status.admission.as_ref().filter(|_| !workload.is_finished());
    admission.map_or(0, |it| it.pod_set_assignments[0].resource_usage.get("cpu").unwrap().as_str().parse().unwrap())
}

/// Returns how many windows were probed, and how many jobs were evicted for one.
fn run(seed: u64) -> [usize; 2] {
    let (mut rng, mut fixture) = (Rng::with_seed(seed), QueueingFixture::new());
    let nominal = QUEUES.map(|name| {
        let nominal = rng.u32(4..=10);
        let limits = ["", "", "+3", "-2"][rng.usize(..4)];
        let preemption = json!({"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"});
        let strategy = ["StrictFIFO", "BestEffortFIFO", "BestEffortFIFO"][rng.usize(..3)];
        let more = json!({"queueingStrategy": strategy, "preemption": rng.bool().then_some(preemption)});
        fixture.queue(name, &format!("f={nominal}{limits}"), more);
        if rng.u8(..3) == 0 {
            fixture.apply("QueuePolicy", name, json!({"metadata": {"name": name}, "spec": {"backfill": true}}));
        }
        nominal
    });
    let books_first = seed.is_multiple_of(2);
    let mut accepted: Vec<_> =
        (0..if books_first { 4 } else { 0 }).filter_map(|n| book(&mut fixture, &mut rng, n)).collect();
    let (mut probes, mut evictions) = (0, 0);
    for step in 0..24 {
        let mut new = job(&format!("w{step}"), QUEUES[rng.usize(..3)], rng.u32(1..=6)).priority(rng.i32(0..3));
        if let Some(own) = rng.choice(&accepted).filter(|_| rng.u8(..4) == 0) {
            new = job(&format!("w{step}"), QUEUES[own.queue], rng.u32(1..=own.cpus)).booked_on(&own.name);
        }
        fixture.submit(if rng.bool() { new.ending_after(rng.i64(5..90)).grace(rng.i64(0..3)) } else { new });
        if !books_first && step % 5 == 4 {
            accepted.extend(book(&mut fixture, &mut rng, step));
        }
        if let Some(name) = rng.choice(fixture.running()).filter(|_| rng.u8(..4) == 0).map(str::to_owned) {
            fixture.finish(&name);
        }
        fixture.wait(rng.u64(1..8));
        evictions += fixture
            .events
            .drain(..)
            .filter(|it| matches!(&it.kind, WorkloadEventKind::Evicted { cause, .. } if cause == "Reservation"))
            .count();
        if rng.u8(..10) == 0 {
            fixture = fixture.restarted();
            fixture.settle();
        }

        let now = fixture.now.duration_since(at(0)).as_secs();
        let open: Vec<_> = accepted.iter().filter(|it| it.start <= now && now + 2 < it.end).collect();
        for (queue, nominal) in nominal.iter().enumerate() {
            assert!(
                open.iter().filter(|it| it.queue == queue).map(|it| it.cpus).sum::<u32>() <= *nominal,
                "seed {seed}"
            );
        }
        assert!(fixture.workloads.values().map(held).sum::<u32>() <= nominal.iter().sum(), "seed {seed}");
        // Whatever its own jobs leave of an open window, a further one gets at once.
        for own in open.into_iter().filter(|_| step % 3 == 0) {
            let is_own = |it: &&Workload| meta::label(&it.metadata, RESERVATION_LABEL) == Some(&own.name);
            let used: u32 = fixture.workloads.values().filter(is_own).map(held).sum();
            assert!(used <= own.cpus, "seed {seed}, step {step}: {} gave {used}", own.name);
            if used < own.cpus {
                let mut probed = fixture.restarted();
                probed.submit(
                    job("probe", QUEUES[own.queue], own.cpus - used).ending_after(1).priority(99).booked_on(&own.name),
                );
                assert!(probed.running().contains(&"probe"), "seed {seed}, step {step}: {}", probed.message("probe"));
                probes += 1;
            }
        }
    }
    assert!(!books_first || evictions == 0, "seed {seed}: a job that was let in had to be evicted");
    fixture.wait_until_second(HORIZON);
    for name in
        fixture.workloads.keys().filter(|name| fixture.condition(name, condition::QUOTA_RESERVED).starts_with("False"))
    {
        let why = fixture
            .queues
            .why(&crate::model::NamespacedName { namespace: "team".into(), name: name.into() }, fixture.now);
        assert!(!why.is_some_and(|why| why.to_string().contains("Reservation")), "seed {seed}: {name} still waits");
    }
    [probes, evictions]
}

#[test]
fn an_accepted_reservation_is_met_and_no_job_that_was_let_in_is_evicted_for_it() {
    let [probes, evictions] = (0..SEEDS).map(run).fold([0, 0], |sum, one| [sum[0] + one[0], sum[1] + one[1]]);
    assert!(probes > 10 && evictions > 0, "{probes} probes and {evictions} evictions");
}
