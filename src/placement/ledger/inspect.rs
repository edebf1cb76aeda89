//! Questions from tools, and the parts of the scheduler and the kubelets in a simulation.

use std::sync::Arc;

use super::gangs::Standing;
use super::{Ledger, Offer};
use crate::api::node_report::{HeldPod, HeldState, Report};
use crate::model::node::{NodeFacts, NodeUsage};
use crate::model::numa::NumaMask;
use crate::model::reason::{KubeletCause, KubeletReason, PlacementReason};
use crate::model::taint::Taint;
use crate::model::{Amount, Name, Reason};
use crate::placement::fit::predict;
use crate::placement::kubelet::NumaRoom;
use crate::placement::node::{Certainty, Node};
use crate::placement::score::scores;
use crate::placement::{Moment, Pod};

pub struct NodeState<'a> {
    pub facts: &'a NodeFacts,
    pub usage: &'a NodeUsage,
    pub report: Option<&'a Report>,
    pub rooms: Vec<NumaRoom>,
    /// Why it takes no pod that it might pin.
    pub trouble: Option<String>,
}

pub enum Obstacle {
    /// One that the scheduler itself heeds.
    Taint(Taint),
    Refused(Reason),
}

impl Ledger {
    /// For a ledger that is never polled.
    pub fn discard_effects(&mut self) {
        self.effects.clear();
    }

