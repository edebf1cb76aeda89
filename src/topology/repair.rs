//! Finds new domains for the pods of an admitted gang that have lost their capacity, and leaves the others in place.
//!
//! Kueue's counterpart is the replacement of failed nodes in `pkg/cache/scheduler`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::assignment::PodSetPlacement;
use super::constraints::{LevelConstraint, ResolvedConstraints};
use super::domain_tree::{DomainId, DomainTree, Level};
use super::node_store::TasNodeIndex;
use super::pack::SpreadCounts;
use super::{DomainPath, DomainStatus, TasAssignment, TasRequest, TasSnapshot};

/// One pod set under repair. Each step returns whether its pods fitted.
struct PodSetRepair<'a, 'c> {
    snapshot: &'a mut TasSnapshot<'c>,
    request: &'a TasRequest,
    tree: &'a DomainTree,
    /// Each domain with one of its nodes, unless it has left the tree with pods still running there.
    domains: BTreeMap<DomainPath, (Option<DomainId>, u32)>,
    nodes: Vec<(TasNodeIndex, u32)>,
    missing: u32,
}

pub(super) fn repair(mut snapshot: TasSnapshot, gang: &[DomainStatus], sets: &[TasRequest]) -> Option<TasAssignment> {
    let mut assignment = TasAssignment::default();
    let remaining_domains = || gang.iter().filter(|domain| domain.count > domain.unreserved);
    for request in sets {
        let own = gang.iter().filter(|domain| *domain.set == request.name);
        let missing = own.fold(0_u32, |sum, domain| sum.saturating_add(domain.unreserved));
        if missing == 0 {
            continue;
        }
        let tree = &*snapshot.domain_tree(request);
        let constraints = request.constraints.resolve(&request.topology).ok()?;
        let mut domains = BTreeMap::new();
        for DomainStatus { path, count, unreserved, .. } in remaining_domains().filter(|own| *own.set == request.name) {
            domains.insert((*path).clone(), (snapshot.any_node_in(path, tree), count - unreserved));
        }
        let group = &request.constraints.group;
        let partners = sets.iter().filter(|other| group.is_some() && other.constraints.group == *group);
        let partner_node = partners.filter(|other| other.name != request.name).find_map(|other| {
            let mut remaining = remaining_domains().filter(|domain| *domain.set == other.name);
            let mut repaired = assignment.sets.iter().filter(|set| set.name == other.name).flat_map(|set| &set.nodes);
            let node = remaining.find_map(|domain| snapshot.any_node_in(domain.path, tree));
            node.or_else(|| repaired.find_map(|(node, _)| tree.domain_of(*node)))
        });
        let mut repair = PodSetRepair { snapshot: &mut snapshot, request, tree, domains, nodes: Vec::new(), missing };
        if !repair.complete_slices(&constraints) || !repair.place_the_rest(&constraints, partner_node) {
            return None;
        }
        assignment.sets.push(repair.finish());
    }
    Some(assignment)
}

impl PodSetRepair<'_, '_> {
    fn counts_at(&self, level: Level) -> BTreeMap<usize, u64> {
        let mut counts = BTreeMap::new();
        for (node, pods) in self.domains.values().filter_map(|(node, pods)| Some(((*node)?, *pods))) {
            *counts.entry(self.tree.ancestor(node, level).index).or_default() += u64::from(pods);
        }
        counts
    }

    /// A slice that has lost some of its pods is filled up where it is, from the smallest slices outwards.
    fn complete_slices(&mut self, constraints: &ResolvedConstraints) -> bool {
        for (layer, &(level, size)) in constraints.slices.iter().enumerate().rev() {
            let slices = constraints.slices[layer + 1..].into();
            let inner = ResolvedConstraints { level: LevelConstraint::Required(level), slices, spread: None };
            for (index, pods) in self.counts_at(level) {
                let lacking = (pods.next_multiple_of(size.into()) - pods) as u32;
                if !self.add(DomainId { level, index }, lacking.min(self.missing), &inner, &SpreadCounts::default()) {
                    return false;
                }
            }
        }
        true
    }

    /// As close to the pods that stay, or else to those of the same pod set group, as the request requires or prefers.
    fn place_the_rest(&mut self, constraints: &ResolvedConstraints, partner_node: Option<DomainId>) -> bool {
        let mut peers = self.snapshot.spread_counts(self.request, constraints);
        peers.live.clear();
        if let Some(level) = constraints.spread.filter(|_| self.request.constraints.spread_group.is_none()) {
            peers.counts = self.counts_at(level);
        }
        let busiest = self.domains.values().filter(|(node, _)| node.is_some()).min_by_key(|(_, pods)| Reverse(*pods));
        let Some(anchor) = busiest.and_then(|(node, _)| *node).or(partner_node) else {
            return self.add(DomainId::ROOT, self.missing, constraints, &peers);
        };
        let levels = match (constraints.level, constraints.spread) {
            (LevelConstraint::Required(level), Some(spread)) if level > spread => {
                return self.join_shares(constraints, level, spread);
            }
            (LevelConstraint::Required(level), spread) if spread != Some(level) => level..=level,
            (LevelConstraint::Preferred(level), spread) if spread.is_none_or(|spread| level < spread) => 0..=level,
            _ => 0..=0,
        };
        levels.rev().any(|level| self.add(self.tree.ancestor(anchor, level), self.missing, constraints, &peers))
    }

    /// Each zone's share lies in one domain. New pods start a share in a zone that has none, or join the smallest.
    fn join_shares(&mut self, constraints: &ResolvedConstraints, required: Level, spread: Level) -> bool {
        let packed = ResolvedConstraints { spread: None, ..constraints.clone() };
        while self.missing > 0 {
            let (zones, shares) = (self.counts_at(spread), self.counts_at(required));
            let unused = (0..self.tree.levels[spread].len()).filter(|zone| !zones.contains_key(zone));
            let mut candidates: Vec<_> = unused.map(|index| (0, DomainId { level: spread, index })).collect();
            candidates.extend(shares.into_iter().map(|(index, pods)| (pods, DomainId { level: required, index })));
            candidates.sort_unstable();
            let count = constraints.slice_size().min(self.missing);
            if !candidates.into_iter().any(|(_, domain)| self.add(domain, count, &packed, &SpreadCounts::default())) {
                return false;
            }
        }
        true
    }

    fn add(&mut self, scope: DomainId, count: u32, constraints: &ResolvedConstraints, peers: &SpreadCounts) -> bool {
        if count == 0 {
            return true;
        }
        let request = TasRequest { count, ..self.request.clone() };
        let Some(placed) = self.snapshot.place_within(scope, &request, constraints, peers) else { return false };
        self.snapshot.assume_pod_set(&placed);
        for (node, pods) in &placed.nodes {
            let Some(node) = self.tree.domain_of(*node) else { return false };
            let path = self.tree.path(&request.topology, self.tree.ancestor(node, self.tree.leaf_level()).index);
            self.domains.entry(path).or_insert((Some(node), 0)).1 += pods;
        }
        self.nodes.extend(placed.nodes);
        self.missing -= count;
        true
    }

    fn finish(self) -> PodSetPlacement {
        let mut domains: Vec<_> = self.domains.into_iter().collect();
        domains.sort_by_key(|(_, (node, _))| *node);
        let domains = domains.into_iter().map(|(path, (_, pods))| (path, pods)).collect();
        let TasRequest { name, requirements, .. } = self.request.clone();
        PodSetPlacement { name, requirements, nodes: self.nodes, domains, spread_group: None }
    }
}
