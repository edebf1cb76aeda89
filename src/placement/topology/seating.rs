//! Gives each promised pod that has yet to come a seat on a node of its domain, so that its room counts as taken.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::fleet::{LotId, PledgeId};
use super::{Fleet, GangKey, Path, Probe, Room};
use crate::api::pod::is_extended_resource;
use crate::model::resources::{CPU, MEMORY};
use crate::model::{Amount, Name};

/// What a [`Fleet::settle`] has changed.
#[derive(Default)]
pub struct Settled {
    pub nodes: Vec<Name>,
    /// Gangs that may have lost room, or got it back.
    pub gangs: BTreeSet<GangKey>,
}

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
    pub fn settle(&mut self) -> Settled {
        self.note_spent_sets();
        for id in self.unsettled.clone() {
            while let Some(pledge) = self.pledges.get(&id).filter(|it| it.seats.total > it.outstanding())
                && let Some((&lot, _)) = pledge.seats.by_lot.last_key_value()
            {
                self.vacate(lot);
            }
        }
        // On each node, pods are counted in the order in which they were planned.
        self.hints.sort_by_key(|(pledge, ..)| *pledge);
        for (pledge, lot, pods) in std::mem::take(&mut self.hints) {
            self.seat(pledge, lot, pods);
        }
        let unsettled = std::mem::take(&mut self.unsettled);
        let mut stranded: Vec<_> = unsettled.iter().copied().filter(|id| self.pledges[id].stranded() > 0).collect();
        stranded.sort_by_cached_key(|id| self.urgency(*id));
        for id in stranded {
            for lot in self.lots_in(&self.pledges[&id].path).map(|(lot, _)| lot).collect::<Vec<_>>() {
                self.seat(id, lot, u32::MAX);
            }
        }
        let reseated = std::mem::take(&mut self.reseated);
        self.census.get_mut().note_changes(reseated.iter().copied());
        Settled {
            nodes: reseated.iter().filter_map(|lot| Some(self.lot(*lot)?.site.facts.name.clone())).collect(),
            gangs: unsettled.iter().map(|id| self.pledges[id].gang.clone()).collect(),
        }
    }

    /// Pledges with only one node to choose from go first, and then the largest pods.
    fn urgency(&self, id: PledgeId) -> Option<Reverse<[Amount; 3]>> {
        let (pledge, mut devices) = (&self.pledges[&id], Amount::ZERO);
        let total = &pledge.probe.facts.shape.total;
        total.iter().filter(|(name, _)| is_extended_resource(name)).for_each(|(_, amount)| devices += amount);
        self.lots_in(&pledge.path).nth(1).map(|_| Reverse([devices, total.get(CPU), total.get(MEMORY)]))
    }

    /// Once some pods of a set are done for good, their places are free as soon as the rest are bound.
    fn note_spent_sets(&mut self) {
        let keys: BTreeSet<_> = self.unsettled.iter().map(|id| &self.pledges[id].gang).collect();
        let mut verdicts = Vec::new();
        for promise in keys.into_iter().filter_map(|key| self.gangs.get(key)) {
            for (set, ids) in promise.gang.0.iter().zip(&promise.pledges).filter(|(set, _)| set.wanted < set.count()) {
                let bound: u32 = self.pledges.range(ids.clone()).map(|(_, pledge)| pledge.bound.total).sum();
                verdicts.push((ids.clone(), bound >= set.wanted));
            }
        }
        for (ids, spent) in verdicts {
            for (id, pledge) in self.pledges.range_mut(ids).filter(|(_, pledge)| pledge.spent != spent) {
                pledge.spent = spent;
                self.unsettled.insert(*id);
            }
        }
    }

    /// Takes all seats off the node. Their pledges get first refusal in the next `settle`.
    pub(super) fn vacate(&mut self, id: LotId) {
        let Some(lot) = self.lots[id].as_mut() else { return };
        for (pledge, pods) in std::mem::take(&mut lot.seats) {
            self.pledges.entry(pledge).and_modify(|pledge| pledge.seats.clear(id));
            self.hints.push((pledge, id, pods));
        }
        lot.room = lot.site.room.clone();
        let site = lot.site.clone();
        let covering = self.covering(&site.facts.labels);
        self.unsettled.extend(covering);
        self.reseated.insert(id);
    }

    fn seat(&mut self, id: PledgeId, lot_id: LotId, most: u32) {
        let (Some(pledge), Some(lot)) = (self.pledges.get_mut(&id), self.lots[lot_id].as_mut()) else { return };
        let (wanted, node) = (pledge.stranded().min(most), &lot.site.facts);
        if wanted == 0 || !pledge.path.covers(&node.labels) || lot.site.bars(&pledge.probe, false).is_some() {
            return;
        }
        let pods = lot.room.take(node, &pledge.probe, wanted);
        if pods > 0 {
            pledge.seats.add(lot_id, pods);
            lot.seats.push((id, pods));
            self.reseated.insert(lot_id);
        }
    }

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
