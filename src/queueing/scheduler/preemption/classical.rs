//! Preemption by priority and by whose quota it is.

use smallvec::SmallVec;

use super::{Candidate, FitsTopology, PreemptionContext, PreemptionReason, Victim};
use crate::model::Amount;
use crate::queueing::cache::quota::{FlavorResourceIndex, HierarchyIndex, QuotaIndex, QuotaTree, ROOT};

/// In the order in which they are evicted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CandidateKind {
    /// It borrows from a subtree whose own quota covers the preemptor.
    HierarchicalReclaim,
    /// It borrows, but the preemptor has no better right to the quota.
    Borrowing,
    SameQueue,
}

struct ClassicalSearch<'a, 'c> {
    candidates: Vec<(CandidateKind, Candidate<'a>)>,
    /// From the preemptor's queue to the root.
    path: SmallVec<[HierarchyIndex; 4]>,
    contested: &'c [FlavorResourceIndex],
    usage: &'c [(QuotaIndex, Amount)],
}

pub(super) fn victims<'a>(
    context: &mut PreemptionContext<'a, '_>,
    candidates: Vec<Candidate<'a>>,
    contested: &[FlavorResourceIndex],
    usage: &[(QuotaIndex, Amount)],
    has_room: FitsTopology,
) -> Vec<Victim<'a>> {
    let (quota, queue) = (&*context.quota, context.queue.node);
    let mut trial = ClassicalSearch { candidates: Vec::new(), path: quota.path(queue).collect(), contested, usage };
    let covered_at = quota.all_covered_at(queue, usage);
    for of_queue in candidates.chunk_by(|a, b| a.workload.node == b.workload.node) {
        let standing = of_queue.first().and_then(|first| trial.standing(quota, first.workload.node, covered_at));
        trial.candidates.extend(of_queue.iter().filter_map(|candidate| Some((standing?, *candidate))));
    }
    trial.candidates.sort_by_key(|(standing, candidate)| (!candidate.workload.evicted, *standing, candidate.turn()));
    let passes = trial.passes(context);
    passes.iter().find_map(|borrowing| trial.pass(context, *borrowing, has_room)).unwrap_or_default()
}

pub(super) fn reaches_other_queues(
    context: &PreemptionContext,
    has_own: bool,
    contested: &[FlavorResourceIndex],
    usage: &[(QuotaIndex, Amount)],
) -> bool {
    context.queue.spec.preemption.borrow_up_to_priority.is_some()
        || context.quota.all_covered_at(context.queue.node, usage).is_some_and(|node| node != ROOT)
        || (!is_at_nominal(context, contested) && (has_own || within_nominal(context.quota, usage)))
}

fn is_at_nominal(context: &PreemptionContext, contested: &[FlavorResourceIndex]) -> bool {
    context
        .quota
        .quotas_of(context.queue.node)
        .any(|index| contested.contains(&index.flavor_resource) && index.used >= index.subtree_quota)
}

fn within_nominal(quota: &QuotaTree, usage: &[(QuotaIndex, Amount)]) -> bool {
    usage.iter().all(|(index, amount)| *amount <= quota.unused(*index, false))
}

impl<'a> ClassicalSearch<'a, '_> {
    fn standing(
        &self,
        quota: &QuotaTree,
        queue: HierarchyIndex,
        covered_at: Option<HierarchyIndex>,
    ) -> Option<CandidateKind> {
        let common = quota.path(queue).find(|node| self.path.contains(node))?;
        if common == queue {
            return Some(CandidateKind::SameQueue);
        }
        // Of two nodes on one path, the higher number is the lower node.
        let standing = if covered_at.is_some_and(|node| node > common) {
            CandidateKind::HierarchicalReclaim
        } else {
            CandidateKind::Borrowing
        };
        self.still_borrows(quota, queue).then_some(standing)
    }

    /// Whether the queue, and each cohort between it and the preemptor's path, is over its own quota.
    fn still_borrows(&self, quota: &QuotaTree, queue: HierarchyIndex) -> bool {
        quota
            .path(queue)
            .take_while(|node| !self.path.contains(node))
            .all(|node| quota.borrows_in(node, self.contested))
    }

    /// For each pass, whether the preemptor may end up borrowing.
    fn passes(&self, context: &PreemptionContext) -> &'static [bool] {
        let has = |wanted| self.candidates.iter().any(|(standing, _)| *standing == wanted);
        let evicts_to_borrow = context.queue.spec.preemption.borrow_up_to_priority.is_some();
        match (has(CandidateKind::HierarchicalReclaim), has(CandidateKind::Borrowing)) {
            (false, false) => &[true],
            _ if !evicts_to_borrow && is_at_nominal(context, self.contested) => &[true],
            (false, true) if !evicts_to_borrow => &[false, true],
            _ => &[true, false],
        }
    }

    fn pass(
        &self,
        context: &mut PreemptionContext<'a, '_>,
        borrowing: bool,
        has_room: FitsTopology,
    ) -> Option<Vec<Victim<'a>>> {
        let fits = |quota: &QuotaTree| quota.fits(self.usage) && (borrowing || within_nominal(quota, self.usage));
        let threshold = context.queue.spec.preemption.borrow_up_to_priority;
        let mut victims = Vec::new();
        for (standing, Candidate { workload: admitted, .. }) in &self.candidates {
            let priority = admitted.preemption_order.priority;
            let yields_to_borrower = priority < context.order.priority.0 && threshold.is_some_and(|t| priority <= t);
            let cause = match standing {
                CandidateKind::SameQueue => PreemptionReason::InClusterQueue,
                CandidateKind::Borrowing if yields_to_borrower => PreemptionReason::ReclaimWhileBorrowing,
                CandidateKind::Borrowing if borrowing => continue,
                CandidateKind::Borrowing | CandidateKind::HierarchicalReclaim => PreemptionReason::Reclamation,
            };
            if self.still_borrows(context.quota, admitted.node) {
                context.quota.remove_usage(&admitted.usage);
                victims.push(Victim { workload: admitted, reason: cause });
                if fits(context.quota) && has_room(&victims) {
                    return Some(context.spare_needless(victims, fits, has_room));
                }
            }
        }
        context.restore(&victims);
        None
    }
}
