//! Chooses a flavor for each pod set and resource group, and a smaller size if the whole Workload does not fit.
//! Follows Kueue's `pkg/scheduler/flavorassigner`.

use std::sync::Arc;

use smallvec::SmallVec;

use super::preemption::{PreemptionContext, QuotaRequest, Victim};
use crate::model::{Amount, Name};
use crate::queueing::WorkloadId;
use crate::queueing::cache::{
    AdmittedWorkload, FlavorResourceIndex, QuotaIndex, QuotaSnapshot, QuotaUsage, QuotaView, add_to, amount_in,
};
use crate::queueing::queue::starvation_guard::GuardedFlavor;
use crate::queueing::tas::TopologyFitCheck;
use crate::queueing::workload::{GroupRequest, PodSetCounts, QueueRequests};
use crate::topology::{TasAssignment, TasCache, TasRequest};

/// For each [`GroupRequest`] of a Workload: the position of a flavor in its resource group.
pub type FlavorIndexes = SmallVec<[usize; 2]>;

/// The flavors and resources that need preemption.
type Contested = SmallVec<[FlavorResourceIndex; 2]>;

/// Where the next attempt starts, after one that stopped at an early flavor and came to nothing.
#[derive(Clone, Debug)]
pub struct LastAssignment {
    pub id: WorkloadId,
    pub resume_from: FlavorIndexes,
    pub attempts: usize,
}

/// From worst to best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum AssignmentMode {
    NoFit,
    /// Preemption could free enough, but the policies allow no victims that would.
    NoVictims,
    /// Needs victims in its own queue.
    Preempt,
    /// Needs victims in other queues only.
    Reclaim,
    #[default]
    Fit,
}

#[derive(Clone, Copy, Debug, Default)]
struct GranularMode {
    mode: AssignmentMode,
    /// See [`QuotaView::borrow_height`].
    height: u32,
}

#[derive(Debug, Default)]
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
    /// All zeros unless some search stopped before the last flavor.
    pub resume_from: FlavorIndexes,
}

impl<'a> Assignment<'a> {
    /// Such a head reserves its capacity, and evicts no victim until it can evict all.
    pub fn awaits_min_run_time(&self) -> bool {
        self.victim_workloads().any(|victim| victim.protected && !victim.evicted)
    }

    pub fn victim_workloads(&self) -> impl Iterator<Item = &'a AdmittedWorkload> {
        self.victims.iter().map(|victim| victim.workload)
    }
}

/// A rated flavor for one [`GroupRequest`].
#[derive(Default)]
struct FlavorCandidate<'a> {
    flavor: usize,
    /// That of its worst resource.
    mode: GranularMode,
    /// The greatest of any resource.
    height: u32,
    contested: Contested,
    /// The victims for the last contested resource.
    victims: Vec<Victim<'a>>,
}

pub struct FlavorAssigner<'a, 'b> {
    pub quota: QuotaSnapshot<'b>,
    pub topology: &'b TasCache,
    /// The room that is kept for reserved starts.
    pub claimed_nodes: &'b [Arc<TasAssignment>],
    pub preemption: PreemptionContext<'a, 'b>,
    pub requests: &'b QueueRequests,
    pub start_from: &'b [usize],
    pub guarded: Vec<GuardedFlavor>,
}

