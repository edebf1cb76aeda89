//! What the queues have granted: which pods may run at all, and on which flavors.

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::node_fit::{FilterContext, NumaAssignment};
use super::node_info::NodeInfo;
use super::owner_graph::{OwnerGraph, PodSetHint};
use crate::api::interned;
use crate::api::kueue::{PodSetAssignment, ResourceFlavor, Workload};
use crate::model::pod_info::PodInfo;
use crate::model::reason::PlacementReason;
use crate::model::selector::Labels;
use crate::model::taint::{Taint, Toleration};
use crate::model::{Name, ObjectId, Reason};

#[derive(Clone, Default)]
pub(super) struct AdmittedWorkloads {
    /// By the Workload's UID. Boxed, because a hash table is up to half empty.
    workloads: HashMap<Name, Box<OwnedWorkload>>,
    /// From an owner's UID to its Workloads.
    by_owner: HashMap<Name, SmallVec<[Name; 1]>>,
    pub owners: OwnerGraph,
    /// Where a job runs outside quota even if it names a queue.
    unmanaged_namespaces: HashSet<Name>,
    flavors: HashMap<Name, PlacementFlavor>,
}

#[derive(Clone)]
struct OwnedWorkload {
    id: ObjectId,
    /// Each with whether it is a pod. A pod's Workload covers that pod alone, and any other owner's all pods below it.
    owners: SmallVec<[(Name, bool); 1]>,
    /// Empty unless its pods may run.
    pod_sets: Vec<AdmittedPodSet>,
}

#[derive(Clone)]
struct AdmittedPodSet {
    pod_set: Name,
    count: u32,
    flavors: Vec<Name>,
}

#[derive(Clone)]
struct PlacementFlavor {
    labels: Labels,
    taints: Vec<Taint>,
    tolerations: Vec<Toleration>,
}

/// The labels that a node needs for each of a pod's flavors.
#[derive(Default, Hash)]
pub(super) struct FlavorConstraints<'a>(SmallVec<[(&'a Name, &'a Labels); 2]>);

impl FlavorConstraints<'_> {
    /// The flavors' labels, and then everything that the node itself decides.
    pub fn filter(
        &self,
        node: &NodeInfo,
        pod: &PodInfo,
        context: FilterContext<'_>,
    ) -> Result<Option<NumaAssignment>, Reason> {
        self.check_labels(node)?;
        node.check_fit(pod, context)
    }

    pub fn check_labels(&self, node: &NodeInfo) -> Result<(), Reason> {
        for (flavor, needed) in self.0.iter().filter(|(_, needed)| needed.iter().next().is_some()) {
            let facts =
                node.facts().ok_or_else(|| PlacementReason::NotSeen { kind: "Node", name: node.name.clone() })?;
            if let Some((key, value)) = needed.first_missing_from(&facts.labels) {
                let (flavor, key, value) = ((*flavor).clone(), key.clone(), value.clone());
                return Err(PlacementReason::FlavorLabel { flavor, key, value }.into());
            }
        }
        Ok(())
    }
}

