//! What `replay` reports: how long the jobs of a trace would have waited in the queues of some files.
//!
//! `trace` reads the jobs, `setup` makes an empty cluster of the files, `driver` runs the one through the other's
//! queueing core in virtual time, and `report` adds up what happened.

mod driver;
mod report;
mod setup;
#[cfg(test)]
mod tests;
mod trace;
mod workloads;

pub use self::driver::{JobRun, Progress, ReplayError, ReplayLog, ReplayOptions, RunOutcome, replay};
pub use self::report::{GroupRow, LeftOut, ReplayReport, Series, StartErrors, WaitSummary};
pub use self::trace::{SwfField, Trace, TraceError};
