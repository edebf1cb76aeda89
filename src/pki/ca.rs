//! berth's own certificate authority.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use rcgen::ExtendedKeyUsagePurpose::{self, ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use ring::digest::{SHA256, digest};

use super::cert_dir::{CA_CERTIFICATE, CLIENT_CERTIFICATE, CLIENT_KEY, CertFiles, SERVER_CERTIFICATE, SERVER_KEY};
use super::keys::{Certificate, CertificateFields, Keys, certificates, to_pem};

pub const CA_KEY: &str = "ca.key";
/// Time for clients to be given certificates of a new authority.
pub const OVERLAP: Duration = Duration::from_secs(3600);
/// The authority before this one, and the end of the overlap, for replicas that start during it.
const RETIRED: &str = "retired.crt";
const RETIRED_UNTIL: &str = "retired.until";

const AUTHORITY_DAYS: i64 = 3650;
const SERVER_DAYS: i64 = 365;
const RENEW_DAYS: i64 = 120;
/// How many earlier authorities a caller may still trust.
pub const MAX_CROSS_SIGNED: usize = 5;

/// An API server opens new connections to a busy webhook, and needs far less CPU to check a P-256 signature than
/// one with P-384, which is rcgen's default.
pub(crate) fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// For a directory: everything lasts ten years, and the authority's key is thrown away.
pub(crate) fn issue_once(host: &str) -> Result<CertFiles, rcgen::Error> {
    let now = Timestamp::now();
    let mut files = Authority::new(None, now)?.issue(&[host.to_owned()], AUTHORITY_DAYS, now)?;
    files.remove(CA_KEY);
    Ok(files)
}

/// What the Secret should hold instead, if `stored` will not do. `earlier` is what it held when it last could be used.
pub fn renew(
    stored: &CertFiles,
    earlier: &CertFiles,
    hosts: &[String],
    now: Timestamp,
) -> Result<Option<CertFiles>, rcgen::Error> {
    let usable = |files: &CertFiles| Keys::parse(files.clone()).ok().filter(|keys| keys.check(hosts).is_ok());
    let lasts = |end, days| end > after(now, days);
    let authority = Authority::read(stored);
    if let Some(authority) = authority.as_ref().filter(|ca| ca.expires().is_some_and(|end| lasts(end, SERVER_DAYS))) {
        if usable(stored).is_some_and(|keys| lasts(keys.expires, RENEW_DAYS)) {
            return Ok(None);
        }
        let files = authority.issue(hosts, SERVER_DAYS, now)?;
        if usable(&files).is_some() {
            return Ok(Some(files));
        }
    }
    let previous = Authority::read(earlier).or(authority);
    let retired = previous.as_ref().map(|ca| ca.certificate.clone());
    let mut files = Authority::new(previous, now)?.issue(hosts, SERVER_DAYS, now)?;
    if let Some(retired) = retired {
        files.extend([(RETIRED.into(), retired), (RETIRED_UNTIL.into(), (now + OVERLAP).to_string())]);
    }
    Ok(Some(files))
}

/// The last authority, and for how much longer its clients are to be trusted.
pub fn retired(files: &CertFiles, now: Timestamp) -> Option<(Certificate, Duration)> {
    let left = Duration::try_from(now.duration_until(files.get(RETIRED_UNTIL)?.parse().ok()?)).ok()?;
    Some((certificates(files.get(RETIRED)?).pop()?, left.min(OVERLAP)))
}

struct Authority {
    key: KeyPair,
    certificate: String,
    /// Each authority, signed by the one before it, newest first. kube-scheduler reads its CA file only at start, and
    /// these cross-signed certificates let it follow a change.
    cross_signed: String,
}

