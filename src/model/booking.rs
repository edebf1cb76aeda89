//! A Reservation as the cores keep it. The code calls it a booking, since "reservation" has three other meanings there.
//!
//! Times are whole Unix seconds, and `i64::MAX` stands for never.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;

use super::node::NodeFacts;
use super::selector::{NodeRequirement, Selector};
use super::{Amount, Name, NamespacedName, Resources};
use crate::api::config::parse_duration;
use crate::api::reservation::{NodeSelection, Reservation, StillRunningAction};
use crate::api::validate;

/// The reason of a Reservation that is refused for the sake of another.
pub const CONFLICT: &str = "Conflict";

/// From `start` up to, and without, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Window {
    pub start: i64,
    pub end: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Booking {
    pub name: Name,
    pub window: Window,
    pub evicts: bool,
    pub subject: BookingSubject,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BookingSubject {
    Quota(QuotaBooking),
    Maintenance(Arc<Maintenance>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct QuotaBooking {
    pub queue: Name,
    pub flavor: Name,
    pub resources: Resources,
    /// Empty means all.
    pub namespaces: Vec<Name>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Maintenance {
    pub name: Name,
    pub window: Window,
    labels: Selector,
    terms: NodeRequirement,
}

/// The maintenance windows that a job would run into, and so the nodes that it may not use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClosedNodes(Box<[Arc<Maintenance>]>);

/// From queueing to placement.
#[derive(Debug, Default)]
pub struct JobEnds {
    /// By Workload or slice name: the second by which its pods are gone. `None` if no limit says so any more.
    pub changes: Vec<(NamespacedName, Option<i64>)>,
    /// Some may have pods already, which were taken to have no limit.
    pub is_late: bool,
}

/// Why a Reservation cannot be met.
#[derive(Clone, Debug, PartialEq)]
pub enum BookingConflict {
    Invalid(String),
    /// Its start has passed while it conflicted with another. To accept it then would evict jobs without notice.
    Missed,
    QueueMissing {
        queue: Name,
    },
    /// The queue's nominal quota is `None` if it does not cover the resource in that flavor.
    Quota {
        queue: Name,
        flavor: Name,
        resource: Name,
        nominal: Option<Amount>,
        peak: Box<BookingPeak>,
    },
    /// `left` is what the flavor's nodes have outside maintenance.
    Nodes {
        flavor: Name,
        resource: Name,
        left: Amount,
        peak: Box<BookingPeak>,
    },
}

/// What is booked at one instant, with the Reservation in question.
#[derive(Clone, Debug, PartialEq)]
pub struct BookingPeak {
    pub at: i64,
    pub amount: Amount,
    pub others: Vec<Name>,
}

pub fn time_of(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(if second < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

impl Window {
    pub fn contains(self, second: i64) -> bool {
        self.start <= second && second < self.end
    }

    /// A job that is past its time still runs at `from`.
    pub fn overlaps(self, from: i64, until: i64) -> bool {
        from < self.end && self.start < until.max(from.saturating_add(1))
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from {} until {}", time_of(self.start), time_of(self.end))
    }
}

impl Booking {
    pub fn of(reservation: &Reservation) -> Result<Self, BookingConflict> {
        let invalid = |error: &dyn fmt::Display| BookingConflict::Invalid(error.to_string().replace('\n', "; "));
        let problems = validate::reservation(reservation);
        if !problems.is_empty() {
            return Err(invalid(&problems));
        }
        let (spec, named) = (&reservation.spec, |name: &Option<String>| Name::new(name.as_deref().unwrap_or_default()));
        let (name, start) = (named(&reservation.metadata.name), spec.start.as_second());
        let duration = parse_duration(&spec.duration).map_err(|error| invalid(&error))?;
        let window = Window { start, end: start.saturating_add_unsigned(duration.as_secs()) };
        let subject = match &spec.node_selector {
            Some(selector) => {
                let NodeSelection { labels, terms } =
                    NodeSelection::parse(selector).map_err(|error| invalid(&error))?;
                let (labels, terms) = (Selector::from(&labels), NodeRequirement::of_affinity(terms.as_ref()));
                BookingSubject::Maintenance(Arc::new(Maintenance { name: name.clone(), window, labels, terms }))
            }
            None => BookingSubject::Quota(QuotaBooking {
                queue: named(&spec.cluster_queue),
                flavor: named(&spec.flavor),
                resources: Resources::parse(&spec.resources.clone().unwrap_or_default()).map_err(|it| invalid(&it))?,
                namespaces: spec.namespaces.iter().map(Name::new).collect(),
            }),
        };
        Ok(Self { name, window, evicts: spec.when_still_running == StillRunningAction::Evict, subject })
    }

    pub fn quota(&self) -> Option<&QuotaBooking> {
        if let BookingSubject::Quota(quota) = &self.subject { Some(quota) } else { None }
    }

    pub fn maintenance(&self) -> Option<&Arc<Maintenance>> {
        if let BookingSubject::Maintenance(maintenance) = &self.subject { Some(maintenance) } else { None }
    }
}

impl Maintenance {
    pub fn selects(&self, node: &NodeFacts) -> bool {
        self.labels.matches(&node.labels) && self.terms.matches_node(&node.name, &node.labels)
    }
}

impl ClosedNodes {
    /// For a job that runs from one second until another.
    pub fn between<'a>(all: impl IntoIterator<Item = &'a Arc<Maintenance>>, from: i64, until: i64) -> Self {
        Self(all.into_iter().filter(|it| it.window.overlaps(from, until)).cloned().collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The earliest window that closes this node.
    pub fn closing(&self, node: &NodeFacts) -> Option<&Maintenance> {
        self.0.iter().filter(|it| it.selects(node)).min_by_key(|it| it.window.start).map(Arc::as_ref)
    }
}

impl BookingConflict {
    /// The reason of a false Accepted condition.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "Invalid",
            Self::QueueMissing { .. } => "ClusterQueueMissing",
            Self::Quota { peak, .. } if peak.others.is_empty() => "ExceedsQuota",
            Self::Quota { .. } | Self::Nodes { .. } | Self::Missed => CONFLICT,
        }
    }
}

impl fmt::Display for BookingConflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let together = |peak: &BookingPeak| format!("together with Reservation {}", peak.others.join(", "));
        match self {
            Self::Invalid(problems) => f.write_str(problems),
            Self::Missed => f.write_str("spec.start: it conflicted with another Reservation then; set a new start"),
            Self::QueueMissing { queue } => {
                write!(f, "spec.clusterQueue: ClusterQueue {queue} does not exist; create it, or name another")
            }
            Self::Quota { queue, flavor, resource, nominal: None, .. } => write!(
                f,
                "spec.resources[{resource}]: ClusterQueue {queue} has no quota for {resource} in flavor {flavor}; \
                 name a flavor and resources that it lists"
            ),
            Self::Quota { queue, flavor, resource, nominal: Some(nominal), peak } => {
                let [nominal, amount] = [nominal, &peak.amount].map(|amount| amount.to_quantity(resource));
                write!(
                    f,
                    "spec.resources[{resource}]: ClusterQueue {queue} has a nominal quota of {nominal} {resource} in flavor {flavor}, "
                )?;
                match peak.others[..] {
                    [] => write!(f, "and this reserves {amount}; ask for less, or raise the quota"),
                    _ => write!(
                        f,
                        "and at {} this would reserve {amount} {}; ask for less, or choose another time",
                        time_of(peak.at),
                        together(peak)
                    ),
                }
            }
            Self::Nodes { flavor, resource, left, peak } => {
                let [left, amount] = [left, &peak.amount].map(|amount| amount.to_quantity(resource));
                write!(
                    f,
                    "spec.start: at {}, {}, the nodes of flavor {flavor} would have {left} {resource} outside \
                     maintenance, and {amount} would be reserved; choose another time, or change one of them",
                    time_of(peak.at),
                    together(peak)
                )
            }
        }
    }
}
