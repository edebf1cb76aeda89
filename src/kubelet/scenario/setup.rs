//! A scenario's machine and kubelet settings, and the parts of a NodeReport that an agent would make of them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::format::{BadScenario, ListedResources};
use crate::api::cpu_set::{CpuSet, MAX_CPUS};
use crate::api::meta::null_as_default;
use crate::api::node_report::{Core, Device, DevicePool, KubeletSettings, NumaNode};
use crate::model::Name;

#[derive(Debug, Deserialize)]
pub(super) struct ScenarioMachine {
    cpus: Vec<ScenarioCpu>,
    numa_nodes: Vec<ScenarioNumaNode>,
    #[serde(default, deserialize_with = "null_as_default")]
    devices: Vec<ScenarioDevice>,
}

#[derive(Debug, Deserialize)]
struct ScenarioCpu {
    id: u32,
    socket: u32,
    numa: u32,
    core: u32,
    l3: Option<u32>,
}

#[derive(Debug, Deserialize)]
struct ScenarioNumaNode {
    id: u32,
    #[serde(default, deserialize_with = "null_as_default")]
    distances: Vec<u32>,
}

#[derive(Debug, Deserialize)]
struct ScenarioDevice {
    resource: Name,
    id: Name,
    #[serde(default, deserialize_with = "null_as_default")]
    numa: Vec<u32>,
}

/// The fields of a KubeletConfiguration that bear on admission.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ScenarioKubelet {
    topology_manager_policy: Option<Name>,
    topology_manager_scope: Option<Name>,
    topology_manager_policy_options: Option<BTreeMap<Name, Name>>,
    cpu_manager_policy: Option<Name>,
    cpu_manager_policy_options: Option<BTreeMap<Name, Name>>,
    memory_manager_policy: Option<Name>,
    allowed_unsafe_sysctls: Option<Vec<Name>>,
    feature_gates: Option<BTreeMap<Name, bool>>,
}

impl ScenarioKubelet {
    pub fn to_settings(&self) -> KubeletSettings {
        let or =
            |value: &Option<Name>, default| value.clone().filter(|text| !text.is_empty()).unwrap_or(Name::new(default));
        KubeletSettings {
            topology_policy: or(&self.topology_manager_policy, "none"),
            topology_scope: or(&self.topology_manager_scope, "container"),
            topology_options: self.topology_manager_policy_options.clone().unwrap_or_default(),
            cpu_policy: or(&self.cpu_manager_policy, "none"),
            cpu_options: self.cpu_manager_policy_options.clone().unwrap_or_default(),
            memory_policy: or(&self.memory_manager_policy, "None"),
            allowed_unsafe_sysctls: Some(self.allowed_unsafe_sysctls.clone().unwrap_or_default()),
            feature_gates: self.feature_gates.clone().unwrap_or_default(),
        }
    }
}

impl ScenarioMachine {
    pub fn cpus(&self) -> CpuSet {
        self.cpus.iter().map(|cpu| cpu.id).collect()
    }

    pub fn numa_nodes(&self) -> Result<BTreeMap<u32, NumaNode>, BadScenario> {
        let mut nodes = BTreeMap::new();
        for (index, node) in self.numa_nodes.iter().enumerate() {
            let parsed = NumaNode { id: node.id, distances: node.distances.clone(), ..NumaNode::default() };
            if nodes.insert(node.id, parsed).is_some() {
                return Err(BadScenario::new(format_args!("machine.numa_nodes[{index}].id"), "is listed twice"));
            }
        }
        let (mut cores, mut seen) = (BTreeMap::<_, Core>::new(), CpuSet::default());
        for (index, cpu) in self.cpus.iter().enumerate() {
            let bad = |key, problem: &str| Err(BadScenario::new(format_args!("machine.cpus[{index}].{key}"), problem));
            if cpu.id >= MAX_CPUS || seen.contains(cpu.id) {
                return bad("id", &format!("must be below {MAX_CPUS}, and listed once"));
            }
            if !nodes.contains_key(&cpu.numa) {
                return bad("numa", "is not in machine.numa_nodes");
            }
            seen.insert(cpu.id);
            let blank = || Core { socket: cpu.socket, l3: cpu.l3, cpus: CpuSet::default() };
            cores.entry((cpu.numa, cpu.socket, cpu.core)).or_insert_with(blank).cpus.insert(cpu.id);
        }
        for (id, node) in &mut nodes {
            node.cores = cores.iter().filter(|((numa, ..), _)| numa == id).map(|(_, core)| core.clone()).collect();
        }
        Ok(nodes)
    }

    /// A device of the machine that is not allocatable is unhealthy.
    pub fn pools(&self, allocatable: &ListedResources) -> BTreeMap<Name, DevicePool> {
        let healthy: BTreeSet<_> =
            allocatable.devices.iter().flat_map(|(resource, ids)| ids.iter().map(move |id| (resource, id))).collect();
        let mut pools = BTreeMap::<Name, DevicePool>::new();
        for device in &self.devices {
            let healthy = healthy.contains(&(&device.resource, &device.id));
            let parsed = Device { id: device.id.clone(), numa: device.numa.clone(), healthy };
            pools.entry(device.resource.clone()).or_default().devices.push(parsed);
        }
        pools
    }
}
