//! Watches in, writes out. The controllers own the state and decide nothing.

mod agenda;
pub mod catalog;
pub mod events;
pub mod fence;
pub mod jobs;
pub mod leadership;
pub mod placement;
pub mod provisioning;
pub mod queues;
pub mod requests;
pub mod watch;

use std::sync::Arc;

use prometheus_client::registry::Registry;
use tokio::task::JoinSet;

use self::events::Events;
use self::leadership::Mandate;
use self::watch::{SyncState, Watches};
use crate::api::config::Config;

/// What each controller's `start(&mut Startup)` is given. A server has two: one runs while it leads, and the
/// other, for the webhooks, all the time.
pub struct Startup {
    pub client: kube::Client,
    pub config: Arc<Config>,
    pub events: Events,
    pub watches: Watches,
    /// Served at `/metrics`.
    pub metrics: Registry,
    tasks: Vec<futures::future::BoxFuture<'static, ()>>,
}

impl Startup {
    pub fn new(client: kube::Client, config: Arc<Config>) -> Self {
        let (events, writer) = Events::new(client.clone());
        let watches = Watches::new(client.clone());
        Self { client, config, events, watches, metrics: Registry::default(), tasks: vec![Box::pin(writer)] }
    }

    /// Adds a task that runs for as long as the server does. If it returns or panics, the server exits.
    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.push(Box::pin(task));
    }

    /// Starts the watches and the tasks. Dropping the result stops them.
    pub fn run(self) -> JoinSet<()> {
        self.tasks.into_iter().chain(self.watches.into_tasks()).collect()
    }
}

/// Whether this process may answer from its state.
#[derive(Clone)]
pub struct Readiness {
    mandate: Mandate,
    watches: SyncState,
}

impl Readiness {
    pub fn new(mandate: Mandate, watches: SyncState) -> Self {
        Self { mandate, watches }
    }

    pub fn check(&self) -> Result<(), &'static str> {
        match (self.mandate.is_valid(), self.watches.is_synced()) {
            (false, _) => Err("berth does not hold its Lease"),
            (true, false) => Err("berth is still reading the cluster"),
            (true, true) => Ok(()),
        }
    }
}
