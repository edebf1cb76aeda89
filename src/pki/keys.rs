//! Certificates and keys in the form that TLS needs, and what can be told from them.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use rustls::RootCertStore;
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use yasna::{ASN1Result, BERReader, Tag};

use super::cert_dir::{
    CA_CERTIFICATE, CLIENT_CERTIFICATE, CLIENT_KEY, CertFiles, SERVER_CERTIFICATE, SERVER_KEY, crypto,
};
use base64::prelude::{BASE64_STANDARD, Engine};

pub type Certificate = CertificateDer<'static>;

const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];

/// A usable set of files.
pub struct Keys {
    pub files: CertFiles,
    pub authorities: Vec<Certificate>,
    pub server: Arc<CertifiedKey>,
    /// What a replica shows the leader: the client's pair if there is one, and else the server's.
    pub client: Arc<CertifiedKey>,
    /// When the serving certificate ends.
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
        let facts = CertificateFields::of(server.end_entity_cert()?)
            .with_context(|| format!("cannot read {SERVER_CERTIFICATE}"))?;
        Ok(Self { authorities, server, client, expires: facts.expires, files })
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

/// Those that can be read.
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
        let skip = |reader: BERReader| reader.read_der();
        let signed_part = |reader: BERReader| {
            reader.read_sequence(|fields| {
                fields.read_optional(|version| version.read_tagged(Tag::context(0), skip))?;
                // The serial number, the algorithm and the issuer.
                (0..3).try_for_each(|_| skip(fields.next()).map(drop))?;
                let end =
                    fields.next().read_sequence(|times| skip(times.next()).and_then(|_| unix_time(times.next())))?;
                let name = common_name(fields.next())?;
                while fields.read_optional(skip)?.is_some() {}
                Ok((end, name))
            })
        };
        let read = yasna::parse_der(certificate, |reader| {
            reader.read_sequence(|parts| Ok((signed_part(parts.next())?, skip(parts.next())?, skip(parts.next())?)))
        });
        let ((end, common_name), ..) = read.ok()?;
        Some(Self { expires: Timestamp::from_second(end).unwrap_or(Timestamp::MAX), common_name })
    }
}

fn unix_time(reader: BERReader) -> ASN1Result<i64> {
    Ok(match reader.lookahead_tag()? {
        yasna::tags::TAG_UTCTIME => reader.read_utctime()?.datetime().unix_timestamp(),
        _ => reader.read_generalized_time()?.datetime().unix_timestamp(),
    })
}

fn common_name(subject: BERReader) -> ASN1Result<Option<String>> {
    let mut name = None;
    subject.read_sequence_of(|part| {
        part.read_set_of(|attribute| {
            let (kind, value) =
                attribute.read_sequence(|it| Ok((it.next().read_oid()?, it.next().read_tagged_der()?)))?;
            if **kind.components() == COMMON_NAME {
                name = value.as_str().map(str::to_owned);
            }
            Ok(())
        })
    })?;
    Ok(name)
}
