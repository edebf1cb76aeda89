//! Models the static policy of `pkg/kubelet/cm/cpumanager`.

mod distributed;
mod packed;

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::budget::StepBudget;
use super::count_hints::{Available, CountHints};
use super::errors::{AdmissionAbort, AdmissionError};
use super::machine::inconsistent;
use super::settings::CpuOptions;
use crate::api::cpu_set::{CpuSet, MAX_CPUS};
use crate::api::node_report::{self, NumaNode, Report};
use crate::model::numa::NumaMask;
use crate::model::reason::KubeletCause;

/// A NUMA node, a socket or an L3 cache.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
struct CpuGroup {
    cpus: CpuSet,
    size: usize,
    nodes: NumaMask,
    /// Each core's threads, in order of the lowest.
    cores: Vec<Threads>,
}

type Threads = SmallVec<[u32; 4]>;

/// The processors, with groups in order of id.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct CpuTopology {
    options: CpuOptions,
    /// Only those that have CPUs.
    nodes: Vec<CpuGroup>,
    node_mask: NumaMask,
    sockets: Vec<CpuGroup>,
    caches: Vec<CpuGroup>,
    /// See [`CountHints::sockets`].
    socket_masks: Vec<NumaMask>,
    total: usize,
    /// The mean, rounded down, which the kubelet takes for every core even on a hybrid processor.
    threads_per_core: usize,
    max_threads: usize,
    pub all: CpuSet,
    pub reserved: CpuSet,
    /// Every thread of a core that has a reserved one.
    reserved_cores: CpuSet,
}

pub(super) type AvailableCpus = Available<MAX_CPUS>;

impl CpuTopology {
    pub fn parse(report: &Report, options: CpuOptions) -> Result<Self, KubeletCause> {
        let mut cores: Vec<_> =
            report.numa_nodes.iter().flat_map(|node| node.cores.iter().map(move |core| (node, core))).collect();
        cores.sort_by_key(|(_, core)| core.cpus.iter().next());
        let (mut all, mut reserved_cores) = (CpuSet::default(), CpuSet::default());
        for (node, core) in &cores {
            if core.cpus.is_empty() || all.intersects(&core.cpus) {
                return Err(inconsistent(format_args!("NUMA node {} has an empty core, or a CPU twice", node.id)));
            }
            all.add(&core.cpus);
            if core.cpus.intersects(&report.reserved_cpus) {
                reserved_cores.add(&core.cpus);
            }
        }
        let total = all.len();
        let threads_per_core = total.checked_div(cores.len()).ok_or_else(|| inconsistent("it lists no CPU"))?;
        let (nodes, sockets) = (group_by(&cores, |node, _| node.id), group_by(&cores, |_, core| core.socket));
        Ok(Self {
            options,
            node_mask: nodes.iter().map(|node| node.nodes).collect(),
            socket_masks: sockets.iter().filter(|_| options.by_socket).map(|socket| socket.nodes).collect(),
            caches: if options.by_cache { caches(&cores) } else { Vec::new() },
            max_threads: cores.iter().map(|(_, core)| core.cpus.len()).max().unwrap_or(0),
            reserved: report.reserved_cpus.clone(),
            nodes,
            sockets,
            total,
            threads_per_core,
            all,
            reserved_cores,
        })
    }

    pub fn allocatable(&self) -> CpuSet {
        self.all.without(&self.reserved)
    }

    pub fn nodes_of(&self, cpus: &CpuSet) -> NumaMask {
        self.nodes.iter().filter(|node| node.cpus.intersects(cpus)).map(|node| node.nodes).collect()
    }

    pub fn count_on(&self, id: u32, cpus: &CpuSet) -> usize {
        self.nodes.iter().filter(|node| node.nodes.contains(id)).map(|node| node.cpus.shared_with(cpus)).sum()
    }

    /// All about the free CPUs that decides whether one NUMA node serves a request. `None` where their layout does.
    pub fn counts(&self, free: &CpuSet) -> Option<SmallVec<[usize; 8]>> {
        let is_regular = self.threads_per_core == self.max_threads;
        let by_node = self.nodes.iter().map(|node| node.cpus.shared_with(free));
        (is_regular && !self.options.across_numa && !self.options.by_socket)
            .then(|| by_node.chain([free.shared_with(&self.reserved_cores)]).collect())
    }

