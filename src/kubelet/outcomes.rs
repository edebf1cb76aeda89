//! Every branch that an admission can take, where the kubelet is random or the report leaves something open.

use smallvec::{SmallVec, smallvec};

use super::admission::{PartialAllocation, PodAdmission};
use super::allocation::ContainerAllocation;
use super::budget::StepBudget;
use super::errors::{AdmissionAbort, AdmissionError};
use super::machine::MachineInfo;
use super::memory_manager::{AvailableMemory, Block};
use super::request::PodRequest;
use super::settings::TopologyPolicy;
use super::state::AllocationState;
use crate::model::numa::NumaMask;
use crate::model::reason::Nondeterminism;

/// Up to this many init containers with memory to give back, every combination of them is tried.
const MAX_COMBINED_INITS: usize = 5;
/// The effort of one container on one branch, apart from its searches.
const CONTAINER_STEPS: u64 = 64;

/// What the branches that end in admission have in common.
#[derive(Clone, Debug, Default)]
pub(super) struct AdmittedOutcomes {
    /// Those of the first such branch.
    pub allocations: Vec<ContainerAllocation>,
    /// Whether all give the same CPUs and memory.
    pub exact: bool,
    /// Over all branches, for all resources.
    pub nodes: NumaMask,
    /// Over all branches, for each of the machine's pools that the pod names.
    pub device_nodes: SmallVec<[(usize, NumaMask); 2]>,
}

pub(super) struct Rejection<'a> {
    /// As it stood just before the container that failed.
    pub admission: Box<PodAdmission<'a>>,
    pub error: AdmissionError,
}

pub(super) enum Outcomes<'a> {
    /// On every branch.
    Admitted(AdmittedOutcomes),
    /// On every branch, though the kubelet may give different reasons.
    Rejected { first: Rejection<'a>, reasons_differ: bool },
    /// A rejected branch, and what decides between it and admission.
    Mixed(Rejection<'a>, Nondeterminism),
    /// The search stopped at this point.
    Unknown(Box<PodAdmission<'a>>, AdmissionAbort),
}

struct Explorer<'a> {
    budget: StepBudget,
    pending: Vec<PodAdmission<'a>>,
    admitted: AdmittedOutcomes,
}

pub(super) fn explore<'a>(
    machine: &'a MachineInfo,
    state: &AllocationState,
    request: &'a PodRequest<'a>,
) -> Outcomes<'a> {
    let mut admission = PodAdmission::new(machine, state, request);
    let device_nodes = request.pools.iter().map(|pool| (*pool, NumaMask::EMPTY)).collect();
    let admitted = AdmittedOutcomes { exact: true, device_nodes, ..AdmittedOutcomes::default() };
    let mut explorer = Explorer { budget: StepBudget::full(), pending: other_starts(&admission, state), admitted };
    let mut admitting = None;
    let mut rejected: Option<Rejection> = None;
    let mut reasons_differ = false;
    loop {
        match explorer.run(&mut admission) {
            Ok(()) => {
                explorer.record_admission(&mut admission, admitting.is_none());
                admitting.get_or_insert(admission.nondeterminism);
            }
            Err(AdmissionAbort::Rejected(error)) => match &rejected {
                Some(first) => reasons_differ |= first.error.kubelet_reason() != error.kubelet_reason(),
                None => rejected = Some(Rejection { admission: Box::new(admission), error }),
            },
            Err(abort) => return Outcomes::Unknown(Box::new(admission), abort),
        }
        match explorer.pending.pop() {
            Some(next) if admitting.is_none() || rejected.is_none() => admission = next,
            _ => break,
        }
    }
    match (admitting, rejected) {
        (_, None) => Outcomes::Admitted(explorer.admitted),
        (None, Some(first)) => Outcomes::Rejected { first, reasons_differ },
        (Some(admitting), Some(rejection)) => match rejection.admission.nondeterminism {
            Nondeterminism::DevicePick => Outcomes::Mixed(rejection, admitting),
            other => Outcomes::Mixed(rejection, other),
        },
    }
}

