//! Who may read the metrics: a trusted client, or the bearer of a token that the API server knows and authorises.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use k8s_openapi::api::{authentication::v1::TokenReview, authorization::v1::SubjectAccessReview};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::body::BodyError;
use super::https::TrustedClient;
use crate::api::json::text;
use crate::k8s::{ApiClient, parse};

const CACHE_TTL: Duration = Duration::from_secs(60);
/// So that unknown clients cannot make berth flood the API server.
const PARALLEL_REVIEWS: usize = 4;

pub struct TokenReviewer {
    client: ApiClient,
    /// By the token's digest: when it was allowed.
    allowed: Mutex<BTreeMap<Vec<u8>, Instant>>,
    reviews: Semaphore,
}

impl TokenReviewer {
    pub fn new(client: kube::Client) -> Arc<Self> {
        Arc::new(Self {
            client: ApiClient::retrying(client),
            allowed: Mutex::default(),
            reviews: Semaphore::new(PARALLEL_REVIEWS),
        })
    }

    async fn review(&self, token: &str) -> Result<(), BodyError> {
        let busy = |_| (StatusCode::TOO_MANY_REQUESTS, "too many tokens are being checked; try again".into());
        let _permit = self.reviews.try_acquire().map_err(busy)?;
        let status = self.create::<TokenReview>(json!({"token": token})).await?;
        if status["authenticated"] != true {
            return Err((StatusCode::UNAUTHORIZED, "the API server does not know this token".into()));
        }
        let user = &status["user"];
        let spec = json!({
            "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
            "nonResourceAttributes": {"path": "/metrics", "verb": "get"},
        });
        if self.create::<SubjectAccessReview>(spec).await?["allowed"] != true {
            let name = text(&user["username"]);
            let why = format!("{name} may not get /metrics; bind it to the ClusterRole berth-metrics-reader");
            return Err((StatusCode::FORBIDDEN, why));
        }
        Ok(())
    }

    /// Creates a review, and returns its status.
    async fn create<T: kube::Resource<DynamicType = ()>>(&self, spec: Value) -> Result<Value, BodyError> {
        let created = self.client.of::<T>("").create(json!({"spec": spec})).await;
        created.and_then(|json| parse::<Value>(&json)).map(|mut review| review["status"].take()).map_err(|error| {
            tracing::warn!(%error, "cannot check a token");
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
    reviewer.allowed.lock().retain(|_, since| since.elapsed() < CACHE_TTL);
    if !reviewer.allowed.lock().contains_key(&key) {
        reviewer.review(&token).await?;
        reviewer.allowed.lock().insert(key, Instant::now());
    }
    Ok(request)
}
