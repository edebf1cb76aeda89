//! The binding webhook, which sees every way to put a pod on a node, and placement's warnings at creation.
//!
//! Its paths, flags and metrics call it the gate.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, Uri};
use axum::middleware::map_request_with_state;
use axum::routing::post;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::json;
use subtle::ConstantTimeEq;

use super::admission_review::{AdmissionRequest, AdmissionResponse, add};
use super::body::BodyError;
use super::call_timeout::CallTimeout;
use super::claim_webhook;
use crate::api::kueue::CHARGED_TO_ANNOTATION;
use crate::api::meta::{ObjectId, without_managed_fields};
use crate::api::pod::{NUMA_NODES_ANNOTATION, Named, PodTemplateView, PodView, RECHECK_ANNOTATION};
use crate::controller::placement::{BindingAnswer, BindingPhase, PlacementController};
use crate::model::pod_info::PodInfo;
use crate::placement::{BindPod, BindRequest};

type Placement = State<PlacementController>;

pub fn routes(placement: PlacementController, token: String) -> Router {
    Router::new()
        .route("/gate/{token}/allocate", post(claim_webhook::allocate))
        .route("/gate/{token}/annotate", post(annotate))
        .route("/gate/{token}/check", post(check))
        .route("/gate/{token}/observe", post(observe))
        .route("/gate/{token}/resize", post(resize))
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
fn bind_request(request: &AdmissionRequest) -> Result<Option<BindRequest>, String> {
    let (pod, node) = if request.resource.resource == "pods" && request.sub_resource.is_empty() {
        let pod = pod_in(request, request.object()?);
        let Some(node) = pod.node.clone() else { return Ok(None) };
        (BindPod::New { pod: Arc::new(pod), creator: request.user_info.username.clone() }, node)
    } else {
        let Binding { metadata, target } = request.object()?;
        (BindPod::Existing(ObjectId { namespace: request.namespace.clone(), ..ObjectId::of(&metadata) }), target.name)
    };
    Ok(Some(BindRequest { pod, node, dry_run: request.dry_run == Some(true), observe_only: false }))
}

fn pod_in(request: &AdmissionRequest, mut view: PodView) -> PodInfo {
    view.metadata.namespace = Some(request.namespace.to_string());
    PodInfo::of(&view)
}

/// An error status leaves the pod to the webhook's failure policy.
async fn review(
    placement: &PlacementController,
    request: &AdmissionRequest,
    phase: BindingPhase,
    call: CallTimeout,
) -> Result<AdmissionResponse, BodyError> {
    let binding = match bind_request(request) {
        Ok(Some(binding)) => binding,
        Ok(None) => return Ok(request.allow()),
        Err(error) => return Ok(request.deny(format!("berth cannot read the object: {error}"))),
    };
    let unavailable = |message| Err((StatusCode::SERVICE_UNAVAILABLE, message));
    match placement.answer_binding(&binding, phase, call.hold_limit()).await {
        BindingAnswer::AllowOrdinary => Ok(request.allow()),
        BindingAnswer::Allow(_) if phase == BindingPhase::Validating => Ok(request.allow()),
        BindingAnswer::Allow(numa_nodes) => {
            Ok(allow_annotated(request, numa_nodes, placement.charge_annotation(&binding.pod), call.is_short()))
        }
        BindingAnswer::Deferred => Ok(allow_annotated(request, None, None, true)),
        BindingAnswer::Refuse(message) => Ok(request.deny(message)),
        BindingAnswer::Unavailable(message) => unavailable(message),
        BindingAnswer::UnknownPod => unavailable(format!("berth cannot read pod {}; try again", binding.pod.id())),
    }
}

async fn check(
    State(placement): Placement,
    uri: Uri,
    request: AdmissionRequest,
) -> Result<AdmissionResponse, BodyError> {
    review(&placement, &request, BindingPhase::Validating, CallTimeout::of(&uri)).await
}

async fn annotate(
    State(placement): Placement,
    uri: Uri,
    request: AdmissionRequest,
) -> Result<AdmissionResponse, BodyError> {
    let call = CallTimeout::of(&uri);
    if placement.is_shadow() {
        return Ok(request.allow());
    }
    review(
        &placement,
        &request,
        if call.is_short() { BindingPhase::ShortMutating } else { BindingPhase::Mutating },
        call,
    )
    .await
}

/// A Binding's annotations land on the pod in the same write as its node.
fn allow_annotated(
    request: &AdmissionRequest,
    numa_nodes: Option<String>,
    charge: Option<String>,
    recheck: bool,
) -> AdmissionResponse {
    if numa_nodes.is_none() && charge.is_none() && !recheck {
        return request.allow();
    }
    let existing = request.object::<Binding>().ok().and_then(|binding| binding.metadata.annotations);
    let mut annotations = existing.unwrap_or_default();
    annotations.extend(numa_nodes.map(|numa_nodes| (NUMA_NODES_ANNOTATION.into(), numa_nodes)));
    annotations.extend(charge.map(|charge| (CHARGED_TO_ANNOTATION.into(), charge)));
    annotations.extend(recheck.then(|| (RECHECK_ANNOTATION.into(), "true".into())));
    request.allow().with_patch(vec![add(&["metadata", "annotations"], json!(annotations))])
}

/// Counts an exempt pod, and never refuses.
async fn observe(State(placement): Placement, request: AdmissionRequest) -> AdmissionResponse {
    if let Ok(Some(binding)) = bind_request(&request) {
        _ = placement
            .answer_binding(&BindRequest { observe_only: true, ..binding }, BindingPhase::Validating, Duration::ZERO)
            .await;
    }
    request.allow()
}

/// The status still describes the pod before the resize, so only the spec counts.
async fn resize(State(placement): Placement, uri: Uri, request: AdmissionRequest) -> AdmissionResponse {
    let resized = match request.object() {
        Ok(view) => pod_in(&request, PodView { status: Default::default(), ..view }),
        Err(error) => return request.deny(format!("berth cannot read the object: {error}")),
    };
    let (dry_run, max_hold) = (request.dry_run == Some(true), CallTimeout::of(&uri).hold_limit());
    match placement.respond_to_resize(&resized, dry_run, max_hold).await {
        Ok(()) => request.allow(),
        Err(message) => request.deny(message),
    }
}

async fn warn(State(placement): Placement, request: AdmissionRequest) -> AdmissionResponse {
    #[derive(Deserialize)]
    struct PodController {
        spec: PodControllerSpec,
    }
    #[derive(Deserialize)]
    struct PodControllerSpec {
        template: PodTemplateView,
    }
    let view = if request.resource.resource == "pods" {
        request.object()
    } else {
        let template = request.object::<PodController>().map(|controller| controller.spec.template);
        template.map(|PodTemplateView { metadata, spec }| PodView { metadata, spec, ..PodView::default() })
    };
    let Ok(view) = view else { return request.allow() };
    let warning = placement.never_fits_warning(&pod_in(&request, view)).await;
    request.allow().with_warnings(warning.map(|warning| format!("berth: {warning}")))
}
