//! The hooks for Kueue's own kinds.

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{WebhookState, add, objects, refuse_any, topology_levels, warnings};
use crate::api::kueue::{Workload, finalizer};
use crate::api::meta::without_managed_fields;
use crate::api::validate::{self, Problems};
use crate::server::admission_review::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use crate::server::body::JsonBody;

type WebhookResult = Result<AdmissionResponse, AdmissionResponse>;

pub(super) async fn add_finalizer(JsonBody(AdmissionReview { request }): JsonBody<AdmissionReview>) -> WebhookResult {
    // The schema has not been checked yet, and gives the better message about the rest.
    #[derive(Deserialize)]
    struct Object {
        #[serde(deserialize_with = "without_managed_fields")]
        metadata: ObjectMeta,
    }
    let (Object { metadata }, _) = objects(&request)?;
    let patch = match &metadata.finalizers {
        Some(names) if names.iter().any(|name| name == finalizer::RESOURCE_IN_USE) => Vec::new(),
        Some(_) => vec![add(&["metadata", "finalizers", "-"], finalizer::RESOURCE_IN_USE.into())],
        None => vec![add(&["metadata", "finalizers"], json!([finalizer::RESOURCE_IN_USE]))],
    };
    Ok(request.allow().with_patch(patch))
}

/// The object, unless the request adds a fault to it.
fn checked<T: DeserializeOwned>(request: &AdmissionRequest, check: fn(&T) -> Problems) -> Result<T, AdmissionResponse> {
    let (new, old) = objects::<T>(request)?;
    refuse_any(request, &check(&new).since(&old.as_ref().map(check).unwrap_or_default()))?;
    Ok(new)
}

pub(super) async fn admission_check(JsonBody(AdmissionReview { request }): JsonBody<AdmissionReview>) -> WebhookResult {
    checked(&request, validate::admission_check).map(|_| request.allow())
}

pub(super) async fn resource_flavor(
    context: WebhookState,
    JsonBody(AdmissionReview { request }): JsonBody<AdmissionReview>,
) -> WebhookResult {
    let (new, old) = objects(&request)?;
    let problems =
        old.map_or_else(|| validate::resource_flavor(&new), |old| validate::resource_flavor_update(&new, &old));
    refuse_any(&request, &problems)?;
    Ok(request.allow().with_warnings(warnings::in_time(topology_levels::flavor(&context, &new)).await))
}

pub(super) async fn topology(
    context: WebhookState,
    JsonBody(AdmissionReview { request }): JsonBody<AdmissionReview>,
) -> WebhookResult {
    let (new, old) = objects(&request)?;
    let problems = old.map_or_else(|| validate::topology(&new), |old| validate::topology_update(&new, &old));
    refuse_any(&request, &problems)?;
    Ok(request.allow().with_warnings(warnings::in_time(topology_levels::topology(&context, &new)).await))
}

pub(super) async fn cluster_queue(
    context: WebhookState,
    JsonBody(AdmissionReview { request }): JsonBody<AdmissionReview>,
) -> WebhookResult {
    let queue = checked(&request, validate::cluster_queue)?;
    Ok(request.allow().with_warnings(warnings::in_time(warnings::cluster_queue(&context, &queue)).await))
}

pub(super) async fn cohort(
    context: WebhookState,
    JsonBody(AdmissionReview { request }): JsonBody<AdmissionReview>,
) -> WebhookResult {
    let cohort = checked(&request, validate::cohort)?;
    Ok(request
        .allow()
        .with_warnings(warnings::in_time(warnings::flavors(&context, &cohort.spec.resource_groups)).await))
}

pub(super) async fn local_queue(
    context: WebhookState,
    JsonBody(AdmissionReview { request }): JsonBody<AdmissionReview>,
) -> WebhookResult {
    let queue = checked(&request, validate::local_queue)?;
    Ok(request.allow().with_warnings(warnings::in_time(warnings::local_queue(&context, &queue)).await))
}

pub(super) async fn workload(
    context: WebhookState,
    JsonBody(AdmissionReview { request }): JsonBody<AdmissionReview>,
) -> WebhookResult {
    let (new, old) = objects::<Workload>(&request)?;
    if let Some(old) = old {
        return refuse_any(&request, &validate::workload_update(&new, &old)).map(|()| request.allow());
    }
    refuse_any(&request, &validate::workload(&new))?;
    let advice = warnings::queueing(&context, &request.namespace, &new.spec.queue_name, &new.spec.pod_sets);
    Ok(request.allow().with_warnings(warnings::in_time(advice).await))
}
