//! Keeps the status of queues and cohorts current, and the finalizer on what is in use.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Client;
use kube::core::ApiResource;
use serde::Serialize;
use serde_json::{Value, json};

use super::{QueueingController, Request, Update, patch};
use crate::api::Name;
use crate::api::kueue::{self, finalizer};
use crate::api::meta::ObjectId;
use crate::k8s::client::{ApiError, ResourceClient};
use crate::model::NamespacedName;
use crate::queueing::QueueingCore;

/// Between two writes to one object. With the write itself, that keeps a status under 2 s old.
const SPACING: Duration = Duration::from_millis(1800);
/// Changes that come together go out together.
const GATHERING: Duration = Duration::from_millis(100);
const PARALLEL_WRITES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum StatusKind {
    Queue,
    Local,
    Cohort,
    Flavor,
    Topology,
    Check,
}

pub(super) enum QueueStatus {
    Queue(kueue::ClusterQueueStatus),
    Local(kueue::LocalQueueStatus),
    Cohort(kueue::CohortStatus),
    None,
}

/// An object as the watch last showed it.
pub(super) struct StoredStatus {
    version: String,
    generation: Option<i64>,
    finalizers: Vec<String>,
    terminating: bool,
    status: QueueStatus,
}

type StatusKey = (StatusKind, NamespacedName);

struct StatusEntry {
    stored: StoredStatus,
    next_write: Timestamp,
    is_listed: bool,
}

pub(super) struct StatusWriter {
    client: Client,
    objects: BTreeMap<StatusKey, StatusEntry>,
    due: BTreeSet<(Timestamp, StatusKey)>,
    /// Flavors, topologies and checks that wait for their last user to let go.
    terminating: BTreeSet<StatusKey>,
    under_way: usize,
}

impl StoredStatus {
    pub fn new(metadata: &ObjectMeta, status: QueueStatus) -> Self {
        Self {
            version: metadata.resource_version.clone().unwrap_or_default(),
            generation: metadata.generation,
            finalizers: metadata.finalizers.clone().unwrap_or_default(),
            terminating: metadata.deletion_timestamp.is_some(),
            status,
        }
    }

    fn finalizer_patch(&self, (kind, key): &StatusKey, queues: &QueueingCore) -> Option<Value> {
        let is_in_use = || match kind {
            StatusKind::Queue => queues.queue_report(&key.name).is_some_and(|queue| queue.stats.reserving() > 0),
            StatusKind::Flavor => queues.is_flavor_in_use(&key.name),
            StatusKind::Topology => queues.is_topology_in_use(&key.name),
            _ => queues.is_check_in_use(&key.name),
        };
        let all = self.finalizers.iter().map(String::as_str);
        let mut others: Vec<_> = all.filter(|name| *name != finalizer::RESOURCE_IN_USE).collect();
        match (kind, self.terminating, others.len() < self.finalizers.len()) {
            (StatusKind::Local | StatusKind::Cohort, ..) => return None,
            (_, false, false) => others.push(finalizer::RESOURCE_IN_USE),
            (_, true, true) if !is_in_use() => {}
            _ => return None,
        }
        Some(json!({"metadata": {"finalizers": others}}))
    }

    fn status_patch(&self, key: &NamespacedName, queues: &QueueingCore, now: Timestamp) -> Option<Value> {
        match &self.status {
            QueueStatus::Queue(stored) => {
                replacement(stored, &queues.queue_report(&key.name)?.status(stored, self.generation, now))
            }
            QueueStatus::Local(stored) => {
                replacement(stored, &queues.local_report(key)?.status(stored, self.generation, now))
            }
            QueueStatus::Cohort(stored) => {
                let share = queues.cohort_report(&key.name)?.share;
                let fair_sharing = share.map(|weighted_share| kueue::FairSharingStatus { weighted_share });
                replacement(stored, &kueue::CohortStatus { fair_sharing })
            }
            QueueStatus::None => None,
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
            Self::Queue => ApiResource::erase::<kueue::ClusterQueue>(&()),
            Self::Local => ApiResource::erase::<kueue::LocalQueue>(&()),
            Self::Cohort => ApiResource::erase::<kueue::Cohort>(&()),
            Self::Flavor => ApiResource::erase::<kueue::ResourceFlavor>(&()),
            Self::Topology => ApiResource::erase::<kueue::Topology>(&()),
            Self::Check => ApiResource::erase::<kueue::AdmissionCheck>(&()),
        }
    }
}

