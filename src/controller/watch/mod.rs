//! One watch per kind, shared by every controller that wants it. A bad object is reported and the rest go on.

mod raw;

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

use self::raw::{RawChange, watch_raw};
use crate::api::meta::ObjectId;

/// A type that can be watched: a whole object, or a slim view of one.
pub trait Watchable: Resource<DynamicType = ()> + DeserializeOwned + Clone + Debug + Send + Sync + 'static {}
impl<T: Resource<DynamicType = ()> + DeserializeOwned + Clone + Debug + Send + Sync + 'static> Watchable for T {}

#[derive(Clone, Debug)]
pub enum Change<T> {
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

type Subscriber<T> = Box<dyn FnMut(Change<T>) + Send>;

/// The cluster-wide watches of a server.
pub struct Watches {
    client: Client,
    feeds: BTreeMap<TypeId, Box<dyn Feed>>,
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

impl Watches {
    pub fn new(client: Client) -> Self {
        Self { client, feeds: BTreeMap::new(), scoped: Vec::new(), unsynced: Arc::default() }
    }

    /// Subscribers of the same type share one watch, and are called in turn on its task: they must be quick.
    pub fn subscribe<T: Watchable>(&mut self, subscriber: impl FnMut(Change<T>) + Send + 'static) {
        let feed: &mut dyn Any = &mut **self.feeds.entry(TypeId::of::<T>()).or_insert_with(|| {
            self.unsynced.fetch_add(1, Ordering::AcqRel);
            Box::new(Vec::<Subscriber<T>>::new())
        });
        if let Some(subscribers) = feed.downcast_mut::<Vec<Subscriber<T>>>() {
            subscribers.push(Box::new(subscriber));
        }
    }

    /// A watch of part of a kind. Nobody shares it, but it counts for [`SyncState`].
    pub fn subscribe_alone<T: Watchable>(&mut self, scope: Scope, subscriber: impl FnMut(Change<T>) + Send + 'static) {
        self.unsynced.fetch_add(1, Ordering::AcqRel);
        let feed: Box<Vec<Subscriber<T>>> = Box::new(vec![Box::new(subscriber)]);
        self.scoped.push(feed.run(self.client.clone(), scope, self.unsynced.clone()));
    }

    pub fn sync_state(&self) -> SyncState {
        SyncState(self.unsynced.clone())
    }

    pub(super) fn into_tasks(self) -> Vec<BoxFuture<'static, ()>> {
        let start = |feed: Box<dyn Feed>| feed.run(self.client.clone(), Scope::default(), self.unsynced.clone());
        self.feeds.into_values().map(start).chain(self.scoped).collect()
    }
}

trait Feed: Any + Send {
    fn run(self: Box<Self>, client: Client, scope: Scope, unsynced: Arc<AtomicUsize>) -> BoxFuture<'static, ()>;
}

impl<T: Watchable> Feed for Vec<Subscriber<T>> {
    fn run(mut self: Box<Self>, client: Client, scope: Scope, unsynced: Arc<AtomicUsize>) -> BoxFuture<'static, ()> {
        watch(client, scope, move |change: Change<T>| {
            self.iter_mut().for_each(|subscriber| subscriber(change.clone()));
            if matches!(change, Change::Synced) {
                unsynced.fetch_sub(1, Ordering::AcqRel);
            }
        })
    }
}

/// Which objects of a kind to watch; by default, all.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

/// A watch of its own, which never ends and retries every failure.
pub fn watch<T: Watchable>(
    client: Client,
    scope: Scope,
    deliver: impl FnMut(Change<T>) + Send + 'static,
) -> BoxFuture<'static, ()> {
    watch_as(client, ApiResource::erase::<T>(&()), scope, deliver)
}

/// The same, for a view that fits more kinds than its own.
pub fn watch_as<T: Watchable>(
    client: Client,
    resource: ApiResource,
    scope: Scope,
    mut deliver: impl FnMut(Change<T>) + Send + 'static,
) -> BoxFuture<'static, ()> {
    Box::pin(watch_raw(client, resource, scope, Box::new(move |change| deliver(change.parse()))))
}

/// The same, for a kind that is known only at run time. Each object comes as its JSON.
pub async fn watch_kind(
    client: Client,
    resource: ApiResource,
    deliver: impl Fn(Change<Box<RawValue>>) + Send + 'static,
) {
    let deliver = move |change| match change {
        RawChange::Applied(raw) => deliver(Change::Applied(Arc::new(raw.json))),
        RawChange::Deleted(id) => deliver(Change::Deleted(id)),
        RawChange::Synced => deliver(Change::Synced),
    };
    watch_raw(client, resource, Scope::default(), Box::new(deliver)).await;
}
