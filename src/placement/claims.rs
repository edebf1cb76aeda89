//! What the queues have granted: which pods may run at all, and on which flavors.

use std::collections::BTreeMap;
use std::iter::successors;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::Pod;
use super::fit::{Context, Pinning};
use super::node::Node;
use crate::api::kueue::{PodSetAssignment, ResourceFlavor, Workload};
use crate::model::reason::PlacementReason;
use crate::model::selector::Labels;
use crate::model::taint::{Taint, Toleration};
use crate::model::{Name, ObjectId, Reason};

/// Owner references can form a loop.
const MOST_ANCESTORS: usize = 12;

#[derive(Default)]
pub(super) struct Claims {
    /// By the Workload's UID.
    claims: HashMap<Name, Claim>,
    /// From an owner's UID to its Workloads; there are two while one replaces the other.
    by_owner: HashMap<Name, SmallVec<[Name; 1]>>,
    jobs: HashMap<Name, Job>,
    /// Where a Job runs outside quota even if it names a queue.
    unmanaged_namespaces: HashSet<Name>,
    flavors: HashMap<Name, Flavor>,
    /// From an owner's UID to its reserved or bound pods, and their pod sets.
    placed: HashMap<Name, BTreeMap<Name, Option<Name>>>,
}

struct Claim {
    uid: Name,
    namespace: Name,
    name: Name,
    owners: SmallVec<[Name; 1]>,
    /// Empty unless its pods may run.
    pod_sets: Vec<Grant>,
}

struct Grant {
    pod_set: Name,
    count: u32,
    flavors: Vec<Name>,
}

struct Job {
    queued: bool,
    parent: Option<Name>,
}

struct Flavor {
    labels: Labels,
    taints: Vec<Taint>,
    tolerations: Vec<Toleration>,
}

/// The labels that a node needs for each of a pod's flavors.
#[derive(Default)]
pub(super) struct Entitlement<'a>(SmallVec<[(&'a Name, &'a Labels); 2]>);

impl Entitlement<'_> {
    /// The flavors' labels, and then everything that the node itself decides.
    pub fn judge(&self, node: &Node, pod: &Pod, context: Context<'_>) -> Result<Option<Pinning>, Reason> {
        for (flavor, needed) in self.0.iter().filter(|(_, needed)| needed.iter().next().is_some()) {
            let facts =
                node.facts().ok_or_else(|| PlacementReason::NotSeen { kind: "Node", name: node.name.clone() })?;
            if let Some((key, value)) = needed.first_missing_from(&facts.labels) {
                let (flavor, key, value) = ((*flavor).clone(), key.clone(), value.clone());
                return Err(PlacementReason::FlavorLabel { flavor, key, value }.into());
            }
        }
        node.judge(pod, context)
    }
}

