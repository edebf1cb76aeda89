//! Says why a gang finds no room.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::census::State;
use super::layout::EVERYWHERE;
use super::pack::Table;
use super::wish::Closeness;
use super::{Fleet, Need, Trial};
use crate::model::Name;
use crate::model::reason::Shortfall;

impl Fleet {
    /// `None` if they fit. If they would not even on empty nodes, the figures are those of empty nodes.
    pub fn shortfall(&self, needs: &[Need]) -> Option<Shortfall> {
        let now = self.trial().shortfall(needs)?;
        let mut emptied = self.trial();
        emptied.state = State::Empty;
        Some(emptied.shortfall(needs).unwrap_or(now))
    }
}

impl Trial<'_> {
    fn shortfall(&self, needs: &[Need]) -> Option<Shortfall> {
        let (need, draft) = self.place_or_blame(needs).err()?;
        let (trial, terrain, wish) = (draft.as_deref().unwrap_or(self), &need.terrain, &need.wish);
        let (layout, shape) = (self.fleet.layout(terrain), wish.shape(terrain).unwrap_or_default());
        let counts = self.fleet.count((terrain, &need.probe, self.state), trial.rooms.iter(), Clone::clone);
        let mut excluded = BTreeMap::new();
        counts.iter().filter_map(|it| it.clone().err()).for_each(|cause| *excluded.entry(cause).or_default() += 1);
        let mut excluded: Vec<_> = excluded.into_iter().collect();
        excluded.sort_by_key(|(_, nodes)| Reverse(*nodes));

        let holds: Vec<_> = counts.iter().map(|holds| *holds.as_ref().unwrap_or(&0)).collect();
        let (best, pods) = Table::new(&layout, &shape, &holds).best(EVERYWHERE);
        let names: Vec<_> = layout.values(best).map(Name::as_str).collect();
        Some(Shortfall {
            flavor: terrain.flavor.clone(),
            topology: terrain.topology.clone(),
            pod_set: (needs.len() > 1).then(|| need.name.clone()),
            pods: need.count,
            with_leader: wish.group.is_some()
                && needs.iter().filter(|other| other.wish.group == wish.group).count() > 1,
            within: if let Closeness::Required(level) = &wish.closeness { Some(level.clone()) } else { None },
            slices: wish.slices.clone(),
            spread: wish.spread.clone(),
            never: self.state == State::Empty,
            nodes: layout.flavor_nodes,
            unlabelled: layout.unlabelled.iter().map(|(label, nodes)| (label.clone(), *nodes)).collect(),
            best: (names.join("/"), pods),
            excluded,
        })
    }
}
