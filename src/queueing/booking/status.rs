//! What a Reservation's status, the metrics and the tools say of it.

use jiff::Timestamp;

use super::still_running::MAX_LISTED;
use super::{Bookings, Entry};
use crate::api::kueue::{Conditions, new_condition};
use crate::api::reservation::{ACCEPTED, ReservationPhase, ReservationStatus, StillRunning, StillRunningAction};
use crate::model::booking::{Booking, BookingConflict, time_of};
use crate::model::{Name, Resources};

pub struct ReservationReport<'a> {
    pub name: &'a Name,
    /// `None` if it is invalid.
    pub booking: Option<&'a Booking>,
    pub phase: ReservationPhase,
    pub conflict: Option<&'a BookingConflict>,
    /// For maintenance that is in force.
    pub nodes: Option<usize>,
    /// For quota, while the window is open.
    pub used: Option<&'a Resources>,
    pub still_running: &'a [StillRunning],
    evicted: &'a [String],
}

impl<'a> ReservationReport<'a> {
    pub(in crate::queueing) fn of(name: &Name, bookings: &'a Bookings) -> Option<Self> {
        let (name, Entry { booking, phase, conflict, nodes, still_running, evicted, .. }) =
            bookings.entries.get_key_value(name)?;
        let (booking, used) = (booking.as_deref().ok(), bookings.open.get(name).map(|open| &open.used));
        let (phase, conflict, nodes) = (*phase, conflict.as_ref(), *nodes);
        Some(Self { name, booking, phase, conflict, nodes, used, still_running, evicted })
    }

    /// The conflict, or else what is in the way and what happens to it.
    pub fn message(&self) -> String {
        let all = self.still_running.len();
        let kept = self.still_running.iter().filter(|it| it.action == StillRunningAction::Keep).count();
        let jobs = format!("{all} job{}", if all == 1 { "" } else { "s" });
        let state = match (self.conflict, self.phase) {
            (Some(conflict), _) => return conflict.to_string(),
            (_, ReservationPhase::Ended) => return "The window is over".into(),
            _ if self.nodes == Some(0) => return "No node matches spec.nodeSelector now".into(),
            (_, ReservationPhase::Active) if all == 0 => return "The window is open, and no job is in its way".into(),
            _ if all == 0 => return "No job would be in its way at the start".into(),
            (_, ReservationPhase::Active) => format!("The window is open, with {jobs} still in its way"),
            _ => format!("{jobs} would still be running at the start"),
        };
        match (all - kept, kept) {
            (_, 0) => format!("{state}, and will be evicted and queued again"),
            (0, _) => format!("{state}, and will be left to run"),
            (evicted, _) => format!("{state}; {evicted} will be evicted and queued again, and {kept} left to run"),
        }
    }

    pub fn status(&self, stored: &ReservationStatus, generation: Option<i64>, now: Timestamp) -> ReservationStatus {
        let mut conditions = stored.conditions.clone();
        let (holds, reason) = match (self.conflict, self.phase) {
            (Some(conflict), _) => (false, conflict.code()),
            (_, ReservationPhase::Ended) => (conditions.is_true(ACCEPTED), "Ended"),
            _ => (true, ACCEPTED),
        };
        let mut condition = new_condition(ACCEPTED, holds, reason, &self.message(), now);
        condition.observed_generation = generation;
        conditions.set(condition);
        // An earlier leader may have evicted some.
        let more = self.evicted.iter().filter(|name| !stored.evicted.contains(name));
        let count = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
        ReservationStatus {
            phase: self.phase,
            conditions,
            end: self.booking.map(|booking| time_of(booking.window.end)),
            nodes: self.nodes.map(count),
            used: self.used.map(Resources::to_list).unwrap_or_default(),
            still_running_count: count(self.still_running.len()),
            still_running: self.still_running.iter().take(MAX_LISTED).cloned().collect(),
            evicted: stored.evicted.iter().chain(more).take(MAX_LISTED).cloned().collect(),
        }
    }
}
