//! One scheduling cycle of a cohort tree. Follows Kueue's `pkg/scheduler`.
//!
//! A cycle reads the cache and cannot change it. Its decisions are carried out afterwards, by `decisions`.

mod alone;
mod backfill;
mod considered;
mod cycle_snapshot;
mod decisions;
mod entry_iterator;
mod flavor_assigner;
pub mod precheck;
mod preemption;

use std::sync::Arc;

use jiff::Timestamp;

pub use self::considered::Considered;
use self::cycle_snapshot::CycleSnapshot;
pub use self::decisions::{AdmissionDecision, CycleResult, PreemptionDecision};
use self::entry_iterator::EntryIterator;
use self::flavor_assigner::{Assignment, AssignmentMode, FlavorAssigner};
pub use self::flavor_assigner::{FlavorIndexes, LastAssignment};
use self::preemption::PreemptionContext;
pub use self::preemption::{PreemptionLoopGuard, PreemptionReason};
use super::booking::Bookings;
use super::cache::{ClusterQueueState, CohortTree, QuotaSnapshot, UsageOverlay};
use super::queue::{CohortQueues, Head, QueueEntry, starvation_guard};
use crate::api::config::PreemptionStrategy;
use crate::topology::{TasAssignment, TasCache};

/// Keeps only the memory that the snapshots of all cycles reuse.
#[derive(Clone, Default)]
pub struct Scheduler {
    overlays: [UsageOverlay; 2],
    pub reports_considered: bool,
}

/// What a cycle reads.
pub struct CycleInput<'a> {
    pub tree: &'a CohortTree,
    pub topology: &'a TasCache,
    /// Empty without fair sharing.
    pub strategies: &'a [PreemptionStrategy],
    pub bookings: &'a Bookings,
    pub now: Timestamp,
}

/// The head of one ClusterQueue, with what it could get if it were alone.
struct CycleEntry<'a> {
    queue: &'a ClusterQueueState,
    head: QueueEntry,
    assignment: Assignment<'a>,
    /// See [`PreemptionLoopGuard::goes_first`].
    goes_first: bool,
    /// It found victims, but a preemption gate is closed. So its assignment is `NoFit`, and it reserves nothing.
    is_gated: bool,
    /// It would still run at a reserved start, and has to leave these nodes alone.
    reaches_reserved_start: bool,
    claimed_nodes: Vec<Arc<TasAssignment>>,
}

impl Scheduler {
    pub fn schedule(&mut self, input: &CycleInput, queues: &mut CohortQueues) -> CycleResult {
        let fair_sharing = !input.strategies.is_empty();

        // 1. Take the head of each ClusterQueue, unless no pending Workload can be admitted.
        let precheck = |queues: &CohortQueues| precheck::is_worth_trying(input.tree, queues, fair_sharing);
        let Some(heads) = queues.heads(input.tree, precheck) else { return CycleResult::default() };
        let heads = backfill::choose_heads(input, queues, heads);
        let mut result = CycleResult { heads: heads.len(), ..CycleResult::default() };

        // 2. Take a snapshot of quota and topology.
        let mut snapshot = CycleSnapshot::new(input, &mut self.overlays);

        // 3. Nominate: find flavors and victims for each head, as if it were alone.
        let mut entries = Vec::with_capacity(heads.len());
        for head in heads {
            entries.push(nominate(input, queues, snapshot.trial(), head));
        }

        let mut successful = Vec::new();
        if entries.iter().any(|entry| entry.assignment.mode >= AssignmentMode::Preempt) {
            // 4. Order the entries.
            let mut ordered = EntryIterator::new(&entries, input.tree.quota(), snapshot.trial(), fair_sharing);

            // 5. Admit or preempt for each entry that still fits beside the earlier ones.
            let mut is_plan_stale = false;
            while let Some(entry) = ordered.next(snapshot.trial()) {
                // Each was checked against the reserved starts alone, so the second has to wait for the next cycle.
                if is_plan_stale && entry.reaches_reserved_start {
                    break;
                }
                if snapshot.admit_or_preempt(entry, &mut result) {
                    successful.push(entry);
                    is_plan_stale |= entry.reaches_reserved_start && entry.assignment.mode == AssignmentMode::Fit;
                }
            }
        }

        if self.reports_considered {
            let is_chosen = |id| successful.iter().any(|chosen| chosen.head.order.id == id);
            result.considered = entries.iter().map(|it| Considered::of(it, is_chosen(it.head.order.id))).collect();
        }

        // 6. Requeue the heads.
        requeue(&entries, &successful, queues, &mut result);
        result
    }
}

