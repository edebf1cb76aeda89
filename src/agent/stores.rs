//! Copies of the few API objects that concern one node, cut down to what the agent needs.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::api::{DynamicObject, ObjectMeta};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::pods::LocalPod;
use super::{FIRST_RETRY, MAX_RETRY, publish};
use crate::api::Name;
use crate::api::meta::{ObjectId, without_managed_fields};
use crate::api::node::NodeInfoView;
use crate::api::pod::{PodView, is_extended_resource};
use crate::api::quantity::ResourceList;

/// Small pages keep the peak of memory low.
const PAGE_SIZE: u32 = 20;
/// More than a node loses between two looks at its checkpoints.
const DELETED_KEPT: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Store<T> {
    /// By the object's UID.
    pub objects: BTreeMap<Name, T>,
    /// The last state of those deleted most recently.
    pub deleted: VecDeque<T>,
    /// False until the first list is complete, and while the watch is broken.
    current: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct NodeIdentity {
    pub uid: Name,
    pub boot_id: Name,
    pub kubelet_version: Name,
    /// How many of each extended resource the node has, healthy or not.
    pub capacity: BTreeMap<Name, u32>,
}

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = Node)]
#[serde(default)]
struct AgentNodeView {
    #[serde(deserialize_with = "without_managed_fields")]
    metadata: ObjectMeta,
    status: NodeStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    capacity: ResourceList,
    node_info: NodeInfoView,
}

pub(super) struct ApiSnapshot {
    pub node: NodeIdentity,
    pub pods: Arc<Store<LocalPod>>,
    /// The stored report, or its absence, if that has changed since the last view.
    pub changed_report: Option<Option<DynamicObject>>,
}

type StoreReceiver<T> = watch::Receiver<Arc<Store<T>>>;

pub(super) struct Stores {
    node_name: String,
    node_missing: bool,
    node: StoreReceiver<NodeIdentity>,
    pods: StoreReceiver<LocalPod>,
    report: StoreReceiver<DynamicObject>,
    report_seen: Option<Option<String>>,
    _watches: JoinSet<()>,
}

impl Stores {
    pub fn start(client: &Client, node_name: &str) -> Self {
        let mut informers = JoinSet::new();
        let (named, bound) = (format!("metadata.name={node_name}"), format!("spec.nodeName={node_name}"));
        Self {
            node_name: node_name.to_owned(),
            node_missing: false,
            node: follow(&mut informers, Api::all(client.clone()), &named, node_facts, 0),
            pods: follow(&mut informers, Api::<PodView>::all(client.clone()), &bound, LocalPod::of, DELETED_KEPT),
            report: follow(&mut informers, publish::reports(client.clone()), &named, |report| report, 0),
            report_seen: None,
            _watches: informers,
        }
    }

    /// `None` while a watch is not current, or the Node does not exist.
    pub fn view(&mut self) -> Option<ApiSnapshot> {
        let (nodes, reports) = (self.node.borrow_and_update(), self.report.borrow_and_update());
        let pods = self.pods.borrow_and_update().clone();
        if !(nodes.current && pods.current && reports.current) {
            return None;
        }
        let node = nodes.objects.values().next().cloned();
        if !std::mem::replace(&mut self.node_missing, node.is_none()) && node.is_none() {
            tracing::warn!(node = self.node_name, "there is no such Node; waiting for it. Is --node-name right?");
        }
        let node = node?;
        let report = reports.objects.values().next();
        let version = Some(report.and_then(|report| report.metadata.resource_version.clone()));
        let changed = std::mem::replace(&mut self.report_seen, version) != self.report_seen;
        Some(ApiSnapshot { node, pods, changed_report: changed.then(|| report.cloned()) })
    }

    pub async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.node.changed() => {}
            Ok(()) = self.pods.changed() => {}
            Ok(()) = self.report.changed() => {}
            else => std::future::pending().await,
        }
    }
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), deleted: VecDeque::new(), current: false }
    }
}

impl<T> Store<T> {
    fn remove(&mut self, uid: &str, departed_kept: usize) {
        if let Some(last) = self.objects.remove(uid) {
            self.deleted.push_front(last);
            self.deleted.truncate(departed_kept);
        }
    }

    fn replace(&mut self, listed: BTreeMap<Name, T>, departed_kept: usize) {
        let gone: Vec<Name> = self.objects.keys().filter(|uid| !listed.contains_key(*uid)).cloned().collect();
        gone.iter().for_each(|uid| self.remove(uid, departed_kept));
        (self.objects, self.current) = (listed, true);
    }
}

fn node_facts(node: AgentNodeView) -> NodeIdentity {
    let extended = node.status.capacity.iter().filter(|(name, _)| is_extended_resource(name));
    let counts =
        extended.filter_map(|(name, amount)| Some((name.clone(), (amount.millis().ok()? / 1000).try_into().ok()?)));
    NodeIdentity {
        uid: ObjectId::of(&node.metadata).uid,
        capacity: counts.collect(),
        boot_id: node.status.node_info.boot_id,
        kubelet_version: node.status.node_info.kubelet_version,
    }
}

fn follow<K, T>(
    informers: &mut JoinSet<()>,
    api: Api<K>,
    fields: &str,
    reduce: fn(K) -> T,
    departed_kept: usize,
) -> StoreReceiver<T>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: Clone + PartialEq + Send + Sync + 'static,
{
    let (sender, feed) = watch::channel(Arc::default());
    let config = watcher::Config::default().fields(fields).page_size(PAGE_SIZE);
    let follower = StoreWriter { sender, reduce, deleted_kept: departed_kept };
    informers.spawn(async move {
        let mut retry = FIRST_RETRY;
        loop {
            let began = tokio::time::Instant::now();
            // Starting afresh after any error is the only way to learn when the copy is current again.
            if let Err(error) = follower.run(api.clone(), config.clone()).await {
                tracing::warn!(%error, path = api.resource_url(), "watch failed; retrying");
            }
            follower.update(|store| store.current = false);
            retry = if began.elapsed() > MAX_RETRY { FIRST_RETRY } else { MAX_RETRY.min(retry * 2) };
            tokio::time::sleep(retry).await;
        }
    });
    feed
}

struct StoreWriter<K, T> {
    sender: watch::Sender<Arc<Store<T>>>,
    reduce: fn(K) -> T,
    deleted_kept: usize,
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static, T: Clone + PartialEq> StoreWriter<K, T> {
    async fn run(&self, api: Api<K>, config: watcher::Config) -> Result<(), watcher::Error> {
        let mut events = pin!(watcher::watcher(api, config));
        let mut listed = BTreeMap::new();
        while let Some(event) = events.try_next().await? {
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(object) => listed.extend([self.entry(object)]),
                Event::InitDone => self.update(|all| all.replace(std::mem::take(&mut listed), self.deleted_kept)),
                Event::Delete(object) => self.update(|all| all.remove(&self.entry(object).0, self.deleted_kept)),
                Event::Apply(object) => {
                    let (uid, facts) = self.entry(object);
                    if self.sender.borrow().objects.get(&uid) != Some(&facts) {
                        self.update(|all| all.objects.extend([(uid, facts)]));
                    }
                }
            }
        }
        Ok(())
    }

    fn entry(&self, object: K) -> (Name, T) {
        (ObjectId::of(object.meta()).uid, (self.reduce)(object))
    }

    fn update(&self, change: impl FnOnce(&mut Store<T>)) {
        self.sender.send_modify(|store| change(Arc::make_mut(store)));
    }
}