    /// Whether each request lowers the [`Self::counts`] by the same amounts, whichever came before. `full-pcpus-only` does not
    /// count the free threads of reserved cores, and yet hands them out.
    pub fn is_order_independent(&self, free: &CpuSet) -> bool {
        self.counts(free).is_some() && !(self.options.full_pcpus_only && free.intersects(&self.reserved_cores))
    }

    pub fn hints(&self, available: &AvailableCpus, need: u64) -> CountHints<'_> {
        let mut hints = CountHints::new(self.node_mask, need, &self.socket_masks);
        for node in &self.nodes {
            hints.add_group(node.nodes, &node.cpus, node.size as u32, available);
        }
        hints
    }

    /// As many as possible from `nodes`, and the rest from anywhere.
    pub fn allocate(
        &self,
        available: &AvailableCpus,
        need: u64,
        nodes: Option<NumaMask>,
        budget: &mut StepBudget,
    ) -> Result<CpuSet, AdmissionAbort> {
        self.check_whole_cores(available, need)?;
        let mut pool = available.free.clone();
        pool.add(&available.reusable);
        let free = pool.len() as u64;
        if free < need {
            return Err(AdmissionError::TooFewCpus { free }.into());
        }
        let need = need as usize;
        let Some(nodes) = nodes else { return self.take(&pool, need, budget) };
        let groups = if self.options.by_socket { &self.sockets } else { &self.nodes };
        let mut near = CpuSet::default();
        for group in groups.iter().filter(|group| group.nodes.touches(nodes)) {
            near.add(&group.cpus);
        }
        let aligned = near.intersection(&pool);
        let mut taken = self.take(&aligned, need.min(aligned.len()), budget)?;
        let rest = need.saturating_sub(taken.len());
        if rest > 0 {
            taken.add(&self.take(&pool.without(&taken), rest, budget)?);
        }
        Ok(taken)
    }

    fn check_whole_cores(&self, available: &AvailableCpus, need: u64) -> Result<(), AdmissionError> {
        if !self.options.full_pcpus_only {
            return Ok(());
        }
        let threads = self.threads_per_core as u64;
        // The kubelet does not count reusable CPUs here.
        let free = (available.free.len() - available.free.shared_with(&self.reserved_cores)) as u64;
        match need {
            _ if !need.is_multiple_of(threads) => Err(AdmissionError::PartialCore { threads }),
            _ if need > free => Err(AdmissionError::TooFewCores { free }),
            _ => Ok(()),
        }
    }

    fn take(&self, pool: &CpuSet, need: usize, budget: &mut StepBudget) -> Result<CpuSet, AdmissionAbort> {
        if self.options.across_numa
            && let Some(taken) = distributed::take(self, pool, need, budget)?
        {
            return Ok(taken);
        }
        packed::take(self, pool, need).ok_or_else(|| AdmissionError::TooFewCpus { free: pool.len() as u64 }.into())
    }
}

type PlacedCore<'a> = (&'a NumaNode, &'a node_report::Core);

fn group_by(cores: &[PlacedCore], id: impl Fn(&NumaNode, &node_report::Core) -> u32) -> Vec<CpuGroup> {
    let mut groups = BTreeMap::<u32, CpuGroup>::new();
    for (node, core) in cores {
        let group = groups.entry(id(node, core)).or_default();
        group.cpus.add(&core.cpus);
        group.size += core.cpus.len();
        group.nodes |= NumaMask::single(node.id);
        group.cores.push(core.cpus.iter().collect());
    }
    groups.into_values().collect()
}

/// The kubelet does not see an L3 cache that is as large as its NUMA node, and goes by the socket's id instead.
fn caches(cores: &[PlacedCore]) -> Vec<CpuGroup> {
    let mut sizes = BTreeMap::<Option<u32>, usize>::new();
    for (_, core) in cores {
        *sizes.entry(core.l3).or_default() += core.cpus.len();
    }
    group_by(cores, |node, core| {
        let node_wide = sizes.get(&core.l3) == Some(&(node.cores.len() * core.cpus.len()));
        core.l3.filter(|_| !node_wide).unwrap_or(core.socket)
    })
}
