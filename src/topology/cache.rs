//! The nodes, and the capacity on them that is reserved for gangs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::fit_counts::FitCountCache;
use super::node_store::NodeStore;
use super::reservations::{DomainReservation, ReservationStore};
use super::reserver::Reserver;
use super::rules::ClaimAffinities;
use super::update::Change;
use super::{DomainStatus, FreeCapacity, Misplaced, NodeSnapshot, PodRequirements, ReservationChanges};
use super::{TasAssignment, TasRequest, TasSnapshot, TasUpdate, repair, shortfall};
use crate::api::kueue::HOSTNAME_LABEL;
use crate::dra::ClaimInfo;
use crate::model::pod_info::PodInfo;
use crate::model::reason::{Exclusion, Shortfall};
use crate::model::{Name, NamespacedName};

/// Changes only through [`Self::apply`].
#[derive(Clone, Default)]
pub struct TasCache {
    nodes: NodeStore,
    reservations: ReservationStore,
    fit_counts: FitCountCache,
    claims: ClaimAffinities,
}

impl TasCache {
    /// Makes the changes, and then reserves a node for each gang pod that has yet to come.
    pub fn apply(&mut self, update: TasUpdate) -> ReservationChanges {
        let mut reserver = Reserver::new(&mut self.nodes, &mut self.reservations);
        let mut labels_changed = false;
        for change in update.changes {
            match change {
                Change::Node { name, snapshot } => labels_changed |= reserver.set_node(name, snapshot),
                Change::Claim { key, affinity: Some(affinity) } => _ = self.claims.insert(key, affinity),
                Change::Claim { key, affinity: None } => _ = self.claims.remove(&key),
                Change::Gang { key, gang, assignment } => reserver.set_gang(&key, gang, assignment),
            }
        }
        let (nodes, gangs) = reserver.finish();
        self.fit_counts.invalidate(&nodes, labels_changed);
        let nodes = nodes.iter().filter_map(|node| Some(self.nodes.get(*node)?.snapshot.facts.name.clone())).collect();
        ReservationChanges { nodes, gangs }
    }

