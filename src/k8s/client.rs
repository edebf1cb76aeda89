//! Single requests to the API server, for any kind and as JSON text.

use std::time::Duration;

use hyper::{Method, Request, header};
use kube::Client;
use kube::core::ApiResource;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::COMPONENT;
use crate::api::lease::NOT_THE_HOLDER;

pub const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    /// The object is not as the caller believed. That is routine, and a fresh read settles it.
    #[error("{0}")]
    Outdated(String),
    /// The request has certainly had no effect.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Other(String),
}

/// The objects of one kind in one namespace, or of a cluster-scoped kind if `namespace` is empty.
pub struct ResourceClient<'a> {
    pub client: &'a Client,
    pub kind: &'a ApiResource,
    pub namespace: &'a str,
}

impl ResourceClient<'_> {
    pub async fn get(&self, name: &str) -> Result<Option<String>, ApiError> {
        match self.send(Method::GET, &self.path(name)?, None).await {
            Err(ApiError::Outdated(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ApiError> {
        self.get(name).await?.as_deref().map(parse).transpose()
    }

    pub async fn create(&self, mut object: Value) -> Result<String, ApiError> {
        object["apiVersion"] = json!(self.kind.api_version);
        object["kind"] = json!(self.kind.kind);
        self.send(Method::POST, &format!("{}?fieldManager={COMPONENT}", self.collection()), Some(&object)).await
    }

    /// An object is a JSON merge patch, and a list a JSON patch.
    pub async fn patch(&self, name: &str, status: bool, patch: &Value) -> Result<String, ApiError> {
        let path = format!("{}{}?fieldManager={COMPONENT}", self.path(name)?, if status { "/status" } else { "" });
        let format = if patch.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        self.send_as(Method::PATCH, &path, format, Some(patch)).await
    }

    /// For Kubernetes' own kinds: a patch that adds to lists such as the conditions, and does not replace them.
    pub async fn merge_status_by_keys(&self, name: &str, patch: &Value) -> Result<String, ApiError> {
        let path = format!("{}/status?fieldManager={COMPONENT}", self.path(name)?);
        self.send_as(Method::PATCH, &path, "application/strategic-merge-patch+json", Some(patch)).await
    }

    /// `preconditions` holds a `uid`, a `resourceVersion` or both.
    pub async fn delete(&self, name: &str, preconditions: Value) -> Result<(), ApiError> {
        let options = json!({"preconditions": preconditions, "propagationPolicy": "Background"});
        self.send(Method::DELETE, &self.path(name)?, Some(&options)).await.map(drop)
    }

    fn collection(&self) -> String {
        let root = if self.kind.group.is_empty() { "api" } else { "apis" };
        match self.namespace {
            "" => format!("/{root}/{}/{}", self.kind.api_version, self.kind.plural),
            namespace => format!("/{root}/{}/namespaces/{namespace}/{}", self.kind.api_version, self.kind.plural),
        }
    }

    /// Names come from users' labels and owner references, and must not reach into the rest of the URL.
    fn path(&self, name: &str) -> Result<String, ApiError> {
        let plain =
            |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) && !text.starts_with('.');
        match !name.is_empty() && plain(name) && plain(self.namespace) {
            true => Ok(format!("{}/{name}", self.collection())),
            false => Err(ApiError::Outdated(format!("no {} can have the name {name:?}", self.kind.kind))),
        }
    }

    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<String, ApiError> {
        self.send_as(method, path, "application/json", body).await
    }

    async fn send_as(
        &self,
        method: Method,
        path: &str,
        format: &str,
        body: Option<&Value>,
    ) -> Result<String, ApiError> {
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, format).body(body);
        let request = request.map_err(|error| ApiError::Other(error.to_string()))?;
        match tokio::time::timeout(TIMEOUT, self.client.request_text(request)).await {
            Ok(Ok(text)) => Ok(text),
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => {
                Err(ApiError::Outdated(status.message))
            }
            // No fault of the object's: the API server may hear of a new leader a moment late.
            Ok(Err(kube::Error::Api(status))) if status.message.ends_with(NOT_THE_HOLDER) => {
                Err(ApiError::Other(status.message))
            }
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 400 | 403 | 413 | 422) => {
                Err(ApiError::Refused(status.message))
            }
            Ok(Err(kube::Error::Api(status))) => Err(ApiError::Other(status.message)),
            Ok(Err(error)) => Err(ApiError::Other(error.to_string())),
            Err(_) => Err(ApiError::Other(format!("the API server did not answer within {TIMEOUT:?}"))),
        }
    }
}

pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T, ApiError> {
    serde_json::from_str(json).map_err(|error| ApiError::Other(format!("cannot read the stored object: {error}")))
}
