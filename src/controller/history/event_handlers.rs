//! From the informers to the history controller, and the Events that tell how a deleted Job ended.

use std::time::Duration;

use foldhash::HashSet;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Namespace};
use kube::api::ListParams;
use serde_json::Value;

use super::HistoryInput;
use crate::api::job::JobView;
use crate::api::json::text;
use crate::api::kueue::{ClusterQueue, LocalQueue, Workload};
use crate::api::pod::PodView;
use crate::controller::Manager;
use crate::controller::object_change::ObjectChange;
use crate::controller::run::InputSender;
use crate::history::{ChargedPod, End, Observation, Outcome, Second, second_of};
use crate::k8s::ApiClient;
use crate::k8s::informer::{WatchEvent, Watchable};
use crate::model::slice::named_by_pod;
use crate::model::{Name, NamespacedName};

/// Finalizers wait for this.
const EVENTS_TIMEOUT: Duration = Duration::from_secs(3);
/// The reasons with which Kubernetes' Job controller fails a Job.
const FAILURES: [&str; 5] =
    ["BackoffLimitExceeded", "DeadlineExceeded", "PodFailurePolicy", "MaxFailedIndexesExceeded", "FailedIndexes"];

type Inputs = InputSender<HistoryInput>;

pub(super) fn subscribe(manager: &mut Manager, inputs: &Inputs) {
    let informers = &mut manager.informers;
    informers.add_handler(forward(inputs, |change: ObjectChange<Workload>| match change.object {
        Some(workload) => Observation::of(&workload).map(|seen| HistoryInput::Workload(Box::new(seen))),
        None => Some(HistoryInput::WorkloadDeleted(change.id)),
    }));
    informers.add_handler(forward(inputs, |change: ObjectChange<ClusterQueue>| {
        change.object.map(HistoryInput::ClusterQueue)
    }));
    informers.add_handler(forward(inputs, |change: ObjectChange<LocalQueue>| {
        let queue = change.object.map(|local| Name::new(&local.spec.cluster_queue));
        Some(HistoryInput::LocalQueue((&change.id).into(), queue))
    }));
    informers.add_handler(forward(inputs, |change: ObjectChange<Namespace>| {
        change.object.is_none().then_some(HistoryInput::NamespaceDeleted(change.id.name))
    }));
    informers.add_handler(forward(inputs, |change: ObjectChange<PodView>| {
        let pod = change.object?;
        let node = pod.spec.node_name.clone().filter(|name| !name.is_empty())?;
        let workload = NamespacedName { namespace: change.id.namespace, name: named_by_pod(&pod.metadata)?.into() };
        Some(HistoryInput::Node(workload, node))
    }));
    informers.add_handler(charged_pods(inputs.clone()));
    let (inputs, mut first_list) = (inputs.clone(), Some(HashSet::default()));
    informers.add_handler(move |event: WatchEvent<JobView>| match event {
        WatchEvent::Applied(job) => {
            job_end(&job, first_list.is_some()).into_iter().for_each(|end| inputs.send(end));
            if let Some(uids) = &mut first_list {
                uids.extend(job.metadata.uid.as_deref().map(Name::new));
            }
        }
        WatchEvent::Synced => inputs.send(HistoryInput::JobsListed(first_list.take().unwrap_or_default())),
        WatchEvent::Deleted(_) | WatchEvent::Unreadable(_) => {}
    });
}

/// Passes each pod on once when it is charged, and once when it has ended.
fn charged_pods(inputs: Inputs) -> impl FnMut(WatchEvent<PodView>) + Send {
    let mut charged = HashSet::default();
    move |event| {
        let Some(ObjectChange { id, object, .. }) = ObjectChange::readable(event) else { return };
        let outcome = match object {
            Some(pod) if !pod.is_terminal() => {
                if !charged.contains(&id.uid)
                    && let Some(pod) = ChargedPod::of(&pod)
                {
                    charged.insert(id.uid);
                    inputs.send(HistoryInput::PodCharged(Box::new(pod)));
                }
                return;
            }
            Some(pod) if pod.metadata.deletion_timestamp.is_none() => {
                if pod.status.phase.as_deref() == Some("Succeeded") { Outcome::Succeeded } else { Outcome::Failed }
            }
            _ => Outcome::Deleted,
        };
        if charged.remove(&id.uid) {
            inputs.send(HistoryInput::PodEnded(id, outcome));
        }
    }
}

fn forward<T: Watchable, F>(inputs: &Inputs, input: F) -> impl FnMut(WatchEvent<T>) + Send + use<T, F>
where
    F: Fn(ObjectChange<T>) -> Option<HistoryInput> + Send + 'static,
{
    let inputs = inputs.clone();
    move |event| ObjectChange::readable(event).and_then(&input).into_iter().for_each(|input| inputs.send(input))
}

/// Only a Job that ended while berth was down needs its own time: the outage is not its usage.
fn job_end(job: &JobView, with_time: bool) -> Option<HistoryInput> {
    let end = job.end()?;
    let outcome = if end.kind == "Complete" { Outcome::Succeeded } else { Outcome::Failed };
    let time = end.last_transition_time.as_ref().or(job.status.completion_time.as_ref()).filter(|_| with_time);
    let at = time.map_or(Second::MAX, |time| second_of(time.0));
    Some(HistoryInput::JobEnded(job.metadata.uid.as_deref()?.into(), End::new(at, outcome, &end.message)))
}

/// By the UID of the Job. Events last an hour by default, and the right to list them may be missing.
pub(super) async fn job_ends_from_events(client: &ApiClient, since: Second) -> Vec<(Name, End)> {
    let end_of = |event: Value| {
        let outcome = match text(&event["reason"]) {
            "Completed" => Outcome::Succeeded,
            reason => FAILURES.contains(&reason).then_some(Outcome::Failed)?,
        };
        // The API server sets this time, so an Event cannot be dated back.
        let at = second_of(text(&event["metadata"]["creationTimestamp"]).parse::<Timestamp>().ok()?);
        let uid = Name::new(text(&event["involvedObject"]["uid"]));
        (at >= since).then(|| (uid, End::new(at, outcome, text(&event["message"]))))
    };
    let events = client.of::<Event>("");
    let list =
        |only: &str| events.list(ListParams::default().fields(&format!("involvedObject.kind=Job,{only}")), end_of);
    let both = futures::future::try_join(list("reason=Completed"), list("type=Warning"));
    let error = match tokio::time::timeout(EVENTS_TIMEOUT, both).await {
        Ok(Ok((completed, failed))) => return completed.into_iter().chain(failed).collect(),
        Ok(Err(error)) => error.to_string(),
        Err(error) => error.to_string(),
    };
    tracing::warn!(error, "cannot list Events, so Jobs that went while berth was down are recorded as Deleted");
    Vec::new()
}
