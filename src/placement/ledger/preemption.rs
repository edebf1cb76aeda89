//! Preemption that knows about NUMA: for pods that only berth refuses, and as a check on the scheduler's own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::gangs::Standing;
use super::{Effect, Ledger, Slot};
use crate::model::selector::Selector;
use crate::model::{Name, ObjectId, Outlook};
use crate::placement::kubelet::check_node;
use crate::placement::node::Node;
use crate::placement::topology::{Probe, Room};
use crate::placement::victims::{Budgets, Search, Victims};
use crate::placement::{Moment, Pod};

/// Time for the scheduler to preempt on nodes that it refused itself, and for a burst of changes to pass.
pub(super) const PREEMPTION_DELAY: Duration = Duration::from_secs(1);
/// How long room stays held after the last sign of progress.
const NOMINATION_LIFETIME: Duration = Duration::from_secs(30);
/// These bound how long one search keeps the ledger locked.
const MOST_TRIES: u32 = 2048;
const MOST_NODES: usize = 100;

#[derive(Default)]
pub(super) struct Preemptions {
    budgets: Budgets,
    /// Our own, by the preemptor's UID.
    under_way: BTreeMap<Name, Nomination>,
}

struct Nomination {
    slot: Slot,
    victims: Vec<Name>,
    until: Moment,
}

impl Ledger {
    /// What a PodDisruptionBudget selects, and how many disruptions it allows; `None` for one that is gone.
    pub fn set_budget(&mut self, id: &ObjectId, budget: Option<(Selector, i32)>) {
        let key = (id.namespace.clone(), id.name.clone());
        let before = self.preemptions.budgets.remove(&key);
        if before.is_some_and(|(_, before)| budget.as_ref().is_none_or(|(_, allowed)| *allowed > before)) {
            self.waiting.values_mut().for_each(|waiting| _ = waiting.preempt_at.get_or_insert(Moment::ZERO));
        }
        self.preemptions.budgets.extend(budget.map(|budget| (key, budget)));
    }

    /// Looks for victims for the first waiting pod that is due.
    pub(super) fn preempt(&mut self, now: Moment) {
        self.expire_nominations(now);
        let lowest = || self.nodes.iter().filter_map(|node| node.lowest_priority).min();
        let is_due = |at: Option<Moment>| at.is_some_and(|at| at <= now);
        let Some(lowest) = self.waiting.values().any(|waiting| is_due(waiting.preempt_at)).then(lowest) else { return };
        let mut due = self.waiting.values_mut().filter(|waiting| is_due(waiting.preempt_at));
        let Some(pod) = due.find_map(|waiting| {
            waiting.preempt_at = None;
            let pod = &self.pods.get(waiting.pod.uid())?.pod;
            let is_able = pod.may_preempt && !pod.deleting && lowest.is_some_and(|lowest| lowest < pod.priority);
            (is_able && !self.preemptions.under_way.contains_key(pod.uid())).then(|| pod.clone())
        }) else {
            return;
        };
        let Some((slot, Victims(victims))) = self.cheapest_eviction(&pod, now).filter(|(_, it)| !it.0.is_empty())
        else {
            // The next search takes other nodes.
            let unsearched = self.waiting.get_mut(&pod.rank()).filter(|_| self.nodes.len() > MOST_NODES);
            return unsearched.into_iter().for_each(|waiting| waiting.preempt_at = Some(now + PREEMPTION_DELAY));
        };
        let uids = victims.iter().map(|victim| victim.uid().clone()).collect();
        self.preemptions
            .under_way
            .insert(pod.uid().clone(), Nomination { slot, victims: uids, until: now + NOMINATION_LIFETIME });
        self.renew_nomination(&pod);
        let (victims, node) = (victims.iter().map(|victim| victim.id.clone()).collect(), self.nodes[slot].name.clone());
        self.effects.push(Effect::Evict { victims, preemptor: pod.id.clone(), node });
    }

    fn cheapest_eviction(&self, pod: &Pod, now: Moment) -> Option<(Slot, Victims)> {
        let (standing, waiting, mut tries) = (self.standing(pod).ok()?, self.waiting.get(&pod.rank())?, MOST_TRIES);
        let nominated = pod.nominated_node.as_ref().and_then(|name| self.node(name));
        let has_victims =
            nominated.is_some_and(|node| node.pods().any(|other| other.deleting && other.priority < pod.priority));
        if has_victims || now < self.takeover_ends {
            return None;
        }
        let offered = waiting.offered.as_ref()?.ones().map(|slot| (slot, &self.nodes[slot]));
        // A node that is only busy may need no victim at all.
        let is_busy =
            |node: &Node| !(node.transit.ending.is_empty() && node.transit.arriving.is_empty() && node.line.is_empty());
        let may_help = |node: &Node| node.lowest_priority.is_some_and(|lowest| lowest < pod.priority);
        let (busy, mut others): (Vec<_>, Vec<_>) =
            offered.filter(|(_, it)| is_busy(it) || may_help(it)).partition(|(_, it)| is_busy(it));
        if others.len() > MOST_NODES {
            let start = now.as_secs() as usize * MOST_NODES % others.len();
            others.rotate_left(start);
        }
        let nodes = busy.into_iter().chain(others).take(MOST_NODES);
        let options =
            nodes.filter_map(|(slot, node)| Some((slot, self.victims_on(node, pod, &standing, &[], &mut tries, now)?)));
        options.min_by_key(|(_, victims)| victims.cost())
    }

