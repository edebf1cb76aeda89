//! Why a Workload waits.
//!
//! A message names only what its reader owns or may list: objects of its own namespace, and its own ClusterQueue
//! with that queue's flavors, checks and cohort.

mod booking;
mod condition;
mod details;
mod policy;
mod shortfall;
mod slice;

use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;

pub use self::booking::{BookedAway, BookingObstacle};
pub use self::details::{
    FlavorMismatch, InactiveReason, LimitViolation, QuotaCause, QuotaShortage, RequestOrigin, ResourceNeed,
};
pub use self::policy::{Hours, PolicyObstacle, Span};
pub use self::shortfall::{Exclusion, MissingLevel, Shortfall};
pub use self::slice::SliceObstacle;
use super::{DeviceProblem, Resolvability};
use crate::api::kueue::{annotation, label, reason};
use crate::model::Name;

/// More items than this in a list are counted, not spelt out.
const MAX_LISTED: usize = 8;

/// `Display` ends with the figures of the moment, where there are any. `{:#}` leaves them out, and so changes only
/// when the reason itself does.
#[derive(Clone, Debug, PartialEq)]
pub enum QueueReason {
    Unreadable {
        error: String,
    },
    Deactivated,
    Gated {
        by: Name,
    },
    /// Its owner has put the hold annotation on it.
    Held,
    Policy {
        queue: Name,
        obstacle: Box<PolicyObstacle>,
    },
    /// The job's own controller keeps it out of the queue.
    OnHold,
    /// It names a Workload that it cannot replace, or not now.
    Slice {
        replaced: Name,
        obstacle: SliceObstacle,
    },
    /// Its label names a Reservation.
    Booking {
        name: Name,
        obstacle: BookingObstacle,
    },
    BookedAway(Box<BookedAway>),
    NoQueueName,
    LocalQueueMissing {
        queue: Name,
    },
    LocalQueueStopped {
        queue: Name,
    },
    ClusterQueueMissing {
        queue: Name,
    },
    ClusterQueueInactive {
        queue: Name,
        cause: InactiveReason,
    },
    NamespaceNotSelected {
        queue: Name,
        namespace: Name,
        has_selector: bool,
    },
    OutOfBounds(Box<LimitViolation>),
    Devices(Box<DeviceProblem>),
    Uncovered {
        queue: Name,
        need: ResourceNeed,
    },
    NeverFits {
        queue: Name,
        pod_set: Option<Name>,
        flavors: Vec<(Name, FlavorMismatch)>,
    },
    BackingOff {
        until: Timestamp,
        /// The message of the eviction, if it was for pods that could not be placed.
        cause: Option<String>,
    },
    WriteRefused {
        error: String,
    },
    AwaitingChecks {
        checks: Vec<Name>,
    },
    AwaitingVictims {
        queue: Name,
    },
    AwaitingMinRunTime,
    /// It has found victims, and these of its preemption gates are closed.
    PreemptionGated {
        gates: Vec<Name>,
    },
    AwaitingReadyPods,
    /// `lasting` says that the message will be kept true when the head changes.
    BehindHead {
        queue: Name,
        head: Option<Name>,
        lasting: bool,
        at: Timestamp,
    },
    Guarded {
        queue: Name,
        flavor: Name,
        held_for: Option<Name>,
    },
    /// It would fit now, but would still run when a reserved start is due.
    WouldDelay {
        queue: Name,
    },
    Shortage {
        queue: Name,
        /// Of the resources that are short, or else of all.
        needs: Vec<ResourceNeed>,
        overtaken_since: Option<Timestamp>,
        gaps: Vec<QuotaShortage>,
        /// The nodes of its Topology have no room for it either, so more quota would not start it.
        lacks_room: bool,
        at: Timestamp,
    },
    NoRoom {
        shortfall: Box<Shortfall>,
        /// Its quota is not free either, but only because other queues borrow it.
        quota_is_lent: bool,
        at: Timestamp,
    },
}

