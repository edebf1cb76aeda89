//! The task that keeps the certificates current, on every replica.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::timeout;

use super::rotation::{Rotation, SETTLE_TIME};
use super::sources::{self, CertSource, ObservedObjects, ObservedUpdate};
use super::webhook_sync::WebhookSync;
use super::writer::InstallWriter;
use super::{CertStore, tls};
use crate::api::config::Config;
use crate::api::install_names::{PLACEMENT_WEBHOOKS, SERVER_SECRET, hosts};
use crate::controller::Manager;
use crate::k8s::leader_election::LeaseGuard;
use crate::pki::cert_dir::CertFiles;
use crate::pki::keys::Keys;

const TICK: Duration = Duration::from_millis(250);
/// Certificates also expire, which no watch reports.
const RECHECK: Duration = Duration::from_secs(60);

pub struct CertRotator {
    source: CertSource,
    config: Arc<Config>,
    certs: CertStore,
    observed: ObservedObjects,
    rotation: Rotation,
    /// The files as last read, usable or not.
    files: Option<CertFiles>,
    /// Since when every caller has accepted the certificate that we serve.
    accepted_since: Option<Instant>,
}

/// What writes the webhooks while this replica leads.
enum Writer {
    InCluster(Box<InstallWriter>),
    Outside(Box<WebhookSync>),
}

impl CertRotator {
    /// Fails if a directory cannot be used. A Secret may come later.
    pub fn new(source: CertSource, config: Arc<Config>) -> Result<Self> {
        let mut rotator = Self {
            source,
            config,
            certs: CertStore::default(),
            observed: ObservedObjects::default(),
            rotation: Rotation::default(),
            files: None,
            accepted_since: None,
        };
        if let CertSource::Directory(_) = rotator.source {
            rotator.load()?;
            rotator.rotation.advance(&[], Instant::now());
            rotator.publish()?;
            rotator.certs.0.write().established = true;
        }
        Ok(rotator)
    }

    pub fn certs(&self) -> CertStore {
        self.certs.clone()
    }

    pub fn source(&self) -> &CertSource {
        &self.source
    }

    /// `leader` is the fenced client, which writes only while the Lease is held.
    pub fn start(mut self, manager: &mut Manager, leader: kube::Client, lease: LeaseGuard, gate_token: &str) {
        let writer = match self.source {
            CertSource::Secret { issuer, wiring } => {
                Writer::InCluster(Box::new(InstallWriter::new(leader, &self.config, issuer, wiring, gate_token)))
            }
            CertSource::Directory(_) => {
                Writer::Outside(Box::new(WebhookSync::new(leader, self.config.clone(), gate_token)))
            }
        };
        let (sender, updates) = mpsc::unbounded_channel();
        let namespace = matches!(writer, Writer::InCluster(_)).then_some(self.config.namespace.as_str());
        let informers = sources::watches(&manager.client, namespace, &sender);
        self.observed.unsynced = informers.len();
        for informer in informers {
            manager.spawn(informer);
        }
        manager.spawn(self.run(updates, writer, lease));
    }

    async fn run(mut self, mut updates: UnboundedReceiver<ObservedUpdate>, mut writer: Writer, lease: LeaseGuard) {
        let mut batch = Vec::new();
        let mut checked = Instant::now();
        let mut dirty = true;
        loop {
            let _ = timeout(TICK, updates.recv_many(&mut batch, usize::MAX)).await;
            let mut changed = !batch.is_empty() || checked.elapsed() > RECHECK;
            for update in batch.drain(..) {
                update(&mut self.observed);
            }
            let offered = self.load().unwrap_or_else(|error| {
                tracing::warn!(error = format!("{error:#}"), "cannot use the new certificates");
                false
            });
            let bundles = self.observed.callers.values().flat_map(|caller| &caller.bundles);
            let bundles: Vec<_> = bundles.map(Vec::as_slice).collect();
            if self.rotation.advance(&bundles, Instant::now()) || offered {
                changed = true;
                self.publish().unwrap_or_else(|error| tracing::warn!(%error, "cannot call the other replicas"));
            }
            if changed {
                checked = Instant::now();
                dirty = true;
                self.check_callers();
            }
            if self.accepted_since.is_some_and(|since| since.elapsed() >= SETTLE_TIME / 2) {
                self.certs.0.write().established = true;
            }
            let may_write = self.observed.unsynced == 0 && lease.is_valid();
            if dirty && may_write {
                dirty = !match &mut writer {
                    Writer::InCluster(writer) => {
                        writer.reconcile(&self.observed, &self.rotation, lease.deposed_leader()).await
                    }
                    Writer::Outside(sync) => {
                        let is_done = sync.reconcile(&self.observed).await;
                        self.certs.0.write().outdated = sync.outdated_names(&self.observed);
                        is_done
                    }
                };
            }
        }
    }

    /// Returns whether there are new files. Files that cannot be used are reported once.
    fn load(&mut self) -> Result<bool> {
        let (files, origin) = match &self.source {
            CertSource::Directory(certs) => (certs.files().map_err(Into::into), certs.path("").display().to_string()),
            CertSource::Secret { .. } if self.observed.unsynced > 0 => return Ok(false),
            CertSource::Secret { .. } => {
                let files = self.observed.secrets.get(SERVER_SECRET).map(|secret| secret.files.clone());
                let origin = format!("the Secret {}/{SERVER_SECRET}", self.config.namespace);
                (files.context("it does not exist yet"), origin)
            }
        };
        let read = Some(files.as_ref().cloned().unwrap_or_default());
        if std::mem::replace(&mut self.files, read) == self.files {
            return Ok(false);
        }
        let keys = files.and_then(Keys::parse).with_context(|| origin.clone())?;
        if let CertSource::Secret { .. } = self.source {
            keys.check(&hosts(&self.config.namespace)).context(origin)?;
        }
        self.rotation.offer(keys);
        Ok(true)
    }

    fn publish(&self) -> Result<()> {
        let Some(serving) = &self.rotation.serving else { return Ok(()) };
        let mut current = self.certs.0.write();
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
        let (before, mut callers) = (self.certs.callers(), Vec::new());
        for (name, caller) in self.observed.callers.iter().filter(|(_, caller)| !caller.bundles.is_empty()) {
            let accepts = caller.bundles.iter().all(|cas| serving.verify(cas).is_ok() && newest.verify(cas).is_ok());
            // In the cluster, the leader is about to put that right.
            if !accepts && matches!(self.source, CertSource::Directory(_)) && !before.contains(&(name.clone(), false)) {
                tracing::warn!(object = name, "its caBundle does not vouch for tls.crt; apply `berth manifests` again");
            }
            callers.push((name.clone(), accepts));
        }
        let complete =
            callers.iter().any(|(name, _)| *name == format!("ValidatingWebhookConfiguration {PLACEMENT_WEBHOOKS}"));
        let accepted = complete && callers.iter().all(|(_, accepts)| *accepts);
        self.accepted_since = accepted.then(|| self.accepted_since.unwrap_or_else(Instant::now));
        self.certs.0.write().callers = callers;
    }
}
