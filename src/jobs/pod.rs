//! Pods that berth holds behind a scheduling gate: alone, in a group, or for a parent that cannot be suspended.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};

use super::field_path::{self, FieldPath, items};
use super::serving::{LEADER, WORKER};
use super::topology::PodIndexLabels;
use super::{GenericJob, JobOutcome, JobPodSet, JobSource, SourceTemplate, metadata_of, template};
use crate::api::kueue::{
    ADMISSION_GATE, MAIN_POD_SET, PodTemplate, TOPOLOGY_GATE, annotation, condition, finalizer, framework, label,
};
use crate::api::pod::PodView;
use crate::api::{job, meta, validate};
use crate::model::Name;

const SET_NAME_LABEL: &str = "leaderworkerset.sigs.k8s.io/name";
const GROUP_INDEX_LABEL: &str = "leaderworkerset.sigs.k8s.io/group-index";
/// For a kubelet to report a pod that it killed at the end of its grace period.
const KILL_MARGIN: SignedDuration = SignedDuration::from_secs(10);

/// What is kept of such a pod.
#[derive(Clone, Debug)]
pub struct GatedPod {
    /// The pod as a job of one. It is `suspended` while it has the admission gate.
    pub job: GenericJob,
    pub membership: PodMembership,
    /// The name of its pod set, where there are several.
    pub role: Name,
    pub created: Option<Timestamp>,
    pub managed: bool,
    /// All of its finalizers, if berth's is among them.
    pub finalizers: Option<Vec<String>>,
    /// berth has told it to stop.
    pub stopped: bool,
    pub not_retriable: bool,
    /// For a pod that is being deleted from a node: when to stop waiting for it.
    pub given_up_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodMembership {
    Alone,
    Group {
        name: Name,
        total: i32,
        fast: bool,
        serving: bool,
    },
    /// `index` is its ordinal in a StatefulSet, or its group's in a LeaderWorkerSet.
    Parent {
        kind: Name,
        name: Name,
        index: i32,
    },
}

impl GatedPod {
    /// Whether berth has anything to do with the pod.
    pub fn is_relevant(view: &PodView) -> bool {
        let metadata = &view.metadata;
        is_managed(metadata) || has_finalizer(metadata) || (is_gated(view) && job::queue_name(metadata).is_some())
    }

    pub fn of(view: &PodView) -> Self {
        let (metadata, status) = (&view.metadata, &view.status);
        let holds = |kind: &str| status.conditions.iter().any(|it| it.kind == kind && it.status == "True");
        let (stopped, deleted_at) = (holds(condition::TERMINATION_TARGET), metadata.deletion_timestamp.as_ref());
        let outcome = view.is_terminal().then(|| match stopped {
            // It may well have answered the signal with exit code 0.
            true => JobOutcome { succeeded: false, message: "The pod was stopped".into() },
            false => JobOutcome {
                succeeded: status.phase.as_deref() == Some("Succeeded"),
                message: status.message.as_deref().unwrap_or_default().into(),
            },
        });
        let (fingerprint, info) = template::of_pod(view);
        let set = JobPodSet { name: MAIN_POD_SET.into(), count: 1, fingerprint, info, ..JobPodSet::default() };
        let (home, role) = membership_of(metadata);
        let bound = view.spec.node_name.as_ref().is_some_and(|node| !node.is_empty());
        Self {
            job: GenericJob {
                suspended: is_gated(view),
                pods_ready: holds("Ready"),
                outcome,
                pod_sets: Box::new([set]),
                ..GenericJob::from_metadata(metadata)
            },
            membership: home,
            role,
            created: metadata.creation_timestamp.as_ref().map(|time| time.0),
            managed: is_managed(metadata),
            finalizers: metadata.finalizers.clone().filter(|_| has_finalizer(metadata)),
            stopped,
            not_retriable: job::is_last_try(metadata),
            given_up_at: deleted_at.filter(|_| bound).and_then(|time| time.0.checked_add(KILL_MARGIN).ok()),
        }
    }

    /// With the source of its Workload.
    pub fn read(pod: &Value) -> Result<Self, String> {
        let view = PodView::deserialize(pod).map_err(|error| error.to_string())?;
        let (mut member, metadata) = (Self::of(&view), view.metadata);
        let mut template = json!({"spec": pod["spec"]});
        let change = json!({
            "metadata": {"labels": metadata.labels, "annotations": metadata.annotations},
            "spec": {"schedulingGates": null},
        });
        field_path::merge(&mut template, &change);
        let index_label = meta::annotation(&metadata, annotation::POD_GROUP_POD_INDEX_LABEL);
        let index_label = index_label.unwrap_or(label::POD_GROUP_POD_INDEX).to_owned();
        let ranks = PodIndexLabels { index_label: job::pod_group(&metadata).map(|_| index_label), sub_groups: None };
        let templates = vec![SourceTemplate { field: Name::default(), template: PodTemplate::new(&template), ranks }];
        let refusals = validate::pod_metadata(&metadata);
        member.job.source = Some(Box::new(JobSource { templates, unsupported: refusals, ..JobSource::new(metadata) }));
        Ok(member)
    }

