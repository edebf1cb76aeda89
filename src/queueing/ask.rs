//! A Workload's requests in the terms of one ClusterQueue.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::quota::{CellId, Quota, Usage, add_to, amount_in};
use super::request::{Defaults, Request};
use super::siting::Siting;
use super::spec::{Flavor, QueueSpec};
use super::template::PodSet;
use super::tree::Member;
use crate::api::config::QuotaCheckStrategy;
use crate::api::kueue::{Admission, DelayedTopologyRequest, PodSetAssignment, ReclaimablePods};
use crate::model::reason::{Misfit, Need, QueueReason};
use crate::model::resources::PODS;
use crate::model::{Amount, Name};
use crate::placement::topology;

/// Counts 1 for each Workload, in a queue that covers it.
pub const JOBS: &str = "jobs";

/// Pods by pod set.
pub type Counts = SmallVec<[u32; 4]>;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Ask {
    counts: Counts,
    min_counts: Counts,
    /// Ordered by pod set.
    pub parts: Vec<Part>,
    /// In a queue that has flavors with a Topology.
    pub siting: Option<Box<Siting>>,
}

/// What one pod set needs of one resource group, and so of one flavor.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Part {
    pub set: usize,
    pub group: usize,
    /// By flavor: whether taints and node labels allow it.
    pub allowed: SmallVec<[bool; 8]>,
    wants: SmallVec<[Want; 1]>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Want {
    /// Its position in the group.
    resource: usize,
    amount: Amount,
    per_pod: bool,
}

/// The pod sets of a Workload with their requests, which also know their origins.
pub struct Demand<'a> {
    pub sets: &'a [PodSet],
    pub requests: Vec<Request>,
    pub counts: Counts,
    ignores_uncovered: bool,
}

impl Part {
    /// By the resource's position in the group.
    pub fn amounts(&self, counts: &[u32]) -> impl Iterator<Item = (usize, Amount)> {
        let count = counts[self.set];
        self.wants.iter().map(move |want| (want.resource, want.amount.times(if want.per_pod { count } else { 1 })))
    }

    pub fn allowed_flavors(&self) -> impl Iterator<Item = usize> {
        (0..self.allowed.len()).filter(|flavor| self.allowed[*flavor])
    }

    /// By the cells of one flavor.
    pub fn usage(&self, member: &Member, flavor: usize, counts: &[u32]) -> impl Iterator<Item = (CellId, Amount)> {
        let cells = &member.cells[self.group][flavor];
        self.amounts(counts).map(|(resource, amount)| (cells[resource], amount))
    }
}

impl Ask {
    /// How many pods partial admission may leave out.
    pub fn spare_pods(&self) -> u64 {
        self.counts.iter().zip(&self.min_counts).map(|(count, min)| u64::from(count - min)).sum()
    }

    pub fn counts_without(&self, mut dropped: u64) -> Counts {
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
    pub fn homes(&self, member: &Member, quota: &Quota) -> Result<Vec<(usize, usize)>, (&Part, Usage)> {
        let (mut homes, mut unavoidable) = (Vec::new(), Usage::new());
        for part in &self.parts {
            let within = |flavor: usize, nominal: bool| {
                part.usage(member, flavor, &self.min_counts).all(|(id, amount)| {
                    let cell = quota.cell(id);
                    amount + amount_in(&unavoidable, id) <= if nominal { cell.total } else { cell.ceiling }
                })
            };
            let possible: SmallVec<[usize; 4]> =
                part.allowed_flavors().filter(|flavor| within(*flavor, false)).collect();
            let Some(&home) = possible.iter().find(|flavor| within(**flavor, true)).or(possible.first()) else {
                return Err((part, unavoidable));
            };
            homes.push((part.group, home));
            if possible.len() == 1 {
                part.usage(member, home, &self.min_counts)
                    .for_each(|(cell, amount)| add_to(&mut unavoidable, cell, amount));
            }
        }
        Ok(homes)
    }

    /// What a pod set needs of the nodes with these flavors, and whether it has to wait for them to be made.
    fn need(&self, set: usize, member: &Member, counts: &[u32], flavors: &[usize]) -> Option<(topology::Need, bool)> {
        let siting = self.siting.as_ref()?;
        let own = self.parts.iter().zip(flavors).filter(|(part, _)| part.set == set);
        let names: BTreeSet<_> =
            own.map(|(part, flavor)| member.spec.groups[part.group].flavors[*flavor].0.as_str()).collect();
        siting.need(set, &names, counts[set], &member.grounds)
    }

    /// For the pod sets that get their place together with their quota.
    pub fn room_needs(&self, member: &Member, counts: &[u32], flavors: &[usize]) -> Vec<topology::Need> {
        let needs = (0..counts.len()).filter_map(|set| self.need(set, member, counts, flavors));
        needs.filter(|(_, delayed)| !delayed).map(|(need, _)| need).collect()
    }

    /// The flavor that a part must take, as an earlier pod set of its group has.
    pub fn shared_flavor(&self, part: &Part, chosen: &[usize]) -> Option<usize> {
        let partner = self.siting.as_ref()?.partner(part.set)?;
        let theirs = self.parts.iter().position(|other| (other.set, other.group) == (partner, part.group))?;
        chosen.get(theirs).copied()
    }

    pub fn admission(&self, member: &Member, sets: &[PodSet], counts: &[u32], flavors: &[usize]) -> Admission {
        let assignments = sets.iter().zip(counts).enumerate().map(|(index, (set, count))| {
            let mut assignment =
                PodSetAssignment { name: set.name.to_string(), count: (*count).try_into().ok(), ..Default::default() };
            for (part, flavor) in self.parts.iter().zip(flavors).filter(|(part, _)| part.set == index) {
                let group = &member.spec.groups[part.group];
                for (resource, amount) in part.amounts(counts) {
                    let resource = &group.resources[resource];
                    assignment.flavors.insert(resource.to_string(), group.flavors[*flavor].0.to_string());
                    assignment.resource_usage.insert(resource.clone(), amount.to_quantity(resource));
                }
            }
            let delayed = self.need(index, member, counts, flavors).is_some_and(|(_, delayed)| delayed);
            assignment.delayed_topology_request = delayed.then_some(DelayedTopologyRequest::Pending);
            assignment
        });
        Admission { cluster_queue: member.name.to_string(), pod_set_assignments: assignments.collect() }
    }
}

impl<'a> Demand<'a> {
    pub fn of(
        sets: &'a [PodSet],
        reclaimable: &[ReclaimablePods],
        defaults: &Defaults,
    ) -> Result<Self, Box<QueueReason>> {
        let requests = sets.iter().map(|set| Request::of(set, defaults)).collect::<Result<_, _>>();
        Ok(Self {
            sets,
            requests: requests.map_err(QueueReason::OutOfBounds)?,
            counts: sets.iter().map(|set| set.remaining(reclaimable)).collect(),
            ignores_uncovered: defaults.config.quota_check_strategy == QuotaCheckStrategy::IgnoreUndeclared,
        })
    }

