//! Keeps the status of queues and cohorts current, and the finalizer on what is in use.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use kube::core::ApiResource;
use serde::Serialize;
use serde_json::{Value, json};

use super::{QueueingInput, patch};
use crate::api::kueue::{self, finalizer};
use crate::api::queue_policy::{QueuePolicy, QueuePolicyStatus};
use crate::api::reservation::{Reservation, ReservationStatus};
use crate::controller::object_change::ObjectChange;
use crate::controller::run::{self, Requests};
use crate::k8s::informer::Watchable;
use crate::k8s::{ApiClient, ApiError};
use crate::model::{Name, NamespacedName};
use crate::queueing::QueueingCore;

/// Between two writes to one object. With the write itself, a status is right within 2 s of the last change.
const SPACING: Duration = Duration::from_millis(1800);
/// The counts of a queue that keeps changing are out of date as soon as they are written. The more objects wait for a
/// write, the further apart those writes are.
const BUSY_SPACING_PER_OBJECT: Duration = Duration::from_millis(150);
const MAX_BUSY_SPACING: Duration = Duration::from_secs(10);
/// Changes that come together go out together.
const BATCH_PERIOD: Duration = Duration::from_millis(100);
const PARALLEL_WRITES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum StatusKind {
    ClusterQueue,
    LocalQueue,
    Cohort,
    ResourceFlavor,
    Topology,
    AdmissionCheck,
    QueuePolicy,
    Reservation,
}

pub(super) type StatusKey = (StatusKind, NamespacedName);

pub(super) enum StoredStatus {
    ClusterQueue(kueue::ClusterQueueStatus),
    LocalQueue(kueue::LocalQueueStatus),
    Cohort(kueue::CohortStatus),
    QueuePolicy(QueuePolicyStatus),
    Reservation(ReservationStatus),
    None,
}

/// An object as the informer last showed it, and its turn to be written.
struct TrackedObject {
    version: String,
    generation: Option<i64>,
    finalizers: Vec<String>,
    terminating: bool,
    status: StoredStatus,
    next_write: Timestamp,
    /// When the core last changed something about it.
    changed: Timestamp,
    written: Timestamp,
    is_queued: bool,
}

pub(super) struct StatusWriter {
    client: ApiClient,
    objects: BTreeMap<StatusKey, TrackedObject>,
    due: BTreeSet<(Timestamp, StatusKey)>,
    /// Flavors, topologies and admission checks that keep their finalizer until nothing uses them.
    terminating: BTreeSet<StatusKey>,
    in_flight: usize,
}

impl TrackedObject {
    fn finalizer_patch(&self, (kind, key): &StatusKey, core: &QueueingCore) -> Option<Value> {
        let is_in_use = || match kind {
            StatusKind::ClusterQueue => core.queue_report(&key.name).is_some_and(|queue| queue.stats.reserving() > 0),
            StatusKind::ResourceFlavor => core.is_flavor_in_use(&key.name),
            StatusKind::Topology => core.is_topology_in_use(&key.name),
            _ => core.is_check_in_use(&key.name),
        };
        let all = self.finalizers.iter().map(String::as_str);
        let mut others: Vec<_> = all.filter(|name| *name != finalizer::RESOURCE_IN_USE).collect();
        let has_finalizer = others.len() < self.finalizers.len();
        match kind {
            StatusKind::LocalQueue | StatusKind::Reservation | StatusKind::QueuePolicy | StatusKind::Cohort => {
                return None;
            }
            _ if !self.terminating && !has_finalizer => others.push(finalizer::RESOURCE_IN_USE),
            _ if self.terminating && has_finalizer && !is_in_use() => {}
            _ => return None,
        }
        Some(json!({"metadata": {"finalizers": others}}))
    }

    /// For a queue of which only the counts keep changing, while so many `others` wait.
    fn put_off_until(
        &self,
        key: &NamespacedName,
        others: usize,
        core: &QueueingCore,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let spacing = BUSY_SPACING_PER_OBJECT.saturating_mul(others.try_into().unwrap_or(u32::MAX));
        let until = (self.changed + SPACING).min(self.written + spacing.min(MAX_BUSY_SPACING));
        // Anything later means that the clock has been set back.
        if until <= now || until > now + SPACING {
            return None;
        }
        let has_same_conditions = match &self.status {
            StoredStatus::ClusterQueue(stored) => {
                core.queue_report(&key.name)?.status(stored, self.generation, now).conditions == stored.conditions
            }
            StoredStatus::LocalQueue(stored) => {
                core.local_report(key)?.status(stored, self.generation, now).conditions == stored.conditions
            }
            _ => false,
        };
        has_same_conditions.then_some(until)
    }

