//! The reserved starts of one cohort tree. The plan follows from the objects and the time, so the server, a restarted
//! server and the tools come to the same one. It is kept only to save work.

use std::cell::OnceCell;
use std::sync::Arc;

use super::hold::seconds;
use super::search::{Running, Search, Slot, running};
use super::usage::FutureUsage;
use super::{ENDLESS, RunTimes, UNKNOWN};
use crate::queueing::WorkloadId;
use crate::queueing::cache::{Cache, ClusterQueueState, CohortTree, QueueIndex, QuotaUsage, QuotaView};
use crate::queueing::policy::RoomUnderCap;
use crate::queueing::queue::{CohortQueues, EquivalenceClass, QueueEntry};
use crate::queueing::workload::WorkloadStore;
use crate::topology::{TasAssignment, TasCache};

/// So many queues of one tree have a reserved start at a time. The others wait their turn for one.
const MAX_QUEUES: usize = 64;
/// How many kinds of job that cannot be given a start a queue looks past.
const MAX_PASSED_OVER: usize = 32;
/// However long a queue's jobs run, none is passed over for a reserved start once it has waited this long.
const MAX_PATIENCE: i64 = 24 * 3600;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Each was placed around the earlier ones.
    pub(super) claims: Vec<Claim>,
    /// The earliest of the ends that the claims count on. It may be long past.
    pub(super) first_end: i64,
    /// Whether [`crate::queueing::QueueingCore::note_reserved_starts`] has seen it.
    pub(super) is_noted: bool,
    /// What it was made from. `None` once something has changed that this does not show.
    basis: Option<Basis>,
}

#[derive(Clone, Debug)]
struct Basis {
    tree_version: u64,
    firsts: Vec<(QueueIndex, QueueEntry)>,
    /// For the queues that have looked past their first job.
    line_versions: Vec<(QueueIndex, u64)>,
    expires: i64,
}

/// Quota, and room on nodes, that is spoken for from `start` to `end`.
#[derive(Clone, Debug)]
pub(super) struct Claim {
    /// `None` for a Reservation.
    pub holder: Option<(QueueIndex, QueueEntry)>,
    pub start: i64,
    pub end: i64,
    pub usage: QuotaUsage,
    pub nodes: Option<Arc<TasAssignment>>,
    /// The tree's usage at `start`, with all claims.
    pub total: FutureUsage,
    pub victims: Vec<WorkloadId>,
    pub promise: Promise,
    pub under_cap: Option<RoomUnderCap>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Promise {
    /// It waits for a job that has no limit.
    OpenEnded,
    /// It may need quota that another queue lends, and can take back.
    Borrowed,
    WithinNominal,
    /// The tree has no other queue.
    Alone,
}

impl Promise {
    pub fn is_firm(self) -> bool {
        matches!(self, Self::WithinNominal | Self::Alone)
    }
}

impl Claim {
    pub fn job(&self) -> Option<WorkloadId> {
        Some(self.holder.as_ref()?.1.order.id)
    }

    pub fn is_of(&self, queue: QueueIndex) -> bool {
        self.holder.as_ref().is_some_and(|(index, _)| *index == queue)
    }

    pub fn covers(&self, time: i64) -> bool {
        (self.start..self.end).contains(&time)
    }
}

/// What a plan is made from.
#[derive(Clone, Copy)]
pub(super) struct Planner<'a> {
    pub tree: &'a CohortTree,
    pub queues: &'a CohortQueues,
    pub cache: &'a Cache,
    pub workloads: &'a WorkloadStore,
    pub topology: &'a TasCache,
    pub run_times: &'a RunTimes,
    pub now: i64,
}

fn is_same(a: &QueueEntry, b: &QueueEntry) -> bool {
    a.order == b.order && Arc::ptr_eq(&a.class, &b.class)
}

impl Plan {
    pub fn mark_stale(&mut self) {
        self.basis = None;
    }

    /// The jobs of the queue that have a claim.
    pub fn jobs_of(&self, queue: QueueIndex) -> impl Iterator<Item = &QueueEntry> {
        self.claims.iter().filter_map(|claim| claim.holder.as_ref()).filter(move |it| it.0 == queue).map(|it| &it.1)
    }

