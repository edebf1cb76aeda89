//! The webhooks for Kueue's own kinds.

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{WebhookResult, WebhookState, objects, policy, topology_levels, warnings};
use crate::api::kueue::{Workload, annotation, finalizer};
use crate::api::meta::{self, without_managed_fields};
use crate::api::validate::{self, Problems};
use crate::server::admission_review::{AdmissionRequest, AdmissionResponse, add};

pub(super) async fn add_finalizer(request: AdmissionRequest) -> WebhookResult {
    // The schema has not been checked yet, and gives the better message about the rest.
    #[derive(Deserialize)]
    struct Object {
        #[serde(deserialize_with = "without_managed_fields")]
        metadata: ObjectMeta,
    }
    let (Object { metadata }, _) = objects(&request)?;
    // With the finalizer, a group's Workload that comes before its pods would look like one that they have left.
    let is_group = meta::annotation(&metadata, annotation::IS_GROUP_WORKLOAD) == Some("true");
    let patch = match &metadata.finalizers {
        _ if is_group && metadata.owner_references.as_ref().is_none_or(Vec::is_empty) => Vec::new(),
        Some(names) if names.iter().any(|name| name == finalizer::RESOURCE_IN_USE) => Vec::new(),
        Some(_) => vec![add(&["metadata", "finalizers", "-"], finalizer::RESOURCE_IN_USE.into())],
        None => vec![add(&["metadata", "finalizers"], json!([finalizer::RESOURCE_IN_USE]))],
    };
    Ok(request.allow().with_patch(patch))
}

/// With Kueue's status codes: 422 where its CRDs refuse the object, and 403 where its webhooks do.
fn deny_problems(request: &AdmissionRequest, problems: &Problems) -> Result<(), AdmissionResponse> {
    match problems.breaks_schema() {
        true => Err(request.deny_as_invalid(problems.to_string())),
        false => super::deny_problems(request, problems),
    }
}

/// Returns the new object, unless the request adds a problem to it.
fn validated<T: DeserializeOwned>(
    request: &AdmissionRequest,
    check: fn(&T) -> Problems,
) -> Result<T, AdmissionResponse> {
    let (new, old) = objects::<T>(request)?;
    deny_problems(request, &check(&new).without_preexisting(&old.as_ref().map(check).unwrap_or_default()))?;
    Ok(new)
}

pub(super) async fn admission_check(request: AdmissionRequest) -> WebhookResult {
    validated(&request, validate::admission_check).map(|_| request.allow())
}

pub(super) async fn resource_flavor(context: WebhookState, request: AdmissionRequest) -> WebhookResult {
    let (new, old) = objects(&request)?;
    let problems =
        old.map_or_else(|| validate::resource_flavor(&new), |old| validate::resource_flavor_update(&new, &old));
    deny_problems(&request, &problems)?;
    warnings::allow(&request, topology_levels::flavor(&context, &new)).await
}

pub(super) async fn topology(context: WebhookState, request: AdmissionRequest) -> WebhookResult {
    let (new, old) = objects(&request)?;
    let problems = old.map_or_else(|| validate::topology(&new), |old| validate::topology_update(&new, &old));
    deny_problems(&request, &problems)?;
    warnings::allow(&request, topology_levels::topology(&context, &new)).await
}

pub(super) async fn cluster_queue(context: WebhookState, request: AdmissionRequest) -> WebhookResult {
    let queue = validated(&request, validate::cluster_queue)?;
    warnings::allow(&request, warnings::cluster_queue(&context, &queue)).await
}

pub(super) async fn cohort(context: WebhookState, request: AdmissionRequest) -> WebhookResult {
    let cohort = validated(&request, validate::cohort)?;
    warnings::allow(&request, warnings::flavors(&context, &cohort.spec.resource_groups)).await
}

pub(super) async fn local_queue(context: WebhookState, request: AdmissionRequest) -> WebhookResult {
    let queue = validated(&request, validate::local_queue)?;
    warnings::allow(&request, warnings::local_queue(&context, &queue)).await
}

pub(super) async fn workload(context: WebhookState, request: AdmissionRequest) -> WebhookResult {
    let (new, old) = objects::<Workload>(&request)?;
    if let Some(old) = old {
        deny_problems(&request, &validate::workload_update(&new, &old))?;
        return policy::check_workload(&context, &request, &new, Some(&old)).await.map(|()| request.allow());
    }
    deny_problems(&request, &validate::workload(&new))?;
    policy::check_workload(&context, &request, &new, None).await?;
    let warnings = warnings::queueing(&context, &request.namespace, &new.spec.queue_name, &new.spec.pod_sets);
    warnings::allow(&request, warnings).await
}
