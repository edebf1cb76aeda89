//! Finds the queued job, if any, on whose quota a child job runs.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::Client;
use kube::core::{ApiResource, GroupVersionKind};
use serde::Deserialize;

use crate::api::config::Config;
use crate::api::meta::{self, ObjectId, without_managed_fields};
use crate::controller::requests::{Failure, Objects};
use crate::kinds::batch_job::BatchJob;
use crate::kinds::claim::api_group;
use crate::kinds::{Kind, is_queued};

const MAX_DEPTH: usize = 10;

/// Whether an owner is of a kind that can be queued, by berth or by its own controller.
pub fn may_be_queued(owner: &OwnerReference, config: &Config) -> bool {
    is_batch_job(owner) || external_kind(owner, config).is_some()
}

fn is_batch_job(owner: &OwnerReference) -> bool {
    let job = BatchJob.resource();
    api_group(&owner.api_version) == job.group && owner.kind == job.kind
}

fn external_kind(owner: &OwnerReference, config: &Config) -> Option<GroupVersionKind> {
    let mut frameworks = config.integrations.external_frameworks.iter();
    let found = frameworks.find(|known| known.group == api_group(&owner.api_version) && known.kind == owner.kind)?;
    Some(GroupVersionKind::gvk(&found.group, &found.version, &found.kind))
}

/// The topmost queued object above `parent`, itself included.
pub async fn queued_ancestor(
    client: &Client,
    config: &Config,
    namespace: &str,
    parent: Option<&OwnerReference>,
) -> Result<Option<ObjectId>, Failure> {
    #[derive(Deserialize)]
    struct Object {
        #[serde(deserialize_with = "without_managed_fields")]
        metadata: ObjectMeta,
    }
    let (mut topmost, mut next) = (None, parent.cloned());
    for _ in 0..=MAX_DEPTH {
        let Some(owner) = next.filter(|owner| may_be_queued(owner, config)) else { return Ok(topmost) };
        let kind = resource_of(client, &owner, config).await?;
        let found = Objects { client, kind: &kind, namespace }.read::<Object>(&owner.name).await?;
        let Some(Object { metadata }) = found.filter(|found| found.metadata.uid.as_ref() == Some(&owner.uid)) else {
            return Ok(topmost);
        };
        if is_queued(&metadata, config) {
            topmost = Some(ObjectId::of(&metadata));
        }
        next = meta::controller(&metadata).cloned();
    }
    Err(Failure::Other(format!("the job has more than {MAX_DEPTH} jobs above it, or owns itself; shorten the chain")))
}

async fn resource_of(client: &Client, owner: &OwnerReference, config: &Config) -> Result<ApiResource, Failure> {
    let Some(kind) = external_kind(owner, config) else { return Ok(BatchJob.resource().clone()) };
    let found = kube::discovery::pinned_kind(client, &kind).await;
    found
        .map(|(resource, _)| resource)
        .map_err(|error| Failure::Other(format!("cannot find the kind {}: {error}", kind.kind)))
}
