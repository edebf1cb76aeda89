//! One cycle of a tree: every queue puts its head forward, and the heads take turns at the quota.

pub mod entry_iterator;
pub mod flavor_assigner;
pub mod precheck;
pub mod preemption;

use std::collections::BTreeMap;

use self::entry_iterator::{CycleEntry, EntryIterator};
use self::flavor_assigner::{Assignment, AssignmentMode, FlavorAssigner, FlavorIndexes, LastAssignment};
use self::preemption::{PreemptionContext, PreemptionReason};
use super::WorkloadId;
use super::cache::cohort_tree::{AdmittedWorkload, ClusterQueueState, CohortTree, QueueIndex};
use super::cache::quota::{QuotaTree, QuotaUsage};
use super::cache::spec::PreemptionPolicy;
use super::queue::pending_queue::{PendingQueue, QueueEntry};
use super::queue::starvation_guard;
use super::tas::requests::TopologyFitCheck;
use super::workload::queue_requests::PodSetCounts;
use crate::api::config::PreemptionStrategy;
use crate::topology::{TasAssignment, TasCache, TasSnapshot};

#[derive(Debug)]
pub struct AdmissionDecision {
    pub queue: QueueIndex,
    pub entry: QueueEntry,
    pub counts: PodSetCounts,
    pub flavors: FlavorIndexes,
    pub topology: Option<TasAssignment>,
}

#[derive(Debug)]
pub struct PreemptionDecision {
    pub preemptor: WorkloadId,
    pub victim: WorkloadId,
    pub cause: PreemptionReason,
}

/// What a cycle decided. The tree is as it was until the caller files the Workloads anew.
#[derive(Debug, Default)]
pub struct CycleResult {
    pub admissions: Vec<AdmissionDecision>,
    pub preemptions: Vec<PreemptionDecision>,
    /// Queues whose head found victims, but lost them or their room to an earlier head.
    pub skipped_preemptors: Vec<QueueIndex>,
    /// Heads that have begun to wait for their victims' minimum run time.
    pub awaiting_min_run_time: Vec<WorkloadId>,
    pub heads: usize,
    /// Whether another cycle could decide something.
    pub again: bool,
    /// Whether a line has moved on.
    moved: bool,
    /// How many cycles a head may need to get through its flavors.
    flavors_left: usize,
}

/// What the heads that have had their turn mean for the next.
struct CycleSnapshot<'a, 'f> {
    topology: &'f TasCache,
    /// `None` until room on the nodes has been booked.
    nodes: Option<TasSnapshot<'f>>,
    reserved: QuotaUsage,
    /// The part of `booked` that is admitted in this cycle.
    admitted: QuotaUsage,
    victims: BTreeMap<WorkloadId, &'a AdmittedWorkload>,
}

impl CohortTree {
    pub fn cycle(&mut self, strategies: &[PreemptionStrategy], topology: &TasCache, now: i64) -> CycleResult {
        if std::mem::take(&mut self.requeue_due) {
            self.pending.iter_mut().for_each(PendingQueue::requeue_inadmissible);
            self.with_heads.extend((0..self.pending.len()).filter(|queue| !self.pending[*queue].is_empty()));
        }
        self.changed = false;
        if !self.passed_precheck && !self.is_worth_trying(!strategies.is_empty()) {
            self.mark_all_inadmissible();
            return CycleResult::default();
        }
        self.passed_precheck = true;

        let mut result = CycleResult::default();
        // Attempts refer to holders while the rest of the tree changes.
        let queues = std::mem::take(&mut self.queues);
        let mut entries = Vec::new();
        for index in self.with_heads.clone() {
            entries.extend(self.nominate(&queues, index, strategies, topology, now, &mut result));
        }
        result.heads = self.with_heads.len();
        if entries.iter().any(|entry| entry.assignment.mode >= AssignmentMode::Preempt) {
            let turns = EntryIterator::new(entries, &mut self.quota, !strategies.is_empty());
            self.process_entries(turns, &queues, topology, &mut result);
        } else {
            drop(entries);
        }
        self.queues = queues;

        let moved = result.moved || !result.admissions.is_empty() || !result.preemptions.is_empty();
        self.idle_cycles = if moved { 0 } else { self.idle_cycles + 1 };
        result.again = self.idle_cycles <= result.flavors_left;
        if !result.again {
            self.last_assignments.clear();
        }
        result
    }

