//! What has been promised where, and whether another pod would break a promise.

use std::collections::BTreeMap;

use super::{DomainPath, FreeCapacity, PodRequirements, TasCache};
use crate::model::pod_info::PodInfo;
use crate::model::{Name, NamespacedName};

/// How one pod set stands in one of its domains.
pub struct DomainStatus<'a> {
    pub set: &'a Name,
    pub path: &'a DomainPath,
    pub count: u32,
    pub bound: u32,
    /// Pods that have yet to come, with room and without.
    pub reserved: u32,
    pub unreserved: u32,
}

impl TasCache {
    /// In the order in which pod sets were placed, and ranks fill domains.
    pub fn domain_statuses(&self, gang: &NamespacedName) -> impl Iterator<Item = DomainStatus<'_>> + use<'_> {
        self.reservations_of(gang).map(|(_, reservation)| DomainStatus {
            set: &reservation.set,
            path: &reservation.path,
            count: reservation.count,
            bound: reservation.bound.total,
            reserved: reservation.reserved.total,
            unreserved: reservation.unreserved(),
        })
    }

    /// Whether the node lies in one of the pod set's domains.
    pub fn is_in_assigned_domain(&self, node: &str, (gang, set): (&NamespacedName, &Name)) -> bool {
        let covering =
            self.node_snapshot(node).map(|snapshot| self.covering(&snapshot.facts.labels)).unwrap_or_default();
        covering
            .iter()
            .map(|id| &self.reservations[id])
            .any(|reservation| reservation.gang == *gang && reservation.set == *set)
    }

    /// Whether it is a gang's pod on its way out, whose room goes to the pod that replaces it.
    pub(crate) fn has_successor(&self, pod: &PodInfo) -> bool {
        let promise = pod.gang().filter(|_| pod.deleting).and_then(|gang| self.gangs.get(&gang));
        promise.is_some_and(|promise| promise.gang.0.iter().any(|set| Some(&set.name) == pod.pod_set.as_ref()))
    }

    /// Whether any promised pod has its seat on the node.
    pub fn has_reserved_pods(&self, node: &str) -> bool {
        self.node_index(node).and_then(|id| self.node(id)).is_some_and(|lot| !lot.reserved.is_empty())
    }

    /// Whether the promised pods that have a seat on the node still find one, there or elsewhere in their domain, once
    /// the pod has come. A gang's own pod uses one of its seats, and respects those of all others. Any other pod
    /// need not respect those of a lower priority.
    pub fn keeps_reservations(
        &self,
        node: &str,
        requirements: &PodRequirements,
        priority: i32,
        own: Option<(&NamespacedName, &Name)>,
    ) -> bool {
        let Some(mut capacity) = self.node_snapshot(node).map(|snapshot| snapshot.capacity.clone()) else {
            return true;
        };
        capacity.add_pod(requirements);
        self.reservations_survive(node, capacity, priority, own)
    }

    /// As [`Self::keeps_reservations`], given the node's room with the pod in it.
    pub(crate) fn reservations_survive(
        &self,
        node: &str,
        mut capacity: FreeCapacity,
        priority: i32,
        own: Option<(&NamespacedName, &Name)>,
    ) -> bool {
        let Some((here, lot)) = self.node_index(node).and_then(|id| Some((id, self.node(id)?))) else { return true };
        let (mut elsewhere, mut unredeemed) = (BTreeMap::new(), own);
        let mut respected =
            lot.reserved.iter().filter(|(id, _)| own.is_some() || self.reservations[id].priority >= priority);
        respected.all(|(id, pods)| {
            let reservation = &self.reservations[id];
            let redeemed = unredeemed.take_if(|own| *own == (&reservation.gang, &reservation.set)).is_some();
            let mut left = pods - u32::from(redeemed);
            left -= capacity.add_up_to(&lot.snapshot.facts, &reservation.requirements, left);
            let mut others = self
                .nodes_in(&reservation.path)
                .filter(|(id, it)| *id != here && it.snapshot.excludes(&reservation.requirements, false).is_none());
            while left > 0
                && let Some((id, other)) = others.next()
            {
                let capacity = elsewhere.entry(id).or_insert_with(|| other.capacity.clone());
                left -= capacity.add_up_to(&other.snapshot.facts, &reservation.requirements, left);
            }
            left == 0
        })
    }
}
