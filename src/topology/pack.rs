//! Divides pods over a tree of domains, given only how many each node holds.
//!
//! Follows the `BestFit` and `LeastFreeCapacity` algorithms of Kueue's `pkg/cache/scheduler`. Spreading is berth's own.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::constraints::{LevelConstraint, ResolvedConstraints};
use super::domain_tree::{DomainId, DomainTree, Level};

/// Pods by domain of one level.
type PodsPerDomain = Vec<(usize, u64)>;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct DomainCapacity {
    /// In whole slices.
    usable: u64,
    /// With the pods that complete no slice.
    raw: u64,
}

pub(super) struct CapacityTree<'a> {
    tree: &'a DomainTree,
    constraints: &'a ResolvedConstraints,
    /// As [`DomainTree::levels`].
    capacities: Vec<Vec<DomainCapacity>>,
}

/// What a spread has to even out.
#[derive(Default)]
pub(super) struct SpreadCounts {
    /// Pods that are there already, by domain of the spread level.
    pub counts: BTreeMap<usize, u64>,
    /// The domains of that level that are worth waiting for, rather than have every pod in another.
    pub live: BTreeSet<usize>,
}

impl<'a> CapacityTree<'a> {
    /// `fit_counts` has an entry for each node of the tree.
    pub fn new(tree: &'a DomainTree, constraints: &'a ResolvedConstraints, fit_counts: &[u32]) -> Self {
        let mut capacities = vec![Vec::new(); tree.levels.len()];
        capacities[tree.node_level()] =
            fit_counts.iter().map(|pods| DomainCapacity { usable: (*pods).into(), raw: (*pods).into() }).collect();
        for level in (0..tree.node_level()).rev() {
            let size = constraints.slices.iter().find(|(own, _)| *own == level).map_or(1, |(_, size)| u64::from(*size));
            let sums = tree.levels[level].iter().map(|domain| {
                let children = capacities[level + 1][domain.children.clone()].iter();
                let (usable, raw) = children.fold((0, 0), |sum, child| (sum.0 + child.usable, sum.1 + child.raw));
                DomainCapacity { usable: if size == 1 { usable } else { usable - usable % size }, raw }
            });
            capacities[level] = sums.collect();
        }
        Self { tree, constraints, capacities }
    }

    pub fn capacity(&self, DomainId { level, index }: DomainId) -> u64 {
        self.capacities[level][index].usable
    }

    /// Pods by node, in the tree's order. A last slice that is not full still needs the capacity of a whole one.
    pub fn pack(&self, scope: DomainId, count: u32, peers: &SpreadCounts) -> Option<PodsPerDomain> {
        let whole = u64::from(count).next_multiple_of(self.constraints.slice_size().into());
        let mut shares = match self.constraints.spread.filter(|level| *level > scope.level) {
            Some(level) => self.spread(scope, level, whole, peers)?,
            None => self.gather(scope, whole)?,
        };
        shares.sort_unstable();
        let mut surplus = whole - u64::from(count);
        for (_, pods) in shares.iter_mut().rev() {
            let dropped = surplus.min(*pods);
            (*pods, surplus) = (*pods - dropped, surplus - dropped);
        }
        shares.retain(|(_, pods)| *pods > 0);
        Some(shares)
    }

    /// The single domains that meet the level constraint and hold that many: narrowest level first, then best fit.
    pub fn fitting_domains(&self, scope: DomainId, count: u64) -> impl Iterator<Item = DomainId> {
        let levels = match self.constraints.level {
            LevelConstraint::Required(level) => level.max(scope.level)..=level.max(scope.level),
            LevelConstraint::Preferred(level) => scope.level..=level.max(scope.level),
            LevelConstraint::Unconstrained => scope.level..=scope.level,
        };
        levels.rev().flat_map(move |level| {
            let mut fitting: Vec<_> = self.domains(scope, level).filter(|id| self.capacity(*id) >= count).collect();
            fitting.sort_by_key(|domain| self.capacities[level][domain.index]);
            fitting
        })
    }

    fn domains(&self, scope: DomainId, level: Level) -> impl Iterator<Item = DomainId> {
        self.tree.within(scope, level).map(move |index| DomainId { level, index })
    }

