//! Hands pods to berth's own scheduler. The webhook's match conditions choose which.

use axum::Router;
use axum::routing::post;
use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation};

use super::body::JsonBody;
use super::review::{Answer, Review};
use crate::install::names::{ROUTE_PATH, SCHEDULER_NAME};

pub fn routes() -> Router {
    Router::new().route(ROUTE_PATH, post(route))
}

async fn route(JsonBody(Review { request }): JsonBody<Review>) -> Answer {
    let add = AddOperation { path: PointerBuf::from_tokens(["spec", "schedulerName"]), value: SCHEDULER_NAME.into() };
    request.allow().with_patch(vec![PatchOperation::Add(add)])
}
