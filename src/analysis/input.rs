//! Sorts the objects of some files into a cluster as it is, and the jobs that are applied to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::manifest::{Diagnostic, Severity};
use super::{ClusterSnapshot, ManifestKey, RawManifest, ReadPermissions, ResourceKind, text_at};
use crate::api::config::{Config, ConfigError};
use crate::api::kueue::{condition, new_condition, reason};

const CONFIG_GROUP: &str = "config.kueue.x-k8s.io";

pub struct SimulationInput {
    pub snapshot: ClusterSnapshot,
    /// Objects that may be jobs, in the order of the files. A Workload or Pod is here if no API server has stored it.
    pub jobs: Vec<RawManifest>,
    /// About a Configuration among the objects.
    pub diagnostics: Vec<Diagnostic>,
    pub has_snapshot: bool,
}

/// The first object of a snapshot.
pub fn snapshot_head(snapshot: &ClusterSnapshot) -> Value {
    json!({"apiVersion": "berth.dev/v1", "kind": "Snapshot", "takenAt": snapshot.now, "unseen": snapshot.permissions.gaps()})
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServerMetadata {
    uid: Option<String>,
    creation_timestamp: Option<Timestamp>,
    resource_version: String,
}

fn stamp(object: &RawManifest) -> ServerMetadata {
    #[derive(Deserialize)]
    struct StoredObject {
        metadata: ServerMetadata,
    }
    serde_json::from_str::<StoredObject>(object.json()).map(|it| it.metadata).unwrap_or_default()
}

/// Whether it comes from an API server.
pub(super) fn is_stored(object: &RawManifest) -> bool {
    stamp(object).uid.is_some()
}

impl SimulationInput {
    /// A later object replaces an earlier one of its name. `config` wins over a Configuration among the objects, and
    /// a snapshot's time over `now`.
    pub fn new(objects: &[RawManifest], config: Option<Config>, mut now: Timestamp) -> Self {
        let (mut stored, mut jobs) = (BTreeMap::<&ManifestKey, RawManifest>::new(), Vec::new());
        let (mut diagnostics, mut found, mut has_snapshot) = (Vec::new(), None, false);
        for object in objects {
            let key = &object.key;
            match (key.group.as_str(), key.kind.as_str(), key.resource_kind()) {
                ("berth.dev", "Snapshot", _) => {
                    let head = object.written();
                    (now, has_snapshot) = (text_at(&head, "/takenAt").parse().unwrap_or(now), true);
                    let unseen: Vec<_> = super::items_at(&head, "/unseen").filter_map(Value::as_str).collect();
                    if !unseen.is_empty() {
                        let message = format!("whoever took it could not see {}", unseen.join(", "));
                        diagnostics.push(Diagnostic {
                            object: "Snapshot".into(),
                            ..Diagnostic::about(object, Severity::Warning, "", message)
                        });
                    }
                }
                (CONFIG_GROUP, "Configuration", _) => found = configuration(object, &mut diagnostics).or(found),
                (.., None) => jobs.push(object.clone()),
                (.., Some(sort)) => match stored.get(key) {
                    Some(before) if !is_stored(object) => _ = stored.insert(key, applied_over(object, before)),
                    None if is_new_work(sort, object) => jobs.push(object.clone()),
                    _ => {
                        _ = stored.insert(
                            key,
                            if sort == ResourceKind::AdmissionCheck { activated(object, now) } else { object.clone() },
                        )
                    }
                },
            }
        }
        let config = config.or(found);
        let permissions =
            ReadPermissions { lacks_config: config.is_none() && !has_snapshot, ..ReadPermissions::default() };
        let mut snapshot = ClusterSnapshot::new(Arc::new(config.unwrap_or_default()), now, permissions);
        snapshot.reads_leases =
            has_snapshot && stored.keys().any(|key| key.resource_kind() == Some(ResourceKind::Lease));
        snapshot.put_all(stored.into_values().collect());
        Self { snapshot, jobs, diagnostics, has_snapshot }
    }
}

impl ClusterSnapshot {
    pub fn put_all(&mut self, objects: Vec<RawManifest>) {
        self.put_in_order(objects);
        self.observe();
    }

    /// Workloads go in by age, which settles ties as it did in a server that watched them come.
    pub(super) fn put_in_order(&mut self, mut objects: Vec<RawManifest>) {
        objects.sort_by_cached_key(|object| {
            let sort = object.key.resource_kind();
            let age = (sort == Some(ResourceKind::Workload)).then(|| stamp(object));
            (sort, age.map(|it| (it.creation_timestamp, it.resource_version.parse::<u64>().ok())))
        });
        objects.into_iter().for_each(|object| self.put(object));
    }
}

fn is_new_work(sort: ResourceKind, object: &RawManifest) -> bool {
    let is_placed = |value: Value| value.pointer("/spec/nodeName").or(value.pointer("/status/admission")).is_some();
    matches!(sort, ResourceKind::Pod | ResourceKind::Workload) && !is_stored(object) && !is_placed(object.written())
}

/// A manifest leaves the identity and the status of a stored object alone.
fn applied_over(manifest: &RawManifest, before: &RawManifest) -> RawManifest {
    let (mut value, before) = (manifest.value(), before.value());
    let has_state = matches!(
        manifest.key.resource_kind(),
        Some(
            ResourceKind::AdmissionCheck
                | ResourceKind::LocalQueue
                | ResourceKind::Workload
                | ResourceKind::Node
                | ResourceKind::Pod
        )
    );
    if !has_state || !value["metadata"].is_object() || before["status"].is_null() {
        return manifest.clone();
    }
    for field in ["uid", "creationTimestamp", "ownerReferences"] {
        value["metadata"][field] = before["metadata"][field].clone();
    }
    if value["status"].is_null() {
        value["status"] = before["status"].clone();
    }
    RawManifest::of(&value)
}

/// Its controller is taken to run.
fn activated(check: &RawManifest, now: Timestamp) -> RawManifest {
    let mut value = check.value();
    if !value["status"].is_null() || is_stored(check) {
        return check.clone();
    }
    value["status"] = json!({"conditions": [new_condition(condition::ACTIVE, true, reason::READY, "", now)]});
    RawManifest::of(&value)
}

fn configuration(object: &RawManifest, diagnostics: &mut Vec<Diagnostic>) -> Option<Config> {
    let mut complain = |severity, field: &str, message: String| {
        diagnostics
            .push(Diagnostic { object: "Configuration".into(), ..Diagnostic::about(object, severity, field, message) });
    };
    match Config::parse(object.json()) {
        Ok((config, _)) => return Some(config),
        Err(ConfigError::Invalid(problems)) => {
            problems.into_iter().for_each(|it| complain(Severity::Error, &it.field, it.message))
        }
        Err(error) => complain(Severity::Error, "", error.to_string()),
    }
    None
}
