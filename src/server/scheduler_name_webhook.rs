//! Hands pods to berth's own scheduler. The webhook's match conditions choose which.

use axum::Router;
use axum::routing::post;
use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation};

use super::admission_review::{AdmissionResponse, AdmissionReview};
use super::body::JsonBody;
use crate::api::install_names::{ROUTE_PATH, SCHEDULER_NAME};

pub fn routes() -> Router {
    Router::new().route(ROUTE_PATH, post(route))
}

async fn route(JsonBody(AdmissionReview { request }): JsonBody<AdmissionReview>) -> AdmissionResponse {
    let add = AddOperation { path: PointerBuf::from_tokens(["spec", "schedulerName"]), value: SCHEDULER_NAME.into() };
    request.allow().with_patch(vec![PatchOperation::Add(add)])
}
