//! Divides a pod set over the domains when its pods are not all free to go to any node that has room.
//!
//! It tries the domains in the order in which packing would. In each, it places first the pods whose volumes leave the
//! least choice, and then the rest. It does not search every combination, so it can miss a place that exists.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::HashMap;

use super::PodSetRules;
use super::check::{OwnPods, RuleCheck};
use super::skew::Skew;
use crate::model::Name;
use crate::model::node::NodeFacts;
use crate::model::reason::Exclusion;
use crate::topology::constraints::{LevelConstraint, ResolvedConstraints};
use crate::topology::domain_tree::{DomainId, DomainTree};
use crate::topology::node_store::TasNodeIndex;
use crate::topology::pack::{CapacityTree, SpreadCounts};
use crate::topology::snapshot::Unplaced;
use crate::topology::{DomainPath, TasAssignment, TasRequest, TasSnapshot};

/// How often earlier pod sets are placed anew for a later one whose affinity ties it to them.
const MAX_AFFINITY_RETRIES: usize = 64;

/// Nodes are named by their position in the tree.
struct RulePacker<'a> {
    snapshot: &'a TasSnapshot<'a>,
    request: &'a TasRequest,
    constraints: &'a ResolvedConstraints,
    tree: &'a DomainTree,
    check: RuleCheck<'a>,
    facts: Vec<&'a NodeFacts>,
    /// What each node takes, going by capacity and by the rules that hold for all of the pods.
    counts: Vec<u32>,
}

/// Pods whose own volumes allow the same nodes.
struct PinnedPods {
    nodes: Vec<usize>,
    pods: u32,
}

#[derive(Clone, Default)]
struct Attempt<'a> {
    pods: BTreeMap<usize, u32>,
    own: OwnPods<'a>,
    skews: Vec<Skew<'a>>,
}