impl QueueReason {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Unreadable { .. } => "Unreadable",
            Self::Deactivated => "Deactivated",
            Self::Gated { .. } => "AdmissionGated",
            Self::Held => "Held",
            Self::Policy { obstacle, .. } => obstacle.code(),
            Self::OnHold => "OnHold",
            Self::Booking { obstacle, .. } if obstacle.passes() => "AwaitingReservation",
            Self::Booking { .. } => "ReservationUnusable",
            Self::BookedAway(_) => "QuotaSetAside",
            Self::Slice { obstacle, .. } if obstacle.passes() => "AwaitingSlice",
            Self::Slice { .. } => "InvalidSlice",
            Self::NoQueueName | Self::LocalQueueMissing { .. } => "LocalQueueMissing",
            Self::LocalQueueStopped { .. } => "LocalQueueStopped",
            Self::ClusterQueueMissing { .. } => "ClusterQueueMissing",
            Self::ClusterQueueInactive { .. } => "ClusterQueueInactive",
            Self::NamespaceNotSelected { .. } => "NamespaceNotSelected",
            Self::OutOfBounds(_) => "RequestOutOfBounds",
            Self::Devices(problem) if problem.resolvability() == Resolvability::NotNow => "AwaitingDevices",
            Self::Devices(_) => "DevicesNotCountable",
            Self::Uncovered { .. } => "ResourceNotCovered",
            Self::NeverFits { .. } => "NeverFits",
            Self::BackingOff { .. } => "BackingOff",
            Self::WriteRefused { .. } => "WriteRefused",
            Self::AwaitingChecks { .. } => "AwaitingChecks",
            Self::AwaitingVictims { .. } => "AwaitingVictims",
            Self::AwaitingMinRunTime => "AwaitingMinRunTime",
            Self::PreemptionGated { .. } => "PreemptionGated",
            Self::AwaitingReadyPods => "AwaitingReadyPods",
            Self::BehindHead { .. } => "BehindHead",
            Self::Guarded { .. } => "StarvationGuard",
            Self::WouldDelay { .. } => "WouldDelayReservedStart",
            Self::Shortage { .. } => "AwaitingQuota",
            Self::NoRoom { .. } => "NoRoom",
        }
    }

    pub fn resolvability(&self) -> Resolvability {
        match self {
            Self::ClusterQueueInactive { cause: InactiveReason::CheckInactive(_), .. }
            | Self::Gated { .. }
            | Self::OnHold
            | Self::BackingOff { .. }
            | Self::WriteRefused { .. }
            | Self::AwaitingChecks { .. }
            | Self::AwaitingVictims { .. }
            | Self::AwaitingMinRunTime
            | Self::PreemptionGated { .. }
            | Self::AwaitingReadyPods
            | Self::BehindHead { .. }
            | Self::Guarded { .. }
            | Self::WouldDelay { .. }
            | Self::Shortage { .. } => Resolvability::NotNow,
            Self::Policy { obstacle, .. } if obstacle.passes() => Resolvability::NotNow,
            Self::Slice { obstacle, .. } if obstacle.passes() => Resolvability::NotNow,
            Self::Booking { obstacle, .. } if obstacle.passes() => Resolvability::NotNow,
            Self::BookedAway(_) => Resolvability::NotNow,
            Self::NoRoom { shortfall, .. } if !shortfall.never || shortfall.nodes == 0 => Resolvability::NotNow,
            Self::Devices(problem) => problem.resolvability(),
            _ => Resolvability::Never,
        }
    }

    /// The reason of a false QuotaReserved condition, as Kueue 0.19 has it.
    pub fn condition_reason(&self) -> &'static str {
        match self {
            Self::Gated { .. } | Self::Held => reason::ADMISSION_GATED,
            Self::AwaitingReadyPods => reason::WAITING,
            Self::NoQueueName
            | Self::Devices(_)
            | Self::LocalQueueMissing { .. }
            | Self::LocalQueueStopped { .. }
            | Self::ClusterQueueMissing { .. }
            | Self::ClusterQueueInactive { .. } => reason::INADMISSIBLE,
            _ => reason::PENDING,
        }
    }

    fn write_figures(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::BehindHead { head, lasting: false, at, .. } => {
                write!(f, " As of {at:.0}, first in line was {}.", OtherWorkload(head))
            }
            Self::Shortage { gaps, at, .. } if gaps.is_empty() => {
                write!(f, " As of {at:.0}, enough was free, but held for a job whose turn comes first.")
            }
            Self::Shortage { gaps, at, .. } => write!(f, " As of {at:.0}, {}.", Joined(gaps, "; ")),
            Self::Policy { obstacle, .. } => obstacle.write_figures(f),
            Self::NoRoom { shortfall, at, .. } => shortfall.write_figures(f, *at),
            _ => Ok(()),
        }
    }
}

