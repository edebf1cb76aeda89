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
use crate::analysis::{ClusterModel, ClusterSnapshot, ManifestKey, RawManifest, ResourceKind, slim};
use crate::api::meta::without_managed_fields;
use crate::k8s::informer::{Reflector, SyncState, WatchEvent};

const PING: Duration = Duration::from_secs(3);
/// Readers get the lock after this many events.
const BATCH: usize = 2000;

#[derive(Clone)]
pub struct LiveSnapshot(Arc<Mutex<LiveState>>);

struct LiveState {
    cluster: ClusterModel,
    /// False for files, whose time stands still.
    is_watching: bool,
    /// How many watches have yet to finish their first list.
    unsynced: usize,
    outage: Option<String>,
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
        Self(Arc::new(Mutex::new(LiveState { cluster, is_watching: false, unsynced: 0, outage: None })))
    }

    /// The watches run on the current runtime for as long as that does.
    pub async fn watch(loader: &ClusterLoader) -> Result<Self> {
        let ListPlan { cluster, scopes, .. } = loader.plan_lists().await?;
        let live =
            Self(Arc::new(Mutex::new(LiveState { cluster, is_watching: true, unsynced: scopes.len(), outage: None })));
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
                state.cluster.set_time(Timestamp::now());
                for event in std::iter::once(first).chain(receiver.try_iter().take(BATCH)) {
                    match event {
                        LiveEvent::Applied(object) => state.cluster.put(object),
                        LiveEvent::Deleted(key) => state.cluster.remove(&key),
                        LiveEvent::Synced => state.unsynced -= 1,
                    }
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
                _ = tokio::task::spawn_blocking(move || live.0.lock().outage = outage).await;
                tokio::time::sleep(PING).await;
            }
        });
        Ok(live)
    }

    /// Blocks, and holds the lock during `query`. `None` until every kind has been listed.
    pub fn read<T>(&self, query: impl FnOnce(&mut ClusterSnapshot) -> T) -> Option<T> {
        let mut state = self.0.lock();
        if state.is_watching {
            state.cluster.set_time(Timestamp::now());
        }
        (state.unsynced == 0).then(|| query(&mut state.cluster.snapshot()))
    }

    /// Why the state may be out of date.
    pub fn outage(&self) -> Option<String> {
        self.0.lock().outage.clone()
    }
}
