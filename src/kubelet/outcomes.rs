//! Every course that an admission can take, where chance has a say.

use smallvec::{SmallVec, smallvec};

use super::admission::{ContainerAllocation, PartialAllocation, PodAdmission};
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
/// The effort of one container on one course, apart from its searches.
const CONTAINER_STEPS: u64 = 64;

/// What the courses that end in admission have in common.
#[derive(Clone, Debug, Default)]
pub(super) struct AdmittedOutcomes {
    /// Those of the first such course.
    pub allocations: Vec<ContainerAllocation>,
    /// Whether all give the same CPUs and memory.
    pub exact: bool,
    /// Over all courses, for all resources.
    pub nodes: NumaMask,
    /// Over all courses, for each of the machine's pools that the pod names.
    pub device_nodes: SmallVec<[(usize, NumaMask); 2]>,
}

pub(super) enum Outcomes<'a> {
    Admitted(AdmittedOutcomes),
    /// The first course, and whether the kubelet words the rejection of another differently.
    Rejected(Box<PodAdmission<'a>>, AdmissionError, bool),
    /// The rejected course, and what decides between it and admission.
    Mixed(Box<PodAdmission<'a>>, AdmissionError, Nondeterminism),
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
    let (mut admitting, mut rejected, mut has_rivals) = (None, None::<(_, AdmissionError)>, false);
    loop {
        match explorer.run(&mut admission) {
            Ok(()) => {
                explorer.note_admission(&mut admission, admitting.is_none());
                admitting.get_or_insert(admission.chance);
            }
            Err(AdmissionAbort::Rejected(failure)) => match &rejected {
                Some((_, first)) => has_rivals |= first.kubelet_reason() != failure.kubelet_reason(),
                None => rejected = Some((Box::new(admission), failure)),
            },
            Err(stop) => return Outcomes::Unknown(Box::new(admission), stop),
        }
        match explorer.pending.pop() {
            Some(next) if admitting.is_none() || rejected.is_none() => admission = next,
            _ => break,
        }
    }
    match (admitting, rejected) {
        (_, None) => Outcomes::Admitted(explorer.admitted),
        (None, Some((admission, failure))) => Outcomes::Rejected(admission, failure, has_rivals),
        (Some(admitting), Some((admission, failure))) => {
            let chance = if admission.chance == Nondeterminism::DevicePick { admitting } else { admission.chance };
            Outcomes::Mixed(admission, failure, chance)
        }
    }
}

/// The other states that the kubelet may be in, given the same report.
fn other_starts<'a>(plain: &PodAdmission<'a>, state: &AllocationState) -> Vec<PodAdmission<'a>> {
    let (machine, request, mut starts) = (plain.machine, plain.request, Vec::new());
    if let Some(memory) = &machine.memory
        && request.requests.iter().any(|ask| !ask.memory.is_empty())
    {
        for finished in combinations(&state.relevant_init_memory().collect::<Vec<_>>()) {
            let mut start = PodAdmission { chance: Nondeterminism::InitMemory, ..plain.clone() };
            finished.into_iter().flatten().for_each(|block| memory.release_block(&mut start.memory.state, *block));
            starts.push(start);
        }
        for books in state.other_release_orders(memory) {
            starts.push(PodAdmission {
                chance: Nondeterminism::PurgeOrder,
                memory: AvailableMemory::new(books),
                ..plain.clone()
            });
        }
    }
    let counts_totals = matches!(machine.settings.policy, TopologyPolicy::Restricted | TopologyPolicy::BestEffort);
    if counts_totals && request.pools.iter().any(|pool| machine.pools[*pool].unseen > 0) {
        let with_unseen = |start: &PodAdmission<'a>| PodAdmission {
            chance: Nondeterminism::UnseenDevices,
            with_unseen: true,
            ..start.clone()
        };
        starts.extend(starts.iter().chain([plain]).map(with_unseen).collect::<Vec<_>>());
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
            if !placed.draws.is_empty() {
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
        let (settings, asks) = (&admission.machine.settings, &admission.request.requests);
        let (done, later) = asks.split_at(admission.allocations.len());
        let merges_again = !settings.pod_scope && settings.policy != TopologyPolicy::None;
        let first_other = self.pending.len();
        for ((slot, _), draw) in done.last().into_iter().flat_map(|request| &request.devices).zip(&placed.draws) {
            let (pool, possible) = (admission.pool(*slot), draw.possible());
            self.admitted.nodes |= pool.nodes_of(&possible, placed.hint.nodes.unwrap_or_default());
            self.admitted.device_nodes[*slot].1 |= pool.nodes_of(&possible, NumaMask::EMPTY);

            let matters =
                merges_again && later.iter().flat_map(|request| &request.devices).any(|(other, _)| other == slot);
            let mut picks: SmallVec<[_; 1]> =
                if matters { pool.distinct_picks(draw, &mut self.budget)?.into() } else { smallvec![draw.any_pick()] };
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
            self.pending[others].iter_mut().for_each(|other| other.allocate_devices(*slot, own.clone()));
            admission.allocate_devices(*slot, own);
        }
        Ok(())
    }

    fn note_admission(&mut self, admission: &mut PodAdmission, first: bool) {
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
