//! Carries out one planned step, and reports what the API server said about the objects.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Client;
use kube::core::ApiResource;
use serde_json::{Value, json};

use super::ancestry;
use crate::api::config::Config;
use crate::api::kueue::Workload;
use crate::controller::requests::{self, Failure, Objects};
use crate::kinds::claim::Claim;
use crate::kinds::{Job, Kind};
use crate::model::{Name, ObjectId};

/// Something learnt about an object, from a watch or a request.
pub(super) enum Sighting {
    Job(Box<Job>),
    JobGone(ObjectId),
    Claim(Box<Claim>),
    ClaimGone(ObjectId),
    /// The queued ancestor of the job with this UID.
    Ancestor(Name, Option<ObjectId>),
}

pub(super) enum Request {
    Read(Reading),
    PatchJob { id: ObjectId, status: bool, patch: Value },
    DeleteJob { id: ObjectId, version: Name },
    CreateWorkload(Box<Workload>),
    PatchWorkload { id: ObjectId, status: bool, patch: Value },
    DeleteWorkload { id: ObjectId, version: Name },
}

/// Objects to read again. Each `uid` is that of the cached copy, or empty if there is none.
#[derive(Default)]
pub(super) struct Reading {
    pub job: Option<ObjectId>,
    /// To find the job's queued ancestor from.
    pub parent: Option<Box<OwnerReference>>,
    pub workloads: Vec<ObjectId>,
}

pub(super) struct Executor {
    pub client: Client,
    pub config: Arc<Config>,
    pub kind: &'static dyn Kind,
    pub workloads: ApiResource,
}

impl Executor {
    pub async fn run(&self, request: Request) -> Result<Vec<Sighting>, Failure> {
        match request {
            Request::Read(reading) => self.read(reading).await,
            Request::PatchJob { id, status, patch } => {
                let job = self.parse_job(&self.jobs(&id).patch(&id.name, status, &patch).await?)?;
                took_effect(&patch, &job.version)?;
                Ok(vec![Sighting::Job(job)])
            }
            Request::DeleteJob { id, version } => {
                self.jobs(&id).delete(&id.name, json!({"uid": id.uid, "resourceVersion": version})).await?;
                self.read(Reading { job: Some(id), ..Reading::default() }).await
            }
            Request::CreateWorkload(workload) => {
                let id = ObjectId::of(&workload.metadata);
                Ok(vec![Sighting::Claim(parse_claim(&self.workloads(&id).create(json!(workload)).await?)?)])
            }
            Request::PatchWorkload { id, status, patch } => {
                let claim = parse_claim(&self.workloads(&id).patch(&id.name, status, &patch).await?)?;
                // Without its last finalizer the object is deleted, and the answer may show it as it was.
                if claim.deleting && patch["metadata"]["finalizers"] == json!([]) {
                    return Ok(vec![Sighting::ClaimGone(id)]);
                }
                took_effect(&patch, &claim.version)?;
                Ok(vec![Sighting::Claim(claim)])
            }
            Request::DeleteWorkload { id, version } => {
                self.workloads(&id).delete(&id.name, json!({"uid": id.uid, "resourceVersion": version})).await?;
                self.read(Reading { workloads: vec![id], ..Reading::default() }).await
            }
        }
    }

    /// The job is read first, so that its Workloads are at least as new as it is.
    async fn read(&self, reading: Reading) -> Result<Vec<Sighting>, Failure> {
        let mut seen = Vec::new();
        if let Some(id) = reading.job {
            if let Some(parent) = reading.parent.as_deref() {
                let ancestor =
                    ancestry::queued_ancestor(&self.client, &self.config, &id.namespace, Some(parent)).await?;
                seen.push(Sighting::Ancestor(id.uid.clone(), ancestor));
            }
            let job = self.jobs(&id).get(&id.name).await?.map(|json| self.parse_job(&json)).transpose()?;
            if !id.uid.is_empty() && job.as_ref().is_none_or(|job| job.id.uid != id.uid) {
                seen.push(Sighting::JobGone(id));
            }
            seen.extend(job.map(Sighting::Job));
        }
        for id in reading.workloads {
            let claim = self.workloads(&id).get(&id.name).await?.as_deref().map(parse_claim).transpose()?;
            if !id.uid.is_empty() && claim.as_ref().is_none_or(|claim| claim.id.uid != id.uid) {
                seen.push(Sighting::ClaimGone(id));
            }
            seen.extend(claim.map(Sighting::Claim));
        }
        Ok(seen)
    }

    fn jobs<'a>(&'a self, id: &'a ObjectId) -> Objects<'a> {
        Objects { client: &self.client, kind: self.kind.resource(), namespace: &id.namespace }
    }

    fn workloads<'a>(&'a self, id: &'a ObjectId) -> Objects<'a> {
        Objects { client: &self.client, kind: &self.workloads, namespace: &id.namespace }
    }

    fn parse_job(&self, json: &str) -> Result<Box<Job>, Failure> {
        self.kind.read(json).map(Box::new).map_err(|error| Failure::Other(format!("cannot read the job: {error}")))
    }
}

fn parse_claim(json: &str) -> Result<Box<Claim>, Failure> {
    Ok(Box::new(Claim::of(Arc::new(requests::parse(json)?))))
}

/// The same step would be planned again at once, for ever.
fn took_effect(patch: &Value, version: &str) -> Result<(), Failure> {
    match patch["metadata"]["resourceVersion"] == version {
        true => Err(Failure::Other("the change was accepted but undone; check the cluster's mutating webhooks".into())),
        false => Ok(()),
    }
}
