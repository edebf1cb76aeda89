//! Reads one node and publishes its NodeReport.

pub mod grpc;
pub mod pod_resources;
