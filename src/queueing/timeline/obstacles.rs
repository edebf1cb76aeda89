//! The reserved starts that a job would run into if it started now.

use std::borrow::Cow;
use std::sync::Arc;

use super::UNKNOWN;
use super::plan::{Claim, Plan, Promise};
use super::search::{flavor_choices, smallest_usage};
use super::usage::FutureUsage;
use crate::model::Amount;
use crate::queueing::cache::{
    AdmittedWorkload, ClusterQueueState, CohortTree, QuotaIndex, QuotaSnapshot, QuotaTree, QuotaUsage, QuotaView,
};
use crate::queueing::queue::starvation_guard::GuardedFlavor;
use crate::queueing::queue::{EquivalenceClass, QueueEntry};
use crate::queueing::workload::GroupRequest;
use crate::topology::{TasAssignment, TasCache};

pub struct Obstacles<'a> {
    quota: &'a QuotaTree,
    queue: &'a ClusterQueueState,
    class: &'a EquivalenceClass,
    all: Vec<Obstacle<'a>>,
    is_over_cap: bool,
}

struct Obstacle<'a> {
    claim: &'a Claim,
    /// Without the job's own claims.
    total: Cow<'a, FutureUsage>,
    /// A job that borrows cannot keep another queue from its nominal quota.
    only_if_borrowing: bool,
}

impl Claim {
    fn is_reached_by(&self, class: &EquivalenceClass, now: i64) -> bool {
        self.holder.is_some() && self.start < now.saturating_add(class.holds_for.max(1))
    }

    /// A start that is promised within nominal quota must stay so, or a lender could move it.
    fn stays_within_nominal(&self, total: &impl QuotaView, (index, amount): (QuotaIndex, Amount)) -> bool {
        self.promise != Promise::WithinNominal
            || self.usage.iter().all(|(claimed, _)| *claimed != index)
            || amount <= total.unused(index, false)
    }
}

/// Whether `fits` all that the request needs in this flavor, at its smallest size.
fn fits_in(
    class: &EquivalenceClass,
    queue: &ClusterQueueState,
    (request, flavor): (&GroupRequest, usize),
    fits: impl FnMut((QuotaIndex, Amount)) -> bool,
) -> bool {
    request.usage(queue, flavor, class.requests.min_counts()).all(fits)
}

impl Plan {
    /// A quick test against the claims of the job's own queue. It may say yes in vain.
    pub fn may_go_ahead(
        &self,
        tree: &CohortTree,
        queue: &ClusterQueueState,
        class: &EquivalenceClass,
        now: i64,
    ) -> bool {
        self.claims.iter().filter(|claim| claim.is_of(queue.index)).all(|claim| {
            let total = claim.total.of(tree.quota());
            let fits = |need: (QuotaIndex, Amount)| {
                need.1 <= total.available(need.0) && claim.stays_within_nominal(&total, need)
            };
            let has_flavor = |request: &GroupRequest| {
                request.allowed_flavors().any(|flavor| fits_in(class, queue, (request, flavor), fits))
            };
            claim.under_cap.as_ref().is_none_or(|room| room.allows(class))
                && (!claim.is_reached_by(class, now)
                    || queue.spec.may_preempt()
                    || class.requests.groups.iter().all(has_flavor))
        })
    }

    pub fn obstacles<'a>(
        &'a self,
        tree: &'a CohortTree,
        queue: &'a ClusterQueueState,
        job: &'a QueueEntry,
        fair_sharing: bool,
        now: i64,
    ) -> Obstacles<'a> {
        let is_own = |claim: &Claim| claim.job() == Some(job.order.id);
        // The claims after one whose time has come were placed around it.
        let due = self.claims.iter().position(|it| is_own(it) && it.start <= now && it.promise != Promise::OpenEnded);
        let others = || self.claims[..due.unwrap_or(self.claims.len())].iter().filter(|claim| !is_own(claim));
        let all = others().filter(|claim| claim.is_reached_by(&job.class, now)).filter_map(|claim| {
            let only_if_borrowing = !claim.is_of(queue.index) && !claim.promise.is_firm();
            // Among borrowers, backfill overrides neither fair sharing nor priority.
            if only_if_borrowing && (fair_sharing || job.order.priority < claim.holder.as_ref()?.1.order.priority) {
                return None;
            }
            let mut total = Cow::Borrowed(&claim.total);
            for own in self.claims.iter().filter(|own| is_own(own) && own.covers(claim.start)) {
                total.to_mut().remove(tree.quota(), &own.usage);
            }
            Some(Obstacle { claim, total, only_if_borrowing })
        });
        let mut caps = others().filter(|claim| claim.is_of(queue.index)).filter_map(|claim| claim.under_cap.as_ref());
        let is_over_cap = caps.any(|room| !room.allows(&job.class));
        Obstacles { quota: tree.quota(), queue, class: &job.class, all: all.collect(), is_over_cap }
    }
}

