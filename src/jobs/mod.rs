//! The job framework: how a job of any kind follows its Workload. Pure: objects go in, and the next action comes out.
//!
//! Follows Kueue's `pkg/controller/jobframework`. An [`Integration`] reads each job of its kind as a [`GenericJob`].

pub mod batch_job;
pub mod construct_workload;
pub mod custom;
pub mod elastic;
pub mod field_path;
mod integrations;
mod offline;
pub mod pod;
mod pod_set_info;
pub mod reconcile;
mod role_hash;
pub mod serving;
mod template;
#[cfg(test)]
mod tests;
pub mod validation;
pub mod workload;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::Value;

pub use self::integrations::{Integration, IntegrationRegistry, IntegrationType, REPLICA_SET, intermediary};
pub use self::offline::OfflineJobs;
pub use self::pod_set_info::{PodSetInfo, started_template};
pub use self::template::TemplateHash;
use crate::api::config::Config;
use crate::api::kueue::{PodTemplate, annotation};
use crate::api::validate::{Problem, Problems};
use crate::api::{job, meta};
use crate::model::selector::{Labels, Selector};
use crate::model::{Name, ObjectId, Uid};

/// The most pod sets that a Workload can have.
const MAX_POD_SETS: usize = 18;

#[derive(Clone, Debug, PartialEq)]
pub enum JobEdit {
    /// Suspends the job, and annotates it as stopping until its templates are restored.
    Suspend,
    /// Suspends a job that its parent's controller will resume.
    SuspendChild,
    /// Makes the templates of a suspended job writable again. This patch goes to the status.
    ResetStartTime,
    /// Sets the pod sets, in order, and clears the annotation left by [`Self::Suspend`].
    UpdatePodSets { pod_sets: Vec<PodSetTarget>, unsuspend: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodSetTarget {
    pub count: i32,
    pub info: PodSetInfo,
}

/// The summary of a job of any kind that the controller caches.
#[derive(Clone, Debug, Default)]
pub struct GenericJob {
    pub id: ObjectId,
    pub resource_version: Name,
    pub deleting: bool,
    pub parent: Option<Box<OwnerReference>>,
    pub queue: Option<Name>,
    pub priority_class: Option<Name>,
    pub prebuilt: Option<Name>,
    /// For a StatefulSet or a LeaderWorkerSet that a MultiKueue manager copied here: the UID of the original.
    pub origin_uid: Option<Uid>,
    pub admission_gates: Option<Name>,
    /// Its owner keeps it out of the queue.
    pub held: bool,
    pub max_seconds: Option<i32>,
    pub reservation: Option<Name>,
    pub suspended: bool,
    /// Between [`JobEdit::Suspend`] and the restoring of its templates.
    pub stopping: bool,
    /// Whether a change of its templates needs [`JobEdit::ResetStartTime`] first.
    pub needs_start_time_reset: bool,
    /// Whether its templates have to be written before it is resumed.
    pub resume_separately: bool,
    /// Whether its templates can be restored in the write that suspends it.
    pub stops_in_one_write: bool,
    pub has_active_pods: bool,
    pub pods_ready: bool,
    /// Whether a change of a pod set's count also changes the amount of work.
    pub work_follows_count: bool,
    pub outcome: Option<JobOutcome>,
    /// The job runs outside the queues although it names one.
    pub ignored: bool,
    /// The pod sets come from another object. If the job was read without that object, `error` is set.
    pub has_reference: bool,
    /// Why the pod sets are not known. Such a job can be stopped and finished, but not started.
    pub error: Option<Box<Problem>>,
    /// For a kind that has several Workloads.
    pub replicas: Option<Replicas>,
    /// For a kind whose operator passes a change on to a child only by making a new one.
    pub recreated_children: Option<Box<RecreatedChildren>>,
    /// For a job that grows and shrinks while it runs.
    pub elastic: Option<Box<elastic::ElasticJob>>,
    /// May be empty once the job has an outcome.
    pub pod_sets: Box<[JobPodSet]>,
    /// The controller keeps the source only until the Workload is written.
    pub source: Option<Box<JobSource>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Replicas {
    /// One pod set, which numbers its pods from `first`.
    Ordinals { first: i32 },
    /// This many copies of the pod sets.
    Groups(i32),
}

#[derive(Clone, Debug)]
pub struct RecreatedChildren {
    /// The name of the child that another is about to take over from.
    pub superseded: Option<Name>,
    /// The child that the job reports as serving.
    pub active: Option<Name>,
}

#[derive(Clone, Debug)]
pub struct JobOutcome {
    pub succeeded: bool,
    pub message: Name,
}

#[derive(Clone, Debug, Default)]
pub struct JobPodSet {
    pub name: Name,
    pub count: i32,
    pub min_count: Option<i32>,
    /// The most pods that the set will run at once from now on, if some are done.
    pub still_needed: Option<i32>,
    /// The value of the index label on the first pod.
    pub first_index: i32,
    pub hash: TemplateHash,
    /// The hash of the requests as Kueue counts them, where that is less exact. A job that was started under such a
    /// Workload, by Kueue or an earlier berth, goes on running.
    pub declared_requests: Option<u64>,
    pub info: PodSetInfo,
}

impl JobPodSet {
    fn remaining(&self) -> i32 {
        self.still_needed.unwrap_or(self.count)
    }
}

/// The parts of a job that are needed only to construct its Workload.
#[derive(Clone, Debug, Default)]
pub struct JobSource {
    pub metadata: ObjectMeta,
    /// One for each pod set.
    pub templates: Vec<SourceTemplate>,
    /// A PriorityClass that goes before those of the templates.
    pub priority_class: Option<Name>,
    /// The fields that the integration does not allow in a queued job.
    pub unsupported: Problems,
}

#[derive(Clone, Debug)]
pub struct SourceTemplate {
    /// The template's path in the job, for messages.
    pub field: Name,
    pub template: PodTemplate,
    pub indexes: PodIndexLabels,
}

/// The pod labels that give pods their ranks in topology-aware scheduling.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodIndexLabels {
    pub index_label: Option<String>,
    /// The label that numbers the groups within a pod set, and how many there are.
    pub sub_groups: Option<(String, i32)>,
}

impl GenericJob {
    /// Reads the fields that are the same for every kind.
    fn from_metadata(metadata: &ObjectMeta) -> Self {
        Self {
            id: ObjectId::of(metadata),
            resource_version: metadata.resource_version.as_deref().unwrap_or_default().into(),
            deleting: metadata.deletion_timestamp.is_some(),
            parent: meta::controller(metadata).cloned().map(Box::new),
            queue: job::queue_name(metadata).map(Name::new),
            priority_class: job::priority_class(metadata).map(Name::new),
            prebuilt: job::prebuilt_workload(metadata).map(Name::new),
            admission_gates: job::admission_gates(metadata).map(Name::new),
            held: job::is_held(metadata),
            max_seconds: job::max_execution_seconds(metadata),
            reservation: job::reservation(metadata).map(Name::new),
            stopping: meta::annotation(metadata, annotation::STOPPING) == Some("true"),
            ..Self::default()
        }
    }
}

/// Metadata that cannot be read counts as none. The API server stores no such thing.
pub fn metadata_of(object: &Value) -> ObjectMeta {
    meta::without_managed_fields(&object["metadata"]).unwrap_or_default()
}

/// Whether a job names a queue, or has to use one. Its namespace must be [managed](manages_namespace) too.
pub fn is_queued(metadata: &ObjectMeta, config: &Config) -> bool {
    config.manage_jobs_without_queue_name || job::queue_name(metadata).is_some()
}

/// Whether a new, queued job gets the default WorkloadPriorityClass, if there is one. A prebuilt Workload has its own.
pub fn takes_default_class(metadata: &ObjectMeta, config: &Config) -> bool {
    config.features.default_priority_class
        && job::priority_class(metadata).is_none()
        && job::prebuilt_workload(metadata).is_none()
}

/// Whether jobs in a namespace are queued. `None` if that depends on its labels, and they are not known.
pub fn manages_namespace(config: &Config, name: &str, labels: Option<&Labels>) -> Option<bool> {
    match &config.managed_jobs_namespace_selector {
        _ if config.unmanaged_namespaces().contains(&name) => Some(false),
        Some(selector) => labels.map(|labels| Selector::from(selector).matches(labels)),
        None => Some(true),
    }
}
