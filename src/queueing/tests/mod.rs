//! The core as a whole, in virtual time.

mod admission;
mod backfill;
mod backfill_properties;
mod backlog;
mod booking;
mod fixture;
mod lifecycle;
mod pods_ready;
mod policy;
mod preemption;
mod preemption_gates;
mod properties;
mod reasons;
mod recorded_verdicts;
mod replanning;
mod requests;
mod sharing;
mod shortcuts;
mod topology;
mod victims_by_domain;

use serde_json::json;

use self::fixture::{QueueingFixture, job};
use crate::{api, model, queueing};

fn pick<T: Copy>(rng: &mut fastrand::Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}
