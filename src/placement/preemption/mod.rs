//! Preemption that knows about NUMA: for pods that only berth refuses, and as a check on the scheduler's own.

pub mod victims;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use self::victims::{DisruptionBudgets, VictimPods, VictimSearch};
use super::gangs::PreFilterState;
use super::node_info::NodeInfo;
use super::{MonotonicTime, NodeIndex, PlacementAction, PlacementCore};
use crate::kubelet::check_node;
use crate::model::pod_info::PodInfo;
use crate::model::selector::Selector;
use crate::model::{Name, ObjectId, Resolvability};
use crate::topology::{FreeCapacity, PodRequirements};

/// Time for the scheduler to preempt on nodes that it refused itself, and for a burst of changes to pass.
pub(super) const PREEMPTION_DELAY: Duration = Duration::from_secs(1);
/// How long room stays held after the last sign of progress.
const NOMINATION_LIFETIME: Duration = Duration::from_secs(30);
/// These bound how long one search keeps the ledger locked.
const MAX_TRIES: u32 = 2048;
const MAX_NODES: usize = 100;

#[derive(Clone, Default)]
pub(super) struct PodPreemptor {
    budgets: DisruptionBudgets,
    /// Our own, by the preemptor's UID.
    under_way: BTreeMap<Name, Nomination>,
}

#[derive(Clone)]
struct Nomination {
    node: NodeIndex,
    victims: Vec<Name>,
    until: MonotonicTime,
}

impl PlacementCore {
    /// What a PodDisruptionBudget selects, and how many disruptions it allows; `None` for one that is gone.
    pub fn set_budget(&mut self, id: &ObjectId, budget: Option<(Selector, i32)>) {
        let key = (id.namespace.clone(), id.name.clone());
        let before = self.preemptions.budgets.remove(&key);
        if before.is_some_and(|(_, before)| budget.as_ref().is_none_or(|(_, allowed)| *allowed > before)) {
            self.unschedulable
                .values_mut()
                .for_each(|waiting| _ = waiting.preempt_at.get_or_insert(MonotonicTime::ZERO));
        }
        self.preemptions.budgets.extend(budget.map(|budget| (key, budget)));
    }

    /// Looks for victims for the first waiting pod that is due.
    pub(super) fn preempt(&mut self, now: MonotonicTime) {
        self.expire_nominations(now);
        let lowest = || self.nodes.iter().filter_map(|node| node.lowest_priority).min();
        let is_due = |at: Option<MonotonicTime>| at.is_some_and(|at| at <= now);
        let Some(lowest) = self.unschedulable.values().any(|waiting| is_due(waiting.preempt_at)).then(lowest) else {
            return;
        };
        let mut due = self.unschedulable.values_mut().filter(|waiting| is_due(waiting.preempt_at));
        let Some(pod) = due.find_map(|waiting| {
            waiting.preempt_at = None;
            let pod = &self.pods.get(waiting.pod.uid())?.pod;
            let is_able = pod.may_preempt && !pod.deleting && lowest.is_some_and(|lowest| lowest < pod.priority);
            (is_able && !self.preemptions.under_way.contains_key(pod.uid())).then(|| pod.clone())
        }) else {
            return;
        };
        let Some((index, VictimPods(victims))) = self.cheapest_eviction(&pod, now).filter(|(_, it)| !it.0.is_empty())
        else {
            // The next search takes other nodes.
            let unsearched = self.unschedulable.get_mut(&pod.sort_key()).filter(|_| self.nodes.len() > MAX_NODES);
            return unsearched.into_iter().for_each(|waiting| waiting.preempt_at = Some(now + PREEMPTION_DELAY));
        };
        let uids = victims.iter().map(|victim| victim.uid().clone()).collect();
        self.preemptions
            .under_way
            .insert(pod.uid().clone(), Nomination { node: index, victims: uids, until: now + NOMINATION_LIFETIME });
        self.renew_nomination(&pod);
        let (victims, node) =
            (victims.iter().map(|victim| victim.id.clone()).collect(), self.nodes[index].name.clone());
        self.effects.push(PlacementAction::Evict { victims, preemptor: pod.id.clone(), node });
    }

