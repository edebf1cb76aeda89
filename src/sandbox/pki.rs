//! The throw-away certificate that a sandbox's Kubernetes programs serve with.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa};

use crate::pki::ca::new_key;

pub(super) const PROXY_NAME: &str = "front-proxy";

pub(super) struct Pki {
    pub ca_pem: String,
    pub ca: PathBuf,
    /// Valid for 127.0.0.1.
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// Holds both the certificate and the key with which the API server calls an aggregated API.
    pub proxy: PathBuf,
}

impl Pki {
    pub fn create(directory: &Path) -> Result<Self> {
        let mut ca = CertificateParams::default();
        ca.distinguished_name.push(DnType::CommonName, "berth sandbox CA");
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = CertifiedIssuer::self_signed(ca, new_key()?)?;
        let key = new_key()?;
        let certificate = CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &ca)?;

        let pki = Self {
            ca_pem: ca.pem(),
            ca: directory.join("ca.crt"),
            certificate: directory.join("serving.crt"),
            key: directory.join("serving.key"),
            proxy: directory.join("proxy.pem"),
        };
        fs::write(&pki.ca, &pki.ca_pem)?;
        fs::write(&pki.certificate, certificate.pem())?;
        fs::write(&pki.key, key.serialize_pem())?;
        let (mut proxy, key) = (CertificateParams::default(), new_key()?);
        proxy.distinguished_name.push(DnType::CommonName, PROXY_NAME);
        fs::write(&pki.proxy, proxy.signed_by(&key, &ca)?.pem() + &key.serialize_pem())?;
        Ok(pki)
    }
}
