//! Passes each watched object to the core, and to whatever else keeps track of its kind.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{LimitRange, Namespace};
use k8s_openapi::api::node::v1::RuntimeClass;
use tokio::sync::mpsc::UnboundedSender;

use super::status_writer::{QueueStatus, StatusKind, StoredStatus};
use super::{QueueingController, Update};
use crate::api::kueue::{AdmissionCheck, ClusterQueue, Cohort, LocalQueue, ResourceFlavor, Topology, Workload};
use crate::api::meta::ObjectId;
use crate::k8s::informer::{Informers, Unreadable, WatchEvent, Watchable};
use crate::model::NamespacedName;

enum Seen<'a, T> {
    Object(&'a T),
    Unreadable(&'a Unreadable),
    Gone,
}

impl<'a, T> Seen<'a, T> {
    /// For kinds where an unreadable object is safely taken for a missing one.
    fn object(&self) -> Option<&'a T> {
        if let Self::Object(object) = self { Some(object) } else { None }
    }
}

struct Subscriptions<'a> {
    informers: &'a mut Informers,
    updates: &'a UnboundedSender<Update>,
    count: usize,
}

/// Returns the number of watches.
pub(super) fn subscribe(informers: &mut Informers, updates: &UnboundedSender<Update>) -> usize {
    let mut feeds = Subscriptions { informers, updates, count: 0 };
    feeds.follow(workload);
    feeds.follow(cluster_queue);
    feeds.follow(local_queue);
    feeds.follow(cohort);
    feeds.follow::<ResourceFlavor>(|state, id, seen| {
        state.core.set_flavor(&id.name, seen.object());
        state.statuses.observe(
            StatusKind::Flavor,
            id,
            seen.object().map(|it| StoredStatus::new(&it.metadata, QueueStatus::None)),
        );
    });
    feeds.follow::<Topology>(|state, id, seen| {
        state.core.set_topology(&id.name, seen.object());
        state.statuses.observe(
            StatusKind::Topology,
            id,
            seen.object().map(|it| StoredStatus::new(&it.metadata, QueueStatus::None)),
        );
    });
    feeds.follow::<AdmissionCheck>(|state, id, seen| {
        state.core.set_admission_check(&id.name, seen.object());
        state.statuses.observe(
            StatusKind::Check,
            id,
            seen.object().map(|it| StoredStatus::new(&it.metadata, QueueStatus::None)),
        );
    });
    feeds.follow::<Namespace>(|state, id, seen| state.core.set_namespace(&id.name, seen.object()));
    feeds.follow::<LimitRange>(|state, id, seen| state.core.set_limit_range(&id.into(), seen.object()));
    feeds.follow::<RuntimeClass>(|state, id, seen| state.core.set_runtime_class(&id.name, seen.object()));
    feeds.count
}

impl Subscriptions<'_> {
    fn follow<T: Watchable>(&mut self, apply: fn(&mut QueueingController, &ObjectId, Seen<T>)) {
        let updates = self.updates.clone();
        self.count += 1;
        self.informers.add_handler(move |change: WatchEvent<T>| {
            // The receiver goes only when the server stops.
            _ = updates.send(Box::new(move |state| match change {
                WatchEvent::Applied(object) => apply(state, &ObjectId::of(object.meta()), Seen::Object(&object)),
                WatchEvent::Unreadable(object) => {
                    let id = ObjectId::of(&object.metadata);
                    let message = format!("berth cannot read this object: {}. Fix or delete it.", object.error);
                    state.events.warning::<T>(&id, "Unreadable", message);
                    apply(state, &id, Seen::Unreadable(&object));
                }
                WatchEvent::Deleted(id) => apply(state, &id, Seen::Gone),
                WatchEvent::Synced => state.unsynced -= 1,
            }));
        });
    }
}

fn workload(state: &mut QueueingController, id: &ObjectId, seen: Seen<Workload>) {
    match seen {
        Seen::Object(workload) => state.core.set_workload(workload, Timestamp::now()),
        Seen::Unreadable(Unreadable { metadata, error, json }) => {
            let json = serde_json::from_str(json.get()).unwrap_or_default();
            state.core.set_unreadable_workload(metadata, &json, error, Timestamp::now());
        }
        Seen::Gone => state.core.remove_workload(id),
    }
}

fn cluster_queue(state: &mut QueueingController, id: &ObjectId, seen: Seen<ClusterQueue>) {
    match seen {
        Seen::Unreadable(object) => state.core.set_unreadable_cluster_queue(&id.name, &object.error),
        _ => state.core.set_cluster_queue(&id.name, seen.object()),
    }
    let stored = seen.object().map(|it| StoredStatus::new(&it.metadata, QueueStatus::Queue(it.status.clone())));
    state.statuses.observe(StatusKind::Queue, id, stored);
    if let Seen::Gone = seen {
        state.metrics.forget_queue(&id.name);
    }
}

fn local_queue(state: &mut QueueingController, id: &ObjectId, seen: Seen<LocalQueue>) {
    let key = NamespacedName::from(id);
    state.core.set_local_queue(&key, seen.object());
    state.metrics.observe_local_queue(&key, seen.object());
    let stored = seen.object().map(|it| StoredStatus::new(&it.metadata, QueueStatus::Local(it.status.clone())));
    state.statuses.observe(StatusKind::Local, id, stored);
}

fn cohort(state: &mut QueueingController, id: &ObjectId, seen: Seen<Cohort>) {
    match seen {
        Seen::Unreadable(object) => state.core.set_unreadable_cohort(&id.name, &object.error),
        _ => state.core.set_cohort(&id.name, seen.object()),
    }
    let stored = seen.object().map(|it| StoredStatus::new(&it.metadata, QueueStatus::Cohort(it.status.clone())));
    state.statuses.observe(StatusKind::Cohort, id, stored);
    if let Seen::Gone = seen {
        state.metrics.forget_cohort(&id.name);
    }
}
