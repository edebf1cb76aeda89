//! A cluster's state that watches keep up to date.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::ClusterLoader;
use super::cluster::ListPlan;
use crate::analysis::{ClusterModel, ClusterSnapshot, ManifestKey, ObjectMap, Packer, RawManifest, ResourceKind, slim};
use crate::api::meta::without_managed_fields;
use crate::k8s::informer::{Reflector, SyncState, WatchEvent};

const PING: Duration = Duration::from_secs(3);
/// How far the state's time runs past the last contact. Beyond that, the agents' Leases would seem to have run out.
const MAX_UNCONFIRMED: Duration = Duration::from_secs(10);
/// Readers get the lock after this many events.
const BATCH: usize = 2000;

#[derive(Clone)]
pub struct LiveSnapshot(Arc<Mutex<LiveState>>);

/// How current the state was when it was read.
#[derive(Default)]
pub struct Contact {
    /// Why it may be out of date.
    pub outage: Option<String>,
    /// When it was last known to be current. `None` for files.
    pub confirmed_at: Option<Timestamp>,
}

struct LiveState {
    cluster: ClusterModel,
    /// When the state was last known to be current. `None` for files, whose time stands still.
    confirmed_at: Option<Timestamp>,
    /// How many watches have yet to finish their first list.
    unsynced: usize,
    /// The objects until then.
    listed: ObjectMap,
    packer: Packer,
    outage: Option<String>,
}

impl LiveState {
    fn new(cluster: ClusterModel, confirmed_at: Option<Timestamp>, unsynced: usize) -> Self {
        Self { cluster, confirmed_at, unsynced, listed: ObjectMap::default(), packer: Packer::default(), outage: None }
    }

    /// A fresh list repeats every object. Applying them again would end their sharing with a trial's clone.
    fn has(&self, object: &RawManifest) -> bool {
        self.cluster.store().objects().get(&object.key).is_some_and(|known| known.json() == object.json())
    }

    /// The first lists go in together, so that ties in age are settled as for `berth why`, and not by name.
    fn apply(&mut self, event: LiveEvent) {
        match event {
            LiveEvent::Applied(object) if self.unsynced > 0 => self.listed.insert(object.packed(&mut self.packer)),
            LiveEvent::Applied(object) if self.has(&object) => {}
            LiveEvent::Applied(object) => self.cluster.put(object.packed(&mut self.packer)),
            LiveEvent::Deleted(key) if self.unsynced > 0 => self.listed.remove(&key),
            LiveEvent::Deleted(key) => self.cluster.remove(&key),
            LiveEvent::Synced => {
                self.unsynced -= 1;
                if self.unsynced == 0 {
                    self.cluster.put_all(std::mem::take(&mut self.listed).values().cloned().collect());
                }
            }
        }
    }

    fn advance_to(&mut self, now: Timestamp) {
        if let Some(confirmed_at) = self.confirmed_at {
            self.cluster.set_time(now.min(confirmed_at.checked_add(MAX_UNCONFIRMED).unwrap_or(now)));
        }
    }
}

/// Fits every kind. The watch is given the real one.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
struct AnyObject {
    #[serde(deserialize_with = "without_managed_fields")]
    metadata: ObjectMeta,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

enum LiveEvent {
    Applied(RawManifest),
    Deleted(ManifestKey),
    Synced,
}

fn live_event(kind: ResourceKind, event: WatchEvent<AnyObject>) -> Option<LiveEvent> {
    Some(match event {
        WatchEvent::Applied(object) => {
            let AnyObject { metadata, mut fields } = Arc::unwrap_or_clone(object);
            fields.insert("metadata".into(), json!(metadata));
            LiveEvent::Applied(slim(kind, fields.into()))
        }
        WatchEvent::Deleted(id) => LiveEvent::Deleted(kind.key(&id.namespace, &id.name)),
        WatchEvent::Synced => LiveEvent::Synced,
        WatchEvent::Unreadable(_) => return None,
    })
}

impl LiveSnapshot {
    pub fn fixed(cluster: ClusterModel) -> Self {
        Self(Arc::new(Mutex::new(LiveState::new(cluster, None, 0))))
    }

