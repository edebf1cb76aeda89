//! Pods that the extender refused on every node: saying why, and activating each one when it would fit.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use fixedbitset::FixedBitSet;

use super::cluster_state::ClusterState;
use super::extender::FilterResult;
use super::filter::PodFilter;
use super::node_cache::NodeIndex;
use super::node_info::Expectation;
use super::preemption::{PREEMPTION_DELAY, PodPreemptor};
use super::{MonotonicTime, PlacementAction};
use crate::model::pod_info::{PodInfo, QueueSortKey};
use crate::model::{Name, Reason, Resolvability, Uid};

/// The scheduler retries on every change in the cluster; a pod's events come no faster than this.
const EXPLAIN_INTERVAL: Duration = Duration::from_secs(5);
/// The API server drops events after an hour.
const REPEAT_INTERVAL: Duration = Duration::from_secs(30 * 60);
/// How long to remember a pod that the scheduler has sent and the informer has not shown.
const UNSEEN_LIFETIME: Duration = Duration::from_secs(60);
/// An event is long enough for this many nodes' numbers.
const NODES_IN_FULL: usize = 3;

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
    explained: Option<PublishedReason>,
    /// Something has changed since the last explanation was worked out.
    stale: bool,
}

#[derive(Clone)]
struct PublishedReason {
    message: String,
    published_at: MonotonicTime,
    checked_at: MonotonicTime,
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
            candidates: nodes.clone().collect(),
            fragmented: nodes.zip(by_numa).filter_map(|(node, by_numa)| node.filter(|_| by_numa)).collect(),
            refused_at: now,
            preempt_at: old.as_ref().and_then(|old| old.preempt_at).or(Some(now + PREEMPTION_DELAY)),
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
            explained: None,
            stale: false,
        });
    }

    pub fn remove(&mut self, pod: &PodInfo) {
        self.0.remove(&pod.sort_key());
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
        self.0.values_mut().filter_map(move |entry| entry.preempt_at.take_if(|at| *at <= now).map(|_| entry.pod.uid()))
    }

    pub fn preempt_later(&mut self, pod: &PodInfo, now: MonotonicTime) {
        if let Some(entry) = self.0.get_mut(&pod.sort_key()) {
            entry.preempt_at = Some(now + PREEMPTION_DELAY);
        }
    }

    pub fn retry_all_preemptions(&mut self) {
        for entry in self.0.values_mut() {
            entry.preempt_at.get_or_insert(MonotonicTime::ZERO);
        }
    }

    /// Each activated pod is expected on its node, so only as many are activated as fit together.
    pub fn activate_fitting(
        &mut self,
        cluster: &mut ClusterState,
        now: MonotonicTime,
        actions: &mut Vec<PlacementAction>,
    ) {
        let changed = cluster.nodes.changed();
        if changed.is_empty() && !cluster.admitted.has_changed() {
            return;
        }
        self.0.retain(|_, entry| {
            let Some(index) = entry.find_node(cluster, &changed, now) else { return true };
            cluster.nodes.expect(&entry.pod, index, Expectation::Activated, now);
            actions.push(PlacementAction::Activate(entry.pod.id.clone()));
            false
        });
    }

    pub fn explain(
        &mut self,
        cluster: &ClusterState,
        preemptor: &PodPreemptor,
        now: MonotonicTime,
        actions: &mut Vec<PlacementAction>,
    ) {
        self.0
            .retain(|_, entry| cluster.pods.get(entry.pod.uid()).is_some() || now < entry.refused_at + UNSEEN_LIFETIME);
        for entry in self.0.values_mut().filter(|entry| entry.needs_explanation(now)) {
            entry.stale = false;
            let last = entry.explained.take();
            let Some(message) = entry.explanation(cluster, preemptor, now) else { continue };
            let unchanged = last.filter(|last| last.message == message && now < last.published_at + REPEAT_INTERVAL);
            if unchanged.is_none() {
                actions.push(PlacementAction::Explain(entry.pod.id.clone(), message.clone()));
            }
            let published_at = unchanged.map_or(now, |last| last.published_at);
            entry.explained = Some(PublishedReason { message, published_at, checked_at: now });
        }
    }
}

