//! Why a Workload waits.
//!
//! A message names only what its reader owns or may list: objects of its own namespace, and its own ClusterQueue
//! with that queue's flavors, checks and cohort.

use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;

use super::Outlook;
use crate::api::kueue::{annotation, label, reason};
use crate::model::taint::Taint;
use crate::model::{Amount, Name};

/// More items than this in a list are counted, not spelt out.
const MOST_LISTED: usize = 8;

/// `Display` ends with the figures of the moment, where there are any. `{:#}` leaves them out, and so changes only
/// when the reason itself does.
#[derive(Clone, Debug, PartialEq)]
pub enum QueueReason {
    Unreadable {
        error: String,
    },
    Unsupported {
        feature: &'static str,
        field: &'static str,
    },
    Deactivated,
    Gated {
        by: Name,
    },
    /// The job's own controller keeps it out of the queue.
    OnHold,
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
        cause: Inactivity,
    },
    NamespaceNotSelected {
        queue: Name,
        namespace: Name,
        has_selector: bool,
    },
    OutOfBounds(Box<Breach>),
    Uncovered {
        queue: Name,
        need: Need,
    },
    NeverFits {
        queue: Name,
        pod_set: Option<Name>,
        flavors: Vec<(Name, Misfit)>,
    },
    BackingOff {
        until: Timestamp,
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
    Shortage {
        queue: Name,
        needs: Vec<Need>,
        overtaken_since: Option<Timestamp>,
        gaps: Vec<Gap>,
        at: Timestamp,
    },
}

/// Why a ClusterQueue admits nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum Inactivity {
    Terminating,
    Stopped,
    FlavorMissing(Name),
    CheckMissing(Name),
    CheckInactive(Name),
    /// The flavor has a `topologyName`.
    TopologyFlavor(Name),
    CohortCycle(Name),
    Invalid(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    pub resource: Name,
    pub amount: Amount,
    pub origin: Option<Origin>,
}

/// Where a request comes from, if not from the job's own requests.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Limit,
    LimitRange(Name),
    RuntimeClass(Name),
    Transformation(Name),
}

/// Why a flavor can never take a pod set.
#[derive(Clone, Debug, PartialEq)]
pub enum Misfit {
    Taint(Taint),
    NodeLabels,
    TooLarge { need: Need, ceiling: Amount },
}

/// What a flavor lacks at the moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    pub flavor: Name,
    pub resource: Name,
    pub free: Amount,
    pub needed: Amount,
}

/// A request or limit beyond a bound, so that the API server would refuse the pods.
#[derive(Clone, Debug, PartialEq)]
pub struct Breach {
    /// `None` for the pod as a whole.
    pub container: Option<Name>,
    pub need: Need,
    pub bound: Amount,
    /// `None` if the bound is the container's own limit.
    pub limit_range: Option<Name>,
}

