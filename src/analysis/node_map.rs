//! Nodes by zone and rack, and who holds what on each NUMA node.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::snapshot::read;
use super::{ClusterSnapshot, ResourceKind};
use crate::api::cpu_set::CpuSet;
use crate::api::kueue::{HOSTNAME_LABEL, Topology};
use crate::api::node_report::{HeldState, Report};
use crate::api::pod::{PodView, is_extended_resource};
use crate::model::pod_info::PodInfo;
use crate::model::resources::{CPU, MEMORY};
use crate::model::selector::Labels;
use crate::model::{Name, NamespacedName};
use crate::placement::inspect::NodeSummary;

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// Room is stranded if a waiting pod fits the node only by its totals. One pod of each job is tried on every node, up
/// to this many verdicts.
const MAX_VERDICTS: usize = 20_000;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRow {
    pub name: Name,
    pub zone: String,
    pub rack: String,
    pub trouble: Option<String>,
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
    pub stranded: bool,
}

/// Who holds each CPU and device of one node.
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
    /// An index into the holders.
    pub holder: Option<usize>,
    /// Reserved for the system, or unhealthy.
    pub unusable: bool,
}

impl ClusterSnapshot {
    /// By zone, rack and name.
    pub fn nodes(&mut self) -> Vec<NodeRow> {
        self.offer_waiting_pods();
        let (now, levels) = (self.monotonic_now(), self.levels());
        let mut gauges: BTreeMap<_, _> = self.placement.gauges(now).into_iter().map(|it| (it.node, it.room)).collect();
        let row = |NodeSummary { facts, usage, numa_nodes: rooms, report_problem, .. }: NodeSummary| {
            let gauges = gauges.remove(&facts.name).unwrap_or_default();
            let numa_nodes = rooms.iter().map(|numa| {
                let room = numa.allocatable.iter().map(|(resource, all)| {
                    let (free, gauge) = (
                        numa.free.get(resource),
                        gauges.iter().find(|it| it.numa_node == numa.id && it.resource == *resource),
                    );
                    let stranded = !free.is_zero() && gauge.is_some_and(|it| it.stranded);
                    ResourceRow { resource: resource.clone(), allocatable: all.as_f64(), free: free.as_f64(), stranded }
                });
                NumaRow { id: numa.id, room: room.collect() }
            });
            let shown = facts
                .allocatable
                .iter()
                .filter(|(name, _)| [CPU, MEMORY].contains(&name.as_str()) || is_extended_resource(name));
            let totals = shown.map(|(resource, all)| {
                let free = all.less(usage.requests.get(resource)).as_f64();
                ResourceRow { resource: resource.clone(), allocatable: all.as_f64(), free, stranded: false }
            });
            let closed = facts
                .taints
                .iter()
                .find(|taint| taint.blocks_scheduling() && taint.key.starts_with("node.kubernetes.io/"));
            let trouble = closed.map(|taint| format!("it has the taint {taint}")).or(report_problem);
            let (zone, rack) = place(&facts.labels, &levels);
            NodeRow {
                name: facts.name.clone(),
                zone,
                rack,
                trouble,
                totals: totals.collect(),
                numa_nodes: numa_nodes.collect(),
            }
        };
        let mut rows: Vec<_> = self.placement.node_summaries(now).map(row).collect();
        rows.sort_by(|a, b| (&a.zone, &a.rack, &a.name).cmp(&(&b.zone, &b.rack, &b.name)));
        rows
    }

    /// The ledger tells stranded room by the pods that the extender has refused.
    fn offer_waiting_pods(&mut self) {
        let (mut owners, now) = (BTreeSet::new(), self.monotonic_now());
        let waiting = self
            .pods
            .iter()
            .filter(|(_, pod)| pod.awaits_node() && owners.insert(pod.controller.as_ref().unwrap_or(&pod.uid)));
        let views = waiting.filter_map(|(key, _)| self.read::<PodView>(ResourceKind::Pod, &key.namespace, &key.name));
        let pods: Vec<_> = views
            .take((MAX_VERDICTS / self.all(ResourceKind::Node).count().max(50)).max(2))
            .map(|view| PodInfo::of(&view))
            .collect();
        pods.into_iter().for_each(|pod| self.placement.note_refusals(pod, now));
    }

