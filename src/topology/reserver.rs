//! Applies changes to nodes and gangs, and reserves a node of its domain for each gang pod that has yet to come.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::node::FitCountMemo;
use super::node_store::{NodeStore, TasNodeIndex};
use super::reservations::{DomainReservation, DomainReservationId, ReservationStore};
use super::{Gang, NodeSnapshot, PodRequirements, TasAssignment};
use crate::api::pod::is_extended_resource;
use crate::model::resources::{CPU, MEMORY};
use crate::model::{Amount, Name, NamespacedName};

/// One batch of changes in progress. The stores are consistent again after [`Self::finish`].
pub(super) struct Reserver<'a> {
    nodes: &'a mut NodeStore,
    reservations: &'a mut ReservationStore,
    dirty_nodes: BTreeSet<TasNodeIndex>,
    dirty_reservations: BTreeSet<DomainReservationId>,
    /// To try before any search: the nodes that were reserved before, and those of an assignment.
    preferred: Vec<PreferredNode>,
}

struct PreferredNode {
    id: DomainReservationId,
    node: TasNodeIndex,
    pods: u32,
}

/// How pods are divided over nodes none of which holds them all.
#[derive(Clone, Copy, PartialEq)]
enum PackingOrder {
    BestFit,
    LeastFreeCapacity,
}

impl<'a> Reserver<'a> {
    pub fn new(nodes: &'a mut NodeStore, reservations: &'a mut ReservationStore) -> Self {
        let (dirty_nodes, dirty_reservations, preferred) = Default::default();
        Self { nodes, reservations, dirty_nodes, dirty_reservations, preferred }
    }

    /// Returns whether the node came, went or has other labels.
    pub fn set_node(&mut self, name: Name, new: Option<Arc<NodeSnapshot>>) -> bool {
        let mut old = None;
        if let Some((index, node)) = self.nodes.find(&name) {
            for id in self.reservations.covering(&node.snapshot) {
                let Some(reservation) = self.reservations.get_mut(id) else { continue };
                reservation.bound.clear(index);
            }
            self.unreserve_node(index);
            old = self.nodes.remove(&name);
            if new.is_none() {
                self.preferred.retain(|preferred| preferred.node != index);
            }
        }
        let Some(new) = new else { return old.is_some() };
        let index = self.nodes.insert(name, new.clone());
        for id in self.reservations.covering(&new) {
            let Some(reservation) = self.reservations.get_mut(id) else { continue };
            reservation.count_bound(index, &new);
            self.dirty_reservations.insert(id);
        }
        self.dirty_nodes.insert(index);
        old.is_none_or(|old| old.facts.labels != new.facts.labels)
    }

    pub fn set_gang(&mut self, key: &NamespacedName, gang: Option<Gang>, assignment: Option<TasAssignment>) {
        if self.reservations.gang(key) == gang.as_ref() {
            return;
        }
        let mut nodes_by_set = Vec::new();
        for DomainReservation { set, reserved, .. } in self.reservations.of_gang(key) {
            nodes_by_set.extend(reserved.by_node.iter().map(|(node, pods)| (set.clone(), (*node, *pods))));
        }
        for (_, (node, _)) in &nodes_by_set {
            self.unreserve_node(*node);
        }
        for id in self.reservations.remove(key) {
            self.dirty_reservations.remove(&id);
        }
        let Some(gang) = gang else { return };
        self.dirty_reservations.extend(self.reservations.insert(key, gang, self.nodes));
        for set in assignment.unwrap_or_default().sets {
            nodes_by_set.extend(set.nodes.iter().map(|pods| (set.name.clone(), *pods)));
        }
        for (set, (node, pods)) in nodes_by_set {
            let Some(entry) = self.nodes.get(node) else { continue };
            let covering = self.reservations.covering(&entry.snapshot);
            if let Some(id) = covering.into_iter().find(|id| self.reservations[*id].is_for((key, &set))) {
                self.preferred.push(PreferredNode { id, node, pods });
            }
        }
    }

