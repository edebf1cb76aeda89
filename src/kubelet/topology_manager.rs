//! The Topology Manager's choice of NUMA nodes. Models the policies of `pkg/kubelet/cm/topologymanager`.
//!
//! The kubelet lists every resource's hints and tries each combination of one hint per resource. The same winner is
//! found here without the combinations: a preferred result is one mask that every resource prefers, and the others
//! are the intersections of the lists, which a subset transform gives all at once.

use smallvec::{SmallVec, smallvec};

use super::budget::{BudgetExhausted, StepBudget};
use super::settings::TopologyPolicy;
use crate::model::numa::NumaMask;

/// One resource's hints, as tests on a mask.
pub(super) trait HintProvider {
    /// Hints are subsets of these.
    fn nodes(&self) -> NumaMask;

    fn offers(&self, mask: NumaMask) -> bool;

    /// Whether the request would fit there with nothing else on the machine. The smallest such size is preferred.
    fn could_hold(&self, mask: NumaMask) -> bool;

    fn has_any(&self) -> bool {
        !self.nodes().is_empty() && self.offers(self.nodes())
    }

    /// How often the kubelet takes this list into the merge.
    fn copies(&self) -> usize {
        1
    }

    /// Whether `also_prefers` can be true.
    fn prefers_wider(&self) -> bool {
        false
    }

    fn also_prefers(&self, _mask: NumaMask, _narrowest: u32) -> bool {
        false
    }

