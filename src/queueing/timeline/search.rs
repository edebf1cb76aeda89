//! Finds the earliest time at which a waiting job fits, in quota and on the nodes, as running jobs end.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use super::plan::{Claim, Promise};
use super::usage::FutureUsage;
use super::{ENDLESS, UNKNOWN};
use crate::queueing::WorkloadId;
use crate::queueing::booking::Bookings;
use crate::queueing::cache::{
    AdmittedWorkload, ClusterQueueState, CohortTree, PreemptionPolicy, QuotaUsage, QuotaView, add_to,
};
use crate::queueing::queue::QueueEntry;
use crate::queueing::scheduler::FlavorIndexes;
use crate::queueing::workload::{QueueRequests, WorkloadStore, lifecycle};
use crate::topology::{RemovalTrial, TasAssignment, TasCache, TasRequest, TasSnapshot};

/// For one job. Several pod sets with several flavors each could have very many.
const MAX_FLAVOR_COMBINATIONS: usize = 64;
/// Each looks at all running jobs.
const MAX_RECLAIM_TRIALS: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Running<'a> {
    /// After now, or [`UNKNOWN`].
    pub ends: i64,
    pub workload: &'a AdmittedWorkload,
}

/// The jobs of a tree that hold quota, in the order in which they end. Of those that never do, the oldest is first.
pub(super) fn running(tree: &CohortTree, now: i64, mut ends: impl FnMut(&AdmittedWorkload) -> i64) -> Vec<Running<'_>> {
    let admitted = tree.queues().iter().flat_map(|queue| queue.admitted.values());
    in_order(admitted.map(|workload| Running { ends: ends(workload).clamp(now + 1, UNKNOWN), workload }).collect())
}

fn in_order(mut running: Vec<Running>) -> Vec<Running> {
    running.sort_unstable_by_key(|it| (it.ends, it.workload.preemption_order.reserved.0));
    running
}

pub(super) struct Search<'a> {
    pub tree: &'a CohortTree,
    pub topology: &'a TasCache,
    pub workloads: &'a WorkloadStore,
    pub bookings: &'a Bookings,
    pub claims: &'a [Claim],
    pub queue: &'a ClusterQueueState,
    pub job: &'a QueueEntry,
    pub now: i64,
    /// Whether the job must not borrow.
    pub within_nominal: bool,
    /// It must start before this.
    pub before: i64,
    /// From then on, another claim of the same job stands for it.
    pub until: i64,
}

/// Where and when a job fits.
#[derive(Clone, Debug)]
pub(super) struct Slot {
    pub start: i64,
    pub usage: QuotaUsage,
    pub nodes: Option<TasAssignment>,
    /// At its start, without the job.
    pub others: FutureUsage,
    /// The jobs that it would preempt then.
    pub victims: Vec<WorkloadId>,
}

/// What a job needs with one choice of flavors.
#[derive(Clone)]
struct Needs {
    usage: QuotaUsage,
    on_nodes: Vec<TasRequest>,
}

impl<'a> Search<'a> {
    /// `running` is only called if the job does not fit now.
    pub fn earliest<'r>(&self, running: impl FnOnce() -> &'r [Running<'r>]) -> Option<Slot> {
        let choices: Vec<_> = flavor_choices(&self.job.class.requests).iter().filter_map(|it| self.needs(it)).collect();
        if choices.is_empty() {
            return None;
        }
        if let Some(slot) = choices.iter().find_map(|needs| self.at_once(needs)) {
            return Some(slot);
        }
        let running = running();
        let with_victims = self.with_own_victims(running);
        let mut best: Option<Slot> = None;
        for (running, preempts) in [(running, false)].into_iter().chain(with_victims.as_deref().map(|it| (it, true))) {
            for needs in &choices {
                let before = best.as_ref().map_or(self.before, |best| best.start);
                best = self.around_maintenance(needs, running, preempts, before).or(best);
            }
        }
        best
    }

    /// `None` if it could not have these flavors even if nothing else ran.
    fn needs(&self, flavors: &[usize]) -> Option<Needs> {
        let (requests, quota) = (&self.job.class.requests, self.tree.quota());
        let usage = smallest_usage(requests, self.queue, flavors);
        let may_fit = usage.iter().all(|(index, amount)| {
            let node = quota.resource_node(*index);
            *amount <= if self.within_nominal { node.subtree_quota } else { node.potential_available }
        });
        let on_nodes = may_fit.then(|| requests.tas_requests(self.queue, requests.min_counts(), flavors))?;
        Some(Needs { usage, on_nodes })
    }

