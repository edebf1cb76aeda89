//! Keeps each queued job and its Workload in step. `kinds::plan` decides; this module watches, writes and retries.

mod cache;
mod event_handlers;
mod executor;
pub mod job_kinds;
pub mod owner_lookup;
mod reconcile_input;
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

use self::cache::CopySource;
pub use self::executor::referenced;
use self::executor::{JobExecutor, JobRequest, ObjectEvent};
use self::job_kinds::CurrentIntegrations;
use self::state::{JobControllerState, ReconcileKey};
use super::Manager;
use super::object_cache::{CacheUpdate, ObjectCache};
use crate::jobs::reconcile::{JobAction, JobEvent, ReconcileResult};
use crate::jobs::{Integration, IntegrationType, Integrations, JobEdit, batch_job};
use crate::k8s::client::ApiError;
use crate::k8s::events::EventRecorder;
use crate::k8s::informer::SyncState;
use crate::model::ObjectId;

/// Enough to keep an API server busy, and few enough to leave it room for others.
const PARALLEL_REQUESTS: usize = 16;
/// How many objects are looked at before the watches and the answers get their turn.
const BATCH: usize = 256;
const SYNC_POLL: Duration = Duration::from_millis(10);

type Latency = Family<[(&'static str, String); 2], Histogram, fn() -> Histogram>;

type Outcome = Result<Vec<ObjectEvent>, ApiError>;

enum JobInput {
    Object(ObjectEvent),
    Cache(CacheUpdate),
    Integrations(Arc<Integrations>),
}

pub fn start(manager: &mut Manager) {
    let (inputs, received) = mpsc::unbounded_channel();
    let known = event_handlers::subscribe(manager, &inputs);
    let objects = ObjectCache::of_definitions(manager, move |update| _ = inputs.send(JobInput::Cache(update)));
    let latency = Latency::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 2.0, 11)));
    let help = "The time from the creation of a job to that of its Workload";
    manager.metrics.register("kueue_workload_creation_latency_seconds", help, latency.clone());
    let (client, config) = (manager.client.clone(), manager.config.clone());
    let controller = JobController {
        state: JobControllerState::new(config.clone(), objects),
        executor: Arc::new(JobExecutor::new(client, config)),
        events: manager.events.clone(),
        latency,
        requests: FuturesUnordered::new(),
        unsure: HashSet::default(),
        last_events: HashMap::default(),
    };
    let informers = manager.informers.sync_state();
    manager.spawn(controller.run(received, known, informers));
}

async fn until_synced(informers: &SyncState) {
    while !informers.is_synced() {
        tokio::time::sleep(SYNC_POLL).await;
    }
}

struct JobController {
    state: JobControllerState,
    executor: Arc<JobExecutor>,
    events: EventRecorder,
    latency: Latency,
    requests: FuturesUnordered<BoxFuture<'static, (InFlightRequest, Outcome)>>,
    /// Keys whose last request failed. It may have taken effect all the same, so they are read before the next step.
    unsure: HashSet<ReconcileKey>,
    /// A hash of the last notice about a state that lasts, so that it is given once.
    last_events: HashMap<ReconcileKey, u64>,
}

/// A request under way.
struct InFlightRequest {
    key: ReconcileKey,
    /// For a read: whether it covers all that the key's plan is made from.
    read: Option<bool>,
    /// The job to tell, and what to tell it on success.
    job: Option<(Arc<Integration>, ObjectId)>,
    event: Option<JobEvent>,
    /// When the job was created, if this creates its Workload.
    job_created: Option<Timestamp>,
}

impl JobController {
    async fn run(
        mut self,
        mut inputs: UnboundedReceiver<JobInput>,
        known: Receiver<CurrentIntegrations>,
        informers: SyncState,
    ) {
        loop {
            let synced = informers.is_synced();
            // Before any plan, or the Workloads of a JobKind's jobs would look abandoned.
            self.state.set_integrations(known.borrow().integrations.clone());
            while let Ok(input) = inputs.try_recv() {
                self.take(input);
            }
            if synced {
                break;
            }
            tokio::time::sleep(SYNC_POLL).await;
        }
        // A class may have changed while berth was down.
        self.state.sync_priorities(|_| true);
        let mut batch = Vec::new();
        loop {
            let more = self.work();
            tokio::select! {
                _ = inputs.recv_many(&mut batch, BATCH) => batch.drain(..).for_each(|input| self.take(input)),
                Some((request, result)) = self.requests.next() => self.conclude(request, result),
                () = self.state.queue.wait_for_delayed() => {}
                () = tokio::task::yield_now(), if more => {}
            }
        }
    }

    fn take(&mut self, input: JobInput) {
        match input {
            JobInput::Object(event) => self.state.apply(event, CopySource::Watch),
            JobInput::Cache(update) => self.state.objects_changed(update),
            JobInput::Integrations(kinds) => self.state.set_integrations(kinds),
        }
    }

    /// Returns whether it stopped early.
    fn work(&mut self) -> bool {
        for _ in 0..BATCH {
            let Some(key) = (self.requests.len() < PARALLEL_REQUESTS).then(|| self.state.queue.get()).flatten() else {
                return false;
            };
            self.visit(key, false);
        }
        true
    }