impl QueueReason {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Unreadable { .. } => "Unreadable",
            Self::Unsupported { .. } => "Unsupported",
            Self::Deactivated => "Deactivated",
            Self::Gated { .. } => "AdmissionGated",
            Self::OnHold => "OnHold",
            Self::NoQueueName | Self::LocalQueueMissing { .. } => "LocalQueueMissing",
            Self::LocalQueueStopped { .. } => "LocalQueueStopped",
            Self::ClusterQueueMissing { .. } => "ClusterQueueMissing",
            Self::ClusterQueueInactive { .. } => "ClusterQueueInactive",
            Self::NamespaceNotSelected { .. } => "NamespaceNotSelected",
            Self::OutOfBounds(_) => "RequestOutOfBounds",
            Self::Uncovered { .. } => "ResourceNotCovered",
            Self::NeverFits { .. } => "NeverFits",
            Self::BackingOff { .. } => "BackingOff",
            Self::WriteRefused { .. } => "WriteRefused",
            Self::AwaitingChecks { .. } => "AwaitingChecks",
            Self::AwaitingVictims { .. } => "AwaitingVictims",
            Self::AwaitingReadyPods => "AwaitingReadyPods",
            Self::BehindHead { .. } => "BehindHead",
            Self::Guarded { .. } => "StarvationGuard",
            Self::Shortage { .. } => "AwaitingQuota",
        }
    }

    pub fn outlook(&self) -> Outlook {
        match self {
            Self::ClusterQueueInactive { cause: Inactivity::CheckInactive(_), .. }
            | Self::Gated { .. }
            | Self::OnHold
            | Self::BackingOff { .. }
            | Self::WriteRefused { .. }
            | Self::AwaitingChecks { .. }
            | Self::AwaitingVictims { .. }
            | Self::AwaitingReadyPods
            | Self::BehindHead { .. }
            | Self::Guarded { .. }
            | Self::Shortage { .. } => Outlook::NotNow,
            _ => Outlook::Never,
        }
    }

    /// The reason of a false QuotaReserved condition.
    pub fn condition_reason(&self) -> &'static str {
        match self {
            Self::Gated { .. } => reason::ADMISSION_GATED,
            Self::AwaitingReadyPods => reason::WAITING,
            Self::NoQueueName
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
                write!(f, " As of {at:.0}, first in line was {}.", Job(head))
            }
            Self::Shortage { gaps, at, .. } if gaps.is_empty() => {
                write!(f, " As of {at:.0}, enough was free, but held for a job whose turn comes first.")
            }
            Self::Shortage { gaps, at, .. } => write!(f, " As of {at:.0}, {}.", List(gaps, "; ")),
            _ => Ok(()),
        }
    }
}

impl Display for QueueReason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable { error } => write!(f, "The Workload cannot be read: {error}. Fix or delete it."),
            Self::Unsupported { feature, field } => {
                write!(f, "It can never start, because berth does not offer {feature}. Remove {field}.")
            }
            Self::Deactivated => write!(f, "The Workload is deactivated. Set its spec.active to true to queue it."),
            Self::Gated { by } => write!(
                f,
                "Admission is gated by {by}. It is queued once the annotation {} is removed.",
                annotation::ADMISSION_GATED_BY
            ),
            Self::OnHold => write!(f, "The job's controller keeps it out of the queue, and will put it back."),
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
            Self::OutOfBounds(breach) => write!(f, "It can never start: {breach}."),
            Self::Uncovered { queue, need } => write!(
                f,
                "It can never fit: it needs {need}, and ClusterQueue {queue} has no quota for {0}. \
                 Drop the request, or add {0} to the queue's coveredResources.",
                need.resource
            ),
            Self::NeverFits { queue, pod_set, flavors } => {
                let subject = pod_set.as_ref().map_or("It".into(), |name| format!("Pod set {name}"));
                let misfits: Vec<_> = flavors.iter().map(|(flavor, why)| format!("flavor {flavor} {why}")).collect();
                write!(f, "{subject} can never fit in ClusterQueue {queue}: {}.", List(&misfits, "; "))
            }
            Self::BackingOff { until } => write!(f, "It was evicted, and rejoins the queue at {until:.0}."),
            Self::WriteRefused { error } => {
                write!(f, "The API server refused a change to the Workload, which will be tried again: {error}")
            }
            Self::AwaitingChecks { checks } => write!(
                f,
                "Waiting for admission checks: {}. Their messages are in status.admissionChecks.",
                List(checks, ", ")
            ),
            Self::AwaitingVictims { queue } => {
                write!(
                    f,
                    "It has preempted other jobs to get quota in ClusterQueue {queue}, and starts once they stop."
                )
            }
            Self::AwaitingReadyPods => {
                write!(f, "Waiting until the pods of all admitted jobs are ready (waitForPodsReady.blockAdmission).")
            }
            Self::BehindHead { queue, head, lasting, .. } => {
                let ahead = if *lasting { Job(head).to_string() } else { "other jobs".into() };
                write!(
                    f,
                    "Waiting behind {ahead} in ClusterQueue {queue}, which is StrictFIFO. \
                     It starts in its turn; a higher priority moves it up."
                )
            }
            Self::Guarded { queue, flavor, held_for } => write!(
                f,
                "The starvation guard of ClusterQueue {queue} holds flavor {flavor} for {}, which has waited longer. \
                 It is tried again once that one starts.",
                Job(held_for)
            ),
            Self::Shortage { queue, needs, overtaken_since, .. } => {
                write!(f, "Waiting for quota in ClusterQueue {queue}: it needs {}. ", List(needs, " and "))?;
                write!(f, "It starts when enough is freed, or the quota is raised.")?;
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

impl Inactivity {
    /// The reason of a false Active condition.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Terminating => reason::TERMINATING,
            Self::Stopped => reason::STOPPED,
            Self::FlavorMissing(_) => reason::FLAVOR_NOT_FOUND,
            Self::CheckMissing(_) => reason::ADMISSION_CHECK_NOT_FOUND,
            Self::CheckInactive(_) => reason::ADMISSION_CHECK_INACTIVE,
            Self::CohortCycle(_) => "CohortCycle",
            Self::TopologyFlavor(_) | Self::Invalid(_) => "Invalid",
        }
    }
}

