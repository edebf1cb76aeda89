//! Elects the one replica that decides, by a Lease. Follows client-go's `tools/leaderelection`.
//!
//! Only this process's own clock is ever compared.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::ObjectMeta;
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::informer::{WatchEvent, WatchScope, watch};
use super::{ApiClient, ApiError, parse};
use crate::api::config::{Config, LeaderElection};
use crate::api::lease::{ADDRESS, LAST_EXTENDER_CALL, OPEN_BINDINGS, PREVIOUS_LEADER, has_led_lease_name};
use crate::api::meta::annotation;

/// The longest wait between reads of a Lease whose watch shows no change.
const MAX_POLL_PERIOD: Duration = Duration::from_secs(1);

/// Whether this process may act as the leader right now, and which other does.
#[derive(Clone, Default)]
pub struct LeaseGuard(Arc<Mutex<LeaseState>>);

#[derive(Default)]
struct LeaseState {
    valid_until: Option<Instant>,
    /// Until when our last response from the API server counts as recent.
    in_contact_until: Option<Instant>,
    leader: Option<String>,
    deposed_leader: Option<String>,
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
    pub fn deposed_leader(&self) -> Option<String> {
        self.0.lock().deposed_leader.clone()
    }

    pub fn note_extender_call(&self) {
        self.0.lock().last_extender_call = Some(jiff::Timestamp::now());
    }

    pub fn give_up(&self) {
        self.0.lock().valid_until = None;
    }
}

