//! TLS settings that follow the current certificates.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use anyhow::Result;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, Error, NamedGroup, ServerConfig, SignatureScheme,
};
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use super::{CertStore, PeerClient};
use crate::api::config::{TlsSettings, TlsVersion};
use crate::pki::cert_dir::crypto;
use crate::pki::keys::{Certificate, Keys, roots};

const PEER_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Well below the time after which the other side closes an idle connection.
const PEER_IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// Takes X25519 if the client offers it, as Go's servers do. Go's clients have sent their share for it already, but a
/// rustls server that has P-384 asks for that instead, which costs a round trip and several times the CPU.
pub struct Acceptor {
    all_groups: Arc<ServerConfig>,
    /// `None` if the settings rule X25519 out.
    x25519: Option<Arc<ServerConfig>>,
}

impl Acceptor {
    pub fn new(certs: &CertStore, settings: &TlsSettings) -> Result<Self> {
        let config = |has_group: &dyn Fn(u16) -> bool| {
            let mut provider = Arc::unwrap_or_clone(crypto());
            provider
                .cipher_suites
                .retain(|suite| suite.tls13().is_some() || settings.allows_suite(suite.suite().into()));
            provider.kx_groups.retain(|group| has_group(group.name().into()));
            let versions = match settings.min_version {
                TlsVersion::Tls12 => rustls::ALL_VERSIONS,
                TlsVersion::Tls13 => &[&rustls::version::TLS13][..],
            };
            let mut config = ServerConfig::builder_with_provider(provider.into())
                .with_protocol_versions(versions)?
                .with_client_cert_verifier(Arc::new(KeyPossessionVerifier(crypto().signature_verification_algorithms)))
                .with_cert_resolver(Arc::new(certs.clone()));
            config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
            anyhow::Ok(Arc::new(config))
        };
        let x25519 = u16::from(NamedGroup::X25519);
        Ok(Self {
            all_groups: config(&|group| settings.allows_curve(group))?,
            x25519: settings.allows_curve(x25519).then(|| config(&|group| group == x25519)).transpose()?,
        })
    }

    pub async fn accept(&self, stream: TcpStream, buffer_bytes: usize) -> io::Result<TlsStream<TcpStream>> {
        let start = LazyConfigAcceptor::new(Default::default(), stream).await?;
        let is_offered = start.client_hello().named_groups().is_some_and(|groups| groups.contains(&NamedGroup::X25519));
        let config = self.x25519.as_ref().filter(|_| is_offered).unwrap_or(&self.all_groups);
        start.into_stream_with(config.clone(), |session| session.set_buffer_limit(Some(buffer_bytes))).await
    }
}

impl fmt::Debug for CertStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CertStore")
    }
}

impl ResolvesServerCert for CertStore {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().serving.as_ref().map(|keys| keys.server.clone())
    }
}

/// A replica is reached by its address, and must show the same name as we do.
pub(super) fn peer_client(keys: &Keys, authorities: &[Certificate]) -> Result<PeerClient> {
    let config = ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(authorities))
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(keys.client.clone())));
    let mut https = HttpsConnectorBuilder::new().with_tls_config(config).https_only();
    if let Some(name) = keys.dns_name() {
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(PEER_CONNECT_TIMEOUT));
    let mut client = hyper_util::client::legacy::Builder::new(TokioExecutor::new());
    Ok(client
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(PEER_IDLE_TIMEOUT)
        .build(https.enable_http1().wrap_connector(tcp)))
}

/// The handshake proves only that the client has the key of its certificate, if it shows one. Who must have signed
/// that depends on the route.
#[derive(Debug)]
struct KeyPossessionVerifier(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for KeyPossessionVerifier {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
