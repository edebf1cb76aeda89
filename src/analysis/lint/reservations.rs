//! Reservations that would be refused, or would have no effect.

use crate::analysis::manifest::{Diagnostic, Severity};
use crate::analysis::{ClusterSnapshot, ResourceKind};
use crate::api::reservation::ReservationPhase;
use crate::model::booking::BookingConflict;

pub(super) fn check(snapshot: &ClusterSnapshot) -> Vec<Diagnostic> {
    let store = snapshot.store();
    let diagnostics = snapshot.queueing().reservation_reports().filter_map(|report| {
        let object = store.get(ResourceKind::Reservation, "", report.name)?;
        let (severity, text) = match report.conflict {
            // Those are reported with the object's own faults, and with all other references.
            Some(BookingConflict::Invalid(_) | BookingConflict::QueueMissing { .. }) => return None,
            Some(conflict) if object.is_stored() => (Severity::Warning, conflict.to_string()),
            Some(conflict) => (Severity::Error, conflict.to_string()),
            None if object.is_stored() => return None,
            None if report.phase == ReservationPhase::Ended => (
                Severity::Warning,
                "spec.start: the window is over, so it cannot be created; choose a later time".into(),
            ),
            None if report.nodes == Some(0) && store.has(ResourceKind::Node) => {
                (Severity::Warning, "spec.nodeSelector: matches none of the nodes; check its labels".into())
            }
            None => return None,
        };
        let (field, message) = text.split_once(": ").unwrap_or(("", &text));
        Some(Diagnostic::about(object, severity, field, message))
    });
    diagnostics.collect()
}
