//! The output of `berth why`.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::pod_reasons::{POD_NOT_STARTED, PODS_MISSING, UNSCHEDULED};
use super::release_delay::Scope;
use super::{Eviction, PendingReason, Suggestion, Suggestions};
use crate::analysis::JobStatus;
use crate::analysis::overview::QuotaRow;
use crate::analysis::pods::NodeFit;
use crate::api::json::text;
use crate::api::kueue::condition;
use crate::history::JobRow;
use crate::model::start::StartTimes;
use crate::model::{Name, Resolvability};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum JobState {
    Running,
    Finished,
    /// No queue manages it.
    Unqueued,
    /// A CronJob between two of its Jobs.
    Idle,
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
    /// The queue, as `ClusterQueue research`.
    pub line: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct HistoryEntry {
    pub at: Timestamp,
    /// The kind of object that an event is about; empty for a condition.
    pub about: String,
    pub reason: String,
    pub message: String,
    #[serde(skip)]
    pub is_warning: bool,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub namespace: Name,
    /// As `Job/train`.
    pub job: String,
    pub workload: Option<Name>,
    /// The other Workloads of an object that has several. The explanation is of a pending one, if there is any.
    pub other_workloads: Vec<Name>,
    pub local_queue: Option<Name>,
    pub cluster_queue: Option<Name>,
    /// Who submitted it.
    pub user: Option<Name>,
    pub time_limit: Option<super::TimeLimit>,
    pub state: JobState,
    /// For a job that has a Workload.
    pub status: Option<JobStatus>,
    /// Until the job gets quota again.
    pub eviction: Option<Eviction>,
    /// A CamelCase word.
    pub reason: Option<&'static str>,
    pub message: String,
    /// What else bears on it, in sentences.
    pub notes: Vec<String>,
    /// A sentence, if an administrator's change is about to take it out of the queues.
    pub leaving_queues: Option<String>,
    pub leaves_queues_at: Option<Timestamp>,
    #[serde(skip)]
    pub(super) scope: Scope,
    pub place: Option<QueuePosition>,
    pub start: StartTimes,
    /// The same in sentences.
    pub start_message: Option<String>,
    /// Whether the server may know more of its start.
    #[serde(skip)]
    pub asks_for_start: bool,
    pub stages: Vec<ExplainStage>,
    /// The ClusterQueue's quotas for the resources that the job needs.
    pub quotas: Vec<QuotaRow>,
    /// The nodes that come nearest to taking one of its pods.
    pub nodes: Vec<NodeFit>,
    pub remedies: Vec<Suggestion>,
    pub history: Vec<HistoryEntry>,
    /// What the user may not read, where it matters.
    pub unseen: Vec<String>,
    /// For a job that is gone: what `berth history` says about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<Box<JobRow>>,
    /// The pod whose Events matter most.
    pub pod: Option<Name>,
}

impl Explanation {
    /// For a user who cannot see the nodes, berth's last Event on a pending pod is the best explanation there is.
    pub fn add_events(&mut self, events: &[Value], now: Timestamp) {
        let is_new = |entry: &HistoryEntry| self.history.iter().all(|known| known.message != entry.message);
        let entries: Vec<_> = events.iter().filter_map(history_entry).filter(is_new).collect();
        self.history.extend(entries);
        self.history.sort_by_key(|entry| entry.at.as_second());
        let is_no_node = |entry: &HistoryEntry| entry.message.starts_with("No node can take this pod");
        let better = self.history.iter().rfind(|entry| match self.reason {
            Some(UNSCHEDULED) => entry.about == "Pod" && is_no_node(entry),
            Some("NoWorkload" | "Unseen") => self.state == JobState::NotNow && entry.reason == "ErrWorkloadCompose",
            _ => false,
        });
        if let Some(entry) = better {
            if !is_no_node(entry) || entry.message.starts_with("No node can take this pod as it is") {
                self.state = JobState::Never;
            }
            self.message = entry.message.clone();
        }
        self.add_latest_warning();
        self.note_release(now);
    }

    pub fn set_start(&mut self, start: StartTimes, now: Timestamp) {
        self.start_message = start.describe(now);
        self.start = start;
    }

    pub(super) fn note_release(&mut self, now: Timestamp) {
        let (note, due) = self.scope.note(&self.history, now).unzip();
        (self.leaving_queues, self.leaves_queues_at) = (note, due.flatten());
    }

    /// Only events say why a controller makes no pods, or why a kubelet does not start one.
    fn add_latest_warning(&mut self) {
        let admitted = self.history.iter().rfind(|it| it.about.is_empty() && it.reason == condition::ADMITTED);
        let is_news = |it: &&HistoryEntry| it.is_warning && admitted.is_none_or(|admitted| it.at >= admitted.at);
        let warning = self.history.iter().filter(is_news).rfind(|entry| match self.reason {
            Some(PODS_MISSING) => entry.reason.starts_with("FailedCreate"),
            Some(POD_NOT_STARTED) => entry.about == "Pod" && entry.reason != "FailedScheduling",
            _ => false,
        });
        if let Some(HistoryEntry { about, reason, message, .. }) = warning {
            self.message += &format!(" The {about} has the event {reason}: {message}");
        }
    }

    pub fn add_suggestions(&mut self, suggestions: Suggestions) {
        self.remedies.extend(suggestions.remedies);
        self.notes.extend(suggestions.notes);
        if let Some(message) = suggestions.imminent.filter(|_| self.state != JobState::Never) {
            let message = self.eviction.as_ref().map_or(message.clone(), |eviction| eviction.before(&message));
            self.conclude(JobState::NotNow, Some("Imminent"), message);
        }
    }

    pub(super) fn conclude_with(&mut self, reason: &PendingReason) {
        let state = if reason.resolvability == Resolvability::Never { JobState::Never } else { JobState::NotNow };
        self.conclude(state, Some(reason.code), &reason.message);
    }

    pub(super) fn conclude(&mut self, state: JobState, reason: Option<&'static str>, message: impl Into<String>) {
        self.state = state;
        self.reason = reason;
        self.message = message.into();
    }
}

fn history_entry(event: &Value) -> Option<HistoryEntry> {
    let times = ["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"];
    Some(HistoryEntry {
        at: times.iter().find_map(|path| text(event.pointer(path)?).parse().ok())?,
        about: text(&event["involvedObject"]["kind"]).into(),
        reason: text(&event["reason"]).into(),
        message: text(&event["message"]).into(),
        is_warning: event["type"] == "Warning",
    })
}
