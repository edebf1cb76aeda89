//! Ends preemption loops.
//!
//! The policies alone allow two: a victim takes the freed quota back before its preemptor does, and Workloads evict
//! each other in turn. Neither rule here acts before one preemptor has evicted one victim twice, so ordinary decisions are untouched.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::queueing::WorkloadId;
use crate::queueing::workload::after;

const IN_VAIN_TO_GO_FIRST: u8 = 2;
/// Until a Workload of the tree ends, no Workload evicts another more often than this.
const MAX_EVICTIONS: u8 = 3;
/// Once one victim of several has stopped, the tree waits this long for the others, so that the outcome does not
/// depend on which was quickest.
const VICTIM_WAIT: Duration = Duration::from_millis(750);

/// Counts are by preemptor and victim.
#[derive(Clone, Debug, Default)]
pub struct PreemptionLoopGuard {
    /// The preemptor of each victim that still holds quota. An eviction counts only once it has taken effect.
    under_way: BTreeMap<WorkloadId, WorkloadId>,
    since_last_end: BTreeMap<(WorkloadId, WorkloadId), u8>,
    since_admission: BTreeMap<WorkloadId, BTreeMap<WorkloadId, u8>>,
    /// A preemptor one of whose victims has just stopped, and the end of the wait once that has begun.
    victim_wait: Option<(WorkloadId, Option<Timestamp>)>,
}

impl PreemptionLoopGuard {
    pub fn evicting(&mut self, preemptor: WorkloadId, victim: WorkloadId) {
        self.under_way.insert(victim, preemptor);
        self.since_admission.entry(preemptor).or_default();
    }

    /// The admitted Workload is not evicted, so any attempt to evict it has come to nothing.
    pub fn still_running(&mut self, admitted: WorkloadId) {
        self.under_way.remove(&admitted);
    }

    /// A Workload gave its quota back. `preempted` is false if anything else was the cause.
    pub fn released(&mut self, admitted: WorkloadId, preempted: bool) {
        let increment = |count: &mut u8| *count = count.saturating_add(1);
        match self.under_way.remove(&admitted).filter(|_| preempted) {
            Some(preemptor) => {
                self.victim_wait.get_or_insert((preemptor, None));
                if let Some(counts) = self.since_admission.get_mut(&preemptor) {
                    increment(counts.entry(admitted).or_default());
                }
                increment(self.since_last_end.entry((preemptor, admitted)).or_default());
            }
            None => self.since_last_end.clear(),
        }
    }

    pub fn left_queue(&mut self, id: WorkloadId) {
        self.since_admission.remove(&id);
    }

    /// Whether the Workload has preempted others since it was last queued.
    pub fn has_preempted(&self, id: WorkloadId) -> bool {
        self.since_admission.contains_key(&id)
    }

    pub fn awaits_victims(&self, preemptor: WorkloadId) -> bool {
        self.has_preempted(preemptor) && self.under_way.values().any(|by| *by == preemptor)
    }

    pub(super) fn preemptor_of(&self, victim: WorkloadId) -> Option<WorkloadId> {
        self.under_way.get(&victim).copied()
    }

    /// Until when the next cycle should wait.
    pub fn pause(&mut self, now: Timestamp) -> Option<Timestamp> {
        let (preemptor, until) = self.victim_wait.take()?;
        let until = until.unwrap_or(after(now, VICTIM_WAIT));
        self.victim_wait = (until > now && self.awaits_victims(preemptor)).then_some((preemptor, Some(until)));
        self.victim_wait.map(|_| until)
    }

    /// Whether the preemptor has evicted the same victim in vain so often that it goes first in every cycle.
    pub fn goes_first(&self, id: WorkloadId) -> bool {
        self.since_admission.get(&id).is_some_and(|counts| counts.values().any(|n| *n >= IN_VAIN_TO_GO_FIRST))
    }

    pub(super) fn is_exhausted(&self, preemptor: WorkloadId, victim: WorkloadId) -> bool {
        self.since_last_end.get(&(preemptor, victim)).is_some_and(|count| *count >= MAX_EVICTIONS)
    }
}
