//! Pods that the extender refused everywhere: saying why, and waking each one when it would fit.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use fixedbitset::FixedBitSet;

use super::extender::ADVICE_LIFETIME;
use super::node_info::Expectation;
use super::preemption::PREEMPTION_DELAY;
use super::{CandidateNode, MonotonicTime, NodeIndex, PlacementAction, PlacementCore, RefusalKind};
use crate::model::pod_info::PodInfo;
use crate::model::{Name, Reason, Resolvability};

/// The scheduler retries on every change in the cluster; a pod's events come no faster than this.
const EXPLAIN_INTERVAL: Duration = Duration::from_secs(5);
/// The API server drops events after an hour.
const REPEAT_INTERVAL: Duration = Duration::from_secs(30 * 60);
/// How long to remember a pod that only the scheduler has shown us.
const UNSEEN_LIFETIME: Duration = Duration::from_secs(60);
/// An event has room for this many nodes' numbers.
const NODES_IN_FULL: usize = 3;

#[derive(Clone)]
pub(super) struct UnschedulablePod {
    pub pod: Arc<PodInfo>,
    /// False if its Workload, and not the nodes, kept it out.
    has_quota: bool,
    /// The nodes that the scheduler offered; `None` where we cannot tell which.
    pub candidates: Option<FixedBitSet>,
    /// Those among them whose kubelet has the room in total, but would not grant it.
    pub fragmented: FixedBitSet,
    refused_at: MonotonicTime,
    /// When to look for victims; `None` until something changes that could help.
    pub preempt_at: Option<MonotonicTime>,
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

impl UnschedulablePod {
    fn was_offered(&self, index: NodeIndex) -> bool {
        self.candidates.as_ref().is_none_or(|offered| offered.contains(index))
    }

    fn is_due(&self, now: MonotonicTime) -> bool {
        self.explained.as_ref().map_or(self.stale, |last| {
            (self.stale && now >= last.checked_at + EXPLAIN_INTERVAL) || now >= last.published_at + REPEAT_INTERVAL
        })
    }
}

impl PlacementCore {
    pub(super) fn start_waiting(
        &mut self,
        pod: &Arc<PodInfo>,
        entitled: bool,
        candidates: &[CandidateNode],
        refusals: &[Option<RefusalKind>],
        now: MonotonicTime,
    ) {
        let indexes = || candidates.iter().map(|candidate| self.node_indexes.get(&candidate.name).copied());
        let by_numa = |refusal: &Option<RefusalKind>| refusal.is_some_and(|it| it.is_about_numa_room);
        let before = self.unschedulable.remove(&pod.sort_key());
        let waiting = UnschedulablePod {
            pod: pod.clone(),
            has_quota: entitled,
            candidates: indexes().collect(),
            fragmented: indexes().zip(refusals).filter(|(_, reason)| by_numa(reason)).filter_map(|it| it.0).collect(),
            refused_at: now,
            preempt_at: before.as_ref().and_then(|before| before.preempt_at).or(Some(now + PREEMPTION_DELAY)),
            explained: before.and_then(|before| before.explained),
            stale: true,
        };
        self.unschedulable.insert(pod.sort_key(), waiting);
    }

