//! The TLS listener, and its limits on connections.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use futures::{FutureExt, TryFutureExt};
use hyper::StatusCode;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::certs::CertStore;
use crate::pki::keys::Certificate;

const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// For a refusal to reach the client before its connection is closed.
const REFUSAL_GRACE: Duration = Duration::from_secs(1);
const STREAMS_PER_CONNECTION: u32 = 250;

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
        connections: 4096,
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
    tls: TlsAcceptor,
    certs: CertStore,
    routes: Router,
    limits: ConnectionLimits,
    open: Mutex<OpenConnections>,
}

#[derive(Default)]
struct OpenConnections {
    total: usize,
    by_address: BTreeMap<IpAddr, usize>,
}

/// Counts a connection until it is dropped.
struct ConnectionGuard(Arc<Server>, IpAddr);

impl Server {
    pub fn new(certs: CertStore, routes: Router, limits: ConnectionLimits) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self { tls: certs.acceptor()?, certs, routes, limits, open: Mutex::default() }))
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
        let stream = timeout(self.limits.handshake, self.tls.accept(stream)).await??;
        let shown = stream.get_ref().1.peer_certificates().map(|chain| ShownCertificate(chain.into()));
        let (certs, routes) = (self.certs.clone(), self.routes.clone());
        let trusted = AtomicBool::new(false);
        let active = Arc::new(Notify::new());
        let activity = active.clone();
        let refused = CancellationToken::new();
        let refusal = refused.clone();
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
            let refusal = (shown.is_some() && !trusted.load(Ordering::Relaxed)).then(|| refusal.clone());
            routes.clone().oneshot(request).inspect_ok(move |response| {
                if let (Some(refusal), StatusCode::FORBIDDEN) = (refusal, response.status()) {
                    refusal.cancel();
                }
            })
        });
        let mut http = Builder::new(TokioExecutor::new());
        http.http2().max_concurrent_streams(STREAMS_PER_CONNECTION);
        tokio::select! {
            outcome = watcher.watch(http.serve_connection(TokioIo::new(stream), service)) => outcome,
            () = async { while timeout(self.limits.idle, active.notified()).await.is_ok() {} } => Ok(()),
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
mod tests {
    use std::net::SocketAddr;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpSocket;
    use tokio_rustls::TlsConnector;
    use tokio_rustls::client::TlsStream;

    use super::*;
    use crate::pki::cert_dir::{CA_CERTIFICATE, CertDir, crypto};
    use crate::pki::keys::{certificates, roots};
    use crate::server::certs::{CertRotator, CertSource};

    async fn start(limits: ConnectionLimits) -> (SocketAddr, TlsConnector) {
        let directory = tempfile::tempdir().unwrap();
        let certs = CertDir::new(directory.path());
        certs.fill("localhost").unwrap();
        let client =
            rustls::ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions().unwrap();
        let client = client.with_root_certificates(roots(&certificates(&certs.read(CA_CERTIFICATE).unwrap())));
        let store = CertRotator::new(CertSource::Directory(certs), Arc::default()).unwrap().certs();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(Server::new(store, Router::new(), limits).unwrap().serve(listener, CancellationToken::new()));
        (address, Arc::new(client.with_no_client_auth()).into())
    }

    async fn connect((server, tls): &(SocketAddr, TlsConnector), from: u8) -> std::io::Result<TlsStream<TcpStream>> {
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, from], 0).into())?;
        tls.connect("localhost".try_into().unwrap(), socket.connect(*server).await?).await
    }

    #[tokio::test]
    async fn one_address_cannot_take_every_connection() {
        let server = start(ConnectionLimits { connections: 3, per_address: 2, ..ConnectionLimits::DEFAULT }).await;
        let mut held = Vec::new();
        for from in [1, 1, 1, 2, 3] {
            held.push(connect(&server, from).await.ok());
        }
        assert_eq!(held.iter().map(Option::is_some).collect::<Vec<_>>(), [true, true, false, true, false]);
        held.clear();
        let again = async { while connect(&server, 1).await.is_err() {} };
        timeout(Duration::from_secs(60), again).await.expect("closed connections must stop counting");
    }

    #[tokio::test]
    async fn a_client_that_stalls_at_any_stage_is_closed() {
        let short = Duration::from_millis(100);
        let deadline = ConnectionLimits::DEFAULT.handshake / 2;
        let mut silent =
            TcpStream::connect(start(ConnectionLimits { handshake: short, ..ConnectionLimits::DEFAULT }).await.0)
                .await
                .unwrap();
        assert!(timeout(deadline, silent.read_to_end(&mut Vec::new())).await.is_ok());

        let server = start(ConnectionLimits { idle: short, ..ConnectionLimits::DEFAULT }).await;
        for sent in ["", "PRI * HTTP/2.0", "POST / HTTP/1.1\r\nhost: be", "GET / HTTP/1.1\r\nhost: berth\r\n\r\n"] {
            let mut stream = connect(&server, 1).await.unwrap();
            stream.write_all(sent.as_bytes()).await.unwrap();
            assert!(timeout(deadline, stream.read_to_end(&mut Vec::new())).await.is_ok(), "{sent:?}");
        }
    }
}
