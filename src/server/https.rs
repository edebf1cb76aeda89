//! The TLS listener.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::install::certificates::{CA_CERTIFICATE, CertDir, SERVER_CERTIFICATE, SERVER_KEY, crypto};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the 90 s after which Go's clients drop an idle connection, so that they never race with us.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// On each request of a client that showed a certificate signed by `ca.crt`.
#[derive(Clone, Copy)]
pub struct TrustedClient;

pub fn acceptor(certs: &CertDir) -> Result<TlsAcceptor> {
    let named = |file| certs.path(file).display().to_string();
    let certificates = |file| -> Result<Vec<_>> {
        let pem = certs.read(file)?;
        let found: Vec<_> =
            CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().context(named(file))?;
        ensure!(!found.is_empty(), "{} holds no PEM certificate", named(file));
        Ok(found)
    };
    let mut roots = RootCertStore::empty();
    for authority in certificates(CA_CERTIFICATE)? {
        roots.add(authority).context(named(CA_CERTIFICATE))?;
    }
    let key = PrivateKeyDer::from_pem_slice(certs.read(SERVER_KEY)?.as_bytes())
        .with_context(|| format!("{} holds no PEM private key", named(SERVER_KEY)))?;
    // The API server shows no certificate, so routes decide whether they need one.
    let clients =
        WebPkiClientVerifier::builder_with_provider(Arc::new(roots), crypto()).allow_unauthenticated().build()?;
    let mut config = ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(certificates(SERVER_CERTIFICATE)?, key)
        .with_context(|| format!("{} and {} are not a usable pair", named(SERVER_CERTIFICATE), named(SERVER_KEY)))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

/// Serves until `stop`, then lets the requests under way finish.
pub async fn serve(listener: TcpListener, tls: TlsAcceptor, routes: Router, stop: CancellationToken) {
    let connections = GracefulShutdown::new();
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, peer)) => {
                let connection = serve_connection(stream, tls.clone(), routes.clone(), connections.watcher());
                tokio::spawn(async move {
                    if let Err(error) = connection.await {
                        tracing::debug!(%peer, %error, "connection failed");
                    }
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

async fn serve_connection(
    stream: TcpStream,
    tls: TlsAcceptor,
    routes: Router,
    watcher: Watcher,
) -> Result<(), axum::BoxError> {
    stream.set_nodelay(true)?;
    let stream = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await??;
    let trusted = stream.get_ref().1.peer_certificates().is_some();
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        if trusted {
            request.extensions_mut().insert(TrustedClient);
        }
        routes.clone().oneshot(request)
    });
    let mut http = Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    http.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE_TIMEOUT);
    watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await
}
