//! What lists and searches need of each Workload and Pod.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::Serialize;
use serde_json::Value;

use super::{JobStatus, ManifestKey, RawManifest};
use crate::api::json::items;
use crate::api::kueue::{
    Admission, Condition, Conditions, ELASTIC_JOB_GATE, PodSetAssignment, Workload, WorkloadStatus, condition, reason,
};
use crate::api::meta;
use crate::api::pod::PodView;
use crate::model::slice::{SliceInfo, is_past_slice, named_by_pod};
use crate::model::workload::{AdmissionState, pod_count, remaining_pods};
use crate::model::{Name, NamespacedName, ObjectId, Uid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum WorkloadPhase {
    Waiting,
    /// Deactivated, or held by its owner.
    Held,
    /// It has quota, and waits for checks.
    Reserved,
    Admitted,
    /// Evicted, and still holding its quota.
    Stopping,
    Finished,
}

#[derive(Clone, Debug)]
pub struct WorkloadSummary {
    pub uid: Uid,
    /// Its controller first.
    pub owners: Vec<Owner>,
    pub local_queue: Name,
    /// The ClusterQueue in which it has quota.
    pub reserved_in: Option<Name>,
    pub priority: i32,
    pub created: Timestamp,
    pub phase: WorkloadPhase,
    /// [`JobStatus::of`] also looks at its pods.
    pub published_status: JobStatus,
    /// How many pods it holds quota for.
    pub admitted_pods: u32,
    pub has_topology: bool,
    /// For a Workload of an elastic job.
    pub slice: Option<Box<SliceInfo>>,
    /// It is a slice that has made way for another, so its end says nothing about its job.
    pub is_past_slice: bool,
}

#[derive(Clone, Debug)]
pub struct Owner {
    pub key: ManifestKey,
    pub uid: Uid,
}

/// A hand-written file may set `QuotaReserved` and leave out the admission. The tools take it at its word.
pub(super) fn admission_state(Workload { status, .. }: &Workload) -> AdmissionState {
    if status.admission.is_none() && status.conditions.is_true(condition::QUOTA_RESERVED) {
        return AdmissionState::of(&WorkloadStatus { admission: Some(Admission::default()), ..status.clone() });
    }
    AdmissionState::of(status)
}

/// The Evicted condition, unless the Workload was only deactivated while it waited.
pub(super) fn eviction(Workload { status, .. }: &Workload) -> Option<&Condition> {
    let mut counts = status.scheduling_stats.iter().flat_map(|stats| &stats.evictions);
    let was_stopped = counts.any(|count| count.reason == reason::DEACTIVATED);
    status
        .conditions
        .find_true(condition::EVICTED)
        .filter(|evicted| evicted.reason != reason::DEACTIVATED || was_stopped)
}

impl WorkloadPhase {
    pub fn of(workload: &Workload) -> Self {
        let state = admission_state(workload);
        match (state.holds_quota(), workload.spec.active && !crate::api::job::is_held(&workload.metadata)) {
            _ if state.is_finished() => Self::Finished,
            (true, _) if state.is_evicted() => Self::Stopping,
            (true, _) if state.is_admitted() => Self::Admitted,
            (true, _) => Self::Reserved,
            (false, true) => Self::Waiting,
            (false, false) => Self::Held,
        }
    }

    pub fn holds_quota(self) -> bool {
        matches!(self, Self::Reserved | Self::Admitted | Self::Stopping)
    }
}

impl WorkloadSummary {
    pub(super) fn of(workload: &Workload) -> Self {
        let admission = workload.status.admission.as_ref();
        let mut assignments = admission.iter().flat_map(|it| &it.pod_set_assignments);
        let admitted = |assignment: &PodSetAssignment| {
            let set = workload.spec.pod_sets.iter().find(|set| set.name == assignment.name);
            let requested = set.map_or(0, |set| pod_count(set.count));
            let remaining = remaining_pods(&workload.status.reclaimable_pods, &assignment.name, requested);
            assignment.count.map_or(requested, pod_count).min(remaining)
        };
        Self {
            uid: ObjectId::of(&workload.metadata).uid,
            owners: owners(&workload.metadata),
            local_queue: Name::new(&workload.spec.queue_name),
            reserved_in: admission.map(|it| Name::new(&it.cluster_queue)),
            priority: workload.spec.priority.unwrap_or(0),
            created: created(&workload.metadata),
            phase: WorkloadPhase::of(workload),
            published_status: JobStatus::published(workload),
            admitted_pods: assignments.clone().map(admitted).fold(0, u32::saturating_add),
            slice: SliceInfo::of(&workload.metadata).filter(|slice| slice.is_elastic).map(Box::new),
            is_past_slice: is_past_slice(workload),
            has_topology: assignments.any(|it| it.topology_assignment.is_some()),
        }
    }

    /// Its owner, if it has just one.
    pub fn job(&self) -> Option<&ManifestKey> {
        if let [owner] = &self.owners[..] { Some(&owner.key) } else { None }
    }

    /// As `Job/train`.
    pub fn title(&self, key: &NamespacedName) -> String {
        self.job().map_or_else(|| format!("Workload/{}", key.name), |job| format!("{}/{}", job.kind, job.name))
    }

    pub fn local_queue_key(&self, key: &NamespacedName) -> NamespacedName {
        NamespacedName { namespace: key.namespace.clone(), name: self.local_queue.clone() }
    }
}

#[derive(Clone, Debug)]
pub struct PodSummary {
    pub uid: Uid,
    pub controller: Option<Uid>,
    /// The Workload that its annotation names. For a pod of an elastic job, its slice name.
    pub workload: Option<Name>,
    pub node: Option<Name>,
    pub gated: bool,
    /// It has the scheduling gate of elastic jobs.
    pub awaits_slice: bool,
    /// It has a node, and none of its containers waits to be started.
    pub running: bool,
    pub deleting: bool,
    pub ended: bool,
    pub priority: i32,
    pub created: Timestamp,
}

impl PodSummary {
    pub(super) fn of(pod: &PodView, object: &RawManifest) -> Self {
        let node = pod.spec.node_name.clone().filter(|name| !name.is_empty());
        let has_started = pod.status.phase.as_ref().is_none_or(|phase| phase == "Running");
        let waits = || object.json().contains("\"waiting\"") && waiting_container(&object.value()).is_some();
        Self {
            uid: ObjectId::of(&pod.metadata).uid,
            controller: meta::controller(&pod.metadata).map(|owner| Uid::new(&owner.uid)),
            workload: named_by_pod(&pod.metadata).map(Name::new),
            awaits_slice: pod.spec.scheduling_gates.iter().any(|gate| gate.name == ELASTIC_JOB_GATE),
            running: node.is_some() && has_started && !waits(),
            node,
            deleting: pod.metadata.deletion_timestamp.is_some(),
            gated: !pod.spec.scheduling_gates.is_empty(),
            ended: pod.is_terminal(),
            priority: pod.spec.priority.unwrap_or(0),
            created: created(&pod.metadata),
        }
    }

    /// Whether the scheduler is free to place it.
    pub fn awaits_node(&self) -> bool {
        self.node.is_none() && !self.gated && self.is_live()
    }

    pub fn is_live(&self) -> bool {
        !self.ended && !self.deleting
    }

    /// The name of its Workload and the UID of its controller.
    pub(super) fn links(&self) -> impl Iterator<Item = Name> {
        self.workload.clone().into_iter().chain(self.controller.as_deref().map(Name::new))
    }

    pub fn belongs_to(&self, name: &str, workload: &WorkloadSummary) -> bool {
        let owned = workload.owners.iter().any(|it| it.uid == self.uid || Some(&it.uid) == self.controller.as_ref());
        owned || self.workload.as_deref() == Some(name)
    }
}

/// The first container that has yet to be started, or started again, and the kubelet's word for why.
pub(super) fn waiting_container(pod: &Value) -> Option<(&str, &str)> {
    let statuses = ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|it| items(&pod["status"][it]));
    statuses.filter_map(|it| Some((it["name"].as_str()?, it["state"]["waiting"]["reason"].as_str()?))).next()
}

fn created(metadata: &ObjectMeta) -> Timestamp {
    metadata.creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0)
}

fn owners(metadata: &ObjectMeta) -> Vec<Owner> {
    let mut owners: Vec<_> = metadata.owner_references.iter().flatten().collect();
    owners.sort_by_key(|owner| owner.controller != Some(true));
    let namespace = metadata.namespace.as_deref().unwrap_or_default();
    let key = |owner: &OwnerReference| ManifestKey::new(&owner.api_version, &owner.kind, namespace, &owner.name);
    owners.into_iter().map(|owner| Owner { key: key(owner), uid: Uid::new(&owner.uid) }).collect()
}
