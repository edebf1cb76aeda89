//! The webhook for Reservations. It refuses the conflicts that it can see; the queueing core has the last word.

use jiff::Timestamp;
use kube::api::ListParams;

use super::{WebhookContext, WebhookResult, WebhookState, deny_problems, objects, warnings};
use crate::api::kueue::ClusterQueue;
use crate::api::reservation::{RESERVATION_LABEL, Reservation};
use crate::api::validate;
use crate::model::booking::{Booking, BookingConflict, time_of};
use crate::queueing::conflict_in_queue;
use crate::server::admission_review::AdmissionRequest;

pub(super) async fn reservation(context: WebhookState, request: AdmissionRequest) -> WebhookResult {
    let (new, old) = objects::<Reservation>(&request)?;
    if old.as_ref().is_some_and(|old| old.spec == new.spec) {
        return Ok(request.allow());
    }
    deny_problems(&request, &validate::reservation(&new))?;
    let booking = Booking::of(&new).map_err(|invalid| request.deny(invalid.to_string()))?;
    let now = Timestamp::now().as_second();
    if booking.window.end <= now {
        // To shorten a window is one way to end it.
        let past = format!("spec.start: the window ended at {}; choose a later time", time_of(booking.window.end));
        return if old.is_some() { Ok(request.allow()) } else { Err(request.deny(past)) };
    }
    let conflict = tokio::time::timeout(warnings::TIME_LIMIT, conflict(&context, &booking, now)).await;
    let warning = match conflict.ok().flatten() {
        // The queue may be next in the same `kubectl apply`.
        Some(missing @ BookingConflict::QueueMissing { .. }) => Some(format!("{missing}; until then this is refused")),
        Some(conflict) => return Err(request.deny(conflict.to_string())),
        None if new.spec.node_selector.is_some_and(|it| it.is_empty()) => {
            Some("spec.nodeSelector is empty, so this closes every node".into())
        }
        None => None,
    };
    Ok(request.allow().with_warnings(Vec::from_iter(warning)))
}

/// Reads afresh, since the quota or another Reservation may be moments old. `None` also if it cannot tell.
async fn conflict(context: &WebhookContext, booking: &Booking, now: i64) -> Option<BookingConflict> {
    let name = &booking.quota()?.queue;
    let Some(queue) = context.look_up::<ClusterQueue>("", name).await.ok()? else {
        return Some(BookingConflict::QueueMissing { queue: name.clone() });
    };
    let in_force = |object| {
        let other: Reservation = serde_json::from_value(object).ok()?;
        Booking::of(&other).ok().filter(|it| it.name != booking.name && other.is_accepted() != Some(false))
    };
    let others = context.client.of::<Reservation>("").list(ListParams::default(), in_force).await.unwrap_or_default();
    conflict_in_queue(booking, &queue, &Vec::from_iter(&others), now)
}

/// For a job whose label names this Reservation.
pub(super) async fn job_warning(context: &WebhookContext, name: &str) -> Option<String> {
    let way_out = format!("the job will wait, or remove its label {RESERVATION_LABEL}");
    let Some(reservation) = context.look_up::<Reservation>("", name).await.ok()? else {
        return Some(format!("the Reservation {name:?} does not exist; until it is created {way_out}"));
    };
    let window = Booking::of(&reservation).ok()?.window;
    if window.end <= Timestamp::now().as_second() {
        return Some(format!("the Reservation {name:?} is over, so the job is queued as any other"));
    }
    (reservation.is_accepted() == Some(false))
        .then(|| format!("the Reservation {name:?} was refused; until it is mended {way_out}"))
}
