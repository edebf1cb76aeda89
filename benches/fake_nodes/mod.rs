//! GPU nodes that exist only in memory, with berth's model in place of a kubelet. Good for timing, not for judging it.

#![allow(dead_code, reason = "each benchmark uses a part")]

#[cfg(feature = "sandbox")]
pub mod claims;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth::api::config::Config;
use berth::api::node_report::{Report, ReportedPod, ReportedPodState};
use berth::kubelet::{AdmitResult, Kubelet};
use berth::model::pod::PodShape;
use berth::model::pod_info::PodInfo;
use berth::placement::{NodeObject, PlacementCore, PlacementSettings};
use serde_json::{Value, from_value, json};

pub const GPU: &str = "example.com/gpu";
pub const NOW: Duration = Duration::from_secs(100_000);

/// Two NUMA nodes of 32 CPUs and 4 GPUs under `single-numa-node`, with CPU 0 reserved.
pub struct FakeNode {
    pub name: String,
    pub object: Value,
    pub report: Report,
    /// Under DRA: the UID of the pod that last got each GPU.
    claimed_gpus: BTreeMap<usize, String>,
}

/// The spec of a Guaranteed pod.
pub fn pinned(cpus: u32, gpus: u32) -> Value {
    let mut limits = json!({"cpu": cpus.to_string(), "memory": format!("{}Gi", 4 * cpus)});
    if gpus > 0 {
        limits[GPU] = json!(gpus.to_string());
    }
    json!({"containers": [{"name": "app", "resources": {"requests": limits, "limits": limits}}]})
}

pub fn pod(name: &str, spec: &Value) -> Value {
    let class = if spec["containers"][0]["resources"]["limits"].is_null() { "Burstable" } else { "Guaranteed" };
    json!({"metadata": {"namespace": "team", "name": name, "uid": name}, "spec": spec, "status": {"qosClass": class}})
}

pub fn parse(pod: &Value) -> PodInfo {
    PodInfo::of(&from_value(pod.clone()).unwrap())
}

pub fn placement_core(nodes: &[FakeNode]) -> PlacementCore {
    let mut placement = PlacementCore::new(PlacementSettings::new(&Config::default()));
    for node in nodes {
        let name = node.name.as_str().into();
        placement.set_node(&name, NodeObject::of(&from_value(node.object.clone()).unwrap()).ok());
        placement.set_heartbeat(&name, Some(NOW), NOW);
        node.send_report(&mut placement);
    }
    placement
}

impl FakeNode {
    /// In racks of 20 and blocks of 500.
    pub fn new(index: usize) -> Self {
        let name = format!("gpu-node-{index:04}");
        let labels = json!({
            "block": format!("b{}", index / 500), "rack": format!("r{}", index / 20), "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", "node.kubernetes.io/instance-type": "gpu-8x",
            "topology.kubernetes.io/region": "north", "topology.kubernetes.io/zone": "north-a",
        });
        let allocatable = json!({"cpu": "63", "memory": "512Gi", "ephemeral-storage": "1Ti", GPU: "8", "pods": "110"});
        let object = json!({
            "metadata": {"name": name, "uid": name, "labels": labels, "annotations": {"berth.dev/reported": name}},
            "status": {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]},
        });
        let numa_nodes = [0, 1].map(|id| {
            let cores: Vec<_> =
                (32 * id..32 * id + 32).map(|cpu| json!({"cpus": cpu.to_string(), "socket": id})).collect();
            json!({"id": id, "cores": cores})
        });
        let device =
            |gpu| json!({"id": format!("GPU-{index:08}-0000-0000-0000-{gpu:012}"), "numa": [gpu / 4], "healthy": true});
        let settings = json!({"topologyPolicy": "single-numa-node", "topologyScope": "pod", "cpuPolicy": "static", "memoryPolicy": "None"});
        let report = json!({
            "nodeUid": name, "settings": settings, "numaNodes": numa_nodes, "reservedCpus": "0",
            "devices": {GPU: {"devices": (0..8).map(device).collect::<Vec<_>>()}},
        });
        Self { name, object, report: from_value(report).unwrap(), claimed_gpus: BTreeMap::new() }
    }

    /// Binds the pod here if the kubelet would admit it, and adds it to the report.
    pub fn admit(&mut self, pod: &mut Value) -> bool {
        if pod["status"]["qosClass"] == "Guaranteed" {
            let shape = PodShape::parse(&from_value(pod["spec"].clone()).unwrap()).unwrap();
            let AdmitResult::Admit(allocation) = Kubelet::from_report(&self.report).unwrap().predict(&shape) else {
                return false;
            };
            let text = |key: &str| pod["metadata"][key].as_str().unwrap();
            let (namespace, name, uid) = (text("namespace").into(), text("name").into(), text("uid").into());
            let containers = allocation.holdings().map(|(name, holding)| (name.clone(), holding)).collect();
            self.report
                .pods
                .insert(uid, ReportedPod { namespace, name, state: ReportedPodState::Admitted, containers });
        }
        pod["spec"]["nodeName"] = json!(self.name);
        pod["status"]["startTime"] = json!("2030-01-01T00:00:00Z");
        true
    }

    pub fn send_report(&self, placement: &mut PlacementCore) {
        placement.set_report(&self.name.as_str().into(), Some(Arc::new(self.report.clone())), NOW);
    }
}
