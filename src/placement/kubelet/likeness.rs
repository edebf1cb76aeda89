//! Which kubelets give the same answers, so that one prediction can stand for many nodes.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::demand::exclusive_cpus;
use super::{Kubelet, TopologyPolicy};
use crate::api::pod::is_extended_resource;
use crate::model::pod::{ContainerShape, PodShape};

/// Whether no container's fate can turn on which CPUs or devices an earlier one was given.
pub fn goes_by_counts(pod: &PodShape) -> bool {
    let at_most_one = |takes: fn(&&ContainerShape) -> bool| pod.containers.iter().filter(takes).count() <= 1;
    at_most_one(|container| exclusive_cpus(container) > 0)
        && at_most_one(|container| container.limits.iter().any(|(name, _)| is_extended_resource(name)))
}

impl Kubelet {
    /// Equal for two kubelets that give the same answers, whatever their pods and devices are called.
    pub fn likeness(&self) -> u64 {
        let state = &self.state;
        FixedState::default().hash_one((self.machine.likeness, &state.cpus, &state.devices, state.memory_outlook()))
    }

    /// Equal for two kubelets that give a pod that [`goes_by_counts`] the same verdict and the same NUMA nodes.
    pub fn outline(&self) -> u64 {
        let (machine, state) = (&self.machine, &self.state);
        // Across NUMA nodes, the kubelet prefers whole cores wherever they are.
        let is_confined = machine.settings.policy == TopologyPolicy::SingleNumaNode;
        let counts = machine.cpus.as_ref().filter(|_| is_confined).and_then(|cpus| cpus.counts(&state.cpus));
        let devices: Vec<_> = machine.pools.iter().zip(&state.devices).flat_map(|(it, free)| it.counts(free)).collect();
        FixedState::default().hash_one((machine.likeness, counts.ok_or(&state.cpus), devices, state.memory_outlook()))
    }
}
