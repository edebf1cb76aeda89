//! One course that an admission can take: container by container, without going back.

use smallvec::SmallVec;

use super::counted::Counted;
use super::cpu::CpuSupply;
use super::demand::{Ask, Demand};
use super::devices::{DeviceSet, DeviceSupply, Draw, Pool};
use super::effort::{Effort, Spent};
use super::machine::Machine;
use super::memory::{Block, MemoryHints, MemorySupply};
use super::merge::{Choice, Hints};
use super::settings::TopologyPolicy;
use super::state::State;
use super::stop::{Failure, Stop};
use crate::api::cpu_set::CpuSet;
use crate::model::Name;
use crate::model::numa::NumaMask;
use crate::model::reason::KubeletChance;

/// What one container gets.
#[derive(Clone, Debug)]
pub(super) struct Share {
    pub container: Name,
    pub init: bool,
    pub cpus: CpuSet,
    /// An init container's blocks shrink by what later containers reuse.
    pub memory: SmallVec<[Block; 2]>,
    /// By the machine's pool.
    pub devices: SmallVec<[(usize, DeviceSet); 1]>,
}

#[derive(Clone)]
pub(super) struct Attempt<'a> {
    pub machine: &'a Machine,
    pub demand: &'a Demand<'a>,
    /// What sets this course apart from the plain reading of the report.
    pub chance: KubeletChance,
    /// Whether unhealthy devices that the agent never saw are taken to be where they matter.
    pub with_unseen: bool,
    pub cpus: CpuSupply,
    pub memory: MemorySupply,
    /// For each of the demand's pools.
    pub devices: SmallVec<[DeviceSupply; 2]>,
    /// Under the pod scope, once it is made.
    pub pod_choice: Option<Choice>,
    /// For the containers so far.
    pub shares: Vec<Share>,
    /// The CPUs of a container that then failed on memory.
    pub stranded: CpuSet,
}

/// The hints of every resource that one request names.
pub(super) struct Offers<'a> {
    pub cpus: Option<Counted<'a>>,
    /// With their position in the demand's pools.
    pub devices: SmallVec<[(usize, Counted<'a>); 1]>,
    pub memory: Option<MemoryHints<'a>>,
}

/// A container has its CPUs and memory, and its devices are yet to be picked.
pub(super) struct Placed {
    pub choice: Choice,
    /// For each of its device requests.
    pub draws: SmallVec<[Draw; 1]>,
}

impl Offers<'_> {
    pub fn merge(&self, machine: &Machine, effort: &mut Effort) -> Result<Option<Choice>, Spent> {
        let mut resources = SmallVec::<[&dyn Hints; 4]>::new();
        if let Some(cpus) = &self.cpus {
            resources.push(cpus);
        }
        self.devices.iter().for_each(|(_, hints)| resources.push(hints));
        // Memory that fits nowhere has no say, and fails only when it is allocated.
        if let Some(memory) = self.memory.as_ref().filter(|memory| memory.has_any()) {
            resources.push(memory);
        }
        machine.rules.merge(&resources, effort)
    }
}

impl<'a> Attempt<'a> {
    pub fn new(machine: &'a Machine, state: &State, demand: &'a Demand<'a>) -> Self {
        let supply = |pool: &usize| DeviceSupply { free: state.devices[*pool].clone(), reusable: DeviceSet::default() };
        Self {
            machine,
            demand,
            chance: KubeletChance::DevicePick,
            with_unseen: false,
            cpus: CpuSupply { free: state.cpus.clone(), reusable: CpuSet::default() },
            memory: MemorySupply::new(state.memory.clone()),
            devices: demand.pools.iter().map(supply).collect(),
            pod_choice: None,
            stranded: CpuSet::default(),
            shares: Vec::with_capacity(demand.asks.len()),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.shares.len() == self.demand.asks.len()
    }

    pub fn pool(&self, slot: usize) -> &'a Pool {
        &self.machine.pools[self.demand.pools[slot]]
    }

