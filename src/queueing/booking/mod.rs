//! Reservations: which are accepted, and what they keep from other jobs.
//!
//! Until a window opens, `quota` keeps out the jobs that would be in its way, and a gang's requirements name the nodes
//! that are closed to it. While it is open, `own_jobs` holds the quota and hands it to the jobs with the label.
//! `still_running` finds what is in the way all the same, and evicts it.

mod acceptance;
mod job_ends;
mod own_jobs;
mod quota;
mod reconcile;
mod status;
mod still_running;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

pub use self::acceptance::conflict_in_queue;
use self::job_ends::KnownEnds;
pub(super) use self::own_jobs::admit_own_jobs;
use self::own_jobs::{LabelledWorkloads, OpenQuota};
pub(super) use self::reconcile::{decide, follow};
pub use self::status::ReservationReport;
use super::workload::WorkloadState;
use crate::api::kueue::Conditions;
use crate::api::reservation::{ACCEPTED, Reservation, ReservationPhase, StillRunning};
use crate::model::Name;
use crate::model::booking::{Booking, BookingConflict, CONFLICT, ClosedNodes, Maintenance, time_of};

/// Nodes change with every pod, so a conflict over them is judged again only after this long.
const RECHECK_SECONDS: i64 = 5;

#[derive(Clone, Default)]
pub struct Bookings {
    entries: BTreeMap<Name, Entry>,
    /// The accepted ones that have not ended, by their start.
    live: Vec<LiveBooking>,
    labelled: LabelledWorkloads,
    pub job_ends: KnownEnds,
    /// By the name of each open Reservation of quota.
    open: BTreeMap<Name, OpenQuota>,
    wants_nodes: bool,
    /// A Reservation or a queue has changed.
    needs_decision: bool,
    /// When the next window opens or closes, or a conflict is to be judged again.
    next_boundary: Option<i64>,
    /// Workloads or nodes have changed since each of these steps was last taken.
    needs_admission: bool,
    needs_review: bool,
    last_review: i64,
    next_eviction: Option<i64>,
}

#[derive(Clone)]
struct Entry {
    booking: Result<Arc<Booking>, BookingConflict>,
    created: Timestamp,
    standing: Standing,
    phase: ReservationPhase,
    conflict: Option<BookingConflict>,
    nodes: Option<usize>,
    still_running: Vec<StillRunning>,
    evicted: Vec<String>,
}

/// Of two Reservations that conflict, the one that is listed first here stays.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    /// Its status says so, which another replica may have written.
    Published,
    Accepted,
    Applicant,
    /// It has lost to another.
    Displaced,
}

#[derive(Clone, PartialEq)]
struct LiveBooking {
    booking: Arc<Booking>,
    is_open: bool,
}

impl Bookings {
    /// `None` for one that is gone.
    pub fn set(&mut self, name: &Name, reservation: Option<&Reservation>, now: Timestamp) {
        self.needs_decision = true;
        let old = self.entries.remove(name);
        let Some(reservation) = reservation else { return };
        let booking = Booking::of(reservation).map(Arc::new);
        self.wants_nodes |=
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
        self.entries.insert(name.clone(), entry);
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.entries.keys()
    }

    /// Whether no Reservation is in force, now or later.
    pub fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    pub fn needs_nodes(&self) -> bool {
        self.wants_nodes
    }

    /// Whether admission depends on how long a job runs.
    pub fn has_upcoming_quota(&self) -> bool {
        self.live.iter().any(|it| !it.is_open && it.booking.quota().is_some())
    }

    /// When nodes or quota come back.
    pub fn ends(&self) -> impl Iterator<Item = i64> {
        self.live.iter().map(|it| it.booking.window.end)
    }

    fn maintenance(&self) -> impl Iterator<Item = &Arc<Maintenance>> {
        self.live.iter().filter_map(|it| it.booking.maintenance())
    }

    pub fn closed_between(&self, from: i64, until: i64) -> ClosedNodes {
        ClosedNodes::between(self.maintenance(), from, until)
    }

    /// Notes the nodes that a gang may not use as of now. Returns when it comes to run into a further window.
    pub fn close_nodes(&self, workload: &mut WorkloadState, now: Timestamp) -> Option<Timestamp> {
        let (second, ends) = (now.as_second(), workload.ends_if_started(now));
        workload.closed_nodes = self.closed_between(second, ends);
        let next = self.maintenance().map(|it| it.window.start).find(|start| *start >= ends.max(second + 1))?;
        // The end of a job that is not admitted moves on with the time.
        workload.run_deadline().is_none().then(|| time_of((next - (ends - second) + 1).min(next)))
    }

    /// Something has changed that may put a job in the way, or let one with the label start.
    pub fn mark_changed(&mut self) {
        let matters = self.next_boundary.is_some();
        self.needs_review |= matters;
        self.needs_admission |= !self.open.is_empty();
    }

    /// For a change on the nodes, which can end a conflict between maintenance and quota.
    pub fn nodes_changed(&mut self) {
        self.mark_changed();
        let is_about_nodes = |entry: &Entry| matches!(entry.conflict, Some(BookingConflict::Nodes { .. }));
        if self.entries.values().any(is_about_nodes) {
            let soon = self.last_review + RECHECK_SECONDS;
            self.next_boundary = self.next_boundary.map(|due| due.min(soon));
        }
    }

    pub fn queues_changed(&mut self) {
        self.needs_decision |= !self.entries.is_empty();
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let at_once = (self.needs_decision || self.needs_admission).then_some(i64::MIN);
        let review = self.needs_review.then_some(self.last_review + 1);
        [at_once, review, self.next_boundary, self.next_eviction].into_iter().flatten().min().map(time_of)
    }
}
