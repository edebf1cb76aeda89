//! One job's way through queue, flavor, quota, topology, checks and nodes.

mod change;
mod history;
mod lookup;
mod nodes;
pub(super) mod published;
mod stages;
mod trials;
mod untried;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

#[cfg(test)]
pub(super) use self::change::Change;
pub use self::change::Remedy;
pub use self::trials::Advice;
use super::overview::{Quota, title};
use super::pods::NodeFit;
use super::{Key, Phase, Picture, Sort};
use crate::api::job;
use crate::api::kueue::{Conditions, Workload, condition, label};
use crate::kinds;
use crate::model::reason::QueueReason;
use crate::model::{Name, Outlook};
use crate::queueing::LocalKey;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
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
pub enum Mark {
    Passed,
    Waiting,
    Blocked,
    /// Its turn has not come, or it does not apply.
    Open,
}

#[derive(Debug, Serialize)]
pub struct Stage {
    pub name: &'static str,
    pub mark: Mark,
    pub text: String,
    pub details: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Place {
    /// From 1.
    pub position: usize,
    pub of: Option<usize>,
    /// As `ClusterQueue research`.
    pub line: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Happening {
    pub at: Timestamp,
    /// The kind of object that an event is about; empty for a condition.
    pub about: String,
    pub reason: String,
    pub message: String,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Story {
    pub namespace: Name,
    /// As `Job/train`.
    pub job: String,
    pub workload: Option<Name>,
    /// Of an object that has several. The story is of one that waits, if any does.
    pub other_workloads: Vec<Name>,
    pub local_queue: Option<Name>,
    pub cluster_queue: Option<Name>,
    pub state: State,
    /// A CamelCase word.
    pub reason: Option<&'static str>,
    pub message: String,
    pub place: Option<Place>,
    pub stages: Vec<Stage>,
    /// Its ClusterQueue's, for the resources that it needs.
    pub quotas: Vec<Quota>,
    /// The nodes that come nearest to taking one of its pods.
    pub nodes: Vec<NodeFit>,
    pub remedies: Vec<Remedy>,
    pub history: Vec<Happening>,
    /// What the user may not read, where it matters.
    pub unseen: Vec<String>,
    /// The pod whose events tell most.
    pub pod: Option<Name>,
}

pub(super) struct Answer {
    pub code: &'static str,
    pub outlook: Outlook,
    pub message: String,
}

impl From<QueueReason> for Answer {
    fn from(reason: QueueReason) -> Self {
        Self { code: reason.code(), outlook: reason.outlook(), message: reason.to_string() }
    }
}

fn published_answer(workload: &Workload) -> Option<Answer> {
    let message =
        &workload.status.conditions.of_type(condition::QUOTA_RESERVED).filter(|it| it.status != "True")?.message;
    let (code, outlook) = published::recognise(message).unwrap_or(("Pending", Outlook::NotNow));
    Some(Answer { code, outlook, message: message.clone() })
}

impl Picture {
    /// Why a Workload is not admitted: worked out where enough is known, and else as the server has published it.
    pub(super) fn answer(&self, key: &LocalKey) -> Option<Answer> {
        let phase = self.workloads.get(key)?.phase;
        let own = self.queues.why(key, self.now).filter(|_| phase < Phase::Admitted);
        let needs_no_sight = |reason: &QueueReason| match reason {
            QueueReason::LocalQueueMissing { .. } | QueueReason::LocalQueueStopped { .. } => {
                self.sight.has(Sort::LocalQueue, &key.namespace)
            }
            QueueReason::Deactivated
            | QueueReason::Gated { .. }
            | QueueReason::NoQueueName
            | QueueReason::AwaitingChecks { .. } => true,
            _ => false,
        };
        match own {
            Some(reason) if self.is_whole() || needs_no_sight(&reason) => {
                // Only a search for victims shows these, and the server has made one.
                let from_search = |it: &Answer| ["AwaitingVictims", "AwaitingMinRunTime"].contains(&it.code);
                let is_plain = matches!(reason, QueueReason::Shortage { .. });
                let told = is_plain.then(|| published_answer(&self.workload(key)?)).flatten().filter(from_search);
                Some(told.unwrap_or(reason.into()))
            }
            _ if phase >= Phase::Admitted => None,
            own => published_answer(&self.workload(key)?)
                .or(own.filter(|_| self.sight.has_quota()).map(Answer::from))
                .or_else(|| {
                    let message = "berth has not said yet why it waits. If this lasts, check that berth runs.".into();
                    Some(Answer { code: "Pending", outlook: Outlook::NotNow, message })
                }),
        }
    }

    /// `pod` is the one that was asked about, if any.
    pub fn story(&self, key: &LocalKey, pod: Option<&LocalKey>) -> Option<Story> {
        let brief = self.workloads.get(key)?;
        let (workload, answer) = (self.workload(key).unwrap_or_default(), self.answer(key));
        let mut story = Story {
            namespace: key.namespace.clone(),
            job: title(key, brief),
            workload: Some(key.name.clone()),
            local_queue: Some(brief.local_queue.clone()).filter(|name| !name.is_empty()),
            cluster_queue: self.queue_of(key),
            history: history::history(&workload),
            ..Story::default()
        };
        let said = |kind| {
            workload
                .status
                .conditions
                .holding(kind)
                .map(|it| format!("{}: {}", it.reason, it.message))
                .unwrap_or_default()
        };
        (story.state, story.reason, story.message) = match (&answer, brief.phase) {
            (Some(it), _) => (State::of(it.outlook), Some(it.code), it.message.clone()),
            (_, Phase::Finished) => (
                State::Finished,
                None,
                format!("It has finished. {}", said(condition::FINISHED).trim_end_matches([':', ' '])),
            ),
            (_, Phase::Stopping) => (
                State::NotNow,
                Some("Evicted"),
                format!("It was evicted, and is stopping. {}.", said(condition::EVICTED)),
            ),
            _ => (State::Running, None, "It is admitted.".into()),
        };
        if brief.phase == Phase::Finished {
            return Some(story);
        }
        story.place = self.place(key, &story).filter(|_| brief.phase == Phase::Waiting);
        self.tell_stages(&mut story, key, &workload, answer.as_ref());
        self.tell_nodes(&mut story, Some(key), pod);
        if !self.is_whole() && answer.is_some() {
            story.remedies.extend(untried::remedy(self, key, &workload, &story));
        }
        if story.state != State::Running && !(self.is_whole() && self.sight.has_nodes()) {
            story.unseen = self.sight.gaps();
        }
        Some(story)
    }

    fn place(&self, key: &LocalKey, story: &Story) -> Option<Place> {
        if self.sight.has_quota() {
            let queue = story.cluster_queue.as_ref()?;
            let line = self.line(queue);
            let position = line.iter().position(|other| other == key)? + 1;
            return Some(Place { position, of: Some(line.len()), line: format!("ClusterQueue {queue}") });
        }
        let own = self.workloads.get(key).filter(|_| story.state != State::Never)?;
        let rank = |key: &LocalKey, it: &super::Brief| (std::cmp::Reverse(it.priority), it.created, key.name.clone());
        let line = || {
            self.workloads_in(&key.namespace)
                .filter(|(_, it)| it.phase == Phase::Waiting && it.local_queue == own.local_queue)
        };
        let position = line().filter(|(other, it)| rank(other, it) <= rank(key, own)).count();
        Some(Place { position, of: Some(line().count()), line: format!("LocalQueue {}", own.local_queue) })
    }

    /// For a job or a pod that has no Workload.
    pub fn story_without_workload(&self, key: &Key, object: &Value) -> Story {
        let (metadata, job) = (kinds::metadata_of(object), format!("{}/{}", key.kind, key.name));
        let mut story = Story { namespace: key.namespace.clone(), job, ..Story::default() };
        let is_pod = key.sort() == Some(Sort::Pod);
        let is_gated = super::items_at(object, "/spec/schedulingGates").next().is_some();
        story.local_queue = job::queue_name(&metadata).map(Name::new);
        if is_pod && !(is_gated && story.local_queue.is_some()) {
            story.state = State::Running;
            self.tell_nodes(&mut story, None, Some(&key.local()));
        } else if !self.sight.has(Sort::Workload, &key.namespace) {
            (story.reason, story.message) =
                (Some("Unseen"), "You may not list Workloads here, so only its events can tell.".into());
        } else {
            let objects = [super::Object::of(object)];
            let fate = super::jobs::submissions(self, &objects).pop().map(|(_, fate)| fate);
            (story.state, story.message) = match fate {
                Some(super::jobs::Fate::Unqueued(why)) => (State::Unqueued, why),
                None if story.local_queue.is_none() => {
                    (State::Unqueued, format!("It runs outside any quota: it has no label {}.", label::QUEUE_NAME))
                }
                None => (State::Finished, "It needs no Workload: it has finished, or has no pods to run.".into()),
                Some(super::jobs::Fate::Refused(problems)) => {
                    (State::Never, format!("It cannot be queued: {}.", problems[0]))
                }
                Some(super::jobs::Fate::Stuck(why))
                    if !is_pod
                        && self.sight.has_all(&[Sort::WorkloadPriorityClass, Sort::PriorityClass])
                        && key.kind != "TrainJob" =>
                {
                    (State::Never, format!("It cannot be queued: {why}."))
                }
                _ => (
                    State::NotNow,
                    "It has no Workload yet. If its events give no cause and this lasts, check that berth runs.".into(),
                ),
            };
            story.reason = Some("NoWorkload");
        }
        if story.state == State::NotNow && !(self.is_whole() && self.sight.has_nodes()) {
            story.unseen = self.sight.gaps();
        }
        story
    }
}

impl State {
    fn of(outlook: Outlook) -> Self {
        if outlook == Outlook::Never { Self::Never } else { Self::NotNow }
    }
}
