//! Where a gang's pods go, from the widest domain down to the NUMA node.
//!
//! A [`TasCache`] has a [`NodeSnapshot`] for each node and the room that is promised to admitted gangs. A [`TasSnapshot`] asks it how
//! many pods each node holds (`room`), and divides a pod set over the tree of domains (`layout`, `pack`). The queues
//! use a fleet to admit gangs, and the ledger uses its own to keep other pods out of their room.

mod admission;
mod cache;
mod constraints;
mod domain_tree;
mod fit_counts;
mod gang;
mod node;
mod pack;
mod repair;
mod reservations;
mod reserve_on_nodes;
mod shortfall;
mod snapshot;
#[cfg(test)]
mod tests;
mod update;

pub use self::admission::{GangAdmission, PodSetTemplate};
pub use self::cache::{NodeDelta, TasCache};
pub use self::constraints::TopologyConstraints;
pub use self::domain_tree::FlavorTopology;
pub use self::gang::{DomainPath, Gang, GangPodSet};
pub(crate) use self::node::{FreeCapacity, KubeletView};
pub use self::node::{NodeSnapshot, PodRequirements};
pub use self::snapshot::{TasAssignment, TasRequest, TasSnapshot};
pub use self::update::{ReservationChanges, TasUpdate};
pub use crate::model::NamespacedName;
