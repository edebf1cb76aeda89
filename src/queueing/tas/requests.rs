//! What a Workload's pod sets need of the nodes, in a queue that has flavors with a Topology.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::observed::planned_requirements;
use crate::api::kueue::PodSetAssignment;
use crate::model::Name;
use crate::model::flavor::FlavorInfo;
use crate::model::reason::FlavorMismatch;
use crate::model::workload::pod_count;
use crate::queueing::cache::{AdmittedWorkload, QueueObjects};
use crate::queueing::workload::{PodSetShape, RequestDefaults, WorkloadState};
use crate::topology::{
    FlavorTopology, Gang, GangAdmission, PodRequirements, PodSetTemplate, TasAssignment, TasRequest, TasSnapshot,
    TopologyConstraints,
};

/// One of a queue's flavors, with its Topology looked up.
#[derive(Clone, Debug)]
pub struct TasFlavor {
    pub name: Name,
    pub flavor: FlavorInfo,
    pub topology: Option<Arc<FlavorTopology>>,
    /// Its nodes are made after quota is reserved, so pods are placed only once the admission checks have passed.
    pub provisioned: bool,
}

/// In the queue's order. Empty if none has a Topology.
#[derive(Clone, Debug, Default)]
pub struct TasFlavors(pub Vec<TasFlavor>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TasPodSets {
    /// Empty unless a spread depends on it, so that equal Workloads of different namespaces form one class.
    namespace: Name,
    sets: Vec<TasPodSet>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct TasPodSet {
    name: Name,
    requirements: PodRequirements,
    constraints: Arc<TopologyConstraints>,
}

pub struct PodSetTasRequest {
    pub request: TasRequest,
    /// Whether it has to wait for its nodes to be provisioned.
    pub delayed: bool,
}

/// Finds out whether a gang has capacity once some admitted Workloads have gone.
#[derive(Clone)]
pub struct TopologyFitCheck<'a> {
    pub snapshot: TasSnapshot<'a>,
    pub requests: &'a [TasRequest],
}

impl TasFlavors {
    fn find(&self, name: &str) -> Option<&TasFlavor> {
        self.0.iter().find(|flavor| flavor.name == name)
    }

    pub fn has_topology(&self, flavor: &str) -> bool {
        self.find(flavor).is_some_and(|found| found.flavor.topology.is_some())
    }

    /// Why the pod set cannot take this flavor out of a resource group. A group without any Topology serves every pod set.
    pub fn mismatch(
        &self,
        constraints: &TopologyConstraints,
        flavor: &str,
        group_has_topology: bool,
    ) -> Option<FlavorMismatch> {
        let is_mixed = || self.0.iter().any(|other| other.flavor.topology.is_none());
        match (self.has_topology(flavor), constraints.explicit) {
            (true, true) => constraints.mismatch(self.find(flavor)?.topology.as_ref()?),
            (true, false) => is_mixed().then_some(FlavorMismatch::NeedsTopologyRequest),
            (false, true) => (group_has_topology || self.0.is_empty()).then_some(FlavorMismatch::NoTopology),
            (false, false) => None,
        }
    }
}

impl TasPodSets {
    pub fn of(workload: &WorkloadState, sets: &[PodSetShape], defaults: &RequestDefaults) -> Self {
        let namespace = &workload.spec.object.namespace;
        let is_spread = sets.iter().any(|set| set.topology.spread_group.is_some());
        let sets = sets.iter().map(|set| TasPodSet {
            name: set.name.clone(),
            requirements: planned_requirements(workload, set, defaults),
            constraints: match workload.previous_slice() {
                Some(previous) => Arc::new(set.topology.growing(previous.pods_key.clone())),
                None => set.topology.clone(),
            },
        });
        Self { namespace: if is_spread { namespace.clone() } else { Name::default() }, sets: sets.collect() }
    }

    /// For a pod set with these flavors assigned. `None` for one that TAS does not place.
    pub fn request(
        &self,
        set: usize,
        assigned: &BTreeSet<&str>,
        count: u32,
        flavors: &TasFlavors,
    ) -> Option<PodSetTasRequest> {
        let TasPodSet { name, requirements, constraints } = &self.sets[set];
        let own = || flavors.0.iter().filter(|flavor| assigned.contains(flavor.name.as_str()));
        // A pod set that requests nothing, such as a launcher, has no flavor of its own.
        let serves = |flavor: &&TasFlavor| {
            constraints.explicit
                && flavor.topology.as_ref().is_some_and(|levels| constraints.mismatch(levels).is_none())
        };
        let flavor = own().find(|flavor| flavor.topology.is_some()).or_else(|| flavors.0.iter().find(serves))?;
        let mut requirements = requirements.clone();
        for found in assigned.iter().filter_map(|name| flavors.find(name)) {
            requirements.add_flavor(&found.flavor);
        }
        let request = TasRequest {
            name: name.clone(),
            namespace: self.namespace.clone(),
            count,
            requirements: Arc::new(requirements),
            constraints: constraints.clone(),
            topology: flavor.topology.clone()?,
        };
        let delayed = flavor.provisioned || own().any(|flavor| flavor.provisioned);
        (count > 0).then_some(PodSetTasRequest { request, delayed })
    }

    /// The earlier pod set of the same group, whose flavors this one shares.
    pub fn partner(&self, set: usize) -> Option<usize> {
        let group = self.sets[set].constraints.group.as_ref()?;
        self.sets[..set].iter().position(|other| other.constraints.group.as_ref() == Some(group))
    }
}

/// What a Workload's admission reserves on the nodes.
pub(super) fn gang_of(workload: &WorkloadState, objects: &QueueObjects) -> Option<Gang> {
    let gang_admission = GangAdmission::of(workload.admitted_status())?;
    let flavors = objects.tas_flavors_of(workload.admission()?);
    let defaults = objects.request_defaults(&workload.spec.object.namespace);
    let templates = workload.spec.sets.as_ref().ok()?.iter().map(|set| PodSetTemplate {
        name: set.name.clone(),
        count: set.count,
        requirements: planned_requirements(workload, set, &defaults),
        priority: workload.spec.priority,
        group: set.topology.group.clone(),
        spread_group: set.topology.spread_group.clone(),
    });
    gang_admission.gang(templates, |name| Some(&flavors.find(name)?.flavor))
}

/// For some pod sets of a Workload that holds quota, with what its admission checks have added to them.
pub(super) fn admitted_requests(
    workload: &WorkloadState,
    objects: &QueueObjects,
    is_wanted: impl Fn(&PodSetAssignment) -> bool,
) -> Vec<TasRequest> {
    let (Some(admission), Ok(sets)) = (workload.admission(), &workload.spec.sets) else { return Vec::new() };
    let namespace = &workload.spec.object.namespace;
    let tas = TasPodSets::of(workload, sets, &objects.request_defaults(namespace));
    let flavors = objects.tas_flavors_of(admission);
    let requests = sets.iter().enumerate().filter_map(|(index, set)| {
        let assignment = admission.pod_set_assignments.iter().find(|each| each.name == set.name && is_wanted(each))?;
        let assigned = assignment.flavors.values().map(String::as_str).collect();
        let mut request =
            tas.request(index, &assigned, assignment.count.map_or(set.count, pod_count), &flavors)?.request;
        let updates = workload.status().admission_checks.iter().flat_map(|check| &check.pod_set_updates);
        for update in updates.filter(|update| update.name == set.name) {
            Arc::make_mut(&mut request.requirements).add_update(update);
        }
        Some(request)
    });
    requests.collect()
}

impl TopologyFitCheck<'_> {
    pub fn assignment_without<'h>(
        &mut self,
        victims: impl Iterator<Item = &'h AdmittedWorkload>,
    ) -> Option<TasAssignment> {
        self.snapshot.set_removed_gangs(victims.filter_map(|admitted| admitted.gang.as_deref().cloned()).collect());
        self.snapshot.find_assignment(self.requests)
    }
}
