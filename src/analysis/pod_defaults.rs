//! What the API server adds to a new pod, as far as it decides which node takes it.

use serde_json::{Value, json};

use super::{ObjectStore, ResourceKind};
use crate::api::json::{items, text};

/// The defaults of the namespace's LimitRanges, and what the pod's RuntimeClass asks for.
pub(super) fn add_defaults(store: &ObjectStore, namespace: &str, pod: &mut Value) {
    let ranges = store.all(ResourceKind::LimitRange).filter(|range| range.key.namespace == namespace);
    for range in ranges.map(|range| range.value()) {
        for rule in items(&range["spec"]["limits"]).iter().filter(|rule| rule["type"] == "Container") {
            for list in ["/spec/containers", "/spec/initContainers"] {
                for container in pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                    let own = container["resources"].clone();
                    // Each overrides those before it. A request defaults to the container's own limit first.
                    let layers = [
                        ("limits", &rule["default"]),
                        ("limits", &own["limits"]),
                        ("requests", &rule["default"]),
                        ("requests", &rule["defaultRequest"]),
                        ("requests", &own["limits"]),
                        ("requests", &own["requests"]),
                    ];
                    for (part, amounts) in layers.into_iter().filter(|(_, amounts)| amounts.is_object()) {
                        json_patch::merge(container, &json!({"resources": {part: amounts}}));
                    }
                }
            }
        }
    }
    let Some(class) = store.get(ResourceKind::RuntimeClass, "", text(&pod["spec"]["runtimeClassName"])) else { return };
    let class = class.value();
    let tolerations = [items(&pod["spec"]["tolerations"]), items(&class["scheduling"]["tolerations"])].concat();
    let added = [
        ("overhead", class["overhead"]["podFixed"].clone()),
        ("nodeSelector", class["scheduling"]["nodeSelector"].clone()),
        ("tolerations", tolerations.into()),
    ];
    for (field, value) in added.into_iter().filter(|(_, value)| !value.is_null()) {
        json_patch::merge(pod, &json!({"spec": {field: value}}));
    }
}
