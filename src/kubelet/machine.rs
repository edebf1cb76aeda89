//! What does not change as pods come and go: the hardware and the settings.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use super::cpu_manager::CpuTopology;
use super::device_manager::ResourceDevices;
use super::memory_manager::MemoryTopology;
use super::numa_ids::NumaNumbering;
use super::settings::{ManagerSettings, TopologyPolicy, unmodelled};
use super::topology_manager::TopologyManager;
use crate::api::anchor::NUMA_ANCHOR;
use crate::api::node_report::Report;
use crate::model::numa::NumaMask;
use crate::model::reason::KubeletCause;

#[derive(Clone, Debug)]
pub(super) struct MachineInfo {
    pub settings: ManagerSettings,
    pub numbering: NumaNumbering,
    pub topology_manager: TopologyManager,
    /// `None` unless the CPU policy is `static`.
    pub cpus: Option<Arc<CpuTopology>>,
    /// `None` unless the memory policy is `Static`.
    pub memory: Option<MemoryTopology>,
    /// In order of resource name.
    pub pools: Vec<ResourceDevices>,
    /// A hash of all the above, but for device ids.
    pub equivalence_hash: u64,
}

impl MachineInfo {
    pub fn parse(report: &Report) -> Result<Self, KubeletCause> {
        let settings = ManagerSettings::parse(report)?;
        let (numbering, equivalence_hash) = (NumaNumbering::of(report, &settings)?, equivalence_hash(report));
        let report = &*numbering.apply(report);
        let nodes: NumaMask = report.numa_nodes.iter().map(|node| node.id).collect();
        let compares_distance = settings.prefer_closest
            && matches!(settings.policy, TopologyPolicy::BestEffort | TopologyPolicy::Restricted);
        let distances = compares_distance.then(|| distances(report, nodes)).transpose()?;
        let pools = report.devices.iter().map(|(name, pool)| ResourceDevices::parse(name, pool, nodes, &settings));
        Ok(Self {
            topology_manager: TopologyManager { policy: settings.policy, nodes, distances },
            cpus: settings.cpu.map(|options| CpuTopology::parse(report, options).map(Arc::new)).transpose()?,
            memory: settings.static_memory.then(|| MemoryTopology::parse(report, nodes)).transpose()?,
            pools: pools.collect::<Result<_, _>>()?,
            settings,
            numbering,
            equivalence_hash,
        })
    }

    pub fn without_managers() -> Self {
        let topology_manager =
            TopologyManager { policy: TopologyPolicy::None, nodes: NumaMask::single(0), distances: None };
        Self {
            settings: ManagerSettings::default(),
            numbering: NumaNumbering::default(),
            topology_manager,
            cpus: None,
            memory: None,
            pools: Vec::new(),
            equivalence_hash: 0,
        }
    }

    pub fn nodes(&self) -> NumaMask {
        self.topology_manager.nodes
    }

    pub fn pool(&self, resource: &str) -> Option<usize> {
        self.pools.iter().position(|pool| pool.resource == resource)
    }
}

fn equivalence_hash(report: &Report) -> u64 {
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    (&report.kubelet_version, &report.settings, &report.reserved_cpus).hash(&mut hasher);
    for node in &report.numa_nodes {
        (node.id, &node.distances, &node.cores, node.memory.len()).hash(&mut hasher);
        for (kind, table) in &node.memory {
            (kind, table.allocatable).hash(&mut hasher);
        }
    }
    for (resource, pool) in &report.devices {
        (resource, pool.unseen, pool.devices.len()).hash(&mut hasher);
        for device in &pool.devices {
            ((resource != NUMA_ANCHOR).then_some(&device.numa), device.healthy).hash(&mut hasher);
        }
    }
    hasher.finish()
}

fn distances(report: &Report, nodes: NumaMask) -> Result<Vec<Vec<u32>>, KubeletCause> {
    // The kubelet looks distances up by id in lists that go by position.
    if nodes != (0..nodes.count()).collect() {
        return Err(unmodelled("prefer-closest-numa-nodes and gaps in its NUMA node ids"));
    }
    match report.numa_nodes.iter().find(|node| node.distances.len() != report.numa_nodes.len()) {
        Some(node) => Err(inconsistent(format_args!("NUMA node {} lacks a distance to each NUMA node", node.id))),
        None => Ok(report.numa_nodes.iter().map(|node| node.distances.clone()).collect()),
    }
}

pub(super) fn inconsistent(what: impl std::fmt::Display) -> KubeletCause {
    KubeletCause::BadReport(what.to_string())
}
