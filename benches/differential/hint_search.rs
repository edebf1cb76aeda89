//! Measures the time that a real kubelet spends on one pod's topology hints, beside the model's estimate.

use anyhow::{Result, anyhow};
use berth::kubelet::Kubelet;
use berth::kubelet::scenario::Scenario;
use berth::model::pod::PodShape;
use berth::sandbox::{Cluster, Machine, NodeSpec, objects};
use serde::Deserialize;
use serde_json::json;

use crate::differential::oracle;

struct Case {
    policy: &'static str,
    numa_nodes: u32,
    /// On each NUMA node, if the pod is to get one of its own.
    cpus: Option<u32>,
    /// Kinds of memory that are pinned.
    memory: usize,
    /// For each kind of device, how many there are. They go on one NUMA node after another.
    devices: &'static [u32],
}

const SINGLE: &str = "single-numa-node";
/// Each takes a few seconds at most. The cost doubles with each NUMA node, so larger machines follow from these.
const CASES: [Case; 15] = [
    Case { policy: SINGLE, numa_nodes: 16, cpus: Some(2), memory: 0, devices: &[] },
    Case { policy: SINGLE, numa_nodes: 14, cpus: Some(16), memory: 0, devices: &[] },
    Case { policy: SINGLE, numa_nodes: 16, cpus: Some(8), memory: 0, devices: &[] },
    Case { policy: SINGLE, numa_nodes: 17, cpus: None, memory: 1, devices: &[] },
    Case { policy: SINGLE, numa_nodes: 19, cpus: None, memory: 1, devices: &[] },
    Case { policy: SINGLE, numa_nodes: 17, cpus: None, memory: 2, devices: &[] },
    Case { policy: "none", numa_nodes: 19, cpus: None, memory: 1, devices: &[] },
    Case { policy: SINGLE, numa_nodes: 18, cpus: None, memory: 0, devices: &[4] },
    Case { policy: "best-effort", numa_nodes: 20, cpus: None, memory: 0, devices: &[4] },
    Case { policy: SINGLE, numa_nodes: 17, cpus: None, memory: 0, devices: &[68] },
    Case { policy: "restricted", numa_nodes: 11, cpus: Some(2), memory: 1, devices: &[] },
    Case { policy: "restricted", numa_nodes: 7, cpus: Some(2), memory: 1, devices: &[7] },
    Case { policy: "best-effort", numa_nodes: 8, cpus: Some(2), memory: 1, devices: &[8] },
    Case { policy: "restricted", numa_nodes: 6, cpus: Some(2), memory: 1, devices: &[6, 6] },
    Case { policy: "restricted", numa_nodes: 4, cpus: Some(2), memory: 2, devices: &[4, 4, 4] },
];

pub fn run(cluster: &Cluster) -> Result<()> {
    println!("policy            NUMA nodes  CPUs  kinds of memory  devices     estimated s  CPU s  peak MiB");
    for (index, case) in CASES.iter().enumerate() {
        let (spec, limits) = case.node_and_limits(&format!("hints-{index}"));
        let settings = spec.settings.clone();
        let node = cluster.start_node(spec)?;
        let report = Scenario::deserialize(oracle::describe(&node, &settings)?)?.to_report()?;
        let pod = json!({"containers": [objects::container("app", limits)]});
        let model = Kubelet::from_report(&report).map_err(|why| anyhow!("{why}"))?;
        let estimate = model.hint_search_seconds(&PodShape::parse(&Deserialize::deserialize(&pod)?)?);

        let before = node.kubelet().cpu_seconds()?;
        node.await_verdict(&node.create_pod("default", objects::pod(node.name(), pod))?)?;
        let (seconds, peak) = (node.kubelet().cpu_seconds()? - before, node.kubelet().peak_mib()?);
        let Case { policy, numa_nodes, memory, .. } = case;
        let (cpus, devices) = (case.cpus.unwrap_or(0) * numa_nodes, format!("{:?}", case.devices));
        println!(
            "{policy:<17} {numa_nodes:>10} {cpus:>5} {memory:>16}  {devices:<11} {estimate:>11.2} {seconds:>6.2} {peak:>9.0}"
        );
    }
    Ok(())
}

impl Case {
    fn node_and_limits(&self, name: &str) -> (NodeSpec, serde_json::Value) {
        let mut machine = Machine::builder().sockets(self.numa_nodes).cores_per_numa(self.cpus.unwrap_or(1));
        let mut limits = json!({"cpu": if self.cpus.is_some() { "1" } else { "100m" }, "memory": "1Gi"});
        for (kind, count) in self.devices.iter().enumerate() {
            let resource = format!("example.com/device{kind}");
            let on = |id| count / self.numa_nodes + u32::from(id < count % self.numa_nodes);
            machine = machine.devices(&resource, &(0..self.numa_nodes).map(on).collect::<Vec<_>>());
            limits[resource] = json!("1");
        }
        if self.memory > 1 {
            machine = machine.hugepages_per_numa("hugepages-1Gi", 2);
            limits["hugepages-1Gi"] = json!("1Gi");
        }
        let mut spec = NodeSpec::small(name).machine(machine.build()).settings(json!({
            "topologyManagerPolicy": self.policy,
            "topologyManagerPolicyOptions": {"max-allowable-numa-nodes": "64"},
        }));
        if self.memory > 0 {
            spec = spec.settings(json!({
                "memoryManagerPolicy": "Static",
                "reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}],
                "kubeReserved": {"memory": "1Gi"},
            }));
        }
        (spec, limits)
    }
}
