//! Object types as they are on the wire, with their conversion, defaults and validation.

pub mod anchor;
pub mod cel_parser;
pub mod config;
pub mod cpu_set;
pub mod device_class;
pub mod device_selector;
pub mod dra;
pub mod history;
pub mod install_names;
pub mod job;
pub mod job_kind;
pub mod json;
pub mod kueue;
pub mod lease;
pub mod meta;
mod name;
pub mod node;
pub mod node_report;
pub mod pci;
pub mod pod;
pub mod quantity;
pub mod queue_policy;
pub mod reservation;
mod schema;
pub mod shell;
pub mod small_map;
#[cfg(test)]
mod tests;
pub mod validate;
pub mod version;
pub mod volume;

pub use self::name::{Name, Uid, interned};

/// Where berth and its Leases live unless configured otherwise.
pub const DEFAULT_NAMESPACE: &str = "berth-system";

/// The field manager and the event source of everything that berth writes.
pub const COMPONENT: &str = "berth";
