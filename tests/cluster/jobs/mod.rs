//! Jobs and their Workloads.