impl StatusWriter {
    pub fn new(client: Client) -> Self {
        Self { client, objects: BTreeMap::new(), due: BTreeSet::new(), terminating: BTreeSet::new(), under_way: 0 }
    }

    pub fn observe(&mut self, kind: StatusKind, object: &ObjectId, stored: Option<StoredStatus>) {
        let (key, now) = ((kind, NamespacedName::from(object)), Timestamp::now());
        if matches!(kind, StatusKind::Queue | StatusKind::Flavor) {
            self.terminating.clone().into_iter().for_each(|key| self.list(key, now));
        }
        self.terminating.remove(&key);
        let before = self.objects.remove(&key);
        let Some(stored) = stored else { return };
        self.terminating.extend(
            (stored.terminating && matches!(kind, StatusKind::Flavor | StatusKind::Topology | StatusKind::Check))
                .then(|| key.clone()),
        );
        let (next_write, is_listed) = before.map_or((now, false), |before| (before.next_write, before.is_listed));
        self.objects.insert(key.clone(), StatusEntry { stored, next_write, is_listed });
        self.list(key, now);
    }

    fn list(&mut self, key: StatusKey, now: Timestamp) {
        if let Some(object) = self.objects.get_mut(&key).filter(|object| !object.is_listed) {
            object.is_listed = true;
            self.due.insert((object.next_write.clamp(now + GATHERING, now + SPACING), key));
        }
    }

    /// Returns when the next object is due, if there is room for it.
    pub fn send(
        &mut self,
        queues: &mut QueueingCore,
        now: Timestamp,
        send: &mut dyn FnMut(Request),
    ) -> Option<Timestamp> {
        let changed = queues.take_changed();
        let unscoped = |name| NamespacedName { namespace: Name::default(), name };
        changed.queues.into_iter().for_each(|name| self.list((StatusKind::Queue, unscoped(name)), now));
        changed.cohorts.into_iter().for_each(|name| self.list((StatusKind::Cohort, unscoped(name)), now));
        changed.locals.into_iter().for_each(|key| self.list((StatusKind::Local, key), now));
        while self.under_way < PARALLEL_WRITES {
            let (due, _) = self.due.first()?;
            // Nothing is listed further ahead than the spacing, unless the clock has been set back.
            if now < *due && *due <= now + SPACING {
                return Some(*due);
            }
            let (_, key) = self.due.pop_first()?;
            if let Some(request) = self.request(key, queues, now) {
                self.under_way += 1;
                send(request);
            }
        }
        None
    }

    fn request(&mut self, key: StatusKey, queues: &QueueingCore, now: Timestamp) -> Option<Request> {
        let StatusEntry { stored, next_write, is_listed } = self.objects.get_mut(&key)?;
        *is_listed = false;
        let finalizers = stored.finalizer_patch(&key, queues);
        let of_status = finalizers.is_none();
        let patch =
            patch::for_version(finalizers.or_else(|| stored.status_patch(&key.1, queues, now))?, &stored.version);
        *next_write = now + SPACING;
        let client = self.client.clone();
        Some(Box::pin(async move {
            let (kind, NamespacedName { namespace, name }) = (key.0.resource(), &key.1);
            // On a conflict, the watch brings the newer version and with it another look.
            let outcome =
                ResourceClient { client: &client, kind: &kind, namespace }.patch(name, of_status, &patch).await;
            let error = outcome.err().filter(|error| !matches!(error, ApiError::Outdated(_)));
            if let Some(error) = &error {
                tracing::warn!(kind = kind.kind, %namespace, %name, %error, "could not update an object; retrying");
            }
            Box::new(move |QueueingController { statuses, .. }: &mut QueueingController| {
                statuses.under_way -= 1;
                if error.is_some() {
                    statuses.list(key, Timestamp::now());
                }
            }) as Update
        }))
    }
}
