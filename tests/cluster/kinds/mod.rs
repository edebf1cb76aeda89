//! Jobs of every kind. Kubernetes' own run under the real controllers, and the tests play the other operators.

mod children;
mod conformance;
mod finalizers;
pub mod fixture;
mod groups;
mod guide;
mod multi_kueue;
mod operators;
mod readiness;
mod scope_changes;
mod serving;
mod topology;