    fn gather(&self, scope: DomainId, count: u64) -> Option<PodsPerDomain> {
        let domain @ DomainId { mut level, index } = self.fitting_domains(scope, count).next()?;
        let pooled_down_to = self.constraints.slices.first().map_or(self.tree.leaf_level(), |(level, _)| *level);
        let mut shares = vec![(index, count)];
        if self.constraints.level == LevelConstraint::Unconstrained && level < pooled_down_to {
            shares = self.divide(pooled_down_to, self.tree.within(domain, pooled_down_to), count);
            level = pooled_down_to;
        }
        for above in level..self.tree.node_level() {
            let children = |(index, _): &(usize, u64)| self.tree.levels[above][*index].children.clone();
            shares = match above < pooled_down_to {
                true => self.divide(above + 1, shares.iter().flat_map(children), count),
                false => shares.iter().flat_map(|share| self.divide(above + 1, children(share), share.1)).collect(),
            };
        }
        Some(shares)
    }

    /// The domains hold enough together. A gang that wants to be close takes as few as it can; any other fills gaps.
    fn divide(&self, level: Level, domains: impl Iterator<Item = usize>, mut count: u64) -> PodsPerDomain {
        let mut open: Vec<_> = domains.map(|index| (self.capacities[level][index], index)).collect();
        open.retain(|(capacity, _)| capacity.usable > 0);
        let tightest = |open: &[(DomainCapacity, usize)], count| {
            open.iter().filter(|(free, _)| free.usable >= count).min().copied()
        };
        // The pods of a slice are close enough anywhere in its domain, which leaves the emptiest hosts to others.
        let is_inside_slice =
            self.constraints.slices.first().is_some_and(|(own, _)| *own < level && level <= self.tree.leaf_level());
        if !is_inside_slice && let Some((_, index)) = tightest(&open, count) {
            return vec![(index, count)];
        }
        let fills_gaps = is_inside_slice || self.constraints.level == LevelConstraint::Unconstrained;
        match fills_gaps {
            true => open.sort_unstable(),
            false => open.sort_unstable_by_key(|(free, index)| (Reverse(free.usable), free.raw, *index)),
        }
        let mut shares = PodsPerDomain::new();
        for (position, (capacity, index)) in open.iter().enumerate() {
            if capacity.usable >= count {
                let last = if fills_gaps { None } else { tightest(&open[position..], count) };
                shares.push((last.map_or(*index, |(_, index)| index), count));
                break;
            }
            shares.push((*index, capacity.usable));
            count -= capacity.usable;
        }
        shares
    }

    /// A level constraint above the spread level picks where to spread. Any other packs each domain's share.
    fn spread(&self, scope: DomainId, level: Level, count: u64, peers: &SpreadCounts) -> Option<PodsPerDomain> {
        let evened = |domain| self.even_out(domain, level, count, peers);
        let zones = match self.constraints.level.level().is_some_and(|own| own < level) {
            true => self.fitting_domains(scope, count).filter_map(evened).min_by_key(|zones| Reverse(zones.len()))?,
            false => evened(scope)?,
        };
        let packed = zones.into_iter().map(|(index, pods)| self.gather(DomainId { level, index }, pods));
        Some(packed.collect::<Option<Vec<_>>>()?.concat())
    }

    /// Each slice goes to the domain that has the fewest pods so far, and among those the most capacity.
    fn even_out(&self, scope: DomainId, level: Level, count: u64, peers: &SpreadCounts) -> Option<PodsPerDomain> {
        let unit = u64::from(self.constraints.slice_size());
        let mut shares = BTreeMap::new();
        let zones = self.domains(scope, level).map(|zone| {
            (Reverse(peers.counts.get(&zone.index).copied().unwrap_or(0)), self.best(zone).1, Reverse(zone.index))
        });
        let mut open: BinaryHeap<_> = zones.filter(|(_, capacity, _)| *capacity >= unit).collect();
        if open.iter().map(|(_, capacity, _)| capacity).sum::<u64>() < count {
            return None;
        }
        for _ in 0..count / unit {
            let (Reverse(pods), capacity, Reverse(zone)) = open.pop()?;
            *shares.entry(zone).or_default() += unit;
            open.extend((capacity >= 2 * unit).then_some((Reverse(pods + unit), capacity - unit, Reverse(zone))));
        }
        let is_alone = shares.len() == 1 && peers.counts.keys().all(|zone| shares.contains_key(zone));
        let could_split = count > unit || !peers.counts.is_empty();
        let has_others = peers.live.range(self.tree.within(scope, level)).nth(1).is_some();
        (!(has_others && is_alone && could_split)).then(|| shares.into_iter().collect())
    }

    /// The domain in the scope that meets the level constraint and holds the most, with that number.
    pub fn best(&self, scope: DomainId) -> (DomainId, u64) {
        let required = if let LevelConstraint::Required(level) = self.constraints.level { level } else { 0 };
        let domains = self.domains(scope, required.max(scope.level)).map(|domain| (domain, self.capacity(domain)));
        domains.min_by_key(|(_, pods)| Reverse(*pods)).unwrap_or((scope, 0))
    }
}
