//! The Lease that makes one process the keeper of the ledger. Only this process's own clock is ever compared.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::api::config::{Config, LeaderElection};
use crate::api::meta::annotation;

/// On a released Lease: the last leader left Bindings that it had allowed but not yet seen committed.
const OPEN_BINDINGS: &str = "berth.dev/open-bindings";

/// Tells whether this process may decide right now.
#[derive(Clone, Default)]
pub struct Mandate(Arc<Mutex<Option<Instant>>>);

impl Mandate {
    pub fn is_valid(&self) -> bool {
        self.0.lock().is_some_and(|until| Instant::now() < until)
    }

    pub fn give_up(&self) {
        *self.0.lock() = None;
    }
}

pub struct Leadership {
    api: Api<Lease>,
    settings: LeaderElection,
    bind_deadline: Duration,
    identity: String,
    mandate: Mandate,
    /// As last written by us.
    held: Option<Lease>,
}

#[derive(Debug, thiserror::Error)]
#[error("the Lease {lease} now belongs to {holder:?}; stopping, so that only one berth decides")]
pub struct Deposed {
    lease: String,
    holder: String,
}

impl Leadership {
    pub fn new(client: Client, config: &Config) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "berth".into());
        Self {
            api: Api::namespaced(client, &config.namespace),
            settings: config.leader_election.clone(),
            bind_deadline: config.berth.bind_deadline,
            identity: format!("{host}_{}_{:x}", std::process::id(), jiff::Timestamp::now().as_nanosecond()),
            mandate: Mandate::default(),
            held: None,
        }
    }

    pub fn mandate(&self) -> Mandate {
        self.mandate.clone()
    }

    /// Waits for the Lease. Returns the time until which Bindings that the last leader allowed may still land.
    pub async fn acquire(&mut self) -> Option<Instant> {
        let mut last_change: Option<(Option<String>, Instant)> = None;
        let mut unsettled_until = None;
        loop {
            let claim = match self.read().await {
                Ok(None) => Some(self.new_lease()),
                // Our own write, whose answer was lost.
                Ok(Some(lease)) if holder(&lease) == self.identity => Some(lease),
                Ok(Some(lease)) if holder(&lease).is_empty() => {
                    let open = annotation(&lease.metadata, OPEN_BINDINGS).is_some();
                    unsettled_until = open.then(|| Instant::now() + self.bind_deadline);
                    Some(lease)
                }
                Ok(Some(lease)) => {
                    if last_change.is_none() {
                        tracing::info!(holder = holder(&lease), "waiting for the Lease");
                    }
                    last_change.take_if(|(version, _)| *version != lease.metadata.resource_version);
                    let (_, seen) = last_change.get_or_insert_with(|| (lease.resource_version(), Instant::now()));
                    unsettled_until = Some(*seen + self.settings.renew_deadline + self.bind_deadline);
                    (seen.elapsed() >= self.duration_of(&lease)).then_some(lease)
                }
                Err(error) => {
                    self.complain("read", &error);
                    None
                }
            };
            if let Some(lease) = claim {
                match self.claim(lease).await {
                    Ok(()) => return unsettled_until,
                    Err(error) => self.complain("take", &error),
                }
            }
            sleep(self.settings.retry_period.min(Duration::from_millis(500))).await;
        }
    }

    /// Renews until another process has the Lease. While renewals fail, the mandate lapses by itself.
    pub async fn keep(&mut self) -> Deposed {
        loop {
            sleep(self.settings.retry_period).await;
            let Some(lease) = self.held.clone() else { continue };
            let Err(error) = self.claim(lease).await else { continue };
            self.complain("renew", &error);
            match self.read().await {
                Ok(Some(lease)) if holder(&lease) == self.identity => self.held = Some(lease),
                Ok(other) => {
                    self.mandate.give_up();
                    let holder = other.as_ref().map_or("nobody", holder).to_owned();
                    return Deposed { lease: self.settings.lease_name.to_string(), holder };
                }
                Err(_) => {}
            }
        }
    }

    /// Lets the next leader start at once. `settled` says that no allowed Binding is still open.
    pub async fn release(self, settled: bool) {
        self.mandate.give_up();
        let result = async {
            // Read again: a renewal may have been cut off between its write and its answer.
            let Some(mut lease) = self.read().await?.filter(|lease| holder(lease) == self.identity) else {
                return Ok(());
            };
            lease.spec.get_or_insert_default().holder_identity = None;
            if !settled {
                lease.annotations_mut().insert(OPEN_BINDINGS.into(), "true".into());
            }
            self.write(&lease).await.map(drop)
        };
        if let Err(error) = result.await {
            self.complain("release", &error);
        }
    }

    async fn claim(&mut self, mut lease: Lease) -> anyhow::Result<()> {
        let (sent, now) = (Instant::now(), MicroTime(jiff::Timestamp::now()));
        let before = lease.spec.take().unwrap_or_default();
        let ours = before.holder_identity.as_ref() == Some(&self.identity);
        lease.annotations_mut().remove(OPEN_BINDINGS);
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.settings.lease_duration.as_secs_f64().ceil() as i32),
            acquire_time: if ours { before.acquire_time } else { Some(now.clone()) },
            renew_time: Some(now),
            lease_transitions: Some(before.lease_transitions.unwrap_or(0).saturating_add((!ours).into())),
            ..LeaseSpec::default()
        });
        self.held = Some(self.write(&lease).await?);
        *self.mandate.0.lock() = Some(sent + self.settings.renew_deadline);
        Ok(())
    }

    async fn read(&self) -> anyhow::Result<Option<Lease>> {
        Ok(timeout(self.settings.renew_deadline, self.api.get_opt(&self.settings.lease_name)).await??)
    }

    /// The resourceVersion in the Lease makes this fail if anyone else has written since.
    async fn write(&self, lease: &Lease) -> anyhow::Result<Lease> {
        let options = PostParams::default();
        let request = async {
            match lease.metadata.resource_version {
                Some(_) => self.api.replace(&self.settings.lease_name, &options, lease).await,
                None => self.api.create(&options, lease).await,
            }
        };
        Ok(timeout(self.settings.renew_deadline, request).await??)
    }

    fn new_lease(&self) -> Lease {
        let metadata = ObjectMeta { name: Some(self.settings.lease_name.to_string()), ..ObjectMeta::default() };
        Lease { metadata, spec: None }
    }

    fn duration_of(&self, lease: &Lease) -> Duration {
        let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
        seconds.map_or(self.settings.lease_duration, Duration::from_secs)
    }

    fn complain(&self, verb: &str, error: &anyhow::Error) {
        let (namespace, lease) = (self.api.namespace(), self.settings.lease_name.as_str());
        let error = format!("{error:#}");
        tracing::warn!(namespace, lease, error, "cannot {verb} the Lease; is the output of `berth manifests` applied?");
    }
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}
