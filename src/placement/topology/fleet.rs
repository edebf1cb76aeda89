//! The nodes, and the room on them that is promised to gangs.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::census::Census;
use super::{Gang, GangKey, Path, Plan, Probe, Room, Site};
use crate::model::Name;
use crate::model::selector::Labels;

pub(super) type LotId = usize;
/// Rises with the order in which room was promised.
pub(super) type PledgeId = u64;

/// Call [`Self::settle`] after changes, before asking anything.
#[derive(Default)]
pub struct Fleet {
    pub(super) lots: Vec<Option<Lot>>,
    lot_ids: HashMap<Name, LotId>,
    free_ids: Vec<LotId>,
    /// Those with pods on their way out.
    pub(super) emptying: BTreeSet<LotId>,
    pub(super) gangs: BTreeMap<GangKey, Promise>,
    pub(super) pledges: BTreeMap<PledgeId, Pledge>,
    next_pledge: PledgeId,
    /// By the key and value of the last label in a pledge's path.
    index: BTreeMap<Name, HashMap<Name, Label>>,
    pub(super) census: RefCell<Census>,

    // What the next `settle` has to look at.
    pub(super) unsettled: BTreeSet<PledgeId>,
    /// Seats to try first: those that were held before, or planned.
    pub(super) hints: Vec<(PledgeId, LotId, u32)>,
    pub(super) reseated: BTreeSet<LotId>,
}

#[derive(Default)]
struct Label {
    lots: BTreeSet<LotId>,
    pledges: BTreeSet<PledgeId>,
}

pub(super) struct Lot {
    pub site: Arc<Site>,
    /// Promised pods that are not on any node yet, and are counted here.
    pub seats: Vec<(PledgeId, u32)>,
    /// The site's, with the seats taken.
    pub room: Room,
}

pub(super) struct Promise {
    pub gang: Gang,
    /// For each pod set, one for each of its domains.
    pub pledges: Vec<Range<PledgeId>>,
}

/// One pod set's pods in one domain.
pub(super) struct Pledge {
    pub gang: GangKey,
    pub set: Name,
    pub probe: Arc<Probe>,
    pub priority: i32,
    pub path: Path,
    pub count: u32,
    /// Its pods that are on a node.
    pub bound: Spots,
    pub seats: Spots,
    /// Places that nobody will come for, as that many of its pod set's pods are done.
    pub excused: u32,
}

/// Pods by node.
#[derive(Default)]
pub(super) struct Spots {
    pub by_lot: BTreeMap<LotId, u32>,
    pub total: u32,
}

impl Spots {
    pub fn add(&mut self, lot: LotId, pods: u32) {
        if pods > 0 {
            *self.by_lot.entry(lot).or_default() += pods;
            self.total += pods;
        }
    }

    pub fn clear(&mut self, lot: LotId) {
        self.total -= self.by_lot.remove(&lot).unwrap_or(0);
    }
}

impl Pledge {
    /// The pods that have yet to come.
    pub fn outstanding(&self) -> u32 {
        self.count.saturating_sub(self.bound.total).saturating_sub(self.excused)
    }

    /// Those of them that have no room.
    pub fn stranded(&self) -> u32 {
        self.outstanding().saturating_sub(self.seats.total)
    }

    /// A pod that is being deleted keeps its place for its successor, unless the node cannot take that one.
    fn count_bound(&mut self, lot: LotId, site: &Site) {
        let members = site.members_of(&self.gang).filter(|pod| pod.pod_set.as_ref() == Some(&self.set));
        let pods = members.filter(|pod| !pod.deleting || site.bars(&self.probe, false).is_none()).count();
        self.bound.add(lot, pods as u32);
    }
}

impl Fleet {
    pub(super) fn lot(&self, id: LotId) -> Option<&Lot> {
        self.lots.get(id)?.as_ref()
    }

    pub(super) fn lot_id(&self, node: &str) -> Option<LotId> {
        self.lot_ids.get(node).copied()
    }

    pub fn site(&self, node: &str) -> Option<&Arc<Site>> {
        Some(&self.lot(self.lot_id(node)?)?.site)
    }

    pub(super) fn sites(&self) -> impl Iterator<Item = (LotId, &Site)> {
        self.lots.iter().enumerate().filter_map(|(id, lot)| Some((id, &*lot.as_ref()?.site)))
    }

    pub fn has_gangs(&self) -> bool {
        !self.gangs.is_empty()
    }

    /// `None` for a node that is gone.
    pub fn set_site(&mut self, node: &Name, site: Option<Arc<Site>>) {
        let known = self.lot_id(node);
        let old = known.and_then(|id| self.remove_lot(id));
        if old.as_ref().map(|old| &old.facts.labels) != site.as_ref().map(|new| &new.facts.labels) {
            self.census.get_mut().forget_layouts();
        }
        let Some(site) = site else {
            self.hints.retain(|(_, lot, _)| Some(*lot) != known);
            return self.free_ids.extend(self.lot_ids.remove(node));
        };
        let id = known.or_else(|| self.free_ids.pop()).unwrap_or(self.lots.len());
        self.lots.resize_with(self.lots.len().max(id + 1), || None);
        self.lot_ids.insert(node.clone(), id);
        for (key, values) in &mut self.index {
            list(values, site.facts.labels.get(key), id);
        }
        for pledge in self.covering(&site.facts.labels) {
            self.pledges.entry(pledge).and_modify(|pledge| pledge.count_bound(id, &site));
            self.unsettled.insert(pledge);
        }
        self.reseated.insert(id);
        self.emptying.extend(site.after_endings.as_ref().map(|_| id));
        self.lots[id] = Some(Lot { room: site.room.clone(), seats: Vec::new(), site });
    }

