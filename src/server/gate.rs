//! The admission webhooks of placement: the gate on every way to put a pod on a node, and warnings at creation.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::map_request_with_state;
use axum::routing::post;
use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::json;
use subtle::ConstantTimeEq;

use super::body::JsonBody;
use super::review::{Answer, Review, ReviewRequest};
use crate::api::meta::{ObjectId, without_managed_fields};
use crate::api::pod::{NUMA_NODES_ANNOTATION, Named, PodTemplateView, PodView};
use crate::controller::placement::{Placement, Stage};
use crate::placement::Pod;
use crate::placement::ledger::{Applicant, Attempt};

pub fn routes(placement: Placement, token: String) -> Router {
    Router::new()
        .route("/gate/{token}/annotate", post(annotate))
        .route("/gate/{token}/check", post(check))
        .route("/gate/{token}/observe", post(observe))
        .route("/gate/{token}/warn", post(warn))
        .route_layer(map_request_with_state(Arc::from(token), require_token))
        .with_state(placement)
}

/// The API server shows no credentials of its own, so the path proves who calls.
async fn require_token(
    State(token): State<Arc<str>>,
    Path(given): Path<String>,
    request: Request,
) -> Result<Request, (StatusCode, &'static str)> {
    if given.as_bytes().ct_eq(token.as_bytes()).into() {
        Ok(request)
    } else {
        Err((StatusCode::FORBIDDEN, "wrong gate token; apply `berth manifests` with this server's --cert-dir"))
    }
}

#[derive(Deserialize)]
struct Binding {
    #[serde(deserialize_with = "without_managed_fields")]
    metadata: ObjectMeta,
    target: Named,
}

/// `None` for a pod that names no node.
fn attempt_of(request: &ReviewRequest) -> Result<Option<Attempt>, String> {
    let (applicant, node) = if request.resource.resource == "pods" && request.sub_resource.is_empty() {
        let pod = pod_in(request, request.object()?);
        let Some(node) = pod.node.clone() else { return Ok(None) };
        (Applicant::New { pod: Arc::new(pod), creator: request.user_info.username.clone() }, node)
    } else {
        let Binding { metadata, target } = request.object()?;
        (Applicant::Existing(ObjectId { namespace: request.namespace.clone(), ..ObjectId::of(&metadata) }), target.name)
    };
    Ok(Some(Attempt { applicant, node, dry_run: request.dry_run == Some(true), observe_only: false }))
}

fn pod_in(request: &ReviewRequest, mut view: PodView) -> Pod {
    view.metadata.namespace = Some(request.namespace.to_string());
    Pod::of(&view)
}

async fn decide(placement: &Placement, request: &ReviewRequest, stage: Stage) -> Result<Option<String>, String> {
    match attempt_of(request).map_err(|error| format!("berth cannot read the object: {error}"))? {
        Some(attempt) => placement.gate(&attempt, stage).await,
        None => Ok(None),
    }
}

async fn check(State(placement): State<Placement>, JsonBody(Review { request }): JsonBody<Review>) -> Answer {
    decide(&placement, &request, Stage::Check).await.map_or_else(|message| request.deny(message), |_| request.allow())
}

/// A Binding's annotations land on the pod in the same write as its node.
async fn annotate(State(placement): State<Placement>, JsonBody(Review { request }): JsonBody<Review>) -> Answer {
    if placement.is_shadow() {
        return request.allow();
    }
    let numa_nodes = match decide(&placement, &request, Stage::Annotate).await {
        Ok(Some(numa_nodes)) => numa_nodes,
        Ok(None) => return request.allow(),
        Err(message) => return request.deny(message),
    };
    let existing = request.object::<Binding>().ok().and_then(|binding| binding.metadata.annotations);
    let mut annotations: BTreeMap<_, _> = existing.unwrap_or_default();
    annotations.insert(NUMA_NODES_ANNOTATION.into(), numa_nodes);
    let add = AddOperation { path: PointerBuf::from_tokens(["metadata", "annotations"]), value: json!(annotations) };
    request.allow().with_patch(vec![PatchOperation::Add(add)])
}

/// Counts an exempt pod, and never refuses.
async fn observe(State(placement): State<Placement>, JsonBody(Review { request }): JsonBody<Review>) -> Answer {
    if let Ok(Some(attempt)) = attempt_of(&request) {
        let _ = placement.gate(&Attempt { observe_only: true, ..attempt }, Stage::Check).await;
    }
    request.allow()
}

async fn warn(State(placement): State<Placement>, JsonBody(Review { request }): JsonBody<Review>) -> Answer {
    #[derive(Deserialize)]
    struct Controller {
        spec: ControllerSpec,
    }
    #[derive(Deserialize)]
    struct ControllerSpec {
        template: PodTemplateView,
    }
    let view = if request.resource.resource == "pods" {
        request.object()
    } else {
        let template = request.object::<Controller>().map(|controller| controller.spec.template);
        template.map(|PodTemplateView { metadata, spec }| PodView { metadata, spec, ..PodView::default() })
    };
    let warning = view.ok().and_then(|view| placement.warning(&pod_in(&request, view)));
    request.allow().with_warnings(warning.map(|warning| format!("berth: {warning}")))
}
