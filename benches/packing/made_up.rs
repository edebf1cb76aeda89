//! Made-up traces in which pods end. Pods arrive a little faster than the nodes can hold them, and one that fits nowhere on arrival is turned away.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use berth::kubelet::Kubelet;
use berth::placement::{CandidateNode, PlacementCore};
use fastrand::Rng;

use crate::fake_nodes::{self, FakeNode, GPU, NOW, parse, pinned, pod};
use crate::scheduler;

const NODES: usize = 24;
const ARRIVALS: u32 = 4000;
const SEEDS: u64 = 10;
const ALLOCATABLE: [f64; 3] = [63.0, 128.0, 8.0];
/// CPUs and GPUs. A large pod needs most of a NUMA node.
const SMALL: [(u32, u32); 7] = [(1, 0), (2, 0), (4, 0), (8, 0), (2, 1), (6, 1), (12, 2)];
const LARGE: [(u32, u32); 3] = [(24, 0), (16, 4), (28, 4)];

#[derive(Clone, Copy, Debug)]
enum Scoring {
    LeastAllocated,
    MostAllocated,
    Berth,
    /// Added to the first, which counts GPUs as well.
    BerthAndLeast,
    /// Added to the scheduler's default scores.
    AsInstalled,
}

#[derive(Default)]
struct PackingStats {
    large: [u32; 2],
    small: [u32; 2],
    /// Summed over arrivals: free CPUs and GPUs on NUMA nodes where no large pod can use them, and all free ones.
    stranded: [f64; 2],
    free: [f64; 2],
}

struct PackingCluster {
    nodes: Vec<FakeNode>,
    /// CPUs and GPUs in use on each.
    used: Vec<(u32, u32)>,
    placement: PlacementCore,
}

impl PackingCluster {
    /// The mean share of CPU, memory and GPUs that would be in use, from 0 to 100.
    fn allocated(&self, node: usize, (cpus, gpus): (u32, u32)) -> f64 {
        let (cpus, gpus) = (self.used[node].0 + cpus, self.used[node].1 + gpus);
        [cpus, cpus, gpus].iter().zip(ALLOCATABLE).map(|(used, all)| 100.0 * f64::from(*used) / all).sum::<f64>() / 3.0
    }

    fn choose(&mut self, name: &str, size: (u32, u32), scoring: Scoring, rng: &mut Rng) -> Option<usize> {
        let pod = Arc::new(parse(&pod(name, &pinned(size.0, size.1))));
        let candidate = |node: &usize| CandidateNode { name: self.nodes[*node].name.as_str().into(), object: None };
        let mut order: Vec<_> = (0..NODES).collect();
        rng.shuffle(&mut order);
        let refusals = self.placement.filter(&pod, &order.iter().map(candidate).collect::<Vec<_>>(), NOW);
        let passed: Vec<_> =
            order.into_iter().zip(refusals).filter(|(_, refusal)| refusal.is_none()).map(|(node, _)| node).collect();
        let scores = self.placement.prioritize(&pod, &passed.iter().map(candidate).collect::<Vec<_>>(), NOW);
        let total = |node: usize, ours: u8| match scoring {
            Scoring::LeastAllocated => -self.allocated(node, size),
            Scoring::MostAllocated => self.allocated(node, size),
            Scoring::Berth => ours.into(),
            Scoring::BerthAndLeast => scheduler::extender_score(ours) as f64 - self.allocated(node, size),
            Scoring::AsInstalled => {
                let cpus = u64::from(self.used[node].0 + size.0);
                scheduler::total_score([cpus, 4 * cpus], [63, 512], ours) as f64
            }
        };
        passed
            .into_iter()
            .zip(scores)
            .min_by_key(|(node, ours)| Reverse((total(*node, *ours) * 100.0) as i64))
            .map(|(node, _)| node)
    }