    /// Returns the nodes whose free capacity may have changed, and the gangs whose reserved capacity may have.
    pub fn finish(mut self) -> (BTreeSet<TasNodeIndex>, BTreeSet<NamespacedName>) {
        let mut gangs = self.reserve_dirty();
        // A reduced pod set gives back what it does not need only at the end of a pass.
        let dirty = || self.dirty_reservations.iter().copied();
        if dirty().any(|id| self.reservations[id].unreserved() > 0) && dirty().any(|id| self.is_reduced(id)) {
            gangs.append(&mut self.reserve_dirty());
        }
        (self.dirty_nodes, gangs)
    }

    fn reserve_dirty(&mut self) -> BTreeSet<NamespacedName> {
        self.reserve_preferred();
        let short = self.dirty_reservations.iter().copied().filter(|id| self.reservations[*id].unreserved() > 0);
        let mut short: Vec<_> = short.collect();
        // Other gangs may have been given the places that a reduced pod set no longer needs.
        short.sort_by_cached_key(|id| (self.is_reduced(*id), self.has_choice_of_nodes(*id)));
        for id in short {
            self.reserve_in_domain(id, u32::MAX, PackingOrder::BestFit);
        }
        let gangs: BTreeSet<_> = self.dirty_reservations.iter().map(|id| self.reservations[*id].gang.clone()).collect();
        for gang in &gangs {
            self.repack(gang);
            self.release_reclaimable(gang);
        }
        self.reserve_preferred();
        gangs
    }

    /// Whether its pod set needs fewer pods than it was assigned.
    fn is_reduced(&self, id: DomainReservationId) -> bool {
        let reservation = &self.reservations[id];
        let mut sets = self.reservations.pod_sets(&reservation.gang);
        sets.any(|(set, _)| set.name == reservation.set && set.remaining < set.count())
    }

    fn has_choice_of_nodes(&self, id: DomainReservationId) -> bool {
        self.nodes.in_domain(&self.reservations[id].path).nth(1).is_some()
    }

    /// Gives up capacity that is no longer needed, and reserves the preferred nodes where the pods still fit.
    fn reserve_preferred(&mut self) {
        for id in self.dirty_reservations.clone() {
            while self.reservations[id].reserved.total > self.reservations[id].outstanding()
                && let Some((&node, _)) = self.reservations[id].reserved.by_node.last_key_value()
            {
                self.unreserve_node(node);
            }
        }
        // On each node, pods are counted in the order in which they were assigned.
        self.preferred.sort_by_key(|preferred| preferred.id);
        for PreferredNode { id, node, pods } in std::mem::take(&mut self.preferred) {
            self.reserve_on_node(id, node, pods);
        }
    }

    /// Packs as a snapshot does, so that a cache that knows only the domains finds the nodes that the assignment was
    /// made on. Returns how many pods found capacity.
    fn reserve_in_domain(&mut self, id: DomainReservationId, most: u32, order: PackingOrder) -> u32 {
        let reservation @ DomainReservation { requirements, path, .. } = &self.reservations[id];
        let wanted = reservation.unreserved().min(most);
        if wanted == 0 {
            return 0;
        }
        let mut memo = FitCountMemo::new(requirements);
        let mut fits = Vec::new();
        for (index, node) in self.nodes.in_domain(path).filter(|(_, node)| node.snapshot.accepts(requirements)) {
            if let Ok(pods) = node.capacity.fit_count(&node.snapshot.facts, &mut memo) {
                fits.push((pods, index));
            }
        }
        fits.sort_unstable();
        let fills_gaps = order == PackingOrder::LeastFreeCapacity && fits.iter().all(|(pods, _)| *pods < wanted);
        let mut left = wanted;
        while left > 0 && !fits.is_empty() {
            let next = if fills_gaps { 0 } else { fits.partition_point(|(pods, _)| *pods < left).min(fits.len() - 1) };
            left -= self.reserve_on_node(id, fits.remove(next).1, left);
        }
        wanted - left
    }

