//! Whether a Reservation can be met beside those that are accepted.

use std::collections::BTreeSet;

use crate::api::kueue::ClusterQueue;
use crate::model::booking::{Booking, BookingConflict, BookingPeak, QuotaBooking};
use crate::model::node::NodeFacts;
use crate::model::{Amount, Name};
use crate::queueing::cache::{ClusterQueueInfo, QueueObjects, ResourceGroupInfo};

/// For the webhook, which sees no nodes.
pub fn conflict_in_queue(
    booking: &Booking,
    queue: &ClusterQueue,
    accepted: &[&Booking],
    now: i64,
) -> Option<BookingConflict> {
    quota_conflict(booking, Some(&ClusterQueueInfo::of(queue)), accepted, now)
}

/// Only nominal quota can be promised: what a queue borrows, its owner may take back.
pub(super) fn quota_conflict(
    booking: &Booking,
    spec: Option<&ClusterQueueInfo>,
    accepted: &[&Booking],
    now: i64,
) -> Option<BookingConflict> {
    let QuotaBooking { queue, flavor, resources, .. } = booking.quota()?;
    let Some(spec) = spec else { return Some(BookingConflict::QueueMissing { queue: queue.clone() }) };
    resources.iter().find_map(|(resource, own)| {
        let mut quotas = spec.groups.iter().flat_map(ResourceGroupInfo::entries);
        let nominal = quotas.find(|it| (it.0, it.1) == (flavor, resource)).map(|(.., limits)| limits.nominal);
        let alone = BookingPeak { at: booking.window.start, amount: own, others: Vec::new() };
        let beside = instants(booking, accepted, now).into_iter().map(|at| {
            let others = accepted.iter().filter(|it| it.quota().is_some_and(|quota| quota.queue == *queue));
            let others = others.filter(|it| !amount_at(it, flavor, resource, at).is_zero());
            let amount = own + others.clone().map(|it| amount_at(it, flavor, resource, at)).sum::<Amount>();
            BookingPeak { at, amount, others: others.map(|it| it.name.clone()).collect() }
        });
        let peak = [alone].into_iter().chain(beside).find(|peak| nominal.is_none_or(|it| peak.amount > it))?;
        let (queue, flavor, resource) = (queue.clone(), flavor.clone(), resource.clone());
        Some(BookingConflict::Quota { queue, flavor, resource, nominal, peak: Box::new(peak) })
    })
}

/// Maintenance that would leave a flavor's nodes less than is reserved. Too few nodes as such are no conflict, since an
/// autoscaler may add some.
pub(super) fn node_conflict(
    booking: &Booking,
    accepted: &[&Booking],
    objects: &QueueObjects,
    nodes: &[&NodeFacts],
    now: i64,
) -> Option<BookingConflict> {
    for at in instants(booking, accepted, now) {
        let active = || accepted.iter().copied().filter(|it| it.window.contains(at)).chain([booking]);
        let quotas = active().filter(|it| booking.quota().is_none() || it.name == booking.name);
        let booked =
            quotas.filter_map(Booking::quota).flat_map(|it| it.resources.iter().map(|(name, _)| (&it.flavor, name)));
        for (flavor, resource) in booked.collect::<BTreeSet<_>>() {
            let Some(labels) = objects.flavors().get(flavor).map(|it| &it.labels) else { continue };
            let own: Vec<_> = nodes.iter().filter(|node| labels.first_missing_from(&node.labels).is_none()).collect();
            let closes = |it: &Booking, node: &NodeFacts| it.maintenance().is_some_and(|it| it.selects(node));
            let has_part = |it: &Booking| {
                !amount_at(it, flavor, resource, at).is_zero() || own.iter().any(|node| closes(it, node))
            };
            let total: Amount = own.iter().map(|node| node.allocatable.get(resource)).sum();
            let open = own.iter().filter(|node| !active().any(|it| closes(it, node)));
            let left: Amount = open.map(|node| node.allocatable.get(resource)).sum();
            let amount: Amount = active().map(|it| amount_at(it, flavor, resource, at)).sum();
            if left < amount && amount <= total && has_part(booking) {
                let others = active().filter(|it| it.name != booking.name && has_part(it));
                let peak = Box::new(BookingPeak { at, amount, others: others.map(|it| it.name.clone()).collect() });
                return Some(BookingConflict::Nodes { flavor: flavor.clone(), resource: resource.clone(), left, peak });
            }
        }
    }
    None
}

/// In what is left of its window, the seconds at which the most can be booked.
fn instants(booking: &Booking, accepted: &[&Booking], now: i64) -> BTreeSet<i64> {
    let first = booking.window.start.max(now);
    let later = accepted.iter().map(|it| it.window.start).filter(|at| first < *at && *at < booking.window.end);
    later.chain([first]).collect()
}

fn amount_at(booking: &Booking, flavor: &Name, resource: &Name, at: i64) -> Amount {
    let quota = booking.quota().filter(|it| it.flavor == *flavor && booking.window.contains(at));
    quota.map_or(Amount::ZERO, |it| it.resources.get(resource))
}