impl Obstacles<'_> {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty() && !self.is_over_cap
    }

    fn applying(&self, borrows: bool) -> impl Iterator<Item = &Obstacle<'_>> {
        self.all.iter().filter(move |obstacle| borrows || !obstacle.only_if_borrowing)
    }

    pub fn claimed_nodes(&self) -> Vec<Arc<TasAssignment>> {
        self.applying(false).filter_map(|obstacle| obstacle.claim.nodes.clone()).collect()
    }

    /// The flavors in which the job would make a reserved job of its own queue borrow.
    pub fn closed_flavors(&self) -> Vec<GuardedFlavor> {
        let mut closed = Vec::new();
        for Obstacle { claim, total, .. } in self.all.iter().filter(|it| it.claim.is_of(self.queue.index)) {
            let (total, Some(held_for)) = (total.of(self.quota), claim.job()) else { continue };
            for request in &self.class.requests.groups {
                let stays = |need| claim.stays_within_nominal(&total, need);
                let flavors =
                    request.allowed_flavors().filter(|it| !fits_in(self.class, self.queue, (request, *it), stays));
                closed.extend(flavors.map(|flavor| GuardedFlavor { flavor: request.flavor(flavor), held_for }));
            }
        }
        closed
    }

    /// Raises the usage, from the job's queue up to the root, to the highest that it reaches at any of the starts.
    pub fn take_quota(&self, snapshot: &mut QuotaSnapshot, borrows: bool) {
        for Obstacle { total, .. } in self.applying(borrows) {
            for &own in self.queue.quotas.iter().flatten().flatten() {
                for index in std::iter::successors(Some(own), |index| self.quota.resource_node(*index).parent) {
                    snapshot.raise_usage(index, total.of(self.quota).used(index));
                }
            }
        }
    }

    /// For a job that has quota and room now: whether it would delay a start with any flavors.
    pub fn hold_back(&self, topology: &TasCache) -> bool {
        if self.is_empty() {
            return false;
        }
        let (requests, mut nodes) = (&self.class.requests, topology.snapshot());
        self.claimed_nodes().iter().for_each(|claimed| nodes.assume(claimed));
        !flavor_choices(requests).iter().any(|flavors| {
            let usage = smallest_usage(requests, self.queue, flavors);
            let borrows = usage.iter().any(|(index, amount)| self.quota.borrow_height(*index, *amount) > 0);
            let on_nodes = requests.tas_requests(self.queue, requests.min_counts(), flavors);
            self.quota.fits(&usage) && self.allow(&usage, &[], borrows) && nodes.find_assignment(&on_nodes).is_some()
        })
    }

    /// Whether every start still holds with this usage added. A victim helps only if it would have run until then.
    pub fn allow(&self, usage: &QuotaUsage, victims: &[&AdmittedWorkload], borrows: bool) -> bool {
        let allows = |Obstacle { claim, total, .. }: &Obstacle| {
            let mut total = Cow::Borrowed(&**total);
            for victim in victims.iter().filter(|it| it.ends > claim.start && claim.start < UNKNOWN) {
                if !claim.victims.contains(&victim.id) {
                    total.to_mut().remove(self.quota, &victim.usage);
                }
            }
            let total = total.of(self.quota);
            total.fits(usage) && usage.iter().all(|need| claim.stays_within_nominal(&total, *need))
        };
        !self.is_over_cap && self.applying(borrows).all(allows)
    }
}
