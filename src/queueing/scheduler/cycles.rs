//! The cycles of a tree up to the first that decides something. Until then its quota stays the same, so a head that
//! stays keeps its assignment.

use std::ops::Range;

use fixedbitset::FixedBitSet;

use super::cycle_snapshot::CycleSnapshot;
use super::entry_iterator::{EntryIterator, Turn};
use super::quota_bounds::QuotaBounds;
use super::triage::{Triage, affects_others};
use super::{AssignmentMode, Considered, CycleEntry, CycleInput, CycleResult, backfill, nominate, requeue};
use crate::queueing::cache::{QuotaSnapshot, QuotaView, UsageOverlay};
use crate::queueing::queue::{CohortQueues, Need, QueueRules};

/// How many deferred heads are nominated at first, and by what that is multiplied each time that it is not enough.
const FIRST_BATCH: usize = if cfg!(test) { 1 } else { 4 };
const BATCH_GROWTH: usize = if cfg!(test) { 2 } else { 8 };
/// To pass over this many heads takes about as long as to nominate one.
const PASSED_PER_HEAD: usize = 32;

pub(super) struct Cycles<'a, 'b> {
    input: &'b CycleInput<'a>,
    bounds: QuotaBounds<'b>,
    overlays: &'b mut [UsageOverlay; 2],
    reports_considered: bool,
    triage: Triage,
    /// Between cycles, those that stay.
    entries: Vec<CycleEntry<'a>>,
    /// The queues of those that stay.
    staying: FixedBitSet,
    /// If the last cycle's outcome depended on those alone: its part of `skipped_preemptors`.
    repeatable: Option<Range<usize>>,
    result: CycleResult,
}

impl<'a, 'b> Cycles<'a, 'b> {
    pub fn new(
        input: &'b CycleInput<'a>,
        bounds: QuotaBounds<'b>,
        overlays: &'b mut [UsageOverlay; 2],
        reports_considered: bool,
    ) -> Self {
        let staying = FixedBitSet::with_capacity(input.tree.queues().len());
        let (triage, entries, repeatable, result) = Default::default();
        Self { input, bounds, overlays, reports_considered, triage, entries, staying, repeatable, result }
    }

    pub fn run(mut self, queues: &mut CohortQueues) -> CycleResult {
        loop {
            self.run_one(queues);
            let goes_on = self.result.again && !self.result.has_decided() && self.result.heads < self.input.max_heads;
            if !(goes_on && queues.takes_shortcuts()) {
                return self.result;
            }
        }
    }

    fn run_one(&mut self, queues: &mut CohortQueues) {
        let (tree, fair_sharing, stayed) = (self.input.tree, self.bounds.fair_sharing, self.entries.len());
        let matters = |entry: &CycleEntry| match entry.assignment.mode {
            AssignmentMode::NoFit => false,
            AssignmentMode::NoVictims => affects_others(QueueRules::of(entry.queue), tree, fair_sharing),
            _ => true,
        };

        // 1. Take the head of each ClusterQueue.
        self.triage.sort(&mut self.bounds, queues, &self.staying);
        let has_deferred = self.triage.has_deferred();

        // 2. Nominate: find flavors and victims for each head, as if it were alone.
        self.nominate(queues);

        // 3. In their order, admit or preempt for each entry that still fits beside the earlier ones.
        let first_skipped = self.result.skipped_preemptors.len();
        let successful = match self.repeatable.take() {
            Some(skipped) if !has_deferred && !self.entries[stayed..].iter().any(matters) => {
                self.result.skipped_preemptors.extend_from_within(skipped);
                Vec::new()
            }
            _ => self.decide(queues),
        };
        if self.reports_considered {
            let heads = self.entries.iter().enumerate();
            self.result.considered = heads.map(|(at, entry)| Considered::of(entry, successful.contains(&at))).collect();
        }

        // 4. Requeue the heads.
        let passed = self.triage.requeue(tree, queues);
        self.result.heads += passed.div_ceil(PASSED_PER_HEAD);
        let successful = successful.iter().map(|at| &self.entries[*at]);
        requeue(&self.entries[stayed..], successful, passed > 0, queues, &mut self.result);
        if self.entries.len() > stayed {
            let is_repeatable = !has_deferred && self.entries.iter().all(|entry| entry.stays() || !matters(entry));
            self.entries.retain(CycleEntry::stays);
            self.staying.extend(self.entries.iter().map(|entry| entry.queue.index.0));
            self.repeatable = is_repeatable.then_some(first_skipped..self.result.skipped_preemptors.len());
        } else if !has_deferred {
            self.repeatable = Some(first_skipped..self.result.skipped_preemptors.len());
        }
    }

