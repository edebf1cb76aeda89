//! The certificate directory: what is in it, and how an empty one is filled.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::rand::{SecureRandom, SystemRandom};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group;
use serde_json::Value;

use super::ca;

pub const CA_CERTIFICATE: &str = "ca.crt";
pub const SERVER_CERTIFICATE: &str = "tls.crt";
pub const SERVER_KEY: &str = "tls.key";
pub const CLIENT_CERTIFICATE: &str = "client.crt";
pub const CLIENT_KEY: &str = "client.key";
pub const GATE_TOKEN: &str = "gate.token";

const MIN_TOKEN_LEN: usize = 16;

/// The contents of a certificate directory or Secret, by name.
pub type CertFiles = BTreeMap<String, String>;

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error(
        "cannot read {}: {cause}; `berth manifests --url URL --cert-dir DIR` fills an empty folder with all that berth needs",
        path.display()
    )]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("{} must hold at least {MIN_TOKEN_LEN} letters, digits, - or _; `openssl rand -hex 32` makes one", .0.display())]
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
        // The scheduler reads these paths from another working directory.
        Self(std::path::absolute(path).unwrap_or_else(|_| path.to_owned()))
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.join(file)
    }

    pub fn read(&self, file: &str) -> Result<String, CertificateError> {
        let path = self.path(file);
        let text = fs::read_to_string(&path).map_err(|cause| CertificateError::Read { path, cause })?;
        Ok(tidy(&text))
    }

    /// What a server needs. The client's pair is optional.
    pub fn files(&self) -> Result<CertFiles, CertificateError> {
        let read = |file: &str| Ok((file.to_owned(), self.read(file)?));
        let optional = [CLIENT_CERTIFICATE, CLIENT_KEY].into_iter().map(read).filter(Result::is_ok);
        [CA_CERTIFICATE, SERVER_CERTIFICATE, SERVER_KEY].into_iter().map(read).chain(optional).collect()
    }

    /// Writes these files, in place of any of the same name.
    pub fn replace(&self, files: &CertFiles) -> Result<(), CertificateError> {
        self.create()?;
        for (file, contents) in files {
            let _ = fs::remove_file(self.path(file));
            self.write(file, contents)?;
        }
        Ok(())
    }

    fn create(&self) -> Result<(), CertificateError> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        created.map_err(|cause| CertificateError::Write { path: self.0.clone(), cause })
    }

    /// The secret in the binding webhook's path.
    pub fn gate_token(&self) -> Result<String, CertificateError> {
        let token = self.read(GATE_TOKEN)?.trim().to_owned();
        if is_gate_token(&token) { Ok(token) } else { Err(CertificateError::BadToken(self.path(GATE_TOKEN))) }
    }

    /// Fills a missing or empty directory for a server at `host`. Any other keeps its files, and gains a token if it
    /// has certificates but none. The CA's key is never stored, so nothing else can be signed with it.
    pub fn fill(&self, host: &str) -> Result<(), CertificateError> {
        let unusable = |cause| CertificateError::Write { path: self.0.clone(), cause };
        self.create()?;
        if fs::read_dir(&self.0).map_err(unusable)?.next().is_none() {
            ca::issue_once(host)?.iter().try_for_each(|(file, pem)| self.write(file, pem))?;
        }
        self.read(CA_CERTIFICATE)?;
        if !self.path(GATE_TOKEN).exists() {
            self.write(GATE_TOKEN, &new_gate_token()?)?;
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
///
/// As a client, berth sends a key share for the first group. By default that is P-384, which takes several times the CPU.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, which Kubernetes does not require")]
pub fn crypto() -> Arc<CryptoProvider> {
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(CryptoProvider { kx_groups, ..rustls::crypto::ring::default_provider() })
}

/// A secret for the binding webhook's path. The path of a Service may have no capitals.
pub fn new_gate_token() -> Result<String, CertificateError> {
    let mut secret = [0; 24];
    SystemRandom::new().fill(&mut secret).map_err(|_| CertificateError::Generate("no randomness".into()))?;
    Ok(super::hex(&secret))
}

pub fn is_gate_token(text: &str) -> bool {
    text.len() >= MIN_TOKEN_LEN && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// The entries of a Secret that are text.
pub fn files_in(secret: &Value) -> CertFiles {
    let decode = |value: &Value| String::from_utf8(BASE64_STANDARD.decode(value.as_str()?).ok()?).ok();
    let entries = secret["data"].as_object().into_iter().flatten();
    entries.filter_map(|(name, value)| Some((name.clone(), tidy(&decode(value)?)))).collect()
}

/// Without the byte order mark and carriage returns that some editors add.
fn tidy(text: &str) -> String {
    text.replace(['\u{feff}', '\r'], "")
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn an_empty_directory_is_filled_once_and_secrets_are_private() {
        let dir = tempfile::tempdir().unwrap();
        let certs = CertDir::new(&dir.path().join("new"));
        certs.fill("127.0.0.1").unwrap();
        let first = (certs.read(SERVER_KEY).unwrap(), certs.gate_token().unwrap());
        certs.fill("127.0.0.1").unwrap();
        assert_eq!((certs.read(SERVER_KEY).unwrap(), certs.gate_token().unwrap()), first);
        for secret in [SERVER_KEY, CLIENT_KEY, GATE_TOKEN] {
            assert_eq!(certs.path(secret).metadata().unwrap().permissions().mode() & 0o777, 0o600, "{secret}");
        }
    }

    #[test]
    fn a_directory_with_other_files_is_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("notes.txt"), "mine").unwrap();
        let error = CertDir::new(dir.path()).fill("localhost").unwrap_err().to_string();
        assert!(error.contains("ca.crt") && error.contains("empty folder"), "{error}");
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_token_may_be_saved_by_any_editor_but_must_fit_a_path() {
        let dir = tempfile::tempdir().unwrap();
        let certs = CertDir::new(dir.path());
        let cases = [("\u{feff}0123456789abcdef\r\n", true), ("short", false), ("0123456789/abcdef", false)];
        for (token, usable) in cases {
            fs::write(certs.path(GATE_TOKEN), token).unwrap();
            assert_eq!(certs.gate_token().ok(), usable.then(|| "0123456789abcdef".into()), "{token:?}");
        }
    }
}
