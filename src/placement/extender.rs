//! What the extender tells the scheduler. It is advice: only the gate reserves.

use std::sync::Arc;
use std::time::Duration;

use super::node_fit::NumaAssignment;
use super::node_info::{Expectation, NodeInfo, NodeObject};
use super::score::{FitScore, scores};
use super::{MonotonicTime, NodeIndex, PlacementCore, RefusalKind};
use crate::kubelet::depends_only_on_counts;
use crate::model::pod_info::PodInfo;
use crate::model::{Name, Reason};

/// How long a passed pod counts on a node without reaching the gate. It covers the scheduler's longest back-off.
pub(super) const ADVICE_LIFETIME: Duration = Duration::from_secs(11);
/// How long the next pinning pod waits to learn where the scheduler put the last one.
const DECISION_WAIT: Duration = Duration::from_millis(100);

/// A node that the scheduler offers.
pub struct CandidateNode {
    pub name: Name,
    /// Where the scheduler sends whole Nodes. It stands in for one that our watch has not shown.
    pub object: Option<Box<NodeObject>>,
}

impl PlacementCore {
    /// For each offer, why it is refused. Counts the pod on a node that passes, or remembers that it waits.
    pub fn filter(
        &mut self,
        pod: &Arc<PodInfo>,
        candidates: &[CandidateNode],
        now: MonotonicTime,
    ) -> Vec<Option<RefusalKind>> {
        if self.settings.waves_through(pod) {
            return vec![None; candidates.len()];
        }
        self.unexpect(pod.uid());
        self.refresh_gangs(now);
        let verdicts = self.filter_candidates(pod, candidates, now);
        let entitled = verdicts.is_ok();
        let (refusals, pins) = verdicts.unwrap_or_else(|refusal| (vec![Some(refusal); candidates.len()], false));

        if self.pods.get(pod.uid()).is_some_and(|tracked| tracked.pod.node.is_some()) {
            return refusals;
        }
        let mut passed =
            candidates.iter().zip(&refusals).filter(|(_, refusal)| refusal.is_none()).map(|(candidate, _)| candidate);
        match passed.next() {
            None => self.start_waiting(pod, entitled, candidates, &refusals, now),
            Some(first) => {
                self.forget_filter_result(pod);
                if pins {
                    self.advise(pod, &first.name, now);
                    self.undecided = passed.next().map(|_| (pod.uid().clone(), now + DECISION_WAIT));
                }
            }
        }
        refusals
    }

    /// A score from 0 to 10 for each node.
    pub fn prioritize(&mut self, pod: &Arc<PodInfo>, candidates: &[CandidateNode], now: MonotonicTime) -> Vec<u8> {
        if self.settings.waves_through(pod) || !pod.pinnable {
            return vec![0; candidates.len()];
        }
        let mut known = self.score_cache.take(pod.equivalence_hash());
        let (context, unseated) = (self.context(now, Some(Expectation::PassedFilter)), self.is_unseated(pod));
        let quality = |index: Option<NodeIndex>| {
            let Some((index, node)) = index.map(|index| (index, &self.nodes[index])) else { return FitScore::Unpinned };
            let Some(version) = self.generations[index].cacheable_generation(context).filter(|_| unseated) else {
                return node.fit_score(pod, context);
            };
            let quality = known.get(index, version, |alike| {
                // With several containers, it also matters which pod holds what.
                let equivalence_hash =
                    node.equivalence_hash.filter(|_| pod.facts.shape.containers.len() == 1).map(|it| it.by_counts);
                let weigh = |()| alike.get(equivalence_hash, || node.fit_score(pod, context));
                node.check_totals(pod, &node.usage).map_or(FitScore::Poor, weigh)
            });
            debug_assert_eq!(quality, node.fit_score(pod, context), "a remembered score is wrong");
            quality
        };
        let scores = scores(&self.slots_of(candidates).into_iter().map(quality).collect::<Vec<_>>());
        self.score_cache.put_back(known);
        let best = candidates.iter().zip(&scores).min_by_key(|(_, score)| std::cmp::Reverse(**score));
        if let Some((candidate, _)) = best.filter(|_| self.expected.contains_key(pod.uid())) {
            self.advise(pod, &candidate.name, now);
        }
        scores
    }

    /// The scheduler asks about the next pod before it binds the last, and never says which node it chose. Waiting
    /// until this time for that Binding makes the advice for `pod` exact instead of a guess.
    pub fn undecided_until(&self, pod: &PodInfo, now: MonotonicTime) -> Option<MonotonicTime> {
        let (uid, until) = self.undecided.as_ref()?;
        (pod.pinnable && uid != pod.uid() && now < *until).then_some(*until)
    }

