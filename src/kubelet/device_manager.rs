//! Models `pkg/kubelet/cm/devicemanager`, whose choice among equally aligned devices is random.

use std::collections::BTreeMap;

use super::budget::{BudgetExhausted, StepBudget};
use super::count_hints::{AffinityGroup, Available, CountHints};
use super::machine::inconsistent;
use super::settings::{ManagerSettings, unmodelled};
use crate::api::anchor::NUMA_ANCHOR;
use crate::api::cpu_set::IdSet;
use crate::api::node_report::DevicePool;
use crate::model::Name;
use crate::model::numa::NumaMask;
use crate::model::reason::KubeletCause;

const MAX_DEVICES: u32 = 1 << 20;
/// Real devices have about as many different affinities as the machine has NUMA nodes.
const MAX_GROUPS: usize = 256;

/// Devices by position in their pool.
pub(super) type DeviceSet = IdSet<MAX_DEVICES>;
pub(super) type AvailableDevices = Available<MAX_DEVICES>;

/// One resource's devices.
#[derive(Clone, Debug)]
pub(super) struct ResourceDevices {
    pub resource: Name,
    /// Sorted.
    ids: Vec<Name>,
    pub healthy: DeviceSet,
    /// Devices that the kubelet cannot tell apart. Those with no NUMA affinity are in none.
    groups: Vec<DeviceGroup>,
    without_affinity: DeviceSet,
    hint_nodes: NumaMask,
    pub unseen: u32,
}

#[derive(Clone, Debug)]
struct DeviceGroup {
    /// Empty if the plugin names only NUMA nodes that do not exist.
    nodes: NumaMask,
    devices: DeviceSet,
    size: u32,
}

/// A container gets all of `required`, and any `count` of `among`.
#[derive(Default)]
pub(super) struct DeviceCandidates {
    required: DeviceSet,
    among: DeviceSet,
    count: usize,
}

impl ResourceDevices {
    pub fn parse(
        resource: &Name,
        pool: &DevicePool,
        nodes: NumaMask,
        settings: &ManagerSettings,
    ) -> Result<Self, KubeletCause> {
        if pool.devices.len() > MAX_DEVICES as usize {
            return Err(unmodelled(format_args!("more than {MAX_DEVICES} {resource}")));
        }
        let mut devices: Vec<_> = pool.devices.iter().collect();
        devices.sort_by_key(|device| &device.id);
        if let Some([twice, _]) = devices.array_windows().find(|[a, b]| a.id == b.id) {
            return Err(inconsistent(format_args!("it lists the {resource} {:?} twice", twice.id)));
        }
        let (mut healthy, mut without_affinity) = (DeviceSet::default(), DeviceSet::default());
        let mut groups = BTreeMap::<NumaMask, DeviceSet>::new();
        for (index, device) in (0..).zip(&devices) {
            let attached = nodes & device.numa.iter().copied().collect();
            let is_nowhere = device.numa.is_empty() || resource == NUMA_ANCHOR;
            let set = if is_nowhere { &mut without_affinity } else { groups.entry(attached).or_default() };
            set.insert(index);
            if device.healthy {
                healthy.insert(index);
            }
            if groups.len() > MAX_GROUPS {
                return Err(unmodelled(format!("{resource} on more than {MAX_GROUPS} different sets of NUMA nodes")));
            }
        }
        let group = |(nodes, devices): (_, DeviceSet)| DeviceGroup { nodes, size: devices.len() as u32, devices };
        Ok(Self {
            resource: resource.clone(),
            ids: devices.iter().map(|device| device.id.clone()).collect(),
            hint_nodes: if settings.hints_only_device_nodes { groups.keys().copied().collect() } else { nodes },
            groups: groups.into_iter().map(group).collect(),
            unseen: pool.unseen,
            healthy,
            without_affinity,
        })
    }

    /// As if the plugin listed every device on `node`.
    pub fn move_to(&mut self, node: NumaMask, hints_only_device_nodes: bool) {
        self.groups = vec![DeviceGroup { nodes: node, devices: self.all(), size: self.ids.len() as u32 }];
        self.without_affinity = DeviceSet::default();
        if hints_only_device_nodes {
            self.hint_nodes = node;
        }
    }

    pub fn has_affinity(&self) -> bool {
        !self.groups.is_empty()
    }

    /// The NUMA nodes that have such a device.
    pub fn device_nodes(&self) -> NumaMask {
        self.groups.iter().map(|group| group.nodes).collect()
    }

    pub fn all(&self) -> DeviceSet {
        (0..self.ids.len() as u32).collect()
    }

    /// Leaves out ids that the plugin no longer lists.
    pub fn find(&self, ids: &[Name]) -> DeviceSet {
        ids.iter().filter_map(|id| Some(self.ids.binary_search(id).ok()? as u32)).collect()
    }

