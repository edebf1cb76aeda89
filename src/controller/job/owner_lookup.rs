//! Finds the queued job, if any, on whose quota a child job or pod runs.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Client;
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;

use crate::api::config::Config;
use crate::api::meta::{ObjectId, kind_key_of};
use crate::jobs::reconcile::{Ancestor, JobKey};
use crate::jobs::{IntegrationRegistry, intermediary, is_queued, metadata_of, pod};
use crate::k8s::{ApiClient, ApiError, REQUEST_TIMEOUT};
use crate::model::owners::{MAX_DEPTH, OwnerWalk};

/// The topmost queued object above `parent`, itself included.
pub async fn find_ancestor(
    client: &ApiClient,
    config: &Config,
    kinds: &IntegrationRegistry,
    namespace: &str,
    parent: Option<&OwnerReference>,
) -> Result<Option<Ancestor>, ApiError> {
    let may_be_queued = |owner: &OwnerReference| kinds.may_have_queued_ancestor(owner, config);
    let mut walk = OwnerWalk::new(parent.cloned());
    let mut topmost = None;
    while let Some(owner) = walk.next_owner().filter(may_be_queued) {
        let key = kind_key_of(&owner.api_version, &owner.kind);
        let kind = resource_of(client.kube(), &key, config, kinds).await?;
        let is_on = kinds.get(&key).is_some() || config.integrations.external(&key).is_some();
        let object = match client.resource(&kind, namespace).get::<Value>(&owner.name).await {
            // The chart grants no right on a kind that is off, unless one that is on creates it.
            Err(ApiError::Forbidden(_)) if !is_on => None,
            read => read?,
        };
        let Some(object) = object else { break };
        let metadata = metadata_of(&object);
        if !walk.visit(&owner, &metadata) || (key == "Pod" && !pod::passes_quota_on(&metadata)) {
            return Ok(topmost);
        }
        if metadata.deletion_timestamp.is_some() && key != "Pod" {
            return Ok(Some(Ancestor::Terminating));
        }
        let is_external = || config.integrations.external(&key).is_some() && is_queued(&metadata, config);
        if kinds.get(&key).map_or_else(is_external, |kind| kind.needs_workload(&object, config)) {
            let id = ObjectId::of(&metadata);
            topmost = Some(Ancestor::Queued(JobKey::new(key, &id), id.uid));
        }
    }
    if walk.beyond_limit().is_some_and(may_be_queued) {
        let message = format!("the job has more than {MAX_DEPTH} jobs above it, or owns itself; shorten the chain");
        return Err(ApiError::Other(message));
    }
    Ok(topmost)
}

async fn resource_of(
    client: &Client,
    key: &str,
    config: &Config,
    kinds: &IntegrationRegistry,
) -> Result<ApiResource, ApiError> {
    let unknown = |why: &dyn std::fmt::Display| ApiError::Other(format!("cannot find the kind {key}: {why}"));
    if let Some(resource) = kinds.get(key).map(|kind| kind.resource.clone()).or_else(|| intermediary(key)) {
        return Ok(resource);
    }
    let external = config.integrations.external(key).ok_or_else(|| unknown(&"it is not configured"))?;
    let kind = GroupVersionKind::gvk(&external.group, &external.version, &external.kind);
    let found = tokio::time::timeout(REQUEST_TIMEOUT, kube::discovery::pinned_kind(client, &kind)).await;
    found
        .map_err(|_| ApiError::Timeout(REQUEST_TIMEOUT))?
        .map(|(resource, _)| resource)
        .map_err(|error| unknown(&error))
}
