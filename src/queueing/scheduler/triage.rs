//! Sorts out which heads a cycle has to nominate. It decides the same as if it had nominated them all.
//!
//! In a full tree, most heads can neither fit nor find victims, and a little freed quota fits far more heads than can
//! get it. What becomes of those is known without an assignment, unless their turn comes while there is quota to take.

use fixedbitset::FixedBitSet;

use super::entry_iterator::Turn;
use super::quota_bounds::QuotaBounds;
use crate::queueing::cache::{ClusterQueueState, CohortTree, QueueIndex, ROOT};
use crate::queueing::queue::{CohortQueues, EquivalenceClass, ListedHead, Lookahead, Need, QueueRules};
use crate::queueing::workload::GroupRequest;

/// What nominating a head would come to.
pub(super) enum Outlook {
    /// It fits as it is, with this borrowing height.
    Fits(u32),
    /// It neither fits nor finds victims, and has no flavors left for a later cycle. With a need that is to blame, if
    /// it has no choice but that one.
    Inadmissible(Option<Need>),
    Unknown,
}

/// A head that matters only if its turn comes in time.
struct Deferred {
    /// Its turn is this one, or a later one.
    turn: Turn,
    queue: QueueIndex,
    /// Otherwise it is inadmissible, and may reserve quota.
    fits: bool,
}

#[derive(Default)]
pub(super) struct Triage {
    pub to_nominate: Vec<QueueIndex>,
    /// The heads that are inadmissible, and make no difference to any other.
    inadmissible: Vec<QueueIndex>,
    deferred: Vec<Deferred>,
    any_fits: bool,
}

/// Whether a head that finds no victims can change what the others of its cycle get. Under fair sharing, it stands for
/// its cohort until it has had its turn.
pub(super) fn affects_others(rules: QueueRules, tree: &CohortTree, fair_sharing: bool) -> bool {
    rules.reserves || (fair_sharing && tree.quota().node(ROOT).height > 1)
}

pub(super) fn outlook<'a>(
    bounds: &mut QuotaBounds<'a>,
    queue: &'a ClusterQueueState,
    lookahead: &Lookahead,
    head: &ListedHead,
) -> Outlook {
    let Some(needs) = lookahead.needs(head) else {
        // A request that can have an early flavor may go on with a later one in the next cycle.
        let (class, mut is_inadmissible) = (&*head.class, false);
        for request in &class.requests.groups {
            if lacks_all_flavors(bounds, queue, class, request) {
                is_inadmissible = true;
            } else if request.allowed.len() > 1 {
                return Outlook::Unknown;
            }
        }
        return if is_inadmissible { Outlook::Inadmissible(None) } else { Outlook::Unknown };
    };
    let mut fits = !lookahead.rules.has_starvation_guard;
    for &need in needs {
        if !bounds.is_free(need) {
            if !lookahead.rules.may_preempt || bounds.is_out_of_reach(queue, need, head.order.priority.0) {
                return Outlook::Inadmissible(Some(need));
            }
            fits = false;
        }
    }
    match fits {
        true => Outlook::Fits(needs.iter().fold(0, |height, need| bounds.borrow_height(*need).max(height))),
        false => Outlook::Unknown,
    }
}

/// True only if the request can get no flavor, even at the smallest size and by preemption.
pub(super) fn lacks_all_flavors<'a>(
    bounds: &mut QuotaBounds<'a>,
    queue: &'a ClusterQueueState,
    class: &EquivalenceClass,
    request: &GroupRequest,
) -> bool {
    request.allowed_flavors().all(|flavor| {
        let mut needs = request.usage(queue, flavor, class.requests.min_counts()).filter_map(Need::of);
        needs.any(|need| !bounds.is_free(need) && bounds.is_out_of_reach(queue, need, class.priority))
    })
}

impl Triage {
    /// Takes in the head of each queue, but for those that are `nominated` already.
    pub fn sort(&mut self, bounds: &mut QuotaBounds, queues: &CohortQueues, nominated: &FixedBitSet) {
        let tree = bounds.tree;
        self.any_fits = false;
        for index in queues.with_heads().filter(|index| !nominated.contains(index.0)) {
            let listed = queues.lookahead(index).filter(|_| !queues.remembers_head(index));
            let Some((lookahead, head)) = listed.and_then(|lookahead| Some((lookahead, lookahead.head()?))) else {
                self.to_nominate.push(index);
                continue;
            };
            let (height, fits) = match outlook(bounds, tree.queue(index), lookahead, head) {
                Outlook::Fits(height) => (height, true),
                Outlook::Inadmissible(need) if affects_others(lookahead.rules, tree, bounds.fair_sharing) => {
                    (need.map_or(0, |need| bounds.borrow_height(need)), false)
                }
                Outlook::Inadmissible(_) => {
                    self.inadmissible.push(index);
                    continue;
                }
                Outlook::Unknown => {
                    self.to_nominate.push(index);
                    continue;
                }
            };
            let turn = Turn::new(queues.loop_guard.goes_first(head.order.id), height, head.order);
            self.deferred.push(Deferred { turn, queue: index, fits });
            self.any_fits |= fits;
        }
    }

    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    /// Whether any head was deferred that fits.
    pub fn any_fits(&self) -> bool {
        self.any_fits
    }

    /// Moves so many of the first deferred heads to `to_nominate`. Returns the earliest turn of any that is left.
    pub fn undefer(&mut self, count: usize) -> Option<Turn> {
        let left = self.deferred.len().saturating_sub(count);
        let earliest = left
            .checked_sub(1)
            .map(|last| self.deferred.select_nth_unstable_by(last, |one, other| other.turn.cmp(&one.turn)).1.turn);
        self.to_nominate.extend(self.deferred.drain(left..).map(|head| head.queue));
        earliest
    }

    /// Whether all needs of any deferred head still fit.
    pub fn any_still_fits(&self, queues: &CohortQueues, mut fits: impl FnMut(Need) -> bool) -> bool {
        self.deferred.iter().filter(|head| head.fits).any(|head| {
            let needs = queues.lookahead(head.queue).and_then(|lookahead| lookahead.needs(lookahead.head()?));
            needs.is_none_or(|needs| needs.iter().all(|need| fits(*need)))
        })
    }

    /// Ends the cycle for the heads that were not nominated. Returns how many of them made way for another.
    pub fn requeue(&mut self, tree: &CohortTree, queues: &mut CohortQueues) -> usize {
        let reserving = self.deferred.drain(..).filter(|head| !head.fits).map(|head| head.queue);
        let mut passed = 0;
        for index in self.inadmissible.drain(..).chain(reserving) {
            passed += usize::from(queues.pass_listed_head(tree, index));
        }
        passed
    }
}
