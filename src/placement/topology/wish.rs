//! What a pod set asks of the topology.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::layout::{Level, Terrain};
use crate::api::kueue::{TopologyRequest, annotation};
use crate::model::Name;
use crate::model::reason::Misfit;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Closeness<L> {
    Required(L),
    Preferred(L),
    #[default]
    Anywhere,
}

/// With levels by name, as users write it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Wish {
    /// Whether it asks for a place in the topology at all.
    pub explicit: bool,
    pub(super) closeness: Closeness<Name>,
    /// Each layer's level and size, widest first.
    pub(super) slices: Vec<(Name, u32)>,
    pub(super) spread: Option<Name>,
    pub spread_group: Option<Name>,
    /// Ties a leader to its workers.
    pub group: Option<Name>,
}

/// A wish in the terms of one Topology.
#[derive(Clone, Debug, Default)]
pub(super) struct Shape {
    pub closeness: Closeness<Level>,
    pub slices: SmallVec<[(Level, u32); 3]>,
    pub spread: Option<Level>,
}

impl Wish {
    /// From a pod set's request, and the annotations of its template.
    pub fn of(request: Option<&TopologyRequest>, annotations: Option<&BTreeMap<String, String>>) -> Self {
        let note = |key: &str| annotations?.get(key).map(Name::new);
        let (spread, spread_group) = (note(annotation::SPREAD_TOPOLOGY), note(annotation::SPREAD_GROUP));
        let nothing = TopologyRequest::default();
        let request = request.unwrap_or(&nothing);
        Self {
            explicit: request.constrains_placement() || spread.is_some(),
            closeness: match (&request.required, &request.preferred) {
                (Some(level), _) => Closeness::Required(level.into()),
                (None, Some(level)) => Closeness::Preferred(level.into()),
                (None, None) => Closeness::Anywhere,
            },
            slices: request.slices().map(|(level, size)| (level.into(), size.max(1).unsigned_abs())).collect(),
            spread,
            spread_group,
            group: request.pod_set_group_name.as_deref().map(Name::new),
        }
    }

    /// Why this Topology cannot serve it.
    pub fn misfit(&self, terrain: &Terrain) -> Option<Misfit> {
        self.shape(terrain).err()
    }

    pub(super) fn shape(&self, terrain: &Terrain) -> Result<Shape, Misfit> {
        let level = |name: &Name| {
            let position = terrain.levels.iter().position(|level| level == name);
            position
                .map(|index| index + 1)
                .ok_or_else(|| Misfit::NoLevel { level: name.clone(), has: terrain.levels.clone() })
        };
        let closeness = match &self.closeness {
            Closeness::Required(name) => Closeness::Required(level(name)?),
            Closeness::Preferred(name) => Closeness::Preferred(level(name)?),
            Closeness::Anywhere => Closeness::Anywhere,
        };
        let spread = self.spread.as_ref().map(level).transpose()?;
        let (mut above, mut slices) =
            (closeness.level().max(spread).unwrap_or(0), SmallVec::<[(Level, u32); 3]>::new());
        for (name, size) in &self.slices {
            let own = level(name)?;
            if own < above || slices.last().is_some_and(|(outer, whole)| *outer == own || whole % size != 0) {
                return Err(Misfit::SliceOrder { slice: name.clone(), above: terrain.levels[above - 1].clone() });
            }
            slices.push((own, *size));
            above = own;
        }
        Ok(Shape { closeness, slices, spread })
    }
}

impl Closeness<Level> {
    pub(super) fn level(self) -> Option<Level> {
        match self {
            Self::Required(level) | Self::Preferred(level) => Some(level),
            Self::Anywhere => None,
        }
    }
}

impl Shape {
    /// Pods are placed in multiples of this.
    pub fn unit(&self) -> u32 {
        self.slices.first().map_or(1, |(_, size)| *size)
    }
}

/// The order in which pod sets are placed, as each one's position and its leader's. A leader goes before its workers.
pub(super) fn units<'a>(sets: impl Iterator<Item = (Option<&'a Name>, u32)>) -> Vec<(Option<usize>, usize)> {
    let (sets, mut units) = (sets.collect::<Vec<_>>(), Vec::<(Option<usize>, usize)>::new());
    for (index, (group, count)) in sets.iter().enumerate() {
        let partner = units.iter_mut().find(|(leader, other)| {
            leader.is_none() && group.is_some() && sets[*other].0 == *group && (*count == 1 || sets[*other].1 == 1)
        });
        match partner {
            Some(unit) if sets[unit.1].1 == 1 => *unit = (Some(unit.1), index),
            Some(unit) => unit.0 = Some(index),
            None => units.push((None, index)),
        }
    }
    units
}
