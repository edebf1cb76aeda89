//! The vocabulary that queueing and placement share. Pure: no I/O, async or clock.

pub mod amount;
pub mod node;
pub mod numa;
pub mod pod;
pub mod reason;
pub mod resources;
pub mod selector;
pub mod taint;

pub use amount::Amount;
pub use reason::{Outlook, Reason};
pub use resources::Resources;

pub use crate::api::Name;
pub use crate::api::meta::ObjectId;
