//! Finds topology assignments on an overlay of the TAS cache, as Kueue's `TASFlavorSnapshot` does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::assignment::PodSetPlacement;
use super::constraints::{ResolvedConstraints, placement_order};
use super::domain_tree::{DomainId, DomainTree};
use super::fit_counts::{FitCountCache, Occupancy};
use super::node::FitCountMemo;
use super::node_store::{NodeEntry, NodeStore, TasNodeIndex};
use super::pack::{CapacityTree, SpreadCounts};
use super::reservations::{DomainReservationId, ReservationStore};
use super::rules::{ClaimAffinities, PodSetRules};
use super::{DomainPath, FreeCapacity, NodeSnapshot, PodRequirements, TasAssignment, TasRequest};
use crate::model::NamespacedName;
use crate::model::reason::Exclusion;

#[derive(Clone)]
pub struct TasSnapshot<'a> {
    pub(super) nodes: &'a NodeStore,
    pub(super) reservations: &'a ReservationStore,
    pub(super) claims: &'a ClaimAffinities,
    fit_counts: &'a FitCountCache,
    occupancy: Occupancy,
    /// Whether terminating pods count as gone.
    pub(super) after_termination: bool,
    pub(super) removed_gangs: BTreeSet<NamespacedName>,
    /// Reserved pods that count as gone.
    released: BTreeMap<(DomainReservationId, TasNodeIndex), u32>,
    pub(super) assumed: BTreeMap<TasNodeIndex, Vec<(Arc<PodRequirements>, u32)>>,
    /// The assumed pods of each spread group.
    spread: Vec<(NamespacedName, (TasNodeIndex, u32))>,
    /// For the nodes to which the fields above make a difference.
    capacities: BTreeMap<TasNodeIndex, FreeCapacity>,
    /// For pod sets with rules: whether they may go where the scheduler has refused them, and where else they may not.
    pub(super) ignores_refusals: bool,
    pub(super) avoided: Vec<DomainPath>,
}

/// The pod set that does not fit, and the snapshot with the earlier pod sets assumed, if there are any.
pub(super) type Unplaced<'r, 'a> = (&'r TasRequest, Option<Box<TasSnapshot<'a>>>);

impl<'a> TasSnapshot<'a> {
    pub(super) fn new(
        nodes: &'a NodeStore,
        reservations: &'a ReservationStore,
        fit_counts: &'a FitCountCache,
        claims: &'a ClaimAffinities,
    ) -> Self {
        Self {
            nodes,
            reservations,
            fit_counts,
            claims,
            occupancy: Occupancy::Current,
            released: BTreeMap::new(),
            ignores_refusals: false,
            avoided: Vec::new(),
            after_termination: false,
            removed_gangs: BTreeSet::new(),
            assumed: BTreeMap::new(),
            spread: Vec::new(),
            capacities: BTreeMap::new(),
        }
    }

    /// The same nodes with nothing on them.
    pub(super) fn emptied(&self) -> Self {
        Self { occupancy: Occupancy::Empty, ..Self::new(self.nodes, self.reservations, self.fit_counts, self.claims) }
    }

    pub(super) fn is_emptied(&self) -> bool {
        self.occupancy == Occupancy::Empty
    }

    /// From now on, these gangs and no others count as gone.
    pub fn set_removed_gangs(&mut self, gangs: BTreeSet<NamespacedName>) {
        let nodes = gangs.symmetric_difference(&self.removed_gangs).flat_map(|gang| self.nodes_of(gang)).collect();
        self.removed_gangs = gangs;
        self.recompute_capacities(&nodes);
    }

    /// Up to that many of the reservation's pods count as gone: for rules at once, and for capacity after
    /// [`Self::recompute_released`].
    pub(super) fn release(&mut self, id: DomainReservationId, mut pods: u32) {
        for (&node, &reserved) in &self.reservations[id].reserved.by_node {
            self.released.extend((pods > 0).then_some(((id, node), reserved.min(pods))));
            pods = pods.saturating_sub(reserved);
        }
    }

