//! Certificates and keys in the form that TLS needs, and the checks on them.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use rustls::RootCertStore;
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;

use super::cert_dir::{
    CA_CERTIFICATE, CLIENT_CERTIFICATE, CLIENT_KEY, CertFiles, SERVER_CERTIFICATE, SERVER_KEY, crypto,
};

pub type Certificate = CertificateDer<'static>;

/// A usable set of files.
pub struct Keys {
    pub files: CertFiles,
    pub authorities: Vec<Certificate>,
    pub server: Arc<CertifiedKey>,
    /// What a replica shows the leader: the client's pair if there is one, and else the server's.
    pub client: Arc<CertifiedKey>,
    /// When the serving certificate expires.
    pub expires: Timestamp,
}

impl Keys {
    /// An error names the file.
    pub fn parse(files: CertFiles) -> Result<Self> {
        let file = |name| files.get(name).with_context(|| format!("{name} is missing"));
        let chain = |name| {
            Some(certificates(file(name)?))
                .filter(|found| !found.is_empty())
                .with_context(|| format!("{name} holds no PEM certificate"))
        };
        let pair = |certificate, key| -> Result<_> {
            let private = PrivateKeyDer::from_pem_slice(file(key)?.as_bytes());
            let private = private.map_err(|_| anyhow!("{key} holds no PEM private key"))?;
            let pair = CertifiedKey::from_der(chain(certificate)?, private, &crypto());
            Ok(Arc::new(pair.with_context(|| format!("{certificate} and {key} are not a usable pair"))?))
        };
        let (authorities, server) = (chain(CA_CERTIFICATE)?, pair(SERVER_CERTIFICATE, SERVER_KEY)?);
        ensure!(!roots(&authorities).is_empty(), "{CA_CERTIFICATE} holds no usable certificate");
        let has_client = files.contains_key(CLIENT_CERTIFICATE) && files.contains_key(CLIENT_KEY);
        let client = if has_client { pair(CLIENT_CERTIFICATE, CLIENT_KEY)? } else { server.clone() };
        let fields = CertificateFields::of(server.end_entity_cert()?)
            .with_context(|| format!("cannot read {SERVER_CERTIFICATE}"))?;
        Ok(Self { authorities, server, client, expires: fields.expires, files })
    }

    /// Fails unless the set can do all that a replica in the cluster needs.
    pub fn check(&self, hosts: &[String]) -> Result<()> {
        self.verify(&self.authorities)
            .with_context(|| format!("{CA_CERTIFICATE} does not vouch for {SERVER_CERTIFICATE}"))?;
        let parsed = ParsedCertificate::try_from(self.server.end_entity_cert()?)?;
        for host in hosts {
            let named = verify_server_name(&parsed, &ServerName::try_from(host.as_str())?).is_ok();
            ensure!(named, "{SERVER_CERTIFICATE} does not name {host}");
        }
        let usable = is_client_of(&self.authorities, &self.client.cert);
        ensure!(usable, "{SERVER_CERTIFICATE} must allow clientAuth too, as replicas call each other with it");
        Ok(())
    }

    /// Fails unless a caller who trusts these would accept the serving certificate now.
    pub fn verify(&self, authorities: &[Certificate]) -> Result<()> {
        let parsed = ParsedCertificate::try_from(self.server.end_entity_cert()?)?;
        let (rest, algorithms) = (&self.server.cert[1..], crypto().signature_verification_algorithms.all);
        Ok(verify_server_cert_signed_by_trust_anchor(&parsed, &roots(authorities), rest, UnixTime::now(), algorithms)?)
    }

    /// A DNS name that the serving certificate has, and so the other replicas' too.
    pub fn dns_name(&self) -> Option<String> {
        let parsed = webpki::EndEntityCert::try_from(self.server.cert.first()?).ok()?;
        parsed.valid_dns_names().next().map(|name| name.replace('*', "any"))
    }
}

/// The certificates in a PEM text, up to the first that cannot be read.
pub fn certificates(pem: &str) -> Vec<Certificate> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).map_while(Result::ok).collect()
}

pub fn to_pem(certificates: &[Certificate]) -> String {
    let block = |certificate: &Certificate| {
        let lines: String = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    };
    certificates.iter().map(block).collect()
}

pub fn roots(authorities: &[Certificate]) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities.iter().cloned());
    roots
}

/// Whether one of the authorities vouches for this client now.
pub fn is_client_of(authorities: &[Certificate], chain: &[Certificate]) -> bool {
    let verifier = WebPkiClientVerifier::builder_with_provider(roots(authorities).into(), crypto()).build();
    let given = verifier.ok().zip(chain.split_first());
    given.is_some_and(|(verifier, (own, rest))| verifier.verify_client_cert(own, rest, UnixTime::now()).is_ok())
}

/// The two fields of a certificate that rustls does not show.
pub struct CertificateFields {
    pub expires: Timestamp,
    pub common_name: Option<String>,
}

impl CertificateFields {
    pub fn of(certificate: &[u8]) -> Option<Self> {
        let ([], parsed) = x509_parser::parse_x509_certificate(certificate).ok()? else { return None };
        let expires = Timestamp::from_second(parsed.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX);
        // Of several common names the last one counts, as in Go.
        let common_name = parsed.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
        Some(Self { expires, common_name: common_name.map(str::to_owned) })
    }
}
