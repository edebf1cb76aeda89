//! A quick test that spares a tree the walk through its pending queues when no Workload in them can be admitted.
//!
//! It may say yes in vain, but never no wrongly.

use crate::model::Amount;
use crate::queueing::cache::{
    ClusterQueueState, CohortTree, GroupResource, PreemptionPolicy, QuotaIndex, QuotaTree, QuotaView, amount_in,
};
use crate::queueing::queue::{CohortQueues, EquivalenceClass, PendingQueue};

/// What one ClusterQueue could get, at once or by preemption.
pub(super) struct AdmissionPrecheck<'a> {
    queue: &'a ClusterQueueState,
    quota: &'a QuotaTree,
    /// The lowest priority that holds quota in any queue that borrows.
    lowest_borrower: Option<i32>,
    preempts_to_borrow: bool,
}

pub fn is_worth_trying(tree: &CohortTree, queues: &CohortQueues, fair_sharing: bool) -> bool {
    let quota = tree.quota();
    let with_heads = || queues.with_heads().map(|index| tree.queue(index));
    let mut lowest_borrower = None;
    if with_heads().any(|queue| queue.spec.preemption.reclaim_within_cohort != PreemptionPolicy::Never) {
        lowest_borrower = find_lowest_borrower(tree);
    }
    with_heads().any(|queue| {
        let pending = queues.pending(queue.index);
        let preempts_to_borrow = queue.spec.preemption.preempts_to_borrow(fair_sharing);
        let precheck = AdmissionPrecheck { queue, quota, lowest_borrower, preempts_to_borrow };
        if queue.spec.strict {
            pending.head().is_some_and(|head| precheck.might_admit(&head.class))
        } else {
            precheck.might_admit_any(pending) && pending.to_try().any(|(_, class)| precheck.might_admit(class))
        }
    })
}

fn find_lowest_borrower(tree: &CohortTree) -> Option<i32> {
    let borrowers = tree.queues().iter().filter(|queue| tree.quota().borrows(queue.node));
    borrowers.filter_map(|queue| Some(queue.admitted.first_key_value()?.0.priority)).min()
}

impl<'a> AdmissionPrecheck<'a> {
    pub fn of(tree: &'a CohortTree, queue: &'a ClusterQueueState, fair_sharing: bool) -> Self {
        let policy = &queue.spec.preemption;
        let reclaims = policy.reclaim_within_cohort != PreemptionPolicy::Never;
        let lowest_borrower = reclaims.then(|| find_lowest_borrower(tree)).flatten();
        Self {
            queue,
            quota: tree.quota(),
            lowest_borrower,
            preempts_to_borrow: policy.preempts_to_borrow(fair_sharing),
        }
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
        let available = self.quota.available(index);
        if amount <= available {
            return true;
        }
        let policy = &self.queue.spec.preemption;
        let admitted = self.queue.admitted.iter();
        let own = admitted.take_while(|(order, _)| policy.within_cluster_queue.allows(priority, order.priority));
        let rest = amount.less(own.map(|(_, workload)| amount_in(&workload.usage, index)).sum());
        let reclaims = self.lowest_borrower.is_some_and(|lowest| policy.reclaim_within_cohort.allows(priority, lowest))
            && (self.preempts_to_borrow
                || rest <= self.quota.unused(index, false)
                || self.quota.is_covered_below_root(index, amount));
        (rest <= available || reclaims) && self.quota.may_fit_with_preemption(index, amount, self.preempts_to_borrow)
    }
}
