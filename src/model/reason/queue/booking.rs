//! What a Reservation has to do with a Workload's wait.

use std::fmt::{self, Formatter};

use crate::api::kueue::label::MAX_EXEC_TIME_SECONDS;
use crate::api::reservation::RESERVATION_LABEL;
use crate::model::booking::{Window, time_of};
use crate::model::{Amount, Name};

/// Why a Workload does not run on the Reservation that its label names.
#[derive(Clone, Debug, PartialEq)]
pub enum BookingObstacle {
    Missing,
    Refused,
    /// It is for maintenance, for another ClusterQueue or for other namespaces.
    NotItsOwn,
    OtherFlavor {
        flavor: Name,
    },
    TooLarge {
        resource: Name,
        needed: Amount,
        booked: Amount,
    },
    NotOpen(Window),
    /// Other jobs with the label hold too much of it.
    Full {
        resource: Name,
        needed: Amount,
    },
    /// The Workload could run into a later one, which starts in this second.
    RunsIntoNext(i64),
    /// It has enough for the Workload, which lacks something else.
    LacksRest,
}

/// Quota that a Workload would get, were it not reserved.
#[derive(Clone, Debug, PartialEq)]
pub struct BookedAway {
    /// `None` for that of another ClusterQueue.
    pub reservation: Option<Name>,
    pub flavor: Name,
    pub window: Window,
    pub is_open: bool,
    pub has_limit: bool,
}

impl BookingObstacle {
    /// Whether waiting can help.
    pub fn passes(&self) -> bool {
        matches!(self, Self::NotOpen(_) | Self::Full { .. } | Self::RunsIntoNext(_) | Self::LacksRest)
    }

    pub(super) fn write(&self, f: &mut Formatter<'_>, name: &Name) -> fmt::Result {
        match self.passes() {
            true => write!(f, "Waiting for its Reservation, {name}: ")?,
            false => write!(f, "It cannot use Reservation {name}: ")?,
        }
        match self {
            Self::Missing => write!(f, "there is none of that name. Have it created")?,
            Self::Refused => write!(f, "that was refused, and its status says why. Have it mended")?,
            Self::NotItsOwn => write!(f, "that holds no quota for its ClusterQueue and namespace. Name another")?,
            Self::OtherFlavor { flavor } => {
                write!(
                    f,
                    "that holds flavor {flavor}, which its pods cannot take. Change what they select or tolerate"
                )?;
            }
            Self::TooLarge { resource, needed, booked } => {
                let [needed, booked] = [needed, booked].map(|amount| amount.to_quantity(resource));
                write!(f, "it needs {needed} {resource}, and that holds {booked}. Ask for less")?;
            }
            Self::NotOpen(window) => write!(f, "it holds quota {window}. Wait for that")?,
            Self::Full { resource, needed } => {
                let needed = needed.to_quantity(resource);
                write!(f, "other jobs hold too much of it to leave {needed} {resource}. Wait for them to end")?;
            }
            Self::RunsIntoNext(start) => write!(
                f,
                "another Reservation needs that quota from {}, when the job could still be running. Give it a time \
                 limit that ends it before, with its grace period",
                time_of(*start)
            )?,
            Self::LacksRest => write!(
                f,
                "that has enough left, but other quota that it needs, or room on the nodes, is not free, and a job in \
                 a Reservation preempts none. Wait for other jobs to end"
            )?,
        }
        write!(f, ", or remove the label {RESERVATION_LABEL} to queue as other jobs do.")
    }
}

impl fmt::Display for BookedAway {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { flavor, window, .. } = self;
        let holder = match &self.reservation {
            Some(name) => format!("Reservation {name}"),
            None => "a Reservation of another queue".into(),
        };
        write!(f, "The quota that it needs in flavor {flavor} is set aside for {holder} {window}")?;
        let start = time_of(window.start);
        match (self.is_open, self.has_limit) {
            (true, _) => write!(f, ". It starts when that is over, or enough is freed."),
            (false, true) => write!(
                f,
                ", and it could run into that. It starts when that is over or enough is freed, or with a time limit \
                 that ends, with its grace period, by {start}."
            ),
            (false, false) => write!(
                f,
                ", and it has no time limit. It starts when that is over or enough is freed, or with a label \
                 {MAX_EXEC_TIME_SECONDS} that ends it, with its grace period, by {start}."
            ),
        }
    }
}
