//! What a Workload's pod sets need of the nodes, in a queue that has flavors with a Topology.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::request::Defaults;
use super::spec::Flavor;
use super::template::PodSet;
use super::tree::Holder;
use crate::model::Name;
use crate::model::reason::Misfit;
use crate::placement::topology::{Need, Plan, Probe, Terrain, Trial, Wish};

/// One of a queue's flavors, with its Topology looked up.
#[derive(Clone, Debug)]
pub struct Ground {
    pub name: Name,
    pub flavor: Flavor,
    pub terrain: Option<Arc<Terrain>>,
    /// Its nodes are made after quota is reserved, so pods are placed only once the admission checks have passed.
    pub provisioned: bool,
}

/// In the queue's order. Empty if none has a Topology.
#[derive(Clone, Debug, Default)]
pub struct Grounds(pub Vec<Ground>);

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Siting {
    /// Empty unless a spread depends on it, so that equal Workloads of different namespaces form one class.
    namespace: Name,
    sets: Vec<(Name, Probe, Arc<Wish>)>,
}

/// Asks whether a gang has room once some holders of quota have gone.
pub struct RoomTest<'a> {
    pub trial: Trial<'a>,
    pub needs: Vec<Need>,
}

impl Grounds {
    fn find(&self, flavor: &str) -> Option<&Ground> {
        self.0.iter().find(|ground| ground.name == flavor)
    }

    pub fn has_topology(&self, flavor: &str) -> bool {
        self.find(flavor).is_some_and(|ground| ground.flavor.topology.is_some())
    }

    /// Why the pod set cannot take this flavor out of a resource group. A group without any Topology serves everyone.
    pub fn misfit(&self, wish: &Wish, flavor: &str, group_has_topology: bool) -> Option<Misfit> {
        let is_mixed = || self.0.iter().any(|ground| ground.flavor.topology.is_none());
        match (self.has_topology(flavor), wish.explicit) {
            (true, true) => wish.misfit(self.find(flavor)?.terrain.as_ref()?),
            (true, false) => is_mixed().then_some(Misfit::NeedsTopologyRequest),
            (false, true) => (group_has_topology || self.0.is_empty()).then_some(Misfit::NoTopology),
            (false, false) => None,
        }
    }
}

impl Siting {
    pub fn of(sets: &[PodSet], defaults: &Defaults, namespace: &Name) -> Self {
        let is_spread = sets.iter().any(|set| set.wish.spread_group.is_some());
        Self {
            namespace: if is_spread { namespace.clone() } else { Name::default() },
            sets: sets.iter().map(|set| (set.name.clone(), defaults.as_created(set), set.wish.clone())).collect(),
        }
    }

    /// The pod set's pods as they will be once they carry these flavors' labels and tolerations.
    pub fn probe(&self, set: usize, flavors: &BTreeSet<&str>, grounds: &Grounds) -> Probe {
        let mut probe = self.sets[set].1.clone();
        for ground in flavors.iter().filter_map(|flavor| grounds.find(flavor)) {
            probe.facts.node_requirement.also_select(&ground.flavor.labels);
            probe.facts.tolerations.extend_from_slice(&ground.flavor.tolerations);
        }
        probe
    }

    /// With whether it has to wait for its nodes. `None` for a pod set that the topology does not place.
    pub fn need(&self, set: usize, flavors: &BTreeSet<&str>, count: u32, grounds: &Grounds) -> Option<(Need, bool)> {
        let (name, _, wish) = &self.sets[set];
        let assigned = || grounds.0.iter().filter(|ground| flavors.contains(ground.name.as_str()));
        // A pod set that requests nothing, such as a launcher, has no flavor of its own.
        let serves =
            |ground: &&Ground| ground.terrain.as_ref().is_some_and(|it| wish.explicit && wish.misfit(it).is_none());
        let ground = assigned().find(|ground| ground.terrain.is_some()).or_else(|| grounds.0.iter().find(serves))?;
        let (probe, terrain) = (Arc::new(self.probe(set, flavors, grounds)), ground.terrain.clone()?);
        let need =
            Need { name: name.clone(), namespace: self.namespace.clone(), count, probe, wish: wish.clone(), terrain };
        Some((need, ground.provisioned || assigned().any(|ground| ground.provisioned))).filter(|_| count > 0)
    }

    /// The earlier pod set of the same group, whose flavors this one shares.
    pub fn partner(&self, set: usize) -> Option<usize> {
        let group = self.sets[set].2.group.as_ref()?;
        self.sets[..set].iter().position(|(_, _, wish)| wish.group.as_ref() == Some(group))
    }
}

impl RoomTest<'_> {
    pub fn plan_without<'h>(&mut self, victims: impl Iterator<Item = &'h Holder>) -> Option<Plan> {
        self.trial.leave_out(victims.filter_map(|holder| holder.gang.as_deref().cloned()).collect());
        self.trial.place(&self.needs)
    }
}