    /// Those who have to go besides `certain`.
    fn victims_on(
        &self,
        node: &Node,
        pod: &Pod,
        standing: &Standing,
        certain: &[Arc<Pod>],
        tries: &mut u32,
        now: Moment,
    ) -> Option<Victims> {
        let context = self.context(now, None);
        if standing.judge(node, pod, context).is_err_and(|reason| reason.outlook() == Outlook::Never) {
            return None;
        }
        let (facts, probe, mut room) = (node.facts()?, Probe::of(pod), node.room_after_endings(context));
        let mut doomed: Vec<&Name> = certain.iter().map(|victim| victim.uid()).collect();
        doomed.extend(self.preemptions.under_way.values().flat_map(|nomination| &nomination.victims));
        let (going, staying): (Vec<_>, Vec<_>) =
            node.pods().filter(|it| !it.deleting).partition(|it| doomed.contains(&it.uid()));
        going.iter().for_each(|victim| room.remove(victim));
        node.pods().filter(|it| self.gangs.fleet.has_successor(it)).for_each(|it| room.put(&Probe::of(it)));
        let nominees: Vec<_> = node.nominees_ahead(pod, context).map(Probe::of).collect();
        let fits = |mut room: Room| {
            nominees.iter().for_each(|nominee| room.put(nominee));
            room.take(facts, &probe, 1) == 1
                && self.gangs.fleet.seats_survive(&node.name, room, pod.priority, standing.member())
        };
        let may_go =
            |other: &&Arc<Pod>| other.priority < pod.priority && other.node.is_some() && !self.rules.exempts(other);
        let candidates = staying.into_iter().filter(may_go).cloned().collect();
        let doomed = going.into_iter().cloned().collect();
        Search { room, candidates, doomed, fits: &fits, budgets: &self.preemptions.budgets, tries }.run()
    }

    /// For each node on which the scheduler has picked victims, by UID: victims that really make room, or `None`.
    pub fn review_victims(
        &mut self,
        pod: &Pod,
        proposals: &[(Name, Vec<Name>)],
        now: Moment,
    ) -> Vec<Option<Vec<Name>>> {
        if self.rules.waves_through(pod) {
            return proposals.iter().map(|(_, victims)| Some(victims.clone())).collect();
        }
        self.refresh_gangs(now);
        let (standing, mut tries) = (self.standing(pod).ok(), MOST_TRIES);
        let standing = standing.filter(|_| !self.preemptions.under_way.contains_key(pod.uid()));
        let review = |(name, proposed): &(Name, Vec<Name>)| {
            self.review(self.node(name), pod, standing.as_ref()?, proposed, &mut tries, now)
        };
        proposals.iter().map(review).collect()
    }

    fn review(
        &self,
        node: Option<&Node>,
        pod: &Pod,
        standing: &Standing,
        proposed: &[Name],
        tries: &mut u32,
        now: Moment,
    ) -> Option<Vec<Name>> {
        let has_a_say =
            |node: &&Node| pod.pinnable || standing.member().is_some() || self.gangs.fleet.has_seats(&node.name);
        let Some(node) = node.filter(has_a_say) else { return Some(proposed.to_vec()) };
        let theirs: Vec<_> = proposed.iter().filter_map(|uid| Some(node.seat(uid)?.pod.clone())).collect();
        if self.victims_on(node, pod, standing, &theirs, &mut 0, now).is_some_and(|more| more.0.is_empty()) {
            return Some(proposed.to_vec());
        }
        // A victim that the node's totals do not explain is in the way for a reason that only the scheduler knows.
        let is_unexplained = |victim: &&Arc<Pod>| {
            let mut usage = node.usage.clone();
            theirs.iter().filter(|other| other.uid() != victim.uid()).for_each(|other| usage.remove(&other.facts));
            node.facts().is_some_and(|facts| check_node(facts, &usage, &pod.facts).is_ok())
        };
        let mut victims: Vec<_> = theirs.iter().filter(|it| it.deleting || is_unexplained(it)).cloned().collect();
        victims.extend(self.victims_on(node, pod, standing, &victims, tries, now)?.0);
        victims.sort_by_key(|victim| victim.rank());
        (!victims.is_empty()).then(|| victims.iter().map(|victim| victim.uid().clone()).collect())
    }

    /// The scheduler drops a nomination on a node that we refuse, so ours is not on the pod.
    pub(super) fn renew_nomination(&mut self, pod: &Arc<Pod>) {
        if let Some(nomination) = self.preemptions.under_way.get(pod.uid()) {
            self.edit_node(nomination.slot, |node| node.nominees.insert(pod.uid().clone(), pod.clone()));
        }
    }

    pub(super) fn end_nomination(&mut self, uid: &Name) {
        if let Some(nomination) = self.preemptions.under_way.remove(uid) {
            self.edit_node(nomination.slot, |node| node.nominees.remove(uid));
        }
    }

    pub(super) fn awaits_own_victims(&self, pod: &Pod) -> Option<(&Name, usize)> {
        let nomination = self.preemptions.under_way.get(pod.uid())?;
        Some((&self.nodes[nomination.slot].name, nomination.victims.len()))
    }

    fn expire_nominations(&mut self, now: Moment) {
        let mut lapsed = Vec::new();
        for (uid, nomination) in &mut self.preemptions.under_way {
            let node = &self.nodes[nomination.slot];
            if nomination.victims.iter().any(|victim| node.seat(victim).is_some_and(|seat| seat.pod.deleting)) {
                nomination.until = now + NOMINATION_LIFETIME;
            }
            lapsed.extend((nomination.until <= now).then(|| uid.clone()));
        }
        lapsed.iter().for_each(|uid| self.end_nomination(uid));
    }
}
