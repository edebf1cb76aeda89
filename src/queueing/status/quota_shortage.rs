//! Which quota of a flavor a Workload lacks most, and why it is short.

use crate::api::pod::is_extended_resource;
use crate::model::Amount;
use crate::model::reason::{QuotaCause, QuotaShortage};
use crate::queueing::cache::{ClusterQueueState, PreemptionPolicy, QuotaIndex, QuotaTree, QuotaView};

/// `None` if enough of everything is `free`. A loan is the cause only if its return would be enough.
pub(super) fn scarcest(
    quota: &QuotaTree,
    queue: &ClusterQueueState,
    needs: impl Iterator<Item = (QuotaIndex, Amount)>,
    free: impl Fn(QuotaIndex) -> Amount,
) -> Option<QuotaShortage> {
    let is_lent = |index, needed| needed <= quota.unused(index, false);
    let (index, needed) = needs.filter(|(index, needed)| *needed > free(*index)).min_by_key(|&(index, needed)| {
        let percent_free = (100.0 * free(index).as_f64() / needed.as_f64()) as u32;
        (is_lent(index, needed), percent_free, !is_extended_resource(&quota.flavor_resource_of(index).resource))
    })?;
    let reclaims = match queue.spec.preemption.reclaim_within_cohort {
        PreemptionPolicy::Never => "Never",
        PreemptionPolicy::LowerPriority | PreemptionPolicy::LowerOrNewerEqualPriority => "LowerPriority",
        PreemptionPolicy::Any => "Any",
    };
    let cause = if is_lent(index, needed) {
        Some(QuotaCause::Lent { reclaims })
    } else {
        limit_in_the_way(quota, index, needed)
    };
    let info = quota.flavor_resource_of(index);
    Some(QuotaShortage {
        flavor: info.flavor.clone(),
        resource: info.resource.clone(),
        free: free(index),
        needed,
        cause,
    })
}

/// The lowest borrowing limit, from the queue upwards, that this much more would exceed.
fn limit_in_the_way(quota: &QuotaTree, own: QuotaIndex, mut amount: Amount) -> Option<QuotaCause> {
    let mut index = own;
    loop {
        let node = quota.resource_node(index);
        let parent = node.parent?;
        if let Some(limit) = node.limits.borrowing.filter(|_| amount > quota.unused(index, true)) {
            let cohort = (index != own).then(|| quota.node(node.node).name.clone());
            return Some(QuotaCause::BorrowingLimit { cohort, limit });
        }
        (amount, index) = (node.change_for_parent(quota.used(index), amount), parent);
    }
}
