//! When to start serving a new certificate, and how long to keep trusting an old authority.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::pki::ca::{self, MAX_CROSS_SIGNED, OVERLAP};
use crate::pki::keys::{Certificate, Keys};

/// Time for every API server and every replica to see what our watches have shown.
pub(super) const SETTLE_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Rotation {
    pub serving: Option<Arc<Keys>>,
    /// The certificate to serve next, and since when no caller has stood in its way.
    next: Option<(Arc<Keys>, Option<Instant>)>,
    /// The authorities that each of the last switches has replaced, and when they are dropped.
    retired: Vec<(Vec<Certificate>, Instant)>,
}

impl Rotation {
    pub fn newest(&self) -> Option<&Arc<Keys>> {
        self.next.as_ref().map(|(keys, _)| keys).or(self.serving.as_ref())
    }

    pub fn offer(&mut self, keys: Keys) {
        if self.newest().is_none_or(|newest| newest.files != keys.files) {
            self.next = Some((Arc::new(keys), None));
        }
    }

    /// `bundles` are what the callers trust. Returns whether the certificate or the authorities have changed.
    pub fn advance(&mut self, bundles: &[&[Certificate]], now: Instant) -> bool {
        let dropped = self.retired.extract_if(.., |(_, until)| *until <= now).count() > 0;
        let Some((next, clear_since)) = &mut self.next else { return dropped };
        if let Some(serving) = &self.serving {
            let verdicts: Vec<_> =
                bundles.iter().map(|bundle| (serving.verify(bundle).is_ok(), next.verify(bundle).is_ok())).collect();
            let nothing_to_lose = !verdicts.is_empty() && verdicts.iter().all(|verdict| *verdict == (false, true));
            *clear_since = (!verdicts.contains(&(true, false))).then(|| clear_since.unwrap_or(now));
            if !nothing_to_lose && clear_since.is_none_or(|since| now < since + SETTLE_TIME) {
                return dropped;
            }
            let gone = serving.authorities.iter().filter(|authority| !next.authorities.contains(authority));
            let gone: Vec<_> = gone.cloned().collect();
            self.retired.extend((!gone.is_empty()).then_some((gone, now + OVERLAP)));
            // Every webhook holds the whole bundle, so a Secret that keeps being replaced must not make it grow.
            self.retired.drain(..self.retired.len().saturating_sub(MAX_CROSS_SIGNED));
        } else {
            let retired = ca::retired(&next.files, jiff::Timestamp::now());
            self.retired.extend(retired.map(|(authority, left)| (vec![authority], now + left)));
        }
        self.serving = self.next.take().map(|(keys, _)| keys);
        true
    }

    /// The authorities to trust, in an order that a switch does not change, so that it causes no write.
    pub fn authorities(&self) -> Vec<Certificate> {
        let in_use = self.newest().into_iter().chain(&self.serving).flat_map(|keys| &keys.authorities);
        let mut all: Vec<_> = in_use.chain(self.retired.iter().flat_map(|(gone, _)| gone)).cloned().collect();
        all.sort_by(|a, b| a.as_ref().cmp(b.as_ref()));
        all.dedup();
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::ca::renew;
    use crate::pki::cert_dir::CertFiles;

    fn keys() -> Keys {
        let files = renew(&CertFiles::new(), &CertFiles::new(), &["berth".into()], jiff::Timestamp::now());
        Keys::parse(files.unwrap().unwrap()).unwrap()
    }

    #[test]
    fn a_certificate_of_another_authority_waits_for_the_last_caller_and_the_old_one_lingers() {
        let (old, new, start) = (keys(), keys(), Instant::now());
        let (only_old, only_new) = (old.authorities.clone(), new.authorities.clone());
        let mut rotation = Rotation::default();
        rotation.offer(old);
        assert!(rotation.advance(&[], start));
        rotation.offer(new);
        let both = rotation.authorities();
        assert_eq!(both.len(), 2);

        assert!(!rotation.advance(&[&both, &only_old], start));
        assert!(!rotation.advance(&[&both, &only_old], start + 5 * SETTLE_TIME));
        assert!(!rotation.advance(&[&both, &both], start + 5 * SETTLE_TIME));
        assert!(rotation.advance(&[&both, &both], start + 6 * SETTLE_TIME));
        assert_eq!(rotation.serving.as_ref().unwrap().authorities, only_new);
        assert_eq!(rotation.authorities(), both);
        assert!(rotation.advance(&[&both], start + 6 * SETTLE_TIME + OVERLAP));
        assert_eq!(rotation.authorities(), only_new);
    }

    #[test]
    fn only_the_last_five_authorities_linger() {
        let (mut rotation, now, mut all) = (Rotation::default(), Instant::now(), Vec::new());
        for new in std::iter::repeat_with(keys).take(9) {
            let bundle = new.authorities.clone();
            rotation.offer(new);
            assert!(rotation.advance(&[&bundle], now));
            all.extend(bundle);
        }
        let trusted = rotation.authorities();
        let is_trusted: Vec<_> = all.iter().map(|authority| trusted.contains(authority)).collect();
        assert_eq!(is_trusted, [false, false, false, true, true, true, true, true, true]);
    }

    #[test]
    fn a_certificate_that_nobody_trusts_any_more_is_replaced_at_once() {
        let (mut rotation, new, now) = (Rotation::default(), keys(), Instant::now());
        let bundle = new.authorities.clone();
        rotation.offer(keys());
        rotation.advance(&[], now);
        rotation.offer(new);
        assert!(rotation.advance(&[&bundle], now));
    }
}
