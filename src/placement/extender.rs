//! The scheduler extender's `filter` and `prioritize`. Their results are advice: only a Binding reserves.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use super::MonotonicTime;
use super::alignment::PodClaims;
use super::cluster_state::ClusterState;
use super::filter::PodFilter;
use super::filter_cache::{FilterCache, RefusalKind, RefusalKinds, Verdict};
use super::node_cache::{NodeCache, NodeIndex};
use super::node_class::NodeClasses;
use super::node_info::{Expectation, NodeInfo, NodeObject};
use super::score::{FitScore, KubeletFit, fit_score, normalize};
use crate::model::pod_info::PodInfo;
use crate::model::{Name, Reason, Uid};

/// How long the next pinning pod waits to learn where the scheduler put the last one.
const DECISION_WAIT: Duration = Duration::from_millis(100);

/// A node that has passed the scheduler's own filters.
pub struct CandidateNode {
    pub name: Name,
    /// Where the scheduler sends whole Nodes. It stands in for one that the informer has not shown.
    pub object: Option<Box<NodeObject>>,
}

#[derive(Clone, Default)]
pub(super) struct Extender {
    verdicts: FilterCache<Verdict>,
    refusal_kinds: RefusalKinds,
    scores: FilterCache<FitScore, KubeletFit>,
    /// By what pods ask of DRA, which far fewer of them differ in: [`PodClaims::equivalence_hash`].
    device_hashes: FilterCache<u64>,
    /// The last pod that passed on several nodes, until its Binding shows which one the scheduler chose.
    undecided: Option<(Uid, MonotonicTime)>,
    /// A pod of a PodGroup that was refused on every node, until the scheduler has moved on from that group.
    refused_member: Option<Arc<PodInfo>>,
}

pub(super) struct FilterResult {
    /// For each candidate; `None` for a node that the cache does not have.
    pub indexes: Vec<Option<NodeIndex>>,
    pub refusals: Vec<Option<RefusalKind>>,
    /// False if the pod's Workload, and not the nodes, kept it out.
    pub has_quota: bool,
    /// Whether the kubelet of any node that passed would pin the pod.
    pins: bool,
}

impl Extender {
    pub fn filter(
        &mut self,
        cluster: &ClusterState,
        pod: &PodInfo,
        candidates: &[CandidateNode],
        now: MonotonicTime,
    ) -> FilterResult {
        let indexes = indexes_of(&cluster.nodes, candidates);
        let filter = match PodFilter::pre_filter(cluster, pod, cluster.context(now, Some(Expectation::PassedFilter))) {
            Ok(filter) => filter,
            Err(reason) => {
                let refusals = vec![Some(Reason::from(reason).into()); candidates.len()];
                return FilterResult { indexes, refusals, has_quota: false, pins: false };
            }
        };
        let count = cluster.nodes.indexes().len();
        let cached = self.verdicts.for_pod(filter.equivalence_hash(), count);
        let kinds = &mut self.refusal_kinds;
        let mut device_hash =
            device_hashes(&mut self.device_hashes, filter.claims().filter(|_| pod.wants_one_numa_node), count);
        let mut classes = NodeClasses::new(&filter);
        let mut refusals = Vec::with_capacity(candidates.len());
        let mut pins = false;
        for (candidate, index) in candidates.iter().zip(&indexes) {
            let verdict = match index.map(|index| (index, &cluster.nodes[index])) {
                Some((index, node)) if let Some(generation) = filter.cacheable_generation(&cluster.nodes, index) => {
                    let verdict = cached.get(index, generation, |by_class| {
                        let class = classes.of(node, cluster.nodes.digest(index));
                        let class = class.map(|class| class ^ device_hash(index, generation, node));
                        by_class.get(class, || kinds.verdict(filter.check(node)))
                    });
                    debug_assert_eq!(verdict, kinds.verdict(filter.check(node)), "a cached verdict is stale");
                    verdict
                }
                Some((_, node)) if node.object.is_some() || node.reported.is_some() => {
                    kinds.verdict(filter.check(node))
                }
                _ => {
                    let node = NodeInfo::unseen(candidate.name.clone(), candidate.object.as_deref().cloned());
                    kinds.verdict(filter.check(&node))
                }
            };
            pins |= verdict == Verdict::Pinned;
            refusals.push(kinds.refusal(verdict));
        }
        FilterResult { indexes, refusals, has_quota: true, pins }
    }

    /// Counts a pinning pod on the first node that passed, until a score or a Binding says better.
    pub fn expect_passed_pod(
        &mut self,
        nodes: &mut NodeCache,
        pod: &Arc<PodInfo>,
        result: &FilterResult,
        now: MonotonicTime,
    ) {
        let mut passed = result.indexes.iter().zip(&result.refusals).filter(|(_, refusal)| refusal.is_none());
        if let Some((first, _)) = passed.next().filter(|_| result.pins) {
            expect_on(nodes, pod, *first, now);
            // No pod of a PodGroup is bound before all have been filtered, so there is no Binding to wait for.
            let is_undecided = passed.next().is_some() && !pod.has_pod_group();
            self.undecided = is_undecided.then(|| (pod.uid().clone(), now + DECISION_WAIT));
        }
    }

