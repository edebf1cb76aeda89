//! Carries the leader's open reservations to the standbys, which long-poll for them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::map_request_with_state;
use axum::routing::post;
use axum::{Json, Router};
use http_body_util::BodyExt;
use subtle::ConstantTimeEq;
use tokio::time::{sleep, timeout};

use super::certs::{CertStore, PeerClient};
use super::https::TrustedClient;
use crate::controller::handover::{Handover, LeaderSnapshot, StandbyPoll};
use crate::k8s::leader_election::{LONG_POLL, LeaseGuard};

const POLL_TIMEOUT: Duration = LONG_POLL.saturating_mul(3);
const RETRY_DELAY: Duration = Duration::from_millis(500);

pub fn routes(handover: Handover, token: &str) -> Router {
    let answer = async move |Json(poll): Json<StandbyPoll>| {
        handover.answer(poll).await.map(Json).map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why))
    };
    Router::new()
        .route("/standby/{token}/reservations", post(answer))
        .route_layer(map_request_with_state(Arc::from(token), require_replica))
}

/// The scheduler has a client certificate too, and whoever reads the webhooks has the token. Only a replica has both.
async fn require_replica(
    State(token): State<Arc<str>>,
    Path(given): Path<String>,
    request: Request,
) -> Result<Request, (StatusCode, &'static str)> {
    let has_token: bool = given.as_bytes().ct_eq(token.as_bytes()).into();
    if has_token && request.extensions().get::<TrustedClient>().is_some() {
        Ok(request)
    } else {
        Err((StatusCode::FORBIDDEN, "a standby needs a client certificate and the leader's gate token"))
    }
}

/// Never ends. Each poll acknowledges the snapshot that the last one brought.
pub async fn follow_leader(handover: &Handover, lease: &LeaseGuard, certs: &CertStore, token: &str) {
    let mut has_warned = false;
    loop {
        let Some(((leader, client), poll)) = lease.leader().zip(certs.peers()).zip(handover.next_poll()) else {
            sleep(RETRY_DELAY).await;
            continue;
        };
        let url = format!("https://{leader}/standby/{token}/reservations");
        match timeout(POLL_TIMEOUT, send(&client, url, &poll)).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(snapshot) => {
                handover.store(snapshot);
                has_warned = false;
            }
            Err(error) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(
                        leader,
                        error = format!("{error:#}"),
                        "cannot get the leader's reservations; retrying"
                    );
                }
                sleep(RETRY_DELAY).await;
            }
        }
    }
}

async fn send(client: &PeerClient, url: String, poll: &StandbyPoll) -> Result<LeaderSnapshot> {
    let request = Request::post(url).header(header::CONTENT_TYPE, "application/json");
    let (head, body) = client.request(request.body(Body::from(serde_json::to_vec(poll)?))?).await?.into_parts();
    let body = body.collect().await?.to_bytes();
    ensure!(head.status.is_success(), "{}: {}", head.status, String::from_utf8_lossy(&body));
    Ok(serde_json::from_slice(&body)?)
}
