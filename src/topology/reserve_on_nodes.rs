//! Gives each promised pod that has yet to come a seat on a node of its domain, so that its room counts as taken.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::cache::{DomainReservationId, TasNodeIndex};
use super::node::CountsByKubelet;
use super::update::Change;
use super::{PodRequirements, ReservationChanges, TasCache, TasUpdate};
use crate::api::pod::is_extended_resource;
use crate::model::resources::{CPU, MEMORY};
use crate::model::{Amount, NamespacedName};

/// How pods are divided over nodes none of which holds them all.
#[derive(Clone, Copy, PartialEq)]
enum PackingOrder {
    Tightest,
    Gaps,
}

impl TasCache {
    /// Makes the changes, and then reserves a node for each pod that has yet to come.
    pub fn apply(&mut self, update: TasUpdate) -> ReservationChanges {
        for change in update.into_changes() {
            match change {
                Change::Node { name, snapshot } => self.set_node(&name, snapshot),
                Change::Gang { key, gang, assignment } => self.set_gang(&key, gang, assignment.as_ref()),
            }
        }
        self.reserve_on_nodes()
    }

    pub fn reserve_on_nodes(&mut self) -> ReservationChanges {
        self.retake_seats();
        // Those with only one node to choose from go first.
        let (roomy, narrow): (Vec<_>, Vec<_>) = self.stranded_pledges().partition(|id| self.has_choice(*id));
        narrow.into_iter().chain(roomy).for_each(|id| _ = self.find_seats(id, u32::MAX, PackingOrder::Tightest));
        let gangs: BTreeSet<_> = self.dirty_reservations.iter().map(|id| self.reservations[id].gang.clone()).collect();
        for gang in &gangs {
            self.rearrange(gang);
            self.excuse_finished(gang);
        }
        self.retake_seats();
        self.dirty_reservations.clear();
        let reseated = std::mem::take(&mut self.dirty_nodes);
        self.fit_counts.get_mut().note_changes(reseated.iter().copied());
        let nodes = reseated.iter().filter_map(|node| Some(self.node(*node)?.snapshot.facts.name.clone())).collect();
        ReservationChanges { nodes, gangs }
    }

    fn stranded_pledges(&self) -> impl Iterator<Item = DomainReservationId> {
        self.dirty_reservations.iter().copied().filter(|id| self.reservations[id].unreserved() > 0)
    }

    fn has_choice(&self, id: DomainReservationId) -> bool {
        self.nodes_in(&self.reservations[&id].path).nth(1).is_some()
    }

    /// Gives up the seats that are no longer needed, and takes those that were held or planned where they still fit.
    fn retake_seats(&mut self) {
        for id in self.dirty_reservations.clone() {
            while let Some(reservation) = self.reservations.get(&id).filter(|it| it.reserved.total > it.outstanding())
                && let Some((&node, _)) = reservation.reserved.by_node.last_key_value()
            {
                self.unreserve_node(node);
            }
        }
        // On each node, pods are counted in the order in which they were planned.
        self.hints.sort_by_key(|(reservation, ..)| *reservation);
        for (reservation, node, pods) in std::mem::take(&mut self.hints) {
            self.seat(reservation, node, pods);
        }
    }

    /// As a plan would, so that a fleet that has only the assignment finds the room that the plan was made on.
    fn find_seats(&mut self, id: DomainReservationId, most: u32, fit: PackingOrder) -> u32 {
        let (reservation, mut memo) = (&self.reservations[&id], CountsByKubelet::default());
        let wanted = reservation.unreserved().min(most);
        let open = self
            .nodes_in(&reservation.path)
            .take_while(|_| wanted > 0)
            .filter(|(_, node)| node.snapshot.excludes(&reservation.requirements, false).is_none());
        let holds = open.filter_map(|(id, node)| {
            Some((node.capacity.fit_count(&node.snapshot.facts, &reservation.requirements, &mut memo).ok()?, id))
        });
        let (mut holds, mut left): (Vec<_>, _) = (holds.collect(), wanted);
        holds.sort_unstable();
        let fills_gaps = fit == PackingOrder::Gaps && holds.last().is_some_and(|(most, _)| *most < wanted);
        while left > 0 && !holds.is_empty() {
            let next =
                if fills_gaps { 0 } else { holds.partition_point(|(pods, _)| *pods < left).min(holds.len() - 1) };
            left -= self.seat(id, holds.remove(next).1, left);
        }
        wanted - left
    }

