//! The summary of a Workload that the job controller caches.

use std::sync::Arc;

use jiff::Timestamp;

use super::elastic::JobSlice;
use super::template::{self, TemplateHash};
use super::{GenericJob, JobPodSet};
use crate::api::kueue::{
    Conditions, Framework, PriorityClassKind, Workload, annotation, condition, finalizer, framework, label, reason,
};
use crate::api::{interned, meta};
use crate::model::workload::{AdmissionState, reclaimable_pods};
use crate::model::{Name, ObjectId, Uid};

/// What few Workloads have is boxed.
#[derive(Clone, Debug)]
pub struct JobWorkload {
    pub id: ObjectId,
    pub resource_version: Name,
    pub owner: WorkloadOwner,
    pub deleting: bool,
    pub has_finalizer: bool,
    pub state: AdmissionState,
    pub created: Option<Timestamp>,
    /// It may not run, and is deactivated or has had to back off. A new Workload in its place would know neither.
    pub is_held_back: bool,
    /// Its job's controller has taken it out of the queue.
    pub is_on_hold: bool,
    /// A MultiKueue manager made it, and replaces it if its spec changes.
    pub is_copy: bool,
    /// Whether the Workload is for gated pods, other than a single pod.
    pub is_group: bool,
    /// Which component of a StatefulSet or a LeaderWorkerSet the Workload is for.
    pub component: i32,
    /// berth or Kueue made the Workload, for a job of a kind whose integration can be turned off.
    pub is_generated: bool,
    /// When berth itself deactivated the Workload.
    pub deactivated_at: Option<Box<Timestamp>>,
    pub queue: Name,
    /// Only a WorkloadPriorityClass counts.
    pub priority_class: Option<Box<Name>>,
    pub priority: Option<i32>,
    pub admission_gates: Option<Box<Name>>,
    /// It has the hold annotation, which follows that of its job.
    pub held: bool,
    pub max_seconds: Option<i32>,
    pub reservation: Option<Box<Name>>,
    pub pod_sets: Arc<[WorkloadPodSet]>,
    pub slice: Option<Box<JobSlice>>,
    /// The whole object. Worth its memory only while the Workload holds quota.
    pub object: Option<Arc<Workload>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WorkloadOwner {
    /// Made by hand.
    None,
    /// The job was deleted without its dependents.
    Orphaned,
    /// There are owners, but none is the controller.
    Shared,
    /// The UIDs of the pods of a group, sorted.
    Group(Box<[Uid]>),
    /// `kind` is as [`meta::kind_key`] gives it.
    Controller { kind: Name, name: Name, uid: Uid },
}

#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadPodSet {
    pub name: Name,
    pub count: i32,
    pub min_count: Option<i32>,
    /// How many pods were admitted, where partial admission is allowed. Otherwise `count`.
    pub admitted_count: i32,
    pub reclaimable: i32,
    /// `None` if the template cannot be read.
    pub hash: Option<TemplateHash>,
}

impl WorkloadPodSet {
    /// The size to start with. An admission for all the pods that are left is not a partial one.
    pub fn size_for(&self, set: &JobPodSet) -> i32 {
        let whole = set.count == self.count && set.still_needed.is_some_and(|needed| needed <= self.admitted_count);
        if whole { self.count } else { self.admitted_count }
    }

    /// Whether a started pod set stays within its admission.
    pub fn fits_admission(&self, set: &JobPodSet) -> bool {
        set.count == self.admitted_count || set.count == self.size_for(set)
    }

    /// The placement is compared only with `placement`, because admission changes it.
    pub fn has_template_of(&self, set: &JobPodSet, placement: bool) -> bool {
        let has_requests = |requests| requests == set.hash.requests || Some(requests) == set.declared_requests;
        self.hash.is_some_and(|hash| if placement { hash == set.hash } else { has_requests(hash.requests) })
    }
}

impl JobWorkload {
    pub fn of(workload: Arc<Workload>) -> Self {
        let Workload { metadata, spec, status } = &*workload;
        let eviction = status.conditions.find_true(condition::EVICTED);
        let deactivation = eviction.filter(|why| !spec.active && why.reason.starts_with(reason::DEACTIVATED_DUE_TO));
        let class =
            spec.priority_class_ref.as_ref().filter(|class| class.kind == PriorityClassKind::WorkloadPriorityClass);
        let state = AdmissionState::of(status);
        let reserved = status.conditions.of_type(condition::QUOTA_RESERVED);
        let owner = owner(&workload);
        let built_in = matches!(&owner, WorkloadOwner::Controller { kind, .. } if Framework::with_key(kind).is_some());
        let component = meta::annotation(metadata, annotation::COMPONENT_WORKLOAD_INDEX);
        Self {
            id: ObjectId::of(metadata),
            resource_version: metadata.resource_version.as_deref().unwrap_or_default().into(),
            owner,
            deleting: metadata.deletion_timestamp.is_some(),
            has_finalizer: metadata.finalizers.iter().flatten().any(|name| name == finalizer::RESOURCE_IN_USE),
            state,
            created: metadata.creation_timestamp.as_ref().map(|time| time.0),
            is_held_back: !state.may_run() && (!spec.active || status.requeue_state.is_some()),
            is_on_hold: reserved.is_some_and(|reserved| reserved.reason == reason::ON_HOLD),
            is_copy: meta::label(metadata, label::MULTI_KUEUE_ORIGIN).is_some(),
            is_group: workload.is_for_pod_group(),
            component: component.and_then(|index| index.parse().ok()).unwrap_or(0),
            is_generated: meta::annotation(metadata, annotation::JOB_KIND).is_some()
                || (built_in && meta::label(metadata, label::JOB_UID).is_some()),
            deactivated_at: deactivation.map(|condition| Box::new(condition.last_transition_time.0)),
            queue: Name::new(&spec.queue_name),
            priority_class: class.map(|class| Box::new(Name::new(&class.name))),
            priority: spec.priority,
            admission_gates: workload.admission_gates().map(Name::new).map(Box::new),
            held: crate::api::job::is_held(metadata),
            max_seconds: spec.maximum_execution_time_seconds,
            reservation: crate::api::job::reservation(metadata).map(Name::new).map(Box::new),
            pod_sets: pod_sets(&workload),
            slice: JobSlice::of(&workload),
            object: Some(workload),
        }
    }

