//! Object types as they are on the wire, with their conversion, defaults and validation.

pub mod config;
pub mod cpu_set;
pub mod job;
pub mod job_kind;
pub mod kueue;
pub mod lease;
pub mod meta;
pub mod node;
pub mod node_report;
pub mod pod;
pub mod quantity;
#[cfg(test)]
mod tests;
pub mod validate;

/// A short, immutable string that is cheap to clone: inline up to 23 bytes, shared beyond.
pub type Name = smol_str::SmolStr;

/// Where berth and its Leases live unless configured otherwise.
pub const DEFAULT_NAMESPACE: &str = "berth-system";

/// The field manager and the event source of everything that berth writes.
pub const COMPONENT: &str = "berth";
