//! Says why each unschedulable pod waits, and again when the reason changes.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashMap;

use super::{UnschedulablePod, UnschedulablePods, class_of};
use crate::model::pod_info::QueueSortKey;
use crate::model::{Name, Reason, Resolvability};
use crate::placement::cluster_state::ClusterState;
use crate::placement::filter::PodFilter;
use crate::placement::node_cache::NodeIndex;
use crate::placement::node_info::Expectation;
use crate::placement::preemption::PodPreemptor;
use crate::placement::time_slice::{OutOfTime, TimeSlice};
use crate::placement::{MonotonicTime, PlacementAction};

/// The scheduler retries on every change in the cluster; a pod's events come no faster than this.
const EXPLAIN_INTERVAL: Duration = Duration::from_secs(5);
/// With many pods the interval grows, so that all of them together get at most 20 further events a second.
const INTERVAL_PER_POD: Duration = Duration::from_millis(50);
/// The API server drops events after an hour.
const REPEAT_INTERVAL: Duration = Duration::from_secs(30 * 60);
/// How long to remember a pod that the scheduler has sent and the informer has not shown.
const UNSEEN_LIFETIME: Duration = Duration::from_secs(60);
/// How long one pod's refusals also stand for those of alike pods.
const REFUSALS_LIFETIME: Duration = Duration::from_secs(1);
/// An event is long enough for this many nodes' numbers.
const NODES_IN_FULL: usize = 3;

/// Walks over all the pods, in as many slices as that takes.
#[derive(Clone, Default)]
pub struct Explainer {
    next: Option<QueueSortKey>,
    /// For this walk, by the pod's class and candidates.
    refusals: HashMap<u64, Refusals>,
}

#[derive(Clone)]
pub(super) struct PublishedReason {
    message: String,
    published_at: MonotonicTime,
    checked_at: MonotonicTime,
}

/// Why the nodes below `next_node` refuse a pod.
#[derive(Clone, Default)]
struct Refusals {
    next_node: usize,
    updated_at: MonotonicTime,
    /// Nodes that could come to take the pod go first.
    in_full: Vec<(Name, Reason)>,
    others_by_cause: BTreeMap<&'static str, usize>,
}

impl Explainer {
    pub fn is_unfinished(&self) -> bool {
        self.next.is_some()
    }

    pub fn run(
        &mut self,
        pods: &mut UnschedulablePods,
        cluster: &ClusterState,
        preemptor: &PodPreemptor,
        now: MonotonicTime,
        slice: TimeSlice,
    ) -> Vec<PlacementAction> {
        let interval = EXPLAIN_INTERVAL.max(INTERVAL_PER_POD * pods.len() as u32);
        let (mut actions, mut never_seen) = (Vec::new(), Vec::new());
        for (visited, (key, entry)) in pods.resume_at(self.next.take()).enumerate() {
            let message = if visited > 0 && slice.is_over() {
                Err(OutOfTime)
            } else if now >= entry.refused_at + UNSEEN_LIFETIME && cluster.pods.get(entry.pod.uid()).is_none() {
                never_seen.push(entry.pod.clone());
                continue;
            } else if entry.needs_explanation(interval, now) {
                self.message(entry, cluster, preemptor, now, &slice)
            } else {
                continue;
            };
            let Ok(message) = message else {
                self.next = Some(key.clone());
                break;
            };
            actions.extend(entry.publish(message, now));
        }
        if self.next.is_none() {
            self.refusals = HashMap::default();
        }
        for pod in never_seen {
            pods.remove(&pod);
        }
        actions
    }

    /// `None` if no candidate refuses the pod.
    fn message(
        &mut self,
        UnschedulablePod { pod, candidates, .. }: &UnschedulablePod,
        cluster: &ClusterState,
        preemptor: &PodPreemptor,
        now: MonotonicTime,
        slice: &TimeSlice,
    ) -> Result<Option<String>, OutOfTime> {
        let filter = match PodFilter::pre_filter(cluster, pod, cluster.context(now, Some(Expectation::PassedFilter))) {
            Ok(filter) => filter,
            Err(reason) => return Ok(Some(format!("No node can take this pod: {reason}."))),
        };
        if let Some((index, victims)) = preemptor.nomination_of(pod.uid()) {
            let node = &cluster.nodes[index].name;
            let message =
                format!("This pod has preempted {victims} on {node}, and starts once the room there is free.");
            return Ok(Some(message));
        }
        let key =
            foldhash::quality::FixedState::default().hash_one((class_of(&filter, cluster, preemptor), candidates));
        let refusals = self.refusals.entry(key).or_default();
        let nodes = cluster.nodes.indexes().len();
        if refusals.next_node == nodes && now > refusals.updated_at + REFUSALS_LIFETIME {
            *refusals = Refusals::default();
        }
        for (checked, index) in (refusals.next_node..nodes).enumerate() {
            if checked > 0 && slice.is_over() {
                return Err(OutOfTime);
            }
            (refusals.next_node, refusals.updated_at) = (index + 1, now);
            let node = &cluster.nodes[NodeIndex(index)];
            if candidates.as_ref().is_none_or(|candidates| candidates.contains(index))
                && node.object.is_some()
                && let Err(reason) = filter.check(node)
            {
                refusals.add(&node.name, reason);
            }
        }
        Ok(refusals.describe(&pod.id.namespace))
    }
}

impl UnschedulablePod {
    fn needs_explanation(&self, interval: Duration, now: MonotonicTime) -> bool {
        self.explained.as_ref().map_or(self.stale, |last| {
            (self.stale && now >= last.checked_at + interval) || now >= last.published_at + REPEAT_INTERVAL
        })
    }

    /// No action if the pod's last event says the same.
    fn publish(&mut self, message: Option<String>, now: MonotonicTime) -> Option<PlacementAction> {
        self.stale = false;
        let (last, message) = (self.explained.take(), message?);
        let unchanged = last.filter(|last| last.message == message && now < last.published_at + REPEAT_INTERVAL);
        let action = unchanged.is_none().then(|| PlacementAction::Explain(self.pod.id.clone(), message.clone()));
        let published_at = unchanged.map_or(now, |last| last.published_at);
        self.explained = Some(PublishedReason { message, published_at, checked_at: now });
        action
    }
}

impl Refusals {
    fn add(&mut self, node: &Name, reason: Reason) {
        let order = (reason.resolvability(), node);
        let position = self.in_full.partition_point(|(other, reason)| (reason.resolvability(), other) < order);
        self.in_full.insert(position, (node.clone(), reason));
        if self.in_full.len() > NODES_IN_FULL
            && let Some((_, reason)) = self.in_full.pop()
        {
            *self.others_by_cause.entry(reason.summary()).or_default() += 1;
        }
    }

    fn describe(&self, namespace: &str) -> Option<String> {
        let when = match self.in_full.first()?.1.resolvability() {
            Resolvability::NotNow => "now",
            Resolvability::Never => "as it is",
        };
        let mut message = format!("No node can take this pod {when}.");
        for alike in self.in_full.chunk_by(|(_, one), (_, next)| one == next) {
            let nodes: Vec<_> = alike.iter().map(|(node, _)| node.as_str()).collect();
            let _ = write!(message, " On {}: {}.", nodes.join(", "), alike[0].1.redacted_for(namespace));
        }
        for (cause, nodes) in &self.others_by_cause {
            let _ = write!(message, " On {nodes} more: {cause}.");
        }
        Some(message)
    }
}