impl Authority {
    fn new(previous: Option<Self>, now: Timestamp) -> Result<Self, rcgen::Error> {
        let key = new_key()?;
        let (params, mut cross_signed) = (authority_params(&key, now)?, Vec::new());
        if let Some(previous) = previous {
            cross_signed.push(params.signed_by(&key, &previous.issuer(now)?)?.der().clone());
            cross_signed.extend(certificates(&previous.cross_signed).into_iter().take(MAX_CROSS_SIGNED - 1));
        }
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key, cross_signed: to_pem(&cross_signed) })
    }

    fn read(files: &CertFiles) -> Option<Self> {
        let chain = files.get(SERVER_CERTIFICATE).map(|pem| certificates(pem)).unwrap_or_default();
        Some(Self {
            key: KeyPair::from_pem(files.get(CA_KEY)?).ok()?,
            certificate: files.get(CA_CERTIFICATE)?.clone(),
            cross_signed: to_pem(chain.get(1..).unwrap_or_default()),
        })
    }

    fn expires(&self) -> Option<Timestamp> {
        Some(CertificateFields::of(certificates(&self.certificate).first()?)?.expires)
    }

    fn issuer(&self, now: Timestamp) -> Result<Issuer<'_, &KeyPair>, rcgen::Error> {
        Ok(Issuer::new(authority_params(&self.key, now)?, &self.key))
    }

    fn issue(&self, hosts: &[String], server_days: i64, now: Timestamp) -> Result<CertFiles, rcgen::Error> {
        let sign = |name, hosts, days, purpose: ExtendedKeyUsagePurpose| -> Result<_, rcgen::Error> {
            let (mut leaf, key) = (base_params(name, hosts, days, now)?, new_key()?);
            leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
            leaf.extended_key_usages = vec![purpose];
            leaf.use_authority_key_identifier_extension = true;
            Ok((leaf.signed_by(&key, &self.issuer(now)?)?.pem(), key.serialize_pem()))
        };
        let (server, server_key) = sign("berth", hosts, server_days, ServerAuth)?;
        // It may be copied to the control plane by hand, where nothing renews it.
        let (client, client_key) = sign("kube-scheduler", &[], AUTHORITY_DAYS, ClientAuth)?;
        let files = [
            (CA_CERTIFICATE, self.certificate.clone()),
            (CA_KEY, self.key.serialize_pem()),
            (SERVER_CERTIFICATE, server + &self.cross_signed),
            (SERVER_KEY, server_key),
            (CLIENT_CERTIFICATE, client),
            (CLIENT_KEY, client_key),
        ];
        Ok(files.into_iter().map(|(name, pem)| (name.to_owned(), pem)).collect())
    }
}

