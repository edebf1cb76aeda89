//! Nodes by zone and rack, and what is allocated on each NUMA node.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{ClusterSnapshot, ObjectStore, ResourceKind, format_resources, node_devices};
use crate::api::cpu_set::CpuSet;
use crate::api::kueue::{HOSTNAME_LABEL, Topology};
use crate::api::node_report::{Report, ReportedPodState};
use crate::api::pod::{PodView, is_extended_resource};
use crate::model::node::NodeFacts;
use crate::model::pod_info::PodInfo;
use crate::model::resources::{CPU, MEMORY};
use crate::model::selector::Labels;
use crate::model::{Amount, Name, NamespacedName};
use crate::placement::inspect::NodeSummary;

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// Capacity is stranded if a pending pod fits the node only by its totals. One pod of each job is tried on every node,
/// up to this many checks.
const MAX_FIT_CHECKS: usize = 20_000;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRow {
    pub name: Name,
    pub zone: String,
    pub rack: String,
    /// Why the node takes no pods, or none that its kubelet might pin.
    pub trouble: Option<String>,
    pub cordoned: bool,
    pub ready: bool,
    /// Those that keep away the pods that do not tolerate them.
    pub taints: Vec<String>,
    /// By requests, over the whole node.
    pub totals: Vec<ResourceRow>,
    pub numa_nodes: Vec<NumaRow>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NumaRow {
    pub id: u32,
    /// What the kubelet can pin.
    pub room: Vec<ResourceRow>,
}

/// In CPUs, bytes or devices.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceRow {
    pub resource: Name,
    pub allocatable: f64,
    pub free: f64,
    /// The part of a NUMA node's `free` that no pod can get, as pods that are not pinned have requested it of the node.
    pub unpinned: f64,
    pub stranded: bool,
}

