//! Chooses a flavor for each part of a Workload, and a smaller size if the whole does not fit.

use smallvec::SmallVec;

use super::preemption::{PreemptionContext, Victim};
use crate::model::Amount;
use crate::queueing::WorkloadId;
use crate::queueing::cache::quota::{FlavorResourceIndex, QuotaIndex, QuotaUsage, add_to, amount_in};
use crate::queueing::queue::starvation_guard::GuardedFlavor;
use crate::queueing::tas::requests::TopologyFitCheck;
use crate::queueing::workload::queue_requests::{GroupRequest, PodSetCounts, QueueRequests};
use crate::topology::{TasAssignment, TasCache, TasRequest};

/// By part of the ask: the position of a flavor in its resource group.
pub type FlavorIndexes = SmallVec<[usize; 2]>;

/// Where the next attempt starts, after one that stopped at an early flavor and came to nothing.
#[derive(Clone, Debug)]
pub struct LastAssignment {
    pub id: WorkloadId,
    pub from: FlavorIndexes,
    pub attempts: usize,
}

/// From worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AssignmentMode {
    NoFit,
    /// Preemption could make room, but there is nobody whom the policies allow to evict.
    NoVictims,
    /// Needs victims in its own queue.
    Preempt,
    /// Needs victims in other queues only.
    Reclaim,
    Fit,
}

#[derive(Clone, Copy, Debug)]
struct GranularMode {
    mode: AssignmentMode,
    height: u32,
}

#[derive(Debug)]
pub struct Assignment<'a> {
    /// `NoFit`, `NoVictims`, `Preempt` or `Fit`.
    pub mode: AssignmentMode,
    pub counts: PodSetCounts,
    pub flavors: FlavorIndexes,
    pub usage: QuotaUsage,
    pub height: u32,
    pub victims: Vec<Victim<'a>>,
    /// What it needs of the nodes, and where that is once its victims have gone.
    pub topology: Option<(Vec<TasRequest>, TasAssignment)>,
    /// All zeros unless some scan stopped before the last flavor.
    pub resume_from: FlavorIndexes,
}

impl Assignment<'_> {
    /// It holds its room, and evicts nobody until it can evict all.
    pub fn awaits_min_run_time(&self) -> bool {
        self.victims.iter().any(|victim| victim.workload.protected && !victim.workload.evicted)
    }
}

/// A rated flavor for one part.
struct FlavorCandidate<'a> {
    flavor: usize,
    mode: GranularMode,
    height: u32,
    contested: SmallVec<[FlavorResourceIndex; 2]>,
    /// Those of the last contested resource.
    victims: Vec<Victim<'a>>,
}

pub struct FlavorAssigner<'a, 'b> {
    pub topology: &'b TasCache,
    /// Whether it has evicted others and has yet to get their room.
    pub has_preempted: bool,
    pub preemption: PreemptionContext<'a, 'b>,
    pub requests: &'b QueueRequests,
    pub start_from: &'b [usize],
    pub guarded: &'b [(WorkloadId, GuardedFlavor)],
}

