//! Tells without a search that fair sharing gives a Workload no victims in other queues.
//!
//! Until it has one of those, only its own queue's usage can fall. So the first must come from a branch whose share, as
//! it is now, is at least what ours would be with all of our own candidates gone.

use std::collections::BTreeMap;

use crate::queueing::cache::{
    ClusterQueueState, CohortTree, DominantResourceShare, HierarchyIndex, QuotaSnapshot, QuotaView,
};
use crate::queueing::queue::Need;

/// A child of a cohort that borrows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rival {
    share: DominantResourceShare,
    /// Whether it may lose a Workload and keep its share. Only then does a strategy let an equal share preempt it.
    may_keep_share: bool,
    node: HierarchyIndex,
}

/// The two children of a cohort that are the most open to preemption, since one of them may be the preemptor's own.
#[derive(Clone)]
pub struct Rivals([Option<Rival>; 2]);

impl Rivals {
    /// `quota` has the tree's own usage.
    fn of(tree: &CohortTree, cohort: HierarchyIndex, quota: &mut QuotaSnapshot) -> Self {
        let borrowers = tree.quota().node(cohort).children.iter().filter(|child| tree.quota().borrows(**child));
        let mut shares: Vec<_> = borrowers.map(|&node| (tree.quota().dominant_resource_share(node), node)).collect();
        shares.sort_unstable();
        let mut best = [None::<Rival>; 2];
        for (share, node) in shares.into_iter().rev() {
            if best[1].is_some_and(|second| second.share > share) {
                break;
            }
            let may_keep_share = tree.queue_at(node).is_none_or(|queue| {
                queue.admitted.values().any(|workload| {
                    let mut without = quota.trial();
                    without.remove_usage(&workload.usage);
                    without.dominant_resource_share(node) >= share
                })
            });
            let rival = Some(Rival { share, may_keep_share, node });
            best = [best[0].max(rival), best[0].min(rival).max(best[1])];
        }
        Self(best)
    }

    fn yield_to(&self, ours: HierarchyIndex, share: DominantResourceShare) -> bool {
        self.0.iter().flatten().any(|rival| rival.node != ours && (share, false) < (rival.share, rival.may_keep_share))
    }
}

/// It may say yes in vain, but never no wrongly. `quota` has the tree's own usage, and `rivals` keeps what follows from
/// that, by cohort.
pub fn may_preempt_by_share(
    tree: &CohortTree,
    queue: &ClusterQueueState,
    mut quota: QuotaSnapshot,
    need: Need,
    priority: i32,
    rivals: &mut BTreeMap<HierarchyIndex, Rivals>,
) -> bool {
    // Within nominal quota, no shares are compared.
    if quota.used(need.index) + need.amount() <= tree.quota().resource_node(need.index).subtree_quota {
        return true;
    }
    let cohorts = || tree.quota().path(queue.node).skip(1);
    for cohort in cohorts() {
        rivals.entry(cohort).or_insert_with(|| Rivals::of(tree, cohort, &mut quota));
    }
    quota.add_usage(&[(need.index, need.amount())]);
    for own in queue.outranked_by(priority) {
        quota.remove_usage(&own.usage);
    }
    let mut branches = tree.quota().path(queue.node).zip(cohorts());
    branches.any(|(ours, cohort)| rivals[&cohort].yield_to(ours, quota.dominant_resource_share(ours)))
}
