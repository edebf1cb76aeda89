//! What is kept of a Workload in order to keep its job in step.

use std::sync::Arc;

use jiff::Timestamp;

use super::pod::GatedPod;
use super::template::{self, TemplateHash};
use super::{GenericJob, JobPodSet};
use crate::api::kueue::{
    Conditions, Framework, PriorityClassKind, Workload, annotation, condition, finalizer, framework, label, reason,
};
use crate::api::{interned, meta};
use crate::model::{Name, ObjectId};

#[derive(Clone, Debug)]
pub struct JobWorkload {
    pub id: ObjectId,
    pub version: Name,
    pub owner: WorkloadOwner,
    pub deleting: bool,
    pub has_finalizer: bool,
    pub reserved: bool,
    pub admitted: bool,
    pub evicted: bool,
    pub finished: bool,
    /// Its group lacks some pods.
    pub awaits_pods: bool,
    /// It is for pods that are held one by one, and is not a lone pod's.
    pub is_group: bool,
    /// Which part of its parent it is for.
    pub part: i32,
    /// berth or Kueue made it, for a job of a kind that berth can be told to queue or not.
    pub is_generated: bool,
    /// When berth itself took it out of the queue for good.
    pub deactivated_at: Option<Timestamp>,
    pub queue: Name,
    /// Its WorkloadPriorityClass.
    pub priority_class: Option<Name>,
    pub priority: Option<i32>,
    pub gates: Option<Name>,
    pub max_seconds: Option<i32>,
    pub pod_sets: Box<[WorkloadPodSet]>,
    /// The whole object. Worth its memory only while the Workload holds quota.
    pub object: Option<Arc<Workload>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WorkloadOwner {
    /// Made by hand.
    None,
    /// It had a job, which was deleted without its dependents.
    Orphaned,
    /// It has owners, but none is its controller.
    Shared,
    /// The UIDs of the pods of a group, sorted.
    Group(Box<[Name]>),
    /// `kind` is as [`meta::kind_key`] gives it.
    Controller { kind: Name, name: Name, uid: Name },
}

#[derive(Clone, Debug)]
pub struct WorkloadPodSet {
    pub name: Name,
    pub count: i32,
    pub min_count: Option<i32>,
    /// How many pods were admitted, where partial admission is allowed. Otherwise `count`.
    pub admitted_count: i32,
    pub reclaimable: i32,
    /// `None` if the template cannot be read.
    pub fingerprint: Option<TemplateHash>,
}

impl WorkloadPodSet {
    /// The size to start with. An admission for all the pods that are left is not a partial one.
    pub fn size_for(&self, set: &JobPodSet) -> i32 {
        let whole = set.count == self.count && set.still_needed.is_some_and(|needed| needed <= self.admitted_count);
        if whole { self.count } else { self.admitted_count }
    }

    /// Whether a started pod set stays within its admission.
    pub fn covers(&self, set: &JobPodSet) -> bool {
        set.count == self.admitted_count || set.count == self.size_for(set)
    }
}

impl JobWorkload {
    pub fn of(workload: Arc<Workload>) -> Self {
        let Workload { metadata, spec, status } = &*workload;
        let eviction = status.conditions.holding(condition::EVICTED);
        let deactivation = eviction.filter(|why| !spec.active && why.reason.starts_with(reason::DEACTIVATED_DUE_TO));
        let class =
            spec.priority_class_ref.as_ref().filter(|class| class.kind == PriorityClassKind::WorkloadPriorityClass);
        Self {
            id: ObjectId::of(metadata),
            version: metadata.resource_version.as_deref().unwrap_or_default().into(),
            owner: owner(&workload),
            deleting: metadata.deletion_timestamp.is_some(),
            has_finalizer: metadata.finalizers.iter().flatten().any(|name| name == finalizer::RESOURCE_IN_USE),
            reserved: workload.has_reservation(),
            admitted: workload.is_admitted() && workload.has_reservation() && status.admission.is_some(),
            evicted: eviction.is_some(),
            finished: workload.is_finished(),
            awaits_pods: status.conditions.is_true(condition::WAITING_FOR_REPLACEMENT_PODS),
            is_group: workload.is_for_pod_group(),
            part: meta::annotation(metadata, annotation::COMPONENT_WORKLOAD_INDEX)
                .and_then(|it| it.parse().ok())
                .unwrap_or(0),
            is_generated: is_generated(&workload),
            deactivated_at: deactivation.map(|condition| condition.last_transition_time.0),
            queue: Name::new(&spec.queue_name),
            priority_class: class.map(|class| Name::new(&class.name)),
            priority: spec.priority,
            gates: workload.admission_gates().map(Name::new),
            max_seconds: spec.maximum_execution_time_seconds,
            pod_sets: pod_sets(&workload),
            object: Some(workload),
        }
    }

