//! Carries out one planned step, and reports what the API server said about the objects.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Client;
use kube::core::ApiResource;
use serde_json::{Value, json};

use super::owner_lookup::{self, Ancestor};
use crate::api::config::Config;
use crate::api::job::JobView;
use crate::api::kueue::{Workload, condition, framework, whole_seconds};
use crate::api::pod::PodView;
use crate::jobs::custom::CustomKind;
use crate::jobs::pod::GatedPod;
use crate::jobs::reconcile::PodEdit;
use crate::jobs::workload::JobWorkload;
use crate::jobs::{GenericJob, Integration, IntegrationType, Integrations, JobEdit, batch_job};
use crate::k8s::client::{self, ApiError, ResourceClient};
use crate::model::{Name, ObjectId};

/// For the pods of one group.
const PARALLEL_POD_EDITS: usize = 8;

/// Something learnt about an object, from a watch or a request. A job comes with the key of its kind.
pub(super) enum ObjectEvent {
    Job(Name, Box<GenericJob>),
    JobDeleted(Name, ObjectId),
    Pod(Box<GatedPod>),
    /// It is deleted, or no longer berth's.
    PodDeleted(ObjectId),
    Workload(Box<JobWorkload>),
    WorkloadDeleted(ObjectId),
    /// Of the job with this UID.
    Ancestor(Name, Option<Ancestor>),
}

impl ObjectEvent {
    pub fn of(kind: &Integration, object: &Value, referenced: Option<&Value>) -> Self {
        let mut job = kind.read(object, referenced);
        job.source = job.source.filter(|_| job.suspended || job.replicas.is_some());
        Self::Job(kind.key.clone(), Box::new(job))
    }
}

pub(super) enum JobRequest {
    Read(ObjectsToRead),
    PatchBatchJob {
        id: ObjectId,
        status: bool,
        patch: Value,
    },
    /// Its templates may be inside lists, so the patch is made from the whole object.
    EditCustomJob {
        kind: Arc<Integration>,
        id: ObjectId,
        version: Name,
        edit: JobEdit,
    },
    DeleteJob {
        kind: Arc<Integration>,
        id: ObjectId,
        version: Name,
    },
    EditPods(Vec<PodEdit>),
    CreateWorkload(Box<Workload>),
    PatchWorkload {
        id: ObjectId,
        status: bool,
        patch: Value,
    },
    DeleteWorkload {
        id: ObjectId,
        version: Name,
    },
}

/// Objects to read again. Each `uid` is that of the cached copy, or empty if there is none.
#[derive(Default)]
pub(super) struct ObjectsToRead {
    pub job: Option<(Arc<Integration>, ObjectId)>,
    /// To find the job's queued ancestor from.
    pub parent: Option<(Box<OwnerReference>, Arc<Integrations>)>,
    pub pods: Vec<ObjectId>,
    pub workloads: Vec<ObjectId>,
}

pub(super) struct JobExecutor {
    client: Client,
    config: Arc<Config>,
    batch_jobs: ApiResource,
    pods: ApiResource,
    workloads: ApiResource,
}

type RequestResult = Result<Vec<ObjectEvent>, ApiError>;

impl JobExecutor {
    pub fn new(client: Client, config: Arc<Config>) -> Self {
        let (batch_jobs, pods) = (framework::JOB.resource(), framework::POD.resource());
        Self { client, config, batch_jobs, pods, workloads: ApiResource::erase::<Workload>(&()) }
    }

