//! Who ran what, and how much each has used. Pure: no I/O, async or clock.
//!
//! A [`Tracker`] follows the Workloads that run. The head of each series of pages says how far that series has counted
//! them, in its [`Progress`], and the tracker works out the [`Increment`] from there. The server adds that to the head
//! in one write, so whatever happens to the write, the next increment starts where the stored page ends. The commands
//! add the same increment to what they read, which makes their answers current.

mod borrowing;
mod encoding;
mod head;
mod increment;
mod jobs_report;
mod leftover_pods;
mod observation;
mod period;
mod record;
pub mod retention;
mod store;
#[cfg(test)]
pub(crate) mod tests;
mod tracker;
mod usage;
mod usage_report;

use jiff::Timestamp;

pub use self::encoding::{UnreadablePage, jobs_of, usage_of};
pub use self::head::{Head, NextPage, is_overdue};
pub use self::increment::{Increment, Progress};
pub use self::jobs_report::{JobRow, JobsReport, RunRow};
pub use self::leftover_pods::ChargedPod;
pub use self::observation::Observation;
pub use self::period::{Period, PeriodEdge};
pub use self::record::{End, JobRecord, Outcome, PodSetSize, ResourceAmounts, Run};
pub use self::store::{Filter, History, HistoryInput, HistoryQuery, Needs};
pub use self::tracker::{Change, Tracker};
pub use self::usage::{ResourceTime, UsageKey, UsageTable};
pub use self::usage_report::{GroupBy, UsageReport, UsageReportRow};
pub use crate::api::history::{Day, Second, Series};

pub const DAY: Second = 24 * 3600;

pub fn second_of(time: Timestamp) -> Second {
    time.as_second().clamp(0, Second::MAX.into()) as Second
}

pub fn timestamp_of(second: Second) -> Timestamp {
    Timestamp::from_second(second.into()).unwrap_or_default()
}

/// Takes the noise of binary fractions out of a sum.
fn rounded(value: f64, decimals: i32) -> f64 {
    let scale = 10_f64.powi(decimals);
    if value.abs() * scale < 1e15 { (value * scale).round() / scale } else { value }
}
