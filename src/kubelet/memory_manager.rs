//! Models the Static policy of `pkg/kubelet/cm/memorymanager`.

use smallvec::{SmallVec, smallvec};

use super::budget::{BudgetExhausted, StepBudget};
use super::errors::{AdmissionAbort, AdmissionError};
use super::machine::inconsistent;
use super::topology_manager::{HintProvider, TopologyHint};
use crate::api::node_report::Report;
use crate::model::Name;
use crate::model::numa::NumaMask;
use crate::model::reason::KubeletCause;
use crate::model::resources::MEMORY;

/// Plain memory and every page size; no processor has more than five of those.
const MAX_KINDS: usize = 16;

/// Bytes by kind, where a kind is a position in [`MemoryTopology::kinds`].
pub(super) type Bytes = SmallVec<[(usize, u64); 3]>;

/// What memory the machine has.
#[derive(Clone, Debug)]
pub(super) struct MemoryTopology {
    /// `memory` and the page sizes, sorted.
    pub kinds: Vec<Name>,
    nodes: NumaMask,
    /// One more than the highest NUMA node id.
    ids: usize,
    /// By kind, then NUMA node id.
    allocatable: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Block {
    pub kind: usize,
    pub bytes: u64,
    pub nodes: NumaMask,
}

/// The Memory Manager's `machineState`: what is free, and which group each NUMA node serves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct MemoryMachineState {
    /// As [`MemoryTopology::allocatable`].
    free: SmallVec<[u64; 6]>,
    /// By NUMA node id.
    assignments: SmallVec<[NumaNodeMemoryState; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct NumaNodeMemoryState {
    /// The NUMA nodes of the latest block here, or this one alone if there is no block.
    group: NumaMask,
    blocks: u64,
}

impl MemoryTopology {
    pub fn parse(report: &Report, nodes: NumaMask) -> Result<Self, KubeletCause> {
        let mut kinds: Vec<Name> = report.numa_nodes.iter().flat_map(|node| node.memory.keys().cloned()).collect();
        kinds.sort();
        kinds.dedup();
        if kinds.len() > MAX_KINDS || !kinds.iter().any(|kind| kind == MEMORY) {
            return Err(inconsistent(format_args!("its memory tables lack `memory`, or have over {MAX_KINDS} kinds")));
        }
        let ids = nodes.iter().last().map_or(0, |id| id as usize + 1);
        let mut memory = Self { allocatable: vec![0; kinds.len() * ids], kinds, nodes, ids };
        for node in &report.numa_nodes {
            for (kind, name) in memory.kinds.iter().enumerate() {
                let Some(table) = node.memory.get(name) else { continue };
                // Sums over all NUMA nodes must not overflow.
                if table.free > table.allocatable || table.allocatable > u64::MAX >> 7 {
                    return Err(inconsistent(format_args!("NUMA node {} has impossible amounts of memory", node.id)));
                }
                memory.allocatable[kind * ids + node.id as usize] = table.allocatable;
            }
        }
        Ok(memory)
    }

    pub fn kind(&self, resource: &str) -> Option<usize> {
        self.kinds.iter().position(|kind| kind == resource)
    }

    pub fn allocatable(&self, kind: usize, nodes: NumaMask) -> u64 {
        self.sum(&self.allocatable, kind, nodes)
    }

    pub fn free(&self, state: &MemoryMachineState, kind: usize, nodes: NumaMask) -> u64 {
        self.sum(&state.free, kind, nodes)
    }

    fn sum(&self, table: &[u64], kind: usize, nodes: NumaMask) -> u64 {
        nodes.iter().map(|id| table[self.place(kind, id)]).sum()
    }

    fn place(&self, kind: usize, id: u32) -> usize {
        kind * self.ids + id as usize
    }

    pub fn empty_state(&self) -> MemoryMachineState {
        let assignments =
            (0..self.ids as u32).map(|id| NumaNodeMemoryState { group: NumaMask::single(id), blocks: 0 }).collect();
        MemoryMachineState { free: SmallVec::from_slice(&self.allocatable), assignments }
    }

    /// The state as reported. The kubelet writes it and the pods' blocks in separate steps, so where the two disagree,
    /// it is rebuilt from the blocks.
    pub fn reported_state(&self, report: &Report, blocks: &[Block]) -> MemoryMachineState {
        let mut state = MemoryMachineState { free: smallvec![0; self.allocatable.len()], ..self.empty_state() };
        for node in &report.numa_nodes {
            let group = self.nodes & node.memory_group.iter().copied().chain([node.id]).collect();
            state.assignments[node.id as usize] =
                NumaNodeMemoryState { group, blocks: node.memory_assignments.try_into().unwrap_or(0) };
            for (kind, name) in self.kinds.iter().enumerate() {
                state.free[self.place(kind, node.id)] = node.memory.get(name).map_or(0, |table| table.free);
            }
        }
        let mut from_blocks = self.empty_state();
        self.allocate_blocks(&mut from_blocks, blocks);
        let same_counts = state.assignments.iter().zip(&from_blocks.assignments).all(|(a, b)| a.blocks == b.blocks);
        // The kubelet can lose track of freed memory for good, so less free than the blocks explain is no fault.
        let covered = |kind| self.free(&state, kind, self.nodes) <= self.free(&from_blocks, kind, self.nodes);
        if same_counts && (0..self.kinds.len()).all(covered) { state } else { from_blocks }
    }

    /// Fills each block's NUMA nodes in order of id.
    pub fn allocate_blocks(&self, state: &mut MemoryMachineState, blocks: &[Block]) {
        for &Block { kind, mut bytes, nodes } in blocks {
            for id in nodes.iter() {
                let node = &mut state.assignments[id as usize];
                *node = NumaNodeMemoryState { group: nodes, blocks: node.blocks + 1 };
                let free = &mut state.free[self.place(kind, id)];
                let part = bytes.min(*free);
                *free -= part;
                bytes -= part;
            }
        }
    }

    /// Frees in order of id too, whichever NUMA nodes the bytes were taken from.
    pub fn release_blocks(&self, state: &mut MemoryMachineState, blocks: impl IntoIterator<Item = Block>) {
        for Block { kind, mut bytes, nodes } in blocks {
            for id in nodes.iter() {
                let node = &mut state.assignments[id as usize];
                node.blocks = node.blocks.saturating_sub(1);
                if node.blocks == 0 {
                    node.group = NumaMask::single(id);
                }
                let place = self.place(kind, id);
                let part = bytes.min(self.allocatable[place] - state.free[place]);
                state.free[place] += part;
                bytes -= part;
            }
        }
    }

    pub fn set_free(&self, state: &mut MemoryMachineState, kind: usize, id: u32, bytes: u64) {
        let place = self.place(kind, id);
        state.free[place] = bytes.min(self.allocatable[place]);
    }
}

impl MemoryMachineState {
    /// The groups of the NUMA nodes that have blocks, once for each such node.
    pub fn groups(&self) -> impl Iterator<Item = NumaMask> {
        self.assignments.iter().filter(|node| node.blocks > 0).map(|node| node.group)
    }

    /// Whether every node of the mask is idle or in just this group.
    fn admits(&self, mask: NumaMask) -> bool {
        mask.iter().map(|id| self.assignments[id as usize]).all(|node| node.blocks == 0 || node.group == mask)
    }
}

/// The memory that the pod being admitted can draw on.
#[derive(Clone, Debug, Default)]
pub(super) struct AvailableMemory {
    pub state: MemoryMachineState,
    /// Held by its init containers, and usable only on the very same NUMA nodes.
    reusable: Vec<Block>,
}

impl AvailableMemory {
    pub fn new(state: MemoryMachineState) -> Self {
        Self { state, reusable: Vec::new() }
    }

    pub fn reusable(&self, kind: usize, nodes: NumaMask) -> u64 {
        self.reusable.iter().find(|block| (block.kind, block.nodes) == (kind, nodes)).map_or(0, |block| block.bytes)
    }

    pub fn allocate(&mut self, memory: &MemoryTopology, block: Block, to_init_container: bool) {
        let known = self.reusable.iter_mut().find(|own| (own.kind, own.nodes) == (block.kind, block.nodes));
        let reused = known.as_ref().map_or(0, |own| own.bytes);
        match known {
            Some(own) if to_init_container => own.bytes = own.bytes.max(block.bytes),
            Some(own) => own.bytes = own.bytes.saturating_sub(block.bytes),
            None if to_init_container => self.reusable.push(block),
            None => {}
        }
        memory.allocate_blocks(&mut self.state, &[Block { bytes: block.bytes.saturating_sub(reused), ..block }]);
    }
}

/// One request for all its kinds together.
#[derive(Clone, Copy)]
pub(super) struct MemoryHints<'a> {
    pub topology: &'a MemoryTopology,
    pub available: &'a AvailableMemory,
    pub need: &'a [(usize, u64)],
    /// Off only to find out whether the group rule is what stands in the way.
    pub keep_groups: bool,
}

impl MemoryHints<'_> {
    /// The NUMA nodes that the Memory Manager uses, given the Topology Manager's choice.
    pub fn place(&self, hint: TopologyHint, budget: &mut StepBudget) -> Result<NumaMask, AdmissionAbort> {
        let nodes = match hint.nodes {
            Some(nodes) if self.is_free(nodes) => nodes,
            nodes => {
                let own = self.best_around(nodes.unwrap_or_default(), budget)?.ok_or(AdmissionError::Memory)?;
                if hint.preferred && self.narrowest(budget)? != Some(own.count()) {
                    return Err(AdmissionError::Memory.into());
                }
                own
            }
        };
        // The kubelet checks the group rule here only for several nodes.
        let is_allowed = nodes.count() == 1 || self.available.state.admits(nodes);
        if is_allowed { Ok(nodes) } else { Err(AdmissionError::Memory.into()) }
    }

