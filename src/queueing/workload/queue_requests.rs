//! A Workload's requests in the terms of one ClusterQueue.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::pod_requests::{PodRequests, RequestDefaults};
use super::pod_set::PodSetShape;
use crate::api::config::QuotaCheckStrategy;
use crate::api::kueue::{Admission, DelayedTopologyRequest, PodSetAssignment, ReclaimablePods};
use crate::model::reason::{FlavorMismatch, QueueReason, ResourceNeed};
use crate::model::resources::PODS;
use crate::model::{Amount, Name};
use crate::queueing::cache::cohort_tree::ClusterQueueState;
use crate::queueing::cache::quota::{QuotaIndex, QuotaTree, QuotaUsage, add_to, amount_in};
use crate::queueing::cache::spec::{ClusterQueueInfo, FlavorInfo};
use crate::queueing::tas::requests::TasPodSets;
use crate::topology;

/// Counts 1 for each Workload, in a queue that covers it.
pub const JOBS: &str = "jobs";

/// Pods by pod set.
pub type PodSetCounts = SmallVec<[u32; 4]>;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct QueueRequests {
    counts: PodSetCounts,
    min_counts: PodSetCounts,
    /// Ordered by pod set.
    pub groups: Vec<GroupRequest>,
    /// In a queue that has flavors with a Topology.
    pub tas: Option<Box<TasPodSets>>,
}

/// What one pod set needs of one resource group, and so of one flavor.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct GroupRequest {
    pub set: usize,
    pub group: usize,
    /// By flavor: whether taints and node labels allow it.
    pub allowed: SmallVec<[bool; 8]>,
    resources: SmallVec<[ResourceRequest; 1]>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ResourceRequest {
    /// Its position in the group.
    resource: usize,
    amount: Amount,
    per_pod: bool,
}

/// The pod sets of a Workload with their requests, which also know their origins.
pub struct TotalRequests<'a> {
    pub sets: &'a [PodSetShape],
    pub requests: Vec<PodRequests>,
    pub counts: PodSetCounts,
    ignores_uncovered: bool,
}

impl GroupRequest {
    /// By the resource's position in the group.
    pub fn amounts(&self, counts: &[u32]) -> impl Iterator<Item = (usize, Amount)> {
        let count = counts[self.set];
        self.resources.iter().map(move |want| (want.resource, want.amount.times(if want.per_pod { count } else { 1 })))
    }

    pub fn allowed_flavors(&self) -> impl Iterator<Item = usize> {
        (0..self.allowed.len()).filter(|flavor| self.allowed[*flavor])
    }

    /// By the cells of one flavor.
    pub fn usage(
        &self,
        queue: &ClusterQueueState,
        flavor: usize,
        counts: &[u32],
    ) -> impl Iterator<Item = (QuotaIndex, Amount)> {
        let cells = &queue.quotas[self.group][flavor];
        self.amounts(counts).map(|(resource, amount)| (cells[resource], amount))
    }
}

impl QueueRequests {
    /// How many pods partial admission may leave out.
    pub fn spare_pods(&self) -> u64 {
        self.counts.iter().zip(&self.min_counts).map(|(count, min)| u64::from(count - min)).sum()
    }

    pub fn counts_without(&self, mut dropped: u64) -> PodSetCounts {
        let reduced = self.counts.iter().zip(&self.min_counts).map(|(count, min)| {
            let here = u32::try_from(dropped).unwrap_or(u32::MAX).min(count - min);
            dropped -= u64::from(here);
            count - here
        });
        reduced.collect()
    }

    pub fn min_counts(&self) -> &[u32] {
        &self.min_counts
    }

    /// For each part, the flavor in which it stands the best chance: the first where the queue's own quota is
    /// enough, else the first where borrowing can be. Or the part that cannot fit even if nothing else runs, with
    /// what the earlier parts have no choice but to take.
    pub fn preferred_flavors(
        &self,
        queue: &ClusterQueueState,
        quota: &QuotaTree,
    ) -> Result<Vec<(usize, usize)>, (&GroupRequest, QuotaUsage)> {
        let (mut homes, mut unavoidable) = (Vec::new(), QuotaUsage::new());
        for part in &self.groups {
            let within = |flavor: usize, nominal: bool| {
                part.usage(queue, flavor, &self.min_counts).all(|(id, amount)| {
                    let index = quota.resource_node(id);
                    amount + amount_in(&unavoidable, id)
                        <= if nominal { index.subtree_quota } else { index.potential_available }
                })
            };
            let possible: SmallVec<[usize; 4]> =
                part.allowed_flavors().filter(|flavor| within(*flavor, false)).collect();
            let Some(&home) = possible.iter().find(|flavor| within(**flavor, true)).or(possible.first()) else {
                return Err((part, unavoidable));
            };
            homes.push((part.group, home));
            if possible.len() == 1 {
                part.usage(queue, home, &self.min_counts)
                    .for_each(|(index, amount)| add_to(&mut unavoidable, index, amount));
            }
        }
        Ok(homes)
    }