/// Which pod has each CPU and device of one node.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeAllocations {
    pub labels: BTreeMap<Name, Name>,
    pub policy: String,
    pub holders: Vec<AllocatedPod>,
    pub units: Vec<AllocatedUnit>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AllocatedPod {
    pub namespace: Name,
    pub pod: Name,
    pub workload: Option<Name>,
    pub holds: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AllocatedUnit {
    pub numa_node: Option<u32>,
    pub resource: Name,
    pub id: String,
    /// An index into [`NodeAllocations::holders`].
    pub holder: Option<usize>,
    /// Reserved for the system, or unhealthy.
    pub unusable: bool,
}

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeCounts {
    pub all: usize,
    pub cordoned: usize,
    pub not_ready: usize,
    /// With a taint that keeps pods away, other than those that Kubernetes sets for a node's state.
    pub tainted: usize,
}

/// `None` if the user may not list nodes.
pub fn node_counts(snapshot: &ClusterSnapshot) -> Option<NodeCounts> {
    let mut counts = NodeCounts::default();
    for node in snapshot.placement().all_node_facts() {
        counts.all += 1;
        counts.cordoned += usize::from(node.cordoned);
        counts.not_ready += usize::from(!node.ready);
        counts.tainted +=
            usize::from(node.taints.iter().any(|it| it.blocks_scheduling() && !it.is_of_node_condition()));
    }
    snapshot.permissions().has_all(&[ResourceKind::Node]).then_some(counts)
}

/// By zone, rack and name.
pub fn node_rows(snapshot: &mut ClusterSnapshot) -> Vec<NodeRow> {
    // Placement knows stranded capacity by the pods that the extender has refused.
    for pod in sample_pending_pods(snapshot.store()) {
        snapshot.note_refusals(pod);
    }
    let by_gangs = snapshot.note_waiting_gangs();
    let (placement, now) = (snapshot.placement(), snapshot.monotonic_now());
    let topologies = topology_levels(snapshot.store());
    let mut gauges: BTreeMap<_, _> = placement.gauges(now).into_iter().map(|it| (it.node, it.numa_capacity)).collect();
    let mut rows = Vec::new();
    for node in placement.node_summaries(now) {
        let gauges = gauges.remove(&node.facts.name).unwrap_or_default();
        let is_stranded = |numa, resource: &Name| {
            gauges.iter().any(|gauge| gauge.stranded && gauge.numa_node == numa && gauge.resource == *resource)
        };
        let devices = Some(node.devices).filter(|_| placement.dra().catalog().check_listed().is_ok());
        let mut row = node_row(node, is_stranded, &topologies);
        if let Some(devices) = devices {
            row.totals.extend(node_devices::rows(devices, None));
            for numa in &mut row.numa_nodes {
                numa.room.extend(node_devices::rows(devices, Some(numa.id)));
            }
        }
        // What the kubelet does not pin is stranded on the node as a whole.
        for total in &mut row.totals {
            let is_pinned = row.numa_nodes.iter().flat_map(|numa| &numa.room).any(|it| it.resource == total.resource);
            total.stranded = !is_pinned && by_gangs.get(&total.resource).is_some_and(|nodes| nodes.contains(&row.name));
        }
        // Without every pod, a node would seem emptier than it is.
        if !snapshot.permissions().has_all(&[ResourceKind::Pod]) {
            row.totals.clear();
        }
        rows.push(row);
    }
    rows.sort_by(|a, b| (&a.zone, &a.rack, &a.name).cmp(&(&b.zone, &b.rack, &b.name)));
    rows
}

fn node_row(node: NodeSummary, is_stranded: impl Fn(u32, &Name) -> bool, topologies: &[Vec<String>]) -> NodeRow {
    let row = |resource: &Name, allocatable: Amount, free: Amount, stranded| ResourceRow {
        resource: resource.clone(),
        allocatable: allocatable.as_f64(),
        free: free.as_f64(),
        unpinned: 0.0,
        stranded: stranded && node.facts.ready && !node.facts.cordoned,
    };
    let free_by_totals = |resource: &Name| node.facts.allocatable.get(resource).less(node.usage.requests.get(resource));
    let mut numa_nodes = Vec::new();
    for numa in &node.numa_nodes {
        let resources = numa.allocatable.iter().map(|(resource, allocatable)| {
            let free = numa.free.get(resource);
            // Unpinned pods run anywhere, so each NUMA node is given a part in proportion to what it has free.
            let pinnable: Amount = node.numa_nodes.iter().map(|numa| numa.free.get(resource)).sum();
            let taken = pinnable.less(free_by_totals(resource));
            let unpinned = if taken.is_zero() { 0.0 } else { free.as_f64() * taken.as_f64() / pinnable.as_f64() };
            let is_stranded = !free.is_zero() && taken < pinnable && is_stranded(numa.id, resource);
            ResourceRow { unpinned, ..row(resource, allocatable, free, is_stranded) }
        });
        numa_nodes.push(NumaRow { id: numa.id, room: resources.collect() });
    }
    let mut totals = Vec::new();
    for (resource, allocatable) in node.facts.allocatable.iter() {
        if [CPU, MEMORY].contains(&resource.as_str()) || is_extended_resource(resource) {
            totals.push(row(resource, allocatable, free_by_totals(resource), false));
        }
    }
    let NodeFacts { name, labels, cordoned, ready, .. } = node.facts;
    let taints = || node.facts.taints.iter().filter(|taint| taint.blocks_scheduling());
    let trouble = match (ready, cordoned) {
        (false, true) => Some("it is not ready, and cordoned".into()),
        (false, false) => Some("it is not ready".into()),
        (true, true) => Some("it is cordoned".into()),
        (true, false) => taints().find(|it| it.is_of_node_condition()).map(|taint| format!("it has the taint {taint}")),
    };
    let (zone, rack) = zone_and_rack(labels, topologies);
    NodeRow {
        name: name.clone(),
        zone,
        rack,
        trouble: trouble.or(node.report_problem),
        cordoned: *cordoned,
        ready: *ready,
        taints: taints().map(ToString::to_string).collect(),
        totals,
        numa_nodes,
    }
}

fn sample_pending_pods(store: &ObjectStore) -> Vec<PodInfo> {
    let limit = (MAX_FIT_CHECKS / store.all(ResourceKind::Node).count().max(50)).max(2);
    let mut jobs = BTreeSet::new();
    let pending = store.pods().iter().filter(|(_, pod)| pod.awaits_node());
    let one_per_job = pending.filter(|(_, pod)| jobs.insert(pod.controller.as_ref().unwrap_or(&pod.uid)));
    let views = one_per_job.filter_map(|(key, _)| store.read::<PodView>(ResourceKind::Pod, &key.namespace, &key.name));
    views.take(limit).map(|view| PodInfo::of(&view)).collect()
}

/// The node labels of each Topology, from the top down to the racks. The deepest Topology comes first.
fn topology_levels(store: &ObjectStore) -> Vec<Vec<String>> {
    let mut topologies: Vec<Vec<_>> = Vec::new();
    for topology in store.read_all::<Topology>(ResourceKind::Topology) {
        let labels = topology.spec.levels.into_iter().map(|level| level.node_label);
        topologies.push(labels.filter(|label| label != HOSTNAME_LABEL).collect());
    }
    topologies.sort_by_key(|labels| std::cmp::Reverse(labels.len()));
    topologies
}

/// By the deepest Topology whose labels the node has, or else by the usual labels.
fn zone_and_rack(labels: &Labels, topologies: &[Vec<String>]) -> (String, String) {
    let values = |levels: &Vec<String>| levels.iter().map(|level| labels.get(level)).collect::<Option<Vec<_>>>();
    let zone = labels.get(ZONE_LABEL).unwrap_or_default();
    let rack = labels.iter().find(|(key, _)| key.ends_with("rack")).map_or("", |(_, rack)| rack);
    match topologies.iter().find_map(values).as_deref() {
        Some([top, rest @ ..]) if *top == zone || (zone.is_empty() && !rest.is_empty()) => {
            (top.to_string(), rest.join(" / "))
        }
        Some(all @ [_, ..]) => (zone.into(), all.join(" / ")),
        _ => (zone.into(), rack.into()),
    }
}

pub fn allocations(snapshot: &ClusterSnapshot, node: &str) -> Option<NodeAllocations> {
    let node = snapshot.placement().node_summary(node, snapshot.monotonic_now())?;
    let mut allocations = reported_allocations(snapshot, &node);
    if snapshot.placement().dra().catalog().check_listed().is_ok() {
        node_devices::add_allocations(snapshot, node.devices, &mut allocations);
    }
    Some(allocations)
}

fn reported_allocations(snapshot: &ClusterSnapshot, node: &NodeSummary) -> NodeAllocations {
    let labels = node.facts.labels.iter().map(|(key, value)| (key.clone(), value.clone())).collect();
    let Some(report) = node.report else { return NodeAllocations { labels, ..NodeAllocations::default() } };
    let (mut holders, mut units) = (Vec::new(), units(report));
    for pod in report.pods.values().filter(|pod| pod.state != ReportedPodState::Ended) {
        let (mut cpus, mut devices) = (CpuSet::default(), BTreeSet::new());
        for container in pod.containers.values() {
            cpus.add(&container.cpus);
            for (resource, ids) in &container.devices {
                devices.extend(ids.iter().map(|id| (resource, id.as_str())));
            }
        }
        for unit in &mut units {
            let is_own_cpu = unit.resource == CPU && unit.id.parse().is_ok_and(|id| cpus.contains(id));
            if is_own_cpu || devices.contains(&(&unit.resource, unit.id.as_str())) {
                unit.holder = Some(holders.len());
            }
        }
        let blocks = pod.containers.values().filter(|container| !container.init).flat_map(|it| &it.memory);
        let memory = format_resources(&blocks.map(|it| (it.kind.clone(), Amount::from_units(it.bytes))).collect());
        let mut parts = Vec::from_iter((!cpus.is_empty()).then(|| format!("CPUs {cpus}")));
        parts.extend((!memory.is_empty()).then_some(memory));
        parts.extend(devices.iter().map(|(_, id)| id.to_string()));
        if !parts.is_empty() {
            let key = NamespacedName { namespace: pod.namespace.clone(), name: pod.name.clone() };
            let workload = snapshot.store().workload_of_pod(&key).map(|workload| workload.name);
            holders.push(AllocatedPod { namespace: key.namespace, pod: key.name, workload, holds: parts.join(", ") });
        }
    }
    NodeAllocations { labels, policy: report.settings.topology_policy.to_string(), holders, units }
}

fn units(report: &Report) -> Vec<AllocatedUnit> {
    let unit = |numa_node, resource, id, unusable| AllocatedUnit { numa_node, resource, id, holder: None, unusable };
    let mut units = Vec::new();
    for numa in &report.numa_nodes {
        for cpu in numa.cores.iter().flat_map(|core| core.cpus.iter()) {
            units.push(unit(Some(numa.id), CPU.into(), cpu.to_string(), report.reserved_cpus.contains(cpu)));
        }
    }
    for (resource, pool) in &report.devices {
        for device in &pool.devices {
            units.push(unit(device.numa.first().copied(), resource.clone(), device.id.to_string(), !device.healthy));
        }
    }
    units
}
