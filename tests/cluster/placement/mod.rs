//! The extender and the gate, between a real scheduler and real kubelets.

mod bursts;
mod feedback;
mod fit;
mod gangs;
mod outages;
mod preemption;
mod rules;
pub mod site;
