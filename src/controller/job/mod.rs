//! Keeps each queued job and its Workload in step, as Kueue's `pkg/controller/jobframework` does.
//!
//! [`crate::jobs::reconcile`] decides; this module watches, writes and retries.

mod cache;
mod dependents;
mod event_handlers;
mod executor;
pub mod job_kinds;
pub mod owner_lookup;
mod priorities;
mod reread;
mod state;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures::FutureExt;
use jiff::Timestamp;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde_json::json;
use tokio::sync::watch::Receiver;

use self::cache::CopySource;
pub use self::executor::referenced_object;
use self::executor::{JobExecutor, ObjectEvent, RequestResult};
use self::job_kinds::CurrentIntegrations;
use self::reread::ObjectsToRead;
use self::state::{JobControllerState, ReconcileKey};
use super::Manager;
use super::history::HistoryLink;
use super::object_cache::{CacheUpdate, ObjectCache};
use super::run::{self, Controller, InputSender, Requests, Requeue};
use crate::jobs::reconcile::{JobAction, JobEvent, JobLister, ReconcileResult};
use crate::jobs::{Integration, IntegrationRegistry, IntegrationType, JobEdit, batch_job};
use crate::k8s::ApiError;
use crate::k8s::QUEUEING_SPACING;
use crate::k8s::events::EventRecorder;
use crate::k8s::informer::SyncState;
use crate::model::ObjectId;

/// Enough to keep an API server busy, and few enough to leave it capacity for others.
const PARALLEL_REQUESTS: usize = 16;

type Latency = Family<[(&'static str, String); 2], Histogram, fn() -> Histogram>;

#[derive(Debug)]
enum JobInput {
    Object(ObjectEvent),
    Cache(CacheUpdate),
    Integrations(Arc<IntegrationRegistry>),
    RequestEnded(ReconcileKey, RequestResult),
    /// History has the Workload whose finalizer this key waits to remove.
    Recorded(ReconcileKey),
}

struct JobController {
    state: JobControllerState,
    executor: JobExecutor,
    events: EventRecorder,
    history: HistoryLink,
    inputs: InputSender<JobInput>,
    latency: Latency,
    informers: SyncState,
    /// Followed until the first reconcile. From then on, changes come as inputs, in order with the jobs of their kind.
    initial_integrations: Option<Receiver<CurrentIntegrations>>,
    in_flight: HashMap<ReconcileKey, Step>,
    /// Keys whose last request failed. It may have taken effect all the same, so they are read before the next step.
    needs_read: HashSet<ReconcileKey>,
    /// A hash of the last Event about a state that lasts, so that it is recorded once.
    last_events: HashMap<ReconcileKey, u64>,
    /// On a standby: the keys for which the leader has something to do.
    left_to_leader: HashMap<ReconcileKey, u64>,
    /// Orders those keys, so that jobs get their Workloads in the order in which they came.
    steps_skipped: u64,
}

/// What is left to do once a step has succeeded.
struct Step {
    /// The step reads all that the key's reconcile needs.
    is_full_read: bool,
    /// The kinds as they were described when it began.
    integrations: Arc<IntegrationRegistry>,
    /// The job that Events go to.
    job: Option<(Arc<Integration>, ObjectId)>,
    event: Option<JobEvent>,
    /// When the job was created, if the step creates its Workload.
    job_created: Option<Timestamp>,
}

pub fn start(manager: &mut Manager) {
    let (sender, inputs) = run::channel();
    let integrations = event_handlers::subscribe(manager, &sender);
    let own_inputs = sender.clone();
    let objects = ObjectCache::of_definitions(manager, move |update| sender.send(JobInput::Cache(update)));
    let latency = Latency::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 2.0, 11)));
    let help = "The time from the creation of a job to that of its Workload";
    manager.metrics.register("kueue_workload_creation_latency_seconds", help, latency.clone());
    let controller = JobController {
        state: JobControllerState::new(manager.config.clone(), objects),
        executor: JobExecutor {
            client: manager.api.clone(),
            config: manager.config.clone(),
            gate_removals: manager.gate_removals.clone(),
        },
        events: manager.events.clone(),
        history: manager.history.clone(),
        inputs: own_inputs,
        latency,
        informers: manager.informers.sync_state(),
        initial_integrations: Some(integrations),
        in_flight: HashMap::default(),
        needs_read: HashSet::default(),
        last_events: HashMap::default(),
        left_to_leader: HashMap::default(),
        steps_skipped: 0,
    };
    run::spawn(manager, controller, inputs);
}

impl Controller for JobController {
    type Input = JobInput;
    /// Also how many keys are reconciled before informers and responses get their turn.
    const BATCH: usize = 256;
    const NAME: &str = "job";
    const SPACING: Duration = QUEUEING_SPACING;