    /// The watches run on the current runtime for as long as that does.
    pub async fn watch(loader: &ClusterLoader) -> Result<Self> {
        let ListPlan { cluster, scopes, .. } = loader.plan_lists().await?;
        let live = Self(Arc::new(Mutex::new(LiveState::new(cluster, Some(Timestamp::now()), scopes.len()))));
        let (sender, receiver) = mpsc::channel();
        let watches = SyncState::default();
        for (kind, scope) in scopes {
            let sender = sender.clone();
            let handler = move |event| {
                if let Some(event) = live_event(kind, event) {
                    _ = sender.send(event);
                }
            };
            let reflector = Reflector::new(loader.client.kube().clone(), kind.resource(), scope);
            watches.track(&reflector);
            tokio::spawn(reflector.run(handler));
        }
        let (for_events, for_pings, client) = (live.clone(), live.clone(), loader.client.clone());
        std::thread::spawn(move || {
            while let Ok(first) = receiver.recv() {
                let mut state = for_events.0.lock();
                state.advance_to(Timestamp::now());
                for event in std::iter::once(first).chain(receiver.try_iter().take(BATCH)) {
                    state.apply(event);
                }
                parking_lot::MutexGuard::unlock_fair(state);
            }
        });
        // This notices a lost cluster sooner than a watch does, and can say why.
        tokio::spawn(async move {
            loop {
                let outage = match tokio::time::timeout(PING * 2, client.find("/api")).await {
                    Ok(result) => result.err().map(|error| error.root_cause().to_string()),
                    Err(_) => Some("it does not answer".into()),
                };
                let stale = watches.stalest().filter(|watch| watch.stale_for >= PING);
                let outage = outage.or(stale.map(|watch| format!("the {} watch is stale", watch.kind)));
                let live = for_pings.clone();
                let note = move || {
                    let mut state = live.0.lock();
                    if outage.is_none() {
                        state.confirmed_at = Some(Timestamp::now());
                    }
                    state.outage = outage;
                };
                _ = tokio::task::spawn_blocking(note).await;
                tokio::time::sleep(PING).await;
            }
        });
        Ok(live)
    }

    /// Blocks, and holds the lock during `query`. The answer is `None` until every kind has been listed.
    pub fn read<T>(&self, query: impl FnOnce(&mut ClusterSnapshot) -> T) -> (Option<T>, Contact) {
        let mut state = self.0.lock();
        state.advance_to(Timestamp::now());
        let answer = (state.unsynced == 0).then(|| query(&mut state.cluster.snapshot()));
        (answer, Contact { outage: state.outage.clone(), confirmed_at: state.confirmed_at })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_lists_go_in_once_all_are_complete() {
        let cluster = ClusterModel::new(Arc::default(), Timestamp::UNIX_EPOCH, Default::default());
        let (mut state, kind) = (LiveState::new(cluster, None, 2), ResourceKind::Namespace);
        let applied = |name: &str| LiveEvent::Applied(slim(kind, json!({"metadata": {"name": name}})));
        let deleted = |name: &str| LiveEvent::Deleted(kind.key("", name));
        let steps: [(LiveEvent, &[&str]); 7] = [
            (applied("a"), &[]),
            (applied("b"), &[]),
            (LiveEvent::Synced, &[]),
            (deleted("a"), &[]),
            (LiveEvent::Synced, &["b"]),
            (applied("c"), &["b", "c"]),
            (deleted("b"), &["c"]),
        ];
        for (event, names) in steps {
            state.apply(event);
            assert_eq!(Vec::from_iter(state.cluster.store().all(kind).map(|it| it.key.name.as_str())), names);
        }
    }

    #[test]
    fn only_a_changed_object_replaces_the_stored_one() {
        let cluster = ClusterModel::new(Arc::default(), Timestamp::UNIX_EPOCH, Default::default());
        let (mut state, kind) = (LiveState::new(cluster, None, 0), ResourceKind::Namespace);
        let [first, again, changed] = ["1", "1", "2"].map(|version| {
            state.apply(LiveEvent::Applied(slim(kind, json!({"metadata": {"name": "a", "resourceVersion": version}}))));
            state.cluster.store().get(kind, "", "a").unwrap().clone()
        });
        assert!(std::ptr::eq(&first.key, &again.key));
        assert_eq!(changed.value()["metadata"]["resourceVersion"], "2");
    }

    #[test]
    fn the_state_stops_ageing_soon_after_the_cluster_is_lost() {
        let at = |seconds| Timestamp::from_second(seconds).unwrap();
        let cluster = ClusterModel::new(Arc::default(), at(0), Default::default());
        let mut state = LiveState::new(cluster, Some(at(100)), 0);
        for (now, shown) in [(103, 103), (110, 110), (5000, 110)] {
            state.advance_to(at(now));
            assert_eq!(state.cluster.now(), at(shown));
        }
    }
}
