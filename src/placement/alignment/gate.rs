//! What the gate checks of a pod's claims, beyond the filter.

use std::sync::Arc;

use super::PodClaims;
use crate::dra::ClaimInfo;
use crate::model::pod_info::PodInfo;
use crate::model::reason::{AlignmentReason, PlacementReason};
use crate::model::{Name, NamespacedName, Reason};
use crate::placement::cluster_state::ClusterState;
use crate::placement::dra::check_reserved;
use crate::placement::filter::PodFilter;
use crate::placement::node_info::{Expectation, NodeInfo};
use crate::placement::{BindRequest, MonotonicTime, PlacementCore};

/// The claims of a Binding's pod.
pub struct BindingClaims {
    /// Whether the Binding waits until the watch has shown them as they are.
    pub are_aligned: bool,
    /// Each with what the cache has of it, if that is allocated and reserved for the pod.
    pub claims: Vec<(Name, Option<Arc<ClaimInfo>>)>,
}

/// Before the filter. Returns whether the pod's devices are to lie on its NUMA node.
///
/// One watch shows all claims in the order of their writes. So of two with the same device, the gate of the later sees both.
pub(in crate::placement) fn check_claims(
    cluster: &ClusterState,
    pod: &PodInfo,
    node: &NodeInfo,
) -> Result<bool, Reason> {
    let unseen = || PlacementReason::NotSeen { kind: "allocation for the claims of", name: pod.id.name.clone() };
    if cluster.alignment.refused.is_being_released(cluster.dra(), pod) {
        return Err(unseen().into());
    }
    if cluster.alignment.refused.has_lost_reservation(pod) {
        check_reserved(cluster.dra(), pod)?;
    }
    if !pod.wants_one_numa_node {
        return Ok(false);
    }
    let Some(claims) = PodClaims::of(cluster.dra(), pod)? else { return Ok(false) };
    // No scheduler allocates for a pod that is created with a nodeName.
    if pod.node.is_some() {
        return Ok(true);
    }
    let allocated = cluster.dra().allocated_claims(pod);
    let is_stored = |claim: &Arc<ClaimInfo>| {
        claim.reserved_for.contains(pod.uid())
            && !cluster.alignment.assumed.contains_key(&NamespacedName::from(&claim.id))
    };
    if claims.awaits_allocation(node) || !allocated.iter().all(is_stored) {
        return Err(unseen().into());
    }
    match allocated.iter().find_map(|claim| node.devices.overlap(claim)) {
        Some(overlap) => Err(AlignmentReason::DeviceTaken { device: overlap.device.to_string().into() }.into()),
        None => Ok(true),
    }
}

/// A pod's devices were chosen for where the pods ahead of it will leave its CPUs. If its Binding has overtaken theirs,
/// it waits for them.
pub(in crate::placement) fn or_pods_ahead(
    reason: Reason,
    cluster: &ClusterState,
    pod: &PodInfo,
    node: &NodeInfo,
    now: MonotonicTime,
) -> Reason {
    let least = Some(Expectation::PassedFilter);
    let pods = node.expected_ahead(pod, least).count();
    if matches!(reason, Reason::Placement(PlacementReason::Alignment(_)))
        && pods > 0
        && PodFilter::kubelet_only(cluster, pod, cluster.context(now, least)).check(node).is_ok()
    {
        return PlacementReason::InFlight { pods, report_age_seconds: node.report_age(now).as_secs() }.into();
    }
    reason
}

impl PlacementCore {
    /// `None` if the pod has none, or berth may not list them.
    pub fn claims_of_binding(&self, request: &BindRequest) -> Option<BindingClaims> {
        let dra = self.cluster.dra();
        let pod =
            self.cluster.pods.resolve(&request.pod).filter(|pod| pod.node.is_none() && !dra.catalog().is_refused())?;
        let cached = |name: &Name| {
            let claim = dra.claim(&pod.id.namespace, name).filter(|claim| claim.reserved_for.contains(pod.uid()));
            (name.clone(), claim.cloned())
        };
        let claims: Vec<_> = pod.claim_names().map(cached).collect();
        (!claims.is_empty()).then_some(BindingClaims { are_aligned: pod.wants_one_numa_node, claims })
    }

    pub fn is_listing_claims(&self) -> bool {
        self.cluster.dra().catalog().is_pending()
    }

    /// Why one of `own` cannot be used on the node, and the claims in its way. `read` stands in for what the cache has of
    /// other claims: `None` for one that is gone.
    pub fn overlap(
        &self,
        node: &str,
        own: &[Arc<ClaimInfo>],
        read: &[(Arc<ClaimInfo>, Option<Arc<ClaimInfo>>)],
    ) -> Option<(Reason, Vec<Arc<ClaimInfo>>)> {
        let mut devices = self.cluster.nodes.get(node)?.devices.clone();
        for (cached, current) in read {
            devices.release_claim(&cached.id.uid);
            current.iter().for_each(|current| devices.hold_claim(current));
        }
        let overlap = own.iter().find_map(|claim| devices.overlap(claim))?;
        Some((AlignmentReason::DeviceTaken { device: overlap.device.to_string().into() }.into(), overlap.claims))
    }
}
