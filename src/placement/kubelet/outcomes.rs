//! Every course that an admission can take, where chance has a say.

use smallvec::{SmallVec, smallvec};

use super::attempt::{Attempt, Placed, Share};
use super::demand::Demand;
use super::effort::Effort;
use super::machine::Machine;
use super::memory::{Block, MemorySupply};
use super::settings::TopologyPolicy;
use super::state::State;
use super::stop::{Failure, Stop};
use crate::model::numa::NumaMask;
use crate::model::reason::KubeletChance;

/// Up to this many init containers with memory to give back, every combination of them is tried.
const MAX_COMBINED_INITS: usize = 5;
/// The effort of one container on one course, apart from its searches.
const CONTAINER_STEPS: u64 = 64;

/// What the courses that end in admission have in common.
#[derive(Clone, Debug, Default)]
pub(super) struct Admitted {
    /// Those of the first such course.
    pub shares: Vec<Share>,
    /// Whether all give the same CPUs and memory.
    pub exact: bool,
    /// Over all courses, for all resources.
    pub nodes: NumaMask,
    /// Over all courses, for each of the machine's pools that the pod names.
    pub device_nodes: SmallVec<[(usize, NumaMask); 2]>,
}

pub(super) enum Outcomes<'a> {
    Admitted(Admitted),
    /// The first course, and whether the kubelet words the rejection of another differently.
    Rejected(Box<Attempt<'a>>, Failure, bool),
    /// The rejected course, and what decides between it and admission.
    Mixed(Box<Attempt<'a>>, Failure, KubeletChance),
    Unknown(Box<Attempt<'a>>, Stop),
}

struct Explorer<'a> {
    effort: Effort,
    pending: Vec<Attempt<'a>>,
    admitted: Admitted,
}

pub(super) fn explore<'a>(machine: &'a Machine, state: &State, demand: &'a Demand<'a>) -> Outcomes<'a> {
    let mut attempt = Attempt::new(machine, state, demand);
    let device_nodes = demand.pools.iter().map(|pool| (*pool, NumaMask::EMPTY)).collect();
    let admitted = Admitted { exact: true, device_nodes, ..Admitted::default() };
    let mut explorer = Explorer { effort: Effort::full(), pending: other_starts(&attempt, state), admitted };
    let (mut admitting, mut rejected, mut has_rivals) = (None, None::<(_, Failure)>, false);
    loop {
        match explorer.run(&mut attempt) {
            Ok(()) => {
                explorer.note_admission(&mut attempt, admitting.is_none());
                admitting.get_or_insert(attempt.chance);
            }
            Err(Stop::Rejected(failure)) => match &rejected {
                Some((_, first)) => has_rivals |= first.kubelet_reason() != failure.kubelet_reason(),
                None => rejected = Some((Box::new(attempt), failure)),
            },
            Err(stop) => return Outcomes::Unknown(Box::new(attempt), stop),
        }
        match explorer.pending.pop() {
            Some(next) if admitting.is_none() || rejected.is_none() => attempt = next,
            _ => break,
        }
    }
    match (admitting, rejected) {
        (_, None) => Outcomes::Admitted(explorer.admitted),
        (None, Some((attempt, failure))) => Outcomes::Rejected(attempt, failure, has_rivals),
        (Some(admitting), Some((attempt, failure))) => {
            let chance = if attempt.chance == KubeletChance::DevicePick { admitting } else { attempt.chance };
            Outcomes::Mixed(attempt, failure, chance)
        }
    }
}