    fn others_claims(&self) -> impl Iterator<Item = &'a Claim> {
        self.claims.iter().filter(|claim| claim.job() != Some(self.job.order.id))
    }

    /// Without the nodes that other jobs have claimed, for any time before `end`.
    fn nodes(&self, mut snapshot: TasSnapshot<'a>, end: i64) -> TasSnapshot<'a> {
        for nodes in self.others_claims().filter(|it| it.start < end).filter_map(|claim| claim.nodes.as_ref()) {
            snapshot.assume(nodes);
        }
        snapshot
    }

    fn end(&self, start: i64) -> i64 {
        start.saturating_add(self.job.class.holds_for.max(1)).min(self.until)
    }

    fn at_once(&self, needs: &Needs) -> Option<Slot> {
        let quota = self.tree.quota();
        if self.now >= self.before || !quota.fits(&needs.usage) {
            return None;
        }
        let mut view = FutureUsage::as_now(quota);
        self.others_claims().filter(|claim| claim.covers(self.now)).for_each(|claim| view.add(quota, &claim.usage));
        let others = self.with_quota(needs, &view, self.now)?;
        let nodes = match &needs.on_nodes[..] {
            [] => None,
            requests => Some(self.nodes(self.topology.snapshot(), self.end(self.now)).find_assignment(requests)?),
        };
        Some(Slot { start: self.now, usage: needs.usage.clone(), nodes, others, victims: Vec::new() })
    }

    /// The usage to keep for a start at this time, if the job fits then and beside each claim that begins in its run.
    fn with_quota(&self, needs: &Needs, view: &FutureUsage, start: i64) -> Option<FutureUsage> {
        let (quota, end) = (self.tree.quota(), self.end(start));
        let fits = |view: &FutureUsage| view.of(quota).fits(&needs.usage);
        let later = || self.others_claims().filter(|claim| claim.start > start);
        if !fits(view)
            || (self.within_nominal && !view.of(quota).is_within_nominal(&needs.usage))
            || !later().all(|claim| claim.start >= end || fits(&claim.total))
        {
            return None;
        }
        // A job that was promised its start earlier moves up when others end early, and must not then take this place.
        let mut padded = view.clone();
        for claim in later().filter(|claim| self.within_nominal && claim.promise == Promise::WithinNominal) {
            let own =
                claim.usage.iter().map(|&(index, amount)| (index, amount.min(view.of(quota).unused(index, false))));
            padded.add(quota, &own.collect::<QuotaUsage>());
        }
        fits(&padded).then_some(padded)
    }

    fn may_be_victim(&self, policy: PreemptionPolicy, other: &AdmittedWorkload) -> bool {
        let (class, Reverse(priority)) = (&self.job.class, self.job.order.priority);
        let policy = if policy == PreemptionPolicy::LowerOrNewerEqualPriority {
            PreemptionPolicy::LowerPriority
        } else {
            policy
        };
        class.may_preempt
            && policy.allows(priority, other.preemption_order.priority)
            && !(other.evicted || other.unwritable || class.requests.replaces == Some(other.id))
    }

    /// When the minimum run time of a job is over.
    fn preemptible_from(&self, other: &AdmittedWorkload) -> i64 {
        let protected = self.workloads.get(other.id).filter(|_| other.protected).and_then(|workload| {
            let queue = self.tree.queues().iter().find(|queue| queue.node == other.node)?;
            lifecycle::protected_until(workload, Some(&queue.spec))
        });
        protected.map_or(self.now, |until| until.as_second().max(self.now))
    }

    /// With the jobs of its own queue that it may preempt ending as soon as it may. `None` if it can preempt nothing.
    fn with_own_victims<'r>(&self, running: &[Running<'r>]) -> Option<Vec<Running<'r>>> {
        let policy = &self.queue.spec.preemption;
        let is_victim = |it: &Running| {
            it.workload.node == self.queue.node && self.may_be_victim(policy.within_cluster_queue, it.workload)
        };
        let reclaims = policy.reclaim_within_cohort != PreemptionPolicy::Never && self.tree.queues().len() > 1;
        (reclaims || running.iter().any(is_victim)).then(|| {
            let ends =
                |it: &Running| if is_victim(it) { it.ends.min(self.preemptible_from(it.workload)) } else { it.ends };
            in_order(running.iter().map(|it| Running { ends: ends(it), workload: it.workload }).collect())
        })
    }

    /// Which nodes are closed to the job depends on its start, so each stretch of time has a sweep of its own.
    fn around_maintenance(&self, needs: &Needs, running: &[Running], preempts: bool, before: i64) -> Option<Slot> {
        if needs.on_nodes.is_empty() || self.bookings.is_empty() {
            return self.sweep(needs, running, preempts, self.now..before);
        }
        let closed_at = |start| self.bookings.closed_between(start, self.end(start));
        let (mut needs, mut from) = (needs.clone(), self.now);
        while from < before {
            let closed = closed_at(from);
            needs.on_nodes.iter_mut().for_each(|it| Arc::make_mut(&mut it.requirements).closed = closed.clone());
            let next = self.bookings.ends().filter(|end| *end > from).fold(before, i64::min);
            match self.sweep(&needs, running, preempts, from..next) {
                Some(slot) if closed_at(slot.start) == closed => return Some(slot),
                later => from = later.map_or(next, |slot| slot.start),
            }
        }
        None
    }

    fn sweep(&self, needs: &Needs, running: &[Running], preempts: bool, starts: Range<i64>) -> Option<Slot> {
        let quota = self.tree.quota();
        let changes = self.others_claims().flat_map(|claim| [(claim.start, true, claim), (claim.end, false, claim)]);
        let mut changes: Vec<_> = changes.filter(|(time, ..)| *time != ENDLESS).collect();
        changes.sort_by_key(|(time, begins, _)| Reverse((*time, *begins)));
        let mut view = FutureUsage::as_now(quota);
        let mut room = Room { search: self, needs, running, trial: None, removed: 0 };
        let (mut time, mut ended, mut reclaim_trials) = (starts.start, 0, 0);
        while time < starts.end {
            while let Some(next) = running.get(ended).filter(|next| next.ends <= time) {
                view.remove(quota, &next.workload.usage);
                ended += 1;
                // No more of the jobs without a limit than it takes, so that the others go on counting.
                if next.ends == UNKNOWN {
                    break;
                }
            }
            while let Some((_, begins, claim)) = changes.pop_if(|(due, ..)| *due <= time) {
                if begins { view.add(quota, &claim.usage) } else { view.remove(quota, &claim.usage) }
            }
            // Only a job that needs no borrowing can count on preemption.
            let may_start = if preempts { view.of(quota).is_within_nominal(&needs.usage) } else { time > self.now };
            if may_start {
                let mut slot = self.slot(needs, &view, time, || room.without(ended, &[]));
                if slot.is_none() && preempts && reclaim_trials < MAX_RECLAIM_TRIALS {
                    reclaim_trials += 1;
                    slot = self.by_reclaiming(&mut room, view.clone(), ended, time);
                }
                if let Some(mut slot) = slot {
                    if preempts {
                        self.add_own_victims(&mut slot, &running[..ended]);
                    }
                    return Some(slot);
                }
            }
            let next = running.get(ended).map(|next| next.ends).into_iter().chain(changes.last().map(|it| it.0)).min();
            // Terminating pods may be all that is in the way.
            time = if time == self.now { self.now + 1 } else { next? };
        }
        None
    }

    fn slot(
        &self,
        needs: &Needs,
        view: &FutureUsage,
        start: i64,
        room: impl FnOnce() -> Option<TasAssignment>,
    ) -> Option<Slot> {
        let others = self.with_quota(needs, view, start)?;
        let nodes = if needs.on_nodes.is_empty() { None } else { Some(room()?) };
        Some(Slot { start, usage: needs.usage.clone(), nodes, others, victims: Vec::new() })
    }

    /// Takes jobs from the queues that borrow at that time, in the order of preemption, until the job fits.
    fn by_reclaiming(&self, room: &mut Room, mut view: FutureUsage, ended: usize, time: i64) -> Option<Slot> {
        let (quota, needs, running) = (self.tree.quota(), room.needs, room.running);
        let policy = self.queue.spec.preemption.reclaim_within_cohort;
        let contested: Vec<_> =
            needs.usage.iter().map(|(index, _)| quota.resource_node(*index).flavor_resource).collect();
        let mut candidates: Vec<_> = (ended..running.len()).collect();
        candidates.retain(|position| {
            let other = running[*position].workload;
            other.node != self.queue.node && self.may_be_victim(policy, other) && self.preemptible_from(other) <= time
        });
        candidates.sort_by_key(|position| running[*position].workload.preemption_order);
        let mut taken = Vec::new();
        for position in candidates {
            let other = running[position].workload;
            let frees_borrowed = other.usage.iter().any(|(index, _)| {
                contested.contains(&quota.resource_node(*index).flavor_resource) && view.of(quota).is_borrowing(*index)
            });
            if frees_borrowed {
                view.remove(quota, &other.usage);
                taken.push(position);
                if let Some(slot) = self.slot(needs, &view, time, || room.without(ended, &taken)) {
                    return Some(Slot { victims: taken.iter().map(|it| running[*it].workload.id).collect(), ..slot });
                }
            }
        }
        None
    }

    /// Of the jobs that the sweep ended early, those that must go. The others go on counting.
    fn add_own_victims(&self, slot: &mut Slot, ended: &[Running]) {
        let quota = self.tree.quota();
        let cut_short = ended.iter().map(|it| it.workload).filter(|it| it.ends > slot.start && slot.start < UNKNOWN);
        let mut cut_short: Vec<_> = cut_short.collect();
        cut_short.sort_by_key(|other| Reverse(other.preemption_order));
        for other in cut_short {
            slot.others.add(quota, &other.usage);
            let view = slot.others.of(quota);
            if slot.nodes.is_some() || !view.fits(&slot.usage) || !view.is_within_nominal(&slot.usage) {
                slot.others.remove(quota, &other.usage);
                slot.victims.push(other.id);
            }
        }
    }
}

