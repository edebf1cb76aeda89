//! The certificate folder: what is in it, and how an empty one is filled.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use ring::rand::{SecureRandom, SystemRandom};
use rustls::crypto::CryptoProvider;

pub const CA_CERTIFICATE: &str = "ca.crt";
pub const SERVER_CERTIFICATE: &str = "tls.crt";
pub const SERVER_KEY: &str = "tls.key";
pub const CLIENT_CERTIFICATE: &str = "client.crt";
pub const CLIENT_KEY: &str = "client.key";
pub const GATE_TOKEN: &str = "gate.token";

const VALID_DAYS: i64 = 3650;
const SHORTEST_TOKEN: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error(
        "cannot read {}: {cause}; `berth manifests --url URL --cert-dir DIR` fills an empty folder with all that berth needs",
        path.display()
    )]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("{} must hold at least {SHORTEST_TOKEN} letters, digits, - or _; `openssl rand -hex 32` makes one", .0.display())]
    BadToken(PathBuf),
    #[error("cannot make a certificate: {0}")]
    Generate(String),
}

impl From<rcgen::Error> for CertificateError {
    fn from(error: rcgen::Error) -> Self {
        Self::Generate(error.to_string())
    }
}

#[derive(Clone, Debug)]
pub struct CertDir(PathBuf);

impl CertDir {
    pub fn new(path: &Path) -> Self {
        // The scheduler reads these paths from another working folder.
        Self(std::path::absolute(path).unwrap_or_else(|_| path.to_owned()))
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.join(file)
    }

    /// Without the byte order mark and carriage returns that some editors add.
    pub fn read(&self, file: &str) -> Result<String, CertificateError> {
        let path = self.path(file);
        let text = fs::read_to_string(&path).map_err(|cause| CertificateError::Read { path, cause })?;
        Ok(text.replace(['\u{feff}', '\r'], ""))
    }

    /// The secret in the gate's path.
    pub fn gate_token(&self) -> Result<String, CertificateError> {
        let token = self.read(GATE_TOKEN)?.trim().to_owned();
        let fits_a_path = token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if fits_a_path && token.len() >= SHORTEST_TOKEN {
            Ok(token)
        } else {
            Err(CertificateError::BadToken(self.path(GATE_TOKEN)))
        }
    }

    /// Fills a missing or empty folder for a server at `host`. Any other keeps its files, and gains a token if it
    /// has certificates but none. The CA's key is never stored, so nothing else can be signed with it.
    pub fn fill(&self, host: &str) -> Result<(), CertificateError> {
        let unusable = |cause| CertificateError::Write { path: self.0.clone(), cause };
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).map_err(unusable)?;
        if fs::read_dir(&self.0).map_err(unusable)?.next().is_none() {
            issue(host)?.iter().try_for_each(|(file, pem)| self.write(file, pem))?;
        }
        self.read(CA_CERTIFICATE)?;
        if !self.path(GATE_TOKEN).exists() {
            let mut secret = [0; 32];
            SystemRandom::new().fill(&mut secret).map_err(|_| CertificateError::Generate("no randomness".into()))?;
            self.write(GATE_TOKEN, &BASE64_URL_SAFE_NO_PAD.encode(secret))?;
        }
        Ok(())
    }

    fn write(&self, file: &str, contents: &str) -> Result<(), CertificateError> {
        let path = self.path(file);
        let mode = if file.ends_with(".crt") { 0o644 } else { 0o600 };
        let created = OpenOptions::new().write(true).create_new(true).mode(mode).open(&path);
        created
            .and_then(|mut file| file.write_all(contents.as_bytes()))
            .map_err(|cause| CertificateError::Write { path, cause })
    }
}

/// The one provider in the program, as kube uses it too.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, which Kubernetes does not require")]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn issue(host: &str) -> Result<[(&'static str, String); 5], rcgen::Error> {
    let mut authority = parameters("berth CA", &[])?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let sign = |name, hosts: &[&str], purpose| -> Result<_, rcgen::Error> {
        let (mut leaf, key) = (parameters(name, hosts)?, KeyPair::generate()?);
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![purpose];
        leaf.use_authority_key_identifier_extension = true;
        Ok((leaf.signed_by(&key, &authority)?.pem(), key.serialize_pem()))
    };
    let (server, server_key) = sign("berth", &[host], ExtendedKeyUsagePurpose::ServerAuth)?;
    let (client, client_key) = sign("kube-scheduler", &[], ExtendedKeyUsagePurpose::ClientAuth)?;
    Ok([
        (SERVER_CERTIFICATE, server),
        (SERVER_KEY, server_key),
        (CLIENT_CERTIFICATE, client),
        (CLIENT_KEY, client_key),
        (CA_CERTIFICATE, authority.pem()),
    ])
}

fn parameters(common_name: &str, hosts: &[&str]) -> Result<CertificateParams, rcgen::Error> {
    let day = |offset: i64| {
        let date = (Timestamp::now() + SignedDuration::from_hours(24 * offset)).to_zoned(TimeZone::UTC);
        rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8)
    };
    let mut parameters = CertificateParams::new(hosts.iter().map(|host| host.to_string()).collect::<Vec<_>>())?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    // From yesterday, for clocks that are behind.
    (parameters.not_before, parameters.not_after) = (day(-1), day(VALID_DAYS));
    Ok(parameters)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn an_empty_folder_is_filled_once_and_secrets_are_private() {
        let folder = tempfile::tempdir().unwrap();
        let certs = CertDir::new(&folder.path().join("new"));
        certs.fill("127.0.0.1").unwrap();
        let first = (certs.read(SERVER_KEY).unwrap(), certs.gate_token().unwrap());
        certs.fill("127.0.0.1").unwrap();
        assert_eq!((certs.read(SERVER_KEY).unwrap(), certs.gate_token().unwrap()), first);
        for secret in [SERVER_KEY, CLIENT_KEY, GATE_TOKEN] {
            assert_eq!(certs.path(secret).metadata().unwrap().permissions().mode() & 0o777, 0o600, "{secret}");
        }
    }

    #[test]
    fn a_folder_with_other_files_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("notes.txt"), "mine").unwrap();
        let error = CertDir::new(folder.path()).fill("localhost").unwrap_err().to_string();
        assert!(error.contains("ca.crt") && error.contains("empty folder"), "{error}");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_token_may_be_saved_by_any_editor_but_must_fit_a_path() {
        let folder = tempfile::tempdir().unwrap();
        let certs = CertDir::new(folder.path());
        let cases = [("\u{feff}0123456789abcdef\r\n", true), ("short", false), ("0123456789/abcdef", false)];
        for (token, usable) in cases {
            fs::write(certs.path(GATE_TOKEN), token).unwrap();
            assert_eq!(certs.gate_token().ok(), usable.then(|| "0123456789abcdef".into()), "{token:?}");
        }
    }
}
