//! The experiment of Weng and others, "Beware of Fragmentation" (USENIX ATC 2023), on their trace of a GPU cluster at
//! Alibaba, with each share of a GPU rounded up to a whole one.
//!
//! The pods are shuffled, and random copies are added until all ask for 130% of the GPUs. Each is placed in turn, or dropped
//! if it fits nowhere, and none ends. Every pod is Guaranteed. berth's model stands in for the kubelets.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use berth::model::pod_info::PodInfo;
use berth::model::{Name, Uid};
use berth::placement::{CandidateNode, PlacementCore};
use fastrand::Rng;
use serde::Deserialize;
use serde_json::{Value, from_value, json};

use crate::fake_nodes::{self, FakeNode, GPU, NOW};
use crate::scheduler;

const ASKED_PERCENT: u64 = 130;

/// What a node has, or a pod asks for.
#[derive(Clone, Copy, Default, Deserialize)]
struct Size {
    cpu_milli: u64,
    memory_mib: u64,
    #[serde(alias = "num_gpu")]
    gpu: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Setup {
    /// The kubelet's defaults.
    NoLimits,
    /// `single-numa-node` with the static CPU policy. A pod with a fraction of a CPU runs in the shared pool, so only its
    /// GPUs are aligned. A pod that no NUMA node can hold is refused.
    Aligned,
    /// The same, with pods as their owners would write them for it. CPUs are rounded up, so every pod is pinned. A pod with
    /// more GPUs than any NUMA node has becomes two halves, which start together or not at all.
    Adapted,
}

#[derive(Clone, Copy, PartialEq)]
enum Policy {
    /// The least CPUs and GPUs left on the node, each as a share of the most that any node has.
    BestFit,
    Scheduler,
    Berth,
    Installed,
}

const SETUPS: [(Setup, &str); 3] =
    [(Setup::NoLimits, "no NUMA limits"), (Setup::Aligned, "single-numa-node"), (Setup::Adapted, "and pods adapted")];
const POLICIES: [(Policy, &str); 4] = [
    (Policy::BestFit, "Best fit"),
    (Policy::Scheduler, "The scheduler's scores"),
    (Policy::Berth, "berth's score alone"),
    (Policy::Installed, "Both, as installed"),
];

struct Cluster<'a> {
    nodes: &'a [Size],
    largest: Size,
    names: Vec<Name>,
    used: Vec<Size>,
    placement: PlacementCore,
    policy: Policy,
    ties: Rng,
}

impl Size {
    fn zip(self, other: Self, each: fn(u64, u64) -> u64) -> Self {
        Self {
            cpu_milli: each(self.cpu_milli, other.cpu_milli),
            memory_mib: each(self.memory_mib, other.memory_mib),
            gpu: each(self.gpu, other.gpu),
        }
    }

    fn plus(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }

    fn minus(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }

    fn fits_in(self, all: Self) -> bool {
        self.cpu_milli <= all.cpu_milli && self.memory_mib <= all.memory_mib && self.gpu <= all.gpu
    }

    fn to_resources(self) -> Value {
        let mut list = json!({"cpu": format!("{}m", self.cpu_milli), "memory": format!("{}Mi", self.memory_mib)});
        if self.gpu > 0 {
            list[GPU] = self.gpu.to_string().into();
        }
        list
    }
}

fn read(path: &Path) -> Result<Vec<Size>> {
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    let is_gzipped = path.extension().is_some_and(|extension| extension == "gz");
    let text: Box<dyn Read> = if is_gzipped { Box::new(flate2::read::GzDecoder::new(file)) } else { Box::new(file) };
    let rows = csv::Reader::from_reader(text).into_deserialize().collect::<Result<Vec<Size>, _>>();
    let rows = rows.with_context(|| format!("{} needs cpu_milli, memory_mib, and gpu or num_gpu", path.display()))?;
    ensure!(rows.iter().any(|row| row.gpu > 0), "{} has no row with a GPU", path.display());
    Ok(rows)
}

