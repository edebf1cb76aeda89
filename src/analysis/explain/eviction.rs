//! When and why a job was last stopped, and for whom.

use std::fmt;
use std::sync::LazyLock;

use jiff::Timestamp;
use regex_lite::Regex;
use serde::Serialize;

use crate::analysis::ObjectStore;
use crate::analysis::summary::eviction;
use crate::api::kueue::{Workload, reason};
use crate::model::{Name, NamespacedName, ObjectId};

/// Older versions name neither the queue nor the UID.
const PREEMPTED: &str = concat!(
    r"^Preempted for (?:Workload ([^\s,]+)|a job of another namespace)",
    r"(?: in ClusterQueue ([^\s,]+))?(?: \(UID: [^)]*\))?, (.*)$"
);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    pub at: Timestamp,
    /// That of the Evicted condition, such as `Preempted`.
    pub reason: String,
    pub message: String,
    /// The preemptor, as `Job/urgent in team`, if the user may see it.
    pub for_job: Option<String>,
    pub by_cluster_queue: Option<Name>,
    /// The clause of a preemption's message that says why.
    #[serde(skip)]
    ground: Option<String>,
}

impl Eviction {
    /// `None` unless the Workload has been evicted since it last got quota.
    pub(in crate::analysis) fn of(store: &ObjectStore, workload: &Workload) -> Option<Self> {
        static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(PREEMPTED).ok());
        let evicted = eviction(workload)?;
        let parts = PATTERN.as_ref()?.captures(&evicted.message);
        let part = |index| Some(parts.as_ref()?.get(index)?.as_str());
        let namespace = ObjectId::of(&workload.metadata).namespace;
        let by_name = part(1).map(|name| {
            let key = NamespacedName { namespace, name: name.into() };
            store.describe_job(&key).unwrap_or_else(|| format!("Workload {name}"))
        });
        // Kueue gives the UID in the same way.
        let by_uid = || {
            let uid = evicted.message.split_once("(UID: ")?.1.split([',', ')']).next()?;
            store.describe_job(store.workloads().iter().find(|(_, other)| &*other.uid == uid)?.0)
        };
        Some(Self {
            at: evicted.last_transition_time.0,
            reason: evicted.reason.clone(),
            message: evicted.message.clone(),
            for_job: by_name.or_else(by_uid),
            by_cluster_queue: part(2).map(Name::new),
            ground: part(3).map(String::from),
        })
    }

    /// This, and then why the job waits now, unless one repeats the other.
    pub(super) fn before(&self, message: &str) -> String {
        match message {
            _ if message == self.message => self.to_string(),
            _ if !self.message.is_empty() && message.contains(&self.message) => message.into(),
            _ => format!("{self} {message}"),
        }
    }
}

impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.reason == reason::PREEMPTED { "preempted" } else { "evicted" };
        write!(f, "It was {verb} at {:.0}", self.at)?;
        if let Some(job) = self.for_job.as_deref().or(self.ground.as_ref().map(|_| "a job of another namespace")) {
            write!(f, " for {job}")?;
        }
        if let Some(queue) = &self.by_cluster_queue {
            write!(f, " (ClusterQueue {queue})")?;
        }
        match (&self.ground, self.message.trim_end_matches('.')) {
            (Some(ground), _) => write!(f, ", {ground}."),
            (None, "") => write!(f, " ({}).", self.reason),
            (None, message) => write!(f, ": {message}."),
        }
    }
}
