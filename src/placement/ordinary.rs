//! Ordinary pods: those that are not queued, and that no kubelet pins. They are never held, and refused only for what
//! the kubelet itself would reject.

use std::time::Duration;

use super::cluster_state::ClusterState;
use super::node_cache::NodeCache;
use super::node_info::{NodeInfo, NodeObject};
use super::{CandidateNode, MonotonicTime, RefusalKind, dra};
use crate::kubelet::check_node;
use crate::model::Reason;
use crate::model::node::{NodeFacts, NodeUsage};
use crate::model::pod_info::PodInfo;
use crate::model::reason::PlacementReason;

/// For this long, a pod whose Binding was allowed counts on its node even if a read does not show it there.
const BINDING_LAG: Duration = Duration::from_secs(2);

/// A node and its pods, straight from the API server.
pub struct NodeRead {
    pub node: NodeObject,
    pub pods: Vec<PodInfo>,
}

pub(super) fn is_ordinary(cluster: &ClusterState, pod: &PodInfo) -> bool {
    let has_bad_alignment = matches!(pod.unplaceable.as_deref(), Some(PlacementReason::BadAlignment { .. }));
    let may_be_pinned = pod.pinnable || pod.wants_one_numa_node || has_bad_alignment;
    (!may_be_pinned || cluster.settings.exempts(pod)) && !may_be_queued(cluster, pod)
}

fn may_be_queued(cluster: &ClusterState, pod: &PodInfo) -> bool {
    if pod.managed || pod.pod_set.is_some() || pod.workload.is_some() {
        return true;
    }
    match cluster.admitted.check_quota(pod) {
        Ok(_) => cluster.admitted.concerns_quota(pod),
        // The pods of an admitted Job are labelled, and where queueing is by choice there is no quota to dodge.
        Err(PlacementReason::NotSeen { .. }) => cluster.settings.queues_unlabelled_jobs,
        Err(_) => true,
    }
}

/// By the cache, which may be behind.
pub(super) fn check(node: &NodeInfo, pod: &PodInfo) -> Result<(), Reason> {
    let mut usage = node.usage.clone();
    if let Some(own) = node.assigned_pod(pod.uid()) {
        usage.remove(&own.pod.facts);
    }
    check_kubelet(node, node.facts(), &usage, pod)
}

/// Refuses only for what no other pod has a part in. The scheduler counts the other pods itself.
pub(super) fn filter(nodes: &NodeCache, pod: &PodInfo, candidates: &[CandidateNode]) -> Vec<Option<RefusalKind>> {
    let refusal = |node: &NodeInfo| check_kubelet(node, node.facts(), &NodeUsage::default(), pod).err();
    candidates.iter().map(|candidate| refusal(nodes.get(&candidate.name)?).map(RefusalKind::from)).collect()
}

pub(super) fn check_read(node: &NodeInfo, read: &NodeRead, pod: &PodInfo, now: MonotonicTime) -> Result<(), Reason> {
    let is_recent = |other: &PodInfo| node.assigned_pod(other.uid()).is_some_and(|it| now < it.since + BINDING_LAG);
    let is_unread = |other: &PodInfo| read.pods.iter().all(|read| read.uid() != other.uid());
    let arriving = node.pods().map(|other| &**other).filter(|other| is_recent(other) && is_unread(other));
    let mut usage = NodeUsage::default();
    for other in read.pods.iter().chain(arriving).filter(|other| other.uid() != pod.uid() && !other.is_terminal()) {
        usage.add(&other.facts);
    }
    let mut facts = read.node.facts.clone();
    node.complete_features(
        &mut facts,
        node.facts().map(|cached| &cached.features.dra_resources).cloned().unwrap_or_default(),
    );
    check_kubelet(node, Some(&facts), &usage, pod)
}

fn check_kubelet(node: &NodeInfo, facts: Option<&NodeFacts>, usage: &NodeUsage, pod: &PodInfo) -> Result<(), Reason> {
    // Of a pod that berth cannot read, it knows nothing.
    if pod.unplaceable.is_some() {
        return Ok(());
    }
    if let Some(facts) = facts.filter(|facts| !facts.allocatable.is_empty()) {
        check_node(facts, usage, &pod.facts)?;
        // A pod that a scheduler binds does not wait for the watch to show its claim.
        if pod.node.is_some() {
            dra::check_claims(facts, pod)?;
        }
    }
    match node.model().filter(|_| node.report_is_current) {
        Some(kubelet) => Ok(kubelet.check_settings(&pod.facts.shape)?),
        None => Ok(()),
    }
}
