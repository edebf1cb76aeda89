//! Topology-aware scheduling (TAS): where a gang's pods go, from the widest domain down to the NUMA node.
//!
//! Follows the TAS cache and flavor snapshot of Kueue's `pkg/cache/scheduler`. A [`TasCache`] has a [`NodeSnapshot`]
//! for each node and the capacity that is reserved for admitted gangs. A [`TasSnapshot`] finds how many pods each node
//! holds (`fit_counts`), and divides a pod set over the tree of domains (`domain_tree`, `pack`). Queueing uses one
//! cache to admit gangs, and placement uses another to keep other pods out of the reserved capacity.

mod admission;
mod assignment;
mod cache;
mod constraints;
mod domain_tree;
mod fit_counts;
mod gang;
mod gang_report;
mod growth;
mod label_index;
mod node;
mod node_store;
mod pack;
mod removal_trial;
mod repair;
mod reservations;
mod reserver;
mod rules;
mod shared_devices;
mod shortfall;
mod snapshot;
mod stranded;
#[cfg(test)]
mod tests;
mod update;

pub use self::admission::{GangAdmission, PodSetTemplate};
pub use self::assignment::{TasAssignment, TasRequest};
pub use self::cache::TasCache;
pub use self::constraints::TopologyConstraints;
pub use self::domain_tree::FlavorTopology;
pub use self::gang::{DomainPath, Gang, GangPodSet};
pub use self::gang_report::{GangReport, GangReview, Misplaced, MisplacedCause, PodClaims};
pub(crate) use self::node::{FreeCapacity, KubeletView};
pub use self::node::{NodeSnapshot, PodRequirements};
pub use self::removal_trial::RemovalTrial;
pub use self::reservations::DomainStatus;
pub use self::rules::{PodSetRules, ReviewScope};
pub use self::snapshot::TasSnapshot;
pub use self::stranded::StrandedNodes;
pub use self::update::{NodeDelta, ReservationChanges, TasUpdate};
pub use crate::model::NamespacedName;
