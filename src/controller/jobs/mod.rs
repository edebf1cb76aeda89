//! Keeps each queued job and its Workload in step.

use super::Startup;

pub fn start(_startup: &mut Startup) {}
