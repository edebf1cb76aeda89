//! What becomes of each job in some manifests, by the rules of the webhook and the job controller.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::snapshot::read;
use super::{ClusterSnapshot, RawManifest, ResourceKind, text_at};
use crate::api::job_kind::JobKind;
use crate::api::kueue::{DEFAULT_LOCAL_QUEUE, Workload, label};
use crate::api::validate::{self, Problem};
use crate::api::{Name, job, meta};
use crate::jobs::{self, Integration, Integrations, OfflineJobs};
use crate::model::ObjectId;
use crate::model::selector::Labels;

/// Each replica of a Deployment has a Workload of its own.
const MAX_REPLICAS: u64 = 20_000;

pub(super) enum SubmitResult {
    Refused(Vec<Problem>),
    /// With the reason.
    Unqueued(String),
    /// It is accepted, and gets no Workload until this is put right.
    Stuck(String),
    Queued(Vec<Workload>),
}

struct JobSubmitter<'a> {
    snapshot: &'a ClusterSnapshot,
    enabled: Integrations,
    /// Whether or not the configuration queues them.
    known: Integrations,
    /// What jobs may draw on: runtimes, and the pods of groups.
    shared: Vec<Value>,
}

/// Objects that are no jobs are left out, and so are those whose Workload the picture has already.
pub(super) fn submissions<'a>(
    snapshot: &ClusterSnapshot,
    objects: &'a [RawManifest],
) -> Vec<(&'a RawManifest, SubmitResult)> {
    let (mut enabled, mut known) = (Integrations::enabled(&snapshot.config), Integrations::built_in(|_| true));
    let described = snapshot
        .all(ResourceKind::JobKind)
        .filter_map(|it| Integration::from_job_kind(&read::<JobKind>(it).ok()?, &snapshot.config).ok());
    for kind in described.map(Arc::new) {
        enabled.insert(kind.clone());
        known.insert(kind);
    }
    let mut applier = JobSubmitter { snapshot, enabled, known, shared: Vec::new() };
    let is_shared = |it: &&RawManifest| {
        it.key.kind.ends_with("TrainingRuntime") || (it.key.kind == "Pod" && it.json().contains(label::POD_GROUP_NAME))
    };
    applier.shared = objects.iter().filter(is_shared).map(|object| applier.stored(object)).collect();
    let owners: BTreeSet<_> =
        snapshot.workloads.values().flat_map(|it| &it.owners).map(|(_, uid)| uid.as_str()).collect();
    let fate = |object: &RawManifest| {
        if object.key.resource_kind() == Some(ResourceKind::Workload) {
            return Some(of_workload(object));
        }
        let is_cron_job = object.key.group == "batch" && object.key.kind == "CronJob";
        applier.known.get(&meta::kind_key(&object.key.group, if is_cron_job { "Job" } else { &object.key.kind }))?;
        let value = applier.stored(object);
        let metadata = jobs::metadata_of(if is_cron_job { &value["spec"]["jobTemplate"] } else { &value });
        // A stored job that names no queue, or has a parent, is not news.
        let is_old = owners.contains(text_at(&value, "/metadata/uid")) || meta::controller(&metadata).is_some();
        let is_idle =
            value.pointer("/metadata/resourceVersion").is_some() && !jobs::is_queued(&metadata, &snapshot.config);
        (!is_old && !is_idle).then(|| applier.fate(object, &value, job::queue_name(&metadata).is_some()))?
    };
    objects.iter().filter_map(|object| Some((object, fate(object)?))).collect()
}

fn of_workload(object: &RawManifest) -> SubmitResult {
    let workload = match read::<Workload>(object) {
        Ok(workload) => workload,
        Err(problem) => return SubmitResult::Refused(vec![problem]),
    };
    let problems = validate::workload(&workload);
    if problems.is_empty() {
        SubmitResult::Queued(vec![workload])
    } else {
        SubmitResult::Refused(problems.into_iter().collect())
    }
}

impl JobSubmitter<'_> {
    /// With a UID, and in its namespace's default queue if it names none.
    fn stored(&self, object: &RawManifest) -> Value {
        let (mut value, key) = (object.value(), &object.key);
        if !value["metadata"].is_object() {
            return value;
        }
        let is_new = value["metadata"]["uid"].is_null();
        if is_new {
            value["metadata"]["uid"] = crate::jobs::construct_workload::hashed_name("new", &key.to_string()).into();
        }
        let has_default = self.snapshot.get(ResourceKind::LocalQueue, &key.namespace, DEFAULT_LOCAL_QUEUE).is_some();
        if is_new
            && has_default
            && self.enabled.of_object(&value).is_some()
            && job::queue_name(&jobs::metadata_of(&value)).is_none()
        {
            json_patch::merge(
                &mut value,
                &serde_json::json!({"metadata": {"labels": {label::QUEUE_NAME: DEFAULT_LOCAL_QUEUE}}}),
            );
        }
        value
    }

    fn manages(&self, namespace: &Name) -> bool {
        let known = self.snapshot.get(ResourceKind::Namespace, "", namespace).map(|it| jobs::metadata_of(&it.value()));
        let labels = known.map(|it| {
            let own = it.labels.iter().flatten().map(|(key, value)| (key.as_str(), value.as_str()));
            own.filter(|(key, _)| *key != super::snapshot::NAMESPACE_LABEL)
                .chain([(super::snapshot::NAMESPACE_LABEL, namespace.as_str())])
                .collect::<Labels>()
        });
        jobs::manages_namespace(&self.snapshot.config, namespace, labels.as_ref()) != Some(false)
    }

    fn fate(&self, object: &RawManifest, value: &Value, names_queue: bool) -> Option<SubmitResult> {
        let (config, key) = (&*self.snapshot.config, &object.key);
        let unqueued = |why: String| Some(SubmitResult::Unqueued(format!("It runs outside any quota: {why}.")));
        if !names_queue && !config.manage_jobs_without_queue_name {
            return unqueued(format!("it has no label {}", label::QUEUE_NAME));
        }
        if !self.manages(&key.namespace) {
            return unqueued(format!("jobs in the namespace {} are not managed", key.namespace));
        }
        let offline = OfflineJobs { integrations: &self.known, config, objects: &self.shared };
        let problems = offline.problems(value);
        if !problems.is_empty() {
            let prefix = if key.kind == "CronJob" { "spec.jobTemplate." } else { "" };
            return Some(SubmitResult::Refused(
                problems.into_iter().map(|it| Problem::new(format!("{prefix}{}", it.field), it.message)).collect(),
            ));
        }
        if let Some(framework) = self.known.of_object(value).and_then(|kind| kind.framework)
            && self.enabled.of_object(value).is_none()
            && !self.snapshot.permissions.lacks_config
        {
            return unqueued(format!("integrations.frameworks does not list {}", framework.name));
        }
        if value["spec"]["replicas"].as_u64().is_some_and(|replicas| replicas > MAX_REPLICAS) {
            return Some(SubmitResult::Stuck(format!(
                "it has more than the {MAX_REPLICAS} replicas that are worked out offline"
            )));
        }
        match offline.workloads(value, self.snapshot) {
            Ok(workloads) if workloads.is_empty() => None,
            Ok(workloads) => Some(SubmitResult::Queued(workloads)),
            Err(why) => Some(SubmitResult::Stuck(why)),
        }
    }
}

pub(super) fn key_of(workload: &Workload) -> crate::model::NamespacedName {
    (&ObjectId::of(&workload.metadata)).into()
}