    fn visit(&mut self, key: ReconcileKey, fresh: bool) {
        let ReconcileResult { action, event } =
            if self.unsure.contains(&key) { JobAction::Reread.into() } else { self.state.reconcile_step(&key, fresh) };
        let job = match &key {
            ReconcileKey::Job(at) => self.state.subject(at),
            ReconcileKey::Workload(_) => None,
        };
        let subject = job.as_ref().map(|(kind, job)| (kind.clone(), job.id.clone()));
        let mut errand = InFlightRequest { key, read: None, job: subject, event, job_created: None };
        let request = match (action, job) {
            (JobAction::Reread, _) if fresh => return self.state.queue.add_rate_limited(errand.key),
            (JobAction::Reread, _) => {
                let (reading, complete) = self.state.objects_to_read(&errand.key);
                errand.read = Some(complete);
                JobRequest::Read(reading)
            }
            (JobAction::EditJob(edit), Some((kind, job))) if matches!(kind.integration_type, IntegrationType::Job) => {
                let mut patch = batch_job::patch(job, &edit);
                patch["metadata"]["resourceVersion"] = json!(job.version);
                JobRequest::PatchBatchJob { id: job.id.clone(), status: edit == JobEdit::ResetStartTime, patch }
            }
            (JobAction::EditJob(edit), Some((kind, job))) => {
                JobRequest::EditCustomJob { kind, id: job.id.clone(), version: job.version.clone(), edit }
            }
            (JobAction::DeleteJob, Some((kind, job))) => {
                JobRequest::DeleteJob { kind, id: job.id.clone(), version: job.version.clone() }
            }
            (JobAction::EditPods(edits), _) => JobRequest::EditPods(edits),
            (JobAction::CreateWorkload(workload), job) => {
                // A parent gets more Workloads long after its creation.
                let source = job.filter(|(_, job)| job.replicas.is_none()).and_then(|(_, job)| job.source.as_ref());
                errand.job_created = source.and_then(|source| Some(source.metadata.creation_timestamp.as_ref()?.0));
                JobRequest::CreateWorkload(workload)
            }
            (JobAction::PatchWorkload { id, status, patch }, _) => JobRequest::PatchWorkload { id, status, patch },
            (JobAction::DeleteWorkload { id, version }, _) => JobRequest::DeleteWorkload { id, version },
            (JobAction::RequeueAt(time), _) => {
                let pause = Timestamp::now().duration_until(time).try_into().unwrap_or_default();
                self.state.queue.forget(&errand.key);
                self.state.queue.add_after(errand.key.clone(), pause);
                return self.tell_once(errand);
            }
            (JobAction::Nothing | JobAction::Blocked, _) | (JobAction::EditJob(_) | JobAction::DeleteJob, None) => {
                self.state.queue.forget(&errand.key);
                return self.tell_once(errand);
            }
        };
        self.state.queue.start_processing(errand.key.clone());
        let executor = self.executor.clone();
        self.requests.push(Box::pin(async move { (errand, executor.run(request).await) }));
    }

    fn conclude(&mut self, request: InFlightRequest, result: Outcome) {
        self.state.queue.done(&request.key);
        let events = match result {
            Ok(events) => events,
            Err(failure) => return self.fail(request, &failure),
        };
        self.unsure.remove(&request.key);
        events.into_iter().for_each(|event| self.state.apply(event, CopySource::Request));
        if let Some((job, notice)) = request.job.as_ref().zip(request.event) {
            self.tell(job, notice);
        }
        if let Some((created, (kind, _))) = request.job_created.zip(request.job) {
            let labels = [("job_kind", kind.resource.kind.clone()), ("replica_role", "leader".into())];
            self.latency
                .get_or_create(&labels)
                .observe(Timestamp::now().duration_since(created).as_secs_f64().max(0.0));
        }
        self.state.queue.remove(&request.key);
        self.visit(request.key, request.read == Some(true));
    }

    fn fail(&mut self, request: InFlightRequest, failure: &ApiError) {
        self.unsure.insert(request.key.clone());
        self.state.queue.add_rate_limited(request.key.clone());
        match failure {
            ApiError::Outdated(error) => tracing::debug!(object = ?request.key, error, "the object changed; retrying"),
            ApiError::Refused(error) | ApiError::Other(error) => {
                tracing::warn!(object = ?request.key, error, "a request failed; retrying");
                let message = format!("berth will retry a request that failed: {error}");
                self.tell_once(InFlightRequest {
                    event: Some(JobEvent { warning: true, reason: "FailedRequest", message }),
                    ..request
                });
            }
        }
    }

    fn tell_once(&mut self, request: InFlightRequest) {
        let Some((job, event)) = request.job.zip(request.event) else {
            self.last_events.remove(&request.key);
            return;
        };
        let hash = self.last_events.hasher().hash_one(&event);
        if self.last_events.insert(request.key, hash) != Some(hash) {
            self.tell(&job, event);
        }
    }

    fn tell(&self, (kind, job): &(Arc<Integration>, ObjectId), JobEvent { warning, reason, message }: JobEvent) {
        let (kind, severity) = (&kind.resource, if warning { "Warning" } else { "Normal" });
        self.events.publish(&kind.api_version, &kind.kind, job, severity, reason, message);
    }
}
