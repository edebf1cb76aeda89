//! Keeps the nodes' DRA devices current, and says what a Binding has to wait for.
//!
//! The scheduler allocates devices, and writes the claims before it binds the pod. The filter therefore takes it for
//! granted that a node which the scheduler offers has them.

use std::sync::Arc;

use super::cluster_state::ClusterState;
use super::node_cache::NodeIndex;
use super::node_info::NodeInfo;
use super::{MonotonicTime, PlacementCore};
use crate::api::pod::is_extended_resource;
use crate::dra::{Device, DeviceCatalog, DeviceNuma, DraCache, DraEvent};
use crate::model::node::NodeFacts;
use crate::model::pod_info::PodInfo;
use crate::model::reason::{DeviceCause, KubeletCause, KubeletReason, PlacementReason};
use crate::model::{Name, Reason};

/// The NUMA node of one of the node's devices: by its attributes, or else by what the agent reports of the machine.
fn locate(device: &Device, node: &NodeInfo) -> DeviceNuma {
    let (DeviceNuma::Unknown, Some(report)) = (DeviceNuma::of(device), node.report()) else {
        return DeviceNuma::of(device);
    };
    let only = report.numa_nodes.first().filter(|_| report.numa_nodes.len() == 1).map(|only| only.id);
    let mut addresses = device.pci_address.iter().chain(&device.pcie_root);
    only.or_else(|| addresses.find_map(|address| report.pci_buses.numa_node(address)))
        .map_or(DeviceNuma::Unknown, DeviceNuma::Node)
}

impl PlacementCore {
    pub fn apply_dra(&mut self, event: DraEvent, _now: MonotonicTime) {
        if !self.precedes_assumed_claim(&event) {
            self.cluster.apply_dra(event);
        }
    }

    pub fn dra(&self) -> &DraCache {
        self.cluster.dra()
    }

    /// For queueing, if it has changed since the last call.
    pub fn take_device_catalog(&mut self) -> Option<DeviceCatalog> {
        std::mem::take(&mut self.cluster.has_new_catalog).then(|| self.dra().catalog().clone())
    }
}

impl ClusterState {
    pub fn dra(&self) -> &DraCache {
        &self.admitted.dra
    }

    pub fn apply_dra(&mut self, event: DraEvent) {
        let (is_class, namespace) = match &event {
            DraEvent::Class(..) | DraEvent::Listing(..) => (true, None),
            DraEvent::Template(key, _) => (false, Some(key.namespace.clone())),
            DraEvent::Slice(..) | DraEvent::Claim(..) => (false, None),
        };
        let change = self.admitted.dra.apply(event);
        self.has_new_catalog |= change.catalog;
        // What a pod is charged depends on its claims, and so does whether it can be filtered at all.
        self.admitted.mark_changed();
        if change.catalog && is_class {
            let resources = self.dra().catalog().classes().filter_map(|class| class.extended_resource.clone());
            let resources = Arc::new(resources.collect());
            self.nodes.set_dra_resources(resources);
            self.gangs.mark_all_stale();
        }
        if let Some(namespace) = namespace.filter(|_| change.catalog) {
            self.gangs.templates_changed(&namespace);
        }
        let nodes: Vec<_> = if change.has_shared_devices() {
            let reached = self.nodes.iter().filter(|(_, node)| node.facts().is_some_and(|it| change.concerns(it)));
            reached.map(|(index, _)| index).collect()
        } else {
            change.nodes.iter().filter_map(|name| self.nodes.index_of(name)).collect()
        };
        for index in nodes {
            self.update_devices(index);
        }
    }

    /// After a change to the Node or its report.
    pub fn refresh_devices(&mut self, node: &str) {
        if let Some(index) = self.nodes.index_of(node).filter(|_| self.dra().has_devices()) {
            self.update_devices(index);
        }
    }

    fn update_devices(&mut self, index: NodeIndex) {
        let node = &self.nodes[index];
        let devices = node.facts().map(|facts| self.dra().node_devices(facts, |device| locate(device, node)));
        self.nodes.set_devices(index, devices.unwrap_or_default());
    }
}

/// Without the scheduler's record in the pod's status, the kubelet looks for an extended resource in the node's totals.
pub(super) fn check_claims(node: &NodeFacts, pod: &PodInfo) -> Result<(), Reason> {
    let is_counted = |name: &Name| node.allocatable.find(name).is_some() || !is_extended_resource(name);
    let mut unclaimed = node.dra_requests(&pod.facts).filter(|name| !pod.claimed_resources.contains(name));
    match unclaimed.find(|name| node.features.reads_dra_claims() && is_counted(name)).cloned() {
        None => Ok(()),
        Some(resource) if pod.node.is_some() => Err(KubeletReason::from(KubeletCause::NoDraClaim { resource }).into()),
        // The Binding has overtaken the Pod watch.
        Some(name) => Err(PlacementReason::NotSeen { kind: "DRA claim for", name }.into()),
    }
}

/// A queued pod's Binding waits until the watch shows its claims reserved for it. From then on they cannot be replaced,
/// so the pod is charged for the right ones, and the devices are taken before its gang's reservation gives them up.
pub(super) fn check_reserved(dra: &DraCache, pod: &PodInfo) -> Result<(), PlacementReason> {
    let catalog = dra.catalog();
    let not_seen = |name: &Name| Err(PlacementReason::NotSeen { kind: "allocated claim of pod", name: name.clone() });
    let has_devices = || pod.has_claims() || pod.facts.shape.total.iter().any(|(name, _)| name.contains('/'));
    if catalog.has_mappings() && catalog.is_pending() && has_devices() {
        return Err(PlacementReason::NotSeen { kind: "list of", name: "DeviceClasses and claims".into() });
    }
    // Its claims would stay unallocated, and so could be replaced after it has been charged.
    if catalog.has_mappings() && pod.node.is_some() && !pod.facts.claims.is_empty() {
        return Err(PlacementReason::Devices(Box::new(DeviceCause::NoScheduler.into())));
    }
    if !pod.has_claims() || pod.node.is_some() || catalog.check_listed().is_err() {
        return Ok(());
    }
    match dra.claims_of(pod) {
        Ok(claims) if claims.iter().all(|claim| claim.reserved_for.contains(pod.uid())) => Ok(()),
        _ => not_seen(&pod.id.name),
    }
}