impl Display for Inactivity {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Terminating => write!(f, "it is being deleted; use another queue"),
            Self::Stopped => write!(f, "it is stopped; set its spec.stopPolicy to None to resume"),
            Self::FlavorMissing(name) => write!(f, "ResourceFlavor {name} does not exist; create it or unlist it"),
            Self::CheckMissing(name) => write!(f, "AdmissionCheck {name} does not exist; create it or unlist it"),
            Self::CheckInactive(name) => write!(f, "AdmissionCheck {name} is not active; see that its controller runs"),
            Self::TopologyFlavor(name) => write!(
                f,
                "berth does not offer topology-aware scheduling; use a flavor with no topologyName in place of {name}"
            ),
            Self::CohortCycle(name) => {
                write!(f, "the parents of Cohort {name} form a cycle or more than 64 levels; change a spec.parentName")
            }
            Self::Invalid(error) => write!(f, "{error}"),
        }
    }
}

impl Display for Need {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.amount.to_quantity(&self.resource), self.resource)?;
        match &self.origin {
            None => Ok(()),
            Some(Origin::Limit) => write!(f, " (its limit)"),
            Some(Origin::LimitRange(name)) => write!(f, " (with the default from LimitRange {name})"),
            Some(Origin::RuntimeClass(name)) => write!(f, " (with the overhead of RuntimeClass {name})"),
            Some(Origin::Transformation(input)) => write!(f, " (derived from {input} by a resource transformation)"),
        }
    }
}

impl Display for Misfit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Taint(taint) => write!(f, "has the taint {taint}, so add a toleration"),
            Self::NodeLabels => write!(f, "has nodeLabels that the nodeSelector or affinity rules out, so relax those"),
            Self::TooLarge { need, ceiling } => write!(
                f,
                "gives at most {} and it needs {need}, so ask for less or raise the quota",
                ceiling.to_quantity(&need.resource)
            ),
        }
    }
}

impl Display for Gap {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [free, needed] = [self.free, self.needed].map(|amount| amount.to_quantity(&self.resource));
        write!(f, "flavor {} had {free} of the {needed} {} free", self.flavor, self.resource)
    }
}

impl Display for Breach {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { container, need, bound, limit_range } = self;
        let subject = container.as_ref().map_or("the pod".into(), |name| format!("container {name}"));
        write!(f, "{subject} asks for {need}, ")?;
        let (too_much, bound) = (need.amount > *bound, bound.to_quantity(&need.resource));
        match limit_range {
            None => write!(f, "above its own limit of {bound}; lower the request or raise the limit"),
            Some(name) if too_much => write!(f, "above the {bound} that LimitRange {name} allows; ask for less"),
            Some(name) => write!(f, "below the {bound} that LimitRange {name} demands; ask for more"),
        }
    }
}

/// Another Workload; `None` if it is in another namespace.
struct Job<'a>(&'a Option<Name>);

impl Display for Job<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(name) => write!(f, "Workload {name}"),
            None => write!(f, "a job of another namespace"),
        }
    }
}

struct List<'a, T>(&'a [T], &'static str);

impl<T: Display> Display for List<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, item) in self.0.iter().take(MOST_LISTED).enumerate() {
            write!(f, "{}{item}", if index == 0 { "" } else { self.1 })?;
        }
        match self.0.len().saturating_sub(MOST_LISTED) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
