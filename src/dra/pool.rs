//! ResourceSlices, and the pools that they make up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::NodeSelector;

use super::device::{CounterId, Device, counters};
use crate::api::dra::ResourceSliceView;
use crate::model::node::NodeFacts;
use crate::model::selector::NodeRequirement;
use crate::model::{Amount, Name};

/// The driver, and the pool's name.
pub(super) type PoolId = (Name, Name);

/// The nodes from which a device can be used.
#[derive(Debug)]
pub(super) enum Reach {
    Node(Name),
    Selected(NodeRequirement),
    All,
}

#[derive(Debug)]
pub struct SliceInfo {
    pub(super) pool: PoolId,
    generation: i64,
    slices_in_pool: i64,
    /// `None` where each device says so itself.
    reach: Option<Arc<Reach>>,
    devices: Vec<Arc<Device>>,
    counters: Vec<(CounterId, Amount)>,
}

#[derive(Debug, Default)]
pub(super) struct Pool {
    /// Those of its highest generation, by name. Empty while one is missing or they contradict each other: the
    /// scheduler of 1.36 then allocates nothing of the pool.
    slices: Vec<Arc<SliceInfo>>,
    pub counters: BTreeMap<CounterId, Amount>,
}

impl Reach {
    pub fn of(node: Option<&Name>, selector: Option<&NodeSelector>, all_nodes: Option<bool>) -> Option<Self> {
        match (node.filter(|node| !node.is_empty()), selector) {
            (Some(node), _) => Some(Self::Node(node.clone())),
            (None, Some(_)) => Some(Self::Selected(NodeRequirement::of_affinity(selector))),
            (None, None) => (all_nodes == Some(true)).then_some(Self::All),
        }
    }

    fn includes(&self, node: &NodeFacts) -> bool {
        match self {
            Self::Node(name) => *name == node.name,
            Self::Selected(requirement) => requirement.matches_node(&node.name, &node.labels),
            Self::All => true,
        }
    }
}

impl SliceInfo {
    pub fn of(view: &ResourceSliceView) -> Self {
        let spec = &view.spec;
        let reach = Reach::of(spec.node_name.as_ref(), spec.node_selector.as_ref(), spec.all_nodes).map(Arc::new);
        Self {
            pool: (spec.driver.clone(), spec.pool.name.clone()),
            generation: spec.pool.generation,
            slices_in_pool: spec.pool.resource_slice_count,
            devices: spec.devices.iter().map(|device| Arc::new(Device::of(device, spec, reach.as_ref()))).collect(),
            counters: counters(&spec.shared_counters).collect(),
            reach,
        }
    }
}

impl Pool {
    pub fn of(all: &BTreeMap<Name, Arc<SliceInfo>>) -> Self {
        let newest = all.values().map(|slice| slice.generation).max();
        let current = || all.values().filter(|slice| Some(slice.generation) == newest);
        let count = current().count() as i64;
        if current().any(|slice| slice.slices_in_pool != count) {
            return Self::default();
        }
        let counters = current().flat_map(|slice| slice.counters.iter().cloned()).collect();
        let pool = Self { slices: current().cloned().collect(), counters };
        let mut names = BTreeSet::new();
        let is_valid = pool.devices().all(|device| {
            names.insert(&device.id.name) && device.counters.iter().all(|(id, _)| pool.counters.contains_key(id))
        });
        if is_valid { pool } else { Self::default() }
    }

    /// In the order in which the scheduler tries them.
    pub fn devices(&self) -> impl Iterator<Item = &Arc<Device>> {
        self.slices.iter().flat_map(|slice| &slice.devices)
    }

    pub fn devices_on(&self, node: &NodeFacts) -> impl Iterator<Item = &Arc<Device>> {
        let slices = self.slices.iter().filter(|slice| slice.reach.as_ref().is_none_or(|it| it.includes(node)));
        slices.flat_map(|slice| slice.devices.iter().filter(|it| slice.reach.is_some() || it.reach.includes(node)))
    }

    /// The nodes that its slices name.
    pub fn nodes(&self) -> impl Iterator<Item = &Name> {
        self.slices.iter().filter_map(|slice| match slice.reach.as_deref()? {
            Reach::Node(name) => Some(name),
            _ => None,
        })
    }

    pub fn has_shared_devices(&self) -> bool {
        self.slices.iter().any(|slice| slice.devices.first().is_some_and(|device| device.is_shared))
    }
}