    fn cheapest_eviction(&self, pod: &PodInfo, now: MonotonicTime) -> Option<(NodeIndex, VictimPods)> {
        let (pre_filter, waiting, mut tries) =
            (self.pre_filter(pod).ok()?, self.unschedulable.get(&pod.sort_key())?, MAX_TRIES);
        let nominated = pod.nominated_node.as_ref().and_then(|name| self.node(name));
        let has_victims =
            nominated.is_some_and(|node| node.pods().any(|other| other.deleting && other.priority < pod.priority));
        if has_victims || now < self.takeover_ends {
            return None;
        }
        let offered = waiting.candidates.as_ref()?.ones().map(|index| (index, &self.nodes[index]));
        // A node that is only busy may need no victim at all.
        let is_busy = |node: &NodeInfo| {
            !(node.in_flight.terminating.is_empty()
                && node.in_flight.arriving.is_empty()
                && node.expected_pods.is_empty())
        };
        let may_help = |node: &NodeInfo| node.lowest_priority.is_some_and(|lowest| lowest < pod.priority);
        let (busy, mut others): (Vec<_>, Vec<_>) =
            offered.filter(|(_, it)| is_busy(it) || may_help(it)).partition(|(_, it)| is_busy(it));
        if others.len() > MAX_NODES {
            let start = now.as_secs() as usize * MAX_NODES % others.len();
            others.rotate_left(start);
        }
        let nodes = busy.into_iter().chain(others).take(MAX_NODES);
        let options = nodes
            .filter_map(|(index, node)| Some((index, self.victims_on(node, pod, &pre_filter, &[], &mut tries, now)?)));
        options.min_by_key(|(_, victims)| victims.cost())
    }

    /// Those who have to go besides `certain`.
    fn victims_on(
        &self,
        node: &NodeInfo,
        pod: &PodInfo,
        pre_filter: &PreFilterState,
        certain: &[Arc<PodInfo>],
        tries: &mut u32,
        now: MonotonicTime,
    ) -> Option<VictimPods> {
        let context = self.context(now, None);
        if pre_filter.filter(node, pod, context).is_err_and(|reason| reason.resolvability() == Resolvability::Never) {
            return None;
        }
        let (facts, requirements, mut room) =
            (node.facts()?, PodRequirements::of(pod), node.capacity_after_termination(context));
        let mut doomed: Vec<&Name> = certain.iter().map(|victim| victim.uid()).collect();
        doomed.extend(self.preemptions.under_way.values().flat_map(|nomination| &nomination.victims));
        let (going, staying): (Vec<_>, Vec<_>) =
            node.pods().filter(|it| !it.deleting).partition(|it| doomed.contains(&it.uid()));
        going.iter().for_each(|victim| room.remove_pod(victim));
        node.pods()
            .filter(|it| self.gangs.topology.has_successor(it))
            .for_each(|it| room.add_pod(&PodRequirements::of(it)));
        let nominees: Vec<_> = node.nominees_ahead(pod, context).map(PodRequirements::of).collect();
        let fits = |mut room: FreeCapacity| {
            nominees.iter().for_each(|nominee| room.add_pod(nominee));
            room.add_up_to(facts, &requirements, 1) == 1
                && self.gangs.topology.reservations_survive(&node.name, room, pod.priority, pre_filter.member())
        };
        let may_go = |other: &&Arc<PodInfo>| {
            other.priority < pod.priority && other.node.is_some() && !self.settings.exempts(other)
        };
        let candidates = staying.into_iter().filter(may_go).cloned().collect();
        let doomed = going.into_iter().cloned().collect();
        VictimSearch {
            capacity: room,
            candidates,
            already_evicted: doomed,
            fits: &fits,
            budgets: &self.preemptions.budgets,
            tries,
        }
        .run()
    }