    pub fn ids_of(&self, devices: &DeviceSet) -> Vec<Name> {
        devices.iter().filter_map(|index| self.ids.get(index as usize).cloned()).collect()
    }

    pub fn count_on(&self, id: u32, devices: &DeviceSet) -> usize {
        let on_node = self.groups.iter().filter(|group| group.nodes.contains(id));
        on_node.map(|group| group.devices.shared_with(devices)).sum()
    }

    /// For each NUMA node. `None` unless each device is on exactly one, which makes those of a node interchangeable.
    pub fn counts(&self, devices: &DeviceSet) -> Option<Vec<usize>> {
        if self.resource == NUMA_ANCHOR {
            return Some(vec![devices.len()]);
        }
        let is_plain = self.without_affinity.is_empty() && self.groups.iter().all(|group| group.nodes.count() == 1);
        is_plain.then(|| self.groups.iter().map(|group| group.devices.shared_with(devices)).collect())
    }

    /// A device on several NUMA nodes is local to each, so it counts only for those in `near` if it has any.
    pub fn nodes_of(&self, devices: &DeviceSet, near: NumaMask) -> NumaMask {
        let groups = self.groups.iter().filter(|group| group.devices.intersects(devices));
        groups.map(|group| if group.nodes.touches(near) { group.nodes & near } else { group.nodes }).collect()
    }

    /// `None` for a resource without NUMA affinity. `unseen` devices are taken to be wherever they are needed.
    pub fn hints(
        &self,
        available: &AvailableDevices,
        need: u64,
        unseen: u32,
        only_device_nodes: bool,
    ) -> Option<CountHints<'static>> {
        if !self.has_affinity() {
            return None;
        }
        let nodes = if only_device_nodes { self.device_nodes() } else { self.hint_nodes };
        let mut hints = CountHints::new(nodes, need, &[]);
        for group in &self.groups {
            hints.add_group(group.nodes, &group.devices, group.size, available);
        }
        if unseen > 0 {
            hints.groups.push(AffinityGroup { nodes, total: unseen, usable: 0 });
        }
        Some(hints)
    }

    /// Reusable devices first, then free ones on `nodes`, then any free ones. `None` if there are too few.
    pub fn candidates(
        &self,
        available: &AvailableDevices,
        need: u64,
        nodes: Option<NumaMask>,
    ) -> Option<DeviceCandidates> {
        let mut near = DeviceSet::default();
        for group in self.groups.iter().filter(|group| group.nodes.touches(nodes.unwrap_or_default())) {
            near.add(&group.devices);
        }
        let mut required = DeviceSet::default();
        let mut count = usize::try_from(need).ok()?;
        for among in [&available.reusable, &near.intersection(&available.free), &available.free] {
            if count == 0 {
                break;
            }
            let among = among.without(&required);
            if among.len() > count {
                return Some(DeviceCandidates { required, among, count });
            }
            count -= among.len();
            required.add(&among);
        }
        (count == 0).then(|| DeviceCandidates { required, ..DeviceCandidates::default() })
    }

    /// One pick for each way to split the candidates between groups.
    pub fn distinct_picks(
        &self,
        candidates: &DeviceCandidates,
        budget: &mut StepBudget,
    ) -> Result<Vec<DeviceSet>, BudgetExhausted> {
        let mut picks = vec![(candidates.required.clone(), candidates.count)];
        let mut later = candidates.among.len();
        for group in self.groups.iter().map(|group| &group.devices).chain([&self.without_affinity]) {
            let here = group.intersection(&candidates.among);
            later -= here.len();
            for (pick, missing) in std::mem::take(&mut picks) {
                for count in missing.saturating_sub(later)..=missing.min(here.len()) {
                    budget.spend(8 + (count + self.ids.len() / 64) as u64)?;
                    let mut more = here.lowest(count);
                    more.add(&pick);
                    picks.push((more, missing - count));
                }
            }
        }
        Ok(picks.into_iter().map(|(pick, _)| pick).collect())
    }
}

impl DeviceCandidates {
    pub fn any_pick(&self) -> DeviceSet {
        let mut pick = self.among.lowest(self.count);
        pick.add(&self.required);
        pick
    }

    /// Every device that is in some pick.
    pub fn possible(&self) -> DeviceSet {
        let mut possible = self.among.clone();
        possible.add(&self.required);
        possible
    }

    pub fn allows(&self, pick: &DeviceSet) -> bool {
        let required = self.required.len();
        (pick.len(), pick.shared_with(&self.required), pick.shared_with(&self.among))
            == (required + self.count, required, self.count)
    }
}
