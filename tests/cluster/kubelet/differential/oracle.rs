//! Asks a real kubelet, and writes down its answer as a step of a scenario.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth::api::cpu_set::CpuSet;
use berth::sandbox::{KubeletVerdict, Node, objects};
use serde_json::{Value, json};

/// The node, as the first keys of a scenario.
pub fn describe(node: &Node, settings: &Value) -> Result<Value> {
    let status = &node.object()?["status"];
    Ok(json!({
        "id": node.name(),
        "kubelet_version": status["nodeInfo"]["kubeletVersion"],
        "machine": node.machine(),
        "kubelet": settings,
        "node_allocatable": status["allocatable"],
        "allocatable": node.allocatable()?,
        "steps": [],
    }))
}

/// Returns the step and the stored pod. A rejected pod stays, so that its removal cannot race with the next step.
pub fn add(node: &Node, name: &str, spec: &Value) -> Result<(Value, Value)> {
    let stored_name = format!("{}-{name}", node.name());
    let pod = node.create_pod("default", objects::pod(&stored_name, spec.clone()))?;
    await_first_sign(node, &pod)?;
    let mut step = json!({"op": "add", "pod": name, "spec": spec, "admitted": true});
    if let KubeletVerdict::Rejected { reason, message } = node.await_verdict(&pod)? {
        json_patch::merge(&mut step, &json!({"admitted": false, "reason": reason, "message": message}));
        return Ok((step, pod));
    }
    step["assigned"] = node.pod_resources()?[format!("default/{stored_name}")].take();
    let uid = pod["metadata"]["uid"].as_str().context("the pod has no UID")?;
    let inits = spec["initContainers"].as_array().into_iter().flatten().filter(|init| init["restartPolicy"].is_null());
    for init in inits.filter_map(|init| init["name"].as_str()) {
        step["init_assigned"][init] = init_holding(node, uid, init)?;
    }
    step["free_memory"] = free_memory(node)?;
    Ok((step, pod))
}

/// Waits until a container has started or the pod has failed, and asks the API server as seldom as it can.
fn await_first_sign(node: &Node, pod: &Value) -> Result<()> {
    let (path, mut pause) = (objects::pod_path(pod), Duration::from_millis(100));
    let mut next_read = Instant::now() + pause;
    node.cluster().wait_until(&format!("the kubelet to look at {path}"), || {
        let started = !node.started_containers(pod).is_empty();
        if started || Instant::now() < next_read {
            return Ok(started);
        }
        pause = (pause * 4).min(Duration::from_secs(1));
        next_read = Instant::now() + pause;
        Ok(node.cluster().get(&path)?["status"]["phase"] == "Failed")
    })
}

/// A forced delete takes effect before the next pod arrives, so nothing need wait for it.
pub fn delete(node: &Node, pod: &Value, force: bool) -> Result<()> {
    if force { node.cluster().force_delete(&objects::pod_path(pod)).map(drop) } else { node.delete_pod(pod) }
}

/// Only the checkpoints show init containers.
fn init_holding(node: &Node, uid: &str, container: &str) -> Result<Value> {
    let cpus: CpuSet =
        checkpoint(node, "cpu_manager_state")?["entries"][uid][container].as_str().unwrap_or("").parse()?;
    let mut holding = json!({"cpus": cpus.iter().collect::<Value>()});
    if !node.machine().devices.is_empty() {
        let devices = checkpoint(node, "device-plugins/kubelet_internal_checkpoint")?;
        let entries = devices["Data"]["PodDeviceEntries"].as_array().into_iter().flatten();
        for entry in entries.filter(|entry| entry["PodUID"] == uid && entry["ContainerName"] == container) {
            let by_node = entry["DeviceIDs"].as_object().into_iter().flat_map(|by_node| by_node.values());
            let ids = by_node.filter_map(Value::as_array).flatten().filter_map(Value::as_str);
            let resource = entry["ResourceName"].as_str().context("a device entry has no resource")?;
            holding["devices"][resource] = json!(ids.collect::<std::collections::BTreeSet<_>>());
        }
    }
    Ok(holding)
}

/// Null unless the memory policy is Static.
fn free_memory(node: &Node) -> Result<Value> {
    let (state, mut free) = (checkpoint(node, "memory_manager_state")?, Value::Null);
    let tables = node.machine().numa_nodes.iter().map(|numa| &state["machineState"][numa.id.to_string()]["memoryMap"]);
    for kind in tables.clone().take(1).filter_map(Value::as_object).flat_map(|table| table.keys()) {
        free[kind] = tables.clone().map(|table| table[kind]["free"].clone()).collect();
    }
    Ok(free)
}

fn checkpoint(node: &Node, file: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(node.paths.kubelet_dir.join(file)).context(file.to_owned())?)?)
}
