//! Pods that wait behind a scheduling gate: alone, in a group, or for a parent that cannot be suspended.
//!
//! Follows Kueue's `pkg/controller/jobs/pod`.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::field_path::{self, FieldPath};
use super::serving::{LEADER, WORKER};
use super::{
    GenericJob, JobOutcome, JobPodSet, JobSource, PodIndexLabels, SourceTemplate, metadata_of, role_hash, template,
};
use crate::api::json::items;
use crate::api::kueue::{
    ADMISSION_GATE, MAIN_POD_SET, PodTemplate, TOPOLOGY_GATE, annotation, condition, finalizer, framework, label,
};
use crate::api::pod::PodView;
use crate::api::{job, meta, validate};
use crate::model::Name;

const SET_NAME_LABEL: &str = "leaderworkerset.sigs.k8s.io/name";
const GROUP_INDEX_LABEL: &str = "leaderworkerset.sigs.k8s.io/group-index";
/// Time for a kubelet to report a pod that it killed at the end of its grace period.
const KILL_MARGIN: SignedDuration = SignedDuration::from_secs(10);

/// The summary of a queued pod that the controller caches.
#[derive(Clone, Debug)]
pub struct GatedPod {
    /// The pod as a job of one. It is `suspended` while it has Kueue's scheduling gate for admission.
    pub job: GenericJob,
    pub membership: PodMembership,
    /// The name of the pod's pod set, where there are several. In a pod group, that is the role hash.
    pub role: Name,
    pub created: Option<Timestamp>,
    pub managed: bool,
    /// All of the pod's finalizers, if berth's is among them.
    pub finalizers: Option<Vec<String>>,
    /// berth has set the condition `TerminationTarget`.
    pub stopped: bool,
    pub not_retriable: bool,
    /// For a pod that is being deleted from a node: when to stop waiting for it.
    pub given_up_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodMembership {
    /// The pod has a Workload of its own.
    Alone,
    /// The pod names a pod group. With `fast`, the group is queued as soon as its first pod exists.
    Group { name: Name, total: i32, fast: bool, serving: bool },
    /// `index` is the pod's ordinal in a StatefulSet, or its group's in a LeaderWorkerSet.
    Parent { kind: Name, name: Name, index: i32 },
}

impl GatedPod {
    /// Whether berth has anything to do with the pod.
    pub fn is_relevant(view: &PodView) -> bool {
        let metadata = &view.metadata;
        is_managed(metadata) || has_finalizer(metadata) || (is_gated(view) && job::queue_name(metadata).is_some())
    }

    pub fn of(view: &PodView) -> Self {
        let PodView { metadata, status, .. } = view;
        let is_true = |kind: &str| status.conditions.iter().any(|found| found.kind == kind && found.status == "True");
        let stopped = is_true(condition::TERMINATION_TARGET);
        let outcome = view.is_terminal().then(|| JobOutcome {
            // A stopped pod may well have answered the signal with exit code 0.
            succeeded: !stopped && status.phase.as_deref() == Some("Succeeded"),
            message: if stopped { "The pod was stopped" } else { status.message.as_deref().unwrap_or_default() }.into(),
        });
        let (hash, info) = template::of_pod(view);
        let set = JobPodSet { name: MAIN_POD_SET.into(), count: 1, hash, info, ..JobPodSet::default() };
        let (membership, role) = membership_of(metadata);
        let bound = view.spec.node_name.as_ref().is_some_and(|node| !node.is_empty());
        let deleted_at = metadata.deletion_timestamp.as_ref().filter(|_| bound);
        Self {
            job: GenericJob {
                suspended: is_gated(view),
                pods_ready: is_true("Ready"),
                outcome,
                pod_sets: Box::new([set]),
                ..GenericJob::from_metadata(metadata)
            },
            membership,
            role,
            created: metadata.creation_timestamp.as_ref().map(|time| time.0),
            managed: is_managed(metadata),
            finalizers: metadata.finalizers.clone().filter(|_| has_finalizer(metadata)),
            stopped,
            not_retriable: job::is_not_retriable(metadata),
            given_up_at: deleted_at.and_then(|time| time.0.checked_add(KILL_MARGIN).ok()),
        }
    }

    /// Like [`Self::of`], but with the source for a Workload.
    pub fn read(pod: &Value) -> Result<Self, String> {
        let view = PodView::deserialize(pod).map_err(|error| error.to_string())?;
        let mut gated = Self::of(&view);
        let metadata = view.metadata;
        let mut template = json!({"spec": pod["spec"]});
        let change = json!({
            "metadata": {"labels": metadata.labels, "annotations": metadata.annotations},
            "spec": {"schedulingGates": null},
        });
        field_path::merge(&mut template, &change);
        let index_label = meta::annotation(&metadata, annotation::POD_GROUP_POD_INDEX_LABEL);
        let index_label = index_label.unwrap_or(label::POD_GROUP_POD_INDEX).to_owned();
        let indexes = PodIndexLabels { index_label: Some(index_label), sub_groups: None };
        let templates = vec![SourceTemplate { field: Name::default(), template: PodTemplate::new(&template), indexes }];
        let unsupported = validate::pod_metadata(&metadata);
        gated.job.source = Some(Box::new(JobSource { metadata, templates, priority_class: None, unsupported }));
        Ok(gated)
    }

