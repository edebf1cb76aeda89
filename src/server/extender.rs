//! The scheduler extender's routes, with the types of `k8s.io/kube-scheduler/extender/v1`.
//!
//! JSON keys are capitalised, and what is absent may be `null`.

use std::collections::BTreeMap;

use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router, middleware};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::body::json_shape::JsonShape;
use super::body::{self, BodyError, Items, JsonBody, RawBody, bad_request};
use super::extender_json::{priorities, push_filter_result};
use super::https::TrustedClient;
use crate::api::meta::{ObjectId, null_as_default};
use crate::api::node::NodeView;
use crate::api::pod::PodView;
use crate::api::{Name, Uid};
use crate::controller::placement::{PlacementController, first_attempt_version};
use crate::model::pod_info::PodInfo;
use crate::placement::{CandidateNode, NodeObject};

/// A body that is estimated at less is charged as a whole, which spares the usual call a second pass.
const CHEAP_TO_PARSE: usize = 8 << 20;

pub fn routes(placement: PlacementController) -> Router {
    Router::new()
        .route("/extender/filter", post(filter))
        .route("/extender/prioritize", post(prioritize))
        .route("/extender/preempt", post(preempt))
        .route("/extender/bind", post(super::bind_verb::bind))
        .route_layer(middleware::map_request(require_certificate))
        .with_state(placement)
}

async fn require_certificate(request: Request) -> Result<Request, (StatusCode, &'static str)> {
    match request.extensions().get::<TrustedClient>() {
        Some(_) => Ok(request),
        None => Err((StatusCode::FORBIDDEN, "the extender needs a client certificate; see `berth scheduler-config`")),
    }
}

/// Names if the extender is `nodeCacheCapable`, and whole Nodes if not.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ExtenderArgs<'a> {
    #[serde(alias = "pod")]
    pod: PodView,
    #[serde(borrow, alias = "nodes")]
    nodes: Option<NodeList<'a>>,
    #[serde(alias = "nodenames", alias = "nodeNames")]
    node_names: Option<Vec<Name>>,
}

#[derive(Deserialize)]
struct OnlyNodes<'a> {
    #[serde(borrow, rename = "Nodes", alias = "nodes")]
    nodes: Option<NodeList<'a>>,
}

/// Raw, so that they go back exactly as they came.
#[derive(Deserialize)]
struct NodeList<'a> {
    #[serde(borrow)]
    items: Option<&'a RawValue>,
}

/// A call to filter or to score.
struct ExtenderCall {
    pod: PodInfo,
    first_attempt: Option<Name>,
    candidates: Vec<CandidateNode>,
    /// The text of each candidate, if they came as whole Nodes.
    nodes: Option<Items>,
}

impl ExtenderCall {
    async fn read(body: RawBody) -> Result<Self, BodyError> {
        let mut size = body.shape.parsed_size();
        if size > CHEAP_TO_PARSE
            && let Some(NodeList { items: Some(items) }) = body.parse::<OnlyNodes>()?.nodes
        {
            size = size.saturating_sub(JsonShape::of(items.get().as_bytes()).parsed_size());
        }
        body.charge.add(size).await?;
        let args: ExtenderArgs = body.parse()?;
        let (pod, first_attempt) = (PodInfo::of(&args.pod), first_attempt_version(&args.pod));
        if let Some(names) = args.node_names {
            let candidates = names.into_iter().map(|name| CandidateNode { name, object: None }).collect();
            return Ok(Self { pod, first_attempt, candidates, nodes: None });
        }
        let listed = |list: NodeList| list.items.map_or(Ok(Items::default()), |items| body.items(items, "Nodes.items"));
        let nodes = args.nodes.map(listed).transpose()?;
        let (mut candidates, mut kept) = (Vec::new(), body.charge.held());
        for (index, json) in nodes.clone().unwrap_or_default().enumerate() {
            body.charge.grow_to(kept.saturating_add(JsonShape::of(&json).parsed_size())).await?;
            let unreadable = |error| bad_request(format!("cannot read Nodes.items[{index}]: {error}"));
            let node: NodeView = body::parse(&String::from_utf8_lossy(&json)).map_err(unreadable)?;
            kept += kept_size(&node);
            tokio::task::consume_budget().await;
            let object = NodeObject::of(&node).ok().map(Box::new);
            candidates.push(CandidateNode { name: ObjectId::of(&node.metadata).name, object });
        }
        Ok(Self { pod, first_attempt, candidates, nodes })
    }
}

/// About what a candidate keeps of its Node, with its part of the response.
fn kept_size(node: &NodeView) -> usize {
    let labels = node.metadata.labels.iter().flatten().map(|(key, value)| key.len() + value.len());
    let taints = node.spec.taints.iter().map(|taint| taint.key.len() + taint.value.as_ref().map_or(0, String::len));
    let resources = node.status.allocatable.keys().map(|name| name.len());
    let name = node.metadata.name.as_ref().map_or(0, String::len);
    1024 + 3 * name + labels.chain(taints).chain(resources).map(|bytes| 64 + bytes).sum::<usize>()
}