    pub(super) fn recompute_released(&mut self) {
        self.recompute_capacities(&self.released.keys().map(|(_, node)| *node).collect());
    }

    pub(super) fn still_reserved(&self, id: DomainReservationId, node: TasNodeIndex, pods: u32) -> u32 {
        pods.saturating_sub(self.released.get(&(id, node)).copied().unwrap_or(0))
    }

    /// The same snapshot, once the terminating pods have gone.
    pub fn after_termination(mut self) -> Self {
        self.after_termination = true;
        self.recompute_capacities(self.nodes.with_terminating_pods());
        self
    }

    fn recompute_capacities(&mut self, nodes: &BTreeSet<TasNodeIndex>) {
        for &index in nodes {
            let Some((_, capacity)) = self.capacity_without(index, &self.removed_gangs) else { continue };
            self.capacities.insert(index, capacity);
        }
    }

    /// With these gangs, and no others, gone.
    pub(super) fn capacity_without(
        &self,
        index: TasNodeIndex,
        gangs: &BTreeSet<NamespacedName>,
    ) -> Option<(&'a NodeSnapshot, FreeCapacity)> {
        let NodeEntry { snapshot: node, reserved, .. } = self.nodes.get(index)?;
        let mut capacity = match &node.after_termination {
            Some(capacity) if self.after_termination => capacity.clone(),
            _ => node.capacity.clone(),
        };
        for pod in &node.gang_pods {
            let is_removed = pod.gang().is_some_and(|gang| gangs.contains(&gang));
            match (pod.deleting && self.after_termination, is_removed) {
                (false, true) => capacity.remove_pod(pod),
                (true, false) if self.reservations.has_successor(pod) => {
                    let devices = self.reservations.pod_set_of(pod).and_then(|set| set.requirements.devices.clone());
                    capacity.add_pod_on(&node.facts, &PodRequirements { devices, ..PodRequirements::of(pod) });
                }
                _ => {}
            }
        }
        for &(id, pods) in reserved {
            if !gangs.contains(&self.reservations[id].gang) {
                capacity.add_or_exhaust(
                    &node.facts,
                    &self.reservations[id].requirements,
                    self.still_reserved(id, index, pods),
                );
            }
        }
        for (requirements, pods) in self.assumed.get(&index).into_iter().flatten() {
            capacity.add_or_exhaust(&node.facts, requirements, *pods);
        }
        Some((node, capacity))
    }

    /// Where the gang has pods, bound or reserved.
    pub(super) fn nodes_of(&self, gang: &NamespacedName) -> BTreeSet<TasNodeIndex> {
        let pods = self.reservations.of_gang(gang).flat_map(|domain| [&domain.bound, &domain.reserved]);
        pods.flat_map(|pods| pods.by_node.keys().copied()).collect()
    }

    /// Its capacity counts as taken from now on. A node that lacks it until its victims have gone takes nothing else.
    pub fn assume(&mut self, assignment: &TasAssignment) {
        for set in &assignment.sets {
            self.assume_pod_set(set);
        }
    }

    pub(super) fn assume_pod_set(&mut self, set: &PodSetPlacement) {
        for &(index, pods) in &set.nodes {
            self.spread.extend(set.spread_group.clone().map(|group| (group, (index, pods))));
            let Some((node, mut capacity)) = self.node_with_capacity(index) else { continue };
            capacity.add_or_exhaust(&node.snapshot.facts, &set.requirements, pods);
            self.capacities.insert(index, capacity);
            self.assumed.entry(index).or_default().push((set.requirements.clone(), pods));
        }
    }

    pub(super) fn node_with_capacity(&self, index: TasNodeIndex) -> Option<(&'a NodeEntry, FreeCapacity)> {
        let node = self.nodes.get(index)?;
        let own = if self.is_emptied() { node.snapshot.empty_capacity() } else { &node.capacity };
        Some((node, self.capacities.get(&index).unwrap_or(own).clone()))
    }

    /// A domain for every pod, or nothing.
    pub fn find_assignment(&self, requests: &[TasRequest]) -> Option<TasAssignment> {
        self.try_assignment(requests).ok()
    }

