//! The quota of an open window, and the jobs with its label.
//!
//! What they do not use stands in the ClusterQueue like a Workload that cannot be evicted, so that every other decision
//! heeds it. They wait in a line of their own, as no job ahead of them in the ClusterQueue could use that quota.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::Bookings;
use super::quota::usage_in;
use crate::api::config::Config;
use crate::api::kueue::condition;
use crate::api::reservation::ReservationPhase;
use crate::model::booking::{Booking, QuotaBooking, time_of};
use crate::model::reason::{BookingObstacle, QueueReason};
use crate::model::{Name, Resources};
use crate::queueing::WorkloadId;
use crate::queueing::admitter::Admitter;
use crate::queueing::cache::{AdmittedWorkload, Cache, CohortTree, PreemptionOrder, TreeChange, TreeId};
use crate::queueing::queue::{QueueEntry, QueueOrder};
use crate::queueing::reconciler::Reconciler;
use crate::queueing::scheduler::assign_alone;
use crate::queueing::workload::{PendingWorkload, WorkloadState};

/// How many waiting jobs of one Reservation are tried after a change.
const MAX_TRIED: usize = 256;

/// The unfinished Workloads with the label.
#[derive(Clone, Default)]
pub(super) struct LabelledWorkloads {
    places: HashMap<WorkloadId, (Name, QueueOrder)>,
    by_name: BTreeMap<Name, Line>,
}

#[derive(Clone, Default)]
struct Line {
    waiting: BTreeSet<QueueOrder>,
    holding: BTreeSet<WorkloadId>,
}

#[derive(Clone)]
pub(super) struct OpenQuota {
    booking: Arc<Booking>,
    /// Of the stand-in for the unused quota. No Workload has it.
    pub id: WorkloadId,
    order: PreemptionOrder,
    /// The Workloads that run on it, and what they hold of it.
    members: BTreeSet<WorkloadId>,
    pub used: Resources,
}

impl LabelledWorkloads {
    pub fn remove(&mut self, id: WorkloadId) {
        let Some((name, order)) = self.places.remove(&id) else { return };
        let Some(line) = self.by_name.get_mut(&name) else { return };
        line.waiting.remove(&order);
        line.holding.remove(&id);
        if line.waiting.is_empty() && line.holding.is_empty() {
            self.by_name.remove(&name);
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = WorkloadId> {
        self.places.keys().copied()
    }

    fn front(&self, name: &Name) -> Vec<QueueOrder> {
        self.by_name.get(name).into_iter().flat_map(|line| &line.waiting).take(MAX_TRIED).copied().collect()
    }
}

fn may_use(booked: &QuotaBooking, workload: &WorkloadState, queue: &str) -> bool {
    booked.queue == queue
        && (booked.namespaces.is_empty() || booked.namespaces.contains(&workload.spec.object.namespace))
}

/// The first resource of which `used` and `need` together exceed what is booked.
fn excess<'a>(booked: &QuotaBooking, used: &Resources, need: &'a Resources) -> Option<&'a Name> {
    need.iter().find(|(name, amount)| used.get(name) + *amount > booked.resources.get(name)).map(|(name, _)| name)
}

impl Bookings {
    /// Call it for each Workload that has been reconciled.
    pub fn track(&mut self, workload: &WorkloadState, config: &Config, now: Timestamp) {
        self.mark_changed();
        self.labelled.remove(workload.id);
        if self.maintenance().next().is_some() {
            self.job_ends.set(workload, now);
        } else {
            self.job_ends.remove(workload);
        }
        let Some(name) = workload.spec.reservation.as_ref().filter(|_| !workload.is(condition::FINISHED)) else {
            return;
        };
        let (line, order) = (self.labelled.by_name.entry(name.clone()).or_default(), workload.queue_order(config));
        if workload.admission().is_some() {
            line.holding.insert(workload.id);
        } else {
            line.waiting.insert(order);
        }
        self.labelled.places.insert(workload.id, (name.clone(), order));
    }

