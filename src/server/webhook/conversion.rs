//! The CRD conversion webhook, with the ConversionReview of `apiextensions.k8s.io/v1`.

use std::collections::BTreeMap;

use axum::Json;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use crate::api::Uid;
use crate::api::kueue::convert;
use crate::server::body::{JsonBody, LIST_LIMIT};

#[derive(Deserialize)]
pub(super) struct ConversionReview {
    request: ConversionRequest,
}

#[derive(Deserialize)]
struct ConversionRequest {
    uid: Uid,
    #[serde(rename = "desiredAPIVersion")]
    api_version: String,
    objects: Vec<Box<RawValue>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ConversionReply {
    api_version: &'static str,
    kind: &'static str,
    response: ConversionResponse,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ConversionResponse {
    uid: Uid,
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
    let mut object = parse_skipping_managed_fields(json).map_err(|error| error.to_string())?;
    convert::convert(&mut object, api_version)?;
    to_raw_value(&object).map_err(|error| error.to_string())
}

/// Keeps all other metadata, even unknown fields. `managedFields` are half of an object, and the API server puts back
/// its own copy of all metadata but labels and annotations.
fn parse_skipping_managed_fields(json: &RawValue) -> serde_json::Result<Value> {
    let fields = |json| serde_json::from_str::<BTreeMap<String, &RawValue>>(RawValue::get(json));
    let parse = |(key, json): (String, &RawValue)| Ok((key, serde_json::from_str::<Value>(json.get())?));
    let mut object = Map::new();
    for (key, json) in fields(json)? {
        let value = match (key == "metadata").then(|| fields(json)) {
            Some(Ok(mut metadata)) => {
                metadata.remove("managedFields");
                metadata.into_iter().map(parse).collect::<serde_json::Result<Value>>()?
            }
            _ => serde_json::from_str(json.get())?,
        };
        object.insert(key, value);
    }
    Ok(object.into())
}
