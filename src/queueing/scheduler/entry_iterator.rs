//! The order in which the entries of a cycle get their turn.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::{AssignmentMode, CycleEntry};
use crate::queueing::cache::{DominantResourceShare, HierarchyIndex, QuotaSnapshot, QuotaTree, QuotaView, ROOT};
use crate::queueing::queue::QueueOrder;

/// An entry's place in the order without fair sharing. The smallest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    goes_later: bool,
    height: u32,
    order: QueueOrder,
}

impl Turn {
    pub fn new(goes_first: bool, height: u32, order: QueueOrder) -> Self {
        Self { goes_later: !goes_first, height, order }
    }
}

/// An entry with its position among those of the cycle.
type Numbered<'e, 'a> = (usize, &'e CycleEntry<'a>);

/// How a branch of the tree would stand with an entry admitted. The smallest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct FairSharingKey {
    /// Whether it would borrow any of what the entry requests.
    borrows: bool,
    share: DominantResourceShare,
    order: QueueOrder,
}

/// Each list has its next entry last.
pub(super) struct EntryIterator<'e, 'a> {
    tree: &'a QuotaTree,
    /// The entries that fair sharing does not order. They go first.
    fixed: Vec<Numbered<'e, 'a>>,
    /// Under fair sharing, by cohort. A ClusterQueue's key cannot change within a cycle; a cohort's can.
    by_cohort: BTreeMap<HierarchyIndex, Vec<(FairSharingKey, Numbered<'e, 'a>)>>,
}

impl<'e, 'a> EntryIterator<'e, 'a> {
    pub fn new(
        entries: &'e [CycleEntry<'a>],
        tree: &'a QuotaTree,
        mut quota: QuotaSnapshot,
        fair_sharing: bool,
    ) -> Self {
        let mut ordered = Self { tree, fixed: Vec::new(), by_cohort: BTreeMap::new() };
        for (position, entry) in entries.iter().enumerate().filter(|(_, it)| it.assignment.mode > AssignmentMode::NoFit)
        {
            match tree.node(entry.queue.node).parent {
                Some(cohort) if fair_sharing && !entry.goes_first => {
                    let key = fair_sharing_key(quota.trial(), entry, entry.queue.node);
                    ordered.by_cohort.entry(cohort).or_default().push((key, (position, entry)));
                }
                _ => ordered.fixed.push((position, entry)),
            }
        }
        ordered.fixed.sort_unstable_by_key(|(_, entry)| Reverse(entry.turn()));
        for entries in ordered.by_cohort.values_mut() {
            entries.sort_unstable_by_key(|(key, _)| Reverse(*key));
        }
        ordered
    }

    pub fn next(&mut self, mut quota: QuotaSnapshot) -> Option<Numbered<'e, 'a>> {
        self.fixed.pop().or_else(|| {
            let cohort = self.winner(&mut quota, ROOT)?;
            self.by_cohort.get_mut(&cohort)?.pop().map(|(_, entry)| entry)
        })
    }

    /// The cohort, at or below this one, whose next entry has the smallest key here.
    fn winner(&self, quota: &mut QuotaSnapshot, cohort: HierarchyIndex) -> Option<HierarchyIndex> {
        let next_of = |cohort| self.by_cohort.get(&cohort)?.last();
        let mut best = next_of(cohort).map(|(key, _)| (*key, cohort));
        // Cohorts come before queues among the children, and one without children has no entries.
        let last_cohort = *self.by_cohort.last_key_value()?.0;
        for &child in self.tree.node(cohort).children.iter().take_while(|child| **child <= last_cohort) {
            let Some(winner) = self.winner(quota, child) else { continue };
            let rival = next_of(winner).map(|(_, (_, entry))| (fair_sharing_key(quota.trial(), entry, child), winner));
            best = best.into_iter().chain(rival).min();
        }
        best.map(|(_, winner)| winner)
    }
}

fn fair_sharing_key(mut quota: QuotaSnapshot, entry: &CycleEntry, branch: HierarchyIndex) -> FairSharingKey {
    quota.add_usage(&entry.assignment.usage);
    let requested = entry.assignment.usage.iter().filter(|(_, amount)| !amount.is_zero());
    let requested: SmallVec<[_; 4]> =
        requested.map(|(index, _)| quota.tree().resource_node(*index).flavor_resource).collect();
    let borrows = quota.borrows_in(branch, &requested);
    FairSharingKey { borrows, share: quota.dominant_resource_share(branch), order: entry.head.order }
}
