//! Preemption by priority and by whose quota it is.

use smallvec::SmallVec;

use super::{Candidate, Cause, Contest, HasRoom, Victim};
use crate::model::Amount;
use crate::queueing::quota::{CellId, NodeId, PairId, Quota, ROOT};

/// In the order in which they are evicted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    /// It borrows from a subtree whose own quota covers the preemptor.
    Debtor,
    /// It borrows, but the preemptor has no better right to the quota.
    Rival,
    SameQueue,
}

struct Trial<'a, 'c> {
    candidates: Vec<(Standing, Candidate<'a>)>,
    /// From the preemptor's queue to the root.
    path: SmallVec<[NodeId; 4]>,
    contested: &'c [PairId],
    usage: &'c [(CellId, Amount)],
}

pub(super) fn victims<'a>(
    contest: &mut Contest<'a, '_>,
    candidates: Vec<Candidate<'a>>,
    contested: &[PairId],
    usage: &[(CellId, Amount)],
    has_room: HasRoom,
) -> Vec<Victim<'a>> {
    let (quota, queue) = (&*contest.quota, contest.member.node);
    let mut trial = Trial { candidates: Vec::new(), path: quota.path(queue).collect(), contested, usage };
    let covered_at = quota.all_covered_at(queue, usage);
    for of_queue in candidates.chunk_by(|a, b| a.holder.node == b.holder.node) {
        let standing = of_queue.first().and_then(|first| trial.standing(quota, first.holder.node, covered_at));
        trial.candidates.extend(of_queue.iter().filter_map(|candidate| Some((standing?, *candidate))));
    }
    trial.candidates.sort_by_key(|(standing, candidate)| (!candidate.holder.evicted, *standing, candidate.turn()));
    let passes = trial.passes(contest);
    passes.iter().find_map(|borrowing| trial.pass(contest, *borrowing, has_room)).unwrap_or_default()
}

pub(super) fn reaches_other_queues(
    contest: &Contest,
    has_own: bool,
    contested: &[PairId],
    usage: &[(CellId, Amount)],
) -> bool {
    contest.member.spec.preemption.borrow_up_to_priority.is_some()
        || contest.quota.all_covered_at(contest.member.node, usage).is_some_and(|node| node != ROOT)
        || (!is_at_nominal(contest, contested) && (has_own || within_nominal(contest.quota, usage)))
}

fn is_at_nominal(contest: &Contest, contested: &[PairId]) -> bool {
    contest.quota.cells_of(contest.member.node).any(|cell| contested.contains(&cell.pair) && cell.used >= cell.total)
}

fn within_nominal(quota: &Quota, usage: &[(CellId, Amount)]) -> bool {
    usage.iter().all(|(cell, amount)| *amount <= quota.unused(*cell, false))
}

impl<'a> Trial<'a, '_> {
    fn standing(&self, quota: &Quota, queue: NodeId, covered_at: Option<NodeId>) -> Option<Standing> {
        let common = quota.path(queue).find(|node| self.path.contains(node))?;
        if common == queue {
            return Some(Standing::SameQueue);
        }
        // Of two nodes on one path, the higher number is the lower node.
        let standing = if covered_at.is_some_and(|node| node > common) { Standing::Debtor } else { Standing::Rival };
        self.still_borrows(quota, queue).then_some(standing)
    }

    /// Whether the queue, and each cohort between it and the preemptor's path, is over its own quota.
    fn still_borrows(&self, quota: &Quota, queue: NodeId) -> bool {
        quota
            .path(queue)
            .take_while(|node| !self.path.contains(node))
            .all(|node| quota.borrows_in(node, self.contested))
    }

    /// For each pass, whether the preemptor may end up borrowing.
    fn passes(&self, contest: &Contest) -> &'static [bool] {
        let has = |wanted| self.candidates.iter().any(|(standing, _)| *standing == wanted);
        let evicts_to_borrow = contest.member.spec.preemption.borrow_up_to_priority.is_some();
        match (has(Standing::Debtor), has(Standing::Rival)) {
            (false, false) => &[true],
            _ if !evicts_to_borrow && is_at_nominal(contest, self.contested) => &[true],
            (false, true) if !evicts_to_borrow => &[false, true],
            _ => &[true, false],
        }
    }

    fn pass(&self, contest: &mut Contest<'a, '_>, borrowing: bool, has_room: HasRoom) -> Option<Vec<Victim<'a>>> {
        let fits = |quota: &Quota| quota.fits(self.usage) && (borrowing || within_nominal(quota, self.usage));
        let threshold = contest.member.spec.preemption.borrow_up_to_priority;
        let mut victims = Vec::new();
        for (standing, Candidate { holder, .. }) in &self.candidates {
            let priority = holder.seniority.priority;
            let yields_to_borrower = priority < contest.rank.priority.0 && threshold.is_some_and(|t| priority <= t);
            let cause = match standing {
                Standing::SameQueue => Cause::InClusterQueue,
                Standing::Rival if yields_to_borrower => Cause::ReclaimWhileBorrowing,
                Standing::Rival if borrowing => continue,
                Standing::Rival | Standing::Debtor => Cause::Reclamation,
            };
            if self.still_borrows(contest.quota, holder.node) {
                contest.quota.give_back(&holder.usage);
                victims.push(Victim { holder, cause });
                if fits(contest.quota) && has_room(&victims) {
                    return Some(contest.spare_needless(victims, fits, has_room));
                }
            }
        }
        contest.restore(&victims);
        None
    }
}
