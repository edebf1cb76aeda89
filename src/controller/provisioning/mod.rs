//! The ProvisioningRequest admission check.

use super::Startup;

pub fn start(_startup: &mut Startup) {}
