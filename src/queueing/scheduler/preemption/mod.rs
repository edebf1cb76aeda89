//! Finds the Workloads that have to go so that another fits.

mod classical;
mod fair_sharing;
mod loop_guard;

use std::cmp::Reverse;

pub use loop_guard::PreemptionLoopGuard;

use crate::api::config::PreemptionStrategy;
use crate::api::kueue::reason;
use crate::model::Amount;
use crate::queueing::cache::cohort_tree::{AdmittedWorkload, ClusterQueueState, PreemptionOrder};
use crate::queueing::cache::quota::{FlavorResourceIndex, QuotaIndex, QuotaTree};
use crate::queueing::cache::spec::PreemptionPolicy;
use crate::queueing::queue::pending_queue::{QueueOrder, score_of};
use crate::queueing::tas::requests::TopologyFitCheck;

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

/// One waiting Workload against the holders of its tree. Trials change `quota`, and leave it as they found it.
pub struct PreemptionContext<'a, 'b> {
    pub quota: &'b mut QuotaTree,
    pub queues: &'a [ClusterQueueState],
    pub queue: &'a ClusterQueueState,
    pub order: QueueOrder,
    pub loop_guard: &'b PreemptionLoopGuard,
    /// Whether holders that have not had their minimum run time count, as victims to wait for.
    pub ignore_min_run_time: bool,
    /// Empty without fair sharing.
    pub strategies: &'b [PreemptionStrategy],
}

/// Whether the nodes have room for the preemptor without these victims.
type FitsTopology<'r> = &'r mut dyn FnMut(&[Victim]) -> bool;

/// A holder that the policies allow to evict.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    workload: &'a AdmittedWorkload,
    /// The past usage of its LocalQueue, which counts inside the preemptor's own queue.
    score: u64,
}

impl Candidate<'_> {
    fn turn(&self) -> (Reverse<u64>, PreemptionOrder) {
        (Reverse(self.score), self.workload.preemption_order)
    }
}

impl<'a> PreemptionContext<'a, '_> {
    /// Victims that make room for `usage`, none of them needless; or nobody, if that cannot be done.
    pub fn victims(
        &mut self,
        contested: &[FlavorResourceIndex],
        usage: &[(QuotaIndex, Amount)],
        mut test: Option<&mut TopologyFitCheck>,
    ) -> Vec<Victim<'a>> {
        let needs_room = test.is_some();
        let has_room: FitsTopology = &mut |victims| {
            test.as_mut()
                .is_none_or(|test| test.assignment_without(victims.iter().map(|victim| victim.workload)).is_some())
        };
        let candidates = self.candidates(contested, usage);
        let everyone = || {
            candidates
                .iter()
                .map(|it| Victim { workload: it.workload, reason: PreemptionReason::InClusterQueue })
                .collect::<Vec<_>>()
        };
        if candidates.is_empty() || (needs_room && !has_room(&everyone())) {
            Vec::new()
        } else if self.strategies.is_empty() {
            classical::victims(self, candidates, contested, usage, has_room)
        } else {
            fair_sharing::victims(self, candidates, contested, usage, has_room)
        }
    }

    fn candidates(&mut self, contested: &[FlavorResourceIndex], usage: &[(QuotaIndex, Amount)]) -> Vec<Candidate<'a>> {
        let policy = &self.queue.spec.preemption;
        let mut candidates = Vec::new();
        for admitted in self.allowed_in(self.queue, policy.within_cluster_queue, contested) {
            candidates.push(Candidate { workload: admitted, score: score_of(&admitted.sub_queue, &self.queue.scores) });
        }
        if policy.reclaim_within_cohort != PreemptionPolicy::Never
            && self.reaches_other_queues(&candidates, contested, usage)
        {
            let others = self.queues.iter().filter(|other| other.node != self.queue.node && other.inactive.is_none());
            for other in others.filter(|other| self.quota.borrows_in(other.node, contested)) {
                let holders = self.allowed_in(other, policy.reclaim_within_cohort, contested);
                candidates.extend(holders.map(|admitted| Candidate { workload: admitted, score: 0 }));
            }
        }
        candidates
    }

    /// False only if no holder in another queue could be a victim, which saves looking at them all.
    fn reaches_other_queues(
        &mut self,
        own: &[Candidate],
        contested: &[FlavorResourceIndex],
        usage: &[(QuotaIndex, Amount)],
    ) -> bool {
        match self.strategies.is_empty() {
            true => classical::reaches_other_queues(self, !own.is_empty(), contested, usage),
            false => fair_sharing::reaches_other_queues(self, own, contested, usage),
        }
    }

    fn allowed_in(
        &self,
        queue: &'a ClusterQueueState,
        policy: PreemptionPolicy,
        contested: &[FlavorResourceIndex],
    ) -> impl Iterator<Item = &'a AdmittedWorkload> {
        let QueueOrder { priority: Reverse(priority), queued_at, id } = self.order;
        queue
            .admitted
            .values()
            .take_while(move |admitted| policy.allows(priority, admitted.preemption_order.priority))
            .filter(move |admitted| {
                let spared_as_older = policy == PreemptionPolicy::LowerOrNewerEqualPriority
                    && admitted.preemption_order.priority == priority
                    && admitted.queued_at <= queued_at;
                let in_the_way = admitted
                    .usage
                    .iter()
                    .any(|(index, _)| contested.contains(&self.quota.resource_node(*index).flavor_resource));
                let immune = admitted.unwritable
                    || (admitted.protected && !self.ignore_min_run_time)
                    || self.loop_guard.is_exhausted(id, admitted.id);
                in_the_way && !spared_as_older && (admitted.evicted || !immune)
            })
    }

    /// Given victims whose usage is out of `quota`, keeps those that `fits` needs, and puts all usage back.
    fn spare_needless(
        &mut self,
        mut victims: Vec<Victim<'a>>,
        fits: impl Fn(&QuotaTree) -> bool,
        has_room: FitsTopology,
    ) -> Vec<Victim<'a>> {
        for index in (0..victims.len().saturating_sub(1)).rev() {
            self.quota.add_usage(&victims[index].workload.usage);
            if fits(self.quota) && has_room(&[&victims[..index], &victims[index + 1..]].concat()) {
                victims.swap_remove(index);
            } else {
                self.quota.remove_usage(&victims[index].workload.usage);
            }
        }
        self.restore(&victims);
        victims
    }

    fn restore(&mut self, victims: &[Victim]) {
        victims.iter().for_each(|victim| self.quota.add_usage(&victim.workload.usage));
    }
}
