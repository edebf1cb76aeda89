//! Who may read the metrics: a trusted client, or the bearer of a token that the API server knows and authorises.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::body::BodyError;
use super::https::TrustedClient;
use crate::api::json::text;
use crate::k8s::dynamic_client::DynamicClient;

const REMEMBERED: Duration = Duration::from_secs(60);
/// So that strangers cannot make berth flood the API server.
const PARALLEL_REVIEWS: usize = 4;

pub struct TokenReviewer {
    client: DynamicClient,
    /// By the token's digest: when it was allowed.
    allowed: Mutex<BTreeMap<Vec<u8>, Instant>>,
    reviews: Semaphore,
}

impl TokenReviewer {
    pub fn new(client: kube::Client) -> Arc<Self> {
        Arc::new(Self {
            client: DynamicClient(client),
            allowed: Mutex::default(),
            reviews: Semaphore::new(PARALLEL_REVIEWS),
        })
    }

    async fn review(&self, token: &str) -> Result<(), BodyError> {
        let busy = |_| (StatusCode::TOO_MANY_REQUESTS, "too many tokens are being checked; try again".into());
        let _permit = self.reviews.try_acquire().map_err(busy)?;
        let known = self.ask("authentication.k8s.io/v1", "TokenReview", json!({"token": token})).await?;
        if known["authenticated"] != true {
            return Err((StatusCode::UNAUTHORIZED, "the API server does not know this token".into()));
        }
        let user = &known["user"];
        let question = json!({
            "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
            "nonResourceAttributes": {"path": "/metrics", "verb": "get"},
        });
        if self.ask("authorization.k8s.io/v1", "SubjectAccessReview", question).await?["allowed"] != true {
            let why = format!(
                "{} may not get /metrics; bind it to the ClusterRole berth-metrics-reader",
                text(&user["username"])
            );
            return Err((StatusCode::FORBIDDEN, why));
        }
        Ok(())
    }

    async fn ask(&self, api_version: &str, kind: &str, spec: Value) -> Result<Value, BodyError> {
        let answer = self.client.store(&json!({"apiVersion": api_version, "kind": kind, "spec": spec})).await;
        answer.map(|mut review| review["status"].take()).map_err(|error| {
            tracing::warn!(error = format!("{error:#}"), "cannot check a token");
            (StatusCode::SERVICE_UNAVAILABLE, "cannot check the token; see berth's log".into())
        })
    }
}

pub async fn require_reader(
    State(reviewer): State<Arc<TokenReviewer>>,
    request: Request,
) -> Result<Request, BodyError> {
    if request.extensions().get::<TrustedClient>().is_some() {
        return Ok(request);
    }
    let token = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let Some((_, token)) = token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        return Err((StatusCode::UNAUTHORIZED, "the metrics need a bearer token or a client certificate".into()));
    };
    let (token, key) = (token.to_owned(), digest(&SHA256, token.as_bytes()).as_ref().to_vec());
    reviewer.allowed.lock().retain(|_, since| since.elapsed() < REMEMBERED);
    if !reviewer.allowed.lock().contains_key(&key) {
        reviewer.review(&token).await?;
        reviewer.allowed.lock().insert(key, Instant::now());
    }
    Ok(request)
}
