//! From the watches to the controller. Objects are summarized first, so that the channel never holds whole ones for long.

use std::sync::Arc;

use foldhash::HashSet;
use jiff::Timestamp;
use kube::Client;
use kube::core::ApiResource;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch::Receiver;

use super::JobInput;
use super::executor::ObjectEvent;
use super::job_kinds::{self, CurrentIntegrations};
use crate::api::job::JobView;
use crate::api::job_kind::{JobKind, JobKindStatus};
use crate::api::kueue::{Conditions, Right, Workload, condition, framework, new_condition, reason};
use crate::api::pod::PodView;
use crate::controller::Manager;
use crate::jobs::pod::GatedPod;
use crate::jobs::serving::ServingKind;
use crate::jobs::workload::JobWorkload;
use crate::jobs::{Integration, IntegrationType, Integrations, batch_job, is_queued};
use crate::k8s::client::ResourceClient;
use crate::k8s::informer::dynamic::{Availability, DynamicInformers, WatchedKind};
use crate::k8s::informer::{SyncState, WatchEvent};
use crate::model::ObjectId;

type Inputs = UnboundedSender<JobInput>;
type ActiveKinds = Family<[(&'static str, String); 1], Gauge>;

/// Returns the kinds, which are complete once the watches are synced.
pub(super) fn subscribe(manager: &mut Manager, inputs: &Inputs) -> Receiver<CurrentIntegrations> {
    batch_jobs(manager, inputs.clone());
    pods(manager, inputs.clone());
    let sender = inputs.clone();
    manager.informers.add_handler(move |change: WatchEvent<Workload>| {
        let event = match change {
            WatchEvent::Applied(workload) => ObjectEvent::Workload(Box::new(JobWorkload::of(workload))),
            WatchEvent::Deleted(id) => ObjectEvent::WorkloadDeleted(id),
            WatchEvent::Unreadable(_) | WatchEvent::Synced => return,
        };
        _ = sender.send(JobInput::Object(event));
    });
    let (known, active) = (job_kinds::subscribe(manager), ActiveKinds::default());
    let help = "Whether berth watches a kind that it is to queue: 0 while its CRD or a right is missing";
    manager.metrics.register("berth_job_kind_active", help, active.clone());
    let synced = manager.informers.sync_state();
    manager.spawn(other_kinds(manager.client.clone(), known.clone(), synced, inputs.clone(), active));
    known
}

fn batch_jobs(manager: &mut Manager, inputs: Inputs) {
    let (events, config, mut synced) = (manager.events.clone(), manager.config.clone(), false);
    manager.informers.add_handler(move |change: WatchEvent<JobView>| {
        let seen = |event| _ = inputs.send(JobInput::Object(event));
        let (metadata, summary) = match &change {
            // Nearly all jobs of the first list have their Workload already.
            WatchEvent::Applied(view) => (&view.metadata, batch_job::summarize(view, synced && view.spec.suspend)),
            WatchEvent::Unreadable(bad) => (&bad.metadata, Err(bad.error.clone())),
            WatchEvent::Deleted(id) => return seen(ObjectEvent::JobDeleted(framework::JOB.key(), id.clone())),
            WatchEvent::Synced => return synced = true,
        };
        match summary {
            Ok(job) => seen(ObjectEvent::Job(framework::JOB.key(), Box::new(job))),
            Err(error) if is_queued(metadata, &config) => {
                let message = format!("berth cannot read the job, so it is left as it is: {error}");
                events.warning::<JobView>(&ObjectId::of(metadata), "ErrWorkloadCompose", message);
            }
            Err(_) => {}
        }
    });
}

/// Even where pods are not queued, since some may still carry a gate or a finalizer from when they were.
fn pods(manager: &mut Manager, inputs: Inputs) {
    let mut ours = HashSet::default();
    manager.informers.add_handler(move |change: WatchEvent<PodView>| {
        let gone = match change {
            WatchEvent::Applied(view) if GatedPod::is_relevant(&view) => {
                let member = Box::new(GatedPod::of(&view));
                ours.insert(member.job.id.uid.clone());
                return drop(inputs.send(JobInput::Object(ObjectEvent::Pod(member))));
            }
            WatchEvent::Applied(view) => ObjectId::of(&view.metadata),
            WatchEvent::Deleted(id) => id,
            WatchEvent::Unreadable(_) | WatchEvent::Synced => return,
        };
        if ours.remove(&gone.uid) {
            _ = inputs.send(JobInput::Object(ObjectEvent::PodDeleted(gone)));
        }
    });
}

async fn other_kinds(
    client: Client,
    mut known: Receiver<CurrentIntegrations>,
    informers: SyncState,
    inputs: Inputs,
    active: ActiveKinds,
) {
    super::until_synced(&informers).await;
    let (mut follower, mut followed) = (DynamicInformers::new(client.clone()), Arc::new(Integrations::default()));
    loop {
        let CurrentIntegrations { integrations, job_kinds } = known.borrow_and_update().clone();
        let changed = job_kinds::differences(&followed, &integrations);
        for key in &changed {
            follower.set(key.clone(), integrations.get(key).and_then(|kind| wanted(kind, &inputs)));
            active.remove(&[("kind", key.to_string())]);
        }
        if !changed.is_empty() {
            followed = integrations.clone();
            _ = inputs.send(JobInput::Integrations(integrations));
        }
        for (kind, state) in follower.probe().await {
            active.get_or_create(&[("kind", kind.to_string())]).set((state == Availability::Watched).into());
            match state {
                Availability::Watched => tracing::info!(%kind, "queueing this kind"),
                Availability::NotServed => {
                    tracing::warn!(%kind, "this kind is not installed; it will be queued once it is")
                }
                Availability::Forbidden(rights) => {
                    tracing::warn!(%kind, ?rights, "berth lacks rights to queue this kind")
                }
            }
        }
        for (object, kind) in job_kinds.values() {
            let state = kind.as_ref().map(|kind| follower.state(&kind.key));
            if let Some(state) = state.transpose() {
                report(&client, object, state).await;
            }
        }
        job_kinds::pause(&mut known).await;
    }
}

fn wanted(kind: &Arc<Integration>, inputs: &Inputs) -> Option<WatchedKind> {
    let ApiResource { group, plural, .. } = &kind.resource;
    let rights = match kind.integration_type {
        // The first two have shared watches, and a Deployment matters only through its pods.
        IntegrationType::Job | IntegrationType::Pod | IntegrationType::Serving(ServingKind::Deployment) => return None,
        IntegrationType::Serving(_) => vec![Right::to_read(group, plural)],
        IntegrationType::Custom(_) => Right::to_queue(group, plural).into(),
    };
    let (resource, kind, inputs) = (kind.resource.clone(), kind.clone(), inputs.clone());
    let deliver = move |change: WatchEvent<Box<RawValue>>| {
        let event = match change {
            WatchEvent::Applied(json) => match serde_json::from_str::<Value>(json.get()) {
                Ok(object) => ObjectEvent::of(&kind, &object, None),
                Err(error) => return tracing::warn!(kind = %kind.key, %error, "cannot read a stored object"),
            },
            WatchEvent::Deleted(id) => ObjectEvent::JobDeleted(kind.key.clone(), id),
            WatchEvent::Unreadable(_) | WatchEvent::Synced => return,
        };
        _ = inputs.send(JobInput::Object(event));
    };
    Some(WatchedKind { resource, rights, deliver: Arc::new(deliver) })
}

async fn report(client: &Client, object: &JobKind, state: Result<&Availability, &String>) {
    let spec = &object.spec;
    let (why, message) = match state {
        Ok(Availability::Watched) => (reason::READY, format!("berth queues {}", spec.plural)),
        Ok(Availability::NotServed) => {
            let what =
                format!("namespaced kind {} named {} in {}/{}", spec.kind, spec.plural, spec.group, spec.version);
            ("KindNotServed", format!("The API server has no {what}; install its CRD, or correct the spec"))
        }
        Ok(Availability::Forbidden(rights)) => {
            ("MissingRights", format!("Grant berth's service account the right to: {}", rights.join(", ")))
        }
        Err(problems) => ("Invalid", problems.clone()),
    };
    let before = object.status.clone().unwrap_or_default();
    let missing_rights = if let Ok(Availability::Forbidden(rights)) = state { rights.clone() } else { Vec::new() };
    let mut status = JobKindStatus { missing_rights, ..before.clone() };
    let mut active = new_condition(condition::ACTIVE, why == reason::READY, why, &message, Timestamp::now());
    active.observed_generation = object.metadata.generation;
    status.conditions.set(active);
    if status != before {
        let (job_kinds, id) = (ApiResource::erase::<JobKind>(&()), ObjectId::of(&object.metadata));
        let objects = ResourceClient { client, kind: &job_kinds, namespace: "" };
        if let Err(error) = objects.patch(&id.name, true, &json!({"status": status})).await {
            tracing::warn!(name = %id.name, %error, "cannot write a JobKind's status; retrying");
        }
    }
}
