//! Sends to the leader the requests that only it can answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use tokio::time::{sleep, timeout};

use super::body::{self, BodyError, LIST_LIMIT, REVIEW_LIMIT};
use super::call_timeout::CallTimeout;
use super::certs::CertStore;
use super::https::TrustedClient;
use crate::api::install_names::PROBE_PATH;
use crate::controller::Readiness;
use crate::k8s::leader_election::LeaseGuard;

/// On a forwarded request: whether the first caller was trusted.
const FORWARDED: &str = "berth-forwarded-for";
/// How long a request waits for a leader. It covers a handover, and stays below the scheduler's timeout.
const LEADER_WAIT: Duration = Duration::from_secs(3);
/// Just below the binding webhook's timeout.
const RESPONSE_TIMEOUT: Duration = Duration::from_millis(9500);
/// How long an ordinary pod waits for the leader's answer before it gets this replica's.
const ORDINARY_POD_WAIT: Duration = Duration::from_millis(200);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Forwarder {
    readiness: Readiness,
    lease: LeaseGuard,
    certs: CertStore,
    has_served: Arc<AtomicBool>,
}

impl Forwarder {
    pub fn new(readiness: Readiness, lease: LeaseGuard, certs: CertStore) -> Self {
        Self { readiness, lease, certs, has_served: Arc::default() }
    }

    pub fn wrap(&self, routes: Router) -> Router {
        routes.route_layer(from_fn_with_state(self.clone(), route))
    }

    /// Passes once a leader has been ready. From then on it ignores changes of leader, during which requests wait
    /// and the other webhooks still work.
    pub async fn check(&self) -> Result<(), &'static str> {
        let own = self.readiness.check();
        if own.is_ok() || (!self.has_served.load(Ordering::Relaxed) && self.reaches_leader().await) {
            self.has_served.store(true, Ordering::Relaxed);
        }
        if self.has_served.load(Ordering::Relaxed) { Ok(()) } else { own }
    }

    pub async fn reaches_leader(&self) -> bool {
        let Ok(request) = Request::get(PROBE_PATH).body(()) else { return false };
        let response = timeout(LEADER_WAIT, self.send_to_leader(&request.into_parts().0, Bytes::new())).await;
        response.ok().flatten().is_some_and(|response| response.status().is_success())
    }

    /// `None` if no leader answered. A retry is safe: a repeated request replaces its earlier reservation.
    async fn send_to_leader(&self, head: &Parts, body: Bytes) -> Option<Response> {
        let (leader, client) = self.lease.leader().zip(self.certs.peers())?;
        let caller = if head.extensions.get::<TrustedClient>().is_some() { "trusted" } else { "anonymous" };
        let url = format!("https://{leader}{}", head.uri.path_and_query()?);
        let request = Request::builder().method(&head.method).uri(url).header(FORWARDED, caller);
        let request = request.header(header::CONTENT_TYPE, "application/json").body(Body::from(body)).ok()?;
        let exchange = async {
            let (head, body) = client.request(request).await?.into_parts();
            Ok::<_, axum::BoxError>(Response::from_parts(head, Body::from(body.collect().await?.to_bytes())))
        };
        let replaced = async {
            while self.lease.leader().as_ref() == Some(&leader) {
                sleep(5 * POLL_INTERVAL).await;
            }
        };
        let response = tokio::select! {
            response = timeout(RESPONSE_TIMEOUT, exchange) => response.ok()?,
            () = replaced => return None,
        };
        let response = response.inspect_err(|error| tracing::debug!(leader, ?error, "cannot reach the leader")).ok()?;
        Some(response).filter(|response| response.status() != StatusCode::SERVICE_UNAVAILABLE)
    }
}

/// With no leader, and for any but an ordinary pod, the answer is 503, so that each webhook's failure policy decides.
async fn route(State(forwarder): State<Forwarder>, request: Request, next: Next) -> Result<Response, BodyError> {
    let (mut head, body) = request.into_parts();
    let trusted = head.extensions.get::<TrustedClient>().is_some();
    let forwarded = head.headers.remove(FORWARDED);
    match &forwarded {
        Some(_) if !trusted => return Err((StatusCode::FORBIDDEN, "forwarding needs a client certificate".into())),
        Some(caller) if caller != "trusted" => drop(head.extensions.remove::<TrustedClient>()),
        _ => {}
    }
    let path = head.uri.path();
    let from_scheduler = path.starts_with("/extender/") && head.extensions.get::<TrustedClient>().is_some();
    // These two webhooks never deny, and are on the path of pods that must not wait for berth.
    let never_denies = path.ends_with("/observe") || path.ends_with("/warn");
    let timeout = if never_denies { Duration::ZERO } else { LEADER_WAIT.min(CallTimeout::of(&head.uri).hold_limit()) };
    let limit = if trusted { LIST_LIMIT } else { REVIEW_LIMIT };
    let is_placement = path.starts_with("/extender/") || path.starts_with("/gate/");
    let answer_as_leader = |request| {
        if from_scheduler {
            forwarder.lease.note_extender_call();
        }
        next.clone().run(request)
    };
    let unavailable = |why: &str| (StatusCode::SERVICE_UNAVAILABLE, format!("{why}; try again")).into_response();
    match forwarder.readiness.check() {
        Ok(()) => return Ok(answer_as_leader(Request::from_parts(head, body)).await),
        // The replica that forwarded does the waiting.
        Err(why) if forwarded.is_some() => return Ok(unavailable(why)),
        Err(_) => {}
    }
    let start = Instant::now();
    let body: Bytes = body::read(&head.headers, body, limit).await?;
    let request = || Request::from_parts(head.clone(), Body::from(body.clone()));
    let from_leader = async {
        loop {
            let Err(why) = forwarder.readiness.check() else { return answer_as_leader(request()).await };
            if let Some(response) = forwarder.send_to_leader(&head, body.clone()).await {
                return response;
            }
            if start.elapsed() >= timeout {
                return unavailable(why);
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    let for_ordinary_pod = async {
        if forwarder.lease.leader().is_some() {
            sleep(ORDINARY_POD_WAIT).await;
        }
        // A replica that is not ready answers only where nothing depends on the leader's reservations.
        Some(next.clone().run(request()).await).filter(|response| response.status().is_success())
    };
    Ok(tokio::select! {
        biased;
        Some(response) = for_ordinary_pod, if is_placement => response,
        response = from_leader => response,
    })
}