    fn count_free_capacity(&self, stats: &mut PackingStats) {
        for numa in self.nodes.iter().flat_map(|node| Kubelet::from_report(&node.report).unwrap().numa_capacity()) {
            let free = ["cpu", GPU].map(|resource| numa.free.get(resource).as_f64());
            let takes = |(cpus, gpus): &&(u32, u32)| f64::from(*cpus) <= free[0] && f64::from(*gpus) <= free[1];
            let usable = [LARGE.iter().any(|size| takes(&size)), LARGE.iter().filter(takes).any(|(_, gpus)| *gpus > 0)];
            for resource in 0..2 {
                stats.free[resource] += free[resource];
                stats.stranded[resource] += if usable[resource] { 0.0 } else { free[resource] };
            }
        }
    }
}

fn run_trace(seed: u64, scoring: Scoring, stats: &mut PackingStats) {
    let nodes: Vec<_> = (0..NODES).map(FakeNode::new).collect();
    let mut cluster =
        PackingCluster { placement: fake_nodes::placement_core(&nodes), nodes, used: vec![(0, 0); NODES] };
    let mut trace = Rng::with_seed(seed);
    let mut ties = Rng::with_seed(!seed);
    let mut ends = BTreeMap::new();
    // Each seed has its own share of large pods and its own load.
    let large_in_100 = trace.u32(10..30);
    let longest_life = trace.u32(280..380);
    for now in 0..ARRIVALS {
        while let Some(entry) = ends.first_entry().filter(|entry| *entry.key() <= (now, u32::MAX)) {
            let ((_, number), (node, (cpus, gpus))): ((u32, u32), (usize, (u32, u32))) = entry.remove_entry();
            cluster.placement.remove_pod(&number.to_string().as_str().into());
            cluster.nodes[node].report.pods.remove(number.to_string().as_str());
            cluster.nodes[node].send_report(&mut cluster.placement);
            cluster.used[node] = (cluster.used[node].0 - cpus, cluster.used[node].1 - gpus);
        }
        let is_large = trace.u32(..100) < large_in_100;
        let size = if is_large { trace.choice(LARGE) } else { trace.choice(SMALL) }.unwrap();
        let name = now.to_string();
        let life = trace.u32(1..longest_life);
        let chosen = cluster.choose(&name, size, scoring, &mut ties);
        let counts = if is_large { &mut stats.large } else { &mut stats.small };
        *counts = [counts[0] + u32::from(chosen.is_some()), counts[1] + 1];
        if let Some(node) = chosen {
            let mut pod = pod(&name, &pinned(size.0, size.1));
            assert!(cluster.nodes[node].admit(&mut pod));
            cluster.placement.set_pod(parse(&pod), NOW);
            cluster.nodes[node].send_report(&mut cluster.placement);
            cluster.used[node] = (cluster.used[node].0 + size.0, cluster.used[node].1 + size.1);
            ends.insert((now + life, now), (node, size));
        }
        if now >= longest_life && now % 20 == 0 {
            cluster.count_free_capacity(stats);
        }
    }
}

pub fn run(first: u64) {
    println!("{SEEDS} traces of {ARRIVALS} pods on {NODES} nodes, from seed {first}; in percent");
    println!(
        "{:<18}{:>15}{:>15}{:>23}{:>23}",
        "", "large started", "small started", "free CPUs stranded", "free GPUs stranded"
    );
    for scoring in
        [Scoring::LeastAllocated, Scoring::MostAllocated, Scoring::Berth, Scoring::BerthAndLeast, Scoring::AsInstalled]
    {
        let mut stats = PackingStats::default();
        for seed in first..first + SEEDS {
            run_trace(seed, scoring, &mut stats);
        }
        let [large, small] =
            [stats.large, stats.small].map(|[started, all]| 100.0 * f64::from(started) / f64::from(all));
        let [cpus, gpus] = [0, 1].map(|resource| 100.0 * stats.stranded[resource] / stats.free[resource]);
        println!("{:<18}{large:>15.1}{small:>15.1}{cpus:>23.1}{gpus:>23.1}", format!("{scoring:?}"));
    }
}
