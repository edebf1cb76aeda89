//! Table and property tests. What they expect of the kubelet is checked on real ones in `tests/cluster/kubelet`.

mod any_order;
mod equivalence;
mod large_machines;
mod merge;
mod nondeterminism;
mod reasons;
mod recorded_verdicts;
mod reports;
mod scenarios;
mod versions;

use serde_json::{Value, json};

use super::{AdmitResult, Kubelet, PodAllocation};
use crate::api::node_report::{Core, Device, MemoryTable, NumaNode, Report};
use crate::model::pod::PodShape;
use crate::model::reason::KubeletReason;

const GPU: &str = "example.com/gpu";

/// A report under construction. CPUs are numbered core by core, and CPU 0 is reserved.
#[derive(Clone)]
struct Node(Report);

impl Node {
    fn new(policy: &str, numa_nodes: u32, cores: u32, threads: u32) -> Self {
        let core = |id, index| {
            let first = (id * cores + index) * threads;
            Core { cpus: (first..first + threads).collect(), socket: id, l3: None }
        };
        let node =
            |id| NumaNode { id, cores: (0..cores).map(|index| core(id, index)).collect(), ..NumaNode::default() };
        let settings = json!({"topologyPolicy": policy, "topologyScope": "container", "cpuPolicy": "static", "memoryPolicy": "None"});
        let report = serde_json::from_value(json!({"settings": settings, "reservedCpus": "0"})).unwrap();
        Self(Report { numa_nodes: (0..numa_nodes).map(node).collect(), ..report })
    }

    /// 7 and 8 CPUs are free.
    fn small() -> Self {
        Self::new("single-numa-node", 2, 8, 1)
    }

    fn memory(mut self, gibibytes: u64) -> Self {
        self.0.settings.memory_policy = "Static".into();
        let table = MemoryTable { allocatable: gibibytes << 30, free: gibibytes << 30 };
        for node in &mut self.0.numa_nodes {
            node.memory = [("memory".into(), table)].into();
        }
        self
    }

    fn gpus(mut self, counts: &[u32]) -> Self {
        let devices = (0..).zip(counts).flat_map(|(node, count)| {
            (0..*count).map(move |index| Device {
                id: format!("g{node}-{index}").into(),
                numa: vec![node],
                healthy: true,
            })
        });
        self.0.devices.entry(GPU.into()).or_default().devices = devices.collect();
        self
    }

    /// Lays JSON over the report.
    fn with(self, patch: Value) -> Self {
        let mut report = json!(self.0);
        json_patch::merge(&mut report, &patch);
        Self(serde_json::from_value(report).unwrap())
    }

    fn cpu_option(self, name: &str) -> Self {
        self.with(json!({"settings": {"cpuOptions": {name: "true"}}}))
    }

    /// With these pods admitted, as `p0`, `p1` and so on.
    fn running(&self, pods: &[Value]) -> Kubelet {
        let mut kubelet = Kubelet::from_report(&self.0).unwrap();
        for (index, spec) in pods.iter().enumerate() {
            kubelet.add_pod(format!("p{index}").as_str().into(), &admitted(&kubelet, spec));
        }
        kubelet
    }
}

/// A Guaranteed container that pins nothing more than `limits` names, but for a little memory.
fn container(name: &str, limits: Value) -> Value {
    let mut all = json!({"cpu": "500m", "memory": "1Gi"});
    json_patch::merge(&mut all, &limits);
    json!({"name": name, "resources": {"limits": all}})
}

fn pod(limits: Value) -> Value {
    json!({"containers": [container("app", limits)]})
}

fn cpus(count: u32) -> Value {
    pod(json!({"cpu": count}))
}

fn with_init(init: Value, app: Value) -> Value {
    json!({"initContainers": [container("setup", init)], "containers": [container("app", app)]})
}

fn shape(spec: &Value) -> PodShape {
    PodShape::parse(&serde_json::from_value(spec.clone()).unwrap()).unwrap()
}

#[track_caller]
fn admitted(kubelet: &Kubelet, spec: &Value) -> PodAllocation {
    match kubelet.predict(&shape(spec)) {
        AdmitResult::Admit(allocation) => allocation,
        other => panic!("{spec} got {other:?}"),
    }
}

#[track_caller]
fn rejection(kubelet: &Kubelet, spec: &Value) -> KubeletReason {
    match kubelet.predict(&shape(spec)) {
        AdmitResult::Reject(reason) => reason,
        other => panic!("{spec} got {other:?}"),
    }
}

#[track_caller]
fn uncertainty(kubelet: &Kubelet, spec: &Value) -> KubeletReason {
    match kubelet.predict(&shape(spec)) {
        AdmitResult::Uncertain(reason) => reason,
        other => panic!("{spec} got {other:?}"),
    }
}