    pub async fn run(&self, request: JobRequest) -> RequestResult {
        match request {
            JobRequest::Read(reading) => self.read(reading).await,
            JobRequest::PatchBatchJob { id, status, patch } => {
                let job = parse_batch_job(&self.at(&self.batch_jobs, &id).patch(&id.name, status, &patch).await?)?;
                took_effect(&patch["metadata"]["resourceVersion"], &job.version)?;
                Ok(vec![ObjectEvent::Job(framework::JOB.key(), job)])
            }
            JobRequest::EditCustomJob { kind, id, version, edit } => match &kind.integration_type {
                IntegrationType::Custom(custom) => self.edit(&kind, custom, &id, &version, &edit).await,
                _ => Err(ApiError::Other(format!("a {} cannot be suspended", kind.resource.kind))),
            },
            JobRequest::DeleteJob { kind, id, version } => {
                self.at(&kind.resource, &id)
                    .delete(&id.name, json!({"uid": id.uid, "resourceVersion": version}))
                    .await?;
                self.read(ObjectsToRead { job: Some((kind, id)), ..ObjectsToRead::default() }).await
            }
            JobRequest::EditPods(edits) => {
                let edits = futures::stream::iter(edits).map(|edit| self.edit_pod(edit));
                // All are tried, so that a pod that cannot be written does not hold up the others.
                let results: Vec<_> = edits.buffer_unordered(PARALLEL_POD_EDITS).collect().await;
                futures::stream::iter(results).try_concat().await
            }
            JobRequest::CreateWorkload(workload) => {
                let id = ObjectId::of(&workload.metadata);
                Ok(vec![ObjectEvent::Workload(parse_claim(
                    &self.at(&self.workloads, &id).create(json!(workload)).await?,
                )?)])
            }
            JobRequest::PatchWorkload { id, status, patch } => {
                let claim = parse_claim(&self.at(&self.workloads, &id).patch(&id.name, status, &patch).await?)?;
                // Without its last finalizer the object is deleted, and the answer may show it as it was.
                if claim.deleting && patch["metadata"]["finalizers"] == json!([]) {
                    return Ok(vec![ObjectEvent::WorkloadDeleted(id)]);
                }
                took_effect(&patch["metadata"]["resourceVersion"], &claim.version)?;
                Ok(vec![ObjectEvent::Workload(claim)])
            }
            JobRequest::DeleteWorkload { id, version } => {
                self.at(&self.workloads, &id)
                    .delete(&id.name, json!({"uid": id.uid, "resourceVersion": version}))
                    .await?;
                self.read(ObjectsToRead { workloads: vec![id], ..ObjectsToRead::default() }).await
            }
        }
    }

