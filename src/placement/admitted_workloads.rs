//! What queueing has admitted: which Workload a pod belongs to, whether it may run, and on which flavors.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::charges::{Charges, Demand, Voucher, pod_counts};
use super::owner_graph::{OwnerEvent, OwnerGraph, PodSetHint};
use super::{MonotonicTime, PlacementSettings};
use crate::api::kueue::{PodSetAssignment, Workload};
use crate::dra::DraCache;
use crate::model::pod_info::{KubeletPhase, PodInfo};
use crate::model::reason::PlacementReason;
use crate::model::workload::AdmissionState;
use crate::model::{Name, NamespacedName, ObjectId, Uid};

#[derive(Clone, Default)]
pub(super) struct AdmittedWorkloads {
    settings: PlacementSettings,
    /// Behind pointers, because a hash table is up to half empty, and clones can then share them.
    workloads: HashMap<Uid, Arc<OwnedWorkload>>,
    /// From an owner to its Workloads.
    by_owner: HashMap<Uid, SmallVec<[Uid; 1]>>,
    owners: OwnerGraph,
    /// Whether each namespace's jobs can be queued. Elsewhere a job runs outside quota even if it names a queue.
    namespaces: HashMap<Name, bool>,
    pub charges: Charges,
    /// Here because a pod's claims are part of its charge. Only `ClusterState::apply_dra` changes it.
    pub dra: DraCache,
    /// Bound pods that have no record, and may have been listed before their Workloads.
    seen_early: HashMap<Uid, Arc<PodInfo>>,
    /// Whether a pod that lacked quota at the last poll may have it now.
    changed: bool,
}

/// What a pod's owners lead to.
enum Ownership<'a> {
    /// Quota is no concern of the pod.
    Unqueued,
    Workload(&'a OwnedWorkload),
    /// With the LocalQueue of the deleted job.
    Cleanup(Option<Name>),
}

#[derive(Clone)]
struct OwnedWorkload {
    id: ObjectId,
    /// Each with whether it is a pod. A pod's Workload covers that pod alone, and any other owner's all pods below it.
    owners: SmallVec<[(Uid, bool); 1]>,
    /// Empty unless the Workload's pods may run.
    pod_sets: Box<[AdmittedPodSet]>,
}

#[derive(Clone)]
struct AdmittedPodSet {
    name: Name,
    count: u32,
    flavors: Vec<Name>,
}

impl AdmittedWorkloads {
    pub fn new(settings: &PlacementSettings) -> Self {
        let charges = settings.quota.as_deref().map(Charges::new).unwrap_or_default();
        let dra = settings.quota.as_ref().map(|config| DraCache::new(&config.resources)).unwrap_or_default();
        let dra = dra.with_classes_without_numa(&settings.device_classes_without_numa);
        Self { settings: settings.clone(), charges, dra, ..Self::default() }
    }

    /// False only for a pod that [`Self::check_quota`] passes whatever the queues hold.
    pub fn concerns_quota(&self, pod: &PodInfo) -> bool {
        !matches!(self.ownership(pod), Ok(Ownership::Unqueued))
    }

    /// Returns the flavors that the pod must run on.
    pub fn check_quota(&self, pod: &PodInfo) -> Result<SmallVec<[&Name; 2]>, PlacementReason> {
        let ownership = self.ownership(pod)?;
        let mut flavors = match ownership {
            Ownership::Workload(workload) => self.check_count(workload, pod)?,
            Ownership::Unqueued | Ownership::Cleanup(_) => SmallVec::new(),
        };
        if let Some(demand) = self.demand_under(&ownership, pod)? {
            flavors.extend(self.charges.check(&demand)?);
        }
        Ok(flavors)
    }

