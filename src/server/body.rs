//! Reads a JSON request body, within limits.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;

/// An AdmissionReview carries two objects of up to 3 MiB each.
pub const REVIEW_LIMIT: usize = 8 << 20;
/// For lists: whole Nodes from the scheduler, or a page of objects to convert.
pub const LIST_LIMIT: usize = 128 << 20;
/// Real objects stay under 30 levels; `managedFields` and the review around them add a few.
const MAX_DEPTH: usize = 100;
const READ_TIMEOUT: Duration = Duration::from_secs(30);

pub type Refusal = (StatusCode, String);

/// An extractor that answers 4xx to a body that is slow, over `LIMIT` bytes, nested too deeply, or not a `T`.
pub struct JsonBody<T, const LIMIT: usize = REVIEW_LIMIT>(pub T);

impl<S: Sync, T: DeserializeOwned, const LIMIT: usize> FromRequest<S> for JsonBody<T, LIMIT> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        let bytes = read(request, LIMIT).await?;
        let text = str::from_utf8(&bytes).map_err(|error| bad_request(format!("the body is not UTF-8: {error}")))?;
        parse(text).map(Self).map_err(|error| bad_request(format!("cannot read the body: {error}")))
    }
}

/// Parses JSON; an error names the field.
pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|plain| {
        // Tracking the path is slow, so it is done only once we know that it is needed.
        let located = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json)).err();
        located.map_or(plain.to_string(), |error| error.to_string())
    })
}

fn bad_request(message: String) -> Refusal {
    (StatusCode::BAD_REQUEST, message)
}

async fn read(request: Request, limit: usize) -> Result<Bytes, Refusal> {
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {} MiB", limit >> 20));
    let declared = request.headers().get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    if declared.is_some_and(|length: u64| length > limit as u64) {
        return Err(too_large());
    }
    let bytes = match tokio::time::timeout(READ_TIMEOUT, Limited::new(request.into_body(), limit).collect()).await {
        Ok(Ok(collected)) => collected.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
        Ok(Err(error)) => return Err(bad_request(format!("the body was cut short: {error}"))),
        Err(_) => return Err((StatusCode::REQUEST_TIMEOUT, format!("the body took over {READ_TIMEOUT:?} to arrive"))),
    };
    if nests_too_deeply(&bytes) {
        return Err(bad_request(format!("the body nests deeper than {MAX_DEPTH} levels")));
    }
    Ok(bytes)
}

/// serde_json's own limit does not cover the fields that it skips or keeps raw.
fn nests_too_deeply(json: &[u8]) -> bool {
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    json.iter().any(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if in_string => escaped = true,
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_DEPTH
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_count_only_outside_strings() {
        let deep = "[".repeat(MAX_DEPTH + 1);
        assert!(nests_too_deeply(deep.as_bytes()));
        assert!(nests_too_deeply(format!(r#"{{"a\\": {deep}"#).as_bytes()));
        assert!(!nests_too_deeply(format!(r#"{{"a\"{deep}": 1}}"#).as_bytes()));
        assert!(!nests_too_deeply("[]".repeat(MAX_DEPTH + 1).as_bytes()));
    }
}
