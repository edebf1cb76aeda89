//! Hints for things that are handed out by the piece: CPUs and devices.

use smallvec::SmallVec;

use super::topology_manager::HintProvider;
use crate::model::numa::NumaMask;

/// Pieces that are attached to the same NUMA nodes. They count for a mask that has any of those.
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
    /// The NUMA nodes of each lot that has reusable pieces. A hint must reach them all.
    pub ties: SmallVec<[NumaMask; 2]>,
    /// Under `align-by-socket`, the NUMA nodes of each socket; otherwise empty.
    pub sockets: &'a [NumaMask],
}

impl CountHints<'_> {
    pub fn usable_on(&self, mask: NumaMask) -> u64 {
        self.sum(mask, |group| group.usable)
    }

    fn sum(&self, mask: NumaMask, pieces: impl Fn(&AffinityGroup) -> u32) -> u64 {
        self.groups.iter().map(|group| if group.nodes.touches(mask) { u64::from(pieces(group)) } else { 0 }).sum()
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
