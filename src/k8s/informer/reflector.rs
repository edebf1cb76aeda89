//! Lists and watches one kind, and restarts the watch when it fails. Follows client-go's `tools/cache` Reflector.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures::StreamExt;
use futures::future::BoxFuture;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{Freshness, Unreadable, WatchEvent, WatchScope, Watchable};
use crate::api::Uid;
use crate::api::meta::{NamespacedName, ObjectId, without_managed_fields};
use crate::k8s::Backoff;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const MAX_RETRY: Duration = Duration::from_secs(5);

pub struct Reflector {
    api: Api<RawObject>,
    freshness: Arc<Freshness>,
    config: watcher::Config,
    on_health: Option<Box<dyn FnMut(bool) + Send>>,
}

impl Reflector {
    pub fn new(client: Client, resource: ApiResource, scope: WatchScope) -> Self {
        let api = match &scope.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        };
        let config =
            watcher::Config { label_selector: scope.labels, field_selector: scope.fields, ..Default::default() };
        Self { api, freshness: Arc::new(Freshness::new(&resource.kind)), config, on_health: None }
    }

    pub(super) fn freshness(&self) -> Arc<Freshness> {
        self.freshness.clone()
    }

    pub fn page_size(self, objects: u32) -> Self {
        Self { config: self.config.page_size(objects), ..self }
    }

    /// Calls `handler` with false when the watch breaks, and with true when all that was delivered is current again.
    /// Every failure then costs a new list, because a resumed watch does not show when it has caught up.
    pub fn relist_on_error(self, handler: impl FnMut(bool) + Send + 'static) -> Self {
        Self { on_health: Some(Box::new(handler)), ..self }
    }

    /// Never ends, and retries every failure.
    pub fn run<T: Watchable>(self, mut handler: impl FnMut(WatchEvent<T>) + Send + 'static) -> BoxFuture<'static, ()> {
        Box::pin(self.list_and_watch(Box::new(move |event| handler(event.into_event(RawObject::parse)))))
    }

    /// [`Self::run`] for a kind that is known only at run time. Each object comes as its JSON.
    pub async fn run_untyped(self, handler: impl Fn(WatchEvent<Box<RawValue>>) + Send + 'static) {
        let as_json = |object: RawObject| WatchEvent::Applied(Arc::new(object.json));
        self.list_and_watch(Box::new(move |event| handler(event.into_event(as_json)))).await;
    }

    /// Every watch of berth's is started and restarted here. Not generic, so that it is compiled once for all kinds.
    async fn list_and_watch(mut self, handler: Box<dyn FnMut(RawEvent) + Send>) {
        let mut known = KnownObjects { handler, objects: HashMap::default(), list_number: 0, synced: false };
        let mut backoff = Backoff::new(FIRST_RETRY, MAX_RETRY);
        let mut events = watcher::watcher(self.api.clone(), self.config.clone()).boxed();
        let mut started = Instant::now();
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    // Init precedes every attempt, so it is no sign of health. Nor is a list, when every retry relists.
                    if !matches!(event, Event::Init) && self.on_health.is_none() {
                        backoff.reset();
                    }
                    let is_listed = matches!(event, Event::InitDone);
                    let is_current = !matches!(event, Event::Init | Event::InitApply(_));
                    known.handle(event);
                    if is_current {
                        self.freshness.mark_fresh();
                    }
                    if is_listed && let Some(on_health) = &mut self.on_health {
                        on_health(true);
                    }
                }
                Err(error) => {
                    tracing::warn!(kind = self.freshness.kind, %error, "watch failed; retrying");
                    // A resumed watch of a quiet kind would never show that it has recovered.
                    if matches!(&error, watcher::Error::InitialListFailed(_)) {
                        self.freshness.mark_stale();
                    }
                    if let Some(on_health) = &mut self.on_health {
                        on_health(false);
                        events = watcher::watcher(self.api.clone(), self.config.clone()).boxed();
                        if started.elapsed() > MAX_RETRY {
                            backoff.reset();
                        }
                    }
                    backoff.sleep().await;
                    started = Instant::now();
                }
            }
        }
    }
}

#[expect(clippy::large_enum_variant, reason = "it only passes through one call")]
enum RawEvent {
    Applied(RawObject),
    Deleted(ObjectId),
    Synced,
}

impl RawEvent {
    fn into_event<T>(self, parse: impl Fn(RawObject) -> WatchEvent<T>) -> WatchEvent<T> {
        match self {
            Self::Applied(object) => parse(object),
            Self::Deleted(id) => WatchEvent::Deleted(id),
            Self::Synced => WatchEvent::Synced,
        }
    }
}

/// Remembers which objects exist, to turn a fresh list into deletions.
struct KnownObjects {
    handler: Box<dyn FnMut(RawEvent) + Send>,
    /// Each object's UID, and the number of the last list that had it.
    objects: HashMap<NamespacedName, (Uid, u32)>,
    list_number: u32,
    synced: bool,
}

impl KnownObjects {
    fn handle(&mut self, event: Event<RawObject>) {
        match event {
            Event::Init => self.list_number = self.list_number.wrapping_add(1),
            Event::Apply(object) | Event::InitApply(object) => {
                let id = ObjectId::of(&object.metadata);
                let before = self.objects.insert((&id).into(), (id.uid.clone(), self.list_number));
                if let Some((uid, _)) = before.filter(|(uid, _)| *uid != id.uid) {
                    (self.handler)(RawEvent::Deleted(ObjectId { uid, ..id }));
                }
                (self.handler)(RawEvent::Applied(object));
            }
            Event::Delete(object) => {
                let id = ObjectId::of(&object.metadata);
                self.objects.remove(&NamespacedName::from(&id));
                (self.handler)(RawEvent::Deleted(id));
            }
            Event::InitDone => {
                for (key, (uid, _)) in self.objects.extract_if(|_, (_, listed_in)| *listed_in != self.list_number) {
                    (self.handler)(RawEvent::Deleted(ObjectId { namespace: key.namespace, name: key.name, uid }));
                }
                if !std::mem::replace(&mut self.synced, true) {
                    (self.handler)(RawEvent::Synced);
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

impl RawObject {
    fn parse<T: Watchable>(self) -> WatchEvent<T> {
        #[derive(Deserialize)]
        struct Object {
            #[serde(deserialize_with = "without_managed_fields")]
            metadata: ObjectMeta,
        }
        let Self { metadata, json } = self;
        let error = match serde_json::from_str::<T>(json.get()) {
            Ok(mut object) => {
                object.meta_mut().managed_fields = None;
                return WatchEvent::Applied(Arc::new(object));
            }
            Err(error) => error.to_string(),
        };
        // Tracking the path is slow, so it is done only once we know that it is needed.
        let with_path = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json.get()));
        let error = with_path.err().map_or(error, |error| error.to_string());
        let object = ObjectId::of(&metadata);
        tracing::warn!(kind = %T::kind(&()), %object, error, "cannot read a stored object; fix or delete it");
        let metadata = serde_json::from_str::<Object>(json.get()).map_or(metadata, |object| object.metadata);
        WatchEvent::Unreadable(Arc::new(Unreadable { metadata, error, json }))
    }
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
