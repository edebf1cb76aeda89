//! Compares berth's victims with every set of victims, on seeded small clusters.
//!
//! The rules are restated here in plain numbers, so that the comparison shares no code with the search.

use fastrand::Rng;
use serde_json::{Value, json};

use super::cluster::{GPUS_PER_NUMA_NODE, GpuCluster, gpu_job};
use crate::api::kueue::HOSTNAME_LABEL;
use crate::queueing::tests::pick;

const SEEDS: u64 = 300;
const MAX_JOBS: usize = 11;
/// The preemptor is in the first. In a nested cohort, the first two and the last two have a cohort each.
const QUEUES: [&str; 4] = ["a", "b", "c", "d"];
const PRIORITY: i32 = 2;
const FINAL: &str = "LessThanOrEqualToFinalShare";
const INITIAL: &str = "LessThanInitialShare";

/// One bit for each job.
type JobSet = usize;
/// The queues below a node of the cohort tree.
type Branch = std::ops::Range<usize>;

#[derive(Debug)]
struct Running {
    queue: usize,
    priority: i32,
    gpus: u32,
    numa_nodes: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Anywhere,
    OneHost,
    OneRack,
    PairsPerHost,
    TwoPodSets,
}

#[derive(Debug)]
struct Case {
    nodes: usize,
    is_nested: bool,
    nominal: [i64; 4],
    weights: [i64; 4],
    strategies: &'static [&'static str],
    within_queue: &'static str,
    reclaim: &'static str,
    borrows_up_to: Option<i32>,
    jobs: Vec<Running>,
    pods: u32,
    gpus: u32,
    shape: Shape,
}

