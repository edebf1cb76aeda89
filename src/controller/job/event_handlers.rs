//! From the informers to the controller. Objects are summarized first, so that the channel never holds whole ones for long.

use std::sync::Arc;

use foldhash::HashSet;
use kube::core::ApiResource;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::watch::Receiver;

use super::JobInput;
use super::executor::ObjectEvent;
use super::job_kinds::{self, CurrentIntegrations};
use crate::api::job::JobView;
use crate::api::job_kind::{JobKind, JobKindStatus};
use crate::api::kueue::{Conditions, RbacRule, Workload, condition, framework, new_condition, reason};
use crate::api::pod::PodView;
use crate::controller::object_change::ObjectChange;
use crate::controller::run::{self, InputSender};
use crate::controller::{CurrentRole, Manager};
use crate::jobs::pod::GatedPod;
use crate::jobs::serving::ServingKind;
use crate::jobs::workload::JobWorkload;
use crate::jobs::{Integration, IntegrationRegistry, IntegrationType, batch_job, is_queued};
use crate::k8s::ApiClient;
use crate::k8s::informer::dynamic::{Availability, DynamicInformers, WatchedKind};
use crate::k8s::informer::{SyncState, WatchEvent};
use crate::model::ObjectId;

type Inputs = InputSender<JobInput>;
type ActiveKinds = Family<[(&'static str, String); 1], Gauge>;

/// Returns the integrations, which are complete once the informers have synced.
pub(super) fn subscribe(manager: &mut Manager, inputs: &Inputs) -> Receiver<CurrentIntegrations> {
    batch_jobs(manager, inputs.clone());
    pods(manager, inputs.clone());
    workloads(manager, inputs.clone());
    let current = job_kinds::subscribe(manager);
    let active = ActiveKinds::default();
    let help = "Whether berth watches a kind that it is to queue: 0 while its CRD or a right is missing";
    manager.metrics.register("berth_job_kind_active", help, active.clone());
    let synced = manager.informers.sync_state();
    manager.spawn(other_kinds(
        manager.api.clone(),
        current.clone(),
        synced,
        manager.role.clone(),
        inputs.clone(),
        active,
    ));
    current
}

fn workloads(manager: &mut Manager, inputs: Inputs) {
    manager.informers.add_handler(move |event: WatchEvent<Workload>| {
        inputs.send(JobInput::Object(match event {
            WatchEvent::Applied(workload) => ObjectEvent::Workload(Box::new(JobWorkload::of(workload))),
            WatchEvent::Deleted(id) => ObjectEvent::WorkloadDeleted(id),
            WatchEvent::Unreadable(_) | WatchEvent::Synced => return,
        }));
    });
}

fn batch_jobs(manager: &mut Manager, inputs: Inputs) {
    let (events, config) = (manager.events.clone(), manager.config.clone());
    let mut synced = false;
    manager.informers.add_handler(move |event: WatchEvent<JobView>| {
        let send = |event| inputs.send(JobInput::Object(event));
        let (metadata, summary) = match &event {
            // Nearly all jobs of the first list have their Workload already.
            WatchEvent::Applied(view) => (&view.metadata, batch_job::summarize(view, synced && view.spec.suspend)),
            WatchEvent::Unreadable(bad) => (&bad.metadata, Err(bad.error.clone())),
            WatchEvent::Deleted(id) => return send(ObjectEvent::JobDeleted(framework::JOB.key(), id.clone())),
            WatchEvent::Synced => return synced = true,
        };
        match summary {
            Ok(job) => send(ObjectEvent::Job(framework::JOB.key(), Box::new(job))),
            Err(error) if is_queued(metadata, &config) => {
                let message = format!("berth cannot read the job, so it is left as it is: {error}");
                events.warning::<JobView>(&ObjectId::of(metadata), "ErrWorkloadCompose", message);
            }
            Err(_) => {}
        }
    });
}

/// Even where pods are not queued, since some may still carry a scheduling gate or a finalizer from when they were.
fn pods(manager: &mut Manager, inputs: Inputs) {
    let mut relevant = HashSet::default();
    manager.informers.add_handler(move |event: WatchEvent<PodView>| {
        let Some(ObjectChange { id, object, .. }) = ObjectChange::readable(event) else { return };
        if let Some(view) = object.filter(|view| GatedPod::is_relevant(view)) {
            relevant.insert(id.uid);
            inputs.send(JobInput::Object(ObjectEvent::Pod(Box::new(GatedPod::of(&view)))));
        } else if relevant.remove(&id.uid) {
            inputs.send(JobInput::Object(ObjectEvent::PodDeleted(id)));
        }
    });
}

async fn other_kinds(
    client: ApiClient,
    mut current: Receiver<CurrentIntegrations>,
    shared: SyncState,
    role: CurrentRole,
    inputs: Inputs,
    active: ActiveKinds,
) {
    while !shared.is_synced() {
        tokio::time::sleep(run::SYNC_POLL).await;
    }
    let mut informers = DynamicInformers::new(client.kube().clone());
    let mut watched = Arc::new(IntegrationRegistry::default());
    loop {
        let CurrentIntegrations { integrations, job_kinds } = current.borrow_and_update().clone();
        let changed = job_kinds::differences(&watched, &integrations);
        for key in &changed {
            informers.set(key.clone(), integrations.get(key).and_then(|kind| watched_kind(kind, &inputs)));
            active.remove(&[("kind", key.to_string())]);
        }
        if !changed.is_empty() {
            watched = integrations.clone();
            inputs.send(JobInput::Integrations(integrations));
        }
        for (kind, state) in informers.refresh().await {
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
        for (object, kind) in job_kinds.values().filter(|_| !role.is_standby()) {
            if let Some(state) = kind.as_ref().map(|kind| informers.state(&kind.key)).transpose() {
                write_job_kind_status(&client, object, state).await;
            }
        }
        job_kinds::wait_for_change(&mut current).await;
    }
}

fn watched_kind(kind: &Arc<Integration>, inputs: &Inputs) -> Option<WatchedKind> {
    let ApiResource { group, plural, .. } = &kind.resource;
    let rights = match kind.integration_type {
        // The first two have shared informers, and a Deployment matters only through its pods.
        IntegrationType::Job | IntegrationType::Pod | IntegrationType::Serving(ServingKind::Deployment) => return None,
        IntegrationType::Serving(_) => vec![RbacRule::to_read(group, plural)],
        IntegrationType::Custom(_) => RbacRule::to_queue(group, plural).into(),
    };
    let (resource, kind, inputs) = (kind.resource.clone(), kind.clone(), inputs.clone());
    let deliver = move |event: WatchEvent<Box<RawValue>>| {
        let event = match event {
            WatchEvent::Applied(json) => match serde_json::from_str::<Value>(json.get()) {
                Ok(object) => ObjectEvent::of(&kind, &object, None),
                Err(error) => return tracing::warn!(kind = %kind.key, %error, "cannot read a stored object"),
            },
            WatchEvent::Deleted(id) => ObjectEvent::JobDeleted(kind.key.clone(), id),
            WatchEvent::Unreadable(_) | WatchEvent::Synced => return,
        };
        inputs.send(JobInput::Object(event));
    };
    Some(WatchedKind { resource, rights, is_optional: false, deliver: Arc::new(deliver) })
}

async fn write_job_kind_status(client: &ApiClient, object: &JobKind, state: Result<&Availability, &String>) {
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
    let mut active = new_condition(condition::ACTIVE, why == reason::READY, why, &message, run::now());
    active.observed_generation = object.metadata.generation;
    status.conditions.set(active);
    if status != before {
        let name = ObjectId::of(&object.metadata).name;
        if let Err(error) = client.of::<JobKind>("").patch_status(&name, &json!({"status": status})).await {
            tracing::warn!(%name, %error, "cannot write a JobKind's status; retrying");
        }
    }
}
