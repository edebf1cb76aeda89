//! The job controller's requests. Each returns what the API server said about the objects.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ListParams, Preconditions};
use serde_json::{Value, json};

use super::owner_lookup;
use super::reread::ObjectsToRead;
use crate::api::config::Config;
use crate::api::job::JobView;
use crate::api::kueue::{ADMISSION_GATE, Workload, condition, framework, whole_seconds};
use crate::api::pod::PodView;
use crate::controller::gate_removals::GateRemovals;
use crate::controller::run;
use crate::jobs::pod::GatedPod;
use crate::jobs::reconcile::{Ancestor, JobKey, PodEdit};
use crate::jobs::workload::JobWorkload;
use crate::jobs::{GenericJob, Integration, IntegrationType, JobEdit, batch_job};
use crate::k8s::{ApiClient, ApiError, parse};
use crate::model::{Name, ObjectId};

/// For the pods of one group.
const PARALLEL_POD_EDITS: usize = 8;

/// The state of an object, from an informer or a request. A job comes with the key of its kind.
#[derive(Debug)]
pub(super) enum ObjectEvent {
    Job(Name, Box<GenericJob>),
    JobDeleted(Name, ObjectId),
    /// Whether the API server knows the kind, as a read of a job that it did not return has shown.
    KindServed(Name, bool),
    Pod(Box<GatedPod>),
    /// The pod is deleted, or no longer berth's.
    PodDeleted(ObjectId),
    Workload(Box<JobWorkload>),
    WorkloadDeleted(ObjectId),
    /// What was found above a job, from this parent upwards.
    Ancestor {
        job: JobKey,
        parent: Box<OwnerReference>,
        ancestor: Option<Ancestor>,
    },
}

impl ObjectEvent {
    pub fn of(kind: &Integration, object: &Value, referenced: Option<&Value>) -> Self {
        let mut job = kind.read(object, referenced);
        job.source = job.source.filter(|_| job.suspended || job.replicas.is_some());
        Self::Job(kind.key.clone(), Box::new(job))
    }
}

pub(super) type RequestResult = Result<Vec<ObjectEvent>, ApiError>;

#[derive(Clone)]
pub(super) struct JobExecutor {
    pub client: ApiClient,
    pub config: Arc<Config>,
    pub gate_removals: GateRemovals,
}

impl JobExecutor {
    pub async fn patch_batch_job(self, id: ObjectId, status: bool, patch: Value) -> RequestResult {
        let jobs = self.client.of::<JobView>(&id.namespace);
        let stored =
            if status { jobs.patch_status(&id.name, &patch).await } else { jobs.patch(&id.name, &patch).await };
        let job = parse_batch_job(&stored?)?;
        check_effect(&patch, &job.resource_version)?;
        Ok(vec![ObjectEvent::Job(framework::JOB.key(), job)])
    }

