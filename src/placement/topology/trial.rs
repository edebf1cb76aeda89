//! Tries gangs on a fleet without changing it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::census::State;
use super::fleet::LotId;
use super::layout::{EVERYWHERE, Layout, Scope};
use super::pack::{Peers, Shares, Table};
use super::room::Memo;
use super::wish::{Shape, units};
use super::{Fleet, GangKey, Path, Probe, Room, Terrain, Wish};
use crate::model::Name;

/// One pod set that is to be placed.
#[derive(Clone, Debug)]
pub struct Need {
    pub name: Name,
    pub namespace: Name,
    pub count: u32,
    pub probe: Arc<Probe>,
    pub wish: Arc<Wish>,
    pub terrain: Arc<Terrain>,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub(super) sets: Vec<SetPlan>,
}

#[derive(Clone, Debug)]
pub(super) struct SetPlan {
    pub name: Name,
    pub probe: Arc<Probe>,
    pub lots: Vec<(LotId, u32)>,
    pub domains: Vec<(Path, u32)>,
    pub spread_group: Option<GangKey>,
}

impl Need {
    pub(super) fn spread_group(&self) -> Option<GangKey> {
        Some(GangKey { namespace: self.namespace.clone(), name: self.wish.spread_group.clone()? })
    }
}

impl Plan {
    /// Empty for a pod set that it does not have.
    pub fn domains(&self, set: &str) -> &[(Path, u32)] {
        self.sets.iter().find(|plan| plan.name == set).map_or(&[], |plan| &plan.domains)
    }
}

#[derive(Clone)]
pub struct Trial<'a> {
    pub(super) fleet: &'a Fleet,
    pub(super) state: State,
    /// Whether pods that are on their way out count as gone.
    after_endings: bool,
    absent: BTreeSet<GangKey>,
    booked: BTreeMap<LotId, Vec<(Arc<Probe>, u32)>>,
    /// What has been booked for each spread group.
    spread: Vec<(GangKey, (LotId, u32))>,
    /// For the nodes that `absent` and `booked` make a difference to.
    pub(super) rooms: BTreeMap<LotId, Room>,
}

impl Fleet {
    pub fn trial(&self) -> Trial<'_> {
        let (absent, booked, spread, rooms) = Default::default();
        Trial { fleet: self, state: State::Present, after_endings: false, absent, booked, spread, rooms }
    }

    /// Whether they would fit if nothing else ran.
    pub fn could_hold(&self, needs: &[Need]) -> bool {
        Trial { state: State::Empty, ..self.trial() }.place(needs).is_some()
    }
}