/// The name follows from the key, so the key is all that is needed to sign again.
fn authority_params(key: &KeyPair, now: Timestamp) -> Result<CertificateParams, rcgen::Error> {
    let fingerprint = super::hex(&digest(&SHA256, key.public_key_raw()).as_ref()[..4]);
    let mut params = base_params(&format!("berth CA {fingerprint}"), &[], AUTHORITY_DAYS, now)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

fn after(now: Timestamp, days: i64) -> Timestamp {
    now + SignedDuration::from_hours(24 * days)
}

fn base_params(
    common_name: &str,
    hosts: &[String],
    days: i64,
    now: Timestamp,
) -> Result<CertificateParams, rcgen::Error> {
    let day = |offset| {
        let date = after(now, offset).to_zoned(TimeZone::UTC);
        rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8)
    };
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    // From yesterday, for clocks that are behind.
    (params.not_before, params.not_after) = (day(-1), day(days));
    Ok(params)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::install_names::hosts;

    fn issued(days_ago: i64) -> CertFiles {
        renew(&CertFiles::new(), &CertFiles::new(), &hosts("a"), after(Timestamp::now(), -days_ago)).unwrap().unwrap()
    }

    fn renewed(stored: &CertFiles, earlier: &CertFiles, namespace: &str) -> Option<Keys> {
        let files = renew(stored, earlier, &hosts(namespace), Timestamp::now()).unwrap()?;
        assert_eq!(renew(&files, &files, &hosts(namespace), Timestamp::now()).unwrap(), None, "it must settle");
        Some(Keys::parse(files).unwrap())
    }

    #[test]
    fn the_authority_is_kept_while_it_lasts_and_its_key_is_sound() {
        let with = |name: &str, contents: &str| {
            let mut files = issued(0);
            files.insert(name.into(), contents.into());
            files
        };
        // Whether anything is renewed, and if so whether the authority stays.
        let cases = [
            (issued(240), "a", None),
            (issued(250), "a", Some(true)),
            (issued(0), "other", Some(true)),
            (with(SERVER_KEY, "damaged"), "a", Some(true)),
            (with(CLIENT_CERTIFICATE, ""), "a", Some(true)),
            (with(CA_KEY, ""), "a", Some(false)),
            (with(CA_CERTIFICATE, &issued(0)[CA_CERTIFICATE]), "a", Some(false)),
            (issued(3400), "a", Some(false)),
        ];
        for (index, (stored, namespace, expected)) in cases.into_iter().enumerate() {
            let kept =
                renewed(&stored, &stored, namespace).map(|keys| keys.files[CA_CERTIFICATE] == stored[CA_CERTIFICATE]);
            assert_eq!(kept, expected, "case {index}");
        }
    }

    #[test]
    fn new_keys_are_p256_and_a_stored_p384_authority_goes_on_signing() {
        let curve = |files: &CertFiles, name: &str| KeyPair::from_pem(&files[name]).unwrap().algorithm();
        let (p256, p384) = (&rcgen::PKCS_ECDSA_P256_SHA256, &rcgen::PKCS_ECDSA_P384_SHA384);
        let fresh = issued(0);
        assert_eq!([CA_KEY, SERVER_KEY, CLIENT_KEY].map(|name| curve(&fresh, name)), [p256; 3]);

        let (key, then) = (KeyPair::generate_for(p384).unwrap(), after(Timestamp::now(), -250));
        let certificate = authority_params(&key, then).unwrap().self_signed(&key).unwrap().pem();
        let authority = Authority { key, certificate, cross_signed: String::new() };
        let stored = authority.issue(&hosts("a"), SERVER_DAYS, then).unwrap();
        let trusted = certificates(&stored[CA_CERTIFICATE]);
        for (secret, authority_curve) in [(&stored, p384), (&CertFiles::new(), p256)] {
            let keys = renewed(secret, &stored, "a").unwrap();
            assert_eq!([CA_KEY, SERVER_KEY].map(|name| curve(&keys.files, name)), [authority_curve, p256]);
            assert!(keys.verify(&trusted).is_ok());
        }
    }

    #[test]
    fn callers_who_trust_one_of_the_last_five_authorities_accept_the_new_certificate() {
        let mut history = vec![Keys::parse(issued(0)).unwrap()];
        for _ in 0..=MAX_CROSS_SIGNED {
            history.push(renewed(&CertFiles::new(), &history.last().unwrap().files, "a").unwrap());
        }
        let (now, [.., before, last]) = (Timestamp::now(), &history[..]) else { unreachable!() };
        assert_eq!(retired(&last.files, now).unwrap().0, before.authorities[0]);
        assert_eq!(retired(&last.files, now + OVERLAP), None);
        let accepted = history.iter().map(|old| history.last().unwrap().verify(&old.authorities).is_ok());
        assert_eq!(accepted.collect::<Vec<_>>(), [false, true, true, true, true, true, true]);
    }

    #[test]
    fn a_certificate_shows_its_name_and_its_end_and_damage_never_panics() {
        let keys = Keys::parse(issued(0)).unwrap();
        assert_eq!(CertificateFields::of(&keys.client.cert[0]).unwrap().common_name.as_deref(), Some("kube-scheduler"));
        assert_eq!(keys.expires.duration_since(Timestamp::now()).as_hours() / 24, SERVER_DAYS - 1);
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..3000 {
            let mut bytes = keys.server.cert[0].to_vec();
            assert!(CertificateFields::of(&bytes[..rng.usize(..bytes.len())]).is_none());
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
            CertificateFields::of(&bytes);
        }
    }
}
