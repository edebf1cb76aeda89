//! Decisions out: brings everything up to date, runs cycles, and turns their outcome into writes.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::catalog::NodeKey;
use super::cycle::{Grant, Preemption};
use super::guard::WATCHED_CLASSES;
use super::lifecycle::{self, Surroundings};
use super::preempt::Cause;
use super::workload::Place;
use super::{Decisions, Happening, Queues, WorkloadId, gangs};
use crate::api::kueue::{condition, reason};
use crate::model::Name;

/// How many heads one call tries before it returns, so that writes go out and news comes in during a long search.
const HEADS_PER_CALL: usize = 4096;

impl Queues {
    pub fn decide(&mut self, now: Timestamp) -> Decisions {
        self.catch_up(now);
        let mut decisions = Decisions { notices: std::mem::take(&mut self.notices), ..Decisions::default() };
        self.run_cycles(&mut decisions, now);
        let writes = self.to_write.drain(..).filter_map(|id| self.workloads.get_mut(&id)?.take_write(id));
        Decisions { writes: writes.collect(), ..decisions }
    }

    /// Takes in all changes since the last call, and the passing of time.
    pub(super) fn catch_up(&mut self, now: Timestamp) {
        self.replant();
        self.sample_past_usage(now);
        while let Some(&(_, id)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.set_timer(id, None);
            self.to_review.insert(id);
        }
        for id in std::mem::take(&mut self.to_review) {
            self.review(id, now);
        }
        self.tend_gangs(now);
    }

    /// When `decide` has something to do even if nothing changes. It may be in the past.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let cycle = self.forest.has_busy().then_some(Timestamp::MIN).or(self.forest.end_of_pause());
        let cycle = cycle.filter(|_| !self.is_blocked());
        [cycle, self.timers.first().map(|(due, _)| *due), self.past.next_sample(), self.gangs.next_deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.config.wait_for_pods_ready.block_admission && self.books.starting > 0
    }

    pub(super) fn has_cycles_to_run(&self) -> bool {
        self.forest.has_busy() && !self.is_blocked()
    }

    fn replant(&mut self) {
        if self.changed_nodes.is_empty() {
            return;
        }
        let changed = std::mem::take(&mut self.changed_nodes);
        let queues = changed.iter().filter_map(|node| if let NodeKey::Queue(name) = node { Some(name) } else { None });
        let queues: BTreeSet<&Name> = queues.collect();
        for id in queues.iter().flat_map(|queue| &self.books.queue(queue).members).copied().collect::<Vec<_>>() {
            self.unfile(id);
            self.to_review.insert(id);
        }
        for (key, _) in self.catalog.locals.iter().filter(|(_, local)| queues.contains(&local.queue)) {
            self.changed.locals.insert(key.clone());
            self.past.touch(key);
        }
        for node in self.forest.replant(&changed, &self.catalog) {
            match node {
                NodeKey::Cohort(name) => self.changed.cohorts.insert(name),
                NodeKey::Queue(name) => {
                    self.explanations.ceilings_changed(&name);
                    self.changed.queues.insert(name)
                }
            };
        }
    }

    pub(super) fn review(&mut self, id: WorkloadId, now: Timestamp) {
        let queue = self.workloads.get(&id).and_then(|workload| self.queue_of(workload));
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        let queue = queue.and_then(|name| self.catalog.queues.get(&name)).map(|spec| &**spec);
        let local = self.catalog.locals.get(&workload.facts.local);
        let due = lifecycle::advance(workload, &Surroundings { config: &self.config, local, queue, now });
        if !workload.is_saved() {
            self.to_write.push(id);
        }
        self.set_timer(id, due);
        self.file(id, now);
    }

