//! Connects to the API server, trusting what kubectl would trust.

use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use hyper_rustls::{DefaultServerNameResolver, FixedServerNameResolver, ResolveServerName};
use kube::client::ConfigExt;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tower::{ServiceBuilder, ServiceExt};

use super::connections::Connections;
use super::transport::{self, Sender};
use crate::pki::cert_dir::crypto;

pub fn connect(mut config: kube::Config) -> Result<kube::Client> {
    // Callers retry with fresh state; a hidden retry would send a stale write minutes later.
    config.default_retry = false;
    // kube takes no other provider than the process's. An error means that it has one already.
    _ = Arc::unwrap_or_clone(crypto()).install_default();
    transport::reconnecting(config.default_namespace.clone(), move || new_sender(&config))
}

/// With connections of its own.
fn new_sender(config: &kube::Config) -> Result<Sender> {
    if config.proxy_url.is_some() {
        return Ok(transport::through(config.clone().try_into()?));
    }
    let mut tls = config.rustls_client_config()?;
    // In a pod, kube's own verifier follows the changes of the CA's file.
    let is_fixed = config.root_cert_file.is_none() && !config.accept_invalid_certs;
    if let Some(roots) = config.root_cert.as_ref().filter(|_| is_fixed) {
        tls.dangerous().set_certificate_verifier(Arc::new(RootAsLeafVerifier::new(roots)?));
    }
    let server_name: Arc<dyn ResolveServerName + Send + Sync> = match config.tls_server_name.clone() {
        Some(name) => Arc::new(FixedServerNameResolver::new(name.try_into()?)),
        None => Arc::new(DefaultServerNameResolver::default()),
    };
    let connections = Arc::new(Connections::new(tls, server_name, config.connect_timeout));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service_fn(move |request: hyper::Request<kube::client::Body>| connections.clone().send(request).boxed());
    Ok(Arc::new(move |request| FutureExt::boxed(service.clone().oneshot(request))))
}

/// Small clusters often serve the very certificate that the kubeconfig names as the CA. Go accepts that; webpki does
/// not, because the certificate is marked as a CA.
#[derive(Debug)]
struct RootAsLeafVerifier {
    roots: Vec<Vec<u8>>,
    webpki: Arc<WebPkiServerVerifier>,
}

impl RootAsLeafVerifier {
    fn new(roots: &[Vec<u8>]) -> Result<Self> {
        let mut store = RootCertStore::empty();
        roots.iter().try_for_each(|root| store.add(root.as_slice().into()))?;
        Ok(Self {
            roots: roots.to_vec(),
            webpki: WebPkiServerVerifier::builder_with_provider(store.into(), crypto()).build()?,
        })
    }
}

impl ServerCertVerifier for RootAsLeafVerifier {
    fn verify_server_cert(
        &self,
        served: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.webpki.verify_server_cert(served, intermediates, name, ocsp, now) {
            // Dates are checked first and have errors of their own, so only the name is left to check.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.roots.iter().any(|root| **root == **served) =>
            {
                verify_server_name(&ParsedCertificate::try_from(served)?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.webpki.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed_authority(last_year: i32) -> CertificateDer<'static> {
        let mut parameters = CertificateParams::new(["localhost".to_owned()]).unwrap();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.not_after = date_time_ymd(last_year, 1, 1);
        parameters.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone()
    }

    #[test]
    fn a_root_may_serve_only_under_its_own_name_and_while_valid() {
        let [root, expired_root, unrelated] = [3000, 2001, 3000].map(self_signed_authority);
        let verifier = RootAsLeafVerifier::new(&[root.to_vec(), expired_root.to_vec()]).unwrap();
        let accepts = |served, name: &'static str| {
            verifier.verify_server_cert(served, &[], &name.try_into().unwrap(), &[], UnixTime::now()).is_ok()
        };
        assert!(accepts(&root, "localhost"));
        assert!(!accepts(&root, "elsewhere"));
        assert!(!accepts(&expired_root, "localhost"));
        assert!(!accepts(&unrelated, "localhost"));
    }
}
