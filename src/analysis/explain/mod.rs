//! One job's way through queue, flavor, quota, topology, admission checks and nodes.

mod allowed_classes;
mod cron_job;
mod eviction;
mod explanation;
mod gone;
mod moves;
mod nodes;
pub(super) mod pod_reasons;
mod priority_class;
pub(super) mod published;
mod release_delay;
mod rollout;
mod search;
mod stages;
mod suggestion;
mod time_limit;
mod trial_base;
mod trials;
mod untried;
mod what_if;

use std::cmp::Reverse;

use serde_json::Value;

pub use self::cron_job::{explain_cron_job, latest_job};
pub use self::eviction::Eviction;
pub use self::explanation::{ExplainStage, Explanation, HistoryEntry, JobState, QueuePosition, StageStatus};
pub use self::gone::{explain_gone, format_seconds};
pub use self::rollout::deployment_of;
pub use self::suggestion::Suggestion;
pub use self::time_limit::TimeLimit;
pub use self::what_if::{Suggestions, WhatIf};
use super::jobs::{SubmitResult, submissions};
use super::{ClusterSnapshot, JobStatus, ManifestKey, RawManifest, ResourceKind, WorkloadPhase, WorkloadSummary};
use crate::api::job;
use crate::api::json::items;
use crate::api::kueue::{Conditions, Workload, condition, label};
use crate::jobs::metadata_of;
use crate::model::reason::QueueReason;
use crate::model::{Name, NamespacedName, ObjectId, Resolvability};
use crate::queueing::StartForecast;

#[derive(Clone)]
pub(super) struct PendingReason {
    pub code: &'static str,
    pub resolvability: Resolvability,
    pub message: String,
}

impl From<QueueReason> for PendingReason {
    fn from(reason: QueueReason) -> Self {
        Self { code: reason.code(), resolvability: reason.resolvability(), message: reason.to_string() }
    }
}

fn published_reason(workload: &Workload) -> Option<PendingReason> {
    let reserved = workload.status.conditions.of_type(condition::QUOTA_RESERVED).filter(|it| it.status != "True")?;
    let (code, resolvability) = published::recognise(&reserved.message).unwrap_or(("Pending", Resolvability::NotNow));
    Some(PendingReason { code, resolvability, message: reserved.message.clone() })
}

/// Why a Workload is not admitted: worked out where enough is known, and else as the server has published it.
fn pending_reason(snapshot: &ClusterSnapshot, key: &NamespacedName) -> Option<PendingReason> {
    use QueueReason::{AwaitingChecks, Deactivated, Gated, LocalQueueMissing, LocalQueueStopped, NoQueueName};
    let (store, permissions) = (snapshot.store(), snapshot.permissions());
    if store.workloads().get(key)?.phase >= WorkloadPhase::Admitted {
        return None;
    }
    let is_certain = |reason: &QueueReason| match reason {
        LocalQueueMissing { .. } | LocalQueueStopped { .. } => {
            permissions.has(ResourceKind::LocalQueue, &key.namespace)
        }
        Deactivated | QueueReason::Held | Gated { .. } | NoQueueName | AwaitingChecks { .. } => true,
        _ => snapshot.is_complete(),
    };
    match snapshot.queueing().why(key, snapshot.now()) {
        Some(shortage @ (QueueReason::Shortage { .. } | QueueReason::NoRoom { .. })) if is_certain(&shortage) => {
            // Only a search for victims shows these, and the server has made one.
            let published = store.workload(key).as_ref().and_then(published_reason);
            // Nor does anything but the server know what the pods needed before they were evicted, or see every volume.
            let has_quota = matches!(&shortage, QueueReason::Shortage { gaps, .. } if gaps.is_empty());
            if has_quota && published.as_ref().is_some_and(|it| it.code == "NoRoom") && may_hide_needs(snapshot, key) {
                return published;
            }
            let published =
                published.filter(|it| ["AwaitingVictims", "AwaitingMinRunTime", "PreemptionGated"].contains(&it.code));
            published.or(Some(shortage.into()))
        }
        Some(reason) if is_certain(&reason) => Some(reason.into()),
        uncertain => {
            let guess = uncertain.filter(|_| permissions.has_quota()).map(PendingReason::from);
            published_reason(&store.workload(key)?).or(guess).or_else(|| {
                let message = "berth has not said yet why it waits. If this lasts, check that berth runs.".into();
                Some(PendingReason { code: "Pending", resolvability: Resolvability::NotNow, message })
            })
        }
    }
}

