//! What queueing has admitted: which Workload a pod belongs to, whether it may run, and on which flavors.

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::owner_graph::{OwnerEvent, OwnerGraph, PodSetHint};
use crate::api::kueue::{PodSetAssignment, Workload};
use crate::model::pod_info::PodInfo;
use crate::model::reason::PlacementReason;
use crate::model::workload::{AdmissionState, pod_count, remaining_pods};
use crate::model::{Name, ObjectId, Uid};

#[derive(Clone, Default)]
pub(super) struct AdmittedWorkloads {
    /// Boxed, because a hash table is up to half empty.
    workloads: HashMap<Uid, Box<OwnedWorkload>>,
    /// From an owner to its Workloads.
    by_owner: HashMap<Uid, SmallVec<[Uid; 1]>>,
    owners: OwnerGraph,
    /// Where a job runs outside quota even if it names a queue.
    unmanaged_namespaces: HashSet<Name>,
    /// Whether a pod that lacked quota at the last poll may have it now.
    changed: bool,
}

#[derive(Clone)]
struct OwnedWorkload {
    id: ObjectId,
    /// Each with whether it is a pod. A pod's Workload covers that pod alone, and any other owner's all pods below it.
    owners: SmallVec<[(Uid, bool); 1]>,
    /// Empty unless the Workload's pods may run.
    pod_sets: Vec<AdmittedPodSet>,
}

#[derive(Clone)]
struct AdmittedPodSet {
    name: Name,
    count: u32,
    flavors: Vec<Name>,
}

impl AdmittedWorkloads {
    /// Returns the flavors that the pod must run on.
    pub fn check_quota(&self, pod: &PodInfo) -> Result<SmallVec<[&Name; 2]>, PlacementReason> {
        let Some(workload) = self.find_workload(pod)? else { return Ok(SmallVec::new()) };
        let Some(first) = workload.pod_sets.first() else {
            return Err(PlacementReason::NotAdmitted { workload: Some(workload.id.name.clone()) });
        };
        let pod_set = workload.pod_set(&pod.pod_set);
        if let Some(admitted) = self.exhausted_count(workload, pod_set, pod) {
            return Err(PlacementReason::OverAdmittedCount { workload: workload.id.name.clone(), admitted });
        }
        // A pod that names none of several pod sets needs what they all need.
        let is_shared = |flavor| workload.pod_sets.iter().all(|set| set.flavors.contains(flavor));
        Ok(pod_set.unwrap_or(first).flavors.iter().filter(|flavor| pod_set.is_some() || is_shared(flavor)).collect())
    }

    /// The admitted Workload that the pod belongs to, and its pod set.
    pub fn workload_of(&self, pod: &PodInfo) -> Option<(&Uid, &Name)> {
        let workload = self.find_workload(pod).ok()??;
        Some((&workload.id.uid, &workload.pod_set(&pod.pod_set).or(workload.pod_sets.first())?.name))
    }

    /// By owners' UIDs only: anyone can copy a label. The pod's annotation merely chooses among one owner's Workloads.
    fn find_workload(&self, pod: &PodInfo) -> Result<Option<&OwnedWorkload>, PlacementReason> {
        let choose = |owner: &Uid| {
            let owned = self.owned_by(owner).filter(|workload| workload.id.namespace == pod.id.namespace);
            owned
                .min_by_key(|workload| (pod.workload.as_ref() != Some(&workload.id.name), workload.pod_sets.is_empty()))
        };
        let mut found = choose(pod.uid());
        let mut unseen = None;
        let mut queued = self.owners.get(pod.uid()).is_some_and(|node| node.queued);
        for (depth, (owner, node)) in self.owners.ancestors(pod).enumerate().filter(|(_, (owner, _))| !owner.is_pod()) {
            // What an object makes while it is being deleted cleans up after it.
            if depth > 0 && found.is_none() && !queued && node.is_some_and(|node| node.deleting) {
                return Ok(None);
            }
            if found.is_none_or(|workload| workload.pod_sets.is_empty()) {
                found =
                    choose(&owner.uid).filter(|workload| found.is_none() || !workload.pod_sets.is_empty()).or(found);
            }
            queued |= node.is_some_and(|node| node.queued);
            // Other pods must not wait for an informer that is only there for queued ones.
            let is_job = depth == 0 && owner.kind == "Job.batch";
            let is_due =
                is_job || (pod.pod_set.is_some() && (owner.kind == "Job.batch" || self.owners.is_watched(&owner.kind)));
            unseen = (node.is_none() && is_due).then_some((if is_job { "Job" } else { "owner" }, &owner.name));
        }
        match (found, unseen) {
            (Some(workload), _) => Ok(Some(workload)),
            _ if self.unmanaged_namespaces.contains(&pod.id.namespace) => Ok(None),
            _ if queued => Err(PlacementReason::NotAdmitted { workload: None }),
            (None, Some((kind, name))) => Err(PlacementReason::NotSeen { kind, name: name.clone() }),
            (None, None) => Ok(None),
        }
    }

