//! What a kubelet does with pods, as seen from its container runtime and its pod-resources API.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::Node;
use crate::agent::pod_resources::{Devices, Memory, PodResources};
use crate::api::json::{items, text};
use crate::sandbox::{objects, runtime};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KubeletVerdict {
    Admitted,
    Rejected { reason: String, message: String },
}

impl Node {
    /// Creates the pod on this node, past any scheduler, and returns it as stored.
    pub fn create_pod(&self, namespace: &str, mut pod: Value) -> Result<Value> {
        json_patch::merge(&mut pod, &json!({"spec": {"nodeName": self.name()}}));
        self.cluster.create(&objects::pods(namespace), &pod)
    }

    /// Waits until the kubelet rejects a stored pod, or has started all its app containers.
    pub fn await_verdict(&self, pod: &Value) -> Result<KubeletVerdict> {
        let names = items(&pod["spec"]["containers"]).iter().map(|container| text(&container["name"]).to_owned());
        let wanted: BTreeSet<_> = names.collect();
        self.cluster.wait_for(&format!("a verdict on {}", objects::pod_path(pod)), || {
            let started = self.started_containers(pod);
            if !started.is_empty() {
                return Ok(started.is_superset(&wanted).then_some(KubeletVerdict::Admitted));
            }
            let status = &self.cluster.get(&objects::pod_path(pod))?["status"];
            let rejected = status["phase"] == "Failed" && self.started_containers(pod).is_empty();
            Ok(rejected.then(|| KubeletVerdict::Rejected {
                reason: text(&status["reason"]).into(),
                message: text(&status["message"]).into(),
            }))
        })
    }

    /// The names of a stored pod's containers that have been started, whether or not they still run.
    pub fn started_containers(&self, pod: &Value) -> BTreeSet<String> {
        self.containers.records.lock().started_containers(text(&pod["metadata"]["uid"]))
    }

    /// Makes a stored pod's running containers exit with that code.
    pub fn finish_pod(&self, pod: &Value, exit_code: i32) -> Result<()> {
        let ended = self.containers.records.lock().exit_containers(text(&pod["metadata"]["uid"]), exit_code);
        ensure!(ended > 0, "{} has no running container on {}", objects::pod_path(pod), self.name());
        Ok(())
    }

    /// Deletes a stored pod gracefully, and waits until the kubelet has released its resources.
    pub fn delete_pod(&self, pod: &Value) -> Result<()> {
        let path = objects::pod_path(pod);
        let key = format!("{}/{}", text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
        self.cluster.delete(&path)?;
        self.cluster.wait_until(&format!("{path} to go"), || {
            Ok(self.cluster.find(&path)?.is_none() && self.pod_resources()?.get(&key).is_none())
        })
    }

    /// What each app container and sidecar holds, by `namespace/pod` and then by container. An assignment is
    /// `{cpus: [id], devices: {resource: [id]}, memory: [{type, bytes, numa: [id]}]}`, without its empty keys.
    pub fn pod_resources(&self) -> Result<Value> {
        let socket = self.pod_resources_socket();
        let pods = runtime().block_on(async { PodResources::connect(&socket).await?.list().await })?;
        let pods = pods.into_iter().map(|pod| {
            let containers = pod.containers.into_iter().map(|c| (c.name, assignment(c.cpus, c.devices, c.memory)));
            (format!("{}/{}", pod.namespace, pod.name), containers.collect::<Value>())
        });
        Ok(pods.collect())
    }

    /// What the kubelet may allocate in all, in the form of an assignment.
    pub fn allocatable(&self) -> Result<Value> {
        let socket = self.pod_resources_socket();
        let all = runtime().block_on(async { PodResources::connect(&socket).await?.allocatable().await })?;
        Ok(assignment(all.cpus, all.devices, all.memory))
    }
}

fn assignment(mut cpus: Vec<i64>, devices: Vec<Devices>, memory: Vec<Memory>) -> Value {
    cpus.sort_unstable();
    let mut ids: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for entry in devices {
        ids.entry(entry.resource).or_default().extend(entry.ids);
    }
    let mut blocks: Vec<_> =
        memory.into_iter().map(|m| (m.kind, m.topology.unwrap_or_default().ids(), m.bytes)).collect();
    blocks.sort();
    let blocks = blocks.into_iter().map(|(kind, numa, bytes)| json!({"type": kind, "bytes": bytes, "numa": numa}));
    let parts = [("cpus", json!(cpus)), ("devices", json!(ids)), ("memory", blocks.collect())];
    let filled = parts.into_iter().filter(|(_, part)| *part != json!([]) && *part != json!({}));
    filled.collect()
}