    /// Pod sets that share a domain of several nodes can be in each other's way. Other orders may fit them all.
    fn repack(&mut self, gang: &NamespacedName) {
        if self.reservations.gang(gang).is_none_or(|gang| gang.0.len() < 2) {
            return;
        }
        let all = self.reservations.pod_sets(gang).flat_map(|(_, ids)| ids);
        let in_order: Vec<_> = all.filter(|id| self.has_choice_of_nodes(*id)).collect();
        let mut largest_first = in_order.clone();
        largest_first.sort_by_cached_key(|id| Reverse(size(&self.reservations[*id].requirements)));
        for (ids, order) in [
            (&in_order, PackingOrder::LeastFreeCapacity),
            (&largest_first, PackingOrder::BestFit),
            (&in_order, PackingOrder::BestFit),
        ] {
            if ids.iter().all(|id| self.reservations[*id].unreserved() == 0) {
                return;
            }
            let nodes = ids.iter().flat_map(|id| self.reservations[*id].reserved.by_node.keys());
            for node in nodes.copied().collect::<BTreeSet<_>>() {
                self.unreserve_node(node);
            }
            self.preferred.retain(|preferred| in_order.binary_search(&preferred.id).is_err());
            self.reserve_preferred();
            for id in ids {
                self.reserve_in_domain(*id, u32::MAX, order);
            }
        }
    }

    /// Once some of a pod set's pods are done for good, it reserves only for the rest, in domains that have capacity.
    fn release_reclaimable(&mut self, gang: &NamespacedName) {
        let reduced = self.reservations.pod_sets(gang).filter(|(set, _)| set.remaining < set.count());
        let reduced: Vec<(u32, Vec<_>)> = reduced.map(|(set, ids)| (set.remaining, ids.collect())).collect();
        for (remaining, ids) in reduced {
            let needed = remaining.saturating_sub(ids.iter().map(|id| self.reservations[*id].bound.total).sum());
            let mut lacking = needed.saturating_sub(ids.iter().map(|id| self.reservations[*id].reserved.total).sum());
            for &id in &ids {
                let Some(reservation) = self.reservations.get_mut(id) else { continue };
                reservation.reclaimable = 0;
                lacking -= self.reserve_in_domain(id, lacking, PackingOrder::BestFit);
            }
            let mut reserved = needed - lacking;
            for id in ids {
                let Some(reservation) = self.reservations.get_mut(id) else { continue };
                let with_capacity = reservation.reserved.total.min(reserved);
                let without_capacity = reservation.unreserved().min(lacking);
                reserved -= with_capacity;
                lacking -= without_capacity;
                reservation.reclaimable = reservation.outstanding().saturating_sub(with_capacity + without_capacity);
                self.dirty_reservations.insert(id);
            }
        }
    }

    /// Takes all reserved pods off the node, which becomes their preferred one.
    fn unreserve_node(&mut self, index: TasNodeIndex) {
        let Some(node) = self.nodes.get_mut(index) else { return };
        for (id, pods) in std::mem::take(&mut node.reserved) {
            let Some(reservation) = self.reservations.get_mut(id) else { continue };
            reservation.reserved.clear(index);
            self.preferred.push(PreferredNode { id, node: index, pods });
        }
        node.capacity = node.snapshot.capacity.clone();
        self.dirty_reservations.extend(self.reservations.covering(&node.snapshot));
        self.dirty_nodes.insert(index);
    }

    /// Returns how many pods found capacity.
    fn reserve_on_node(&mut self, id: DomainReservationId, index: TasNodeIndex, most: u32) -> u32 {
        let (Some(reservation), Some(node)) = (self.reservations.get_mut(id), self.nodes.get_mut(index)) else {
            return 0;
        };
        let wanted = reservation.unreserved().min(most);
        let facts = &node.snapshot.facts;
        if wanted == 0 || !reservation.path.covers(&facts.labels) || !node.snapshot.accepts(&reservation.requirements) {
            return 0;
        }
        let pods = node.capacity.add_up_to(facts, &reservation.requirements, wanted);
        if pods > 0 {
            reservation.reserved.add(index, pods);
            node.reserved.push((id, pods));
            self.dirty_nodes.insert(index);
        }
        pods
    }
}

/// Devices count for more than CPUs, and those for more than memory.
fn size(requirements: &PodRequirements) -> [Amount; 3] {
    let total = &requirements.facts.shape.total;
    let devices = total.iter().filter(|(name, _)| is_extended_resource(name)).map(|(_, amount)| amount);
    let claimed =
        requirements.devices.iter().flat_map(|devices| devices.counts().into_values()).map(Amount::from_units);
    [devices.chain(claimed).sum(), total.get(CPU), total.get(MEMORY)]
}