    /// Tries the head of one line as if it were alone, and sets it aside if that comes to nothing.
    fn nominate<'a>(
        &mut self,
        queues: &'a [ClusterQueueState],
        index: QueueIndex,
        strategies: &[PreemptionStrategy],
        topology: &TasCache,
        now: i64,
        result: &mut CycleResult,
    ) -> Option<CycleEntry<'a>> {
        let (queue, pending) = (&queues[index], &mut self.pending[index]);
        let Some(entry) = pending.head(&queue.scores) else {
            self.with_heads.remove(&index);
            return None;
        };
        let (order, id) = (entry.order, entry.order.id);
        let before = self.last_assignments.remove(&index).filter(|resume| resume.id == id);
        let guarded = starvation_guard::guarded_flavors(pending, order, queue, &self.quota, now);
        let start_from = before.as_ref().map_or(&[][..], |resume| &resume.from);
        let context = PreemptionContext {
            quota: &mut self.quota,
            queues,
            queue,
            order,
            loop_guard: &self.loop_guard,
            ignore_min_run_time: false,
            strategies,
        };
        let has_preempted = self.loop_guard.has_preempted(id);
        let mut search = FlavorAssigner {
            topology,
            has_preempted,
            preemption: context,
            requests: &entry.class.requests,
            start_from,
            guarded: &guarded,
        };
        let mut assignment = search.assign();
        if assignment.mode < AssignmentMode::Preempt && self.has_min_run_time {
            search.preemption.ignore_min_run_time = true;
            assignment = search.assign();
        }
        let was_patient = self.awaiting_min_run_time.remove(&index) == Some(id);
        if assignment.awaits_min_run_time() {
            self.awaiting_min_run_time.insert(index, id);
            result.awaiting_min_run_time.extend((!was_patient).then_some(id));
        }

        let attempts = before.as_ref().map_or(1, |resume| resume.attempts + 1);
        let goes_on = assignment.resume_from.iter().any(|from| *from > 0) && attempts <= queue.spec.max_flavors();
        if goes_on {
            self.last_assignments.insert(index, LastAssignment { id, from: assignment.resume_from.clone(), attempts });
        } else if assignment.mode < AssignmentMode::Preempt && !queue.spec.strict {
            pending.mark_inadmissible(&entry);
            result.moved = true;
        }
        if goes_on || before.is_some() {
            result.flavors_left = queue.spec.max_flavors().max(result.flavors_left);
        }
        let goes_first = self.loop_guard.goes_first(id);
        (assignment.mode > AssignmentMode::NoFit).then_some(CycleEntry {
            queue: index,
            node: queue.node,
            goes_first,
            head: entry,
            assignment,
        })
    }

    fn process_entries(
        &mut self,
        mut turns: EntryIterator,
        queues: &[ClusterQueueState],
        topology: &TasCache,
        result: &mut CycleResult,
    ) {
        let (booked, granted, victims) = Default::default();
        let mut bookings = CycleSnapshot { topology, nodes: None, reserved: booked, admitted: granted, victims };
        while let Some(entry) = turns.next(&mut self.quota) {
            let queue = &queues[entry.queue];
            if bookings.process_entry(&entry, queue, &mut self.quota, result) {
                self.last_assignments.remove(&entry.queue);
                if entry.assignment.mode == AssignmentMode::Preempt
                    && !queue.spec.strict
                    && !entry.assignment.awaits_min_run_time()
                {
                    self.pending[entry.queue].put_in_front(entry.head);
                }
            }
        }
        self.quota.remove_usage(&bookings.reserved);
    }

    /// Ends the search at once, with the result that trying every class would have.
    fn mark_all_inadmissible(&mut self) {
        self.awaiting_min_run_time.clear();
        self.last_assignments.clear();
        self.with_heads.retain(|&queue| {
            let strict = self.queues[queue].spec.strict;
            if !strict {
                self.pending[queue].mark_all_inadmissible();
            }
            strict && !self.pending[queue].is_empty()
        });
    }
}