fn nominate<'a>(input: &CycleInput<'a>, queues: &CohortQueues, mut quota: QuotaSnapshot, head: Head) -> CycleEntry<'a> {
    let CycleInput { tree, topology, strategies, bookings, now } = *input;
    let Head { queue: index, entry: head } = head;
    let queue = tree.queue(index);
    let (order, replaces) = (head.order, head.class.requests.replaces);
    let ends = head.class.ends_if_started(now);
    bookings.set_aside(tree, queue, &mut quota, ends);
    let obstacles = queues.plan.obstacles(tree, queue, &head, !strategies.is_empty(), now.as_second());
    let (reaches_reserved_start, claimed_nodes) = (!obstacles.is_empty(), obstacles.claimed_nodes());
    let mut assigner = FlavorAssigner {
        quota,
        topology,
        claimed_nodes: &claimed_nodes,
        preemption: PreemptionContext { tree, queue, queues, order, replaces, strategies, ignore_min_run_time: false },
        requests: &head.class.requests,
        start_from: queues.last_assignment(index, order.id).map_or(&[], |last| &last.resume_from),
        guarded: starvation_guard::guarded_flavors(queues.pending(index), order, queue, tree.quota(), now),
    };
    let mut assignment = backfill::assign_around(&mut assigner, &obstacles);
    // With backfill, the plan keeps a job's place until its victims may go.
    if assignment.mode < AssignmentMode::Preempt && tree.has_min_run_time() && !queue.spec.backfills() {
        assigner.preemption.ignore_min_run_time = true;
        assignment = backfill::assign_around(&mut assigner, &obstacles);
    }
    drop(assigner);
    drop(obstacles);
    // A victim that would have ended before a Reservation starts frees nothing beside that.
    if assignment.mode == AssignmentMode::Preempt
        && !bookings.leaves_enough(tree, &assignment.usage, ends, &Vec::from_iter(assignment.victim_workloads()))
    {
        assignment = Assignment { mode: AssignmentMode::NoFit, ..Assignment::default() };
    }
    // To wait for victims that are stopping anyway preempts nothing.
    let is_gated = !head.class.may_preempt
        && assignment.mode == AssignmentMode::Preempt
        && assignment.victim_workloads().any(|victim| !victim.evicted);
    if is_gated {
        assignment = Assignment { mode: AssignmentMode::NoFit, ..Assignment::default() };
    }
    let goes_first = queues.loop_guard.goes_first(order.id);
    CycleEntry { queue, head, assignment, goes_first, is_gated, reaches_reserved_start, claimed_nodes }
}

/// A head that came to nothing goes on with its next flavors, or else is inadmissible. A preemptor goes to the front.
/// Admitted heads leave their queues when the decisions are carried out.
fn requeue(entries: &[CycleEntry], successful: &[&CycleEntry], queues: &mut CohortQueues, result: &mut CycleResult) {
    let mut made_progress = !result.admissions.is_empty() || !result.preemptions.is_empty();
    let mut flavors_left = 0;
    for CycleEntry { queue, head, assignment, is_gated, .. } in entries {
        let id = head.order.id;
        if !head.class.may_preempt {
            result.new_reasons.extend(queues.pending_mut(queue.index).set_gated(&head.class, *is_gated));
        }
        if assignment.awaits_min_run_time() && !queues.awaits_min_run_time(queue.index, id) {
            result.new_reasons.push(id);
        }
        queues.set_awaiting_min_run_time(queue.index, assignment.awaits_min_run_time().then_some(id));

        let attempts = queues.last_assignment(queue.index, id).map_or(1, |last| last.attempts + 1);
        let resumes = assignment.resume_from.iter().any(|from| *from > 0) && attempts <= queue.spec.max_flavors();
        let last = resumes.then(|| LastAssignment { id, resume_from: assignment.resume_from.clone(), attempts });
        queues.set_last_assignment(queue.index, last);
        if resumes || attempts > 1 {
            flavors_left = queue.spec.max_flavors().max(flavors_left);
        }
        if !resumes && assignment.mode < AssignmentMode::Preempt && !queue.spec.strict {
            queues.mark_inadmissible(queue.index, head);
            made_progress = true;
        }
    }
    for CycleEntry { queue, head, assignment, .. } in successful {
        queues.set_last_assignment(queue.index, None);
        if assignment.mode == AssignmentMode::Preempt && !queue.spec.strict && !assignment.awaits_min_run_time() {
            queues.pending_mut(queue.index).put_in_front(head.clone());
        }
    }
    result.again = queues.end_cycle(made_progress, flavors_left);
}
