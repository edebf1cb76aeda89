//! One course that an admission can take: container by container, without going back.

use smallvec::SmallVec;

use super::budget::{BudgetExhausted, StepBudget};
use super::count_hints::CountHints;
use super::cpu_manager::AvailableCpus;
use super::device_manager::{AvailableDevices, DeviceCandidates, DeviceSet, ResourceDevices};
use super::errors::{AdmissionAbort, AdmissionError};
use super::machine::MachineInfo;
use super::memory_manager::{AvailableMemory, Block, MemoryHints};
use super::request::{ContainerRequest, PodRequest};
use super::settings::TopologyPolicy;
use super::state::AllocationState;
use super::topology_manager::{HintProvider, TopologyHint};
use crate::api::cpu_set::CpuSet;
use crate::model::Name;
use crate::model::numa::NumaMask;
use crate::model::reason::Nondeterminism;

/// What one container gets.
#[derive(Clone, Debug)]
pub(super) struct ContainerAllocation {
    pub container: Name,
    pub init: bool,
    pub cpus: CpuSet,
    /// An init container's blocks shrink by what later containers reuse.
    pub memory: SmallVec<[Block; 2]>,
    /// By the machine's pool.
    pub devices: SmallVec<[(usize, DeviceSet); 1]>,
}

#[derive(Clone)]
pub(super) struct PodAdmission<'a> {
    pub machine: &'a MachineInfo,
    pub request: &'a PodRequest<'a>,
    /// What sets this course apart from the plain reading of the report.
    pub chance: Nondeterminism,
    /// Whether unhealthy devices that the agent never saw are taken to be where they matter.
    pub with_unseen: bool,
    pub cpus: AvailableCpus,
    pub memory: AvailableMemory,
    /// For each of the demand's pools.
    pub devices: SmallVec<[AvailableDevices; 2]>,
    /// Under the pod scope, once it is made.
    pub pod_hint: Option<TopologyHint>,
    /// For the containers so far.
    pub allocations: Vec<ContainerAllocation>,
    /// The CPUs of a container that then failed on memory.
    pub stranded: CpuSet,
}

/// The hints of every resource that one request names.
pub(super) struct ProviderHints<'a> {
    pub cpus: Option<CountHints<'a>>,
    /// With their position in the demand's pools.
    pub devices: SmallVec<[(usize, CountHints<'a>); 1]>,
    pub memory: Option<MemoryHints<'a>>,
}

/// A container has its CPUs and memory, and its devices are yet to be picked.
pub(super) struct PartialAllocation {
    pub hint: TopologyHint,
    /// For each of its device requests.
    pub draws: SmallVec<[DeviceCandidates; 1]>,
}

impl ProviderHints<'_> {
    pub fn merge(
        &self,
        machine: &MachineInfo,
        budget: &mut StepBudget,
    ) -> Result<Option<TopologyHint>, BudgetExhausted> {
        let mut resources = SmallVec::<[&dyn HintProvider; 4]>::new();
        if let Some(cpus) = &self.cpus {
            resources.push(cpus);
        }
        self.devices.iter().for_each(|(_, hints)| resources.push(hints));
        // Memory that fits nowhere has no say, and fails only when it is allocated.
        if let Some(memory) = self.memory.as_ref().filter(|memory| memory.has_any()) {
            resources.push(memory);
        }
        machine.topology_manager.merge(&resources, budget)
    }
}

impl<'a> PodAdmission<'a> {
    pub fn new(machine: &'a MachineInfo, state: &AllocationState, request: &'a PodRequest<'a>) -> Self {
        let supply =
            |pool: &usize| AvailableDevices { free: state.devices[*pool].clone(), reusable: DeviceSet::default() };
        Self {
            machine,
            request,
            chance: Nondeterminism::DevicePick,
            with_unseen: false,
            cpus: AvailableCpus { free: state.cpus.clone(), reusable: CpuSet::default() },
            memory: AvailableMemory::new(state.memory.clone()),
            devices: request.pools.iter().map(supply).collect(),
            pod_hint: None,
            stranded: CpuSet::default(),
            allocations: Vec::with_capacity(request.requests.len()),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.allocations.len() == self.request.requests.len()
    }

    pub fn pool(&self, slot: usize) -> &'a ResourceDevices {
        &self.machine.pools[self.request.pools[slot]]
    }

