//! Finds new room for the pods of an admitted gang that have lost theirs, and leaves the others where they are.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::layout::{EVERYWHERE, Layout, Level, Scope};
use super::pack::Peers;
use super::trial::SetPlan;
use super::wish::{Closeness, Shape};
use super::{Fleet, GangKey, Need, Path, Plan, Trial};

/// One pod set under repair.
struct Mending<'a, 'f> {
    trial: &'a mut Trial<'f>,
    need: &'a Need,
    layout: &'a Layout,
    /// Each domain with a node of it, unless it has left the layout with pods still running there.
    domains: BTreeMap<Path, (Option<Scope>, u32)>,
    added: Vec<(usize, u32)>,
    missing: u32,
}

impl Fleet {
    /// The whole new assignment of each pod set that has stranded pods, or nothing if one of them finds no room.
    pub fn repair(&self, gang: &GangKey, needs: &[Need]) -> Option<Plan> {
        let (mut trial, mut plan) = (self.trial(), Plan::default());
        for need in needs {
            let places: Vec<_> = self.places(gang).filter(|place| *place.set == need.name).collect();
            let missing = places.iter().fold(0_u32, |sum, place| sum.saturating_add(place.stranded));
            if missing == 0 {
                continue;
            }
            let (layout, shape) = (self.layout(&need.terrain), need.wish.shape(&need.terrain).ok()?);
            let kept = places.iter().filter(|place| place.count > place.stranded);
            let domains = kept.map(|it| (it.path.clone(), (self.locate(it.path, &layout), it.count - it.stranded)));
            let partners =
                needs.iter().filter(|other| other.wish.group.is_some() && other.wish.group == need.wish.group);
            let anchor = partners.filter(|other| other.name != need.name).find_map(|other| {
                let mut theirs = self.places(gang).filter(|it| *it.set == other.name && it.count > it.stranded);
                let replanned = plan.sets.iter().filter(|set| set.name == other.name).flat_map(|set| &set.lots);
                let mut nodes = replanned.filter_map(|(lot, _)| Some((layout.node_level(), layout.position(*lot)?)));
                theirs.find_map(|place| self.locate(place.path, &layout)).or_else(|| nodes.next())
            });
            let domains = domains.collect();
            let mut mending = Mending { trial: &mut trial, need, layout: &layout, domains, added: Vec::new(), missing };
            mending.complete_slices(&shape)?;
            mending.place_the_rest(&shape, anchor)?;
            plan.sets.push(mending.finish());
        }
        Some(plan)
    }
}

impl Mending<'_, '_> {
    fn counts_at(&self, level: Level) -> BTreeMap<usize, u64> {
        let mut counts = BTreeMap::new();
        for (node, pods) in self.domains.values().filter_map(|(node, pods)| Some(((*node)?, *pods))) {
            *counts.entry(self.layout.ancestor(node, level)).or_default() += u64::from(pods);
        }
        counts
    }

    /// A slice that has lost some of its pods is filled up where it is, from the smallest slices outwards.
    fn complete_slices(&mut self, shape: &Shape) -> Option<()> {
        for (layer, &(level, size)) in shape.slices.iter().enumerate().rev() {
            let slices = shape.slices[layer + 1..].into();
            let inner = Shape { closeness: Closeness::Required(level), slices, spread: None };
            for (domain, pods) in self.counts_at(level) {
                let lacking = (pods.next_multiple_of(size.into()) - pods) as u32;
                self.add((level, domain), lacking.min(self.missing), &inner, &Peers::default())?;
            }
        }
        Some(())
    }

    /// As close to the pods that stay as the request demands, or prefers.
    fn place_the_rest(&mut self, shape: &Shape, anchor: Option<Scope>) -> Option<()> {
        let mut peers = Peers { live: Default::default(), ..self.trial.peers(self.need, shape) };
        if let Some(level) = shape.spread.filter(|_| self.need.wish.spread_group.is_none()) {
            peers.counts = self.counts_at(level);
        }
        let busiest = self.domains.values().filter(|(node, _)| node.is_some()).min_by_key(|(_, pods)| Reverse(*pods));
        let Some(anchor) = busiest.and_then(|(node, _)| *node).or(anchor) else {
            return self.add(EVERYWHERE, self.missing, shape, &peers);
        };
        let levels = match (shape.closeness, shape.spread) {
            (Closeness::Required(close), Some(spread)) if close > spread => {
                return self.join_shares(shape, close, spread);
            }
            (Closeness::Required(close), spread) if spread != Some(close) => close..=close,
            (Closeness::Preferred(close), spread) if spread.is_none_or(|spread| close < spread) => 0..=close,
            _ => 0..=0,
        };
        levels
            .rev()
            .find_map(|level| self.add((level, self.layout.ancestor(anchor, level)), self.missing, shape, &peers))
    }

    /// Each zone's share lies in one domain. New pods start a share in a zone that has none, or join the smallest.
    fn join_shares(&mut self, shape: &Shape, close: Level, spread: Level) -> Option<()> {
        let (unit, packed) = (shape.unit(), Shape { spread: None, ..shape.clone() });
        while self.missing > 0 {
            let (zones, shares) = (self.counts_at(spread), self.counts_at(close));
            let unused = (0..self.layout.levels[spread].len()).filter(|zone| !zones.contains_key(zone));
            let mut homes: Vec<_> = unused.map(|zone| (0, (spread, zone))).collect();
            homes.extend(shares.into_iter().map(|(domain, pods)| (pods, (close, domain))));
            homes.sort_unstable();
            homes
                .into_iter()
                .find_map(|(_, home)| self.add(home, unit.min(self.missing), &packed, &Peers::default()))?;
        }
        Some(())
    }

    fn add(&mut self, scope: Scope, count: u32, shape: &Shape, peers: &Peers) -> Option<()> {
        if count == 0 {
            return Some(());
        }
        let placed = self.trial.place_within(scope, &Need { count, ..self.need.clone() }, shape, peers)?;
        self.trial.book_set(&placed);
        for (lot, pods) in &placed.lots {
            let node = (self.layout.node_level(), self.layout.position(*lot)?);
            let path = self.layout.path(&self.need.terrain, self.layout.ancestor(node, self.layout.leaf_level()));
            self.domains.entry(path).or_insert((Some(node), 0)).1 += pods;
        }
        self.added.extend(placed.lots);
        self.missing -= count;
        Some(())
    }

    fn finish(self) -> SetPlan {
        let mut domains: Vec<_> = self.domains.into_iter().collect();
        domains.sort_by_key(|(_, (node, _))| *node);
        let domains = domains.into_iter().map(|(path, (_, pods))| (path, pods)).collect();
        SetPlan {
            name: self.need.name.clone(),
            probe: self.need.probe.clone(),
            lots: self.added,
            domains,
            spread_group: None,
        }
    }
}
