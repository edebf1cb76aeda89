//! One job's way through queue, flavor, quota, topology, checks and nodes.

mod history;
mod lookup;
mod nodes;
pub(super) mod published;
mod stages;
mod suggestion;
mod untried;
mod what_if;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

#[cfg(test)]
pub(super) use self::suggestion::SuggestedChange;
pub use self::suggestion::Suggestion;
pub use self::what_if::Suggestions;
use super::overview::{QuotaRow, title};
use super::pods::NodeFit;
use super::{ClusterSnapshot, ManifestKey, ResourceKind, WorkloadPhase};
use crate::api::job;
use crate::api::kueue::{Conditions, Workload, condition, label};
use crate::jobs;
use crate::model::reason::QueueReason;
use crate::model::{Name, NamespacedName, Resolvability};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum JobState {
    Running,
    Finished,
    /// No queue manages it.
    Unqueued,
    #[default]
    NotNow,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum StageStatus {
    Passed,
    Waiting,
    Blocked,
    /// Its turn has not come, or it does not apply.
    Open,
}

#[derive(Debug, Serialize)]
pub struct ExplainStage {
    pub name: &'static str,
    pub mark: StageStatus,
    pub text: String,
    pub details: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct QueuePosition {
    /// From 1.
    pub position: usize,
    pub of: Option<usize>,
    /// As `ClusterQueue research`.
    pub line: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct HistoryEntry {
    pub at: Timestamp,
    /// The kind of object that an event is about; empty for a condition.
    pub about: String,
    pub reason: String,
    pub message: String,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub namespace: Name,
    /// As `Job/train`.
    pub job: String,
    pub workload: Option<Name>,
    /// Of an object that has several. The story is of one that waits, if any does.
    pub other_workloads: Vec<Name>,
    pub local_queue: Option<Name>,
    pub cluster_queue: Option<Name>,
    pub state: JobState,
    /// A CamelCase word.
    pub reason: Option<&'static str>,
    pub message: String,
    pub place: Option<QueuePosition>,
    pub stages: Vec<ExplainStage>,
    /// Its ClusterQueue's, for the resources that it needs.
    pub quotas: Vec<QuotaRow>,
    /// The nodes that come nearest to taking one of its pods.
    pub nodes: Vec<NodeFit>,
    pub remedies: Vec<Suggestion>,
    pub history: Vec<HistoryEntry>,
    /// What the user may not read, where it matters.
    pub unseen: Vec<String>,
    /// The pod whose events tell most.
    pub pod: Option<Name>,
}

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

fn published_answer(workload: &Workload) -> Option<PendingReason> {
    let message =
        &workload.status.conditions.of_type(condition::QUOTA_RESERVED).filter(|it| it.status != "True")?.message;
    let (code, resolvability) = published::recognise(message).unwrap_or(("Pending", Resolvability::NotNow));
    Some(PendingReason { code, resolvability, message: message.clone() })
}

impl ClusterSnapshot {
    /// Why a Workload is not admitted: worked out where enough is known, and else as the server has published it.
    pub(super) fn pending_reason(&self, key: &NamespacedName) -> Option<PendingReason> {
        let phase = self.workloads.get(key)?.phase;
        let own = self.queues.why(key, self.now).filter(|_| phase < WorkloadPhase::Admitted);
        let needs_no_sight = |reason: &QueueReason| match reason {
            QueueReason::LocalQueueMissing { .. } | QueueReason::LocalQueueStopped { .. } => {
                self.permissions.has(ResourceKind::LocalQueue, &key.namespace)
            }
            QueueReason::Deactivated
            | QueueReason::Gated { .. }
            | QueueReason::NoQueueName
            | QueueReason::AwaitingChecks { .. } => true,
            _ => false,
        };
        match own {
            Some(reason) if self.is_complete() || needs_no_sight(&reason) => {
                // Only a search for victims shows these, and the server has made one.
                let from_search = |it: &PendingReason| ["AwaitingVictims", "AwaitingMinRunTime"].contains(&it.code);
                let is_plain = matches!(reason, QueueReason::Shortage { .. });
                let told = is_plain.then(|| published_answer(&self.workload(key)?)).flatten().filter(from_search);
                Some(told.unwrap_or(reason.into()))
            }
            _ if phase >= WorkloadPhase::Admitted => None,
            own => published_answer(&self.workload(key)?)
                .or(own.filter(|_| self.permissions.has_quota()).map(PendingReason::from))
                .or_else(|| {
                    let message = "berth has not said yet why it waits. If this lasts, check that berth runs.".into();
                    Some(PendingReason { code: "Pending", resolvability: Resolvability::NotNow, message })
                }),
        }
    }

    /// `pod` is the one that was asked about, if any.
    pub fn explain(&self, key: &NamespacedName, pod: Option<&NamespacedName>) -> Option<Explanation> {
        let summary = self.workloads.get(key)?;
        let (workload, answer) = (self.workload(key).unwrap_or_default(), self.pending_reason(key));
        let mut explanation = Explanation {
            namespace: key.namespace.clone(),
            job: title(key, summary),
            workload: Some(key.name.clone()),
            local_queue: Some(summary.local_queue.clone()).filter(|name| !name.is_empty()),
            cluster_queue: self.queue_of(key),
            history: history::history(&workload),
            ..Explanation::default()
        };
        let said = |kind| {
            workload
                .status
                .conditions
                .holding(kind)
                .map(|it| format!("{}: {}", it.reason, it.message))
                .unwrap_or_default()
        };
        (explanation.state, explanation.reason, explanation.message) = match (&answer, summary.phase) {
            (Some(it), _) => (JobState::of(it.resolvability), Some(it.code), it.message.clone()),
            (_, WorkloadPhase::Finished) => (
                JobState::Finished,
                None,
                format!("It has finished. {}", said(condition::FINISHED).trim_end_matches([':', ' '])),
            ),
            (_, WorkloadPhase::Stopping) => (
                JobState::NotNow,
                Some("Evicted"),
                format!("It was evicted, and is stopping. {}.", said(condition::EVICTED)),
            ),
            _ => (JobState::Running, None, "It is admitted.".into()),
        };
        if summary.phase == WorkloadPhase::Finished {
            return Some(explanation);
        }
        explanation.place = self.place(key, &explanation).filter(|_| summary.phase == WorkloadPhase::Waiting);
        self.explain_stages(&mut explanation, key, &workload, answer.as_ref());
        self.explain_nodes(&mut explanation, Some(key), pod);
        if !self.is_complete() && answer.is_some() {
            explanation.remedies.extend(untried::suggestion(self, key, &workload, &explanation));
        }
        if explanation.state != JobState::Running && !(self.is_complete() && self.permissions.has_nodes()) {
            explanation.unseen = self.permissions.gaps();
        }
        Some(explanation)
    }

    fn place(&self, key: &NamespacedName, explanation: &Explanation) -> Option<QueuePosition> {
        if self.permissions.has_quota() {
            let queue = explanation.cluster_queue.as_ref()?;
            let line = self.pending_in(queue);
            let position = line.iter().position(|other| other == key)? + 1;
            return Some(QueuePosition { position, of: Some(line.len()), line: format!("ClusterQueue {queue}") });
        }
        let own = self.workloads.get(key).filter(|_| explanation.state != JobState::Never)?;
        let rank = |key: &NamespacedName, it: &super::WorkloadSummary| {
            (std::cmp::Reverse(it.priority), it.created, key.name.clone())
        };
        let line = || {
            self.workloads_in(&key.namespace)
                .filter(|(_, it)| it.phase == WorkloadPhase::Waiting && it.local_queue == own.local_queue)
        };
        let position = line().filter(|(other, it)| rank(other, it) <= rank(key, own)).count();
        Some(QueuePosition { position, of: Some(line().count()), line: format!("LocalQueue {}", own.local_queue) })
    }

    /// For a job or a pod that has no Workload.
    pub fn explain_without_workload(&self, key: &ManifestKey, object: &Value) -> Explanation {
        let (metadata, job) = (jobs::metadata_of(object), format!("{}/{}", key.kind, key.name));
        let mut explanation = Explanation { namespace: key.namespace.clone(), job, ..Explanation::default() };
        let is_pod = key.resource_kind() == Some(ResourceKind::Pod);
        let is_gated = super::items_at(object, "/spec/schedulingGates").next().is_some();
        explanation.local_queue = job::queue_name(&metadata).map(Name::new);
        if is_pod && !(is_gated && explanation.local_queue.is_some()) {
            explanation.state = JobState::Running;
            self.explain_nodes(&mut explanation, None, Some(&key.namespaced_name()));
        } else if !self.permissions.has(ResourceKind::Workload, &key.namespace) {
            (explanation.reason, explanation.message) =
                (Some("Unseen"), "You may not list Workloads here, so only its events can tell.".into());
        } else {
            let objects = [super::RawManifest::of(object)];
            let fate = super::jobs::submissions(self, &objects).pop().map(|(_, fate)| fate);
            (explanation.state, explanation.message) = match fate {
                Some(super::jobs::SubmitResult::Unqueued(why)) => (JobState::Unqueued, why),
                None if explanation.local_queue.is_none() => {
                    (JobState::Unqueued, format!("It runs outside any quota: it has no label {}.", label::QUEUE_NAME))
                }
                None => (JobState::Finished, "It needs no Workload: it has finished, or has no pods to run.".into()),
                Some(super::jobs::SubmitResult::Refused(problems)) => {
                    (JobState::Never, format!("It cannot be queued: {}.", problems[0]))
                }
                Some(super::jobs::SubmitResult::Stuck(why))
                    if !is_pod
                        && self
                            .permissions
                            .has_all(&[ResourceKind::WorkloadPriorityClass, ResourceKind::PriorityClass])
                        && key.kind != "TrainJob" =>
                {
                    (JobState::Never, format!("It cannot be queued: {why}."))
                }
                _ => (
                    JobState::NotNow,
                    "It has no Workload yet. If its events give no cause and this lasts, check that berth runs.".into(),
                ),
            };
            explanation.reason = Some("NoWorkload");
        }
        if explanation.state == JobState::NotNow && !(self.is_complete() && self.permissions.has_nodes()) {
            explanation.unseen = self.permissions.gaps();
        }
        explanation
    }
}

impl JobState {
    fn of(resolvability: Resolvability) -> Self {
        if resolvability == Resolvability::Never { Self::Never } else { Self::NotNow }
    }
}