    pub fn note_refusal(&mut self, pod: &Arc<PodInfo>) {
        self.refused_member = pod.has_pod_group().then(|| pod.clone());
    }

    /// The scheduler drops a PodGroup's placements without a word if too few of its pods fit.
    pub fn forget_refused_group(&mut self, nodes: &mut NodeCache, next: &PodInfo) {
        if let Some(member) = self.refused_member.take_if(|member| !member.shares_pod_group(next)) {
            nodes.unexpect_pod_group(&member);
        }
    }

    /// Also moves an expected pod to the node with the best score.
    pub fn prioritize(
        &mut self,
        cluster: &mut ClusterState,
        pod: &Arc<PodInfo>,
        candidates: &[CandidateNode],
        now: MonotonicTime,
    ) -> Vec<u8> {
        if cluster.settings.skips_extender(pod) || !pod.pinnable {
            return vec![0; candidates.len()];
        }
        let indexes = indexes_of(&cluster.nodes, candidates);
        let context = cluster.context(now, Some(Expectation::PassedFilter));
        let fits = self.fit_scores(&cluster.nodes, &PodFilter::kubelet_only(cluster, pod, context), &indexes);
        let scores = normalize(&fits);
        let best = indexes.iter().zip(&scores).min_by_key(|(_, score)| Reverse(**score));
        if let Some((index, _)) = best.filter(|_| cluster.nodes.expected_node(pod.uid()).is_some()) {
            expect_on(&mut cluster.nodes, pod, *index, now);
        }
        scores
    }

    fn fit_scores(&mut self, nodes: &NodeCache, filter: &PodFilter, indexes: &[Option<NodeIndex>]) -> Vec<FitScore> {
        let (pod, count, mut classes) = (filter.pod, nodes.indexes().len(), NodeClasses::new(filter));
        let cached = self.scores.for_pod(filter.equivalence_hash(), count);
        let mut device_hash = device_hashes(&mut self.device_hashes, filter.claims(), count);
        let mut score_of = |index: NodeIndex| {
            let node = &nodes[index];
            let Some(generation) = filter.cacheable_generation(nodes, index) else {
                return fit_score(filter, node);
            };
            let score = cached.get(index, generation, |by_class| {
                let digest = nodes.digest(index);
                let class = classes.for_score(node, digest).map(|class| class ^ device_hash(index, generation, node));
                let mut fit = by_class.get(class, || KubeletFit::of(filter, node));
                // Its class says where the pod lands, and not always how much is left there.
                if let Some((class, free)) = class.zip(digest.and_then(|digest| digest.free_counts.as_ref())) {
                    fit = by_class.get(Some(class ^ free.hash_on(fit.numa_nodes)), || KubeletFit::of(filter, node));
                }
                fit.with_totals(pod, node)
            });
            debug_assert_eq!(score, fit_score(filter, node), "a cached score is stale");
            score
        };
        indexes.iter().map(|index| index.map_or(FitScore::default(), &mut score_of)).collect()
    }

    pub fn undecided_until(&self, pod: &PodInfo, now: MonotonicTime) -> Option<MonotonicTime> {
        let (uid, until) = self.undecided.as_ref()?;
        (pod.pinnable && uid != pod.uid() && now < *until).then_some(*until)
    }

    pub fn mark_decided(&mut self, uid: &Uid) {
        self.undecided.take_if(|(undecided, _)| undecided == uid);
    }
}

pub(super) fn awaits_victims(
    cluster: &ClusterState,
    pod: &PodInfo,
    candidates: &[CandidateNode],
    now: MonotonicTime,
) -> bool {
    let nominated = pod.nominated_node.as_ref().filter(|name| candidates.iter().any(|node| node.name == **name));
    let context = cluster.context(now, Some(Expectation::PassedFilter));
    nominated.and_then(|name| cluster.nodes.get(name)).is_some_and(|node| {
        !cluster.settings.skips_extender(pod)
            && !node.in_flight.terminating.is_empty()
            && PodFilter::kubelet_only(cluster, pod, context).check(node).is_err()
    })
}

/// Gives what tells a node's DRA devices from those of other nodes of its class.
fn device_hashes<'a>(
    cache: &'a mut FilterCache<u64>,
    claims: Option<&'a PodClaims>,
    nodes: usize,
) -> impl FnMut(NodeIndex, u32, &NodeInfo) -> u64 + 'a {
    let mut cached = claims.map(|claims| (claims, cache.for_pod(claims.hash, nodes)));
    move |index, generation, node| match &mut cached {
        Some((claims, cached)) => cached.get(index, generation, |_| claims.equivalence_hash(node)),
        None => 0,
    }
}

fn expect_on(nodes: &mut NodeCache, pod: &Arc<PodInfo>, index: Option<NodeIndex>, now: MonotonicTime) {
    match index {
        Some(index) => nodes.expect(pod, index, Expectation::PassedFilter, now),
        None => nodes.unexpect(pod.uid()),
    }
}

/// Looks up all node names first, so that the CPU's cache misses overlap.
fn indexes_of(nodes: &NodeCache, candidates: &[CandidateNode]) -> Vec<Option<NodeIndex>> {
    nodes.indexes_of(candidates.iter().map(|candidate| candidate.name.as_str()))
}
