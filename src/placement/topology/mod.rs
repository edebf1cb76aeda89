//! Where a gang's pods go, from the widest domain down to the NUMA node.
//!
//! A [`Fleet`] has a [`Site`] for each node and the room that is promised to admitted gangs. A [`Trial`] asks it how
//! many pods each node holds (`room`), and divides a pod set over the tree of domains (`layout`, `pack`). The queues
//! use a fleet to admit gangs, and the ledger uses its own to keep other pods out of their room.

mod census;
mod fleet;
mod gang;
mod layout;
mod pack;
mod promises;
mod repair;
mod room;
mod seating;
mod shortfall;
#[cfg(test)]
mod tests;
mod trial;
mod wish;

pub use self::fleet::Fleet;
pub use self::gang::{Gang, GangKey, GangSet, Path};
pub use self::layout::Terrain;
pub(super) use self::room::{Pins, Room};
pub use self::room::{Probe, Site};
pub use self::trial::{Need, Plan, Trial};
pub use self::wish::Wish;
