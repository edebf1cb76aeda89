//! A quick test that spares a tree the walk through its lines when nobody in them can start.
//!
//! It may say yes in vain, but never no wrongly.

use crate::model::Amount;
use crate::queueing::cache::cohort_tree::{ClusterQueueState, CohortTree};
use crate::queueing::cache::quota::{QuotaIndex, QuotaTree, amount_in};
use crate::queueing::cache::spec::PreemptionPolicy;
use crate::queueing::queue::pending_queue::{EquivalenceClass, PendingQueue};

/// What one queue could get, by waiting for nothing or by preemption.
struct AdmissionPrecheck<'a> {
    queue: &'a ClusterQueueState,
    quota: &'a QuotaTree,
    /// The lowest priority that holds quota in any queue that borrows.
    lowest_borrower: Option<i32>,
    preempts_to_borrow: bool,
}

fn lowest_priority(queue: &ClusterQueueState) -> Option<i32> {
    queue.admitted.first_key_value().map(|(seniority, _)| seniority.priority)
}

impl CohortTree {
    pub(crate) fn is_worth_trying(&self, fair_sharing: bool) -> bool {
        let reclaims = self
            .with_heads
            .iter()
            .any(|index| self.queues[*index].spec.preemption.reclaim_within_cohort != PreemptionPolicy::Never);
        let borrowers = self.queues.iter().take_while(|_| reclaims).filter(|queue| self.quota.borrows(queue.node));
        let lowest_borrower = borrowers.filter_map(lowest_priority).min();
        self.with_heads.iter().any(|&index| {
            let (queue, pending) = (&self.queues[index], &self.pending[index]);
            let prospect = AdmissionPrecheck {
                queue,
                quota: &self.quota,
                lowest_borrower,
                preempts_to_borrow: queue.spec.preemption.evicts_to_borrow(fair_sharing),
            };
            if queue.spec.strict {
                pending.head(&queue.scores).is_some_and(|head| prospect.is_open_to(&head.class))
            } else {
                prospect.is_open_to_any_in(pending) && pending.to_try().any(|(_, class)| prospect.is_open_to(class))
            }
        })
    }
}

impl AdmissionPrecheck<'_> {
    /// Costs the same however long the line is.
    fn is_open_to_any_in(&self, pending: &PendingQueue) -> bool {
        pending.highest_priority().is_some_and(|priority| {
            pending.common_needs().all(|(group, resource, amount)| {
                self.queue.quotas[group].iter().any(|cells| self.might_get(cells[resource], amount, priority))
            })
        })
    }

    fn is_open_to(&self, class: &EquivalenceClass) -> bool {
        class.requests.groups.iter().all(|part| {
            part.allowed_flavors().any(|flavor| {
                let mut usage = part.usage(self.queue, flavor, class.requests.min_counts());
                usage.all(|(index, amount)| self.might_get(index, amount, class.priority))
            })
        })
    }

    fn might_get(&self, index: QuotaIndex, amount: Amount, priority: i32) -> bool {
        let (policy, quota) = (&self.queue.spec.preemption, self.quota);
        let available = quota.available(index);
        if amount <= available {
            return true;
        }
        let own = self
            .queue
            .admitted
            .values()
            .take_while(|it| policy.within_cluster_queue.allows(priority, it.preemption_order.priority));
        let rest = amount.less(own.map(|admitted| amount_in(&admitted.usage, index)).sum());
        let reclaims = self.lowest_borrower.is_some_and(|lowest| policy.reclaim_within_cohort.allows(priority, lowest))
            && (self.preempts_to_borrow
                || rest <= quota.unused(index, false)
                || quota.is_covered_below_root(index, amount));
        (rest <= available || reclaims) && quota.may_fit_with_preemption(index, amount, self.preempts_to_borrow)
    }
}
