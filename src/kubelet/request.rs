//! What a pod requests from one machine's managers.

use smallvec::SmallVec;

use super::machine::MachineInfo;
use super::memory_manager::Bytes;
use super::settings::{PodLevelResources, unmodelled};
use crate::api::version::Behavior;
use crate::model::Amount;
use crate::model::pod::{ContainerRole, ContainerShape, PodShape};
use crate::model::reason::KubeletCause;
use crate::model::resources::{CPU, MEMORY, is_hugepages};

/// One container's requests, or the pod's under the pod scope. An explicit zero still counts as a request.
#[derive(Clone, Debug, Default)]
pub(super) struct ContainerRequest {
    /// Exclusive ones.
    pub cpus: u64,
    pub memory: Bytes,
    /// A kind of memory that is not requested in whole bytes.
    pub fractional: Option<usize>,
    /// Counts by position in [`PodRequest::pools`].
    pub devices: SmallVec<[(usize, u64); 2]>,
}

pub(super) struct PodRequest<'a> {
    pub containers: &'a [ContainerShape],
    /// For each container.
    pub requests: SmallVec<[ContainerRequest; 2]>,
    /// The machine's device pools that the pod names.
    pub pools: SmallVec<[usize; 2]>,
}

/// The CPUs that the static policy would give a container of a Guaranteed pod to itself.
pub(super) fn exclusive_cpus(container: &ContainerShape) -> u64 {
    whole(container.requests.get(CPU)).unwrap_or(0)
}

/// `None` for a fraction. What no machine has is cut to a figure that none has either.
fn whole(amount: Amount) -> Option<u64> {
    // Dividing 128 bits is slow.
    match u64::try_from(amount.millis()) {
        Ok(millis) => millis.is_multiple_of(1000).then_some(millis / 1000),
        Err(_) => amount.is_whole().then(|| rounded_up(amount)),
    }
}

fn rounded_up(amount: Amount) -> u64 {
    amount.units().clamp(0, u64::MAX.into()) as u64
}

impl<'a> PodRequest<'a> {
    pub fn of(machine: &MachineInfo, pod: &'a PodShape) -> Result<Self, KubeletCause> {
        let pins_any = machine.cpus.is_some() || machine.memory.is_some();
        let exclusive = match pod.pod_level.as_ref().map(|_| machine.settings.pod_level) {
            Some(PodLevelResources::Unmodelled(setting)) if pins_any => return Err(unmodelled(setting)),
            Some(_) if Behavior::ManagersAlwaysSkipPodLevelResources.is_in(machine.settings.minor) => false,
            None | Some(PodLevelResources::Rejects) => pod.is_guaranteed_in(machine.settings.minor),
            Some(_) => false,
        };
        let mut request = Self { containers: &pod.containers, requests: SmallVec::new(), pools: SmallVec::new() };
        for container in &pod.containers {
            let mut own = ContainerRequest::default();
            if exclusive {
                own.cpus = machine.cpus.as_ref().map_or(0, |_| exclusive_cpus(container));
                own.add_memory(machine, container)?;
            }
            if !machine.pools.is_empty() {
                request.add_devices(&mut own, machine, container);
            }
            request.requests.push(own);
        }
        Ok(request)
    }

    fn add_devices(&mut self, request: &mut ContainerRequest, machine: &MachineInfo, container: &ContainerShape) {
        for (resource, amount) in container.limits.iter() {
            if let Some(pool) = machine.pool(resource) {
                let slot = self.pools.iter().position(|known| *known == pool).unwrap_or_else(|| {
                    self.pools.push(pool);
                    self.pools.len() - 1
                });
                request.devices.push((slot, whole(amount).unwrap_or_else(|| rounded_up(amount))));
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.requests.iter().all(ContainerRequest::is_empty)
    }

    pub fn is_init(&self, container: usize) -> bool {
        self.containers[container].role == ContainerRole::Init
    }

    /// The most that the pod needs at any one time.
    pub fn total(&self) -> ContainerRequest {
        let mut total = ContainerRequest { cpus: self.peak(|request| request.cpus), ..ContainerRequest::default() };
        total.devices =
            (0..self.pools.len()).map(|slot| (slot, self.peak(|request| find(&request.devices, slot)))).collect();
        total.fractional = self.requests.iter().find_map(|request| request.fractional);
        // The kubelet overlooks kinds of memory that no app container requests.
        let apps =
            self.requests.iter().zip(self.containers).filter(|(_, container)| container.role == ContainerRole::App);
        for (kind, _) in apps.flat_map(|(request, _)| &request.memory) {
            if total.memory.iter().all(|(known, _)| known != kind) {
                total.memory.push((*kind, self.peak(|request| find(&request.memory, *kind))));
            }
        }
        total
    }

    fn peak(&self, amount: impl Fn(&ContainerRequest) -> u64) -> u64 {
        let (mut running, mut peak) = (0u64, 0);
        for (index, request) in self.requests.iter().enumerate() {
            let during = running.saturating_add(amount(request));
            peak = peak.max(during);
            if !self.is_init(index) {
                running = during;
            }
        }
        peak
    }
}

fn find(amounts: &[(usize, u64)], key: usize) -> u64 {
    amounts.iter().find(|(own, _)| *own == key).map_or(0, |(_, amount)| *amount)
}

impl ContainerRequest {
    pub fn is_empty(&self) -> bool {
        self.cpus == 0 && self.memory.is_empty() && self.devices.is_empty()
    }

    fn add_memory(&mut self, machine: &MachineInfo, container: &ContainerShape) -> Result<(), KubeletCause> {
        let Some(memory) = &machine.memory else { return Ok(()) };
        for (resource, amount) in container.requests.iter().filter(|(name, _)| *name == MEMORY || is_hugepages(name)) {
            let kind =
                memory.kind(resource).ok_or_else(|| KubeletCause::UnknownPageSize { resource: resource.clone() })?;
            let bytes = whole(amount).unwrap_or_else(|| {
                self.fractional = Some(kind);
                rounded_up(amount)
            });
            self.memory.push((kind, bytes));
        }
        Ok(())
    }
}