    pub fn offers<'s>(&'s self, ask: &'s Ask) -> Offers<'s> {
        let cpus = self.machine.cpus.as_ref().filter(|_| ask.cpus > 0).map(|cpus| cpus.hints(&self.cpus, ask.cpus));
        let mut offers = Offers { cpus, devices: SmallVec::new(), memory: self.memory_hints(ask) };
        for (slot, count) in &ask.devices {
            let pool = self.pool(*slot);
            if let Some(hints) =
                pool.hints(&self.devices[*slot], *count, if self.with_unseen { pool.unseen } else { 0 })
            {
                offers.devices.push((*slot, hints));
            }
        }
        offers
    }

    fn memory_hints<'s>(&'s self, ask: &'s Ask) -> Option<MemoryHints<'s>> {
        let banks = self.machine.memory.as_ref().filter(|_| !ask.memory.is_empty() && ask.fractional.is_none())?;
        Some(MemoryHints { banks, supply: &self.memory, need: &ask.memory, keep_groups: true })
    }

    /// Places the next container, or changes nothing. The managers go in the kubelet's order, which decides the reason.
    pub fn place_next(&mut self, effort: &mut Effort) -> Result<Placed, Stop> {
        let (index, demand) = (self.shares.len(), self.demand);
        let ask = &demand.asks[index];
        let choice = self.choose(ask, effort)?;
        let mut draws = SmallVec::new();
        for (request, (slot, count)) in ask.devices.iter().enumerate() {
            // Without a healthy device, even a limit of zero fails.
            let pool = Some(self.pool(*slot)).filter(|pool| !pool.healthy.is_empty());
            let draw = pool.and_then(|pool| pool.draw(&self.devices[*slot], *count, choice.nodes));
            draws.push(draw.ok_or(Failure::Devices { request })?);
        }
        let cpus = match &self.machine.cpus {
            Some(cpus) if ask.cpus > 0 => cpus.allocate(&self.cpus, ask.cpus, choice.nodes, effort)?,
            _ => CpuSet::default(),
        };
        let nodes = self.place_memory(ask, choice, effort).inspect_err(|_| self.stranded = cpus.clone())?;

        let (container, init) = (demand.containers[index].name.clone(), demand.is_init(index));
        self.cpus.hand_out(&cpus, init);
        let memory = ask.memory.iter().map(|(kind, bytes)| self.hand_out_memory(*kind, *bytes, nodes, init)).collect();
        self.shares.push(Share { container, init, cpus, memory, devices: SmallVec::new() });
        Ok(Placed { choice, draws })
    }

    fn choose(&mut self, ask: &Ask, effort: &mut Effort) -> Result<Choice, Stop> {
        if self.machine.settings.policy == TopologyPolicy::None {
            return Ok(Choice::default());
        }
        let mut merge = |ask: &Ask| self.offers(ask).merge(self.machine, effort)?.ok_or(Stop::from(Failure::Topology));
        if !self.machine.settings.pod_scope {
            return merge(ask);
        }
        let choice = self.pod_choice.map_or_else(|| merge(&self.demand.total()), Ok)?;
        Ok(*self.pod_choice.insert(choice))
    }

    fn place_memory(&self, ask: &Ask, choice: Choice, effort: &mut Effort) -> Result<NumaMask, Stop> {
        if let Some(kind) = ask.fractional {
            return Err(Failure::FractionalBytes { kind }.into());
        }
        self.memory_hints(ask).map_or(Ok(NumaMask::EMPTY), |hints| hints.place(choice, effort))
    }

    fn hand_out_memory(&mut self, kind: usize, bytes: u64, nodes: NumaMask, init: bool) -> Block {
        let block = Block { kind, bytes, nodes };
        if let Some(banks) = &self.machine.memory {
            self.memory.hand_out(banks, block, init);
        }
        let earlier = self.shares.iter_mut().filter(|share| share.init).flat_map(|share| &mut share.memory);
        earlier.filter(|own| (own.kind, own.nodes) == (kind, nodes)).fold(bytes, |left, own| {
            let reused = left.min(own.bytes);
            own.bytes -= reused;
            left - reused
        });
        block
    }

    /// Gives devices to the container that was placed last.
    pub fn hand_out_devices(&mut self, slot: usize, devices: DeviceSet) {
        if let Some(share) = self.shares.last_mut().filter(|_| !devices.is_empty()) {
            self.devices[slot].hand_out(&devices, share.init);
            share.devices.push((self.demand.pools[slot], devices));
        }
    }
}
