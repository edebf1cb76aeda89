//! What an admitted Workload has been promised.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Probe;
use super::wish::units;
use crate::api::kueue::{AssignedDomain, TopologyAssignment};
use crate::model::Name;
use crate::model::selector::Labels;

/// A Workload, as its pods name it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GangKey {
    pub namespace: Name,
    pub name: Name,
}

/// The labels of a domain's nodes, widest level first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path(pub SmallVec<[(Name, Name); 1]>);

#[derive(Clone, Debug, PartialEq)]
pub struct GangSet {
    pub name: Name,
    pub probe: Arc<Probe>,
    /// Of its pods.
    pub priority: i32,
    /// The most pods that still have to run at once.
    pub wanted: u32,
    /// In the order in which ranks fill them.
    pub domains: Vec<(Path, u32)>,
    pub group: Option<Name>,
    pub spread_group: Option<Name>,
}

/// Its pod sets, in the order in which they were placed.
#[derive(Clone, Debug, PartialEq)]
pub struct Gang(pub(super) Vec<GangSet>);

impl Path {
    pub fn covers(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(key, value)| labels.get(key) == Some(value))
    }

    pub fn all_of(assignment: &TopologyAssignment) -> Vec<(Self, u32)> {
        let levels: Vec<Name> = assignment.levels.iter().map(Name::new).collect();
        let domains = assignment.domains().map(|AssignedDomain { values, count }| {
            (Self(levels.iter().cloned().zip(values.iter().map(Name::new)).collect()), count.try_into().unwrap_or(0))
        });
        domains.collect()
    }

    /// `None` without any domain.
    pub fn assignment(domains: &[(Self, u32)]) -> Option<TopologyAssignment> {
        let levels = domains.first()?.0.0.iter().map(|(level, _)| level.to_string()).collect();
        let domains = domains.iter().map(|(path, count)| AssignedDomain {
            values: path.0.iter().map(|(_, value)| value.to_string()).collect(),
            count: (*count).try_into().unwrap_or(i32::MAX),
        });
        Some(TopologyAssignment::new(levels, &domains.collect::<Vec<_>>()))
    }
}

/// As a label selector.
impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut labels = self.0.iter().enumerate();
        labels.try_for_each(|(index, (key, value))| write!(f, "{}{key}={value}", if index == 0 { "" } else { "," }))
    }
}

impl GangSet {
    pub fn count(&self) -> u32 {
        self.domains.iter().fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }
}

impl Gang {
    /// From the pod sets that have an assignment, in the Workload's order. `None` if there are none.
    pub fn new(sets: Vec<GangSet>) -> Option<Self> {
        let order = units(sets.iter().map(|set| (set.group.as_ref(), set.count())));
        let placed = order.into_iter().flat_map(|(leader, workers)| leader.into_iter().chain([workers]));
        (!sets.is_empty()).then(|| Self(placed.map(|index| sets[index].clone()).collect()))
    }
}
