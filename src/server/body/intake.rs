//! Receives each request's body before it is routed, and keeps its memory charged until the response has been sent.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};
use tower::ServiceExt;

use super::memory_budget::{Charge, Phase};
use super::{BodyError, LIST_LIMIT, REVIEW_LIMIT, bad_request, check_length, too_large};
use crate::server::https::TrustedClient;

const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// A request's task, and its state in hyper.
const REQUEST_BYTES: usize = 8 << 10;
const HEADER_BYTES: usize = 128;

/// What a request holds before its body.
pub fn head_size(head: &Parts) -> usize {
    let headers = head.headers.iter().map(|(name, value)| HEADER_BYTES + name.as_str().len() + value.len());
    REQUEST_BYTES + head.uri.path_and_query().map_or(0, |path| path.as_str().len()) + headers.sum::<usize>()
}

pub async fn respond(routes: Router, mut head: Parts, body: Body, charge: Charge) -> Response {
    let slow = |_| (StatusCode::REQUEST_TIMEOUT, format!("the body took over {READ_TIMEOUT:?} to arrive"));
    let received = tokio::time::timeout(READ_TIMEOUT, receive(&head, body, &charge)).await.map_err(slow);
    let mut response = match received.flatten() {
        Ok(bytes) => {
            charge.enter(Phase::Working);
            head.extensions.insert(charge.clone());
            routes.oneshot(Request::from_parts(head, Body::from(bytes))).await.into_response()
        }
        Err(refusal) => refusal.into_response(),
    };
    // Only with this does the API server's client try again.
    if response.status() == StatusCode::TOO_MANY_REQUESTS {
        response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    }
    charged_until_sent(response, charge)
}

fn limit_for(head: &Parts) -> usize {
    let path = head.uri.path();
    let from_scheduler = path.starts_with("/extender/") && head.extensions.get::<TrustedClient>().is_some();
    if path == "/convert" || from_scheduler { LIST_LIMIT } else { REVIEW_LIMIT }
}

async fn receive(head: &Parts, mut body: Body, charge: &Charge) -> Result<Bytes, BodyError> {
    let limit = limit_for(head);
    let declared = check_length(&head.headers, limit)?;
    let (mut bytes, base) = (Vec::new(), charge.held());
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| bad_request(format!("the body was cut short: {error}")))?;
        let Some(data) = frame.data_ref() else { continue };
        let needed = bytes.len() + data.len();
        if needed > limit {
            return Err(too_large(limit));
        }
        if needed > bytes.capacity() {
            // A declared length costs a client nothing, so it is believed only once an eighth has come.
            let capacity = match declared {
                Some(length) if needed >= length / 8 => length.max(needed),
                // Few steps, as the allocator keeps each outgrown buffer for a while.
                _ => (1_usize << needed.next_power_of_two().ilog2().next_multiple_of(3)).min(limit),
            };
            // The old buffer lives until it has been copied.
            charge.add(capacity).await?;
            bytes.reserve_exact(capacity - bytes.len());
            charge.set(base + capacity);
        }
        bytes.extend_from_slice(data);
    }
    Ok(bytes.into())
}

/// A part of a response, which hyper keeps until the client has taken it.
struct ChargedBytes {
    bytes: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn charged_until_sent(response: Response, charge: Charge) -> Response {
    let (head, body) = response.into_parts();
    // A response of unknown length is still being made from the request's body.
    if let Some(length) = body.size_hint().exact() {
        // A buffer that grew by doubling may be half empty.
        charge.set(REQUEST_BYTES + 2 * length as usize);
    }
    charge.enter(Phase::Transferring);
    Response::from_parts(head, Body::new(ChargedBody { body, charge }))
}

/// Unlike the adapters of `http_body_util`, it passes on the length, so that a short response goes out in one write.
struct ChargedBody {
    body: Body,
    charge: Charge,
}

impl HttpBody for ChargedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let polled = Pin::new(&mut self.body).poll_frame(context);
        let charged = |bytes| Bytes::from_owner(ChargedBytes { bytes, _charge: self.charge.clone() });
        polled.map_ok(|frame| frame.map_data(charged))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
