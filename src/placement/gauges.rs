//! The state of each reported node, in figures.

use std::collections::BTreeMap;
use std::time::Duration;

use fixedbitset::FixedBitSet;

use super::node_cache::{NodeCache, NodeIndex};
use super::node_info::NodeInfo;
use super::unschedulable::UnschedulablePods;
use super::{MonotonicTime, StrandedNodes};
use crate::model::resources::{CPU, MEMORY};
use crate::model::{Amount, Name};

#[derive(Debug, PartialEq)]
pub struct NodeGauges {
    pub node: Name,
    pub report_age: Duration,
    pub in_flight: usize,
    pub numa_capacity: Vec<NumaGauge>,
}

#[derive(Debug, PartialEq)]
pub struct NumaGauge {
    pub numa_node: u32,
    pub resource: Name,
    pub free: Amount,
    /// The NUMA node is out of CPU or memory, or a waiting pod or gang that wants this resource cannot use it.
    pub stranded: bool,
}

/// For each resource: the nodes on which an unschedulable pod that wants it fits only by totals, or on which
/// it is stranded for a gang.
pub struct FragmentedNodes(BTreeMap<Name, FixedBitSet>);

impl FragmentedNodes {
    pub(super) fn of(unschedulable: &UnschedulablePods, by_gangs: &StrandedNodes, nodes: &NodeCache) -> Self {
        let mut fragmented = BTreeMap::<Name, FixedBitSet>::new();
        for (resource, names) in by_gangs {
            fragmented
                .insert(resource.clone(), names.iter().filter_map(|name| Some(nodes.index_of(name)?.0)).collect());
        }
        for (pod, nodes) in unschedulable.fragmented_nodes() {
            for (resource, _) in pod.facts.shape.total.iter().filter(|(_, amount)| !amount.is_zero()) {
                fragmented.entry(resource.clone()).or_default().union_with(nodes);
            }
        }
        Self(fragmented)
    }
}

pub(super) fn node_gauges<'a>(
    nodes: impl Iterator<Item = (NodeIndex, &'a NodeInfo)>,
    FragmentedNodes(fragmented): &FragmentedNodes,
    now: MonotonicTime,
) -> Vec<NodeGauges> {
    let mut gauges = Vec::new();
    for (index, node) in nodes.filter(|(_, node)| node.reported.is_some()) {
        let mut room = Vec::new();
        for numa in node.model().map(|kubelet| kubelet.numa_capacity()).unwrap_or_default() {
            let exhausted =
                [CPU, MEMORY].iter().any(|name| numa.allocatable.find(name).is_some() && numa.free.get(name).is_zero());
            for (resource, _) in numa.allocatable.iter() {
                let stranded = exhausted || fragmented.get(resource).is_some_and(|nodes| nodes.contains(index.0));
                let free = numa.free.get(resource);
                room.push(NumaGauge { numa_node: numa.id, resource: resource.clone(), free, stranded });
            }
        }
        let in_flight = node.in_flight.arriving.len();
        gauges.push(NodeGauges {
            node: node.name.clone(),
            report_age: node.report_age(now),
            in_flight,
            numa_capacity: room,
        });
    }
    gauges
}