    /// For each node on which the scheduler has picked victims, by UID: victims that really make room, or `None`.
    pub fn review_victims(
        &mut self,
        pod: &PodInfo,
        proposals: &[(Name, Vec<Name>)],
        now: MonotonicTime,
    ) -> Vec<Option<Vec<Name>>> {
        if self.settings.waves_through(pod) {
            return proposals.iter().map(|(_, victims)| Some(victims.clone())).collect();
        }
        self.refresh_gangs(now);
        let (pre_filter, mut tries) = (self.pre_filter(pod).ok(), MAX_TRIES);
        let pre_filter = pre_filter.filter(|_| !self.preemptions.under_way.contains_key(pod.uid()));
        let review = |(name, proposed): &(Name, Vec<Name>)| {
            self.review(self.node(name), pod, pre_filter.as_ref()?, proposed, &mut tries, now)
        };
        proposals.iter().map(review).collect()
    }

    fn review(
        &self,
        node: Option<&NodeInfo>,
        pod: &PodInfo,
        pre_filter: &PreFilterState,
        proposed: &[Name],
        tries: &mut u32,
        now: MonotonicTime,
    ) -> Option<Vec<Name>> {
        let has_a_say = |node: &&NodeInfo| {
            pod.pinnable || pre_filter.member().is_some() || self.gangs.topology.has_reserved_pods(&node.name)
        };
        let Some(node) = node.filter(has_a_say) else { return Some(proposed.to_vec()) };
        let theirs: Vec<_> = proposed.iter().filter_map(|uid| Some(node.assigned_pod(uid)?.pod.clone())).collect();
        if self.victims_on(node, pod, pre_filter, &theirs, &mut 0, now).is_some_and(|more| more.0.is_empty()) {
            return Some(proposed.to_vec());
        }
        // A victim that the node's totals do not explain is in the way for a reason that only the scheduler knows.
        let is_unexplained = |victim: &&Arc<PodInfo>| {
            let mut usage = node.usage.clone();
            theirs.iter().filter(|other| other.uid() != victim.uid()).for_each(|other| usage.remove(&other.facts));
            node.facts().is_some_and(|facts| check_node(facts, &usage, &pod.facts).is_ok())
        };
        let mut victims: Vec<_> = theirs.iter().filter(|it| it.deleting || is_unexplained(it)).cloned().collect();
        victims.extend(self.victims_on(node, pod, pre_filter, &victims, tries, now)?.0);
        victims.sort_by_key(|victim| victim.sort_key());
        (!victims.is_empty()).then(|| victims.iter().map(|victim| victim.uid().clone()).collect())
    }

    /// The scheduler drops a nomination on a node that we refuse, so ours is not on the pod.
    pub(super) fn renew_nomination(&mut self, pod: &Arc<PodInfo>) {
        if let Some(nomination) = self.preemptions.under_way.get(pod.uid()) {
            self.edit_node(nomination.node, |node| node.nominated_pods.insert(pod.uid().clone(), pod.clone()));
        }
    }

    pub(super) fn end_nomination(&mut self, uid: &Name) {
        if let Some(nomination) = self.preemptions.under_way.remove(uid) {
            self.edit_node(nomination.node, |node| node.nominated_pods.remove(uid));
        }
    }

    pub(super) fn awaits_own_victims(&self, pod: &PodInfo) -> Option<(&Name, usize)> {
        let nomination = self.preemptions.under_way.get(pod.uid())?;
        Some((&self.nodes[nomination.node].name, nomination.victims.len()))
    }

    fn expire_nominations(&mut self, now: MonotonicTime) {
        let mut lapsed = Vec::new();
        for (uid, nomination) in &mut self.preemptions.under_way {
            let node = &self.nodes[nomination.node];
            if nomination
                .victims
                .iter()
                .any(|victim| node.assigned_pod(victim).is_some_and(|assigned| assigned.pod.deleting))
            {
                nomination.until = now + NOMINATION_LIFETIME;
            }
            lapsed.extend((nomination.until <= now).then(|| uid.clone()));
        }
        lapsed.iter().for_each(|uid| self.end_nomination(uid));
    }
}