    fn has_synced(&self) -> bool {
        self.informers.is_synced()
    }

    fn handle(&mut self, input: JobInput, requests: &mut Requests<JobInput>) {
        self.follow_initial_integrations();
        match input {
            JobInput::Object(event) => self.state.apply(event, CopySource::Watch),
            JobInput::Cache(update) => self.state.objects_changed(update),
            JobInput::Integrations(integrations) => self.state.set_integrations(integrations),
            JobInput::Recorded(key) => self.state.queue.add(key),
            JobInput::RequestEnded(key, result) => {
                self.state.queue.done(&key);
                let Some(step) = self.in_flight.remove(&key) else { return };
                match result {
                    Ok(events) => self.step_succeeded(key, step, events, requests),
                    Err(error) => self.step_failed(key, step, &error),
                }
            }
        }
    }

    fn stand_by(&mut self) -> bool {
        self.finish_start();
        for _ in 0..Self::BATCH {
            let Some(key) = self.state.queue.get() else { return false };
            if let ReconcileResult { action: JobAction::Nothing, event: None } = self.state.reconcile(&key, false) {
                self.left_to_leader.remove(&key);
            } else {
                self.steps_skipped += 1;
                self.left_to_leader.entry(key).or_insert(self.steps_skipped);
            }
        }
        true
    }

    fn promote(&mut self) {
        self.finish_start();
        let mut due = Vec::from_iter(std::mem::take(&mut self.left_to_leader));
        due.sort_unstable_by_key(|(_, since)| *since);
        let newest: Vec<_> = std::iter::from_fn(|| self.state.queue.get()).collect();
        for key in due.into_iter().map(|(key, _)| key).chain(newest) {
            match key {
                ReconcileKey::Job(job) => self.state.enqueue_job(job),
                workload => self.state.queue.add(workload),
            }
        }
    }

    fn queue_depth(&self) -> usize {
        self.state.queue.depth()
    }

    fn reconcile(&mut self, requests: &mut Requests<JobInput>) -> Requeue {
        self.state.queue.add_ready();
        for _ in 0..Self::BATCH {
            let next = if requests.count() < PARALLEL_REQUESTS { self.state.queue.get() } else { None };
            let Some(key) = next else { return self.state.queue.next_ready_at().map_or(Requeue::Never, Requeue::At) };
            self.start_step(key, false, requests);
        }
        Requeue::Now
    }
}

impl JobController {
    /// Before any step, or the Workloads of a JobKind's jobs would look abandoned.
    fn finish_start(&mut self) {
        self.follow_initial_integrations();
        if self.initial_integrations.take().is_some() {
            // A class may have changed while berth was down.
            self.state.sync_priorities(|_| true);
        }
    }

    fn follow_initial_integrations(&mut self) {
        if let Some(current) = &self.initial_integrations {
            self.state.set_integrations(current.borrow().integrations.clone());
        }
    }

    fn start_step(&mut self, key: ReconcileKey, fresh: bool, requests: &mut Requests<JobInput>) {
        let ReconcileResult { action, event } =
            if self.needs_read.contains(&key) { JobAction::Reread.into() } else { self.state.reconcile(&key, fresh) };
        if let Some(wait) = self.wait_for_history(&key, &action) {
            return self.state.queue.add_after(key, wait);
        }
        let JobControllerState { cache, queue, scope, .. } = &mut self.state;
        let job = if let ReconcileKey::Job(key) = &key { cache.job_or_first_pod(key, scope) } else { None };
        let event_target = job.as_ref().map(|(kind, job)| (kind.clone(), job.id.clone()));
        let integrations = scope.integrations.clone();
        let mut step = Step { is_full_read: false, integrations, job: event_target, event, job_created: None };
        let executor = self.executor.clone();
        let request = match (action, job) {
            (JobAction::Reread, _) if fresh => return queue.add_rate_limited(key),
            (JobAction::Reread, _) => {
                let objects = ObjectsToRead::for_key(&key, cache, scope);
                step.is_full_read = !objects.partial;
                executor.read(objects).boxed()
            }
            (JobAction::EditJob(edit), Some((kind, job))) if matches!(kind.integration_type, IntegrationType::Job) => {
                let mut patch = batch_job::patch(job, &edit);
                patch["metadata"]["resourceVersion"] = json!(job.resource_version);
                executor.patch_batch_job(job.id.clone(), edit == JobEdit::ResetStartTime, patch).boxed()
            }
            (JobAction::EditJob(edit), Some((kind, job))) => {
                executor.edit_custom_job(kind, job.id.clone(), job.resource_version.clone(), edit).boxed()
            }
            (JobAction::DeleteJob, Some((kind, job))) => {
                executor.delete_job(kind, job.id.clone(), job.resource_version.clone()).boxed()
            }
            (JobAction::EditPods(edits), _) => executor.edit_pods(edits).boxed(),
            (JobAction::CreateWorkload(workload), job) => {
                // A parent gets more Workloads long after its creation.
                let source = job.filter(|(_, job)| job.replicas.is_none()).and_then(|(_, job)| job.source.as_ref());
                step.job_created = source.and_then(|source| Some(source.metadata.creation_timestamp.as_ref()?.0));
                executor.create_workload(workload).boxed()
            }
            (JobAction::PatchWorkload { id, status, patch }, _) => executor.patch_workload(id, status, patch).boxed(),
            (JobAction::DeleteWorkload { id, version }, _) => executor.delete_workload(id, version).boxed(),
            (JobAction::RequeueAt(time), _) => {
                queue.forget(&key);
                queue.add_after(key.clone(), run::time_until(time));
                return self.record_once(key, step);
            }
            (JobAction::Nothing | JobAction::Blocked, _) | (JobAction::EditJob(_) | JobAction::DeleteJob, None) => {
                queue.forget(&key);
                return self.record_once(key, step);
            }
        };
        queue.start_processing(key.clone());
        self.in_flight.insert(key.clone(), step);
        requests.start(request.map(|result| JobInput::RequestEnded(key, result)));
    }

