//! Finds the Workloads that have to go so that another fits. Follows Kueue's `pkg/scheduler/preemption`.

mod by_domain;
mod classical;
mod fair_sharing;
mod loop_guard;
mod minimal_set;
mod share_bound;

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub use loop_guard::PreemptionLoopGuard;
pub use share_bound::{Rivals, may_preempt_by_share};

use self::by_domain::Policy;
use crate::api::config::PreemptionStrategy;
use crate::api::kueue::reason;
use crate::model::Amount;
use crate::queueing::WorkloadId;
use crate::queueing::cache::{
    AdmittedWorkload, ClusterQueueState, CohortTree, FlavorResourceIndex, PreemptionOrder, PreemptionPolicy,
    QuotaIndex, QuotaSnapshot, QuotaView,
};
use crate::queueing::queue::{CohortQueues, QueueOrder};
use crate::queueing::tas::TopologyFitCheck;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreemptionReason {
    InClusterQueue,
    Reclamation,
    FairSharing,
    ReclaimWhileBorrowing,
}

impl PreemptionReason {
    /// The reason of the Preempted condition.
    pub fn code(self) -> &'static str {
        match self {
            Self::InClusterQueue => reason::IN_CLUSTER_QUEUE,
            Self::Reclamation => reason::IN_COHORT_RECLAMATION,
            Self::FairSharing => reason::IN_COHORT_FAIR_SHARING,
            Self::ReclaimWhileBorrowing => reason::IN_COHORT_RECLAIM_WHILE_BORROWING,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Victim<'a> {
    pub workload: &'a AdmittedWorkload,
    pub reason: PreemptionReason,
}

/// One pending Workload, the preemptor, against the admitted Workloads of its tree.
pub struct PreemptionContext<'a, 'b> {
    pub tree: &'a CohortTree,
    pub queue: &'a ClusterQueueState,
    pub queues: &'b CohortQueues,
    pub order: QueueOrder,
    /// The preemptor's own earlier slice.
    pub replaces: Option<WorkloadId>,
    /// Empty without fair sharing.
    pub strategies: &'b [PreemptionStrategy],
    /// Whether Workloads that have not had their minimum run time count, as victims to wait for.
    pub ignore_min_run_time: bool,
}

#[derive(Clone, Copy)]
pub struct QuotaRequest<'r> {
    pub usage: &'r [(QuotaIndex, Amount)],
    /// The flavors and resources that need preemption.
    pub contested: &'r [FlavorResourceIndex],
}

/// Searches by domain among candidates in Kueue's order, under one policy.
type DomainSearch<'r, 'a> = &'r dyn Fn(&dyn Policy, &mut QuotaSnapshot, Vec<Victim<'a>>) -> Option<Vec<Victim<'a>>>;

/// An admitted Workload that the policies allow to preempt.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    workload: &'a AdmittedWorkload,
    /// Its own, or under admission fair sharing that of another candidate of its queue.
    place: PreemptionOrder,
}

impl Candidate<'_> {
    fn order(&self) -> PreemptionOrder {
        self.place
    }
}

