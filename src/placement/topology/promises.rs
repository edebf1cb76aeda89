//! What has been promised where, and whether another pod would break a promise.

use std::collections::BTreeMap;

use super::{Fleet, GangKey, Path, Probe, Room};
use crate::model::Name;
use crate::placement::Pod;

/// How one pod set stands in one of its domains.
pub struct Place<'a> {
    pub set: &'a Name,
    pub path: &'a Path,
    pub count: u32,
    pub bound: u32,
    /// Pods that have yet to come, with room and without.
    pub seated: u32,
    pub stranded: u32,
}

impl Fleet {
    /// In the order in which pod sets were placed, and ranks fill domains.
    pub fn places(&self, gang: &GangKey) -> impl Iterator<Item = Place<'_>> + use<'_> {
        self.pledges_of(gang).map(|(_, pledge)| Place {
            set: &pledge.set,
            path: &pledge.path,
            count: pledge.count,
            bound: pledge.bound.total,
            seated: pledge.seats.total,
            stranded: pledge.stranded(),
        })
    }

    /// Whether the node lies in one of the pod set's domains.
    pub fn is_home(&self, node: &str, (gang, set): (&GangKey, &Name)) -> bool {
        let covering = self.site(node).map(|site| self.covering(&site.facts.labels)).unwrap_or_default();
        covering.iter().map(|id| &self.pledges[id]).any(|pledge| pledge.gang == *gang && pledge.set == *set)
    }

    /// Whether it is a gang's pod on its way out, whose room goes to the pod that replaces it.
    pub(in crate::placement) fn has_successor(&self, pod: &Pod) -> bool {
        let promise = pod.gang().filter(|_| pod.deleting).and_then(|gang| self.gangs.get(&gang));
        promise.is_some_and(|promise| promise.gang.0.iter().any(|set| Some(&set.name) == pod.pod_set.as_ref()))
    }

    /// Whether any promised pod has its seat on the node.
    pub fn has_seats(&self, node: &str) -> bool {
        self.lot_id(node).and_then(|id| self.lot(id)).is_some_and(|lot| !lot.seats.is_empty())
    }

    /// Whether the promised pods that have a seat on the node still find one, there or elsewhere in their domain, once
    /// the pod has come. A gang's own pod uses one of its seats, and respects those of all others. Any other pod
    /// need not respect those of a lower priority.
    pub fn keeps_promises(&self, node: &str, probe: &Probe, priority: i32, own: Option<(&GangKey, &Name)>) -> bool {
        let Some(mut room) = self.site(node).map(|site| site.room.clone()) else { return true };
        room.put(probe);
        self.seats_survive(node, room, priority, own)
    }

    /// As [`Self::keeps_promises`], given the node's room with the pod in it.
    pub(in crate::placement) fn seats_survive(
        &self,
        node: &str,
        mut room: Room,
        priority: i32,
        own: Option<(&GangKey, &Name)>,
    ) -> bool {
        let Some((here, lot)) = self.lot_id(node).and_then(|id| Some((id, self.lot(id)?))) else { return true };
        let (mut elsewhere, mut unredeemed) = (BTreeMap::new(), own);
        let mut respected = lot.seats.iter().filter(|(id, _)| own.is_some() || self.pledges[id].priority >= priority);
        respected.all(|(id, pods)| {
            let pledge = &self.pledges[id];
            let redeemed = unredeemed.take_if(|own| *own == (&pledge.gang, &pledge.set)).is_some();
            let mut left = pods - u32::from(redeemed);
            left -= room.take(&lot.site.facts, &pledge.probe, left);
            let mut others = self
                .lots_in(&pledge.path)
                .filter(|(id, it)| *id != here && it.site.bars(&pledge.probe, false).is_none());
            while left > 0
                && let Some((id, other)) = others.next()
            {
                let room = elsewhere.entry(id).or_insert_with(|| other.room.clone());
                left -= room.take(&other.site.facts, &pledge.probe, left);
            }
            left == 0
        })
    }
}