fn unavailable(why: &str) -> BodyError {
    (StatusCode::SERVICE_UNAVAILABLE, why.to_owned())
}

async fn filter(State(placement): State<PlacementController>, body: RawBody) -> Result<Response, BodyError> {
    let ExtenderCall { pod, first_attempt, candidates, nodes } = ExtenderCall::read(body).await?;
    placement.note_attempt(&pod.id, first_attempt);
    let refusals = placement.filter(pod, &candidates).await.map_err(unavailable)?;
    let Some(nodes) = nodes else {
        let mut json = String::from(r#"{"Nodes":null,"#);
        push_filter_result(&mut json, &candidates, &refusals, true);
        return Ok(json_response(json));
    };
    // The Nodes go out as slices of the request, so that they are never in memory twice.
    let mut rest = String::from("]},");
    push_filter_result(&mut rest, &candidates, &refusals, false);
    let kept = nodes.zip(refusals).filter(|(_, refusal)| refusal.is_none()).enumerate();
    let kept = kept.flat_map(|(index, (node, _))| (index > 0).then(|| Bytes::from(",")).into_iter().chain([node]));
    let (opening, closing) = (r#"{"Nodes":{"items":["#.into(), rest.into());
    Ok(body::streamed(futures::stream::iter(std::iter::once(opening).chain(kept).chain([closing]))))
}

async fn prioritize(
    State(placement): State<PlacementController>,
    uri: Uri,
    body: RawBody,
) -> Result<Response, BodyError> {
    let ExtenderCall { pod, candidates, .. } = ExtenderCall::read(body).await?;
    let mut scores = placement.prioritize(pod, &candidates).map_err(unavailable)?;
    // The scheduler adds the scores to its own, so only their differences matter.
    if uri.query() == Some("relative") {
        let lowest = scores.iter().copied().min().unwrap_or_default();
        scores.iter_mut().for_each(|score| *score -= lowest);
    }
    Ok(json_response(priorities(&candidates, &scores)))
}

fn json_response(json: String) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], json).into_response()
}

/// Victims come as whole Pods, or by UID if the extender is `nodeCacheCapable`. They always go back by UID.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ExtenderPreemptionArgs {
    #[serde(alias = "pod")]
    pod: PodView,
    #[serde(default, alias = "nodeNameToVictims", deserialize_with = "null_as_default")]
    node_name_to_victims: BTreeMap<Name, Victims<PodView>>,
    #[serde(default, alias = "nodeNameToMetaVictims", deserialize_with = "null_as_default")]
    node_name_to_meta_victims: BTreeMap<Name, Victims<MetaPod>>,
}

#[derive(Deserialize, Serialize)]
struct Victims<T> {
    #[serde(rename = "Pods", alias = "pods")]
    pods: Option<Vec<T>>,
    #[serde(default, rename = "NumPDBViolations", alias = "numPDBViolations")]
    violations: i64,
}

#[derive(Deserialize, Serialize)]
struct MetaPod {
    #[serde(rename = "UID", alias = "uid")]
    uid: Uid,
}

async fn preempt(
    State(placement): State<PlacementController>,
    JsonBody(args): JsonBody<ExtenderPreemptionArgs>,
) -> Result<Response, BodyError> {
    let whole = args.node_name_to_victims.into_iter().map(|(node, Victims { pods, violations })| {
        ((node, pods.iter().flatten().map(|pod| ObjectId::of(&pod.metadata).uid).collect()), violations)
    });
    let by_uid = args.node_name_to_meta_victims.into_iter().map(|(node, Victims { pods, violations })| {
        ((node, pods.into_iter().flatten().map(|pod| pod.uid).collect()), violations)
    });
    let (proposals, violations): (Vec<(Name, Vec<Uid>)>, Vec<_>) = whole.chain(by_uid).unzip();
    let reviewed = placement.review_victims(&PodInfo::of(&args.pod), &proposals).map_err(unavailable)?;
    let mut kept = BTreeMap::new();
    for (((node, proposed), violations), victims) in proposals.iter().zip(violations).zip(reviewed) {
        let Some(victims) = victims else { continue };
        // The victims that berth adds break no PodDisruptionBudget.
        let violations = violations.min(victims.iter().filter(|uid| proposed.contains(uid)).count() as i64);
        kept.insert(node, Victims { pods: Some(victims.into_iter().map(|uid| MetaPod { uid }).collect()), violations });
    }
    Ok(Json(BTreeMap::from([("NodeNameToMetaVictims", kept)])).into_response())
}
