//! The members of one class of pending Workloads, in order.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::QueueOrder;

/// Up to this many take less room in a list than in a tree, whose smallest node has 280 bytes.
const MAX_IN_LIST: usize = 8;

/// A sorted set. Most classes have a member or two, and some have nearly the whole queue.
#[derive(Clone, Debug)]
pub(super) enum ClassMembers {
    List(SmallVec<[QueueOrder; 1]>),
    Tree(BTreeSet<QueueOrder>),
}

impl Default for ClassMembers {
    fn default() -> Self {
        Self::List(SmallVec::new())
    }
}

impl ClassMembers {
    pub fn insert(&mut self, order: QueueOrder) {
        match self {
            Self::List(list) => match list.binary_search(&order) {
                Ok(_) => {}
                Err(index) if list.len() < MAX_IN_LIST => list.insert(index, order),
                Err(_) => *self = Self::Tree(list.iter().copied().chain([order]).collect()),
            },
            Self::Tree(tree) => _ = tree.insert(order),
        }
    }

    pub fn remove(&mut self, order: &QueueOrder) {
        match self {
            Self::List(list) => list.retain(|member| member != order),
            Self::Tree(tree) => _ = tree.remove(order),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &QueueOrder> {
        let (list, tree) = match self {
            Self::List(list) => (&list[..], Default::default()),
            Self::Tree(tree) => (&[][..], tree.iter()),
        };
        list.iter().chain(tree)
    }

    pub fn first(&self) -> Option<&QueueOrder> {
        self.iter().next()
    }

    pub fn len(&self) -> usize {
        match self {
            Self::List(list) => list.len(),
            Self::Tree(tree) => tree.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use super::*;
    use crate::queueing::workload::WorkloadStore;

    #[test]
    fn it_agrees_with_a_tree_at_every_size() {
        let (mut rng, mut store) = (fastrand::Rng::with_seed(1), WorkloadStore::default());
        for size in 1..4 * MAX_IN_LIST {
            let order =
                |_| QueueOrder { priority: Reverse(rng.i32(0..3)), queued_at: rng.i64(0..3), id: store.new_id() };
            let orders: Vec<_> = (0..size).map(order).collect();
            let (mut members, mut plain) = (ClassMembers::default(), BTreeSet::new());
            for _ in 0..100 {
                let order = orders[rng.usize(..size)];
                if rng.bool() {
                    members.insert(order);
                    plain.insert(order);
                } else {
                    members.remove(&order);
                    plain.remove(&order);
                }
                assert_eq!(Vec::from_iter(members.iter()), Vec::from_iter(&plain));
                assert_eq!((members.first(), members.len()), (plain.first(), plain.len()));
            }
        }
    }
}
