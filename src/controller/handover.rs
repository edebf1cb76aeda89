//! Turns a standby into the leader. Its caches may trail the last leader's, so it first proves that they have caught up.
//!
//! The proof is a resourceVersion. A watch delivers a kind's changes in order, so an informer that has reached the
//! version of the last leader's newest object has seen all that came before.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use kube::api::ListParams;
use kube::core::Request;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::placement::{self, PlacementController};
use super::{CurrentRole, Manager, Readiness, Role};
use crate::api::kueue::Workload;
use crate::api::lease::ResourceVersions;
use crate::api::pod::PodView;
use crate::k8s::informer::{SyncState, WatchEvent, Watchable};
use crate::k8s::leader_election::{LeaseGuard, Takeover};
use crate::k8s::{ApiClient, ApiError, parse};
use crate::placement::OpenReservations;

/// How long a healthy watch may take to deliver a change that another replica has seen.
const WATCH_LAG: Duration = Duration::from_secs(1);
/// A clean stop waits no longer to see the Bindings that it has allowed, if a standby knows of them anyway.
const SETTLE_TIMEOUT_WITH_STANDBY: Duration = Duration::from_millis(100);
const CATCH_UP_POLL: Duration = Duration::from_millis(5);
const LIST_RETRY: Duration = Duration::from_secs(1);
const PAGE_SIZE: u32 = 2000;

/// What a standby asks the leader.
#[derive(Serialize, Deserialize)]
pub struct StandbyPoll {
    standby: String,
    /// The leader and the sequence number of the last snapshot that the standby has stored.
    acknowledged: Option<(String, u64)>,
}

/// The leader's answer.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeaderSnapshot {
    leader: String,
    sequence: u64,
    /// Covers the reservations that have ended because their pods were seen bound.
    pods_version: u64,
    open: OpenReservations,
}

#[derive(Clone)]
pub struct Handover {
    pub placement: PlacementController,
    pub readiness: Readiness,
    lease: LeaseGuard,
    api: ApiClient,
    informers: SyncState,
    role: CurrentRole,
    newest_pod: Arc<AtomicU64>,
    /// `None` beside another queueing controller.
    newest_workload: Option<Arc<AtomicU64>>,
    /// With when it came.
    snapshot: Arc<Mutex<Option<(LeaderSnapshot, Instant)>>>,
}

/// Also starts placement, whose handler must see each pod after ours has noted its version.
pub fn start(manager: &mut Manager, lease: LeaseGuard) -> Handover {
    let newest_pod = newest_version::<PodView>(manager);
    let newest_workload = manager.config.berth.queueing.then(|| newest_version::<Workload>(manager));
    let (informers, role) = (manager.informers.sync_state(), manager.role.clone());
    let readiness = Readiness { lease: lease.clone(), informers: informers.clone(), role: role.clone() };
    let placement = placement::start(manager, readiness.clone());
    let (api, snapshot) = (manager.api.clone(), Arc::default());
    Handover { placement, readiness, lease, api, informers, role, newest_pod, newest_workload, snapshot }
}

/// The highest version of any object. Unlike that of a list or a bookmark, every other informer is sure to reach it.
fn newest_version<T: Watchable>(manager: &mut Manager) -> Arc<AtomicU64> {
    let newest = Arc::new(AtomicU64::new(0));
    let noted = newest.clone();
    manager.informers.add_handler(move |event: WatchEvent<T>| {
        if let WatchEvent::Applied(object) = event {
            let version = object.meta().resource_version.as_ref().and_then(|version| version.parse().ok());
            noted.fetch_max(version.unwrap_or(0), Ordering::AcqRel);
        }
    });
    newest
}

impl Handover {
    /// `None` while this replica is not fit to take over.
    pub fn next_poll(&self) -> Option<StandbyPoll> {
        let acknowledged = self.snapshot.lock().as_ref().map(|(last, _)| (last.leader.clone(), last.sequence));
        self.readiness.is_warm().then(|| StandbyPoll { standby: self.lease.identity(), acknowledged })
    }

    pub fn store(&self, snapshot: LeaderSnapshot) {
        *self.snapshot.lock() = Some((snapshot, Instant::now()));
    }