    pub fn node_states(&self, now: Moment) -> impl Iterator<Item = NodeState<'_>> {
        self.nodes.iter().filter_map(move |node| self.state_of(node, now))
    }

    pub fn node_state(&self, name: &str, now: Moment) -> Option<NodeState<'_>> {
        self.state_of(self.node(name)?, now)
    }

    fn state_of<'a>(&self, node: &'a Node, now: Moment) -> Option<NodeState<'a>> {
        let trouble = node.reported.as_ref().and_then(|reported| match (&reported.model, node.report_is_current()) {
            (Err(reason), _) => Some(reason.to_string()),
            (_, false) => Some(PlacementReason::StaleReport.to_string()),
            _ => node.silence(self.context(now, None)).map(|reason| reason.to_string()),
        });
        let report = node.reported.as_ref().map(|reported| &*reported.report);
        Some(NodeState {
            facts: node.facts()?,
            usage: &node.usage,
            report,
            rooms: node.model().map(|it| it.room()).unwrap_or_default(),
            trouble,
        })
    }

    /// For each node: the NUMA nodes that the pod would be pinned to, or why it cannot go there.
    pub fn fits<'a>(
        &'a self,
        pod: &'a Pod,
        now: Moment,
    ) -> impl Iterator<Item = (&'a Name, Result<NumaMask, Obstacle>)> {
        let (context, standing) = (self.context(now, Some(Certainty::Held)), self.likely_standing(pod));
        self.nodes.iter().filter_map(move |node| {
            let verdict = match (&standing, unoffered(node.facts()?, pod)) {
                (Err(reason), _) => Err(Obstacle::Refused(reason.clone().into())),
                (_, Some(obstacle)) => Err(obstacle),
                (Ok(Some(standing)), None) => standing.judge(node, pod, context).map_err(Obstacle::Refused),
                (Ok(None), None) => node.judge(pod, context).map_err(Obstacle::Refused),
            };
            Some((&node.name, verdict.map(|pinning| pinning.map(|it| it.numa_nodes).unwrap_or_default())))
        })
    }

    /// Tools know no jobs, and ask about pods that are yet to be admitted. Such a pod counts as one of no Workload,
    /// unless it names a gang: then its selector holds its domain, and the room promised there is its own.
    fn likely_standing(&self, pod: &Pod) -> Result<Option<Standing<'_>>, PlacementReason> {
        use PlacementReason::{NotAdmitted, NotOfGang, NotSeen};
        match self.standing(pod) {
            Err(NotSeen { .. } | NotAdmitted { .. } | NotOfGang { .. }) => {
                let mut stranger = pod.clone();
                (stranger.id, stranger.owner, stranger.workload) = Default::default();
                let names_gang = pod.gang().is_some_and(|gang| self.gangs.records.contains_key(&gang));
                if names_gang { Ok(None) } else { self.standing(&stranger).map(Some) }
            }
            standing => standing.map(Some),
        }
    }

    /// Asks the extender about a pod, whatever its Workload, so that `gauges` tells what room it cannot use.
    pub fn note_refusals(&mut self, mut pod: Pod, now: Moment) {
        (pod.owner, pod.workload) = (None, None);
        let offered = self.nodes.iter().filter(|node| node.facts().is_some_and(|it| unoffered(it, &pod).is_none()));
        let offers: Vec<_> = offered.map(|node| Offer { name: node.name.clone(), object: None }).collect();
        let pod = Arc::new(pod);
        self.filter(&pod, &offers, now);
        self.unexpect(pod.uid());
    }

    /// The node with the best score. Among equals, the one with the fewest pods, as the scheduler tends to choose.
    pub fn best_node(&self, pod: &Pod, now: Moment) -> Option<(Name, NumaMask)> {
        let passed: Vec<_> =
            self.fits(pod, now).filter_map(|(name, fit)| Some((self.node(name)?, fit.ok()?))).collect();
        let context = self.context(now, Some(Certainty::Held));
        let scores = scores(&passed.iter().map(|(node, _)| node.quality(pod, context)).collect::<Vec<_>>());
        let best = passed.iter().zip(scores).min_by_key(|((node, _), score)| (!*score, node.usage.pods, &node.name));
        best.map(|((node, numa_nodes), _)| (node.name.clone(), *numa_nodes))
    }

    /// As if every kubelet had let go of its ending pods and admitted those on their way, and its agent had said so.
    pub fn assume_settled(&mut self) {
        (0..self.nodes.len()).for_each(|slot| self.settle(slot));
    }

    /// Binds the pod, and lets the kubelet admit it.
    pub fn assume_bound(&mut self, mut pod: Pod, node: &Name, now: Moment) {
        pod.node = Some(node.clone());
        self.set_pod(pod, now);
        let slot = self.slot_for(node);
        self.settle(slot);
        self.refresh_gangs(now);
    }

    fn settle(&mut self, slot: usize) {
        let transit = &self.nodes[slot].transit;
        if transit.ending.is_empty() && transit.arriving.is_empty() && transit.unknown_arrivals == 0 {
            return;
        }
        self.edit_node(slot, |node| {
            node.seats_mut().for_each(|seat| seat.reported = true);
            let Some(reported) = &mut node.reported else { return };
            let (report, Ok(kubelet)) = (Arc::make_mut(&mut reported.report), &mut reported.model) else { return };
            node.transit.ending.iter().for_each(|uid| kubelet.release(uid));
            report.pods.retain(|uid, held| held.state == HeldState::Admitted && !node.transit.ending.contains(uid));
            for (_, pod) in &node.transit.arriving {
                let Ok(pinning) = predict(kubelet, pod) else { continue };
                kubelet.hold(pod.kubelet_uid().clone(), &pinning.grant);
                let containers = pinning.grant.holdings().map(|(name, holding)| (name.clone(), holding)).collect();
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
fn unoffered(node: &NodeFacts, pod: &Pod) -> Option<Obstacle> {
    let refused = |cause| Some(Obstacle::Refused(KubeletReason::from(cause).into()));
    if !pod.facts.node_requirement.matches_node(&node.name, &node.labels) {
        return refused(KubeletCause::NodeAffinity);
    }
    if let Some(taint) =
        node.taints.iter().find(|it| it.blocks_scheduling() && !it.is_tolerated_by(&pod.facts.tolerations))
    {
        return Some(Obstacle::Taint(taint.clone()));
    }
    let mut requests = pod.facts.shape.total.iter();
    let (resource, amount) =
        requests.find(|(name, amount)| !amount.is_zero() && node.allocatable.find(name).is_none())?;
    refused(KubeletCause::OutOf { resource: resource.clone(), amount, free: Amount::ZERO, allocatable: Amount::ZERO })
}
