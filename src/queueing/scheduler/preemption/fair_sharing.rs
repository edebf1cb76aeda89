//! Preemption under fair sharing: take from the branch with the highest dominant resource share, while that evens
//! the shares. Follows Kueue's `pkg/scheduler/preemption/fairsharing`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use smallvec::SmallVec;

use super::by_domain::{Policy, may_go_in_some_order};
use super::{Candidate, DomainSearch, PreemptionContext, PreemptionReason, QuotaRequest, Victim, minimize};
use crate::api::config::PreemptionStrategy;
use crate::queueing::cache::{
    AdmittedWorkload, DominantResourceShare, HierarchyIndex, QuotaSnapshot, QuotaUsage, QuotaView, ROOT, add_to,
};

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
}

/// The same rules as [`FairSharingSearch`] follows, as a test of a whole set of victims.
struct FairSharingPolicy<'c> {
    request: QuotaRequest<'c>,
    /// From the preemptor's queue to the root.
    path: SmallVec<[HierarchyIndex; 4]>,
    /// Empty if the preemptor stays within its nominal quota, so that no shares are compared.
    strategies: &'c [PreemptionStrategy],
    /// Of the running candidates in the preemptor's queue. Kueue takes those first while our share is the higher one,
    /// and later spares the needless, so they never count towards our share.
    own_usage: QuotaUsage,
    /// Along the path, with all candidates gone.
    lowest_shares: Shares,
}

type Shares = SmallVec<[DominantResourceShare; 4]>;

pub(super) fn victims<'a>(
    context: &PreemptionContext<'a, '_>,
    mut quota: QuotaSnapshot,
    request: QuotaRequest,
    candidates: Vec<Candidate<'a>>,
) -> Option<Vec<Victim<'a>>> {
    let by_queue = by_queue(candidates);
    quota.add_usage(request.usage);
    let queue = context.queue.node;
    let path = quota.tree().path(queue).collect();
    let mut search = FairSharingSearch { quota, queue, path, request, victims: Vec::new() };
    let mut refused = CandidatesByQueue::new();
    if !search.run_first_strategy(*context.strategies.first()?, by_queue, &mut refused)
        && !search.run_second_strategy(*context.strategies.get(1)?, refused)
    {
        return None;
    }
    search.quota.remove_usage(request.usage);
    Some(minimize(search.victims, search.quota, |quota| quota.fits(request.usage)))
}

pub(super) fn victims_by_domain<'a>(
    context: &PreemptionContext<'a, '_>,
    quota: &mut QuotaSnapshot,
    request: QuotaRequest,
    candidates: Vec<Candidate<'a>>,
    by_domain: DomainSearch<'_, 'a>,
) -> Option<Vec<Victim<'a>>> {
    let queue = context.queue.node;
    let mut trial = quota.trial();
    trial.add_usage(request.usage);
    let within_nominal = !trial.borrows_in(queue, request.contested);
    let mut ordered = take_by_share(&mut trial, ROOT, queue, &mut by_queue(candidates));
    ordered.sort_by_key(|candidate| !candidate.workload.evicted);
    let path: SmallVec<_> = trial.tree().path(queue).collect();
    let lowest_shares = path.iter().map(|node| trial.dominant_resource_share(*node)).collect();
    drop(trial);

    let mut own_usage = QuotaUsage::new();
    let mut victims = Vec::new();
    for Candidate { workload, .. } in ordered {
        let reason = match workload.node == queue {
            true => PreemptionReason::InClusterQueue,
            false if within_nominal => PreemptionReason::Reclamation,
            false => PreemptionReason::FairSharing,
        };
        for (index, amount) in workload.usage.iter().filter(|_| workload.node == queue && !workload.evicted) {
            add_to(&mut own_usage, *index, *amount);
        }
        victims.push(Victim { workload, reason });
    }
    let mut policy = FairSharingPolicy { request, path, strategies: &[], own_usage, lowest_shares };
    if within_nominal {
        return by_domain(&policy, quota, victims);
    }
    (1..=context.strategies.len()).find_map(|count| {
        policy.strategies = &context.strategies[..count];
        by_domain(&policy, quota, victims.clone())
    })
}