    pub(super) fn try_assignment<'r>(&self, requests: &'r [TasRequest]) -> Result<TasAssignment, Unplaced<'r, 'a>> {
        if let Some(grown) = self.try_growth(requests) {
            return grown;
        }
        match self.try_in_order(requests) {
            Err(unplaced) if requests.iter().any(|request| request.requirements.rules.is_some()) => {
                self.retry_by_rules(requests, unplaced)
            }
            result => result,
        }
    }

    pub(super) fn try_in_order<'r>(&self, requests: &'r [TasRequest]) -> Result<TasAssignment, Unplaced<'r, 'a>> {
        let mut requests: Vec<_> = requests.iter().filter(|request| request.count > 0).collect();
        requests
            .sort_by_key(|request| request.requirements.rules.as_deref().is_some_and(PodSetRules::follows_other_pods));
        let order = placement_order(requests.iter().map(|request| (request.constraints.group.as_ref(), request.count)));
        let mut assignment = TasAssignment::default();
        let mut draft: Option<Box<Self>> = None;
        for (position, &(leader, workers)) in order.iter().enumerate() {
            let snapshot = draft.as_deref().unwrap_or(self);
            let placed = match leader {
                Some(leader) => snapshot.place_group(requests[leader], requests[workers]),
                None => snapshot.place_set(requests[workers]).map(|set| vec![set]),
            };
            let Some(sets) = placed else { return Err((requests[workers], draft)) };
            for set in sets {
                if position + 1 < order.len() {
                    draft.get_or_insert_with(|| Box::new(self.clone())).assume_pod_set(&set);
                }
                assignment.sets.push(set);
            }
        }
        Ok(assignment)
    }

    fn place_set(&self, request: &TasRequest) -> Option<PodSetPlacement> {
        let constraints = request.constraints.resolve(&request.topology).ok()?;
        self.place_within(DomainId::ROOT, request, &constraints, &self.spread_counts(request, &constraints))
    }

    pub(super) fn place_within(
        &self,
        scope: DomainId,
        request: &TasRequest,
        constraints: &ResolvedConstraints,
        peers: &SpreadCounts,
    ) -> Option<PodSetPlacement> {
        let tree = self.domain_tree(request);
        let mut counts = self.counts_by_capacity(request);
        if request.requirements.devices.is_some() {
            // A node that a rule closes must not be given devices that another could use.
            let open = self.fit_counts(request);
            let mut divided = open.clone();
            self.divide_shared_devices(scope, request, constraints, &mut divided);
            if divided != open {
                counts = divided;
            }
        }
        let shares = match request.requirements.rules {
            None => CapacityTree::new(&tree, constraints, &counts).pack(scope, request.count, peers),
            Some(_) => self.pack_by_rules(scope, request, constraints, peers, counts),
        };
        Some(PodSetPlacement::new(request, &tree, &shares?))
    }

    pub(super) fn domain_tree(&self, request: &TasRequest) -> Arc<DomainTree> {
        self.fit_counts.domain_tree(self.nodes, &request.topology)
    }

    /// By node, in the tree's order.
    fn fit_counts(&self, request: &TasRequest) -> Vec<u32> {
        let mut counts = self.counts_by_capacity(request);
        self.apply_rules(request, &mut counts);
        counts
    }

    fn counts_by_capacity(&self, request: &TasRequest) -> Vec<u32> {
        let or_zero = |count: &Result<u32, Exclusion>| *count.as_ref().unwrap_or(&0);
        self.fit_counts.count(self.nodes, request, self.occupancy, &self.capacities, or_zero)
    }

    /// As [`Self::counts_by_capacity`], with the reason in place of each zero.
    pub(super) fn explained_fit_counts(&self, request: &TasRequest) -> Vec<Result<u32, Exclusion>> {
        self.fit_counts.count(self.nodes, request, self.occupancy, &self.capacities, Clone::clone)
    }

    /// The leader goes to the first node of a domain where it leaves the workers enough, trying their nodes first.
    fn place_group(&self, leader: &TasRequest, workers: &TasRequest) -> Option<Vec<PodSetPlacement>> {
        let constraints = workers.constraints.resolve(&workers.topology).ok()?;
        let tree = self.domain_tree(workers);
        let leader = &TasRequest { topology: workers.topology.clone(), ..leader.clone() };
        let (worker_counts, mut leader_counts) = (self.fit_counts(workers), self.fit_counts(leader));
        self.divide_within(DomainId::ROOT, tree.node_level(), leader, &mut leader_counts);
        let no_peers = SpreadCounts::default();
        let mut memo = FitCountMemo::new(&workers.requirements);
        let capacities = CapacityTree::new(&tree, &constraints, &worker_counts);
        capacities.fitting_domains(DomainId::ROOT, workers.count.into()).find_map(|domain| {
            let worker_nodes = capacities.pack(domain, workers.count, &no_peers)?.into_iter().map(|(node, _)| node);
            let nodes = worker_nodes.chain(tree.within(domain, tree.node_level()));
            let spare = capacities.capacity(domain) - u64::from(workers.count);
            let node = nodes.filter(|node| leader_counts[*node] > 0).find(|node| {
                let Some((entry, mut capacity)) = self.node_with_capacity(tree.nodes[*node]) else { return false };
                capacity.add_pod_on(&entry.snapshot.facts, &leader.requirements);
                let after = capacity.fit_count(&entry.snapshot.facts, &mut memo).unwrap_or(0);
                u64::from(worker_counts[*node].saturating_sub(after)) <= spare
            })?;
            let placed_leader = PodSetPlacement::new(leader, &tree, &[(node, 1)]);
            let mut draft = self.clone();
            draft.assume_pod_set(&placed_leader);
            Some(vec![placed_leader, draft.place_within(domain, workers, &constraints, &no_peers)?])
        })
    }

    /// The pods of the same spread group that are admitted or assumed.
    pub(super) fn spread_counts(&self, request: &TasRequest, constraints: &ResolvedConstraints) -> SpreadCounts {
        let Some(level) = constraints.spread else { return SpreadCounts::default() };
        let tree = self.domain_tree(request);
        let group = request.spread_group();
        let mut counts = BTreeMap::new();
        if group.is_some() && !self.is_emptied() {
            let gangs = self.reservations.gangs_in(&request.namespace);
            let sets = gangs.filter(|(key, _)| !self.removed_gangs.contains(key)).flat_map(|(_, gang)| &gang.0);
            let peers = sets.filter(|set| set.spread_group == request.constraints.spread_group);
            for (path, pods) in peers.flat_map(|set| &set.domains) {
                let Some(node) = self.any_node_in(path, &tree) else { continue };
                *counts.entry(tree.ancestor(node, level).index).or_default() += u64::from(*pods);
            }
        }
        for (_, (node, pods)) in self.spread.iter().filter(|(other, _)| Some(other) == group.as_ref()) {
            let Some(node) = tree.domain_of(*node) else { continue };
            *counts.entry(tree.ancestor(node, level).index).or_default() += u64::from(*pods);
        }
        // A domain that is down, or that could never hold a share, is not worth waiting for.
        let mut when_empty = self.emptied().fit_counts(request);
        for (node, pods) in tree.nodes.iter().zip(&mut when_empty) {
            if self.nodes.get(*node).is_none_or(|node| !node.snapshot.accepts(&request.requirements)) {
                *pods = 0;
            }
        }
        let capacities = CapacityTree::new(&tree, constraints, &when_empty);
        let is_live = |&index: &usize| capacities.best(DomainId { level, index }).1 >= constraints.slice_size().into();
        SpreadCounts { counts, live: (0..tree.levels[level].len()).filter(is_live).collect() }
    }

    /// A node of the tree that lies in the domain of a reservation.
    pub(super) fn any_node_in(&self, path: &DomainPath, tree: &DomainTree) -> Option<DomainId> {
        self.nodes.in_domain(path).find_map(|(node, _)| tree.domain_of(node))
    }
}