    pub fn is_free(&self, nodes: NumaMask) -> bool {
        self.need.iter().all(|(kind, bytes)| self.free(*kind, nodes) >= *bytes)
    }

    fn free(&self, kind: usize, nodes: NumaMask) -> u64 {
        self.topology.free(&self.available.state, kind, nodes)
    }

    /// The narrowest hint that contains `core`.
    fn best_around(&self, core: NumaMask, budget: &mut StepBudget) -> Result<Option<NumaMask>, BudgetExhausted> {
        let others = self.nodes().without(core);
        if self.has_any() {
            for added in u32::from(core.is_empty())..=others.count() {
                for mask in others.subsets_of(added).map(|more| more | core) {
                    budget.spend(1)?;
                    if self.offers(mask) {
                        return Ok(Some(mask));
                    }
                }
            }
        }
        Ok(None)
    }
}

impl HintProvider for MemoryHints<'_> {
    fn nodes(&self) -> NumaMask {
        self.topology.nodes
    }

    fn offers(&self, mask: NumaMask) -> bool {
        let is_there = |(kind, bytes): &(usize, u64)| {
            let free = self.free(*kind, mask);
            free >= *bytes
                || (free.saturating_add(self.available.reusable(*kind, mask)) >= *bytes
                    && self.topology.allocatable(*kind, mask) >= *bytes)
        };
        (!self.keep_groups || self.available.state.admits(mask)) && self.need.iter().all(is_there)
    }

    fn could_hold(&self, mask: NumaMask) -> bool {
        self.need.iter().all(|(kind, bytes)| self.topology.allocatable(*kind, mask) >= *bytes)
    }

    /// A hint is a group that is in use, or lies within the idle nodes.
    fn has_any(&self) -> bool {
        let state = &self.available.state;
        let is_open = |id: &u32| !self.keep_groups || state.assignments[*id as usize].blocks == 0;
        let idle: NumaMask = self.nodes().iter().filter(is_open).collect();
        state.groups().chain([idle]).any(|mask| !mask.is_empty() && self.offers(mask))
    }

    fn copies(&self) -> usize {
        self.need.len()
    }
}
