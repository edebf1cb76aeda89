//! Sorts the objects of some files into a cluster as it is, and the jobs that are applied to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::added_nodes::{self, lacks_readiness};
use super::manifest::{Diagnostic, Severity};
use super::{ClusterModel, ManifestKey, RawManifest, ReadPermissions, ResourceKind};
use crate::api::config::{Config, ConfigError};
use crate::api::history;
use crate::api::json::{items, text};
use crate::api::kueue::{condition, new_condition, reason};

const CONFIG_GROUP: &str = "config.kueue.x-k8s.io";

pub struct SimulationInput {
    pub cluster: ClusterModel,
    /// Objects that may be jobs, in the order of the files. A Workload or Pod is here if no API server has stored it.
    pub jobs: Vec<RawManifest>,
    /// About a Configuration among the objects.
    pub diagnostics: Vec<Diagnostic>,
    /// Whether the files include the output of `berth snapshot`.
    pub has_snapshot: bool,
    /// On what a simulation has to assume about hand-written Nodes.
    pub node_warnings: Vec<Diagnostic>,
}

/// The first object that `berth snapshot` writes.
pub fn snapshot_head(cluster: &ClusterModel) -> Value {
    let unseen = cluster.permissions().gaps();
    json!({"apiVersion": "berth.dev/v1", "kind": "Snapshot", "takenAt": cluster.now(), "unseen": unseen})
}

impl SimulationInput {
    /// A later object replaces an earlier one of its name. `config` wins over a Configuration among the objects, and
    /// a snapshot's time over `now`.
    pub fn new(objects: &[RawManifest], config: Option<Config>, mut now: Timestamp) -> Self {
        let mut stored = BTreeMap::<&ManifestKey, RawManifest>::new();
        let (mut jobs, mut diagnostics) = (Vec::new(), Vec::new());
        let mut config_in_files = None;
        let mut has_snapshot = false;
        let mut new_nodes = Vec::new();
        for object in objects {
            let key = &object.key;
            match (key.group.as_str(), key.kind.as_str(), key.resource_kind()) {
                ("berth.dev", "Snapshot", _) => {
                    let head = object.written();
                    now = text(&head["takenAt"]).parse().unwrap_or(now);
                    has_snapshot = true;
                    let unseen: Vec<_> = items(&head["unseen"]).iter().filter_map(Value::as_str).collect();
                    if !unseen.is_empty() {
                        let message = format!("whoever took it could not see {}", unseen.join(", "));
                        diagnostics.push(about_nameless(object, Severity::Warning, "", message));
                    }
                }
                (group, kind, _) if history::is_page(group, kind) => {}
                (CONFIG_GROUP, "Configuration", _) => {
                    config_in_files = configuration(object, &mut diagnostics).or(config_in_files);
                }
                (.., None) => jobs.push(object.clone()),
                (.., Some(kind)) => {
                    let object = match stored.get(key) {
                        Some(before) if !object.is_stored() => applied_over(object, before),
                        None if is_new_work(kind, object) => {
                            jobs.push(object.clone());
                            continue;
                        }
                        _ if kind == ResourceKind::AdmissionCheck => activated(object, now),
                        _ if kind == ResourceKind::Node => {
                            new_nodes.push(object);
                            assumed_ready(object)
                        }
                        _ => object.clone(),
                    };
                    stored.insert(key, object);
                }
            }
        }
        let config = config.or(config_in_files);
        let permissions = ReadPermissions {
            lacks_config: config.is_none() && !has_snapshot,
            knows_config: config.is_some(),
            ..Default::default()
        };
        let has_leases = has_snapshot && stored.keys().any(|key| key.resource_kind() == Some(ResourceKind::Lease));
        let config = Arc::new(config.unwrap_or_default());
        let is_on_nodes =
            |key: &&ManifestKey| matches!(key.resource_kind(), Some(ResourceKind::Node | ResourceKind::Pod));
        let lacks_nodes = !stored.keys().any(is_on_nodes);
        let mut cluster =
            ClusterModel::new(config, now, permissions).reading_leases(has_leases).lacking_nodes(lacks_nodes);
        cluster.put_all(stored.into_values().collect());
        let node_warnings = new_nodes.into_iter().flat_map(|node| added_nodes::warnings(&cluster, node)).collect();
        Self { cluster, jobs, diagnostics, has_snapshot, node_warnings }
    }
}

/// For a Snapshot or a Configuration, which is known by its kind alone.
fn about_nameless(object: &RawManifest, severity: Severity, field: &str, message: String) -> Diagnostic {
    Diagnostic { object: object.key.kind.to_string(), ..Diagnostic::about(object, severity, field, message) }
}

fn is_new_work(kind: ResourceKind, object: &RawManifest) -> bool {
    let is_placed = |value: Value| value.pointer("/spec/nodeName").or(value.pointer("/status/admission")).is_some();
    matches!(kind, ResourceKind::Pod | ResourceKind::Workload) && !object.is_stored() && !is_placed(object.written())
}

/// A manifest leaves the identity and the status of a stored object alone.
fn applied_over(manifest: &RawManifest, before: &RawManifest) -> RawManifest {
    use ResourceKind::{AdmissionCheck, LocalQueue, Node, Pod, Workload};
    let (mut value, before) = (manifest.value(), before.value());
    let has_state = matches!(
        manifest.key.resource_kind(),
        Some(AdmissionCheck | LocalQueue | ResourceKind::QueuePolicy | Workload | Node | Pod)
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

/// Assumes that the controller of a new AdmissionCheck runs.
fn activated(check: &RawManifest, now: Timestamp) -> RawManifest {
    let mut value = check.value();
    if !value["status"].is_null() || check.is_stored() {
        return check.clone();
    }
    value["status"] = json!({"conditions": [new_condition(condition::ACTIVE, true, reason::READY, "", now)]});
    RawManifest::of(&value)
}

fn assumed_ready(node: &RawManifest) -> RawManifest {
    if !lacks_readiness(node) {
        return node.clone();
    }
    let mut value = node.value();
    json_patch::merge(&mut value, &json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}));
    RawManifest::of(&value)
}

fn configuration(object: &RawManifest, diagnostics: &mut Vec<Diagnostic>) -> Option<Config> {
    let error_at = |field: &str, message| about_nameless(object, Severity::Error, field, message);
    match Config::parse(&object.json()) {
        Ok((config, _)) => return Some(config),
        Err(ConfigError::Invalid(all)) => diagnostics.extend(all.into_iter().map(|it| error_at(&it.field, it.message))),
        Err(error) => diagnostics.push(error_at("", error.to_string())),
    }
    None
}
