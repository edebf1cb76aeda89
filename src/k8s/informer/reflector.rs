//! One watch on the wire: objects as JSON text, retries, and the deletions that a fresh list reveals.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures::StreamExt;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{Unreadable, WatchEvent, WatchScope, Watchable};
use crate::api::Name;
use crate::api::meta::{ObjectId, without_managed_fields};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const MAX_RETRY: Duration = Duration::from_secs(5);

#[expect(clippy::large_enum_variant, reason = "it only passes through one call")]
pub(super) enum RawEvent {
    Applied(RawObject),
    Deleted(ObjectId),
    Synced,
}

impl RawEvent {
    pub fn parse<T: Watchable>(self) -> WatchEvent<T> {
        match self {
            Self::Deleted(id) => WatchEvent::Deleted(id),
            Self::Synced => WatchEvent::Synced,
            Self::Applied(raw) => match serde_json::from_str::<T>(raw.json.get()) {
                Ok(mut object) => {
                    object.meta_mut().managed_fields = None;
                    WatchEvent::Applied(Arc::new(object))
                }
                Err(plain) => {
                    // Tracking the path is slow, so it is done only once we know that it is needed.
                    let mut again = serde_json::Deserializer::from_str(raw.json.get());
                    let located = serde_path_to_error::deserialize::<_, T>(&mut again).err();
                    let error = located.map_or(plain.to_string(), |error| error.to_string());
                    let object = ObjectId::of(&raw.metadata);
                    tracing::warn!(kind = %T::kind(&()), %object, error, "cannot read a stored object; fix or delete it");
                    let metadata = full_metadata(&raw.json).unwrap_or(raw.metadata);
                    WatchEvent::Unreadable(Arc::new(Unreadable { metadata, error, json: raw.json }))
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
pub(super) async fn list_and_watch(
    client: Client,
    resource: ApiResource,
    scope: WatchScope,
    deliver: Box<dyn FnMut(RawEvent) + Send>,
) {
    let api: Api<RawObject> = match &scope.namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    };
    let config = watcher::Config { label_selector: scope.labels, field_selector: scope.fields, ..Default::default() };
    let mut events = pin!(watcher::watcher(api, config));
    let mut tracker = KnownObjects { deliver, known: HashMap::default(), listing: 0, synced: false };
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
                pause = MAX_RETRY.min(pause * 2);
            }
        }
    }
}

/// Remembers which objects exist, to turn a fresh list into deletions.
struct KnownObjects {
    deliver: Box<dyn FnMut(RawEvent) + Send>,
    /// By namespace and name: the UID, and the last list that had it.
    known: HashMap<(Name, Name), (Name, u32)>,
    listing: u32,
    synced: bool,
}

impl KnownObjects {
    fn handle(&mut self, event: Event<RawObject>) {
        match event {
            Event::Init => self.listing = self.listing.wrapping_add(1),
            Event::Apply(object) | Event::InitApply(object) => {
                let id = ObjectId::of(&object.metadata);
                let before = self.known.insert((id.namespace.clone(), id.name.clone()), (id.uid.clone(), self.listing));
                if let Some((uid, _)) = before.filter(|(uid, _)| *uid != id.uid) {
                    (self.deliver)(RawEvent::Deleted(ObjectId { uid, ..id }));
                }
                (self.deliver)(RawEvent::Applied(object));
            }
            Event::Delete(object) => {
                let id = ObjectId::of(&object.metadata);
                self.known.remove(&(id.namespace.clone(), id.name.clone()));
                (self.deliver)(RawEvent::Deleted(id));
            }
            Event::InitDone => {
                for ((namespace, name), (uid, _)) in self.known.extract_if(|_, (_, seen)| *seen != self.listing) {
                    (self.deliver)(RawEvent::Deleted(ObjectId { namespace, name, uid }));
                }
                if !std::mem::replace(&mut self.synced, true) {
                    (self.deliver)(RawEvent::Synced);
                }
            }
        }
    }
}

/// An object's JSON, with just the metadata that a watch needs.
#[derive(Clone, Debug)]
pub(super) struct RawObject {
    metadata: ObjectMeta,
    pub json: Box<RawValue>,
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
        let deliver = Box::new(move |change: RawEvent| sender.send(change.parse::<PodView>()).unwrap());
        let mut tracker = KnownObjects { deliver, known: HashMap::default(), listing: 0, synced: false };
        let first = [pod("a", "a1", json!(1)), pod("b", "b1", json!("high")), pod("c", "c1", json!(1))];
        let second = [pod("a", "a2", json!(1)), pod("c", "c1", json!(1))];
        for list in [&first[..], &second[..]] {
            tracker.handle(Event::Init);
            list.iter().for_each(|object| tracker.handle(Event::InitApply(object.clone())));
            tracker.handle(Event::InitDone);
        }
        let seen = receiver.try_iter().map(|change| match change {
            WatchEvent::Applied(pod) => format!("+{}", ObjectId::of(&pod.metadata).uid),
            WatchEvent::Unreadable(bad) => bad.error.split(':').next().unwrap().to_owned(),
            WatchEvent::Deleted(id) => format!("-{}", id.uid),
            WatchEvent::Synced => "synced".to_owned(),
        });
        assert_eq!(seen.collect::<Vec<_>>(), ["+a1", "spec.priority", "+c1", "synced", "-a1", "+a2", "+c1", "-b1"]);
    }
}