impl AdmittedWorkloads {
    /// Quota and flavor taints: what holds for the pod on every node.
    pub fn flavor_constraints(&self, pod: &PodInfo) -> Result<FlavorConstraints<'_>, PlacementReason> {
        if let Some(flaw) = &pod.unplaceable {
            return Err((**flaw).clone());
        }
        let Some(claim) = self.claim_of(pod)? else { return Ok(FlavorConstraints::default()) };
        let Some(first) = claim.pod_sets.first() else {
            return Err(PlacementReason::NotAdmitted { workload: Some(claim.id.name.clone()) });
        };
        let grant = claim.grant_for(&pod.pod_set);
        if let Some(admitted) = self.exhausted(claim, grant, pod) {
            return Err(PlacementReason::OverAdmittedCount { workload: claim.id.name.clone(), admitted });
        }
        // A pod that names none of several pod sets needs what they all need.
        let is_needed = |name: &&Name| grant.is_some() || claim.pod_sets.iter().all(|it| it.flavors.contains(name));
        let needs = grant.unwrap_or(first).flavors.iter().filter(is_needed).map(|name| {
            let flavor =
                self.flavors.get(name).ok_or_else(|| PlacementReason::FlavorMissing { flavor: name.clone() })?;
            let tolerations = || pod.facts.tolerations.iter().chain(&flavor.tolerations);
            match flavor.taints.iter().find(|taint| !taint.is_tolerated_by(tolerations())) {
                Some(taint) => Err(PlacementReason::FlavorTaint { flavor: name.clone(), taint: taint.clone() }),
                None => Ok((name, &flavor.labels)),
            }
        });
        needs.collect::<Result<_, _>>().map(FlavorConstraints)
    }

    /// The UID of the admitted Workload that the pod belongs to, and its pod set.
    pub fn workload_of(&self, pod: &PodInfo) -> Option<(&Name, &Name)> {
        let claim = self.claim_of(pod).ok()??;
        Some((&claim.id.uid, &claim.grant_for(&pod.pod_set).or(claim.pod_sets.first())?.pod_set))
    }

    /// By owners' UIDs only: anyone can copy a label. The pod's annotation merely chooses among one owner's Workloads.
    fn claim_of(&self, pod: &PodInfo) -> Result<Option<&OwnedWorkload>, PlacementReason> {
        let choose = |owner: &Name| {
            let claims = self.owned_by(owner).filter(|claim| claim.id.namespace == pod.id.namespace);
            claims.min_by_key(|claim| (pod.workload.as_ref() != Some(&claim.id.name), claim.pod_sets.is_empty()))
        };
        let (mut found, mut unseen) = (choose(pod.uid()), None);
        let mut queued = self.owners.get(pod.uid()).is_some_and(|link| link.queued);
        for (depth, (owner, link)) in self.owners.ancestors(pod).enumerate().filter(|(_, (owner, _))| !owner.is_pod()) {
            // What an object makes while it is being deleted cleans up after it.
            if depth > 0 && found.is_none() && !queued && link.is_some_and(|link| link.deleting) {
                return Ok(None);
            }
            if found.is_none_or(|claim| claim.pod_sets.is_empty()) {
                found = choose(&owner.uid).filter(|claim| found.is_none() || !claim.pod_sets.is_empty()).or(found);
            }
            queued |= link.is_some_and(|link| link.queued);
            // Other pods must not wait for a watch that is only there for queued ones.
            let is_job = depth == 0 && owner.kind == "Job.batch";
            let is_due =
                is_job || (pod.pod_set.is_some() && (owner.kind == "Job.batch" || self.owners.is_watched(&owner.kind)));
            unseen = (link.is_none() && is_due).then_some((if is_job { "Job" } else { "owner" }, &owner.name));
        }
        match (found, unseen) {
            (Some(claim), _) => Ok(Some(claim)),
            _ if self.unmanaged_namespaces.contains(&pod.id.namespace) => Ok(None),
            _ if queued => Err(PlacementReason::NotAdmitted { workload: None }),
            (None, Some((kind, name))) => Err(PlacementReason::NotSeen { kind, name: name.clone() }),
            (None, None) => Ok(None),
        }
    }

    fn owned_by(&self, owner: &Name) -> impl Iterator<Item = &OwnedWorkload> + use<'_> {
        self.by_owner.get(owner).into_iter().flatten().filter_map(|uid| self.workloads.get(uid).map(Box::as_ref))
    }

    /// The admitted count that leaves no room for this pod: its pod set's, or that of all pod sets together.
    fn exhausted(&self, claim: &OwnedWorkload, grant: Option<&AdmittedPodSet>, pod: &PodInfo) -> Option<u32> {
        let (mut in_all, mut in_set) = (0, 0);
        let mut count = |tag: &PodSetHint, pods: usize| {
            in_all += pods;
            in_set += if claim.grant_for(&tag.pod_set).map(|it| &it.pod_set) == grant.map(|it| &it.pod_set) {
                pods
            } else {
                0
            };
        };
        for (owner, is_pod) in &claim.owners {
            if *is_pod {
                self.owners.placed_pod(owner).filter(|_| owner != pod.uid()).into_iter().for_each(|tag| count(tag, 1));
                continue;
            }
            let others: HashSet<_> =
                self.owned_by(owner).map(|it| &it.id.name).filter(|it| **it != claim.id.name).collect();
            let is_own = |tag: &PodSetHint| tag.workload.as_ref().is_none_or(|name| !others.contains(name));
            self.owners.count_below(owner, pod.uid(), &mut |tag, pods| count(tag, if is_own(tag) { pods } else { 0 }));
        }
        let total = claim.pod_sets.iter().fold(0_u32, |sum, grant| sum.saturating_add(grant.count));
        let limits = [grant.map(|grant| (in_set, grant.count)), Some((in_all, total))];
        limits
            .into_iter()
            .flatten()
            .find(|(placed, admitted)| *placed >= *admitted as usize)
            .map(|(_, admitted)| admitted)
    }

    pub fn set_placed(&mut self, pod: &PodInfo, placed: bool) {
        self.owners.set_placed(pod, placed);
    }

    pub fn set_workload(&mut self, workload: &Workload) {
        let id = ObjectId::of(&workload.metadata);
        let uid = id.uid.clone();
        self.remove_workload(&uid);
        let owners: SmallVec<_> = workload
            .metadata
            .owner_references
            .iter()
            .flatten()
            .map(|it| (interned(&it.uid), it.kind == "Pod"))
            .collect();
        for (owner, _) in &owners {
            self.by_owner.entry(Name::clone(owner)).or_default().push(uid.clone());
        }
        let may_run = workload.is_admitted() && !workload.is_evicted() && !workload.is_finished();
        let assignments = workload.status.admission.iter().filter(|_| may_run).flat_map(|it| &it.pod_set_assignments);
        let pod_sets = assignments.map(|assignment| AdmittedPodSet::of(workload, assignment)).collect();
        self.workloads.insert(uid, Box::new(OwnedWorkload { id, owners, pod_sets }));
    }

    pub fn remove_workload(&mut self, uid: &Name) {
        for (owner, _) in self.workloads.remove(uid).into_iter().flat_map(|claim| claim.owners) {
            let Some(workloads) = self.by_owner.get_mut(&owner) else { continue };
            workloads.retain(|workload| workload != uid);
            if workloads.is_empty() {
                self.by_owner.remove(&owner);
            }
        }
    }

    pub fn set_namespace(&mut self, name: Name, managed: bool) {
        if managed {
            self.unmanaged_namespaces.remove(&name);
        } else {
            self.unmanaged_namespaces.insert(name);
        }
    }

    pub fn set_flavor(&mut self, name: Name, flavor: Option<&ResourceFlavor>) {
        let Some(ResourceFlavor { spec, .. }) = flavor else {
            self.flavors.remove(&name);
            return;
        };
        let flavor = PlacementFlavor {
            labels: spec.node_labels.iter().collect(),
            taints: spec.node_taints.iter().map(Taint::from).filter(Taint::blocks_scheduling).collect(),
            tolerations: spec.tolerations.iter().map(Toleration::from).collect(),
        };
        self.flavors.insert(name, flavor);
    }
}

impl OwnedWorkload {
    fn grant_for(&self, pod_set: &Option<Name>) -> Option<&AdmittedPodSet> {
        match &self.pod_sets[..] {
            [only] => Some(only),
            several => several.iter().find(|grant| Some(&grant.pod_set) == pod_set.as_ref()),
        }
    }
}

impl AdmittedPodSet {
    fn of(workload: &Workload, assignment: &PodSetAssignment) -> Self {
        let asked = workload.spec.pod_sets.iter().find(|it| it.name == assignment.name).map_or(0, |it| it.count);
        let reclaimed = workload.status.reclaimable_pods.iter().find(|it| it.name == assignment.name);
        // Reclaimable pods count down from the size asked for, even where fewer were admitted.
        let needed = asked.saturating_sub(reclaimed.map_or(0, |it| it.count));
        let mut flavors: Vec<Name> = assignment.flavors.values().map(Name::new).collect();
        flavors.sort();
        flavors.dedup();
        let count = assignment.count.unwrap_or(asked).min(needed).try_into().unwrap_or(0);
        Self { pod_set: Name::new(&assignment.name), count, flavors }
    }
}
