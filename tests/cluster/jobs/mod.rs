//! Jobs and their Workloads.

mod edits;
mod lifecycle;
pub mod namespace;
mod outage;
mod provisioning;
