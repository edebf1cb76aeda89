//! What an admitted pod gets.

use std::sync::Arc;

use smallvec::SmallVec;

use super::device_manager::DeviceSet;
use super::machine::MachineInfo;
use super::memory_manager::Block;
use super::outcomes::AdmittedOutcomes;
use crate::api::cpu_set::CpuSet;
use crate::api::node_report::{MemoryBlock, ReportedAllocation, ReportedPod};
use crate::model::Name;
use crate::model::numa::{NumaIds, NumaMask};

#[derive(Clone)]
pub struct PodAllocation {
    pub(super) machine: Arc<MachineInfo>,
    pub(super) admitted: AdmittedOutcomes,
}

impl PodAllocation {
    /// One possible outcome, by container name, in the kubelet's order.
    pub fn holdings(&self) -> impl Iterator<Item = (&Name, ReportedAllocation)> {
        self.admitted.allocations.iter().map(|allocation| (&allocation.container, allocation.to_holding(&self.machine)))
    }

    /// Whether every outcome has the CPUs and memory of `holdings`. Device ids are random in any case.
    pub fn is_exact(&self) -> bool {
        self.admitted.exact
    }

    /// The same amounts on the same NUMA nodes, with any of their CPUs.
    pub fn into_inexact(mut self) -> Self {
        self.admitted.exact = false;
        self
    }

    /// Every NUMA node that a pinned resource may come from, in any outcome. Empty if none has a NUMA node.
    pub fn numa_nodes(&self) -> NumaIds {
        self.machine.numbering.ids(self.admitted.nodes)
    }

    /// Whether a single device is all that is pinned.
    pub fn is_one_device(&self) -> bool {
        let all = &self.admitted.allocations;
        all.iter().all(|it| it.cpus.is_empty() && it.memory.is_empty())
            && all.iter().flat_map(|it| &it.devices).map(|(_, devices)| devices.len()).sum::<usize>() == 1
    }

    /// How the pod's reported holdings differ from every outcome that was predicted.
    pub fn contradicts(&self, actual: &ReportedPod) -> Option<String> {
        let nothing = ReportedAllocation::default();
        let predicted = |name: &Name| self.admitted.allocations.iter().any(|allocation| allocation.container == *name);
        let is_empty = |holding: &ReportedAllocation| ReportedAllocation { init: false, ..holding.clone() } == nothing;
        if let Some((name, _)) = actual.containers.iter().find(|(name, holding)| !predicted(name) && !is_empty(holding))
        {
            return Some(format!("container {name:?} holds something, and was not in the prediction"));
        }
        self.holdings().find_map(|(name, expected)| {
            let actual = actual.containers.get(name).or((!expected.init).then_some(&nothing))?;
            let difference = (self.other_cpus(&expected, actual))
                .or_else(|| self.other_memory(&expected, actual))
                .or_else(|| self.other_devices(&expected, actual))?;
            Some(format!("container {name:?} has {difference}"))
        })
    }

    /// Whether an app container lacks a whole kind of what it was to get, as it does once it has exited.
    pub fn was_released(&self, actual: &ReportedPod) -> bool {
        let kinds = |holding: &ReportedAllocation| {
            [!holding.cpus.is_empty(), !holding.memory.is_empty(), !holding.devices.is_empty()]
        };
        self.holdings().filter(|(_, expected)| !expected.init).any(|(name, expected)| {
            let held = actual.containers.get(name).map(kinds).unwrap_or_default();
            kinds(&expected).into_iter().zip(held).any(|(expected, held)| expected && !held)
        })
    }

    fn other_cpus(&self, expected: &ReportedAllocation, actual: &ReportedAllocation) -> Option<String> {
        let (expected, actual, nodes) = (&expected.cpus, &actual.cpus, self.admitted.nodes);
        if self.is_exact() {
            return (actual != expected).then(|| format!("CPUs {actual:?}, not {expected:?}"));
        }
        let within = self.machine.cpus.as_ref().is_none_or(|cpus| nodes.covers(cpus.nodes_of(actual)));
        (actual.len() != expected.len() || !within)
            .then(|| format!("CPUs {actual:?}, not {} on NUMA nodes {}", expected.len(), self.numa_nodes()))
    }

    /// An init container's memory may be given back by the time of the report.
    fn other_memory(&self, expected: &ReportedAllocation, actual: &ReportedAllocation) -> Option<String> {
        let is_like = |a: &MemoryBlock, e: &MemoryBlock| {
            let nodes: NumaMask = a.numa.iter().copied().collect();
            let exact = nodes == e.numa.iter().copied().collect();
            a.kind == e.kind
                && a.bytes == e.bytes
                && if self.is_exact() { exact } else { self.admitted.nodes.covers(nodes) }
        };
        let is_same = expected.memory.len() == actual.memory.len()
            && expected.memory.iter().all(|e| actual.memory.iter().any(|a| is_like(a, e)));
        (!is_same && !expected.init).then(|| format!("{}, not {}", blocks(actual), blocks(expected)))
    }

    fn other_devices(&self, expected: &ReportedAllocation, actual: &ReportedAllocation) -> Option<String> {
        expected.devices.keys().chain(actual.devices.keys()).find_map(|resource| {
            let ids = |holding: &ReportedAllocation| holding.devices.get(resource).cloned().unwrap_or_default();
            let (count, ids) = (ids(expected).len(), ids(actual));
            let index = self.machine.pool(resource);
            let predicted = self.admitted.device_nodes.iter().find(|(pool, _)| Some(*pool) == index);
            let nodes = predicted.map(|(_, nodes)| *nodes).unwrap_or_default();
            let pool = index.map(|index| &self.machine.pools[index]);
            let within = pool.is_none_or(|pool| nodes.covers(pool.nodes_of(&pool.find(&ids), NumaMask::EMPTY)));
            let nodes = self.machine.numbering.ids(nodes);
            (ids.len() != count || !within).then(|| format!("{resource} {ids:?}, not {count} on NUMA nodes {nodes:?}"))
        })
    }
}

impl std::fmt::Debug for PodAllocation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.holdings()).finish()
    }
}

/// What one container gets.
#[derive(Clone, Debug)]
pub(super) struct ContainerAllocation {
    pub container: Name,
    pub init: bool,
    pub cpus: CpuSet,
    /// An init container's blocks shrink by what later containers reuse.
    pub memory: SmallVec<[Block; 2]>,
    /// By the machine's pool.
    pub devices: SmallVec<[(usize, DeviceSet); 1]>,
}

impl ContainerAllocation {
    fn to_holding(&self, machine: &MachineInfo) -> ReportedAllocation {
        let devices = self.devices.iter().map(|(pool, devices)| (&machine.pools[*pool], devices));
        let memory = machine.memory.iter().flat_map(|topology| {
            self.memory.iter().map(|block| MemoryBlock {
                kind: topology.kinds[block.kind].clone(),
                bytes: block.bytes,
                numa: block.nodes.iter().collect(),
            })
        });
        ReportedAllocation {
            init: self.init,
            cpus: self.cpus.clone(),
            devices: devices.map(|(pool, devices)| (pool.resource.clone(), pool.ids_of(devices))).collect(),
            memory: memory.collect(),
        }
    }
}

fn blocks(holding: &ReportedAllocation) -> String {
    let block = |block: &MemoryBlock| format!("{} bytes of {} on NUMA nodes {:?}", block.bytes, block.kind, block.numa);
    let blocks: Vec<_> = holding.memory.iter().map(block).collect();
    if blocks.is_empty() { "no pinned memory".into() } else { blocks.join(" and ") }
}