impl Display for QueueReason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable { error } => write!(f, "The Workload cannot be read: {error}. Fix or delete it."),
            Self::Deactivated => write!(
                f,
                "The Workload is deactivated. Set its spec.active to true to queue it, as `berth resume` does."
            ),
            Self::Gated { by } => write!(
                f,
                "Admission is gated by {by}. It is queued once the annotation {} is removed.",
                annotation::ADMISSION_GATED_BY
            ),
            Self::Held => {
                write!(
                    f,
                    "The job is held. Remove its annotation {} to queue it, as `berth release` does.",
                    annotation::HOLD
                )
            }
            Self::Policy { queue, obstacle } => obstacle.write(f, queue),
            Self::OnHold => write!(f, "The job's controller keeps it out of the queue, and will put it back."),
            Self::Slice { replaced, obstacle } => obstacle.write(f, replaced),
            Self::Booking { name, obstacle } => obstacle.write(f, name),
            Self::BookedAway(booked) => booked.fmt(f),
            Self::NoQueueName => {
                write!(f, "It names no LocalQueue. Label the job with {}, or set spec.queueName.", label::QUEUE_NAME)
            }
            Self::LocalQueueMissing { queue } => write!(
                f,
                "LocalQueue {queue} does not exist in this namespace. Create it, or name another in the label {}.",
                label::QUEUE_NAME
            ),
            Self::LocalQueueStopped { queue } => {
                write!(f, "LocalQueue {queue} is stopped. Set its spec.stopPolicy to None to resume.")
            }
            Self::ClusterQueueMissing { queue } => {
                write!(f, "ClusterQueue {queue} does not exist. Create it, or use another LocalQueue.")
            }
            Self::ClusterQueueInactive { queue, cause } => write!(f, "ClusterQueue {queue} is inactive: {cause}."),
            Self::NamespaceNotSelected { queue, namespace, has_selector: true } => write!(
                f,
                "The namespaceSelector of ClusterQueue {queue} does not match namespace {namespace}. \
                 Label the namespace, or use another queue."
            ),
            Self::NamespaceNotSelected { queue, .. } => write!(
                f,
                "ClusterQueue {queue} has no namespaceSelector, so it admits from no namespace. \
                 Set spec.namespaceSelector to {{}} to allow all."
            ),
            Self::OutOfBounds(violation) => write!(f, "It can never start: {violation}."),
            Self::Devices(problem) if problem.resolvability() == Resolvability::NotNow => {
                write!(f, "Waiting for its DRA devices: {problem}.")
            }
            Self::Devices(problem) => write!(f, "Its DRA devices cannot be counted: {problem}."),
            Self::Uncovered { queue, need } => write!(
                f,
                "It can never fit: it needs {need}, and ClusterQueue {queue} has no quota for {0}. \
                 Drop the request, or add {0} to the queue's coveredResources.",
                need.resource
            ),
            Self::NeverFits { queue, pod_set, flavors } => {
                let subject = pod_set.as_ref().map_or("It".into(), |name| format!("Pod set {name}"));
                let mismatches: Vec<_> = flavors.iter().map(|(flavor, why)| format!("flavor {flavor} {why}")).collect();
                write!(f, "{subject} can never fit in ClusterQueue {queue}: {}.", Joined(&mismatches, "; "))
            }
            Self::BackingOff { until, cause } => {
                write!(f, "It was evicted, and rejoins the queue at {until:.0}.")?;
                cause.iter().try_for_each(|cause| write!(f, " {cause}."))
            }
            Self::WriteRefused { error } => {
                write!(f, "The API server refused a change to the Workload, which will be tried again: {error}")
            }
            Self::AwaitingChecks { checks } => write!(
                f,
                "Waiting for admission checks: {}. Their messages are in status.admissionChecks.",
                Joined(checks, ", ")
            ),
            Self::AwaitingVictims { queue } => {
                write!(
                    f,
                    "It has preempted other jobs to get quota in ClusterQueue {queue}, and starts once they stop."
                )
            }
            Self::AwaitingMinRunTime => write!(
                f,
                "The jobs that it would preempt have not had their {} yet. It starts when they have, or have ended.",
                annotation::MIN_RUN_TIME
            ),
            Self::PreemptionGated { gates } => write!(
                f,
                "It fits only by preempting other jobs, and these preemption gates are closed: {}. \
                 It starts when their controller opens them in status.preemptionGates, or when enough is freed.",
                Joined(gates, ", ")
            ),
            Self::AwaitingReadyPods => {
                write!(f, "Waiting until the pods of all admitted jobs are ready (waitForPodsReady.blockAdmission).")
            }
            Self::BehindHead { queue, head, lasting, .. } => {
                let ahead = if *lasting { OtherWorkload(head).to_string() } else { "other jobs".into() };
                write!(
                    f,
                    "Waiting behind {ahead} in ClusterQueue {queue}, which is StrictFIFO: no job passes another. \
                     It starts in its turn; a higher priority moves it up."
                )
            }
            Self::Guarded { queue, flavor, held_for } => write!(
                f,
                "The starvation guard of ClusterQueue {queue} holds flavor {flavor} for {}, which has waited longer. \
                 It is tried again once that one starts.",
                OtherWorkload(held_for)
            ),
            Self::WouldDelay { queue } => write!(
                f,
                "It fits in ClusterQueue {queue} now, but would delay the reserved start of a job that is first in line. \
                 It can go ahead if its time limit ({}) and grace period end before that start.",
                label::MAX_EXEC_TIME_SECONDS
            ),
            Self::NoRoom { shortfall, quota_is_lent: false, .. } => shortfall.write_cause(f),
            Self::NoRoom { shortfall, .. } => {
                shortfall.write_cause(f)?;
                write!(
                    f,
                    " Its queue has enough quota, but has lent it out. Borrowers are preempted only if its \
                     spec.preemption.reclaimWithinCohort allows enough of them to make this room."
                )
            }
            Self::Shortage { queue, needs, overtaken_since, gaps, lacks_room, .. } => {
                write!(f, "Waiting for quota in ClusterQueue {queue}: it needs {}. ", Joined(needs, " and "))?;
                match (gaps.iter().find_map(QuotaShortage::explain_cause), lacks_room) {
                    (Some(cause), true) => write!(f, "{cause} The nodes have no room for it either.")?,
                    (Some(cause), false) => f.write_str(&cause)?,
                    (None, true) => write!(f, "The nodes have no room for it either. It starts when enough is freed.")?,
                    (None, false) => write!(f, "It starts when enough is freed, or the quota is raised.")?,
                }
                overtaken_since.map_or(Ok(()), |since| {
                    write!(
                        f,
                        " Later jobs have been overtaking it since {since:.0}; {} on the ClusterQueue limits that.",
                        annotation::STARVATION_GUARD
                    )
                })
            }
        }?;
        if f.alternate() { Ok(()) } else { self.write_figures(f) }
    }
}

/// Another Workload; `None` if it is in another namespace.
struct OtherWorkload<'a>(&'a Option<Name>);

impl Display for OtherWorkload<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(name) => write!(f, "Workload {name}"),
            None => write!(f, "a job of another namespace"),
        }
    }
}

struct Joined<'a, T>(&'a [T], &'static str);

impl<T: Display> Display for Joined<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, item) in self.0.iter().take(MAX_LISTED).enumerate() {
            write!(f, "{}{item}", if index == 0 { "" } else { self.1 })?;
        }
        match self.0.len().saturating_sub(MAX_LISTED) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
