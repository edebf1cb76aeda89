//! A pod set's topology request, as in Kueue's `PodSetTopologyRequest`, and the order in which pod sets are placed.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::domain_tree::{FlavorTopology, Level};
use crate::api::kueue::{TopologyRequest, annotation};
use crate::model::reason::FlavorMismatch;
use crate::model::{Name, NamespacedName};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum LevelConstraint<L> {
    Required(L),
    Preferred(L),
    #[default]
    Unconstrained,
}

/// With levels by name, as users write it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TopologyConstraints {
    /// Whether the pod set has a topology request at all.
    pub explicit: bool,
    pub(super) level: LevelConstraint<Name>,
    /// Each layer's level and size, widest first.
    pub(super) slices: Vec<(Name, u32)>,
    pub(super) spread: Option<Name>,
    pub spread_group: Option<Name>,
    /// Ties a leader to its workers.
    pub group: Option<Name>,
    /// The gang whose pods keep their places, if the pod set is a larger copy of one of that gang's.
    pub grows: Option<NamespacedName>,
}

/// [`TopologyConstraints`] with the levels of one Topology.
#[derive(Clone, Debug, Default)]
pub(super) struct ResolvedConstraints {
    pub level: LevelConstraint<Level>,
    pub slices: SmallVec<[(Level, u32); 3]>,
    pub spread: Option<Level>,
}

impl TopologyConstraints {
    /// From a pod set's request, and the annotations of its template.
    pub fn of(request: Option<&TopologyRequest>, annotations: Option<&BTreeMap<String, String>>) -> Self {
        let annotated = |key: &str| annotations?.get(key).map(Name::new);
        let (spread, spread_group) = (annotated(annotation::SPREAD_TOPOLOGY), annotated(annotation::SPREAD_GROUP));
        let nothing = TopologyRequest::default();
        let request = request.unwrap_or(&nothing);
        Self {
            explicit: request.constrains_placement() || spread.is_some(),
            level: match (&request.required, &request.preferred) {
                (Some(level), _) => LevelConstraint::Required(level.into()),
                (None, Some(level)) => LevelConstraint::Preferred(level.into()),
                (None, None) => LevelConstraint::Unconstrained,
            },
            slices: request.slices().map(|(level, size)| (level.into(), size.max(1).unsigned_abs())).collect(),
            spread,
            spread_group,
            group: request.pod_set_group_name.as_deref().map(Name::new),
            grows: None,
        }
    }

    pub fn growing(&self, gang: NamespacedName) -> Self {
        Self { grows: Some(gang), ..self.clone() }
    }

    /// Why this Topology cannot meet them.
    pub fn mismatch(&self, topology: &FlavorTopology) -> Option<FlavorMismatch> {
        self.resolve(topology).err()
    }

    pub(super) fn resolve(&self, topology: &FlavorTopology) -> Result<ResolvedConstraints, FlavorMismatch> {
        let level = |name: &Name| {
            let missing = || FlavorMismatch::NoLevel { level: name.clone(), has: topology.levels.clone() };
            topology.levels.iter().position(|level| level == name).map(|index| index + 1).ok_or_else(missing)
        };
        let constraint = match &self.level {
            LevelConstraint::Required(name) => LevelConstraint::Required(level(name)?),
            LevelConstraint::Preferred(name) => LevelConstraint::Preferred(level(name)?),
            LevelConstraint::Unconstrained => LevelConstraint::Unconstrained,
        };
        let spread = self.spread.as_ref().map(level).transpose()?;
        let mut above = constraint.level().max(spread).unwrap_or(0);
        let mut slices = SmallVec::<[(Level, u32); 3]>::new();
        for (name, size) in &self.slices {
            let own = level(name)?;
            if own < above || slices.last().is_some_and(|(outer, whole)| *outer == own || whole % size != 0) {
                let above = topology.levels[above - 1].clone();
                return Err(FlavorMismatch::SliceOrder { slice: name.clone(), above });
            }
            slices.push((own, *size));
            above = own;
        }
        Ok(ResolvedConstraints { level: constraint, slices, spread })
    }
}

impl LevelConstraint<Level> {
    pub(super) fn level(self) -> Option<Level> {
        match self {
            Self::Required(level) | Self::Preferred(level) => Some(level),
            Self::Unconstrained => None,
        }
    }
}

impl ResolvedConstraints {
    /// Pods are placed in multiples of this.
    pub fn slice_size(&self) -> u32 {
        self.slices.first().map_or(1, |(_, size)| *size)
    }
}

/// The order in which pod sets are placed, as each one's position and its leader's. A leader goes before its workers.
pub(super) fn placement_order<'a>(sets: impl Iterator<Item = (Option<&'a Name>, u32)>) -> Vec<(Option<usize>, usize)> {
    let sets: Vec<_> = sets.collect();
    let mut units = Vec::<(Option<usize>, usize)>::new();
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
