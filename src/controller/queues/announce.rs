//! Events on Workloads.

use crate::api::kueue::{Workload, reason};
use crate::controller::events::Events;
use crate::queueing::{Happening, Notice};

pub(super) fn as_event(Notice { object, queue, what, .. }: &Notice, events: &Events) {
    let (why, message) = match what {
        // Without checks, the Admitted event comes in the same instant and says the same.
        Happening::Reserved { waited, awaits_checks: true } => (
            reason::QUOTA_RESERVED.into(),
            format!("Quota reserved in ClusterQueue {queue} after {waited:.0}s in line"),
        ),
        Happening::Admitted { waited, .. } => {
            (reason::ADMITTED.into(), format!("Admitted by ClusterQueue {queue} after waiting {waited:.0}s"))
        }
        Happening::Evicted { reason: reason::DEACTIVATED, cause, message, .. } if !cause.is_empty() => {
            (format!("EvictedDueTo{}{cause}", reason::DEACTIVATED_DUE_TO), message.clone())
        }
        Happening::Evicted { reason, message, .. } => (format!("EvictedDueTo{reason}"), message.clone()),
        Happening::Preempted { message, .. } => (reason::PREEMPTED.into(), message.clone()),
        Happening::Preempting { victim } => {
            let victim = victim.as_ref().map_or("a job of another namespace".into(), |name| format!("Workload {name}"));
            ("PreemptedWorkload".into(), format!("Preempted {victim}"))
        }
        Happening::Expired => {
            ("Deleted".into(), "Deleted, since it finished longer ago than Workloads are kept".into())
        }
        Happening::Warning { reason, message } => return events.warning::<Workload>(object, reason, message.clone()),
        Happening::Reserved { .. } | Happening::Ready { .. } | Happening::Released { .. } | Happening::Finished => {
            return;
        }
    };
    events.normal::<Workload>(object, &why, message);
}
