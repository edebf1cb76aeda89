//! What a node offers, and what its pods use of it.

use super::node_features::NodeFeatures;
use super::pod::{HostPort, PodFacts};
use super::resources::BadAmount;
use super::selector::Labels;
use super::taint::Taint;
use super::{Name, Resources};
use crate::api::node::NodeView;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeFacts {
    pub name: Name,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    /// Such as `linux`; empty if no kubelet has said.
    pub os: Name,
    /// Whether the container runtime has `supplementalGroupsPolicy: Strict`.
    pub strict_groups: bool,
    pub ready: bool,
    pub cordoned: bool,
    pub features: NodeFeatures,
}

impl NodeFacts {
    pub fn parse(node: &NodeView) -> Result<Self, BadAmount> {
        let features = node.status.features.as_ref();
        Ok(Self {
            name: node.metadata.name.as_deref().unwrap_or_default().into(),
            labels: node.metadata.labels.iter().flatten().collect(),
            taints: node.spec.taints.iter().map(Taint::from).collect(),
            allocatable: Resources::parse(&node.status.allocatable)?,
            os: node.status.node_info.operating_system.clone(),
            ready: node.status.conditions.iter().any(|ready| ready.kind == "Ready" && ready.status == "True"),
            cordoned: node.spec.unschedulable,
            strict_groups: features.is_some_and(|features| features.supplemental_groups_policy == Some(true)),
            features: NodeFeatures::of(&node.status),
        })
    }

    /// Whether the scheduler gives a pod this resource here through a DRA claim, which it alone counts.
    pub fn is_served_by_dra(&self, resource: &str) -> bool {
        self.features.is_served_by_dra(resource, || self.allocatable.find(resource))
    }

    /// Those of the pod's requests that [`Self::is_served_by_dra`].
    pub fn dra_requests<'a>(&'a self, pod: &'a PodFacts) -> impl Iterator<Item = &'a Name> {
        let served = pod.shape.total.iter().filter(|(name, amount)| !amount.is_zero() && self.is_served_by_dra(name));
        served.map(|(name, _)| name)
    }
}

/// The sum over a node's live pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeUsage {
    pub requests: Resources,
    pub pods: u32,
    pub host_ports: Vec<HostPort>,
}

impl NodeUsage {
    pub fn add(&mut self, pod: &PodFacts) {
        self.requests.add(&pod.shape.total);
        self.pods = self.pods.saturating_add(1);
        self.host_ports.extend_from_slice(&pod.host_ports);
    }

    pub fn remove(&mut self, pod: &PodFacts) {
        self.requests.subtract(&pod.shape.total);
        self.pods = self.pods.saturating_sub(1);
        for port in &pod.host_ports {
            if let Some(index) = self.host_ports.iter().position(|used| used == port) {
                self.host_ports.swap_remove(index);
            }
        }
    }
}
