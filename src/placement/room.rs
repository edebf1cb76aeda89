//! For the tools: how many pods of a shape a node would hold if some of its own pods were gone.

use std::sync::Arc;

use super::inspect::{lasting_rejection, scheduler_rejection};
use super::inspect_devices::DeviceCheck;
use super::node_info::NodeInfo;
use super::node_snapshot::capacity_after_termination;
use super::{MonotonicTime, PlacementCore};
use crate::model::node::NodeFacts;
use crate::model::pod_info::PodInfo;
use crate::topology::{FreeCapacity, PodRequirements};

/// Goes by totals and by the kubelet, and not by rules between pods or by gangs' reservations.
pub struct NodeRoom<'a> {
    pub facts: &'a NodeFacts,
    node: &'a NodeInfo,
    capacity: FreeCapacity,
    requirements: PodRequirements,
}

impl PlacementCore {
    /// `None` if the node is closed to the pod, whatever runs there.
    pub fn room_on(&self, node: &str, pod: &PodInfo, now: MonotonicTime) -> Option<NodeRoom<'_>> {
        let node = self.cluster.nodes.get(node).filter(|node| lasting_rejection(node, pod).is_none())?;
        let facts = node.facts().filter(|facts| scheduler_rejection(facts, pod).is_none())?;
        let capacity = capacity_after_termination(node, &self.cluster.settings, now);
        let devices = DeviceCheck::of(self.dra(), pod).wanted().cloned();
        Some(NodeRoom { facts, node, capacity, requirements: PodRequirements { devices, ..PodRequirements::of(pod) } })
    }
}

impl<'a> NodeRoom<'a> {
    /// Those that could run on another node as well.
    pub fn movable_pods(&self) -> impl Iterator<Item = &'a Arc<PodInfo>> + use<'a> {
        let is_daemon = |pod: &PodInfo| pod.owner.as_ref().is_some_and(|owner| owner.kind == "DaemonSet.apps");
        self.node
            .pods()
            .filter(move |pod| !pod.deleting && !pod.critical && pod.static_uid.is_none() && !is_daemon(pod))
    }

    /// At most `limit`.
    pub fn without<'p>(&self, gone: impl IntoIterator<Item = &'p PodInfo>, limit: u32) -> u32 {
        let mut capacity = self.capacity.clone();
        for pod in gone {
            capacity.remove_pod(pod);
        }
        capacity.add_up_to(self.facts, &self.requirements, limit)
    }
}
