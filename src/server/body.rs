//! Reads a JSON request body, within limits.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, StatusCode, header};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

/// An AdmissionReview carries two objects of up to 3 MiB each.
pub const REVIEW_LIMIT: usize = 8 << 20;
/// For lists: whole Nodes from the scheduler, or a page of objects to convert.
pub const LIST_LIMIT: usize = 128 << 20;
/// Real objects stay under 30 levels; `managedFields` and the review around them add a few.
const MAX_DEPTH: usize = 100;
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// Only bodies above this size count against `LARGE_BODIES`, so large ones cannot crowd out the usual ones.
const SMALL_BODY: usize = 256 << 10;
/// Bytes of large bodies that may be arriving at once.
static LARGE_BODIES: Semaphore = Semaphore::const_new(4 * LIST_LIMIT);

pub type BodyError = (StatusCode, String);

/// An extractor that answers 4xx to a body that is slow, over `LIMIT` bytes, nested too deeply, or not a `T`.
pub struct JsonBody<T, const LIMIT: usize = REVIEW_LIMIT>(pub T);

impl<S: Sync, T: DeserializeOwned, const LIMIT: usize> FromRequest<S> for JsonBody<T, LIMIT> {
    type Rejection = BodyError;

    async fn from_request(request: Request, _: &S) -> Result<Self, BodyError> {
        let (head, body) = request.into_parts();
        let bytes = read(&head.headers, body, LIMIT).await?;
        let text = str::from_utf8(&bytes).map_err(|error| bad_request(format!("the body is not UTF-8: {error}")))?;
        parse(text).map(Self).map_err(|error| bad_request(format!("cannot read the body: {error}")))
    }
}

/// Parses JSON; an error names the field.
pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|plain| {
        // Tracking the path is slow, so it is done only once it is known to be needed.
        let located = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json)).err();
        located.map_or(plain.to_string(), |error| error.to_string())
    })
}

fn bad_request(message: String) -> BodyError {
    (StatusCode::BAD_REQUEST, message)
}

fn too_large(limit: usize) -> BodyError {
    (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {} MiB", limit >> 20))
}

async fn collect(mut body: Body, limit: usize, budget: &Semaphore) -> Result<Bytes, BodyError> {
    let (mut bytes, mut permits) = (Vec::new(), Vec::new());
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| bad_request(format!("the body was cut short: {error}")))?;
        let Some(data) = frame.data_ref() else { continue };
        if bytes.len() + data.len() > limit {
            return Err(too_large(limit));
        }
        if bytes.len() + data.len() > SMALL_BODY {
            let busy = |_| (StatusCode::TOO_MANY_REQUESTS, "too many large bodies are arriving; try again".into());
            permits.push(budget.try_acquire_many(data.len() as u32).map_err(busy)?);
        }
        bytes.extend_from_slice(data);
    }
    Ok(bytes.into())
}

pub(super) async fn read(headers: &HeaderMap, body: Body, limit: usize) -> Result<Bytes, BodyError> {
    let declared = headers.get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    if declared.is_some_and(|length: u64| length > limit as u64) {
        return Err(too_large(limit));
    }
    let slow = |_| (StatusCode::REQUEST_TIMEOUT, format!("the body took over {READ_TIMEOUT:?} to arrive"));
    let bytes = tokio::time::timeout(READ_TIMEOUT, collect(body, limit, &LARGE_BODIES)).await.map_err(slow)??;
    if nests_too_deeply(&bytes) {
        return Err(bad_request(format!("the body nests deeper than {MAX_DEPTH} levels")));
    }
    Ok(bytes)
}

/// serde_json's own limit does not cover the fields that it skips or keeps raw.
fn nests_too_deeply(json: &[u8]) -> bool {
    // Counting is many times quicker than following the strings, and settles it for a list of node names.
    if json.iter().filter(|byte| matches!(byte, b'{' | b'[')).count() <= MAX_DEPTH {
        return false;
    }
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    for byte in json {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if in_string => escaped = true,
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_DEPTH {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn large_bodies_share_a_budget_that_small_ones_do_not_need() {
        let budget = Semaphore::new(2 * SMALL_BODY);
        let status = async |size| {
            collect(vec![b' '; size].into(), 4 * SMALL_BODY, &budget).await.err().map(|error| error.0.as_u16())
        };
        assert_eq!(status(2 * SMALL_BODY).await, None);
        let _arriving = budget.try_acquire_many(2 * SMALL_BODY as u32).unwrap();
        assert_eq!(status(SMALL_BODY).await, None);
        assert_eq!(status(SMALL_BODY + 1).await, Some(429));
        assert_eq!(status(4 * SMALL_BODY + 1).await, Some(413));
    }

    #[test]
    fn the_depth_is_that_of_the_parsed_value_whatever_its_strings_hold() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let depth = rng.usize(MAX_DEPTH - 3..MAX_DEPTH + 4);
            let mut noise =
                || (0..rng.usize(..6)).filter_map(|_| rng.choice(['"', '\\', '[', '{', '}', 'é'])).collect::<String>();
            let value = (0..depth).fold(serde_json::Value::Null, |inner, level| match level % 2 {
                0 => serde_json::json!([noise(), inner]),
                _ => serde_json::json!({noise(): inner}),
            });
            assert_eq!(nests_too_deeply(value.to_string().as_bytes()), depth > MAX_DEPTH, "{value}");
        }
    }

    #[test]
    fn brackets_count_only_outside_strings() {
        let deep = "[".repeat(MAX_DEPTH + 1);
        assert!(nests_too_deeply(deep.as_bytes()));
        assert!(nests_too_deeply(format!(r#"{{"a\\": {deep}"#).as_bytes()));
        assert!(!nests_too_deeply(format!(r#"{{"a\"{deep}": 1}}"#).as_bytes()));
        assert!(!nests_too_deeply("[]".repeat(MAX_DEPTH + 1).as_bytes()));
    }
}
