//! The vocabulary that queueing and placement share. Pure: no I/O, async or clock.

pub mod amount;
pub mod booking;
pub mod charge;
pub mod flavor;
pub mod interner;
pub mod memo;
pub mod node;
pub mod node_features;
pub mod numa;
pub mod owners;
pub mod pod;
pub mod pod_info;
pub mod queue_policy;
pub mod reason;
pub mod recent;
mod resize;
pub mod resources;
pub mod selector;
pub mod slice;
pub mod start;
pub mod taint;
pub mod workload;

pub use amount::Amount;
pub use reason::{Reason, Resolvability};
pub use resources::Resources;

pub use crate::api::meta::{NamespacedName, ObjectId};
pub use crate::api::{Name, Uid};
