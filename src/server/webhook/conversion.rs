//! The CRD conversion webhook, with the ConversionReview of `apiextensions.k8s.io/v1`.

use axum::body::Bytes;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::api::Uid;
use crate::api::json::{items, text};
use crate::api::kueue::convert::PartlyParsed;
use crate::api::kueue::{MAX_DOMAINS, annotation, convert};
use crate::server::body::json_shape::JsonShape;
use crate::server::body::memory_budget::Charge;
use crate::server::body::{BodyError, Items, RawBody, shortened, streamed};

/// A longer response is sent in pieces, so that a list is never in memory twice.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
struct ConversionReview<'a> {
    #[serde(borrow)]
    request: ConversionRequest<'a>,
}

#[derive(Deserialize)]
struct ConversionRequest<'a> {
    uid: Uid,
    #[serde(rename = "desiredAPIVersion")]
    api_version: String,
    #[serde(borrow)]
    objects: &'a RawValue,
}

/// A response under way. Its result comes last, and the API server ignores the objects of one that failed.
struct Conversion {
    objects: Items,
    api_version: String,
    charge: Charge,
    /// What the request holds apart from the object that is being converted.
    base: usize,
    separator: &'static [u8],
}

enum Failure {
    Memory(BodyError),
    Object(String),
}

pub(super) async fn convert(body: RawBody) -> Result<Response, BodyError> {
    let ConversionRequest { uid, api_version, objects } = body.parse::<ConversionReview>()?.request;
    let (objects, charge) = (body.items(objects, "request.objects")?, body.charge.clone());
    let base = charge.held() + 3 * PIECE_BYTES;
    let mut conversion = Conversion { objects, api_version, charge, base, separator: b"" };
    let review = r#""apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview""#;
    let mut first = format!(r#"{{{review},"response":{{"uid":{},"convertedObjects":["#, json!(uid)).into_bytes();
    let opening = first.len();
    match conversion.fill(&mut first).await {
        Ok(true) => {
            let rest = stream::unfold(Some(conversion), |conversion| async { Some(conversion?.next_piece().await) });
            return Ok(streamed(stream::iter([first.into()]).chain(rest)));
        }
        Ok(false) => finish(&mut first, None),
        Err(Failure::Object(message)) => {
            first.truncate(opening);
            finish(&mut first, Some(message));
        }
        Err(Failure::Memory(refusal)) => return Err(refusal),
    }
    Ok(([(header::CONTENT_TYPE, "application/json")], first).into_response())
}

fn finish(piece: &mut Vec<u8>, failure: Option<String>) {
    let failed = |message| json!({"status": "Failure", "message": shortened(message)});
    let result = failure.map_or(json!({"status": "Success"}), failed);
    piece.extend_from_slice(format!(r#"],"result":{result}}}}}"#).as_bytes());
}

impl Conversion {
    async fn next_piece(mut self) -> (Bytes, Option<Self>) {
        let mut piece = Vec::new();
        match self.fill(&mut piece).await {
            Ok(true) => return (piece.into(), Some(self)),
            Ok(false) => finish(&mut piece, None),
            Err(Failure::Object(message) | Failure::Memory((_, message))) => finish(&mut piece, Some(message)),
        }
        (piece.into(), None)
    }

    /// Returns whether there may be more. One object at a time: parsed, a list takes many times the memory of its text.
    async fn fill(&mut self, piece: &mut Vec<u8>) -> Result<bool, Failure> {
        let unreadable = |error: serde_json::Error| Failure::Object(error.to_string());
        for json in self.objects.by_ref() {
            let parsed = self.base.saturating_add(JsonShape::of(&json).parsed_size());
            self.charge.grow_to(parsed).await.map_err(Failure::Memory)?;
            let mut object = PartlyParsed::of(&json).map_err(unreadable)?;
            self.charge.grow_to(parsed.saturating_add(unpacked_size(&object.parsed))).await.map_err(Failure::Memory)?;
            convert::convert(&mut object.parsed, &self.api_version).map_err(Failure::Object)?;
            piece.extend_from_slice(std::mem::replace(&mut self.separator, b","));
            object.write(piece).map_err(unreadable)?;
            if piece.len() >= PIECE_BYTES {
                tokio::task::yield_now().await;
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The memory for what an object holds in packed form: JSON in an annotation, and the domains of topology assignments.
fn unpacked_size(object: &Value) -> usize {
    const PER_DOMAIN: usize = 1024;
    const PER_LEVEL: usize = 96;
    const PER_BYTE: usize = 4;
    let level_size = |level: &Value| {
        let repeated = [&level["universal"], &level["individual"]["prefix"], &level["individual"]["suffix"]];
        PER_LEVEL + PER_BYTE * repeated.iter().filter(|it| it.is_string()).map(|it| it.to_string().len()).sum::<usize>()
    };
    let spellings = text(&object["metadata"]["annotations"][annotation::V1BETA1_SPEC]);
    let mut size = JsonShape::of(spellings.as_bytes()).parsed_size();
    for set in items(&object["status"]["admission"]["podSetAssignments"]) {
        let mut left = MAX_DOMAINS;
        for slice in items(&set["topologyAssignment"]["slices"]) {
            let domains = slice["domainCount"].as_u64().unwrap_or_default().min(left as u64) as usize;
            left -= domains;
            let each = PER_DOMAIN + items(&slice["valuesPerLevel"]).iter().map(level_size).sum::<usize>();
            size = size.saturating_add(domains.saturating_mul(each));
        }
    }
    size
}
