//! Dynamic Resource Allocation: which devices there are, who holds them, and what a pod would get. Pure: no I/O, async
//! or clock.
//!
//! A [`DraCache`] takes in the objects. Its [`DeviceCatalog`] says what claims ask for and what that counts for under
//! quota. For each node it makes [`NodeDevices`], on which the allocator tries a pod's [`PodDevices`] as kube-scheduler
//! would.

mod allocator;
mod cache;
mod catalog;
mod claim;
mod device;
mod node_devices;
mod overlap;
mod pool;
mod quota;
mod selector;
#[cfg(test)]
pub(crate) mod tests;

pub use self::allocator::{AllocatedDevice, Allocation};
pub use self::cache::{DraCache, DraChange, DraEvent, DraKind, Listing};
pub use self::catalog::{DeviceCatalog, DeviceClass, PodDevices, ResolvedClaim};
pub use self::claim::{ClaimInfo, ClaimSpec, DeviceRequest, DeviceResult};
pub use self::device::{Device, DeviceId};
pub use self::node_devices::{DeviceNuma, HeldDevice, NodeDevices};
pub use self::overlap::Overlap;
pub use self::pool::SliceInfo;
pub use self::quota::DeviceCharge;
pub use self::selector::Selector;