    /// The job's templates may be inside lists, so the patch is made from the whole object.
    pub async fn edit_custom_job(
        self,
        kind: Arc<Integration>,
        id: ObjectId,
        version: Name,
        edit: JobEdit,
    ) -> RequestResult {
        let IntegrationType::Custom(custom) = &kind.integration_type else {
            return Err(ApiError::Other(format!("a {} cannot be suspended", kind.resource.kind)));
        };
        let jobs = self.client.resource(&kind.resource, &id.namespace);
        let before = jobs.get::<Value>(&id.name).await?.filter(|job| job["metadata"]["resourceVersion"] == *version);
        let before = before.ok_or_else(|| ApiError::outdated("the job has changed"))?;
        let referenced = referenced_object(&self.client, &kind, &before, &id.namespace).await?;
        let mut after = before.clone();
        custom
            .edit(&mut after, referenced.as_ref(), &edit)
            .map_err(|problem| ApiError::rejected(&problem.to_string()))?;
        let precondition = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version});
        let changes = json_patch::diff(&before, &after);
        let patch = [precondition].into_iter().chain(changes.iter().map(|change| json!(change))).collect();
        let stored: Value = parse(&jobs.patch(&id.name, &patch).await?)?;
        check_effect(&stored, &version)?;
        Ok(vec![ObjectEvent::of(&kind, &stored, referenced.as_ref())])
    }

    pub async fn delete_job(self, kind: Arc<Integration>, id: ObjectId, version: Name) -> RequestResult {
        self.client
            .resource(&kind.resource, &id.namespace)
            .delete(&id.name, preconditions(&id, Some(&version)))
            .await?;
        self.read_job(&kind, id).await
    }

    pub async fn create_workload(self, workload: Box<Workload>) -> RequestResult {
        let workloads = self.client.of::<Workload>(workload.metadata.namespace.as_deref().unwrap_or_default());
        Ok(vec![ObjectEvent::Workload(parse_workload(&workloads.create(json!(workload)).await?)?)])
    }

    pub async fn patch_workload(self, id: ObjectId, status: bool, patch: Value) -> RequestResult {
        let api = self.client.of::<Workload>(&id.namespace);
        let stored = if status { api.patch_status(&id.name, &patch).await } else { api.patch(&id.name, &patch).await };
        let workload = parse_workload(&stored?)?;
        // Without its last finalizer the object is deleted, and the response may show it as it was.
        if workload.deleting && patch["metadata"]["finalizers"] == json!([]) {
            return Ok(vec![ObjectEvent::WorkloadDeleted(id)]);
        }
        check_effect(&patch, &workload.resource_version)?;
        Ok(vec![ObjectEvent::Workload(workload)])
    }

    pub async fn delete_workload(self, id: ObjectId, version: Name) -> RequestResult {
        self.client.of::<Workload>(&id.namespace).delete(&id.name, preconditions(&id, Some(&version))).await?;
        self.read_workload(id).await
    }

    /// All edits are tried, so that a pod that cannot be written does not hold up the others.
    pub async fn edit_pods(self, edits: Vec<PodEdit>) -> RequestResult {
        let requests = futures::stream::iter(edits).map(|edit| self.edit_pod(edit));
        let results: Vec<_> = requests.buffer_unordered(PARALLEL_POD_EDITS).collect().await;
        futures::stream::iter(results).try_concat().await
    }

    async fn edit_pod(&self, edit: PodEdit) -> RequestResult {
        let (PodEdit::Patch { id, .. } | PodEdit::Stop { id, .. }) = &edit;
        let pods = self.client.of::<PodView>(&id.namespace);
        let result = match &edit {
            PodEdit::Patch { patch, .. } => match pods.patch(&id.name, patch).await {
                // Without its last finalizer the pod may be deleted, so the response is not to be trusted.
                Ok(json) if patch["metadata"].get("finalizers").is_none() => {
                    let view: PodView = parse(&json)?;
                    let pod = Box::new(GatedPod::of(&view));
                    check_effect(patch, &pod.job.resource_version)?;
                    if patch["spec"].get("schedulingGates").is_some() {
                        self.gate_removals.record(ADMISSION_GATE, &json);
                    }
                    let is_ours = GatedPod::is_relevant(&view);
                    return Ok(vec![if is_ours { ObjectEvent::Pod(pod) } else { ObjectEvent::PodDeleted(id.clone()) }]);
                }
                other => other.map(drop),
            },
            PodEdit::Stop { reason, message, .. } => {
                let target = json!({
                    "type": condition::TERMINATION_TARGET,
                    "status": "True",
                    "reason": reason,
                    "message": message,
                    "lastTransitionTime": whole_seconds(run::now()),
                });
                let patch = json!({"metadata": {"uid": id.uid}, "status": {"conditions": [target]}});
                match pods.strategic_patch_status(&id.name, &patch).await {
                    Ok(_) => pods.delete(&id.name, preconditions(id, None)).await,
                    Err(error) => Err(error),
                }
            }
        };
        match result {
            Err(error) if !error.is_outdated() => Err(error),
            _ => self.read_pod(id.clone()).await,
        }
    }

    /// The job is read first, so that its Workloads are at least as new as it is.
    pub async fn read(self, objects: ObjectsToRead) -> RequestResult {
        let mut events = Vec::new();
        if let Some((kind, id)) = objects.job {
            if let Some((parent, kinds)) = objects.parent {
                let ancestor =
                    owner_lookup::find_ancestor(&self.client, &self.config, &kinds, &id.namespace, Some(&parent))
                        .await?;
                events.push(ObjectEvent::Ancestor { job: JobKey::new(kind.key.clone(), &id), parent, ancestor });
            }
            events.extend(self.read_job(&kind, id).await?);
        }
        for id in objects.pods {
            events.extend(self.read_pod(id).await?);
        }
        for id in objects.workloads {
            events.extend(self.read_workload(id).await?);
        }
        Ok(events)
    }

    async fn read_job(&self, kind: &Integration, id: ObjectId) -> RequestResult {
        let jobs = self.client.resource(&kind.resource, &id.namespace);
        let found = match jobs.get_text(&id.name).await? {
            Some(json) if matches!(kind.integration_type, IntegrationType::Job) => {
                Some(ObjectEvent::Job(kind.key.clone(), parse_batch_job(&json)?))
            }
            Some(json) => {
                let job = parse(&json)?;
                let referenced = referenced_object(&self.client, kind, &job, &id.namespace).await?;
                Some(ObjectEvent::of(kind, &job, referenced.as_ref()))
            }
            None => None,
        };
        let mut events = Vec::new();
        // A CRD that stops serving a version gives the same 404 as a deleted job. A list tells the two apart.
        if found.is_none() && kind.resource.group.contains('.') {
            let page = jobs.list_page(&ListParams::default().fields(&format!("metadata.name={}", id.name))).await?;
            events.push(ObjectEvent::KindServed(kind.key.clone(), page.is_some()));
            match page {
                None => return Ok(events),
                Some(page) if page["items"][0].is_null() => {}
                Some(_) => return Err(ApiError::outdated("the job has come back")),
            }
        }
        events.extend(read_events(id, found, |id| ObjectEvent::JobDeleted(kind.key.clone(), id)));
        Ok(events)
    }

    async fn read_pod(&self, id: ObjectId) -> RequestResult {
        let found = match self.client.of::<PodView>(&id.namespace).get_text(&id.name).await? {
            Some(json) if GatedPod::is_relevant(&parse(&json)?) => {
                Some(ObjectEvent::Pod(Box::new(GatedPod::read(&parse(&json)?).map_err(ApiError::Other)?)))
            }
            _ => None,
        };
        Ok(read_events(id, found, ObjectEvent::PodDeleted))
    }

    async fn read_workload(&self, id: ObjectId) -> RequestResult {
        let json = self.client.of::<Workload>(&id.namespace).get_text(&id.name).await?;
        let found = json.as_deref().map(parse_workload).transpose()?;
        Ok(read_events(id, found.map(ObjectEvent::Workload), ObjectEvent::WorkloadDeleted))
    }
}

