//! DRA devices on the NUMA node of a pod's CPUs, which neither the scheduler nor the kubelet sees to.
//!
//! `fit` is the filter's check. `correction` replaces the devices that the scheduler has picked, and `steering` makes the
//! kubelet follow. `gate` has the last word, and `release` clears what a refusal leaves allocated. All that lasts is in
//! the claims themselves, so a new leader needs nothing from the last.

mod correction;
pub(super) mod fit;
pub(super) mod gate;
mod pod_claims;
mod release;
pub(super) mod steering;

use std::collections::BTreeMap;

pub use self::correction::AllocationDecision;
use self::correction::AssumedClaim;
pub use self::gate::BindingClaims;
pub(super) use self::pod_claims::PodClaims;
use self::release::RefusedPods;
use self::steering::AnchorRequest;
use super::{MonotonicTime, PlacementCore};
use crate::model::{Name, NamespacedName};

#[derive(Clone, Default)]
pub(super) struct AlignmentState {
    assumed: BTreeMap<NamespacedName, AssumedClaim>,
    refused: RefusedPods,
    /// The last request for each node.
    anchors: BTreeMap<Name, AnchorRequest>,
    claims_are_stale: bool,
    /// Whether the waiting pods have been searched for allocated claims since this replica started or took over.
    pub has_swept: bool,
}

impl PlacementCore {
    /// Whether the watch on claims has failed, and not caught up since.
    pub fn set_claims_stale(&mut self, is_stale: bool) {
        self.cluster.alignment.claims_are_stale = is_stale;
    }

    /// On a standby too, so that it has the refusals of the last minute when it takes over.
    pub(super) fn poll_alignment(&mut self, now: MonotonicTime) {
        self.forget_assumed_claims(None, now);
        self.forget_old_anchor_requests(now);
        self.release_claims(now);
    }
}
