//! Turns a scenario's machine and settings into the report that an agent would write for the empty node.

use std::collections::{BTreeMap, BTreeSet};

use super::format::{BadScenario, ListedResources, Scenario, ScenarioKubelet, ScenarioMachine};
use crate::api::cpu_set::{CpuSet, MAX_CPUS};
use crate::api::node_report::{Core, Device, DevicePool, KubeletSettings, MemoryTable, NumaNode, Report};
use crate::model::resources::is_hugepages;
use crate::model::{Name, Resources};

impl Scenario {
    pub fn allocatable_totals(&self) -> Result<Resources, BadScenario> {
        Resources::parse(&self.node_allocatable)
            .map_err(|error| BadScenario::new(format_args!("node_allocatable.{}", error.resource), error.source))
    }

    pub fn to_report(&self) -> Result<Report, BadScenario> {
        if let Some(report) = &self.report {
            return Ok(report.clone());
        }
        let missing = |key| BadScenario::new(key, "missing; give machine, kubelet and allocatable, or else report");
        let hardware = self.machine.as_ref().ok_or_else(|| missing("machine"))?;
        let settings = self.kubelet.as_ref().ok_or_else(|| missing("kubelet"))?.to_settings();
        let allocatable = self.allocatable.as_ref().ok_or_else(|| missing("allocatable"))?;

        let mut nodes = numa_nodes(hardware)?;
        if settings.memory_policy == "Static" {
            self.add_memory(&mut nodes, allocatable)?;
        }
        let all: CpuSet = hardware.cpus.iter().map(|cpu| cpu.id).collect();
        Ok(Report {
            kubelet_version: self.kubelet_version.clone().unwrap_or_default(),
            settings,
            numa_nodes: nodes.into_values().collect(),
            reserved_cpus: all.without(&allocatable.cpus.iter().copied().collect()),
            devices: pools(hardware, allocatable),
            ..Report::default()
        })
    }

    fn add_memory(
        &self,
        nodes: &mut BTreeMap<u32, NumaNode>,
        allocatable: &ListedResources,
    ) -> Result<(), BadScenario> {
        // Only the Node shows page sizes of which there is no page.
        let page_sizes = self.node_allocatable.keys().filter(|name| is_hugepages(name));
        let empty: BTreeMap<_, _> = page_sizes.map(|name| (name.clone(), MemoryTable::default())).collect();
        nodes.values_mut().for_each(|node| node.memory = empty.clone());
        for (index, block) in allocatable.memory.iter().enumerate() {
            let node = block.numa.first().filter(|_| block.numa.len() == 1).and_then(|id| nodes.get_mut(id));
            let node = node.ok_or_else(|| {
                BadScenario::new(format_args!("allocatable.memory[{index}].numa"), "must be one of the NUMA nodes")
            })?;
            node.memory.insert(block.kind.clone(), MemoryTable { allocatable: block.bytes, free: block.bytes });
        }
        Ok(())
    }
}

impl ScenarioKubelet {
    fn to_settings(&self) -> KubeletSettings {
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

fn numa_nodes(hardware: &ScenarioMachine) -> Result<BTreeMap<u32, NumaNode>, BadScenario> {
    let mut nodes = BTreeMap::new();
    for (index, node) in hardware.numa_nodes.iter().enumerate() {
        let parsed = NumaNode { id: node.id, distances: node.distances.clone(), ..NumaNode::default() };
        if nodes.insert(node.id, parsed).is_some() {
            return Err(BadScenario::new(format_args!("machine.numa_nodes[{index}].id"), "is listed twice"));
        }
    }
    let (mut cores, mut seen) = (BTreeMap::<_, Core>::new(), CpuSet::default());
    for (index, cpu) in hardware.cpus.iter().enumerate() {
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
fn pools(hardware: &ScenarioMachine, allocatable: &ListedResources) -> BTreeMap<Name, DevicePool> {
    let healthy: BTreeSet<_> =
        allocatable.devices.iter().flat_map(|(resource, ids)| ids.iter().map(move |id| (resource, id))).collect();
    let mut pools = BTreeMap::<Name, DevicePool>::new();
    for device in &hardware.devices {
        let healthy = healthy.contains(&(&device.resource, &device.id));
        let parsed = Device { id: device.id.clone(), numa: device.numa.clone(), healthy };
        pools.entry(device.resource.clone()).or_default().devices.push(parsed);
    }
    pools
}
