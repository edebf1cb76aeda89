//! Shared informers: one watch per kind, for every controller that adds a handler. They keep no objects.
//!
//! Every watch is a [`Reflector`], which restarts it, and reports a bad object without stalling the rest.

pub mod dynamic;
pub(super) mod freshness;
mod known_objects;
mod list_watch;
mod raw_object;
mod reflector;

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use kube::api::{ApiResource, ObjectMeta};
use kube::{Client, Resource};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use self::freshness::Freshness;
pub use self::freshness::StaleWatch;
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
    shared: BTreeMap<TypeId, (Reflector, Box<dyn SharedInformer>)>,
    scoped: Vec<BoxFuture<'static, ()>>,
    state: SyncState,
}

/// Whether the watches of one [`Informers`] have delivered their first lists, and are still current.
///
/// Kinds that are watched [dynamically](dynamic) do not count, so that one broken CRD holds up only its own jobs.
#[derive(Clone, Default)]
pub struct SyncState {
    unsynced: Arc<AtomicUsize>,
    watches: Arc<RwLock<Vec<Arc<Freshness>>>>,
}

impl SyncState {
    /// Once true, it stays so.
    pub fn is_synced(&self) -> bool {
        self.unsynced.load(Ordering::Acquire) == 0
    }

    /// `None` while every watch is fresh.
    pub fn stale_for(&self) -> Option<Duration> {
        self.watches.read().iter().filter_map(|watch| watch.stale_for()).max()
    }

    /// The watch that has been stale for longest.
    pub fn stalest(&self) -> Option<StaleWatch> {
        let watches = self.watches.read();
        let stale = watches.iter().filter_map(|watch| Some((watch.stale_for()?, &watch.kind)));
        stale.max().map(|(stale_for, kind)| StaleWatch { kind: kind.clone(), stale_for })
    }

    /// Up to where the handlers of every watch of `kind` have seen its changes; 0 if that is unknown.
    pub fn resource_version(&self, kind: &str) -> u64 {
        let watches = self.watches.read();
        let of_kind = watches.iter().filter(|watch| watch.kind == kind);
        of_kind.map(|watch| watch.resource_version.load(Ordering::Acquire)).min().unwrap_or(0)
    }

    /// For a caller that knows of a change that the watch of `kind` should have delivered by now. If that watch stays
    /// silent for 2 s more, it is reopened without waiting for its deadline. A false alarm costs some new connections.
    pub fn report_missed_event(&self, kind: &str) {
        for watch in self.watches.read().iter().filter(|watch| watch.kind == kind) {
            watch.missed_event.notify_waiters();
        }
    }

    /// Makes a reflector count for staleness, but not for [`Self::is_synced`].
    pub fn track(&self, reflector: &Reflector) {
        self.watches.write().push(reflector.freshness());
    }

    /// A reflector that counts for this state.
    fn reflector<T: Watchable>(&self, client: &Client, scope: WatchScope) -> Reflector {
        let reflector = Reflector::new(client.clone(), ApiResource::erase::<T>(&()), scope);
        self.unsynced.fetch_add(1, Ordering::AcqRel);
        self.track(&reflector);
        reflector
    }
}

impl Informers {
    pub fn new(client: Client) -> Self {
        Self { client, shared: BTreeMap::new(), scoped: Vec::new(), state: SyncState::default() }
    }

    /// Handlers of the same type share one watch, and are called in turn on its task: they must be quick.
    pub fn add_handler<T: Watchable>(&mut self, handler: impl FnMut(WatchEvent<T>) + Send + 'static) {
        let (_, informer) = self.shared.entry(TypeId::of::<T>()).or_insert_with(|| {
            (self.state.reflector::<T>(&self.client, WatchScope::default()), Box::new(Vec::<EventHandler<T>>::new()))
        });
        let informer: &mut dyn Any = &mut **informer;
        if let Some(handlers) = informer.downcast_mut::<Vec<EventHandler<T>>>() {
            handlers.push(Box::new(handler));
        }
    }

    /// For a kind whose CRD, or the right to read it, may be missing. It then counts as synced, with no objects,
    /// and is watched from the moment that changes.
    pub fn add_optional_handler<T: Watchable>(&mut self, handler: impl FnMut(WatchEvent<T>) + Send + 'static) {
        self.add_handler(handler);
        if let Some((reflector, _)) = self.shared.get_mut(&TypeId::of::<T>()) {
            reflector.is_optional = true;
        }
    }

    /// A watch of part of a kind. Nobody shares it, but it counts for [`SyncState`].
    pub fn add_scoped_handler<T: Watchable>(
        &mut self,
        scope: WatchScope,
        handler: impl FnMut(WatchEvent<T>) + Send + 'static,
    ) {
        let reflector = self.state.reflector::<T>(&self.client, scope);
        self.scoped.push(reflector.run(counting_sync(self.sync_state(), handler)));
    }

    pub fn sync_state(&self) -> SyncState {
        self.state.clone()
    }

    pub(crate) fn into_tasks(self) -> Vec<BoxFuture<'static, ()>> {
        let shared = self.shared.into_values().map(|(reflector, informer)| informer.run(reflector, self.state.clone()));
        shared.chain(self.scoped).collect()
    }
}

/// The handlers of one kind, with its type erased.
trait SharedInformer: Any + Send {
    fn run(self: Box<Self>, reflector: Reflector, sync_state: SyncState) -> BoxFuture<'static, ()>;
}

impl<T: Watchable> SharedInformer for Vec<EventHandler<T>> {
    fn run(mut self: Box<Self>, reflector: Reflector, sync_state: SyncState) -> BoxFuture<'static, ()> {
        let dispatch = move |event: WatchEvent<T>| {
            for handler in self.iter_mut() {
                handler(event.clone());
            }
        };
        reflector.run(counting_sync(sync_state, dispatch))
    }
}

/// Counts a watch as synced only once its handler has seen the whole first list.
fn counting_sync<T>(state: SyncState, mut handler: impl FnMut(WatchEvent<T>)) -> impl FnMut(WatchEvent<T>) {
    move |event| {
        let is_synced = matches!(event, WatchEvent::Synced);
        handler(event);
        if is_synced {
            state.unsynced.fetch_sub(1, Ordering::AcqRel);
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
