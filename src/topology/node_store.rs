//! The nodes of a TAS cache, by name, by index and by domain.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::label_index::LabelIndex;
use super::reservations::DomainReservationId;
use super::rules::PeerIndex;
use super::{DomainPath, FreeCapacity, NodeSnapshot};
use crate::model::Name;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TasNodeIndex(usize);

#[derive(Clone, Default)]
pub(super) struct NodeStore {
    entries: Vec<Option<NodeEntry>>,
    indexes: HashMap<Name, TasNodeIndex>,
    free_indexes: Vec<TasNodeIndex>,
    with_terminating_pods: BTreeSet<TasNodeIndex>,
    /// Only for the keys that have ended a reservation's path.
    by_label: BTreeMap<Name, LabelIndex<TasNodeIndex>>,
    pub peers: PeerIndex,
}

#[derive(Clone)]
pub(super) struct NodeEntry {
    pub snapshot: Arc<NodeSnapshot>,
    /// Gang pods that are not bound yet, and for which this node's capacity is reserved.
    pub reserved: Vec<(DomainReservationId, u32)>,
    /// The snapshot's capacity, less the reserved pods.
    pub capacity: FreeCapacity,
}

impl NodeStore {
    pub fn get(&self, index: TasNodeIndex) -> Option<&NodeEntry> {
        self.entries.get(index.0)?.as_ref()
    }

    pub fn get_mut(&mut self, index: TasNodeIndex) -> Option<&mut NodeEntry> {
        self.entries.get_mut(index.0)?.as_mut()
    }

    pub fn find(&self, name: &str) -> Option<(TasNodeIndex, &NodeEntry)> {
        let index = *self.indexes.get(name)?;
        Some((index, self.get(index)?))
    }

    pub fn snapshots(&self) -> impl Iterator<Item = (TasNodeIndex, &NodeSnapshot)> {
        let entries = self.entries.iter().enumerate();
        entries.filter_map(|(index, entry)| Some((TasNodeIndex(index), &*entry.as_ref()?.snapshot)))
    }

    pub fn with_terminating_pods(&self) -> &BTreeSet<TasNodeIndex> {
        &self.with_terminating_pods
    }

    /// The nodes in the domain of a reservation.
    pub fn in_domain<'a>(&'a self, path: &'a DomainPath) -> impl Iterator<Item = (TasNodeIndex, &'a NodeEntry)> {
        let candidates = path.0.last().and_then(|(key, value)| self.by_label.get(key)?.get(value));
        let nodes = candidates.into_iter().flatten().filter_map(|index| Some((*index, self.get(*index)?)));
        nodes.filter(|(_, node)| path.covers(&node.snapshot.facts.labels))
    }

    /// Keeps the nodes indexed by this label from now on.
    pub fn index_by_label(&mut self, key: &Name) {
        if self.by_label.contains_key(key) {
            return;
        }
        let mut by_value = LabelIndex::default();
        for (index, snapshot) in self.snapshots() {
            if let Some(value) = snapshot.facts.labels.get(key) {
                by_value.insert(value, index);
            }
        }
        self.by_label.insert(key.clone(), by_value);
    }

    /// Takes the index that was freed last, so a node that is removed and inserted again keeps its index.
    pub fn insert(&mut self, name: Name, snapshot: Arc<NodeSnapshot>) -> TasNodeIndex {
        let index = self.free_indexes.pop().unwrap_or(TasNodeIndex(self.entries.len()));
        if index.0 == self.entries.len() {
            self.entries.push(None);
        }
        self.indexes.insert(name, index);
        for (key, by_value) in &mut self.by_label {
            if let Some(value) = snapshot.facts.labels.get(key) {
                by_value.insert(value, index);
            }
        }
        self.peers.add_node(index, &snapshot);
        if snapshot.after_termination.is_some() {
            self.with_terminating_pods.insert(index);
        }
        self.entries[index.0] = Some(NodeEntry { capacity: snapshot.capacity.clone(), reserved: Vec::new(), snapshot });
        index
    }

    pub fn remove(&mut self, name: &str) -> Option<Arc<NodeSnapshot>> {
        let index = self.indexes.remove(name)?;
        self.free_indexes.push(index);
        self.with_terminating_pods.remove(&index);
        let snapshot = self.entries[index.0].take()?.snapshot;
        self.peers.remove_node(index, &snapshot);
        for (key, by_value) in &mut self.by_label {
            by_value.remove(snapshot.facts.labels.get(key).unwrap_or_default(), index);
        }
        Some(snapshot)
    }
}
