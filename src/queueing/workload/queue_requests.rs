//! A Workload's requests in the terms of one ClusterQueue.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::pod_requests::PodRequests;
use super::{PodSetShape, PreviousSlice, RequestDefaults, WorkloadId, slices};
use crate::api::config::QuotaCheckStrategy;
use crate::api::kueue::{Admission, DelayedTopologyRequest, PodSetAssignment, ReclaimablePods};
use crate::model::flavor::FlavorInfo;
use crate::model::reason::{FlavorMismatch, QueueReason, ResourceNeed};
use crate::model::resources::{JOBS, PODS};
use crate::model::workload::remaining_pods;
use crate::model::{Amount, Name, Resources};
use crate::queueing::cache::{
    ClusterQueueInfo, ClusterQueueState, GroupFlavor, GroupResource, QuotaIndex, QuotaTree, QuotaUsage, add_to,
    amount_in,
};
use crate::queueing::tas::{PodSetTasRequest, TasPodSets};
use crate::topology::TasRequest;

/// Pods by pod set.
pub type PodSetCounts = SmallVec<[u32; 4]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QueueRequests {
    counts: PodSetCounts,
    min_counts: PodSetCounts,
    /// Ordered by pod set.
    pub groups: Vec<GroupRequest>,
    /// In a queue that has flavors with a Topology.
    pub tas: Option<Box<TasPodSets>>,
    /// The slice whose quota the Workload takes over.
    pub replaces: Option<WorkloadId>,
}

/// What one pod set needs of one resource group, and so of one flavor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GroupRequest {
    pub set: usize,
    pub group: usize,
    /// By flavor: whether taints and node labels allow it.
    pub allowed: SmallVec<[bool; 8]>,
    resources: SmallVec<[ResourceRequest; 1]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ResourceRequest {
    /// Its position in the group.
    resource: usize,
    amount: Amount,
    per_pod: bool,
    /// What the slice that it replaces holds of the total.
    held: Amount,
}

/// The pod sets of a Workload with their requests, which also know their origins.
pub struct TotalRequests<'a> {
    sets: &'a [PodSetShape],
    requests: Vec<PodRequests>,
    counts: PodSetCounts,
    ignores_uncovered: bool,
}

impl GroupRequest {
    /// What has to be free, by the resource's position in the group.
    pub fn amounts(&self, counts: &[u32]) -> impl Iterator<Item = (usize, Amount)> {
        self.totals(counts).zip(&self.resources).map(|((resource, total), each)| (resource, total.less(each.held)))
    }

    /// With what the Workload takes over from another slice.
    fn totals(&self, counts: &[u32]) -> impl Iterator<Item = (usize, Amount)> {
        let count = counts[self.set];
        self.resources.iter().map(move |each| (each.resource, each.amount.times(if each.per_pod { count } else { 1 })))
    }

    pub fn allowed_flavors(&self) -> impl Iterator<Item = usize> {
        (0..self.allowed.len()).filter(|flavor| self.allowed[*flavor])
    }

    pub fn flavor(&self, flavor: usize) -> GroupFlavor {
        GroupFlavor { group: self.group, flavor }
    }

    /// In the quotas of one flavor.
    pub fn usage(
        &self,
        queue: &ClusterQueueState,
        flavor: usize,
        counts: &[u32],
    ) -> impl Iterator<Item = (QuotaIndex, Amount)> {
        in_quotas(&queue.quotas[self.group][flavor], self.amounts(counts))
    }

    fn total_usage(
        &self,
        queue: &ClusterQueueState,
        flavor: usize,
        counts: &[u32],
    ) -> impl Iterator<Item = (QuotaIndex, Amount)> {
        in_quotas(&queue.quotas[self.group][flavor], self.totals(counts))
    }
}

fn in_quotas(
    quotas: &[QuotaIndex],
    amounts: impl Iterator<Item = (usize, Amount)>,
) -> impl Iterator<Item = (QuotaIndex, Amount)> {
    amounts.map(move |(resource, amount)| (quotas[resource], amount))
}

impl QueueRequests {
    /// Keeps to the flavors of that slice, and asks only for what it does not hold. Returns false if the queue would
    /// not give exactly those, as the job's pods would then be charged under two different admissions.
    pub fn replace(&mut self, previous: &PreviousSlice, queue: &ClusterQueueState) -> bool {
        let Some(admission) = previous.status.admission.as_ref().filter(|it| it.cluster_queue == queue.name) else {
            return false;
        };
        let (mut held, mut matched) = (slices::totals(&previous.usage), 0);
        for request in &mut self.groups {
            let group = &queue.spec.groups[request.group];
            let assignment = admission.pod_set_assignments.iter().find(|it| previous.sets[request.set].name == it.name);
            for each in &mut request.resources {
                let resource = &group.resources[each.resource];
                let Some(flavor) = assignment.and_then(|it| it.flavors.get(resource.as_str())) else { return false };
                for (allowed, listed) in request.allowed.iter_mut().zip(&group.flavors) {
                    *allowed &= listed.name == *flavor;
                }
                let left = held.entry((Name::new(flavor), resource.clone())).or_default();
                each.held = each.amount.times(if each.per_pod { self.counts[request.set] } else { 1 }).min(*left);
                *left = left.less(each.held);
                matched += 1;
            }
        }
        self.replaces = Some(previous.id);
        matched == admission.pod_set_assignments.iter().map(|set| set.flavors.len()).sum::<usize>()
            && self.groups.iter().all(|request| request.allowed.contains(&true))
    }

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

