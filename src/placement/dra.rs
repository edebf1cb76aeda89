//! Extended resources that a node gets from a DRA driver.
//!
//! The scheduler counts and allocates those devices, and records the claim in the pod's status before it binds the pod.
//! The filter therefore takes them for granted, and only a Binding needs the record.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::device_class::DeviceClassView;
use crate::api::pod::is_extended_resource;
use crate::model::node::NodeFacts;
use crate::model::node_features::DraResources;
use crate::model::pod_info::PodInfo;
use crate::model::reason::{KubeletCause, KubeletReason, PlacementReason};
use crate::model::{Name, Reason};

/// The extended resource that each DeviceClass stands for.
#[derive(Clone, Default)]
pub(super) struct DeviceClasses {
    by_name: BTreeMap<Name, Name>,
    pub resources: DraResources,
}

impl DeviceClasses {
    /// Returns whether [`Self::resources`] has changed.
    pub fn set(&mut self, name: &Name, class: Option<&DeviceClassView>) -> bool {
        match class.and_then(|class| class.spec.extended_resource_name.clone()) {
            Some(resource) => self.by_name.insert(name.clone(), resource),
            None => self.by_name.remove(name),
        };
        let resources = Arc::new(self.by_name.values().cloned().collect());
        std::mem::replace(&mut self.resources, resources) != self.resources
    }
}

/// Without the record, the kubelet looks for the resource in the node's totals.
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
