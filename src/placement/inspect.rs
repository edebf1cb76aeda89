//! Questions from tools, and the parts of the scheduler and the kubelets in a simulation.

use std::sync::Arc;

use super::gangs::PreFilterState;
use super::node_fit::predict;
use super::node_info::{Expectation, NodeInfo};
use super::score::scores;
use super::{CandidateNode, MonotonicTime, PlacementCore};
use crate::api::node_report::{HeldPod, HeldState, Report};
use crate::kubelet::NumaCapacity;
use crate::model::node::{NodeFacts, NodeUsage};
use crate::model::numa::NumaMask;
use crate::model::pod_info::PodInfo;
use crate::model::reason::{KubeletCause, KubeletReason, PlacementReason};
use crate::model::taint::Taint;
use crate::model::{Amount, Name, Reason};

pub struct NodeSummary<'a> {
    pub facts: &'a NodeFacts,
    pub usage: &'a NodeUsage,
    pub report: Option<&'a Report>,
    pub numa_nodes: Vec<NumaCapacity>,
    /// Why it takes no pod that it might pin.
    pub report_problem: Option<String>,
}

pub enum NodeRejection {
    /// One that the scheduler itself heeds.
    Taint(Taint),
    Refused(Reason),
}

impl PlacementCore {
    /// For a ledger that is never polled.
    pub fn discard_effects(&mut self) {
        self.effects.clear();
    }