    /// Returns whether a claim has gone or moved, so that a job that it held back may start.
    pub(super) fn refresh(&mut self, planner: Planner) -> bool {
        let firsts = planner.firsts();
        let is_valid = self.basis.as_ref().is_some_and(|basis| {
            let is_unchanged =
                |(queue, version): &(QueueIndex, u64)| planner.queues.pending(*queue).line.version() == *version;
            planner.now < basis.expires
                && basis.firsts.len() == firsts.len()
                && basis.firsts.iter().zip(&firsts).all(|(old, new)| old.0 == new.0 && is_same(&old.1, &new.1))
                && basis.line_versions.iter().all(is_unchanged)
        });
        if is_valid && self.follow(planner.tree) {
            return false;
        }
        let old = std::mem::replace(self, planner.plan(firsts)).claims;
        let is_kept = |old: &Claim| {
            let is_equal = |new: &Claim| (new.job(), new.start, &new.usage) == (old.job(), old.start, &old.usage);
            old.nodes.is_none() && self.claims.iter().any(is_equal)
        };
        !old.iter().all(is_kept)
    }

    /// Takes in one job that has started, if that is all that has changed and it leaves the claims as they are.
    fn follow(&mut self, tree: &CohortTree) -> bool {
        let Some(basis) = &mut self.basis else { return false };
        if basis.tree_version == tree.version() {
            return true;
        }
        let Some((queue, started)) = tree.added_since(basis.tree_version) else { return false };
        basis.tree_version = tree.version();
        self.claims.iter_mut().all(|claim| {
            if claim.start >= started.ends {
                return claim.under_cap.is_none();
            }
            claim.total.add(tree.quota(), &started.usage);
            let total = claim.total.of(tree.quota());
            let is_met = |(index, _): &(_, _)| {
                total.headroom(*index).millis() >= 0
                    && !(claim.promise == Promise::WithinNominal && total.is_borrowing(*index))
            };
            claim.usage.iter().all(is_met) && claim.under_cap.is_none() && (claim.nodes.is_none() || claim.is_of(queue))
        })
    }

    pub(super) fn add(&mut self, tree: &CohortTree, mut claim: Claim) {
        claim.total.add(tree.quota(), &claim.usage);
        for other in self.claims.iter_mut().filter(|other| claim.covers(other.start)) {
            other.total.add(tree.quota(), &claim.usage);
        }
        self.claims.push(claim);
    }
}

impl<'a> Planner<'a> {
    /// A job that has been queued since then is no longer passed over for a shorter one. That takes as long as the
    /// queue's longest recent job ran, so a queue without a past is first come, first served.
    pub fn overdue(&self, queue: &ClusterQueueState) -> i64 {
        let guard = queue.spec.starvation_guard.map_or(ENDLESS, seconds);
        match self.run_times.longest_in(&queue.name).min(MAX_PATIENCE).min(guard) {
            0 => ENDLESS,
            patience => self.now - patience,
        }
    }

