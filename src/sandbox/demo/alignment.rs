//! The profile `dra`: pods whose GPUs come from a DRA driver, which the kubelet does not align with their CPUs.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::print;
use crate::sandbox::dra::{DraDevice, LocatedBy};
use crate::sandbox::{Cluster, Machine, Node, NodeSpec};

const PODS: &str = include_str!("../../../examples/alignment/pods.yaml");
const POD_COUNT: usize = 4;

pub const DESCRIPTION: &str =
    "The node has two NUMA nodes, each with 16 CPUs to give, and 2 GPUs and a NIC from DRA drivers.";

pub fn nodes() -> Vec<NodeSpec> {
    let node = NodeSpec::small("dra-a")
        .machine(Machine::builder().cores_per_numa(17).build())
        .settings(json!({"reservedSystemCPUs": "0,17"}))
        .dra(DraDevice::located_by(LocatedBy::PciAddress, "gpu.example.com", &[2, 2]))
        .dra(DraDevice::located_by(LocatedBy::VendorAttribute, "nic.example.com", &[1, 1]));
    vec![node]
}

pub fn config() -> Value {
    json!({"berth": {"steerKubelet": true}})
}

pub fn show(cluster: &Cluster, nodes: &[Node]) -> Result<()> {
    print("\nSubmitting four pods of 4 CPUs and a GPU, with berth.dev/numa: single\n");
    let node = nodes.first().context("there is no node")?;
    cluster.apply(PODS)?;
    let pods = cluster.wait_for("the driver to prepare each pod's GPU", || {
        Ok(Some(node.dra_records().pods).filter(|pods| pods.len() == POD_COUNT))
    })?;
    let list = |ids: &BTreeSet<u32>| ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    print(&format!("{:<22}{:<8}{:<10}CPU NUMA", "POD", "GPU", "GPU NUMA"));
    for (name, pod) in &pods {
        let devices = pod.devices.iter().cloned().collect::<Vec<_>>().join(",");
        print(&format!("{name:<22}{devices:<8}{:<10}{}", list(&pod.device_numa_nodes), list(&pod.cpu_numa_nodes)));
    }
    let misaligned = pods.values().filter(|pod| !pod.is_aligned()).count();
    print(&format!(
        "\nPods whose GPU is not beside their CPUs: {misaligned}, as the kubelet and the driver report them."
    ));
    Ok(())
}