    pub fn snapshot(&self) -> TasSnapshot<'_> {
        TasSnapshot::new(&self.nodes, &self.reservations, &self.fit_counts, &self.claims)
    }

    /// Whether the pod sets would fit if nothing else ran.
    pub fn fits_when_empty(&self, requests: &[TasRequest]) -> bool {
        self.snapshot().emptied().find_assignment(requests).is_some()
    }

    /// `None` if the pod sets fit. If they would not even on empty nodes, the figures are those of empty nodes.
    pub fn shortfall(&self, requests: &[TasRequest]) -> Option<Shortfall> {
        let now = shortfall::explain(&self.snapshot(), requests)?;
        Some(shortfall::explain(&self.snapshot().emptied(), requests).unwrap_or(now))
    }

    /// The whole new assignment of each pod set that has unreserved pods, or nothing if one of those does not fit.
    pub fn repair(&self, gang: &NamespacedName, requests: &[TasRequest]) -> Option<TasAssignment> {
        self.repair_misplaced(gang, requests, &[])
    }

    /// As [`Self::repair`], and these pods count as unreserved too.
    pub fn repair_misplaced(
        &self,
        gang: &NamespacedName,
        requests: &[TasRequest],
        misplaced: &[Misplaced],
    ) -> Option<TasAssignment> {
        let mut moving = BTreeMap::<_, u32>::new();
        for Misplaced { set, path, pods, .. } in misplaced {
            *moving.entry((set, path)).or_default() += pods;
        }
        let (mut snapshot, mut domains) = (self.snapshot(), self.domain_statuses(gang).collect::<Vec<_>>());
        for (id, domain) in self.reservations.pod_sets(gang).flat_map(|(_, ids)| ids).zip(&mut domains) {
            let pods = moving.get(&(domain.set, domain.path)).map_or(0, |pods| domain.reserved.min(*pods));
            (domain.reserved, domain.unreserved) = (domain.reserved - pods, domain.unreserved + pods);
            snapshot.release(id, pods);
        }
        snapshot.recompute_released();
        repair::repair(snapshot, &domains, requests)
    }

    /// A new assignment for the whole gang, which may use the capacity that is reserved for it now.
    pub fn reassign(&self, gang: &NamespacedName, requests: &[TasRequest]) -> Option<TasAssignment> {
        let mut snapshot = self.snapshot();
        snapshot.set_removed_gangs([gang.clone()].into());
        snapshot.find_assignment(requests)
    }

    pub fn node_snapshot(&self, node: &str) -> Option<&Arc<NodeSnapshot>> {
        self.nodes.find(node).map(|(_, node)| &node.snapshot)
    }

    pub fn node_snapshots(&self) -> impl Iterator<Item = &NodeSnapshot> {
        self.nodes.snapshots().map(|(_, node)| node)
    }

    pub fn has_gangs(&self) -> bool {
        !self.reservations.is_empty()
    }

    /// In the order in which pod sets were placed, and ranks fill domains.
    pub fn domain_statuses(&self, gang: &NamespacedName) -> impl Iterator<Item = DomainStatus<'_>> + use<'_> {
        self.reservations.of_gang(gang).map(|reservation| DomainStatus {
            set: &reservation.set,
            path: &reservation.path,
            count: reservation.count,
            bound: reservation.bound.total,
            reserved: reservation.reserved.total,
            unreserved: reservation.unreserved(),
        })
    }

    /// The hosts that lack room for one of the gang's pods because they are gone, not ready, cordoned or tainted.
    pub fn failed_hosts(&self, gang: &NamespacedName) -> BTreeSet<&Name> {
        let has_failed = |lost: &&DomainReservation| {
            let mut exclusions =
                self.nodes.in_domain(&lost.path).map(|(_, node)| node.snapshot.excludes(&lost.requirements, false));
            exclusions.all(|exclusion| {
                exclusion
                    .is_some_and(|exclusion| !matches!(exclusion, Exclusion::Selector | Exclusion::Maintenance(..)))
            })
        };
        let failed = self.reservations.of_gang(gang).filter(|domain| domain.unreserved() > 0).filter(has_failed);
        let last_levels = failed.filter_map(|domain| domain.path.0.last());
        last_levels.filter(|(level, _)| level == HOSTNAME_LABEL).map(|(_, host)| host).collect()
    }

    /// Whether the node lies in one of the domains of this gang's pod set.
    pub fn is_in_assigned_domain(&self, node: &str, pod_set: (&NamespacedName, &Name)) -> bool {
        let Some(node) = self.node_snapshot(node) else { return false };
        self.reservations.covering(node).into_iter().any(|id| self.reservations[id].is_for(pod_set))
    }

    /// Whether it is a terminating pod of a gang, whose capacity goes to the pod that replaces it.
    pub(crate) fn has_successor(&self, pod: &PodInfo) -> bool {
        self.reservations.has_successor(pod)
    }

    pub fn has_reserved_pods(&self, node: &str) -> bool {
        self.nodes.find(node).is_some_and(|(_, node)| !node.reserved.is_empty())
    }

    /// Whether the pods that are reserved on the node still fit, there or elsewhere in their domain, once this pod has
    /// come. A pod of the pod set `own` uses one of that set's reservations, and respects all others. Any other pod
    /// need not respect reservations of a lower priority. `claims` are the pod's allocated ones.
    pub fn keeps_reservations(
        &self,
        node: &str,
        requirements: &PodRequirements,
        claims: &[Arc<ClaimInfo>],
        priority: i32,
        own: Option<(&NamespacedName, &Name)>,
    ) -> bool {
        let Some(snapshot) = self.node_snapshot(node) else { return true };
        let mut capacity = snapshot.capacity.clone();
        for claim in claims {
            capacity.hold_claim(claim);
        }
        capacity.add_pod_on(&snapshot.facts, requirements);
        self.reservations_survive(node, capacity, priority, own)
    }

    /// As [`Self::keeps_reservations`], given the node's capacity with the pod on it.
    pub(crate) fn reservations_survive(
        &self,
        node: &str,
        mut capacity: FreeCapacity,
        priority: i32,
        own: Option<(&NamespacedName, &Name)>,
    ) -> bool {
        let Some((here, node)) = self.nodes.find(node) else { return true };
        let mut elsewhere = BTreeMap::new();
        let mut unused = own;
        for &(id, pods) in &node.reserved {
            let reservation @ DomainReservation { requirements, path, .. } = &self.reservations[id];
            if own.is_none() && reservation.priority < priority {
                continue;
            }
            let mut left = pods - u32::from(unused.take_if(|own| reservation.is_for(*own)).is_some());
            left -= capacity.add_up_to(&node.snapshot.facts, requirements, left);
            let others = self.nodes.in_domain(path).filter(|(index, _)| *index != here);
            let mut others = others.filter(|(_, other)| other.snapshot.accepts(requirements));
            while left > 0 {
                let Some((index, other)) = others.next() else { return false };
                let capacity = elsewhere.entry(index).or_insert_with(|| other.capacity.clone());
                left -= capacity.add_up_to(&other.snapshot.facts, requirements, left);
            }
        }
        true
    }
}
