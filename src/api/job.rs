//! A read-only view of a batch Job. Never write one back: patch instead.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::Deserialize;

use super::kueue::{MAIN_POD_SET, PodSet, PodTemplate, TopologyRequest, annotation, label};
use super::meta::{self, null_as_default, without_managed_fields};
use super::{Name, Uid};

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Job)]
pub struct JobView {
    #[serde(default, deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    pub spec: JobSpecView,
    #[serde(default, deserialize_with = "null_as_default")]
    pub status: JobStatusView,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobSpecView {
    #[serde(default, deserialize_with = "null_as_default")]
    pub suspend: bool,
    pub parallelism: Option<i32>,
    pub completions: Option<i32>,
    pub completion_mode: Option<Name>,
    pub managed_by: Option<Name>,
    pub template: PodTemplate,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobStatusView {
    pub start_time: Option<Time>,
    pub completion_time: Option<Time>,
    pub active: i32,
    pub ready: Option<i32>,
    pub succeeded: i32,
    pub completed_indexes: Option<String>,
    pub failed_indexes: Option<String>,
    pub uncounted_terminated_pods: Option<UncountedPods>,
    #[serde(deserialize_with = "null_as_default")]
    pub conditions: Vec<JobConditionView>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct UncountedPods {
    #[serde(deserialize_with = "null_as_default")]
    pub succeeded: Vec<Uid>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobConditionView {
    #[serde(rename = "type")]
    pub kind: Name,
    pub status: Name,
    pub message: Name,
    pub last_transition_time: Option<Time>,
}

impl JobView {
    /// The condition `Complete` or `Failed`, once it is true.
    pub fn end(&self) -> Option<&JobConditionView> {
        let mut conditions = self.status.conditions.iter().filter(|condition| condition.status == "True");
        conditions.find(|condition| condition.kind == "Complete" || condition.kind == "Failed")
    }

    pub fn parallelism(&self) -> i32 {
        self.spec.parallelism.unwrap_or(1)
    }

    /// The most pods that run at once.
    pub fn pod_count(&self) -> i32 {
        self.parallelism().min(self.spec.completions.unwrap_or(i32::MAX)).max(0)
    }

    pub fn min_parallelism(&self) -> Option<i32> {
        meta::annotation(&self.metadata, annotation::JOB_MIN_PARALLELISM).and_then(positive)
    }

    /// The Job's pod set, for validation. Annotations that cannot be read give no topology request.
    pub fn pod_set(&self) -> PodSet {
        let annotations = self.spec.template.view().ok().and_then(|view| view.metadata.annotations);
        PodSet {
            name: MAIN_POD_SET.into(),
            template: self.spec.template.clone(),
            count: self.pod_count(),
            min_count: self.min_parallelism(),
            topology_request: annotations.and_then(|all| TopologyRequest::from_annotations(&all).ok()).map(Box::new),
        }
    }

    pub fn is_partly_done(&self) -> bool {
        self.status.succeeded > 0 || self.status.failed_indexes.as_ref().is_some_and(|list| !list.is_empty())
    }

    pub fn completions_follow_parallelism(&self) -> bool {
        meta::annotation(&self.metadata, annotation::JOB_COMPLETIONS_EQUAL_PARALLELISM).and_then(boolean) == Some(true)
    }
}

/// For a CronJob whose queue label is where its Jobs do not get it: the queue, and a warning.
pub fn stray_cron_job_queue(cron_job: &serde_json::Value) -> Option<(&str, String)> {
    let queue = &cron_job["metadata"]["labels"][label::QUEUE_NAME];
    let of_jobs = &cron_job["spec"]["jobTemplate"]["metadata"]["labels"][label::QUEUE_NAME];
    let fate = match of_jobs.as_str() {
        Some(other) => format!("its Jobs go to the LocalQueue {other:?}"),
        None => "its Jobs do not get it, and run outside any quota unless the namespace has a default queue".into(),
    };
    let warning =
        format!("the label {} has no effect: {fate}; put it under spec.jobTemplate.metadata.labels", label::QUEUE_NAME);
    Some((queue.as_str().filter(|_| queue != of_jobs)?, warning))
}

// What users write on a job of any kind. An empty value counts as none.

pub fn reservation(metadata: &ObjectMeta) -> Option<&str> {
    meta::label(metadata, super::reservation::RESERVATION_LABEL).filter(|name| !name.is_empty())
}

pub fn queue_name(metadata: &ObjectMeta) -> Option<&str> {
    non_empty(meta::label(metadata, label::QUEUE_NAME))
}

pub fn priority_class(metadata: &ObjectMeta) -> Option<&str> {
    non_empty(meta::label(metadata, label::PRIORITY_CLASS))
}

pub fn prebuilt_workload(metadata: &ObjectMeta) -> Option<&str> {
    non_empty(meta::annotation(metadata, annotation::PREBUILT_WORKLOAD_NAME))
        .or_else(|| non_empty(meta::label(metadata, label::PREBUILT_WORKLOAD_NAME)))
}

pub fn is_elastic(metadata: &ObjectMeta) -> bool {
    meta::annotation(metadata, annotation::ELASTIC_JOB) == Some("true")
}

pub fn admission_gates(metadata: &ObjectMeta) -> Option<&str> {
    non_empty(meta::annotation(metadata, annotation::ADMISSION_GATED_BY))
}

pub fn submitter(metadata: &ObjectMeta) -> Option<&str> {
    non_empty(meta::annotation(metadata, annotation::SUBMITTER))
}

pub fn is_held(metadata: &ObjectMeta) -> bool {
    meta::annotation(metadata, annotation::HOLD).and_then(boolean) == Some(true)
}

pub fn max_execution_seconds(metadata: &ObjectMeta) -> Option<i32> {
    meta::label(metadata, label::MAX_EXEC_TIME_SECONDS).and_then(positive)
}

pub fn pod_group(metadata: &ObjectMeta) -> Option<&str> {
    non_empty(meta::annotation(metadata, annotation::POD_GROUP_NAME))
        .or_else(|| non_empty(meta::label(metadata, label::POD_GROUP_NAME)))
}

pub fn pod_group_size(metadata: &ObjectMeta) -> Option<i32> {
    meta::annotation(metadata, annotation::POD_GROUP_TOTAL_COUNT).and_then(positive)
}

/// Whether a pod says that its group gets no replacement pods.
pub fn is_not_retriable(metadata: &ObjectMeta) -> bool {
    meta::annotation(metadata, annotation::RETRIABLE_IN_GROUP) == Some("false")
}

fn non_empty(value: Option<&str>) -> Option<&str> {
    value.filter(|value| !value.is_empty())
}

pub(super) fn positive(text: &str) -> Option<i32> {
    text.parse().ok().filter(|number| *number > 0)
}

/// The spellings that Go reads as a boolean.
pub(super) fn boolean(text: &str) -> Option<bool> {
    match text {
        "true" | "True" | "TRUE" | "t" | "T" | "1" => Some(true),
        "false" | "False" | "FALSE" | "f" | "F" | "0" => Some(false),
        _ => None,
    }
}
