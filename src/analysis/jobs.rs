//! What becomes of each job in some manifests, by the rules of the webhook and the job controller.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::cluster::NAMESPACE_LABEL;
use super::{ClusterModel, ManifestKey, RawManifest, ResourceKind};
use crate::api::job_kind::JobKind;
use crate::api::json::text;
use crate::api::kueue::{DEFAULT_LOCAL_QUEUE, DEFAULT_PRIORITY_CLASS, Workload, framework, label};
use crate::api::validate::{self, Problem, Problems};
use crate::api::{Name, Uid, job, meta};
use crate::jobs::construct_workload::hashed_name;
use crate::jobs::{self, Integration, IntegrationRegistry, OfflineJobs};
use crate::model::selector::Labels;

/// Each replica of a Deployment has a Workload of its own.
const MAX_REPLICAS: u64 = 20_000;

pub(super) enum SubmitResult {
    Refused(Vec<Problem>),
    /// No queue manages it, for this reason.
    Unqueued(String),
    /// It is accepted, and gets no Workload until this is put right.
    Stuck(String),
    Queued(Vec<Workload>),
}

struct JobSubmitter<'a> {
    cluster: &'a ClusterModel,
    enabled: IntegrationRegistry,
    /// All integrations, whether or not the configuration enables them.
    known: IntegrationRegistry,
    /// What jobs may draw on: runtimes, and the pods of groups.
    shared: Vec<Value>,
}

/// Objects that are no jobs are left out, and so are jobs whose Workload the cluster has already.
pub(super) fn submissions<'a>(
    cluster: &ClusterModel,
    objects: &'a [RawManifest],
) -> Vec<(&'a RawManifest, SubmitResult)> {
    let (config, store) = (cluster.config(), cluster.store());
    let (mut enabled, mut known) = (IntegrationRegistry::enabled(config), IntegrationRegistry::built_in(|_| true));
    let job_kinds = store.read_all::<JobKind>(ResourceKind::JobKind);
    for integration in job_kinds.filter_map(|kind| Integration::from_job_kind(&kind, config).ok()).map(Arc::new) {
        enabled.insert(integration.clone());
        known.insert(integration);
    }
    let mut submitter = JobSubmitter { cluster, enabled, known, shared: Vec::new() };
    let is_shared = |it: &&RawManifest| {
        it.key.kind.ends_with("TrainingRuntime") || (it.key.kind == "Pod" && it.json().contains(label::POD_GROUP_NAME))
    };
    submitter.shared = objects.iter().filter(is_shared).map(|object| submitter.defaulted(object)).collect();
    let owners: BTreeSet<&Uid> = store.workloads().values().flat_map(|it| &it.owners).map(|owner| &owner.uid).collect();
    let submit = |object: &RawManifest| {
        if object.key.resource_kind() == Some(ResourceKind::Workload) {
            return Some(submit_workload(object));
        }
        submitter.known.get(&kind_of_job(&object.key))?;
        let value = submitter.defaulted(object);
        let metadata = jobs::metadata_of(if is_cron_job(&object.key) { &value["spec"]["jobTemplate"] } else { &value });
        // Nothing is to be reported of a job that has a Workload or a parent, or is stored and names no queue.
        let has_workload = owners.contains(&Uid::new(text(&value["metadata"]["uid"])));
        let is_idle = value.pointer("/metadata/resourceVersion").is_some() && !jobs::is_queued(&metadata, config);
        if has_workload || meta::controller(&metadata).is_some() || is_idle {
            return None;
        }
        match submitter.submit_job(object, &value, job::queue_name(&metadata).is_some())? {
            unqueued @ SubmitResult::Unqueued(_) => submitter.submit_pods(object, &value).or(Some(unqueued)),
            result => Some(result),
        }
    };
    objects.iter().filter_map(|object| Some((object, submit(object)?))).collect()
}

fn submit_workload(object: &RawManifest) -> SubmitResult {
    let workload = match object.read::<Workload>() {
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

fn is_cron_job(key: &ManifestKey) -> bool {
    key.group == "batch" && key.kind == "CronJob"
}

/// Such as `Job.batch`. A CronJob stands for its Job.
fn kind_of_job(key: &ManifestKey) -> Name {
    meta::kind_key(&key.group, if is_cron_job(key) { "Job" } else { &key.kind })
}

fn job_in<'a>(key: &ManifestKey, manifest: &'a mut Value) -> Option<&'a mut Value> {
    if is_cron_job(key) { manifest.pointer_mut("/spec/jobTemplate") } else { Some(manifest) }
}

/// `prefix` leads from the manifest to the object that has the problems.
fn refused(prefix: &str, problems: Problems) -> SubmitResult {
    let problems = problems.into_iter().map(|it| Problem::new(format!("{prefix}{}", it.field), it.message));
    SubmitResult::Refused(problems.collect())
}

fn too_many_replicas() -> SubmitResult {
    SubmitResult::Stuck(format!("it has more than the {MAX_REPLICAS} replicas that are worked out offline"))
}

