//! Reads back the messages that the server writes, for users who may not see what it saw.

use std::sync::LazyLock;

use regex_lite::Regex;

use crate::api::quantity::Quantity;
use crate::model::Resolvability::{self, Never, NotNow};
use crate::model::{Amount, Name};

/// Words that only the messages of one code have. A test checks this against every `QueueReason`.
const MARKERS: &[(&str, &str, Resolvability)] = &[
    ("Waiting for its DRA devices: ", "AwaitingDevices", NotNow),
    ("Its DRA devices cannot be counted: ", "DevicesNotCountable", Never),
    ("The Workload cannot be read", "Unreadable", Never),
    ("The API server refused a change", "WriteRefused", NotNow),
    // Only version 0.1 wrote this.
    ("because berth does not offer", "Unsupported", Never),
    ("The Workload is deactivated", "Deactivated", Never),
    ("The job is held.", "Held", Never),
    ("is above the maximum run time of", "RunTimeTooLong", Never),
    ("does not allow the priority", "PriorityNotAllowed", Never),
    ("Waiting for other jobs of the same user", "UserCapReached", NotNow),
    ("It is larger than one user's cap", "ExceedsUserCap", Never),
    ("Waiting for budget until", "BudgetSpent", NotNow),
    ("It is larger than the whole budget", "ExceedsBudget", Never),
    ("Admission is gated by", "AdmissionGated", NotNow),
    ("keeps it out of the queue", "OnHold", NotNow),
    ("Waiting for its Reservation", "AwaitingReservation", NotNow),
    ("It cannot use Reservation", "ReservationUnusable", Never),
    ("is set aside for", "QuotaSetAside", NotNow),
    ("It waits to replace Workload", "AwaitingSlice", NotNow),
    ("It cannot replace Workload", "InvalidSlice", Never),
    ("It names no LocalQueue", "LocalQueueMissing", Never),
    ("does not exist in this namespace", "LocalQueueMissing", Never),
    ("is not active; see that its controller runs", "ClusterQueueInactive", NotNow),
    (" is inactive: ", "ClusterQueueInactive", Never),
    ("is stopped. Set its", "LocalQueueStopped", Never),
    ("does not exist. Create it, or use another LocalQueue", "ClusterQueueMissing", Never),
    ("namespaceSelector", "NamespaceNotSelected", Never),
    ("It can never start: ", "RequestOutOfBounds", Never),
    ("has no quota for", "ResourceNotCovered", Never),
    ("can never fit in ClusterQueue", "NeverFits", Never),
    ("rejoins the queue at", "BackingOff", NotNow),
    ("Waiting for admission checks", "AwaitingChecks", NotNow),
    ("It has preempted other jobs", "AwaitingVictims", NotNow),
    ("The jobs that it would preempt", "AwaitingMinRunTime", NotNow),
    ("these preemption gates are closed", "PreemptionGated", NotNow),
    ("Waiting until the pods of all admitted jobs", "AwaitingReadyPods", NotNow),
    ("Waiting behind", "BehindHead", NotNow),
    ("The starvation guard of", "StarvationGuard", NotNow),
    ("would delay the reserved start", "WouldDelayReservedStart", NotNow),
    ("Waiting for room on the nodes", "NoRoom", NotNow),
    ("can never fit on the present nodes", "NoRoom", Never),
    ("Waiting for nodes: ", "NoRoom", NotNow),
    // As version 0.1 put it.
    ("has no nodes. Add some", "NoRoom", NotNow),
    ("Waiting for quota", "AwaitingQuota", NotNow),
];

pub fn recognise(message: &str) -> Option<(&'static str, Resolvability)> {
    MARKERS.iter().find(|(words, ..)| message.contains(words)).map(|(_, code, resolvability)| (*code, *resolvability))
}

/// The resource that lacks, how much of it there is, and how much is needed; for the flavor that comes nearest.
pub fn figures(message: &str) -> Option<(Name, Amount, Amount)> {
    static FIGURES: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(?:had|gives at most) (\S+) (?:of the|and it needs) (\S+) ([^\s,]+)").ok());
    let amount = |text| Amount::parse(&Quantity::new(text)).ok();
    let found = FIGURES.as_ref()?.captures_iter(message).filter_map(|captures| {
        let (_, [there, needed, resource]) = captures.extract();
        Some((Name::new(resource), amount(there)?, amount(needed).filter(|it| !it.is_zero())?))
    });
    found.max_by(|a, b| (a.1.as_f64() / a.2.as_f64()).total_cmp(&(b.1.as_f64() / b.2.as_f64())))
}