    /// The preferred number of NUMA nodes; `None` if the machine is too small.
    fn narrowest(&self, budget: &mut StepBudget) -> Result<Option<u32>, BudgetExhausted> {
        if self.could_hold(self.nodes()) {
            for size in 1..=self.nodes().count() {
                for mask in self.nodes().subsets_of(size) {
                    budget.spend(1)?;
                    if self.could_hold(mask) {
                        return Ok(Some(size));
                    }
                }
            }
        }
        Ok(None)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct TopologyHint {
    /// `None` leaves each manager to itself.
    pub nodes: Option<NumaMask>,
    pub preferred: bool,
}

#[derive(Clone, Debug)]
pub(super) struct TopologyManager {
    pub policy: TopologyPolicy,
    pub nodes: NumaMask,
    /// By id and id, where they break ties.
    pub distances: Option<Vec<Vec<u32>>>,
}

/// For each subset of the candidate nodes, in ascending order, a count of ways to reach it.
type SubsetCounts = SmallVec<[u32; 16]>;

impl TopologyManager {
    /// `None` if the policy rejects.
    pub fn merge(
        &self,
        resources: &[&dyn HintProvider],
        budget: &mut StepBudget,
    ) -> Result<Option<TopologyHint>, BudgetExhausted> {
        let preferred = |nodes| TopologyHint { nodes, preferred: true };
        Ok(match self.policy {
            TopologyPolicy::None => Some(TopologyHint::default()),
            TopologyPolicy::SingleNumaNode if resources.is_empty() => Some(preferred(None)),
            TopologyPolicy::SingleNumaNode => {
                let mut singles = self.candidates(resources).iter().map(NumaMask::single);
                let found = singles.find(|mask| resources.iter().all(|hints| hints.offers(*mask)));
                found.map(|mask| preferred((mask != self.nodes).then_some(mask)))
            }
            TopologyPolicy::Restricted => self.best_preferred(resources, budget)?.map(Some).map(preferred),
            TopologyPolicy::BestEffort => Some(match self.best_preferred(resources, budget)? {
                Some(mask) => preferred(Some(mask)),
                None => TopologyHint { nodes: Some(self.best_of_the_rest(resources, budget)?), preferred: false },
            }),
        })
    }

    fn candidates(&self, resources: &[&dyn HintProvider]) -> NumaMask {
        resources.iter().fold(self.nodes, |nodes, hints| nodes & hints.nodes())
    }

    fn best_preferred(
        &self,
        resources: &[&dyn HintProvider],
        budget: &mut StepBudget,
    ) -> Result<Option<NumaMask>, BudgetExhausted> {
        if resources.is_empty() {
            return Ok(Some(self.nodes));
        }
        let candidates = self.candidates(resources);
        let (mut least, mut most) = (1, candidates.count());
        let mut spans = SmallVec::<[u32; 8]>::new();
        for hints in resources {
            let Some(span) = hints.narrowest(budget)? else { return Ok(None) };
            (least, most) = (least.max(span), if hints.prefers_wider() { most } else { most.min(span) });
            spans.push(span);
        }
        for size in least..=most {
            let mut best = None;
            for mask in candidates.subsets_of(size) {
                budget.spend(resources.len() as u64)?;
                let mut all = resources.iter().zip(&spans);
                if all.all(|(hints, span)| hints.offers(mask) && (size == *span || hints.also_prefers(mask, *span))) {
                    if self.distances.is_none() {
                        return Ok(Some(mask));
                    }
                    let found = (self.distance_within(mask), mask);
                    best = Some(best.map_or(found, |best| found.min(best)));
                }
            }
            if let Some((_, mask)) = best {
                return Ok(Some(mask));
            }
        }
        Ok(None)
    }

    fn best_of_the_rest(
        &self,
        resources: &[&dyn HintProvider],
        budget: &mut StepBudget,
    ) -> Result<NumaMask, BudgetExhausted> {
        // A resource without hints constrains nothing.
        let resources: SmallVec<[&dyn HintProvider; 4]> =
            resources.iter().copied().filter(|hints| hints.has_any()).collect();
        let candidates = self.candidates(&resources);
        let mut target = 0;
        let mut reachable: Option<SubsetCounts> = None;
        for hints in &resources {
            let (table, narrowest) = tabulate(*hints, candidates, budget)?;
            target = target.max(narrowest);
            for _ in 0..hints.copies() {
                reachable = Some(reachable.map_or_else(|| table.clone(), |so_far| intersect(so_far, table.clone())));
            }
        }
        let masks = candidates.subsets().zip(reachable.unwrap_or_default()).skip(1);
        let masks = masks.filter(|(_, ways)| *ways != 0).map(|(mask, _)| mask);
        // The target size is best, then the sizes below it from the top, then those above it.
        let rank = |mask: NumaMask| (mask.count() > target, mask.count().abs_diff(target));
        let masks: SmallVec<[NumaMask; 16]> = masks.collect();
        let best_rank = masks.iter().copied().map(rank).min();
        let finalists = masks.into_iter().filter(|mask| Some(rank(*mask)) == best_rank);
        Ok(finalists.min_by_key(|mask| (self.distance_within(*mask), *mask)).unwrap_or(self.nodes))
    }

    /// Only masks of one size are compared, so the sum orders them as the kubelet's mean does.
    fn distance_within(&self, mask: NumaMask) -> u64 {
        let Some(distances) = &self.distances else { return 0 };
        let from = |a: u32| mask.iter().map(move |b| u64::from(distances[a as usize][b as usize]));
        mask.iter().flat_map(from).sum()
    }
}

/// Which subsets of `candidates` a hint can be cut down to, and the size of the narrowest hint.
fn tabulate(
    hints: &dyn HintProvider,
    candidates: NumaMask,
    budget: &mut StepBudget,
) -> Result<(SubsetCounts, u32), BudgetExhausted> {
    let masks = 1u64.checked_shl(hints.nodes().count()).ok_or(BudgetExhausted)?;
    budget.spend(masks.saturating_mul(2 * hints.copies() as u64))?;
    let mut table: SubsetCounts = smallvec![0; 1 << candidates.count()];
    let mut narrowest = u32::MAX;
    for outside in hints.nodes().without(candidates).subsets() {
        for (inside, entry) in candidates.subsets().zip(&mut table) {
            let mask = inside | outside;
            if !mask.is_empty() && hints.offers(mask) {
                (*entry, narrowest) = (1, narrowest.min(mask.count()));
            }
        }
    }
    Ok((table, narrowest))
}

/// Marks every intersection of a set marked in `left` with one marked in `right`.
///
/// The pairs whose intersection contains a set are the product of the supersets on each side; undoing the sum over
/// supersets leaves the pairs whose intersection is that set. That is at most 3^n, which fits for any n in reach.
fn intersect(mut left: SubsetCounts, mut right: SubsetCounts) -> SubsetCounts {
    over_supersets(&mut left, u32::wrapping_add);
    over_supersets(&mut right, u32::wrapping_add);
    for (left, right) in left.iter_mut().zip(&right) {
        *left = left.wrapping_mul(*right);
    }
    over_supersets(&mut left, u32::wrapping_sub);
    for ways in &mut left {
        *ways = u32::from(*ways != 0);
    }
    left
}

fn over_supersets(table: &mut [u32], combine: impl Fn(u32, u32) -> u32) {
    for bit in 0..table.len().trailing_zeros() {
        for block in table.chunks_exact_mut(2 << bit) {
            let (lacking, having) = block.split_at_mut(1 << bit);
            for (own, superset) in lacking.iter_mut().zip(having) {
                *own = combine(*own, *superset);
            }
        }
    }
}
