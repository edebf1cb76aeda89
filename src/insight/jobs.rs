//! What becomes of each job in some manifests, by the rules of the webhook and the job controller.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::picture::read;
use super::{Object, Picture, Sort, text_at};
use crate::api::job_kind::JobKind;
use crate::api::kueue::{DEFAULT_LOCAL_QUEUE, Workload, label};
use crate::api::validate::{self, Problem};
use crate::api::{Name, job, meta};
use crate::kinds::{self, Kind, Kinds, Offline};
use crate::model::ObjectId;
use crate::model::selector::Labels;

/// Each replica of a Deployment has a Workload of its own.
const MOST_REPLICAS: u64 = 20_000;

pub(super) enum Fate {
    Refused(Vec<Problem>),
    /// With the reason.
    Unqueued(String),
    /// It is accepted, and gets no Workload until this is put right.
    Stuck(String),
    Queued(Vec<Workload>),
}

struct Applier<'a> {
    picture: &'a Picture,
    enabled: Kinds,
    /// Whether or not the configuration queues them.
    known: Kinds,
    /// What jobs may draw on: runtimes, and the pods of groups.
    shared: Vec<Value>,
}

/// Objects that are no jobs are left out, and so are those whose Workload the picture has already.
pub(super) fn submissions<'a>(picture: &Picture, objects: &'a [Object]) -> Vec<(&'a Object, Fate)> {
    let (mut enabled, mut known) = (Kinds::enabled(&picture.config), Kinds::built_in(|_| true));
    let described =
        picture.all(Sort::JobKind).filter_map(|it| Kind::described(&read::<JobKind>(it).ok()?, &picture.config).ok());
    for kind in described.map(Arc::new) {
        enabled.insert(kind.clone());
        known.insert(kind);
    }
    let mut applier = Applier { picture, enabled, known, shared: Vec::new() };
    let is_shared = |it: &&Object| {
        it.key.kind.ends_with("TrainingRuntime") || (it.key.kind == "Pod" && it.json().contains(label::POD_GROUP_NAME))
    };
    applier.shared = objects.iter().filter(is_shared).map(|object| applier.stored(object)).collect();
    let owners: BTreeSet<_> =
        picture.workloads.values().flat_map(|it| &it.owners).map(|(_, uid)| uid.as_str()).collect();
    let fate = |object: &Object| {
        if object.key.sort() == Some(Sort::Workload) {
            return Some(of_workload(object));
        }
        let is_cron_job = object.key.group == "batch" && object.key.kind == "CronJob";
        applier.known.get(&meta::kind_key(&object.key.group, if is_cron_job { "Job" } else { &object.key.kind }))?;
        let value = applier.stored(object);
        let metadata = kinds::metadata_of(if is_cron_job { &value["spec"]["jobTemplate"] } else { &value });
        // A stored job that names no queue, or has a parent, is not news.
        let is_old = owners.contains(text_at(&value, "/metadata/uid")) || meta::controller(&metadata).is_some();
        let is_idle =
            value.pointer("/metadata/resourceVersion").is_some() && !kinds::is_queued(&metadata, &picture.config);
        (!is_old && !is_idle).then(|| applier.fate(object, &value, job::queue_name(&metadata).is_some()))?
    };
    objects.iter().filter_map(|object| Some((object, fate(object)?))).collect()
}

fn of_workload(object: &Object) -> Fate {
    let workload = match read::<Workload>(object) {
        Ok(workload) => workload,
        Err(problem) => return Fate::Refused(vec![problem]),
    };
    let problems = validate::workload(&workload);
    if problems.is_empty() { Fate::Queued(vec![workload]) } else { Fate::Refused(problems.into_iter().collect()) }
}

impl Applier<'_> {
    /// With a UID, and in its namespace's default queue if it names none.
    fn stored(&self, object: &Object) -> Value {
        let (mut value, key) = (object.value(), &object.key);
        if !value["metadata"].is_object() {
            return value;
        }
        let is_new = value["metadata"]["uid"].is_null();
        if is_new {
            value["metadata"]["uid"] = crate::kinds::compose::hashed_name("new", &key.to_string()).into();
        }
        let has_default = self.picture.get(Sort::LocalQueue, &key.namespace, DEFAULT_LOCAL_QUEUE).is_some();
        if is_new
            && has_default
            && self.enabled.of_object(&value).is_some()
            && job::queue_name(&kinds::metadata_of(&value)).is_none()
        {
            json_patch::merge(
                &mut value,
                &serde_json::json!({"metadata": {"labels": {label::QUEUE_NAME: DEFAULT_LOCAL_QUEUE}}}),
            );
        }
        value
    }

    fn manages(&self, namespace: &Name) -> bool {
        let known = self.picture.get(Sort::Namespace, "", namespace).map(|it| kinds::metadata_of(&it.value()));
        let labels = known.map(|it| {
            let own = it.labels.iter().flatten().map(|(key, value)| (key.as_str(), value.as_str()));
            own.filter(|(key, _)| *key != super::picture::NAMESPACE_LABEL)
                .chain([(super::picture::NAMESPACE_LABEL, namespace.as_str())])
                .collect::<Labels>()
        });
        kinds::manages_namespace(&self.picture.config, namespace, labels.as_ref()) != Some(false)
    }

    fn fate(&self, object: &Object, value: &Value, names_queue: bool) -> Option<Fate> {
        let (config, key) = (&*self.picture.config, &object.key);
        let unqueued = |why: String| Some(Fate::Unqueued(format!("It runs outside any quota: {why}.")));
        if !names_queue && !config.manage_jobs_without_queue_name {
            return unqueued(format!("it has no label {}", label::QUEUE_NAME));
        }
        if !self.manages(&key.namespace) {
            return unqueued(format!("jobs in the namespace {} are not managed", key.namespace));
        }
        let offline = Offline { kinds: &self.known, config, objects: &self.shared };
        let problems = offline.problems(value);
        if !problems.is_empty() {
            let prefix = if key.kind == "CronJob" { "spec.jobTemplate." } else { "" };
            return Some(Fate::Refused(
                problems.into_iter().map(|it| Problem::new(format!("{prefix}{}", it.field), it.message)).collect(),
            ));
        }
        if let Some(framework) = self.known.of_object(value).and_then(|kind| kind.framework)
            && self.enabled.of_object(value).is_none()
            && !self.picture.sight.lacks_config
        {
            return unqueued(format!("integrations.frameworks does not list {}", framework.name));
        }
        if value["spec"]["replicas"].as_u64().is_some_and(|replicas| replicas > MOST_REPLICAS) {
            return Some(Fate::Stuck(format!(
                "it has more than the {MOST_REPLICAS} replicas that are worked out offline"
            )));
        }
        match offline.workloads(value, self.picture) {
            Ok(workloads) if workloads.is_empty() => None,
            Ok(workloads) => Some(Fate::Queued(workloads)),
            Err(why) => Some(Fate::Stuck(why)),
        }
    }
}

pub(super) fn key_of(workload: &Workload) -> crate::queueing::LocalKey {
    (&ObjectId::of(&workload.metadata)).into()
}
