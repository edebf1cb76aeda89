//! `distribute-cpus-across-numa`: equal shares from as few NUMA nodes as possible, chosen to leave the nodes level.
//!
//! Models `takeByTopologyNUMADistributed` in `pkg/kubelet/cm/cpumanager`.

use smallvec::SmallVec;

use super::{CpuTopology, packed};
use crate::api::cpu_set::CpuSet;
use crate::kubelet::budget::StepBudget;
use crate::kubelet::errors::{AdmissionAbort, AdmissionError};

/// Positions in a list, or a figure for each position.
type SmallList = SmallVec<[usize; 8]>;

/// `None` where the kubelet falls back to packing.
pub(super) fn take(
    cpus: &CpuTopology,
    pool: &CpuSet,
    need: usize,
    budget: &mut StepBudget,
) -> Result<Option<CpuSet>, AdmissionAbort> {
    let step = if cpus.options.full_pcpus_only { cpus.threads_per_core } else { 1 };
    if need == 0 || !need.is_multiple_of(step) || pool.len() < need {
        return Ok(None);
    }
    let nodes = packed::node_order(cpus, pool);
    let pools: SmallVec<[CpuSet; 2]> = nodes.iter().map(|node| node.cpus.intersection(pool)).collect();
    let search = DistributionSearch { free: pools.iter().map(CpuSet::len).collect(), need, step };
    let steps_per_node = cpus.total.div_ceil(step).div_ceil(cpus.nodes.len());
    for size in (need / step).div_ceil(steps_per_node)..=pools.len().min(need / step) {
        if let Some(distribution) = search.best_distribution(size, budget)? {
            return distribution.allocate(cpus, pools, &search).map(Some);
        }
    }
    Ok(None)
}

struct DistributionSearch {
    /// On each NUMA node, in the kubelet's order.
    free: SmallList,
    need: usize,
    /// CPUs are dealt in groups of this size.
    step: usize,
}

struct Distribution {
    /// Each gives an equal share.
    nodes: SmallList,
    /// These give the remainder, in turns.
    extra: SmallList,
}

impl DistributionSearch {
    fn share(&self, size: usize) -> usize {
        self.need / size / self.step * self.step
    }

    fn best_distribution(&self, size: usize, budget: &mut StepBudget) -> Result<Option<Distribution>, AdmissionAbort> {
        let share = self.share(size);
        let mut best = None::<(u64, Distribution)>;
        let mut combination = Combination::first(size, self.free.len());
        loop {
            budget.spend(2)?;
            let nodes = &combination.picks;
            let in_steps: usize = nodes.iter().map(|node| self.free[*node] / self.step * self.step).sum();
            if in_steps >= self.need && nodes.iter().all(|node| self.free[*node] >= share) {
                let mut left = self.free.clone();
                for node in nodes {
                    left[*node] -= share;
                }
                if let Some((deviation, extra)) = self.best_extra(nodes, &left, self.need - share * size, budget)?
                    && best.as_ref().is_none_or(|(least, _)| deviation < *least)
                {
                    let nodes = combination.as_remembered(deviation == 0);
                    best = Some((deviation, Distribution { nodes, extra }));
                }
            }
            if matches!(best, Some((0, _))) || !combination.advance() {
                return Ok(best.map(|(_, distribution)| distribution));
            }
        }
    }

    /// Which of `nodes` should give the remainder, and how uneven that leaves the machine.
    fn best_extra(
        &self,
        nodes: &[usize],
        left: &SmallList,
        remainder: usize,
        budget: &mut StepBudget,
    ) -> Result<Option<(u64, SmallList)>, AdmissionAbort> {
        if remainder == 0 {
            return Ok(Some((deviation(left), SmallList::new())));
        }
        let able: SmallList = nodes.iter().copied().filter(|node| left[*node] >= self.step).collect();
        let resolve = |picks: &SmallList| picks.iter().map(|pick| able[*pick]).collect::<SmallList>();
        let mut best = None::<(u64, SmallList)>;
        for size in (1..=able.len()).rev() {
            let mut combination = Combination::first(size, able.len());
            loop {
                budget.spend(8)?;
                let givers = resolve(&combination.picks);
                if givers.iter().map(|node| left[*node]).sum::<usize>() >= remainder {
                    let mut after = left.clone();
                    self.deal(remainder, &givers, |node| {
                        let can_give = after[node] >= self.step;
                        if can_give {
                            after[node] -= self.step;
                        }
                        can_give
                    })?;
                    let deviation = deviation(&after);
                    if best.as_ref().is_none_or(|(least, _)| deviation < *least) {
                        best = Some((deviation, resolve(&combination.as_remembered(false))));
                    }
                }
                if !combination.advance() {
                    break;
                }
            }
        }
        Ok(best)
    }