impl UnschedulablePod {
    fn is_candidate(&self, index: NodeIndex) -> bool {
        self.candidates.as_ref().is_none_or(|candidates| candidates.contains(index.0))
    }

    fn needs_explanation(&self, now: MonotonicTime) -> bool {
        self.explained.as_ref().map_or(self.stale, |last| {
            (self.stale && now >= last.checked_at + EXPLAIN_INTERVAL) || now >= last.published_at + REPEAT_INTERVAL
        })
    }

    /// A node that would take the pod now, if anything has changed that concerns the pod.
    fn find_node(&mut self, cluster: &ClusterState, changed: &[NodeIndex], now: MonotonicTime) -> Option<NodeIndex> {
        let had_quota = self.has_quota;
        let has_changed_candidate = || changed.iter().any(|index| self.is_candidate(*index));
        let is_affected = if had_quota { has_changed_candidate() } else { cluster.admitted.has_changed() };
        if !is_affected {
            return None;
        }
        self.preempt_at.get_or_insert(now + PREEMPTION_DELAY);
        self.stale |= self.explained.is_some();
        // The pod's annotation or its owner may have changed since the scheduler sent it.
        if let Some(current) = cluster.pods.get(self.pod.uid()) {
            self.pod = current.clone();
        }
        let filter = PodFilter::pre_filter(cluster, &self.pod, cluster.context(now, Some(Expectation::Activated)));
        self.has_quota = filter.is_ok();
        let filter = filter.ok()?;
        let fits = |index: &NodeIndex| {
            let node = &cluster.nodes[*index];
            self.is_candidate(*index) && node.object.is_some() && filter.check(node).is_ok()
        };
        if had_quota { changed.iter().copied().find(fits) } else { cluster.nodes.indexes().find(fits) }
    }

    fn explanation(&self, cluster: &ClusterState, preemptor: &PodPreemptor, now: MonotonicTime) -> Option<String> {
        let filter =
            match PodFilter::pre_filter(cluster, &self.pod, cluster.context(now, Some(Expectation::PassedFilter))) {
                Ok(filter) => filter,
                Err(reason) => return Some(format!("No node can take this pod: {reason}.")),
            };
        if let Some((index, victims)) = preemptor.nomination_of(self.pod.uid()) {
            let node = &cluster.nodes[index].name;
            return Some(format!(
                "This pod has preempted {victims} on {node}, and starts once the room there is free."
            ));
        }
        let candidates =
            cluster.nodes.iter().filter(|(index, node)| self.is_candidate(*index) && node.object.is_some());
        let refusals = candidates.filter_map(|(_, node)| Some((&node.name, filter.check(node).err()?)));
        describe(refusals.collect(), &self.pod.id.namespace)
    }
}

/// The nodes that could come to take the pod go first, with their numbers; the rest are counted by cause.
fn describe(mut refusals: Vec<(&Name, Reason)>, namespace: &str) -> Option<String> {
    refusals.sort_by_cached_key(|(node, reason)| (reason.resolvability(), *node));
    let when = match refusals.first()?.1.resolvability() {
        Resolvability::NotNow => "now",
        Resolvability::Never => "as it is",
    };
    let mut message = format!("No node can take this pod {when}.");
    let (in_full, rest) = refusals.split_at(refusals.len().min(NODES_IN_FULL));
    for alike in in_full.chunk_by(|(_, one), (_, next)| one == next) {
        let nodes: Vec<_> = alike.iter().map(|(node, _)| node.as_str()).collect();
        let _ = write!(message, " On {}: {}.", nodes.join(", "), alike[0].1.redacted_for(namespace));
    }
    let mut causes = BTreeMap::<&str, usize>::new();
    for (_, reason) in rest {
        *causes.entry(reason.summary()).or_default() += 1;
    }
    for (cause, nodes) in causes {
        let _ = write!(message, " On {nodes} more: {cause}.");
    }
    Some(message)
}
