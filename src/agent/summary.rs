//! Free capacity per NUMA node, in a line for `kubectl get nodereports`.

use crate::api::anchor::NUMA_ANCHOR;
use crate::api::node_report::{NumaNode, Report, ReportedAllocation, ReportedPodState};

/// Such as `0: 2 cpu, 1 gpu; 1: 3 cpu, 0 gpu`.
pub fn free_capacity(report: &Report) -> String {
    let holdings = |ended: bool| -> Vec<&ReportedAllocation> {
        let pods = report.pods.values().filter(|pod| (pod.state == ReportedPodState::Ended) == ended);
        pods.flat_map(|pod| pod.containers.values()).collect()
    };
    let (held, released) = (holdings(false), holdings(true));
    let nodes = report.numa_nodes.iter().filter_map(|node| {
        let amounts = cpus(report, node, &held).into_iter().chain(memory(node, &released));
        let amounts: Vec<String> = amounts.chain(devices(report, node, &held)).collect();
        (!amounts.is_empty()).then(|| format!("{}: {}", node.id, amounts.join(", ")))
    });
    nodes.collect::<Vec<_>>().join("; ")
}

fn cpus(report: &Report, node: &NumaNode, held: &[&ReportedAllocation]) -> Option<String> {
    let is_free = |cpu: &u32| !report.reserved_cpus.contains(*cpu) && !held.iter().any(|held| held.cpus.contains(*cpu));
    let free = node.cores.iter().flat_map(|core| core.cpus.iter()).filter(is_free);
    (report.settings.cpu_policy == "static").then(|| format!("{} cpu", free.count()))
}

fn memory<'a>(node: &'a NumaNode, released: &'a [&ReportedAllocation]) -> impl Iterator<Item = String> + 'a {
    node.memory.iter().filter(|(_, table)| table.allocatable > 0).map(|(kind, table)| {
        let blocks = released.iter().flat_map(|holding| &holding.memory);
        let refunds = blocks.filter(|block| block.kind == *kind && block.numa.contains(&node.id));
        let free = refunds.fold(table.free, |free, block| free.saturating_add(block.bytes)).min(table.allocatable);
        if free >= 1 << 30 { format!("{}Gi {kind}", free >> 30) } else { format!("{}Mi {kind}", free >> 20) }
    })
}

fn devices<'a>(
    report: &'a Report,
    node: &'a NumaNode,
    held: &'a [&ReportedAllocation],
) -> impl Iterator<Item = String> + 'a {
    let placed = report
        .devices
        .iter()
        .filter(|(resource, _)| *resource != NUMA_ANCHOR)
        .filter(|(_, pool)| pool.devices.iter().any(|device| !device.numa.is_empty()));
    placed.map(|(resource, pool)| {
        let taken = |id| held.iter().any(|held| held.devices.get(resource).is_some_and(|ids| ids.contains(id)));
        let free =
            pool.devices.iter().filter(|device| device.healthy && device.numa.contains(&node.id) && !taken(&device.id));
        format!("{} {}", free.count(), resource.rsplit('/').next().unwrap_or_default())
    })
}
