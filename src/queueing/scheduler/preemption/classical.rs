//! Preemption by priority and by whose quota it is. Follows Kueue's `pkg/scheduler/preemption/classical`.

use smallvec::SmallVec;

use super::{Candidate, FitsTopology, PreemptionContext, PreemptionReason, QuotaRequest, Victim, minimize};
use crate::queueing::cache::{ClusterQueueState, HierarchyIndex, QuotaSnapshot, QuotaView, ROOT};

/// In the order in which they are preempted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CandidateKind {
    /// It borrows from a subtree whose own quota covers the preemptor.
    HierarchicalReclaim,
    /// It borrows, but the preemptor has no better right to the quota.
    Borrowing,
    SameQueue,
}

struct ClassicalSearch<'a, 'c> {
    context: &'c PreemptionContext<'a, 'c>,
    request: QuotaRequest<'c>,
    /// From the preemptor's queue to the root.
    path: SmallVec<[HierarchyIndex; 4]>,
    candidates: Vec<(CandidateKind, Candidate<'a>)>,
}

pub(super) fn victims<'a>(
    context: &PreemptionContext<'a, '_>,
    quota: &mut QuotaSnapshot,
    request: QuotaRequest,
    candidates: Vec<Candidate<'a>>,
    fits_topology: FitsTopology,
) -> Option<Vec<Victim<'a>>> {
    let path = quota.tree().path(context.queue.node).collect();
    let mut search = ClassicalSearch { context, request, path, candidates: Vec::new() };
    let covered_at = quota.all_covered_at(context.queue.node, request.usage);
    for of_queue in candidates.chunk_by(|a, b| a.workload.node == b.workload.node) {
        if let Some(kind) = of_queue.first().and_then(|first| search.classify(quota, first.workload.node, covered_at)) {
            search.candidates.extend(of_queue.iter().map(|candidate| (kind, *candidate)));
        }
    }
    search.candidates.sort_by_key(|(kind, candidate)| (!candidate.workload.evicted, *kind, candidate.order()));
    search.passes(quota).iter().find_map(|may_borrow| search.pass(quota.trial(), *may_borrow, fits_topology))
}

pub(super) fn reaches_other_queues(
    queue: &ClusterQueueState,
    quota: &QuotaSnapshot,
    request: QuotaRequest,
    has_own_candidates: bool,
) -> bool {
    queue.spec.preemption.borrow_up_to_priority.is_some()
        || quota.all_covered_at(queue.node, request.usage).is_some_and(|node| node != ROOT)
        || (!is_at_nominal(queue, quota, request) && (has_own_candidates || fits_nominal(quota, request)))
}

fn is_at_nominal(queue: &ClusterQueueState, quota: &QuotaSnapshot, request: QuotaRequest) -> bool {
    let mut contested = request.contested.iter().filter_map(|key| quota.tree().find(queue.node, *key));
    contested.any(|index| quota.unused(index, false).is_zero())
}

fn fits_nominal(quota: &QuotaSnapshot, request: QuotaRequest) -> bool {
    request.usage.iter().all(|(index, amount)| *amount <= quota.unused(*index, false))
}

impl<'a> ClassicalSearch<'a, '_> {
    fn classify(
        &self,
        quota: &QuotaSnapshot,
        queue: HierarchyIndex,
        covered_at: Option<HierarchyIndex>,
    ) -> Option<CandidateKind> {
        let common = quota.tree().path(queue).find(|node| self.path.contains(node))?;
        if common == queue {
            return Some(CandidateKind::SameQueue);
        }
        // Of two nodes on one path, the higher number is the lower node.
        let is_reclaim = covered_at.is_some_and(|node| node > common);
        let kind = if is_reclaim { CandidateKind::HierarchicalReclaim } else { CandidateKind::Borrowing };
        self.still_borrows(quota, queue).then_some(kind)
    }

    /// Whether the queue, and each cohort between it and the preemptor's path, is over its own quota.
    fn still_borrows(&self, quota: &QuotaSnapshot, queue: HierarchyIndex) -> bool {
        let mut branch = quota.tree().path(queue).take_while(|node| !self.path.contains(node));
        branch.all(|node| quota.borrows_in(node, self.request.contested))
    }

    /// For each pass, whether the preemptor may end up borrowing.
    fn passes(&self, quota: &QuotaSnapshot) -> &'static [bool] {
        let has = |wanted| self.candidates.iter().any(|(kind, _)| *kind == wanted);
        let preempts_to_borrow = self.context.queue.spec.preemption.borrow_up_to_priority.is_some();
        match (has(CandidateKind::HierarchicalReclaim), has(CandidateKind::Borrowing)) {
            (false, false) => &[true],
            _ if !preempts_to_borrow && is_at_nominal(self.context.queue, quota, self.request) => &[true],
            (false, true) if !preempts_to_borrow => &[false, true],
            _ => &[true, false],
        }
    }

    fn pass(&self, mut quota: QuotaSnapshot, may_borrow: bool, fits_topology: FitsTopology) -> Option<Vec<Victim<'a>>> {
        let fits =
            |quota: &QuotaSnapshot| quota.fits(self.request.usage) && (may_borrow || fits_nominal(quota, self.request));
        let threshold = self.context.queue.spec.preemption.borrow_up_to_priority;
        let mut victims = Vec::new();
        for (kind, Candidate { workload, .. }) in &self.candidates {
            let priority = workload.preemption_order.priority;
            let yields_to_borrower = priority < self.context.order.priority.0 && Some(priority) <= threshold;
            let reason = match kind {
                CandidateKind::SameQueue => PreemptionReason::InClusterQueue,
                CandidateKind::Borrowing if yields_to_borrower => PreemptionReason::ReclaimWhileBorrowing,
                CandidateKind::Borrowing if may_borrow => continue,
                CandidateKind::Borrowing | CandidateKind::HierarchicalReclaim => PreemptionReason::Reclamation,
            };
            if self.still_borrows(&quota, workload.node) {
                quota.remove_usage(&workload.usage);
                victims.push(Victim { workload, reason });
                if fits(&quota) && fits_topology(&victims) {
                    return Some(minimize(victims, quota, fits, fits_topology));
                }
            }
        }
        None
    }
}