    fn remove_lot(&mut self, id: LotId) -> Option<Arc<Site>> {
        self.vacate(id);
        self.emptying.remove(&id);
        let site = self.lots[id].take()?.site;
        for pledge in self.covering(&site.facts.labels) {
            self.pledges.entry(pledge).and_modify(|pledge| pledge.bound.clear(id));
        }
        for (key, values) in &mut self.index {
            edit_label(values, site.facts.labels.get(key).unwrap_or_default(), |label| label.lots.remove(&id));
        }
        Some(site)
    }

    /// The pledges whose domain has a node with these labels.
    pub(super) fn covering(&self, labels: &Labels) -> Vec<PledgeId> {
        let near =
            self.index.iter().filter_map(|(key, values)| values.get(labels.get(key)?)).flat_map(|it| &it.pledges);
        near.copied().filter(|id| self.pledges[id].path.covers(labels)).collect()
    }

    /// The nodes of a pledge's domain.
    pub(super) fn lots_in<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (LotId, &'a Lot)> {
        let near =
            path.0.last().and_then(|(key, value)| self.index.get(key)?.get(value)).into_iter().flat_map(|it| &it.lots);
        near.filter_map(|id| Some((*id, self.lot(*id).filter(|lot| path.covers(&lot.site.facts.labels))?)))
    }

    /// Replaces what the gang had been promised. The plan that it came from, if any, tells where there is room.
    pub fn promise(&mut self, key: &GangKey, gang: Option<Gang>, plan: Option<&Plan>) {
        if self.gangs.get(key).map(|promise| &promise.gang) == gang.as_ref() {
            return;
        }
        let mut seats = self.withdraw(key);
        let planned = plan.iter().flat_map(|plan| &plan.sets);
        seats.extend(planned.flat_map(|set| set.lots.iter().map(|(lot, pods)| (set.name.clone(), *lot, *pods))));
        let Some(gang) = gang else { return };
        let mut pledges = Vec::new();
        for set in &gang.0 {
            let first = self.next_pledge;
            for (path, count) in &set.domains {
                let (bound, seats, probe) = (Spots::default(), Spots::default(), set.probe.clone());
                let (gang, path, count, priority) = (key.clone(), path.clone(), *count, set.priority);
                self.add_pledge(Pledge {
                    gang,
                    set: set.name.clone(),
                    probe,
                    priority,
                    path,
                    count,
                    bound,
                    seats,
                    excused: 0,
                });
            }
            pledges.push(first..self.next_pledge);
        }
        for (set, lot, pods) in seats {
            let covering = self.lot(lot).map(|lot| self.covering(&lot.site.facts.labels)).unwrap_or_default();
            let own = covering.into_iter().find(|id| self.pledges[id].gang == *key && self.pledges[id].set == set);
            self.hints.extend(own.map(|pledge| (pledge, lot, pods)));
        }
        self.gangs.insert(key.clone(), Promise { gang, pledges });
    }

    fn add_pledge(&mut self, mut pledge: Pledge) {
        let id = self.next_pledge;
        self.next_pledge += 1;
        if let Some((key, value)) = pledge.path.0.last() {
            if !self.index.contains_key(key) {
                let mut values = HashMap::<Name, Label>::default();
                self.sites().for_each(|(lot, site)| list(&mut values, site.facts.labels.get(key), lot));
                self.index.insert(key.clone(), values);
            }
            self.index.entry(key.clone()).or_default().entry(value.clone()).or_default().pledges.insert(id);
        }
        for (lot, Lot { site, .. }) in self.lots_in(&pledge.path.clone()) {
            pledge.count_bound(lot, site);
        }
        self.pledges.insert(id, pledge);
        self.unsettled.insert(id);
    }

    /// Returns the seats that it had, by pod set.
    fn withdraw(&mut self, key: &GangKey) -> Vec<(Name, LotId, u32)> {
        let (mut seats, promise) = (Vec::new(), self.gangs.remove(key));
        let ids: Vec<PledgeId> = promise.into_iter().flat_map(|promise| promise.pledges).flatten().collect();
        for pledge in ids.iter().map(|id| &self.pledges[id]) {
            seats.extend(pledge.seats.by_lot.iter().map(|(lot, pods)| (pledge.set.clone(), *lot, *pods)));
        }
        seats.iter().for_each(|(_, lot, _)| self.vacate(*lot));
        for id in ids {
            self.unsettled.remove(&id);
            if let Some((key, value)) = self.pledges.remove(&id).and_then(|mut pledge| pledge.path.0.pop()) {
                edit_label(self.index.entry(key).or_default(), &value, |label| label.pledges.remove(&id));
            }
        }
        seats
    }

    /// A gang's pledges, each with the position of its pod set in the gang.
    pub(super) fn pledges_of(&self, key: &GangKey) -> impl Iterator<Item = (usize, &Pledge)> + use<'_> {
        let sets = self.gangs.get(key).into_iter().flat_map(|promise| promise.pledges.iter().enumerate());
        sets.flat_map(|(set, ids)| self.pledges.range(ids.clone()).map(move |(_, pledge)| (set, pledge)))
    }
}

fn list(values: &mut HashMap<Name, Label>, value: Option<&str>, lot: LotId) {
    if let Some(value) = value {
        values.entry(value.into()).or_default().lots.insert(lot);
    }
}

fn edit_label(values: &mut HashMap<Name, Label>, value: &str, edit: impl FnOnce(&mut Label) -> bool) {
    let Some(label) = values.get_mut(value) else { return };
    if edit(label) && label.lots.is_empty() && label.pledges.is_empty() {
        values.remove(value);
    }
}
