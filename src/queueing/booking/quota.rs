//! The quota of a cohort tree as it will be when each window opens, going by the time limits of what runs.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::Bookings;
use crate::model::Amount;
use crate::model::booking::{Booking, QuotaBooking};
use crate::model::charge::FlavorAmounts;
use crate::model::reason::{BookedAway, QuotaShortage};
use crate::queueing::cache::{
    AdmittedWorkload, ClusterQueueState, CohortTree, QuotaIndex, QuotaSnapshot, QuotaTree, QuotaUsage, QuotaView,
    UsageOverlay, add_to,
};
use crate::queueing::queue::EquivalenceClass;
use crate::queueing::scheduler::AdmissionDecision;
use crate::queueing::status::flavors_with_quota;
use crate::queueing::workload::PendingWorkload;

/// The quota of a window that has yet to open.
pub struct BookedQuota {
    pub start: i64,
    pub end: i64,
    pub usage: QuotaUsage,
}

pub(super) fn all_admitted(tree: &CohortTree) -> impl Iterator<Item = &AdmittedWorkload> {
    tree.queues().iter().flat_map(|queue| queue.admitted.values())
}

/// The quota and those above it, up to the root.
pub(super) fn path(quota: &QuotaTree, index: QuotaIndex) -> impl Iterator<Item = QuotaIndex> {
    std::iter::successors(Some(index), |index| quota.resource_node(*index).parent)
}

/// `None` unless its ClusterQueue is in the tree.
pub(super) fn usage_in(tree: &CohortTree, booked: &QuotaBooking) -> Option<QuotaUsage> {
    let queue = tree.queues().iter().find(|queue| queue.name == booked.queue)?;
    let usage = queue.quotas.iter().flatten().flatten().filter_map(|index| {
        let info = tree.quota().flavor_resource_of(*index);
        Some((*index, booked.resources.find(&info.resource).filter(|_| info.flavor == booked.flavor)?))
    });
    Some(usage.collect())
}

impl EquivalenceClass {
    pub fn ends_if_started(&self, now: Timestamp) -> i64 {
        now.as_second().max(0).saturating_add(self.holds_for)
    }
}

impl Bookings {
    /// By their start. What an open window still holds is among the tree's admitted Workloads.
    pub fn claims(&self, tree: &CohortTree) -> Vec<BookedQuota> {
        let upcoming = self.live.iter().filter(|it| !it.is_open).filter_map(|it| {
            let Booking { window, .. } = &*it.booking;
            let usage = usage_in(tree, it.booking.quota()?)?;
            Some(BookedQuota { start: window.start, end: window.end, usage })
        });
        upcoming.collect()
    }

    /// Whether a window of quota in the tree is open, or will have opened by then.
    pub fn opens_by(&self, tree: &CohortTree, second: i64) -> bool {
        let mut opened = self.live.iter().filter(|it| it.booking.window.start <= second);
        opened.any(|it| it.booking.quota().is_some_and(|booked| usage_in(tree, booked).is_some()))
    }

    /// Shows `visit` the quota at each start before `until`, without the `victims`.
    fn visit_starts(
        &self,
        tree: &CohortTree,
        mut quota: QuotaSnapshot,
        until: i64,
        victims: &[&AdmittedWorkload],
        mut visit: impl FnMut(&QuotaSnapshot),
    ) {
        let mut claims = self.claims(tree);
        claims.retain(|claim| claim.start < until);
        let Some(last) = claims.last().map(|claim| claim.start) else { return };
        let ending = all_admitted(tree).filter(|it| it.ends <= last && victims.iter().all(|victim| victim.id != it.id));
        let mut ends: Vec<_> = ending.map(|it| (it.ends, &it.usage)).collect();
        ends.extend(claims.iter().map(|claim| (claim.end, &claim.usage)));
        ends.extend(victims.iter().map(|victim| (i64::MIN, &victim.usage)));
        ends.sort_unstable_by_key(|(second, _)| *second);
        let mut ends = ends.into_iter().peekable();
        for together in claims.chunk_by(|one, next| one.start == next.start) {
            while let Some((_, usage)) = ends.next_if(|(second, _)| *second <= together[0].start) {
                quota.remove_usage(usage);
            }
            together.iter().for_each(|claim| quota.add_usage(&claim.usage));
            visit(&quota);
        }
    }

    /// Raises the usage of the queue, and of the cohorts above it, to the most that it is at any start before `until`.
    /// What fits then also fits beside those Reservations, and preemption can make it fit.
    pub fn set_aside(&self, tree: &CohortTree, queue: &ClusterQueueState, quota: &mut QuotaSnapshot, until: i64) {
        let mut most = BTreeMap::<QuotaIndex, Amount>::new();
        self.visit_starts(tree, quota.trial(), until, &[], |then| {
            for index in queue.quotas.iter().flatten().flatten().flat_map(|index| path(tree.quota(), *index)) {
                let used = most.entry(index).or_insert(tree.quota().used(index));
                *used = then.used(index).max(*used);
            }
        });
        // Children first, since a change to one reaches its parents.
        for (index, used) in most.into_iter().rev() {
            let more = used - quota.used(index);
            quota.add_usage(&[(index, more)]);
        }
    }