impl<'a> FlavorAssigner<'a, '_> {
    /// The full size if it fits or finds victims; else the largest smaller size that does; else the failure.
    pub fn assign(&mut self) -> Assignment<'a> {
        let mut best = self.attempt(self.requests.counts_without(0));
        if best.mode >= AssignmentMode::Preempt {
            return best;
        }
        let (mut fewest, mut most) = (1, self.requests.spare_pods());
        while fewest <= most {
            let dropped = fewest.midpoint(most);
            let assignment = self.attempt(self.requests.counts_without(dropped));
            if assignment.mode >= AssignmentMode::Preempt {
                (best, most) = (assignment, dropped - 1);
            } else {
                fewest = dropped + 1;
            }
        }
        best
    }

    fn attempt(&mut self, counts: PodSetCounts) -> Assignment<'a> {
        let (flavors, usage, resume_from) = Default::default();
        let mut assignment = Assignment {
            mode: AssignmentMode::Fit,
            counts,
            flavors,
            usage,
            height: 0,
            victims: vec![],
            topology: None,
            resume_from,
        };
        let mut contested = SmallVec::<[FlavorResourceIndex; 2]>::new();
        for (index, part) in self.requests.groups.iter().enumerate() {
            let (offer, next) = self.scan(part, self.start_from.get(index).copied().unwrap_or(0), &assignment);
            let Some(offer) = offer else {
                // Another flavor for an earlier pod set may leave room for this one.
                assignment.resume_from.truncate(self.requests.groups.partition_point(|earlier| earlier.set < part.set));
                assignment.mode = AssignmentMode::NoFit;
                return assignment;
            };
            for (cell, amount) in part.usage(self.preemption.queue, offer.flavor, &assignment.counts) {
                add_to(&mut assignment.usage, cell, amount);
            }
            assignment.flavors.push(offer.flavor);
            assignment.resume_from.push(next);
            assignment.height = assignment.height.max(offer.height);
            contested.extend(offer.contested);
            assignment.victims = offer.victims;
        }
        let needs = self.requests.tas_requests(self.preemption.queue, &assignment.counts, &assignment.flavors);
        if !needs.is_empty() {
            self.find_room(&mut assignment, contested, needs);
        } else if !contested.is_empty() {
            // For a single amount, the rating has asked the same question already.
            if assignment.usage.len() > 1 || self.requests.groups.len() > 1 {
                assignment.victims = self.preemption.victims(&contested, &assignment.usage, None);
            }
            assignment.mode =
                if assignment.victims.is_empty() { AssignmentMode::NoVictims } else { AssignmentMode::Preempt };
        }
        assignment
    }

    /// The nodes come after the flavors. Where they lack room, preemption may make it, as it does quota.
    fn find_room(
        &mut self,
        assignment: &mut Assignment<'a>,
        mut contested: SmallVec<[FlavorResourceIndex; 2]>,
        needs: Vec<TasRequest>,
    ) {
        let has_quota = contested.is_empty();
        assignment.victims.clear();
        if let Some(plan) = has_quota.then(|| self.topology.snapshot().find_assignment(&needs)).flatten() {
            assignment.topology = Some((needs, plan));
            return;
        }
        let mut test = TopologyFitCheck { snapshot: self.topology.snapshot().after_termination(), requests: needs };
        let plan = match test.snapshot.find_assignment(&test.requests) {
            // Nobody is evicted for room that is on its way, and only who has made that room holds it.
            Some(plan) if has_quota => self.has_preempted.then_some(plan),
            None if !self.topology.fits_when_empty(&test.requests) => return assignment.mode = AssignmentMode::NoFit,
            plan => {
                let quota = &*self.preemption.quota;
                let cells =
                    assignment.usage.iter().map(|(index, _)| quota.resource_node(*index)).filter(|_| plan.is_none());
                let sited = cells.filter(|index| {
                    self.preemption.queue.tas_flavors.has_topology(&quota.flavor_resource_of(index).flavor)
                });
                contested.extend(sited.map(|index| index.flavor_resource));
                assignment.victims = self.preemption.victims(&contested, &assignment.usage, Some(&mut test));
                let victims = assignment.victims.iter().map(|victim| victim.workload);
                (!assignment.victims.is_empty()).then(|| test.assignment_without(victims)).flatten()
            }
        };
        assignment.mode = if plan.is_some() { AssignmentMode::Preempt } else { AssignmentMode::NoVictims };
        assignment.topology = plan.map(|plan| (test.requests, plan));
    }

    /// The flavor at which the queue's fungibility stops, else the best; and where a later scan would go on.
    fn scan(&mut self, part: &GroupRequest, start: usize, so_far: &Assignment) -> (Option<FlavorCandidate<'a>>, usize) {
        let policy = self.preemption.queue.spec.fungibility;
        let mut best: Option<FlavorCandidate> = None;
        let shared = self.requests.shared_flavor(part, &so_far.flavors);
        for flavor in
            part.allowed_flavors().filter(|flavor| shared.map_or(*flavor >= start, |shared| *flavor == shared))
        {
            let Some(offer) = self.rate_flavor(part, flavor, so_far) else { continue };
            let GranularMode { mode, height } = offer.mode;
            let goes_on = mode == AssignmentMode::NoVictims
                || (mode != AssignmentMode::Fit && policy.search_past_preemption)
                || (height > 0 && policy.search_past_borrowing);
            if !goes_on {
                return (Some(offer), (flavor + 1) % part.allowed.len());
            }
            if best.as_ref().is_none_or(|best| self.is_better(offer.mode, best.mode)) {
                best = Some(offer);
            }
        }
        (best, 0)
    }

    /// A flavor is as good as its worst resource.
    fn rate_flavor(&mut self, part: &GroupRequest, flavor: usize, so_far: &Assignment) -> Option<FlavorCandidate<'a>> {
        if self.guarded.iter().any(|(_, held)| *held == (part.group, flavor)) {
            return None;
        }
        let wanted = part.usage(self.preemption.queue, flavor, &so_far.counts);
        let wanted: QuotaUsage =
            wanted.map(|(index, amount)| (index, amount + amount_in(&so_far.usage, index))).collect();
        let to_borrow = self.preemption.queue.spec.preemption.evicts_to_borrow(!self.preemption.strategies.is_empty());
        if !wanted
            .iter()
            .all(|(index, amount)| self.preemption.quota.may_fit_with_preemption(*index, *amount, to_borrow))
        {
            return None;
        }
        let mut offer = FlavorCandidate {
            flavor,
            mode: GranularMode { mode: AssignmentMode::Fit, height: 0 },
            height: 0,
            contested: SmallVec::new(),
            victims: vec![],
        };
        for (index, amount) in wanted {
            let rating = self.rate(index, amount, &mut offer.victims);
            offer.height = offer.height.max(rating.height);
            offer.contested.extend(
                (rating.mode != AssignmentMode::Fit)
                    .then(|| self.preemption.quota.resource_node(index).flavor_resource),
            );
            if self.is_better(offer.mode, rating) {
                offer.mode = rating;
            }
        }
        Some(offer)
    }

    fn rate(&mut self, index: QuotaIndex, amount: Amount, victims: &mut Vec<Victim<'a>>) -> GranularMode {
        if amount <= self.preemption.quota.available(index) {
            return GranularMode {
                mode: AssignmentMode::Fit,
                height: self.preemption.quota.borrow_height(index, amount),
            };
        }
        *victims = self.preemption.victims(
            &[self.preemption.quota.resource_node(index).flavor_resource],
            &[(index, amount)],
            None,
        );
        let quota = &mut *self.preemption.quota;
        victims.iter().for_each(|victim| quota.remove_usage(&victim.workload.usage));
        let height = quota.borrow_height(index, amount);
        victims.iter().for_each(|victim| quota.add_usage(&victim.workload.usage));
        let mode = match victims.iter().any(|victim| victim.workload.node == self.preemption.queue.node) {
            true => AssignmentMode::Preempt,
            false if victims.is_empty() => AssignmentMode::NoVictims,
            false => AssignmentMode::Reclaim,
        };
        GranularMode { mode, height }
    }

    fn is_better(&self, this: GranularMode, that: GranularMode) -> bool {
        let viable = (this.mode > AssignmentMode::NoVictims).cmp(&(that.mode > AssignmentMode::NoVictims));
        let (by_mode, by_height) = (this.mode.cmp(&that.mode), that.height.cmp(&this.height));
        let prefers_preemption = self.preemption.queue.spec.fungibility.prefer_preemption;
        viable.then(if prefers_preemption { by_height.then(by_mode) } else { by_mode.then(by_height) }).is_gt()
    }
}
