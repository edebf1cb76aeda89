//! Pods that the extender refused on every node: saying why, and activating each one when it would fit.

mod activation;
mod explanation;

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Bound;
use std::sync::Arc;

use fixedbitset::FixedBitSet;

pub(super) use self::activation::Activator;
pub(super) use self::explanation::Explainer;
use self::explanation::PublishedReason;
use super::MonotonicTime;
use super::cluster_state::ClusterState;
use super::extender::FilterResult;
use super::filter::PodFilter;
use super::preemption::{PREEMPTION_DELAY, PodPreemptor};
use crate::model::Uid;
use crate::model::pod_info::{PodInfo, QueueSortKey};

/// With each so many pods ahead of it, a pod waits one more delay between victim searches. That keeps the searches of
/// 5,000 pods to about 30 a second.
const PODS_PER_PREEMPTION_DELAY: usize = 4;

/// In the order of the scheduler's queue.
#[derive(Clone, Default)]
pub(super) struct UnschedulablePods(BTreeMap<QueueSortKey, UnschedulablePod>);

#[derive(Clone)]
struct UnschedulablePod {
    pod: Arc<PodInfo>,
    /// False if the pod's Workload, and not the nodes, kept it out.
    has_quota: bool,
    /// The nodes that the scheduler sent; `None` if they are not all known.
    candidates: Option<FixedBitSet>,
    /// The candidates that have the capacity in total, but whose kubelet would not allocate it.
    fragmented: FixedBitSet,
    refused_at: MonotonicTime,
    /// When to look for victims; `None` until something changes that could help.
    preempt_at: Option<MonotonicTime>,
    /// How many pods were ahead of it when that was last counted.
    position: usize,
    explained: Option<PublishedReason>,
    /// Something has changed since the last explanation was worked out.
    stale: bool,
}

impl UnschedulablePods {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn add(&mut self, pod: &Arc<PodInfo>, result: &FilterResult, now: MonotonicTime) {
        let nodes = result.indexes.iter().map(|index| index.map(|index| index.0));
        let by_numa = result.refusals.iter().map(|refusal| refusal.is_some_and(|kind| kind.is_about_numa_capacity));
        let old = self.0.remove(&pod.sort_key());
        let entry = UnschedulablePod {
            pod: pod.clone(),
            has_quota: result.has_quota,
            candidates: nodes.clone().all(|node| node.is_some()).then(|| node_set(nodes.clone().flatten())),
            fragmented: node_set(nodes.zip(by_numa).filter_map(|(node, by_numa)| node.filter(|_| by_numa))),
            refused_at: now,
            preempt_at: old.as_ref().and_then(|old| old.preempt_at).or(Some(now + PREEMPTION_DELAY)),
            position: old.as_ref().map_or(0, |old| old.position),
            explained: old.and_then(|old| old.explained),
            stale: true,
        };
        self.0.insert(pod.sort_key(), entry);
    }

    /// For a pod that an earlier process refused. The scheduler will not try it again by itself.
    pub fn add_refused_earlier(&mut self, pod: &Arc<PodInfo>) {
        self.0.entry(pod.sort_key()).or_insert_with(|| UnschedulablePod {
            pod: pod.clone(),
            has_quota: false,
            candidates: None,
            fragmented: FixedBitSet::new(),
            refused_at: MonotonicTime::ZERO,
            preempt_at: None,
            position: 0,
            explained: None,
            stale: false,
        });
    }

    pub fn remove(&mut self, pod: &PodInfo) {
        self.0.remove(&pod.sort_key());
    }

    pub fn contains(&self, pod: &PodInfo) -> bool {
        self.0.contains_key(&pod.sort_key())
    }

    pub fn candidates(&self, pod: &PodInfo) -> Option<&FixedBitSet> {
        self.0.get(&pod.sort_key())?.candidates.as_ref()
    }

    /// Each pod, with the nodes on which it fits only by totals.
    pub fn fragmented_nodes(&self) -> impl Iterator<Item = (&PodInfo, &FixedBitSet)> {
        self.0.values().map(|entry| (&*entry.pod, &entry.fragmented))
    }

    /// The pods whose victim search is due. A pod that the iterator has yielded is no longer due.
    pub fn pop_due_preemptors(&mut self, now: MonotonicTime) -> impl Iterator<Item = &Uid> {
        self.0.values_mut().enumerate().filter_map(move |(position, entry)| {
            entry.position = position;
            entry.preempt_at.take_if(|at| *at <= now).map(|_| entry.pod.uid())
        })
    }

    pub fn preempt_later(&mut self, pod: &PodInfo, now: MonotonicTime) {
        if let Some(entry) = self.0.get_mut(&pod.sort_key()) {
            entry.preempt_at = Some(entry.next_preemption(now));
        }
    }

    pub fn retry_all_preemptions(&mut self) {
        for entry in self.0.values_mut() {
            entry.preempt_at.get_or_insert(MonotonicTime::ZERO);
        }
    }

    /// From the first pod if `next` is `None`.
    fn resume_at(
        &mut self,
        next: Option<QueueSortKey>,
    ) -> impl Iterator<Item = (&QueueSortKey, &mut UnschedulablePod)> {
        self.0.range_mut((next.map_or(Bound::Unbounded, Bound::Included), Bound::Unbounded))
    }
}

impl UnschedulablePod {
    fn next_preemption(&self, now: MonotonicTime) -> MonotonicTime {
        now + PREEMPTION_DELAY * (1 + self.position / PODS_PER_PREEMPTION_DELAY) as u32
    }
}

/// As `collect`, which would grow the set bit by bit.
fn node_set(nodes: impl Iterator<Item = usize> + Clone) -> FixedBitSet {
    let mut set = FixedBitSet::with_capacity(nodes.clone().max().map_or(0, |highest| highest + 1));
    nodes.for_each(|node| set.insert(node));
    set
}

/// Equal for pods that get the same result from every node, whatever is on its way there.
fn class_of(filter: &PodFilter, cluster: &ClusterState, preemptor: &PodPreemptor) -> u64 {
    let (pod, uid) = (filter.pod, filter.pod.uid());
    let is_on_a_node = cluster.pods.is_assigned(uid)
        || cluster.nodes.expected_node(uid).is_some()
        || pod.nominated_node.is_some()
        || preemptor.nomination_of(uid).is_some();
    let class = (filter.equivalence_hash(), pod.priority, filter.member, is_on_a_node.then_some(uid));
    foldhash::quality::FixedState::default().hash_one(class)
}
