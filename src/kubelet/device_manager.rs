//! The device manager, whose choice among equally aligned devices is random.

use std::collections::BTreeMap;

use super::budget::{BudgetExhausted, StepBudget};
use super::count_hints::{AffinityGroup, CountHints};
use super::machine::inconsistent;
use super::settings::{ManagerSettings, unmodelled};
use crate::api::cpu_set::IdSet;
use crate::api::node_report::DevicePool;
use crate::model::Name;
use crate::model::numa::NumaMask;
use crate::model::reason::KubeletCause;

const MAX_DEVICES: u32 = 1 << 20;
/// Real devices have about as many different affinities as the machine has NUMA nodes.
const MAX_CLASSES: usize = 256;

/// Devices by position in their pool.
pub(super) type DeviceSet = IdSet<MAX_DEVICES>;

/// One resource's devices.
#[derive(Debug)]
pub(super) struct ResourceDevices {
    pub resource: Name,
    /// Sorted.
    ids: Vec<Name>,
    pub healthy: DeviceSet,
    /// Devices that the kubelet cannot tell apart. Those with no NUMA affinity are in none.
    groups: Vec<DeviceGroup>,
    unplaced: DeviceSet,
    hint_nodes: NumaMask,
    pub unseen: u32,
}

#[derive(Debug)]
struct DeviceGroup {
    /// Empty if the plugin names only NUMA nodes that do not exist.
    nodes: NumaMask,
    devices: DeviceSet,
    size: u32,
}

/// The devices of one pool that the pod being admitted can draw on.
#[derive(Clone, Debug)]
pub(super) struct AvailableDevices {
    pub free: DeviceSet,
    /// Held by its init containers.
    pub reusable: DeviceSet,
}

/// A container gets all of `sure`, and any `count` of `among`.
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
        let (mut healthy, mut unplaced) = (DeviceSet::default(), DeviceSet::default());
        let mut classes = BTreeMap::<NumaMask, DeviceSet>::new();
        for (index, device) in (0..).zip(&devices) {
            let attached = nodes & device.numa.iter().copied().collect();
            if device.numa.is_empty() { &mut unplaced } else { classes.entry(attached).or_default() }.insert(index);
            if device.healthy {
                healthy.insert(index);
            }
            if classes.len() > MAX_CLASSES {
                return Err(unmodelled(format_args!(
                    "{resource} on more than {MAX_CLASSES} different sets of NUMA nodes"
                )));
            }
        }
        let class = |(nodes, devices): (_, DeviceSet)| DeviceGroup { nodes, size: devices.len() as u32, devices };
        Ok(Self {
            resource: resource.clone(),
            ids: devices.iter().map(|device| device.id.clone()).collect(),
            hint_nodes: if settings.hints_only_device_nodes { classes.keys().copied().collect() } else { nodes },
            groups: classes.into_iter().map(class).collect(),
            unseen: pool.unseen,
            healthy,
            unplaced,
        })
    }

    pub fn has_affinity(&self) -> bool {
        !self.groups.is_empty()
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
        self.groups
            .iter()
            .filter(|class| class.nodes.contains(id))
            .map(|class| class.devices.shared_with(devices))
            .sum()
    }

    /// For each NUMA node. `None` unless each device is on exactly one, which makes those of a node interchangeable.
    pub fn counts(&self, devices: &DeviceSet) -> Option<Vec<usize>> {
        let is_plain = self.unplaced.is_empty() && self.groups.iter().all(|class| class.nodes.count() == 1);
        is_plain.then(|| self.groups.iter().map(|class| class.devices.shared_with(devices)).collect())
    }

    /// A device on several NUMA nodes is local to each, so it counts only for those in `near` if it has any.
    pub fn nodes_of(&self, devices: &DeviceSet, near: NumaMask) -> NumaMask {
        let classes = self.groups.iter().filter(|class| class.devices.intersects(devices));
        classes.map(|class| if class.nodes.touches(near) { class.nodes & near } else { class.nodes }).collect()
    }

    /// `None` for a resource without NUMA affinity. `unseen` devices are taken to be wherever they are needed.
    pub fn hints(&self, supply: &AvailableDevices, need: u64, unseen: u32) -> Option<CountHints<'static>> {
        if !self.has_affinity() {
            return None;
        }
        let (groups, ties) = Default::default();
        let mut hints = CountHints { nodes: self.hint_nodes, need, groups, ties, sockets: &[] };
        for class in &self.groups {
            let reusable = class.devices.shared_with(&supply.reusable);
            let usable = (class.devices.shared_with(&supply.free) + reusable) as u32;
            hints.groups.push(AffinityGroup { nodes: class.nodes, total: class.size, usable });
            if reusable > 0 {
                hints.ties.push(class.nodes);
            }
        }
        if unseen > 0 {
            hints.groups.push(AffinityGroup { nodes: self.hint_nodes, total: unseen, usable: 0 });
        }
        Some(hints)
    }

    /// Reusable devices first, then free ones on `nodes`, then any free ones. `None` if there are too few.
    pub fn candidates(
        &self,
        supply: &AvailableDevices,
        need: u64,
        nodes: Option<NumaMask>,
    ) -> Option<DeviceCandidates> {
        let mut near = DeviceSet::default();
        let classes = self.groups.iter().filter(|class| class.nodes.touches(nodes.unwrap_or_default()));
        classes.for_each(|class| near.add(&class.devices));
        let (mut sure, mut count) = (DeviceSet::default(), usize::try_from(need).ok()?);
        for among in [&supply.reusable, &near.intersection(&supply.free), &supply.free] {
            if count == 0 {
                break;
            }
            let among = among.without(&sure);
            if among.len() > count {
                return Some(DeviceCandidates { required: sure, among, count });
            }
            count -= among.len();
            sure.add(&among);
        }
        (count == 0).then(|| DeviceCandidates { required: sure, ..DeviceCandidates::default() })
    }

    /// One pick for each way to split the draw between classes.
    pub fn distinct_picks(
        &self,
        draw: &DeviceCandidates,
        budget: &mut StepBudget,
    ) -> Result<Vec<DeviceSet>, BudgetExhausted> {
        let mut picks = vec![(draw.required.clone(), draw.count)];
        let mut later = draw.among.len();
        for class in self.groups.iter().map(|class| &class.devices).chain([&self.unplaced]) {
            let here = class.intersection(&draw.among);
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
        let sure = self.required.len();
        (pick.len(), pick.shared_with(&self.required), pick.shared_with(&self.among))
            == (sure + self.count, sure, self.count)
    }
}

impl AvailableDevices {
    pub fn allocate(&mut self, devices: &DeviceSet, to_init_container: bool) {
        self.free.subtract(devices);
        if to_init_container { self.reusable.add(devices) } else { self.reusable.subtract(devices) }
    }
}
