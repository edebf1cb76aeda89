//! Which kubelets give the same answers, so that one prediction can stand for many nodes.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::request::exclusive_cpus;
use super::{AllocationState, MachineInfo, TopologyPolicy};
use crate::api::pod::is_extended_resource;
use crate::model::pod::{ContainerShape, PodShape};

/// Whether no container's admission can depend on which CPUs or devices an earlier one was given.
pub fn depends_only_on_counts(pod: &PodShape) -> bool {
    let at_most_one = |takes: fn(&&ContainerShape) -> bool| pod.containers.iter().filter(takes).count() <= 1;
    at_most_one(|container| exclusive_cpus(container) > 0)
        && at_most_one(|container| container.limits.iter().any(|(name, _)| is_extended_resource(name)))
}

/// Hashes that are equal for two kubelets that answer alike, pod after pod, whatever pods and devices are called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EquivalenceHash {
    /// For any pod.
    pub exact: u64,
    /// For the verdict and the NUMA nodes of a pod that [`depends_only_on_counts`]. Far fewer kubelets differ in it.
    pub by_counts: u64,
}

impl EquivalenceHash {
    pub fn get(self, by_counts: bool) -> u64 {
        if by_counts { self.by_counts } else { self.exact }
    }

    pub(super) fn of(machine: &MachineInfo, state: &AllocationState, dra_pools: &[usize]) -> Self {
        let hasher = FixedState::default();
        let common = hasher.hash_one((machine.equivalence_hash, state.memory_key(), dra_pools));
        let exact = hasher.hash_one((common, &state.cpus, &state.devices));
        // Across NUMA nodes, it matters where the whole cores are.
        if machine.settings.policy != TopologyPolicy::SingleNumaNode {
            return Self { exact, by_counts: exact };
        }
        let cpus = machine.cpus.as_ref().and_then(|cpus| cpus.counts(&state.cpus)).ok_or(&state.cpus);
        let devices = machine.pools.iter().zip(&state.devices).map(|(pool, free)| pool.counts(free).ok_or(free));
        Self { exact, by_counts: hasher.hash_one((common, cpus, devices.collect::<Vec<_>>())) }
    }
}
