//! Hints for things that are handed out by the piece: CPUs and devices.

use smallvec::SmallVec;

use super::merge::Hints;
use crate::model::numa::NumaMask;

/// Pieces that are attached to the same NUMA nodes. They count for a mask that has any of those.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lot {
    pub nodes: NumaMask,
    /// Reserved, unhealthy and used ones included.
    pub total: u32,
    /// Free, or reusable from an init container.
    pub usable: u32,
}

#[derive(Debug)]
pub(super) struct Counted<'a> {
    pub nodes: NumaMask,
    pub need: u64,
    pub lots: SmallVec<[Lot; 8]>,
    /// The NUMA nodes of each lot that has reusable pieces. A hint must reach them all.
    pub ties: SmallVec<[NumaMask; 2]>,
    /// Under `align-by-socket`, the NUMA nodes of each socket; otherwise empty.
    pub sockets: &'a [NumaMask],
}

impl Counted<'_> {
    pub fn usable_on(&self, mask: NumaMask) -> u64 {
        self.sum(mask, |lot| lot.usable)
    }

    fn sum(&self, mask: NumaMask, pieces: impl Fn(&Lot) -> u32) -> u64 {
        self.lots.iter().map(|lot| if lot.nodes.touches(mask) { u64::from(pieces(lot)) } else { 0 }).sum()
    }
}

impl Hints for Counted<'_> {
    fn nodes(&self) -> NumaMask {
        self.nodes
    }

    fn offers(&self, mask: NumaMask) -> bool {
        self.usable_on(mask) >= self.need && self.ties.iter().all(|tie| tie.touches(mask))
    }

    fn could_hold(&self, mask: NumaMask) -> bool {
        self.sum(mask, |lot| lot.total) >= self.need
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
