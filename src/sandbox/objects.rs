//! Paths and small manifests, as plain JSON.

use serde_json::{Value, json};

use crate::api::DEFAULT_NAMESPACE;
pub use crate::api::json::{items, text};

/// A pod annotation: its app containers exit after this many seconds. Without it they run until stopped.
pub const RUN_SECONDS: &str = "sandbox.berth.dev/run-seconds";
/// A pod annotation: its containers take this many seconds to stop when told to.
pub const STOP_SECONDS: &str = "sandbox.berth.dev/stop-seconds";
/// A pod annotation: what its app containers exit with after `RUN_SECONDS`, or at once without that.
pub const EXIT_CODE: &str = "sandbox.berth.dev/exit-code";
/// A pod annotation: the address of a pod that really runs, for a program that cannot be told it at start.
pub const ADDRESS: &str = "sandbox.berth.dev/address";

pub const NODE_REPORTS: &str = "/apis/berth.dev/v1/nodereports";

pub fn pods(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods")
}

pub fn jobs(namespace: &str) -> String {
    format!("/apis/batch/v1/namespaces/{namespace}/jobs")
}

pub fn node(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

pub fn node_report(node: &str) -> String {
    format!("{NODE_REPORTS}/{node}")
}

pub fn agent_lease(node: &str) -> String {
    let name = crate::api::node_report::lease_name(node);
    format!("/apis/coordination.k8s.io/v1/namespaces/{DEFAULT_NAMESPACE}/leases/{name}")
}

/// The path of a pod that the API server returned.
pub fn pod_path(pod: &Value) -> String {
    format!("{}/{}", pods(text(&pod["metadata"]["namespace"])), text(&pod["metadata"]["name"]))
}

/// The entry of `status.conditions` with that type.
pub fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind)
}

/// Whether a pod was rejected or failed by itself. One that is deleted while it runs ends as Failed too.
pub fn has_failed(pod: &Value) -> bool {
    let status = &pod["status"];
    status["phase"] == "Failed" && (pod["metadata"]["deletionTimestamp"].is_null() || status["reason"].is_string())
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// A container whose requests equal its limits.
pub fn container(name: &str, limits: Value) -> Value {
    json!({"name": name, "resources": {"requests": limits, "limits": limits}})
}

/// A pod spec with one container, `app`, that requests these CPUs and a little memory.
pub fn guaranteed(cpus: u32) -> Value {
    json!({"containers": [container("app", json!({"cpu": cpus.to_string(), "memory": "64Mi"}))]})
}

/// A pod, from a spec that needs to hold only containers and their resources.
pub fn pod(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": complete(spec)})
}

pub fn guaranteed_pod(name: &str, cpus: u32) -> Value {
    pod(name, guaranteed(cpus))
}

/// A Job of one pod, in a LocalQueue unless `queue` is empty.
pub fn job(name: &str, queue: &str, pod_spec: Value) -> Value {
    let labels = if queue.is_empty() { json!({}) } else { json!({"kueue.x-k8s.io/queue-name": queue}) };
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {"template": {"spec": complete(pod_spec)}},
    })
}

pub fn binding(pod: &str, node: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod}, "target": {"kind": "Node", "name": node}})
}

fn complete(spec: Value) -> Value {
    let mut complete = json!({"restartPolicy": "Never", "dnsPolicy": "Default"});
    json_patch::merge(&mut complete, &spec);
    for kind in ["initContainers", "containers"] {
        let containers = complete.get_mut(kind).and_then(Value::as_array_mut).into_iter().flatten();
        for container in containers.filter_map(Value::as_object_mut) {
            container.entry("image").or_insert(json!("nothing:1"));
        }
    }
    complete
}
