//! Decisions out: brings everything up to date, runs cycles, and turns their outcome into writes.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::cache::objects::HierarchyKey;
use super::queue::starvation_guard::WATCHED_CLASSES;
use super::scheduler::preemption::PreemptionReason;
use super::scheduler::{AdmissionDecision, PreemptionDecision};
use super::workload::WorkloadLocation;
use super::workload::lifecycle::{self, LifecycleContext};
use super::{Decisions, QueueingCore, WorkloadEventKind, WorkloadId, tas};
use crate::api::kueue::{condition, reason};
use crate::model::Name;

/// How many heads one call tries before it returns, so that writes go out and news comes in during a long search.
const HEADS_PER_CALL: usize = 4096;

impl QueueingCore {
    pub fn decide(&mut self, now: Timestamp) -> Decisions {
        self.apply_changes(now);
        let mut decisions = Decisions { events: std::mem::take(&mut self.events), ..Decisions::default() };
        self.run_cycles(&mut decisions, now);
        let writes = self.to_write.drain(..).filter_map(|id| self.workloads.get_mut(&id)?.take_write(id));
        Decisions { writes: writes.collect(), ..decisions }
    }

    /// Takes in all changes since the last call, and the passing of time.
    pub(super) fn apply_changes(&mut self, now: Timestamp) {
        self.rebuild_hierarchy();
        self.sample_past_usage(now);
        while let Some(&(_, id)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.set_timer(id, None);
            self.to_reconcile.insert(id);
        }
        for id in std::mem::take(&mut self.to_reconcile) {
            self.reconcile_workload(id, now);
        }
        self.reconcile_gangs(now);
    }

    /// When `decide` has something to do even if nothing changes. It may be in the past.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let cycle = self.hierarchy.has_busy().then_some(Timestamp::MIN).or(self.hierarchy.end_of_pause());
        let cycle = cycle.filter(|_| !self.is_blocked());
        [cycle, self.timers.first().map(|(due, _)| *due), self.fair_sharing.next_sample(), self.tas.next_deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.config.wait_for_pods_ready.block_admission && self.usage.starting > 0
    }

    pub(super) fn has_cycles_to_run(&self) -> bool {
        self.hierarchy.has_busy() && !self.is_blocked()
    }

    fn rebuild_hierarchy(&mut self) {
        if self.changed_hierarchy.is_empty() {
            return;
        }
        let changed = std::mem::take(&mut self.changed_hierarchy);
        let queues =
            changed.iter().filter_map(|node| if let HierarchyKey::Queue(name) = node { Some(name) } else { None });
        let queues: BTreeSet<&Name> = queues.collect();
        for id in queues.iter().flat_map(|queue| &self.usage.queue(queue).workloads).copied().collect::<Vec<_>>() {
            self.remove_from_tree(id);
            self.to_reconcile.insert(id);
        }
        for (key, _) in self.objects.local_queues.iter().filter(|(_, local)| queues.contains(&local.queue)) {
            self.changed.locals.insert(key.clone());
            self.fair_sharing.touch(key);
        }
        for node in self.hierarchy.rebuild(&changed, &self.objects) {
            match node {
                HierarchyKey::Cohort(name) => self.changed.cohorts.insert(name),
                HierarchyKey::Queue(name) => {
                    self.messages.ceilings_changed(&name);
                    self.changed.queues.insert(name)
                }
            };
        }
    }

    pub(super) fn reconcile_workload(&mut self, id: WorkloadId, now: Timestamp) {
        let queue = self.workloads.get(&id).and_then(|workload| self.queue_of(workload));
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        let queue = queue.and_then(|name| self.objects.queues.get(&name)).map(|spec| &**spec);
        let local = self.objects.local_queues.get(&workload.spec.local);
        let due = lifecycle::reconcile(workload, &LifecycleContext { config: &self.config, local, queue, now });
        if !workload.is_saved() {
            self.to_write.push(id);
        }
        self.set_timer(id, due);
        self.add_or_update(id, now);
    }