    fn nominate(&mut self, queues: &mut CohortQueues) {
        if self.triage.to_nominate.is_empty() {
            return;
        }
        let heads = self.triage.to_nominate.drain(..).filter_map(|queue| queues.head(queue)).collect();
        let heads = backfill::choose_heads(self.input, queues, heads);
        self.result.heads += heads.len();
        let mut quota = QuotaSnapshot::new(self.input.tree.quota(), &mut self.overlays[0]);
        self.entries.extend(heads.into_iter().map(|head| nominate(self.input, queues, quota.trial(), head)));
    }

    /// Returns the positions of the entries that get their quota, now or once their victims have gone.
    fn decide(&mut self, queues: &mut CohortQueues) -> Vec<usize> {
        let is_viable = |entry: &CycleEntry| entry.assignment.mode >= AssignmentMode::Preempt;
        if !self.triage.any_fits() && !self.entries.iter().any(is_viable) {
            return Vec::new();
        }
        // Under fair sharing, the order is not known beforehand.
        let mut batch = if self.bounds.fair_sharing { usize::MAX } else { FIRST_BATCH };
        let skipped = self.result.skipped_preemptors.len();
        loop {
            let first_deferred = self.triage.undefer(batch);
            self.nominate(queues);
            if let Some(successful) = self.take_turns(first_deferred, queues) {
                return successful;
            }
            self.result.admissions.clear();
            self.result.preemptions.clear();
            self.result.skipped_preemptors.truncate(skipped);
            batch = batch.saturating_mul(BATCH_GROWTH);
        }
    }

    /// `None` if the outcome is still open when the turn of the first deferred head comes.
    fn take_turns(&mut self, first_deferred: Option<Turn>, queues: &CohortQueues) -> Option<Vec<usize>> {
        let mut snapshot = CycleSnapshot::new(self.input, self.overlays);
        let (tree, fair_sharing) = (self.input.tree.quota(), self.bounds.fair_sharing);
        let mut ordered = EntryIterator::new(&self.entries, tree, snapshot.trial(), fair_sharing);
        let is_in_time = |entry: &CycleEntry| first_deferred.is_none_or(|first| entry.turn() < first);
        let (mut successful, mut is_plan_stale) = (Vec::<usize>::new(), false);
        while let Some((position, entry)) = ordered.next(snapshot.trial()) {
            // Each was checked against the reserved starts alone, so the second has to wait for the next cycle.
            if !is_in_time(entry) || (is_plan_stale && entry.reaches_reserved_start) {
                break;
            }
            if snapshot.admit_or_preempt(entry, &mut self.result) {
                successful.push(position);
                is_plan_stale |= entry.reaches_reserved_start && entry.assignment.mode == AssignmentMode::Fit;
            }
        }
        if first_deferred.is_none() {
            return Some(successful);
        }
        // Without another preemption, what is left can only shrink.
        let left = snapshot.without_victims();
        let may_succeed = |entry: &CycleEntry| match entry.assignment.mode {
            AssignmentMode::Fit => left.fits(&entry.assignment.usage),
            mode => mode >= AssignmentMode::Preempt,
        };
        let is_open = self.entries.iter().any(|entry| !is_in_time(entry) && may_succeed(entry));
        let has_victims = successful.iter().any(|at| !self.entries[*at].assignment.victims.is_empty());
        let fits = |need: Need| match has_victims {
            true => need.amount() <= left.available(need.index),
            false => self.bounds.still_fits(need, &left),
        };
        (!is_open && !self.triage.any_still_fits(queues, fits)).then_some(successful)
    }
}
