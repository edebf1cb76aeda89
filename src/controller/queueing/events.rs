//! Events on Workloads.

use crate::api::kueue::{Workload, reason};
use crate::k8s::events::EventRecorder;
use crate::queueing::{WorkloadEvent, WorkloadEventKind};

pub(super) fn record(WorkloadEvent { object, queue, kind, .. }: &WorkloadEvent, events: &EventRecorder) {
    let (why, message) = match kind {
        // Without checks, the Admitted event comes in the same instant and says the same.
        WorkloadEventKind::Reserved { waited, awaits_checks: true } => (
            reason::QUOTA_RESERVED.into(),
            format!("Quota reserved in ClusterQueue {queue} after {waited:.0}s in line"),
        ),
        WorkloadEventKind::Admitted { waited, .. } => {
            (reason::ADMITTED.into(), format!("Admitted by ClusterQueue {queue} after waiting {waited:.0}s"))
        }
        WorkloadEventKind::Evicted { reason: reason::DEACTIVATED, cause, message, .. } if !cause.is_empty() => {
            (format!("EvictedDueTo{}{cause}", reason::DEACTIVATED_DUE_TO), message.clone())
        }
        WorkloadEventKind::Evicted { reason, message, .. } => (format!("EvictedDueTo{reason}"), message.clone()),
        WorkloadEventKind::Preempted { message, .. } => (reason::PREEMPTED.into(), message.clone()),
        WorkloadEventKind::Preempting { summary: Some(summary) } => ("PreemptedWorkload".into(), summary.clone()),
        WorkloadEventKind::Replaced { message } => (reason::WORKLOAD_SLICE_REPLACED.into(), message.clone()),
        WorkloadEventKind::Expired => {
            ("Deleted".into(), "Deleted, since it finished longer ago than Workloads are kept".into())
        }
        WorkloadEventKind::Warning { reason, message } => {
            return events.warning::<Workload>(object, reason, message.clone());
        }
        WorkloadEventKind::Reserved { .. }
        | WorkloadEventKind::Preempting { summary: None }
        | WorkloadEventKind::Ready { .. }
        | WorkloadEventKind::Released { .. }
        | WorkloadEventKind::Finished => return,
    };
    events.normal::<Workload>(object, &why, message);
}
