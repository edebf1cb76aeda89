//! Kinds that cannot be suspended. Their templates are marked, so that each of their pods is born behind a gate.

use serde_json::{Value, json};

use super::field_path::{self, FieldPath};
use super::topology::PodIndexLabels;
use super::{GenericJob, JobPodSet, JobSource, Replicas, SourceTemplate, metadata_of, template};
use crate::api::kueue::{Framework, MAIN_POD_SET, PodTemplate, annotation, framework, label};
use crate::api::validate::{Problem, Problems, annotation_field, label_field};
use crate::api::{job, meta};

pub const LEADER: &str = "leader";
pub const WORKER: &str = "worker";
/// Each replica of a LeaderWorkerSet is a Workload.
const MAX_GROUPS: i32 = 5000;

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

    /// The name, the template's path and the count of each pod set of one Workload.
    fn layout(self, object: &Value) -> Vec<(&'static str, FieldPath, i32)> {
        let usual = FieldPath::of(&["spec", "template"]);
        let group = FieldPath::of(&["spec", "leaderWorkerTemplate"]);
        let (leader, workers) = (group.field("leaderTemplate"), group.field("workerTemplate"));
        let size = group.field("size").get(object).and_then(field_path::number).unwrap_or(1).max(1);
        match self {
            Self::Deployment => vec![(MAIN_POD_SET, usual, 1)],
            Self::StatefulSet => vec![(MAIN_POD_SET, usual, replicas(object))],
            Self::LeaderWorkerSet if leader.get(object).is_none() => vec![(MAIN_POD_SET, workers, size)],
            Self::LeaderWorkerSet => vec![(LEADER, leader, 1), (WORKER, workers, size - 1)],
        }
    }

    pub fn mark_templates(self, object: &mut Value) {
        let (metadata, kind) = (metadata_of(object), self.framework().kind);
        let name = metadata.name.as_ref().filter(|name| !name.is_empty()).or(metadata.generate_name.as_ref());
        for (_, path, _) in self.layout(object) {
            let Some(template) = path.get(object) else { continue };
            let notes = &template["metadata"]["annotations"];
            let mut marks = json!({"annotations": {annotation::POD_SUSPENDING_PARENT: kind.to_lowercase()}});
            if notes[annotation::SPREAD_TOPOLOGY].is_string() && notes[annotation::SPREAD_GROUP].is_null() {
                marks["annotations"][annotation::SPREAD_GROUP] = format!("{kind}/{}", name.map_or("", |it| it)).into();
            }
            // Each pod of a Deployment is a job of its own.
            let passed_on = [label::QUEUE_NAME, label::PRIORITY_CLASS].into_iter().filter(|_| self == Self::Deployment);
            for (key, value) in passed_on.filter_map(|key| Some((key, meta::label(&metadata, key)?))) {
                marks["labels"][key] = value.into();
            }
            field_path::merge(path.field("metadata").make(object), &marks);
        }
    }

    /// False for an object that berth's webhook has never seen, and for one that another controller made.
    pub fn is_marked(self, object: &Value) -> bool {
        let mark = FieldPath::of(&["metadata", "annotations", annotation::POD_SUSPENDING_PARENT]);
        let own = self.framework().kind.to_lowercase();
        self.layout(object).iter().all(|(_, path, _)| path.join(&mark).get(object).is_some_and(|value| *value == own))
    }

    /// Its pod sets are those of one Workload.
    pub fn read(self, object: &Value) -> GenericJob {
        let metadata = metadata_of(object);
        let first = field_path::number(&object["spec"]["ordinals"]["start"]).unwrap_or(0);
        let job = GenericJob {
            ignored: !self.is_marked(object),
            // Only for validation: nothing holds it back, but it is no harm to move it while it serves nothing.
            suspended: field_path::number(&object["status"]["readyReplicas"]).unwrap_or(0) == 0,
            replicas: Some(match self {
                Self::StatefulSet => Replicas::Ordinals { first },
                _ => Replicas::Groups(replicas(object).min(MAX_GROUPS)),
            }),
            ..GenericJob::from_metadata(&metadata)
        };
        let mut source = JobSource { unsupported: self.refusals(object), ..JobSource::new(metadata) };
        match self.layout(object).into_iter().map(|set| self.pod_set(object, set)).collect::<Result<(Vec<_>, _), _>>() {
            Ok((sets, templates)) => {
                source.templates = templates;
                GenericJob { pod_sets: sets.into(), source: Some(Box::new(source)), ..job }
            }
            Err(error) => GenericJob { error: Some(Box::new(error)), ..job },
        }
    }

    fn pod_set(self, object: &Value, set: (&str, FieldPath, i32)) -> Result<(JobPodSet, SourceTemplate), Problem> {
        let (name, path, count) = set;
        let template = PodTemplate::new(path.get(object).ok_or_else(|| Problem::new(&path, "must be a pod template"))?);
        let (fingerprint, info) = template::read(&template).map_err(|error| Problem::new(&path, error))?;
        let index_label = match self {
            Self::StatefulSet => Some("apps.kubernetes.io/pod-index"),
            Self::LeaderWorkerSet if name != LEADER => Some("leaderworkerset.sigs.k8s.io/worker-index"),
            _ => None,
        };
        let ranks = PodIndexLabels { index_label: index_label.map(Into::into), sub_groups: None };
        let first_index = i32::from(name == WORKER);
        let set = JobPodSet { name: name.into(), count, first_index, fingerprint, info, ..JobPodSet::default() };
        Ok((set, SourceTemplate { field: path.to_string().into(), template, ranks }))
    }

    fn refusals(self, object: &Value) -> Problems {
        let (metadata, mut problems) = (metadata_of(object), Problems::default());
        if job::prebuilt_workload(&metadata).is_some() {
            problems.add(label_field(label::PREBUILT_WORKLOAD_NAME), "this kind has no single Workload; remove this");
        }
        let per_pod = "each pod of a Deployment is a job of its own; move this to the pod template";
        if self == Self::Deployment && job::admission_gates(&metadata).is_some() {
            problems.add(annotation_field(annotation::ADMISSION_GATED_BY), per_pod);
        }
        if self == Self::Deployment && job::max_execution_seconds(&metadata).is_some() {
            problems.add(label_field(label::MAX_EXEC_TIME_SECONDS), per_pod);
        }
        if self == Self::LeaderWorkerSet && replicas(object) > MAX_GROUPS {
            problems.add("spec.replicas", format_args!("at most {MAX_GROUPS} can be queued; split the set"));
        }
        problems
    }

    /// Old and new pods share one Workload during a rolling update, so they must need the same.
    pub fn validate_update(self, new: &Value, old: &Value) -> Problems {
        let (mut problems, now, before) = (Problems::default(), self.read(new), self.read(old));
        if before.queue.is_some() && now.queue.is_none() {
            problems.add(label_field(label::QUEUE_NAME), "cannot be removed; create the object again without it");
        }
        let has_pods = replicas(old) > 0 || field_path::number(&old["status"]["replicas"]).unwrap_or(0) > 0;
        if self == Self::Deployment || before.ignored || before.error.is_some() || now.error.is_some() || !has_pods {
            return problems;
        }
        let needs = |job: &GenericJob, object: &Value| {
            let sets = job.pod_sets.iter().zip(self.layout(object)).map(|(set, (_, path, count))| {
                let spec = path.get(object).map_or(&Value::Null, |template| &template["spec"]);
                let placement =
                    ["nodeSelector", "affinity", "tolerations", "priorityClassName"].map(|it| spec[it].clone());
                (set.fingerprint.requests, placement, (self == Self::LeaderWorkerSet).then_some(count))
            });
            sets.collect::<Vec<_>>()
        };
        if needs(&now, new) != needs(&before, old) {
            let field = if self == Self::StatefulSet { "spec.template" } else { "spec.leaderWorkerTemplate" };
            problems
                .add(field, "resources, placement and group size cannot change while there are pods; scale to 0 first");
        }
        problems
    }
}

fn replicas(object: &Value) -> i32 {
    field_path::number(&object["spec"]["replicas"]).unwrap_or(1)
}
