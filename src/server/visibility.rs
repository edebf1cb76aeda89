//! Kueue's visibility API: the pending Workloads of a queue, in order. The API server passes requests on to it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, Request, State};
use axum::http::StatusCode;
use axum::middleware::map_request_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::blocking::BlockingQueue;
use super::forward::Forwarder;
use super::https::{ShownCertificate, TrustedClient};
use crate::api::install_names::{VISIBILITY_GROUP, VISIBILITY_VERSIONS};
use crate::api::json::text;
use crate::controller::queueing::PendingWorkloads;
use crate::k8s::{ApiClient, stub};
use crate::model::NamespacedName;
use crate::pki::keys::{Certificate, CertificateFields, certificates, is_client_of};
use crate::queueing::QueueRef;

const DEFAULT_LIMIT: usize = 1000;
const MAX_LIMIT: usize = 100_000;
const AUTHENTICATION: &str = "extension-apiserver-authentication";
const CACHE_TTL: Duration = Duration::from_secs(30);

type StatusError = (StatusCode, Json<Value>);

#[derive(Deserialize)]
struct PageOptions {
    #[serde(default)]
    offset: usize,
    /// Zero means the default.
    #[serde(default)]
    limit: usize,
    /// berth's own. They take longer to work out than the positions.
    #[serde(default, rename = "startTimes")]
    start_times: bool,
}

pub fn routes(pending: PendingWorkloads, forwarder: &Forwarder, client: kube::Client) -> Router {
    let (mut lists, mut discovery) = (Router::new(), Router::new());
    for version in VISIBILITY_VERSIONS {
        let root = format!("/apis/{VISIBILITY_GROUP}/{version}");
        let cluster = async move |State(state), Path(name): Path<String>, page| {
            respond(state, version, QueueRef::Cluster(name.into()), page).await
        };
        let local = async move |State(state), Path((namespace, name)): Path<(String, String)>, page| {
            let key = NamespacedName { namespace: namespace.into(), name: name.into() };
            respond(state, version, QueueRef::Local(key), page).await
        };
        lists = lists
            .route(&format!("{root}/clusterqueues/{{name}}/pendingworkloads"), get(cluster))
            .route(&format!("{root}/namespaces/{{namespace}}/localqueues/{{name}}/pendingworkloads"), get(local));
        discovery = discovery.route(&root, get(async move || Json(resources(version))));
    }
    let proxy = Arc::new(FrontProxy { client: ApiClient::retrying(client), cached: Mutex::default() });
    forwarder
        .wrap(lists.with_state((pending, BlockingQueue::default())))
        .route_layer(map_request_with_state(proxy, require_api_server))
        .merge(discovery)
}

fn failure(code: StatusCode, message: String) -> StatusError {
    let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
    let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": message});
    (code, Json(status))
}

fn resources(version: &str) -> Value {
    let both = |plural: &str, kind, namespaced: bool| {
        let resource = |name: String, kind: &str, verbs: &[&str]| json!({"name": name, "singularName": "", "kind": kind, "namespaced": namespaced, "verbs": verbs});
        [
            resource(plural.into(), kind, &[]),
            resource(format!("{plural}/pendingworkloads"), "PendingWorkloadsSummary", &["get"]),
        ]
    };
    let resources = [both("clusterqueues", "ClusterQueue", false), both("localqueues", "LocalQueue", true)].concat();
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": format!("{VISIBILITY_GROUP}/{version}"), "resources": resources})
}

async fn respond(
    (pending, lists): (PendingWorkloads, BlockingQueue),
    version: &'static str,
    queue: QueueRef,
    page: Result<Query<PageOptions>, QueryRejection>,
) -> Result<Response, StatusError> {
    let response = lists.run(move || list(&pending, version, queue, page).into_response()).await;
    response.map_err(|_| failure(StatusCode::INTERNAL_SERVER_ERROR, "berth has failed; try again".into()))
}

fn list(
    pending: &PendingWorkloads,
    version: &str,
    queue: QueueRef,
    page: Result<Query<PageOptions>, QueryRejection>,
) -> Result<Json<Value>, StatusError> {
    let unreadable = |_| {
        failure(
            StatusCode::BAD_REQUEST,
            "offset and limit must be whole numbers, 0 or more, and startTimes true or false".into(),
        )
    };
    let Query(PageOptions { offset, limit, start_times }) = page.map_err(unreadable)?;
    let limit = if limit == 0 { DEFAULT_LIMIT } else { limit.min(MAX_LIMIT) };
    if !pending.is_complete() {
        return Err(failure(StatusCode::SERVICE_UNAVAILABLE, "berth is still reading the cluster; try again".into()));
    }
    let items = pending.list(&queue, offset, limit, start_times).ok_or_else(|| {
        let what = match &queue {
            QueueRef::Cluster(name) => format!("the ClusterQueue {name:?}"),
            QueueRef::Local(key) => format!("the LocalQueue {:?}, or its ClusterQueue,", key.name),
        };
        failure(StatusCode::NOT_FOUND, format!("{what} does not exist"))
    })?;
    let api_version = format!("{VISIBILITY_GROUP}/{version}");
    Ok(Json(json!({"apiVersion": api_version, "kind": "PendingWorkloadsSummary", "metadata": {}, "items": items})))
}

/// Recognises the API server, which has authorised the user by the time it calls.
struct FrontProxy {
    client: ApiClient,
    cached: Mutex<Option<RequestHeaderConfig>>,
}

/// What the API server's client certificate must be signed by, and the names that it may have.
struct RequestHeaderConfig {
    read_at: Instant,
    authorities: Vec<Certificate>,
    names: Vec<String>,
}

impl FrontProxy {
    async fn recognises(&self, chain: &[Certificate]) -> bool {
        let mut cached = self.cached.lock().await;
        if cached.as_ref().is_none_or(|config| config.read_at.elapsed() > CACHE_TTL) {
            match self.client.get_stored(&stub("v1", "ConfigMap", "kube-system", AUTHENTICATION)).await {
                Ok(found) => {
                    let data = &found.unwrap_or_default()["data"];
                    let names = serde_json::from_str(text(&data["requestheader-allowed-names"])).unwrap_or_default();
                    let authorities = certificates(text(&data["requestheader-client-ca-file"]));
                    *cached = Some(RequestHeaderConfig { read_at: Instant::now(), authorities, names });
                }
                Err(error) => tracing::warn!(error = format!("{error:#}"), "cannot recognise the API server"),
            }
        }
        let name = chain.first().and_then(|own| CertificateFields::of(own)?.common_name);
        cached.as_ref().is_some_and(|RequestHeaderConfig { authorities, names, .. }| {
            is_client_of(authorities, chain) && (names.is_empty() || name.is_some_and(|name| names.contains(&name)))
        })
    }
}

async fn require_api_server(
    State(proxy): State<Arc<FrontProxy>>,
    mut request: Request,
) -> Result<Request, StatusError> {
    if request.extensions().get::<TrustedClient>().is_none() {
        let shown = request.extensions().get::<ShownCertificate>().cloned();
        if !matches!(shown, Some(shown) if proxy.recognises(&shown.0).await) {
            let message = "ask through the API server, which needs --proxy-client-cert-file";
            return Err(failure(StatusCode::UNAUTHORIZED, message.into()));
        }
        request.extensions_mut().insert(TrustedClient);
    }
    Ok(request)
}