/// The other states that the kubelet may be in, given the same report.
fn other_starts<'a>(reported: &PodAdmission<'a>, state: &AllocationState) -> Vec<PodAdmission<'a>> {
    let PodAdmission { machine, request, .. } = *reported;
    let mut starts = Vec::new();
    if let Some(memory) = &machine.memory
        && request.requests.iter().any(|container| !container.memory.is_empty())
    {
        for finished in combinations(&state.relevant_init_memory().collect::<Vec<_>>()) {
            let mut start = PodAdmission { nondeterminism: Nondeterminism::InitMemory, ..reported.clone() };
            memory.release_blocks(&mut start.memory.state, finished.into_iter().flatten().copied());
            starts.push(start);
        }
        for released in state.other_release_orders(memory) {
            let memory = AvailableMemory::new(released);
            starts.push(PodAdmission { nondeterminism: Nondeterminism::ReleaseOrder, memory, ..reported.clone() });
        }
    }
    let counts_totals = matches!(machine.settings.policy, TopologyPolicy::Restricted | TopologyPolicy::BestEffort);
    if counts_totals && request.pools.iter().any(|pool| machine.pools[*pool].unseen > 0) {
        let mut with_unseen: Vec<_> = starts.iter().chain([reported]).cloned().collect();
        for start in &mut with_unseen {
            start.nondeterminism = Nondeterminism::UnseenDevices;
            start.with_unseen = true;
        }
        starts.extend(with_unseen);
    }
    if reported.may_have_newer_hints() {
        let newer = |start: &PodAdmission<'a>| PodAdmission {
            nondeterminism: Nondeterminism::DeviceHintRule,
            with_newer_hints: true,
            ..start.clone()
        };
        let with_newer_hints: Vec<_> = starts.iter().chain([reported]).map(newer).collect();
        starts.extend(with_newer_hints);
    }
    starts
}

/// Every non-empty combination of a few; of many, each alone and all together.
fn combinations<'b>(inits: &[&'b [Block]]) -> Vec<Vec<&'b [Block]>> {
    if inits.len() > MAX_COMBINED_INITS {
        return inits.iter().map(|init| vec![*init]).chain([inits.to_vec()]).collect();
    }
    let members = |set: u32| inits.iter().zip(0..).filter(move |(_, bit)| set >> bit & 1 == 1).map(|(init, _)| *init);
    (1..1 << inits.len()).map(|set| members(set).collect()).collect()
}

impl<'a> Explorer<'a> {
    fn run(&mut self, admission: &mut PodAdmission<'a>) -> Result<(), AdmissionAbort> {
        while !admission.is_complete() {
            self.budget.spend(CONTAINER_STEPS)?;
            let placed = admission.allocate_next(&mut self.budget)?;
            if !placed.candidates.is_empty() {
                self.pick_devices(admission, &placed)?;
            }
        }
        Ok(())
    }

    /// Goes on with one pick, and leaves pending each other pick that a later container could tell from it.
    fn pick_devices(
        &mut self,
        admission: &mut PodAdmission<'a>,
        placed: &PartialAllocation,
    ) -> Result<(), AdmissionAbort> {
        let settings = &admission.machine.settings;
        let (done, later) = admission.request.requests.split_at(admission.allocations.len());
        let merges_again = !settings.pod_scope && settings.policy != TopologyPolicy::None;
        let first_other = self.pending.len();
        for ((slot, _), candidates) in
            done.last().into_iter().flat_map(|request| &request.devices).zip(&placed.candidates)
        {
            let (pool, possible) = (admission.pool(*slot), candidates.possible());
            self.admitted.nodes |= pool.nodes_of(&possible, placed.hint.nodes.unwrap_or_default());
            self.admitted.device_nodes[*slot].1 |= pool.nodes_of(&possible, NumaMask::EMPTY);

            let matters =
                merges_again && later.iter().flat_map(|request| &request.devices).any(|(other, _)| other == slot);
            let mut picks: SmallVec<[_; 1]> = if matters {
                pool.distinct_picks(candidates, &mut self.budget)?.into()
            } else {
                smallvec![candidates.any_pick()]
            };
            let own = picks.pop().unwrap_or_default();
            let others = first_other..self.pending.len();
            for pick in picks {
                self.budget.spend((others.len() as u64 + 1) * (CONTAINER_STEPS + 8 * done.len() as u64))?;
                let forks = self.pending[others.clone()].iter().chain([&*admission]).cloned().collect::<Vec<_>>();
                for mut fork in forks {
                    fork.allocate_devices(*slot, pick.clone());
                    self.pending.push(fork);
                }
            }
            for other in &mut self.pending[others] {
                other.allocate_devices(*slot, own.clone());
            }
            admission.allocate_devices(*slot, own);
        }
        Ok(())
    }

    fn record_admission(&mut self, admission: &mut PodAdmission, first: bool) {
        let admitted = &mut self.admitted;
        for allocation in &admission.allocations {
            admitted.nodes |=
                admission.machine.cpus.as_ref().map(|cpus| cpus.nodes_of(&allocation.cpus)).unwrap_or_default();
            admitted.nodes |= allocation.memory.iter().map(|block| block.nodes).collect();
        }
        if first {
            admitted.allocations = std::mem::take(&mut admission.allocations);
        } else {
            let mut pairs = admitted.allocations.iter().zip(&admission.allocations);
            admitted.exact &= pairs.all(|(a, b)| a.cpus == b.cpus && a.memory == b.memory);
        }
    }
}