impl<'a> FlavorAssigner<'a, '_> {
    /// The full size if it fits or finds victims; else the largest smaller size that does; else the failure.
    pub fn assign(&mut self) -> Assignment<'a> {
        let mut best = self.assign_flavors(self.requests.counts_without(0));
        if best.mode >= AssignmentMode::Preempt {
            return best;
        }
        let (mut fewest, mut most) = (1, self.requests.spare_pods());
        while fewest <= most {
            let dropped = fewest.midpoint(most);
            let assignment = self.assign_flavors(self.requests.counts_without(dropped));
            if assignment.mode >= AssignmentMode::Preempt {
                best = assignment;
                most = dropped - 1;
            } else {
                fewest = dropped + 1;
            }
        }
        best
    }

    /// Flavors are rated by quota alone. If the best has no victims that make room on its nodes, another may have.
    fn assign_flavors(&mut self, counts: PodSetCounts) -> Assignment<'a> {
        let mut without_room = Vec::new();
        let first = self.assign_flavors_except(counts, &mut without_room);
        // A search that stopped early goes on in the next cycle.
        let mut tried = if first.resume_from.iter().all(|from| *from == 0) { 0 } else { without_room.len() };
        while tried < without_room.len() {
            tried = without_room.len();
            let other = self.assign_flavors_except(first.counts.clone(), &mut without_room);
            if other.mode >= AssignmentMode::Preempt {
                return other;
            }
        }
        first
    }

    /// Adds to `without_room` a flavor whose nodes turn out to have none.
    fn assign_flavors_except(&mut self, counts: PodSetCounts, without_room: &mut Vec<Name>) -> Assignment<'a> {
        let mut assignment = Assignment { counts, ..Assignment::default() };
        let mut contested = Contested::new();
        for (position, request) in self.requests.groups.iter().enumerate() {
            let start = self.start_from.get(position).copied().filter(|_| without_room.is_empty()).unwrap_or(0);
            let Some((candidate, next)) = self.find_flavor(request, start, &assignment, without_room) else {
                // Another flavor for an earlier pod set may leave quota for this one.
                assignment.resume_from.truncate(self.requests.groups.partition_point(|other| other.set < request.set));
                assignment.mode = AssignmentMode::NoFit;
                return assignment;
            };
            for (index, amount) in request.usage(self.preemption.queue, candidate.flavor, &assignment.counts) {
                add_to(&mut assignment.usage, index, amount);
            }
            assignment.flavors.push(candidate.flavor);
            assignment.resume_from.push(next);
            assignment.height = assignment.height.max(candidate.height);
            contested.extend(candidate.contested);
            assignment.victims = candidate.victims;
        }
        let tas_requests = self.requests.tas_requests(self.preemption.queue, &assignment.counts, &assignment.flavors);
        if let Some(largest) = tas_requests.iter().max_by_key(|request| request.count) {
            let flavor = largest.topology.flavor.clone();
            self.assign_topology(&mut assignment, contested, tas_requests);
            if assignment.mode < AssignmentMode::Preempt && !without_room.contains(&flavor) {
                without_room.push(flavor);
            }
        } else if !contested.is_empty() {
            // For a single amount, the rating has found the victims already.
            if assignment.usage.len() > 1 || self.requests.groups.len() > 1 {
                let request = QuotaRequest { contested: &contested, usage: &assignment.usage };
                assignment.victims = self.preemption.victims(&mut self.quota, request);
            }
            assignment.mode =
                if assignment.victims.is_empty() { AssignmentMode::NoVictims } else { AssignmentMode::Preempt };
        }
        assignment
    }

    /// The nodes come after the flavors. Preemption may free capacity on them, as it frees quota.
    fn assign_topology(
        &mut self,
        assignment: &mut Assignment<'a>,
        mut contested: Contested,
        requests: Vec<TasRequest>,
    ) {
        let PreemptionContext { tree, queue, queues, order, .. } = self.preemption;
        let has_quota = contested.is_empty();
        assignment.victims.clear();
        let mut snapshot = self.topology.snapshot();
        self.claimed_nodes.iter().for_each(|claimed| snapshot.assume(claimed));
        if has_quota && let Some(found) = snapshot.find_assignment(&requests) {
            assignment.topology = Some((requests, found));
            return;
        }
        let mut check = TopologyFitCheck { snapshot: snapshot.after_termination(), requests: &requests };
        let found = match check.snapshot.find_assignment(&requests) {
            // Nothing is preempted for capacity that terminating pods will free, and only their preemptor reserves it.
            Some(found) if has_quota => queues.loop_guard.has_preempted(order.id).then_some(found),
            None if !self.topology.fits_when_empty(&requests) => return assignment.mode = AssignmentMode::NoFit,
            found => {
                for &(index, _) in &assignment.usage {
                    if found.is_none() && queue.tas_flavors.has_topology(&tree.quota().flavor_resource_of(index).flavor)
                    {
                        contested.push(tree.quota().resource_node(index).flavor_resource);
                    }
                }
                let request = QuotaRequest { contested: &contested, usage: &assignment.usage };
                assignment.victims = self.preemption.victims_by_domain(&mut self.quota, request, &check);
                if assignment.victims.is_empty() {
                    None
                } else {
                    check.assignment_without(assignment.victim_workloads())
                }
            }
        };
        assignment.mode = if found.is_some() { AssignmentMode::Preempt } else { AssignmentMode::NoVictims };
        assignment.topology = found.map(|found| (requests, found));
    }

    /// The flavor at which the queue's fungibility stops, else the best; and where a later search would go on.
    fn find_flavor(
        &mut self,
        request: &GroupRequest,
        start: usize,
        so_far: &Assignment,
        without_room: &[Name],
    ) -> Option<(FlavorCandidate<'a>, usize)> {
        let spec = &*self.preemption.queue.spec;
        let fungibility = spec.fungibility;
        let shared = self.requests.shared_flavor(request, &so_far.flavors);
        let is_due = |flavor: &usize| {
            shared.map_or(*flavor >= start, |shared| *flavor == shared)
                && !without_room.iter().any(|name| name == spec.flavor_name(request.flavor(*flavor)))
        };
        let mut best: Option<FlavorCandidate> = None;
        for flavor in request.allowed_flavors().filter(is_due) {
            let Some(candidate) = self.rate_flavor(request, flavor, so_far) else { continue };
            let GranularMode { mode, height } = candidate.mode;
            let tries_next = mode == AssignmentMode::NoVictims
                || (mode != AssignmentMode::Fit && fungibility.search_past_preemption)
                || (height > 0 && fungibility.search_past_borrowing);
            if !tries_next {
                return Some((candidate, (flavor + 1) % request.allowed.len()));
            }
            if best.as_ref().is_none_or(|best| self.is_better(candidate.mode, best.mode)) {
                best = Some(candidate);
            }
        }
        best.map(|best| (best, 0))
    }

    fn rate_flavor(
        &mut self,
        request: &GroupRequest,
        flavor: usize,
        so_far: &Assignment,
    ) -> Option<FlavorCandidate<'a>> {
        let PreemptionContext { queue, strategies, .. } = self.preemption;
        if self.guarded.iter().any(|guarded| guarded.flavor == request.flavor(flavor)) {
            return None;
        }
        let usage = request.usage(queue, flavor, &so_far.counts);
        let usage: QuotaUsage =
            usage.map(|(index, amount)| (index, amount + amount_in(&so_far.usage, index))).collect();
        let to_borrow = queue.spec.preemption.preempts_to_borrow(!strategies.is_empty());
        if !usage.iter().all(|(index, amount)| self.quota.may_fit_with_preemption(*index, *amount, to_borrow)) {
            return None;
        }
        let mut candidate = FlavorCandidate { flavor, ..FlavorCandidate::default() };
        for (index, amount) in usage {
            let mode = self.rate_resource(index, amount, &mut candidate);
            candidate.height = candidate.height.max(mode.height);
            if self.is_better(candidate.mode, mode) {
                candidate.mode = mode;
            }
        }
        Some(candidate)
    }

    fn rate_resource(
        &mut self,
        index: QuotaIndex,
        amount: Amount,
        candidate: &mut FlavorCandidate<'a>,
    ) -> GranularMode {
        if amount <= self.quota.available(index) {
            return GranularMode { mode: AssignmentMode::Fit, height: self.quota.borrow_height(index, amount) };
        }
        let contested = self.quota.tree().resource_node(index).flavor_resource;
        let request = QuotaRequest { contested: &[contested], usage: &[(index, amount)] };
        candidate.contested.push(contested);
        candidate.victims = self.preemption.victims(&mut self.quota, request);
        let mut without_victims = self.quota.trial();
        for victim in &candidate.victims {
            without_victims.remove_usage(&victim.workload.usage);
        }
        let mode = match candidate.victims.iter().any(|victim| victim.workload.node == self.preemption.queue.node) {
            true => AssignmentMode::Preempt,
            false if candidate.victims.is_empty() => AssignmentMode::NoVictims,
            false => AssignmentMode::Reclaim,
        };
        GranularMode { mode, height: without_victims.borrow_height(index, amount) }
    }

    fn is_better(&self, this: GranularMode, that: GranularMode) -> bool {
        let viable = (this.mode > AssignmentMode::NoVictims).cmp(&(that.mode > AssignmentMode::NoVictims));
        let (by_mode, by_height) = (this.mode.cmp(&that.mode), that.height.cmp(&this.height));
        let prefers_preemption = self.preemption.queue.spec.fungibility.prefer_preemption;
        viable.then(if prefers_preemption { by_height.then(by_mode) } else { by_mode.then(by_height) }).is_gt()
    }
}
