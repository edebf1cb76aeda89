//! Takes in Reservations, accepts or refuses each, and follows their windows through time.

use std::sync::Arc;

use jiff::Timestamp;

use super::acceptance::{node_conflict, quota_conflict};
use super::{Entry, LiveBooking, Standing};
use crate::api::kueue::Conditions;
use crate::api::reservation::{ACCEPTED, Reservation, ReservationPhase};
use crate::model::Name;
use crate::model::booking::{Booking, BookingConflict, CONFLICT};
use crate::queueing::QueueingCore;
use crate::queueing::cache::CohortTree;

/// Nodes change with every pod, so a conflict over them is judged again only after this long.
const RECHECK_SECONDS: i64 = 5;

impl QueueingCore {
    /// `None` for one that is gone.
    pub fn set_reservation(&mut self, name: &Name, reservation: Option<&Reservation>, now: Timestamp) {
        let bookings = &mut self.cache.bookings;
        bookings.needs_decision = true;
        let old = bookings.entries.remove(name);
        let Some(reservation) = reservation else { return };
        let booking = Booking::of(reservation).map(Arc::new);
        bookings.wants_nodes |=
            booking.as_ref().is_ok_and(|it| it.maintenance().is_some() && it.window.end > now.as_second());
        let reason = reservation.status.as_ref().and_then(|it| Some(it.conditions.of_type(ACCEPTED)?.reason.as_str()));
        let standing = match &old {
            _ if reservation.is_accepted() == Some(true) => Standing::Published,
            // Whoever changes what is booked applies anew, and cannot push out another Reservation by that.
            Some(old) if old.booking == booking => old.standing.max(Standing::Accepted),
            _ if reservation.is_accepted() == Some(false) && reason == Some(CONFLICT) => Standing::Displaced,
            _ => Standing::Applicant,
        };
        let created = reservation.metadata.creation_timestamp.as_ref().map_or(now, |time| time.0);
        let (phase, conflict, nodes, still_running, evicted) =
            old.map(|old| (old.phase, old.conflict, old.nodes, old.still_running, old.evicted)).unwrap_or_default();
        let entry = Entry { booking, created, standing, phase, conflict, nodes, still_running, evicted };
        bookings.entries.insert(name.clone(), entry);
        self.changed.reservations.insert(name.clone());
    }

    /// Comes before the Workloads are reconciled, and enqueues those that it concerns.
    pub(in crate::queueing) fn decide_bookings(&mut self, now: Timestamp) {
        let (bookings, second) = (&mut self.cache.bookings, now.as_second());
        if !std::mem::take(&mut bookings.needs_decision) && bookings.next_boundary.is_none_or(|due| due > second) {
            return;
        }
        self.tas.update_cache(&self.workloads);
        let live = self.accept_bookings(second);
        let bookings = &mut self.cache.bookings;
        let windows = bookings.entries.values().filter_map(|entry| Some(entry.booking.as_ref().ok()?.window));
        bookings.next_boundary = windows.flat_map(|it| [it.start, it.end]).filter(|due| *due > second).min();
        // The next review comes at once.
        (bookings.needs_review, bookings.last_review) = (true, i64::MIN);
        self.workloads.enqueue(bookings.labelled.ids());
        if bookings.live == live {
            return;
        }
        bookings.live = live;
        self.open_and_close_windows();
        self.cache.bookings.mark_changed();
        for queue in self.cache.hierarchy.trees().flat_map(CohortTree::queues) {
            self.workloads.enqueue(self.cache.usage.queue(&queue.name).workloads());
            self.queues.change(queue.tree).requeue_inadmissible();
        }
    }

    /// One at a time, so that of two that conflict only one is accepted. Returns those that are.
    fn accept_bookings(&mut self, now: i64) -> Vec<LiveBooking> {
        let mut entries: Vec<_> = self.cache.bookings.entries.iter_mut().collect();
        entries.sort_by_key(|(_, entry)| (entry.standing, entry.created));
        let nodes: Vec<_> = self.tas.cache().node_snapshots().map(|node| &node.facts).collect();
        let mut live = Vec::<LiveBooking>::new();
        for (name, entry) in entries {
            let (objects, accepted) = (&self.cache.objects, Vec::from_iter(live.iter().map(|it| &*it.booking)));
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
                self.changed.reservations.insert(name.clone());
            }
        }
        live.sort_by_key(|it| (it.booking.window.start, it.booking.name.clone()));
        live
    }

    /// Comes after the Workloads are reconciled. A review walks all that runs, so there is at most one a second,
    /// unless the caller needs the answers to be `exact`.
    pub(in crate::queueing) fn follow_bookings(&mut self, exact: bool, now: Timestamp) {
        if self.cache.bookings.needs_admission {
            self.hold_open_quota(now);
        }
        let (bookings, second) = (&mut self.cache.bookings, now.as_second());
        let is_due = bookings.needs_review && (exact || bookings.last_review != second);
        if is_due || bookings.next_eviction.is_some_and(|due| due <= second) {
            (bookings.needs_review, bookings.last_review) = (false, second);
            self.review_bookings(now);
        }
    }

    /// For a change on the nodes, which can end a conflict between maintenance and quota.
    pub(in crate::queueing) fn booked_nodes_changed(&mut self) {
        let bookings = &mut self.cache.bookings;
        bookings.mark_changed();
        let is_about_nodes = |entry: &Entry| matches!(entry.conflict, Some(BookingConflict::Nodes { .. }));
        if bookings.entries.values().any(is_about_nodes) {
            let soon = bookings.last_review + RECHECK_SECONDS;
            bookings.next_boundary = bookings.next_boundary.map(|due| due.min(soon));
        }
    }
}
