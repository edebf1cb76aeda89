//! The nodes, and the room on them that is promised to gangs.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::fit_counts::FitCountCache;
use super::{DomainPath, FreeCapacity, Gang, NodeSnapshot, PodRequirements, TasAssignment};
use crate::model::selector::Labels;
use crate::model::{Name, NamespacedName};

pub(super) type TasNodeIndex = usize;
/// Rises with the order in which room was promised.
pub(super) type DomainReservationId = u64;

/// What has changed on the nodes since placement last passed them to queueing.
#[derive(Default)]
pub struct NodeDelta {
    /// `None` for a node that is gone.
    pub nodes: Vec<(Name, Option<Arc<NodeSnapshot>>)>,
    /// If it has changed: the gangs that have a pod without a node.
    pub awaited: Option<BTreeSet<NamespacedName>>,
}

/// Call [`Self::settle`] after changes, before asking anything.
#[derive(Clone, Default)]
pub struct TasCache {
    pub(super) nodes: Vec<Option<NodeEntry>>,
    node_indexes: HashMap<Name, TasNodeIndex>,
    free_indexes: Vec<TasNodeIndex>,
    /// Those with pods on their way out.
    pub(super) with_terminating_pods: BTreeSet<TasNodeIndex>,
    pub(super) gangs: BTreeMap<NamespacedName, GangReservation>,
    pub(super) reservations: BTreeMap<DomainReservationId, DomainReservation>,
    next_reservation: DomainReservationId,
    /// By the key and value of the last label in a pledge's path.
    index: BTreeMap<Name, HashMap<Name, LabelIndexEntry>>,
    pub(super) fit_counts: RefCell<FitCountCache>,

    // What the next `settle` has to look at.
    pub(super) dirty_reservations: BTreeSet<DomainReservationId>,
    /// Seats to try first: those that were held before, or planned.
    pub(super) hints: Vec<(DomainReservationId, TasNodeIndex, u32)>,
    pub(super) dirty_nodes: BTreeSet<TasNodeIndex>,
}

#[derive(Clone, Default)]
struct LabelIndexEntry {
    nodes: BTreeSet<TasNodeIndex>,
    reservations: BTreeSet<DomainReservationId>,
}

#[derive(Clone)]
pub(super) struct NodeEntry {
    pub snapshot: Arc<NodeSnapshot>,
    /// Promised pods that are not on any node yet, and are counted here.
    pub reserved: Vec<(DomainReservationId, u32)>,
    /// The site's, with the seats taken.
    pub capacity: FreeCapacity,
}

#[derive(Clone)]
pub(super) struct GangReservation {
    pub gang: Gang,
    /// For each pod set, one for each of its domains.
    pub reservations: Vec<Range<DomainReservationId>>,
}

/// One pod set's pods in one domain.
#[derive(Clone)]
pub(super) struct DomainReservation {
    pub gang: NamespacedName,
    pub set: Name,
    pub requirements: Arc<PodRequirements>,
    pub priority: i32,
    pub path: DomainPath,
    pub count: u32,
    /// Its pods that are on a node.
    pub bound: PodsPerNode,
    pub reserved: PodsPerNode,
    /// Places that nobody will come for, as that many of its pod set's pods are done.
    pub reclaimable: u32,
}

/// Pods by node.
#[derive(Clone, Default)]
pub(super) struct PodsPerNode {
    pub by_node: BTreeMap<TasNodeIndex, u32>,
    pub total: u32,
}

impl PodsPerNode {
    pub fn add(&mut self, node: TasNodeIndex, pods: u32) {
        if pods > 0 {
            *self.by_node.entry(node).or_default() += pods;
            self.total += pods;
        }
    }

    pub fn clear(&mut self, node: TasNodeIndex) {
        self.total -= self.by_node.remove(&node).unwrap_or(0);
    }
}

impl DomainReservation {
    /// The pods that have yet to come.
    pub fn outstanding(&self) -> u32 {
        self.count.saturating_sub(self.bound.total).saturating_sub(self.reclaimable)
    }

    /// Those of them that have no room.
    pub fn unreserved(&self) -> u32 {
        self.outstanding().saturating_sub(self.reserved.total)
    }