    fn owned_by(&self, owner: &Uid) -> impl Iterator<Item = &OwnedWorkload> + use<'_> {
        self.by_owner.get(owner).into_iter().flatten().filter_map(|uid| self.workloads.get(uid).map(Box::as_ref))
    }

    /// The admitted count that other pods have used up: that of the pod's pod set, or of all pod sets together.
    fn exhausted_count(
        &self,
        workload: &OwnedWorkload,
        pod_set: Option<&AdmittedPodSet>,
        pod: &PodInfo,
    ) -> Option<u32> {
        let (mut in_all, mut in_set) = (0, 0);
        let mut count = |hint: &PodSetHint, pods: usize| {
            in_all += pods;
            if workload.pod_set(&hint.pod_set).map(|set| &set.name) == pod_set.map(|set| &set.name) {
                in_set += pods;
            }
        };
        for (owner, is_pod) in &workload.owners {
            if !is_pod {
                let names = self.owned_by(owner).map(|other| &other.id.name);
                let others: HashSet<_> = names.filter(|name| **name != workload.id.name).collect();
                let is_own = |hint: &PodSetHint| hint.workload.as_ref().is_none_or(|name| !others.contains(name));
                self.owners
                    .count_below(owner, pod.uid(), &mut |hint, pods| count(hint, if is_own(hint) { pods } else { 0 }));
            } else if let Some(hint) = self.owners.placed_pod(owner).filter(|_| owner != pod.uid()) {
                count(hint, 1);
            }
        }
        let total = workload.pod_sets.iter().fold(0_u32, |sum, set| sum.saturating_add(set.count));
        let of_set = pod_set.map(|set| set.count).filter(|count| in_set >= *count as usize);
        of_set.or((in_all >= total as usize).then_some(total))
    }

    pub fn set_placed(&mut self, pod: &PodInfo, placed: bool) {
        self.owners.set_placed(pod, placed);
    }

    pub fn apply_owner_event(&mut self, event: OwnerEvent) {
        self.changed |= self.owners.apply(event);
    }

    pub fn set_workload(&mut self, workload: &Workload) {
        let id = ObjectId::of(&workload.metadata);
        self.remove_workload(&id.uid);
        let mut owners = SmallVec::new();
        for reference in workload.metadata.owner_references.iter().flatten() {
            let owner = Uid::new(&reference.uid);
            self.by_owner.entry(owner.clone()).or_default().push(id.uid.clone());
            owners.push((owner, reference.kind == "Pod"));
        }
        let admission = workload.status.admission.as_ref().filter(|_| AdmissionState::of(&workload.status).may_run());
        let assignments = admission.into_iter().flat_map(|admission| &admission.pod_set_assignments);
        let pod_sets = assignments.map(|assignment| AdmittedPodSet::of(workload, assignment)).collect();
        self.workloads.insert(id.uid.clone(), Box::new(OwnedWorkload { id, owners, pod_sets }));
    }

    pub fn remove_workload(&mut self, uid: &Uid) {
        self.changed = true;
        for (owner, _) in self.workloads.remove(uid).into_iter().flat_map(|workload| workload.owners) {
            let Some(workloads) = self.by_owner.get_mut(&owner) else { continue };
            workloads.retain(|workload| workload != uid);
            if workloads.is_empty() {
                self.by_owner.remove(&owner);
            }
        }
    }

    pub fn set_namespace(&mut self, name: Name, managed: bool) {
        self.changed = true;
        if managed {
            self.unmanaged_namespaces.remove(&name);
        } else {
            self.unmanaged_namespaces.insert(name);
        }
    }

    pub fn has_changed(&self) -> bool {
        self.changed
    }

    pub fn mark_changed(&mut self) {
        self.changed = true;
    }

    pub fn clear_changes(&mut self) {
        self.changed = false;
    }
}

impl OwnedWorkload {
    fn pod_set(&self, name: &Option<Name>) -> Option<&AdmittedPodSet> {
        match &self.pod_sets[..] {
            [only] => Some(only),
            several => several.iter().find(|set| Some(&set.name) == name.as_ref()),
        }
    }
}

impl AdmittedPodSet {
    fn of(workload: &Workload, assignment: &PodSetAssignment) -> Self {
        let spec = workload.spec.pod_sets.iter().find(|set| set.name == assignment.name);
        let requested = spec.map_or(0, |set| pod_count(set.count));
        let remaining = remaining_pods(&workload.status.reclaimable_pods, &assignment.name, requested);
        let mut flavors: Vec<Name> = assignment.flavors.values().map(Name::new).collect();
        flavors.sort();
        flavors.dedup();
        let count = assignment.count.map_or(requested, pod_count).min(remaining);
        Self { name: Name::new(&assignment.name), count, flavors }
    }
}