    pub fn pod_set(&self) -> &JobPodSet {
        &self.job.pod_sets[0]
    }

    /// Whether it runs, or wants to.
    pub fn is_active(&self) -> bool {
        self.job.outcome.is_none() && !self.job.deleting
    }

    pub fn is_running(&self) -> bool {
        self.is_active() && !self.job.suspended
    }

    /// Whether it may be using its quota. A pod on a dead node is never reported to have ended.
    pub fn occupies(&self, now: Timestamp) -> bool {
        self.is_running() || (self.job.outcome.is_none() && self.given_up_at.is_some_and(|time| time > now))
    }

    /// Without the finalizer, a deleted pod may go at any moment, so what it did is not counted.
    pub fn has_succeeded(&self) -> bool {
        self.job.outcome.as_ref().is_some_and(|it| it.succeeded) && (!self.job.deleting || self.finalizers.is_some())
    }
}

pub fn is_managed(metadata: &ObjectMeta) -> bool {
    meta::label(metadata, label::MANAGED) == Some("true")
}

/// Whether what a pod makes runs on the quota of the pod's own ancestors, as a Spark driver's executors do. A Job's
/// count has no room for that.
pub fn passes_quota_on(metadata: &ObjectMeta) -> bool {
    meta::controller(metadata).is_some_and(|owner| owner.api_version != "batch/v1")
}

fn has_finalizer(metadata: &ObjectMeta) -> bool {
    metadata.finalizers.iter().flatten().any(|name| name == finalizer::MANAGED)
}

fn is_gated(view: &PodView) -> bool {
    view.spec.scheduling_gates.iter().any(|gate| gate.name == ADMISSION_GATE)
}

pub fn membership_of(metadata: &ObjectMeta) -> (PodMembership, Name) {
    let says = |key| meta::annotation(metadata, key) == Some("true");
    let role = meta::annotation(metadata, annotation::ROLE_HASH).unwrap_or(MAIN_POD_SET);
    let group = job::pod_group(metadata).map(|name| PodMembership::Group {
        name: name.into(),
        total: job::pod_group_size(metadata).unwrap_or(1),
        fast: says(annotation::POD_GROUP_FAST_ADMISSION),
        serving: says(annotation::POD_GROUP_SERVING),
    });
    parent(metadata).unwrap_or_else(|| (group.unwrap_or(PodMembership::Alone), role.into()))
}

fn parent(metadata: &ObjectMeta) -> Option<(PodMembership, Name)> {
    let set =
        meta::controller(metadata).filter(|owner| owner.api_version == "apps/v1" && owner.kind == "StatefulSet")?;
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
    // A gate cannot be added later, so the one for topology goes on before anyone knows whether it is needed.
    for gate in [ADMISSION_GATE, TOPOLOGY_GATE] {
        append(pod, &["spec", "schedulingGates"], json!({"name": gate}));
    }
    if meta::label(&metadata, label::MANAGED).is_none() {
        FieldPath::of(&["metadata", "labels", label::MANAGED]).set(pod, "true");
    }
    let PodMembership::Group { serving, .. } = membership_of(&metadata).0 else { return };
    // Only a group that can finish has to remember its pods.
    if !serving {
        append(pod, &["metadata", "finalizers"], finalizer::MANAGED.into());
    }
    if meta::annotation(&metadata, annotation::ROLE_HASH).is_none() {
        let role = role_hash(&pod["spec"]);
        FieldPath::of(&["metadata", "annotations", annotation::ROLE_HASH]).set(pod, role);
    }
}

/// Pods with the same hash need the same of a node.
fn role_hash(spec: &Value) -> String {
    let containers = ["initContainers", "containers"].map(|list| {
        let needs = |container: &Value| json!([container["resources"], container["ports"], container["restartPolicy"]]);
        items(&spec[list]).iter().map(needs).collect::<Value>()
    });
    let rest = [
        "resources",
        "nodeSelector",
        "affinity",
        "tolerations",
        "runtimeClassName",
        "priority",
        "topologySpreadConstraints",
        "overhead",
    ];
    let hash = digest(&SHA256, json!([containers, rest.map(|field| &spec[field])]).to_string().as_bytes());
    hash.as_ref().iter().take(4).map(|byte| format!("{byte:02x}")).collect()
}
