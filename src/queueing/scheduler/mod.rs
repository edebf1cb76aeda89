//! One scheduling cycle of a cohort tree. Follows Kueue's `pkg/scheduler`.
//!
//! The steps are in `cycles`. A cycle reads the cache and cannot change it. Its decisions are carried out afterwards,
//! by `decisions`.

mod alone;
mod backfill;
mod considered;
mod cycle_snapshot;
mod cycles;
mod decisions;
mod entry_iterator;
mod flavor_assigner;
pub mod precheck;
mod preemption;
mod quota_bounds;
mod triage;

use std::sync::Arc;

use jiff::Timestamp;

pub(super) use self::alone::assign_alone;
pub use self::considered::Considered;
use self::cycles::Cycles;
pub use self::decisions::{AdmissionDecision, CycleResult, PreemptionDecision};
use self::entry_iterator::Turn;
use self::flavor_assigner::{Assignment, AssignmentMode, FlavorAssigner};
pub use self::flavor_assigner::{FlavorIndexes, LastAssignment};
use self::preemption::PreemptionContext;
pub use self::preemption::{PreemptionLoopGuard, PreemptionReason};
pub use self::quota_bounds::BoundsCache;
use super::booking::Bookings;
use super::cache::{ClusterQueueState, CohortTree, QuotaSnapshot, UsageOverlay};
use super::queue::{CohortQueues, Head, QueueEntry, starvation_guard};
use crate::api::config::PreemptionStrategy;
use crate::topology::{TasAssignment, TasCache};

/// Keeps only the memory that all cycles reuse.
#[derive(Clone, Default)]
pub struct Scheduler {
    overlays: [UsageOverlay; 2],
    bounds: BoundsCache,
    /// To report on every head, cycles take no shortcuts.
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
    /// After a cycle that decides nothing, the next may follow at once until so many heads have been tried.
    pub max_heads: usize,
}

/// The head of one ClusterQueue, with what it could get if it were alone.
struct CycleEntry<'a> {
    queue: &'a ClusterQueueState,
    head: QueueEntry,
    assignment: Assignment<'a>,
    /// See [`PreemptionLoopGuard::goes_first`].
    goes_first: bool,
    /// Its search for flavors went on from that of an earlier cycle.
    has_resumed: bool,
    /// It found victims, but a preemption gate is closed. So its assignment is `NoFit`, and it reserves nothing.
    is_gated: bool,
    /// It would still run at a reserved start, and has to leave these nodes alone.
    reaches_reserved_start: bool,
    claimed_nodes: Vec<Arc<TasAssignment>>,
}

impl CycleEntry<'_> {
    fn turn(&self) -> Turn {
        Turn::new(self.goes_first, self.assignment.height, self.head.order)
    }

    /// Whether the next cycle has the same head with the same assignment, if this one decides nothing.
    fn stays(&self) -> bool {
        (self.assignment.mode >= AssignmentMode::Preempt || self.queue.spec.strict)
            && !self.has_resumed
            && self.assignment.resume_from.iter().all(|from| *from == 0)
            // The guard does not apply to a preemptor, which it may have just become.
            && self.queue.spec.starvation_guard.is_none()
    }
}

impl Scheduler {
    pub fn schedule(&mut self, input: &CycleInput, queues: &mut CohortQueues) -> CycleResult {
        // Under backfill and before a Reservation, each head is nominated on a quota of its own.
        let shares_quota = !input.tree.backfills() && !input.bookings.has_upcoming_quota();
        queues.start_cycle(input.tree, shares_quota && !self.reports_considered);
        let mut bounds = self.bounds.of(input.tree, !input.strategies.is_empty());
        if !queues.passes_precheck(input.tree, |queues| precheck::is_worth_trying(&mut bounds, queues)) {
            return CycleResult::default();
        }
        Cycles::new(input, bounds, &mut self.overlays, self.reports_considered).run(queues)
    }
}

fn nominate<'a>(input: &CycleInput<'a>, queues: &CohortQueues, mut quota: QuotaSnapshot, head: Head) -> CycleEntry<'a> {
    let CycleInput { tree, topology, strategies, bookings, now, .. } = *input;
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
    let has_resumed = queues.last_assignment(index, order.id).is_some();
    CycleEntry { queue, head, assignment, goes_first, has_resumed, is_gated, reaches_reserved_start, claimed_nodes }
}

/// A head that came to nothing goes on with its next flavors, or else is inadmissible. A preemptor goes to the front.
/// Admitted heads leave their queues when the decisions are carried out.
fn requeue<'e, 'a: 'e>(
    entries: &[CycleEntry],
    successful: impl Iterator<Item = &'e CycleEntry<'a>>,
    others_made_way: bool,
    queues: &mut CohortQueues,
    result: &mut CycleResult,
) {
    let mut made_progress = others_made_way || result.has_decided();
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
            queues.mark_inadmissible(queue, head);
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
