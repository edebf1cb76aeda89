//! The devices that one node reaches, and which of them are taken.

use std::sync::Arc;

use super::pool::Pool;
use super::{Allocation, ClaimInfo, Device, DeviceId};
use crate::model::numa::NumaIds;
use crate::model::{Resources, Uid};

/// NVLink channels of a ComputeDomain.
const DRIVERS_WITHOUT_AFFINITY: [&str; 1] = ["compute-domain.nvidia.com"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceNuma {
    Node(u32),
    /// It is as near to one NUMA node as to any other.
    Anywhere,
    Unknown,
}

/// A clone shares everything until it is changed.
#[derive(Clone, Debug, Default)]
pub struct NodeDevices {
    /// In the order in which they are tried.
    pub(super) offered: Arc<[OfferedDevice]>,
    /// Also has other nodes' devices that draw on the same counters.
    pub(super) held: Arc<[HeldDevice]>,
}

#[derive(Clone, Debug)]
pub(super) struct OfferedDevice {
    pub device: Arc<Device>,
    pub pool: Arc<Pool>,
    pub numa: DeviceNuma,
}

#[derive(Clone, Debug)]
pub struct HeldDevice {
    pub device: Arc<Device>,
    /// `None` for a pod that has yet to come.
    pub claim: Option<Arc<ClaimInfo>>,
    /// What it takes of the device's capacity, unless it takes the whole device.
    pub(super) share: Option<Resources>,
}

impl DeviceNuma {
    /// As far as the ResourceSlice tells.
    pub fn of(device: &Device) -> Self {
        match device.numa_node {
            Some(id) => Self::Node(id),
            None if DRIVERS_WITHOUT_AFFINITY.contains(&device.id.driver.as_str()) => Self::Anywhere,
            None if device.is_shared && device.pci_address.is_none() && device.pcie_root.is_none() => Self::Anywhere,
            None => Self::Unknown,
        }
    }

    pub fn is_on(self, numa_node: u32) -> bool {
        self == Self::Node(numa_node) || self == Self::Anywhere
    }
}

impl HeldDevice {
    /// The claim's holds on the devices that `find` knows.
    pub(super) fn all_of<'a>(
        claim: &'a Arc<ClaimInfo>,
        find: impl Fn(&DeviceId) -> Option<&'a Arc<Device>>,
    ) -> impl Iterator<Item = Self> {
        claim.held().filter_map(move |result| {
            let share = result.is_share.then(|| result.consumed.clone());
            Some(Self { device: find(&result.device)?.clone(), claim: Some(claim.clone()), share })
        })
    }
}

impl NodeDevices {
    pub fn has_shared_devices(&self) -> bool {
        // They come last.
        self.offered.last().is_some_and(|offered| offered.device.is_shared)
    }

    /// Each device, where it lies, and whether no claim holds any of it.
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<Device>, DeviceNuma, bool)> {
        let is_free = |device: &Device| self.held.iter().all(|held| held.device.id != device.id);
        self.offered.iter().map(move |it| (&it.device, it.numa, is_free(&it.device)))
    }

    /// Those that its devices lie on, and 0, which stands for any if none is known.
    pub fn numa_nodes(&self) -> NumaIds {
        let known =
            self.offered.iter().filter_map(|it| if let DeviceNuma::Node(id) = it.numa { Some(id) } else { None });
        known.chain([0]).collect()
    }

    pub fn held(&self) -> &[HeldDevice] {
        &self.held
    }

    /// `None` for a device that the node does not reach.
    pub fn numa_of(&self, device: &DeviceId) -> Option<DeviceNuma> {
        self.offered.iter().find(|it| it.device.id == *device).map(|it| it.numa)
    }

    /// Whether both were made from the same versions of the same objects.
    pub fn is_same(&self, other: &Self) -> bool {
        let same_offer = |(one, other): (&OfferedDevice, &OfferedDevice)| {
            Arc::ptr_eq(&one.device, &other.device) && Arc::ptr_eq(&one.pool, &other.pool) && one.numa == other.numa
        };
        let same_hold = |(one, other): (&HeldDevice, &HeldDevice)| {
            one.claim.as_ref().map(Arc::as_ptr) == other.claim.as_ref().map(Arc::as_ptr)
        };
        (self.offered.len(), self.held.len()) == (other.offered.len(), other.held.len())
            && self.offered.iter().zip(other.offered.iter()).all(same_offer)
            && self.held.iter().zip(other.held.iter()).all(same_hold)
    }

    /// With nothing taken.
    pub fn emptied(&self) -> Self {
        Self { offered: self.offered.clone(), held: Arc::default() }
    }

    /// For a pod whose claims are not allocated yet.
    pub fn hold(&mut self, allocation: &Allocation) {
        let taken = allocation.devices.iter().filter(|it| !it.admin_access);
        self.extend(taken.map(|it| HeldDevice { device: it.device.clone(), claim: None, share: it.share.clone() }));
    }

    /// In place of whatever the claim held.
    pub fn hold_claim(&mut self, claim: &Arc<ClaimInfo>) {
        self.release_claim(&claim.id.uid);
        let offered = self.offered.clone();
        self.extend(HeldDevice::all_of(claim, |id| offered.iter().map(|it| &it.device).find(|it| it.id == *id)));
    }

    pub fn extend(&mut self, more: impl IntoIterator<Item = HeldDevice>) {
        self.held = self.held.iter().cloned().chain(more).collect();
    }

    pub fn release(&mut self, is_released: impl Fn(&HeldDevice) -> bool) {
        if self.held.iter().any(&is_released) {
            self.held = self.held.iter().filter(|held| !is_released(held)).cloned().collect();
        }
    }

    pub fn release_claims(&mut self, is_released: impl Fn(&ClaimInfo) -> bool) {
        self.release(|held| held.claim.as_deref().is_some_and(&is_released));
    }

    pub fn release_claim(&mut self, uid: &Uid) {
        self.release_claims(|claim| claim.id.uid == *uid);
    }

    /// Frees the claims that no other pod uses.
    pub fn release_pod(&mut self, pod: &Uid) {
        self.release_claims(|claim| claim.is_only_for(|user| user == pod));
    }
}
