//! What berth's server offers in a TLS handshake.

use serde::Deserialize;

use crate::api::validate::{Problems, syntax};

/// The suites of TLS 1.2 that berth has, by their names in Go and their numbers at IANA.
const TLS12_SUITES: [(&str, u16); 8] = [
    ("TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", 0xc02b),
    ("TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", 0xc02c),
    ("TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305", 0xcca9),
    ("TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256", 0xcca9),
    ("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", 0xc02f),
    ("TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", 0xc030),
    ("TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305", 0xcca8),
    ("TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256", 0xcca8),
];
/// As in Go, these may be listed, and are offered either way.
const TLS13_SUITES: [&str; 3] = ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"];
const CURVES: [u16; 3] = [23, 24, 29];

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct TlsSettings {
    pub min_version: TlsVersion,
    /// Empty means all.
    cipher_suites: Vec<String>,
    /// Empty means all. The order means nothing, as in Go.
    curve_preferences: Vec<u16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum TlsVersion {
    #[default]
    #[serde(rename = "VersionTLS12", alias = "")]
    Tls12,
    #[serde(rename = "VersionTLS13")]
    Tls13,
}

impl TlsSettings {
    /// `suite` is IANA's number of a suite of TLS 1.2.
    pub fn allows_suite(&self, suite: u16) -> bool {
        self.cipher_suites.is_empty()
            || self.cipher_suites.iter().any(|name| TLS12_SUITES.contains(&(name.as_str(), suite)))
    }

    /// `curve` is IANA's number of a supported group.
    pub fn allows_curve(&self, curve: u16) -> bool {
        self.curve_preferences.is_empty() || self.curve_preferences.contains(&curve)
    }

    pub(super) fn check(&self, notices: &mut Vec<String>, problems: &mut Problems) {
        for (index, name) in self.cipher_suites.iter().enumerate() {
            if !TLS13_SUITES.contains(&name.as_str()) && !TLS12_SUITES.iter().any(|(known, _)| known == name) {
                let name = syntax::shortened(name);
                problems.add(
                    format_args!("tls.cipherSuites[{index}]"),
                    format_args!("berth does not have {name:?}; list only ECDHE suites with AES-GCM or ChaCha20"),
                );
            }
        }
        for (index, curve) in self.curve_preferences.iter().enumerate().filter(|(_, curve)| !CURVES.contains(curve)) {
            problems.add(
                format_args!("tls.curvePreferences[{index}]"),
                format_args!("berth does not have the group {curve}; use 23 (P-256), 24 (P-384) or 29 (X25519)"),
            );
        }
        if self.cipher_suites.is_empty() {
            return;
        }
        if self.min_version == TlsVersion::Tls13 {
            problems.add("tls.cipherSuites", "chooses suites of TLS 1.2 only, which minVersion rules out; remove one");
        } else if !self.cipher_suites.iter().any(|name| name.contains("_ECDSA_")) {
            notices.push(
                "tls.cipherSuites has no ECDSA suite, so with an ECDSA key, such as berth makes, only TLS 1.3 works"
                    .into(),
            );
        }
    }
}