    pub fn forget(&mut self, workload: &WorkloadState) {
        self.mark_changed();
        self.labelled.remove(workload.id);
        self.job_ends.remove(workload);
    }

    /// If the Workload runs on a Reservation's quota: the end of that window. To preempt it would free nothing before.
    pub fn member_until(&self, id: WorkloadId) -> Option<i64> {
        self.open.values().find(|open| open.members.contains(&id)).map(|open| open.booking.window.end)
    }

    /// The start of the window that the Workload's label names, if that is still to come.
    pub fn opens_for(&self, workload: &WorkloadState) -> Option<Timestamp> {
        let entry = self.entries.get(workload.spec.reservation.as_ref()?)?;
        let booking = entry.booking.as_ref().ok().filter(|_| entry.phase == ReservationPhase::Upcoming)?;
        Some(time_of(booking.window.start))
    }

    /// Why a Workload with the label is not in its ClusterQueue's line. It is, once the window is over, or if it asks for
    /// nothing that is reserved.
    pub fn keeps_out(
        &self,
        workload: &WorkloadState,
        pending: &mut PendingWorkload,
        cache: &Cache,
        now: Timestamp,
    ) -> Option<QueueReason> {
        let name = workload.spec.reservation.clone()?;
        let need = self.need_of(workload, pending)?;
        let PendingWorkload { tree, queue, requests, class } = pending;
        let never = || requests.never_fits(&class.requests, queue, tree.quota(), cache.objects.flavors());
        let by_policy = || cache.policies.obstacle(&queue.name, class, now).filter(|_| need.is_ok());
        if need.as_ref().err().is_none_or(BookingObstacle::passes)
            && let Some(reason) = never().or_else(by_policy)
        {
            return Some(reason);
        }
        let obstacle = match need {
            Ok(need) => {
                self.next_in_the_way(&name, tree, need, class.ends_if_started(now)).map(BookingObstacle::RunsIntoNext)
            }
            Err(obstacle) => Some(obstacle),
        };
        let obstacle = obstacle.unwrap_or(BookingObstacle::LacksRest);
        Some(QueueReason::Booking { name, obstacle })
    }

    /// The start of a later window that needs this part of an open one, were it held until then.
    fn next_in_the_way(&self, name: &Name, tree: &CohortTree, need: Resources, until: i64) -> Option<i64> {
        let booking = &self.open.get(name)?.booking;
        let usage = usage_in(tree, &QuotaBooking { resources: need, ..booking.quota()?.clone() })?;
        let mut starts = self.claims(tree).into_iter().map(|claim| claim.start);
        starts.find(|start| (booking.window.end..until).contains(start) && !self.fits_at(tree, &usage, *start))
    }

