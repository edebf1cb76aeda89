//! Kueue-compatible job queueing and NUMA-safe placement for Kubernetes.
//!
//! berth is a program first. The only promise of this library is [`run`]; the hidden modules are public for the
//! project's own tests and benchmarks, and change without notice.

#[doc(hidden)]
pub mod agent;
#[doc(hidden)]
pub mod analysis;
#[doc(hidden)]
pub mod api;
mod app;
mod cli;
#[doc(hidden)]
pub mod controller;
mod dashboard;
#[doc(hidden)]
pub mod dra;
#[doc(hidden)]
pub mod history;
#[doc(hidden)]
pub mod install;
#[doc(hidden)]
pub mod jobs;
#[doc(hidden)]
pub mod k8s;
#[doc(hidden)]
pub mod kubelet;
mod loader;
#[doc(hidden)]
pub mod manifests;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod pki;
#[doc(hidden)]
pub mod placement;
#[doc(hidden)]
pub mod queueing;
#[cfg(feature = "sandbox")]
#[doc(hidden)]
pub mod sandbox;
#[doc(hidden)]
pub mod server;
#[doc(hidden)]
pub mod topology;

pub use cli::run;