impl<'a> CycleSnapshot<'a, '_> {
    /// Returns whether the head gets its quota, now or once its victims have gone.
    fn process_entry(
        &mut self,
        entry: &CycleEntry<'a>,
        queue: &ClusterQueueState,
        quota: &mut QuotaTree,
        result: &mut CycleResult,
    ) -> bool {
        let assignment = &entry.assignment;
        if assignment.mode == AssignmentMode::NoVictims {
            // A queue that cannot be sure to get lent quota back does not lend what its head waits for.
            if queue.spec.preemption.reclaim_within_cohort != PreemptionPolicy::Any {
                let unused = |&(index, amount)| (index, quota.unused(index, assignment.height > 0).min(amount));
                let held: QuotaUsage = assignment.usage.iter().map(unused).collect();
                self.reserve_quota(&held, quota);
            }
            return false;
        }
        let Some(plan) = self.still_fits(assignment, quota).then(|| self.reserve_topology(assignment)).flatten() else {
            result.skipped_preemptors.extend((assignment.mode == AssignmentMode::Preempt).then_some(entry.queue));
            return false;
        };
        self.reserve_quota(&assignment.usage, quota);
        let evicts = !assignment.awaits_min_run_time();
        for victim in &assignment.victims {
            self.victims.insert(victim.workload.id, victim.workload);
            if evicts && !victim.workload.evicted {
                let preemptor = entry.head.order.id;
                result.preemptions.push(PreemptionDecision {
                    preemptor,
                    victim: victim.workload.id,
                    cause: victim.reason,
                });
            }
        }
        if assignment.mode == AssignmentMode::Fit {
            self.admitted.extend_from_slice(&assignment.usage);
            let (counts, flavors) = (assignment.counts.clone(), assignment.flavors.clone());
            result.admissions.push(AdmissionDecision {
                queue: entry.queue,
                entry: entry.head.clone(),
                counts,
                flavors,
                topology: plan,
            });
        }
        true
    }

    /// The plan, if it needs one, made anew beside those of earlier heads. `None` if they have taken its room.
    fn reserve_topology(&mut self, assignment: &Assignment) -> Option<Option<TasAssignment>> {
        let Some((needs, first_plan)) = &assignment.topology else { return Some(None) };
        let plan = match &self.nodes {
            None => first_plan.clone(),
            Some(nodes) if assignment.mode == AssignmentMode::Fit => nodes.find_assignment(needs)?,
            Some(nodes) => {
                let leaving =
                    self.victims.values().copied().chain(assignment.victims.iter().map(|victim| victim.workload));
                TopologyFitCheck { snapshot: nodes.clone().after_termination(), requests: needs.clone() }
                    .assignment_without(leaving)?
            }
        };
        self.nodes.get_or_insert_with(|| self.topology.snapshot()).assume(&plan);
        Some(Some(plan))
    }

    fn still_fits(&self, assignment: &Assignment, quota: &mut QuotaTree) -> bool {
        if assignment.victims.iter().any(|victim| self.victims.contains_key(&victim.workload.id)) {
            return false;
        }
        let leaving = || self.victims.values().copied().chain(assignment.victims.iter().map(|victim| victim.workload));
        leaving().for_each(|admitted| quota.remove_usage(&admitted.usage));
        let fits = quota.fits(&assignment.usage);
        leaving().for_each(|admitted| quota.add_usage(&admitted.usage));
        fits && (assignment.mode != AssignmentMode::Fit
            || self.victims.is_empty()
            || self.fits_today(assignment, quota))
    }

    /// Victims hold their quota until they have stopped, so an admission must fit beside them and the earlier ones.
    fn fits_today(&self, assignment: &Assignment, quota: &mut QuotaTree) -> bool {
        quota.remove_usage(&self.reserved);
        quota.add_usage(&self.admitted);
        let fits = quota.fits(&assignment.usage);
        quota.remove_usage(&self.admitted);
        quota.add_usage(&self.reserved);
        fits
    }

    fn reserve_quota(&mut self, usage: &QuotaUsage, quota: &mut QuotaTree) {
        quota.add_usage(usage);
        self.reserved.extend_from_slice(usage);
    }
}
