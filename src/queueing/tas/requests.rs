//! What a Workload's pod sets need of the nodes, in a queue that has flavors with a Topology.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::model::Name;
use crate::model::reason::FlavorMismatch;
use crate::queueing::cache::cohort_tree::AdmittedWorkload;
use crate::queueing::cache::spec::FlavorInfo;
use crate::queueing::workload::pod_requests::RequestDefaults;
use crate::queueing::workload::pod_set::PodSetShape;
use crate::topology::{FlavorTopology, PodRequirements, TasAssignment, TasRequest, TasSnapshot, TopologyConstraints};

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

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct TasPodSets {
    /// Empty unless a spread depends on it, so that equal Workloads of different namespaces form one class.
    namespace: Name,
    sets: Vec<(Name, PodRequirements, Arc<TopologyConstraints>)>,
}

/// Asks whether a gang has room once some holders of quota have gone.
pub struct TopologyFitCheck<'a> {
    pub snapshot: TasSnapshot<'a>,
    pub requests: Vec<TasRequest>,
}

impl TasFlavors {
    fn find(&self, flavor: &str) -> Option<&TasFlavor> {
        self.0.iter().find(|ground| ground.name == flavor)
    }

    pub fn has_topology(&self, flavor: &str) -> bool {
        self.find(flavor).is_some_and(|ground| ground.flavor.topology.is_some())
    }

    /// Why the pod set cannot take this flavor out of a resource group. A group without any Topology serves everyone.
    pub fn mismatch(
        &self,
        constraints: &TopologyConstraints,
        flavor: &str,
        group_has_topology: bool,
    ) -> Option<FlavorMismatch> {
        let is_mixed = || self.0.iter().any(|ground| ground.flavor.topology.is_none());
        match (self.has_topology(flavor), constraints.explicit) {
            (true, true) => constraints.mismatch(self.find(flavor)?.topology.as_ref()?),
            (true, false) => is_mixed().then_some(FlavorMismatch::NeedsTopologyRequest),
            (false, true) => (group_has_topology || self.0.is_empty()).then_some(FlavorMismatch::NoTopology),
            (false, false) => None,
        }
    }
}

impl TasPodSets {
    pub fn of(sets: &[PodSetShape], defaults: &RequestDefaults, namespace: &Name) -> Self {
        let is_spread = sets.iter().any(|set| set.topology.spread_group.is_some());
        Self {
            namespace: if is_spread { namespace.clone() } else { Name::default() },
            sets: sets.iter().map(|set| (set.name.clone(), defaults.as_created(set), set.topology.clone())).collect(),
        }
    }

    /// The pod set's pods as they will be once they carry these flavors' labels and tolerations.
    pub fn requirements(&self, set: usize, flavors: &BTreeSet<&str>, grounds: &TasFlavors) -> PodRequirements {
        let mut requirements = self.sets[set].1.clone();
        for ground in flavors.iter().filter_map(|flavor| grounds.find(flavor)) {
            requirements.facts.node_requirement.also_select(&ground.flavor.labels);
            requirements.facts.tolerations.extend_from_slice(&ground.flavor.tolerations);
        }
        requirements
    }

    /// With whether it has to wait for its nodes. `None` for a pod set that the topology does not place.
    pub fn request(
        &self,
        set: usize,
        flavors: &BTreeSet<&str>,
        count: u32,
        grounds: &TasFlavors,
    ) -> Option<(TasRequest, bool)> {
        let (name, _, constraints) = &self.sets[set];
        let assigned = || grounds.0.iter().filter(|flavor| flavors.contains(flavor.name.as_str()));
        // A pod set that requests nothing, such as a launcher, has no flavor of its own.
        let serves = |flavor: &&TasFlavor| {
            flavor.topology.as_ref().is_some_and(|it| constraints.explicit && constraints.mismatch(it).is_none())
        };
        let flavor = assigned().find(|flavor| flavor.topology.is_some()).or_else(|| grounds.0.iter().find(serves))?;
        let (requirements, topology) = (Arc::new(self.requirements(set, flavors, grounds)), flavor.topology.clone()?);
        let need = TasRequest {
            name: name.clone(),
            namespace: self.namespace.clone(),
            count,
            requirements,
            constraints: constraints.clone(),
            topology,
        };
        Some((need, flavor.provisioned || assigned().any(|flavor| flavor.provisioned))).filter(|_| count > 0)
    }

    /// The earlier pod set of the same group, whose flavors this one shares.
    pub fn partner(&self, set: usize) -> Option<usize> {
        let group = self.sets[set].2.group.as_ref()?;
        self.sets[..set].iter().position(|(_, _, constraints)| constraints.group.as_ref() == Some(group))
    }
}

impl TopologyFitCheck<'_> {
    pub fn assignment_without<'h>(
        &mut self,
        victims: impl Iterator<Item = &'h AdmittedWorkload>,
    ) -> Option<TasAssignment> {
        self.snapshot.set_removed_gangs(victims.filter_map(|admitted| admitted.gang.as_deref().cloned()).collect());
        self.snapshot.find_assignment(&self.requests)
    }
}
