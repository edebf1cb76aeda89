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

use super::Cluster;
use super::cluster::Survey;
use crate::api::meta::without_managed_fields;
use crate::controller::watch::{Change, watch_as};
use crate::insight::{Key, Object, Picture, Sort, slim};

const PING: Duration = Duration::from_secs(3);
/// Questions get their turn after this many changes.
const BATCH: usize = 2000;

#[derive(Clone)]
pub struct Live(Arc<Mutex<State>>);

struct State {
    picture: Picture,
    /// False for files, whose time stands still.
    follows: bool,
    unlisted: usize,
    outage: Option<String>,
}

/// Fits every kind. The watch is told which one it is.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
struct Any {
    #[serde(deserialize_with = "without_managed_fields")]
    metadata: ObjectMeta,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

enum News {
    Put(Object),
    Gone(Key),
    Listed,
}

fn news(sort: Sort, change: Change<Any>) -> Option<News> {
    Some(match change {
        Change::Applied(object) => {
            let Any { metadata, mut fields } = Arc::unwrap_or_clone(object);
            fields.insert("metadata".into(), json!(metadata));
            News::Put(slim(sort, fields.into()))
        }
        Change::Deleted(id) => News::Gone(sort.key(&id.namespace, &id.name)),
        Change::Synced => News::Listed,
        Change::Unreadable(_) => return None,
    })
}

impl Live {
    pub fn still(picture: Picture) -> Self {
        Self(Arc::new(Mutex::new(State { picture, follows: false, unlisted: 0, outage: None })))
    }

    /// The watches run on the current runtime for as long as that does.
    pub async fn follow(cluster: &Cluster) -> Result<Self> {
        let Survey { picture, scopes, .. } = cluster.survey().await?;
        let live = Self(Arc::new(Mutex::new(State { picture, follows: true, unlisted: scopes.len(), outage: None })));
        let (sender, receiver) = mpsc::channel();
        for (sort, scope) in scopes {
            let sender = sender.clone();
            let deliver = move |change| news(sort, change).into_iter().for_each(|news| _ = sender.send(news));
            tokio::spawn(watch_as(cluster.remote.0.clone(), sort.resource(), scope, deliver));
        }
        let (for_news, for_pings, remote) = (live.clone(), live.clone(), cluster.remote.clone());
        std::thread::spawn(move || {
            while let Ok(first) = receiver.recv() {
                let mut state = for_news.0.lock();
                state.picture.now = Timestamp::now();
                std::iter::once(first).chain(receiver.try_iter().take(BATCH)).for_each(|news| state.take(news));
                parking_lot::MutexGuard::unlock_fair(state);
            }
        });
        // A watch retries in silence, so this is what tells a quiet cluster from a lost one.
        tokio::spawn(async move {
            loop {
                let answer = tokio::time::timeout(PING * 2, remote.find("/api")).await;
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
    pub fn ask<T>(&self, question: impl FnOnce(&mut Picture) -> T) -> Option<T> {
        let mut state = self.0.lock();
        (state.unlisted == 0).then_some(())?;
        if state.follows {
            state.picture.now = Timestamp::now();
            state.picture.observe();
        }
        Some(question(&mut state.picture))
    }

    /// Why the picture may be out of date.
    pub fn outage(&self) -> Option<String> {
        self.0.lock().outage.clone()
    }
}

impl State {
    fn take(&mut self, news: News) {
        match news {
            News::Put(object) => self.picture.put(object),
            News::Gone(key) => self.picture.remove(&key),
            News::Listed => self.unlisted -= 1,
        }
    }
}
