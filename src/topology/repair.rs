//! Finds new room for the pods of an admitted gang that have lost theirs, and leaves the others where they are.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::constraints::{LevelConstraint, ResolvedConstraints};
use super::domain_tree::{DomainId, DomainTree, EVERYWHERE, Level};
use super::pack::SpreadCounts;
use super::snapshot::PodSetPlacement;
use super::{DomainPath, TasAssignment, TasCache, TasRequest, TasSnapshot};
use crate::model::NamespacedName;

/// One pod set under repair.
struct PodSetRepair<'a, 'f> {
    snapshot: &'a mut TasSnapshot<'f>,
    request: &'a TasRequest,
    tree: &'a DomainTree,
    /// Each domain with a node of it, unless it has left the layout with pods still running there.
    domains: BTreeMap<DomainPath, (Option<DomainId>, u32)>,
    added: Vec<(usize, u32)>,
    missing: u32,
}

impl TasCache {
    /// The whole new assignment of each pod set that has stranded pods, or nothing if one of them finds no room.
    pub fn repair(&self, gang: &NamespacedName, requests: &[TasRequest]) -> Option<TasAssignment> {
        let (mut snapshot, mut assignment) = (self.snapshot(), TasAssignment::default());
        for request in requests {
            let places: Vec<_> = self.domain_statuses(gang).filter(|place| *place.set == request.name).collect();
            let missing = places.iter().fold(0_u32, |sum, place| sum.saturating_add(place.unreserved));
            if missing == 0 {
                continue;
            }
            let (tree, shape) =
                (self.domain_tree(&request.topology), request.constraints.resolve(&request.topology).ok()?);
            let kept = places.iter().filter(|place| place.count > place.unreserved);
            let domains = kept.map(|it| (it.path.clone(), (self.locate(it.path, &tree), it.count - it.unreserved)));
            let partners = requests.iter().filter(|other| {
                other.constraints.group.is_some() && other.constraints.group == request.constraints.group
            });
            let anchor = partners.filter(|other| other.name != request.name).find_map(|other| {
                let mut theirs =
                    self.domain_statuses(gang).filter(|it| *it.set == other.name && it.count > it.unreserved);
                let replanned = assignment.sets.iter().filter(|set| set.name == other.name).flat_map(|set| &set.nodes);
                let mut nodes = replanned.filter_map(|(node, _)| Some((tree.node_level(), tree.position(*node)?)));
                theirs.find_map(|place| self.locate(place.path, &tree)).or_else(|| nodes.next())
            });
            let domains = domains.collect();
            let mut mending =
                PodSetRepair { snapshot: &mut snapshot, request, tree: &tree, domains, added: Vec::new(), missing };
            mending.complete_slices(&shape)?;
            mending.place_the_rest(&shape, anchor)?;
            assignment.sets.push(mending.finish());
        }
        Some(assignment)
    }
}

impl PodSetRepair<'_, '_> {
    fn counts_at(&self, level: Level) -> BTreeMap<usize, u64> {
        let mut counts = BTreeMap::new();
        for (node, pods) in self.domains.values().filter_map(|(node, pods)| Some(((*node)?, *pods))) {
            *counts.entry(self.tree.ancestor(node, level)).or_default() += u64::from(pods);
        }
        counts
    }

    /// A slice that has lost some of its pods is filled up where it is, from the smallest slices outwards.
    fn complete_slices(&mut self, shape: &ResolvedConstraints) -> Option<()> {
        for (layer, &(level, size)) in shape.slices.iter().enumerate().rev() {
            let slices = shape.slices[layer + 1..].into();
            let inner = ResolvedConstraints { level: LevelConstraint::Required(level), slices, spread: None };
            for (domain, pods) in self.counts_at(level) {
                let lacking = (pods.next_multiple_of(size.into()) - pods) as u32;
                self.add((level, domain), lacking.min(self.missing), &inner, &SpreadCounts::default())?;
            }
        }
        Some(())
    }

    /// As close to the pods that stay as the request demands, or prefers.
    fn place_the_rest(&mut self, shape: &ResolvedConstraints, anchor: Option<DomainId>) -> Option<()> {
        let mut peers = SpreadCounts { live: Default::default(), ..self.snapshot.spread_counts(self.request, shape) };
        if let Some(level) = shape.spread.filter(|_| self.request.constraints.spread_group.is_none()) {
            peers.counts = self.counts_at(level);
        }
        let busiest = self.domains.values().filter(|(node, _)| node.is_some()).min_by_key(|(_, pods)| Reverse(*pods));
        let Some(anchor) = busiest.and_then(|(node, _)| *node).or(anchor) else {
            return self.add(EVERYWHERE, self.missing, shape, &peers);
        };
        let levels = match (shape.level, shape.spread) {
            (LevelConstraint::Required(close), Some(spread)) if close > spread => {
                return self.join_shares(shape, close, spread);
            }
            (LevelConstraint::Required(close), spread) if spread != Some(close) => close..=close,
            (LevelConstraint::Preferred(close), spread) if spread.is_none_or(|spread| close < spread) => 0..=close,
            _ => 0..=0,
        };
        levels.rev().find_map(|level| self.add((level, self.tree.ancestor(anchor, level)), self.missing, shape, &peers))
    }

    /// Each zone's share lies in one domain. New pods start a share in a zone that has none, or join the smallest.
    fn join_shares(&mut self, shape: &ResolvedConstraints, close: Level, spread: Level) -> Option<()> {
        let (unit, packed) = (shape.slice_size(), ResolvedConstraints { spread: None, ..shape.clone() });
        while self.missing > 0 {
            let (zones, shares) = (self.counts_at(spread), self.counts_at(close));
            let unused = (0..self.tree.levels[spread].len()).filter(|zone| !zones.contains_key(zone));
            let mut homes: Vec<_> = unused.map(|zone| (0, (spread, zone))).collect();
            homes.extend(shares.into_iter().map(|(domain, pods)| (pods, (close, domain))));
            homes.sort_unstable();
            homes
                .into_iter()
                .find_map(|(_, home)| self.add(home, unit.min(self.missing), &packed, &SpreadCounts::default()))?;
        }
        Some(())
    }

    fn add(&mut self, scope: DomainId, count: u32, shape: &ResolvedConstraints, peers: &SpreadCounts) -> Option<()> {
        if count == 0 {
            return Some(());
        }
        let placed = self.snapshot.place_within(scope, &TasRequest { count, ..self.request.clone() }, shape, peers)?;
        self.snapshot.assume_pod_set(&placed);
        for (lot, pods) in &placed.nodes {
            let node = (self.tree.node_level(), self.tree.position(*lot)?);
            let path = self.tree.path(&self.request.topology, self.tree.ancestor(node, self.tree.leaf_level()));
            self.domains.entry(path).or_insert((Some(node), 0)).1 += pods;
        }
        self.added.extend(placed.nodes);
        self.missing -= count;
        Some(())
    }

    fn finish(self) -> PodSetPlacement {
        let mut domains: Vec<_> = self.domains.into_iter().collect();
        domains.sort_by_key(|(_, (node, _))| *node);
        let domains = domains.into_iter().map(|(path, (_, pods))| (path, pods)).collect();
        PodSetPlacement {
            name: self.request.name.clone(),
            requirements: self.request.requirements.clone(),
            nodes: self.added,
            domains,
            spread_group: None,
        }
    }
}