/// The nodes during a sweep. They are looked at only once quota suffices.
struct Room<'s, 'a> {
    search: &'s Search<'a>,
    needs: &'s Needs,
    running: &'s [Running<'s>],
    trial: Option<RemovalTrial<'s>>,
    /// How many of `running` the trial counts as gone.
    removed: usize,
}

impl Room<'_, '_> {
    /// Without the first so many running jobs, and without those at these positions.
    fn without(&mut self, ended: usize, victims: &[usize]) -> Option<TasAssignment> {
        let (search, needs, running) = (self.search, self.needs, self.running);
        let trial = self.trial.get_or_insert_with(|| {
            let snapshot = search.nodes(search.topology.snapshot().after_termination(), UNKNOWN);
            RemovalTrial::new(snapshot, &needs.on_nodes, running.iter().map(|it| it.workload.gang.as_deref()).collect())
        });
        (self.removed..ended).chain(victims.iter().copied()).for_each(|gang| trial.set_removed(gang, true));
        self.removed = ended;
        let found = trial.assignment();
        victims.iter().for_each(|gang| trial.set_removed(*gang, false));
        found
    }
}

pub(super) fn smallest_usage(requests: &QueueRequests, queue: &ClusterQueueState, flavors: &[usize]) -> QuotaUsage {
    let mut usage = QuotaUsage::new();
    for (request, flavor) in requests.groups.iter().zip(flavors) {
        for (index, amount) in request.usage(queue, *flavor, requests.min_counts()) {
            add_to(&mut usage, index, amount);
        }
    }
    usage.retain(|(_, amount)| !amount.is_zero());
    usage
}

/// In the queue's order of flavors.
pub(super) fn flavor_choices(requests: &QueueRequests) -> Vec<FlavorIndexes> {
    let mut choices = vec![FlavorIndexes::new()];
    for request in &requests.groups {
        let longer = choices.iter().flat_map(|chosen| {
            let shared = requests.shared_flavor(request, chosen);
            let flavors = request.allowed_flavors().filter(move |flavor| shared.is_none_or(|shared| shared == *flavor));
            flavors.map(move |flavor| chosen.iter().copied().chain([flavor]).collect::<FlavorIndexes>())
        });
        choices = longer.take(MAX_FLAVOR_COMBINATIONS).collect();
    }
    choices
}
