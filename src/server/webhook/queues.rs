//! The hooks for Kueue's own kinds.

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Shared, add, advice, levels, objects, refuse_any};
use crate::api::kueue::{Workload, finalizer};
use crate::api::meta::without_managed_fields;
use crate::api::validate::{self, Problems};
use crate::server::body::JsonBody;
use crate::server::review::{Answer, Review, ReviewRequest};

type Verdict = Result<Answer, Answer>;

pub(super) async fn add_finalizer(JsonBody(Review { request }): JsonBody<Review>) -> Verdict {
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
fn checked<T: DeserializeOwned>(request: &ReviewRequest, check: fn(&T) -> Problems) -> Result<T, Answer> {
    let (new, old) = objects::<T>(request)?;
    refuse_any(request, &check(&new).since(&old.as_ref().map(check).unwrap_or_default()))?;
    Ok(new)
}

pub(super) async fn admission_check(JsonBody(Review { request }): JsonBody<Review>) -> Verdict {
    checked(&request, validate::admission_check).map(|_| request.allow())
}

pub(super) async fn resource_flavor(context: Shared, JsonBody(Review { request }): JsonBody<Review>) -> Verdict {
    let (new, old) = objects(&request)?;
    let problems =
        old.map_or_else(|| validate::resource_flavor(&new), |old| validate::resource_flavor_update(&new, &old));
    refuse_any(&request, &problems)?;
    Ok(request.allow().with_warnings(advice::in_time(levels::flavor(&context, &new)).await))
}

pub(super) async fn topology(context: Shared, JsonBody(Review { request }): JsonBody<Review>) -> Verdict {
    let (new, old) = objects(&request)?;
    let problems = old.map_or_else(|| validate::topology(&new), |old| validate::topology_update(&new, &old));
    refuse_any(&request, &problems)?;
    Ok(request.allow().with_warnings(advice::in_time(levels::topology(&context, &new)).await))
}

pub(super) async fn cluster_queue(context: Shared, JsonBody(Review { request }): JsonBody<Review>) -> Verdict {
    let queue = checked(&request, validate::cluster_queue)?;
    Ok(request.allow().with_warnings(advice::in_time(advice::cluster_queue(&context, &queue)).await))
}

pub(super) async fn cohort(context: Shared, JsonBody(Review { request }): JsonBody<Review>) -> Verdict {
    let cohort = checked(&request, validate::cohort)?;
    Ok(request.allow().with_warnings(advice::in_time(advice::flavors(&context, &cohort.spec.resource_groups)).await))
}

pub(super) async fn local_queue(context: Shared, JsonBody(Review { request }): JsonBody<Review>) -> Verdict {
    let queue = checked(&request, validate::local_queue)?;
    Ok(request.allow().with_warnings(advice::in_time(advice::local_queue(&context, &queue)).await))
}

pub(super) async fn workload(context: Shared, JsonBody(Review { request }): JsonBody<Review>) -> Verdict {
    let (new, old) = objects::<Workload>(&request)?;
    if let Some(old) = old {
        return refuse_any(&request, &validate::workload_update(&new, &old)).map(|()| request.allow());
    }
    refuse_any(&request, &validate::workload(&new))?;
    let advice = advice::queueing(&context, &request.namespace, &new.spec.queue_name, &new.spec.pod_sets);
    Ok(request.allow().with_warnings(advice::in_time(advice).await))
}