    /// What a pod set needs of the nodes with these flavors, and whether it has to wait for them to be made.
    fn need(
        &self,
        set: usize,
        queue: &ClusterQueueState,
        counts: &[u32],
        flavors: &[usize],
    ) -> Option<(topology::TasRequest, bool)> {
        let tas = self.tas.as_ref()?;
        let own = self.groups.iter().zip(flavors).filter(|(part, _)| part.set == set);
        let names: BTreeSet<_> =
            own.map(|(part, flavor)| queue.spec.groups[part.group].flavors[*flavor].0.as_str()).collect();
        tas.request(set, &names, counts[set], &queue.tas_flavors)
    }

    /// For the pod sets that get their place together with their quota.
    pub fn tas_requests(
        &self,
        queue: &ClusterQueueState,
        counts: &[u32],
        flavors: &[usize],
    ) -> Vec<topology::TasRequest> {
        let needs = (0..counts.len()).filter_map(|set| self.need(set, queue, counts, flavors));
        needs.filter(|(_, delayed)| !delayed).map(|(need, _)| need).collect()
    }

    /// The flavor that a part must take, as an earlier pod set of its group has.
    pub fn shared_flavor(&self, part: &GroupRequest, chosen: &[usize]) -> Option<usize> {
        let partner = self.tas.as_ref()?.partner(part.set)?;
        let theirs = self.groups.iter().position(|other| (other.set, other.group) == (partner, part.group))?;
        chosen.get(theirs).copied()
    }

    pub fn admission(
        &self,
        queue: &ClusterQueueState,
        sets: &[PodSetShape],
        counts: &[u32],
        flavors: &[usize],
    ) -> Admission {
        let assignments = sets.iter().zip(counts).enumerate().map(|(index, (set, count))| {
            let mut assignment =
                PodSetAssignment { name: set.name.to_string(), count: (*count).try_into().ok(), ..Default::default() };
            for (part, flavor) in self.groups.iter().zip(flavors).filter(|(part, _)| part.set == index) {
                let group = &queue.spec.groups[part.group];
                for (resource, amount) in part.amounts(counts) {
                    let resource = &group.resources[resource];
                    assignment.flavors.insert(resource.to_string(), group.flavors[*flavor].0.to_string());
                    assignment.resource_usage.insert(resource.clone(), amount.to_quantity(resource));
                }
            }
            let delayed = self.need(index, queue, counts, flavors).is_some_and(|(_, delayed)| delayed);
            assignment.delayed_topology_request = delayed.then_some(DelayedTopologyRequest::Pending);
            assignment
        });
        Admission { cluster_queue: queue.name.to_string(), pod_set_assignments: assignments.collect() }
    }
}

impl<'a> TotalRequests<'a> {
    pub fn of(
        sets: &'a [PodSetShape],
        reclaimable: &[ReclaimablePods],
        defaults: &RequestDefaults,
    ) -> Result<Self, Box<QueueReason>> {
        let requests = sets.iter().map(|set| PodRequests::of(set, defaults)).collect::<Result<_, _>>();
        Ok(Self {
            sets,
            requests: requests.map_err(QueueReason::OutOfBounds)?,
            counts: sets.iter().map(|set| set.remaining(reclaimable)).collect(),
            ignores_uncovered: defaults.config.quota_check_strategy == QuotaCheckStrategy::IgnoreUndeclared,
        })
    }

    pub fn in_queue(
        &self,
        member: &ClusterQueueState,
        flavors: &BTreeMap<Name, FlavorInfo>,
        tas: Option<TasPodSets>,
    ) -> Result<QueueRequests, Box<QueueReason>> {
        let (spec, mut parts) = (&member.spec, Vec::<GroupRequest>::new());
        for (index, (set, request)) in self.sets.iter().zip(&self.requests).enumerate() {
            self.check_wish(set, member)?;
            let mut add = |(group, resource): (usize, usize), amount, per_pod| {
                let want = ResourceRequest { resource, amount, per_pod };
                match parts.iter_mut().find(|part| (part.set, part.group) == (index, group)) {
                    Some(part) => part.resources.push(want),
                    None => parts.push(GroupRequest {
                        set: index,
                        group,
                        allowed: allowed(set, member, group, flavors),
                        resources: [want].into(),
                    }),
                }
            };
            for (name, amount) in request.per_pod.iter().filter(|(name, _)| *name != PODS && *name != JOBS) {
                let total = amount.times(self.counts[index]);
                match spec.find(name) {
                    Some(place) => add(place, amount, true),
                    None if total.is_zero() || self.ignores_uncovered => {}
                    None => {
                        let (queue, need) = (member.name.clone(), request.need(name, total));
                        return Err(Box::new(QueueReason::Uncovered { queue, need }));
                    }
                }
            }
            spec.find(PODS).into_iter().for_each(|place| add(place, Amount::from_units(1), true));
            spec.find(JOBS)
                .into_iter()
                .filter(|_| index == 0)
                .for_each(|place| add(place, Amount::from_units(1), false));
        }
        parts.shrink_to_fit();
        let min_counts =
            self.sets.iter().zip(&self.counts).map(|(set, count)| set.min_count.unwrap_or(*count).min(*count));
        Ok(QueueRequests {
            counts: self.counts.clone(),
            min_counts: min_counts.collect(),
            groups: parts,
            tas: tas.map(Box::new),
        })
    }

