//! The TLS listener, and its limits on connections.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use futures::FutureExt;
use hyper::StatusCode;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::body::intake;
use super::body::memory_budget::{MemoryBudget, Phase};
use super::certs::{Acceptor, CertStore};
use crate::api::config::TlsSettings;
use crate::pki::keys::Certificate;

const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// For a refusal to reach the client before its connection is closed.
const REFUSAL_GRACE: Duration = Duration::from_secs(1);
const NO_MEMORY: &str = "no memory is free for requests";
const STREAMS_PER_CONNECTION: u32 = 250;
/// What a connection is charged for the buffers of TLS and HTTP, each of which is limited to `BUFFER_BYTES`.
const CONNECTION_BYTES: usize = 64 << 10;
const BUFFER_BYTES: usize = 32 << 10;
/// How much an HTTP/2 client may send ahead of what has been read and charged.
const STREAM_WINDOW: u32 = 256 << 10;

#[derive(Clone, Copy)]
pub struct ConnectionLimits {
    connections: usize,
    per_address: usize,
    handshake: Duration,
    /// From the start of one request to that of the next. It also ends clients that send or read slowly.
    idle: Duration,
}

impl ConnectionLimits {
    /// An API server has at most 600 requests under way by default, and Go's clients drop an idle connection after
    /// 90 s, so they never race with the idle timeout.
    pub const DEFAULT: Self = Self {
        connections: 2048,
        per_address: 1024,
        handshake: Duration::from_secs(10),
        idle: Duration::from_secs(120),
    };
}

/// On each request of a client that showed a certificate signed by `ca.crt`.
#[derive(Clone, Copy)]
pub struct TrustedClient;

/// On each request of a client that showed any certificate. The chain is not verified.
#[derive(Clone)]
pub struct ShownCertificate(pub Arc<[Certificate]>);

pub struct Server {
    tls: Acceptor,
    certs: CertStore,
    routes: Router,
    limits: ConnectionLimits,
    open: Mutex<OpenConnections>,
    budget: Arc<MemoryBudget>,
}

#[derive(Default)]
struct OpenConnections {
    total: usize,
    by_address: BTreeMap<IpAddr, usize>,
}

/// Counts a connection until it is dropped.
struct ConnectionGuard(Arc<Server>, IpAddr);

impl Server {
    pub fn new(
        certs: CertStore,
        tls: &TlsSettings,
        routes: Router,
        limits: ConnectionLimits,
    ) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            tls: Acceptor::new(&certs, tls)?,
            certs,
            routes,
            limits,
            open: Mutex::default(),
            budget: Arc::default(),
        }))
    }

    /// Serves until `stop`, then lets the requests under way finish.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, stop: CancellationToken) {
        let connections = GracefulShutdown::new();
        while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((stream, peer)) => {
                    let Some(guard) = self.count_connection(peer.ip()) else {
                        tracing::debug!(%peer, "too many connections; closed one");
                        continue;
                    };
                    let watcher = connections.watcher();
                    tokio::spawn(async move {
                        if let Err(error) = guard.0.serve_connection(stream, watcher).await {
                            tracing::debug!(%peer, %error, "connection failed");
                        }
                        drop(guard);
                    });
                }
                Err(error) => {
                    // Mostly a lack of file descriptors, which passes.
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(listener);
        if timeout(DRAIN_TIMEOUT, connections.shutdown()).await.is_err() {
            tracing::warn!("closed connections that were still in use");
        }
    }

    fn count_connection(self: &Arc<Self>, address: IpAddr) -> Option<ConnectionGuard> {
        let OpenConnections { total, by_address } = &mut *self.open.lock();
        if *total >= self.limits.connections || by_address.get(&address) >= Some(&self.limits.per_address) {
            return None;
        }
        *total += 1;
        *by_address.entry(address).or_default() += 1;
        Some(ConnectionGuard(self.clone(), address))
    }

    async fn serve_connection(&self, stream: TcpStream, watcher: Watcher) -> Result<(), axum::BoxError> {
        stream.set_nodelay(true)?;
        let (budget, evicted) = (self.budget.clone(), CancellationToken::new());
        let _buffers = budget.open(CONNECTION_BYTES, Phase::Connected, false, evicted.clone()).ok_or(NO_MEMORY)?;
        let stream = timeout(self.limits.handshake, self.tls.accept(stream, BUFFER_BYTES)).await??;
        let shown = stream.get_ref().1.peer_certificates().map(|chain| ShownCertificate(chain.into()));
        let (certs, routes) = (self.certs.clone(), self.routes.clone());
        let trusted = AtomicBool::new(false);
        let active = Arc::new(Notify::new());
        let activity = active.clone();
        let refused = CancellationToken::new();
        let (refusal, eviction) = (refused.clone(), evicted.clone());
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            activity.notify_one();
            if let Some(shown) = &shown {
                // A refusal is not remembered: the client may have heard of a new CA before this server did.
                if trusted.load(Ordering::Relaxed) || certs.trusts_client(&shown.0) {
                    trusted.store(true, Ordering::Relaxed);
                    request.extensions_mut().insert(TrustedClient);
                }
                request.extensions_mut().insert(shown.clone());
            }
            let is_trusted = trusted.load(Ordering::Relaxed);
            let refusal = (shown.is_some() && !is_trusted).then(|| refusal.clone());
            let (routes, (head, body)) = (routes.clone(), request.into_parts());
            let charge = budget.open(intake::head_size(&head), Phase::Transferring, is_trusted, eviction.clone());
            async move {
                let response = intake::respond(routes, head, Body::new(body), charge.ok_or(NO_MEMORY)?).await;
                if let (Some(refusal), StatusCode::FORBIDDEN) = (refusal, response.status()) {
                    refusal.cancel();
                }
                Ok::<_, &str>(response)
            }
        });
        let mut http = Builder::new(TokioExecutor::new());
        http.http1().max_buf_size(BUFFER_BYTES);
        http.http2()
            .max_concurrent_streams(STREAMS_PER_CONNECTION)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(2 * STREAM_WINDOW)
            .max_send_buf_size(2 * BUFFER_BYTES);
        tokio::select! {
            outcome = watcher.watch(http.serve_connection(TokioIo::new(stream), service)) => outcome,
            () = async { while timeout(self.limits.idle, active.notified()).await.is_ok() {} } => Ok(()),
            () = evicted.cancelled() => Err(NO_MEMORY.into()),
            // A client shows a renewed certificate only on a new connection, and its retries would keep this one open.
            () = refused.cancelled().then(|()| sleep(REFUSAL_GRACE)) => Ok(()),
        }
    }
}

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        let OpenConnections { total, by_address } = &mut *self.0.open.lock();
        *total -= 1;
        let left = by_address.remove(&self.1).unwrap_or(1) - 1;
        if left > 0 {
            by_address.insert(self.1, left);
        }
    }
}

#[cfg(test)]
mod tests;
