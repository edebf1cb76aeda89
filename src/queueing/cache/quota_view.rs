//! What a ClusterQueue can get and how much it borrows, with the usage in the cache or that in a snapshot.

use smallvec::SmallVec;

use super::{FlavorResourceIndex, HierarchyIndex, QuotaIndex, QuotaTree, QuotaUsage, ROOT, add_to};
use crate::model::Amount;

/// How much a node borrows, for its weight. A node of weight 0 that borrows ranks above all others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DominantResourceShare {
    weightless: bool,
    /// The bits of a float that is never negative, which order as the float does.
    bits: u64,
}

impl DominantResourceShare {
    /// As metrics give it.
    pub fn exact(self) -> f64 {
        if self.weightless { f64::INFINITY } else { f64::from_bits(self.bits) }
    }

    /// As a status gives it.
    pub fn rounded(self) -> i64 {
        if self.weightless { i64::MAX } else { f64::from_bits(self.bits).ceil() as i64 }
    }
}

pub trait QuotaView {
    fn tree(&self) -> &QuotaTree;

    /// At a cohort, only what the children use beyond their local quota.
    fn used(&self, index: QuotaIndex) -> Amount;

    /// What a queue can take now, borrowing included.
    fn available(&self, index: QuotaIndex) -> Amount {
        self.headroom(index).max(Amount::ZERO)
    }

    /// Negative where quotas were lowered below what runs.
    fn headroom(&self, index: QuotaIndex) -> Amount {
        let quota = self.tree().resource_node(index);
        let used = self.used(index);
        let Some(parent) = quota.parent else { return quota.subtree_quota - used };
        let mut shared = self.headroom(parent);
        if let Some(limit) = quota.limits.borrowing {
            shared = shared.min(quota.subtree_quota + limit - used.max(quota.local_quota));
        }
        quota.local_quota.less(used) + shared
    }

    fn fits(&self, usage: &[(QuotaIndex, Amount)]) -> bool {
        usage.iter().all(|(index, amount)| *amount <= self.available(*index))
    }

    /// The lowest node, from the queue upwards, whose subtree quota covers this much more.
    fn covered_at(&self, mut index: QuotaIndex, mut amount: Amount) -> Option<HierarchyIndex> {
        loop {
            let quota = self.tree().resource_node(index);
            if self.used(index) + amount <= quota.subtree_quota {
                return Some(quota.node);
            }
            amount = amount.less(quota.local_quota.less(self.used(index)));
            index = quota.parent?;
        }
    }

    /// The lowest node, from the queue upwards, whose subtree quota covers all of the usage at once.
    fn all_covered_at(&self, queue: HierarchyIndex, usage: &[(QuotaIndex, Amount)]) -> Option<HierarchyIndex> {
        let mut rest: QuotaUsage = usage.into();
        for node in self.tree().path(queue) {
            let mut covered = true;
            for (index, amount) in &mut rest {
                let quota = self.tree().resource_node(*index);
                covered &= self.used(*index) + *amount <= quota.subtree_quota;
                *amount = amount.less(quota.local_quota.less(self.used(*index)));
                *index = quota.parent.unwrap_or(*index);
            }
            if covered {
                return Some(node);
            }
        }
        None
    }

    fn is_covered_below_root(&self, index: QuotaIndex, amount: Amount) -> bool {
        self.covered_at(index, amount).is_some_and(|node| node != ROOT)
    }

    /// Whether the amount is free, or of a kind that the queue may preempt for.
    fn may_fit_with_preemption(&self, index: QuotaIndex, amount: Amount, preempts_to_borrow: bool) -> bool {
        let quota = self.tree().resource_node(index);
        amount <= quota.potential_available
            && (preempts_to_borrow
                || amount <= quota.subtree_quota
                || amount <= self.available(index)
                || self.is_covered_below_root(index, amount))
    }

    /// How far up the tree the amount would be borrowed from; 0 within nominal quota.
    fn borrow_height(&self, index: QuotaIndex, amount: Amount) -> u32 {
        self.tree().node(self.covered_at(index, amount).unwrap_or(ROOT)).height
    }

    /// What is left below the queue's nominal quota, or below its borrowing limit.
    fn unused(&self, index: QuotaIndex, borrowing: bool) -> Amount {
        let quota = self.tree().resource_node(index);
        let extra = if borrowing { quota.limits.borrowing.unwrap_or(Amount::MAX) } else { Amount::ZERO };
        (quota.subtree_quota + extra).less(self.used(index))
    }

    fn is_borrowing(&self, index: QuotaIndex) -> bool {
        self.used(index) > self.tree().resource_node(index).subtree_quota
    }

    fn borrows_in(&self, node: HierarchyIndex, flavor_resources: &[FlavorResourceIndex]) -> bool {
        flavor_resources.iter().filter_map(|key| self.tree().find(node, *key)).any(|index| self.is_borrowing(index))
    }

    fn borrows(&self, node: HierarchyIndex) -> bool {
        self.tree().quotas_of(node).any(|index| self.is_borrowing(index))
    }

    /// The largest part, in thousandths, that the node borrows of any resource, divided by its weight.
    fn dominant_resource_share(&self, node: HierarchyIndex) -> DominantResourceShare {
        let tree = self.tree();
        let Some(parent) = tree.node(node).parent else { return DominantResourceShare::default() };
        let mut borrowed = SmallVec::new();
        for index in tree.quotas_of(node).filter(|index| self.is_borrowing(*index)) {
            let amount = self.used(index) - tree.resource_node(index).subtree_quota;
            add_to(&mut borrowed, tree.flavor_resource_of(index).resource_id, amount);
        }
        let ratios = borrowed.iter().filter_map(|(resource, amount)| {
            let lendable = tree.node(parent).lendable.get(*resource).filter(|lendable| !lendable.is_zero())?;
            Some(amount.millis() as f64 * 1000.0 / lendable.millis() as f64)
        });
        let ratio = ratios.fold(0.0, f64::max);
        match tree.node(node).weight {
            weight if weight > 0.0 => DominantResourceShare { weightless: false, bits: (ratio / weight).to_bits() },
            _ => DominantResourceShare { weightless: ratio > 0.0, bits: ratio.to_bits() },
        }
    }
}
