//! Elects the one replica that decides, by a Lease. Follows client-go's `tools/leaderelection`.
//!
//! Only this process's own clock is ever compared.

mod standbys;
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

pub use self::standbys::{LONG_POLL, Standbys};
use super::informer::{StaleWatch, SyncState, WatchEvent, WatchScope, watch};
use super::{ApiClient, ApiError, parse};
use crate::api::config::{Config, LeaderElection};
use crate::api::lease::{
    ADDRESS, LAST_EXTENDER_CALL, OPEN_BINDINGS, PREVIOUS_LEADER, ResourceVersions, SUCCESSION, Succession,
    has_led_lease_name,
};
use crate::api::meta::annotation;

/// The longest wait between reads of a Lease whose watch shows no change.
const MAX_POLL_PERIOD: Duration = Duration::from_secs(1);
/// How long a leader stays stale beside a fresh standby before it steps down. A new list of a large kind takes less.
const STEP_DOWN_AFTER: Duration = Duration::from_secs(45);

/// Whether this process may act as the leader right now, and which other does.
#[derive(Clone, Default)]
pub struct LeaseGuard(Arc<Mutex<LeaseState>>);

#[derive(Default)]
struct LeaseState {
    identity: String,
    standbys: Standbys,
    valid_until: Option<Instant>,
    /// Until when our last response from the API server counts as recent.
    in_contact_until: Option<Instant>,
    leader: Option<String>,
    deposed_leader: Option<String>,
    last_extender_call: Option<jiff::Timestamp>,
}

impl LeaseGuard {
    /// This process's name on the Lease. A restart gets a new one.
    pub fn identity(&self) -> String {
        self.0.lock().identity.clone()
    }

    pub fn standbys(&self) -> Standbys {
        self.0.lock().standbys.clone()
    }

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

    /// See [`PREVIOUS_LEADER`].
    pub fn deposed_leader(&self) -> Option<String> {
        self.0.lock().deposed_leader.clone()
    }

    pub fn note_extender_call(&self) {
        self.0.lock().last_extender_call = Some(jiff::Timestamp::now());
    }

    pub fn give_up(&self) {
        self.0.lock().valid_until = None;
    }

    /// Resolves when a stale leader had better hand over: never for a lone replica, nor while the API server is down
    /// for all.
    pub async fn should_step_down(&self, informers: &SyncState) -> StaleWatch {
        let mut since = Instant::now();
        loop {
            sleep(MAX_POLL_PERIOD).await;
            match informers.stalest().filter(|_| self.is_valid() && self.standbys().is_any_polling()) {
                Some(watch) if since.elapsed() >= STEP_DOWN_AFTER => return watch,
                Some(_) => {}
                None => since = Instant::now(),
            }
        }
    }
}

