//! Why a QueuePolicy keeps a Workload waiting, or refuses a job.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use jiff::Timestamp;

use super::Joined;
use crate::api::kueue::label;
use crate::api::queue_policy::BudgetPeriod;
use crate::model::{Amount, Name};

/// The amounts of a budget are multiplied by seconds.
#[derive(Clone, Debug, PartialEq)]
pub enum PolicyObstacle {
    RunTime {
        limit: Duration,
        max: Duration,
    },
    GracePeriod {
        grace: Duration,
        max: Duration,
        allowed: Duration,
    },
    PriorityClass {
        class: Name,
        allowed: Vec<Name>,
    },
    /// A Workload has a priority that no class gave it.
    Priority {
        priority: i32,
        allowed: Vec<Name>,
    },
    UserCap {
        resource: Name,
        needs: Amount,
        cap: Amount,
        running: Amount,
        at: Timestamp,
    },
    Budget {
        resource: Name,
        /// `None` for a job without a time limit.
        needs: Option<Amount>,
        budget: Amount,
        spent: Amount,
        committed: Amount,
        period: BudgetPeriod,
        until: Timestamp,
        at: Timestamp,
    },
}

impl PolicyObstacle {
    pub fn code(&self) -> &'static str {
        match self {
            Self::RunTime { .. } | Self::GracePeriod { .. } => "RunTimeTooLong",
            Self::PriorityClass { .. } | Self::Priority { .. } => "PriorityNotAllowed",
            Self::UserCap { .. } if self.passes() => "UserCapReached",
            Self::UserCap { .. } => "ExceedsUserCap",
            Self::Budget { .. } if self.passes() => "BudgetSpent",
            Self::Budget { .. } => "ExceedsBudget",
        }
    }

    /// Whether waiting can help.
    pub fn passes(&self) -> bool {
        match self {
            Self::RunTime { .. } | Self::GracePeriod { .. } | Self::PriorityClass { .. } | Self::Priority { .. } => {
                false
            }
            Self::UserCap { needs, cap, .. } => needs <= cap,
            Self::Budget { needs, budget, .. } => !budget.is_zero() && needs.is_none_or(|needs| needs <= *budget),
        }
    }

    pub(super) fn write(&self, f: &mut Formatter<'_>, queue: &Name) -> fmt::Result {
        let advice = |allowed: &[Name]| match allowed {
            [] => "Name no priority class".to_owned(),
            allowed => format!("Name one of these classes, or none: {}", Joined(allowed, ", ")),
        };
        match self {
            Self::RunTime { limit, max } => write!(
                f,
                "Its time limit of {} is above the maximum run time of {} in QueuePolicy {queue}. \
                 Set the label {} to {} or less, or use another queue.",
                Span(*limit),
                Span(*max),
                label::MAX_EXEC_TIME_SECONDS,
                max.as_secs()
            ),
            Self::GracePeriod { grace, max, allowed } => write!(
                f,
                "Its grace period of {} is above the maximum run time of {} in QueuePolicy {queue}. \
                 Set terminationGracePeriodSeconds to {} or less.",
                Span(*grace),
                Span(*max),
                allowed.as_secs()
            ),
            Self::PriorityClass { class, allowed } => {
                write!(f, "QueuePolicy {queue} does not allow the priority class {class}. {}.", advice(allowed))
            }
            Self::Priority { priority, allowed } => write!(
                f,
                "QueuePolicy {queue} does not allow the priority {priority}, which is not from a class. {}.",
                advice(allowed)
            ),
            Self::UserCap { resource, needs, cap, .. } => {
                let [needs, cap] = [needs, cap].map(|amount| amount.format_with(resource));
                let limit = format!("QueuePolicy {queue} lets one user run {cap} (perUser.maxRunning)");
                match self.passes() {
                    true => write!(f, "Waiting for other jobs of the same user to end: it needs {needs}, and {limit}."),
                    false => write!(
                        f,
                        "It is larger than one user's cap: it needs {needs}, and {limit}. \
                         Ask for less, or have the cap raised."
                    ),
                }
            }
            Self::Budget { resource, needs, budget, period, until, .. } => {
                let hours = |amount| Hours(resource, amount);
                let budget = format!("QueuePolicy {queue} gives {} {resource} hours a {period}", hours(*budget));
                match (self.passes(), needs) {
                    (true, Some(needs)) => write!(
                        f,
                        "Waiting for budget until {until:.0}: {budget}, and too few are left for the {} that its \
                         time limit allows. It starts sooner with a shorter limit, if running jobs end early, or if \
                         the budget is raised.",
                        hours(*needs)
                    ),
                    (true, None) => write!(
                        f,
                        "Waiting for budget until {until:.0}: {budget}, and none are left. \
                         It starts sooner if running jobs end early, or if the budget is raised."
                    ),
                    (false, Some(needs)) => write!(
                        f,
                        "It is larger than the whole budget: {budget}, and its time limit allows {}. \
                         Shorten the limit, ask for less, or have the budget raised.",
                        hours(*needs)
                    ),
                    (false, None) => write!(f, "It is larger than the whole budget: {budget}. Have it raised."),
                }
            }
        }
    }

    pub(super) fn write_figures(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::UserCap { resource, running, at, .. } if self.passes() => {
                write!(f, " As of {at:.0}, they held {}.", running.to_quantity(resource))
            }
            Self::Budget { resource, spent, committed, at, .. } if self.passes() => write!(
                f,
                " As of {at:.0}, {} were spent, and running jobs could spend {} more.",
                Hours(resource, *spent),
                Hours(resource, *committed)
            ),
            _ => Ok(()),
        }
    }
}

/// Whole seconds, as a QueuePolicy has them: `1h30m`.
pub struct Span(pub Duration);

impl Display for Span {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs();
        let parts = [(seconds / 3600, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
        let mut shown = parts.into_iter().filter(|(count, unit)| *count > 0 || (seconds == 0 && *unit == 's'));
        shown.try_for_each(|(count, unit)| write!(f, "{count}{unit}"))
    }
}

/// An amount of this resource, multiplied by seconds, as a number of hours. Bytes are in Gi.
pub struct Hours<'a>(pub &'a str, pub Amount);

impl Display for Hours<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let is_bytes = Amount::from_units(1024).to_quantity(self.0).as_str() == "1Ki";
        let (size, unit) = if is_bytes { (f64::from(1 << 30), "Gi") } else { (1.0, "") };
        let hours = self.1.as_f64() / 3600.0 / size;
        let text = if hours < 1.0 { format!("{hours:.4}") } else { format!("{hours:.2}") };
        write!(f, "{}{unit}", text.trim_end_matches('0').trim_end_matches('.'))
    }
}
