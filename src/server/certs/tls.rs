//! TLS settings that follow the current certificates.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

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
use rustls::{ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};
use tokio_rustls::TlsAcceptor;

use super::{CertStore, PeerClient};
use crate::api::config::{TlsSettings, TlsVersion};
use crate::pki::cert_dir::crypto;
use crate::pki::keys::{Certificate, Keys, roots};

const PEER_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Well below the time after which the other side closes an idle connection.
const PEER_IDLE_TIMEOUT: Duration = Duration::from_secs(60);

impl CertStore {
    pub fn acceptor(&self, settings: &TlsSettings) -> Result<TlsAcceptor> {
        let mut provider = Arc::unwrap_or_clone(crypto());
        provider.cipher_suites.retain(|suite| suite.tls13().is_some() || settings.allows_suite(suite.suite().into()));
        provider.kx_groups.retain(|group| settings.allows_curve(group.name().into()));
        let versions = match settings.min_version {
            TlsVersion::Tls12 => rustls::ALL_VERSIONS,
            TlsVersion::Tls13 => &[&rustls::version::TLS13][..],
        };
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_protocol_versions(versions)?
            .with_client_cert_verifier(Arc::new(KeyPossessionVerifier(crypto().signature_verification_algorithms)))
            .with_cert_resolver(Arc::new(self.clone()));
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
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
