//! A quick test that spares a tree the walk through its pending queues when no Workload in them can be admitted.
//!
//! It may say yes in vain, but never no wrongly.

use super::quota_bounds::QuotaBounds;
use super::triage::{Outlook, lacks_all_flavors, outlook};
use crate::model::Amount;
use crate::queueing::cache::{
    ClusterQueueState, CohortTree, GroupResource, PreemptionPolicy, QuotaIndex, QuotaTree, QuotaView, amount_in,
};
use crate::queueing::queue::{CohortQueues, EquivalenceClass, ListedHead, Lookahead, Need, PendingQueue};

/// What one ClusterQueue could get, at once or by preemption.
pub(super) struct AdmissionPrecheck<'a> {
    queue: &'a ClusterQueueState,
    quota: &'a QuotaTree,
    /// The lowest priority that holds quota in any queue that borrows.
    lowest_borrower: Option<i32>,
    preempts_to_borrow: bool,
}

/// The least that it may take to get an amount.
pub(super) enum Way {
    /// It is free, or Workloads of the same queue hold it.
    OwnQueue,
    OtherQueues,
}

pub fn is_worth_trying(bounds: &mut QuotaBounds, queues: &CohortQueues) -> bool {
    let tree = bounds.tree;
    // A yes usually comes from a head, so no queue is searched before each has shown that.
    let has_viable_head = queues.with_heads().any(|index| {
        let queue = tree.queue(index);
        if let Some(lookahead) = queues.lookahead(index) {
            return lookahead.head().is_some_and(|head| is_viable(bounds, queue, lookahead, head));
        }
        let (pending, precheck) = (queues.pending(index), bounds.precheck(queue));
        if queue.spec.strict {
            pending.head().is_some_and(|head| precheck.might_admit(&head.class))
        } else {
            precheck.might_admit_any(pending) && pending.to_try().any(|(_, class)| precheck.might_admit(class))
        }
    });
    has_viable_head
        || queues.with_heads().any(|index| {
            let lookahead = queues.lookahead(index).filter(|lookahead| !lookahead.rules.strict);
            lookahead.is_some_and(|it| has_viable_class(bounds, tree.queue(index), it, queues.pending(index)))
        })
}

fn has_viable_class<'a>(
    bounds: &mut QuotaBounds<'a>,
    queue: &'a ClusterQueueState,
    lookahead: &Lookahead,
    pending: &PendingQueue,
) -> bool {
    let (common_needs, priority) = lookahead.common_needs();
    let mut might_get = |need: &Need| {
        bounds.is_free(*need) || (lookahead.rules.may_preempt && !bounds.is_out_of_reach(queue, *need, priority))
    };
    if !common_needs.iter().all(|alternatives| alternatives.iter().any(&mut might_get)) {
        return false;
    }
    lookahead.listed().iter().any(|head| is_viable(bounds, queue, lookahead, head))
        || (!lookahead.is_complete() && pending.to_try().any(|(_, class)| has_flavors(bounds, queue, class)))
}

fn is_viable<'a>(
    bounds: &mut QuotaBounds<'a>,
    queue: &'a ClusterQueueState,
    lookahead: &Lookahead,
    head: &ListedHead,
) -> bool {
    match lookahead.needs(head) {
        Some(_) => !matches!(outlook(bounds, queue, lookahead, head), Outlook::Inadmissible(_)),
        None => has_flavors(bounds, queue, &head.class),
    }
}

fn has_flavors<'a>(bounds: &mut QuotaBounds<'a>, queue: &'a ClusterQueueState, class: &EquivalenceClass) -> bool {
    !class.requests.groups.iter().any(|request| lacks_all_flavors(bounds, queue, class, request))
}

pub(super) fn find_lowest_borrower(tree: &CohortTree) -> Option<i32> {
    let borrowers = tree.queues().iter().filter(|queue| tree.quota().borrows(queue.node));
    borrowers.filter_map(|queue| Some(queue.admitted.first_key_value()?.0.priority)).min()
}

impl<'a> AdmissionPrecheck<'a> {
    pub fn of(tree: &'a CohortTree, queue: &'a ClusterQueueState, fair_sharing: bool) -> Self {
        let reclaims = queue.spec.preemption.reclaim_within_cohort != PreemptionPolicy::Never;
        Self::with_lowest_borrower(tree, queue, fair_sharing, reclaims.then(|| find_lowest_borrower(tree)).flatten())
    }

    pub fn with_lowest_borrower(
        tree: &'a CohortTree,
        queue: &'a ClusterQueueState,
        fair_sharing: bool,
        lowest_borrower: Option<i32>,
    ) -> Self {
        let preempts_to_borrow = queue.spec.preemption.preempts_to_borrow(fair_sharing);
        Self { queue, quota: tree.quota(), lowest_borrower, preempts_to_borrow }
    }

    /// Costs the same however long the queue is.
    fn might_admit_any(&self, pending: &PendingQueue) -> bool {
        let Some(priority) = pending.highest_priority() else { return false };
        pending.common_needs().all(|(GroupResource { group, resource }, amount)| {
            self.queue.quotas[group].iter().any(|of_flavor| self.might_get(of_flavor[resource], amount, priority))
        })
    }

    pub fn might_admit(&self, class: &EquivalenceClass) -> bool {
        class.requests.groups.iter().all(|request| {
            request.allowed_flavors().any(|flavor| {
                let mut usage = request.usage(self.queue, flavor, class.requests.min_counts());
                usage.all(|(index, amount)| self.might_get(index, amount, class.priority))
            })
        })
    }

    fn might_get(&self, index: QuotaIndex, amount: Amount, priority: i32) -> bool {
        self.way_to_get(index, amount, priority).is_some()
    }

    /// If there is none, there is none for a larger amount or a lower priority either.
    pub fn way_to_get(&self, index: QuotaIndex, amount: Amount, priority: i32) -> Option<Way> {
        let available = self.quota.available(index);
        if amount <= available {
            return Some(Way::OwnQueue);
        }
        let rest = amount.less(self.queue.outranked_by(priority).map(|own| amount_in(&own.usage, index)).sum());
        let policy = self.queue.spec.preemption.reclaim_within_cohort;
        let reclaims = || {
            self.lowest_borrower.is_some_and(|lowest| policy.allows(priority, lowest))
                && (self.preempts_to_borrow
                    || rest <= self.quota.unused(index, false)
                    || self.quota.is_covered_below_root(index, amount))
        };
        let way = if rest <= available { Some(Way::OwnQueue) } else { reclaims().then_some(Way::OtherQueues) };
        way.filter(|_| self.quota.may_fit_with_preemption(index, amount, self.preempts_to_borrow))
    }
}
