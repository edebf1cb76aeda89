//! One watch per kind, shared by every controller that wants it. A bad object is reported and the rest go on.

use std::any::{Any, TypeId};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use futures::StreamExt;
use futures::future::BoxFuture;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::api::Name;
use crate::api::meta::{ObjectId, without_managed_fields};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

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

#[expect(clippy::large_enum_variant, reason = "it only passes through one call")]
enum RawChange {
    Applied(RawObject),
    Deleted(ObjectId),
    Synced,
}

impl RawChange {
    fn parse<T: Watchable>(self) -> Change<T> {
        match self {
            Self::Deleted(id) => Change::Deleted(id),
            Self::Synced => Change::Synced,
            Self::Applied(raw) => match serde_json::from_str::<T>(raw.json.get()) {
                Ok(mut object) => {
                    object.meta_mut().managed_fields = None;
                    Change::Applied(Arc::new(object))
                }
                Err(plain) => {
                    // Tracking the path is slow, so it is done only once we know that it is needed.
                    let mut again = serde_json::Deserializer::from_str(raw.json.get());
                    let located = serde_path_to_error::deserialize::<_, T>(&mut again).err();
                    let error = located.map_or(plain.to_string(), |error| error.to_string());
                    let object = ObjectId::of(&raw.metadata);
                    tracing::warn!(kind = %T::kind(&()), %object, error, "cannot read a stored object; fix or delete it");
                    let metadata = full_metadata(&raw.json).unwrap_or(raw.metadata);
                    Change::Unreadable(Arc::new(Unreadable { metadata, error, json: raw.json }))
                }
            },
        }
    }
}

fn full_metadata(json: &RawValue) -> Option<ObjectMeta> {
    #[derive(Deserialize)]
    struct Object {
        #[serde(deserialize_with = "without_managed_fields")]
        metadata: ObjectMeta,
    }
    serde_json::from_str::<Object>(json.get()).ok().map(|object| object.metadata)
}

/// Not generic, so that the watcher is compiled once for all kinds.
async fn watch_raw(client: Client, resource: ApiResource, scope: Scope, deliver: Box<dyn FnMut(RawChange) + Send>) {
    let api: Api<RawObject> = match &scope.namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    };
    let config = watcher::Config { label_selector: scope.labels, field_selector: scope.fields, ..Default::default() };
    let mut events = pin!(watcher::watcher(api, config));
    let mut tracker = Tracker { deliver, known: HashMap::default(), listing: 0, synced: false };
    let mut pause = FIRST_RETRY;
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => {
                // Init comes before every attempt to list, so it is no sign of health.
                if !matches!(event, Event::Init) {
                    pause = FIRST_RETRY;
                }
                tracker.handle(event);
            }
            Err(error) => {
                tracing::warn!(kind = resource.kind, %error, "watch failed; retrying");
                tokio::time::sleep(pause).await;
                pause = LONGEST_RETRY.min(pause * 2);
            }
        }
    }
}

/// Remembers which objects exist, to turn a fresh list into deletions.
struct Tracker {
    deliver: Box<dyn FnMut(RawChange) + Send>,
    /// By namespace and name: the UID, and the last list that had it.
    known: HashMap<(Name, Name), (Name, u32)>,
    listing: u32,
    synced: bool,
}

impl Tracker {
    fn handle(&mut self, event: Event<RawObject>) {
        match event {
            Event::Init => self.listing = self.listing.wrapping_add(1),
            Event::Apply(object) | Event::InitApply(object) => {
                let id = ObjectId::of(&object.metadata);
                let before = self.known.insert((id.namespace.clone(), id.name.clone()), (id.uid.clone(), self.listing));
                if let Some((uid, _)) = before.filter(|(uid, _)| *uid != id.uid) {
                    (self.deliver)(RawChange::Deleted(ObjectId { uid, ..id }));
                }
                (self.deliver)(RawChange::Applied(object));
            }
            Event::Delete(object) => {
                let id = ObjectId::of(&object.metadata);
                self.known.remove(&(id.namespace.clone(), id.name.clone()));
                (self.deliver)(RawChange::Deleted(id));
            }
            Event::InitDone => {
                for ((namespace, name), (uid, _)) in self.known.extract_if(|_, (_, seen)| *seen != self.listing) {
                    (self.deliver)(RawChange::Deleted(ObjectId { namespace, name, uid }));
                }
                if !std::mem::replace(&mut self.synced, true) {
                    (self.deliver)(RawChange::Synced);
                }
            }
        }
    }
}

/// An object's JSON, with just the metadata that a watch needs.
#[derive(Clone, Debug)]
struct RawObject {
    metadata: ObjectMeta,
    json: Box<RawValue>,
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Identity,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity {
            namespace: Option<String>,
            name: Option<String>,
            uid: Option<String>,
            resource_version: Option<String>,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Identity { namespace, name, uid, resource_version } =
            serde_json::from_str::<Object>(json.get()).map_err(D::Error::custom)?.metadata;
        Ok(Self { metadata: ObjectMeta { namespace, name, uid, resource_version, ..ObjectMeta::default() }, json })
    }
}

impl Resource for RawObject {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use serde_json::json;

    use super::*;
    use crate::api::pod::PodView;

    fn pod(name: &str, uid: &str, priority: serde_json::Value) -> RawObject {
        let object = json!({"metadata": {"name": name, "uid": uid}, "spec": {"priority": priority}});
        serde_json::from_str(&object.to_string()).unwrap()
    }

    #[test]
    fn a_second_list_shows_what_went_and_a_bad_object_stops_nothing() {
        let (sender, receiver) = mpsc::channel();
        let deliver = Box::new(move |change: RawChange| sender.send(change.parse::<PodView>()).unwrap());
        let mut tracker = Tracker { deliver, known: HashMap::default(), listing: 0, synced: false };
        let first = [pod("a", "a1", json!(1)), pod("b", "b1", json!("high")), pod("c", "c1", json!(1))];
        let second = [pod("a", "a2", json!(1)), pod("c", "c1", json!(1))];
        for list in [&first[..], &second[..]] {
            tracker.handle(Event::Init);
            list.iter().for_each(|object| tracker.handle(Event::InitApply(object.clone())));
            tracker.handle(Event::InitDone);
        }
        let seen = receiver.try_iter().map(|change| match change {
            Change::Applied(pod) => format!("+{}", ObjectId::of(&pod.metadata).uid),
            Change::Unreadable(bad) => bad.error.split(':').next().unwrap().to_owned(),
            Change::Deleted(id) => format!("-{}", id.uid),
            Change::Synced => "synced".to_owned(),
        });
        assert_eq!(seen.collect::<Vec<_>>(), ["+a1", "spec.priority", "+c1", "synced", "-a1", "+a2", "+c1", "-b1"]);
    }
}
