//! What the time limits of running jobs say about the future, and what follows from it: backfill and start times.
//!
//! A queue with backfill orders its waiting jobs in a `line`. For the first, `search` finds the earliest time at which
//! limits free enough, and the tree's `plan` keeps that as a claim, which no other job may break. Limits alone decide
//! what may go ahead; `run_times` only chooses among the jobs that may, and feeds the `forecast` of likely starts.
//!
//! Times are whole Unix seconds, as the API server stores them.

mod forecast;
mod hold;
mod line;
mod obstacles;
mod plan;
mod reserve;
mod run_times;
mod search;
mod starts;
mod usage;

pub use self::line::BackfillLine;
pub use self::obstacles::Obstacles;
pub use self::plan::Plan;
pub use self::reserve::{ReservedStart, StartLog, StartOutcome, reclassify_for_backfill};
pub use self::run_times::{PastRun, RunTimes};
pub use self::starts::StartForecast;

/// The end of a job that has no time limit, and how long such a job holds its quota.
pub const ENDLESS: i64 = i64::MAX;
/// The start of a job that waits for one without a limit: after every job that has a limit, and before the end of a new
/// job that has none.
const UNKNOWN: i64 = ENDLESS - 1;