    pub async fn answer(&self, poll: StandbyPoll) -> Result<LeaderSnapshot, &'static str> {
        self.lease.standbys().note_poll();
        // Not the Lease's validity: the Bindings that are under way when we hand over still need their acknowledgement.
        if self.role.is_standby() {
            return Err("this replica does not lead yet");
        }
        let leader = self.lease.identity();
        let acknowledged = poll.acknowledged.filter(|(from, _)| *from == leader).map_or(0, |(_, sequence)| sequence);
        let sequence = self.lease.standbys().poll(&poll.standby, acknowledged).await;
        let sequence = sequence.ok_or("this standby fell behind, or there are too many")?;
        // In this order, so that a reservation that ends in between is covered by the version.
        let open = self.placement.export_reservations();
        Ok(LeaderSnapshot { leader, sequence, open, pods_version: self.newest_pod.load(Ordering::Acquire) })
    }

    /// Call it once the Lease is ours and polling has stopped. `fencing` is how long a leader that did not hand over
    /// may still get a write through.
    pub async fn promote(&self, takeover: &Takeover, fencing: Duration) {
        let &Takeover { unsettled_until, ref named_by, versions } = takeover;
        let fenced =
            sleep(if unsettled_until.is_some() && versions.workloads.is_none() { fencing } else { Duration::ZERO });
        while !self.informers.is_synced() {
            sleep(CATCH_UP_POLL).await;
        }
        let snapshot = self.snapshot.lock().take().filter(|(last, _)| Some(&last.leader) == named_by.as_ref());
        let snapshot = snapshot.filter(|_| unsettled_until.is_some());
        self.catch_up::<PodView>(versions.pods.or(snapshot.as_ref().map(|(last, _)| last.pods_version))).await;
        match (unsettled_until, snapshot) {
            (_, Some((last, received))) => self.placement.adopt_reservations(&last.open, received),
            (Some(until), None) => self.placement.take_over(until),
            (None, None) => {}
        }
        self.role.advance_to(Role::CatchingUp);
        if self.newest_workload.is_some() {
            fenced.await;
            self.catch_up::<Workload>(versions.workloads).await;
        }
        self.role.advance_to(Role::Leader);
        tracing::info!("caught up with the last leader");
    }

    /// Once the Lease is given up: whether no Binding that we or an earlier leader allowed is still open.
    pub async fn settle(&self, takeover: &Takeover) -> bool {
        if self.role.is_standby() {
            return takeover.unsettled_until.is_none();
        }
        let placement = self.placement.clone();
        // A task of its own, as placement's lock panics if a panic under it is why we stop.
        let draining = tokio::spawn(async move { placement.drain_reservations().await });
        tokio::select! {
            is_settled = draining => is_settled.unwrap_or(false),
            () = sleep(SETTLE_TIMEOUT_WITH_STANDBY), if !self.lease.standbys().in_sync().is_empty() => false,
        }
    }

    /// What the next leader must have seen. `newest_write` is `None` if a write to a Workload has no known outcome.
    pub fn versions(&self, newest_write: Option<u64>) -> ResourceVersions {
        let seen =
            self.newest_workload.as_ref().filter(|_| self.role.get() == Role::Leader && self.readiness.is_warm());
        ResourceVersions {
            pods: (!self.role.is_standby()).then(|| self.newest_pod.load(Ordering::Acquire)),
            workloads: seen.zip(newest_write).map(|(seen, written)| written.max(seen.load(Ordering::Acquire))),
        }
    }

    /// Without a version from the last leader, the proof takes a list of the kind's metadata.
    async fn catch_up<T: Watchable>(&self, version: Option<u64>) {
        if let Some(version) = version
            && self.reaches_soon::<T>(version).await
        {
            return;
        }
        let kind = T::kind(&());
        let version = loop {
            match self.newest_stored::<T>().await {
                Ok(version) => break version,
                Err(error) => tracing::warn!(%kind, %error, "cannot tell whether berth has caught up; retrying"),
            }
            sleep(LIST_RETRY).await;
        };
        while !self.reaches_soon::<T>(version).await {
            tracing::warn!(%kind, "waiting for the watch to show the last leader's writes");
        }
    }

    async fn reaches_soon<T: Watchable>(&self, version: u64) -> bool {
        let kind = T::kind(&());
        let reached = async {
            while self.informers.resource_version(&kind) < version {
                sleep(CATCH_UP_POLL).await;
            }
        };
        timeout(WATCH_LAG, reached).await.inspect_err(|_| self.informers.report_missed_event(&kind)).is_ok()
    }

    /// Stops early once the informer has passed the list itself, as it soon does in a busy cluster.
    async fn newest_stored<T: Watchable>(&self) -> Result<u64, ApiError> {
        #[derive(Deserialize)]
        struct Listed {
            metadata: Metadata,
            items: Option<Vec<Listed>>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            resource_version: String,
            r#continue: Option<String>,
        }
        let version = |listed: &Listed| listed.metadata.resource_version.parse::<u64>().unwrap_or(0);
        let (mut params, mut newest) = (ListParams::default().limit(PAGE_SIZE), 0);
        loop {
            let request = Request::new(T::url_path(&(), None)).list_metadata(&params);
            let page: Listed = parse(&self.api.send(request.map_err(kube::Error::BuildRequest)?).await?)?;
            newest = page.items.iter().flatten().map(version).fold(newest, u64::max);
            let is_passed = self.informers.resource_version(&T::kind(&())) >= version(&page);
            params.continue_token = page.metadata.r#continue.filter(|token| !token.is_empty());
            if is_passed || params.continue_token.is_none() {
                return Ok(newest);
            }
        }
    }
}