    pub fn allows(&self, GroupFlavor { group, flavor }: GroupFlavor) -> bool {
        self.groups.iter().any(|request| request.group == group && request.allowed[flavor])
    }

    /// For each group request, the flavor in which it stands the best chance: the first where the queue's own quota is
    /// enough, else the first where borrowing can be. Or the request that cannot fit even if nothing else runs, with
    /// what the earlier ones have no choice but to take.
    pub fn preferred_flavors(
        &self,
        queue: &ClusterQueueState,
        quota: &QuotaTree,
    ) -> Result<Vec<GroupFlavor>, (&GroupRequest, QuotaUsage)> {
        let mut preferred = Vec::new();
        let mut unavoidable = QuotaUsage::new();
        for request in &self.groups {
            let fits = |flavor: usize, nominal: bool| {
                request.total_usage(queue, flavor, &self.min_counts).all(|(index, amount)| {
                    let node = quota.resource_node(index);
                    let limit = if nominal { node.subtree_quota } else { node.potential_available };
                    amount + amount_in(&unavoidable, index) <= limit
                })
            };
            let possible: SmallVec<[_; 4]> = request.allowed_flavors().filter(|flavor| fits(*flavor, false)).collect();
            let Some(&flavor) = possible.iter().find(|flavor| fits(**flavor, true)).or(possible.first()) else {
                return Err((request, unavoidable));
            };
            preferred.push(request.flavor(flavor));
            if possible.len() == 1 {
                for (index, amount) in request.total_usage(queue, flavor, &self.min_counts) {
                    add_to(&mut unavoidable, index, amount);
                }
            }
        }
        Ok(preferred)
    }

    fn tas_request(
        &self,
        set: usize,
        queue: &ClusterQueueState,
        count: u32,
        flavors: &[usize],
    ) -> Option<PodSetTasRequest> {
        let tas = self.tas.as_ref()?;
        let own = self.groups.iter().zip(flavors).filter(|(request, _)| request.set == set);
        let names: BTreeSet<_> =
            own.map(|(request, flavor)| queue.spec.flavor_name(request.flavor(*flavor)).as_str()).collect();
        tas.request(set, &names, count, &queue.tas_flavors)
    }

    /// For the pod sets that get their topology assignment together with their quota.
    pub fn tas_requests(&self, queue: &ClusterQueueState, counts: &[u32], flavors: &[usize]) -> Vec<TasRequest> {
        let all = counts.iter().enumerate().filter_map(|(set, count)| self.tas_request(set, queue, *count, flavors));
        all.filter(|set| !set.delayed).map(|set| set.request).collect()
    }