impl<'a> TasSnapshot<'a> {
    /// For when the pod sets do not fit at the first try. Returns that try's error if nothing helps.
    pub(in crate::topology) fn retry_by_rules<'r>(
        &self,
        requests: &'r [TasRequest],
        unplaced: Unplaced<'r, 'a>,
    ) -> Result<TasAssignment, Unplaced<'r, 'a>> {
        let mut retry = self.clone();
        let mut again = None;
        // The scheduler's refusal may have had a cause that has passed, so it keeps no Workload out for good.
        if requests.iter().filter_map(rules_of).any(|rules| !rules.refused.is_empty()) {
            retry.ignores_refusals = true;
            match retry.try_in_order(requests) {
                Ok(assignment) => return Ok(assignment),
                Err(error) => again = Some(error),
            }
        }
        let unplaced = again.take().unwrap_or(unplaced);
        for _ in 0..MAX_AFFINITY_RETRIES {
            let (request, Some(draft)) = again.as_ref().unwrap_or(&unplaced) else { break };
            let Some(term) = rules_of(request).and_then(|rules| rules.shared.affinity.first()) else { break };
            let added =
                draft.assumed.iter().filter(|(node, sets)| self.assumed.get(node).map_or(0, Vec::len) < sets.len());
            let values = added.filter_map(|(node, _)| self.facts_of(*node)?.labels.get(&term.topology_key));
            let values: BTreeSet<_> = values.map(Name::new).collect();
            if values.is_empty() {
                break;
            }
            retry
                .avoided
                .extend(values.into_iter().map(|value| DomainPath([(term.topology_key.clone(), value)].into())));
            match retry.try_in_order(requests) {
                Ok(assignment) => return Ok(assignment),
                Err(error) => again = Some(error),
            }
        }
        Err(unplaced)
    }

    /// Lowers each node's count to what the rules allow, with the reason in place of each zero.
    pub(in crate::topology) fn explain_rules(&self, request: &TasRequest, counts: &mut [Result<u32, Exclusion>]) {
        let Some(rules) = rules_of(request) else { return };
        let check = self.rule_check(request, rules);
        for (&index, count) in self.domain_tree(request).nodes.iter().zip(counts) {
            let Some(limit) = self.facts_of(index).map(|node| check.limit(index, node)) else { continue };
            *count = count.clone().and_then(|pods| Ok(pods.min(limit?)));
        }
    }

    /// The kinds of rule that can keep the pods out of a domain whose nodes have room for each of them.
    pub(in crate::topology) fn joint_rules(&self, request: &TasRequest) -> Vec<&'static str> {
        let Some(PodSetRules { namespace, shared, own_claims, .. }) = rules_of(request) else { return Vec::new() };
        let kinds = [
            ("volumes", own_claims.iter().any(|claims| !self.volumes_of(namespace, claims).is_empty())),
            ("pod affinity", !shared.affinity.is_empty()),
            ("pod anti-affinity", !shared.anti_affinity.is_empty()),
            ("spread constraints", !shared.spread.is_empty()),
        ];
        kinds.into_iter().filter_map(|(kind, applies)| applies.then_some(kind)).collect()
    }

    /// Lowers each node's count to what the rules allow.
    pub(in crate::topology) fn apply_rules(&self, request: &TasRequest, counts: &mut [u32]) {
        if let Some(rules) = rules_of(request) {
            self.limit_counts(&self.rule_check(request, rules), &self.domain_tree(request), counts);
        }
    }

    fn rule_check<'s>(&'s self, request: &TasRequest, rules: &'s PodSetRules) -> RuleCheck<'s> {
        match &rules.own_claims[..] {
            [claims] if request.count == 1 => RuleCheck::new(self, rules).with_claims(self, claims),
            _ => RuleCheck::new(self, rules),
        }
    }

    fn limit_counts(&self, check: &RuleCheck, tree: &DomainTree, counts: &mut [u32]) {
        let refused = check.rules.refused.iter().filter(|_| !self.ignores_refusals);
        let avoided: Vec<_> = refused.chain(&self.avoided).collect();
        if check.is_idle() && avoided.is_empty() {
            return;
        }
        for (&index, count) in tree.nodes.iter().zip(counts).filter(|(_, count)| **count > 0) {
            let node = self.facts_of(index).filter(|node| !avoided.iter().any(|path| path.covers(&node.labels)));
            *count = node.and_then(|node| check.limit(index, node).ok()).unwrap_or(0).min(*count);
        }
    }

    /// As [`CapacityTree::pack`], given each node's count by capacity alone.
    pub(in crate::topology) fn pack_by_rules(
        &self,
        scope: DomainId,
        request: &TasRequest,
        constraints: &ResolvedConstraints,
        peers: &SpreadCounts,
        mut counts: Vec<u32>,
    ) -> Option<Vec<(usize, u64)>> {
        let (rules, tree) = (rules_of(request)?, &*self.domain_tree(request));
        let check = self.rule_check(request, rules);
        self.limit_counts(&check, tree, &mut counts);
        let capacities = CapacityTree::new(tree, constraints, &counts);
        if !rules.shared.concern_other_pods() && rules.own_claims.is_empty() {
            return capacities.pack(scope, request.count, peers);
        }
        let facts = tree.nodes.iter().map(|node| self.facts_of(*node)).collect::<Option<_>>()?;
        let packer = RulePacker { snapshot: self, request, constraints, tree, check, facts, counts };
        let pinned = packer.pinned_pods();
        let is_required = matches!(constraints.level, LevelConstraint::Required(_));
        let everywhere = packer.skews(0..tree.nodes.len(), &[]);
        let pack_in = |domain: DomainId| {
            let nodes = tree.within(domain, tree.node_level());
            let skews = if is_required { packer.skews(nodes.clone(), &everywhere) } else { everywhere.clone() };
            packer.affinity_domains(nodes).iter().find_map(|nodes| {
                packer.pack_on(domain, nodes, &pinned, peers, Attempt { skews: skews.clone(), ..Attempt::default() })
            })
        };
        // A level at or below that of berth's own spread applies to each share, and not to the whole.
        match constraints.spread.filter(|spread| *spread > scope.level) {
            Some(spread) if constraints.level.level().is_none_or(|level| level >= spread) => pack_in(scope),
            _ => capacities.fitting_domains(scope, request.count.into()).find_map(pack_in),
        }
    }
}

fn rules_of(request: &TasRequest) -> Option<&PodSetRules> {
    request.requirements.rules.as_deref()
}