/// Why a job does not run, be it admitted or not. See [`pod_reasons::of_job`] for `tries_nodes`.
pub(super) fn job_reason(
    snapshot: &ClusterSnapshot,
    key: &NamespacedName,
    status: JobStatus,
    tries_nodes: bool,
) -> Option<PendingReason> {
    match status {
        JobStatus::NotRunning => Some(pod_reasons::of_job(snapshot, key, tries_nodes).reason),
        _ if !status.waits() => None,
        _ => whole_reason(snapshot, &snapshot.store().workload(key).unwrap_or_default(), pending_reason(snapshot, key)),
    }
}

/// The queue's reason, between what stopped the job and what awaits it on the nodes.
fn whole_reason(
    snapshot: &ClusterSnapshot,
    workload: &Workload,
    of_queue: Option<PendingReason>,
) -> Option<PendingReason> {
    let eviction = Eviction::of(snapshot.store(), workload);
    let reason = match of_queue {
        Some(reason) => pod_reasons::with_node_outlook(snapshot, workload, reason),
        None if WorkloadPhase::of(workload) == WorkloadPhase::Stopping => {
            let message = "It is stopping, and holds its quota until its pods are gone.".into();
            PendingReason { code: "Evicted", resolvability: Resolvability::NotNow, message }
        }
        None => return None,
    };
    let message = match snapshot.store().describe_growth(&NamespacedName::from(&ObjectId::of(&workload.metadata))) {
        Some(growth) => format!("{growth} {}", reason.message),
        None => eviction.map_or(reason.message.clone(), |it| it.before(&reason.message)),
    };
    Some(PendingReason { message, ..reason })
}

fn may_hide_needs(snapshot: &ClusterSnapshot, key: &NamespacedName) -> bool {
    let permissions = snapshot.permissions();
    !permissions.has_all(&[ResourceKind::PersistentVolume])
        || !permissions.has(ResourceKind::PersistentVolumeClaim, &key.namespace)
        || snapshot.store().workload(key).is_some_and(|it| it.status.conditions.is_true(condition::EVICTED))
}

/// `pod` is the one that the user named, if any.
pub fn explain(snapshot: &ClusterSnapshot, key: &NamespacedName, pod: Option<&NamespacedName>) -> Option<Explanation> {
    let summary = snapshot.store().workloads().get(key)?;
    let workload = snapshot.store().workload(key).unwrap_or_default();
    let reason = pending_reason(snapshot, key);
    let mut explanation = Explanation {
        namespace: key.namespace.clone(),
        job: summary.title(key),
        workload: Some(key.name.clone()),
        local_queue: Some(summary.local_queue.clone()).filter(|name| !name.is_empty()),
        cluster_queue: snapshot.queue_of(key),
        status: Some(JobStatus::of(snapshot, key, summary)),
        eviction: Eviction::of(snapshot.store(), &workload),
        history: condition_history(&workload),
        user: job::submitter(&workload.metadata).map(Name::new),
        ..Explanation::default()
    };
    if let Some(finished) = workload.status.conditions.find_true(condition::FINISHED) {
        let how = match explanation.status {
            Some(JobStatus::Succeeded) => "succeeded".into(),
            Some(JobStatus::Failed) if finished.reason == "Failed" => "failed".into(),
            _ => format!("finished, with the reason {}", finished.reason),
        };
        explanation.conclude(JobState::Finished, None, format!("It has {how}. {}", finished.message).trim_end());
        return Some(explanation);
    }
    match whole_reason(snapshot, &workload, reason.clone()) {
        Some(reason) => explanation.conclude_with(&reason),
        None => explanation.conclude(JobState::Running, None, "It runs."),
    }
    explanation.time_limit = TimeLimit::of(snapshot, key, &workload);
    explanation.notes.extend(explanation.time_limit.as_ref().and_then(TimeLimit::note));
    explanation.scope = release_delay::Scope::of(snapshot, &key.namespace, summary);
    explanation.note_release(snapshot.now());
    if summary.phase == WorkloadPhase::Waiting {
        explanation.place = queue_position(snapshot, key, &explanation);
        if explanation.state != JobState::Never {
            explanation.set_start(snapshot.start_of(key, &mut StartForecast::default()), snapshot.now());
            explanation.asks_for_start = !snapshot.knows_starts() || !explanation.start.is_unknown();
        }
    }
    stages::explain_stages(snapshot, &mut explanation, key, &workload, reason.as_ref());
    nodes::explain_nodes(snapshot, &mut explanation, Some(key), pod);
    if !snapshot.is_complete() && reason.is_some() {
        explanation.remedies.extend(untried::suggestion(snapshot.store(), key, &workload, &explanation));
    }
    if explanation.state != JobState::Running {
        explanation.unseen = unseen(snapshot);
    }
    Some(explanation)
}

