//! The order in which the heads of a cycle get their turn.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::flavor_assigner::Assignment;
use crate::queueing::cache::cohort_tree::QueueIndex;
use crate::queueing::cache::quota::{DominantResourceShare, FlavorResourceIndex, HierarchyIndex, QuotaTree, ROOT};
use crate::queueing::queue::pending_queue::{QueueEntry, QueueOrder};

/// The head of one queue, with what it could get if it were alone.
pub struct CycleEntry<'a> {
    pub queue: QueueIndex,
    pub node: HierarchyIndex,
    pub head: QueueEntry,
    pub assignment: Assignment<'a>,
    /// See [`super::preemption::Repeats`].
    pub goes_first: bool,
}

/// Whether the branch would borrow what the head asks for, then the branch's share with the head added.
type FairSharingKey = (bool, DominantResourceShare, QueueOrder);

/// Each list has its next entry last.
pub struct EntryIterator<'a> {
    fixed: Vec<CycleEntry<'a>>,
    /// Under fair sharing, by cohort. A queue's own claim cannot change within a cycle; a cohort's can.
    by_cohort: BTreeMap<HierarchyIndex, Vec<(FairSharingKey, CycleEntry<'a>)>>,
}

impl<'a> EntryIterator<'a> {
    pub fn new(entries: Vec<CycleEntry<'a>>, quota: &mut QuotaTree, fair_sharing: bool) -> Self {
        let mut turns = Self { fixed: Vec::new(), by_cohort: BTreeMap::new() };
        for entry in entries {
            match quota.node(entry.node).parent.filter(|_| fair_sharing && !entry.goes_first) {
                Some(cohort) => {
                    turns.by_cohort.entry(cohort).or_default().push((claim(quota, &entry, entry.node), entry))
                }
                None => turns.fixed.push(entry),
            }
        }
        turns.fixed.sort_by_key(|entry| Reverse((!entry.goes_first, entry.assignment.height, entry.head.order)));
        turns.by_cohort.values_mut().for_each(|entries| entries.sort_by_key(|(claim, _)| Reverse(*claim)));
        turns
    }

    pub fn next(&mut self, quota: &mut QuotaTree) -> Option<CycleEntry<'a>> {
        self.fixed.pop().or_else(|| {
            let cohort = self.winner(quota, ROOT)?;
            self.by_cohort.get_mut(&cohort)?.pop().map(|(_, entry)| entry)
        })
    }

    /// The cohort, at or below this one, whose next entry has the best claim here.
    fn winner(&self, quota: &mut QuotaTree, cohort: HierarchyIndex) -> Option<HierarchyIndex> {
        let next_of = |cohort| self.by_cohort.get(&cohort)?.last();
        let mut best = next_of(cohort).map(|(claim, _)| (*claim, cohort));
        // Cohorts come before queues among the children, and one without children has no entries.
        let last_cohort = *self.by_cohort.last_key_value()?.0;
        let children = quota.node(cohort).children.iter().copied().take_while(|child| *child <= last_cohort);
        for child in children.collect::<SmallVec<[HierarchyIndex; 8]>>() {
            let Some(home) = self.winner(quota, child) else { continue };
            let rival = next_of(home).map(|(_, entry)| (claim(quota, entry, child), home));
            best = best.into_iter().chain(rival).min();
        }
        best.map(|(_, home)| home)
    }
}

fn claim(quota: &mut QuotaTree, entry: &CycleEntry, branch: HierarchyIndex) -> FairSharingKey {
    let usage = &entry.assignment.usage;
    let asked = usage.iter().filter(|(_, amount)| !amount.is_zero());
    let pairs: SmallVec<[FlavorResourceIndex; 4]> =
        asked.map(|(index, _)| quota.resource_node(*index).flavor_resource).collect();
    quota.add_usage(usage);
    let claim = (quota.borrows_in(branch, &pairs), quota.dominant_resource_share(branch), entry.head.order);
    quota.remove_usage(usage);
    claim
}
