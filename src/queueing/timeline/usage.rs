//! A tree's usage at some later time.

use crate::model::Amount;
use crate::queueing::cache::{QuotaIndex, QuotaTree, QuotaView};

/// Unlike a snapshot it borrows nothing, so a plan can keep it.
#[derive(Clone, Debug)]
pub(super) struct FutureUsage(Vec<Amount>);

pub(super) struct FutureQuota<'a>(&'a QuotaTree, &'a FutureUsage);

impl FutureUsage {
    pub fn as_now(tree: &QuotaTree) -> Self {
        Self(tree.all_used().collect())
    }

    pub fn of<'a>(&'a self, tree: &'a QuotaTree) -> FutureQuota<'a> {
        FutureQuota(tree, self)
    }

    pub fn add(&mut self, tree: &QuotaTree, usage: &[(QuotaIndex, Amount)]) {
        usage.iter().for_each(|(index, amount)| self.change(tree, *index, *amount));
    }

    pub fn remove(&mut self, tree: &QuotaTree, usage: &[(QuotaIndex, Amount)]) {
        usage.iter().for_each(|(index, amount)| self.change(tree, *index, Amount::ZERO - *amount));
    }

    fn change(&mut self, tree: &QuotaTree, index: QuotaIndex, change: Amount) {
        let Some(used) = self.0.get_mut(index.position()) else { return };
        let quota = tree.resource_node(index);
        let for_parent = quota.change_for_parent(*used, change);
        *used += change;
        if let Some(parent) = quota.parent.filter(|_| !for_parent.is_zero()) {
            self.change(tree, parent, for_parent);
        }
    }
}

impl FutureQuota<'_> {
    pub fn is_within_nominal(&self, usage: &[(QuotaIndex, Amount)]) -> bool {
        usage.iter().all(|(index, amount)| *amount <= self.unused(*index, false))
    }
}

impl QuotaView for FutureQuota<'_> {
    fn tree(&self) -> &QuotaTree {
        self.0
    }

    fn used(&self, index: QuotaIndex) -> Amount {
        self.1.0.get(index.position()).copied().unwrap_or_default()
    }
}