    fn run_cycles(&mut self, decisions: &mut Decisions, now: Timestamp) {
        let config = self.config.clone();
        let strategies = config.fair_sharing.as_ref().map_or(&[][..], |sharing| &sharing.preemption_strategies);
        let mut heads = 0;
        while heads < HEADS_PER_CALL && !self.is_blocked() {
            let Some((id, tree)) = self.hierarchy.next_busy(now) else { break };
            let result = tree.cycle(strategies, &self.tas.cache, now.as_second());
            tree.queues_with_volatile_reasons().for_each(|queue| self.messages.watch(queue));
            decisions
                .skipped_preemptors
                .extend(result.skipped_preemptors.iter().map(|it| tree.queues[*it].name.clone()));
            let grants: Vec<_> = result
                .admissions
                .into_iter()
                .map(|admission| (tree.queues[admission.queue].name.clone(), admission))
                .collect();
            heads += result.heads;
            decisions.admitted |= !grants.is_empty();
            self.messages.a_cycle_ran();
            if result.again {
                self.hierarchy.mark_busy(id);
            }
            for (id, workload) in result.awaiting_min_run_time.iter().filter_map(|id| self.workloads.get_key_value(id))
            {
                self.messages.add(&workload.spec.local, *id);
            }
            result.preemptions.iter().for_each(|preemption| _ = self.preempt(preemption, now));
            for (queue, admission) in grants {
                if !self.is_blocked() {
                    self.admit(&queue, &admission, now);
                }
            }
        }
        decisions.tried = heads > 0;
    }

    fn admit(
        &mut self,
        queue: &Name,
        AdmissionDecision { entry, counts, flavors, topology, .. }: &AdmissionDecision,
        now: Timestamp,
    ) -> Option<()> {
        let (tree, index) = self.hierarchy.queue(queue)?;
        let (member, requests) = (&tree.queues[index], &entry.class.requests);
        let workload = self.workloads.get_mut(&entry.order.id)?;
        let mut admission = requests.admission(member, workload.spec.sets.as_ref().ok()?, counts, flavors);
        topology.iter().for_each(|plan| tas::assign(&mut admission, plan));
        lifecycle::set_quota_reservation(workload, admission, &member.spec, now);
        if let (Some(sub_queue), Some(settings)) = (&entry.class.sub_queue, &self.config.admission_fair_sharing) {
            self.fair_sharing.charge(sub_queue, &workload.usage(), settings);
        }
        let taken = || requests.groups.iter().zip(flavors).map(|(part, flavor)| (part.group, *flavor));
        for (ahead, class) in tree.pending[index].ahead_of(entry.order).take(WATCHED_CLASSES) {
            let wanted = |(group, flavor): (usize, usize)| {
                class.requests.groups.iter().any(|it| it.group == group && it.allowed[flavor])
            };
            let Some(overtaken) = self.workloads.get_mut(&ahead.id) else { continue };
            if overtaken.overtaken_since.is_none() && taken().any(wanted) {
                overtaken.overtaken_since = Some(now);
                self.messages.add(&overtaken.spec.local, ahead.id);
            }
        }
        self.assume_admitted(entry.order.id, topology.as_ref(), now);
        self.update_scores();
        self.messages.make_way_for_admission(now);
        Some(())
    }

    fn preempt(
        &mut self,
        &PreemptionDecision { preemptor, victim, cause }: &PreemptionDecision,
        now: Timestamp,
    ) -> Option<()> {
        let [Some(winner), Some(loser)] = self.workloads.get_disjoint_mut([&preemptor, &victim]) else { return None };
        let WorkloadLocation::Pending(queue, _) = &winner.location else { return None };
        let neighbours = winner.spec.object.namespace == loser.spec.object.namespace;
        let who = if neighbours {
            format!("Workload {}", winner.spec.object.name)
        } else {
            "a job of another namespace".into()
        };
        let why = match cause {
            PreemptionReason::InClusterQueue => "which ranks higher in the same ClusterQueue",
            PreemptionReason::Reclamation => "whose queue takes back the quota that it lent",
            PreemptionReason::FairSharing => "whose queue has less than its fair share of the cohort",
            PreemptionReason::ReclaimWhileBorrowing => "which has a higher priority for the quota that both borrow",
        };
        let message = format!("Preempted for {who}, {why}");
        loser.set_condition(condition::PREEMPTED, true, cause.code(), &message, now);
        lifecycle::evict(loser, reason::PREEMPTED, "", &message, now);
        loser.record_event(WorkloadEventKind::Preempted { cause, by_queue: queue.clone(), message });
        loser.attach_event(
            winner.event(WorkloadEventKind::Preempting { victim: neighbours.then(|| loser.spec.object.name.clone()) }),
        );
        self.messages.add(&winner.spec.local, preemptor);
        self.hierarchy.change(queue, |tree, _| tree.loop_guard.evicting(preemptor, victim));
        self.reconcile_workload(victim, now);
        Some(())
    }
}
