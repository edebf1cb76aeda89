//! Activates each unschedulable pod that a change lets fit.

use std::mem::take;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use super::{UnschedulablePod, UnschedulablePods, class_of};
use crate::model::pod_info::QueueSortKey;
use crate::placement::cluster_state::ClusterState;
use crate::placement::filter::PodFilter;
use crate::placement::node_cache::NodeIndex;
use crate::placement::node_info::Expectation;
use crate::placement::preemption::PodPreemptor;
use crate::placement::time_slice::{OutOfTime, TimeSlice};
use crate::placement::{MonotonicTime, PlacementAction};

#[derive(Clone, Default)]
pub struct Activator {
    /// Since the current pass began.
    changes: Changes,
    pass: Option<Pass>,
}

#[derive(Clone, Default)]
struct Changes {
    nodes: FixedBitSet,
    quota: bool,
}

/// One walk over all the pods, which checks each changed node once for each class of them.
#[derive(Clone, Default)]
struct Pass {
    changes: Changes,
    next: Option<QueueSortKey>,
    /// By class.
    refusing_nodes: HashMap<u64, FixedBitSet>,
}

impl Activator {
    pub fn is_unfinished(&self) -> bool {
        self.pass.is_some()
    }

    /// Each activated pod is expected on its node, so only as many are activated as fit together.
    pub fn run(
        &mut self,
        pods: &mut UnschedulablePods,
        cluster: &mut ClusterState,
        preemptor: &PodPreemptor,
        now: MonotonicTime,
        slice: TimeSlice,
    ) -> Vec<PlacementAction> {
        self.changes.nodes.extend(cluster.nodes.changed().iter().map(|index| index.0));
        self.changes.quota |= cluster.admitted.has_changed();
        let mut pass = match self.pass.take() {
            Some(pass) => pass,
            None if self.changes.nodes.is_clear() && !self.changes.quota => return Vec::new(),
            None => Pass { changes: take(&mut self.changes), ..Pass::default() },
        };
        let mut activated = Vec::new();
        for (visited, (key, entry)) in pods.resume_at(pass.next.take()).enumerate() {
            let found = match visited > 0 && slice.is_over() {
                true => Err(OutOfTime),
                false => pass.find_node(entry, cluster, preemptor, now, &slice),
            };
            match found {
                Ok(None) => {}
                Ok(Some(index)) => {
                    cluster.nodes.expect(&entry.pod, index, Expectation::Activated, now);
                    activated.push(entry.pod.clone());
                }
                Err(OutOfTime) => {
                    self.pass = Some(Pass { next: Some(key.clone()), ..pass });
                    break;
                }
            }
        }
        if self.pass.is_none() && (self.changes.quota || !self.changes.nodes.is_clear()) {
            self.pass = Some(Pass { changes: take(&mut self.changes), ..Pass::default() });
        }
        for pod in &activated {
            pods.remove(pod);
        }
        activated.iter().map(|pod| PlacementAction::Activate(pod.id.clone())).collect()
    }
}

impl Pass {
    /// A node that would take the pod now, if anything has changed that concerns the pod.
    fn find_node(
        &mut self,
        entry: &mut UnschedulablePod,
        cluster: &ClusterState,
        preemptor: &PodPreemptor,
        now: MonotonicTime,
        slice: &TimeSlice,
    ) -> Result<Option<NodeIndex>, OutOfTime> {
        let has_changed_candidate = match &entry.candidates {
            Some(candidates) => !candidates.is_disjoint(&self.changes.nodes),
            None => !self.changes.nodes.is_clear(),
        };
        if !if entry.has_quota { has_changed_candidate } else { self.changes.quota } {
            return Ok(None);
        }
        entry.preempt_at = entry.preempt_at.or(Some(entry.next_preemption(now)));
        entry.stale |= entry.explained.is_some();
        // The pod's annotation or its owner may have changed since the scheduler sent it.
        if let Some(current) = cluster.pods.get(entry.pod.uid()) {
            entry.pod = current.clone();
        }
        let context = cluster.context(now, Some(Expectation::Activated));
        let Ok(filter) = PodFilter::pre_filter(cluster, &entry.pod, context) else {
            entry.has_quota = false;
            return Ok(None);
        };
        let mut unchecked = self.changes.nodes.clone();
        if !entry.has_quota {
            unchecked.grow(cluster.nodes.indexes().len());
            unchecked.insert_range(..cluster.nodes.indexes().len());
        }
        if let Some(candidates) = &entry.candidates {
            unchecked.intersect_with(candidates);
        }
        let refusing = self.refusing_nodes.entry(class_of(&filter, cluster, preemptor)).or_default();
        unchecked.difference_with(refusing);
        for (checked, index) in unchecked.ones().map(NodeIndex).enumerate() {
            if checked > 0 && slice.is_over() {
                return Err(OutOfTime);
            }
            let node = &cluster.nodes[index];
            if node.object.is_some() && filter.check(node).is_ok() {
                return Ok(Some(index));
            }
            refusing.grow_and_insert(index.0);
        }
        entry.has_quota = true;
        Ok(None)
    }
}
