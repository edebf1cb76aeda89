//! What the pods of berth's three programs have in common. `component` is also a program's section in the values.

use serde_json::{Value, json};

use super::source::{Function, ValueSource};
use crate::api::install_names::{APP_LABEL, COMPONENT_LABEL, SERVER};
use crate::api::meta::drop_nulls;
use crate::manifests::with;

/// A pod template with one container. `own` has the program's part of the template, and `container` its part of that.
pub(super) fn template(source: &dyn ValueSource, component: &str, own: Value, mut container: Value) -> Value {
    let get = |name: &str| source.get(&format!("{component}.{name}"));
    let optional = |name| source.optional(get(name));
    for (list, name) in [("args", "extraArgs"), ("env", "env")] {
        let mut items = container[list].as_array().cloned().unwrap_or_default();
        items.extend(source.items(&format!("{component}.{name}")));
        container[list] = items.into();
    }
    let common = json!({
        "name": component,
        "imagePullPolicy": source.get("imagePullPolicy"),
        "resources": get("resources"),
        "securityContext": get("securityContext"),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    let labels = source.call(Function::Merge, &[source.get("commonLabels"), get("podLabels"), labels(component)]);
    let mut template = json!({
        "metadata": {"labels": labels},
        "spec": {
            "containers": [with(container, common)],
            "imagePullSecrets": source.optional(source.get("imagePullSecrets")),
            "priorityClassName": optional("priorityClassName"),
            "nodeSelector": optional("nodeSelector"),
            "tolerations": optional("tolerations"),
            "affinity": optional("affinity"),
            "securityContext": get("podSecurityContext"),
        },
    });
    template["metadata"]["annotations"] = source.optional(match own["metadata"].get("annotations") {
        Some(annotations) => source.call(Function::Merge, &[get("podAnnotations"), annotations.clone()]),
        None => get("podAnnotations"),
    });
    for (name, value) in own["spec"].as_object().into_iter().flatten() {
        template["spec"][name] = value.clone();
    }
    drop_nulls(&mut template);
    template
}

/// What selects a program's pods.
pub(super) fn labels(component: &str) -> Value {
    json!({APP_LABEL: SERVER, COMPONENT_LABEL: component})
}

/// An environment variable that holds a field of the pod.
pub(super) fn field(name: &str, path: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}})
}