    /// What the Workload would take of its Reservation, to whose flavor this narrows its requests.
    fn need_of(
        &self,
        workload: &WorkloadState,
        PendingWorkload { queue, class, .. }: &mut PendingWorkload,
    ) -> Option<Result<Resources, BookingObstacle>> {
        let name = workload.spec.reservation.as_ref()?;
        let Some(entry) = self.entries.get(name) else { return Some(Err(BookingObstacle::Missing)) };
        let booking = match (&entry.booking, entry.phase) {
            (_, ReservationPhase::Ended) => return None,
            (Err(_), _) | (_, ReservationPhase::Refused) => return Some(Err(BookingObstacle::Refused)),
            (Ok(booking), _) => booking,
        };
        let Some(booked) = booking.quota().filter(|booked| may_use(booked, workload, &queue.name)) else {
            return Some(Err(BookingObstacle::NotItsOwn));
        };
        let (mut need, counts) = (Resources::default(), class.requests.counts_without(0));
        for request in &mut Arc::make_mut(&mut class.requests).groups {
            let group = &queue.spec.groups[request.group];
            let Some(flavor) = group.flavors.iter().position(|it| it.name == booked.flavor) else { continue };
            let amounts =
                request.amounts(&counts).map(|(resource, amount)| (group.resources[resource].clone(), amount));
            let amounts: Resources =
                amounts.filter(|it| !it.1.is_zero() && booked.resources.find(&it.0).is_some()).collect();
            if amounts.is_empty() {
                continue;
            } else if !request.allowed[flavor] {
                return Some(Err(BookingObstacle::OtherFlavor { flavor: booked.flavor.clone() }));
            }
            request.allowed.iter_mut().enumerate().for_each(|(other, allowed)| *allowed = other == flavor);
            need.add(&amounts);
        }
        if need.is_empty() {
            return None;
        }
        if let Some(resource) = excess(booked, &Resources::default(), &need).cloned() {
            let (needed, booked) = (need.get(&resource), booked.resources.get(&resource));
            return Some(Err(BookingObstacle::TooLarge { resource, needed, booked }));
        }
        let Some(open) = self.open.get(name) else { return Some(Err(BookingObstacle::NotOpen(booking.window))) };
        Some(match excess(booked, &open.used, &need).cloned() {
            Some(resource) => Err(BookingObstacle::Full { needed: need.get(&resource), resource }),
            None => Ok(need),
        })
    }
}

/// Gives up the quota of the windows that are no longer open, and takes that of those that have opened.
pub(super) fn open_and_close_windows(parts: &mut Reconciler) {
    let open = parts.cache.bookings.live.iter().filter(|it| it.is_open && it.booking.quota().is_some());
    let open: Vec<_> = open.map(|it| it.booking.clone()).collect();
    let closed = parts.cache.bookings.open.extract_if(.., |_, it| !open.contains(&it.booking));
    for (_, OpenQuota { booking, order, .. }) in closed {
        if let Some((tree, index)) = booking.quota().and_then(|it| parts.cache.hierarchy.queue_mut(&it.queue)) {
            parts.queues.tree_changed(tree.id(), tree.remove_workload(index, order));
        }
    }
    for booking in open {
        parts.cache.bookings.open.entry(booking.name.clone()).or_insert_with(|| {
            // After every Workload, so that no search for victims has to pass it.
            let reserved = Reverse((i64::MIN, parts.cache.hierarchy.next_reservation()));
            let (id, order) = (parts.workloads.new_id(), PreemptionOrder { priority: i32::MAX, reserved });
            OpenQuota { booking, id, order, members: BTreeSet::new(), used: Resources::default() }
        });
    }
}

/// Brings the members and the unused quota of each open window up to date.
pub(super) fn hold_open_quota(parts: &mut Reconciler, now: Timestamp) {
    for name in parts.cache.bookings.open.keys().cloned().collect::<Vec<_>>() {
        let (members, used) = members_of(parts, &name).unwrap_or_default();
        let Some(open) = parts.cache.bookings.open.get_mut(&name) else { continue };
        let changed: Vec<_> = open.members.symmetric_difference(&members).copied().collect();
        let is_news = open.used != used;
        (open.members, open.used) = (members, used);
        if let Some((tree, change)) = hold_unused(parts, &name, &Resources::default()) {
            parts.queues.tree_changed(tree, change);
        }
        for id in changed {
            parts.reconcile_workload(id, now);
        }
        let waiting = if is_news { parts.cache.bookings.labelled.front(&name) } else { Vec::new() };
        for workload in waiting.iter().filter_map(|order| parts.workloads.get(order.id)) {
            parts.messages.mark_stale(workload);
        }
    }
}

