//! Users scale and deactivate, checks answer and berth crashes, between any two writes.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::kubernetes::is_bound;
use super::topology::in_rack;
use super::*;

const SEEDS: u64 = 25;
const QUOTA: u32 = 8;
const JOBS: [(&str, i32); 3] = [("j", 1), ("k", 1), ("high", 2)];

impl World {
    fn set_active(&mut self, workload: &str, active: bool) {
        self.edit_workload(workload, json!({"spec": {"active": active}}));
    }

    fn disturb(&mut self, rng: &mut Rng) {
        let job = JOBS[rng.usize(..JOBS.len())].0;
        let slice = rng.choice(self.open_slices(job)).and_then(|slice| slice.metadata.name.clone());
        let pod = rng.choice(self.running(job)).map(|(name, _)| name);
        match (rng.u8(..16), slice, pod) {
            (0, Some(slice), _) => self.set_active(&slice, false),
            (1 | 2, Some(slice), _) => self.set_active(&slice, true),
            (3, Some(slice), _) => self.delete_workload(&slice),
            (4, _, Some(pod)) => self.delete_pod(&pod),
            (5, ..) if self.setup.node_cpus.is_none() => self.remove_gates(job),
            (6, ..) => _ = self.answer_checks(CheckState::Retry),
            (7..=9, ..) => self.crash(),
            _ => self.edit_job(job, json!({"spec": {"parallelism": rng.u32(0..=5)}})),
        }
    }

    fn step(&mut self, rng: &mut Rng) {
        match rng.u8(..24) {
            0 => self.disturb(rng),
            1 => self.seconds += 1,
            2 => _ = self.answer_checks(CheckState::Ready),
            3..=6 => _ = self.reconcile_jobs(rng.usize(..)),
            7..=9 => _ = self.decide(),
            10..=13 => _ = self.send_write(rng.usize(..)),
            14 | 15 => _ = self.run_job_controller(),
            16..=19 => _ = self.run_placement(),
            20..=22 => _ = self.schedule(),
            _ => _ = self.end_pod(),
        }
    }

    /// What holds at every moment. `apply_edit` checks that only an eviction stops a job.
    fn fault(&self) -> Option<String> {
        let bound = self.pods.values().filter(|pod| is_bound(pod)).count() as u32;
        let racks = |job| self.running(job).iter().map(|(_, node)| node[..1].to_owned()).collect::<BTreeSet<_>>();
        let split = JOBS.into_iter().find(|(job, _)| racks(job).len() > 1);
        (bound > QUOTA || self.peak > QUOTA || split.is_some())
            .then(|| format!("{bound} pods are bound, usage has reached {}, and {split:?} is in two racks", self.peak))
    }

    /// Usage is exactly what runs, and no job waits that could have its size.
    fn fault_at_rest(&self) -> Option<String> {
        let running: usize = JOBS.iter().map(|(job, _)| self.running(job).len()).sum();
        let faulty = JOBS.into_iter().find(|(job, _)| {
            let (wanted, runs) =
                (self.jobs[*job]["spec"]["parallelism"].as_u64().unwrap() as usize, self.running(job).len());
            let could_grow =
                self.setup.node_cpus.is_none() && runs < wanted && running - runs + wanted <= QUOTA as usize;
            let slices = self.open_slices(job);
            let has_size = slices.last().is_some_and(|slice| slice.spec.pod_sets[0].count as usize == wanted);
            could_grow || runs > wanted || !has_size || slices.len() > 1 + usize::from(runs < wanted)
        });
        let states = || JOBS.map(|(job, _)| self.state(job));
        (faulty.is_some() || self.usage() as usize != running).then(|| format!("at rest, {faulty:?}: {:?}", states()))
    }
}

#[test]
fn quota_is_never_counted_twice_or_exceeded_and_only_an_eviction_stops_a_job() {
    let (mut replaced, mut stops) = (0, 0);
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let node_cpus = (seed % 3 == 0).then_some(3);
        let mut world = World::new(Setup { quota: QUOTA, node_cpus, has_check: seed % 2 == 0, config: "" });
        for (name, priority) in JOBS {
            let job = job(name, 2, priority);
            world.put_job(if node_cpus.is_some() { in_rack("required", job) } else { job });
        }
        for _ in 0..900 {
            world.step(rng);
            assert_eq!(world.fault(), None, "seed {seed}, {}", world.story());
        }
        loop {
            world.wait(11);
            let inactive = world.workloads.iter().find(|(_, it)| !it.spec.active && !it.is_finished());
            match inactive.map(|(name, _)| name.clone()) {
                Some(name) => world.set_active(&name, true),
                None if world.answer_checks(CheckState::Ready) => {}
                None => break,
            }
        }
        assert_eq!(world.fault().or_else(|| world.fault_at_rest()), None, "seed {seed}, {}", world.story());
        replaced += world.workloads.values().filter(|slice| describe(slice).ends_with("replaced")).count();
        stops += world.stops;
    }
    assert!(replaced > 40 && stops > 40, "too little happened: {replaced} replacements and {stops} stops");
}
