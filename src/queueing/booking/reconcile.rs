//! Accepts or refuses each Reservation, and follows their windows through time.

use std::sync::Arc;

use jiff::Timestamp;

use super::acceptance::{node_conflict, quota_conflict};
use super::own_jobs::{hold_open_quota, open_and_close_windows};
use super::still_running::review_bookings;
use super::{LiveBooking, Standing};
use crate::api::reservation::ReservationPhase;
use crate::model::booking::{Booking, BookingConflict, CONFLICT};
use crate::queueing::cache::CohortTree;
use crate::queueing::reconciler::Reconciler;

/// Comes before the Workloads are reconciled, and enqueues those that it concerns.
pub(in crate::queueing) fn decide(parts: &mut Reconciler, now: Timestamp) {
    let (bookings, second) = (&mut parts.cache.bookings, now.as_second());
    if !std::mem::take(&mut bookings.needs_decision) && bookings.next_boundary.is_none_or(|due| due > second) {
        return;
    }
    parts.tas.update_cache(parts.workloads);
    let live = accept_bookings(parts, second);
    let bookings = &mut parts.cache.bookings;
    let windows = bookings.entries.values().filter_map(|entry| Some(entry.booking.as_ref().ok()?.window));
    bookings.next_boundary = windows.flat_map(|it| [it.start, it.end]).filter(|due| *due > second).min();
    // The next review comes at once.
    (bookings.needs_review, bookings.last_review) = (true, i64::MIN);
    parts.workloads.enqueue(bookings.labelled.ids());
    if bookings.live == live {
        return;
    }
    bookings.live = live;
    open_and_close_windows(parts);
    parts.cache.bookings.mark_changed();
    for queue in parts.cache.hierarchy.trees().flat_map(CohortTree::queues) {
        parts.workloads.enqueue(parts.cache.usage.queue(&queue.name).workloads());
        parts.queues.change(queue.tree).requeue_inadmissible();
    }
}

/// One at a time, so that of two that conflict only one is accepted. Returns those that are.
fn accept_bookings(parts: &mut Reconciler, now: i64) -> Vec<LiveBooking> {
    let mut entries: Vec<_> = parts.cache.bookings.entries.iter_mut().collect();
    entries.sort_by_key(|(_, entry)| (entry.standing, entry.created));
    let nodes: Vec<_> = parts.tas.cache().node_snapshots().map(|node| &node.facts).collect();
    let mut live = Vec::<LiveBooking>::new();
    for (name, entry) in entries {
        let (objects, accepted) = (&parts.cache.objects, Vec::from_iter(live.iter().map(|it| &*it.booking)));
        let conflict_of = |booking: &Booking| {
            let queue = booking.quota().and_then(|booked| objects.queue(&booked.queue)).map(Arc::as_ref);
            // A node that fails later takes back no promise.
            let is_new = entry.standing >= Standing::Applicant;
            let is_missed = entry.standing == Standing::Displaced && booking.window.start <= now;
            quota_conflict(booking, queue, &accepted, now)
                .or_else(|| is_new.then(|| node_conflict(booking, &accepted, objects, &nodes, now)).flatten())
                .or(is_missed.then_some(BookingConflict::Missed))
        };
        let (phase, conflict): (_, Option<BookingConflict>) = match &entry.booking {
            Err(invalid) => (ReservationPhase::Refused, Some(invalid.clone())),
            Ok(booking) if booking.window.end <= now => (ReservationPhase::Ended, None),
            Ok(booking) => match conflict_of(booking) {
                None if booking.window.start <= now => (ReservationPhase::Active, None),
                None => (ReservationPhase::Upcoming, None),
                conflict => (ReservationPhase::Refused, conflict),
            },
        };
        match (&entry.booking, phase) {
            (Ok(booking), ReservationPhase::Upcoming | ReservationPhase::Active) => {
                live.push(LiveBooking { booking: booking.clone(), is_open: phase == ReservationPhase::Active });
                entry.standing = entry.standing.min(Standing::Accepted);
            }
            _ => {
                let is_displaced = conflict.as_ref().is_some_and(|it| it.code() == CONFLICT);
                entry.standing = if is_displaced { Standing::Displaced } else { Standing::Applicant };
                (entry.nodes, entry.still_running) = (None, Vec::new());
            }
        }
        if (entry.phase, &entry.conflict) != (phase, &conflict) {
            (entry.phase, entry.conflict) = (phase, conflict);
            parts.changed.reservations.insert(name.clone());
        }
    }
    live.sort_by_key(|it| (it.booking.window.start, it.booking.name.clone()));
    live
}

/// Comes after the Workloads are reconciled. A review walks all that runs, so there is at most one a second,
/// unless the caller needs the answers to be `exact`.
pub(in crate::queueing) fn follow(parts: &mut Reconciler, exact: bool, now: Timestamp) {
    if parts.cache.bookings.needs_admission {
        hold_open_quota(parts, now);
    }
    let (bookings, second) = (&mut parts.cache.bookings, now.as_second());
    let is_due = bookings.needs_review && (exact || bookings.last_review != second);
    if is_due || bookings.next_eviction.is_some_and(|due| due <= second) {
        (bookings.needs_review, bookings.last_review) = (false, second);
        review_bookings(parts, now);
    }
}
