//! The pod sets of an admitted Workload, with the domains that are assigned to them.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::PodRequirements;
use super::constraints::placement_order;
use crate::api::kueue::{AssignedDomain, TopologyAssignment};
use crate::model::Name;
use crate::model::selector::Labels;
use crate::model::workload::pod_count;

/// The labels of a domain's nodes, widest level first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DomainPath(pub SmallVec<[(Name, Name); 1]>);

#[derive(Clone, Debug, PartialEq)]
pub struct GangPodSet {
    pub name: Name,
    pub requirements: Arc<PodRequirements>,
    /// Of its pods.
    pub priority: i32,
    /// The most pods that still have to run at once.
    pub remaining: u32,
    /// In the order in which ranks fill them.
    pub domains: Vec<(DomainPath, u32)>,
    pub group: Option<Name>,
    pub spread_group: Option<Name>,
}

/// Its pod sets, in the order in which they were placed.
#[derive(Clone, Debug, PartialEq)]
pub struct Gang(pub(super) Vec<GangPodSet>);

impl DomainPath {
    pub fn covers(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(key, value)| labels.get(key) == Some(value))
    }

    pub fn all_of(assignment: &TopologyAssignment) -> Vec<(Self, u32)> {
        let levels: Vec<Name> = assignment.levels.iter().map(Name::new).collect();
        let domains = assignment.domains().map(|AssignedDomain { values, count }| {
            (Self(levels.iter().cloned().zip(values.iter().map(Name::new)).collect()), pod_count(count))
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
impl fmt::Display for DomainPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (key, value)) in self.0.iter().enumerate() {
            write!(f, "{}{key}={value}", if index == 0 { "" } else { "," })?;
        }
        Ok(())
    }
}

impl GangPodSet {
    pub fn count(&self) -> u32 {
        self.domains.iter().fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }
}

impl Gang {
    /// From the pod sets that have an assignment, in the Workload's order. `None` if there are none.
    pub fn new(sets: Vec<GangPodSet>) -> Option<Self> {
        let order = placement_order(sets.iter().map(|set| (set.group.as_ref(), set.count())));
        let placed = order.into_iter().flat_map(|(leader, workers)| leader.into_iter().chain([workers]));
        (!sets.is_empty()).then(|| Self(placed.map(|index| sets[index].clone()).collect()))
    }
}