    /// The node labels of each Topology, from the top down to the racks.
    fn levels(&self) -> Vec<Vec<String>> {
        let topologies = self.all(ResourceKind::Topology).filter_map(|object| read::<Topology>(object).ok());
        let labels = |it: Topology| {
            it.spec.levels.into_iter().map(|level| level.node_label).filter(|label| label != HOSTNAME_LABEL).collect()
        };
        let mut levels: Vec<Vec<_>> = topologies.map(labels).collect();
        levels.sort_by_key(|labels| std::cmp::Reverse(labels.len()));
        levels
    }

    pub fn allocations(&self, node: &str) -> Option<NodeAllocations> {
        let state = self.placement.node_summary(node, self.monotonic_now())?;
        let labels = state.facts.labels.iter().map(|(key, value)| (key.clone(), value.clone())).collect();
        let Some(report) = state.report else { return Some(NodeAllocations { labels, ..NodeAllocations::default() }) };
        let mut holdings = NodeAllocations {
            labels,
            policy: report.settings.topology_policy.to_string(),
            holders: Vec::new(),
            units: units(report),
        };
        for pod in report.pods.values().filter(|pod| pod.state != HeldState::Ended) {
            let (mut cpus, mut devices) = (CpuSet::default(), BTreeSet::new());
            for holding in pod.containers.values() {
                cpus.add(&holding.cpus);
                devices.extend(
                    holding
                        .devices
                        .iter()
                        .flat_map(|(resource, ids)| ids.iter().map(move |id| (resource, id.as_str()))),
                );
            }
            for unit in &mut holdings.units {
                let is_own_cpu = unit.resource == CPU && unit.id.parse().is_ok_and(|id| cpus.contains(id));
                if is_own_cpu || devices.contains(&(&unit.resource, unit.id.as_str())) {
                    unit.holder = Some(holdings.holders.len());
                }
            }
            let blocks = pod.containers.values().filter(|it| !it.init).flat_map(|it| &it.memory);
            let memory =
                super::spell(&blocks.map(|it| (it.kind.clone(), crate::model::Amount::from_units(it.bytes))).collect());
            let parts = [(!cpus.is_empty()).then(|| format!("CPUs {cpus}")), Some(memory).filter(|it| !it.is_empty())];
            let holds: Vec<_> =
                parts.into_iter().flatten().chain(devices.iter().map(|(_, id)| id.to_string())).collect();
            if !holds.is_empty() {
                let workload =
                    self.workload_of_pod(&NamespacedName { namespace: pod.namespace.clone(), name: pod.name.clone() });
                let (namespace, pod, holds) = (pod.namespace.clone(), pod.name.clone(), holds.join(", "));
                holdings.holders.push(AllocatedPod { namespace, pod, workload: workload.map(|key| key.name), holds });
            }
        }
        Some(holdings)
    }
}

fn units(report: &Report) -> Vec<AllocatedUnit> {
    let cpus = report.numa_nodes.iter().flat_map(|numa| {
        numa.cores.iter().flat_map(|core| core.cpus.iter()).map(|cpu| {
            let unusable = report.reserved_cpus.contains(cpu);
            AllocatedUnit {
                numa_node: Some(numa.id),
                resource: CPU.into(),
                id: cpu.to_string(),
                holder: None,
                unusable,
            }
        })
    });
    let devices = report.devices.iter().flat_map(|(resource, pool)| {
        pool.devices.iter().map(|device| {
            let (numa_node, id) = (device.numa.first().copied(), device.id.to_string());
            AllocatedUnit { numa_node, resource: resource.clone(), id, holder: None, unusable: !device.healthy }
        })
    });
    cpus.chain(devices).collect()
}

/// By the deepest Topology whose labels the node has, or else by the usual labels.
fn place(labels: &Labels, topologies: &[Vec<String>]) -> (String, String) {
    let values = |levels: &Vec<String>| levels.iter().map(|level| labels.get(level)).collect::<Option<Vec<_>>>();
    let zone = labels.get(ZONE_LABEL).unwrap_or_default();
    match topologies.iter().filter_map(values).next().as_deref() {
        Some([top, rest @ ..]) if *top == zone || (zone.is_empty() && !rest.is_empty()) => {
            (top.to_string(), rest.join(" / "))
        }
        Some(all @ [_, ..]) => (zone.into(), all.join(" / ")),
        _ => (
            zone.into(),
            labels.iter().find(|(key, _)| key.ends_with("rack")).map(|(_, rack)| rack.to_string()).unwrap_or_default(),
        ),
    }
}
