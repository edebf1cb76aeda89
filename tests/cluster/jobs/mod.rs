//! Jobs and their Workloads.

mod edits;
mod life;
mod outage;
mod provisioning;
pub mod team;