    /// A Workload that has lost its finalizer can go at any moment, and a restart would then find no trace of it.
    fn wait_for_history(&self, key: &ReconcileKey, action: &JobAction) -> Option<Duration> {
        let JobAction::PatchWorkload { id, patch, .. } = action else { return None };
        patch["metadata"].get("finalizers")?;
        let (inputs, key) = (self.inputs.clone(), key.clone());
        let workload = self.state.cache.workload(&id.into())?;
        self.history.wait_for_record(workload, move || inputs.send(JobInput::Recorded(key)))
    }

    /// Goes straight on to the key's next step, while what the request returned is fresh.
    fn step_succeeded(
        &mut self,
        key: ReconcileKey,
        step: Step,
        mut events: Vec<ObjectEvent>,
        requests: &mut Requests<JobInput>,
    ) {
        self.needs_read.remove(&key);
        let has_same_kinds = Arc::ptr_eq(&step.integrations, &self.state.scope.integrations);
        if !has_same_kinds {
            // A job that was read by its old description would take the place of the new informer's copy.
            let changed = job_kinds::differences(&step.integrations, &self.state.scope.integrations);
            events.retain(|event| match event {
                ObjectEvent::Job(kind, _) => !changed.contains(kind),
                other => !matches!(other, ObjectEvent::Ancestor { .. }),
            });
        }
        for event in events {
            self.state.apply(event, CopySource::Request);
        }
        if let Some((job, event)) = step.job.as_ref().zip(step.event) {
            self.record(job, event);
        }
        if let Some((created, (kind, _))) = step.job_created.zip(step.job) {
            let labels = [("job_kind", kind.resource.kind.clone()), ("replica_role", "leader".into())];
            self.latency.get_or_create(&labels).observe(run::now().duration_since(created).as_secs_f64().max(0.0));
        }
        self.state.queue.remove(&key);
        self.start_step(key, step.is_full_read && has_same_kinds, requests);
    }

    fn step_failed(&mut self, key: ReconcileKey, step: Step, error: &ApiError) {
        self.needs_read.insert(key.clone());
        self.state.queue.add_rate_limited(key.clone());
        if error.is_outdated() {
            return tracing::debug!(object = ?key, %error, "the object changed; retrying");
        }
        tracing::warn!(object = ?key, %error, "a request failed; retrying");
        let message = format!("berth will retry a request that failed: {error}");
        let event = Some(JobEvent { warning: true, reason: "FailedRequest", message });
        self.record_once(key, Step { event, ..step });
    }

    fn record_once(&mut self, key: ReconcileKey, step: Step) {
        let Some((job, event)) = step.job.zip(step.event) else {
            self.last_events.remove(&key);
            return;
        };
        let hash = self.last_events.hasher().hash_one(&event);
        if self.last_events.insert(key, hash) != Some(hash) {
            self.record(&job, event);
        }
    }

    fn record(&self, (kind, job): &(Arc<Integration>, ObjectId), event: JobEvent) {
        let severity = if event.warning { "Warning" } else { "Normal" };
        self.events.publish(
            &kind.resource.api_version,
            &kind.resource.kind,
            job,
            severity,
            event.reason,
            event.message,
        );
    }
}
