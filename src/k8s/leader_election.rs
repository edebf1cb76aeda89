//! The Lease that makes one process the keeper of the ledger. Only this process's own clock is ever compared.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::informer::{WatchEvent, WatchScope, watch};
use crate::api::config::{Config, LeaderElection};
use crate::api::lease::{ADDRESS, DEPOSED, LAST_EXTENDER_CALL, OPEN_BINDINGS, witness_name};
use crate::api::meta::annotation;

/// Between looks at a Lease that the watch shows no change of.
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// Tells whether this process may decide right now, and who else does.
#[derive(Clone, Default)]
pub struct LeaseGuard(Arc<Mutex<LeaseState>>);

#[derive(Default)]
struct LeaseState {
    valid_until: Option<Instant>,
    /// Until when our last word with the API server counts as recent.
    in_contact_until: Option<Instant>,
    leader: Option<String>,
    previous_leader: Option<String>,
    last_extender_call: Option<jiff::Timestamp>,
}

impl LeaseGuard {
    pub fn is_valid(&self) -> bool {
        self.0.lock().valid_until.is_some_and(|until| Instant::now() < until)
    }

    pub fn is_in_contact(&self) -> bool {
        self.0.lock().in_contact_until.is_some_and(|until| Instant::now() < until)
    }

    /// The address of the other process that holds the Lease.
    pub fn leader(&self) -> Option<String> {
        self.0.lock().leader.clone()
    }

    /// See [`DEPOSED`].
    pub fn previous_leader(&self) -> Option<String> {
        self.0.lock().previous_leader.clone()
    }

    pub fn note_extender_call(&self) {
        self.0.lock().last_extender_call = Some(jiff::Timestamp::now());
    }

    pub fn give_up(&self) {
        self.0.lock().valid_until = None;
    }
}

pub struct LeaderElector {
    api: Api<Lease>,
    settings: LeaderElection,
    bind_deadline: Duration,
    identity: String,
    /// Where the other replicas reach this one.
    address: Option<String>,
    guard: LeaseGuard,
    /// As last written by us.
    held: Option<Lease>,
}

#[derive(Debug, thiserror::Error)]
#[error("the Lease {lease} now belongs to {holder:?}; stopping, so that only one berth decides")]
pub struct LeadershipLost {
    lease: String,
    holder: String,
}

