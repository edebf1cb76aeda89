//! Shared informers: one watch per kind, for every controller that adds a handler. They keep no objects.
//!
//! Every watch is a [`Reflector`], which restarts it, and reports a bad object without stalling the rest.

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

pub use self::reflector::Reflector;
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

/// Whether every watch has delivered its first list.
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

    /// Handlers of the same type share one watch, and are called in turn on its task: they must be quick.
    pub fn add_handler<T: Watchable>(&mut self, handler: impl FnMut(WatchEvent<T>) + Send + 'static) {
        let informer: &mut dyn Any = &mut **self.shared.entry(TypeId::of::<T>()).or_insert_with(|| {
            self.unsynced.fetch_add(1, Ordering::AcqRel);
            Box::new(Vec::<EventHandler<T>>::new())
        });
        if let Some(handlers) = informer.downcast_mut::<Vec<EventHandler<T>>>() {
            handlers.push(Box::new(handler));
        }
    }

    /// A watch of part of a kind. Nobody shares it, but it counts for [`SyncState`].
    pub fn add_scoped_handler<T: Watchable>(
        &mut self,
        scope: WatchScope,
        handler: impl FnMut(WatchEvent<T>) + Send + 'static,
    ) {
        self.unsynced.fetch_add(1, Ordering::AcqRel);
        self.scoped.push(watch(self.client.clone(), scope, counting_sync(self.sync_state(), handler)));
    }

    pub fn sync_state(&self) -> SyncState {
        SyncState(self.unsynced.clone())
    }

    pub(crate) fn into_tasks(self) -> Vec<BoxFuture<'static, ()>> {
        let sync_state = self.sync_state();
        let shared = self.shared.into_values().map(|informer| informer.run(self.client.clone(), sync_state.clone()));
        shared.chain(self.scoped).collect()
    }
}

/// The handlers of one kind, with its type erased.
trait SharedInformer: Any + Send {
    fn run(self: Box<Self>, client: Client, sync_state: SyncState) -> BoxFuture<'static, ()>;
}

impl<T: Watchable> SharedInformer for Vec<EventHandler<T>> {
    fn run(mut self: Box<Self>, client: Client, sync_state: SyncState) -> BoxFuture<'static, ()> {
        let dispatch = move |event: WatchEvent<T>| {
            for handler in self.iter_mut() {
                handler(event.clone());
            }
        };
        watch(client, WatchScope::default(), counting_sync(sync_state, dispatch))
    }
}

/// Counts a watch as synced only once its handler has seen the whole first list.
fn counting_sync<T>(state: SyncState, mut handler: impl FnMut(WatchEvent<T>)) -> impl FnMut(WatchEvent<T>) {
    move |event| {
        let is_synced = matches!(event, WatchEvent::Synced);
        handler(event);
        if is_synced {
            state.0.fetch_sub(1, Ordering::AcqRel);
        }
    }
}

/// Which objects of a kind to watch; by default, all.
#[derive(Clone, Debug, Default)]
pub struct WatchScope {
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

impl WatchScope {
    /// One object.
    pub fn named(namespace: Option<&str>, name: &str) -> Self {
        Self { namespace: namespace.map(Into::into), labels: None, fields: Some(format!("metadata.name={name}")) }
    }
}

/// A watch that is not shared, never ends, and retries every failure.
pub fn watch<T: Watchable>(
    client: Client,
    scope: WatchScope,
    handler: impl FnMut(WatchEvent<T>) + Send + 'static,
) -> BoxFuture<'static, ()> {
    watch_as(client, ApiResource::erase::<T>(&()), scope, handler)
}

/// [`watch`] for a view that fits more kinds than its own.
pub fn watch_as<T: Watchable>(
    client: Client,
    resource: ApiResource,
    scope: WatchScope,
    handler: impl FnMut(WatchEvent<T>) + Send + 'static,
) -> BoxFuture<'static, ()> {
    Reflector::new(client, resource, scope).run(handler)
}
