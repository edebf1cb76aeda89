//! One watch per kind, shared by every controller that wants it. A bad object is reported and the rest go on.

pub mod dynamic;
mod reflector;

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::BoxFuture;
use kube::api::{ApiResource, ObjectMeta};
use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use self::reflector::{RawEvent, list_and_watch};
use crate::api::meta::ObjectId;

/// A type that can be watched: a whole object, or a slim view of one.
pub trait Watchable: Resource<DynamicType = ()> + DeserializeOwned + Clone + Debug + Send + Sync + 'static {}
impl<T: Resource<DynamicType = ()> + DeserializeOwned + Clone + Debug + Send + Sync + 'static> Watchable for T {}

#[derive(Clone, Debug)]
pub enum WatchEvent<T> {
    /// Created or modified. An object that was replaced under the same name is `Deleted` first.
    Applied(Arc<T>),
    /// Created or modified, but not in a form that `T` can hold. It has been logged.
    Unreadable(Arc<Unreadable>),
    /// Also sent for objects that went while the watch was down.
    Deleted(ObjectId),
    /// The first list is complete. Sent once.
    Synced,
}

#[derive(Clone, Debug)]
pub struct Unreadable {
    pub metadata: ObjectMeta,
    /// Names the field.
    pub error: String,
    /// For salvaging what can still be read.
    pub json: Box<RawValue>,
}

type EventHandler<T> = Box<dyn FnMut(WatchEvent<T>) + Send>;

/// The cluster-wide watches of a server.
pub struct Informers {
    client: Client,
    shared: BTreeMap<TypeId, Box<dyn SharedInformer>>,
    scoped: Vec<BoxFuture<'static, ()>>,
    unsynced: Arc<AtomicUsize>,
}

/// Tells whether every watch has delivered its first list.
#[derive(Clone)]
pub struct SyncState(Arc<AtomicUsize>);

impl SyncState {
    pub fn is_synced(&self) -> bool {
        self.0.load(Ordering::Acquire) == 0
    }
}

impl Informers {
    pub fn new(client: Client) -> Self {
        Self { client, shared: BTreeMap::new(), scoped: Vec::new(), unsynced: Arc::default() }
    }

    /// Subscribers of the same type share one watch, and are called in turn on its task: they must be quick.
    pub fn add_handler<T: Watchable>(&mut self, subscriber: impl FnMut(WatchEvent<T>) + Send + 'static) {
        let feed: &mut dyn Any = &mut **self.shared.entry(TypeId::of::<T>()).or_insert_with(|| {
            self.unsynced.fetch_add(1, Ordering::AcqRel);
            Box::new(Vec::<EventHandler<T>>::new())
        });
        if let Some(subscribers) = feed.downcast_mut::<Vec<EventHandler<T>>>() {
            subscribers.push(Box::new(subscriber));
        }
    }

    /// A watch of part of a kind. Nobody shares it, but it counts for [`SyncState`].
    pub fn add_scoped_handler<T: Watchable>(
        &mut self,
        scope: WatchScope,
        subscriber: impl FnMut(WatchEvent<T>) + Send + 'static,
    ) {
        self.unsynced.fetch_add(1, Ordering::AcqRel);
        let feed: Box<Vec<EventHandler<T>>> = Box::new(vec![Box::new(subscriber)]);
        self.scoped.push(feed.run(self.client.clone(), scope, self.unsynced.clone()));
    }

    pub fn sync_state(&self) -> SyncState {
        SyncState(self.unsynced.clone())
    }

    pub(crate) fn into_tasks(self) -> Vec<BoxFuture<'static, ()>> {
        let start =
            |feed: Box<dyn SharedInformer>| feed.run(self.client.clone(), WatchScope::default(), self.unsynced.clone());
        self.shared.into_values().map(start).chain(self.scoped).collect()
    }
}

trait SharedInformer: Any + Send {
    fn run(self: Box<Self>, client: Client, scope: WatchScope, unsynced: Arc<AtomicUsize>) -> BoxFuture<'static, ()>;
}

impl<T: Watchable> SharedInformer for Vec<EventHandler<T>> {
    fn run(
        mut self: Box<Self>,
        client: Client,
        scope: WatchScope,
        unsynced: Arc<AtomicUsize>,
    ) -> BoxFuture<'static, ()> {
        watch(client, scope, move |change: WatchEvent<T>| {
            self.iter_mut().for_each(|subscriber| subscriber(change.clone()));
            if matches!(change, WatchEvent::Synced) {
                unsynced.fetch_sub(1, Ordering::AcqRel);
            }
        })
    }
}

/// Which objects of a kind to watch; by default, all.
#[derive(Clone, Debug, Default)]
pub struct WatchScope {
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

/// A watch of its own, which never ends and retries every failure.
pub fn watch<T: Watchable>(
    client: Client,
    scope: WatchScope,
    deliver: impl FnMut(WatchEvent<T>) + Send + 'static,
) -> BoxFuture<'static, ()> {
    watch_as(client, ApiResource::erase::<T>(&()), scope, deliver)
}

/// The same, for a view that fits more kinds than its own.
pub fn watch_as<T: Watchable>(
    client: Client,
    resource: ApiResource,
    scope: WatchScope,
    mut deliver: impl FnMut(WatchEvent<T>) + Send + 'static,
) -> BoxFuture<'static, ()> {
    Box::pin(list_and_watch(client, resource, scope, Box::new(move |change| deliver(change.parse()))))
}

/// The same, for a kind that is known only at run time. Each object comes as its JSON.
pub async fn watch_kind(
    client: Client,
    resource: ApiResource,
    deliver: impl Fn(WatchEvent<Box<RawValue>>) + Send + 'static,
) {
    let deliver = move |change| match change {
        RawEvent::Applied(raw) => deliver(WatchEvent::Applied(Arc::new(raw.json))),
        RawEvent::Deleted(id) => deliver(WatchEvent::Deleted(id)),
        RawEvent::Synced => deliver(WatchEvent::Synced),
    };
    list_and_watch(client, resource, WatchScope::default(), Box::new(deliver)).await;
}