    fn status_patch(&self, key: &NamespacedName, core: &QueueingCore, now: Timestamp) -> Option<Value> {
        match &self.status {
            StoredStatus::ClusterQueue(stored) => {
                replacement(stored, &core.queue_report(&key.name)?.status(stored, self.generation, now))
            }
            StoredStatus::LocalQueue(stored) => {
                replacement(stored, &core.local_report(key)?.status(stored, self.generation, now))
            }
            StoredStatus::Cohort(stored) => {
                let share = core.cohort_report(&key.name)?.share.map(|share| share.rounded());
                let fair_sharing = share.map(|weighted_share| kueue::FairSharingStatus { weighted_share });
                replacement(stored, &kueue::CohortStatus { fair_sharing })
            }
            StoredStatus::QueuePolicy(stored) => {
                replacement(stored, &core.policy_status(&key.name, stored, self.generation, now)?)
            }
            StoredStatus::Reservation(stored) => {
                replacement(stored, &core.reservation_report(&key.name)?.status(stored, self.generation, now))
            }
            StoredStatus::None => None,
        }
    }
}

/// Holds the unchanged fields too: a count of 0 reads the same as an absent one, but kubectl shows only the first.
fn replacement<T: Serialize + PartialEq>(stored: &T, wanted: &T) -> Option<Value> {
    (stored != wanted).then(|| {
        let mut patch = patch::status_change(stored, wanted);
        json_patch::merge(&mut patch, &json!({"status": wanted}));
        patch
    })
}

impl StatusKind {
    fn resource(self) -> ApiResource {
        match self {
            Self::ClusterQueue => ApiResource::erase::<kueue::ClusterQueue>(&()),
            Self::LocalQueue => ApiResource::erase::<kueue::LocalQueue>(&()),
            Self::Cohort => ApiResource::erase::<kueue::Cohort>(&()),
            Self::ResourceFlavor => ApiResource::erase::<kueue::ResourceFlavor>(&()),
            Self::Topology => ApiResource::erase::<kueue::Topology>(&()),
            Self::QueuePolicy => ApiResource::erase::<QueuePolicy>(&()),
            Self::Reservation => ApiResource::erase::<Reservation>(&()),
            Self::AdmissionCheck => ApiResource::erase::<kueue::AdmissionCheck>(&()),
        }
    }
}

impl StatusWriter {
    pub fn new(client: ApiClient) -> Self {
        Self { client, objects: BTreeMap::new(), due: BTreeSet::new(), terminating: BTreeSet::new(), in_flight: 0 }
    }

    pub fn observe<T: Watchable>(
        &mut self,
        kind: StatusKind,
        change: &ObjectChange<T>,
        status: fn(&T) -> StoredStatus,
    ) {
        let now = run::now();
        if matches!(kind, StatusKind::ClusterQueue | StatusKind::ResourceFlavor) {
            for key in self.terminating.clone() {
                self.enqueue(key, now);
            }
        }
        let key = (kind, NamespacedName::from(&change.id));
        self.terminating.remove(&key);
        let before = self.objects.remove(&key);
        let Some(object) = &change.object else { return };
        let metadata = object.meta();
        // A deletion does not wait for the spacing: until the finalizer is gone, the name is taken and the quota is lent.
        let before = before.filter(|before| before.terminating || metadata.deletion_timestamp.is_none());
        let tracked = TrackedObject {
            version: metadata.resource_version.clone().unwrap_or_default(),
            generation: metadata.generation,
            finalizers: metadata.finalizers.clone().unwrap_or_default(),
            terminating: metadata.deletion_timestamp.is_some(),
            status: status(object),
            next_write: before.as_ref().map_or(now, |before| before.next_write),
            changed: before.as_ref().map_or(Timestamp::MIN, |before| before.changed),
            written: before.as_ref().map_or(Timestamp::MIN, |before| before.written),
            is_queued: before.is_some_and(|before| before.is_queued),
        };
        if tracked.terminating && matches!(tracked.status, StoredStatus::None) {
            self.terminating.insert(key.clone());
        }
        self.objects.insert(key.clone(), tracked);
        self.enqueue(key, now);
    }

