//! The wire form of admission webhooks. Objects stay raw JSON, so that no field unknown to us is lost.

use axum::Json;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use json_patch::PatchOperation;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use serde_json::value::RawValue;

use super::body;
use crate::api::Name;

/// Extract it with `JsonBody<Review>`.
#[derive(Debug, Deserialize)]
pub struct AdmissionReview {
    pub request: AdmissionRequest,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionRequest {
    pub uid: Name,
    pub operation: Operation,
    #[serde(default)]
    pub resource: ResourceRef,
    #[serde(default)]
    pub sub_resource: Name,
    #[serde(default)]
    pub namespace: Name,
    /// Empty during mutation of an object with `generateName`.
    #[serde(default)]
    pub name: Name,
    #[serde(default)]
    pub user_info: UserInfo,
    pub object: Option<Box<RawValue>>,
    pub old_object: Option<Box<RawValue>>,
    pub dry_run: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceRef {
    pub resource: Name,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct UserInfo {
    pub username: Name,
}

impl AdmissionRequest {
    /// An error names the field.
    pub fn object<T: DeserializeOwned>(&self) -> Result<T, String> {
        body::parse(self.object.as_ref().ok_or("the request has no object")?.get())
    }

    /// `None` on creation.
    pub fn old_object<T: DeserializeOwned>(&self) -> Result<Option<T>, String> {
        self.old_object.as_ref().map(|json| body::parse(json.get())).transpose()
    }

    pub fn allow(&self) -> AdmissionResponse {
        AdmissionResponse { uid: self.uid.clone(), denial: None, patch: Vec::new(), warnings: Vec::new() }
    }

    pub fn deny(&self, message: impl Into<String>) -> AdmissionResponse {
        AdmissionResponse { denial: Some(message.into()), ..self.allow() }
    }
}

#[derive(Debug)]
pub struct AdmissionResponse {
    uid: Name,
    denial: Option<String>,
    patch: Vec<PatchOperation>,
    warnings: Vec<String>,
}

impl AdmissionResponse {
    /// For mutating webhooks only.
    pub fn with_patch(self, patch: Vec<PatchOperation>) -> Self {
        Self { patch, ..self }
    }

    pub fn with_warnings(mut self, warnings: impl IntoIterator<Item = String>) -> Self {
        // The API server drops a warning that has a control character in it.
        self.warnings.extend(warnings.into_iter().map(|warning| warning.replace(char::is_control, " ")));
        self
    }
}

impl IntoResponse for AdmissionResponse {
    fn into_response(self) -> Response {
        let mut response = json!({"uid": self.uid, "allowed": self.denial.is_none()});
        if let Some(message) = self.denial {
            response["status"] = json!({"code": 403, "reason": "Forbidden", "message": message});
        } else if !self.patch.is_empty() {
            response["patch"] = BASE64_STANDARD.encode(json!(self.patch).to_string()).into();
            response["patchType"] = "JSONPatch".into();
        }
        if !self.warnings.is_empty() {
            response["warnings"] = self.warnings.into();
        }
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
            .into_response()
    }
}
