//! Chooses the connection to the API server for each request.
//!
//! A connection costs about 33 kB, and each answer on one wakes a thread. So watches, and the many writes of queueing,
//! share two HTTP/2 connections. What is urgent or long, such as the Lease, pods and lists, has an HTTP/1 connection to
//! itself, and waits behind nothing.

mod paced_stream;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Bytes, Incoming};
use hyper::{Method, Request, Response, Uri};
use hyper_rustls::{HttpsConnector, ResolveServerName};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{self, Builder};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::Body;
use rustls::ClientConfig;
use tokio::sync::Semaphore;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use self::paced_stream::PacedStream;
use super::QUEUEING_SPACING;
use super::transport::is_watch;

const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// For each HTTP/1 connection. By default, one that has carried a long list keeps 400 kB.
const BUFFER_BYTES: usize = 32 << 10;
/// The API server takes 100 requests at once on a connection, and hyper would make any more wait.
const MAX_STREAMS: usize = 90;
/// How much of one response the API server may send ahead.
const STREAM_WINDOW: u32 = 512 << 10;

type Connector = HttpsConnector<BoxCloneSyncService<Uri, TokioIo<PacedStream>, BoxError>>;
type Pool = legacy::Client<Connector, Body>;
pub(super) type ResponseBody = UnsyncBoxBody<Bytes, BoxError>;

pub(super) struct Connections {
    unshared: Pool,
    /// By [`Traffic`]. With a server that lacks HTTP/2, these are pools like the other.
    shared: [(Pool, Arc<Semaphore>); 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Traffic {
    /// The watches and writes of Kueue's kinds and of Jobs, and Events.
    Queueing,
    /// All other watches but that of pods.
    Watches,
}

impl Traffic {
    /// `None` for a request that shares no connection. The cluster's URL may have a path of its own.
    fn of(request: &Request<Body>) -> Option<Self> {
        let path = request.uri().path();
        let is_queueing = path.contains("/apis/kueue.x-k8s.io/") || path.contains("/apis/batch/");
        match *request.method() {
            Method::GET if !is_watch(request) || path.ends_with("/pods") => None,
            Method::GET if !is_queueing => Some(Self::Watches),
            _ => (is_queueing || path.ends_with("/events")).then_some(Self::Queueing),
        }
    }
}

impl Connections {
    pub fn new(
        tls: ClientConfig,
        server_name: Arc<dyn ResolveServerName + Send + Sync>,
        connect_timeout: Option<Duration>,
    ) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEP_ALIVE));
        tcp.set_connect_timeout(connect_timeout);
        let pool = |tls: ClientConfig, spacing: Duration| -> Pool {
            let paced = move |stream: TokioIo<_>| TokioIo::new(PacedStream::new(stream.into_inner(), spacing));
            let tcp = BoxCloneSyncService::new(tcp.clone().map_response(paced).map_err(BoxError::from));
            Builder::new(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .http1_max_buf_size(BUFFER_BYTES)
                // A request that times out leaves a shared connection open, and its pool cannot always be replaced.
                .timer(TokioTimer::new())
                .http2_keep_alive_interval(KEEP_ALIVE)
                .http2_initial_stream_window_size(STREAM_WINDOW)
                .build(HttpsConnector::new(tcp, tls, false, server_name.clone()))
        };
        let mut multiplexed = tls.clone();
        // As in client-go.
        if std::env::var_os("DISABLE_HTTP2").is_none_or(|value| value.is_empty()) {
            multiplexed.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        }
        let shared = |spacing| (pool(multiplexed.clone(), spacing), Arc::new(Semaphore::new(MAX_STREAMS)));
        Self { shared: [QUEUEING_SPACING, Duration::ZERO].map(shared), unshared: pool(tls, Duration::ZERO) }
    }

    pub async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<ResponseBody>, BoxError> {
        let shared = Traffic::of(&request).map(|traffic| &self.shared[traffic as usize]);
        let place = shared.and_then(|(pool, streams)| Some((pool, streams.clone().try_acquire_owned().ok()?)));
        let (head, body) = request.into_parts();
        if let Some((pool, stream)) = place
            && let Some(copy) = body.try_clone()
        {
            match pool.request(Request::from_parts(head.clone(), copy)).await {
                Err(error) if was_not_processed(&error) => {}
                response => return Ok(response?.map(|body| holding(body, stream))),
            }
        }
        Ok(self.unshared.request(Request::from_parts(head, body)).await?.map(|body| holding(body, ())))
    }
}

/// Keeps `held` for as long as the body is read.
fn holding(body: Incoming, held: impl Send + 'static) -> ResponseBody {
    let boxed = move |error: hyper::Error| {
        let _held = &held;
        BoxError::from(error)
    };
    body.map_err(boxed).boxed_unsync()
}

/// Whether the server has said that it did not begin the request, which makes it safe to send again (RFC 9113, 8.7).
/// API servers end connections in this way when they stop, and at random with `--goaway-chance`.
fn was_not_processed(error: &legacy::Error) -> bool {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.find_map(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|error| {
        let reason = if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
        error.is_remote() && error.reason() == Some(reason)
    })
}
