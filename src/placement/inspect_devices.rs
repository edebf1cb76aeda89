//! For the tools: the scheduler's own check of a pod's DRA devices, which the extender does not repeat.

use std::sync::Arc;

use super::PlacementCore;
use super::node_info::NodeInfo;
use crate::dra::{Allocation, DraCache, PodDevices};
use crate::model::Name;
use crate::model::numa::NumaIds;
use crate::model::pod_info::PodInfo;
use crate::model::reason::{DeviceShortage, PlacementReason};

/// What one pod still needs of DRA.
pub(super) struct DeviceCheck(Result<Option<Arc<PodDevices>>, PlacementReason>);

impl DeviceCheck {
    /// It passes everywhere if the devices are not known: for lack of rights, or because files with an extended
    /// resource describe no device at all.
    pub fn of(dra: &DraCache, pod: &PodInfo) -> Self {
        if dra.catalog().check_listed().is_err() || !(dra.has_devices() || pod.has_claims()) {
            return Self(Ok(None));
        }
        Self(dra.unallocated_requests(pod).map_err(|problem| PlacementReason::Devices(Box::new(problem))))
    }

    pub fn wanted(&self) -> Option<&Arc<PodDevices>> {
        self.0.as_ref().ok()?.as_ref()
    }

    pub fn on(&self, node: &NodeInfo) -> Result<(), PlacementReason> {
        let Some((wanted, facts)) = self.0.as_ref().map_err(Clone::clone)?.as_ref().zip(node.facts()) else {
            return Ok(());
        };
        let Err(now) = node.devices.allocate(wanted, facts, None) else { return Ok(()) };
        let lasting = node.devices.emptied().allocate(wanted, facts, None).err();
        // A search that gave up says nothing about the scheduler's.
        let ever = lasting.as_ref().is_none_or(|shortage| *shortage == DeviceShortage::TooComplex);
        Err(PlacementReason::NoDevices { shortage: Box::new(lasting.unwrap_or(now)), ever })
    }
}

impl PlacementCore {
    /// What a pod would be given that the kubelet pins to these NUMA nodes. `None` if nothing.
    pub fn devices_for(&self, pod: &PodInfo, node: &Name, numa_nodes: NumaIds) -> Option<Allocation> {
        let (check, node) = (DeviceCheck::of(self.dra(), pod), self.cluster.nodes.get(node)?);
        let (wanted, facts) = (check.wanted()?, node.facts()?);
        let within = numa_nodes.iter().next().filter(|_| pod.wants_one_numa_node);
        let allocation =
            node.devices.allocate(wanted, facts, within).or_else(|_| node.devices.allocate(wanted, facts, None));
        allocation.ok().filter(|allocation| !allocation.devices.is_empty())
    }
}