    fn enqueue(&mut self, key: StatusKey, now: Timestamp) {
        if let Some(object) = self.objects.get_mut(&key).filter(|object| !object.is_queued) {
            object.is_queued = true;
            self.due.insert((object.next_write.clamp(now + BATCH_PERIOD, now + SPACING), key));
        }
    }

    pub fn enqueue_all(&mut self) {
        let now = run::now();
        for key in self.objects.keys().cloned().collect::<Vec<_>>() {
            self.enqueue(key, now);
        }
    }

    pub fn clear_queue(&mut self) {
        for (_, key) in std::mem::take(&mut self.due) {
            if let Some(object) = self.objects.get_mut(&key) {
                object.is_queued = false;
            }
        }
    }

    /// Returns when the next object is due, if there is capacity for it.
    pub fn send(
        &mut self,
        core: &mut QueueingCore,
        now: Timestamp,
        requests: &mut Requests<QueueingInput>,
    ) -> Option<Timestamp> {
        let changed = core.take_changed();
        let cluster_scoped = |kind, name| (kind, NamespacedName { namespace: Name::default(), name });
        let queues = changed.queues.into_iter().map(|name| cluster_scoped(StatusKind::ClusterQueue, name));
        let cohorts = changed.cohorts.into_iter().map(|name| cluster_scoped(StatusKind::Cohort, name));
        for key in queues.chain(cohorts).chain(changed.locals.into_iter().map(|key| (StatusKind::LocalQueue, key))) {
            if let Some(object) = self.objects.get_mut(&key) {
                object.changed = now;
            }
            self.enqueue(key, now);
        }
        for name in changed.policies {
            self.enqueue(cluster_scoped(StatusKind::QueuePolicy, name), now);
        }
        for name in changed.reservations {
            self.enqueue(cluster_scoped(StatusKind::Reservation, name), now);
        }
        while self.in_flight < PARALLEL_WRITES {
            let (due, _) = self.due.first()?;
            // Nothing is due further ahead than the spacing, unless the clock has been set back.
            if now < *due && *due <= now + SPACING {
                return Some(*due);
            }
            let (_, key) = self.due.pop_first()?;
            self.write(key, core, now, requests);
        }
        None
    }

    fn write(&mut self, key: StatusKey, core: &QueueingCore, now: Timestamp, requests: &mut Requests<QueueingInput>) {
        let Some(object) = self.objects.get_mut(&key) else { return };
        let finalizers = object.finalizer_patch(&key, core);
        let is_status = finalizers.is_none();
        if is_status && let Some(until) = object.put_off_until(&key.1, self.due.len(), core, now) {
            self.due.insert((until, key));
            return;
        }
        object.is_queued = false;
        let Some(patch) = finalizers.or_else(|| object.status_patch(&key.1, core, now)) else { return };
        let patch = patch::for_version(patch, &object.version);
        object.next_write = now + SPACING;
        if is_status {
            object.written = now;
        }
        self.in_flight += 1;
        let client = self.client.clone();
        requests.start(async move {
            let (kind, NamespacedName { namespace, name }) = &key;
            let api = client.resource(&kind.resource(), namespace).metadata_only();
            let result = if is_status { api.patch_status(name, &patch).await } else { api.patch(name, &patch).await };
            QueueingInput::StatusWriteEnded(key, result.map(drop))
        });
    }

    pub fn write_ended(&mut self, key: StatusKey, result: Result<(), ApiError>) {
        self.in_flight -= 1;
        if result.is_err()
            && let Some(object) = self.objects.get_mut(&key)
        {
            object.written = Timestamp::MIN;
        }
        // After a conflict, the informer brings the newer version, which queues the object again.
        if let Some(error) = result.err().filter(|error| !error.is_outdated()) {
            let (kind, NamespacedName { namespace, name }) = &key;
            tracing::warn!(kind = kind.resource().kind, %namespace, %name, %error, "could not update an object; retrying");
            self.enqueue(key, run::now());
        }
    }
}
