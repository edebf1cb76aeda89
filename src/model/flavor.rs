//! A ResourceFlavor in the form that queueing and placement use.

use super::Name;
use super::selector::Labels;
use super::taint::{Taint, Toleration};
use crate::api::kueue::ResourceFlavor;

#[derive(Clone, Debug, PartialEq)]
pub struct FlavorInfo {
    pub labels: Labels,
    /// The taints that keep pods away and that the flavor's own tolerations do not cover.
    pub taints: Vec<Taint>,
    pub tolerations: Vec<Toleration>,
    pub topology: Option<Name>,
}

impl FlavorInfo {
    pub fn of(flavor: &ResourceFlavor) -> Self {
        let tolerations: Vec<_> = flavor.spec.tolerations.iter().map(Toleration::from).collect();
        let taints = flavor.spec.node_taints.iter().map(Taint::from);
        Self {
            labels: flavor.spec.node_labels.iter().collect(),
            taints: taints.filter(|taint| taint.blocks_scheduling() && !taint.is_tolerated_by(&tolerations)).collect(),
            tolerations,
            topology: flavor.spec.topology_name.as_deref().filter(|name| !name.is_empty()).map(Name::new),
        }
    }

    /// The first taint that a pod with these tolerations cannot get past.
    pub fn untolerated_taint(&self, tolerations: &[Toleration]) -> Option<&Taint> {
        self.taints.iter().find(|taint| !taint.is_tolerated_by(tolerations))
    }
}
