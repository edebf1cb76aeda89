//! What a pod asks of one machine's managers.

use smallvec::SmallVec;

use super::machine::Machine;
use super::memory::Bytes;
use super::settings::{PodLevel, unmodelled};
use crate::model::Amount;
use crate::model::pod::{ContainerRole, ContainerShape, PodShape};
use crate::model::reason::KubeletCause;
use crate::model::resources::{CPU, MEMORY, is_hugepages};

/// One container's requests, or the pod's under the pod scope. An explicit zero still counts as a request.
#[derive(Clone, Debug, Default)]
pub(super) struct Ask {
    /// Exclusive ones.
    pub cpus: u64,
    pub memory: Bytes,
    /// A kind of memory that is not asked for in whole bytes.
    pub fractional: Option<usize>,
    /// Counts by position in [`Demand::pools`].
    pub devices: SmallVec<[(usize, u64); 2]>,
}

pub(super) struct Demand<'a> {
    pub containers: &'a [ContainerShape],
    /// For each container.
    pub asks: SmallVec<[Ask; 2]>,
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

impl<'a> Demand<'a> {
    pub fn of(machine: &Machine, pod: &'a PodShape) -> Result<Self, KubeletCause> {
        let pins_any = machine.cpus.is_some() || machine.memory.is_some();
        let exclusive = match pod.pod_level.as_ref().map(|_| machine.settings.pod_level) {
            Some(PodLevel::Unmodelled(setting)) if pins_any => return Err(unmodelled(setting)),
            None | Some(PodLevel::Rejects) => pod.guaranteed,
            Some(_) => false,
        };
        let mut demand = Self { containers: &pod.containers, asks: SmallVec::new(), pools: SmallVec::new() };
        for container in &pod.containers {
            let mut ask = Ask::default();
            if exclusive {
                ask.cpus = machine.cpus.as_ref().map_or(0, |_| exclusive_cpus(container));
                ask.add_memory(machine, container)?;
            }
            if !machine.pools.is_empty() {
                demand.add_devices(&mut ask, machine, container);
            }
            demand.asks.push(ask);
        }
        Ok(demand)
    }

    fn add_devices(&mut self, ask: &mut Ask, machine: &Machine, container: &ContainerShape) {
        for (resource, amount) in container.limits.iter() {
            if let Some(pool) = machine.pool(resource) {
                let slot = self.pools.iter().position(|known| *known == pool).unwrap_or_else(|| {
                    self.pools.push(pool);
                    self.pools.len() - 1
                });
                ask.devices.push((slot, whole(amount).unwrap_or_else(|| rounded_up(amount))));
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.asks.iter().all(Ask::is_empty)
    }

    pub fn is_init(&self, container: usize) -> bool {
        self.containers[container].role == ContainerRole::Init
    }

    /// The most that the pod needs at any one time.
    pub fn total(&self) -> Ask {
        let mut total = Ask { cpus: self.peak(|ask| ask.cpus), ..Ask::default() };
        total.devices = (0..self.pools.len()).map(|slot| (slot, self.peak(|ask| find(&ask.devices, slot)))).collect();
        total.fractional = self.asks.iter().find_map(|ask| ask.fractional);
        // The kubelet overlooks kinds of memory that no app container asks for.
        let apps = self.asks.iter().zip(self.containers).filter(|(_, container)| container.role == ContainerRole::App);
        for (kind, _) in apps.flat_map(|(ask, _)| &ask.memory) {
            if total.memory.iter().all(|(known, _)| known != kind) {
                total.memory.push((*kind, self.peak(|ask| find(&ask.memory, *kind))));
            }
        }
        total
    }

    fn peak(&self, amount: impl Fn(&Ask) -> u64) -> u64 {
        let (mut running, mut peak) = (0u64, 0);
        for (index, ask) in self.asks.iter().enumerate() {
            let during = running.saturating_add(amount(ask));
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

impl Ask {
    pub fn is_empty(&self) -> bool {
        self.cpus == 0 && self.memory.is_empty() && self.devices.is_empty()
    }

    fn add_memory(&mut self, machine: &Machine, container: &ContainerShape) -> Result<(), KubeletCause> {
        let Some(banks) = &machine.memory else { return Ok(()) };
        for (resource, amount) in container.requests.iter().filter(|(name, _)| *name == MEMORY || is_hugepages(name)) {
            let kind =
                banks.kind(resource).ok_or_else(|| KubeletCause::UnknownPageSize { resource: resource.clone() })?;
            let bytes = whole(amount).unwrap_or_else(|| {
                self.fractional = Some(kind);
                rounded_up(amount)
            });
            self.memory.push((kind, bytes));
        }
        Ok(())
    }
}