fn by_queue(candidates: Vec<Candidate<'_>>) -> CandidatesByQueue<'_> {
    let mut by_queue = CandidatesByQueue::new();
    for candidate in candidates {
        by_queue.entry(candidate.workload.node).or_default().push_back(candidate);
    }
    for of_queue in by_queue.values_mut() {
        of_queue.make_contiguous().sort_by_key(|candidate| (!candidate.workload.evicted, candidate.order()));
    }
    by_queue
}

/// Takes all candidates below the node out of `quota`, and returns them in the order in which their branches have the
/// highest share. A branch's share depends on its own usage alone, so each is ordered by itself.
fn take_by_share<'a>(
    quota: &mut QuotaSnapshot,
    node: HierarchyIndex,
    own_queue: HierarchyIndex,
    candidates: &mut CandidatesByQueue<'a>,
) -> Vec<Candidate<'a>> {
    let mut ranked = Vec::new();
    if let Some(of_queue) = candidates.remove(&node) {
        ranked.extend(of_queue.into_iter().map(|candidate| (None, candidate)));
    }
    for child in quota.tree().node(node).children.clone() {
        let of_branch = take_by_share(&mut quota.trial(), child, own_queue, candidates);
        let mut trial = quota.trial();
        for candidate in of_branch {
            let share = Reverse(trial.dominant_resource_share(child));
            let tie_break = (candidate.workload.node == child, candidate.workload.node == own_queue, candidate.order());
            ranked.push((Some((share, tie_break)), candidate));
            trial.remove_usage(&candidate.workload.usage);
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    for (_, candidate) in &ranked {
        quota.remove_usage(&candidate.workload.usage);
    }
    ranked.into_iter().map(|(_, candidate)| candidate).collect()
}

impl FairSharingPolicy<'_> {
    /// `shares` are ours along the path; without them, those once the victims have gone.
    fn allows_with(
        &self,
        shares: Option<&Shares>,
        mut quota: QuotaSnapshot,
        mut victims: Vec<&AdmittedWorkload>,
    ) -> bool {
        victims.retain(|victim| !self.path.contains(&victim.node));
        quota.add_usage(self.request.usage);
        for usage in victims.iter().map(|victim| &victim.usage).chain([&self.own_usage]) {
            quota.remove_usage(usage);
        }
        // Nearer victims can go first, and only they change our share beside a farther one.
        let shares_now = || self.path.iter().map(|node| quota.dominant_resource_share(*node)).collect();
        let shares = shares.cloned().unwrap_or_else(shares_now);
        may_go_in_some_order(quota, victims, |quota, victim| {
            let branch: SmallVec<[_; 4]> =
                quota.tree().path(victim.node).take_while(|it| !self.path.contains(it)).collect();
            let Some(&theirs) = branch.last().filter(|_| branch.iter().all(|node| quota.borrows(*node))) else {
                return false;
            };
            let is_sibling =
                |node: &HierarchyIndex| quota.tree().node(*node).parent == quota.tree().node(theirs).parent;
            let Some(ours) = self.path.iter().position(is_sibling) else { return false };
            self.strategies.is_empty()
                || self.strategies.iter().any(|strategy| evens_shares(*strategy, quota, shares[ours], theirs, victim))
        })
    }
}

impl Policy for FairSharingPolicy<'_> {
    fn fits(&self, quota: &QuotaSnapshot) -> bool {
        quota.fits(self.request.usage)
    }

    fn allows(&self, quota: QuotaSnapshot, victims: Vec<&AdmittedWorkload>) -> bool {
        self.allows_with(None, quota, victims)
    }

    fn may_allow(&self, quota: QuotaSnapshot, victims: Vec<&AdmittedWorkload>) -> bool {
        self.allows_with(Some(&self.lowest_shares), quota, victims)
    }
}

/// `theirs` is the candidate's branch below the lowest cohort that has both queues.
fn evens_shares(
    strategy: PreemptionStrategy,
    quota: &mut QuotaSnapshot,
    our_share: DominantResourceShare,
    theirs: HierarchyIndex,
    candidate: &AdmittedWorkload,
) -> bool {
    match strategy {
        PreemptionStrategy::LessThanInitialShare => our_share < quota.dominant_resource_share(theirs),
        PreemptionStrategy::LessThanOrEqualToFinalShare => {
            let mut without_candidate = quota.trial();
            without_candidate.remove_usage(&candidate.usage);
            our_share <= without_candidate.dominant_resource_share(theirs)
        }
    }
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

/// A queue beside ours with a lower share than this loses nothing, and the search goes the same way without it. `None`
/// if no shares are compared, or if the tree is so deep that such a queue could settle a tie between two cohorts.
pub(super) fn lowest_share_to_preempt(
    queue: HierarchyIndex,
    mut quota: QuotaSnapshot,
    request: QuotaRequest,
    own: &[Candidate],
) -> Option<DominantResourceShare> {
    quota.add_usage(request.usage);
    if !quota.borrows_in(queue, request.contested) || quota.tree().path(queue).count() > 3 {
        return None;
    }
    for candidate in own {
        quota.remove_usage(&candidate.workload.usage);
    }
    Some(quota.dominant_resource_share(queue))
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
        without_preemptor.fits(self.request.usage)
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
        evens_shares(strategy, &mut self.quota, our_share, theirs, candidate)
    }

    /// Follows the highest share down to a queue that has candidates. On a tie a cohort goes before a queue.
    fn next_target(&self, node: HierarchyIndex, candidates: &CandidatesByQueue) -> Option<HierarchyIndex> {
        let children = &self.quota.tree().node(node).children;
        if children.is_empty() {
            return candidates.contains_key(&node).then_some(node);
        }
        // Cohorts come before all queues, and few queues have candidates.
        let first_queue = *candidates.first_key_value()?.0;
        let cohorts = children.iter().take_while(|child| **child < first_queue);
        let cohorts = cohorts.filter(|child| !self.quota.tree().node(**child).children.is_empty());
        let cohorts = cohorts.filter_map(|&child| Some((child, self.next_target(child, candidates)?)));
        let queues = candidates.range(*children.first()?..=*children.last()?).map(|(queue, _)| (*queue, *queue));
        let queues = queues.filter(|(queue, _)| self.quota.tree().node(*queue).parent == Some(node));
        let branches = cohorts.chain(queues).filter_map(|(child, queue)| {
            let first = candidates.get(&queue)?.front()?.workload;
            let tie_break = (queue == child, !first.evicted, queue == self.queue, first.preemption_order);
            let is_target = self.path.contains(&child) || self.quota.borrows(child);
            is_target.then(|| (Reverse(self.quota.dominant_resource_share(child)), tie_break, queue))
        });
        branches.min().map(|(_, _, queue)| queue)
    }
}
