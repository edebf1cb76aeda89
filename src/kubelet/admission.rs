//! One branch of an admission: container by container, as the scopes of `pkg/kubelet/cm/topologymanager` run it.

use smallvec::SmallVec;

use super::allocation::ContainerAllocation;
use super::budget::{BudgetExhausted, StepBudget};
use super::count_hints::CountHints;
use super::cpu_manager::AvailableCpus;
use super::device_manager::{AvailableDevices, DeviceCandidates, DeviceSet, ResourceDevices};
use super::errors::{AdmissionAbort, AdmissionError};
use super::hint_cost::HintCost;
use super::machine::MachineInfo;
use super::memory_manager::{AvailableMemory, Block, MemoryHints};
use super::request::{ContainerRequest, PodRequest};
use super::settings::TopologyPolicy;
use super::state::AllocationState;
use super::topology_manager::{HintProvider, TopologyHint};
use crate::api::cpu_set::CpuSet;
use crate::api::version::Behavior;
use crate::model::numa::NumaMask;
use crate::model::reason::Nondeterminism;

#[derive(Clone)]
pub(super) struct PodAdmission<'a> {
    pub machine: &'a MachineInfo,
    pub request: &'a PodRequest<'a>,
    /// What sets this branch apart from the plain reading of the report.
    pub nondeterminism: Nondeterminism,
    /// Whether unhealthy devices that the agent never saw are taken to be where they matter.
    pub with_unseen: bool,
    /// Whether the kubelet is taken to have the newer rule for device hints, which its version leaves open.
    pub with_newer_hints: bool,
    pub cpus: AvailableCpus,
    pub memory: AvailableMemory,
    /// For each of the request's pools.
    pub devices: SmallVec<[AvailableDevices; 2]>,
    /// Under the pod scope, once it is made.
    pub pod_hint: Option<TopologyHint>,
    /// For the containers so far.
    pub allocations: Vec<ContainerAllocation>,
    /// The CPUs of a container that then failed on memory.
    pub leaked_cpus: CpuSet,
    pub hint_cost: HintCost,
}

/// The hints of every resource that one request names.
pub(super) struct ProviderHints<'a> {
    pub cpus: Option<CountHints<'a>>,
    /// With their position in the request's pools.
    pub devices: SmallVec<[(usize, CountHints<'a>); 1]>,
    pub memory: Option<MemoryHints<'a>>,
}

/// A container has its CPUs and memory, and its devices are yet to be picked.
pub(super) struct PartialAllocation {
    pub hint: TopologyHint,
    /// For each of its device requests.
    pub candidates: SmallVec<[DeviceCandidates; 1]>,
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
        resources.extend(self.devices.iter().map(|(_, hints)| hints as &dyn HintProvider));
        // Memory that fits nowhere has no say, and fails only when it is allocated.
        if let Some(memory) = self.memory.as_ref().filter(|memory| memory.has_any()) {
            resources.push(memory);
        }
        machine.topology_manager.merge(&resources, budget)
    }
}

impl<'a> PodAdmission<'a> {
    pub fn new(machine: &'a MachineInfo, state: &AllocationState, request: &'a PodRequest<'a>) -> Self {
        Self {
            machine,
            request,
            nondeterminism: Nondeterminism::DevicePick,
            with_unseen: false,
            with_newer_hints: false,
            cpus: AvailableCpus::new(&state.cpus),
            memory: AvailableMemory::new(state.memory.clone()),
            devices: request.pools.iter().map(|pool| AvailableDevices::new(&state.devices[*pool])).collect(),
            pod_hint: None,
            leaked_cpus: CpuSet::default(),
            hint_cost: HintCost::default(),
            allocations: Vec::with_capacity(request.requests.len()),
        }
    }

    /// Whether the other rule for device hints may be this kubelet's, and may matter to this pod.
    pub fn may_have_newer_hints(&self) -> bool {
        let settings = &self.machine.settings;
        let skips_a_node = |pool: &ResourceDevices| pool.has_affinity() && pool.device_nodes() != self.machine.nodes();
        Behavior::SomeHintOnlyDeviceNodes.is_in(settings.minor)
            && settings.policy != TopologyPolicy::None
            && (0..self.request.pools.len()).any(|slot| skips_a_node(self.pool(slot)))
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
        let mut all_hints = ProviderHints { cpus, devices: SmallVec::new(), memory: self.memory_hints(request) };
        for (slot, count) in &request.devices {
            let pool = self.pool(*slot);
            let unseen = if self.with_unseen { pool.unseen } else { 0 };
            all_hints.devices.extend(
                pool.hints(&self.devices[*slot], *count, unseen, self.with_newer_hints).map(|hints| (*slot, hints)),
            );
        }
        all_hints
    }