/// The trace gives no layout. Each NUMA node gets half of the CPUs and GPUs, and the first also one CPU that is reserved.
fn machine(index: usize, size: Size, setup: Setup) -> Result<FakeNode> {
    let (mut node, cpus) = (FakeNode::new(index), size.cpu_milli.div_ceil(1000));
    node.object["status"]["allocatable"] = size.to_resources();
    node.object["status"]["allocatable"]["pods"] = "110".into();
    let numa_nodes = [(0, 0..cpus / 2 + 1), (1, cpus / 2 + 1..cpus + 1)].map(|(id, cpus)| {
        json!({"id": id, "cores": cpus.map(|cpu| json!({"cpus": cpu.to_string(), "socket": id})).collect::<Value>()})
    });
    let device = |gpu: u64| json!({"id": format!("gpu-{gpu}"), "numa": [gpu * 2 / size.gpu], "healthy": true});
    node.report.numa_nodes = from_value(json!(numa_nodes))?;
    node.report.devices = from_value(json!({GPU: {"devices": (0..size.gpu).map(device).collect::<Value>()}}))?;
    if setup == Setup::NoLimits {
        node.report.settings.topology_policy = "none".into();
        node.report.settings.cpu_policy = "none".into();
    }
    Ok(node)
}

impl Cluster<'_> {
    fn candidates(&self, nodes: &[usize]) -> Vec<CandidateNode> {
        nodes.iter().map(|node| CandidateNode { name: self.names[*node].clone(), object: None }).collect()
    }

    fn rank(&self, node: usize, size: Size, ours: u8) -> i64 {
        let (all, used) = (self.nodes[node], self.used[node].plus(size));
        let total =
            |ours| scheduler::total_score([used.cpu_milli, used.memory_mib], [all.cpu_milli, all.memory_mib], ours);
        match self.policy {
            Policy::BestFit => {
                let left = all.minus(used);
                -((left.cpu_milli * self.largest.gpu + left.gpu * self.largest.cpu_milli) as i64)
            }
            Policy::Scheduler => total(0) as i64,
            Policy::Berth => ours.into(),
            Policy::Installed => total(ours) as i64,
        }
    }

    /// One scheduling cycle: the scheduler's filter by totals, berth's filter, the scores, and the Binding.
    fn place(&mut self, name: &str, size: Size) -> Option<usize> {
        let has_room = |node: &usize| self.used[*node].plus(size).fits_in(self.nodes[*node]);
        let feasible: Vec<_> = (0..self.nodes.len()).filter(has_room).collect();
        let spec = json!({"containers": [{"name": "app", "resources": {"limits": size.to_resources()}}]});
        let pod = Arc::new(fake_nodes::parse(&fake_nodes::pod(name, &spec)));
        let refusals = self.placement.filter(&pod, &self.candidates(&feasible), NOW);
        let passed = feasible.into_iter().zip(refusals).filter(|(_, refusal)| refusal.is_none());
        let passed: Vec<_> = passed.map(|(node, _)| node).collect();
        let scores = match self.policy {
            Policy::Berth | Policy::Installed => self.placement.prioritize(&pod, &self.candidates(&passed), NOW),
            Policy::BestFit | Policy::Scheduler => vec![0; passed.len()],
        };
        let ranks: Vec<_> = passed.iter().zip(scores).map(|(node, ours)| self.rank(*node, size, ours)).collect();
        let highest = *ranks.iter().max()?;
        let best: Vec<_> = passed.into_iter().zip(ranks).filter(|(_, rank)| *rank == highest).collect();
        let (node, _) = self.ties.choice(best)?;
        self.placement.assume_bound(PodInfo::clone(&pod), &self.names[node], NOW);
        self.placement.discard_actions();
        self.used[node] = self.used[node].plus(size);
        Some(node)
    }

    fn start(&mut self, number: usize, mut size: Size, setup: Setup) -> bool {
        let is_split = setup == Setup::Adapted && size.gpu > self.largest.gpu.div_ceil(2) && size.gpu.is_multiple_of(2);
        if is_split {
            size = size.zip(size, |amount, _| amount.div_ceil(2));
        }
        if setup == Setup::Adapted {
            size.cpu_milli = size.cpu_milli.next_multiple_of(1000);
        }
        let name = number.to_string();
        let Some(node) = self.place(&name, size) else { return false };
        let has_started = !is_split || self.place(&format!("{name}-second"), size).is_some();
        if !has_started {
            self.placement.remove_pod(&Uid::new(&name));
            self.placement.assume_in_flight_pods_admitted();
            self.used[node] = self.used[node].minus(size);
        }
        has_started
    }
}