    /// A pod that is being deleted keeps its place for its successor, unless the node cannot take that one.
    fn count_bound(&mut self, node: TasNodeIndex, snapshot: &NodeSnapshot) {
        let members = snapshot.pods_of_gang(&self.gang).filter(|pod| pod.pod_set.as_ref() == Some(&self.set));
        let pods =
            members.filter(|pod| !pod.deleting || snapshot.excludes(&self.requirements, false).is_none()).count();
        self.bound.add(node, pods as u32);
    }
}

impl TasCache {
    pub(super) fn node(&self, id: TasNodeIndex) -> Option<&NodeEntry> {
        self.nodes.get(id)?.as_ref()
    }

    pub(super) fn node_index(&self, node: &str) -> Option<TasNodeIndex> {
        self.node_indexes.get(node).copied()
    }

    pub fn node_snapshot(&self, node: &str) -> Option<&Arc<NodeSnapshot>> {
        Some(&self.node(self.node_index(node)?)?.snapshot)
    }

    pub(super) fn node_snapshots(&self) -> impl Iterator<Item = (TasNodeIndex, &NodeSnapshot)> {
        self.nodes.iter().enumerate().filter_map(|(id, node)| Some((id, &*node.as_ref()?.snapshot)))
    }

    pub fn has_gangs(&self) -> bool {
        !self.gangs.is_empty()
    }

    /// `None` for a node that is gone.
    pub fn set_node(&mut self, node: &Name, snapshot: Option<Arc<NodeSnapshot>>) {
        let known = self.node_index(node);
        let old = known.and_then(|id| self.remove_lot(id));
        if old.as_ref().map(|old| &old.facts.labels) != snapshot.as_ref().map(|new| &new.facts.labels) {
            self.fit_counts.get_mut().clear_trees();
        }
        let Some(snapshot) = snapshot else {
            self.hints.retain(|(_, lot, _)| Some(*lot) != known);
            return self.free_indexes.extend(self.node_indexes.remove(node));
        };
        let id = known.or_else(|| self.free_indexes.pop()).unwrap_or(self.nodes.len());
        self.nodes.resize_with(self.nodes.len().max(id + 1), || None);
        self.node_indexes.insert(node.clone(), id);
        for (key, values) in &mut self.index {
            list(values, snapshot.facts.labels.get(key), id);
        }
        for reservation in self.covering(&snapshot.facts.labels) {
            self.reservations.entry(reservation).and_modify(|reservation| reservation.count_bound(id, &snapshot));
            self.dirty_reservations.insert(reservation);
        }
        self.dirty_nodes.insert(id);
        self.with_terminating_pods.extend(snapshot.after_termination.as_ref().map(|_| id));
        self.nodes[id] = Some(NodeEntry { capacity: snapshot.capacity.clone(), reserved: Vec::new(), snapshot });
    }

    fn remove_lot(&mut self, id: TasNodeIndex) -> Option<Arc<NodeSnapshot>> {
        self.unreserve_node(id);
        self.with_terminating_pods.remove(&id);
        let snapshot = self.nodes[id].take()?.snapshot;
        for reservation in self.covering(&snapshot.facts.labels) {
            self.reservations.entry(reservation).and_modify(|reservation| reservation.bound.clear(id));
        }
        for (key, values) in &mut self.index {
            edit_label(values, snapshot.facts.labels.get(key).unwrap_or_default(), |label| label.nodes.remove(&id));
        }
        Some(snapshot)
    }

    /// The pledges whose domain has a node with these labels.
    pub(super) fn covering(&self, labels: &Labels) -> Vec<DomainReservationId> {
        let near =
            self.index.iter().filter_map(|(key, values)| values.get(labels.get(key)?)).flat_map(|it| &it.reservations);
        near.copied().filter(|id| self.reservations[id].path.covers(labels)).collect()
    }

