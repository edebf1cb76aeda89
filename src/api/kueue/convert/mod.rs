//! Conversion between v1beta1 and v1beta2. It works on JSON, so that partial objects and unknown fields pass through.
//!
//! v1beta1 has spellings that v1beta2 lacks. They are kept in an annotation, so that a manifest reads back as it was
//! applied and deployment tools see no drift.

mod partly_parsed;
#[cfg(test)]
mod tests;
mod topology;

use serde_json::{Map, Value, json};

pub use self::partly_parsed::PartlyParsed;
use super::{API_VERSION, PriorityClassKind, PriorityClassRef, annotation};

pub const V1BETA1: &str = "v1beta1";
pub const API_V1BETA1: &str = "kueue.x-k8s.io/v1beta1";

/// What `MayStopSearch` used to be called in each field.
pub const OLD_SEARCH_NAMES: [(&str, &str); 2] = [("whenCanBorrow", "Borrow"), ("whenCanPreempt", "Preempt")];

pub const CLASS_SOURCES: [(&str, PriorityClassKind); 2] = [
    ("kueue.x-k8s.io/workloadpriorityclass", PriorityClassKind::WorkloadPriorityClass),
    ("scheduling.k8s.io/priorityclass", PriorityClassKind::PriorityClass),
];

type Fields = Map<String, Value>;

pub fn differs_between_versions(kind: &str) -> bool {
    matches!(kind, "AdmissionCheck" | "ClusterQueue" | "LocalQueue" | "Workload")
}

/// The names in v1beta1 and in v1beta2 of the one status field that was renamed.
pub fn renamed_status_field(kind: &str) -> Option<(&'static str, &'static str)> {
    match kind {
        "LocalQueue" => Some(("flavorUsage", "flavorsUsage")),
        "Workload" => Some(("accumulatedPastExexcutionTimeSeconds", "accumulatedPastExecutionTimeSeconds")),
        _ => None,
    }
}

/// A field that this comes to read or write has to be listed in `partly_parsed.rs`.
pub fn convert(object: &mut Value, api_version: &str) -> Result<(), String> {
    let Some(fields) = object.as_object_mut() else { return Err("an entry is not an object".into()) };
    let text = |name| fields.get(name).and_then(Value::as_str).unwrap_or_default().to_owned();
    let (kind, from) = (text("kind"), text("apiVersion"));
    match (from.as_str(), api_version) {
        (API_V1BETA1, API_VERSION) => upgrade(&kind, fields),
        (API_VERSION, API_V1BETA1) => downgrade(&kind, fields),
        (API_VERSION, API_VERSION) | (API_V1BETA1, API_V1BETA1) => {}
        _ => return Err(format!("cannot convert {from:?} to {api_version:?}; berth serves v1beta1 and v1beta2")),
    }
    fields.insert("apiVersion".into(), api_version.into());
    Ok(())
}

fn upgrade(kind: &str, object: &mut Fields) {
    if let (Some(status), Some((v1beta1, v1beta2))) = (section(object, "status"), renamed_status_field(kind)) {
        rename(status, v1beta1, v1beta2);
    }
    topology::to_slices(object);
    take_saved_spellings(object);
    let Some(spec) = section(object, "spec") else { return };
    let written = spec.clone();
    *spec = upgrade_spec(kind, written.clone());
    let lost = merge_patch(&downgrade_spec(kind, spec.clone()), &written);
    if !lost.is_empty()
        && let Some(metadata) = section(object, "metadata")
        && let Value::Object(annotations) = metadata.entry("annotations").or_insert(json!({}))
    {
        annotations.insert(annotation::V1BETA1_SPEC.into(), Value::Object(lost).to_string().into());
    }
}