    fn first(&self, queue: &ClusterQueueState, passed_over: &[Arc<EquivalenceClass>]) -> Option<&'a QueueEntry> {
        let pending = self.queues.pending(queue.index);
        pending.line.first(pending, self.overdue(queue), |class| {
            !passed_over.iter().any(|other| Arc::ptr_eq(other, class))
                && class.requests.preferred_flavors(queue, self.tree.quota()).is_ok()
                && !pending.is_parked(class)
        })
    }

    /// Those that have been promised a start come first, in the order of the promises.
    fn firsts(&self) -> Vec<(QueueIndex, QueueEntry)> {
        let queues = self.tree.queues().iter().filter(|queue| queue.spec.backfills());
        let mut firsts: Vec<_> =
            queues.filter_map(|queue| Some((queue.index, self.first(queue, &[])?.clone()))).collect();
        let since = |queue, id| self.queues.pending(queue).line.reserved_since(id).unwrap_or(ENDLESS);
        firsts.sort_by_key(|(queue, job)| (since(*queue, job.order.id), job.order));
        firsts.truncate(MAX_QUEUES);
        firsts
    }

    pub fn search<'s>(&self, claims: &'s [Claim], queue: QueueIndex, job: &'s QueueEntry) -> Search<'s>
    where
        'a: 's,
    {
        let Self { tree, topology, workloads, now, .. } = *self;
        let queue = tree.queue(queue);
        Search {
            tree,
            topology,
            workloads,
            bookings: &self.cache.bookings,
            claims,
            queue,
            job,
            now,
            within_nominal: false,
            before: ENDLESS,
            until: ENDLESS,
        }
    }

    pub fn claim(&self, (queue, job): (QueueIndex, &QueueEntry), slot: Slot, promise: Promise, until: i64) -> Claim {
        let Slot { start, usage, nodes, others, victims } = slot;
        Claim {
            holder: Some((queue, job.clone())),
            start,
            end: start.saturating_add(job.class.holds_for.max(1)).min(until),
            usage,
            nodes: nodes.map(Arc::new),
            total: others,
            victims,
            promise,
            under_cap: self.cache.policies.room_beside(&self.tree.queue(queue).name, &job.class),
        }
    }

    /// With the Reservations alone. Admission heeds those by itself, so they are here only to be planned around.
    pub fn empty_plan(&self) -> Plan {
        let (mut plan, quota) = (Plan { first_end: ENDLESS, ..Plan::default() }, self.tree.quota());
        for booked in self.cache.bookings.claims(self.tree) {
            let (start, end, mut total) = (booked.start, booked.end, FutureUsage::as_now(quota));
            let admitted = self.tree.queues().iter().flat_map(|queue| queue.admitted.values());
            admitted.filter(|it| it.ends <= start).for_each(|it| total.remove(quota, &it.usage));
            plan.claims.iter().filter(|it| it.covers(start)).for_each(|it| total.add(quota, &it.usage));
            let (usage, victims, promise) = (booked.usage, Vec::new(), Promise::Borrowed);
            plan.add(
                self.tree,
                Claim { holder: None, start, end, usage, nodes: None, total, victims, promise, under_cap: None },
            );
        }
        plan
    }

    /// First the starts that can be promised. Then those that need borrowed quota, which may come before them.
    fn plan(&self, firsts: Vec<(QueueIndex, QueueEntry)>) -> Plan {
        let (tree, now, by_limits) = (self.tree, self.now, OnceCell::<Vec<Running>>::new());
        let running = || &by_limits.get_or_init(|| running(tree, now, |workload| workload.ends))[..];
        let is_shared = tree.queues().len() > 1;
        let mut plan = self.empty_plan();
        let mut basis =
            Basis { tree_version: tree.version(), firsts: Vec::new(), line_versions: Vec::new(), expires: ENDLESS };
        let mut promised = Vec::new();
        for (queue, job) in &firsts {
            let search =
                Search { within_nominal: is_shared, before: UNKNOWN, ..self.search(&plan.claims, *queue, job) };
            let slot = search.earliest(running);
            promised.push(slot.as_ref().map(|slot| slot.start));
            if let Some(slot) = slot {
                let promise = if is_shared { Promise::WithinNominal } else { Promise::Alone };
                plan.add(tree, self.claim((*queue, job), slot, promise, ENDLESS));
            }
        }
        for ((queue, job), promised) in firsts.iter().zip(promised) {
            match promised {
                Some(start) if is_shared && start > now => {
                    let search = Search { before: start, until: start, ..self.search(&plan.claims, *queue, job) };
                    if let Some(slot) = search.earliest(running) {
                        plan.add(tree, self.claim((*queue, job), slot, Promise::Borrowed, start));
                    }
                }
                Some(_) => {}
                None => self.reserve_without_promise(&mut plan, &mut basis, tree.queue(*queue), &running),
            }
        }
        if let Some(running) = by_limits.get() {
            plan.first_end = running.iter().map(|it| it.workload.ends).min().unwrap_or(ENDLESS);
        }
        basis.expires = plan.claims.iter().map(|claim| claim.start.max(now + 1)).fold(basis.expires, i64::min);
        Plan { basis: Some(Basis { firsts, ..basis }), ..plan }
    }

    /// A job that waits for one without a limit keeps only other such jobs from its quota. The start is then reserved
    /// for the next job that can have one.
    fn reserve_without_promise<'r>(
        &self,
        plan: &mut Plan,
        basis: &mut Basis,
        queue: &ClusterQueueState,
        running: &impl Fn() -> &'r [Running<'r>],
    ) {
        let (mut passed_over, mut before) = (Vec::new(), ENDLESS);
        while let Some(job) = self.first(queue, &passed_over).filter(|_| passed_over.len() < MAX_PASSED_OVER) {
            match (Search { before, ..self.search(&plan.claims, queue.index, job) }).earliest(running) {
                Some(slot) if slot.start < UNKNOWN => {
                    let promise = if self.tree.queues().len() > 1 { Promise::Borrowed } else { Promise::Alone };
                    plan.add(self.tree, self.claim((queue.index, job), slot, promise, ENDLESS));
                    break;
                }
                Some(mut slot) => {
                    let guard = queue.spec.starvation_guard.map_or(ENDLESS, seconds);
                    let guarded_from = job.order.queued_at.saturating_add(guard);
                    if guarded_from <= self.now {
                        // Under the starvation guard no job passes it at all.
                        (slot.start, slot.others) = (self.now, FutureUsage::as_now(self.tree.quota()));
                    } else {
                        basis.expires = basis.expires.min(guarded_from);
                    }
                    let claim = self.claim((queue.index, job), slot, Promise::OpenEnded, ENDLESS);
                    plan.add(self.tree, Claim { end: ENDLESS, ..claim });
                    before = UNKNOWN;
                }
                None => {}
            }
            passed_over.push(job.class.clone());
        }
        if !passed_over.is_empty() {
            basis.line_versions.push((queue.index, self.queues.pending(queue.index).line.version()));
        }
    }
}
