//! The state of each reported node, in figures.

use std::collections::BTreeMap;
use std::time::Duration;

use fixedbitset::FixedBitSet;

use super::{MonotonicTime, PlacementCore};
use crate::kubelet::NumaCapacity;
use crate::model::resources::{CPU, MEMORY};
use crate::model::{Amount, Name};

#[derive(Debug, PartialEq)]
pub struct NodeGauges {
    pub node: Name,
    pub report_age: Duration,
    pub in_flight: usize,
    pub room: Vec<NumaGauge>,
}

#[derive(Debug, PartialEq)]
pub struct NumaGauge {
    pub numa_node: u32,
    pub resource: Name,
    pub free: Amount,
    /// Its NUMA node has no CPU or no memory left, or a waiting pod that wants this resource fits only by totals.
    pub stranded: bool,
}

impl PlacementCore {
    pub fn waiting_pods(&self) -> usize {
        self.unschedulable.len()
    }

    pub fn gauges(&self, now: MonotonicTime) -> Vec<NodeGauges> {
        let mut fragmented = BTreeMap::<&Name, FixedBitSet>::new();
        for waiting in self.unschedulable.values() {
            for (resource, _) in waiting.pod.facts.shape.total.iter().filter(|(_, amount)| !amount.is_zero()) {
                fragmented.entry(resource).or_default().union_with(&waiting.fragmented);
            }
        }
        let reported = self.nodes.iter().enumerate().filter(|(_, node)| node.reported.is_some());
        let gauges = reported.map(|(index, node)| {
            let wanted = |resource: &Name| fragmented.get(resource).is_some_and(|nodes| nodes.contains(index));
            let rooms = node.model().map(|kubelet| kubelet.numa_capacity()).unwrap_or_default();
            NodeGauges {
                node: node.name.clone(),
                report_age: node.report_age(now),
                in_flight: node.in_flight.arriving.len(),
                room: rooms.iter().flat_map(|room| gauges_of(room, &wanted)).collect(),
            }
        });
        gauges.collect()
    }
}

fn gauges_of(room: &NumaCapacity, wanted: &impl Fn(&Name) -> bool) -> impl Iterator<Item = NumaGauge> {
    let exhausted =
        [CPU, MEMORY].iter().any(|name| room.allocatable.find(name).is_some() && room.free.get(name).is_zero());
    room.allocatable.iter().map(move |(resource, _)| NumaGauge {
        numa_node: room.id,
        resource: resource.clone(),
        free: room.free.get(resource),
        stranded: exhausted || wanted(resource),
    })
}
