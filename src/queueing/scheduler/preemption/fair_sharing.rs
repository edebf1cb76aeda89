//! Preemption under fair sharing: take from whoever borrows most for its weight, while that evens the shares.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use smallvec::SmallVec;

use super::{Candidate, FitsTopology, PreemptionContext, PreemptionReason, Victim};
use crate::api::config::PreemptionStrategy;
use crate::model::Amount;
use crate::queueing::cache::quota::{FlavorResourceIndex, HierarchyIndex, QuotaIndex, QuotaTree, ROOT};

/// Candidates by queue, each queue's in the order of eviction. No list is empty.
type CandidatesByQueue<'a> = BTreeMap<HierarchyIndex, VecDeque<Candidate<'a>>>;

/// While it runs, the quota counts the preemptor in and the victims out.
struct FairSharingSearch<'a, 'b, 'c> {
    context: &'c mut PreemptionContext<'a, 'b>,
    /// From the preemptor's queue to the root.
    path: SmallVec<[HierarchyIndex; 4]>,
    usage: &'c [(QuotaIndex, Amount)],
    victims: Vec<Victim<'a>>,
    fits_topology: FitsTopology<'c>,
}

pub(super) fn victims<'a>(
    context: &mut PreemptionContext<'a, '_>,
    candidates: Vec<Candidate<'a>>,
    contested: &[FlavorResourceIndex],
    usage: &[(QuotaIndex, Amount)],
    has_room: FitsTopology,
) -> Vec<Victim<'a>> {
    let mut pool = CandidatesByQueue::new();
    candidates.into_iter().for_each(|candidate| pool.entry(candidate.workload.node).or_default().push_back(candidate));
    for of_queue in pool.values_mut() {
        of_queue.make_contiguous().sort_by_key(|candidate| (!candidate.workload.evicted, candidate.turn()));
    }
    context.quota.add_usage(usage);
    let entitled = !context.quota.borrows_in(context.queue.node, contested);
    let path = context.quota.path(context.queue.node).collect();
    let mut trial = FairSharingSearch { context, path, usage, victims: Vec::new(), fits_topology: has_room };
    let mut refused = CandidatesByQueue::new();
    let fits = trial.first_round(pool, &mut refused, entitled) || trial.second_round(refused);
    let victims = trial.victims;
    context.quota.remove_usage(usage);
    if fits {
        return context.spare_needless(victims, |quota| quota.fits(usage), has_room);
    }
    context.restore(&victims);
    Vec::new()
}

/// No strategy evicts from a branch whose share is below ours, which is lowest with our `own` candidates gone.
pub(super) fn reaches_other_queues(
    context: &mut PreemptionContext,
    own: &[Candidate],
    contested: &[FlavorResourceIndex],
    usage: &[(QuotaIndex, Amount)],
) -> bool {
    context.quota.add_usage(usage);
    let entitled = !context.quota.borrows_in(context.queue.node, contested);
    own.iter().for_each(|candidate| context.quota.remove_usage(&candidate.workload.usage));
    let quota = &*context.quota;
    let has_richer_sibling = |ours: HierarchyIndex| {
        let (share, siblings) = (
            quota.dominant_resource_share(ours),
            quota.node(ours).parent.iter().flat_map(|it| &quota.node(*it).children),
        );
        siblings
            .filter(|theirs| **theirs != ours && quota.borrows(**theirs))
            .any(|theirs| share <= quota.dominant_resource_share(*theirs))
    };
    let reaches = entitled || quota.path(context.queue.node).any(has_richer_sibling);
    own.iter().for_each(|candidate| context.quota.add_usage(&candidate.workload.usage));
    context.quota.remove_usage(usage);
    reaches
}

impl<'a> FairSharingSearch<'a, '_, '_> {
    /// A preemptor that is `entitled` stays within its nominal quota, and needs no comparison of shares.
    fn first_round(
        &mut self,
        mut pool: CandidatesByQueue<'a>,
        refused: &mut CandidatesByQueue<'a>,
        entitled: bool,
    ) -> bool {
        let Some(&strategy) = self.context.strategies.first() else { return false };
        while let Some((queue, mut waiting)) = self.greediest(ROOT, &pool).and_then(|queue| pool.remove_entry(&queue)) {
            while let Some(candidate) = waiting.pop_front() {
                let cause = if queue == self.context.queue.node {
                    PreemptionReason::InClusterQueue
                } else if entitled {
                    PreemptionReason::Reclamation
                } else if self.evens_shares(strategy, candidate) {
                    PreemptionReason::FairSharing
                } else {
                    refused.entry(queue).or_default().push_back(candidate);
                    continue;
                };
                if self.evict(candidate, cause) {
                    return true;
                }
                break;
            }
            if !waiting.is_empty() {
                pool.insert(queue, waiting);
            }
        }
        false
    }

    /// Gives the second strategy one candidate of each queue.
    fn second_round(&mut self, mut pool: CandidatesByQueue<'a>) -> bool {
        let Some(&strategy) = self.context.strategies.get(1) else { return false };
        while let Some(first) = self.greediest(ROOT, &pool).and_then(|queue| pool.remove(&queue)?.pop_front()) {
            if self.evens_shares(strategy, first) && self.evict(first, PreemptionReason::FairSharing) {
                return true;
            }
        }
        false
    }

    /// Returns whether the preemptor now fits.
    fn evict(&mut self, Candidate { workload: admitted, .. }: Candidate<'a>, cause: PreemptionReason) -> bool {
        let quota = &mut *self.context.quota;
        self.victims.push(Victim { workload: admitted, reason: cause });
        quota.remove_usage(&admitted.usage);
        quota.remove_usage(self.usage);
        let fits = quota.fits(self.usage);
        quota.add_usage(self.usage);
        fits && (self.fits_topology)(&self.victims)
    }

    /// Compares the two branches below the lowest cohort that has both queues.
    fn evens_shares(&mut self, strategy: PreemptionStrategy, Candidate { workload: admitted, .. }: Candidate) -> bool {
        let quota = &mut *self.context.quota;
        let Some(theirs) = quota.path(admitted.node).take_while(|node| !self.path.contains(node)).last() else {
            return false;
        };
        let Some(ours) = self.path.iter().find(|node| quota.node(**node).parent == quota.node(theirs).parent) else {
            return false;
        };
        let our_share = quota.dominant_resource_share(*ours);
        match strategy {
            PreemptionStrategy::LessThanInitialShare => our_share < quota.dominant_resource_share(theirs),
            PreemptionStrategy::LessThanOrEqualToFinalShare => {
                quota.remove_usage(&admitted.usage);
                let their_share = quota.dominant_resource_share(theirs);
                quota.add_usage(&admitted.usage);
                our_share <= their_share
            }
        }
    }

    /// Follows the highest share down to a queue that has candidates. On a tie a cohort goes before a queue.
    fn greediest(&self, node: HierarchyIndex, pool: &CandidatesByQueue) -> Option<HierarchyIndex> {
        let quota: &QuotaTree = self.context.quota;
        if quota.node(node).children.is_empty() {
            return pool.contains_key(&node).then_some(node);
        }
        let branches = quota.node(node).children.iter().filter_map(|&child| {
            let queue = self.greediest(child, pool).filter(|_| self.path.contains(&child) || quota.borrows(child))?;
            let first = pool.get(&queue)?.front()?.workload;
            let turn = (queue == child, !first.evicted, queue == self.context.queue.node, first.preemption_order);
            Some((Reverse(quota.dominant_resource_share(child)), turn, queue))
        });
        branches.min().map(|(_, _, queue)| queue)
    }
}
