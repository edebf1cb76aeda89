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

use super::Input;
use super::executor::Sighting;
use super::follower::{Availability, Follower, Wanted};
use super::job_kinds::{self, Known};
use crate::api::job::JobView;
use crate::api::job_kind::{JobKind, JobKindStatus};
use crate::api::kueue::{Conditions, Right, Workload, condition, framework, new_condition, reason};
use crate::api::pod::PodView;
use crate::controller::Startup;
use crate::controller::requests::Objects;
use crate::controller::watch::{Change, SyncState};
use crate::kinds::claim::Claim;
use crate::kinds::pod::Member;
use crate::kinds::serving::Serving;
use crate::kinds::{Form, Kind, Kinds, batch_job, is_queued};
use crate::model::ObjectId;

type Inputs = UnboundedSender<Input>;
type ActiveKinds = Family<[(&'static str, String); 1], Gauge>;

/// Returns the kinds, which are complete once the watches are synced.
pub(super) fn subscribe(startup: &mut Startup, inputs: &Inputs) -> Receiver<Known> {
    batch_jobs(startup, inputs.clone());
    pods(startup, inputs.clone());
    let sender = inputs.clone();
    startup.watches.subscribe(move |change: Change<Workload>| {
        let sighting = match change {
            Change::Applied(workload) => Sighting::Claim(Box::new(Claim::of(workload))),
            Change::Deleted(id) => Sighting::ClaimGone(id),
            Change::Unreadable(_) | Change::Synced => return,
        };
        _ = sender.send(Input::Seen(sighting));
    });
    let (known, active) = (job_kinds::subscribe(startup), ActiveKinds::default());
    let help = "Whether berth watches a kind that it is to queue: 0 while its CRD or a right is missing";
    startup.metrics.register("berth_job_kind_active", help, active.clone());
    let synced = startup.watches.sync_state();
    startup.spawn(other_kinds(startup.client.clone(), known.clone(), synced, inputs.clone(), active));
    known
}

fn batch_jobs(startup: &mut Startup, inputs: Inputs) {
    let (events, config, mut synced) = (startup.events.clone(), startup.config.clone(), false);
    startup.watches.subscribe(move |change: Change<JobView>| {
        let seen = |sighting| _ = inputs.send(Input::Seen(sighting));
        let (metadata, summary) = match &change {
            // Nearly all jobs of the first list have their Workload already.
            Change::Applied(view) => (&view.metadata, batch_job::summarize(view, synced && view.spec.suspend)),
            Change::Unreadable(bad) => (&bad.metadata, Err(bad.error.clone())),
            Change::Deleted(id) => return seen(Sighting::JobGone(framework::JOB.key(), id.clone())),
            Change::Synced => return synced = true,
        };
        match summary {
            Ok(job) => seen(Sighting::Job(framework::JOB.key(), Box::new(job))),
            Err(error) if is_queued(metadata, &config) => {
                let message = format!("berth cannot read the job, so it is left as it is: {error}");
                events.warning::<JobView>(&ObjectId::of(metadata), "ErrWorkloadCompose", message);
            }
            Err(_) => {}
        }
    });
}

/// Even where pods are not queued, since some may still carry a gate or a finalizer from when they were.
fn pods(startup: &mut Startup, inputs: Inputs) {
    let mut ours = HashSet::default();
    startup.watches.subscribe(move |change: Change<PodView>| {
        let gone = match change {
            Change::Applied(view) if Member::concerns_us(&view) => {
                let member = Box::new(Member::of(&view));
                ours.insert(member.job.id.uid.clone());
                return drop(inputs.send(Input::Seen(Sighting::Pod(member))));
            }
            Change::Applied(view) => ObjectId::of(&view.metadata),
            Change::Deleted(id) => id,
            Change::Unreadable(_) | Change::Synced => return,
        };
        if ours.remove(&gone.uid) {
            _ = inputs.send(Input::Seen(Sighting::PodGone(gone)));
        }
    });
}

async fn other_kinds(
    client: Client,
    mut known: Receiver<Known>,
    watches: SyncState,
    inputs: Inputs,
    active: ActiveKinds,
) {
    super::until_synced(&watches).await;
    let (mut follower, mut followed) = (Follower::new(client.clone()), Arc::new(Kinds::default()));
    loop {
        let Known { kinds, job_kinds } = known.borrow_and_update().clone();
        let changed = job_kinds::differences(&followed, &kinds);
        for key in &changed {
            follower.set(key.clone(), kinds.get(key).and_then(|kind| wanted(kind, &inputs)));
            active.remove(&[("kind", key.to_string())]);
        }
        if !changed.is_empty() {
            followed = kinds.clone();
            _ = inputs.send(Input::Kinds(kinds));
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

fn wanted(kind: &Arc<Kind>, inputs: &Inputs) -> Option<Wanted> {
    let ApiResource { group, plural, .. } = &kind.resource;
    let rights = match kind.form {
        // The first two have shared watches, and a Deployment matters only through its pods.
        Form::Job | Form::Pod | Form::Serving(Serving::Deployment) => return None,
        Form::Serving(_) => vec![Right::to_read(group, plural)],
        Form::Custom(_) => Right::to_queue(group, plural).into(),
    };
    let (resource, kind, inputs) = (kind.resource.clone(), kind.clone(), inputs.clone());
    let deliver = move |change: Change<Box<RawValue>>| {
        let sighting = match change {
            Change::Applied(json) => match serde_json::from_str::<Value>(json.get()) {
                Ok(object) => Sighting::of(&kind, &object, None),
                Err(error) => return tracing::warn!(kind = %kind.key, %error, "cannot read a stored object"),
            },
            Change::Deleted(id) => Sighting::JobGone(kind.key.clone(), id),
            Change::Unreadable(_) | Change::Synced => return,
        };
        _ = inputs.send(Input::Seen(sighting));
    };
    Some(Wanted { resource, rights, deliver: Arc::new(deliver) })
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
        let objects = Objects { client, kind: &job_kinds, namespace: "" };
        if let Err(error) = objects.patch(&id.name, true, &json!({"status": status})).await {
            tracing::warn!(name = %id.name, %error, "cannot write a JobKind's status; retrying");
        }
    }
}
