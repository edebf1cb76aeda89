//! Usage that differs from the cache's, for a cycle or a trial. It costs what it changes, whatever the tree's size.

use super::{QuotaIndex, QuotaTree, QuotaView};
use crate::model::Amount;

/// The memory behind a snapshot, which is reused for any tree. It holds no usage while no snapshot borrows it.
#[derive(Clone, Debug, Default)]
pub struct UsageOverlay {
    /// By [`QuotaIndex`]. `None` where the tree's own usage applies.
    used: Vec<Option<Amount>>,
    /// Each entry of `used` that was overwritten, with its earlier value.
    journal: Vec<(QuotaIndex, Option<Amount>)>,
}

/// A tree's quota with changes to its usage. The changes end when the snapshot is dropped.
pub struct QuotaSnapshot<'a> {
    tree: &'a QuotaTree,
    overlay: &'a mut UsageOverlay,
    /// Earlier entries of the journal belong to the snapshots that this one is a trial of.
    journal_start: usize,
}

impl<'a> QuotaSnapshot<'a> {
    pub fn new(tree: &'a QuotaTree, overlay: &'a mut UsageOverlay) -> Self {
        overlay.used.resize(overlay.used.len().max(tree.resource_node_count()), None);
        Self { tree, overlay, journal_start: 0 }
    }

    /// A snapshot of this snapshot.
    pub fn trial(&mut self) -> QuotaSnapshot<'_> {
        QuotaSnapshot { tree: self.tree, journal_start: self.overlay.journal.len(), overlay: self.overlay }
    }

    pub fn add_usage(&mut self, usage: &[(QuotaIndex, Amount)]) {
        for (index, amount) in usage {
            self.change_usage(*index, *amount);
        }
    }

    pub fn remove_usage(&mut self, usage: &[(QuotaIndex, Amount)]) {
        for (index, amount) in usage {
            self.change_usage(*index, Amount::ZERO - *amount);
        }
    }

    /// For this node alone: its parent has to be raised too.
    pub fn raise_usage(&mut self, index: QuotaIndex, used: Amount) {
        if used > self.used(index) {
            let earlier = self.overlay.used[index.0].replace(used);
            self.overlay.journal.push((index, earlier));
        }
    }

    fn change_usage(&mut self, index: QuotaIndex, change: Amount) {
        let used = self.used(index);
        let earlier = self.overlay.used[index.0].replace(used + change);
        self.overlay.journal.push((index, earlier));
        let quota = self.tree.resource_node(index);
        let for_parent = quota.change_for_parent(used, change);
        if let Some(parent) = quota.parent.filter(|_| !for_parent.is_zero()) {
            self.change_usage(parent, for_parent);
        }
    }
}

impl QuotaView for QuotaSnapshot<'_> {
    fn tree(&self) -> &QuotaTree {
        self.tree
    }

    fn used(&self, index: QuotaIndex) -> Amount {
        self.overlay.used[index.0].unwrap_or_else(|| self.tree.used(index))
    }
}

impl Drop for QuotaSnapshot<'_> {
    fn drop(&mut self) {
        for (index, earlier) in self.overlay.journal.drain(self.journal_start..).rev() {
            self.overlay.used[index.0] = earlier;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queueing::cache::{FlavorQuotasInfo, QuotaLimits, QuotaTreeBuilder, ResourceGroupInfo};

    #[test]
    fn a_snapshot_agrees_with_a_changed_tree_and_a_dropped_trial_leaves_nothing() {
        let units = |count: i32| Amount::from_units(count);
        let limits = QuotaLimits { nominal: units(4), borrowing: None, lending: Some(units(3)) };
        let flavors = vec![FlavorQuotasInfo { name: "f".into(), limits: vec![limits] }];
        let groups = [ResourceGroupInfo { resources: vec!["cpu".into()], flavors }];
        let mut builder = QuotaTreeBuilder::default();
        let cohort = builder.add_node(&"all".into(), None, 1.0, &[]);
        let queues = ["a", "b"].map(|name| builder.add_node(&name.into(), Some(cohort), 1.0, &groups));
        let mut tree = builder.build();
        let [a, b] = queues.map(|queue| tree.ensure_quota(queue, &"f".into(), &"cpu".into()));
        tree.add_usage(&[(a, units(2))]);
        let mut changed = tree.clone();
        changed.add_usage(&[(a, units(4))]);

        let mut overlay = UsageOverlay::default();
        let mut snapshot = QuotaSnapshot::new(&tree, &mut overlay);
        snapshot.add_usage(&[(a, units(4))]);
        assert_eq!([snapshot.available(b), changed.available(b), tree.available(b)], [2, 2, 6].map(units));
        let mut trial = snapshot.trial();
        trial.remove_usage(&[(a, units(6))]);
        assert_eq!(trial.available(b), units(7));
        drop(trial);
        assert_eq!(snapshot.available(b), units(2));
        drop(snapshot);
        assert!(overlay.journal.is_empty() && overlay.used.iter().all(Option::is_none));
    }
}
