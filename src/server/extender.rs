//! The wire form of the scheduler extender. Its keys are capitalised, and what is absent may be `null`.

use std::collections::BTreeMap;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router, middleware};
use foldhash::HashMap;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use super::body::{self, BodyError, JsonBody, LIST_LIMIT};
use super::https::TrustedClient;
use crate::api::Name;
use crate::api::meta::{ObjectId, null_as_default};
use crate::api::node::NodeView;
use crate::api::pod::{PodView, REFUSAL_PREFIX};
use crate::controller::placement::PlacementController;
use crate::model::pod_info::PodInfo;
use crate::placement::{CandidateNode, NodeObject};

const USUAL_BYTES_PER_NODE: usize = 48;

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
    /// Unresolvable, since the scheduler's preemption is blind to what we refuse for.
    #[serde(serialize_with = "as_messages")]
    failed_and_unresolvable_nodes: Vec<(&'a str, &'static str)>,
}

/// No numbers: a message that changes between attempts makes the scheduler retry without pause.
fn as_messages<S: Serializer>(summaries: &[(&str, &'static str)], serializer: S) -> Result<S::Ok, S::Error> {
    let (mut map, mut messages) = (serializer.serialize_map(None)?, HashMap::default());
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
    fn offers(&mut self) -> Result<Vec<CandidateNode>, BodyError> {
        if let Some(names) = self.node_names.take() {
            self.nodes = None;
            return Ok(names.into_iter().map(|name| CandidateNode { name, object: None }).collect());
        }
        let offer = |(index, json): (usize, &RawValue)| {
            let unreadable = |error| (StatusCode::BAD_REQUEST, format!("cannot read Nodes.items[{index}]: {error}"));
            let node: NodeView = body::parse(json.get()).map_err(unreadable)?;
            Ok(CandidateNode {
                name: ObjectId::of(&node.metadata).name,
                object: NodeObject::of(&node).ok().map(Box::new),
            })
        };
        self.nodes.iter().flat_map(|list| &list.items).map(AsRef::as_ref).enumerate().map(offer).collect()
    }
}

fn unavailable(why: &str) -> BodyError {
    (StatusCode::SERVICE_UNAVAILABLE, why.to_owned())
}

/// As [`Json`], whose buffer is slow for thousands of short strings.
fn long_answer(answer: &impl Serialize, nodes: usize) -> Result<Response, BodyError> {
    let mut body = Vec::with_capacity(nodes * USUAL_BYTES_PER_NODE);
    serde_json::to_writer(&mut body, answer).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

async fn filter(
    State(placement): State<PlacementController>,
    JsonBody(mut question): JsonBody<ExtenderArgs, LIST_LIMIT>,
) -> Result<Response, BodyError> {
    let offers = question.offers()?;
    let refusals = placement.filter(PodInfo::of(&question.pod), &offers).await.map_err(unavailable)?;
    let (mut passed, mut failed) = (Vec::new(), Vec::new());
    for (offer, refusal) in offers.iter().zip(&refusals) {
        match refusal {
            None => passed.push(offer.name.as_str()),
            Some(refusal) => failed.push((offer.name.as_str(), refusal.summary)),
        }
    }
    let nodes = question.nodes.map(|list| {
        let kept = list.items.into_iter().zip(&refusals).filter(|(_, refusal)| refusal.is_none());
        NodeList { items: kept.map(|(node, _)| node).collect() }
    });
    let node_names = nodes.is_none().then_some(passed);
    long_answer(&ExtenderFilterResult { nodes, node_names, failed_and_unresolvable_nodes: failed }, offers.len())
}

async fn prioritize(
    State(placement): State<PlacementController>,
    JsonBody(mut question): JsonBody<ExtenderArgs, LIST_LIMIT>,
) -> Result<Response, BodyError> {
    let offers = question.offers()?;
    let scores = placement.prioritize(PodInfo::of(&question.pod), &offers).map_err(unavailable)?;
    // A node that is left out counts as 0, and costs the scheduler nothing to read.
    let scored = offers.iter().zip(scores).filter(|(_, score)| *score > 0);
    long_answer(
        &scored.map(|(offer, score)| HostPriority { host: &offer.name, score }).collect::<Vec<_>>(),
        offers.len(),
    )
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
    uid: Name,
}

async fn preempt(
    State(placement): State<PlacementController>,
    JsonBody(proposal): JsonBody<ExtenderPreemptionArgs, LIST_LIMIT>,
) -> Result<Response, BodyError> {
    let whole = proposal.node_name_to_victims.into_iter().map(|(node, Victims { pods, violations })| {
        ((node, pods.iter().flatten().map(|pod| ObjectId::of(&pod.metadata).uid).collect()), violations)
    });
    let by_uid = proposal.node_name_to_meta_victims.into_iter().map(|(node, Victims { pods, violations })| {
        ((node, pods.into_iter().flatten().map(|pod| pod.uid).collect()), violations)
    });
    let (proposals, violations): (Vec<(Name, Vec<Name>)>, Vec<_>) = whole.chain(by_uid).unzip();
    let verdicts = placement.review_victims(&PodInfo::of(&proposal.pod), &proposals).map_err(unavailable)?;
    let kept =
        proposals.iter().zip(violations).zip(verdicts).filter_map(|(((node, proposed), violations), victims)| {
            let victims = victims?;
            // The victims that berth adds break no budget.
            let violations = violations.min(victims.iter().filter(|uid| proposed.contains(uid)).count() as i64);
            Some((node, Victims { pods: Some(victims.into_iter().map(|uid| MetaPod { uid }).collect()), violations }))
        });
    Ok(Json(BTreeMap::from([("NodeNameToMetaVictims", kept.collect::<BTreeMap<_, _>>())])).into_response())
}