/// The other states that the kubelet may be in, given the same report.
fn other_starts<'a>(plain: &Attempt<'a>, state: &State) -> Vec<Attempt<'a>> {
    let (machine, demand, mut starts) = (plain.machine, plain.demand, Vec::new());
    if let Some(banks) = &machine.memory
        && demand.asks.iter().any(|ask| !ask.memory.is_empty())
    {
        for finished in combinations(&state.passing_memory().collect::<Vec<_>>()) {
            let mut start = Attempt { chance: KubeletChance::InitMemory, ..plain.clone() };
            finished.into_iter().flatten().for_each(|block| banks.refund(&mut start.memory.books, *block));
            starts.push(start);
        }
        for books in state.other_purges(banks) {
            starts.push(Attempt {
                chance: KubeletChance::PurgeOrder,
                memory: MemorySupply::new(books),
                ..plain.clone()
            });
        }
    }
    let counts_totals = matches!(machine.settings.policy, TopologyPolicy::Restricted | TopologyPolicy::BestEffort);
    if counts_totals && demand.pools.iter().any(|pool| machine.pools[*pool].unseen > 0) {
        let with_unseen =
            |start: &Attempt<'a>| Attempt { chance: KubeletChance::UnseenDevices, with_unseen: true, ..start.clone() };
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
    fn run(&mut self, attempt: &mut Attempt<'a>) -> Result<(), Stop> {
        while !attempt.is_complete() {
            self.effort.spend(CONTAINER_STEPS)?;
            let placed = attempt.place_next(&mut self.effort)?;
            if !placed.draws.is_empty() {
                self.pick_devices(attempt, &placed)?;
            }
        }
        Ok(())
    }

    /// Goes on with one pick, and leaves pending each other pick that a later container could tell from it.
    fn pick_devices(&mut self, attempt: &mut Attempt<'a>, placed: &Placed) -> Result<(), Stop> {
        let (settings, asks) = (&attempt.machine.settings, &attempt.demand.asks);
        let (done, later) = asks.split_at(attempt.shares.len());
        let merges_again = !settings.pod_scope && settings.policy != TopologyPolicy::None;
        let first_other = self.pending.len();
        for ((slot, _), draw) in done.last().into_iter().flat_map(|ask| &ask.devices).zip(&placed.draws) {
            let (pool, possible) = (attempt.pool(*slot), draw.possible());
            self.admitted.nodes |= pool.nodes_of(&possible, placed.choice.nodes.unwrap_or_default());
            self.admitted.device_nodes[*slot].1 |= pool.nodes_of(&possible, NumaMask::EMPTY);

            let matters = merges_again && later.iter().flat_map(|ask| &ask.devices).any(|(other, _)| other == slot);
            let mut picks: SmallVec<[_; 1]> =
                if matters { pool.distinct_picks(draw, &mut self.effort)?.into() } else { smallvec![draw.any_pick()] };
            let own = picks.pop().unwrap_or_default();
            let others = first_other..self.pending.len();
            for pick in picks {
                self.effort.spend((others.len() as u64 + 1) * (CONTAINER_STEPS + 8 * done.len() as u64))?;
                let forks = self.pending[others.clone()].iter().chain([&*attempt]).cloned().collect::<Vec<_>>();
                for mut fork in forks {
                    fork.hand_out_devices(*slot, pick.clone());
                    self.pending.push(fork);
                }
            }
            self.pending[others].iter_mut().for_each(|other| other.hand_out_devices(*slot, own.clone()));
            attempt.hand_out_devices(*slot, own);
        }
        Ok(())
    }

    fn note_admission(&mut self, attempt: &mut Attempt, first: bool) {
        let admitted = &mut self.admitted;
        for share in &attempt.shares {
            admitted.nodes |= attempt.machine.cpus.as_ref().map(|cpus| cpus.nodes_of(&share.cpus)).unwrap_or_default();
            admitted.nodes |= share.memory.iter().map(|block| block.nodes).collect();
        }
        if first {
            admitted.shares = std::mem::take(&mut attempt.shares);
        } else {
            let mut pairs = admitted.shares.iter().zip(&attempt.shares);
            admitted.exact &= pairs.all(|(a, b)| a.cpus == b.cpus && a.memory == b.memory);
        }
    }
}