impl LeaderElector {
    pub fn new(client: Client, config: &Config, address: Option<String>) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "berth".into());
        Self {
            api: Api::namespaced(client, &config.namespace),
            settings: config.leader_election.clone(),
            bind_deadline: config.berth.bind_deadline,
            identity: format!("{host}_{}_{:x}", std::process::id(), jiff::Timestamp::now().as_nanosecond()),
            address,
            guard: LeaseGuard::default(),
            held: None,
        }
    }

    pub fn guard(&self) -> LeaseGuard {
        self.guard.clone()
    }

    /// Waits for the Lease. Returns the time until which Bindings that the last leader allowed may still land.
    pub async fn acquire(&mut self) -> Option<Instant> {
        let changed = Arc::new(Notify::new());
        let (namespace, fields) =
            (self.api.namespace().map(Into::into), format!("metadata.name={}", self.settings.lease_name));
        let scope = WatchScope { namespace, labels: None, fields: Some(fields) };
        let notify = changed.clone();
        let watching = watch(self.api.clone().into_client(), scope, move |_: WatchEvent<Lease>| notify.notify_one());
        tokio::select! {
            unsettled_until = self.contend(&changed) => unsettled_until,
            () = watching => None,
        }
    }

    async fn contend(&mut self, changed: &Notify) -> Option<Instant> {
        let mut last_change: Option<(Option<String>, Instant)> = None;
        let mut unsettled_until = None;
        loop {
            let claim = match self.read_or_invent().await {
                // Our own write, whose answer was lost.
                Ok(lease) if holder(&lease) == self.identity => Some(lease),
                Ok(lease) if holder(&lease).is_empty() => {
                    let open = annotation(&lease.metadata, OPEN_BINDINGS).is_some();
                    unsettled_until = open.then(|| Instant::now() + self.bind_deadline);
                    Some(lease)
                }
                Ok(lease) => {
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
                    // Another replica was quicker.
                    Err(error) if is_conflict(&error) => {}
                    Err(error) => self.complain("take", &error),
                }
            }
            let _ = timeout(self.settings.retry_period.min(MAX_PAUSE), changed.notified()).await;
        }
    }

    /// Renews until another process has the Lease. While renewals fail, the mandate lapses by itself.
    pub async fn renew_until_lost(&mut self) -> LeadershipLost {
        let mut witnessed = false;
        loop {
            witnessed = witnessed || self.leave_witness().await;
            sleep(self.settings.retry_period).await;
            let Some(lease) = self.held.clone() else { continue };
            let Err(error) = self.claim(lease).await else { continue };
            self.complain("renew", &error);
            match self.read(&self.settings.lease_name).await {
                Ok(Some(lease)) if holder(&lease) == self.identity => self.held = Some(lease),
                // Someone deleted it. The others wait that out, so nobody can have led since.
                Ok(None) if self.guard.is_valid() => self.held = Some(new_lease(&self.settings.lease_name)),
                Ok(other) => {
                    self.guard.give_up();
                    let holder = other.as_ref().map_or("nobody", holder).to_owned();
                    return LeadershipLost { lease: self.settings.lease_name.to_string(), holder };
                }
                Err(_) => {}
            }
        }
    }

    /// Lets the next leader start at once. `settled` says that no allowed Binding is still open.
    pub async fn release(self, settled: bool) {
        self.guard.give_up();
        let result = async {
            // Read again: a renewal may have been cut off between its write and its answer.
            let stored = self.read(&self.settings.lease_name).await?;
            let Some(mut lease) = stored.filter(|lease| holder(lease) == self.identity) else { return Ok(()) };
            lease.spec.get_or_insert_default().holder_identity = None;
            lease.annotations_mut().remove(ADDRESS);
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
        let (annotations, asked) = (lease.annotations_mut(), self.guard.0.lock().last_extender_call);
        let last = before.holder_identity.as_deref().filter(|_| !ours).and_then(pod_of).map(str::to_owned);
        let deposed = last.or(annotations.remove(DEPOSED)).filter(|pod| Some(pod.as_str()) != pod_of(&self.identity));
        annotations.retain(|key, _| key != OPEN_BINDINGS && key != ADDRESS);
        annotations.extend(deposed.clone().map(|pod| (DEPOSED.into(), pod)));
        annotations.extend(self.address.clone().map(|address| (ADDRESS.into(), address)));
        annotations.extend(asked.map(|time| (LAST_EXTENDER_CALL.into(), format!("{time:.0}"))));
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.settings.lease_duration.as_secs_f64().ceil() as i32),
            acquire_time: if ours { before.acquire_time } else { Some(now.clone()) },
            renew_time: Some(now),
            lease_transitions: Some(before.lease_transitions.unwrap_or(0).saturating_add((!ours).into())),
            ..LeaseSpec::default()
        });
        self.held = Some(self.write(&lease).await?);
        let (mut standing, until) = (self.guard.0.lock(), Some(sent + self.settings.renew_deadline));
        (standing.valid_until, standing.in_contact_until, standing.leader) = (until, until, None);
        standing.previous_leader = deposed;
        Ok(())
    }

    /// A missing Lease is free only in a cluster where berth has never led. Elsewhere it counts as held.
    async fn read_or_invent(&self) -> anyhow::Result<Lease> {
        let name = &self.settings.lease_name;
        let lease = match self.read(name).await? {
            Some(lease) => lease,
            None => {
                let holder_identity =
                    self.read(&witness_name(name)).await?.map(|_| "unknown, as it was deleted".into());
                Lease { spec: Some(LeaseSpec { holder_identity, ..LeaseSpec::default() }), ..new_lease(name) }
            }
        };
        // The address is our own if we are the restart of a process that crashed.
        let address = annotation(&lease.metadata, ADDRESS).filter(|address| Some(*address) != self.address.as_deref());
        let mut standing = self.guard.0.lock();
        standing.leader = address.map(Into::into);
        standing.in_contact_until = Some(Instant::now() + self.settings.renew_deadline);
        Ok(lease)
    }

    async fn leave_witness(&self) -> bool {
        let written = self.write(&new_lease(&witness_name(&self.settings.lease_name))).await;
        written.err().is_none_or(|error| is_conflict(&error))
    }

    async fn read(&self, name: &str) -> anyhow::Result<Option<Lease>> {
        Ok(timeout(self.settings.renew_deadline, self.api.get_opt(name)).await??)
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

fn new_lease(name: &str) -> Lease {
    Lease { metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() }, spec: None }
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

fn pod_of(identity: &str) -> Option<&str> {
    identity.split_once('_').map(|(pod, _)| pod)
}

fn is_conflict(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
}