    /// Whether the pod's nominated node is offered, and is held back only by victims that we have yet to see let go.
    /// A refusal then would make the scheduler drop the nomination and preempt a second time.
    pub fn awaits_victims(&self, pod: &PodInfo, candidates: &[CandidateNode], now: MonotonicTime) -> bool {
        let offered =
            pod.nominated_node.as_ref().filter(|name| candidates.iter().any(|candidate| candidate.name == **name));
        offered.and_then(|name| self.node(name)).is_some_and(|node| {
            !self.settings.waves_through(pod)
                && !node.in_flight.terminating.is_empty()
                && node.check_fit(pod, self.context(now, Some(Expectation::PassedFilter))).is_err()
        })
    }

    /// Why no node that is present could take the pod, even if it were empty.
    pub fn warning(&self, pod: &PodInfo) -> Option<String> {
        if self.settings.exempts(pod) {
            return None;
        }
        if let Some(flaw) = &pod.unplaceable {
            return Some(flaw.to_string());
        }
        let nodes = self.nodes.iter().filter(|node| node.object.is_some());
        let candidates = nodes.filter(|node| pod.node.as_ref().is_none_or(|name| *name == node.name));
        let reasons: Vec<_> = candidates.map(|node| Some((node, node.never_fits(pod)?))).collect::<Option<_>>()?;
        // A node that the pod selects says more than one that it does not.
        let selected = |node: &NodeInfo| {
            node.facts().is_some_and(|it| pod.facts.node_requirement.matches_node(&it.name, &it.labels))
        };
        let (node, reason) =
            reasons.iter().min_by_key(|(node, _)| (!selected(node), node.reported.is_none(), &node.name))?;
        Some(format!(
            "no present node can ever hold this pod; on {}, {}",
            node.name,
            reason.seen_from(&pod.id.namespace)
        ))
    }

    fn advise(&mut self, pod: &Arc<PodInfo>, node: &Name, now: MonotonicTime) {
        match self.node_indexes.get(node) {
            Some(index) => self.expect(pod, *index, Expectation::PassedFilter, now + ADVICE_LIFETIME),
            None => self.unexpect(pod.uid()),
        }
    }

    /// In a pass of its own, so that the processor can wait for many lookups at once.
    fn slots_of(&self, candidates: &[CandidateNode]) -> Vec<Option<NodeIndex>> {
        candidates.iter().map(|candidate| self.node_indexes.get(&candidate.name).copied()).collect()
    }

    fn is_unseated(&self, pod: &PodInfo) -> bool {
        self.pods.get(pod.uid()).is_none_or(|tracked| tracked.nodes.is_empty())
    }

    /// Each offer's refusal, and whether any node pins the pod; or what keeps it off every node.
    fn filter_candidates(
        &mut self,
        pod: &PodInfo,
        candidates: &[CandidateNode],
        now: MonotonicTime,
    ) -> Result<(Vec<Option<RefusalKind>>, bool), RefusalKind> {
        let (mut memo, mut numbers) = (std::mem::take(&mut self.filter_cache), std::mem::take(&mut self.refusals));
        let (context, unseated, mut pins) =
            (self.context(now, Some(Expectation::PassedFilter)), self.is_unseated(pod), false);
        let by_counts = depends_only_on_counts(&pod.facts.shape);
        let refusals = self.pre_filter(pod).map(|pre_filter| {
            let mut known = memo.take(pre_filter.equivalence_hash(pod));
            let refusal = |(candidate, index): (&CandidateNode, Option<NodeIndex>)| {
                let mut summary = |verdict: Result<Option<NumaAssignment>, Reason>| {
                    verdict.map(|pinning| pinning.is_some()).map_err(|reason| numbers.number(reason.into()))
                };
                let verdict = match index.map(|index| (index, &self.nodes[index])) {
                    Some((index, node))
                        if let Some(version) = self.generations[index].cacheable_generation(context)
                            && unseated
                            && !pre_filter.depends_on_gangs(node) =>
                    {
                        let verdict = known.get(index, version, |alike| {
                            let checked = pre_filter.flavors.check_labels(node);
                            summary(checked.and_then(|()| node.check_totals(pod, &node.usage)).map(|()| None))?;
                            let equivalence_hash =
                                node.equivalence_hash.map(|equivalence_hash| equivalence_hash.get(by_counts));
                            alike.get(equivalence_hash, || summary(node.check_numa_fit(pod, context)))
                        });
                        debug_assert_eq!(verdict, summary(pre_filter.filter(node, pod, context)), "the memo is wrong");
                        verdict
                    }
                    Some((_, node)) if node.object.is_some() || node.reported.is_some() => {
                        summary(pre_filter.filter(node, pod, context))
                    }
                    _ => {
                        let node = NodeInfo::unseen(candidate.name.clone(), candidate.object.as_deref().cloned());
                        summary(pre_filter.filter(&node, pod, context))
                    }
                };
                pins |= verdict == Ok(true);
                verdict.err().map(|number| numbers.get(number))
            };
            let refusals = candidates.iter().zip(self.slots_of(candidates)).map(refusal).collect();
            memo.put_back(known);
            refusals
        });
        (self.filter_cache, self.refusals) = (memo, numbers);
        Ok((refusals.map_err(Reason::from)?, pins))
    }
}
