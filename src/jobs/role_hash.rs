//! The role hash, which names the pod set of a pod in a group.
//!
//! It equals Kueue's, so that pods move between the two and a prebuilt Workload can name their pod sets.

use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::api::json::items;

const DIGITS: usize = 8;

const POD_FIELDS: [&str; 8] = [
    "affinity",
    "nodeSelector",
    "overhead",
    "priority",
    "resourceClaims",
    "runtimeClassName",
    "tolerations",
    "topologySpreadConstraints",
];

/// `spec` is a pod's, as the API server writes it: with defaults, canonical quantities and no empty fields.
pub fn of(spec: &Value) -> String {
    let mut needs = json!({});
    for field in POD_FIELDS {
        needs[field] = spec[field].clone();
    }
    for list in ["initContainers", "containers"] {
        let of_container =
            |it: &Value| json!({"ports": it["ports"], "resources": {"requests": it["resources"]["requests"]}});
        let containers: Vec<_> = items(&spec[list]).iter().map(of_container).collect();
        needs[list] = if containers.is_empty() { Value::Null } else { containers.into() };
    }
    if spec["resources"].is_object() {
        needs["resources"] = spec["resources"]["requests"].clone();
    }
    let hash = digest(&SHA256, go_json("", &json!({"spec": needs})).as_bytes());
    hash.as_ref().iter().take(DIGITS / 2).map(|byte| format!("{byte:02x}")).collect()
}

/// Whether a role was derived from a pod, and not named by its user.
pub fn is_derived(role: &str) -> bool {
    role.len() == DIGITS && role.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Go writes the keys of a map sorted, and the fields of a struct as they are declared.
fn go_json(field: &str, value: &Value) -> String {
    match value {
        Value::Array(list) => {
            format!("[{}]", list.iter().map(|item| go_json(field, item)).collect::<Vec<_>>().join(","))
        }
        Value::Object(map) => {
            let order = declared_order(field);
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_by_key(|(key, _)| (order.iter().position(|known| known == key).unwrap_or(order.len()), *key));
            let entries = entries.into_iter().map(|(key, child)| format!("{}:{}", json!(key), go_json(key, child)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(","))
        }
        scalar => scalar.to_string(),
    }
}

/// The fields of the struct, or of each struct of the list, that is under this key. Empty where they are sorted.
fn declared_order(field: &str) -> &'static [&'static str] {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
    match field {
        "ports" => &["name", "hostPort", "containerPort", "protocol", "hostIP"],
        "tolerations" => &["key", "operator", "value", "effect", "tolerationSeconds"],
        "nodeAffinity" | "podAffinity" | "podAntiAffinity" => &[REQUIRED, PREFERRED],
        PREFERRED => &["weight", "preference", "podAffinityTerm"],
        REQUIRED | "podAffinityTerm" => {
            &["labelSelector", "namespaces", "topologyKey", "namespaceSelector", "matchLabelKeys", "mismatchLabelKeys"]
        }
        "labelSelector" | "namespaceSelector" => &["matchLabels", "matchExpressions"],
        "topologySpreadConstraints" => &[
            "maxSkew",
            "topologyKey",
            "whenUnsatisfiable",
            "labelSelector",
            "minDomains",
            "nodeAffinityPolicy",
            "nodeTaintsPolicy",
            "matchLabelKeys",
        ],
        _ => &[],
    }
}
