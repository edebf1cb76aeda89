//! A job that has no Workload may name a priority class that does not exist.

use serde_json::Value;

use super::JobState;
use crate::analysis::{ClusterSnapshot, ResourceKind, closest};
use crate::api::kueue::label;
use crate::model::Name;

/// So many of the namespace's Workloads are read for the classes that they have.
const MAX_WORKLOADS: usize = 1000;

/// `None` if the job names no class, or one that is known to exist.
pub(super) fn unknown_class(snapshot: &ClusterSnapshot, namespace: &Name, job: &Value) -> Option<(JobState, String)> {
    let (kind, name) = match job["metadata"]["labels"][label::PRIORITY_CLASS].as_str() {
        Some(name) => (ResourceKind::WorkloadPriorityClass, name),
        None => (ResourceKind::PriorityClass, class_of_pods(&job["spec"])?),
    };
    let (store, sees_classes) = (snapshot.store(), snapshot.permissions().has_all(&[kind]));
    let mut known: Vec<_> = store.all(kind).map(|class| class.key.name.to_string()).collect();
    if !sees_classes {
        let workloads = store.workloads_in(namespace).take(MAX_WORKLOADS).filter_map(|(key, _)| store.workload(key));
        known.extend(workloads.filter_map(|it| it.spec.priority_class_ref).map(|class| class.name.to_string()));
    }
    if name.is_empty() || known.iter().any(|known| known == name) {
        return None;
    }
    let hint = closest(name, known.iter().map(String::as_str)).map(|meant| format!(" Did you mean {meant}?"));
    let (kind, hint) = (kind.kind(), hint.unwrap_or_default());
    Some(match sees_classes {
        true => (
            JobState::Never,
            format!("It cannot be queued: the {kind} {name:?} does not exist; create it, or name another class.{hint}"),
        ),
        false => (
            JobState::NotNow,
            format!(
                "It has no Workload. It names the {kind} {name:?}, which you may not look up, and it is not queued \
                 unless that exists. Check the spelling.{hint}"
            ),
        ),
    })
}

fn class_of_pods(value: &Value) -> Option<&str> {
    match value {
        Value::Object(fields) => {
            value["priorityClassName"].as_str().or_else(|| fields.values().find_map(class_of_pods))
        }
        Value::Array(items) => items.iter().find_map(class_of_pods),
        _ => None,
    }
}
