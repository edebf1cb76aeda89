//! Gives each promised pod that has yet to come a seat on a node of its domain, so that its room counts as taken.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::fleet::{LotId, PledgeId};
use super::room::Memo;
use super::{Fleet, GangKey, Probe};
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

/// How pods are divided over nodes none of which holds them all.
#[derive(Clone, Copy, PartialEq)]
enum Fit {
    Tightest,
    Gaps,
}

impl Fleet {
    pub fn settle(&mut self) -> Settled {
        self.retake_seats();
        // Those with only one node to choose from go first.
        let (roomy, narrow): (Vec<_>, Vec<_>) = self.stranded_pledges().partition(|id| self.has_choice(*id));
        narrow.into_iter().chain(roomy).for_each(|id| _ = self.find_seats(id, u32::MAX, Fit::Tightest));
        let gangs: BTreeSet<_> = self.unsettled.iter().map(|id| self.pledges[id].gang.clone()).collect();
        for gang in &gangs {
            self.rearrange(gang);
            self.excuse_finished(gang);
        }
        self.retake_seats();
        self.unsettled.clear();
        let reseated = std::mem::take(&mut self.reseated);
        self.census.get_mut().note_changes(reseated.iter().copied());
        let nodes = reseated.iter().filter_map(|lot| Some(self.lot(*lot)?.site.facts.name.clone())).collect();
        Settled { nodes, gangs }
    }

    fn stranded_pledges(&self) -> impl Iterator<Item = PledgeId> {
        self.unsettled.iter().copied().filter(|id| self.pledges[id].stranded() > 0)
    }

    fn has_choice(&self, id: PledgeId) -> bool {
        self.lots_in(&self.pledges[&id].path).nth(1).is_some()
    }

    /// Gives up the seats that are no longer needed, and takes those that were held or planned where they still fit.
    fn retake_seats(&mut self) {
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
    }

    /// As a plan would, so that a fleet that has only the assignment finds the room that the plan was made on.
    fn find_seats(&mut self, id: PledgeId, most: u32, fit: Fit) -> u32 {
        let (pledge, mut memo) = (&self.pledges[&id], Memo::default());
        let wanted = pledge.stranded().min(most);
        let open = self
            .lots_in(&pledge.path)
            .take_while(|_| wanted > 0)
            .filter(|(_, lot)| lot.site.bars(&pledge.probe, false).is_none());
        let holds =
            open.filter_map(|(id, lot)| Some((lot.room.holds(&lot.site.facts, &pledge.probe, &mut memo).ok()?, id)));
        let (mut holds, mut left): (Vec<_>, _) = (holds.collect(), wanted);
        holds.sort_unstable();
        let fills_gaps = fit == Fit::Gaps && holds.last().is_some_and(|(most, _)| *most < wanted);
        while left > 0 && !holds.is_empty() {
            let next =
                if fills_gaps { 0 } else { holds.partition_point(|(pods, _)| *pods < left).min(holds.len() - 1) };
            left -= self.seat(id, holds.remove(next).1, left);
        }
        wanted - left
    }

    /// Pod sets that share a domain of several nodes can be in each other's way. Other orders may fit them all.
    fn rearrange(&mut self, gang: &GangKey) {
        let Some(promise) = self.gangs.get(gang).filter(|promise| promise.pledges.len() > 1) else { return };
        let in_order: Vec<_> = promise.pledges.iter().cloned().flatten().filter(|id| self.has_choice(*id)).collect();
        let mut largest_first = in_order.clone();
        largest_first.sort_by_cached_key(|id| Reverse(size(&self.pledges[id].probe)));
        for (order, fit) in [(&in_order, Fit::Gaps), (&largest_first, Fit::Tightest), (&in_order, Fit::Tightest)] {
            if order.iter().all(|id| self.pledges[id].stranded() == 0) {
                return;
            }
            let lots: BTreeSet<_> = order.iter().flat_map(|id| self.pledges[id].seats.by_lot.keys()).copied().collect();
            lots.into_iter().for_each(|lot| self.vacate(lot));
            self.hints.retain(|(id, ..)| in_order.binary_search(id).is_err());
            self.retake_seats();
            order.iter().for_each(|id| _ = self.find_seats(*id, u32::MAX, fit));
        }
    }

    /// Once some of a set's pods are done for good, it keeps only as many places as the rest need, and those with room.
    fn excuse_finished(&mut self, gang: &GangKey) {
        let sets = self.gangs.get(gang).into_iter().flat_map(|promise| promise.gang.0.iter().zip(&promise.pledges));
        let reduced: Vec<_> =
            sets.filter(|(set, _)| set.wanted < set.count()).map(|(set, ids)| (set.wanted, ids.clone())).collect();
        for (wanted, ids) in reduced {
            let pledges = || self.pledges.range(ids.clone()).map(|(_, pledge)| pledge);
            let needed = wanted.saturating_sub(pledges().map(|pledge| pledge.bound.total).sum());
            let mut lacking = needed.saturating_sub(pledges().map(|pledge| pledge.seats.total).sum());
            for id in ids.clone() {
                self.pledges.entry(id).and_modify(|pledge| pledge.excused = 0);
                lacking -= self.find_seats(id, lacking, Fit::Tightest);
            }
            let mut seats = needed - lacking;
            for (id, pledge) in self.pledges.range_mut(ids) {
                let (seated, stranded) = (pledge.seats.total.min(seats), pledge.stranded().min(lacking));
                (seats, lacking) = (seats - seated, lacking - stranded);
                pledge.excused = pledge.outstanding().saturating_sub(seated + stranded);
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

    /// Returns how many found room.
    fn seat(&mut self, id: PledgeId, lot_id: LotId, most: u32) -> u32 {
        let (Some(pledge), Some(lot)) = (self.pledges.get_mut(&id), self.lots[lot_id].as_mut()) else { return 0 };
        let (wanted, node) = (pledge.stranded().min(most), &lot.site.facts);
        if wanted == 0 || !pledge.path.covers(&node.labels) || lot.site.bars(&pledge.probe, false).is_some() {
            return 0;
        }
        let pods = lot.room.take(node, &pledge.probe, wanted);
        if pods > 0 {
            pledge.seats.add(lot_id, pods);
            lot.seats.push((id, pods));
            self.reseated.insert(lot_id);
        }
        pods
    }
}

/// Devices count for more than CPUs, and those for more than memory.
fn size(probe: &Probe) -> [Amount; 3] {
    let total = &probe.facts.shape.total;
    let devices = total.iter().filter(|(name, _)| is_extended_resource(name)).map(|(_, amount)| amount).sum();
    [devices, total.get(CPU), total.get(MEMORY)]
}