/// What the Lease said of the last leader when we took it.
#[derive(Debug, Default, PartialEq)]
pub struct Takeover {
    /// Until when Bindings that it allowed may still land.
    pub unsettled_until: Option<Instant>,
    /// Its identity, if it named us as knowing all its reservations.
    pub named_by: Option<String>,
    pub versions: ResourceVersions,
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
        let identity = format!("{host}_{}_{:x}", std::process::id(), jiff::Timestamp::now().as_nanosecond());
        let guard = LeaseGuard::default();
        guard.0.lock().identity = identity.clone();
        Self {
            // One request that hangs must leave time for another.
            client: ApiClient::new(client).with_timeout(config.leader_election.renew_deadline / 2),
            namespace: config.namespace.to_string(),
            settings: config.leader_election.clone(),
            bind_deadline: config.berth.bind_deadline,
            identity,
            address,
            guard,
            held: None,
        }
    }

    pub fn guard(&self) -> LeaseGuard {
        self.guard.clone()
    }

    /// Waits for the Lease.
    pub async fn acquire(&mut self) -> Takeover {
        let changed = Arc::new(Notify::new());
        let scope = WatchScope::named(Some(&self.namespace), &self.settings.lease_name);
        let notify = changed.clone();
        let watching = watch(self.client.kube().clone(), scope, move |_: WatchEvent<Lease>| notify.notify_one());
        tokio::select! {
            takeover = self.poll_until_acquired(&changed) => takeover,
            () = watching => unreachable!("a watch never ends"),
        }
    }

    async fn poll_until_acquired(&mut self, changed: &Notify) -> Takeover {
        let mut observed: Option<(Option<String>, Instant)> = None;
        let mut takeover = Takeover::default();
        loop {
            let mut pause = self.settings.retry_period.min(MAX_POLL_PERIOD);
            let acquirable = match self.observe().await {
                // Our own write, whose answer was lost.
                Ok(lease) if holder(&lease) == self.identity => Some(lease),
                Ok(lease) => {
                    if observed.is_none() && !holder(&lease).is_empty() {
                        tracing::info!(holder = holder(&lease), "waiting for the Lease");
                    }
                    observed.take_if(|(version, _)| *version != lease.metadata.resource_version);
                    let (_, seen) = *observed.get_or_insert_with(|| (lease.resource_version(), Instant::now()));
                    takeover = self.takeover_of(&lease, seen);
                    let left = self.wait_for(&lease).saturating_sub(seen.elapsed());
                    if !left.is_zero() {
                        pause = pause.min(left);
                    }
                    left.is_zero().then_some(lease)
                }
                Err(error) => {
                    self.log_failure("read", error);
                    None
                }
            };
            if let Some(lease) = acquirable {
                match self.acquire_or_renew(lease).await {
                    Ok(()) => return takeover,
                    // Another replica was quicker.
                    Err(ApiError::Conflict(_)) => {}
                    Err(error) => self.log_failure("take", error),
                }
            }
            let _ = timeout(pause, changed.notified()).await;
        }
    }

    /// How long a version of the Lease must stand before we take it. The standbys that it names go first.
    fn wait_for(&self, lease: &Lease) -> Duration {
        let held = if holder(lease).is_empty() { Duration::ZERO } else { self.duration_of(lease) };
        let standbys = succession(lease).standbys;
        if standbys.is_empty() || standbys.contains(&self.identity) { held } else { held + self.settings.retry_period }
    }

    /// `seen` is when we first saw this version of the Lease.
    fn takeover_of(&self, lease: &Lease, seen: Instant) -> Takeover {
        let Succession { leader, standbys, resource_versions, .. } = succession(lease);
        let named_by = standbys.contains(&self.identity).then_some(leader);
        let (unsettled_until, versions) = if !holder(lease).is_empty() {
            (Some(seen + self.settings.renew_deadline + self.bind_deadline), ResourceVersions::default())
        } else if lease.resource_version().is_none() {
            // Nobody has led here, so there is nothing to catch up with.
            (None, ResourceVersions { pods: Some(0), workloads: Some(0) })
        } else {
            (annotation(&lease.metadata, OPEN_BINDINGS).map(|_| seen + self.bind_deadline), resource_versions)
        };
        Takeover { unsettled_until, named_by, versions }
    }

    /// Renews until another process has the Lease. While renewals fail, the guard lapses by itself.
    pub async fn renew_until_lost(&mut self) -> LeadershipLost {
        let mut witnessed = false;
        loop {
            witnessed = witnessed || self.create_has_led_lease().await;
            _ = timeout(self.settings.retry_period, self.guard.standbys().lease_outdated.notified()).await;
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
    pub async fn release(self, settled: bool, versions: ResourceVersions) {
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
            self.set_succession(&mut lease, versions);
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
        let standbys = self.guard.standbys();
        let lagging = standbys.lagging();
        self.set_succession(&mut lease, ResourceVersions::default());
        self.held = Some(self.write(&lease).await?);
        standbys.written(&lagging);
        let mut state = self.guard.0.lock();
        state.valid_until = valid_until;
        state.in_contact_until = valid_until;
        state.leader = None;
        state.deposed_leader = deposed;
        Ok(())
    }

    fn set_succession(&self, lease: &mut Lease, resource_versions: ResourceVersions) {
        let standbys = self.guard.standbys().in_sync();
        lease.annotations_mut().remove(SUCCESSION);
        if !standbys.is_empty() || resource_versions != ResourceVersions::default() {
            let (leader, lease_transitions) = (self.identity.clone(), transitions(lease));
            let succession = Succession { leader, lease_transitions, standbys, resource_versions };
            lease.annotations_mut().insert(SUCCESSION.into(), json!(succession).to_string());
        }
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

fn transitions(lease: &Lease) -> i32 {
    lease.spec.as_ref().and_then(|spec| spec.lease_transitions).unwrap_or(0)
}

/// Empty unless the Lease's last holder wrote it.
fn succession(lease: &Lease) -> Succession {
    let written =
        annotation(&lease.metadata, SUCCESSION).and_then(|json| serde_json::from_str::<Succession>(json).ok());
    let is_current = |succession: &Succession| {
        succession.lease_transitions == transitions(lease) && ["", &succession.leader].contains(&holder(lease))
    };
    written.filter(is_current).unwrap_or_default()
}

fn pod_of(identity: &str) -> Option<&str> {
    identity.split_once('_').map(|(pod, _)| pod)
}
