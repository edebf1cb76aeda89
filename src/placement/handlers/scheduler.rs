//! The scheduler's calls to the extender.

use std::sync::Arc;

use crate::model::pod_info::PodInfo;
use crate::model::{Name, Uid};
use crate::placement::{CandidateNode, MonotonicTime, PlacementCore, RefusalKind, extender, ordinary};

impl PlacementCore {
    /// For each candidate, why it is refused. Expects the pod on a node that passes, or records it as unschedulable.
    pub fn filter(
        &mut self,
        pod: &Arc<PodInfo>,
        candidates: &[CandidateNode],
        now: MonotonicTime,
    ) -> Vec<Option<RefusalKind>> {
        // The scheduler asks about a pod that has a node only to make room for its resize, which is no admission.
        if self.passes_everywhere(pod) || pod.node.is_some() {
            return vec![None; candidates.len()];
        }
        self.forget_assumed_claims(Some(pod.uid()), now);
        self.extender.forget_refused_group(&mut self.cluster.nodes, pod);
        self.cluster.nodes.unexpect(pod.uid());
        self.cluster.refresh_gangs(now);
        let result = self.extender.filter(&self.cluster, pod, candidates, now);
        if !result.refusals.contains(&None) && self.is_ordinary(pod) {
            // Nominations, gangs and the pods that the scheduler does not know of only steer such a pod.
            let refusals = ordinary::filter(&self.cluster.nodes, pod, candidates);
            if refusals.contains(&None) {
                self.forget_filter_result(pod);
                return refusals;
            }
        }
        let is_bound = self.cluster.pods.get(pod.uid()).is_some_and(|known| known.node.is_some());
        if !is_bound && result.refusals.contains(&None) {
            self.forget_filter_result(pod);
            self.extender.expect_passed_pod(&mut self.cluster.nodes, pod, &result, now);
        } else if !is_bound {
            self.unschedulable.add(pod, &result, now);
            self.extender.note_refusal(pod);
            self.note_unschedulable_claims(pod, now);
            if !result.has_quota {
                self.surplus.note_refusal(pod.uid(), now);
            }
        }
        result.refusals
    }

    /// Whether the pod is not queued, and either exempt or of a kind that no kubelet pins.
    pub fn is_ordinary(&self, pod: &PodInfo) -> bool {
        ordinary::is_ordinary(&self.cluster, pod)
    }

    /// A score from 0 to 10 for each candidate.
    pub fn prioritize(&mut self, pod: &Arc<PodInfo>, candidates: &[CandidateNode], now: MonotonicTime) -> Vec<u8> {
        self.extender.prioritize(&mut self.cluster, pod, candidates, now)
    }

    /// The scheduler filters the next pod before it binds the last, and never says which node it chose. Waiting
    /// until this time for that Binding makes the result for `pod` exact instead of a guess.
    pub fn undecided_until(&self, pod: &PodInfo, now: MonotonicTime) -> Option<MonotonicTime> {
        self.extender.undecided_until(pod, now)
    }

    /// Whether the pod's nominated node is a candidate, and is held back only by victims that its report still shows.
    /// A refusal then would make the scheduler drop the nomination and preempt a second time.
    pub fn awaits_victims(&self, pod: &PodInfo, candidates: &[CandidateNode], now: MonotonicTime) -> bool {
        extender::awaits_victims(&self.cluster, pod, candidates, now) && !self.is_ordinary(pod)
    }

    /// For each node on which the scheduler has picked victims: victims that really free enough, or `None`.
    pub fn review_victims(
        &mut self,
        pod: &PodInfo,
        proposals: &[(Name, Vec<Uid>)],
        now: MonotonicTime,
    ) -> Vec<Option<Vec<Uid>>> {
        if self.cluster.settings.skips_extender(pod) || self.is_ordinary(pod) || pod.node.is_some() {
            return proposals.iter().map(|(_, victims)| Some(victims.clone())).collect();
        }
        self.cluster.refresh_gangs(now);
        self.preemptor.review_victims(&self.cluster, pod, proposals, now)
    }

    /// Whether the pod still waits for the victims of its [`PlacementAction::Evict`] on this node.
    pub fn is_preempting(&self, preemptor: &Uid, node: &str) -> bool {
        self.preemptor.nomination_of(preemptor).is_some_and(|(index, _)| self.cluster.nodes[index].name == node)
            && self.cluster.pods.get(preemptor).is_some_and(|pod| !pod.deleting)
    }

    /// The scheduler has moved on from the extender's last result for this pod.
    pub(in crate::placement) fn forget_filter_result(&mut self, pod: &PodInfo) {
        self.cluster.nodes.unexpect(pod.uid());
        self.unschedulable.remove(pod);
        self.extender.mark_decided(pod.uid());
    }
}
