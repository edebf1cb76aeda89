//! The controllers: informer events in, requests out. They own the state and leave the decisions to the pure modules.

pub mod job;
mod lock;
pub mod object_cache;
mod object_change;
pub mod placement;
pub mod provisioning;
pub mod queueing;
mod run;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use prometheus_client::registry::Registry;
use tokio::task::JoinSet;

use crate::api::config::Config;
use crate::k8s::ApiClient;
use crate::k8s::events::EventRecorder;
use crate::k8s::informer::{Informers, SyncState};
use crate::k8s::leader_election::LeaseGuard;

/// What each controller's `start` is given, as in controller-runtime. A server has two: one runs while it leads, and
/// the other, for the webhooks, all the time.
pub struct Manager {
    /// For informers.
    pub client: kube::Client,
    /// For single requests.
    pub api: ApiClient,
    pub config: Arc<Config>,
    pub events: EventRecorder,
    pub informers: Informers,
    /// Served at `/metrics`.
    pub metrics: Registry,
    tasks: Vec<futures::future::BoxFuture<'static, ()>>,
}

impl Manager {
    pub fn new(client: kube::Client, config: Arc<Config>) -> Self {
        let (events, writer) = EventRecorder::new(client.clone());
        let informers = Informers::new(client.clone());
        let api = ApiClient::new(client.clone());
        Self { client, api, config, events, informers, metrics: Registry::default(), tasks: vec![Box::pin(writer)] }
    }

    /// Adds a task that runs for as long as the server does. If it returns or panics, the server exits.
    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.push(Box::pin(task));
    }

    /// Starts the informers and the tasks. Dropping the result stops them.
    pub fn run(self) -> JoinSet<()> {
        self.tasks.into_iter().chain(self.informers.into_tasks()).collect()
    }
}

/// Whether this process may answer from its state.
#[derive(Clone)]
pub struct Readiness {
    lease: LeaseGuard,
    informers: SyncState,
}

impl Readiness {
    pub fn new(lease: LeaseGuard, informers: SyncState) -> Self {
        Self { lease, informers }
    }

    pub fn check(&self) -> Result<(), &'static str> {
        match (self.lease.is_valid(), self.informers.is_synced()) {
            (false, _) => Err("berth does not hold its Lease"),
            (true, false) => Err("berth is still reading the cluster"),
            (true, true) => Ok(()),
        }
    }
}