    pub fn provider_hints<'s>(&'s self, request: &'s ContainerRequest) -> ProviderHints<'s> {
        let cpus =
            self.machine.cpus.as_ref().filter(|_| request.cpus > 0).map(|cpus| cpus.hints(&self.cpus, request.cpus));
        let mut offers = ProviderHints { cpus, devices: SmallVec::new(), memory: self.memory_hints(request) };
        for (slot, count) in &request.devices {
            let pool = self.pool(*slot);
            if let Some(hints) =
                pool.hints(&self.devices[*slot], *count, if self.with_unseen { pool.unseen } else { 0 })
            {
                offers.devices.push((*slot, hints));
            }
        }
        offers
    }

    fn memory_hints<'s>(&'s self, request: &'s ContainerRequest) -> Option<MemoryHints<'s>> {
        let memory =
            self.machine.memory.as_ref().filter(|_| !request.memory.is_empty() && request.fractional.is_none())?;
        Some(MemoryHints { banks: memory, supply: &self.memory, need: &request.memory, keep_groups: true })
    }

    /// Places the next container, or changes nothing. The managers go in the kubelet's order, which decides the reason.
    pub fn allocate_next(&mut self, budget: &mut StepBudget) -> Result<PartialAllocation, AdmissionAbort> {
        let (index, demand) = (self.allocations.len(), self.request);
        let ask = &demand.requests[index];
        let hint = self.choose(ask, budget)?;
        let mut draws = SmallVec::new();
        for (request, (slot, count)) in ask.devices.iter().enumerate() {
            // Without a healthy device, even a limit of zero fails.
            let pool = Some(self.pool(*slot)).filter(|pool| !pool.healthy.is_empty());
            let draw = pool.and_then(|pool| pool.candidates(&self.devices[*slot], *count, hint.nodes));
            draws.push(draw.ok_or(AdmissionError::Devices { request })?);
        }
        let cpus = match &self.machine.cpus {
            Some(cpus) if ask.cpus > 0 => cpus.allocate(&self.cpus, ask.cpus, hint.nodes, budget)?,
            _ => CpuSet::default(),
        };
        let nodes = self.place_memory(ask, hint, budget).inspect_err(|_| self.stranded = cpus.clone())?;

        let (container, init) = (demand.containers[index].name.clone(), demand.is_init(index));
        self.cpus.allocate(&cpus, init);
        let memory = ask.memory.iter().map(|(kind, bytes)| self.hand_out_memory(*kind, *bytes, nodes, init)).collect();
        self.allocations.push(ContainerAllocation { container, init, cpus, memory, devices: SmallVec::new() });
        Ok(PartialAllocation { hint, draws })
    }

    fn choose(&mut self, request: &ContainerRequest, budget: &mut StepBudget) -> Result<TopologyHint, AdmissionAbort> {
        if self.machine.settings.policy == TopologyPolicy::None {
            return Ok(TopologyHint::default());
        }
        let mut merge = |request: &ContainerRequest| {
            self.provider_hints(request)
                .merge(self.machine, budget)?
                .ok_or(AdmissionAbort::from(AdmissionError::Topology))
        };
        if !self.machine.settings.pod_scope {
            return merge(request);
        }
        let hint = self.pod_hint.map_or_else(|| merge(&self.request.total()), Ok)?;
        Ok(*self.pod_hint.insert(hint))
    }

    fn place_memory(
        &self,
        request: &ContainerRequest,
        hint: TopologyHint,
        budget: &mut StepBudget,
    ) -> Result<NumaMask, AdmissionAbort> {
        if let Some(kind) = request.fractional {
            return Err(AdmissionError::FractionalBytes { kind }.into());
        }
        self.memory_hints(request).map_or(Ok(NumaMask::EMPTY), |hints| hints.place(hint, budget))
    }

    fn hand_out_memory(&mut self, kind: usize, bytes: u64, nodes: NumaMask, init: bool) -> Block {
        let block = Block { kind, bytes, nodes };
        if let Some(memory) = &self.machine.memory {
            self.memory.allocate(memory, block, init);
        }
        let earlier = self
            .allocations
            .iter_mut()
            .filter(|allocation| allocation.init)
            .flat_map(|allocation| &mut allocation.memory);
        earlier.filter(|own| (own.kind, own.nodes) == (kind, nodes)).fold(bytes, |left, own| {
            let reused = left.min(own.bytes);
            own.bytes -= reused;
            left - reused
        });
        block
    }

    /// Gives devices to the container that was placed last.
    pub fn allocate_devices(&mut self, slot: usize, devices: DeviceSet) {
        if let Some(allocation) = self.allocations.last_mut().filter(|_| !devices.is_empty()) {
            self.devices[slot].allocate(&devices, allocation.init);
            allocation.devices.push((self.request.pools[slot], devices));
        }
    }
}
