//! The one layer over the Kubernetes API: client, informers, work queue, events and leader election.

mod backoff;
mod client;
pub mod connect;
mod connections;
mod error;
pub mod events;
#[cfg(test)]
pub mod fake_api_server;
pub mod fence;
pub mod history;
pub mod informer;
pub mod leader_election;
pub mod metrics;
mod pacer;
pub mod probe;
mod transport;
pub mod workqueue;

pub use self::backoff::Backoff;
pub use self::client::{ApiClient, REQUEST_TIMEOUT, ResourceApi, guess_resource, name_of, parse, path_of, stub};
pub use self::error::ApiError;
pub(crate) use self::pacer::{Pacer, QUEUEING_SPACING};
