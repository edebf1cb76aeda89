//! Passes each watched object to the core, and to whatever else keeps track of its kind.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{LimitRange, Namespace};
use k8s_openapi::api::node::v1::RuntimeClass;
use tokio::sync::mpsc::UnboundedSender;

use super::publish::{Kind, Status, Stored};
use super::{State, Update};
use crate::api::kueue::{AdmissionCheck, ClusterQueue, Cohort, LocalQueue, ResourceFlavor, Topology, Workload};
use crate::api::meta::ObjectId;
use crate::controller::watch::{Change, Unreadable, Watchable, Watches};
use crate::queueing::LocalKey;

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

struct Feeds<'a> {
    watches: &'a mut Watches,
    updates: &'a UnboundedSender<Update>,
    count: usize,
}

/// Returns the number of watches.
pub(super) fn subscribe(watches: &mut Watches, updates: &UnboundedSender<Update>) -> usize {
    let mut feeds = Feeds { watches, updates, count: 0 };
    feeds.follow(workload);
    feeds.follow(cluster_queue);
    feeds.follow(local_queue);
    feeds.follow(cohort);
    feeds.follow::<ResourceFlavor>(|state, id, seen| {
        state.queues.set_flavor(&id.name, seen.object());
        state.publisher.observe(Kind::Flavor, id, seen.object().map(|it| Stored::new(&it.metadata, Status::None)));
    });
    feeds.follow::<Topology>(|state, id, seen| {
        state.queues.set_topology(&id.name, seen.object());
        state.publisher.observe(Kind::Topology, id, seen.object().map(|it| Stored::new(&it.metadata, Status::None)));
    });
    feeds.follow::<AdmissionCheck>(|state, id, seen| {
        state.queues.set_admission_check(&id.name, seen.object());
        state.publisher.observe(Kind::Check, id, seen.object().map(|it| Stored::new(&it.metadata, Status::None)));
    });
    feeds.follow::<Namespace>(|state, id, seen| state.queues.set_namespace(&id.name, seen.object()));
    feeds.follow::<LimitRange>(|state, id, seen| state.queues.set_limit_range(&id.into(), seen.object()));
    feeds.follow::<RuntimeClass>(|state, id, seen| state.queues.set_runtime_class(&id.name, seen.object()));
    feeds.count
}

impl Feeds<'_> {
    fn follow<T: Watchable>(&mut self, apply: fn(&mut State, &ObjectId, Seen<T>)) {
        let updates = self.updates.clone();
        self.count += 1;
        self.watches.subscribe(move |change: Change<T>| {
            // The receiver goes only when the server stops.
            _ = updates.send(Box::new(move |state| match change {
                Change::Applied(object) => apply(state, &ObjectId::of(object.meta()), Seen::Object(&object)),
                Change::Unreadable(object) => {
                    let id = ObjectId::of(&object.metadata);
                    let message = format!("berth cannot read this object: {}. Fix or delete it.", object.error);
                    state.events.warning::<T>(&id, "Unreadable", message);
                    apply(state, &id, Seen::Unreadable(&object));
                }
                Change::Deleted(id) => apply(state, &id, Seen::Gone),
                Change::Synced => state.unsynced -= 1,
            }));
        });
    }
}

fn workload(state: &mut State, id: &ObjectId, seen: Seen<Workload>) {
    match seen {
        Seen::Object(workload) => state.queues.set_workload(workload, Timestamp::now()),
        Seen::Unreadable(Unreadable { metadata, error, json }) => {
            let json = serde_json::from_str(json.get()).unwrap_or_default();
            state.queues.set_unreadable_workload(metadata, &json, error, Timestamp::now());
        }
        Seen::Gone => state.queues.remove_workload(id),
    }
}

fn cluster_queue(state: &mut State, id: &ObjectId, seen: Seen<ClusterQueue>) {
    match seen {
        Seen::Unreadable(object) => state.queues.set_unreadable_cluster_queue(&id.name, &object.error),
        _ => state.queues.set_cluster_queue(&id.name, seen.object()),
    }
    let stored = seen.object().map(|it| Stored::new(&it.metadata, Status::Queue(it.status.clone())));
    state.publisher.observe(Kind::Queue, id, stored);
    if let Seen::Gone = seen {
        state.metrics.forget_queue(&id.name);
    }
}

fn local_queue(state: &mut State, id: &ObjectId, seen: Seen<LocalQueue>) {
    let key = LocalKey::from(id);
    state.queues.set_local_queue(&key, seen.object());
    state.metrics.observe_local_queue(&key, seen.object());
    let stored = seen.object().map(|it| Stored::new(&it.metadata, Status::Local(it.status.clone())));
    state.publisher.observe(Kind::Local, id, stored);
}

fn cohort(state: &mut State, id: &ObjectId, seen: Seen<Cohort>) {
    match seen {
        Seen::Unreadable(object) => state.queues.set_unreadable_cohort(&id.name, &object.error),
        _ => state.queues.set_cohort(&id.name, seen.object()),
    }
    let stored = seen.object().map(|it| Stored::new(&it.metadata, Status::Cohort(it.status.clone())));
    state.publisher.observe(Kind::Cohort, id, stored);
    if let Seen::Gone = seen {
        state.metrics.forget_cohort(&id.name);
    }
}
