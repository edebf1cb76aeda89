//! A SparkApplication spells out its driver and executors in fields of its own, not in pod templates.

use serde_json::{Value, json};

use super::pod_sets::{FoundPodSet, PodSetSource};
use crate::api::json::items;
use crate::api::validate::{Problem, syntax};
use crate::jobs::field_path::{self, FieldPath};

/// Each role, and the name that Spark gives its container.
const ROLES: [(&str, &str); 2] = [("driver", "spark-kubernetes-driver"), ("executor", "spark-kubernetes-executor")];
/// The fields of a pod template that admission changes, and that a role has directly.
const ROLE_FIELDS: [(&str, &str); 4] =
    [("metadata", "labels"), ("metadata", "annotations"), ("spec", "nodeSelector"), ("spec", "tolerations")];

pub struct SparkPodSets;

impl PodSetSource for SparkPodSets {
    fn find(&self, job: &Value, _: Option<&Value>) -> Result<Vec<FoundPodSet>, Problem> {
        let states = job["status"]["executorState"].as_object().into_iter().flat_map(|states| states.values());
        let ready = states.filter(|state| *state == "RUNNING" || *state == "COMPLETED").count();
        let executors = field_path::number(&job["spec"]["executor"]["instances"]).unwrap_or(0);
        let pod_set = |(role, container): (&str, &str)| {
            let is_driver = role == "driver";
            Ok(FoundPodSet {
                name: role.into(),
                path: FieldPath::of(&["spec", role]),
                template: template(&job["spec"], role, container)?,
                count: if is_driver { 1 } else { executors },
                unready: !is_driver && ready < executors as usize,
                ..FoundPodSet::default()
            })
        };
        ROLES.into_iter().map(pod_set).collect()
    }

    fn apply(&self, job: &mut Value, set: &FoundPodSet, patch: &Value) {
        // The operator refuses a selector for the whole application beside one for a role.
        if let Some(shared) = FieldPath::of(&["spec", "nodeSelector"]).remove(job) {
            let selector = json!({"nodeSelector": shared});
            for (role, _) in ROLES {
                field_path::merge(FieldPath::of(&["spec", role]).make(job), &selector);
            }
        }
        let role = set.path.make(job);
        for (section, field) in ROLE_FIELDS {
            if let Some(change) = patch[section].get(field) {
                field_path::merge(role, &json!({field: change}));
            }
        }
        if let Some(gates) = patch["spec"].get("schedulingGates") {
            let bare = json!({"spec": {"containers": [{"name": set.template["spec"]["containers"][0]["name"]}]}});
            let own = FieldPath::of(&["template"]);
            let mut template = own.remove(role).unwrap_or_else(|| bare.clone());
            field_path::merge(&mut template, &json!({"spec": {"schedulingGates": gates}}));
            if template != bare {
                own.set(role, template);
            }
        }
    }
}

fn template(spec: &Value, name: &str, container: &str) -> Result<Value, Problem> {
    let role = &spec[name];
    let memory = |field: &str| {
        let invalid = |text| format!("{:?} is not an amount; write one such as 512m or 2g", syntax::shortened(text));
        let parse = |text| java_bytes(text).ok_or_else(|| Problem::new(format!("spec.{name}.{field}"), invalid(text)));
        role[field].as_str().map(parse).transpose()
    };
    let cpu = role.get("coreRequest").unwrap_or(&role["cores"]);
    let mut resources = json!({});
    let amounts = json!({
        "requests": {"cpu": cpu, "memory": memory("memory")?},
        "limits": {"cpu": role["coreLimit"], "memory": memory("memoryLimit")?},
    });
    field_path::merge(&mut resources, &amounts);
    if let Some((device, count @ 1..)) = role["gpu"]["name"].as_str().zip(role["gpu"]["quantity"].as_i64()) {
        FieldPath::of(&["limits", device]).set(&mut resources, count.to_string());
    }
    let main = json!({"name": container, "resources": resources});
    let containers = [&[main], items(&role["sidecars"])].concat();
    let mut template = json!({"spec": {"containers": containers}});
    let own = &role["template"];
    for (section, field, value) in [
        ("metadata", "labels", &own["metadata"]["labels"]),
        ("metadata", "labels", &role["labels"]),
        ("metadata", "annotations", &own["metadata"]["annotations"]),
        ("metadata", "annotations", &role["annotations"]),
        ("spec", "nodeSelector", &role["nodeSelector"]),
        ("spec", "nodeSelector", &spec["nodeSelector"]),
        ("spec", "initContainers", &role["initContainers"]),
        ("spec", "affinity", &role["affinity"]),
        ("spec", "tolerations", &role["tolerations"]),
        ("spec", "priorityClassName", &role["priorityClassName"]),
        ("spec", "schedulingGates", &own["spec"]["schedulingGates"]),
    ] {
        if !value.is_null() {
            field_path::merge(&mut template, &json!({section: {field: value}}));
        }
    }
    Ok(template)
}

/// Java's units are binary, and Spark reads a bare number as mebibytes.
fn java_bytes(text: &str) -> Option<String> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let suffix = match unit {
        "b" => "",
        "k" | "kb" | "ki" => "Ki",
        "" | "m" | "mb" | "mi" => "Mi",
        "g" | "gb" | "gi" => "Gi",
        "t" | "tb" | "ti" => "Ti",
        "p" | "pb" | "pi" => "Pi",
        _ => return None,
    };
    Some(format!("{}{suffix}", digits.parse::<u64>().ok()?))
}