/// What was found under the name of a cached object, after the deletion of that object if it is not the one found.
fn read_events(
    cached: ObjectId,
    found: Option<ObjectEvent>,
    deleted: impl FnOnce(ObjectId) -> ObjectEvent,
) -> Vec<ObjectEvent> {
    let exists = match &found {
        Some(ObjectEvent::Job(_, job)) => job.id.uid == cached.uid,
        Some(ObjectEvent::Pod(pod)) => pod.job.id.uid == cached.uid,
        Some(ObjectEvent::Workload(workload)) => workload.id.uid == cached.uid,
        _ => false,
    };
    let deletion = (!cached.uid.is_empty() && !exists).then(|| deleted(cached));
    deletion.into_iter().chain(found).collect()
}

/// The other object that a job's pod sets come from, if it has one and that exists.
pub async fn referenced_object(
    client: &ApiClient,
    kind: &Integration,
    job: &Value,
    namespace: &str,
) -> Result<Option<Value>, ApiError> {
    let Some(reference) = kind.reference(job) else { return Ok(None) };
    client.resource(&reference.resource, if reference.namespaced { namespace } else { "" }).get(&reference.name).await
}

fn preconditions(id: &ObjectId, version: Option<&Name>) -> Option<Preconditions> {
    Some(Preconditions { uid: Some(id.uid.to_string()), resource_version: version.map(Name::to_string) })
}

fn parse_batch_job(json: &str) -> Result<Box<GenericJob>, ApiError> {
    let view: JobView = parse(json)?;
    let job = batch_job::summarize(&view, view.spec.suspend);
    job.map(Box::new).map_err(|error| ApiError::Other(format!("cannot read the job: {error}")))
}

fn parse_workload(json: &str) -> Result<Box<JobWorkload>, ApiError> {
    Ok(Box::new(JobWorkload::of(Arc::new(parse(json)?))))
}

/// Fails if a write left the resourceVersion as it was: the same step would be planned again at once, for ever.
fn check_effect(object: &Value, other_version: &str) -> Result<(), ApiError> {
    if object["metadata"]["resourceVersion"] == other_version {
        return Err(ApiError::Other(
            "the change was accepted but undone; check the cluster's mutating webhooks".into(),
        ));
    }
    Ok(())
}
