//! The task that keeps the certificates current, on every replica.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::timeout;

use super::rotation::{Rotation, SETTLE};
use super::sources::{self, News, Seen, Source};
use super::writer::Writer;
use super::{Trust, tls};
use crate::api::config::Config;
use crate::controller::Startup;
use crate::controller::leadership::Mandate;
use crate::install::certificates::Files;
use crate::install::keys::Keys;
use crate::install::names::{PLACEMENT_WEBHOOKS, SERVER_SECRET, hosts};

const TICK: Duration = Duration::from_millis(250);
/// Certificates also end with time, which no watch reports.
const RECHECK: Duration = Duration::from_secs(60);

pub struct Keeper {
    source: Source,
    config: Arc<Config>,
    trust: Trust,
    seen: Seen,
    rotation: Rotation,
    /// As last read, usable or not.
    files: Option<Files>,
    /// Since when every caller has accepted the certificate that we serve.
    accepted_since: Option<Instant>,
}

impl Keeper {
    /// Fails if a folder cannot be used. A Secret may come later.
    pub fn new(source: Source, config: Arc<Config>) -> Result<Self> {
        let mut keeper = Self {
            source,
            config,
            trust: Trust::default(),
            seen: Seen::default(),
            rotation: Rotation::default(),
            files: None,
            accepted_since: None,
        };
        if let Source::Folder(_) = keeper.source {
            keeper.load()?;
            keeper.rotation.advance(&[], Instant::now());
            keeper.publish()?;
            keeper.trust.0.write().established = true;
        }
        Ok(keeper)
    }

    pub fn trust(&self) -> Trust {
        self.trust.clone()
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    /// `leader` is the client that writes only under the mandate.
    pub fn start(mut self, startup: &mut Startup, leader: kube::Client, mandate: Mandate, gate_token: &str) {
        let writer = match self.source {
            Source::Folder(_) => None,
            Source::Secret { issuer, wiring } => Some(Writer::new(leader, &self.config, issuer, wiring, gate_token)),
        };
        let (sender, news) = mpsc::unbounded_channel();
        let watches =
            sources::watches(&startup.client, writer.as_ref().map(|_| self.config.namespace.as_str()), &sender);
        self.seen.unsynced = watches.len();
        watches.into_iter().for_each(|watch| startup.spawn(watch));
        startup.spawn(self.run(news, writer, mandate));
    }

    async fn run(mut self, mut news: UnboundedReceiver<News>, mut writer: Option<Writer>, mandate: Mandate) {
        let (mut batch, mut checked, mut owed) = (Vec::new(), Instant::now(), true);
        loop {
            let _ = timeout(TICK, news.recv_many(&mut batch, usize::MAX)).await;
            let mut changed = !batch.is_empty() || checked.elapsed() > RECHECK;
            batch.drain(..).for_each(|news| news(&mut self.seen));
            let offered = self.load().unwrap_or_else(|error| {
                tracing::warn!(error = format!("{error:#}"), "cannot use the new certificates");
                false
            });
            let bundles: Vec<_> = self.seen.callers.values().flat_map(|it| &it.bundles).map(Vec::as_slice).collect();
            if self.rotation.advance(&bundles, Instant::now()) || offered {
                changed = true;
                self.publish().unwrap_or_else(|error| tracing::warn!(%error, "cannot call the other replicas"));
            }
            if changed {
                (checked, owed) = (Instant::now(), true);
                self.check_callers();
            }
            if self.accepted_since.is_some_and(|since| since.elapsed() >= SETTLE / 2) {
                self.trust.0.write().established = true;
            }
            if let Some(writer) = writer.as_mut().filter(|_| owed && self.seen.unsynced == 0 && mandate.is_valid()) {
                owed = !writer.reconcile(&self.seen, &self.rotation, mandate.deposed()).await;
            }
        }
    }

    /// Returns whether there are new files. Files that cannot be used are reported once.
    fn load(&mut self) -> Result<bool> {
        let (files, place) = match &self.source {
            Source::Folder(certs) => (certs.files().map_err(Into::into), certs.path("").display().to_string()),
            Source::Secret { .. } if self.seen.unsynced > 0 => return Ok(false),
            Source::Secret { .. } => {
                let files = self.seen.secrets.get(SERVER_SECRET).map(|secret| secret.files.clone());
                (
                    files.context("it does not exist yet"),
                    format!("the Secret {}/{SERVER_SECRET}", self.config.namespace),
                )
            }
        };
        let read = Some(files.as_ref().cloned().unwrap_or_default());
        if std::mem::replace(&mut self.files, read) == self.files {
            return Ok(false);
        }
        let keys = files.and_then(Keys::parse).with_context(|| place.clone())?;
        if let Source::Secret { .. } = self.source {
            keys.check(&hosts(&self.config.namespace)).context(place)?;
        }
        self.rotation.offer(keys);
        Ok(true)
    }

    fn publish(&self) -> Result<()> {
        let Some(serving) = &self.rotation.serving else { return Ok(()) };
        let mut current = self.trust.0.write();
        if current.serving.replace(serving.clone()).is_none_or(|before| !Arc::ptr_eq(&before, serving)) {
            tracing::info!(expires = %serving.expires, "serving a new certificate");
        }
        current.authorities = self.rotation.authorities();
        current.peers = Some(tls::peer_client(serving, &current.authorities)?);
        Ok(())
    }

    fn check_callers(&mut self) {
        let Some(serving) = &self.rotation.serving else { return };
        let newest = self.rotation.newest().unwrap_or(serving);
        let (before, mut callers) = (self.trust.callers(), Vec::new());
        for (name, caller) in self.seen.callers.iter().filter(|(_, caller)| !caller.bundles.is_empty()) {
            let accepts = caller.bundles.iter().all(|it| serving.verify(it).is_ok() && newest.verify(it).is_ok());
            // In the cluster, the leader is about to put that right.
            if !accepts && matches!(self.source, Source::Folder(_)) && !before.contains(&(name.clone(), false)) {
                tracing::warn!(object = name, "its caBundle does not vouch for tls.crt; apply `berth manifests` again");
            }
            callers.push((name.clone(), accepts));
        }
        let complete =
            callers.iter().any(|(name, _)| *name == format!("ValidatingWebhookConfiguration {PLACEMENT_WEBHOOKS}"));
        let accepted = complete && callers.iter().all(|(_, accepts)| *accepts);
        self.accepted_since = accepted.then(|| self.accepted_since.unwrap_or_else(Instant::now));
        self.trust.0.write().callers = callers;
    }
}