    pub fn is_owned_by(&self, job: &Uid) -> bool {
        matches!(&self.owner, WorkloadOwner::Controller { uid, .. } if uid == job)
    }

    pub fn is_owned_by_pods(&self) -> bool {
        matches!(&self.owner, WorkloadOwner::Group(_))
            || matches!(&self.owner, WorkloadOwner::Controller { kind, .. } if kind == "Pod")
    }

    /// Whether it is for gated pods, and neither they nor their parent own it.
    pub fn is_detached(&self) -> bool {
        matches!(&self.owner, WorkloadOwner::Group(pods) if pods.is_empty())
    }

    pub fn has_group_member(&self, pod: &Uid) -> bool {
        matches!(&self.owner, WorkloadOwner::Group(pods) if pods.binary_search(pod).is_ok())
    }

    /// Whether the Workload has the job's time limit and prebuilt name, and a queue that the job can still have.
    pub fn matches_labels_of(&self, job: &GenericJob) -> bool {
        let queue_is_fixed = self.state.has_quota_reservation() && job.prebuilt.is_none();
        job.max_seconds == self.max_seconds
            && job.prebuilt.as_ref().is_none_or(|name| *name == self.id.name)
            && (!queue_is_fixed || job.queue.as_ref().is_none_or(|queue| *queue == self.queue))
    }

    pub fn may_run(&self) -> bool {
        self.state.may_run() && !self.deleting
    }

    /// Keeps the whole object only if a write is likely soon. A parent has too many to read again at each reconcile.
    pub fn drop_full_object(&mut self) {
        let is_done = self.state.is_finished() && !self.has_finalizer;
        if is_done || !(self.state.has_quota_reservation() || self.is_group) {
            self.object = None;
        }
    }
}

fn owner(workload: &Workload) -> WorkloadOwner {
    let owners = workload.metadata.owner_references.as_deref().unwrap_or_default();
    let is_group = workload.is_for_pod_group();
    let has_job_uid = meta::label(&workload.metadata, label::JOB_UID).is_some();
    // Kueue does not make these kinds the controllers of their Workloads.
    let parents = [framework::STATEFUL_SET.kind, framework::LEADER_WORKER_SET.kind];
    let parent = || owners.iter().find(|owner| is_group && parents.contains(&owner.kind.as_str()));
    match meta::controller(&workload.metadata).or_else(parent) {
        Some(owner) => WorkloadOwner::Controller {
            kind: meta::kind_key_of(&owner.api_version, &owner.kind),
            name: interned(&owner.name),
            uid: Uid::new(&owner.uid),
        },
        None if owners.is_empty() && has_job_uid => WorkloadOwner::Orphaned,
        None if is_group => {
            let pods = owners.iter().filter(|owner| owner.kind == "Pod");
            let mut uids: Box<[_]> = pods.map(|pod| Uid::new(&pod.uid)).collect();
            uids.sort();
            WorkloadOwner::Group(uids)
        }
        None if owners.is_empty() => WorkloadOwner::None,
        None => WorkloadOwner::Shared,
    }
}

fn pod_sets(workload: &Workload) -> Arc<[WorkloadPodSet]> {
    let status = &workload.status;
    let assignments = status.admission.iter().flat_map(|admission| &admission.pod_set_assignments);
    let sets = workload.spec.pod_sets.iter().map(|set| {
        let assigned = assignments.clone().find(|assignment| assignment.name == set.name).and_then(|found| found.count);
        WorkloadPodSet {
            name: Name::new(&set.name),
            count: set.count,
            min_count: set.min_count,
            admitted_count: assigned.filter(|_| set.min_count.is_some()).unwrap_or(set.count),
            reclaimable: reclaimable_pods(&status.reclaimable_pods, &set.name) as i32,
            hash: template::read(&set.template).ok().map(|(hash, _)| hash),
        }
    });
    sets.collect()
}
