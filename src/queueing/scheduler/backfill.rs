//! What a cycle does differently in a tree that has queues with backfill.

use std::sync::Arc;

use super::CycleInput;
use super::flavor_assigner::{Assignment, AssignmentMode, FlavorAssigner};
use super::precheck::AdmissionPrecheck;
use crate::queueing::cache::QueueIndex;
use crate::queueing::queue::{CohortQueues, EquivalenceClass, Head, QueueEntry};
use crate::queueing::timeline::Obstacles;

/// In a queue with backfill the first in line goes first, then a preemptor, and then the shortest job that may start.
pub(super) fn choose_heads(input: &CycleInput, queues: &mut CohortQueues, heads: Vec<Head>) -> Vec<Head> {
    if !input.tree.backfills() {
        return heads;
    }
    let choose = |Head { queue, entry }| {
        if !input.tree.queue(queue).spec.backfills() {
            return Some(Head { queue, entry });
        }
        let pending = queues.pending(queue);
        let first = queues.plan.jobs_of(queue).find(|first| !pending.line.has_tried_first(first.order.id)).cloned();
        let preemptor = Some(entry).filter(|entry| pending.has_untried_preemptor(entry.order.id));
        let entry = first.or(preemptor).or_else(|| shortest(input, queues, queue))?;
        Some(Head { queue, entry })
    };
    heads.into_iter().filter_map(choose).collect()
}

fn shortest(input: &CycleInput, queues: &mut CohortQueues, index: QueueIndex) -> Option<QueueEntry> {
    let (tree, queue, now) = (input.tree, input.tree.queue(index), input.now.as_second());
    let precheck = AdmissionPrecheck::of(tree, queue, !input.strategies.is_empty());
    let mut line = std::mem::take(&mut queues.pending_mut(index).line);
    let (pending, plan) = (queues.pending(index), &queues.plan);
    let may_start = |class: &Arc<EquivalenceClass>| {
        precheck.might_admit(class) && plan.may_go_ahead(tree, queue, class, now) && !pending.is_parked(class)
    };
    let of_groups = line.shortest(may_start).into_iter();
    let shortest = of_groups.min_by_key(|(length, entry)| pending.rank(&entry.class, *length));
    let pending = queues.pending_mut(index);
    pending.line = line;
    if shortest.is_none() {
        pending.mark_all_inadmissible();
    }
    shortest.map(|(_, entry)| entry)
}

/// An assignment that delays none of the reserved starts. The quota that they need counts as taken, so that the job
/// tries other flavors, a smaller size and preemption, as it would if that quota were in use.
pub(super) fn assign_around<'a>(assigner: &mut FlavorAssigner<'a, '_>, obstacles: &Obstacles) -> Assignment<'a> {
    if obstacles.is_empty() {
        return assigner.assign();
    }
    assigner.guarded.extend(obstacles.closed_flavors());
    for borrows in [false, true] {
        obstacles.take_quota(&mut assigner.quota, borrows);
        let assignment = assigner.assign();
        let victims: Vec<_> = assignment.victim_workloads().collect();
        if assignment.mode < AssignmentMode::Preempt
            || obstacles.allow(&assignment.usage, &victims, assignment.height > 0)
        {
            return assignment;
        }
    }
    Assignment { mode: AssignmentMode::NoFit, ..Assignment::default() }
}