    /// Pod sets that share a domain of several nodes can be in each other's way. Other orders may fit them all.
    fn rearrange(&mut self, gang: &NamespacedName) {
        let Some(promise) = self.gangs.get(gang).filter(|promise| promise.reservations.len() > 1) else { return };
        let in_order: Vec<_> =
            promise.reservations.iter().cloned().flatten().filter(|id| self.has_choice(*id)).collect();
        let mut largest_first = in_order.clone();
        largest_first.sort_by_cached_key(|id| Reverse(size(&self.reservations[id].requirements)));
        for (order, fit) in [
            (&in_order, PackingOrder::Gaps),
            (&largest_first, PackingOrder::Tightest),
            (&in_order, PackingOrder::Tightest),
        ] {
            if order.iter().all(|id| self.reservations[id].unreserved() == 0) {
                return;
            }
            let nodes: BTreeSet<_> =
                order.iter().flat_map(|id| self.reservations[id].reserved.by_node.keys()).copied().collect();
            nodes.into_iter().for_each(|node| self.unreserve_node(node));
            self.hints.retain(|(id, ..)| in_order.binary_search(id).is_err());
            self.retake_seats();
            order.iter().for_each(|id| _ = self.find_seats(*id, u32::MAX, fit));
        }
    }

    /// Once some of a set's pods are done for good, it keeps only as many places as the rest need, and those with room.
    fn excuse_finished(&mut self, gang: &NamespacedName) {
        let sets =
            self.gangs.get(gang).into_iter().flat_map(|promise| promise.gang.0.iter().zip(&promise.reservations));
        let reduced: Vec<_> = sets
            .filter(|(set, _)| set.remaining < set.count())
            .map(|(set, ids)| (set.remaining, ids.clone()))
            .collect();
        for (wanted, ids) in reduced {
            let reservations = || self.reservations.range(ids.clone()).map(|(_, reservation)| reservation);
            let needed = wanted.saturating_sub(reservations().map(|reservation| reservation.bound.total).sum());
            let mut lacking = needed.saturating_sub(reservations().map(|reservation| reservation.reserved.total).sum());
            for id in ids.clone() {
                self.reservations.entry(id).and_modify(|reservation| reservation.reclaimable = 0);
                lacking -= self.find_seats(id, lacking, PackingOrder::Tightest);
            }
            let mut reserved = needed - lacking;
            for (id, reservation) in self.reservations.range_mut(ids) {
                let (seated, stranded) =
                    (reservation.reserved.total.min(reserved), reservation.unreserved().min(lacking));
                (reserved, lacking) = (reserved - seated, lacking - stranded);
                reservation.reclaimable = reservation.outstanding().saturating_sub(seated + stranded);
                self.dirty_reservations.insert(*id);
            }
        }
    }

    /// Takes all seats off the node. Their pledges get first refusal in the next `settle`.
    pub(super) fn unreserve_node(&mut self, id: TasNodeIndex) {
        let Some(node) = self.nodes[id].as_mut() else { return };
        for (reservation, pods) in std::mem::take(&mut node.reserved) {
            self.reservations.entry(reservation).and_modify(|reservation| reservation.reserved.clear(id));
            self.hints.push((reservation, id, pods));
        }
        node.capacity = node.snapshot.capacity.clone();
        let snapshot = node.snapshot.clone();
        let covering = self.covering(&snapshot.facts.labels);
        self.dirty_reservations.extend(covering);
        self.dirty_nodes.insert(id);
    }

    /// Returns how many found room.
    fn seat(&mut self, id: DomainReservationId, lot_id: TasNodeIndex, most: u32) -> u32 {
        let (Some(reservation), Some(lot)) = (self.reservations.get_mut(&id), self.nodes[lot_id].as_mut()) else {
            return 0;
        };
        let (wanted, node) = (reservation.unreserved().min(most), &lot.snapshot.facts);
        if wanted == 0
            || !reservation.path.covers(&node.labels)
            || lot.snapshot.excludes(&reservation.requirements, false).is_some()
        {
            return 0;
        }
        let pods = lot.capacity.add_up_to(node, &reservation.requirements, wanted);
        if pods > 0 {
            reservation.reserved.add(lot_id, pods);
            lot.reserved.push((id, pods));
            self.dirty_nodes.insert(lot_id);
        }
        pods
    }
}

/// Devices count for more than CPUs, and those for more than memory.
fn size(requirements: &PodRequirements) -> [Amount; 3] {
    let total = &requirements.facts.shape.total;
    let devices = total.iter().filter(|(name, _)| is_extended_resource(name)).map(|(_, amount)| amount).sum();
    [devices, total.get(CPU), total.get(MEMORY)]
}
