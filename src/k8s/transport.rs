//! Counts every request, and replaces the pool of connections when one of them has stalled.
//!
//! A proxy that stops relaying keeps its connections open, so the pool cannot tell that they are dead, and each idle
//! one would cost another request its whole deadline. Deadlines are the callers'. What shows here is that a caller has
//! given up on a silent connection.

#[cfg(test)]
mod tests;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::{Bytes, Frame, SizeHint};
use hyper::{Method, Request, Response};
use kube::Client;
use kube::client::Body;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use super::connections::ResponseBody;
use super::metrics;

/// A request that is dropped after this much silence has met a stalled connection, for all that we can tell.
pub(super) const STALL_SILENCE: Duration = Duration::from_secs(2);
/// Many requests time out together, and one new pool serves them all.
const MIN_POOL_AGE: Duration = Duration::from_secs(1);
/// How long a request may wait in all, once its pool has been replaced. The API server queues none for longer.
const RETIRED_POOL_TIMEOUT: Duration = Duration::from_secs(15);

/// Sends a request on the caller's task, where a [`Client`] would pass it to one of its own and back.
pub(super) type Sender =
    Arc<dyn Fn(Request<Body>) -> BoxFuture<'static, Result<Response<ResponseBody>, BoxError>> + Send + Sync>;

pub(super) fn through(client: Client) -> Sender {
    async fn send(client: Client, request: Request<Body>) -> Result<Response<ResponseBody>, BoxError> {
        Ok(client.send(request).await?.map(|body| body.map_err(BoxError::from).boxed_unsync()))
    }
    Arc::new(move |request| send(client.clone(), request).boxed())
}

struct Transport {
    new_sender: Box<dyn Fn() -> Result<Sender> + Send + Sync>,
    pool: Mutex<Pool>,
}

#[derive(Clone)]
struct Pool {
    sender: Sender,
    created: Instant,
    /// A retired pool gets no more requests.
    retired: CancellationToken,
}

/// `new_sender` makes one with connections of its own.
pub(super) fn reconnecting(
    namespace: String,
    new_sender: impl Fn() -> Result<Sender> + Send + Sync + 'static,
) -> Result<Client> {
    let pool = Mutex::new(Pool::new(new_sender()?));
    let transport = Arc::new(Transport { new_sender: Box::new(new_sender), pool });
    Ok(Client::new(tower::service_fn(move |request| transport.clone().send(request)), namespace))
}

impl Pool {
    fn new(sender: Sender) -> Self {
        Self { sender, created: Instant::now(), retired: CancellationToken::new() }
    }
}

impl Transport {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<ObservedBody>, BoxError> {
        let pool = self.current_pool();
        let mut exchange = Exchange {
            transport: self,
            method: method_label(&request),
            silent_since: Instant::now(),
            stage: Stage::AwaitingHead,
        };
        let abandoned = async {
            pool.retired.cancelled().await;
            sleep_until(exchange.silent_since + RETIRED_POOL_TIMEOUT).await;
        };
        let response = tokio::select! {
            biased;
            response = (pool.sender)(request) => response,
            () = abandoned => {
                exchange.count("timeout", Stage::Ended);
                let why = format!("no answer came in {RETIRED_POOL_TIMEOUT:?}, and other connections have stalled too");
                return Err(why.into());
            }
        };
        match &response {
            Ok(response) => exchange.count(response.status().as_str(), Stage::ReadingBody),
            Err(_) => exchange.count("error", Stage::Ended),
        }
        Ok(response?.map(|body| ObservedBody { body, exchange }))
    }

    fn current_pool(&self) -> Pool {
        let mut pool = self.pool.lock();
        if pool.retired.is_cancelled() {
            // This reads credentials again, which can fail.
            *pool = Pool::new((self.new_sender)().unwrap_or_else(|error| {
                tracing::warn!(
                    error = format!("{error:#}"),
                    "cannot reconnect to the API server; keeping the old connections"
                );
                pool.sender.clone()
            }));
        }
        pool.clone()
    }

    /// Retires the current pool, even if the request was an earlier one's: the stall may be younger than both.
    fn report_stall(&self) {
        let pool = self.pool.lock();
        if pool.created.elapsed() >= MIN_POOL_AGE {
            pool.retired.cancel();
        }
    }
}

pub(super) fn is_watch(request: &Request<Body>) -> bool {
    request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"))
}

fn method_label(request: &Request<Body>) -> &'static str {
    match *request.method() {
        Method::GET if is_watch(request) => "WATCH",
        Method::GET => "GET",
        Method::POST => "POST",
        Method::PUT => "PUT",
        Method::PATCH => "PATCH",
        Method::DELETE => "DELETE",
        _ => "OTHER",
    }
}

/// One request, from its start until its response is dropped.
struct Exchange {
    transport: Arc<Transport>,
    method: &'static str,
    silent_since: Instant,
    stage: Stage,
}

#[derive(PartialEq)]
enum Stage {
    AwaitingHead,
    ReadingBody,
    Ended,
}

impl Exchange {
    fn count(&mut self, code: &str, next: Stage) {
        metrics::count_request(self.method, code, self.silent_since.elapsed());
        self.silent_since = Instant::now();
        self.stage = next;
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let has_stalled = self.stage != Stage::Ended && self.silent_since.elapsed() >= STALL_SILENCE;
        if self.stage == Stage::AwaitingHead {
            self.count(if has_stalled { "timeout" } else { "cancelled" }, Stage::Ended);
        }
        if has_stalled {
            self.transport.report_stall();
        }
    }
}

struct ObservedBody {
    body: ResponseBody,
    exchange: Exchange,
}

impl hyper::body::Body for ObservedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        match frame {
            Some(Ok(_)) => self.exchange.silent_since = Instant::now(),
            _ => self.exchange.stage = Stage::Ended,
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
