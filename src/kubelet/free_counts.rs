//! Under `single-numa-node`, most verdicts depend only on which NUMA nodes have enough of each resource. So thousands of
//! kubelets of one machine type fall into a few dozen classes for any one pod.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::FixedState;
use smallvec::{SmallVec, smallvec};

use super::request::PodRequest;
use super::{Kubelet, NumaIds, TopologyPolicy, depends_only_on_counts};
use crate::model::pod::PodShape;

/// On more, the time of the kubelet's search for hints can decide a verdict, and it depends on the exact counts.
const MAX_NUMA_NODES: u32 = 8;
const WHOLE_MACHINE: u16 = u16::MAX;

/// One kubelet's free CPUs and devices.
#[derive(Clone, Debug)]
pub struct FreeCounts {
    /// Of the state that counts do not describe, such as the Memory Manager's.
    rest: u64,
    counts: SmallVec<[Count; 8]>,
}

#[derive(Clone, Copy, Debug, Hash)]
struct Count {
    free: u32,
    numa_node: u16,
    /// A position in [`NeededCounts`].
    resource: u16,
}

/// What a pod needs on one type of machine: exclusive CPUs, and then devices of each pool.
#[derive(Clone, Debug)]
pub struct NeededCounts(SmallVec<[u64; 4]>);

impl Kubelet {
    /// Equal for kubelets with the same hardware and settings, whatever they hold.
    pub fn machine_hash(&self) -> u64 {
        FixedState::default().hash_one((self.machine.equivalence_hash, &self.dra_pools))
    }

    /// `None` where it matters which CPUs are free.
    pub fn free_counts(&self) -> Option<FreeCounts> {
        let Self { machine, state, .. } = self;
        let is_small = machine.nodes().count() <= MAX_NUMA_NODES && machine.pools.len() < u64::BITS as usize;
        if machine.settings.policy != TopologyPolicy::SingleNumaNode || !is_small {
            return None;
        }
        let (mut counts, mut rest) = (SmallVec::new(), FixedState::default().build_hasher());
        state.memory_key().hash(&mut rest);
        let mut add = |resource: usize, id: Option<u32>, free: usize| {
            let numa_node = id.map_or(WHOLE_MACHINE, |id| machine.numbering.to_machine(id) as u16);
            counts.push(Count { free: free as u32, numa_node, resource: resource as u16 });
        };
        if let Some(cpus) = &machine.cpus {
            let on_reserved_cores = *cpus.counts(&state.cpus)?.last()?;
            machine.nodes().iter().for_each(|id| add(0, Some(id), cpus.count_on(id, &state.cpus)));
            // What `full-pcpus-only` goes by.
            add(0, None, state.cpus.len() - on_reserved_cores);
        }
        for (resource, (pool, free)) in (1..).zip(machine.pools.iter().zip(&state.devices)) {
            if !pool.has_affinity() {
                add(resource, None, free.len());
            } else if pool.counts(free).is_some() {
                machine.nodes().iter().for_each(|id| add(resource, Some(id), pool.count_on(id, free)));
            } else {
                free.hash(&mut rest);
            }
        }
        (counts.len() <= u64::BITS as usize).then(|| FreeCounts { rest: rest.finish(), counts })
    }

    /// The same for all kubelets with this [`Self::machine_hash`]. `None` if more than enough can change the verdict.
    pub fn needed_counts(&self, pod: &PodShape) -> Option<NeededCounts> {
        if !depends_only_on_counts(pod) {
            return None;
        }
        let pod = self.without_dra_requests(pod).ok()?;
        let request = PodRequest::of(&self.machine, &pod).ok()?;
        let (total, mut needed) = (request.total(), NeededCounts(smallvec![0; 1 + self.machine.pools.len()]));
        needed.0[0] = total.cpus;
        for (slot, count) in total.devices {
            needed.0[1 + request.pools[slot]] = count;
        }
        Some(needed)
    }
}

impl FreeCounts {
    /// Equal for kubelets of one machine type that refuse the pod for the same kind of reason, or admit it on the same
    /// NUMA nodes.
    pub fn class_for(&self, needed: &NeededCounts) -> (u64, u64) {
        let (needed, mut short) = (needed.0.as_slice(), 0);
        for count in self.counts.as_slice() {
            short = short << 1 | u64::from(needed[usize::from(count.resource)] > u64::from(count.free));
        }
        (self.rest, short)
    }

    /// Equal for kubelets of one class that have as much free on these NUMA nodes.
    pub fn hash_on(&self, numa_nodes: NumaIds) -> u64 {
        let mut hasher = FixedState::default().build_hasher();
        for id in numa_nodes.iter() {
            self.counts.iter().filter(|count| u32::from(count.numa_node) == id).for_each(|it| it.hash(&mut hasher));
        }
        hasher.finish()
    }
}
