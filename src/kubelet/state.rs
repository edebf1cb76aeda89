//! What one kubelet has allocated, and to which pods: the state that the managers of `pkg/kubelet/cm` checkpoint.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::device_manager::DeviceSet;
use super::machine::{MachineInfo, inconsistent};
use super::memory_manager::{Block, MemoryMachineState, MemoryTopology};
use crate::api::cpu_set::CpuSet;
use crate::api::node_report::{MemoryBlock, Report, ReportedAllocation, ReportedPodState};
use crate::model::numa::NumaMask;
use crate::model::reason::KubeletCause;
use crate::model::{ObjectId, Uid};

#[derive(Clone, Debug)]
pub(super) struct AllocationState {
    pub cpus: CpuSet,
    pub memory: MemoryMachineState,
    /// Healthy and free, for each pool.
    pub devices: Vec<DeviceSet>,
    pub pods: BTreeMap<Uid, Arc<PodAssignments>>,
    /// Memory that init containers hold and can give back at any moment: a pod's UID and one container's blocks.
    pub init_memory: Vec<(Uid, Vec<Block>)>,
    /// The memory state at the last admission, and the blocks released since, which the kubelet frees in random order.
    stale_memory: Option<(MemoryMachineState, Vec<Block>)>,
}

/// All that one pod holds until it ends.
#[derive(Clone, Debug, Default)]
pub(super) struct PodAssignments {
    pub id: ObjectId,
    cpus: CpuSet,
    /// By pool.
    devices: Vec<(usize, DeviceSet)>,
    blocks: Vec<Block>,
}

impl AllocationState {
    pub fn empty(machine: &MachineInfo) -> Self {
        Self {
            cpus: machine.cpus.as_ref().map(|cpus| cpus.allocatable()).unwrap_or_default(),
            memory: machine.memory.as_ref().map(|memory| memory.empty_state()).unwrap_or_default(),
            devices: machine.pools.iter().map(|pool| pool.healthy.clone()).collect(),
            pods: BTreeMap::new(),
            init_memory: Vec::new(),
            stale_memory: None,
        }
    }

    /// With no pod, and every device healthy.
    pub fn ideal(machine: &MachineInfo) -> Self {
        Self { devices: machine.pools.iter().map(|pool| pool.all()).collect(), ..Self::empty(machine) }
    }

    pub fn reported(machine: &MachineInfo, report: &Report) -> Result<Self, KubeletCause> {
        let mut state = Self::empty(machine);
        let mut blocks = Vec::new();
        for (uid, pod) in &report.pods {
            for holding in pod.containers.values() {
                check(machine, uid, holding)?;
            }
            let id = ObjectId { namespace: pod.namespace.clone(), name: pod.name.clone(), uid: uid.clone() };
            blocks.extend(state.record_holdings(machine, id, pod.containers.values()));
        }
        if let Some(cpus) = &machine.cpus {
            state.cpus.add(&report.shared_cpus.intersection(&cpus.allocatable()));
        }
        if let Some(memory) = &machine.memory {
            state.memory = memory.reported_state(report, &blocks);
        }
        for (uid, _) in report.pods.iter().filter(|(_, pod)| pod.state != ReportedPodState::Admitted) {
            state.remove_pod(machine, uid);
        }
        Ok(state)
    }

    /// Holdings go in the order in which the kubelet handed them out. What the machine lacks is left out.
    pub fn add_pod(&mut self, machine: &MachineInfo, id: ObjectId, holdings: &[ReportedAllocation]) {
        self.remove_pod(machine, &id.uid);
        self.stale_memory = None;
        let blocks = self.record_holdings(machine, id, holdings.iter());
        if let Some(memory) = &machine.memory {
            memory.allocate_blocks(&mut self.memory, &blocks);
        }
    }