    /// For a pod that an earlier process refused. The scheduler will not ask about it again by itself.
    pub(super) fn resume_waiting(&mut self, pod: &Arc<PodInfo>) {
        self.admissions_changed = true;
        self.unschedulable.entry(pod.sort_key()).or_insert_with(|| UnschedulablePod {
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

    /// In the scheduler's order, and only as many as fit together.
    pub(super) fn activate_fitting(&mut self, now: MonotonicTime) {
        let changed: Vec<NodeIndex> = self.changed_nodes.ones().collect();
        if changed.is_empty() && !self.admissions_changed {
            return;
        }
        let mut waiting = std::mem::take(&mut self.unschedulable);
        waiting.retain(|_, waiting| {
            let Some(index) = self.reconsider(waiting, &changed, now) else { return true };
            self.expect(&waiting.pod, index, Expectation::Activated, now + ADVICE_LIFETIME);
            self.effects.push(PlacementAction::Activate(waiting.pod.id.clone()));
            false
        });
        self.unschedulable = waiting;
    }

    /// A node that would take the pod now.
    fn reconsider(
        &self,
        waiting: &mut UnschedulablePod,
        changed: &[NodeIndex],
        now: MonotonicTime,
    ) -> Option<NodeIndex> {
        let affected =
            if waiting.has_quota { changed.iter().any(|it| waiting.was_offered(*it)) } else { self.admissions_changed };
        if !affected {
            return None;
        }
        waiting.preempt_at.get_or_insert(now + PREEMPTION_DELAY);
        // Its annotation or its owner may have changed since the scheduler showed it.
        if let Some(tracked) = self.pods.get(waiting.pod.uid()) {
            waiting.pod = tracked.pod.clone();
        }
        let pre_filter = self.pre_filter(&waiting.pod);
        let was_entitled = std::mem::replace(&mut waiting.has_quota, pre_filter.is_ok());
        waiting.stale |= waiting.explained.is_some();
        let (pre_filter, context) = (pre_filter.ok()?, self.context(now, Some(Expectation::Activated)));
        let fits = |index: &NodeIndex| {
            let node = &self.nodes[*index];
            waiting.was_offered(*index)
                && node.object.is_some()
                && pre_filter.filter(node, &waiting.pod, context).is_ok()
        };
        if was_entitled { changed.iter().copied().find(fits) } else { (0..self.nodes.len()).find(fits) }
    }

    pub(super) fn explain_waiting(&mut self, now: MonotonicTime) {
        let mut waiting = std::mem::take(&mut self.unschedulable);
        waiting.retain(|(.., uid), it| self.pods.contains_key(uid) || now < it.refused_at + UNSEEN_LIFETIME);
        for waiting in waiting.values_mut().filter(|waiting| waiting.is_due(now)) {
            waiting.stale = false;
            let last = waiting.explained.take();
            let Some(message) = self.explanation(waiting, now) else { continue };
            let pre_filter = last.filter(|last| last.message == message && now < last.published_at + REPEAT_INTERVAL);
            if pre_filter.is_none() {
                self.effects.push(PlacementAction::Explain(waiting.pod.id.clone(), message.clone()));
            }
            let published_at = pre_filter.map_or(now, |last| last.published_at);
            waiting.explained = Some(PublishedReason { message, published_at, checked_at: now });
        }
        self.unschedulable = waiting;
    }

    fn explanation(&self, waiting: &UnschedulablePod, now: MonotonicTime) -> Option<String> {
        let (pod, context) = (&waiting.pod, self.context(now, Some(Expectation::PassedFilter)));
        let pre_filter = match self.pre_filter(pod) {
            Ok(pre_filter) => pre_filter,
            Err(reason) => return Some(format!("No node can take this pod: {reason}.")),
        };
        if let Some((node, victims)) = self.awaits_own_victims(pod) {
            return Some(format!(
                "This pod has preempted {victims} on {node}, and starts once the room there is free."
            ));
        }
        let offered =
            self.nodes.iter().enumerate().filter(|(index, it)| waiting.was_offered(*index) && it.object.is_some());
        let refusals = offered.filter_map(|(_, node)| Some((&node.name, pre_filter.filter(node, pod, context).err()?)));
        describe(refusals.collect(), &pod.id.namespace)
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
        let _ = write!(message, " On {}: {}.", nodes.join(", "), alike[0].1.seen_from(namespace));
    }
    let mut causes = BTreeMap::<&str, usize>::new();
    rest.iter().for_each(|(_, reason)| *causes.entry(reason.summary()).or_default() += 1);
    for (cause, nodes) in causes {
        let _ = write!(message, " On {nodes} more: {cause}.");
    }
    Some(message)
}
