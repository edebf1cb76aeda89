//! Keeps the plans up to date, marks the jobs whose start is reserved, and compares those starts with what happens.
//!
//! The mark is a condition, and all that backfill stores: it keeps the job first in line after a restart, and tells the
//! tools which job that is. It is written again only if the latest start in its message has ceased to hold.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::line::DISPLACED;
use super::plan::{Planner, Promise};
use super::starts::HANDOVER_SECONDS;
use super::{BackfillLine, PastRun};
use crate::api::kueue::{Conditions, condition};
use crate::model::start::StartTimes;
use crate::model::{Name, ObjectId};
use crate::queueing::cache::{Cache, CohortTree, RebuiltTrees, TreeId};
use crate::queueing::workload::WorkloadStore;
use crate::queueing::{QueueingCore, WorkloadId};

#[derive(Clone, Debug)]
pub struct ReservedStart {
    pub object: ObjectId,
    pub start: StartTimes,
}

/// How a job that was first in line has fared.
#[derive(Clone, Debug, PartialEq)]
pub struct StartOutcome {
    pub queue: Name,
    /// How long after its first likely start it got its quota. Negative if that was earlier.
    pub seconds_after_likely: Option<i64>,
    /// Whether it kept the earliest of the latest starts that it was given.
    pub kept_latest: Option<bool>,
}

#[derive(Clone, Default)]
pub struct StartLog {
    /// The first likely start and the earliest latest one, for the jobs that still wait.
    given: BTreeMap<WorkloadId, StartTimes>,
    news: Vec<ReservedStart>,
    outcomes: Vec<StartOutcome>,
    /// Whether past runs have come in that the order of the waiting jobs does not reflect.
    has_past_runs: bool,
}

impl StartLog {
    pub fn forget(&mut self, id: WorkloadId) {
        self.given.remove(&id);
    }

    pub fn started(&mut self, id: WorkloadId, queue: &Name, now: Timestamp) {
        let Some(StartTimes { likely, latest, .. }) = self.given.remove(&id) else { return };
        self.outcomes.push(StartOutcome {
            queue: queue.clone(),
            seconds_after_likely: likely.map(|likely| now.as_second() - likely.as_second()),
            kept_latest: latest.map(|latest| now.as_second() <= latest.as_second()),
        });
    }
}

/// In a tree with backfill, the waiting jobs of all queues are told apart by how long they run.
pub fn reclassify_for_backfill(rebuilt: &RebuiltTrees, cache: &Cache, workloads: &mut WorkloadStore) {
    let old = rebuilt.old.iter().filter(|tree| tree.backfills()).flat_map(CohortTree::queues);
    let had_backfill: BTreeSet<_> = old.map(|queue| &queue.name).collect();
    for tree in rebuilt.new.iter().filter_map(|id| cache.hierarchy.tree(*id)) {
        let queues = tree.queues().iter().filter(|queue| had_backfill.contains(&queue.name) != tree.backfills());
        workloads.enqueue(queues.flat_map(|queue| cache.usage.queue(&queue.name).workloads()));
    }
}

impl QueueingCore {
    /// For jobs that ended before this core saw them. It learns from the others by itself.
    pub fn learn_run_time(&mut self, run: PastRun) {
        self.starts.has_past_runs |= self.cache.run_times.learn(run);
    }

    /// One entry each time that a job becomes first in line, or its latest start moves up.
    pub fn take_reserved_starts(&mut self) -> Vec<ReservedStart> {
        std::mem::take(&mut self.starts.news)
    }

    pub fn take_start_outcomes(&mut self) -> Vec<StartOutcome> {
        std::mem::take(&mut self.starts.outcomes)
    }

    pub(in crate::queueing) fn reorder_for_past_runs(&mut self) {
        if std::mem::take(&mut self.starts.has_past_runs) {
            let queues = self.cache.hierarchy.trees().flat_map(CohortTree::queues).filter(|it| it.spec.backfills());
            self.workloads.enqueue(queues.flat_map(|queue| self.cache.usage.queue(&queue.name).workloads()));
        }
    }

    pub(super) fn planner<'a>(&'a self, tree: &'a CohortTree, now: Timestamp) -> Planner<'a> {
        let Self { cache, workloads, .. } = self;
        let (queues, topology) = (self.queues.tree(tree.id()), self.tas.cache());
        Planner { tree, queues, cache, workloads, topology, run_times: &cache.run_times, now: now.as_second() }
    }

