//! From a Workload's admission to the [`Gang`] whose capacity is reserved on the nodes.
//!
//! Queueing and placement each keep a [`super::TasCache`], and both fill it through [`GangAdmission::gang`]. They
//! differ on purpose in two inputs:
//!
//! - Queueing reserves for as long as the Workload holds quota, since a preemptor's assignment counts on its victims'
//!   nodes until they have stopped. Placement stops at the eviction, after which no more pods will come.
//! - Queueing works out a pod's requests from the template, its LimitRanges and its RuntimeClass, and ranks by the
//!   Workload's priority. Placement ranks pods as the scheduler does, and takes both from a real pod once there is one.
//!   Queueing has that pod's requests a moment later, from a [`super::GangReport`].

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{DomainPath, Gang, GangPodSet, PodRequirements};
use crate::api::kueue::{PodSetUpdate, ReclaimablePods, WorkloadStatus};
use crate::model::Name;
use crate::model::flavor::FlavorInfo;
use crate::model::workload::{held_admission, remaining_pods};

/// The parts of a Workload's status that say where its pods go.
#[derive(Clone, Debug)]
pub struct GangAdmission {
    pod_sets: Vec<PodSetAdmission>,
    updates: Vec<PodSetUpdate>,
    reclaimable: Vec<ReclaimablePods>,
}

#[derive(Clone, Debug)]
struct PodSetAdmission {
    name: Name,
    flavors: BTreeSet<Name>,
    domains: Vec<(DomainPath, u32)>,
}

/// One pod set as its job would create it, before admission adds anything.
#[derive(Clone, Debug)]
pub struct PodSetTemplate {
    pub name: Name,
    /// The size in the Workload's spec.
    pub count: u32,
    pub requirements: PodRequirements,
    pub priority: i32,
    pub group: Option<Name>,
    pub spread_group: Option<Name>,
}

impl GangAdmission {
    /// `None` unless the Workload holds quota and has a topology assignment.
    pub fn of(status: &WorkloadStatus) -> Option<Self> {
        let mut pod_sets = Vec::new();
        for assignment in &held_admission(status)?.pod_set_assignments {
            let Some(topology) = &assignment.topology_assignment else { continue };
            pod_sets.push(PodSetAdmission {
                name: Name::new(&assignment.name),
                flavors: assignment.flavors.values().map(Name::new).collect(),
                domains: DomainPath::all_of(topology),
            });
        }
        if pod_sets.is_empty() {
            return None;
        }
        let updates = status.admission_checks.iter().flat_map(|check| &check.pod_set_updates).cloned().collect();
        Some(Self { pod_sets, updates, reclaimable: status.reclaimable_pods.clone() })
    }

    /// The pod set's domains in the order in which ranks fill them; `None` if it has no topology assignment.
    pub fn domains(&self, pod_set: &str) -> Option<&[(DomainPath, u32)]> {
        self.pod_set(pod_set).map(|set| &set.domains[..])
    }

    pub fn has_domains_of(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|it| it.pod_sets.iter().map(|set| (&set.name, &set.domains)));
        own.eq(others)
    }

    /// The keys that the pod set's pods get in their node selector: from flavors, admission checks and their domain.
    pub fn added_labels<'a>(&self, pod_set: &str, flavor: impl Fn(&str) -> Option<&'a FlavorInfo>) -> BTreeSet<Name> {
        let Some(set) = self.pod_set(pod_set) else { return BTreeSet::new() };
        let flavors = set.flavors.iter().filter_map(|name| flavor(name));
        let mut keys: BTreeSet<_> = flavors.flat_map(|it| it.labels.iter().map(|(key, _)| key.clone())).collect();
        let updates = self.updates.iter().filter(|update| update.name == pod_set);
        keys.extend(updates.flat_map(|update| update.node_selector.keys().map(Name::new)));
        keys.extend(set.domains.iter().take(1).flat_map(|(path, _)| path.0.iter().map(|(level, _)| level.clone())));
        keys
    }

    /// Takes the templates in the Workload's order, and leaves out those without a topology assignment.
    pub fn gang<'a>(
        &self,
        templates: impl IntoIterator<Item = PodSetTemplate>,
        flavor: impl Fn(&str) -> Option<&'a FlavorInfo>,
    ) -> Option<Gang> {
        let mut sets = Vec::new();
        for PodSetTemplate { name, count, mut requirements, priority, group, spread_group } in templates {
            let Some(assigned) = self.pod_set(&name) else { continue };
            for flavor in assigned.flavors.iter().filter_map(|name| flavor(name)) {
                requirements.add_flavor(flavor);
            }
            for update in self.updates.iter().filter(|update| update.name == name) {
                requirements.add_update(update);
            }
            sets.push(GangPodSet {
                remaining: remaining_pods(&self.reclaimable, &name, count),
                requirements: Arc::new(requirements),
                domains: assigned.domains.clone(),
                name,
                priority,
                group,
                spread_group,
            });
        }
        Gang::new(sets)
    }

    fn pod_set(&self, name: &str) -> Option<&PodSetAdmission> {
        self.pod_sets.iter().find(|set| set.name == name)
    }
}