impl Trial<'_> {
    /// From now on, these gangs and no others count as gone.
    pub fn leave_out(&mut self, gangs: BTreeSet<GangKey>) {
        let changed = gangs.symmetric_difference(&self.absent).flat_map(|gang| self.fleet.pledges_of(gang));
        let lots: BTreeSet<_> =
            changed.flat_map(|(_, it)| it.bound.by_lot.keys().chain(it.seats.by_lot.keys())).collect();
        self.absent = gangs;
        self.redo_rooms(lots.into_iter());
    }

    /// The same trial, once the pods that are on their way out have gone.
    pub fn after_endings(mut self) -> Self {
        self.after_endings = true;
        self.redo_rooms(self.fleet.emptying.iter());
        self
    }

    fn redo_rooms<'i>(&mut self, lots: impl Iterator<Item = &'i LotId>) {
        for id in lots {
            let Some(lot) = self.fleet.lot(*id) else { continue };
            let mut room =
                lot.site.after_endings.as_ref().filter(|_| self.after_endings).unwrap_or(&lot.site.room).clone();
            for pod in &lot.site.members {
                let is_absent = pod.gang().is_some_and(|gang| self.absent.contains(&gang));
                match (pod.deleting && self.after_endings, is_absent) {
                    (false, true) => room.remove(pod),
                    (true, false) if self.fleet.has_successor(pod) => room.put(&Probe::of(pod)),
                    _ => {}
                }
            }
            let seats = lot.seats.iter().map(|(pledge, pods)| (&self.fleet.pledges[pledge], *pods));
            let staying =
                seats.filter(|(pledge, _)| !self.absent.contains(&pledge.gang)).map(|(it, pods)| (&it.probe, pods));
            let booked = self.booked.get(id).into_iter().flatten().map(|(probe, pods)| (probe, *pods));
            if !staying.chain(booked).all(|(probe, pods)| room.take(&lot.site.facts, probe, pods) == pods) {
                room.close();
            }
            self.rooms.insert(*id, room);
        }
    }

    /// Its room counts as taken from now on. A node that lacks it until its victims have gone takes nothing else.
    pub fn book(&mut self, plan: &Plan) {
        plan.sets.iter().for_each(|set| self.book_set(set));
    }

    pub(super) fn book_set(&mut self, set: &SetPlan) {
        let groups = set.spread_group.iter();
        self.spread.extend(groups.flat_map(|group| set.lots.iter().map(|lot| (group.clone(), *lot))));
        for (id, pods) in &set.lots {
            let Some((lot, mut room)) = self.fleet.lot(*id).zip(self.room(*id).cloned()) else { continue };
            if room.take(&lot.site.facts, &set.probe, *pods) < *pods {
                room.close();
            }
            self.rooms.insert(*id, room);
            self.booked.entry(*id).or_default().push((set.probe.clone(), *pods));
        }
    }

    fn room(&self, id: LotId) -> Option<&Room> {
        let lot = self.fleet.lot(id)?;
        Some(
            self.rooms
                .get(&id)
                .unwrap_or_else(|| if self.state == State::Empty { lot.site.emptied() } else { &lot.room }),
        )
    }

    /// A place for every pod, or nothing.
    pub fn place(&self, needs: &[Need]) -> Option<Plan> {
        self.place_or_blame(needs).ok()
    }

    /// An error has the pod set that found no room, and the trial as that one met it.
    pub(super) fn place_or_blame<'n>(&self, needs: &'n [Need]) -> Result<Plan, (&'n Need, Option<Box<Self>>)> {
        let needs: Vec<_> = needs.iter().filter(|need| need.count > 0).collect();
        let (mut plan, mut draft) = (Plan::default(), None::<Box<Self>>);
        let mut units = units(needs.iter().map(|need| (need.wish.group.as_ref(), need.count))).into_iter().peekable();
        while let Some((leader, workers)) = units.next() {
            let (trial, need) = (draft.as_deref().unwrap_or(self), needs[workers]);
            let placed = match leader {
                Some(leader) => trial.place_group(needs[leader], need),
                None => trial.place_set(need).map(|set| vec![set]),
            };
            let Some(sets) = placed else { return Err((need, draft)) };
            if units.peek().is_some() {
                sets.iter().for_each(|set| draft.get_or_insert_with(|| Box::new(self.clone())).book_set(set));
            }
            plan.sets.extend(sets);
        }
        Ok(plan)
    }

    fn place_set(&self, need: &Need) -> Option<SetPlan> {
        let shape = need.wish.shape(&need.terrain).ok()?;
        self.place_within(EVERYWHERE, need, &shape, &self.peers(need, &shape))
    }

    pub(super) fn place_within(&self, scope: Scope, need: &Need, shape: &Shape, peers: &Peers) -> Option<SetPlan> {
        let layout = self.fleet.layout(&need.terrain);
        let shares = Table::new(&layout, shape, &self.holds(need)).pack(scope, need.count, peers)?;
        Some(SetPlan::new(need, &layout, &shares))
    }

    /// By node, in the layout's order.
    pub(super) fn holds(&self, need: &Need) -> Vec<u32> {
        self.fleet
            .count((&need.terrain, &need.probe, self.state), self.rooms.iter(), |holds| *holds.as_ref().unwrap_or(&0))
    }

    /// The leader goes to the first node of a domain where it leaves the workers enough, trying theirs first.
    fn place_group(&self, leader: &Need, workers: &Need) -> Option<Vec<SetPlan>> {
        let (shape, layout) = (workers.wish.shape(&workers.terrain).ok()?, self.fleet.layout(&workers.terrain));
        let leader = &Need { terrain: workers.terrain.clone(), ..leader.clone() };
        let (holds, holds_leader, peers, mut memo) =
            (self.holds(workers), self.holds(leader), Peers::default(), Memo::default());
        let table = Table::new(&layout, &shape, &holds);
        table.homes(EVERYWHERE, workers.count.into()).find_map(|home| {
            let theirs = table.pack(home, workers.count, &peers)?.into_iter().map(|(node, _)| node);
            let mut nodes =
                theirs.chain(layout.within(home, layout.node_level())).filter(|node| holds_leader[*node] > 0);
            let spare = table.holds(home) - u64::from(workers.count);
            let node = nodes.find(|node| {
                let (id, before) = (layout.lots[*node], holds[*node]);
                self.fleet.lot(id).zip(self.room(id).cloned()).is_some_and(|(lot, mut room)| {
                    room.put(&leader.probe);
                    let after = room.holds(&lot.site.facts, &workers.probe, &mut memo).unwrap_or(0);
                    u64::from(before.saturating_sub(after)) <= spare
                })
            })?;
            let (led, mut draft) = (SetPlan::new(leader, &layout, &vec![(node, 1)]), self.clone());
            draft.book_set(&led);
            Some(vec![led, draft.place_within(home, workers, &shape, &peers)?])
        })
    }

    /// The pods of the same spread group that have a place already.
    pub(super) fn peers(&self, need: &Need, shape: &Shape) -> Peers {
        let Some(level) = shape.spread else { return Peers::default() };
        let (layout, mut counts, group) = (self.fleet.layout(&need.terrain), BTreeMap::new(), need.spread_group());
        let first = GangKey { namespace: need.namespace.clone(), name: Name::default() };
        let neighbours = self.fleet.gangs.range(first..).take_while(|(key, _)| key.namespace == need.namespace);
        let counted = group.is_some() && self.state == State::Present;
        let sets = neighbours
            .take_while(|_| counted)
            .filter(|(key, _)| !self.absent.contains(key))
            .flat_map(|(_, it)| &it.gang.0);
        let admitted = sets.filter(|set| set.spread_group == need.wish.spread_group).flat_map(|set| &set.domains);
        let admitted = admitted.filter_map(|(path, pods)| Some((self.fleet.locate(path, &layout)?, *pods)));
        let booked = self.spread.iter().filter(|(own, _)| Some(own) == group.as_ref());
        let booked = booked.filter_map(|(_, (lot, pods))| Some(((layout.node_level(), layout.position(*lot)?), *pods)));
        for (node, pods) in admitted.chain(booked) {
            *counts.entry(layout.ancestor(node, level)).or_default() += u64::from(pods);
        }
        // A domain that is down, or that could never hold a share, is not worth waiting for.
        let mut ever = Trial { state: State::Empty, ..self.fleet.trial() }.holds(need);
        let is_down = |lot: &LotId| self.fleet.lot(*lot).is_none_or(|lot| lot.site.bars(&need.probe, false).is_some());
        layout.lots.iter().zip(&mut ever).filter(|(lot, _)| is_down(lot)).for_each(|(_, pods)| *pods = 0);
        let table = Table::new(&layout, shape, &ever);
        let is_live = |zone: &usize| table.best((level, *zone)).1 >= shape.unit().into();
        Peers { counts, live: (0..layout.levels[level].len()).filter(is_live).collect() }
    }
}

impl Fleet {
    /// A node of the layout that lies in this promised domain.
    pub(super) fn locate(&self, path: &Path, layout: &Layout) -> Option<Scope> {
        self.lots_in(path).find_map(|(lot, _)| Some((layout.node_level(), layout.position(lot)?)))
    }
}

impl SetPlan {
    fn new(need: &Need, layout: &Layout, shares: &Shares) -> Self {
        let leaf_of = |node: usize| layout.levels[layout.node_level()][node].parent;
        let domains = shares.chunk_by(|one, next| leaf_of(one.0) == leaf_of(next.0)).map(|nodes| {
            (layout.path(&need.terrain, leaf_of(nodes[0].0)), nodes.iter().map(|(_, pods)| *pods as u32).sum())
        });
        Self {
            name: need.name.clone(),
            probe: need.probe.clone(),
            lots: shares.iter().map(|(node, pods)| (layout.lots[*node], *pods as u32)).collect(),
            domains: domains.collect(),
            spread_group: need.spread_group(),
        }
    }
}
