//! What a pod needs of DRA, and on which of a node's NUMA nodes it can have all of that.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState;

use crate::dra::{Allocation, ClaimInfo, DeviceId, DeviceNuma, DraCache, NodeDevices, PodDevices};
use crate::model::Name;
use crate::model::numa::NumaIds;
use crate::model::pod_info::PodInfo;
use crate::model::reason::{AlignmentReason, PlacementReason};
use crate::placement::node_info::NodeInfo;

pub(in crate::placement) struct PodClaims {
    /// What has yet to be allocated.
    wanted: Arc<PodDevices>,
    /// The allocated devices whose NUMA node matters.
    fixed: Vec<DeviceId>,
    /// Equal for pods that can have their devices in the same places.
    pub hash: u64,
}

impl PodClaims {
    /// `None` for a pod that needs no device, that has no use for one in a certain place, or whose claims berth may not
    /// list. Only a pod that asks for a single NUMA node gets an error.
    pub fn of(dra: &DraCache, pod: &PodInfo) -> Result<Option<Self>, PlacementReason> {
        let has_none = pod.facts.claims.is_empty() && !dra.has_devices();
        if has_none || !(pod.wants_one_numa_node || pod.pinnable) {
            return Ok(None);
        }
        let wanted = match dra.catalog().check_listed() {
            Ok(()) => dra.unallocated_requests(pod).map_err(|problem| PlacementReason::Devices(problem.into())),
            Err(_) if pod.facts.claims.is_empty() || dra.catalog().is_refused() => return Ok(None),
            Err(_) => Err(PlacementReason::NotSeen { kind: "ResourceClaim of", name: pod.id.name.clone() }),
        };
        match (wanted, dra.allocated_claims(pod)) {
            (Ok(None), allocated) if allocated.is_empty() => Ok(None),
            (Ok(wanted), allocated) => Ok(Some(Self::new(dra, wanted.unwrap_or_default(), &allocated))),
            (Err(reason), _) if pod.wants_one_numa_node => Err(reason),
            (Err(_), _) => Ok(None),
        }
    }

    pub fn new(dra: &DraCache, wanted: Arc<PodDevices>, allocated: &[Arc<ClaimInfo>]) -> Self {
        let results = allocated.iter().flat_map(|claim| claim.held().map(move |result| (claim, result)));
        let has_affinity = |claim: &ClaimInfo, request: &Name| {
            let request = claim.spec.requests.iter().flatten().find(|known| known.name == *request);
            request.is_none_or(|request| dra.catalog().has_affinity(&request.class))
        };
        let fixed = results.filter(|(claim, result)| has_affinity(claim, &result.request));
        let fixed: Vec<_> = fixed.map(|(_, result)| result.device.clone()).collect();
        Self { hash: FixedState::default().hash_one((&wanted, &fixed)), wanted, fixed }
    }

    /// Whether the scheduler has something left to allocate for the pod on this node.
    pub fn awaits_allocation(&self, node: &NodeInfo) -> bool {
        node.facts().map_or(!self.wanted.claims.is_empty(), |facts| self.wanted.claims_on(facts).next().is_some())
    }

    /// What has yet to be allocated, if that and all that is allocated can lie on this NUMA node.
    pub fn allocate_on(&self, node: &NodeInfo, devices: &NodeDevices, numa_node: u32) -> Option<Allocation> {
        if !self.fixed.iter().all(|id| devices.numa_of(id).is_some_and(|numa| numa.is_on(numa_node))) {
            return None;
        }
        devices.allocate_as_corrected(&self.wanted, node.facts()?, numa_node).ok()
    }

    /// Never empty.
    pub fn numa_nodes(&self, node: &NodeInfo, devices: &NodeDevices) -> Result<NumaIds, PlacementReason> {
        let all = numa_nodes_of(node);
        let fitting: NumaIds = all.iter().filter(|id| self.allocate_on(node, devices, *id).is_some()).collect();
        if !fitting.is_empty() {
            return Ok(fitting);
        }
        let facts = node.facts().ok_or_else(|| PlacementReason::NotSeen { kind: "Node", name: node.name.clone() })?;
        let empty = devices.emptied();
        let anywhere = devices.allocate(&self.wanted, facts, None).map_err(|shortage| {
            let even_when_empty = empty.allocate(&self.wanted, facts, None).err();
            PlacementReason::NoDevices {
                ever: even_when_empty.is_none(),
                shortage: even_when_empty.unwrap_or(shortage).into(),
            }
        })?;
        let unfixed = Self { wanted: self.wanted.clone(), fixed: Vec::new(), hash: 0 };
        let ever = all.iter().any(|id| unfixed.allocate_on(node, &empty, id).is_some());
        let picked = anywhere.devices.iter().map(|picked| &picked.device.id).filter(|_| !ever);
        let unlocated = self.fixed.iter().chain(picked).find(|id| devices.numa_of(id) == Some(DeviceNuma::Unknown));
        Err(match unlocated {
            Some(device) => AlignmentReason::DeviceNotLocated { device: device.to_string().into() }.into(),
            None => AlignmentReason::DevicesScattered { ever }.into(),
        })
    }

    /// Equal for nodes at rest whose devices add the same to the kubelet's verdict, and to the score.
    pub fn equivalence_hash(&self, node: &NodeInfo) -> u64 {
        FixedState::default().hash_one(self.numa_nodes(node, &node.devices).map_err(|reason| reason.code()))
    }
}

/// A node without an agent has those that its devices name.
fn numa_nodes_of(node: &NodeInfo) -> NumaIds {
    if let Some(report) = node.report().filter(|report| !report.numa_nodes.is_empty()) {
        return report.numa_nodes.iter().map(|numa_node| numa_node.id).collect();
    }
    node.devices.numa_nodes()
}