    /// Asks the nodes in turn for one step each. When none can give, the kubelet goes on asking for ever.
    fn deal(
        &self,
        mut remainder: usize,
        nodes: &[usize],
        mut give: impl FnMut(usize) -> bool,
    ) -> Result<(), AdmissionAbort> {
        while remainder > 0 {
            let before = remainder;
            for node in nodes {
                if remainder > 0 && give(*node) {
                    remainder -= self.step;
                }
            }
            if remainder == before {
                return Err(AdmissionAbort::KubeletHangs);
            }
        }
        Ok(())
    }
}

impl Distribution {
    fn allocate(
        &self,
        cpus: &CpuTopology,
        mut pools: SmallVec<[CpuSet; 2]>,
        search: &DistributionSearch,
    ) -> Result<CpuSet, AdmissionAbort> {
        let share = search.share(self.nodes.len());
        let mut taken = CpuSet::default();
        let mut count = 0;
        let mut give = |node: usize, amount| {
            let Some(part) = packed::take(cpus, &pools[node], amount) else { return false };
            pools[node].subtract(&part);
            taken.add(&part);
            count += part.len();
            true
        };
        for node in &self.nodes {
            give(*node, share);
        }
        search.deal(search.need - share * self.nodes.len(), &self.extra, |node| give(node, search.step))?;
        if count == search.need { Ok(taken) } else { Err(AdmissionError::Spread.into()) }
    }
}

/// The standard deviation in thousandths, around a mean that is rounded likewise.
fn deviation(values: &[usize]) -> u64 {
    let count = values.len() as f64;
    let mean = (values.iter().sum::<usize>() as f64 / count * 1000.0).round() / 1000.0;
    let squares: f64 = values.iter().map(|value| (*value as f64 - mean) * (*value as f64 - mean)).sum();
    ((squares / count).sqrt() * 1000.0).round() as u64
}

/// Ascending picks from `0..of`, stepped through in lexicographic order.
#[derive(Clone)]
struct Combination {
    picks: SmallList,
    of: usize,
}

impl Combination {
    fn first(size: usize, of: usize) -> Self {
        Self { picks: (0..size).collect(), of }
    }

    fn highest(&self, place: usize) -> usize {
        self.of - self.picks.len() + place
    }

    fn advance(&mut self) -> bool {
        let Some(place) = (0..self.picks.len()).rfind(|place| self.picks[*place] < self.highest(*place)) else {
            return false;
        };
        let start = self.picks[place] + 1;
        for (pick, value) in self.picks[place..].iter_mut().zip(start..) {
            *pick = value;
        }
        true
    }

    /// What the kubelet finds when it later reads the combination that it kept as the best.
    ///
    /// It keeps a Go slice whose array is shared with the following combinations, from the last place at which the
    /// array had to grow (0, 1, 2, 4, 8 and so on). The places after that hold the last values written: those of the
    /// next combination if the search stops there, and otherwise the highest.
    fn as_remembered(&self, search_stops: bool) -> SmallList {
        let own = self.picks.len().next_power_of_two() / 2 + 1;
        if own >= self.picks.len() {
            return self.picks.clone();
        }
        let mut next = self.clone();
        if search_stops && next.advance() && next.picks[..own] == self.picks[..own] {
            return next.picks;
        }
        self.picks[..own].iter().copied().chain((own..self.picks.len()).map(|place| self.highest(place))).collect()
    }
}