    pub(in crate::queueing) fn refresh_plan(&mut self, id: TreeId, now: Timestamp) {
        let Some(tree) = self.cache.hierarchy.tree(id).filter(|tree| tree.backfills()) else { return };
        let mut plan = std::mem::take(&mut self.queues.tree_mut(id).plan);
        if plan.refresh(self.planner(tree, now)) {
            self.queues.change(id).requeue_inadmissible();
        }
        self.queues.tree_mut(id).plan = plan;
    }

    /// For a core that runs no cycles.
    pub(in crate::queueing) fn refresh_plans(&mut self, now: Timestamp) {
        let trees = self.cache.hierarchy.trees().filter(|tree| tree.backfills());
        for id in trees.map(CohortTree::id).collect::<Vec<_>>() {
            self.refresh_plan(id, now);
        }
    }

    /// After a cycle, for the jobs that are first in line and have to wait.
    pub(in crate::queueing) fn note_reserved_starts(&mut self, id: TreeId, now: Timestamp) {
        let Some(tree) = self.cache.hierarchy.tree(id).filter(|tree| tree.backfills()) else { return };
        if std::mem::replace(&mut self.queues.tree_mut(id).plan.is_noted, true) {
            return;
        }
        let (planner, mut noted) = (self.planner(tree, now), BTreeMap::new());
        let plan = &planner.queues.plan;
        for claim in plan.claims.iter().filter(|claim| claim.start > planner.now && claim.promise != Promise::OpenEnded)
        {
            let Some((queue, job)) = &claim.holder else { continue };
            let id = job.order.id;
            if !noted.contains_key(&id) && self.workloads.get(id).is_some_and(|it| it.queue_entry().is_some()) {
                let mut start = planner.bound(plan, claim);
                start.likely = match self.starts.given.get(&id) {
                    Some(given) => given.likely,
                    None => planner.likely_start(*queue, job, start.latest),
                };
                noted.insert(id, start);
            }
        }
        // A job that a higher priority has displaced keeps its mark, but not its latest start.
        let lines = tree.queues().iter().map(|queue| &planner.queues.pending(queue.index).line);
        let marked = lines.flat_map(BackfillLine::reserved_jobs);
        let displaced: Vec<_> = marked
            .filter(|id| {
                plan.claims.iter().all(|claim| claim.job() != Some(*id) || claim.promise == Promise::OpenEnded)
            })
            .collect();
        for id in displaced {
            self.mark_as_first(id, None, now);
        }
        for (id, start) in noted {
            let Some(workload) = self.workloads.get(id) else { continue };
            let is_earlier =
                |given: &StartTimes| start.latest.is_some_and(|new| given.latest.is_none_or(|old| new < old));
            if self.starts.given.get(&id).is_none_or(is_earlier) {
                self.starts.news.push(ReservedStart { object: workload.spec.object.clone(), start: start.clone() });
                self.starts.given.insert(id, start.clone());
            }
            self.mark_as_first(id, Some(&start), now);
        }
    }

    /// Without a `start`, as one that was first.
    fn mark_as_first(&mut self, id: WorkloadId, start: Option<&StartTimes>, now: Timestamp) {
        let Some(workload) = self.workloads.get_mut(id) else { return };
        let reason = if start.is_some() { "FirstInLine" } else { DISPLACED };
        let mark =
            workload.status().conditions.find_true(condition::START_RESERVED).filter(|mark| mark.reason == reason);
        let stated = mark.map(|mark| StartTimes::from_message(&mark.message).latest);
        match (stated, start.and_then(|start| start.latest)) {
            // While the last job is being stopped, the start moves with the time, within the margin.
            (Some(Some(stated)), Some(latest)) if latest.as_second() - stated.as_second() <= HANDOVER_SECONDS => return,
            (Some(None), None) => return,
            // The time of the mark orders the promises, and this is a new one.
            (None, _) => workload.edit().conditions.retain(|it| it.type_ != condition::START_RESERVED),
            _ => {}
        }
        let displaced = || "It was first in line, and gets a reserved start again when it can have one".to_owned();
        workload.set_condition(
            condition::START_RESERVED,
            true,
            reason,
            &start.map_or_else(displaced, StartTimes::to_message),
            now,
        );
        self.reconciler().reconcile_workload(id, now);
    }
}
