//! Jobs and their Workloads.

mod edits;
mod life;
pub mod namespace;
mod outage;
mod provisioning;