/// In percent: the GPUs that are allocated at the end, and the pods with several GPUs that have started.
fn experiment(nodes: &[Size], trace: &[Size], setup: Setup, policy: Policy, seed: u64) -> Result<[f64; 2]> {
    let gpus = |sizes: &[Size]| sizes.iter().map(|size| size.gpu).sum::<u64>();
    let (mut pods, mut rng) = (trace.to_vec(), Rng::with_seed(seed));
    rng.shuffle(&mut pods);
    let mut missing = (gpus(nodes) * ASKED_PERCENT / 100).saturating_sub(gpus(&pods));
    while missing > 0 {
        let copy = trace[rng.usize(..trace.len())];
        missing = missing.saturating_sub(copy.gpu);
        pods.push(copy);
    }
    let machines = nodes.iter().enumerate().map(|(index, size)| machine(index, *size, setup));
    let machines = machines.collect::<Result<Vec<_>>>()?;
    let mut cluster = Cluster {
        nodes,
        largest: nodes.iter().fold(Size::default(), |largest, size| largest.zip(*size, u64::max)),
        names: machines.iter().map(|machine| Name::new(&machine.name)).collect(),
        used: vec![Size::default(); nodes.len()],
        placement: fake_nodes::placement_core(&machines),
        policy,
        ties: rng,
    };
    let mut several = [0_u32; 2];
    for (number, size) in pods.into_iter().enumerate() {
        let has_started = cluster.start(number, size, setup);
        if size.gpu > 1 {
            several = [several[0] + u32::from(has_started), several[1] + 1];
        }
    }
    let numa_nodes = cluster.placement.node_summaries(NOW).flat_map(|node| node.numa_nodes);
    let (free, allocated) = (numa_nodes.map(|numa| numa.free.get(GPU).as_f64()).sum::<f64>(), gpus(&cluster.used));
    ensure!(
        free as u64 + allocated == gpus(nodes),
        "{allocated} GPUs are allocated, but the kubelets have {free} free"
    );
    Ok([100.0 * allocated as f64 / gpus(nodes) as f64, 100.0 * f64::from(several[0]) / f64::from(several[1].max(1))])
}

pub fn run(nodes: &Path, pods: &Path, seeds: Range<u64>) -> Result<()> {
    let (nodes, trace) = (&read(nodes)?, &read(pods)?);
    println!("{}: {} pods, {} nodes, seeds {seeds:?}", pods.display(), trace.len(), nodes.len());
    println!("In percent: the mean of GPUs allocated (lowest to highest), and of pods with several GPUs that started");
    println!("{:<24}{}", "", SETUPS.map(|(_, title)| format!("{title:>31}")).concat());
    for (policy, title) in POLICIES {
        let cell = |setup| -> Result<String> {
            let runs = seeds.clone().map(|seed| experiment(nodes, trace, setup, policy, seed));
            let mut runs = runs.collect::<Result<Vec<_>>>()?;
            runs.sort_by(|one, other| one[0].total_cmp(&other[0]));
            let [gpus, several] = [0, 1].map(|at| runs.iter().map(|run| run[at]).sum::<f64>() / runs.len() as f64);
            Ok(format!("{gpus:>10.2} ({:>5.1} to {:>5.1}){several:>4.0}", runs[0][0], runs[runs.len() - 1][0]))
        };
        let cells = std::thread::scope(|scope| {
            let threads = SETUPS.map(|(setup, _)| scope.spawn(move || cell(setup)));
            threads.map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        println!("{title:<24}{}", cells.into_iter().collect::<Result<String>>()?);
    }
    Ok(())
}