    /// The nodes of a pledge's domain.
    pub(super) fn nodes_in<'a>(&'a self, path: &'a DomainPath) -> impl Iterator<Item = (TasNodeIndex, &'a NodeEntry)> {
        let near =
            path.0.last().and_then(|(key, value)| self.index.get(key)?.get(value)).into_iter().flat_map(|it| &it.nodes);
        near.filter_map(|id| Some((*id, self.node(*id).filter(|node| path.covers(&node.snapshot.facts.labels))?)))
    }

    /// Replaces what the gang had been promised. The plan that it came from, if any, tells where there is room.
    pub fn set_gang(&mut self, key: &NamespacedName, gang: Option<Gang>, assignment: Option<&TasAssignment>) {
        if self.gangs.get(key).map(|promise| &promise.gang) == gang.as_ref() {
            return;
        }
        let mut reserved = self.withdraw(key);
        let planned = assignment.iter().flat_map(|assignment| &assignment.sets);
        reserved.extend(planned.flat_map(|set| set.nodes.iter().map(|(node, pods)| (set.name.clone(), *node, *pods))));
        let Some(gang) = gang else { return };
        let mut reservations = Vec::new();
        for set in &gang.0 {
            let first = self.next_reservation;
            for (path, count) in &set.domains {
                let (bound, reserved, requirements) =
                    (PodsPerNode::default(), PodsPerNode::default(), set.requirements.clone());
                let (gang, path, count, priority) = (key.clone(), path.clone(), *count, set.priority);
                self.add_pledge(DomainReservation {
                    gang,
                    set: set.name.clone(),
                    requirements,
                    priority,
                    path,
                    count,
                    bound,
                    reserved,
                    reclaimable: 0,
                });
            }
            reservations.push(first..self.next_reservation);
        }
        for (set, node, pods) in reserved {
            let covering = self.node(node).map(|node| self.covering(&node.snapshot.facts.labels)).unwrap_or_default();
            let own =
                covering.into_iter().find(|id| self.reservations[id].gang == *key && self.reservations[id].set == set);
            self.hints.extend(own.map(|reservation| (reservation, node, pods)));
        }
        self.gangs.insert(key.clone(), GangReservation { gang, reservations });
    }

    fn add_pledge(&mut self, mut reservation: DomainReservation) {
        let id = self.next_reservation;
        self.next_reservation += 1;
        if let Some((key, value)) = reservation.path.0.last() {
            if !self.index.contains_key(key) {
                let mut values = HashMap::<Name, LabelIndexEntry>::default();
                self.node_snapshots()
                    .for_each(|(node, snapshot)| list(&mut values, snapshot.facts.labels.get(key), node));
                self.index.insert(key.clone(), values);
            }
            self.index.entry(key.clone()).or_default().entry(value.clone()).or_default().reservations.insert(id);
        }
        for (node, NodeEntry { snapshot, .. }) in self.nodes_in(&reservation.path.clone()) {
            reservation.count_bound(node, snapshot);
        }
        self.reservations.insert(id, reservation);
        self.dirty_reservations.insert(id);
    }

    /// Returns the seats that it had, by pod set.
    fn withdraw(&mut self, key: &NamespacedName) -> Vec<(Name, TasNodeIndex, u32)> {
        let (mut reserved, promise) = (Vec::new(), self.gangs.remove(key));
        let ids: Vec<DomainReservationId> =
            promise.into_iter().flat_map(|promise| promise.reservations).flatten().collect();
        for reservation in ids.iter().map(|id| &self.reservations[id]) {
            reserved.extend(
                reservation.reserved.by_node.iter().map(|(node, pods)| (reservation.set.clone(), *node, *pods)),
            );
        }
        reserved.iter().for_each(|(_, node, _)| self.unreserve_node(*node));
        for id in ids {
            self.dirty_reservations.remove(&id);
            if let Some((key, value)) =
                self.reservations.remove(&id).and_then(|mut reservation| reservation.path.0.pop())
            {
                edit_label(self.index.entry(key).or_default(), &value, |label| label.reservations.remove(&id));
            }
        }
        reserved
    }

    /// A gang's pledges, each with the position of its pod set in the gang.
    pub(super) fn reservations_of(
        &self,
        key: &NamespacedName,
    ) -> impl Iterator<Item = (usize, &DomainReservation)> + use<'_> {
        let sets = self.gangs.get(key).into_iter().flat_map(|promise| promise.reservations.iter().enumerate());
        sets.flat_map(|(set, ids)| self.reservations.range(ids.clone()).map(move |(_, reservation)| (set, reservation)))
    }
}

fn list(values: &mut HashMap<Name, LabelIndexEntry>, value: Option<&str>, node: TasNodeIndex) {
    if let Some(value) = value {
        values.entry(value.into()).or_default().nodes.insert(node);
    }
}

fn edit_label(
    values: &mut HashMap<Name, LabelIndexEntry>,
    value: &str,
    edit: impl FnOnce(&mut LabelIndexEntry) -> bool,
) {
    let Some(label) = values.get_mut(value) else { return };
    if edit(label) && label.nodes.is_empty() && label.reservations.is_empty() {
        values.remove(value);
    }
}
