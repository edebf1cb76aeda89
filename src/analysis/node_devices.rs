//! A node's own DRA devices in the node map, under the names of their drivers.

use std::collections::BTreeMap;

use super::ClusterSnapshot;
use super::node_map::{AllocatedPod, AllocatedUnit, NodeAllocations, ResourceRow};
use crate::dra::{DeviceNuma, NodeDevices};
use crate::model::{Name, NamespacedName};

/// For the whole node, or for one NUMA node.
pub(super) fn rows(devices: &NodeDevices, numa_node: Option<u32>) -> impl Iterator<Item = ResourceRow> + use<> {
    let mut counts = BTreeMap::<Name, (u32, u32)>::new();
    let own = devices.iter().filter(|(device, ..)| !device.is_shared);
    for (device, _, is_free) in own.filter(|(_, numa, _)| numa_node.is_none_or(|id| *numa == DeviceNuma::Node(id))) {
        let (all, free) = counts.entry(device.id.driver.clone()).or_default();
        *all += 1;
        *free += u32::from(is_free);
    }
    counts.into_iter().map(|(resource, (all, free))| ResourceRow {
        resource,
        allocatable: all.into(),
        free: free.into(),
        unpinned: 0.0,
        stranded: false,
    })
}

/// Adds a unit for each device, and the device to what its pod holds.
pub(super) fn add_allocations(snapshot: &ClusterSnapshot, devices: &NodeDevices, to: &mut NodeAllocations) {
    let store = snapshot.store();
    for (device, numa, is_free) in devices.iter().filter(|(device, ..)| !device.is_shared) {
        let claim =
            devices.held().iter().filter(|held| held.device.id == device.id).find_map(|held| held.claim.as_ref());
        let pod = claim.and_then(|claim| {
            let first = NamespacedName { namespace: claim.id.namespace.clone(), name: Name::default() };
            let mut pods = store.pods().range(first..).take_while(|(key, _)| key.namespace == claim.id.namespace);
            pods.find(|(_, pod)| claim.reserved_for.contains(&pod.uid)).map(|(key, _)| key)
        });
        let holder = pod.map(|key| {
            let known = to.holders.iter().position(|it| it.namespace == key.namespace && it.pod == key.name);
            let index = known.unwrap_or(to.holders.len());
            if known.is_none() {
                let workload = store.workload_of_pod(key).map(|workload| workload.name);
                let NamespacedName { namespace, name } = key.clone();
                to.holders.push(AllocatedPod { namespace, pod: name, workload, holds: String::new() });
            }
            let holds = &mut to.holders[index].holds;
            holds.push_str(if holds.is_empty() { "" } else { ", " });
            holds.push_str(&device.id.name);
            index
        });
        to.units.push(AllocatedUnit {
            numa_node: if let DeviceNuma::Node(id) = numa { Some(id) } else { None },
            resource: device.id.driver.clone(),
            id: device.id.name.to_string(),
            holder,
            unusable: !is_free && holder.is_none(),
        });
    }
}
