//! The extender and the binding webhook, between a real scheduler and real kubelets.

mod alignment;
mod assignments;
mod bursts;
mod elastic;
mod feedback;
mod fit;
pub mod fixture;
mod gangs;
mod outages;
mod preemption;
mod reclaim;
mod reservations;
mod rules;
pub mod sidecar_webhook;