    fn memory_hints<'s>(&'s self, request: &'s ContainerRequest) -> Option<MemoryHints<'s>> {
        let memory =
            self.machine.memory.as_ref().filter(|_| !request.memory.is_empty() && request.fractional.is_none())?;
        Some(MemoryHints { topology: memory, available: &self.memory, need: &request.memory, keep_groups: true })
    }

    /// Places the next container, or changes nothing. The managers go in the kubelet's order, which decides the reason.
    pub fn allocate_next(&mut self, budget: &mut StepBudget) -> Result<PartialAllocation, AdmissionAbort> {
        let index = self.allocations.len();
        let pod = self.request;
        let request = &pod.requests[index];
        let hint = self.merge_hints(request, budget)?;
        let mut candidates = SmallVec::new();
        for (position, (slot, count)) in request.devices.iter().enumerate() {
            // Without a healthy device, even a limit of zero fails.
            let pool = Some(self.pool(*slot)).filter(|pool| !pool.healthy.is_empty());
            let of_pool = pool.and_then(|pool| pool.candidates(&self.devices[*slot], *count, hint.nodes));
            candidates.push(of_pool.ok_or(AdmissionError::Devices { request: position })?);
        }
        let cpus = match &self.machine.cpus {
            Some(cpus) if request.cpus > 0 => cpus.allocate(&self.cpus, request.cpus, hint.nodes, budget)?,
            _ => CpuSet::default(),
        };
        let nodes = self.place_memory(request, hint, budget).inspect_err(|_| self.leaked_cpus = cpus.clone())?;

        let (container, init) = (pod.containers[index].name.clone(), pod.is_init(index));
        self.cpus.allocate(&cpus, init);
        let memory =
            request.memory.iter().map(|(kind, bytes)| self.allocate_memory(*kind, *bytes, nodes, init)).collect();
        self.allocations.push(ContainerAllocation { container, init, cpus, memory, devices: SmallVec::new() });
        Ok(PartialAllocation { hint, candidates })
    }

    fn merge_hints(
        &mut self,
        request: &ContainerRequest,
        budget: &mut StepBudget,
    ) -> Result<TopologyHint, AdmissionAbort> {
        if self.machine.settings.policy == TopologyPolicy::None {
            return Ok(TopologyHint::default());
        }
        if !self.machine.settings.pod_scope {
            return self.merge_for(request, budget);
        }
        let hint = self.pod_hint.map_or_else(|| self.merge_for(&self.request.total(), budget), Ok)?;
        Ok(*self.pod_hint.insert(hint))
    }

    fn merge_for(
        &mut self,
        request: &ContainerRequest,
        budget: &mut StepBudget,
    ) -> Result<TopologyHint, AdmissionAbort> {
        let mut cost = self.hint_cost;
        let merged = {
            let hints = self.provider_hints(request);
            cost.add_merge(self, &hints);
            (!cost.is_too_high()).then(|| hints.merge(self.machine, budget))
        };
        self.hint_cost = cost;
        Ok(merged.ok_or(AdmissionAbort::SlowHintSearch)??.ok_or(AdmissionError::Topology)?)
    }

    fn place_memory(
        &mut self,
        request: &ContainerRequest,
        hint: TopologyHint,
        budget: &mut StepBudget,
    ) -> Result<NumaMask, AdmissionAbort> {
        if let Some(kind) = request.fractional {
            return Err(AdmissionError::FractionalBytes { kind }.into());
        }
        let Some(hints) = self.memory_hints(request) else { return Ok(NumaMask::EMPTY) };
        let mut cost = self.hint_cost;
        if hint.nodes.is_none_or(|nodes| !hints.is_free(nodes)) {
            cost.add_memory_search(&hints);
        }
        let nodes = if cost.is_too_high() { Err(AdmissionAbort::SlowHintSearch) } else { hints.place(hint, budget) };
        self.hint_cost = cost;
        nodes
    }

    fn allocate_memory(&mut self, kind: usize, bytes: u64, nodes: NumaMask, init: bool) -> Block {
        let block = Block { kind, bytes, nodes };
        if let Some(memory) = &self.machine.memory {
            self.memory.allocate(memory, block, init);
        }
        let mut left = bytes;
        let inits = self.allocations.iter_mut().filter(|allocation| allocation.init);
        for earlier in inits.flat_map(|init| &mut init.memory).filter(|own| (own.kind, own.nodes) == (kind, nodes)) {
            let reused = left.min(earlier.bytes);
            earlier.bytes -= reused;
            left -= reused;
        }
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