    /// The flavor that a request must take, as an earlier pod set of its pod set group has.
    pub fn shared_flavor(&self, request: &GroupRequest, chosen: &[usize]) -> Option<usize> {
        let partner = self.tas.as_ref()?.partner(request.set)?;
        let theirs = self.groups.iter().position(|other| (other.set, other.group) == (partner, request.group))?;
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
            for (request, flavor) in self.groups.iter().zip(flavors).filter(|(request, _)| request.set == index) {
                let group = &queue.spec.groups[request.group];
                for (resource, amount) in request.totals(counts) {
                    let resource = &group.resources[resource];
                    assignment.flavors.insert(resource.to_string(), group.flavors[*flavor].name.to_string());
                    assignment.resource_usage.insert(resource.clone(), amount.to_quantity(resource));
                }
            }
            let delayed = self.tas_request(index, queue, *count, flavors).is_some_and(|set| set.delayed);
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
            requests: requests?,
            counts: sets.iter().map(|set| remaining_pods(reclaimable, &set.name, set.count)).collect(),
            ignores_uncovered: defaults.config.quota_check_strategy == QuotaCheckStrategy::IgnoreUndeclared,
        })
    }

    /// What all the pods of each pod set count for.
    pub fn by_pod_set(&self) -> impl Iterator<Item = (&Name, Resources)> {
        self.sets.iter().zip(&self.requests).zip(&self.counts).map(|((set, requests), count)| {
            (&set.name, requests.per_pod.iter().map(|(name, amount)| (name.clone(), amount.times(*count))).collect())
        })
    }

    pub fn in_queue(
        &self,
        queue: &ClusterQueueState,
        flavors: &BTreeMap<Name, FlavorInfo>,
        tas: Option<TasPodSets>,
    ) -> Result<QueueRequests, Box<QueueReason>> {
        let mut groups = Vec::<GroupRequest>::new();
        for (index, (set, requests)) in self.sets.iter().zip(&self.requests).enumerate() {
            // A pod set with a topology request needs a flavor that offers it, even if it requests no resources.
            let mismatch_of =
                |name: &Name| Some((name.clone(), queue.tas_flavors.mismatch(&set.topology, name, true)?));
            if set.topology.explicit
                && let Some(all) = queue.spec.flavors().map(mismatch_of).collect()
            {
                return Err(Box::new(self.no_flavor_fits(set, queue, all)));
            }
            let mut add = |GroupResource { group, resource }, amount, per_pod| {
                let request = ResourceRequest { resource, amount, per_pod, held: Amount::ZERO };
                if let Some(known) = groups.iter_mut().find(|known| (known.set, known.group) == (index, group)) {
                    return known.resources.push(request);
                }
                let listed = queue.spec.groups[group].flavors.iter();
                let allowed = listed.map(|flavor| mismatch(set, queue, group, &flavor.name, flavors).is_none());
                groups.push(GroupRequest {
                    set: index,
                    group,
                    allowed: allowed.collect(),
                    resources: [request].into(),
                });
            };
            for (name, amount) in requests.per_pod.iter().filter(|(name, _)| *name != PODS && *name != JOBS) {
                let total = amount.times(self.counts[index]);
                if let Some(resource) = queue.spec.find_resource(name) {
                    add(resource, amount, true);
                } else if !total.is_zero() && !self.ignores_uncovered {
                    let need = requests.need(name, total);
                    return Err(Box::new(QueueReason::Uncovered { queue: queue.name.clone(), need }));
                }
            }
            if let Some(pods) = queue.spec.find_resource(PODS) {
                add(pods, Amount::from_units(1), true);
            }
            if let Some(jobs) = queue.spec.find_resource(JOBS).filter(|_| index == 0) {
                add(jobs, Amount::from_units(1), false);
            }
        }
        groups.shrink_to_fit();
        let counts = self.counts.clone();
        let min_counts = self.sets.iter().zip(&counts).map(|(set, &count)| set.min_count.unwrap_or(count).min(count));
        Ok(QueueRequests { min_counts: min_counts.collect(), counts, groups, tas: tas.map(Box::new), replaces: None })
    }

    fn no_flavor_fits(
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
        for request in &requests.groups {
            for (resource, amount) in request.amounts(&requests.min_counts).filter(|(_, amount)| !amount.is_zero()) {
                let resource = &spec.groups[request.group].resources[resource];
                match needs.iter_mut().find(|need| need.resource == *resource) {
                    Some(need) => need.amount += amount,
                    None => needs.push(self.requests[request.set].need(resource, amount)),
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
        let (request, unavoidable) = requests.preferred_flavors(queue, quota).err()?;
        let set = &self.sets[request.set];
        let too_large = |flavor| {
            request.total_usage(queue, flavor, &requests.min_counts).find_map(|(index, amount)| {
                let amount = amount + amount_in(&unavoidable, index);
                let need = self.requests[request.set].need(&quota.flavor_resource_of(index).resource, amount);
                let node = quota.resource_node(index);
                let ceiling = node.potential_available;
                let is_binding = |limit: &Amount| node.parent.is_some() && node.subtree_quota + *limit == ceiling;
                let borrowing_limit = node.limits.borrowing.filter(is_binding);
                (amount > ceiling).then(|| FlavorMismatch::TooLarge { need: Box::new(need), ceiling, borrowing_limit })
            })
        };
        let listed = queue.spec.groups[request.group].flavors.iter().map(|flavor| &flavor.name);
        let mismatches = listed.enumerate().filter_map(|(position, name)| {
            Some((name.clone(), mismatch(set, queue, request.group, name, flavors).or_else(|| too_large(position))?))
        });
        Some(self.no_flavor_fits(set, queue, mismatches.collect()))
    }
}

/// A flavor that does not exist yet rules nothing out; its queue is inactive until it does.
fn mismatch(
    set: &PodSetShape,
    queue: &ClusterQueueState,
    group: usize,
    name: &Name,
    flavors: &BTreeMap<Name, FlavorInfo>,
) -> Option<FlavorMismatch> {
    let flavor = flavors.get(name)?;
    if let Some(taint) = flavor.untolerated_taint(&set.pod.facts.tolerations) {
        return Some(FlavorMismatch::Taint(taint.clone()));
    }
    if !set.pod.facts.node_requirement.allows_labels(&flavor.labels) {
        return Some(FlavorMismatch::NodeLabels);
    }
    let listed = &queue.spec.groups[group].flavors;
    let group_has_topology = listed.iter().any(|flavor| queue.tas_flavors.has_topology(&flavor.name));
    queue.tas_flavors.mismatch(&set.topology, name, group_has_topology)
}