    async fn edit(
        &self,
        kind: &Integration,
        custom: &CustomKind,
        id: &ObjectId,
        version: &str,
        edit: &JobEdit,
    ) -> RequestResult {
        let jobs = self.at(&kind.resource, id);
        let before = jobs.read::<Value>(&id.name).await?.filter(|job| job["metadata"]["resourceVersion"] == version);
        let before = before.ok_or_else(|| ApiError::Outdated("the job has changed".into()))?;
        let (referenced, mut after) = (referenced(&self.client, kind, &before, &id.namespace).await?, before.clone());
        custom.edit(&mut after, referenced.as_ref(), edit).map_err(|problem| ApiError::Refused(problem.to_string()))?;
        let precondition = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version});
        let changes = json_patch::diff(&before, &after);
        let patch = [precondition].into_iter().chain(changes.iter().map(|change| json!(change))).collect();
        let stored: Value = client::parse(&jobs.patch(&id.name, false, &patch).await?)?;
        took_effect(&stored["metadata"]["resourceVersion"], version)?;
        Ok(vec![ObjectEvent::of(kind, &stored, referenced.as_ref())])
    }

    async fn edit_pod(&self, edit: PodEdit) -> RequestResult {
        let (PodEdit::Patch { id, .. } | PodEdit::Stop { id, .. }) = &edit;
        let pods = self.at(&self.pods, id);
        let result = match &edit {
            PodEdit::Patch { patch, .. } => match pods.patch(&id.name, false, patch).await {
                // Without its last finalizer the pod may be deleted, so the answer is not to be trusted.
                Ok(json) if patch["metadata"].get("finalizers").is_none() => {
                    let view: PodView = client::parse(&json)?;
                    let member = Box::new(GatedPod::of(&view));
                    took_effect(&patch["metadata"]["resourceVersion"], &member.job.version)?;
                    let is_ours = GatedPod::is_relevant(&view);
                    return Ok(vec![if is_ours {
                        ObjectEvent::Pod(member)
                    } else {
                        ObjectEvent::PodDeleted(id.clone())
                    }]);
                }
                other => other.map(drop),
            },
            PodEdit::Stop { reason, message, .. } => {
                let why = json!({
                    "type": condition::TERMINATION_TARGET,
                    "status": "True",
                    "reason": reason,
                    "message": message,
                    "lastTransitionTime": whole_seconds(Timestamp::now()),
                });
                let mark = json!({"metadata": {"uid": id.uid}, "status": {"conditions": [why]}});
                match pods.merge_status_by_keys(&id.name, &mark).await {
                    Ok(_) => pods.delete(&id.name, json!({"uid": id.uid})).await,
                    Err(failure) => Err(failure),
                }
            }
        };
        match result {
            Ok(()) | Err(ApiError::Outdated(_)) => self.read_pod(id.clone()).await,
            Err(failure) => Err(failure),
        }
    }

    /// The job is read first, so that its Workloads are at least as new as it is.
    async fn read(&self, reading: ObjectsToRead) -> RequestResult {
        let mut seen = Vec::new();
        if let Some((kind, id)) = reading.job {
            if let Some((parent, kinds)) = &reading.parent {
                let ancestor =
                    owner_lookup::find(&self.client, &self.config, kinds, &id.namespace, Some(parent)).await?;
                seen.push(ObjectEvent::Ancestor(id.uid.clone(), ancestor));
            }
            let found = match self.at(&kind.resource, &id).get(&id.name).await? {
                Some(json) if matches!(kind.integration_type, IntegrationType::Job) => {
                    Some(ObjectEvent::Job(kind.key.clone(), parse_batch_job(&json)?))
                }
                Some(json) => {
                    let job = client::parse(&json)?;
                    Some(ObjectEvent::of(
                        &kind,
                        &job,
                        referenced(&self.client, &kind, &job, &id.namespace).await?.as_ref(),
                    ))
                }
                None => None,
            };
            if !id.uid.is_empty() && !matches!(&found, Some(ObjectEvent::Job(_, job)) if job.id.uid == id.uid) {
                seen.push(ObjectEvent::JobDeleted(kind.key.clone(), id));
            }
            seen.extend(found);
        }
        for id in reading.pods {
            seen.extend(self.read_pod(id).await?);
        }
        for id in reading.workloads {
            let workload =
                self.at(&self.workloads, &id).get(&id.name).await?.as_deref().map(parse_claim).transpose()?;
            if !id.uid.is_empty() && workload.as_ref().is_none_or(|workload| workload.id.uid != id.uid) {
                seen.push(ObjectEvent::WorkloadDeleted(id));
            }
            seen.extend(workload.map(ObjectEvent::Workload));
        }
        Ok(seen)
    }

    async fn read_pod(&self, id: ObjectId) -> RequestResult {
        let member = match self.at(&self.pods, &id).get(&id.name).await? {
            Some(json) if GatedPod::is_relevant(&client::parse(&json)?) => {
                Some(GatedPod::read(&client::parse(&json)?).map_err(ApiError::Other)?)
            }
            _ => None,
        };
        let is_gone = !id.uid.is_empty() && member.as_ref().is_none_or(|member| member.job.id.uid != id.uid);
        Ok(is_gone
            .then_some(ObjectEvent::PodDeleted(id))
            .into_iter()
            .chain(member.map(Box::new).map(ObjectEvent::Pod))
            .collect())
    }

    fn at<'a>(&'a self, kind: &'a ApiResource, id: &'a ObjectId) -> ResourceClient<'a> {
        ResourceClient { client: &self.client, kind, namespace: &id.namespace }
    }
}

/// The other object that a job's pod sets come from, if it has one and that exists.
pub async fn referenced(
    client: &Client,
    kind: &Integration,
    job: &Value,
    namespace: &str,
) -> Result<Option<Value>, ApiError> {
    let Some(wanted) = kind.reference(job) else { return Ok(None) };
    let namespace = if wanted.namespaced { namespace } else { "" };
    ResourceClient { client, kind: &wanted.resource, namespace }.read(&wanted.name).await
}

fn parse_batch_job(json: &str) -> Result<Box<GenericJob>, ApiError> {
    let view: JobView = client::parse(json)?;
    let job = batch_job::summarize(&view, view.spec.suspend);
    job.map(Box::new).map_err(|error| ApiError::Other(format!("cannot read the job: {error}")))
}

fn parse_claim(json: &str) -> Result<Box<JobWorkload>, ApiError> {
    Ok(Box::new(JobWorkload::of(Arc::new(client::parse(json)?))))
}

/// The same step would be planned again at once, for ever.
fn took_effect(one_version: &Value, other_version: &str) -> Result<(), ApiError> {
    match one_version == other_version {
        true => {
            Err(ApiError::Other("the change was accepted but undone; check the cluster's mutating webhooks".into()))
        }
        false => Ok(()),
    }
}
