//! Preemption under fair sharing: take from the branch with the highest dominant resource share, while that evens
//! the shares. Follows Kueue's `pkg/scheduler/preemption/fairsharing`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use smallvec::SmallVec;

use super::{Candidate, FitsTopology, PreemptionContext, PreemptionReason, QuotaRequest, Victim, minimize};
use crate::api::config::PreemptionStrategy;
use crate::queueing::cache::{AdmittedWorkload, HierarchyIndex, QuotaSnapshot, QuotaView, ROOT};

/// Each queue's candidates in the order of preemption. No list is empty.
type CandidatesByQueue<'a> = BTreeMap<HierarchyIndex, VecDeque<Candidate<'a>>>;

struct FairSharingSearch<'a, 'c> {
    /// With the preemptor, and without the victims.
    quota: QuotaSnapshot<'c>,
    queue: HierarchyIndex,
    /// From the preemptor's queue to the root.
    path: SmallVec<[HierarchyIndex; 4]>,
    request: QuotaRequest<'c>,
    victims: Vec<Victim<'a>>,
    fits_topology: FitsTopology<'c>,
}

pub(super) fn victims<'a>(
    context: &PreemptionContext<'a, '_>,
    mut quota: QuotaSnapshot,
    request: QuotaRequest,
    candidates: Vec<Candidate<'a>>,
    fits_topology: FitsTopology,
) -> Option<Vec<Victim<'a>>> {
    let mut by_queue = CandidatesByQueue::new();
    for candidate in candidates {
        by_queue.entry(candidate.workload.node).or_default().push_back(candidate);
    }
    for of_queue in by_queue.values_mut() {
        of_queue.make_contiguous().sort_by_key(|candidate| (!candidate.workload.evicted, candidate.order()));
    }
    quota.add_usage(request.usage);
    let queue = context.queue.node;
    let path = quota.tree().path(queue).collect();
    let mut search = FairSharingSearch { quota, queue, path, request, victims: Vec::new(), fits_topology };
    let mut refused = CandidatesByQueue::new();
    if !search.run_first_strategy(*context.strategies.first()?, by_queue, &mut refused)
        && !search.run_second_strategy(*context.strategies.get(1)?, refused)
    {
        return None;
    }
    search.quota.remove_usage(request.usage);
    Some(minimize(search.victims, search.quota, |quota| quota.fits(request.usage), search.fits_topology))
}

/// No strategy preempts from a branch whose share is below ours, which is lowest with our `own` candidates gone.
pub(super) fn reaches_other_queues(
    queue: HierarchyIndex,
    mut quota: QuotaSnapshot,
    request: QuotaRequest,
    own: &[Candidate],
) -> bool {
    quota.add_usage(request.usage);
    if !quota.borrows_in(queue, request.contested) {
        return true;
    }
    for candidate in own {
        quota.remove_usage(&candidate.workload.usage);
    }
    let tree = quota.tree();
    tree.path(queue).any(|ours| {
        let share = quota.dominant_resource_share(ours);
        let mut siblings = tree.node(ours).parent.iter().flat_map(|parent| &tree.node(*parent).children);
        siblings
            .any(|&theirs| theirs != ours && quota.borrows(theirs) && share <= quota.dominant_resource_share(theirs))
    })
}

impl<'a> FairSharingSearch<'a, '_> {
    /// Returns whether the preemptor fits. If it stays within its nominal quota, no shares are compared.
    fn run_first_strategy(
        &mut self,
        strategy: PreemptionStrategy,
        mut candidates: CandidatesByQueue<'a>,
        refused: &mut CandidatesByQueue<'a>,
    ) -> bool {
        let within_nominal = !self.quota.borrows_in(self.queue, self.request.contested);
        while let Some(queue) = self.next_target(ROOT, &candidates) {
            let mut of_queue = candidates.remove(&queue).unwrap_or_default();
            while let Some(candidate) = of_queue.pop_front() {
                let reason = if queue == self.queue {
                    PreemptionReason::InClusterQueue
                } else if within_nominal {
                    PreemptionReason::Reclamation
                } else if self.evens_shares(strategy, candidate.workload) {
                    PreemptionReason::FairSharing
                } else {
                    refused.entry(queue).or_default().push_back(candidate);
                    continue;
                };
                if self.add_victim(candidate.workload, reason) {
                    return true;
                }
                break;
            }
            if !of_queue.is_empty() {
                candidates.insert(queue, of_queue);
            }
        }
        false
    }

    /// Tries one candidate of each queue.
    fn run_second_strategy(&mut self, strategy: PreemptionStrategy, mut candidates: CandidatesByQueue<'a>) -> bool {
        while let Some(queue) = self.next_target(ROOT, &candidates)
            && let Some(Candidate { workload, .. }) = candidates.remove(&queue).unwrap_or_default().pop_front()
        {
            if self.evens_shares(strategy, workload) && self.add_victim(workload, PreemptionReason::FairSharing) {
                return true;
            }
        }
        false
    }

    /// Returns whether the preemptor now fits.
    fn add_victim(&mut self, workload: &'a AdmittedWorkload, reason: PreemptionReason) -> bool {
        self.victims.push(Victim { workload, reason });
        self.quota.remove_usage(&workload.usage);
        let mut without_preemptor = self.quota.trial();
        without_preemptor.remove_usage(self.request.usage);
        without_preemptor.fits(self.request.usage) && (self.fits_topology)(&self.victims)
    }

    /// Compares the two branches below the lowest cohort that has both queues.
    fn evens_shares(&mut self, strategy: PreemptionStrategy, candidate: &AdmittedWorkload) -> bool {
        let tree = self.quota.tree();
        let Some(theirs) = tree.path(candidate.node).take_while(|node| !self.path.contains(node)).last() else {
            return false;
        };
        let Some(ours) = self.path.iter().find(|node| tree.node(**node).parent == tree.node(theirs).parent) else {
            return false;
        };
        let our_share = self.quota.dominant_resource_share(*ours);
        match strategy {
            PreemptionStrategy::LessThanInitialShare => our_share < self.quota.dominant_resource_share(theirs),
            PreemptionStrategy::LessThanOrEqualToFinalShare => {
                let mut without_candidate = self.quota.trial();
                without_candidate.remove_usage(&candidate.usage);
                our_share <= without_candidate.dominant_resource_share(theirs)
            }
        }
    }

    /// Follows the highest share down to a queue that has candidates. On a tie a cohort goes before a queue.
    fn next_target(&self, node: HierarchyIndex, candidates: &CandidatesByQueue) -> Option<HierarchyIndex> {
        let children = &self.quota.tree().node(node).children;
        if children.is_empty() {
            return candidates.contains_key(&node).then_some(node);
        }
        let branches = children.iter().filter_map(|&child| {
            let queue = self.next_target(child, candidates)?;
            let first = candidates.get(&queue)?.front()?.workload;
            let tie_break = (queue == child, !first.evicted, queue == self.queue, first.preemption_order);
            let is_target = self.path.contains(&child) || self.quota.borrows(child);
            is_target.then(|| (Reverse(self.quota.dominant_resource_share(child)), tie_break, queue))
        });
        branches.min().map(|(_, _, queue)| queue)
    }
}