    pub fn is_owned_by(&self, job_uid: &str) -> bool {
        matches!(&self.owner, WorkloadOwner::Controller { uid, .. } if uid == job_uid)
    }

    pub fn is_owned_by_pods(&self) -> bool {
        matches!(&self.owner, WorkloadOwner::Group(_))
            || matches!(&self.owner, WorkloadOwner::Controller { kind, .. } if kind == "Pod")
    }

    pub fn names_pod(&self, member: &GatedPod) -> bool {
        matches!(&self.owner, WorkloadOwner::Group(pods) if pods.binary_search(&member.job.id.uid).is_ok())
    }

    /// Whether it has the job's time limit, the name that the job asks for, and a queue that the job can still have.
    pub fn matches_labels_of(&self, job: &GenericJob) -> bool {
        job.max_seconds == self.max_seconds
            && job.prebuilt.as_ref().is_none_or(|name| *name == self.id.name)
            && (!self.reserved || job.prebuilt.is_some() || job.queue.as_ref().is_none_or(|queue| *queue == self.queue))
    }

    /// Whether the job may run.
    pub fn may_run(&self) -> bool {
        self.admitted && !self.evicted && !self.finished && !self.deleting
    }

    /// Lets go of the whole object unless a write is likely soon. A parent's are too many to read again at each step.
    pub fn drop_full_object(&mut self) {
        if (!self.reserved && !self.is_group) || (self.finished && !self.has_finalizer) {
            self.object = None;
        }
    }
}

fn is_generated(workload: &Workload) -> bool {
    let metadata = &workload.metadata;
    let built_in =
        matches!(owner(workload), WorkloadOwner::Controller { kind, .. } if Framework::with_key(&kind).is_some());
    meta::annotation(metadata, annotation::JOB_KIND).is_some()
        || (built_in && meta::label(metadata, label::JOB_UID).is_some())
}

fn owner(workload: &Workload) -> WorkloadOwner {
    let metadata = &workload.metadata;
    let (owners, is_group) = (metadata.owner_references.iter().flatten(), workload.is_for_pod_group());
    // Kueue does not make these the controllers of their Workloads.
    let parents = [framework::STATEFUL_SET.kind, framework::LEADER_WORKER_SET.kind];
    let parent = || owners.clone().find(|owner| is_group && parents.contains(&owner.kind.as_str()));
    match meta::controller(metadata).or_else(parent) {
        Some(owner) => WorkloadOwner::Controller {
            kind: meta::kind_key_of(&owner.api_version, &owner.kind),
            name: interned(&owner.name),
            uid: interned(&owner.uid),
        },
        None if is_group && meta::label(metadata, label::JOB_UID).is_none_or(|_| owners.clone().next().is_some()) => {
            let mut pods: Box<[_]> = owners.filter(|it| it.kind == "Pod").map(|it| Name::new(&it.uid)).collect();
            pods.sort();
            WorkloadOwner::Group(pods)
        }
        None if metadata.owner_references.as_ref().is_some_and(|owners| !owners.is_empty()) => WorkloadOwner::Shared,
        None if meta::label(metadata, label::JOB_UID).is_some() => WorkloadOwner::Orphaned,
        None => WorkloadOwner::None,
    }
}

fn pod_sets(workload: &Workload) -> Box<[WorkloadPodSet]> {
    let status = &workload.status;
    let assignments = status.admission.iter().flat_map(|admission| &admission.pod_set_assignments);
    let sets = workload.spec.pod_sets.iter().map(|set| {
        let assigned = assignments.clone().find(|assignment| assignment.name == set.name).and_then(|found| found.count);
        WorkloadPodSet {
            name: Name::new(&set.name),
            count: set.count,
            min_count: set.min_count,
            admitted_count: assigned.filter(|_| set.min_count.is_some()).unwrap_or(set.count),
            reclaimable: status.reclaimable_pods.iter().find(|pods| pods.name == set.name).map_or(0, |pods| pods.count),
            fingerprint: template::read(&set.template).ok().map(|(fingerprint, _)| fingerprint),
        }
    });
    sets.collect()
}
