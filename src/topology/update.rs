//! Changes to a [`TasCache`], collected so that the cache is never seen halfway through them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Gang, GangReport, NodeSnapshot, TasAssignment, TasCache};
use crate::model::pod::volumes::VolumeAffinity;
use crate::model::{Name, NamespacedName};

/// What has changed on the nodes, and for the pods that are to go there, since placement last told queueing.
#[derive(Default)]
pub struct NodeDelta {
    /// `None` for a node that is gone.
    pub nodes: Vec<(Name, Option<Arc<NodeSnapshot>>)>,
    /// `None` for a claim that every node can use, as far as is known.
    pub claims: Vec<(NamespacedName, Option<Arc<VolumeAffinity>>)>,
    /// `None` for a gang that expects no more pods.
    pub gangs: Vec<(NamespacedName, Option<Arc<GangReport>>)>,
}

/// A batch for [`TasCache::apply`], which makes the changes in the order in which they were added.
#[derive(Clone, Default)]
pub struct TasUpdate {
    pub(super) changes: Vec<Change>,
    /// For each gang in `changes`, whether it has a domain after them.
    has_domains: BTreeMap<NamespacedName, bool>,
}

#[derive(Clone)]
pub(super) enum Change {
    Node { name: Name, snapshot: Option<Arc<NodeSnapshot>> },
    Claim { key: NamespacedName, affinity: Option<Arc<VolumeAffinity>> },
    Gang { key: NamespacedName, gang: Option<Gang>, assignment: Option<TasAssignment> },
}

/// What a [`TasCache::apply`] has changed.
#[derive(Default)]
pub struct ReservationChanges {
    pub nodes: Vec<Name>,
    /// Gangs that may have lost reserved capacity, or got it back.
    pub gangs: BTreeSet<NamespacedName>,
}

impl TasUpdate {
    /// `None` for a node that is gone.
    pub fn set_node(&mut self, name: Name, snapshot: Option<Arc<NodeSnapshot>>) {
        self.changes.push(Change::Node { name, snapshot });
    }

    /// `None` for a claim that every node can use.
    pub fn set_claim(&mut self, key: NamespacedName, affinity: Option<Arc<VolumeAffinity>>) {
        self.changes.push(Change::Claim { key, affinity });
    }

    /// Replaces the gang's reservation; `None` releases it. The nodes of its assignment are tried first.
    pub fn set_gang(&mut self, key: NamespacedName, gang: Option<Gang>, assignment: Option<&TasAssignment>) {
        let has_domains = gang.iter().flat_map(|gang| &gang.0).any(|set| !set.domains.is_empty());
        self.has_domains.insert(key.clone(), has_domains);
        self.changes.push(Change::Gang { key, gang, assignment: assignment.cloned() });
    }

    /// Releases the reservation that the gang would have in `cache` after this batch. Returns whether it has one.
    pub fn release_gang(&mut self, cache: &TasCache, key: NamespacedName) -> bool {
        let is_reserved = match self.has_domains.get(&key) {
            Some(has_domains) => *has_domains,
            None => cache.domain_statuses(&key).next().is_some(),
        };
        if is_reserved {
            self.set_gang(key, None, None);
        }
        is_reserved
    }
}
