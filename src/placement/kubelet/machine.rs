//! What does not change as pods come and go: the hardware and the settings.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use super::cpu::Cpus;
use super::devices::Pool;
use super::memory::Banks;
use super::merge::Rules;
use super::settings::{Settings, TopologyPolicy, unmodelled};
use crate::api::node_report::Report;
use crate::model::numa::NumaMask;
use crate::model::reason::KubeletCause;

#[derive(Debug)]
pub(super) struct Machine {
    pub settings: Settings,
    pub rules: Rules,
    /// `None` unless the CPU policy is `static`.
    pub cpus: Option<Arc<Cpus>>,
    /// `None` unless the memory policy is `Static`.
    pub memory: Option<Banks>,
    /// In order of resource name.
    pub pools: Vec<Pool>,
    /// A hash of all the above, but for device ids.
    pub likeness: u64,
}

impl Machine {
    pub fn parse(report: &Report) -> Result<Self, KubeletCause> {
        let settings = Settings::parse(report)?;
        let nodes = numa_nodes(report)?;
        let compares_distance = settings.prefer_closest
            && matches!(settings.policy, TopologyPolicy::BestEffort | TopologyPolicy::Restricted);
        let distances = compares_distance.then(|| distances(report, nodes)).transpose()?;
        let pools = report.devices.iter().map(|(name, pool)| Pool::parse(name, pool, nodes, &settings));
        Ok(Self {
            rules: Rules { policy: settings.policy, nodes, distances },
            cpus: settings.cpu.map(|options| Cpus::parse(report, options).map(Arc::new)).transpose()?,
            memory: settings.static_memory.then(|| Banks::parse(report, nodes)).transpose()?,
            pools: pools.collect::<Result<_, _>>()?,
            settings,
            likeness: likeness(report),
        })
    }

    pub fn without_managers() -> Self {
        let rules = Rules { policy: TopologyPolicy::None, nodes: NumaMask::single(0), distances: None };
        Self { settings: Settings::default(), rules, cpus: None, memory: None, pools: Vec::new(), likeness: 0 }
    }

    pub fn nodes(&self) -> NumaMask {
        self.rules.nodes
    }

    pub fn pool(&self, resource: &str) -> Option<usize> {
        self.pools.iter().position(|pool| pool.resource == resource)
    }
}

fn likeness(report: &Report) -> u64 {
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    (&report.kubelet_version, &report.settings, &report.reserved_cpus).hash(&mut hasher);
    for node in &report.numa_nodes {
        (node.id, &node.distances, &node.cores, node.memory.len()).hash(&mut hasher);
        node.memory.iter().for_each(|(kind, table)| (kind, table.allocatable).hash(&mut hasher));
    }
    for (resource, pool) in &report.devices {
        (resource, pool.unseen, pool.devices.len()).hash(&mut hasher);
        pool.devices.iter().for_each(|device| (&device.numa, device.healthy).hash(&mut hasher));
    }
    hasher.finish()
}

fn numa_nodes(report: &Report) -> Result<NumaMask, KubeletCause> {
    let ids = report.numa_nodes.iter().map(|node| node.id);
    if let Some(id) = ids.clone().find(|id| NumaMask::single(*id).is_empty()) {
        return Err(unmodelled(format_args!("NUMA node {id} (ids end at 63)")));
    }
    if report.numa_nodes.is_empty() || !ids.clone().is_sorted_by(|a, b| a < b) {
        return Err(inconsistent("numaNodes must list each NUMA node once, in order of id"));
    }
    Ok(ids.collect())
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
