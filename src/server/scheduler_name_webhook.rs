//! Sets `spec.schedulerName` to berth's own scheduler. The webhook's match conditions choose the pods.

use axum::Router;
use axum::routing::post;

use super::admission_review::{AdmissionRequest, AdmissionResponse, add};
use crate::api::install_names::{ROUTE_PATH, SCHEDULER_NAME};

pub fn routes() -> Router {
    Router::new().route(ROUTE_PATH, post(set_scheduler_name))
}

async fn set_scheduler_name(request: AdmissionRequest) -> AdmissionResponse {
    request.allow().with_patch(vec![add(&["spec", "schedulerName"], SCHEDULER_NAME.into())])
}
