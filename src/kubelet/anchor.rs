//! The kubelet as the [NUMA anchor](crate::api::anchor) can steer it.
//!
//! Where the tokens are now says nothing about the next pod, so a model that comes from a report has them nowhere.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::Arc;

use super::Kubelet;
use super::machine::MachineInfo;
use crate::api::anchor::NUMA_ANCHOR;
use crate::model::numa::NumaMask;
use crate::model::pod::PodShape;

impl Kubelet {
    /// Whether the position of the tokens has a say in the pod's admission.
    pub fn steers(&self, pod: &PodShape) -> bool {
        pod.has_anchor() && self.machine.pool(NUMA_ANCHOR).is_some()
    }

    /// The pod that a template will become, if its claims are to be aligned and this kubelet offers the anchor.
    pub fn as_anchored<'a>(&self, template: &'a PodShape) -> Cow<'a, PodShape> {
        let is_offered =
            self.machine.pool(NUMA_ANCHOR).is_some_and(|pool| !self.machine.pools[pool].healthy.is_empty());
        let gets_one = is_offered && template.guaranteed && template.pod_level.is_none() && !template.has_anchor();
        if gets_one { Cow::Owned(template.with_anchors()) } else { Cow::Borrowed(template) }
    }

    /// With every token on this NUMA node.
    pub fn anchored(&self, numa_node: u32) -> Self {
        let mut machine = MachineInfo::clone(&self.machine);
        if let Some(pool) = machine.pool(NUMA_ANCHOR) {
            let node = NumaMask::single(machine.numbering.to_model(numa_node));
            machine.pools[pool].move_to(node, machine.settings.hints_only_device_nodes);
            let hasher = foldhash::quality::FixedState::default();
            machine.equivalence_hash = hasher.hash_one((machine.equivalence_hash, node));
        }
        Self { machine: Arc::new(machine), ..self.clone() }
    }

    /// Each way in which the kubelet can be made to admit the pod, with the anchor's NUMA node, in ascending order.
    pub fn steerings<'a>(&'a self, pod: &PodShape) -> impl Iterator<Item = (Option<u32>, Cow<'a, Self>)> + use<'a> {
        let steers = self.steers(pod);
        let anchored = self.numa_nodes().iter().filter(move |_| steers);
        let anchored = anchored.map(move |id| (Some(id), Cow::Owned(self.anchored(id))));
        anchored.chain((!steers).then_some((None, Cow::Borrowed(self))))
    }
}
