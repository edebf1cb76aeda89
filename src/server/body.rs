//! Parses a request's JSON body, once the memory that this takes has been charged.

pub(super) mod intake;
pub(super) mod json_shape;
pub(super) mod memory_budget;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use tokio::runtime::{Handle, RuntimeFlavor};

use self::json_shape::{JsonShape, MAX_DEPTH};
use self::memory_budget::Charge;

/// An AdmissionReview carries two objects of up to 3 MiB each.
pub const REVIEW_LIMIT: usize = 8 << 20;
/// For lists: whole Nodes from the scheduler, or a page of objects to convert.
pub const LIST_LIMIT: usize = 128 << 20;
/// Going through this much takes some milliseconds.
const LONG_TEXT: usize = 1 << 20;
/// Of a message that may quote what the client sent.
const MAX_MESSAGE: usize = 32 << 10;

pub type BodyError = (StatusCode, String);

/// An extractor that answers 4xx to a body that is nested too deeply, too costly to parse, or not a `T`.
pub struct JsonBody<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for JsonBody<T> {
    type Rejection = BodyError;

    async fn from_request(request: Request, state: &S) -> Result<Self, BodyError> {
        let body = RawBody::from_request(request, state).await?;
        body.charge.add(body.shape.parsed_size()).await?;
        body.parse().map(Self)
    }
}

/// An extractor for a body with a long list in it, whose items are parsed one at a time.
pub(super) struct RawBody {
    bytes: Bytes,
    pub shape: JsonShape,
    /// So far it covers the text, and a type that only borrows from it or keeps a few strings.
    pub charge: Charge,
}

impl<S: Sync> FromRequest<S> for RawBody {
    type Rejection = BodyError;

    async fn from_request(request: Request, _: &S) -> Result<Self, BodyError> {
        let (head, body) = request.into_parts();
        let bytes = read(&head.headers, body, LIST_LIMIT).await?;
        let (shape, charge) = (JsonShape::of(&bytes), head.extensions.get::<Charge>().cloned().unwrap_or_default());
        if shape.too_deep {
            return Err(bad_request(format!("the body nests deeper than {MAX_DEPTH} levels")));
        }
        charge.add(shape.skimmed_size()).await?;
        Ok(Self { bytes, shape, charge })
    }
}

impl RawBody {
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, BodyError> {
        off_the_workers(self.bytes.len(), || {
            let text =
                str::from_utf8(&self.bytes).map_err(|error| bad_request(format!("the body is not UTF-8: {error}")))?;
            parse(text).map_err(|error| bad_request(format!("cannot read the body: {error}")))
        })
    }

    /// `list` was borrowed from this body, as its `field`.
    pub fn items(&self, list: &RawValue, field: &str) -> Result<Items, BodyError> {
        let rest = list.get().strip_prefix('[');
        let rest = rest.ok_or_else(|| bad_request(format!("cannot read the body: {field} must be a list")))?;
        Ok(Items(self.bytes.slice_ref(rest.as_bytes())))
    }
}

/// The text of each item of a JSON list that is known to be valid. Nothing is copied.
#[derive(Clone, Default)]
pub(super) struct Items(Bytes);

impl Iterator for Items {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let rest = self.0.trim_ascii_start();
        let rest = rest.strip_prefix(b",").unwrap_or(rest).trim_ascii_start();
        // The closing bracket is no value. A value that ends with the text may be a number that was cut short.
        let length_in = |text: &[u8]| {
            let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
            values.next()?.ok().map(|_| values.byte_offset()).filter(|length| *length < text.len())
        };
        let length = length_in(&rest[..rest.len().min(LONG_TEXT)])
            .or_else(|| off_the_workers(rest.len(), || length_in(rest)))?;
        let (item, rest) = (self.0.slice_ref(&rest[..length]), self.0.slice_ref(&rest[length..]));
        self.0 = rest;
        Some(item)
    }
}

/// Hands this thread's other tasks to another while it goes through a long text, so that no Binding waits for that.
fn off_the_workers<T>(length: usize, work: impl FnOnce() -> T) -> T {
    let has_workers =
        || Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
    if length > LONG_TEXT && has_workers() { tokio::task::block_in_place(work) } else { work() }
}

/// A JSON response that is made while it is sent.
pub(super) fn streamed(pieces: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let body = Body::from_stream(pieces.map(Ok::<_, std::convert::Infallible>));
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

/// Parses JSON; an error names the field.
pub fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|plain| shortened(plain.to_string())).map_err(|plain| {
        // Tracking the path is slow, so it is done only once it is known to be needed.
        let located = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json)).err();
        located.map_or(plain, |error| shortened(error.to_string()))
    })
}

pub(super) fn shortened(message: String) -> String {
    if message.len() <= MAX_MESSAGE {
        return message;
    }
    format!("{}...", &message[..message.floor_char_boundary(MAX_MESSAGE)])
}

pub(super) fn bad_request(message: String) -> BodyError {
    (StatusCode::BAD_REQUEST, message)
}

pub(super) fn too_large(limit: usize) -> BodyError {
    (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {} MiB", limit >> 20))
}

/// The length that the client has declared, if it is within the limit.
pub(super) fn check_length(headers: &HeaderMap, limit: usize) -> Result<Option<usize>, BodyError> {
    let declared = headers.get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    if declared.is_some_and(|length| length > limit) { Err(too_large(limit)) } else { Ok(declared) }
}

/// The body is in memory by the time that a request is routed, so this neither waits nor copies.
pub(super) async fn read(headers: &HeaderMap, body: Body, limit: usize) -> Result<Bytes, BodyError> {
    check_length(headers, limit)?;
    let collected = body.collect().await.map_err(|error| bad_request(format!("the body was cut short: {error}")))?;
    Ok(collected.to_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_items_of_a_list_come_as_they_were_written() {
        let long = "1".repeat(LONG_TEXT + 1);
        let cases: [(&str, &[&str]); 5] = [
            (&format!("[{long},2]"), &[&long, "2"]),
            ("[]", &[]),
            ("[ \n]", &[]),
            ("[1,true,null,-2e3]", &["1", "true", "null", "-2e3"]),
            (r#"[ {"a": [1, {}]} ,"],\"" , [] ]"#, &[r#"{"a": [1, {}]}"#, r#""],\"""#, "[]"]),
        ];
        for (list, expected) in cases {
            let body =
                RawBody { bytes: list.to_owned().into(), shape: JsonShape::default(), charge: Charge::default() };
            assert_eq!(body.items(body.parse().unwrap(), "list").unwrap().collect::<Vec<_>>(), expected, "{list:.50}");
        }
    }
}