fn downgrade(kind: &str, object: &mut Fields) {
    if let (Some(status), Some((v1beta1, v1beta2))) = (section(object, "status"), renamed_status_field(kind)) {
        rename(status, v1beta2, v1beta1);
    }
    topology::to_domains(object);
    let spellings = take_saved_spellings(object);
    let Some(spec) = section(object, "spec") else { return };
    let saved = spellings.map(|spellings| (spellings, spec.clone()));
    *spec = downgrade_spec(kind, std::mem::take(spec));
    // The object may have been edited in v1beta2 since. The old spellings count only while they mean the same.
    if let Some((spellings, stored)) = saved {
        let mut respelt = Value::Object(spec.clone());
        json_patch::merge(&mut respelt, &spellings);
        if let Value::Object(respelt) = respelt
            && upgrade_spec(kind, respelt.clone()) == stored
        {
            *spec = respelt;
        }
    }
}

fn section<'a>(object: &'a mut Fields, name: &str) -> Option<&'a mut Fields> {
    object.get_mut(name)?.as_object_mut()
}

fn rename(fields: &mut Fields, from: &str, to: &str) {
    if let Some(value) = fields.remove(from) {
        fields.insert(to.into(), value);
    }
}

fn take_saved_spellings(object: &mut Fields) -> Option<Value> {
    let metadata = section(object, "metadata")?;
    let annotations = section(metadata, "annotations")?;
    let spellings = annotations.remove(annotation::V1BETA1_SPEC)?;
    if annotations.is_empty() {
        metadata.remove("annotations");
    }
    serde_json::from_str(spellings.as_str()?).ok()
}

/// The merge patch that turns `from` into `to`.
fn merge_patch(from: &Fields, to: &Fields) -> Fields {
    let removed = from.keys().filter(|key| !to.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = to.iter().filter(|(key, value)| from.get(*key) != Some(value)).map(|(key, value)| {
        let change = match (from.get(key), value) {
            (Some(Value::Object(from)), Value::Object(to)) => merge_patch(from, to).into(),
            _ => value.clone(),
        };
        (key.clone(), change)
    });
    removed.chain(changed).collect()
}

/// Removes a field if it has the type that the schema asks for. Anything else stays, and so never passes for valid.
fn take<T: serde::de::DeserializeOwned>(fields: &mut Fields, name: &str) -> Option<T> {
    let value = T::deserialize(fields.get(name)?).ok()?;
    fields.remove(name);
    Some(value)
}

fn upgrade_spec(kind: &str, mut spec: Fields) -> Fields {
    match kind {
        "AdmissionCheck" => {
            take::<i64>(&mut spec, "retryDelayMinutes");
        }
        "ClusterQueue" => {
            rename(&mut spec, "cohort", "cohortName");
            if let Some(names) = take::<Vec<String>>(&mut spec, "admissionChecks").filter(|names| !names.is_empty()) {
                let first = names.iter().enumerate().filter(|(index, name)| !names[..*index].contains(name));
                let rules: Vec<_> = first.map(|(_, name)| json!({"name": name})).collect();
                spec.insert("admissionChecksStrategy".into(), json!({"admissionChecks": rules}));
            }
            for (field, old) in OLD_SEARCH_NAMES {
                let policy = section(&mut spec, "flavorFungibility").and_then(|search| search.get_mut(field));
                if let Some(policy) = policy.filter(|policy| **policy == old) {
                    *policy = "MayStopSearch".into();
                }
            }
        }
        "Workload" => {
            let name = take::<String>(&mut spec, "priorityClassName");
            let source = take::<String>(&mut spec, "priorityClassSource");
            let known = CLASS_SOURCES.iter().find(|(known, _)| source.as_deref() == Some(known));
            if let Some((name, (_, kind))) = name.zip(known) {
                spec.insert("priorityClassRef".into(), json!(PriorityClassRef::new(*kind, &name)));
            }
        }
        _ => {}
    }
    spec
}

fn downgrade_spec(kind: &str, mut spec: Fields) -> Fields {
    if kind == "ClusterQueue" {
        rename(&mut spec, "cohortName", "cohort");
    }
    if let Some(class) = take::<PriorityClassRef>(&mut spec, "priorityClassRef") {
        let source = CLASS_SOURCES.iter().find(|(_, kind)| *kind == class.kind).map(|(source, _)| source);
        spec.insert("priorityClassSource".into(), json!(source));
        spec.insert("priorityClassName".into(), class.name.into());
    }
    spec
}
