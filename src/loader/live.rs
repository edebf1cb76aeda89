//! A picture that follows the cluster.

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
use crate::analysis::{ClusterSnapshot, ManifestKey, RawManifest, ResourceKind, slim};
use crate::api::meta::without_managed_fields;
use crate::k8s::informer::{WatchEvent, watch_as};

const PING: Duration = Duration::from_secs(3);
/// Questions get their turn after this many changes.
const BATCH: usize = 2000;

#[derive(Clone)]
pub struct LiveSnapshot(Arc<Mutex<LiveState>>);

struct LiveState {
    snapshot: ClusterSnapshot,
    /// False for files, whose time stands still.
    is_watching: bool,
    unlisted: usize,
    outage: Option<String>,
}

/// Fits every kind. The watch is told which one it is.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
struct AnyObject {
    #[serde(deserialize_with = "without_managed_fields")]
    metadata: ObjectMeta,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

enum LiveEvent {
    Put(RawManifest),
    Gone(ManifestKey),
    Listed,
}

fn news(sort: ResourceKind, change: WatchEvent<AnyObject>) -> Option<LiveEvent> {
    Some(match change {
        WatchEvent::Applied(object) => {
            let AnyObject { metadata, mut fields } = Arc::unwrap_or_clone(object);
            fields.insert("metadata".into(), json!(metadata));
            LiveEvent::Put(slim(sort, fields.into()))
        }
        WatchEvent::Deleted(id) => LiveEvent::Gone(sort.key(&id.namespace, &id.name)),
        WatchEvent::Synced => LiveEvent::Listed,
        WatchEvent::Unreadable(_) => return None,
    })
}

impl LiveSnapshot {
    pub fn fixed(snapshot: ClusterSnapshot) -> Self {
        Self(Arc::new(Mutex::new(LiveState { snapshot, is_watching: false, unlisted: 0, outage: None })))
    }

    /// The watches run on the current runtime for as long as that does.
    pub async fn watch(cluster: &ClusterLoader) -> Result<Self> {
        let ListPlan { snapshot, scopes, .. } = cluster.plan_lists().await?;
        let live =
            Self(Arc::new(Mutex::new(LiveState { snapshot, is_watching: true, unlisted: scopes.len(), outage: None })));
        let (sender, receiver) = mpsc::channel();
        for (sort, scope) in scopes {
            let sender = sender.clone();
            let deliver = move |change| news(sort, change).into_iter().for_each(|news| _ = sender.send(news));
            tokio::spawn(watch_as(cluster.client.0.clone(), sort.resource(), scope, deliver));
        }
        let (for_news, for_pings, client) = (live.clone(), live.clone(), cluster.client.clone());
        std::thread::spawn(move || {
            while let Ok(first) = receiver.recv() {
                let mut state = for_news.0.lock();
                state.snapshot.now = Timestamp::now();
                std::iter::once(first).chain(receiver.try_iter().take(BATCH)).for_each(|news| state.take(news));
                parking_lot::MutexGuard::unlock_fair(state);
            }
        });
        // A watch retries in silence, so this is what tells a quiet cluster from a lost one.
        tokio::spawn(async move {
            loop {
                let answer = tokio::time::timeout(PING * 2, client.find("/api")).await;
                let outage = answer.map_or(Some("it does not answer".into()), |it| {
                    it.err().map(|error| error.root_cause().to_string())
                });
                let live = for_pings.clone();
                _ = tokio::task::spawn_blocking(move || live.0.lock().outage = outage).await;
                tokio::time::sleep(PING).await;
            }
        });
        Ok(live)
    }

    /// It blocks. `None` until every kind has been listed.
    pub fn read<T>(&self, question: impl FnOnce(&mut ClusterSnapshot) -> T) -> Option<T> {
        let mut state = self.0.lock();
        (state.unlisted == 0).then_some(())?;
        if state.is_watching {
            state.snapshot.now = Timestamp::now();
            state.snapshot.observe();
        }
        Some(question(&mut state.snapshot))
    }

    /// Why the picture may be out of date.
    pub fn outage(&self) -> Option<String> {
        self.0.lock().outage.clone()
    }
}

impl LiveState {
    fn take(&mut self, news: LiveEvent) {
        match news {
            LiveEvent::Put(object) => self.snapshot.put(object),
            LiveEvent::Gone(key) => self.snapshot.remove(&key),
            LiveEvent::Listed => self.unlisted -= 1,
        }
    }
}
