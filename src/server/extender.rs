//! The scheduler extender's routes, with the types of `k8s.io/kube-scheduler/extender/v1`.
//!
//! JSON keys are capitalised, and what is absent may be `null`.

use std::collections::BTreeMap;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router, middleware};
use foldhash::HashMap;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use super::body::{self, BodyError, JsonBody, LIST_LIMIT};
use super::https::TrustedClient;
use crate::api::meta::{ObjectId, null_as_default};
use crate::api::node::NodeView;
use crate::api::pod::{PodView, REFUSAL_PREFIX};
use crate::api::{Name, Uid};
use crate::controller::placement::PlacementController;
use crate::model::pod_info::PodInfo;
use crate::placement::{CandidateNode, NodeObject};

pub fn routes(placement: PlacementController) -> Router {
    Router::new()
        .route("/extender/filter", post(filter))
        .route("/extender/prioritize", post(prioritize))
        .route("/extender/preempt", post(preempt))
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
struct ExtenderArgs {
    #[serde(alias = "pod")]
    pod: PodView,
    #[serde(alias = "nodes")]
    nodes: Option<NodeList>,
    #[serde(alias = "nodenames", alias = "nodeNames")]
    node_names: Option<Vec<Name>>,
}

/// Raw, so that they go back exactly as they came.
#[derive(Deserialize, Serialize)]
struct NodeList {
    #[serde(default, deserialize_with = "null_as_default")]
    items: Vec<Box<RawValue>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct ExtenderFilterResult<'a> {
    nodes: Option<NodeList>,
    node_names: Option<Vec<&'a str>>,
    /// Unresolvable, since the scheduler's preemption is blind to what berth filters on.
    #[serde(serialize_with = "as_messages")]
    failed_and_unresolvable_nodes: Vec<(&'a str, &'static str)>,
}

/// No numbers: a message that changes between attempts makes the scheduler retry without pause.
fn as_messages<S: Serializer>(summaries: &[(&str, &'static str)], serializer: S) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(None)?;
    let mut messages = HashMap::default();
    for (node, summary) in summaries {
        map.serialize_entry(node, messages.entry(summary).or_insert_with(|| format!("{REFUSAL_PREFIX}{summary}")))?;
    }
    map.end()
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct HostPriority<'a> {
    host: &'a str,
    score: u8,
}

impl ExtenderArgs {
    fn candidates(&mut self) -> Result<Vec<CandidateNode>, BodyError> {
        if let Some(names) = self.node_names.take() {
            self.nodes = None;
            return Ok(names.into_iter().map(|name| CandidateNode { name, object: None }).collect());
        }
        let mut candidates = Vec::new();
        for (index, json) in self.nodes.iter().flat_map(|list| &list.items).enumerate() {
            let unreadable = |error| (StatusCode::BAD_REQUEST, format!("cannot read Nodes.items[{index}]: {error}"));
            let node: NodeView = body::parse(json.get()).map_err(unreadable)?;
            let object = NodeObject::of(&node).ok().map(Box::new);
            candidates.push(CandidateNode { name: ObjectId::of(&node.metadata).name, object });
        }
        Ok(candidates)
    }
}

fn unavailable(why: &str) -> BodyError {
    (StatusCode::SERVICE_UNAVAILABLE, why.to_owned())
}

async fn filter(
    State(placement): State<PlacementController>,
    JsonBody(mut args): JsonBody<ExtenderArgs, LIST_LIMIT>,
) -> Result<Response, BodyError> {
    let candidates = args.candidates()?;
    let refusals = placement.filter(PodInfo::of(&args.pod), &candidates).await.map_err(unavailable)?;
    let (mut passed, mut failed) = (Vec::new(), Vec::new());
    for (candidate, refusal) in candidates.iter().zip(&refusals) {
        match refusal {
            None => passed.push(candidate.name.as_str()),
            Some(refusal) => failed.push((candidate.name.as_str(), refusal.summary)),
        }
    }
    let nodes = args.nodes.map(|list| {
        let kept = list.items.into_iter().zip(&refusals).filter(|(_, refusal)| refusal.is_none());
        NodeList { items: kept.map(|(node, _)| node).collect() }
    });
    let node_names = nodes.is_none().then_some(passed);
    Ok(Json(ExtenderFilterResult { nodes, node_names, failed_and_unresolvable_nodes: failed }).into_response())
}

async fn prioritize(
    State(placement): State<PlacementController>,
    JsonBody(mut args): JsonBody<ExtenderArgs, LIST_LIMIT>,
) -> Result<Response, BodyError> {
    let candidates = args.candidates()?;
    let scores = placement.prioritize(PodInfo::of(&args.pod), &candidates).map_err(unavailable)?;
    // A node that is left out counts as 0, and costs the scheduler nothing to read.
    let scored = candidates.iter().zip(scores).filter(|(_, score)| *score > 0);
    let priorities: Vec<_> = scored.map(|(node, score)| HostPriority { host: &node.name, score }).collect();
    Ok(Json(priorities).into_response())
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
    JsonBody(args): JsonBody<ExtenderPreemptionArgs, LIST_LIMIT>,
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
