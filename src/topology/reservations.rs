//! What admitted gangs have reserved, domain by domain.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, Range};
use std::sync::Arc;

use super::label_index::LabelIndex;
use super::node_store::{NodeStore, TasNodeIndex};
use super::{DomainPath, Gang, GangPodSet, NodeSnapshot, PodRequirements};
use crate::model::pod_info::PodInfo;
use crate::model::{Name, NamespacedName};

/// Rises with the order in which reservations were made.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct DomainReservationId(u64);

#[derive(Clone, Default)]
pub(super) struct ReservationStore {
    /// Each gang with a range of ids for each pod set: one id for each of the pod set's domains.
    gangs: BTreeMap<NamespacedName, (Gang, Vec<Range<DomainReservationId>>)>,
    domains: BTreeMap<DomainReservationId, DomainReservation>,
    next_id: DomainReservationId,
    /// By the last label of the path.
    by_label: BTreeMap<Name, LabelIndex<DomainReservationId>>,
    with_anti_affinity: BTreeSet<DomainReservationId>,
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
    pub bound: PodsPerNode,
    pub reserved: PodsPerNode,
    /// Pods that will never come, because that many of the pod set's pods are done.
    pub reclaimable: u32,
}

/// How one pod set stands in one of its domains.
pub struct DomainStatus<'a> {
    pub set: &'a Name,
    pub path: &'a DomainPath,
    pub count: u32,
    pub bound: u32,
    /// Pods that have yet to come, with capacity on a node and without.
    pub reserved: u32,
    pub unreserved: u32,
}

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

    /// The outstanding pods that have no capacity on any node.
    pub fn unreserved(&self) -> u32 {
        self.outstanding().saturating_sub(self.reserved.total)
    }

    pub fn is_for(&self, (gang, set): (&NamespacedName, &Name)) -> bool {
        self.gang == *gang && self.set == *set
    }

    /// A terminating pod keeps its capacity for its successor, unless the node cannot take that one.
    pub fn count_bound(&mut self, index: TasNodeIndex, node: &NodeSnapshot) {
        let members = node.pods_of_gang(&self.gang).filter(|pod| pod.pod_set.as_ref() == Some(&self.set));
        let pods = members.filter(|pod| !pod.deleting || node.accepts(&self.requirements)).count();
        self.bound.add(index, pods as u32);
    }
}

impl ReservationStore {
    pub fn is_empty(&self) -> bool {
        self.gangs.is_empty()
    }

    pub fn get_mut(&mut self, id: DomainReservationId) -> Option<&mut DomainReservation> {
        self.domains.get_mut(&id)
    }

    pub fn gang(&self, key: &NamespacedName) -> Option<&Gang> {
        self.gangs.get(key).map(|(gang, _)| gang)
    }

    pub fn gangs_in(&self, namespace: &Name) -> impl Iterator<Item = (&NamespacedName, &Gang)> {
        let gangs = self.gangs.range(NamespacedName { namespace: namespace.clone(), name: Name::default() }..);
        gangs.take_while(move |(key, _)| key.namespace == *namespace).map(|(key, (gang, _))| (key, gang))
    }

    /// Each of the gang's pod sets, with the ids of its reservations.
    pub fn pod_sets(
        &self,
        key: &NamespacedName,
    ) -> impl Iterator<Item = (&GangPodSet, impl Iterator<Item = DomainReservationId>)> {
        let sets = self.gangs.get(key).into_iter().flat_map(|(gang, ids)| gang.0.iter().zip(ids));
        sets.map(|(set, ids)| (set, (ids.start.0..ids.end.0).map(DomainReservationId)))
    }

    /// In the order in which pod sets were placed, and ranks fill domains.
    pub fn of_gang(&self, key: &NamespacedName) -> impl Iterator<Item = &DomainReservation> + use<'_> {
        let sets = self.gangs.get(key).into_iter().flat_map(|(_, ids)| ids);
        sets.flat_map(|ids| self.domains.range(ids.clone())).map(|(_, reservation)| reservation)
    }

    pub fn with_reserved_pods(&self) -> impl Iterator<Item = DomainReservationId> {
        self.domains.iter().filter(|(_, reservation)| reservation.reserved.total > 0).map(|(id, _)| *id)
    }

    pub fn with_anti_affinity(&self) -> impl Iterator<Item = DomainReservationId> {
        self.with_anti_affinity.iter().copied()
    }

    /// The reservations whose domain has this node.
    pub fn covering(&self, node: &NodeSnapshot) -> Vec<DomainReservationId> {
        let labels = &node.facts.labels;
        let candidates = self.by_label.iter().filter_map(|(key, by_value)| by_value.get(labels.get(key)?));
        candidates.flatten().copied().filter(|id| self[*id].path.covers(labels)).collect()
    }

    /// Whether it is a terminating pod of a gang, whose capacity goes to the pod that replaces it.
    pub fn has_successor(&self, pod: &PodInfo) -> bool {
        pod.deleting && self.pod_set_of(pod).is_some()
    }

    pub fn pod_set_of(&self, pod: &PodInfo) -> Option<&GangPodSet> {
        self.gang(&pod.gang()?)?.0.iter().find(|set| Some(&set.name) == pod.pod_set.as_ref())
    }

    /// Counts the pods that are bound already, and reserves no node. Returns the new ids.
    pub fn insert(&mut self, key: &NamespacedName, gang: Gang, nodes: &mut NodeStore) -> Vec<DomainReservationId> {
        let first = self.next_id;
        let mut ranges = Vec::new();
        for set in &gang.0 {
            let first_of_set = self.next_id;
            for (path, count) in &set.domains {
                if let Some((label, value)) = path.0.last() {
                    nodes.index_by_label(label);
                    self.by_label.entry(label.clone()).or_default().insert(value, self.next_id);
                }
                let mut reservation = DomainReservation {
                    gang: key.clone(),
                    set: set.name.clone(),
                    requirements: set.requirements.clone(),
                    priority: set.priority,
                    path: path.clone(),
                    count: *count,
                    bound: PodsPerNode::default(),
                    reserved: PodsPerNode::default(),
                    reclaimable: 0,
                };
                for (index, node) in nodes.in_domain(path) {
                    reservation.count_bound(index, &node.snapshot);
                }
                if set.requirements.rules.as_ref().is_some_and(|rules| !rules.shared.anti_affinity.is_empty()) {
                    self.with_anti_affinity.insert(self.next_id);
                }
                self.domains.insert(self.next_id, reservation);
                self.next_id.0 += 1;
            }
            ranges.push(first_of_set..self.next_id);
        }
        self.gangs.insert(key.clone(), (gang, ranges));
        (first.0..self.next_id.0).map(DomainReservationId).collect()
    }

    /// Returns the ids that the gang had.
    pub fn remove(&mut self, key: &NamespacedName) -> Vec<DomainReservationId> {
        let mut removed = Vec::new();
        for ids in self.gangs.remove(key).into_iter().flat_map(|(_, ids)| ids) {
            for (id, mut reservation) in self.domains.extract_if(ids, |_, _| true) {
                if let Some((label, value)) = reservation.path.0.pop() {
                    self.by_label.entry(label).or_default().remove(&value, id);
                }
                self.with_anti_affinity.remove(&id);
                removed.push(id);
            }
        }
        removed
    }
}

impl Index<DomainReservationId> for ReservationStore {
    type Output = DomainReservation;
    fn index(&self, id: DomainReservationId) -> &DomainReservation {
        &self.domains[&id]
    }
}
