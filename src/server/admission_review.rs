//! The types of Kubernetes' admission API, `k8s.io/api/admission/v1`.
//!
//! Objects stay raw JSON, so that no field unknown to berth is lost.

use axum::Json;
use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::body::{self, BodyError, JsonBody};
use crate::api::{Name, Uid};

#[derive(Deserialize)]
struct AdmissionReview {
    request: AdmissionRequest,
}

/// As an extractor, it reads the AdmissionReview in the body.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionRequest {
    pub uid: Uid,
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
    pub groups: Vec<Name>,
}

impl<S: Sync> FromRequest<S> for AdmissionRequest {
    type Rejection = BodyError;

    async fn from_request(request: Request, state: &S) -> Result<Self, BodyError> {
        Ok(JsonBody::<AdmissionReview>::from_request(request, state).await?.0.request)
    }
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
        AdmissionResponse {
            uid: self.uid.clone(),
            denial: None,
            is_invalid: false,
            patch: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub fn deny(&self, message: impl Into<String>) -> AdmissionResponse {
        AdmissionResponse { denial: Some(body::shortened(message.into())), ..self.allow() }
    }

    /// Denies with the status that the API server gives an object which breaks its schema.
    pub fn deny_as_invalid(&self, message: impl Into<String>) -> AdmissionResponse {
        AdmissionResponse { is_invalid: true, ..self.deny(message) }
    }
}

#[derive(Debug)]
pub struct AdmissionResponse {
    uid: Uid,
    denial: Option<String>,
    is_invalid: bool,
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
            let (code, reason) = if self.is_invalid { (422, "Invalid") } else { (403, "Forbidden") };
            response["status"] = json!({"code": code, "reason": reason, "message": message});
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

/// The JSON patch operation `add`.
pub fn add(path: &[&str], value: Value) -> PatchOperation {
    PatchOperation::Add(AddOperation { path: PointerBuf::from_tokens(path.iter().copied()), value })
}
