//! Finds the Workloads that have to go so that another fits. Follows Kueue's `pkg/scheduler/preemption`.

mod classical;
mod fair_sharing;
mod loop_guard;

use std::cmp::Reverse;

pub use loop_guard::PreemptionLoopGuard;

use crate::api::config::PreemptionStrategy;
use crate::api::kueue::reason;
use crate::model::Amount;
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

/// Whether the nodes have capacity for the preemptor without these victims.
type FitsTopology<'r> = &'r mut dyn FnMut(&[Victim]) -> bool;

/// An admitted Workload that the policies allow to preempt.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    workload: &'a AdmittedWorkload,
    /// The past usage of its LocalQueue, which counts inside the preemptor's own queue.
    score: u64,
}

impl Candidate<'_> {
    fn order(&self) -> (Reverse<u64>, PreemptionOrder) {
        (Reverse(self.score), self.workload.preemption_order)
    }
}

impl<'a> PreemptionContext<'a, '_> {
    /// Victims without which the request fits, none of them needless. Empty if there are no such victims.
    pub fn victims(
        &self,
        quota: &mut QuotaSnapshot,
        request: QuotaRequest,
        mut topology: Option<&mut TopologyFitCheck>,
    ) -> Vec<Victim<'a>> {
        let candidates = self.candidates(quota, request);
        let all = candidates.iter().map(|candidate| candidate.workload);
        if candidates.is_empty() || topology.as_mut().is_some_and(|check| check.assignment_without(all).is_none()) {
            return Vec::new();
        }
        let fits_topology: FitsTopology = &mut |victims| {
            let victims = victims.iter().map(|victim| victim.workload);
            topology.as_mut().is_none_or(|check| check.assignment_without(victims).is_some())
        };
        match self.strategies {
            [] => classical::victims(self, quota, request, candidates, fits_topology).unwrap_or_default(),
            _ => fair_sharing::victims(self, quota.trial(), request, candidates, fits_topology).unwrap_or_default(),
        }
    }

    fn candidates(&self, quota: &mut QuotaSnapshot, request: QuotaRequest) -> Vec<Candidate<'a>> {
        let policy = &self.queue.spec.preemption;
        let pending = self.queues.pending(self.queue.index);
        let own = self.allowed_in(self.queue, policy.within_cluster_queue, request);
        let mut candidates: Vec<_> =
            own.map(|workload| Candidate { workload, score: pending.score(&workload.sub_queue) }).collect();
        // False only if no Workload of another queue could be a victim, which saves looking at them all.
        let reaches_other_queues = match self.strategies {
            _ if policy.reclaim_within_cohort == PreemptionPolicy::Never => false,
            [] => classical::reaches_other_queues(self.queue, quota, request, !candidates.is_empty()),
            _ => fair_sharing::reaches_other_queues(self.queue.node, quota.trial(), request, &candidates),
        };
        if reaches_other_queues {
            for other in self.tree.queues().iter().filter(|other| other.node != self.queue.node) {
                if other.inactive.is_none() && quota.borrows_in(other.node, request.contested) {
                    let allowed = self.allowed_in(other, policy.reclaim_within_cohort, request);
                    candidates.extend(allowed.map(|workload| Candidate { workload, score: 0 }));
                }
            }
        }
        candidates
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
    fits_topology: FitsTopology,
) -> Vec<Victim<'a>> {
    for index in (0..victims.len().saturating_sub(1)).rev() {
        let mut with_victim = quota.trial();
        with_victim.add_usage(&victims[index].workload.usage);
        if fits(&with_victim) && fits_topology(&[&victims[..index], &victims[index + 1..]].concat()) {
            drop(with_victim);
            quota.add_usage(&victims.swap_remove(index).workload.usage);
        }
    }
    victims
}