    /// A pod set that asks for a place in the topology needs a flavor that offers it, even if it requests nothing.
    fn check_wish(&self, set: &PodSetShape, queue: &ClusterQueueState) -> Result<(), Box<QueueReason>> {
        let misfit = |flavor: &Name| Some((flavor.clone(), queue.tas_flavors.mismatch(&set.topology, flavor, true)?));
        match set.topology.explicit.then(|| queue.spec.flavors().map(misfit).collect()).flatten() {
            Some(flavors) => Err(Box::new(self.misfits(set, queue, flavors))),
            None => Ok(()),
        }
    }

    fn misfits(
        &self,
        set: &PodSetShape,
        queue: &ClusterQueueState,
        flavors: Vec<(Name, FlavorMismatch)>,
    ) -> QueueReason {
        let pod_set = (self.sets.len() > 1).then(|| set.name.clone());
        QueueReason::NeverFits { queue: queue.name.clone(), pod_set, flavors }
    }

    /// By resource, at the smallest size that the Workload accepts.
    pub fn needs(&self, requests: &QueueRequests, spec: &ClusterQueueInfo) -> Vec<ResourceNeed> {
        let mut needs = Vec::<ResourceNeed>::new();
        for part in &requests.groups {
            for (resource, amount) in part.amounts(&requests.min_counts).filter(|(_, amount)| !amount.is_zero()) {
                let resource = &spec.groups[part.group].resources[resource];
                match needs.iter_mut().find(|need| need.resource == *resource) {
                    Some(need) => need.amount += amount,
                    None => needs.push(self.requests[part.set].need(resource, amount)),
                }
            }
        }
        needs
    }

    pub fn never_fits(
        &self,
        requests: &QueueRequests,
        queue: &ClusterQueueState,
        quota: &QuotaTree,
        flavors: &BTreeMap<Name, FlavorInfo>,
    ) -> Option<QueueReason> {
        let (part, unavoidable) = requests.preferred_flavors(queue, quota).err()?;
        let (set, request) = (&self.sets[part.set], &self.requests[part.set]);
        let too_large = |flavor| {
            part.usage(queue, flavor, &requests.min_counts).find_map(|(id, amount)| {
                let (cell, amount) = (quota.resource_node(id), amount + amount_in(&unavoidable, id));
                let need = request.need(&quota.flavor_resource_of(cell).resource, amount);
                (amount > cell.potential_available)
                    .then_some(FlavorMismatch::TooLarge { need, ceiling: cell.potential_available })
            })
        };
        let misfits = queue.spec.groups[part.group].flavors.iter().enumerate().filter_map(|(index, (name, _))| {
            Some((name.clone(), mismatch(set, queue, part.group, name, flavors).or_else(|| too_large(index))?))
        });
        Some(self.misfits(set, queue, misfits.collect()))
    }
}

fn allowed(
    set: &PodSetShape,
    queue: &ClusterQueueState,
    group: usize,
    flavors: &BTreeMap<Name, FlavorInfo>,
) -> SmallVec<[bool; 8]> {
    let listed = queue.spec.groups[group].flavors.iter();
    listed.map(|(name, _)| mismatch(set, queue, group, name, flavors).is_none()).collect()
}

/// A flavor that does not exist yet rules nothing out; its queue is inactive until it does.
fn mismatch(
    set: &PodSetShape,
    queue: &ClusterQueueState,
    group: usize,
    name: &Name,
    flavors: &BTreeMap<Name, FlavorInfo>,
) -> Option<FlavorMismatch> {
    let (flavor, pod) = (flavors.get(name)?, &set.pod.facts);
    let group_has_topology =
        queue.spec.groups[group].flavors.iter().any(|(name, _)| queue.tas_flavors.has_topology(name));
    (flavor.taints.iter().find(|taint| !taint.is_tolerated_by(&pod.tolerations)).cloned().map(FlavorMismatch::Taint))
        .or_else(|| (!pod.node_requirement.allows_labels(&flavor.labels)).then_some(FlavorMismatch::NodeLabels))
        .or_else(|| queue.tas_flavors.mismatch(&set.topology, name, group_has_topology))
}