impl Claims {
    /// Quota and flavor taints: what holds for the pod on every node.
    pub fn entitlement(&self, pod: &Pod) -> Result<Entitlement<'_>, PlacementReason> {
        if let Some(flaw) = &pod.flaw {
            return Err((**flaw).clone());
        }
        let Some(claim) = self.claim_of(pod)? else { return Ok(Entitlement::default()) };
        let named = claim.pod_sets.iter().find(|grant| Some(&grant.pod_set) == pod.pod_set.as_ref());
        let Some(grant) = named.or(claim.pod_sets.first()) else {
            return Err(PlacementReason::NotAdmitted { workload: Some(claim.name.clone()) });
        };
        // A Workload that names the pod itself has room for it, however many siblings its controller makes.
        let siblings =
            if claim.owners.contains(pod.uid()) { 0 } else { self.placed_beside(pod, claim.pod_sets.len() > 1) };
        if siblings >= grant.count as usize {
            return Err(PlacementReason::OverAdmittedCount { workload: claim.name.clone(), admitted: grant.count });
        }
        let needs = grant.flavors.iter().map(|name| {
            let flavor =
                self.flavors.get(name).ok_or_else(|| PlacementReason::FlavorMissing { flavor: name.clone() })?;
            let tolerations = || pod.facts.tolerations.iter().chain(&flavor.tolerations);
            match flavor.taints.iter().find(|taint| !taint.is_tolerated_by(tolerations())) {
                Some(taint) => Err(PlacementReason::FlavorTaint { flavor: name.clone(), taint: taint.clone() }),
                None => Ok((name, &flavor.labels)),
            }
        });
        needs.collect::<Result<_, _>>().map(Entitlement)
    }

    /// The UID of the admitted Workload that the pod belongs to, and its pod set.
    pub fn workload_of(&self, pod: &Pod) -> Option<(&Name, &Name)> {
        let claim = self.claim_of(pod).ok()??;
        let named = claim.pod_sets.iter().find(|grant| Some(&grant.pod_set) == pod.pod_set.as_ref());
        Some((&claim.uid, &named.or(claim.pod_sets.first())?.pod_set))
    }

    /// By owners' UIDs only: anyone can copy a label.
    fn claim_of(&self, pod: &Pod) -> Result<Option<&Claim>, PlacementReason> {
        let owner = pod.owner.as_ref();
        let job = owner.and_then(|owner| self.jobs.get(&owner.uid));
        let ancestors = successors(owner.map(|owner| &owner.uid), |uid| self.jobs.get(*uid)?.parent.as_ref());
        let workloads = [pod.uid()]
            .into_iter()
            .chain(ancestors.take(MOST_ANCESTORS))
            .filter_map(|uid| self.by_owner.get(uid))
            .flatten();
        let claims = workloads.filter_map(|uid| self.claims.get(uid)).filter(|it| it.namespace == pod.id.namespace);
        match (claims.min_by_key(|claim| claim.pod_sets.is_empty()), job, owner.and_then(|owner| owner.job.as_ref())) {
            (Some(claim), ..) => Ok(Some(claim)),
            _ if self.unmanaged_namespaces.contains(&pod.id.namespace) => Ok(None),
            (None, Some(Job { queued: true, .. }), _) => Err(PlacementReason::NotAdmitted { workload: None }),
            (None, None, Some(name)) => Err(PlacementReason::NotSeen { kind: "Job", name: name.clone() }),
            (None, ..) => Ok(None),
        }
    }

    fn placed_beside(&self, pod: &Pod, by_pod_set: bool) -> usize {
        let Some(placed) = pod.owner.as_ref().and_then(|owner| self.placed.get(&owner.uid)) else { return 0 };
        if by_pod_set {
            placed.iter().filter(|(uid, pod_set)| *uid != pod.uid() && **pod_set == pod.pod_set).count()
        } else {
            placed.len() - usize::from(placed.contains_key(pod.uid()))
        }
    }

    /// A pod that is being deleted gives up its place, as its controller replaces it at once.
    pub fn set_placed(&mut self, pod: &Pod, placed: bool) {
        let Some(owner) = &pod.owner else { return };
        if placed && !pod.deleting {
            self.placed.entry(owner.uid.clone()).or_default().insert(pod.uid().clone(), pod.pod_set.clone());
        } else if let Some(siblings) = self.placed.get_mut(&owner.uid) {
            siblings.remove(pod.uid());
            if siblings.is_empty() {
                self.placed.remove(&owner.uid);
            }
        }
    }

    pub fn set_workload(&mut self, workload: &Workload) {
        let ObjectId { namespace, name, uid } = ObjectId::of(&workload.metadata);
        self.remove_workload(&uid);
        let owners: SmallVec<_> =
            workload.metadata.owner_references.iter().flatten().map(|it| Name::new(&it.uid)).collect();
        for owner in &owners {
            self.by_owner.entry(Name::clone(owner)).or_default().push(uid.clone());
        }
        let may_run = workload.is_admitted() && !workload.is_evicted() && !workload.is_finished();
        let assignments = workload.status.admission.iter().filter(|_| may_run).flat_map(|it| &it.pod_set_assignments);
        let pod_sets = assignments.map(|assignment| Grant::of(workload, assignment)).collect();
        self.claims.insert(uid.clone(), Claim { uid, namespace, name, owners, pod_sets });
    }

    pub fn remove_workload(&mut self, uid: &Name) {
        for owner in self.claims.remove(uid).into_iter().flat_map(|claim| claim.owners) {
            let Some(workloads) = self.by_owner.get_mut(&owner) else { continue };
            workloads.retain(|workload| workload != uid);
            if workloads.is_empty() {
                self.by_owner.remove(&owner);
            }
        }
    }

    pub fn set_job(&mut self, uid: Name, queued: bool, parent: Option<Name>) {
        self.jobs.insert(uid, Job { queued, parent });
    }

    pub fn remove_job(&mut self, uid: &Name) {
        self.jobs.remove(uid);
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
        let flavor = Flavor {
            labels: spec.node_labels.iter().collect(),
            taints: spec.node_taints.iter().map(Taint::from).filter(Taint::blocks_scheduling).collect(),
            tolerations: spec.tolerations.iter().map(Toleration::from).collect(),
        };
        self.flavors.insert(name, flavor);
    }
}

impl Grant {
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