    /// Takes the pod's CPUs and devices, and returns its memory blocks, which it does not take.
    fn record_holdings<'a>(
        &mut self,
        machine: &MachineInfo,
        id: ObjectId,
        holdings: impl Iterator<Item = &'a ReportedAllocation>,
    ) -> Vec<Block> {
        let mut held = PodAssignments { id, ..PodAssignments::default() };
        let mut all_blocks = Vec::new();
        for holding in holdings {
            held.cpus.add(&holding.cpus);
            let pools = holding.devices.iter().filter_map(|(resource, ids)| Some((machine.pool(resource)?, ids)));
            held.devices.extend(pools.map(|(pool, ids)| (pool, machine.pools[pool].find(ids))));
            let blocks: Vec<_> = holding.memory.iter().filter_map(|block| parse_block(machine, block)).collect();
            all_blocks.extend_from_slice(&blocks);
            if !holding.init {
                held.blocks.extend(blocks);
            } else if !blocks.is_empty() {
                self.init_memory.push((held.id.uid.clone(), blocks));
            }
        }
        self.cpus.subtract(&held.cpus);
        for (pool, devices) in &held.devices {
            self.devices[*pool].subtract(devices);
        }
        self.pods.insert(held.id.uid.clone(), Arc::new(held));
        all_blocks
    }

    pub fn remove_pod(&mut self, machine: &MachineInfo, uid: &Uid) {
        let Some(held) = self.pods.remove(uid) else { return };
        if let Some(cpus) = &machine.cpus {
            self.cpus.add(&held.cpus.intersection(&cpus.allocatable()));
        }
        if let Some(memory) = &machine.memory {
            let of_init = self.init_memory.extract_if(.., |(pod, _)| pod == uid).flat_map(|(_, blocks)| blocks);
            let (_, released) = self.stale_memory.get_or_insert_with(|| (self.memory.clone(), Vec::new()));
            let first = released.len();
            released.extend(of_init.chain(held.blocks.iter().copied()));
            memory.release_blocks(&mut self.memory, released[first..].iter().copied());
        }
        for (pool, devices) in &held.devices {
            let mut freed = devices.intersection(&machine.pools[*pool].healthy);
            // A checkpoint can still list an ended pod beside the one that has its devices now.
            for (_, taken) in self.pods.values().flat_map(|pod| &pod.devices).filter(|(other, _)| other == pool) {
                freed.subtract(taken);
            }
            self.devices[*pool].add(&freed);
        }
    }

    pub fn finish_init_containers(&mut self, machine: &MachineInfo, uid: &Uid) {
        let Some(memory) = &machine.memory else { return };
        let blocks = self.init_memory.extract_if(.., |(pod, _)| pod == uid).flat_map(|(_, blocks)| blocks);
        memory.release_blocks(&mut self.memory, blocks);
    }

    /// The memory state after other orders of release. Order matters only between blocks on overlapping, unequal groups.
    pub fn other_release_orders(&self, memory: &MemoryTopology) -> Vec<MemoryMachineState> {
        let Some((before, blocks)) = &self.stale_memory else { return Vec::new() };
        let wide: NumaMask = blocks.iter().map(|block| block.nodes).filter(|nodes| nodes.count() > 1).collect();
        if !blocks.iter().any(|block| block.nodes.count() == 1 && wide.covers(block.nodes)) {
            return Vec::new();
        }
        let after_release = |narrow_first: bool| {
            let (mut state, mut blocks) = (before.clone(), blocks.clone());
            blocks.sort_by_key(|block| (block.nodes.count() == 1) != narrow_first);
            memory.release_blocks(&mut state, blocks);
            state
        };
        [true, false].into_iter().map(after_release).filter(|state| *state != self.memory).collect()
    }

    /// The init containers whose memory makes a difference: it is not all reused, or lies on other NUMA nodes.
    pub fn relevant_init_memory(&self) -> impl Iterator<Item = &[Block]> {
        let stays =
            |uid: &Uid, nodes| self.pods.get(uid).is_some_and(|pod| pod.blocks.iter().any(|own| own.nodes == nodes));
        let matters = move |(uid, blocks): &&(Uid, Vec<Block>)| {
            blocks.iter().any(|block| block.bytes > 0 || !stays(uid, block.nodes))
        };
        self.init_memory.iter().filter(matters).map(|(_, blocks)| blocks.as_slice())
    }

    /// All that a prediction depends on, besides the free CPUs and devices.
    pub fn memory_key(&self) -> impl std::hash::Hash {
        (&self.memory, self.relevant_init_memory().collect::<Vec<_>>(), &self.stale_memory)
    }

    pub fn pods_with_memory_on(&self, group: NumaMask) -> Vec<ObjectId> {
        let has_memory = |pod: &PodAssignments| {
            let of_init = self.init_memory.iter().filter(|(uid, _)| *uid == pod.id.uid).flat_map(|(_, blocks)| blocks);
            pod.blocks.iter().chain(of_init).any(|block| block.nodes.touches(group))
        };
        self.pods.values().filter(|pod| has_memory(pod)).map(|pod| pod.id.clone()).collect()
    }
}

fn parse_block(machine: &MachineInfo, block: &MemoryBlock) -> Option<Block> {
    let kind = machine.memory.as_ref()?.kind(&block.kind)?;
    let exists = !block.numa.is_empty() && block.numa.iter().all(|id| machine.nodes().contains(*id));
    exists.then(|| Block { kind, bytes: block.bytes, nodes: block.numa.iter().copied().collect() })
}

pub(super) fn check(machine: &MachineInfo, uid: &Uid, holding: &ReportedAllocation) -> Result<(), KubeletCause> {
    if machine.cpus.as_ref().is_some_and(|cpus| !holding.cpus.without(&cpus.all).is_empty()) {
        return Err(inconsistent(format_args!("pod {uid} holds CPUs {}, which are not all online", holding.cpus)));
    }
    match holding.memory.iter().find(|block| machine.memory.is_some() && parse_block(machine, block).is_none()) {
        Some(block) => Err(inconsistent(format_args!("pod {uid} holds {} that the machine lacks", block.kind))),
        None => Ok(()),
    }
}
