//! What the CPU and device managers have in common: hints by counting, and reuse of what init containers got.

use smallvec::SmallVec;

use super::topology_manager::HintProvider;
use crate::api::cpu_set::IdSet;
use crate::model::numa::NumaMask;

/// The CPUs, or the devices of one resource, that the pod being admitted can draw on.
#[derive(Clone, Debug)]
pub(super) struct Available<const LIMIT: u32> {
    pub free: IdSet<LIMIT>,
    /// Held by its init containers.
    pub reusable: IdSet<LIMIT>,
}

impl<const LIMIT: u32> Available<LIMIT> {
    pub fn new(free: &IdSet<LIMIT>) -> Self {
        Self { free: free.clone(), reusable: IdSet::default() }
    }

    pub fn allocate(&mut self, ids: &IdSet<LIMIT>, to_init_container: bool) {
        self.free.subtract(ids);
        if to_init_container { self.reusable.add(ids) } else { self.reusable.subtract(ids) }
    }
}

/// CPUs or devices that are attached to the same NUMA nodes. They count for a mask that has any of those.
#[derive(Clone, Copy, Debug)]
pub(super) struct AffinityGroup {
    pub nodes: NumaMask,
    /// Reserved, unhealthy and used ones included.
    pub total: u32,
    /// Free, or reusable from an init container.
    pub usable: u32,
}

#[derive(Debug)]
pub(super) struct CountHints<'a> {
    pub nodes: NumaMask,
    pub need: u64,
    pub groups: SmallVec<[AffinityGroup; 8]>,
    /// The NUMA nodes of each group that has something reusable. A hint must reach them all.
    pub ties: SmallVec<[NumaMask; 2]>,
    /// Under `align-by-socket`, the NUMA nodes of each socket; otherwise empty.
    pub sockets: &'a [NumaMask],
}

impl<'a> CountHints<'a> {
    pub fn new(nodes: NumaMask, need: u64, sockets: &'a [NumaMask]) -> Self {
        Self { nodes, need, groups: SmallVec::new(), ties: SmallVec::new(), sockets }
    }

    /// `total` is the number of `ids`.
    pub fn add_group<const N: u32>(&mut self, nodes: NumaMask, ids: &IdSet<N>, total: u32, available: &Available<N>) {
        let reusable = ids.shared_with(&available.reusable);
        let usable = (ids.shared_with(&available.free) + reusable) as u32;
        self.groups.push(AffinityGroup { nodes, total, usable });
        if reusable > 0 {
            self.ties.push(nodes);
        }
    }

    pub fn usable_on(&self, mask: NumaMask) -> u64 {
        self.sum(mask, |group| group.usable)
    }

    pub fn total(&self) -> u64 {
        self.groups.iter().map(|group| u64::from(group.total)).sum()
    }

    fn sum(&self, mask: NumaMask, count: impl Fn(&AffinityGroup) -> u32) -> u64 {
        self.groups.iter().map(|group| if group.nodes.touches(mask) { u64::from(count(group)) } else { 0 }).sum()
    }
}

impl HintProvider for CountHints<'_> {
    fn nodes(&self) -> NumaMask {
        self.nodes
    }

    fn offers(&self, mask: NumaMask) -> bool {
        self.usable_on(mask) >= self.need && self.ties.iter().all(|tie| tie.touches(mask))
    }

    fn could_hold(&self, mask: NumaMask) -> bool {
        self.sum(mask, |group| group.total) >= self.need
    }

    fn prefers_wider(&self) -> bool {
        !self.sockets.is_empty()
    }

    fn also_prefers(&self, mask: NumaMask, narrowest: u32) -> bool {
        let per_socket = self.nodes.count().checked_div(self.sockets.len() as u32).unwrap_or(0);
        let spanned = self.sockets.iter().filter(|socket| socket.touches(mask)).count() as u32;
        per_socket > 0 && spanned == narrowest.div_ceil(per_socket)
    }
}
