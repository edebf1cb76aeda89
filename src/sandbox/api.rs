//! A blocking HTTPS client that speaks plain JSON, by path.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use super::runtime;
use crate::k8s::ApiClient;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);
const JSON: &str = "application/json";

/// An answer with a status of 400 or more.
#[derive(Debug, thiserror::Error)]
#[error("HTTP {status}: {message}")]
pub struct ApiError {
    pub status: u16,
    pub message: String,
}

#[derive(Clone)]
pub struct Api {
    client: ApiClient,
}

/// A kubeconfig that stands alone. `user` holds the fields of its one user.
pub(super) fn kubeconfig(url: &str, ca_pem: &str, user: Value) -> Value {
    let cluster = json!({"server": url, "certificate-authority-data": BASE64_STANDARD.encode(ca_pem)});
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "berth-sandbox", "cluster": cluster}],
        "users": [{"name": "berth-sandbox", "user": user}],
        "contexts": [{"name": "berth-sandbox", "context": {"cluster": "berth-sandbox", "user": "berth-sandbox"}}],
        "current-context": "berth-sandbox",
    })
}

impl Api {
    /// Connects as the kubeconfig in that file says.
    pub fn from_kubeconfig(path: &std::path::Path) -> Result<Self> {
        Self::with(Kubeconfig::read_from(path)?)
    }

    /// `user` holds the fields of a kubeconfig's user.
    pub fn new(url: &str, ca_pem: &str, user: Value) -> Result<Self> {
        Self::with(serde_json::from_value(kubeconfig(url, ca_pem, user))?)
    }

    fn with(kubeconfig: Kubeconfig) -> Result<Self> {
        runtime().block_on(async {
            let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
            config.proxy_url = None;
            config.default_retry = false;
            Ok(Self { client: ApiClient::new(config.try_into()?).with_timeout(REQUEST_TIMEOUT) })
        })
    }

    pub(super) fn client(&self) -> kube::Client {
        self.client.kube().clone()
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.json("GET", path, JSON, None)
    }

    /// The object at that path, if there is one.
    pub fn find(&self, path: &str) -> Result<Option<Value>> {
        match self.get(path) {
            Err(error) if error.downcast_ref::<ApiError>().is_some_and(|error| error.status == 404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        match self.get(path)?.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => Ok(items),
            _ => anyhow::bail!("{path} is not a list"),
        }
    }

    pub fn create(&self, path: &str, object: &Value) -> Result<Value> {
        self.json("POST", path, JSON, Some(object))
    }

    pub fn replace(&self, path: &str, object: &Value) -> Result<Value> {
        self.json("PUT", path, JSON, Some(object))
    }

    /// An object is sent as a merge patch, and an array as a JSON patch.
    pub fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        let kind = if patch.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        self.json("PATCH", path, kind, Some(patch))
    }

    /// Deletes gracefully, and what the object owns after it, as kubectl does.
    pub fn delete(&self, path: &str) -> Result<Value> {
        self.json("DELETE", path, JSON, Some(&json!({"propagationPolicy": "Background"})))
    }

    pub fn force_delete(&self, path: &str) -> Result<Value> {
        self.json("DELETE", path, JSON, Some(&json!({"gracePeriodSeconds": 0})))
    }

    /// The body of a GET, for what is not JSON.
    pub fn text(&self, path: &str) -> Result<String> {
        self.request("GET", path, JSON, Vec::new())
    }

    /// Any request. A status of 400 or more is an [`ApiError`].
    pub fn request(&self, method: &str, path: &str, content_type: &str, body: Vec<u8>) -> Result<String> {
        runtime().block_on(self.send(method, path, content_type, body))
    }

    /// Posts JSON to one of berth's timed routes. Gives the answer, and how long berth says that it took.
    pub fn post_timed(&self, path: &str, body: String) -> Result<(String, Duration)> {
        let request = hyper::Request::post(path).header("content-type", JSON).body(body.into_bytes().into())?;
        let exchange = async {
            let (head, body) = self.client.kube().send(request).await?.into_parts();
            let text = String::from_utf8(body.collect_bytes().await?.into())?;
            anyhow::ensure!(head.status.is_success(), "POST {path}: HTTP {}: {text}", head.status);
            let timing = head.headers.get("server-timing").context("the answer has no Server-Timing")?.to_str()?;
            let milliseconds: f64 = timing.trim_start_matches("berth;dur=").parse()?;
            Ok((text, Duration::try_from_secs_f64(milliseconds / 1e3)?))
        };
        runtime().block_on(async { tokio::time::timeout(REQUEST_TIMEOUT, exchange).await? })
    }

    pub(super) async fn send(&self, method: &str, path: &str, content_type: &str, body: Vec<u8>) -> Result<String> {
        let request = hyper::Request::builder().method(method).uri(path).header("content-type", content_type);
        let response = self.client.send(request.body(body)?).await.map_err(|error| match error.status() {
            Some(status) => ApiError { status: status.code, message: status.message.clone() }.into(),
            None => anyhow::Error::from(error),
        });
        response.with_context(|| format!("{method} {path}"))
    }

    fn json(&self, method: &str, path: &str, content_type: &str, body: Option<&Value>) -> Result<Value> {
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let text = self.request(method, path, content_type, body)?;
        serde_json::from_str(&text).with_context(|| format!("{method} {path} did not answer with JSON"))
    }
}