impl<'a> PreemptionContext<'a, '_> {
    /// Victims without which the request fits, none of them needless. Empty if there are no such victims.
    pub fn victims(&self, quota: &mut QuotaSnapshot, request: QuotaRequest) -> Vec<Victim<'a>> {
        let candidates = self.candidates(quota, request, self.queues.takes_shortcuts());
        match self.strategies {
            _ if candidates.is_empty() => Vec::new(),
            [] => classical::victims(self, quota, request, candidates).unwrap_or_default(),
            _ => fair_sharing::victims(self, quota.trial(), request, candidates).unwrap_or_default(),
        }
    }

    /// As [`Self::victims`], for a request that has to fit on the nodes too.
    pub fn victims_by_domain(
        &self,
        quota: &mut QuotaSnapshot,
        request: QuotaRequest,
        topology: &TopologyFitCheck,
    ) -> Vec<Victim<'a>> {
        let stopping = self.stopping_victims();
        // The reason of a victim that is evicted already is never read.
        let stopping_victims =
            || stopping.values().map(|workload| Victim { workload, reason: PreemptionReason::Reclamation });
        if !stopping.is_empty() {
            let mut afterwards = quota.trial();
            stopping.values().for_each(|victim| afterwards.remove_usage(&victim.usage));
            if afterwards.fits(request.usage)
                && topology.clone().assignment_without(stopping.values().copied()).is_some()
            {
                return stopping_victims().collect();
            }
        }
        let mut candidates = self.candidates(quota, request, false);
        candidates.retain(|candidate| !stopping.contains_key(&candidate.workload.id));
        let all = candidates.iter().map(|candidate| candidate.workload).chain(stopping.values().copied());
        // With an affinity to other pods, it may fit only while some candidates stay.
        let may_fit = || by_domain::has_rules(topology) || topology.clone().assignment_without(all.clone()).is_some();
        if all.clone().next().is_none() || !may_fit() {
            return Vec::new();
        }
        let search = |policy: &dyn Policy, quota: &mut QuotaSnapshot, candidates: Vec<Victim<'a>>| {
            by_domain::victims(policy, &stopping_victims().chain(candidates).collect::<Vec<_>>(), quota, topology)
        };
        match self.strategies {
            [] => classical::victims_by_domain(self, quota, request, candidates, &search).unwrap_or_default(),
            _ => fair_sharing::victims_by_domain(self, quota, request, candidates, &search).unwrap_or_default(),
        }
    }

    /// The preemptor's earlier victims that still hold quota. Their queue may have ceased to borrow when the first of
    /// them stopped, and others must not go in their place.
    fn stopping_victims(&self) -> BTreeMap<WorkloadId, &'a AdmittedWorkload> {
        let guard = &self.queues.loop_guard;
        if !guard.awaits_victims(self.order.id) {
            return BTreeMap::new();
        }
        let admitted = self.tree.queues().iter().flat_map(|queue| queue.admitted.values());
        let stopping = admitted.filter(|other| other.evicted && guard.preemptor_of(other.id) == Some(self.order.id));
        stopping.map(|victim| (victim.id, victim)).collect()
    }

    /// With `by_share`, fair sharing leaves out the queues beside ours whose share is too low to lose anything.
    fn candidates(&self, quota: &mut QuotaSnapshot, request: QuotaRequest, by_share: bool) -> Vec<Candidate<'a>> {
        let policy = &self.queue.spec.preemption;
        let mut candidates = Vec::new();
        self.add_candidates(self.queue, policy.within_cluster_queue, request, &mut candidates);
        // False only if no Workload of another queue could be a victim, which saves looking at them all.
        let reaches_other_queues = match self.strategies {
            _ if policy.reclaim_within_cohort == PreemptionPolicy::Never => false,
            [] => classical::reaches_other_queues(self.queue, quota, request, !candidates.is_empty()),
            _ => fair_sharing::reaches_other_queues(self.queue.node, quota.trial(), request, &candidates),
        };
        if reaches_other_queues {
            let (tree, node) = (self.tree.quota(), self.queue.node);
            let lowest_share = (by_share && !self.strategies.is_empty())
                .then(|| fair_sharing::lowest_share_to_preempt(node, quota.trial(), request, &candidates))
                .flatten();
            let is_safe = |other| {
                tree.node(other).parent == tree.node(node).parent
                    && lowest_share.is_some_and(|lowest| quota.dominant_resource_share(other) < lowest)
            };
            for other in self.tree.queues().iter().filter(|other| other.node != node) {
                if other.inactive.is_none() && quota.borrows_in(other.node, request.contested) && !is_safe(other.node) {
                    self.add_candidates(other, policy.reclaim_within_cohort, request, &mut candidates);
                }
            }
        }
        candidates
    }

    /// Past usage comes before priority, but only within one queue. So its candidates trade places among themselves.
    fn add_candidates(
        &self,
        queue: &'a ClusterQueueState,
        policy: PreemptionPolicy,
        request: QuotaRequest,
        all: &mut Vec<Candidate<'a>>,
    ) {
        let (allowed, first) = (self.allowed_in(queue, policy, request), all.len());
        all.extend(allowed.map(|workload| Candidate { workload, place: workload.preemption_order }));
        let candidates = &mut all[first..];
        if queue.spec.admission_fair_sharing {
            let places: Vec<_> = candidates.iter().map(Candidate::order).collect();
            let pending = self.queues.pending(queue.index);
            candidates.sort_by_key(|candidate| Reverse(pending.score(&candidate.workload.sub_queue)));
            for (candidate, place) in candidates.iter_mut().zip(places) {
                candidate.place = place;
            }
        }
    }

    fn allowed_in(
        &self,
        queue: &'a ClusterQueueState,
        policy: PreemptionPolicy,
        request: QuotaRequest,
    ) -> impl Iterator<Item = &'a AdmittedWorkload> {
        let QueueOrder { priority: Reverse(priority), queued_at, id } = self.order;
        let is_contested =
            move |index| request.contested.contains(&self.tree.quota().resource_node(index).flavor_resource);
        let admitted = queue.admitted.values();
        let by_priority = admitted.take_while(move |other| policy.allows(priority, other.preemption_order.priority));
        by_priority.filter(move |other| {
            let spared_as_older = policy == PreemptionPolicy::LowerOrNewerEqualPriority
                && other.preemption_order.priority == priority
                && other.queued_at <= queued_at;
            let immune = other.unwritable
                || self.replaces == Some(other.id)
                || (other.protected && !self.ignore_min_run_time)
                || self.queues.loop_guard.is_exhausted(id, other.id);
            other.usage.iter().any(|(index, _)| is_contested(*index)) && !spared_as_older && (other.evicted || !immune)
        })
    }
}

/// Keeps only the victims that are needed. `quota` is without the usage of all of them.
fn minimize<'a>(
    mut victims: Vec<Victim<'a>>,
    mut quota: QuotaSnapshot,
    fits: impl Fn(&QuotaSnapshot) -> bool,
) -> Vec<Victim<'a>> {
    for index in (0..victims.len().saturating_sub(1)).rev() {
        let mut with_victim = quota.trial();
        with_victim.add_usage(&victims[index].workload.usage);
        if fits(&with_victim) {
            drop(with_victim);
            quota.add_usage(&victims.swap_remove(index).workload.usage);
        }
    }
    victims
}
