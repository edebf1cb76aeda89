//! How a reconcile finds the cached jobs, pods and Workloads that belong together.

use crate::api::kueue::{annotation, framework};
use crate::api::meta;
use crate::jobs::GenericJob;
use crate::jobs::pod::{GatedPod, PodMembership};
use crate::jobs::workload::{JobWorkload, WorkloadOwner};
use crate::model::{Name, NamespacedName, ObjectId, Uid};

/// Stands for the kind in the key of a pod group. No real kind has a space in its key.
pub const POD_GROUP: Name = Name::new_static("pod group");

/// A job, a lone pod or a pod group, whatever its UID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobKey {
    /// As [`kind_key`](crate::api::meta::kind_key) gives it, or [`POD_GROUP`].
    pub kind: Name,
    pub object: NamespacedName,
}

impl JobKey {
    pub fn new(kind: Name, id: &ObjectId) -> Self {
        Self { kind, object: id.into() }
    }

    pub fn of_workload(workload: &JobWorkload) -> Option<Self> {
        match &workload.owner {
            WorkloadOwner::Controller { kind, name, .. } => Some(Self::beside(&workload.id, kind.clone(), name)),
            WorkloadOwner::Group(_) => Some(Self::new(POD_GROUP, &workload.id)),
            _ => None,
        }
    }

    /// The parent that a MultiKueue manager names on a Workload, which has no owner until that parent takes it.
    pub fn of_named_parent(workload: &JobWorkload) -> Option<Self> {
        let metadata = &workload.object.as_ref().filter(|_| workload.is_detached())?.metadata;
        let (api_version, kind) = meta::annotation(metadata, annotation::JOB_OWNER_GVK)?.split_once(", Kind=")?;
        let name = meta::annotation(metadata, annotation::JOB_OWNER_NAME)?;
        Some(Self::beside(&workload.id, meta::kind_key_of(api_version, kind), &name.into()))
    }

    pub fn of_pod(pod: &GatedPod) -> Self {
        match &pod.membership {
            PodMembership::Alone => Self::new(framework::POD.key(), &pod.job.id),
            PodMembership::Group { name, .. } => Self::beside(&pod.job.id, POD_GROUP, name),
            PodMembership::Parent { kind, name, .. } => Self::beside(&pod.job.id, kind.clone(), name),
        }
    }

    fn beside(other: &ObjectId, kind: Name, name: &Name) -> Self {
        Self { kind, object: NamespacedName { namespace: other.namespace.clone(), name: name.clone() } }
    }

    /// Another object of the job's namespace.
    pub fn sibling(&self, name: Name) -> NamespacedName {
        NamespacedName { namespace: self.object.namespace.clone(), name }
    }
}

/// The object above a child job that decides whether the child may run.
#[derive(Clone, Debug)]
pub enum Ancestor {
    Queued(JobKey, Uid),
    /// What an object makes while it is being deleted cleans up after it, and must not wait for quota that is gone.
    Terminating,
}

pub trait JobLister {
    fn job(&self, key: &JobKey) -> Option<&GenericJob>;
    /// Sorted by name.
    fn pods_of(&self, key: &JobKey) -> impl Iterator<Item = &GatedPod>;
    fn workload(&self, key: &NamespacedName) -> Option<&JobWorkload>;
    fn workloads_of(&self, key: &JobKey) -> impl Iterator<Item = &JobWorkload>;
    /// `None` until the job's owners have been looked up.
    fn ancestor(&self, job: &GenericJob) -> Option<&Option<Ancestor>>;

    fn has_pods(&self, key: &JobKey) -> bool {
        self.pods_of(key).next().is_some()
    }

    fn queued_ancestor(&self, job: &GenericJob) -> Option<(&JobKey, &Uid)> {
        if let Some(Ancestor::Queued(key, uid)) = self.ancestor(job)? { Some((key, uid)) } else { None }
    }
}
