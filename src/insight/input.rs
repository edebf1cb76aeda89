//! Sorts the objects of some files into a cluster as it is, and the jobs that are applied to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::manifest::{Complaint, Severity};
use super::{Key, Object, Picture, Sight, Sort, text_at};
use crate::api::config::{Config, ConfigError};
use crate::api::kueue::{condition, new_condition, reason};

const CONFIG_GROUP: &str = "config.kueue.x-k8s.io";

pub struct Input {
    pub picture: Picture,
    /// Objects that may be jobs, in the order of the files. A Workload or Pod is here if no API server has stored it.
    pub jobs: Vec<Object>,
    /// About a Configuration among the objects.
    pub complaints: Vec<Complaint>,
    pub has_snapshot: bool,
}

/// The first object of a snapshot.
pub fn snapshot_head(picture: &Picture) -> Value {
    json!({"apiVersion": "berth.dev/v1", "kind": "Snapshot", "takenAt": picture.now, "unseen": picture.sight.gaps()})
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stamp {
    uid: Option<String>,
    creation_timestamp: Option<Timestamp>,
    resource_version: String,
}

fn stamp(object: &Object) -> Stamp {
    #[derive(Deserialize)]
    struct Stamped {
        metadata: Stamp,
    }
    serde_json::from_str::<Stamped>(object.json()).map(|it| it.metadata).unwrap_or_default()
}

/// Whether it comes from an API server.
pub(super) fn is_stored(object: &Object) -> bool {
    stamp(object).uid.is_some()
}

impl Input {
    /// A later object replaces an earlier one of its name. `config` wins over a Configuration among the objects, and
    /// a snapshot's time over `now`.
    pub fn new(objects: &[Object], config: Option<Config>, mut now: Timestamp) -> Self {
        let (mut stored, mut jobs) = (BTreeMap::<&Key, Object>::new(), Vec::new());
        let (mut complaints, mut found, mut has_snapshot) = (Vec::new(), None, false);
        for object in objects {
            let key = &object.key;
            match (key.group.as_str(), key.kind.as_str(), key.sort()) {
                ("berth.dev", "Snapshot", _) => {
                    let head = object.written();
                    (now, has_snapshot) = (text_at(&head, "/takenAt").parse().unwrap_or(now), true);
                    let unseen: Vec<_> = super::items_at(&head, "/unseen").filter_map(Value::as_str).collect();
                    if !unseen.is_empty() {
                        let message = format!("whoever took it could not see {}", unseen.join(", "));
                        complaints.push(Complaint {
                            object: "Snapshot".into(),
                            ..Complaint::about(object, Severity::Warning, "", message)
                        });
                    }
                }
                (CONFIG_GROUP, "Configuration", _) => found = configuration(object, &mut complaints).or(found),
                (.., None) => jobs.push(object.clone()),
                (.., Some(sort)) => match stored.get(key) {
                    Some(before) if !is_stored(object) => _ = stored.insert(key, applied_over(object, before)),
                    None if is_new_work(sort, object) => jobs.push(object.clone()),
                    _ => {
                        _ = stored.insert(
                            key,
                            if sort == Sort::AdmissionCheck { activated(object, now) } else { object.clone() },
                        )
                    }
                },
            }
        }
        let config = config.or(found);
        let sight = Sight { lacks_config: config.is_none() && !has_snapshot, ..Sight::default() };
        let mut picture = Picture::new(Arc::new(config.unwrap_or_default()), now, sight);
        picture.heeds_leases = has_snapshot && stored.keys().any(|key| key.sort() == Some(Sort::Lease));
        picture.put_all(stored.into_values().collect());
        Self { picture, jobs, complaints, has_snapshot }
    }
}

impl Picture {
    pub fn put_all(&mut self, objects: Vec<Object>) {
        self.put_in_order(objects);
        self.observe();
    }

    /// Workloads go in by age, which settles ties as it did in a server that watched them come.
    pub(super) fn put_in_order(&mut self, mut objects: Vec<Object>) {
        objects.sort_by_cached_key(|object| {
            let sort = object.key.sort();
            let age = (sort == Some(Sort::Workload)).then(|| stamp(object));
            (sort, age.map(|it| (it.creation_timestamp, it.resource_version.parse::<u64>().ok())))
        });
        objects.into_iter().for_each(|object| self.put(object));
    }
}

fn is_new_work(sort: Sort, object: &Object) -> bool {
    let is_placed = |value: Value| value.pointer("/spec/nodeName").or(value.pointer("/status/admission")).is_some();
    matches!(sort, Sort::Pod | Sort::Workload) && !is_stored(object) && !is_placed(object.written())
}

/// A manifest leaves the identity and the status of a stored object alone.
fn applied_over(manifest: &Object, before: &Object) -> Object {
    let (mut value, before) = (manifest.value(), before.value());
    let has_state = matches!(
        manifest.key.sort(),
        Some(Sort::AdmissionCheck | Sort::LocalQueue | Sort::Workload | Sort::Node | Sort::Pod)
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
    Object::of(&value)
}

/// Its controller is taken to run.
fn activated(check: &Object, now: Timestamp) -> Object {
    let mut value = check.value();
    if !value["status"].is_null() || is_stored(check) {
        return check.clone();
    }
    value["status"] = json!({"conditions": [new_condition(condition::ACTIVE, true, reason::READY, "", now)]});
    Object::of(&value)
}

fn configuration(object: &Object, complaints: &mut Vec<Complaint>) -> Option<Config> {
    let mut complain = |severity, field: &str, message: String| {
        complaints
            .push(Complaint { object: "Configuration".into(), ..Complaint::about(object, severity, field, message) });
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
