//! The throw-away certificate that a sandbox's Kubernetes programs serve with.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub(super) struct Pki {
    pub ca_pem: String,
    pub ca: PathBuf,
    /// Valid for 127.0.0.1.
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Pki {
    pub fn create(folder: &Path) -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "berth sandbox CA");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let certificate = CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &authority)?;

        let pki = Self {
            ca_pem: authority.pem(),
            ca: folder.join("ca.crt"),
            certificate: folder.join("serving.crt"),
            key: folder.join("serving.key"),
        };
        fs::write(&pki.ca, &pki.ca_pem)?;
        fs::write(&pki.certificate, certificate.pem())?;
        fs::write(&pki.key, key.serialize_pem())?;
        Ok(pki)
    }
}