/// Anyone may add the label to a Workload that runs, so only as many count as fit, in the order of their admission.
fn members_of(parts: &Reconciler, name: &Name) -> Option<(BTreeSet<WorkloadId>, Resources)> {
    let bookings = &parts.cache.bookings;
    let (open, line) = (bookings.open.get(name)?, bookings.labelled.by_name.get(name)?);
    let booked = open.booking.quota()?;
    let mut holders: Vec<_> = line.holding.iter().filter_map(|id| parts.workloads.get(*id)).collect();
    holders.retain(|it| it.admission().is_some_and(|admission| may_use(booked, it, &admission.cluster_queue)));
    holders.sort_by_cached_key(|it| (!open.members.contains(&it.id), it.since(condition::QUOTA_RESERVED), it.id));
    let (mut members, mut used) = (BTreeSet::new(), Resources::default());
    for workload in holders {
        let usage = workload.counted_usage().into_iter().filter(|((flavor, resource), amount)| {
            *flavor == booked.flavor && !amount.is_zero() && booked.resources.find(resource).is_some()
        });
        let need: Resources = usage.map(|((_, resource), amount)| (resource, amount)).collect();
        if !need.is_empty() && excess(booked, &used, &need).is_none() {
            used.add(&need);
            members.insert(workload.id);
        }
    }
    Some((members, used))
}

/// Sets the stand-in to what the members leave, less what is `offered` to a further one.
fn hold_unused(parts: &mut Reconciler, name: &Name, offered: &Resources) -> Option<(TreeId, TreeChange)> {
    let open = parts.cache.bookings.open.get(name)?;
    let booked = open.booking.quota()?;
    let (tree, index) = parts.cache.hierarchy.queue_mut(&booked.queue)?;
    let unused = booked.resources.iter().map(|(resource, amount)| {
        ((booked.flavor.clone(), resource.clone()), amount.less(open.used.get(resource) + offered.get(resource)))
    });
    let stand_in = AdmittedWorkload {
        id: open.id,
        usage: tree.resolve_usage(index, &unused.collect()),
        node: tree.queue(index).node,
        preemption_order: open.order,
        queued_at: open.booking.window.start,
        ends: open.booking.window.end,
        sub_queue: None,
        gang: None,
        evicted: false,
        protected: false,
        unwritable: true,
    };
    Some((tree.id(), tree.add_workload(index, Some(open.order), stand_in)))
}

/// Admits the jobs with the label that fit in their open window, by priority and age. Returns whether any did.
pub(in crate::queueing) fn admit_own_jobs(admitter: &mut Admitter, now: Timestamp) -> bool {
    let (bookings, mut has_admitted) = (&mut admitter.parts.cache.bookings, false);
    if !std::mem::take(&mut bookings.needs_admission) {
        return false;
    }
    for name in bookings.open.keys().cloned().collect::<Vec<_>>() {
        let mut unfit = HashSet::default();
        for order in admitter.parts.cache.bookings.labelled.front(&name) {
            let parts = &mut admitter.parts;
            let Some(workload) = parts.workloads.get(order.id) else { continue };
            let Ok(mut pending) = PendingWorkload::without_booking(workload, parts.cache, now) else { continue };
            let Some(Ok(need)) = parts.cache.bookings.need_of(workload, &mut pending) else { continue };
            let (queue, entry) = (pending.queue.name.clone(), QueueEntry { order, class: Arc::new(pending.class) });
            let is_held = parts.cache.policies.obstacle(&queue, &entry.class, now).is_some();
            if is_held || parts.cache.is_admission_blocked() || unfit.contains(&entry.class) {
                continue;
            }
            hold_unused(parts, &name, &need);
            if let Some(decision) = assign_alone(parts, &queue, &entry, now) {
                admitter.admit(&decision, now);
            }
            let parts = &mut admitter.parts;
            if parts.workloads.get(order.id).is_some_and(|it| it.admission().is_some()) {
                has_admitted = true;
                hold_open_quota(parts, now);
            } else {
                hold_unused(parts, &name, &Resources::default());
                unfit.insert(entry.class);
            }
        }
    }
    has_admitted
}
