//! Nodes from a folder of real machines' archives.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use berth::api::cpu_set::CpuSet;
use berth::sandbox::{Device, Machine, NodeSpec};
use clap::ValueEnum;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Setup {
    /// single-numa-node, with static CPUs and memory
    Single,
    /// restricted in the pod scope, with whole cores by L3 cache
    Uncore,
    /// best-effort, with CPUs spread over NUMA nodes
    Spread,
    /// Static CPUs, and no Topology Manager policy
    Static,
    /// The kubelet's defaults
    Stock,
}

/// One node for each `.tar.gz` in the folder and each setup that a kubelet survives on it.
pub fn nodes(folder: &Path, setups: &[Setup]) -> Result<Vec<NodeSpec>> {
    let entries = fs::read_dir(folder).with_context(|| folder.display().to_string())?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    let mut nodes = Vec::new();
    for archive in &paths {
        let Some(name) = archive.file_name().and_then(|name| name.to_str()?.strip_suffix(".tar.gz")) else { continue };
        let machine = with_gpus(Machine::from_archive(archive)?);
        for setup in setups {
            let name = format!("{name}-{setup:?}").to_lowercase().replace('_', "-");
            if machine.numa_nodes.iter().any(|node| node.id > 63) && ![Setup::Static, Setup::Stock].contains(setup) {
                eprintln!("{name} is left out: under a Topology Manager policy, a kubelet crashes on ids above 63");
                continue;
            }
            let spec = NodeSpec::new(&name, machine.clone()).settings(settings(*setup, &machine)?);
            nodes.push(NodeSpec { archive: Some(archive.clone()), ..spec });
        }
    }
    ensure!(!nodes.is_empty(), "{} has no .tar.gz that these setups can run on", folder.display());
    Ok(nodes)
}

/// An archive has no devices. Two GPUs go on the first NUMA node, and two on the last that has memory.
fn with_gpus(mut machine: Machine) -> Machine {
    let ids: Vec<_> = machine.numa_nodes.iter().filter(|node| node.memory > 0).map(|node| node.id).collect();
    let places = [ids.first(), ids.first(), ids.last(), ids.last()].into_iter().flatten();
    let gpu = |(index, numa): (usize, &u32)| Device {
        resource: "example.com/gpu".into(),
        id: format!("gpu-{index}"),
        numa: vec![*numa],
    };
    machine.devices = places.enumerate().map(gpu).collect();
    machine
}

fn settings(setup: Setup, machine: &Machine) -> Result<Value> {
    let mut settings = json!({"eventRecordQPS": 1, "eventBurst": 1, "nodeStatusUpdateFrequency": "3s"});
    if setup != Setup::Stock {
        let first_core = machine.cpus.iter().filter(|cpu| cpu.core == machine.cpus[0].core);
        settings["cpuManagerPolicy"] = json!("static");
        settings["reservedSystemCPUs"] = json!(first_core.map(|cpu| cpu.id).collect::<CpuSet>());
    }
    let largest = machine.numa_nodes.iter().max_by_key(|node| node.memory).context("no NUMA node")?;
    let aligned = match setup {
        Setup::Single => json!({
            "topologyManagerPolicy": "single-numa-node",
            "memoryManagerPolicy": "Static",
            "reservedMemory": [{"numaNode": largest.id, "limits": {"memory": "128Mi"}}],
            "kubeReserved": {"memory": "128Mi"},
        }),
        Setup::Uncore => json!({
            "topologyManagerPolicy": "restricted",
            "topologyManagerScope": "pod",
            "cpuManagerPolicyOptions": {"full-pcpus-only": "true", "prefer-align-cpus-by-uncorecache": "true"},
        }),
        Setup::Spread => json!({
            "topologyManagerPolicy": "best-effort",
            "cpuManagerPolicyOptions": {"distribute-cpus-across-numa": "true"},
        }),
        Setup::Static | Setup::Stock => return Ok(settings),
    };
    json_patch::merge(&mut settings, &aligned);
    settings["topologyManagerPolicyOptions"] = json!({"max-allowable-numa-nodes": "64"});
    Ok(settings)
}
