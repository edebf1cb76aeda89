//! Keeps each queued job and its Workload in step. `kinds::plan` decides; this module watches, writes and retries.

pub mod ancestry;
mod briefing;
mod cache;
mod executor;
mod feeds;
mod follower;
pub mod job_kinds;
pub mod lineage;
mod state;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde_json::json;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::sync::watch::Receiver;

use self::cache::Origin;
pub use self::executor::referenced;
use self::executor::{Executor, Request, Sighting};
use self::job_kinds::Known;
use self::state::{Key, State};
use super::Startup;
use super::catalog::{Catalog, Update};
use super::events::Events;
use super::requests::Failure;
use super::watch::SyncState;
use crate::kinds::plan::{Action, Notice, Step};
use crate::kinds::{Edit, Form, Kind, Kinds, batch_job};
use crate::model::ObjectId;

/// Enough to keep an API server busy, and few enough to leave it room for others.
const PARALLEL_REQUESTS: usize = 16;
/// How many objects are looked at before the watches and the answers get their turn.
const BATCH: usize = 256;
const SYNC_POLL: Duration = Duration::from_millis(10);

type Latency = Family<[(&'static str, String); 2], Histogram, fn() -> Histogram>;

type Outcome = Result<Vec<Sighting>, Failure>;

enum Input {
    Seen(Sighting),
    Catalog(Update),
    Kinds(Arc<Kinds>),
}

pub fn start(startup: &mut Startup) {
    let (inputs, received) = mpsc::unbounded_channel();
    let known = feeds::subscribe(startup, &inputs);
    let catalog = Catalog::of_definitions(startup, move |update| _ = inputs.send(Input::Catalog(update)));
    let latency = Latency::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 2.0, 11)));
    let help = "The time from the creation of a job to that of its Workload";
    startup.metrics.register("kueue_workload_creation_latency_seconds", help, latency.clone());
    let (client, config) = (startup.client.clone(), startup.config.clone());
    let controller = Controller {
        state: State::new(config.clone(), catalog),
        executor: Arc::new(Executor::new(client, config)),
        events: startup.events.clone(),
        latency,
        requests: FuturesUnordered::new(),
        unsure: HashSet::default(),
        told: HashMap::default(),
    };
    let watches = startup.watches.sync_state();
    startup.spawn(controller.run(received, known, watches));
}

async fn until_synced(watches: &SyncState) {
    while !watches.is_synced() {
        tokio::time::sleep(SYNC_POLL).await;
    }
}

struct Controller {
    state: State,
    executor: Arc<Executor>,
    events: Events,
    latency: Latency,
    requests: FuturesUnordered<BoxFuture<'static, (Errand, Outcome)>>,
    /// Keys whose last request failed. It may have taken effect all the same, so they are read before the next step.
    unsure: HashSet<Key>,
    /// A hash of the last notice about a state that lasts, so that it is given once.
    told: HashMap<Key, u64>,
}

/// A request under way.
struct Errand {
    key: Key,
    /// For a read: whether it covers all that the key's plan is made from.
    read: Option<bool>,
    /// The job to tell, and what to tell it on success.
    job: Option<(Arc<Kind>, ObjectId)>,
    notice: Option<Notice>,
    /// When the job was created, if this creates its Workload.
    job_created: Option<Timestamp>,
}

impl Controller {
    async fn run(mut self, mut inputs: UnboundedReceiver<Input>, known: Receiver<Known>, watches: SyncState) {
        loop {
            let synced = watches.is_synced();
            // Before any plan, or the Workloads of a JobKind's jobs would look abandoned.
            self.state.set_kinds(known.borrow().kinds.clone());
            while let Ok(input) = inputs.try_recv() {
                self.take(input);
            }
            if synced {
                break;
            }
            tokio::time::sleep(SYNC_POLL).await;
        }
        // A class may have changed while berth was down.
        self.state.reprice(|_| true);
        let mut batch = Vec::new();
        loop {
            let more = self.work();
            tokio::select! {
                _ = inputs.recv_many(&mut batch, BATCH) => batch.drain(..).for_each(|input| self.take(input)),
                Some((errand, result)) = self.requests.next() => self.conclude(errand, result),
                () = self.state.agenda.alarm() => {}
                () = tokio::task::yield_now(), if more => {}
            }
        }
    }

    fn take(&mut self, input: Input) {
        match input {
            Input::Seen(sighting) => self.state.learn(sighting, Origin::Watch),
            Input::Catalog(update) => self.state.catalog_changed(update),
            Input::Kinds(kinds) => self.state.set_kinds(kinds),
        }
    }

    /// Returns whether it stopped early.
    fn work(&mut self) -> bool {
        for _ in 0..BATCH {
            let Some(key) = (self.requests.len() < PARALLEL_REQUESTS).then(|| self.state.agenda.next()).flatten()
            else {
                return false;
            };
            self.visit(key, false);
        }
        true
    }