    /// What pods may take beyond their pod sets. Once jobs are being evicted for a Reservation, its quota is no part of
    /// that, or they would come back and take it again. Until then they only put themselves in its way.
    pub fn free_for_pods(&self, tree: &CohortTree, queue: &ClusterQueueState) -> FlavorAmounts {
        let has_evicted = |name| self.entries.get(name).is_some_and(|entry| !entry.evicted.is_empty());
        let last =
            self.live.iter().rfind(|it| !it.is_open && it.booking.quota().is_some() && has_evicted(&it.booking.name));
        let mut overlay = UsageOverlay::default();
        let mut quota = QuotaSnapshot::new(tree.quota(), &mut overlay);
        if let Some(last) = last {
            self.set_aside(tree, queue, &mut quota, last.booking.window.start + 1);
        }
        let free = queue.quotas.iter().flatten().flatten().map(|index| {
            let info = tree.quota().flavor_resource_of(*index);
            ((info.flavor.clone(), info.resource.clone()), quota.available(*index))
        });
        free.collect()
    }

    /// Whether the usage, held until then, leaves every Reservation its quota once the victims have gone.
    pub fn leaves_enough(
        &self,
        tree: &CohortTree,
        usage: &QuotaUsage,
        until: i64,
        victims: &[&AdmittedWorkload],
    ) -> bool {
        let (mut overlay, mut fits) = (UsageOverlay::default(), true);
        if self.has_upcoming_quota() {
            let quota = QuotaSnapshot::new(tree.quota(), &mut overlay);
            self.visit_starts(tree, quota, until, victims, |then| fits &= then.fits(usage));
        }
        fits
    }

    /// Whether the usage fits beside what runs and is reserved at this start.
    pub(super) fn fits_at(&self, tree: &CohortTree, usage: &QuotaUsage, start: i64) -> bool {
        let (mut overlay, mut fits) = (UsageOverlay::default(), true);
        let quota = QuotaSnapshot::new(tree.quota(), &mut overlay);
        self.visit_starts(tree, quota, start + 1, &[], |then| fits = then.fits(usage));
        fits
    }

    /// A cycle nominates each head as if it were alone, so an earlier admission may have taken what this one counted on.
    pub fn still_allow(
        &self,
        tree: &CohortTree,
        queue: &ClusterQueueState,
        decision: &AdmissionDecision,
        now: Timestamp,
    ) -> bool {
        if !self.has_upcoming_quota() {
            return true;
        }
        let (class, mut usage) = (&decision.entry.class, QuotaUsage::new());
        for (request, flavor) in class.requests.groups.iter().zip(&decision.flavors) {
            request
                .usage(queue, *flavor, &decision.counts)
                .for_each(|(index, amount)| add_to(&mut usage, index, amount));
        }
        self.leaves_enough(tree, &usage, class.ends_if_started(now), &[])
    }

    /// The Reservation without which the Workload would have its quota now.
    pub fn in_the_way(&self, pending: &PendingWorkload, until: i64) -> Option<BookedAway> {
        let PendingWorkload { tree, queue, .. } = pending;
        let in_tree = |booked: &QuotaBooking| usage_in(tree, booked).is_some();
        let live: Vec<_> = self.live.iter().filter(|it| it.booking.quota().is_some_and(in_tree)).collect();
        if live.is_empty() {
            return None;
        }
        let gaps = |quota: &QuotaSnapshot| flavors_with_quota(pending, |_| true, |index| quota.available(index)).err();
        let mut overlay = UsageOverlay::default();
        let mut quota = QuotaSnapshot::new(tree.quota(), &mut overlay);
        let (gaps, is_open) = match gaps(&quota) {
            Some(now) => {
                let held: BTreeSet<_> = self.open.values().map(|open| open.id).collect();
                let last = tree.queues().iter().flat_map(|it| it.admitted.values().rev().take(held.len()));
                last.filter(|it| held.contains(&it.id)).for_each(|it| quota.remove_usage(&it.usage));
                (gaps(&quota).is_none().then_some(now)?, true)
            }
            None => {
                self.set_aside(tree, queue, &mut quota, until);
                (gaps(&quota)?, false)
            }
        };
        let causes = live.iter().filter(|it| it.is_open == is_open).filter_map(|it| {
            let (Booking { name, window, .. }, booked) = (&*it.booking, it.booking.quota()?);
            let is_short =
                |gap: &QuotaShortage| gap.flavor == booked.flavor && booked.resources.find(&gap.resource).is_some();
            let reservation = (booked.queue == queue.name).then(|| name.clone());
            let (flavor, has_limit) = (booked.flavor.clone(), until < i64::MAX);
            gaps.iter().any(is_short).then_some(BookedAway { reservation, flavor, window: *window, is_open, has_limit })
        });
        // An earlier one may leave it enough.
        let blocks = |cause: &BookedAway| {
            let mut overlay = UsageOverlay::default();
            let mut quota = QuotaSnapshot::new(tree.quota(), &mut overlay);
            self.set_aside(tree, queue, &mut quota, until.min(cause.window.start + 1));
            flavors_with_quota(pending, |_| true, |index| quota.available(index)).is_err()
        };
        causes.into_iter().find(blocks)
    }
}
