//! Preemption under fair sharing: take from whoever borrows most for its weight, while that evens the shares.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use smallvec::SmallVec;

use super::{Candidate, Cause, Contest, HasRoom, Victim};
use crate::api::config::PreemptionStrategy;
use crate::model::Amount;
use crate::queueing::quota::{CellId, NodeId, PairId, Quota, ROOT};

/// Candidates by queue, each queue's in the order of eviction. No list is empty.
type Pool<'a> = BTreeMap<NodeId, VecDeque<Candidate<'a>>>;

/// While it runs, the quota counts the preemptor in and the victims out.
struct Trial<'a, 'b, 'c> {
    contest: &'c mut Contest<'a, 'b>,
    /// From the preemptor's queue to the root.
    path: SmallVec<[NodeId; 4]>,
    usage: &'c [(CellId, Amount)],
    victims: Vec<Victim<'a>>,
    has_room: HasRoom<'c>,
}

pub(super) fn victims<'a>(
    contest: &mut Contest<'a, '_>,
    candidates: Vec<Candidate<'a>>,
    contested: &[PairId],
    usage: &[(CellId, Amount)],
    has_room: HasRoom,
) -> Vec<Victim<'a>> {
    let mut pool = Pool::new();
    candidates.into_iter().for_each(|candidate| pool.entry(candidate.holder.node).or_default().push_back(candidate));
    for of_queue in pool.values_mut() {
        of_queue.make_contiguous().sort_by_key(|candidate| (!candidate.holder.evicted, candidate.turn()));
    }
    contest.quota.take(usage);
    let entitled = !contest.quota.borrows_in(contest.member.node, contested);
    let path = contest.quota.path(contest.member.node).collect();
    let mut trial = Trial { contest, path, usage, victims: Vec::new(), has_room };
    let mut refused = Pool::new();
    let fits = trial.first_round(pool, &mut refused, entitled) || trial.second_round(refused);
    let victims = trial.victims;
    contest.quota.give_back(usage);
    if fits {
        return contest.spare_needless(victims, |quota| quota.fits(usage), has_room);
    }
    contest.restore(&victims);
    Vec::new()
}

/// No strategy evicts from a branch whose share is below ours, which is lowest with our `own` candidates gone.
pub(super) fn reaches_other_queues(
    contest: &mut Contest,
    own: &[Candidate],
    contested: &[PairId],
    usage: &[(CellId, Amount)],
) -> bool {
    contest.quota.take(usage);
    let entitled = !contest.quota.borrows_in(contest.member.node, contested);
    own.iter().for_each(|candidate| contest.quota.give_back(&candidate.holder.usage));
    let quota = &*contest.quota;
    let has_richer_sibling = |ours: NodeId| {
        let (share, siblings) =
            (quota.share(ours), quota.node(ours).parent.iter().flat_map(|it| &quota.node(*it).children));
        siblings
            .filter(|theirs| **theirs != ours && quota.borrows(**theirs))
            .any(|theirs| share <= quota.share(*theirs))
    };
    let reaches = entitled || quota.path(contest.member.node).any(has_richer_sibling);
    own.iter().for_each(|candidate| contest.quota.take(&candidate.holder.usage));
    contest.quota.give_back(usage);
    reaches
}

impl<'a> Trial<'a, '_, '_> {
    /// A preemptor that is `entitled` stays within its nominal quota, and needs no comparison of shares.
    fn first_round(&mut self, mut pool: Pool<'a>, refused: &mut Pool<'a>, entitled: bool) -> bool {
        let Some(&strategy) = self.contest.strategies.first() else { return false };
        while let Some((queue, mut waiting)) = self.greediest(ROOT, &pool).and_then(|queue| pool.remove_entry(&queue)) {
            while let Some(candidate) = waiting.pop_front() {
                let cause = if queue == self.contest.member.node {
                    Cause::InClusterQueue
                } else if entitled {
                    Cause::Reclamation
                } else if self.evens_shares(strategy, candidate) {
                    Cause::FairSharing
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
    fn second_round(&mut self, mut pool: Pool<'a>) -> bool {
        let Some(&strategy) = self.contest.strategies.get(1) else { return false };
        while let Some(first) = self.greediest(ROOT, &pool).and_then(|queue| pool.remove(&queue)?.pop_front()) {
            if self.evens_shares(strategy, first) && self.evict(first, Cause::FairSharing) {
                return true;
            }
        }
        false
    }

    /// Returns whether the preemptor now fits.
    fn evict(&mut self, Candidate { holder, .. }: Candidate<'a>, cause: Cause) -> bool {
        let quota = &mut *self.contest.quota;
        self.victims.push(Victim { holder, cause });
        quota.give_back(&holder.usage);
        quota.give_back(self.usage);
        let fits = quota.fits(self.usage);
        quota.take(self.usage);
        fits && (self.has_room)(&self.victims)
    }

    /// Compares the two branches below the lowest cohort that has both queues.
    fn evens_shares(&mut self, strategy: PreemptionStrategy, Candidate { holder, .. }: Candidate) -> bool {
        let quota = &mut *self.contest.quota;
        let Some(theirs) = quota.path(holder.node).take_while(|node| !self.path.contains(node)).last() else {
            return false;
        };
        let Some(ours) = self.path.iter().find(|node| quota.node(**node).parent == quota.node(theirs).parent) else {
            return false;
        };
        let our_share = quota.share(*ours);
        match strategy {
            PreemptionStrategy::LessThanInitialShare => our_share < quota.share(theirs),
            PreemptionStrategy::LessThanOrEqualToFinalShare => {
                quota.give_back(&holder.usage);
                let their_share = quota.share(theirs);
                quota.take(&holder.usage);
                our_share <= their_share
            }
        }
    }

    /// Follows the highest share down to a queue that has candidates. On a tie a cohort goes before a queue.
    fn greediest(&self, node: NodeId, pool: &Pool) -> Option<NodeId> {
        let quota: &Quota = self.contest.quota;
        if quota.node(node).children.is_empty() {
            return pool.contains_key(&node).then_some(node);
        }
        let branches = quota.node(node).children.iter().filter_map(|&child| {
            let queue = self.greediest(child, pool).filter(|_| self.path.contains(&child) || quota.borrows(child))?;
            let first = pool.get(&queue)?.front()?.holder;
            let turn = (queue == child, !first.evicted, queue == self.contest.member.node, first.seniority);
            Some((Reverse(quota.share(child)), turn, queue))
        });
        branches.min().map(|(_, _, queue)| queue)
    }
}
