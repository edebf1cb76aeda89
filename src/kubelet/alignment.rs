//! The kubelet's verdict together with a pod's own request for a single NUMA node.

use super::{AdmitResult, Kubelet, NumaIds, PodAllocation};
use crate::model::Reason;
use crate::model::pod::PodShape;
use crate::model::reason::PlacementReason;

/// For a pod that the kubelet will pin.
pub struct NumaAssignment {
    /// Every NUMA node that it may get.
    pub numa_nodes: NumaIds,
    pub allocation: PodAllocation,
}

pub fn predict_aligned(
    kubelet: &Kubelet,
    shape: &PodShape,
    wants_one_numa_node: bool,
) -> Result<NumaAssignment, Reason> {
    let allocation = match kubelet.predict(shape) {
        AdmitResult::Admit(allocation) => allocation,
        AdmitResult::Reject(reason) | AdmitResult::Uncertain(reason) => return Err(reason.into()),
    };
    let numa_nodes = allocation.numa_nodes();
    if !wants_one_numa_node || numa_nodes.count() == 1 {
        return Ok(NumaAssignment { numa_nodes, allocation });
    }
    if numa_nodes.count() == 0 {
        return Err(PlacementReason::NotPinned.into());
    }
    let alone = kubelet.without_pods().predict(shape);
    let ever = matches!(alone, AdmitResult::Admit(allocation) if allocation.numa_nodes().count() == 1);
    Err(PlacementReason::NotAligned { numa_nodes: numa_nodes.to_string(), ever }.into())
}