pub struct LeaderElector {
    client: ApiClient,
    namespace: String,
    settings: LeaderElection,
    bind_deadline: Duration,
    identity: String,
    /// Where the other replicas reach this one.
    address: Option<String>,
    guard: LeaseGuard,
    /// The Lease as we last wrote it.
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
            client: ApiClient::new(client).with_timeout(config.leader_election.renew_deadline),
            namespace: config.namespace.to_string(),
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
        let scope = WatchScope::named(Some(&self.namespace), &self.settings.lease_name);
        let notify = changed.clone();
        let watching = watch(self.client.kube().clone(), scope, move |_: WatchEvent<Lease>| notify.notify_one());
        tokio::select! {
            unsettled_until = self.poll_until_acquired(&changed) => unsettled_until,
            () = watching => None,
        }
    }

    async fn poll_until_acquired(&mut self, changed: &Notify) -> Option<Instant> {
        let mut observed: Option<(Option<String>, Instant)> = None;
        let mut unsettled_until = None;
        loop {
            let acquirable = match self.observe().await {
                // Our own write, whose answer was lost.
                Ok(lease) if holder(&lease) == self.identity => Some(lease),
                Ok(lease) if holder(&lease).is_empty() => {
                    let open = annotation(&lease.metadata, OPEN_BINDINGS).is_some();
                    unsettled_until = open.then(|| Instant::now() + self.bind_deadline);
                    Some(lease)
                }
                Ok(lease) => {
                    if observed.is_none() {
                        tracing::info!(holder = holder(&lease), "waiting for the Lease");
                    }
                    observed.take_if(|(version, _)| *version != lease.metadata.resource_version);
                    let (_, seen) = observed.get_or_insert_with(|| (lease.resource_version(), Instant::now()));
                    unsettled_until = Some(*seen + self.settings.renew_deadline + self.bind_deadline);
                    (seen.elapsed() >= self.duration_of(&lease)).then_some(lease)
                }
                Err(error) => {
                    self.log_failure("read", error);
                    None
                }
            };
            if let Some(lease) = acquirable {
                match self.acquire_or_renew(lease).await {
                    Ok(()) => return unsettled_until,
                    // Another replica was quicker.
                    Err(ApiError::Conflict(_)) => {}
                    Err(error) => self.log_failure("take", error),
                }
            }
            let _ = timeout(self.settings.retry_period.min(MAX_POLL_PERIOD), changed.notified()).await;
        }
    }

    /// Renews until another process has the Lease. While renewals fail, the guard lapses by itself.
    pub async fn renew_until_lost(&mut self) -> LeadershipLost {
        let mut witnessed = false;
        loop {
            witnessed = witnessed || self.create_has_led_lease().await;
            sleep(self.settings.retry_period).await;
            let Some(lease) = self.held.clone() else { continue };
            let Err(error) = self.acquire_or_renew(lease).await else { continue };
            self.log_failure("renew", error);
            match self.read(&self.settings.lease_name).await {
                Ok(Some(lease)) if holder(&lease) == self.identity => self.held = Some(lease),
                // Someone deleted it. Other replicas wait out a deleted Lease, so we still lead.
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
            self.log_failure("release", error);
        }
    }

    async fn acquire_or_renew(&mut self, mut lease: Lease) -> Result<(), ApiError> {
        let valid_until = Some(Instant::now() + self.settings.renew_deadline);
        let now = MicroTime(jiff::Timestamp::now());
        let before = lease.spec.take().unwrap_or_default();
        let ours = before.holder_identity.as_ref() == Some(&self.identity);
        let annotations = lease.annotations_mut();
        let last = before.holder_identity.as_deref().filter(|_| !ours).and_then(pod_of).map(str::to_owned);
        let deposed =
            last.or(annotations.remove(PREVIOUS_LEADER)).filter(|pod| Some(pod.as_str()) != pod_of(&self.identity));
        annotations.retain(|key, _| key != OPEN_BINDINGS && key != ADDRESS);
        annotations.extend(deposed.clone().map(|pod| (PREVIOUS_LEADER.into(), pod)));
        annotations.extend(self.address.clone().map(|address| (ADDRESS.into(), address)));
        let last_call = self.guard.0.lock().last_extender_call;
        annotations.extend(last_call.map(|time| (LAST_EXTENDER_CALL.into(), format!("{time:.0}"))));
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.settings.lease_duration.as_secs_f64().ceil() as i32),
            acquire_time: if ours { before.acquire_time } else { Some(now.clone()) },
            renew_time: Some(now),
            lease_transitions: Some(before.lease_transitions.unwrap_or(0).saturating_add((!ours).into())),
            ..LeaseSpec::default()
        });
        self.held = Some(self.write(&lease).await?);
        let mut state = self.guard.0.lock();
        state.valid_until = valid_until;
        state.in_contact_until = valid_until;
        state.leader = None;
        state.deposed_leader = deposed;
        Ok(())
    }

    /// A missing Lease is free only where berth has never led, and else counts as held.
    async fn observe(&self) -> Result<Lease, ApiError> {
        let name = &self.settings.lease_name;
        let lease = match self.read(name).await? {
            Some(lease) => lease,
            None => {
                let holder_identity =
                    self.read(&has_led_lease_name(name)).await?.map(|_| "unknown, as it was deleted".into());
                Lease { spec: Some(LeaseSpec { holder_identity, ..LeaseSpec::default() }), ..new_lease(name) }
            }
        };
        // The address is our own if we are the restart of a process that crashed.
        let address = annotation(&lease.metadata, ADDRESS).filter(|address| Some(*address) != self.address.as_deref());
        let mut state = self.guard.0.lock();
        state.leader = address.map(Into::into);
        state.in_contact_until = Some(Instant::now() + self.settings.renew_deadline);
        Ok(lease)
    }

    async fn create_has_led_lease(&self) -> bool {
        let written = self.write(&new_lease(&has_led_lease_name(&self.settings.lease_name))).await;
        matches!(written, Ok(_) | Err(ApiError::Conflict(_)))
    }

    async fn read(&self, name: &str) -> Result<Option<Lease>, ApiError> {
        self.client.of::<Lease>(&self.namespace).get(name).await
    }

    /// The resourceVersion in the Lease makes this fail if anyone else has written since.
    async fn write(&self, lease: &Lease) -> Result<Lease, ApiError> {
        parse(&self.client.of::<Lease>(&self.namespace).create_or_replace(json!(lease)).await?)
    }

    fn duration_of(&self, lease: &Lease) -> Duration {
        let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
        seconds.map_or(self.settings.lease_duration, Duration::from_secs)
    }

    fn log_failure(&self, verb: &str, error: ApiError) {
        let (namespace, lease) = (&self.namespace, self.settings.lease_name.as_str());
        let error = format!("{:#}", anyhow::Error::from(error));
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
