//! The pending Workloads of each ClusterQueue, in order. Follows Kueue's `pkg/cache/queue`.

pub mod admission_fair_sharing;
pub mod pending_queue;
pub mod starvation_guard;
pub mod visibility;