    fn visit(&mut self, key: Key, fresh: bool) {
        let Step { action, notice } =
            if self.unsure.contains(&key) { Action::Reread.into() } else { self.state.plan(&key, fresh) };
        let job = match &key {
            Key::Job(at) => self.state.subject(at),
            Key::Workload(_) => None,
        };
        let subject = job.as_ref().map(|(kind, job)| (kind.clone(), job.id.clone()));
        let mut errand = Errand { key, read: None, job: subject, notice, job_created: None };
        let request = match (action, job) {
            (Action::Reread, _) if fresh => return self.state.agenda.retry_later(errand.key),
            (Action::Reread, _) => {
                let (reading, complete) = self.state.reading(&errand.key);
                errand.read = Some(complete);
                Request::Read(reading)
            }
            (Action::EditJob(edit), Some((kind, job))) if matches!(kind.form, Form::Job) => {
                let mut patch = batch_job::patch(job, &edit);
                patch["metadata"]["resourceVersion"] = json!(job.version);
                Request::PatchBatchJob { id: job.id.clone(), status: edit == Edit::Thaw, patch }
            }
            (Action::EditJob(edit), Some((kind, job))) => {
                Request::EditCustomJob { kind, id: job.id.clone(), version: job.version.clone(), edit }
            }
            (Action::DeleteJob, Some((kind, job))) => {
                Request::DeleteJob { kind, id: job.id.clone(), version: job.version.clone() }
            }
            (Action::EditPods(edits), _) => Request::EditPods(edits),
            (Action::CreateWorkload(workload), job) => {
                // A parent gets more Workloads long after its creation.
                let source = job.filter(|(_, job)| job.replicas.is_none()).and_then(|(_, job)| job.source.as_ref());
                errand.job_created = source.and_then(|source| Some(source.metadata.creation_timestamp.as_ref()?.0));
                Request::CreateWorkload(workload)
            }
            (Action::PatchWorkload { id, status, patch }, _) => Request::PatchWorkload { id, status, patch },
            (Action::DeleteWorkload { id, version }, _) => Request::DeleteWorkload { id, version },
            (Action::RestUntil(time), _) => {
                let pause = Timestamp::now().duration_until(time).try_into().unwrap_or_default();
                self.state.agenda.settle(&errand.key);
                self.state.agenda.wake_after(errand.key.clone(), pause);
                return self.tell_once(errand);
            }
            (Action::Rest | Action::Blocked, _) | (Action::EditJob(_) | Action::DeleteJob, None) => {
                self.state.agenda.settle(&errand.key);
                return self.tell_once(errand);
            }
        };
        self.state.agenda.begin(errand.key.clone());
        let executor = self.executor.clone();
        self.requests.push(Box::pin(async move { (errand, executor.run(request).await) }));
    }

    fn conclude(&mut self, errand: Errand, result: Outcome) {
        self.state.agenda.end(&errand.key);
        let sightings = match result {
            Ok(sightings) => sightings,
            Err(failure) => return self.fail(errand, &failure),
        };
        self.unsure.remove(&errand.key);
        sightings.into_iter().for_each(|sighting| self.state.learn(sighting, Origin::Request));
        if let Some((job, notice)) = errand.job.as_ref().zip(errand.notice) {
            self.tell(job, notice);
        }
        if let Some((created, (kind, _))) = errand.job_created.zip(errand.job) {
            let labels = [("job_kind", kind.resource.kind.clone()), ("replica_role", "leader".into())];
            self.latency
                .get_or_create(&labels)
                .observe(Timestamp::now().duration_since(created).as_secs_f64().max(0.0));
        }
        self.state.agenda.strike(&errand.key);
        self.visit(errand.key, errand.read == Some(true));
    }

    fn fail(&mut self, errand: Errand, failure: &Failure) {
        self.unsure.insert(errand.key.clone());
        self.state.agenda.retry_later(errand.key.clone());
        match failure {
            Failure::Outdated(error) => tracing::debug!(object = ?errand.key, error, "the object changed; retrying"),
            Failure::Refused(error) | Failure::Other(error) => {
                tracing::warn!(object = ?errand.key, error, "a request failed; retrying");
                let message = format!("berth will retry a request that failed: {error}");
                self.tell_once(Errand {
                    notice: Some(Notice { warning: true, reason: "FailedRequest", message }),
                    ..errand
                });
            }
        }
    }

    fn tell_once(&mut self, errand: Errand) {
        let Some((job, notice)) = errand.job.zip(errand.notice) else {
            self.told.remove(&errand.key);
            return;
        };
        let hash = self.told.hasher().hash_one(&notice);
        if self.told.insert(errand.key, hash) != Some(hash) {
            self.tell(&job, notice);
        }
    }

    fn tell(&self, (kind, job): &(Arc<Kind>, ObjectId), Notice { warning, reason, message }: Notice) {
        let (kind, severity) = (&kind.resource, if warning { "Warning" } else { "Normal" });
        self.events.publish(&kind.api_version, &kind.kind, job, severity, reason, message);
    }
}