    fn check_count<'a>(
        &self,
        workload: &'a OwnedWorkload,
        pod: &PodInfo,
    ) -> Result<SmallVec<[&'a Name; 2]>, PlacementReason> {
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

    /// What placing the pod would add to its queue's usage. `None` if it is charged already, or never will be.
    pub fn demand_of(&self, pod: &PodInfo) -> Option<Demand> {
        self.demand_under(&self.ownership(pod).ok()?, pod).ok()?
    }

    fn demand_under(&self, ownership: &Ownership, pod: &PodInfo) -> Result<Option<Demand>, PlacementReason> {
        let is_new = || self.settings.charges(pod) && self.charges.record_of(pod.uid()).is_none();
        let record = ownership.voucher().filter(|_| is_new()).and_then(|voucher| self.charges.new_record(pod, voucher));
        let Some(record) = record else { return Ok(None) };
        match self.charges.with_devices(pod, record, &self.dra) {
            Ok(record) => Ok(Some(self.charges.demand_of_pod(pod, record))),
            Err(problem) => Err(PlacementReason::Devices(Box::new(problem))),
        }
    }

    /// The admitted Workload that the pod belongs to, and its pod set.
    pub fn workload_of(&self, pod: &PodInfo) -> Option<(&Uid, &Name)> {
        let Ok(Ownership::Workload(workload)) = self.ownership(pod) else { return None };
        Some((&workload.id.uid, &workload.pod_set(&pod.pod_set).or(workload.pod_sets.first())?.name))
    }

    /// The name of that Workload. Where the owners lead to none, a pod is taken at its word, as when it is evicted.
    pub fn workload_key(&self, pod: &PodInfo) -> Option<NamespacedName> {
        match self.ownership(pod) {
            Ok(Ownership::Workload(workload)) => Some((&workload.id).into()),
            _ => pod.gang().filter(|named| pod.pod_set.is_some() && self.charges.holds_quota(named)),
        }
    }

    /// The pod set of that Workload which the pod names, and how many of its pods may run now.
    pub fn admitted_count(&self, workload: &Uid, pod: &PodInfo) -> Option<(&Name, u32)> {
        self.workloads.get(workload)?.pod_set(&pod.pod_set).map(|set| (&set.name, set.count))
    }

    /// By owners' UIDs only: anyone can copy a label. The pod's annotation merely chooses among one owner's Workloads.
    fn ownership(&self, pod: &PodInfo) -> Result<Ownership<'_>, PlacementReason> {
        let choose = |owner: &Uid| {
            let owned = self.owned_by(owner).filter(|workload| workload.id.namespace == pod.id.namespace);
            owned
                .min_by_key(|workload| (pod.workload.as_ref() != Some(&workload.id.name), workload.pod_sets.is_empty()))
        };
        let mut found = choose(pod.uid());
        let mut queued = self.owners.get(pod.uid()).is_some_and(|node| node.queued);
        let (mut unseen, mut local_queue) = (None, None);
        let (mut cleans_up, mut queued_child, mut is_traced) = (false, false, true);
        for (depth, (owner, node)) in self.owners.ancestors(pod).enumerate().filter(|(_, (owner, _))| !owner.is_pod()) {
            // What an object makes while it is being deleted cleans up after it.
            cleans_up |= depth > 0 && found.is_none() && !queued && node.is_some_and(|node| node.deleting);
            if !cleans_up && found.is_none_or(|workload| workload.pod_sets.is_empty()) {
                found =
                    choose(&owner.uid).filter(|workload| found.is_none() || !workload.pod_sets.is_empty()).or(found);
            }
            queued |= node.is_some_and(|node| node.queued);
            queued_child |= node.is_some_and(|node| node.queued_child);
            local_queue = node.and_then(|node| node.local_queue.as_ref()).or(local_queue);
            is_traced = node.is_some() || owner.kind == "Job.batch" || self.owners.is_watched(&owner.kind);
            // Other pods must not wait for an informer that is only there for queued ones.
            let is_job = depth == 0 && owner.kind == "Job.batch";
            let is_due = is_job || (pod.pod_set.is_some() && is_traced);
            unseen = (node.is_none() && is_due).then_some((if is_job { "Job" } else { "owner" }, &owner.name));
        }
        let namespace = &pod.id.namespace;
        let is_managed = self.namespaces.get(namespace).copied();
        let must_be_queued = self.settings.queues_every_pod && self.settings.charges(pod);
        match (found, unseen) {
            (Some(workload), _) => Ok(Ownership::Workload(workload)),
            _ if is_managed == Some(false) => Ok(Ownership::Unqueued),
            _ if cleans_up && (queued || queued_child || must_be_queued) => {
                Ok(Ownership::Cleanup(local_queue.cloned()))
            }
            _ if cleans_up => Ok(Ownership::Unqueued),
            _ if queued => Err(PlacementReason::NotAdmitted { workload: None }),
            (None, Some((kind, name))) => Err(PlacementReason::NotSeen { kind, name: name.clone() }),
            // The kinds of external frameworks are not watched, so an owner among them may be being deleted.
            _ if queued_child && !is_traced => Ok(Ownership::Cleanup(local_queue.cloned())),
            _ if queued_child => Err(PlacementReason::NotAdmitted { workload: None }),
            _ if must_be_queued && is_managed.is_none() => {
                Err(PlacementReason::NotSeen { kind: "Namespace", name: namespace.clone() })
            }
            _ if must_be_queued => Err(PlacementReason::NotQueued),
            (None, None) => Ok(Ownership::Unqueued),
        }
    }

    fn owned_by(&self, owner: &Uid) -> impl Iterator<Item = &OwnedWorkload> + use<'_> {
        self.by_owner.get(owner).into_iter().flatten().filter_map(|uid| self.workloads.get(uid).map(Arc::as_ref))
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

    pub fn set_placed(&mut self, pod: &Arc<PodInfo>, placed: bool) {
        self.owners.set_placed(pod, placed);
        if !placed {
            self.seen_early.remove(pod.uid());
            self.charges.release_later(pod.uid());
        } else if self.settings.charges(pod)
            && !self.charge(pod)
            && (pod.managed || pod.pod_set.is_some() || pod.owner.as_ref().is_some_and(|it| it.kind == "Job.batch"))
        {
            self.seen_early.insert(pod.uid().clone(), pod.clone());
        }
    }

    /// Where the pod is charged already, or else where its record says, or else where its owners lead.
    fn charge(&mut self, pod: &Arc<PodInfo>) -> bool {
        let by_owners = || match self.ownership(pod).ok()? {
            // A pod that ran before berth saw it was not made to clean up.
            Ownership::Cleanup(_) if pod.phase != KubeletPhase::BeforeAdmission => None,
            // Its claims may be among those that are still being listed.
            _ if pod.node.is_some() && self.dra.catalog().has_mappings() && self.dra.catalog().is_pending() => None,
            ownership => {
                let record = self.charges.new_record(pod, ownership.voucher()?)?;
                let claimed = self.charges.with_devices(pod, record.clone(), &self.dra);
                Some(claimed.unwrap_or_else(|_| self.charges.with_admitted_devices(pod, record)))
            }
        };
        let known = self.charges.record_of(pod.uid()).or(pod.charge.as_ref()).cloned();
        known.or_else(by_owners).map(|record| self.charges.charge(pod, record)).is_some()
    }

    /// Once the informers have synced.
    pub fn charge_pods_seen_early(&mut self) {
        let mut pods: Vec<_> = std::mem::take(&mut self.seen_early).into_values().collect();
        pods.sort_by_key(|pod| pod.sort_key());
        for pod in &pods {
            self.charge(pod);
        }
    }

    pub fn advance_to(&mut self, now: MonotonicTime) {
        self.changed |= self.charges.advance_to(now);
    }

    pub fn apply_owner_event(&mut self, event: OwnerEvent) {
        self.changed |= self.owners.apply(event);
    }

    pub fn set_workload(&mut self, workload: &Workload) {
        let id = ObjectId::of(&workload.metadata);
        self.unindex(&id.uid);
        if self.settings.quota.is_some() {
            self.charges.set_workload(workload);
        }
        // No pod leads to it, and it has no quota to take back.
        if workload.metadata.owner_references.is_none() && workload.status.admission.is_none() {
            return;
        }
        let mut owners = SmallVec::new();
        for reference in workload.metadata.owner_references.iter().flatten() {
            let owner = Uid::new(&reference.uid);
            self.by_owner.entry(owner.clone()).or_default().push(id.uid.clone());
            owners.push((owner, reference.kind == "Pod"));
        }
        let admission = workload.status.admission.as_ref().filter(|_| AdmissionState::of(&workload.status).may_run());
        let assignments = admission.into_iter().flat_map(|admission| &admission.pod_set_assignments);
        let pod_sets = assignments.map(|assignment| AdmittedPodSet::of(workload, assignment)).collect();
        self.workloads.insert(id.uid.clone(), Arc::new(OwnedWorkload { id, owners, pod_sets }));
    }

    pub fn remove_workload(&mut self, uid: &Uid) {
        if let Some(workload) = self.workloads.get(uid) {
            self.charges.remove_workload(&workload.id);
        }
        self.unindex(uid);
    }

    fn unindex(&mut self, uid: &Uid) {
        self.changed = true;
        for (owner, _) in
            self.workloads.remove(uid).into_iter().flat_map(|workload| Arc::unwrap_or_clone(workload).owners)
        {
            let Some(workloads) = self.by_owner.get_mut(&owner) else { continue };
            workloads.retain(|workload| workload != uid);
            if workloads.is_empty() {
                self.by_owner.remove(&owner);
            }
        }
    }

    pub fn set_namespace(&mut self, name: Name, managed: Option<bool>) {
        self.changed = true;
        match managed {
            Some(managed) => self.namespaces.insert(name, managed),
            None => self.namespaces.remove(&name),
        };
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

impl Ownership<'_> {
    fn voucher(&self) -> Option<Voucher<'_>> {
        match self {
            Self::Unqueued => None,
            Self::Workload(workload) => Some(Voucher::Workload(&workload.id)),
            Self::Cleanup(local_queue) => Some(Voucher::DeletedJob(local_queue.as_ref())),
        }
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
        let mut flavors: Vec<Name> = assignment.flavors.values().map(Name::new).collect();
        flavors.sort();
        flavors.dedup();
        let (_, count) = pod_counts(workload, assignment);
        Self { name: Name::new(&assignment.name), count, flavors }
    }
}
