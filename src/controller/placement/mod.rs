//! Feeds the ledger from the cluster, and acts on what it asks for.

use super::Startup;
use crate::api::pod::PodTemplateView;

#[derive(Clone)]
pub struct Placement;

impl Placement {
    /// What to tell someone who creates pods from this template in this namespace.
    pub fn warnings_for(&self, _namespace: &str, _template: &PodTemplateView) -> Vec<String> {
        Vec::new()
    }
}

pub fn start(_startup: &mut Startup) -> Placement {
    Placement
}