impl JobSubmitter<'_> {
    /// The job as it would be stored: with a UID, and in its namespace's default queue if it names none.
    fn defaulted(&self, object: &RawManifest) -> Value {
        let (mut value, key) = (object.value(), &object.key);
        if !value["metadata"].is_object() || !value["metadata"]["uid"].is_null() {
            return value;
        }
        value["metadata"]["uid"] = hashed_name("new", &key.to_string()).into();
        let job = job_in(key, &mut value);
        if let Some(job) = job.filter(|job| job::queue_name(&jobs::metadata_of(job)).is_none())
            && self.cluster.store().get(ResourceKind::LocalQueue, &key.namespace, DEFAULT_LOCAL_QUEUE).is_some()
            && self.enabled.get(&kind_of_job(key)).is_some()
        {
            json_patch::merge(job, &json!({"metadata": {"labels": {label::QUEUE_NAME: DEFAULT_LOCAL_QUEUE}}}));
        }
        let job = job_in(key, &mut value);
        let takes_default = |job: &&mut Value| {
            let (metadata, config) = (jobs::metadata_of(job), self.cluster.config());
            jobs::is_queued(&metadata, config) && jobs::takes_default_class(&metadata, config)
        };
        if self.cluster.store().get(ResourceKind::WorkloadPriorityClass, "", DEFAULT_PRIORITY_CLASS).is_some()
            && let Some(job) = job.filter(takes_default)
        {
            json_patch::merge(job, &json!({"metadata": {"labels": {label::PRIORITY_CLASS: DEFAULT_PRIORITY_CLASS}}}));
        }
        value
    }

    /// An object that no queue manages may still make pods that the pod webhook queues.
    fn submit_pods(&self, object: &RawManifest, value: &Value) -> Option<SubmitResult> {
        let (config, key) = (&**self.cluster.config(), &object.key);
        let (path, count) = match (key.group.as_str(), key.kind.as_str()) {
            ("apps", _) => ("spec.", "replicas"),
            ("batch", "CronJob") => ("spec.jobTemplate.spec.", "parallelism"),
            ("batch", _) => ("spec.", "parallelism"),
            _ => return None,
        };
        // On a Job's pods, the label is most often a slip.
        let is_assumed = self.cluster.permissions().lacks_config && key.group == "apps";
        if !(config.integrations.enables(framework::POD.name) || is_assumed) || !self.manages(&key.namespace) {
            return None;
        }
        let spec = path.split_terminator('.').fold(value, |value, field| &value[field]);
        let count = spec[count].as_u64().unwrap_or(1).min(spec["completions"].as_u64().unwrap_or(u64::MAX));
        if count > MAX_REPLICAS {
            return Some(too_many_replicas());
        }
        let pod = |index| {
            let mut pod = spec["template"].clone();
            let identity = json!({"name": format!("{}-{index}", key.name), "namespace": key.namespace});
            json_patch::merge(&mut pod, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": identity}));
            // A pod follows a parent whose kind has Workloads, and so does not join the default queue.
            let follows =
                key.group == "batch" || (key.kind == "StatefulSet" && self.enabled.of_object(value).is_some());
            if follows { pod } else { self.defaulted(&RawManifest::of(&pod)) }
        };
        let pods: Vec<_> = (0..count).map(pod).collect();
        let offline = OfflineJobs { integrations: &self.known, config, objects: &pods };
        let problems = offline.problems(pods.first()?);
        if !problems.is_empty() {
            return Some(refused(&format!("{path}template."), problems));
        }
        // Each pod of a group gives the group's Workload.
        let is_group = spec["template"]["metadata"].to_string().contains(label::POD_GROUP_NAME);
        let jobs = if is_group { &pods[..1] } else { &pods[..] };
        match jobs.iter().map(|pod| offline.workloads(pod, self.cluster.store())).collect::<Result<Vec<_>, _>>() {
            Ok(workloads) => Some(workloads.concat()).filter(|all| !all.is_empty()).map(SubmitResult::Queued),
            Err(why) => Some(SubmitResult::Stuck(why)),
        }
    }

    fn manages(&self, namespace: &Name) -> bool {
        let labels = self.cluster.store().get(ResourceKind::Namespace, "", namespace).map(|object| {
            let mut labels = jobs::metadata_of(&object.value()).labels.unwrap_or_default();
            labels.insert(NAMESPACE_LABEL.into(), namespace.to_string());
            labels.iter().collect::<Labels>()
        });
        jobs::manages_namespace(self.cluster.config(), namespace, labels.as_ref()) != Some(false)
    }

    fn submit_job(&self, object: &RawManifest, value: &Value, names_queue: bool) -> Option<SubmitResult> {
        let (config, key) = (&**self.cluster.config(), &object.key);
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
            let prefix = if is_cron_job(key) { "spec.jobTemplate." } else { "" };
            return Some(refused(prefix, problems));
        }
        if let Some(framework) = self.known.of_object(value).and_then(|kind| kind.framework)
            && self.enabled.of_object(value).is_none()
            && !self.cluster.permissions().lacks_config
        {
            return unqueued(format!("integrations.frameworks does not list {}", framework.name));
        }
        if value["spec"]["replicas"].as_u64().is_some_and(|replicas| replicas > MAX_REPLICAS) {
            return Some(too_many_replicas());
        }
        match offline.workloads(value, self.cluster.store()) {
            Ok(workloads) if workloads.is_empty() => None,
            Ok(workloads) => Some(SubmitResult::Queued(workloads)),
            Err(why) => Some(SubmitResult::Stuck(why)),
        }
    }
}
