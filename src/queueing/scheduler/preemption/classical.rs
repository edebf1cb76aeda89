//! Preemption by priority and by whose quota it is. Follows Kueue's `pkg/scheduler/preemption/classical`.

use smallvec::SmallVec;

use super::by_domain::{Policy, may_go_in_some_order};
use super::{Candidate, DomainSearch, PreemptionContext, PreemptionReason, QuotaRequest, Victim, minimize};
use crate::queueing::cache::{AdmittedWorkload, ClusterQueueState, HierarchyIndex, QuotaSnapshot, QuotaView, ROOT};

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

/// One try at the candidates.
struct Pass<'a, 'c> {
    search: &'c ClassicalSearch<'a, 'c>,
    /// Whether the preemptor may end up borrowing.
    may_borrow: bool,
}

pub(super) fn victims<'a>(
    context: &PreemptionContext<'a, '_>,
    quota: &mut QuotaSnapshot,
    request: QuotaRequest,
    candidates: Vec<Candidate<'a>>,
) -> Option<Vec<Victim<'a>>> {
    let search = &ClassicalSearch::new(context, quota, request, &candidates);
    search.passes(quota).iter().find_map(|&may_borrow| Pass { search, may_borrow }.take_in_order(quota.trial()))
}

pub(super) fn victims_by_domain<'a>(
    context: &PreemptionContext<'a, '_>,
    quota: &mut QuotaSnapshot,
    request: QuotaRequest,
    candidates: Vec<Candidate<'a>>,
    by_domain: DomainSearch<'_, 'a>,
) -> Option<Vec<Victim<'a>>> {
    let search = &ClassicalSearch::new(context, quota, request, &candidates);
    let mut passes = search.passes(quota).iter().map(|&may_borrow| Pass { search, may_borrow });
    passes.find_map(|pass| by_domain(&pass, quota, pass.candidates().collect()))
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

impl<'a, 'c> ClassicalSearch<'a, 'c> {
    fn new(
        context: &'c PreemptionContext<'a, 'c>,
        quota: &QuotaSnapshot,
        request: QuotaRequest<'c>,
        candidates: &[Candidate<'a>],
    ) -> Self {
        let path = quota.tree().path(context.queue.node).collect();
        let mut search = Self { context, request, path, candidates: Vec::new() };
        let covered_at = quota.all_covered_at(context.queue.node, request.usage);
        for of_queue in candidates.chunk_by(|a, b| a.workload.node == b.workload.node) {
            if let Some(kind) =
                of_queue.first().and_then(|first| search.classify(quota, first.workload.node, covered_at))
            {
                search.candidates.extend(of_queue.iter().map(|candidate| (kind, *candidate)));
            }
        }
        search.candidates.sort_by_key(|(kind, candidate)| (!candidate.workload.evicted, *kind, candidate.order()));
        search
    }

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
}

impl<'a> Pass<'a, '_> {
    fn candidates(&self) -> impl Iterator<Item = Victim<'a>> {
        let context = self.search.context;
        let threshold = context.queue.spec.preemption.borrow_up_to_priority;
        self.search.candidates.iter().filter_map(move |(kind, Candidate { workload, .. })| {
            let priority = workload.preemption_order.priority;
            let yields_to_borrower = priority < context.order.priority.0 && Some(priority) <= threshold;
            let reason = match kind {
                CandidateKind::SameQueue => PreemptionReason::InClusterQueue,
                CandidateKind::Borrowing if yields_to_borrower => PreemptionReason::ReclaimWhileBorrowing,
                CandidateKind::Borrowing if self.may_borrow => return None,
                CandidateKind::Borrowing | CandidateKind::HierarchicalReclaim => PreemptionReason::Reclamation,
            };
            Some(Victim { workload, reason })
        })
    }

    fn take_in_order(&self, mut quota: QuotaSnapshot) -> Option<Vec<Victim<'a>>> {
        let mut victims = Vec::new();
        for victim in self.candidates() {
            if self.search.still_borrows(&quota, victim.workload.node) {
                quota.remove_usage(&victim.workload.usage);
                victims.push(victim);
                if self.fits(&quota) {
                    return Some(minimize(victims, quota, |quota| self.fits(quota)));
                }
            }
        }
        None
    }
}

impl Policy for Pass<'_, '_> {
    fn fits(&self, quota: &QuotaSnapshot) -> bool {
        quota.fits(self.search.request.usage) && (self.may_borrow || fits_nominal(quota, self.search.request))
    }

    fn allows(&self, mut quota: QuotaSnapshot, victims: Vec<&AdmittedWorkload>) -> bool {
        for victim in &victims {
            quota.remove_usage(&victim.usage);
        }
        may_go_in_some_order(quota, victims, |quota, victim| self.search.still_borrows(quota, victim.node))
    }
}
