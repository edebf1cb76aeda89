//! Kueue-compatible job queueing and NUMA-safe placement for Kubernetes.
//!
//! berth is a program first. The only promise of this library is [`run`]; the hidden modules are public for the
//! project's own tests and benchmarks, and change without notice.

#[doc(hidden)]
pub mod agent;
#[doc(hidden)]
pub mod api;
mod cli;
#[doc(hidden)]
pub mod controller;
mod dashboard;
mod gather;
mod insight;
#[doc(hidden)]
pub mod install;
#[doc(hidden)]
pub mod kinds;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod placement;
#[doc(hidden)]
pub mod queueing;
#[cfg(feature = "sandbox")]
#[doc(hidden)]
pub mod sandbox;
#[doc(hidden)]
pub mod server;

pub use cli::run;