/// What the user may not read, unless it makes no difference.
fn unseen(snapshot: &ClusterSnapshot) -> Vec<String> {
    let permissions = snapshot.permissions();
    if snapshot.is_complete() && permissions.has_nodes() { Vec::new() } else { permissions.gaps() }
}

fn condition_history(workload: &Workload) -> Vec<HistoryEntry> {
    let entry = |at, reason: &str, message| HistoryEntry {
        at,
        about: String::new(),
        reason: reason.into(),
        message,
        is_warning: false,
    };
    let created = workload.metadata.creation_timestamp.as_ref();
    let mut history = Vec::from_iter(created.map(|time| entry(time.0, "Created", String::new())));
    for it in
        workload.status.conditions.iter().filter(|it| it.status == "True" || it.type_ == condition::QUOTA_RESERVED)
    {
        let reason = if it.status == "True" { &it.type_ } else { &it.reason };
        history.push(entry(it.last_transition_time.0, reason, it.message.clone()));
    }
    history.sort_by_key(|entry| entry.at);
    history
}

fn queue_position(snapshot: &ClusterSnapshot, key: &NamespacedName, about: &Explanation) -> Option<QueuePosition> {
    if snapshot.permissions().has_quota() {
        let queue = about.cluster_queue.as_ref()?;
        let pending = snapshot.pending_in(queue);
        let position = pending.iter().position(|other| other == key)? + 1;
        return Some(QueuePosition { position, of: Some(pending.len()), line: format!("ClusterQueue {queue}") });
    }
    let own = snapshot.store().workloads().get(key).filter(|_| about.state != JobState::Never)?;
    let rank = |key: &NamespacedName, it: &WorkloadSummary| (Reverse(it.priority), it.created, key.name.clone());
    let mut pending: Vec<_> = snapshot.store().workloads_in(&key.namespace).collect();
    pending.retain(|(_, other)| other.phase == WorkloadPhase::Waiting && other.local_queue == own.local_queue);
    let position = pending.iter().filter(|(other, summary)| rank(other, summary) <= rank(key, own)).count();
    Some(QueuePosition { position, of: Some(pending.len()), line: format!("LocalQueue {}", own.local_queue) })
}

/// For a job or a pod that has no Workload.
pub fn explain_without_workload(snapshot: &ClusterSnapshot, key: &ManifestKey, object: &Value) -> Explanation {
    use ResourceKind::Pod;
    let mut explanation = Explanation {
        namespace: key.namespace.clone(),
        job: format!("{}/{}", key.kind, key.name),
        local_queue: job::queue_name(&metadata_of(object)).map(Name::new),
        ..Explanation::default()
    };
    let is_pod = key.resource_kind() == Some(Pod);
    let is_gated = !items(&object["spec"]["schedulingGates"]).is_empty();
    if is_pod && !(is_gated && explanation.local_queue.is_some()) {
        explanation.state = JobState::Running;
        nodes::explain_nodes(snapshot, &mut explanation, None, Some(&key.namespaced_name()));
    } else if !snapshot.permissions().has(ResourceKind::Workload, &key.namespace) {
        let message = "You may not list Workloads here, so only its events can tell.";
        explanation.conclude(JobState::NotNow, Some("Unseen"), message);
    } else {
        let sees_classes = snapshot.permissions().has_priority_classes();
        let (state, message) = match submissions(snapshot, &[RawManifest::of(object)]).pop().map(|(_, result)| result) {
            Some(SubmitResult::Unqueued(why)) => (JobState::Unqueued, why),
            None if is_pod && let Some(class) = priority_class::unknown_class(snapshot, &key.namespace, object) => {
                class
            }
            None if explanation.local_queue.is_none() => {
                (JobState::Unqueued, format!("It runs outside any quota: it has no label {}.", label::QUEUE_NAME))
            }
            None => (JobState::Finished, "It needs no Workload: it has finished, or has no pods to run.".into()),
            Some(SubmitResult::Refused(problems)) => {
                (JobState::Never, format!("It cannot be queued: {}.", problems[0]))
            }
            Some(SubmitResult::Stuck(_))
                if let Some(class) = priority_class::unknown_class(snapshot, &key.namespace, object) =>
            {
                class
            }
            Some(SubmitResult::Stuck(why)) if !is_pod && sees_classes && key.kind != "TrainJob" => {
                (JobState::Never, format!("It cannot be queued: {why}."))
            }
            _ => (
                JobState::NotNow,
                "It has no Workload yet. If its events give no cause and this lasts, check that berth runs.".into(),
            ),
        };
        explanation.conclude(state, Some("NoWorkload"), message);
    }
    if explanation.state == JobState::NotNow {
        explanation.unseen = unseen(snapshot);
    }
    explanation
}
