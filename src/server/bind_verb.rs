//! The extender's `bind`, which only berth's own scheduler calls.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::{BodyError, JsonBody};
use crate::api::meta::ObjectId;
use crate::api::{Name, Uid};
use crate::controller::placement::{BindOutcome, PlacementController};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct ExtenderBindingArgs {
    pod_name: Name,
    pod_namespace: Name,
    #[serde(rename = "PodUID")]
    pod_uid: Uid,
    node: Name,
}

pub(super) async fn bind(
    State(placement): State<PlacementController>,
    JsonBody(args): JsonBody<ExtenderBindingArgs>,
) -> Result<Json<Value>, BodyError> {
    let pod = ObjectId { namespace: args.pod_namespace, name: args.pod_name, uid: args.pod_uid };
    match placement.bind(pod, args.node).await {
        BindOutcome::Bound => Ok(Json(json!({"Error": ""}))),
        BindOutcome::LeftToScheduler(why) => Ok(Json(json!({"Error": why}))),
        BindOutcome::Unavailable(why) => Err((StatusCode::SERVICE_UNAVAILABLE, why.to_owned())),
    }
}
