//! The wire form of CRD conversion.

use std::collections::BTreeMap;

use axum::Json;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::api::kueue::convert;
use crate::server::body::{JsonBody, LIST_LIMIT};

#[derive(Deserialize)]
pub(super) struct ConversionReview {
    request: ConversionRequest,
}

#[derive(Deserialize)]
struct ConversionRequest {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    api_version: String,
    objects: Vec<Box<RawValue>>,
}

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ConversionReply {
    api_version: &'static str,
    kind: &'static str,
    response: ConversionResponse,
}

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct ConversionResponse {
    uid: String,
    result: Value,
    converted_objects: Vec<Box<RawValue>>,
}

pub(super) async fn convert(JsonBody(review): JsonBody<ConversionReview, LIST_LIMIT>) -> Json<ConversionReply> {
    let ConversionRequest { uid, api_version, objects } = review.request;
    let mut response = ConversionResponse { uid, result: json!({"status": "Success"}), converted_objects: Vec::new() };
    // One object at a time: parsed, a list takes many times the memory of its text.
    for object in objects {
        match convert_one(&object, &api_version) {
            Ok(converted) => response.converted_objects.push(converted),
            Err(message) => {
                response.result = json!({"status": "Failure", "message": message});
                response.converted_objects.clear();
                break;
            }
        }
        tokio::task::consume_budget().await;
    }
    Json(ConversionReply { api_version: "apiextensions.k8s.io/v1", kind: "ConversionReview", response })
}

fn convert_one(json: &RawValue, api_version: &str) -> Result<Box<RawValue>, String> {
    let mut object = without_managed_fields(json).map_err(|error| error.to_string())?;
    convert::convert(&mut object, api_version)?;
    to_raw_value(&object).map_err(|error| error.to_string())
}

/// They are half of an object, and the API server puts back its own copy of all metadata but labels and annotations.
fn without_managed_fields(json: &RawValue) -> serde_json::Result<Value> {
    let fields = |json| serde_json::from_str::<BTreeMap<String, &RawValue>>(RawValue::get(json));
    let parse = |(key, json): (String, &RawValue)| Ok((key, serde_json::from_str::<Value>(json.get())?));
    let section = |(key, json): (String, _)| match (key == "metadata").then(|| fields(json)) {
        Some(Ok(mut metadata)) => {
            metadata.remove("managedFields");
            Ok((key, metadata.into_iter().map(parse).collect::<serde_json::Result<Value>>()?))
        }
        _ => parse((key, json)),
    };
    fields(json)?.into_iter().map(section).collect()
}
