//! The one layer over the Kubernetes API: client, informers, work queue, events and leader election.

pub mod client;
pub mod connect;
pub mod dynamic_client;
pub mod events;
pub mod fence;
pub mod informer;
pub mod leader_election;
pub mod workqueue;
