//! Runs the queueing core against the cluster.

use super::Startup;

pub fn start(_startup: &mut Startup) {}
