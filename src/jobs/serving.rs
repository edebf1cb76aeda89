//! Kinds that cannot be suspended. Their templates are marked, so that the pod webhook gates each of their pods.

use serde_json::{Value, json};

use super::custom::FoundPodSet;
use super::field_path::{self, FieldPath};
use super::{GenericJob, JobPodSet, JobSource, Replicas, SourceTemplate, metadata_of};
use crate::api::kueue::{Framework, MAIN_POD_SET, annotation, framework, label};
use crate::api::reservation::RESERVATION_LABEL;
use crate::api::validate::{Problem, Problems, annotation_field, label_field};
use crate::api::{job, meta};
use crate::model::pod::volumes::ClaimTemplates;

pub const LEADER: &str = "leader";
pub const WORKER: &str = "worker";
/// Each replica of a LeaderWorkerSet is a Workload.
const MAX_GROUPS: i32 = 5000;
const PLACEMENT_FIELDS: [&str; 4] = ["nodeSelector", "affinity", "tolerations", "priorityClassName"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServingKind {
    Deployment,
    StatefulSet,
    LeaderWorkerSet,
}

impl ServingKind {
    pub fn framework(self) -> &'static Framework {
        match self {
            Self::Deployment => &framework::DEPLOYMENT,
            Self::StatefulSet => &framework::STATEFUL_SET,
            Self::LeaderWorkerSet => &framework::LEADER_WORKER_SET,
        }
    }

    /// The pod sets of one Workload, without their templates.
    fn layout(self, object: &Value) -> Vec<FoundPodSet> {
        let set = |name: &str, path, count| FoundPodSet { name: name.into(), path, count, ..FoundPodSet::default() };
        let usual = FieldPath::of(&["spec", "template"]);
        let group = FieldPath::of(&["spec", "leaderWorkerTemplate"]);
        let (leader, workers) = (group.field("leaderTemplate"), group.field("workerTemplate"));
        let size = group.field("size").get(object).and_then(field_path::number).unwrap_or(1).max(1);
        match self {
            Self::Deployment => vec![set(MAIN_POD_SET, usual, 1)],
            Self::StatefulSet => vec![set(MAIN_POD_SET, usual, replicas(object))],
            Self::LeaderWorkerSet if leader.get(object).is_none() => vec![set(MAIN_POD_SET, workers, size)],
            Self::LeaderWorkerSet => vec![set(LEADER, leader, 1), set(WORKER, workers, size - 1)],
        }
    }

    pub fn mark_templates(self, object: &mut Value) {
        let metadata = metadata_of(object);
        let kind = self.framework().kind;
        let name = metadata.name.as_ref().filter(|name| !name.is_empty()).or(metadata.generate_name.as_ref());
        let spread_group = format!("{kind}/{}", name.map_or("", String::as_str));
        for FoundPodSet { path, .. } in self.layout(object) {
            let Some(template) = path.get(object) else { continue };
            let annotations = &template["metadata"]["annotations"];
            let mut marks = json!({"annotations": {annotation::POD_SUSPENDING_PARENT: kind.to_lowercase()}});
            if annotations[annotation::SPREAD_TOPOLOGY].is_string() && annotations[annotation::SPREAD_GROUP].is_null() {
                marks["annotations"][annotation::SPREAD_GROUP] = json!(spread_group);
            }
            // Each pod of a Deployment is a job of its own.
            for key in [label::QUEUE_NAME, label::PRIORITY_CLASS, RESERVATION_LABEL] {
                if let (Self::Deployment, Some(value)) = (self, meta::label(&metadata, key)) {
                    marks["labels"][key] = value.into();
                }
            }
            field_path::merge(path.field("metadata").make(object), &marks);
        }
    }

    /// False for an object that berth's webhook has never seen, and for one that another controller made.
    pub fn is_marked(self, object: &Value) -> bool {
        let mark = FieldPath::of(&["metadata", "annotations", annotation::POD_SUSPENDING_PARENT]);
        let own = self.framework().kind.to_lowercase();
        self.layout(object).iter().all(|set| set.path.join(&mark).get(object).is_some_and(|value| *value == own))
    }

    /// The job's pod sets are those of one Workload.
    pub fn read(self, object: &Value) -> GenericJob {
        let metadata = metadata_of(object);
        let first = field_path::number(&object["spec"]["ordinals"]["start"]).unwrap_or(0);
        let is_copy = meta::label(&metadata, label::MULTI_KUEUE_ORIGIN).is_some();
        let origin_uid = meta::annotation(&metadata, annotation::MULTI_KUEUE_ORIGIN_UID).filter(|_| is_copy);
        let job = GenericJob {
            origin_uid: origin_uid.map(Into::into),
            ignored: !self.is_marked(object),
            // Only for validation: the object is never suspended, but may change queues while it serves nothing.
            suspended: field_path::number(&object["status"]["readyReplicas"]).unwrap_or(0) == 0,
            replicas: Some(match self {
                Self::StatefulSet => Replicas::Ordinals { first },
                _ => Replicas::Groups(replicas(object).min(MAX_GROUPS)),
            }),
            ..GenericJob::from_metadata(&metadata)
        };
        let read = self.layout(object).into_iter().map(|set| self.pod_set(object, set));
        match read.collect::<Result<(Vec<_>, _), _>>() {
            Ok((sets, templates)) => {
                let unsupported = self.unsupported(object);
                let mut metadata = metadata;
                if let Some(claims) = ClaimTemplates::of_stateful_set(object).filter(|_| self == Self::StatefulSet) {
                    metadata
                        .annotations
                        .get_or_insert_default()
                        .insert(ClaimTemplates::ANNOTATION.into(), claims.to_string());
                }
                let source = JobSource { metadata, templates, priority_class: None, unsupported };
                GenericJob { pod_sets: sets.into(), source: Some(Box::new(source)), ..job }
            }
            Err(error) => GenericJob { error: Some(Box::new(error)), ..job },
        }
    }

    fn pod_set(self, object: &Value, mut set: FoundPodSet) -> Result<(JobPodSet, SourceTemplate), Problem> {
        set.template = set.path.get(object).ok_or_else(|| Problem::new(&set.path, "must be a pod template"))?.clone();
        set.first_index = i32::from(set.name == WORKER);
        set.indexes.index_label = match self {
            Self::StatefulSet => Some("apps.kubernetes.io/pod-index".into()),
            Self::LeaderWorkerSet if set.name != LEADER => Some("leaderworkerset.sigs.k8s.io/worker-index".into()),
            _ => None,
        };
        set.summarize()
    }

    fn unsupported(self, object: &Value) -> Problems {
        let metadata = metadata_of(object);
        let mut problems = Problems::default();
        if self != Self::StatefulSet && job::prebuilt_workload(&metadata).is_some() {
            problems.add(label_field(label::PREBUILT_WORKLOAD_NAME), "this kind has no single Workload; remove this");
        }
        let per_pod = "each pod of a Deployment is a job of its own; move this to the pod template";
        if self == Self::Deployment && job::admission_gates(&metadata).is_some() {
            problems.add(annotation_field(annotation::ADMISSION_GATED_BY), per_pod);
        }
        if self == Self::Deployment && job::is_held(&metadata) {
            problems.add(annotation_field(annotation::HOLD), per_pod);
        }
        if self == Self::Deployment && job::max_execution_seconds(&metadata).is_some() {
            problems.add(label_field(label::MAX_EXEC_TIME_SECONDS), per_pod);
        }
        if self == Self::LeaderWorkerSet && replicas(object) > MAX_GROUPS {
            problems.add("spec.replicas", format_args!("at most {MAX_GROUPS} can be queued; split the set"));
        }
        problems
    }

    /// Old and new pods share one Workload during a rolling update, so their requirements must be the same.
    pub fn validate_update(self, new: &Value, old: &Value) -> Problems {
        let mut problems = Problems::default();
        let (now, before) = (self.read(new), self.read(old));
        if before.queue.is_some() && now.queue.is_none() {
            problems.add(label_field(label::QUEUE_NAME), "cannot be removed; create the object again without it");
        }
        let has_pods = replicas(old) > 0 || field_path::number(&old["status"]["replicas"]).unwrap_or(0) > 0;
        if self == Self::Deployment || before.ignored || before.error.is_some() || now.error.is_some() || !has_pods {
            return problems;
        }
        let (new_sets, old_sets) = (self.layout(new), self.layout(old));
        let same_placement = new_sets.iter().zip(&old_sets).all(|(set, old_set)| {
            let spec = &set.path.get(new).unwrap_or_default()["spec"];
            let old_spec = &old_set.path.get(old).unwrap_or_default()["spec"];
            PLACEMENT_FIELDS.iter().all(|field| spec[field] == old_spec[field])
                && (self != Self::LeaderWorkerSet || set.count == old_set.count)
        });
        let requests = |set: &JobPodSet| set.hash.requests;
        if !same_placement || !now.pod_sets.iter().map(requests).eq(before.pod_sets.iter().map(requests)) {
            let field = if self == Self::StatefulSet { "spec.template" } else { "spec.leaderWorkerTemplate" };
            let rule = "resources, placement and group size cannot change while there are pods; scale to 0 first";
            problems.add(field, rule);
        }
        problems
    }
}

fn replicas(object: &Value) -> i32 {
    field_path::number(&object["spec"]["replicas"]).unwrap_or(1)
}
