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

use super::pods::PodFacts;
use super::{FIRST_RETRY, LONGEST_RETRY, publish};
use crate::api::Name;
use crate::api::meta::{ObjectId, without_managed_fields};
use crate::api::node::NodeInfoView;
use crate::api::pod::{PodView, is_extended_resource};
use crate::api::quantity::ResourceList;

/// Small pages keep the peak of memory low.
const PAGE_SIZE: u32 = 20;
/// More than a node loses between two looks at its checkpoints.
const DEPARTED_KEPT: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Mirror<T> {
    /// By the object's UID.
    pub present: BTreeMap<Name, T>,
    /// The last state of those deleted most recently.
    pub departed: VecDeque<T>,
    /// False until the first list is complete, and while the watch is broken.
    current: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct NodeFacts {
    pub uid: Name,
    pub boot_id: Name,
    pub kubelet_version: Name,
    /// How many of each extended resource the node has, healthy or not.
    pub capacity: BTreeMap<Name, u32>,
}

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = Node)]
#[serde(default)]
struct NodeObject {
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

pub(super) struct View {
    pub node: NodeFacts,
    pub pods: Arc<Mirror<PodFacts>>,
    /// The stored report, or its absence, if that has changed since the last view.
    pub changed_report: Option<Option<DynamicObject>>,
}

type Feed<T> = watch::Receiver<Arc<Mirror<T>>>;

pub(super) struct Mirrors {
    node_name: String,
    node_missing: bool,
    node: Feed<NodeFacts>,
    pods: Feed<PodFacts>,
    report: Feed<DynamicObject>,
    report_seen: Option<Option<String>>,
    _watches: JoinSet<()>,
}

impl Mirrors {
    pub fn start(client: &Client, node_name: &str) -> Self {
        let mut watches = JoinSet::new();
        let (named, bound) = (format!("metadata.name={node_name}"), format!("spec.nodeName={node_name}"));
        Self {
            node_name: node_name.to_owned(),
            node_missing: false,
            node: follow(&mut watches, Api::all(client.clone()), &named, node_facts, 0),
            pods: follow(&mut watches, Api::<PodView>::all(client.clone()), &bound, PodFacts::of, DEPARTED_KEPT),
            report: follow(&mut watches, publish::reports(client.clone()), &named, |report| report, 0),
            report_seen: None,
            _watches: watches,
        }
    }

    /// `None` while a watch is not current, or the Node does not exist.
    pub fn view(&mut self) -> Option<View> {
        let (nodes, reports) = (self.node.borrow_and_update(), self.report.borrow_and_update());
        let pods = self.pods.borrow_and_update().clone();
        if !(nodes.current && pods.current && reports.current) {
            return None;
        }
        let node = nodes.present.values().next().cloned();
        if !std::mem::replace(&mut self.node_missing, node.is_none()) && node.is_none() {
            tracing::warn!(node = self.node_name, "there is no such Node; waiting for it. Is --node-name right?");
        }
        let node = node?;
        let report = reports.present.values().next();
        let version = Some(report.and_then(|report| report.metadata.resource_version.clone()));
        let changed = std::mem::replace(&mut self.report_seen, version) != self.report_seen;
        Some(View { node, pods, changed_report: changed.then(|| report.cloned()) })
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

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        Self { present: BTreeMap::new(), departed: VecDeque::new(), current: false }
    }
}

impl<T> Mirror<T> {
    fn remove(&mut self, uid: &str, departed_kept: usize) {
        if let Some(last) = self.present.remove(uid) {
            self.departed.push_front(last);
            self.departed.truncate(departed_kept);
        }
    }

    fn replace(&mut self, listed: BTreeMap<Name, T>, departed_kept: usize) {
        let gone: Vec<Name> = self.present.keys().filter(|uid| !listed.contains_key(*uid)).cloned().collect();
        gone.iter().for_each(|uid| self.remove(uid, departed_kept));
        (self.present, self.current) = (listed, true);
    }
}

fn node_facts(node: NodeObject) -> NodeFacts {
    let extended = node.status.capacity.iter().filter(|(name, _)| is_extended_resource(name));
    let counts =
        extended.filter_map(|(name, amount)| Some((name.clone(), (amount.millis().ok()? / 1000).try_into().ok()?)));
    NodeFacts {
        uid: ObjectId::of(&node.metadata).uid,
        capacity: counts.collect(),
        boot_id: node.status.node_info.boot_id,
        kubelet_version: node.status.node_info.kubelet_version,
    }
}

fn follow<K, T>(
    watches: &mut JoinSet<()>,
    api: Api<K>,
    fields: &str,
    reduce: fn(K) -> T,
    departed_kept: usize,
) -> Feed<T>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: Clone + PartialEq + Send + Sync + 'static,
{
    let (sender, feed) = watch::channel(Arc::default());
    let config = watcher::Config::default().fields(fields).page_size(PAGE_SIZE);
    let follower = Follower { sender, reduce, departed_kept };
    watches.spawn(async move {
        let mut retry = FIRST_RETRY;
        loop {
            let began = tokio::time::Instant::now();
            // Starting afresh after any error is the only way to learn when the copy is current again.
            if let Err(error) = follower.run(api.clone(), config.clone()).await {
                tracing::warn!(%error, path = api.resource_url(), "watch failed; retrying");
            }
            follower.update(|mirror| mirror.current = false);
            retry = if began.elapsed() > LONGEST_RETRY { FIRST_RETRY } else { LONGEST_RETRY.min(retry * 2) };
            tokio::time::sleep(retry).await;
        }
    });
    feed
}

struct Follower<K, T> {
    sender: watch::Sender<Arc<Mirror<T>>>,
    reduce: fn(K) -> T,
    departed_kept: usize,
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static, T: Clone + PartialEq> Follower<K, T> {
    async fn run(&self, api: Api<K>, config: watcher::Config) -> Result<(), watcher::Error> {
        let mut events = pin!(watcher::watcher(api, config));
        let mut listed = BTreeMap::new();
        while let Some(event) = events.try_next().await? {
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(object) => listed.extend([self.entry(object)]),
                Event::InitDone => self.update(|all| all.replace(std::mem::take(&mut listed), self.departed_kept)),
                Event::Delete(object) => self.update(|all| all.remove(&self.entry(object).0, self.departed_kept)),
                Event::Apply(object) => {
                    let (uid, facts) = self.entry(object);
                    if self.sender.borrow().present.get(&uid) != Some(&facts) {
                        self.update(|all| all.present.extend([(uid, facts)]));
                    }
                }
            }
        }
        Ok(())
    }

    fn entry(&self, object: K) -> (Name, T) {
        (ObjectId::of(object.meta()).uid, (self.reduce)(object))
    }

    fn update(&self, change: impl FnOnce(&mut Mirror<T>)) {
        self.sender.send_modify(|mirror| change(Arc::make_mut(mirror)));
    }
}
