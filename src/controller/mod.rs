//! The controllers: informer events in, requests out. They own the state and leave the decisions to the pure modules.

mod decision_log;
mod gate_removals;
pub mod handover;
pub mod history;
pub mod job;
mod lock;
pub mod object_cache;
mod object_change;
pub mod placement;
pub mod provisioning;
pub mod queueing;
mod role;
mod run;
pub mod scheduler_version;
#[cfg(test)]
mod tests;
pub mod waiting_jobs;

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::registry::Registry;
use tokio::task::JoinSet;

use self::gate_removals::GateRemovals;
use self::history::HistoryLink;
use self::role::{CurrentRole, Role};
use crate::api::config::Config;
use crate::k8s::ApiClient;
use crate::k8s::events::EventRecorder;
use crate::k8s::informer::{Informers, SyncState};
use crate::k8s::leader_election::LeaseGuard;

/// A watch that was only reset is fresh again sooner than this.
const STALE_AFTER: Duration = Duration::from_secs(5);

/// What each controller's `start` is given, as in controller-runtime. A server has two: one for the controllers, which
/// act only while it leads, and one for the webhooks.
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
    gate_removals: GateRemovals,
    history: HistoryLink,
    role: CurrentRole,
    tasks: Vec<futures::future::BoxFuture<'static, ()>>,
}

impl Manager {
    pub fn new(client: kube::Client, config: Arc<Config>) -> Self {
        Self::with_role(client, config, Role::Leader)
    }

    /// Its informers run from the start, but nothing is written until [`handover::Handover::promote`].
    pub fn standing_by(client: kube::Client, config: Arc<Config>) -> Self {
        Self::with_role(client, config, Role::Standby)
    }

    fn with_role(client: kube::Client, config: Arc<Config>, role: Role) -> Self {
        let role = CurrentRole::new(role);
        let for_events = role.clone();
        let (events, writer) =
            EventRecorder::new(client.clone(), async move { for_events.reaches(Role::CatchingUp).await });
        let informers = Informers::new(client.clone());
        let api = ApiClient::new(client.clone());
        Self {
            client,
            api,
            config,
            events,
            informers,
            metrics: Registry::default(),
            gate_removals: GateRemovals::default(),
            history: HistoryLink::default(),
            role,
            tasks: vec![Box::pin(writer)],
        }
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
    role: CurrentRole,
}

impl Readiness {
    #[cfg(test)]
    pub fn new(lease: LeaseGuard, informers: SyncState) -> Self {
        Self { lease, informers, role: CurrentRole::new(Role::Leader) }
    }

    /// Whether its state is complete and current, so that it could lead at once.
    pub fn is_warm(&self) -> bool {
        self.informers.is_synced() && self.informers.stale_for().is_none_or(|stale_for| stale_for < STALE_AFTER)
    }

    pub fn check(&self) -> Result<(), &'static str> {
        match (self.lease.is_valid(), self.informers.is_synced() && !self.role.is_standby()) {
            (false, _) => Err("berth does not hold its Lease"),
            (true, false) => Err("berth is still reading the cluster"),
            (true, true) => Ok(()),
        }
    }
}