impl Case {
    fn random(rng: &mut Rng) -> Self {
        let nodes = pick(rng, &[1, 2, 2, 2, 3, 4]);
        let mut free = vec![GPUS_PER_NUMA_NODE; 2 * nodes];
        let mut jobs = Vec::new();
        for _ in 0..60 {
            let gpus = rng.u32(1..=nodes.max(2) as u32);
            let mut numa_nodes = Vec::new();
            for _ in 0..pick(rng, &[1, 1, 1, 2, nodes]) {
                let numa_node = rng.usize(..free.len());
                if free[numa_node] >= gpus && jobs.len() < MAX_JOBS {
                    free[numa_node] -= gpus;
                    numa_nodes.push(numa_node);
                }
            }
            if !numa_nodes.is_empty() {
                let (queue, priority) = (pick(rng, &[0, 1, 1, 1, 2, 2, 3]), pick(rng, &[0, 0, 1, 1, 3]));
                jobs.push(Running { queue, priority, gpus, numa_nodes });
            }
            if free.iter().sum::<u32>() <= rng.u32(..3) {
                break;
            }
        }
        let shape = pick(
            rng,
            &[Shape::Anywhere, Shape::Anywhere, Shape::OneHost, Shape::OneRack, Shape::PairsPerHost, Shape::TwoPodSets],
        );
        let pods = if matches!(shape, Shape::Anywhere) { pick(rng, &[1, 1, 2, 3]) } else { 2 };
        let strategies = pick::<&[_]>(rng, &[&[], &[], &[], &[FINAL], &[INITIAL], &[FINAL, INITIAL]]);
        let reclaim = pick(rng, &["Never", "LowerPriority", "Any", "Any", "Any", "Any"]);
        let mut case = Self {
            nodes,
            is_nested: rng.u8(..3) == 0,
            nominal: [0; 4],
            weights: [(); 4].map(|()| rng.i64(1..=2)),
            strategies,
            within_queue: pick(rng, &["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
            reclaim,
            borrows_up_to: (strategies.is_empty() && reclaim != "Never" && rng.u8(..3) == 0).then(|| rng.i32(0..=1)),
            jobs,
            pods,
            gpus: rng.u32(2..=4),
            shape,
        };
        case.nominal = [0, 1, 2, 3].map(|queue| (case.used(&(queue..queue + 1), 0) - rng.i64(-1..=6)).max(0));
        let left = case.used(&(0..4), 0) - case.nominal[1..].iter().sum::<i64>();
        case.nominal[0] = (left + rng.i64(-1..=3)).max(case.need());
        case
    }

    fn start(&self) -> GpuCluster {
        let fair_sharing = format!("fairSharing: {{preemptionStrategies: {:?}}}", self.strategies);
        let mut cluster = GpuCluster::new(if self.strategies.is_empty() { "" } else { &fair_sharing }, self.nodes);
        for cohort in ["left", "right"].into_iter().filter(|_| self.is_nested) {
            cluster.fixture.apply("Cohort", cohort, json!({"spec": {"parentName": "all"}}));
        }
        let borrowing = self.borrows_up_to.map(|most| json!({"policy": "LowerPriority", "maxPriorityThreshold": most}));
        let preemption = json!({"withinClusterQueue": self.within_queue, "reclaimWithinCohort": self.reclaim, "borrowWithinCohort": borrowing});
        for (index, name) in QUEUES.into_iter().enumerate() {
            let cohort = if self.is_nested { ["left", "right"][index / 2] } else { "all" };
            let more =
                json!({"cohortName": cohort, "preemption": preemption, "fairSharing": {"weight": self.weights[index]}});
            cluster.queue(name, self.nominal[index] as usize, more);
        }
        for (index, job) in self.jobs.iter().enumerate() {
            cluster.run(&index.to_string(), QUEUES[job.queue], job.priority, job.gpus, &job.numa_nodes);
        }
        let request = match self.shape {
            Shape::OneHost => json!({"required": HOSTNAME_LABEL}),
            Shape::OneRack => json!({"required": "rack"}),
            Shape::PairsPerHost => {
                json!({"preferred": "rack", "podSetSliceRequiredTopology": HOSTNAME_LABEL, "podSetSliceSize": 2})
            }
            Shape::Anywhere | Shape::TwoPodSets => Value::Null,
        };
        let mut job = gpu_job("w", "a", self.pods as usize, self.gpus).pod_set(json!({"topologyRequest": request}));
        if self.shape == Shape::TwoPodSets {
            let sets = ["x", "y"]
                .map(|name| job.clone().pod_set(json!({"name": name, "count": 1})).0["spec"]["podSets"][0].take());
            job = job.with(json!({"spec": {"podSets": sets}}));
        }
        cluster.submit(job.priority(PRIORITY));
        cluster
    }

    fn need(&self) -> i64 {
        (self.pods * self.gpus).into()
    }

    fn left(&self, gone: JobSet) -> impl Iterator<Item = &Running> {
        self.jobs.iter().enumerate().filter(move |(index, _)| gone >> index & 1 == 0).map(|(_, job)| job)
    }

    fn used(&self, branch: &Branch, gone: JobSet) -> i64 {
        let jobs = self.left(gone).filter(|job| branch.contains(&job.queue));
        jobs.map(|job| i64::from(job.gpus) * job.numa_nodes.len() as i64).sum()
    }

    /// With the preemptor. Negative below nominal quota.
    fn borrowed(&self, branch: &Branch, gone: JobSet) -> i64 {
        let preemptor = if branch.contains(&0) { self.need() } else { 0 };
        self.used(branch, gone) + preemptor - self.nominal[branch.clone()].iter().sum::<i64>()
    }

    fn share(&self, branch: &Branch, gone: JobSet) -> i64 {
        2 * self.borrowed(branch, gone).max(0) / if branch.len() == 1 { self.weights[branch.start] } else { 1 }
    }

    fn makes_room(&self, gone: JobSet, may_borrow: bool) -> bool {
        let mut free = vec![GPUS_PER_NUMA_NODE; 2 * self.nodes];
        for job in self.left(gone) {
            job.numa_nodes.iter().for_each(|numa_node| free[*numa_node] -= job.gpus);
        }
        let numa_nodes = match self.shape {
            Shape::OneHost | Shape::PairsPerHost => 2,
            Shape::OneRack => 4,
            Shape::Anywhere | Shape::TwoPodSets => free.len(),
        };
        free.chunks(numa_nodes).any(|domain| domain.iter().map(|free| free / self.gpus).sum::<u32>() >= self.pods)
            && self.borrowed(&(0..4), gone) <= 0
            && (may_borrow || self.borrowed(&(0..1), gone) <= 0)
    }

    fn is_minimal(&self, gone: JobSet, may_borrow: bool) -> bool {
        let mut smaller = (0..self.jobs.len()).map(|job| gone & !(1 << job)).filter(|smaller| *smaller != gone);
        self.makes_room(gone, may_borrow) && !smaller.any(|smaller| self.makes_room(smaller, may_borrow))
    }

    fn is_candidate(&self, job: &Running) -> bool {
        match if job.queue == 0 { self.within_queue } else { self.reclaim } {
            "Never" => false,
            policy => policy == "Any" || job.priority < PRIORITY,
        }
    }

    fn may_go(&self, index: usize, gone: JobSet, may_borrow: bool) -> bool {
        let job = &self.jobs[index];
        if job.queue == 0 || !self.is_candidate(job) {
            return self.is_candidate(job);
        }
        let queue = job.queue..job.queue + 1;
        let (ours, theirs) = if self.is_nested && job.queue >= 2 { (0..2, 2..4) } else { (0..1, queue.clone()) };
        if self.borrowed(&queue, gone) <= 0 || self.borrowed(&theirs, gone) <= 0 {
            return false;
        }
        let within_nominal = self.borrowed(&(0..1), 0) <= 0;
        if self.strategies.is_empty() {
            let may_reclaim = self.used(&(0..1), 0) < self.nominal[0] || self.borrows_up_to.is_some();
            return within_nominal
                || self.borrowed(&ours, 0) <= 0
                || Some(job.priority) <= self.borrows_up_to
                || (!may_borrow && may_reclaim);
        }
        let our_share = self.share(&ours, gone);
        within_nominal
            || (self.strategies.contains(&FINAL) && our_share <= self.share(&theirs, gone | 1 << index))
            || (self.strategies.contains(&INITIAL) && our_share < self.share(&theirs, gone))
    }

    /// The sets whose members may go one after another.
    fn allowed(&self, may_borrow: bool) -> Vec<JobSet> {
        let mut is_allowed = vec![true];
        for set in 1..1_usize << self.jobs.len() {
            let mut last = (0..self.jobs.len()).filter(|job| set >> job & 1 == 1);
            is_allowed.push(last.any(|job| is_allowed[set ^ 1 << job] && self.may_go(job, set ^ 1 << job, may_borrow)));
        }
        (0..is_allowed.len()).filter(|set| is_allowed[*set]).collect()
    }

    /// Whether berth must find victims if this allowed set exists.
    fn is_solution(&self, set: JobSet, may_borrow: bool) -> bool {
        let own = self.jobs.iter().enumerate().filter(|(_, job)| job.queue == 0).map(|(index, _)| 1 << index);
        let siblings = (0..self.jobs.len()).filter(|job| set >> job & 1 == 1 && self.jobs[*job].queue == 1);
        // No job of a sibling queue is counted on only to lower the share of the common cohort.
        let counts_on_sibling = self.is_nested && !self.strategies.is_empty() && siblings.count() > 0 && {
            let own: JobSet = own.sum();
            !(0..=own).any(|spared| spared & !own == 0 && self.is_minimal(set & !spared, may_borrow))
        };
        self.makes_room(set, may_borrow) && !counts_on_sibling
    }
}

#[test]
fn if_an_allowed_set_makes_room_berth_finds_one_without_a_needless_victim() {
    let (mut preempted, mut waited) = (0, 0);
    for seed in 0..SEEDS {
        let case = Case::random(&mut Rng::with_seed(seed));
        let mut cluster = case.start();
        let mut victims = cluster.evicted();
        let chosen: JobSet = victims.iter().map(|name| 1 << name.parse::<usize>().unwrap()).sum();
        let title = format!("seed {seed}, victims {victims:?}, {case:?}");
        if case.makes_room(0, true) {
            assert!(chosen == 0 && cluster.fixture.running().contains(&"w"), "{title}");
            continue;
        }
        let modes: &[bool] = if case.strategies.is_empty() { &[true, false] } else { &[true] };
        if chosen == 0 {
            for &mode in modes {
                let missed = case.allowed(mode).into_iter().find(|set| case.is_solution(*set, mode));
                assert!(missed.is_none(), "{:b} would do: {title}", missed.unwrap());
            }
            waited += 1;
            continue;
        }
        // As in Kueue, a victim is spared if the others make room, even if it was its going that allowed theirs.
        let is_allowed = |mode| case.allowed(mode).iter().any(|set| set & chosen == chosen);
        assert!(modes.iter().any(|mode| case.is_minimal(chosen, *mode) && is_allowed(*mode)), "{title}");
        preempted += 1;
        // Victims that keep the preemptor from borrowing are not needed for it to start.
        if case.is_minimal(chosen, true) {
            Rng::with_seed(seed).shuffle(&mut victims);
            cluster.finish_preemption("w", victims, &title);
        }
    }
    assert!(preempted > SEEDS / 4 && waited > SEEDS / 8, "{preempted} cases preempted, and {waited} waited");
}