    fn run_cycles(&mut self, decisions: &mut Decisions, now: Timestamp) {
        let config = self.config.clone();
        let strategies = config.fair_sharing.as_ref().map_or(&[][..], |sharing| &sharing.preemption_strategies);
        let mut heads = 0;
        while heads < HEADS_PER_CALL && !self.is_blocked() {
            let Some((id, tree)) = self.forest.next_busy(now) else { break };
            let round = tree.cycle(strategies, &self.gangs.fleet, now.as_second());
            tree.members_in_doubt().for_each(|queue| self.explanations.watch(queue));
            decisions
                .skipped_preemptors
                .extend(round.skipped_preemptors.iter().map(|it| tree.members[*it].name.clone()));
            let grants: Vec<_> =
                round.grants.into_iter().map(|grant| (tree.members[grant.member].name.clone(), grant)).collect();
            heads += round.heads;
            decisions.granted |= !grants.is_empty();
            self.explanations.a_cycle_ran();
            if round.again {
                self.forest.mark_busy(id);
            }
            for (id, workload) in round.newly_patient.iter().filter_map(|id| self.workloads.get_key_value(id)) {
                self.explanations.add(&workload.facts.local, *id);
            }
            round.preemptions.iter().for_each(|preemption| _ = self.preempt(preemption, now));
            for (queue, grant) in grants {
                if !self.is_blocked() {
                    self.grant(&queue, &grant, now);
                }
            }
        }
        decisions.tried = heads > 0;
    }

    fn grant(
        &mut self,
        queue: &Name,
        Grant { ticket, counts, flavors, plan, .. }: &Grant,
        now: Timestamp,
    ) -> Option<()> {
        let (tree, index) = self.forest.queue(queue)?;
        let (member, ask) = (&tree.members[index], &ticket.class.ask);
        let workload = self.workloads.get_mut(&ticket.rank.id)?;
        let mut admission = ask.admission(member, workload.facts.sets.as_ref().ok()?, counts, flavors);
        plan.iter().for_each(|plan| gangs::assign(&mut admission, plan));
        lifecycle::reserve(workload, admission, &member.spec, now);
        if let (Some(lane), Some(settings)) = (&ticket.class.lane, &self.config.admission_fair_sharing) {
            self.past.charge(lane, &workload.holdings(), settings);
        }
        let taken = || ask.parts.iter().zip(flavors).map(|(part, flavor)| (part.group, *flavor));
        for (ahead, class) in tree.lines[index].ahead_of(ticket.rank).take(WATCHED_CLASSES) {
            let wanted = |(group, flavor): (usize, usize)| {
                class.ask.parts.iter().any(|it| it.group == group && it.allowed[flavor])
            };
            let Some(overtaken) = self.workloads.get_mut(&ahead.id) else { continue };
            if overtaken.overtaken_since.is_none() && taken().any(wanted) {
                overtaken.overtaken_since = Some(now);
                self.explanations.add(&overtaken.facts.local, ahead.id);
            }
        }
        self.adopt(ticket.rank.id, plan.as_ref(), now);
        self.update_scores();
        self.explanations.make_way_for_admission(now);
        Some(())
    }

    fn preempt(&mut self, &Preemption { preemptor, victim, cause }: &Preemption, now: Timestamp) -> Option<()> {
        let [Some(winner), Some(loser)] = self.workloads.get_disjoint_mut([&preemptor, &victim]) else { return None };
        let Place::Waiting(queue, _) = &winner.place else { return None };
        let neighbours = winner.facts.object.namespace == loser.facts.object.namespace;
        let who = if neighbours {
            format!("Workload {}", winner.facts.object.name)
        } else {
            "a job of another namespace".into()
        };
        let why = match cause {
            Cause::InClusterQueue => "which ranks higher in the same ClusterQueue",
            Cause::Reclamation => "whose queue takes back the quota that it lent",
            Cause::FairSharing => "whose queue has less than its fair share of the cohort",
            Cause::ReclaimWhileBorrowing => "which has a higher priority for the quota that both borrow",
        };
        let message = format!("Preempted for {who}, {why}");
        loser.set_condition(condition::PREEMPTED, true, cause.code(), &message, now);
        lifecycle::evict(loser, reason::PREEMPTED, "", &message, now);
        loser.announce(Happening::Preempted { cause, by_queue: queue.clone(), message });
        loser.attach(
            winner.notice(Happening::Preempting { victim: neighbours.then(|| loser.facts.object.name.clone()) }),
        );
        self.explanations.add(&winner.facts.local, preemptor);
        self.forest.change(queue, |tree, _| tree.repeats.evicting(preemptor, victim));
        self.review(victim, now);
        Some(())
    }
}
