//! Keeps each queued job and its Workload in step. `kinds::plan` decides; this module watches, writes and retries.

pub mod ancestry;
mod cache;
mod executor;
mod state;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use kube::core::ApiResource;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde_json::json;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use self::cache::Origin;
use self::executor::{Executor, Request, Sighting};
use self::state::{Key, State};
use super::Startup;
use super::catalog::{Catalog, Update};
use super::events::Events;
use super::requests::Failure;
use super::watch::{Change, SyncState};
use crate::api::job::JobView;
use crate::api::kueue::Workload;
use crate::kinds::batch_job::{self, BatchJob};
use crate::kinds::claim::Claim;
use crate::kinds::plan::{Action, Notice, Step};
use crate::kinds::{Edit, is_queued};
use crate::model::ObjectId;

/// Enough to keep an API server busy, and few enough to leave it room for others.
const PARALLEL_REQUESTS: usize = 16;
/// How many objects are looked at before the watches and the answers get their turn.
const BATCH: usize = 256;

type Latency = Family<[(&'static str, &'static str); 2], Histogram, fn() -> Histogram>;

type Outcome = Result<Vec<Sighting>, Failure>;

enum Input {
    Seen(Sighting),
    Catalog(Update),
}

pub fn start(startup: &mut Startup) {
    let (inputs, received) = mpsc::unbounded_channel();
    subscribe(startup, &inputs);
    let catalog = Catalog::of_definitions(startup, move |update| _ = inputs.send(Input::Catalog(update)));
    let latency = Latency::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 2.0, 11)));
    let help = "The time from the creation of a job to that of its Workload";
    startup.metrics.register("kueue_workload_creation_latency_seconds", help, latency.clone());
    let (client, config) = (startup.client.clone(), startup.config.clone());
    let controller = Controller {
        state: State::new(config.clone(), &BatchJob, catalog),
        executor: Arc::new(Executor {
            client,
            config,
            kind: &BatchJob,
            workloads: ApiResource::erase::<Workload>(&()),
        }),
        events: startup.events.clone(),
        latency,
        requests: FuturesUnordered::new(),
        unsure: HashSet::default(),
        told: HashMap::default(),
    };
    let watches = startup.watches.sync_state();
    startup.spawn(controller.run(received, watches));
}

/// Objects are summarized on the watch's task, so that the channel never holds whole ones for long.
fn subscribe(startup: &mut Startup, inputs: &UnboundedSender<Input>) {
    let (sender, events, config) = (inputs.clone(), startup.events.clone(), startup.config.clone());
    let mut synced = false;
    startup.watches.subscribe(move |change: Change<JobView>| {
        let (metadata, summary) = match &change {
            Change::Applied(view) => (&view.metadata, batch_job::summarize(view)),
            Change::Unreadable(bad) => (&bad.metadata, Err(bad.error.clone())),
            Change::Deleted(id) => return drop(sender.send(Input::Seen(Sighting::JobGone(id.clone())))),
            Change::Synced => return synced = true,
        };
        match summary {
            Ok(mut job) => {
                // Nearly all jobs of the first list have their Workload already.
                job.source = job.source.filter(|_| synced);
                _ = sender.send(Input::Seen(Sighting::Job(Box::new(job))));
            }
            Err(error) if is_queued(metadata, &config) => {
                let message = format!("berth cannot read the job, so it is left as it is: {error}");
                events.warning::<JobView>(&ObjectId::of(metadata), "ErrWorkloadCompose", message);
            }
            Err(_) => {}
        }
    });
    let sender = inputs.clone();
    startup.watches.subscribe(move |change: Change<Workload>| {
        let sighting = match change {
            Change::Applied(workload) => Sighting::Claim(Box::new(Claim::of(workload))),
            Change::Deleted(id) => Sighting::ClaimGone(id),
            Change::Unreadable(_) | Change::Synced => return,
        };
        _ = sender.send(Input::Seen(sighting));
    });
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
    job: Option<ObjectId>,
    notice: Option<Notice>,
    /// When the job was created, if this creates its Workload.
    job_created: Option<Timestamp>,
}

impl Controller {
    async fn run(mut self, mut inputs: UnboundedReceiver<Input>, watches: SyncState) {
        loop {
            let synced = watches.is_synced();
            while let Ok(input) = inputs.try_recv() {
                if let Input::Seen(sighting) = input {
                    self.state.learn(sighting, Origin::Watch);
                }
            }
            if synced {
                break;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        // A class may have changed while berth was down.
        self.state.reprice(|_| true);
        let mut batch = Vec::new();
        loop {
            let more = self.work();
            tokio::select! {
                _ = inputs.recv_many(&mut batch, BATCH) => batch.drain(..).for_each(|input| match input {
                    Input::Seen(sighting) => self.state.learn(sighting, Origin::Watch),
                    Input::Catalog(update) => self.state.catalog_changed(update),
                }),
                Some((errand, result)) = self.requests.next() => self.conclude(errand, result),
                () = self.state.agenda.alarm() => {}
                () = tokio::task::yield_now(), if more => {}
            }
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
            Key::Job(address) => self.state.cache.jobs.get(address),
            Key::Workload(_) => None,
        };
        let mut errand = Errand { key, read: None, job: job.map(|job| job.id.clone()), notice, job_created: None };
        let request = match (action, job) {
            (Action::Reread, _) if fresh => return self.state.agenda.retry_later(errand.key),
            (Action::Reread, _) => {
                let (reading, complete) = self.state.reading(&errand.key);
                errand.read = Some(complete);
                Request::Read(reading)
            }
            (Action::EditJob(edit), Some(job)) => {
                let mut patch = self.executor.kind.patch(job, &edit);
                patch["metadata"]["resourceVersion"] = json!(job.version);
                Request::PatchJob { id: job.id.clone(), status: edit == Edit::Thaw, patch }
            }
            (Action::DeleteJob, Some(job)) => Request::DeleteJob { id: job.id.clone(), version: job.version.clone() },
            (Action::CreateWorkload(workload), _) => {
                errand.job_created =
                    job.and_then(|job| Some(job.source.as_ref()?.metadata.creation_timestamp.as_ref()?.0));
                Request::CreateWorkload(workload)
            }
            (Action::PatchWorkload { id, status, patch }, _) => Request::PatchWorkload { id, status, patch },
            (Action::DeleteWorkload { id, version }, _) => Request::DeleteWorkload { id, version },
            (Action::RestUntil(time), _) => {
                let pause = Timestamp::now().duration_until(time).try_into().unwrap_or_default();
                return self.state.agenda.wake_after(errand.key, pause);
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
        if let Some(created) = errand.job_created {
            let labels = [("job_kind", "Job"), ("replica_role", "leader")];
            self.latency
                .get_or_create(&labels)
                .observe(Timestamp::now().duration_since(created).as_secs_f64().max(0.0));
        }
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

    fn tell(&self, job: &ObjectId, Notice { warning, reason, message }: Notice) {
        let (kind, severity) = (self.executor.kind.resource(), if warning { "Warning" } else { "Normal" });
        self.events.publish(&kind.api_version, &kind.kind, job, severity, reason, message);
    }
}