impl<'a> RulePacker<'a> {
    /// Those with the least choice first.
    fn pinned_pods(&self) -> Vec<PinnedPods> {
        let PodSetRules { namespace, own_claims, .. } = self.check.rules;
        let all = own_claims.iter().map(|claims| self.snapshot.volumes_of(namespace, claims));
        let mut by_volumes = HashMap::<Vec<_>, u32>::default();
        for volumes in all.filter(|volumes| !volumes.is_empty()).take(self.request.count as usize) {
            *by_volumes.entry(volumes.into_iter().map(|(_, volume)| volume).collect()).or_default() += 1;
        }
        let mut by_nodes = BTreeMap::<Vec<usize>, u32>::new();
        for (volumes, pods) in by_volumes {
            let is_allowed = |node: &usize| volumes.iter().all(|volume| volume.allows(self.facts[*node]));
            let nodes = (0..self.counts.len()).filter(|node| self.counts[*node] > 0).filter(is_allowed);
            *by_nodes.entry(nodes.collect()).or_default() += pods;
        }
        let mut pinned: Vec<_> = by_nodes.into_iter().map(|(nodes, pods)| PinnedPods { nodes, pods }).collect();
        pinned.sort_by_key(|pinned| pinned.nodes.len());
        pinned
    }

    /// The spread constraints for a pod set that is confined to these nodes. Those that do not depend on that are taken
    /// from `known`, if it has them. Slices and berth's own spread come first: with either, there are none.
    fn skews(&self, nodes: Range<usize>, known: &[Skew<'a>]) -> Vec<Skew<'a>> {
        if !self.constraints.slices.is_empty() || self.constraints.spread.is_some() {
            return Vec::new();
        }
        let (all, requirements) = (&self.check.rules.shared.spread, &self.request.requirements);
        let has_keys = |node: &NodeFacts| all.iter().all(|rule| node.labels.get(&rule.topology_key).is_some());
        let skews = all.iter().zip(&self.check.spread_peers).enumerate().map(|(position, (rule, peers))| {
            let counted = |index: TasNodeIndex, node: &'a NodeFacts| {
                has_keys(node).then(|| (node, peers.get(&index).copied().unwrap_or(0)))
            };
            if rule.honors_node_affinity {
                let own = self.tree.nodes[nodes.clone()].iter().filter_map(|index| {
                    let node = &self.snapshot.nodes.get(*index)?.snapshot;
                    counted(*index, &node.facts)
                        .filter(|_| node.excludes(requirements, self.snapshot.is_emptied()).is_none())
                });
                return Skew::new(rule, own);
            }
            known.get(position).cloned().unwrap_or_else(|| {
                let is_tolerated = |node: &NodeFacts| {
                    let mut taints = node.taints.iter().filter(|taint| taint.blocks_scheduling());
                    !rule.honors_taints || taints.all(|taint| taint.is_tolerated_by(&requirements.facts.tolerations))
                };
                let nodes = self.snapshot.nodes.snapshots().filter(|(_, node)| is_tolerated(&node.facts));
                Skew::new(rule, nodes.filter_map(|(index, node)| counted(index, &node.facts)))
            })
        });
        skews.collect()
    }

    /// The nodes that have room, split by the domains of the affinity if the pods must share one; tightest first.
    fn affinity_domains(&self, nodes: Range<usize>) -> Vec<Vec<usize>> {
        let terms = self.check.rules.shared.affinity.iter().filter(|_| self.check.must_stay_together());
        let mut domains = BTreeMap::<Vec<_>, Vec<usize>>::new();
        for node in nodes.filter(|node| self.counts[*node] > 0) {
            let values = terms.clone().map(|term| self.facts[node].labels.get(&term.topology_key));
            domains.entry(values.collect()).or_default().push(node);
        }
        let capacity = |nodes: &Vec<usize>| nodes.iter().map(|node| u64::from(self.counts[*node])).sum::<u64>();
        let mut domains: Vec<_> =
            domains.into_values().filter(|it| capacity(it) >= self.request.count.into()).collect();
        domains.sort_by_cached_key(capacity);
        domains
    }

    fn pack_on(
        &self,
        domain: DomainId,
        nodes: &[usize],
        pinned: &[PinnedPods],
        peers: &SpreadCounts,
        mut attempt: Attempt<'a>,
    ) -> Option<Vec<(usize, u64)>> {
        let live = if pinned.is_empty() { peers.live.clone() } else { BTreeSet::new() };
        let peers_with = |attempt: &Attempt| {
            let mut counts = peers.counts.clone();
            for (level, (&index, pods)) in self.constraints.spread.iter().cycle().zip(&attempt.pods) {
                let zone = self.tree.ancestor(DomainId { level: self.tree.node_level(), index }, *level);
                *counts.entry(zone.index).or_default() += u64::from(*pods);
            }
            SpreadCounts { counts, live: live.clone() }
        };
        let mut left = self.request.count;
        for PinnedPods { nodes: allowed, pods } in pinned {
            let allowed: Vec<_> = allowed.iter().copied().filter(|node| nodes.binary_search(node).is_ok()).collect();
            self.pack_some(domain, &allowed, *pods, &peers_with(&attempt), &mut attempt)?;
            left -= pods;
        }
        if left > 0 && attempt.skews.is_empty() {
            self.pack_some(domain, nodes, left, &peers_with(&attempt), &mut attempt)?;
        } else {
            self.spread_out(nodes, left, &mut attempt)?;
        }
        Some(attempt.pods.into_iter().map(|(node, pods)| (node, pods.into())).collect())
    }

    /// Packs on those of the nodes that the pods' anti-affinity lets them use together.
    fn pack_some(
        &self,
        domain: DomainId,
        nodes: &[usize],
        pods: u32,
        peers: &SpreadCounts,
        attempt: &mut Attempt<'a>,
    ) -> Option<()> {
        let (mut own, mut usable) = (attempt.own.clone(), Vec::new());
        for &node in nodes {
            let room = self.room(attempt, node);
            if room > 0 && self.check.conflict(&own, self.facts[node]).is_none() {
                self.check.add(&mut own, self.facts[node]);
                usable.push((node, room));
            }
        }
        if usable.iter().map(|(_, room)| u64::from(*room)).sum::<u64>() < pods.into() {
            return None;
        }
        let shares = match usable[..] {
            [(node, _)] if pods < self.request.count => vec![(node, pods.into())],
            _ => {
                let mut counts = vec![0; self.counts.len()];
                usable.into_iter().for_each(|(node, room)| counts[node] = room);
                // A part of the pod set keeps to the slices only if it fills them.
                let is_whole = pods == self.request.count || pods.is_multiple_of(self.constraints.slice_size());
                let mut constraints = self.constraints.clone();
                constraints.slices.retain(|_| is_whole);
                CapacityTree::new(self.tree, &constraints, &counts).pack(domain, pods, peers)?
            }
        };
        for (node, pods) in shares {
            (0..pods).for_each(|_| self.add(attempt, node));
        }
        Some(())
    }

    /// Adds one pod after another where the spread constraints allow it, on as few nodes as that leaves.
    fn spread_out(&self, nodes: &[usize], pods: u32, attempt: &mut Attempt<'a>) -> Option<()> {
        let mut open = nodes.to_vec();
        match self.constraints.level {
            LevelConstraint::Unconstrained => open.sort_by_key(|node| self.counts[*node]),
            _ => open.sort_by_key(|node| Reverse(self.counts[*node])),
        }
        for _ in 0..pods {
            let is_allowed = |node: &NodeFacts| {
                attempt.skews.iter().all(|skew| skew.allows(node)) && self.check.conflict(&attempt.own, node).is_none()
            };
            let position =
                open.iter().position(|node| self.room(attempt, *node) > 0 && is_allowed(self.facts[*node]))?;
            self.add(attempt, open[position]);
            if self.room(attempt, open[position]) == 0 {
                open.remove(position);
            }
        }
        Some(())
    }

    fn room(&self, attempt: &Attempt, node: usize) -> u32 {
        self.counts[node].saturating_sub(attempt.pods.get(&node).copied().unwrap_or(0))
    }

    fn add(&self, attempt: &mut Attempt<'a>, node: usize) {
        *attempt.pods.entry(node).or_default() += 1;
        self.check.add(&mut attempt.own, self.facts[node]);
        attempt.skews.iter_mut().for_each(|skew| skew.add(self.facts[node]));
    }
}
