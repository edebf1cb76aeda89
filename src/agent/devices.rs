//! The node's devices. The kubelet shows only the healthy ones, so the agent remembers the rest.

use std::collections::BTreeMap;

use super::checkpoints::DeviceState;
use super::pod_resources;
use crate::api::Name;
use crate::api::node_report::{Device, DevicePool};

/// NUMA nodes, by device id.
type DeviceAffinities = BTreeMap<Name, Vec<u32>>;

#[derive(Default)]
pub(super) struct DeviceInventory {
    seen: BTreeMap<Name, DeviceAffinities>,
}

impl DeviceInventory {
    /// Carries on from what an earlier agent reported.
    pub fn resume(pools: &BTreeMap<Name, DevicePool>) -> Self {
        let pool =
            |pool: &DevicePool| pool.devices.iter().map(|device| (device.id.clone(), device.numa.clone())).collect();
        Self { seen: pools.iter().map(|(resource, devices)| (resource.clone(), pool(devices))).collect() }
    }

    /// `capacity` is the Node's, which counts unhealthy devices too but lags behind.
    pub fn update(
        &mut self,
        allocatable: &[pod_resources::Devices],
        checkpoint: Option<&DeviceState>,
        capacity: &BTreeMap<Name, u32>,
    ) -> BTreeMap<Name, DevicePool> {
        let (healthy, allocated) = (healthy(allocatable), checkpoint.map(allocated).unwrap_or_default());
        let capacity = |resource: &Name| capacity.get(resource).map_or(0, |count| *count as usize);
        if let Some(checkpoint) = checkpoint {
            self.seen
                .retain(|resource, _| checkpoint.registered_devices.contains_key(resource) || capacity(resource) > 0);
        }
        let registered = checkpoint.into_iter().flat_map(|checkpoint| checkpoint.registered_devices.keys());
        for resource in registered.chain(healthy.keys()).chain(allocated.keys()) {
            self.seen.entry(resource.clone()).or_default();
        }
        let none = DeviceAffinities::new();
        let pools = self.seen.iter_mut().map(|(resource, seen)| {
            let (healthy, allocated) =
                (healthy.get(resource).unwrap_or(&none), allocated.get(resource).unwrap_or(&none));
            (resource.clone(), update_pool(seen, healthy, allocated, capacity(resource)))
        });
        pools.collect()
    }
}

fn update_pool(
    seen: &mut DeviceAffinities,
    healthy: &DeviceAffinities,
    allocated: &DeviceAffinities,
    capacity: usize,
) -> DevicePool {
    for (id, numa) in allocated {
        seen.entry(id.clone()).or_insert_with(|| numa.clone());
    }
    seen.extend(healthy.clone());
    // More devices than the node has: the plugin has dropped some, and nothing shows which.
    if !healthy.is_empty() && capacity > 0 && seen.len() > capacity {
        seen.retain(|id, _| healthy.contains_key(id));
    }
    let devices =
        seen.iter().map(|(id, numa)| Device { id: id.clone(), numa: numa.clone(), healthy: healthy.contains_key(id) });
    DevicePool {
        devices: devices.collect(),
        unseen: capacity.saturating_sub(seen.len()).try_into().unwrap_or(u32::MAX),
    }
}

fn healthy(allocatable: &[pod_resources::Devices]) -> BTreeMap<Name, DeviceAffinities> {
    let mut pools = BTreeMap::new();
    for entry in allocatable {
        let numa = entry.topology.as_ref().map(|topology| topology.ids()).unwrap_or_default();
        for id in &entry.ids {
            add(&mut pools, &entry.resource, id, numa.iter().copied());
        }
    }
    pools
}

fn allocated(checkpoint: &DeviceState) -> BTreeMap<Name, DeviceAffinities> {
    let mut pools = BTreeMap::new();
    for entry in &checkpoint.pod_device_entries {
        for (numa, ids) in &entry.device_ids {
            for id in ids {
                add(&mut pools, &entry.resource_name, id, u32::try_from(*numa).ok().into_iter());
            }
        }
    }
    pools
}

/// A device on two NUMA nodes is listed once for each.
fn add(pools: &mut BTreeMap<Name, DeviceAffinities>, resource: &str, id: &str, numa: impl Iterator<Item = u32>) {
    let nodes = pools.entry(resource.into()).or_default().entry(id.into()).or_default();
    nodes.extend(numa);
    nodes.sort_unstable();
    nodes.dedup();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::pod_resources::{Devices, NumaNode, Topology};

    const GPU: &str = "a.com/gpu";
    const REGISTERED: &str = r#"{"RegisteredDevices":{"a.com/gpu":[]}}"#;

    /// The pool as text, with `!` after an unhealthy device and `?` for each unseen one.
    fn step(
        inventory: &mut DeviceInventory,
        healthy: &[(&str, i64)],
        checkpoint: &str,
        capacity: u32,
    ) -> Option<String> {
        let offer = |&(id, numa): &(&str, i64)| Devices {
            resource: GPU.into(),
            ids: vec![id.into()],
            topology: Some(Topology { nodes: vec![NumaNode { id: numa }] }),
        };
        let allocatable: Vec<Devices> = healthy.iter().map(offer).collect();
        let checkpoint = serde_json::from_str(checkpoint).unwrap();
        let pool = inventory.update(&allocatable, Some(&checkpoint), &[(GPU.into(), capacity)].into()).remove(GPU)?;
        let devices = pool.devices.iter().map(|d| format!("{}{:?}{}", d.id, d.numa, if d.healthy { "" } else { "!" }));
        Some(devices.collect::<String>() + &"?".repeat(pool.unseen as usize))
    }

    #[test]
    fn follows_a_plugin_through_its_life() {
        let mut inventory = DeviceInventory::default();
        let mut check = |what: &str, healthy: &[(&str, i64)], checkpoint: &str, capacity, expected: Option<&str>| {
            assert_eq!(step(&mut inventory, healthy, checkpoint, capacity).as_deref(), expected, "{what}");
        };
        check("not a plugin's resource", &[], "{}", 4, None);
        check("one was never healthy", &[("a", 1), ("a", 0), ("b", 1)], REGISTERED, 3, Some("a[0, 1]b[1]?"));
        check("another fails", &[("a", 0), ("a", 1)], REGISTERED, 3, Some("a[0, 1]b[1]!?"));
        check("the kubelet restarts", &[], REGISTERED, 0, Some("a[0, 1]!b[1]!"));
        check("the plugin returns with other ids", &[("x", 0), ("y", -1)], REGISTERED, 2, Some("x[0]y[4294967295]"));
        check("the plugin is gone for good", &[], "{}", 0, None);
    }

    #[test]
    fn a_held_device_is_known_from_the_checkpoint_alone() {
        let checkpoint = r#"{"PodDeviceEntries":[{"PodUID":"p","ContainerName":"c","ResourceName":"a.com/gpu",
            "DeviceIDs":{"1":["a"],"-1":["b"]}}]}"#;
        assert_eq!(step(&mut DeviceInventory::default(), &[], checkpoint, 0).unwrap(), "a[1]!b[]!");
    }
}
