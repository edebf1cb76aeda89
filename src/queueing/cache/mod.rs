//! Cohorts, ClusterQueues, their quota and the Workloads that hold it. Follows Kueue's `pkg/cache/scheduler`.

pub mod cohort_tree;
pub mod hierarchy;
pub mod objects;
pub mod quota;
pub mod spec;
pub mod usage;