    pub fn pod_set(&self) -> &JobPodSet {
        &self.job.pod_sets[0]
    }

    /// Whether the pod runs, or waits to.
    pub fn is_active(&self) -> bool {
        self.job.outcome.is_none() && !self.job.deleting
    }

    pub fn is_running(&self) -> bool {
        self.is_active() && !self.job.suspended
    }

    /// Whether the pod may be using its quota. A pod on a dead node is never reported to have ended.
    pub fn occupies(&self, now: Timestamp) -> bool {
        self.is_running() || (self.job.outcome.is_none() && self.given_up_at.is_some_and(|time| time > now))
    }

    /// Without the finalizer, a deleted pod may go at any moment, so what it did is not counted.
    pub fn has_succeeded(&self) -> bool {
        self.job.outcome.as_ref().is_some_and(|end| end.succeeded) && (!self.job.deleting || self.finalizers.is_some())
    }
}

pub fn is_managed(metadata: &ObjectMeta) -> bool {
    meta::label(metadata, label::MANAGED) == Some("true")
}

/// Whether what a pod makes runs on the quota of the pod's own ancestors, as a Spark driver's executors do. A Job's
/// pod count does not allow for that.
pub fn passes_quota_on(metadata: &ObjectMeta) -> bool {
    meta::controller(metadata).is_some_and(|owner| owner.api_version != "batch/v1")
}

fn has_finalizer(metadata: &ObjectMeta) -> bool {
    metadata.finalizers.iter().flatten().any(|name| name == finalizer::MANAGED)
}

fn is_gated(view: &PodView) -> bool {
    view.spec.scheduling_gates.iter().any(|gate| gate.name == ADMISSION_GATE)
}

/// Also returns the pod's role.
pub fn membership_of(metadata: &ObjectMeta) -> (PodMembership, Name) {
    let is_set = |key| meta::annotation(metadata, key) == Some("true");
    let role = meta::annotation(metadata, annotation::ROLE_HASH).unwrap_or(MAIN_POD_SET);
    let group = job::pod_group(metadata).map(|name| PodMembership::Group {
        name: name.into(),
        total: job::pod_group_size(metadata).unwrap_or(1),
        fast: is_set(annotation::POD_GROUP_FAST_ADMISSION),
        serving: is_set(annotation::POD_GROUP_SERVING),
    });
    parent(metadata).unwrap_or_else(|| (group.unwrap_or(PodMembership::Alone), role.into()))
}

fn parent(metadata: &ObjectMeta) -> Option<(PodMembership, Name)> {
    let set = meta::controller(metadata).filter(|set| set.api_version == "apps/v1" && set.kind == "StatefulSet")?;
    let (_, ordinal) = metadata.name.as_deref()?.rsplit_once('-')?;
    let (known, name, index, role) = match meta::annotation(metadata, annotation::POD_SUSPENDING_PARENT)? {
        "statefulset" => (&framework::STATEFUL_SET, set.name.as_str(), ordinal, MAIN_POD_SET),
        // The leaders are one StatefulSet, and the workers of each group another.
        "leaderworkerset" => match meta::label(metadata, SET_NAME_LABEL)? {
            name if set.name == name => (&framework::LEADER_WORKER_SET, name, ordinal, LEADER),
            name => (&framework::LEADER_WORKER_SET, name, meta::label(metadata, GROUP_INDEX_LABEL)?, WORKER),
        },
        _ => return None,
    };
    Some((PodMembership::Parent { kind: known.key(), name: name.into(), index: index.parse().ok()? }, role.into()))
}

pub(super) fn add_gate(pod: &mut Value) {
    let metadata = metadata_of(pod);
    let append = |pod: &mut Value, list: &[&str], entry: Value| {
        let list = FieldPath::of(list);
        let present = list.get(pod).map_or(&[][..], items);
        if !present.contains(&entry) {
            let longer = [present, &[entry]].concat();
            list.set(pod, longer);
        }
    };
    // A scheduling gate cannot be added later, so the one for topology goes on before it is known to be needed.
    for gate in [ADMISSION_GATE, TOPOLOGY_GATE] {
        append(pod, &["spec", "schedulingGates"], json!({"name": gate}));
    }
    if meta::label(&metadata, label::MANAGED).is_none() {
        FieldPath::of(&["metadata", "labels", label::MANAGED]).set(pod, "true");
    }
    match membership_of(&metadata).0 {
        PodMembership::Parent { .. } => return,
        // Only a group that can finish has to remember its pods.
        PodMembership::Group { serving: false, .. } => {
            append(pod, &["metadata", "finalizers"], finalizer::MANAGED.into());
        }
        PodMembership::Group { .. } | PodMembership::Alone => {}
    }
    if meta::annotation(&metadata, annotation::ROLE_HASH).is_none() {
        let role = role_hash::of(&pod["spec"]);
        FieldPath::of(&["metadata", "annotations", annotation::ROLE_HASH]).set(pod, role);
    }
}
