//! The record of one job. Its JSON is stored, so fields may be added and never renamed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Second;
use crate::api::kueue::reason;
use crate::model::{Name, Uid};

const MAX_NODES: usize = 256;
const MAX_RUNS: usize = 200;
const MAX_RESIZES: usize = 32;

/// By resource, in cores, bytes or devices.
pub type ResourceAmounts = BTreeMap<Name, f64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Outcome {
    Succeeded,
    Failed,
    /// It went before it had finished.
    Deleted,
    /// It was stopped at its time limit.
    TimedOut,
    /// A slice of an elastic job that another has followed.
    Replaced,
    Running,
    /// It has run, and is back in its queue.
    Waiting,
    /// It has run, and is kept out of its queue.
    Deactivated,
    /// From a later version of berth.
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub at: Second,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodSetSize {
    pub count: u32,
    /// Of one pod.
    pub requests: ResourceAmounts,
}

/// What a job holds from some time on: flavor, resource and amount.
pub type Held = Vec<(Name, Name, f64)>;

/// The time from one admission until its quota was given back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Run {
    pub start: Second,
    #[serde(skip_serializing_if = "is_default")]
    pub end: Option<Second>,
    pub queue: Name,
    pub held: Held,
    /// What it held after pods had finished, or after it had shrunk.
    #[serde(skip_serializing_if = "is_default")]
    pub resizes: Vec<(Second, Held)>,
    /// The reason of the eviction that ended it.
    #[serde(skip_serializing_if = "is_default")]
    pub evicted: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobRecord {
    /// Of its Workload.
    pub uid: Uid,
    pub namespace: Name,
    pub kind: Name,
    pub name: Name,
    pub workload: Name,
    /// What the slices of an elastic job have in common.
    #[serde(skip_serializing_if = "is_default")]
    pub slice: Name,
    /// It is the record of a pod that has outlived this Workload's quota, and `uid` is the pod's.
    #[serde(skip_serializing_if = "is_default")]
    pub is_leftover: bool,
    pub user: Name,
    pub local_queue: Name,
    pub cluster_queue: Name,
    #[serde(skip_serializing_if = "is_default")]
    pub priority: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub priority_class: Name,
    #[serde(skip_serializing_if = "is_default")]
    pub limit_seconds: Option<u32>,
    /// Its queue's, for a job without a limit of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub default_limit_seconds: Option<u32>,
    pub pod_sets: Vec<PodSetSize>,
    pub submitted: Second,
    pub runs: Vec<Run>,
    /// The sums of runs that were too many to list.
    #[serde(skip_serializing_if = "is_default")]
    pub unlisted: Option<Box<UnlistedRuns>>,
    /// The Workload's `accumulatedPastExecutionTimeSeconds` when it was last seen.
    #[serde(skip_serializing_if = "is_default")]
    pub past_seconds: u32,
    /// By reason, as the Workload counts them.
    #[serde(skip_serializing_if = "is_default")]
    pub evictions: BTreeMap<Name, u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub nodes: BTreeSet<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub has_more_nodes: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub is_deactivated: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub end: Option<End>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UnlistedRuns {
    pub start: Second,
    pub seconds: u32,
    pub resource_seconds: ResourceAmounts,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Run {
    pub fn was_preempted(&self) -> bool {
        self.evicted == reason::PREEMPTED
    }

    pub fn seconds(&self, now: Second) -> u32 {
        self.end.unwrap_or(now).saturating_sub(self.start)
    }

    pub(super) fn last_held(&self) -> &Held {
        self.resizes.last().map_or(&self.held, |(_, held)| held)
    }

    /// The stretches between `from` and `to` in which it held the same. A run that goes on lasts until `to`.
    pub(super) fn spans(&self, from: Second, to: Second) -> impl Iterator<Item = (Second, Second, &Held)> {
        let to = self.end.map_or(to, |end| end.min(to));
        let starts = [(self.start, &self.held)].into_iter().chain(self.resizes.iter().map(|(at, held)| (*at, held)));
        let ends = self.resizes.iter().map(|(at, _)| *at).chain([to]);
        let spans = starts.zip(ends).map(move |((start, held), end)| (start.max(from), end.min(to), held));
        spans.filter(|(start, end, _)| start < end)
    }

    /// Replaces the resizes before `time` by the mean, which leaves every sum from the start as it is.
    fn merge_resizes(&mut self, time: Second) {
        let merged = self.resizes.iter().take_while(|(at, _)| *at < time).count();
        let until = self.resizes.get(merged).map(|(at, _)| *at).or(self.end);
        let Some(until) = until.filter(|_| merged > 0) else { return };
        let length = f64::from(self.end.map_or(until, |end| end.min(until)).saturating_sub(self.start));
        let mut sums = BTreeMap::<_, f64>::new();
        for (start, end, held) in self.spans(0, until) {
            for (flavor, resource, amount) in held {
                *sums.entry((flavor.clone(), resource.clone())).or_default() += amount * f64::from(end - start);
            }
        }
        if length > 0.0 {
            self.held = sums.into_iter().map(|((flavor, resource), sum)| (flavor, resource, sum / length)).collect();
        }
        self.resizes.drain(..merged);
    }

    fn add_resource_seconds(&self, now: Second, sums: &mut ResourceAmounts) {
        for (start, end, held) in self.spans(0, self.end.unwrap_or(now)) {
            for (_, resource, amount) in held {
                *sums.entry(resource.clone()).or_default() += amount * f64::from(end - start);
            }
        }
    }
}

impl JobRecord {
    pub fn outcome(&self) -> Outcome {
        match &self.end {
            Some(end) => end.outcome,
            None if self.is_running() => Outcome::Running,
            None if self.has_timed_out() && self.is_deactivated => Outcome::TimedOut,
            None if self.is_deactivated => Outcome::Deactivated,
            None => Outcome::Waiting,
        }
    }

    pub fn is_running(&self) -> bool {
        self.runs.last().is_some_and(|run| run.end.is_none())
    }

    pub(super) fn has_timed_out(&self) -> bool {
        self.runs.last().is_some_and(|run| run.evicted == reason::MAXIMUM_EXECUTION_TIME_EXCEEDED)
    }

    /// Since when it has neither run nor waited. A job that was deactivated can stay so for good.
    pub fn stopped(&self) -> Option<Second> {
        match self.outcome() {
            Outcome::TimedOut | Outcome::Deactivated => self.runs.last()?.end,
            _ => self.end.as_ref().map(|end| end.at),
        }
    }

    pub fn started(&self) -> Option<Second> {
        self.unlisted.as_ref().map(|runs| runs.start).or(self.runs.first().map(|run| run.start))
    }

    /// Until its first start.
    pub fn wait_seconds(&self, now: Second) -> u32 {
        self.started().or(self.end.as_ref().map(|end| end.at)).unwrap_or(now).saturating_sub(self.submitted)
    }

    pub fn run_seconds(&self, now: Second) -> u32 {
        let unlisted = self.unlisted.as_ref().map_or(0, |runs| runs.seconds);
        self.runs.iter().map(|run| run.seconds(now)).fold(unlisted, u32::saturating_add)
    }

    pub fn resource_seconds(&self, now: Second) -> ResourceAmounts {
        let mut sums = self.unlisted.as_ref().map(|runs| runs.resource_seconds.clone()).unwrap_or_default();
        for run in &self.runs {
            // A run of less than a second still names its resources.
            for (_, resource, _) in &run.held {
                sums.entry(resource.clone()).or_default();
            }
            run.add_resource_seconds(now, &mut sums);
        }
        sums.values_mut().for_each(|sum| *sum = super::rounded(*sum, 3));
        sums
    }

    pub fn pods(&self) -> u32 {
        self.pod_sets.iter().map(|set| set.count).fold(0, u32::saturating_add)
    }

    /// The name by which its pods refer to its Workload.
    pub fn name_on_pods(&self) -> &Name {
        if self.slice.is_empty() { &self.workload } else { &self.slice }
    }

    /// Returns whether that was news.
    pub(super) fn add_node(&mut self, node: &Name) -> bool {
        if self.nodes.len() < MAX_NODES {
            return self.nodes.insert(node.clone());
        }
        !self.nodes.contains(node) && !std::mem::replace(&mut self.has_more_nodes, true)
    }

    /// Whether its Workload alone no longer tells all of its runs.
    pub(super) fn has_past(&self) -> bool {
        self.runs.iter().any(|run| !run.evicted.is_empty() || !run.resizes.is_empty())
    }

    /// Bounds the size of a record by giving up detail, but no total, from before `counted`.
    pub(super) fn compacted(mut self, counted: Second) -> Self {
        let has_ended = self.end.is_some() && counted == Second::MAX;
        for run in self.runs.iter_mut().filter(|run| has_ended || run.resizes.len() > MAX_RESIZES) {
            // The stretch that `counted` falls into stays as it is.
            let last_before = run.resizes.iter().rev().map(|(at, _)| *at).find(|at| *at <= counted);
            run.merge_resizes(if has_ended { Second::MAX } else { last_before.unwrap_or(0) });
        }
        let spare = self.runs.iter().take(self.runs.len().saturating_sub(MAX_RUNS));
        let spare = spare.take_while(|run| run.end.is_some_and(|end| end < counted)).count();
        for run in self.runs.drain(..spare) {
            let sums =
                self.unlisted.get_or_insert_with(|| UnlistedRuns { start: run.start, ..Default::default() }.into());
            sums.seconds = sums.seconds.saturating_add(run.seconds(0));
            run.add_resource_seconds(0, &mut sums.resource_seconds);
        }
        self
    }
}
