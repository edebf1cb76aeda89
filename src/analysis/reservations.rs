//! The Reservations, as `status`, `simulate` and the dashboard list them.

use jiff::Timestamp;
use serde::Serialize;

use super::{ClusterSnapshot, ResourceKind, count, format_resources};
use crate::api::kueue::Conditions;
use crate::api::reservation::{ACCEPTED, Reservation, ReservationPhase, StillRunning};
use crate::model::booking::{Booking, time_of};
use crate::model::{Name, NamespacedName};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReservationRow {
    pub name: Name,
    /// `None` if berth has yet to judge it, and the user may not see enough to do so.
    pub phase: Option<ReservationPhase>,
    pub start: Timestamp,
    /// `None` if it is invalid.
    pub end: Option<Timestamp>,
    /// `None` for maintenance.
    pub cluster_queue: Option<String>,
    /// What it sets aside, in words.
    pub holds: String,
    pub message: String,
    pub still_running_count: i32,
    pub still_running: Vec<StillRunningRow>,
}

#[derive(Debug, Serialize)]
pub struct StillRunningRow {
    /// As `Job/train in team`.
    pub job: String,
    #[serde(flatten)]
    pub entry: StillRunning,
}

/// Those that have not ended, by their start. They are worked out if the user sees all that the server does, and else
/// taken from their status.
pub fn reservation_rows(snapshot: &ClusterSnapshot) -> Vec<ReservationRow> {
    let all = snapshot.store().read_all::<Reservation>(ResourceKind::Reservation);
    let mut rows: Vec<_> = all.map(|reservation| row_of(snapshot, reservation)).collect();
    rows.retain(|row| row.end.is_none_or(|end| end > snapshot.now()));
    rows.sort_by_key(|row| row.start);
    rows
}

fn row_of(snapshot: &ClusterSnapshot, reservation: Reservation) -> ReservationRow {
    let (name, booking) =
        (Name::new(reservation.metadata.name.as_deref().unwrap_or_default()), Booking::of(&reservation).ok());
    let Reservation { spec, status: stored, .. } = reservation;
    let sees_all = snapshot.is_complete() && snapshot.permissions().has_nodes();
    let status = match snapshot.queueing().reservation_report(&name).filter(|_| sees_all) {
        Some(report) => Some(report.status(&stored.unwrap_or_default(), None, snapshot.now())),
        None => stored,
    };
    let (phase, status) = (status.as_ref().map(|status| status.phase), status.unwrap_or_default());
    let holds = match (booking.as_ref().and_then(Booking::quota), status.nodes) {
        (Some(booked), _) => {
            format!("{} of {} in {}", format_resources(&booked.resources), booked.flavor, booked.queue)
        }
        (None, Some(nodes)) => format!("{} for maintenance", count(nodes, "node")),
        (None, None) if spec.node_selector.is_some() => "nodes for maintenance".into(),
        (None, None) => String::new(),
    };
    let still_running = status.still_running.into_iter().map(|entry| {
        let key = NamespacedName { namespace: entry.namespace.clone(), name: entry.workload.clone() };
        let unseen = || format!("Workload/{} in {}", key.name, key.namespace);
        StillRunningRow { job: snapshot.store().describe_job(&key).unwrap_or_else(unseen), entry }
    });
    ReservationRow {
        name,
        phase,
        start: spec.start,
        end: booking.map(|booking| time_of(booking.window.end)),
        cluster_queue: spec.cluster_queue,
        holds,
        message: status.conditions.of_type(ACCEPTED).map(|it| it.message.clone()).unwrap_or_default(),
        still_running_count: status.still_running_count,
        still_running: still_running.collect(),
    }
}
