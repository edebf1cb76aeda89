//! Quick answers on whether a ClusterQueue could get an amount, kept for as long as its tree's usage is the same.

use std::collections::BTreeMap;

use super::precheck::{AdmissionPrecheck, Way, find_lowest_borrower};
use super::preemption::{Rivals, may_preempt_by_share};
use crate::model::Amount;
use crate::queueing::cache::{
    ClusterQueueState, CohortTree, HierarchyIndex, PreemptionPolicy, QuotaIndex, QuotaSnapshot, QuotaView, TreeId,
    UsageOverlay,
};
use crate::queueing::queue::Need;

/// The memory behind [`QuotaBounds`], which is reused for any tree. Each entry is worked out when it is first read.
#[derive(Clone, Default)]
pub struct BoundsCache {
    /// The tree and the version that it holds for.
    tree: Option<(TreeId, u64)>,
    /// Goes up when that changes. An entry of `quotas` counts only if it has the same.
    generation: u64,
    /// By [`QuotaIndex::position`].
    quotas: Vec<Bounds>,
    lowest_borrower: Option<Option<i32>>,
    /// By cohort.
    rivals: BTreeMap<HierarchyIndex, Rivals>,
    overlay: UsageOverlay,
}

/// Of one quota, in the unit of a [`Need`]. A figure beyond that range is cut to it, and compares the same with any.
#[derive(Clone, Copy, Default)]
struct Bounds {
    generation: u64,
    available: i64,
    /// Below its subtree quota. Negative if it borrows.
    unused: i64,
    unused_local: i64,
    parent: Option<QuotaIndex>,
    height: u32,
    /// An amount and a priority that preemption cannot serve. Nor can it serve more, or a lower priority.
    out_of_reach: Option<(i64, i32)>,
}

pub struct QuotaBounds<'a> {
    pub tree: &'a CohortTree,
    pub fair_sharing: bool,
    cache: &'a mut BoundsCache,
}

impl BoundsCache {
    pub fn of<'a>(&'a mut self, tree: &'a CohortTree, fair_sharing: bool) -> QuotaBounds<'a> {
        let current = Some((tree.id(), tree.usage_version()));
        if std::mem::replace(&mut self.tree, current) != current {
            self.generation += 1;
            self.lowest_borrower = None;
            self.rivals.clear();
        }
        self.quotas.resize(self.quotas.len().max(tree.quota().resource_node_count()), Bounds::default());
        QuotaBounds { tree, fair_sharing, cache: self }
    }
}

impl<'a> QuotaBounds<'a> {
    #[inline]
    fn get(&mut self, index: QuotaIndex) -> &mut Bounds {
        if self.cache.quotas[index.position()].generation != self.cache.generation {
            self.work_out(index);
        }
        &mut self.cache.quotas[index.position()]
    }

    fn work_out(&mut self, index: QuotaIndex) {
        let cut = |amount: Amount| amount.millis().clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        let quota = self.tree.quota();
        let (node, used) = (quota.resource_node(index), quota.used(index));
        self.cache.quotas[index.position()] = Bounds {
            generation: self.cache.generation,
            available: cut(quota.available(index).min(node.potential_available)),
            unused: cut(node.subtree_quota - used),
            unused_local: cut(node.local_quota.less(used)),
            parent: node.parent,
            height: quota.node(node.node).height,
            out_of_reach: None,
        };
    }

    #[inline]
    pub fn is_free(&mut self, need: Need) -> bool {
        need.millis <= self.get(need.index).available
    }

    /// Whether it fits a snapshot in which its own queue uses no less than in the tree. A no seldom has to read more of
    /// that than the cohorts, which are few.
    pub fn still_fits(&mut self, need: Need, quota: &QuotaSnapshot) -> bool {
        let Bounds { parent, unused_local, .. } = *self.get(need.index);
        let shared = Need { millis: need.millis.saturating_sub(unused_local), ..need }.amount();
        parent.is_none_or(|parent| shared <= quota.available(parent)) && need.amount() <= quota.available(need.index)
    }

    /// As [`QuotaView::borrow_height`].
    pub fn borrow_height(&mut self, Need { mut index, mut millis }: Need) -> u32 {
        loop {
            let bounds = self.get(index);
            let Some(parent) = bounds.parent.filter(|_| millis > bounds.unused) else { return bounds.height };
            (index, millis) = (parent, millis.saturating_sub(bounds.unused_local).max(0));
        }
    }

    pub(super) fn precheck(&mut self, queue: &'a ClusterQueueState) -> AdmissionPrecheck<'a> {
        let (tree, mut lowest_borrower) = (self.tree, None);
        if queue.spec.preemption.reclaim_within_cohort != PreemptionPolicy::Never {
            lowest_borrower = *self.cache.lowest_borrower.get_or_insert_with(|| find_lowest_borrower(tree));
        }
        AdmissionPrecheck::with_lowest_borrower(tree, queue, self.fair_sharing, lowest_borrower)
    }

    /// For an amount that is not free: true only if no search for victims can succeed for a request that includes it.
    pub fn is_out_of_reach(&mut self, queue: &'a ClusterQueueState, need: Need, priority: i32) -> bool {
        let known = self.get(need.index).out_of_reach;
        if known.is_some_and(|(millis, highest)| need.millis >= millis && priority <= highest) {
            return true;
        }
        let is_out_of_reach = match self.precheck(queue).way_to_get(need.index, need.amount(), priority) {
            Some(Way::OtherQueues) if self.fair_sharing => {
                let quota = QuotaSnapshot::new(self.tree.quota(), &mut self.cache.overlay);
                !may_preempt_by_share(self.tree, queue, quota, need, priority, &mut self.cache.rivals)
            }
            way => way.is_none(),
        };
        if is_out_of_reach {
            self.get(need.index).out_of_reach = Some((need.millis, priority));
        }
        is_out_of_reach
    }
}