    pub fn ask(
        &self,
        member: &Member,
        flavors: &BTreeMap<Name, Flavor>,
        siting: Option<Siting>,
    ) -> Result<Ask, Box<QueueReason>> {
        let (spec, mut parts) = (&member.spec, Vec::<Part>::new());
        for (index, (set, request)) in self.sets.iter().zip(&self.requests).enumerate() {
            self.check_wish(set, member)?;
            let mut add = |(group, resource): (usize, usize), amount, per_pod| {
                let want = Want { resource, amount, per_pod };
                match parts.iter_mut().find(|part| (part.set, part.group) == (index, group)) {
                    Some(part) => part.wants.push(want),
                    None => parts.push(Part {
                        set: index,
                        group,
                        allowed: allowed(set, member, group, flavors),
                        wants: [want].into(),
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
        Ok(Ask { counts: self.counts.clone(), min_counts: min_counts.collect(), parts, siting: siting.map(Box::new) })
    }

    /// A pod set that asks for a place in the topology needs a flavor that offers it, even if it requests nothing.
    fn check_wish(&self, set: &PodSet, member: &Member) -> Result<(), Box<QueueReason>> {
        let misfit = |flavor: &Name| Some((flavor.clone(), member.grounds.misfit(&set.wish, flavor, true)?));
        match set.wish.explicit.then(|| member.spec.flavors().map(misfit).collect()).flatten() {
            Some(flavors) => Err(Box::new(self.misfits(set, member, flavors))),
            None => Ok(()),
        }
    }

    fn misfits(&self, set: &PodSet, member: &Member, flavors: Vec<(Name, Misfit)>) -> QueueReason {
        let pod_set = (self.sets.len() > 1).then(|| set.name.clone());
        QueueReason::NeverFits { queue: member.name.clone(), pod_set, flavors }
    }

    /// By resource, at the smallest size that the Workload accepts.
    pub fn needs(&self, ask: &Ask, spec: &QueueSpec) -> Vec<Need> {
        let mut needs = Vec::<Need>::new();
        for part in &ask.parts {
            for (resource, amount) in part.amounts(&ask.min_counts).filter(|(_, amount)| !amount.is_zero()) {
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
        ask: &Ask,
        member: &Member,
        quota: &Quota,
        flavors: &BTreeMap<Name, Flavor>,
    ) -> Option<QueueReason> {
        let (part, unavoidable) = ask.homes(member, quota).err()?;
        let (set, request) = (&self.sets[part.set], &self.requests[part.set]);
        let too_large = |flavor| {
            part.usage(member, flavor, &ask.min_counts).find_map(|(id, amount)| {
                let (cell, amount) = (quota.cell(id), amount + amount_in(&unavoidable, id));
                let need = request.need(&quota.pair_of(cell).resource, amount);
                (amount > cell.ceiling).then_some(Misfit::TooLarge { need, ceiling: cell.ceiling })
            })
        };
        let misfits = member.spec.groups[part.group].flavors.iter().enumerate().filter_map(|(index, (name, _))| {
            Some((name.clone(), mismatch(set, member, part.group, name, flavors).or_else(|| too_large(index))?))
        });
        Some(self.misfits(set, member, misfits.collect()))
    }
}

fn allowed(set: &PodSet, member: &Member, group: usize, flavors: &BTreeMap<Name, Flavor>) -> SmallVec<[bool; 8]> {
    let listed = member.spec.groups[group].flavors.iter();
    listed.map(|(name, _)| mismatch(set, member, group, name, flavors).is_none()).collect()
}

/// A flavor that does not exist yet rules nothing out; its queue is inactive until it does.
fn mismatch(
    set: &PodSet,
    member: &Member,
    group: usize,
    name: &Name,
    flavors: &BTreeMap<Name, Flavor>,
) -> Option<Misfit> {
    let (flavor, pod) = (flavors.get(name)?, &set.pod.facts);
    let group_has_topology =
        member.spec.groups[group].flavors.iter().any(|(name, _)| member.grounds.has_topology(name));
    (flavor.taints.iter().find(|taint| !taint.is_tolerated_by(&pod.tolerations)).cloned().map(Misfit::Taint))
        .or_else(|| (!pod.node_requirement.allows_labels(&flavor.labels)).then_some(Misfit::NodeLabels))
        .or_else(|| member.grounds.misfit(&set.wish, name, group_has_topology))
}
