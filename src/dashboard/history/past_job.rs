//! What the History view keeps of a job, in a seventh of the room of a [`JobRow`].

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::history::{JobRow, Outcome, Second, second_of, timestamp_of};
use crate::model::Name;
use crate::model::interner::Interner;

const MAX_NODES: usize = 8;

pub struct PastJob {
    pub origin: Arc<Origin>,
    name: Name,
    workload: Name,
    outcome: Outcome,
    message: Box<str>,
    submitted: Second,
    pub started: Option<Second>,
    ended: Option<Second>,
    pub wait_seconds: u32,
    pub run_seconds: u32,
    requests: Box<[(Name, f64)]>,
    pub resource_seconds: Box<[(Name, f64)]>,
    eviction_causes: Box<[(Name, u32)]>,
    nodes: Box<[Name]>,
    has_more_nodes: bool,
    /// The start and the end of each.
    pub runs: Box<[(Second, Option<Second>)]>,
}

/// What many jobs have in common.
#[derive(PartialEq, Eq, Hash)]
pub struct Origin {
    namespace: Name,
    kind: Name,
    user: Name,
    local_queue: Name,
    pub cluster_queue: Name,
}

/// Collecting from a map would first make room for four.
fn exact<T>(items: impl ExactSizeIterator<Item = T>) -> Box<[T]> {
    let mut all = Vec::with_capacity(items.len());
    all.extend(items);
    all.into()
}

impl PastJob {
    pub(super) fn of(row: JobRow, origins: &mut Interner<Origin>) -> Self {
        let JobRow { namespace, kind, user, local_queue, cluster_queue, .. } = row;
        let mut origin = Arc::new(Origin { namespace, kind, user, local_queue, cluster_queue });
        origins.intern(&mut origin);
        Self {
            origin,
            name: row.name,
            workload: row.workload,
            outcome: row.outcome,
            message: row.message.into(),
            submitted: second_of(row.submitted),
            started: row.started.map(second_of),
            ended: row.ended.map(second_of),
            wait_seconds: row.wait_seconds,
            run_seconds: row.run_seconds,
            requests: exact(row.requests.into_iter()),
            resource_seconds: exact(row.resource_seconds.into_iter()),
            eviction_causes: exact(row.eviction_causes.into_iter()),
            nodes: exact(row.nodes.into_iter()),
            has_more_nodes: row.has_more_nodes,
            runs: row.runs.iter().map(|run| (second_of(run.start), run.end.map(second_of))).collect(),
        }
    }

    /// Whether a search for this word finds it.
    pub fn matches(&self, word: &str) -> bool {
        let Origin { namespace, kind, user, local_queue, cluster_queue } = &*self.origin;
        let has = |text: &Name| text.as_bytes().windows(word.len()).any(|it| it.eq_ignore_ascii_case(word.as_bytes()));
        let is_named = |(scope, name): (&str, &str)| {
            (scope.eq_ignore_ascii_case(kind) || scope == *namespace) && self.name.contains(name)
        };
        [&self.name, namespace, user, local_queue, cluster_queue].into_iter().chain(self.nodes.iter()).any(has)
            || word.split_once('/').is_some_and(is_named)
            || self.outcome.to_string().eq_ignore_ascii_case(word)
    }

    /// Its row in the list.
    pub fn to_json(&self) -> Value {
        let Origin { namespace, kind, user, cluster_queue, .. } = &*self.origin;
        json!({
            "namespace": namespace, "job": format!("{kind}/{}", self.name), "workload": self.workload,
            "user": user, "clusterQueue": cluster_queue, "outcome": self.outcome, "message": self.message,
            "submitted": timestamp_of(self.submitted), "ended": self.ended.map(timestamp_of),
            "waitSeconds": self.wait_seconds, "runSeconds": self.run_seconds,
            "requests": BTreeMap::from_iter(self.requests.iter().cloned()),
            "evictionCauses": BTreeMap::from_iter(self.eviction_causes.iter().cloned()),
            "nodes": Vec::from_iter(self.nodes.iter().take(MAX_NODES)),
            "hasMoreNodes": self.has_more_nodes || self.nodes.len() > MAX_NODES,
        })
    }
}