    pub fn node_summaries(&self, now: MonotonicTime) -> impl Iterator<Item = NodeSummary<'_>> {
        self.nodes.iter().filter_map(move |node| self.state_of(node, now))
    }

    pub fn node_summary(&self, name: &str, now: MonotonicTime) -> Option<NodeSummary<'_>> {
        self.state_of(self.node(name)?, now)
    }

    fn state_of<'a>(&self, node: &'a NodeInfo, now: MonotonicTime) -> Option<NodeSummary<'a>> {
        let trouble = node.reported.as_ref().and_then(|reported| match (&reported.model, node.report_is_current()) {
            (Err(reason), _) => Some(reason.to_string()),
            (_, false) => Some(PlacementReason::StaleReport.to_string()),
            _ => node.heartbeat_timeout(self.context(now, None)).map(|reason| reason.to_string()),
        });
        let report = node.reported.as_ref().map(|reported| &*reported.report);
        Some(NodeSummary {
            facts: node.facts()?,
            usage: &node.usage,
            report,
            numa_nodes: node.model().map(|it| it.numa_capacity()).unwrap_or_default(),
            report_problem: trouble,
        })
    }

    /// For each node: the NUMA nodes that the pod would be pinned to, or why it cannot go there.
    pub fn fits<'a>(
        &'a self,
        pod: &'a PodInfo,
        now: MonotonicTime,
    ) -> impl Iterator<Item = (&'a Name, Result<NumaMask, NodeRejection>)> {
        let (context, pre_filter) = (self.context(now, Some(Expectation::BindingHeld)), self.likely_standing(pod));
        self.nodes.iter().filter_map(move |node| {
            let verdict = match (&pre_filter, unoffered(node.facts()?, pod)) {
                (Err(reason), _) => Err(NodeRejection::Refused(reason.clone().into())),
                (_, Some(obstacle)) => Err(obstacle),
                (Ok(Some(pre_filter)), None) => pre_filter.filter(node, pod, context).map_err(NodeRejection::Refused),
                (Ok(None), None) => node.check_fit(pod, context).map_err(NodeRejection::Refused),
            };
            Some((&node.name, verdict.map(|pinning| pinning.map(|it| it.numa_nodes).unwrap_or_default())))
        })
    }

    /// Tools know no jobs, and ask about pods that are yet to be admitted. Such a pod counts as one of no Workload,
    /// unless it names a gang: then its selector holds its domain, and the room promised there is its own.
    fn likely_standing(&self, pod: &PodInfo) -> Result<Option<PreFilterState<'_>>, PlacementReason> {
        use PlacementReason::{NotAdmitted, NotOfGang, NotSeen};
        match self.pre_filter(pod) {
            Err(NotSeen { .. } | NotAdmitted { .. } | NotOfGang { .. }) => {
                let mut stranger = pod.clone();
                (stranger.id, stranger.owner, stranger.workload) = Default::default();
                let names_gang = pod.gang().is_some_and(|gang| self.gangs.workloads.contains_key(&gang));
                if names_gang { Ok(None) } else { self.pre_filter(&stranger).map(Some) }
            }
            pre_filter => pre_filter.map(Some),
        }
    }

    /// Asks the extender about a pod, whatever its Workload, so that `gauges` tells what room it cannot use.
    pub fn note_refusals(&mut self, mut pod: PodInfo, now: MonotonicTime) {
        (pod.owner, pod.workload) = (None, None);
        let offered = self.nodes.iter().filter(|node| node.facts().is_some_and(|it| unoffered(it, &pod).is_none()));
        let candidates: Vec<_> = offered.map(|node| CandidateNode { name: node.name.clone(), object: None }).collect();
        let pod = Arc::new(pod);
        self.filter(&pod, &candidates, now);
        self.unexpect(pod.uid());
    }

    /// The node with the best score. Among equals, the one with the fewest pods, as the scheduler tends to choose.
    pub fn best_node(&self, pod: &PodInfo, now: MonotonicTime) -> Option<(Name, NumaMask)> {
        let passed: Vec<_> =
            self.fits(pod, now).filter_map(|(name, fit)| Some((self.node(name)?, fit.ok()?))).collect();
        let context = self.context(now, Some(Expectation::BindingHeld));
        let scores = scores(&passed.iter().map(|(node, _)| node.fit_score(pod, context)).collect::<Vec<_>>());
        let best = passed.iter().zip(scores).min_by_key(|((node, _), score)| (!*score, node.usage.pods, &node.name));
        best.map(|((node, numa_nodes), _)| (node.name.clone(), *numa_nodes))
    }

    /// As if every kubelet had let go of its ending pods and admitted those on their way, and its agent had said so.
    pub fn assume_in_flight_pods_admitted(&mut self) {
        (0..self.nodes.len()).for_each(|index| self.settle(index));
    }

    /// Binds the pod, and lets the kubelet admit it.
    pub fn assume_bound(&mut self, mut pod: PodInfo, node: &Name, now: MonotonicTime) {
        pod.node = Some(node.clone());
        self.set_pod(pod, now);
        let index = self.index_for(node);
        self.settle(index);
        self.refresh_gangs(now);
    }

    fn settle(&mut self, index: usize) {
        let transit = &self.nodes[index].in_flight;
        if transit.terminating.is_empty() && transit.arriving.is_empty() && transit.unknown_arrivals == 0 {
            return;
        }
        self.edit_node(index, |node| {
            node.assigned_pods_mut().for_each(|assigned| assigned.reported = true);
            let Some(reported) = &mut node.reported else { return };
            let (report, Ok(kubelet)) = (Arc::make_mut(&mut reported.report), &mut reported.model) else { return };
            node.in_flight.terminating.iter().for_each(|uid| kubelet.remove_pod(uid));
            report
                .pods
                .retain(|uid, held| held.state == HeldState::Admitted && !node.in_flight.terminating.contains(uid));
            for (_, pod) in &node.in_flight.arriving {
                let Ok(pinning) = predict(kubelet, pod) else { continue };
                kubelet.add_pod(pod.kubelet_uid().clone(), &pinning.allocation);
                let containers = pinning.allocation.holdings().map(|(name, holding)| (name.clone(), holding)).collect();
                let (namespace, name) = (pod.id.namespace.clone(), pod.id.name.clone());
                report.pods.insert(
                    pod.kubelet_uid().clone(),
                    HeldPod { namespace, name, state: HeldState::Admitted, containers },
                );
            }
        });
    }
}

/// Why the scheduler would not even offer the node to the extender.
fn unoffered(node: &NodeFacts, pod: &PodInfo) -> Option<NodeRejection> {
    let refused = |cause| Some(NodeRejection::Refused(KubeletReason::from(cause).into()));
    if !pod.facts.node_requirement.matches_node(&node.name, &node.labels) {
        return refused(KubeletCause::NodeAffinity);
    }
    if let Some(taint) =
        node.taints.iter().find(|it| it.blocks_scheduling() && !it.is_tolerated_by(&pod.facts.tolerations))
    {
        return Some(NodeRejection::Taint(taint.clone()));
    }
    let mut requests = pod.facts.shape.total.iter();
    let (resource, amount) =
        requests.find(|(name, amount)| !amount.is_zero() && node.allocatable.find(name).is_none())?;
    refused(KubeletCause::OutOf { resource: resource.clone(), amount, free: Amount::ZERO, allocatable: Amount::ZERO })
}
