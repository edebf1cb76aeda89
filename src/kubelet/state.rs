//! What one kubelet has handed out, and to whom.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::device_manager::DeviceSet;
use super::machine::{MachineInfo, inconsistent};
use super::memory_manager::{Block, MemoryMachineState, MemoryTopology};
use crate::api::cpu_set::CpuSet;
use crate::api::node_report::{HeldState, Holding, MemoryBlock, Report};
use crate::model::numa::NumaMask;
use crate::model::reason::KubeletCause;
use crate::model::{Name, ObjectId};

#[derive(Clone, Debug)]
pub(super) struct AllocationState {
    pub cpus: CpuSet,
    pub memory: MemoryMachineState,
    /// Healthy and free, for each pool.
    pub devices: Vec<DeviceSet>,
    /// By UID.
    pub pods: BTreeMap<Name, Arc<PodAssignments>>,
    /// Memory that init containers hold and can give back at any moment: a pod's UID and one container's blocks.
    pub init_memory: Vec<(Name, Vec<Block>)>,
    /// The books at the last admission, and the blocks released since, which the kubelet refunds in random order.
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
            pod.containers.values().try_for_each(|holding| check(machine, uid, holding))?;
            let id = ObjectId { namespace: pod.namespace.clone(), name: pod.name.clone(), uid: uid.clone() };
            blocks.extend(state.enter(machine, id, pod.containers.values()));
        }
        if let Some(cpus) = &machine.cpus {
            state.cpus.add(&report.shared_cpus.intersection(&cpus.allocatable()));
        }
        if let Some(memory) = &machine.memory {
            state.memory = memory.reported_state(report, &blocks);
        }
        let purged = report.pods.iter().filter(|(_, pod)| pod.state != HeldState::Admitted);
        purged.for_each(|(uid, _)| state.remove_pod(machine, uid));
        Ok(state)
    }

    /// Holdings go in the order in which the kubelet handed them out. What the machine lacks is left out.
    pub fn add_pod<'a>(&mut self, machine: &MachineInfo, id: ObjectId, holdings: impl Iterator<Item = &'a Holding>) {
        self.remove_pod(machine, &id.uid);
        self.stale_memory = None;
        let blocks = self.enter(machine, id, holdings);
        if let Some(memory) = &machine.memory {
            blocks.into_iter().for_each(|block| memory.allocate_block(&mut self.memory, block));
        }
    }

    /// Takes the pod's CPUs and devices, and returns its memory blocks for booking.
    fn enter<'a>(
        &mut self,
        machine: &MachineInfo,
        id: ObjectId,
        holdings: impl Iterator<Item = &'a Holding>,
    ) -> Vec<Block> {
        let (mut held, mut all_blocks) = (PodAssignments { id, ..PodAssignments::default() }, Vec::new());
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
        held.devices.iter().for_each(|(pool, devices)| self.devices[*pool].subtract(devices));
        self.pods.insert(held.id.uid.clone(), Arc::new(held));
        all_blocks
    }

    pub fn remove_pod(&mut self, machine: &MachineInfo, uid: &str) {
        let Some(held) = self.pods.remove(uid) else { return };
        if let Some(cpus) = &machine.cpus {
            self.cpus.add(&held.cpus.intersection(&cpus.allocatable()));
        }
        if let Some(memory) = &machine.memory {
            let passing = self.init_memory.extract_if(.., |(holder, _)| holder == uid).flat_map(|(_, blocks)| blocks);
            let (_, purged) = self.stale_memory.get_or_insert_with(|| (self.memory.clone(), Vec::new()));
            for block in passing.chain(held.blocks.iter().copied()) {
                memory.release_block(&mut self.memory, block);
                purged.push(block);
            }
        }
        for (pool, devices) in &held.devices {
            let mut freed = devices.intersection(&machine.pools[*pool].healthy);
            // A checkpoint can still list an ended pod beside the one that has its devices now.
            let others = self.pods.values().flat_map(|pod| &pod.devices).filter(|(other, _)| other == pool);
            others.for_each(|(_, taken)| freed.subtract(taken));
            self.devices[*pool].add(&freed);
        }
    }

    pub fn finish_init_containers(&mut self, machine: &MachineInfo, uid: &str) {
        let Some(memory) = &machine.memory else { return };
        let blocks = self.init_memory.extract_if(.., |(holder, _)| holder == uid).flat_map(|(_, blocks)| blocks);
        blocks.for_each(|block| memory.release_block(&mut self.memory, block));
    }

    /// The books after other orders of refund. Order matters only between blocks on overlapping, unequal groups.
    pub fn other_release_orders(&self, memory: &MemoryTopology) -> Vec<MemoryMachineState> {
        let Some((before, blocks)) = &self.stale_memory else { return Vec::new() };
        let wide: NumaMask = blocks.iter().map(|block| block.nodes).filter(|nodes| nodes.count() > 1).collect();
        if !blocks.iter().any(|block| block.nodes.count() == 1 && wide.covers(block.nodes)) {
            return Vec::new();
        }
        let refunded = |narrow_first: bool| {
            let (mut state, mut blocks) = (before.clone(), blocks.clone());
            blocks.sort_by_key(|block| (block.nodes.count() == 1) != narrow_first);
            blocks.into_iter().for_each(|block| memory.release_block(&mut state, block));
            state
        };
        [true, false].into_iter().map(refunded).filter(|state| *state != self.memory).collect()
    }

    /// The init containers whose memory makes a difference: it is not all reused, or lies on other NUMA nodes.
    pub fn relevant_init_memory(&self) -> impl Iterator<Item = &[Block]> {
        let stays = |uid: &Name, nodes| self.pods.get(uid).is_some_and(|pod| pod.has_memory_on(nodes));
        let matters = move |(uid, blocks): &&(Name, Vec<Block>)| {
            blocks.iter().any(|block| block.bytes > 0 || !stays(uid, block.nodes))
        };
        self.init_memory.iter().filter(matters).map(|(_, blocks)| blocks.as_slice())
    }

    /// All that a prediction depends on, besides the free CPUs and devices.
    pub fn memory_key(&self) -> impl std::hash::Hash {
        (&self.memory, self.relevant_init_memory().collect::<Vec<_>>(), &self.stale_memory)
    }

    pub fn holders_of(&self, group: NumaMask) -> Vec<ObjectId> {
        let in_passing = |pod: &PodAssignments| {
            let mut own = self.init_memory.iter().filter(|(uid, _)| *uid == pod.id.uid).flat_map(|(_, blocks)| blocks);
            own.any(|block| block.nodes.touches(group))
        };
        let holds = |pod: &PodAssignments| pod.blocks.iter().any(|block| block.nodes.touches(group)) || in_passing(pod);
        self.pods.values().filter(|pod| holds(pod)).map(|pod| pod.id.clone()).collect()
    }
}

impl PodAssignments {
    fn has_memory_on(&self, nodes: NumaMask) -> bool {
        self.blocks.iter().any(|block| block.nodes == nodes)
    }
}

fn parse_block(machine: &MachineInfo, block: &MemoryBlock) -> Option<Block> {
    let kind = machine.memory.as_ref()?.kind(&block.kind)?;
    let exists = !block.numa.is_empty() && block.numa.iter().all(|id| machine.nodes().contains(*id));
    exists.then(|| Block { kind, bytes: block.bytes, nodes: block.numa.iter().copied().collect() })
}

pub(super) fn check(machine: &MachineInfo, uid: &str, holding: &Holding) -> Result<(), KubeletCause> {
    if machine.cpus.as_ref().is_some_and(|cpus| !holding.cpus.without(&cpus.all).is_empty()) {
        return Err(inconsistent(format_args!("pod {uid} holds CPUs {}, which are not all online", holding.cpus)));
    }
    match holding.memory.iter().find(|block| machine.memory.is_some() && parse_block(machine, block).is_none()) {
        Some(block) => Err(inconsistent(format_args!("pod {uid} holds {} that the machine lacks", block.kind))),
        None => Ok(()),
    }
}
