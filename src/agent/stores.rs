//! Copies of the few API objects that concern one node, cut down to what the agent needs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use kube::api::{ApiResource, ObjectMeta};
use kube::{Client, Resource};
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::pods::LocalPod;
use super::publish::ReportView;
use super::settings::NodeArguments;
use crate::api::anchor::ANCHOR_ANNOTATION;
use crate::api::meta::{ObjectId, annotation, without_managed_fields};
use crate::api::node::NodeInfoView;
use crate::api::pod::is_extended_resource;
use crate::api::quantity::ResourceList;
use crate::api::{Name, Uid};
use crate::k8s::informer::{Reflector, WatchEvent, WatchScope, Watchable};

/// More than a node loses between two reads of its checkpoints.
const DELETED_KEPT: usize = 128;

#[derive(Clone, Debug, Default)]
pub(super) struct Store<T> {
    pub objects: BTreeMap<Uid, T>,
    /// The last state of the objects deleted most recently.
    pub deleted: VecDeque<T>,
    /// False until the first list is complete, and while the watch is broken.
    watch_is_current: bool,
    /// No report can be relied on while an object is unreadable.
    unreadable: BTreeSet<Uid>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct NodeIdentity {
    pub uid: Uid,
    pub boot_id: Name,
    pub kubelet_version: Name,
    /// How many of each extended resource the node has, healthy or not.
    pub capacity: BTreeMap<Name, u32>,
    pub arguments: Option<NodeArguments>,
    pub anchor_request: Name,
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
    /// The stored report, or its absence, if that has changed since the last snapshot.
    pub changed_report: Option<Option<ReportView>>,
    pub has_report: bool,
}

type StoreReceiver<T> = watch::Receiver<Arc<Store<T>>>;

pub(super) struct Stores {
    node_name: String,
    node_missing: bool,
    node: StoreReceiver<NodeIdentity>,
    pods: StoreReceiver<LocalPod>,
    report: StoreReceiver<ReportView>,
    /// The report's resourceVersion in the last snapshot.
    report_seen: Option<Option<String>>,
    _informers: JoinSet<()>,
}

impl Stores {
    pub fn start(client: &Client, node_name: &str) -> Self {
        let mut informers = JoinSet::new();
        let named = WatchScope::named(None, node_name);
        let bound = WatchScope { fields: Some(format!("spec.nodeName={node_name}")), ..WatchScope::default() };
        Self {
            node_name: node_name.to_owned(),
            node_missing: false,
            node: inform(&mut informers, client, named.clone(), node_identity, 0),
            pods: inform(&mut informers, client, bound, LocalPod::of, DELETED_KEPT),
            report: inform(&mut informers, client, named, ReportView::clone, 0),
            report_seen: None,
            _informers: informers,
        }
    }

    /// `None` while a watch is not current, or the Node does not exist.
    pub fn snapshot(&mut self) -> Option<ApiSnapshot> {
        let (nodes, reports) = (self.node.borrow_and_update(), self.report.borrow_and_update());
        let pods = self.pods.borrow_and_update().clone();
        if !(nodes.is_current() && pods.is_current() && reports.is_current()) {
            return None;
        }
        let node = nodes.objects.values().next().cloned();
        if node.is_none() && !self.node_missing {
            tracing::warn!(node = self.node_name, "there is no such Node; waiting for it. Is --node-name right?");
        }
        self.node_missing = node.is_none();
        let node = node?;
        let report = reports.objects.values().next();
        let version = Some(report.and_then(|report| report.metadata.resource_version.clone()));
        let changed = std::mem::replace(&mut self.report_seen, version) != self.report_seen;
        Some(ApiSnapshot { node, pods, changed_report: changed.then(|| report.cloned()), has_report: report.is_some() })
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

impl<T> Store<T> {
    fn is_current(&self) -> bool {
        self.watch_is_current && self.unreadable.is_empty()
    }

    fn remove(&mut self, uid: &Uid, deleted_kept: usize) {
        self.unreadable.remove(uid);
        if let Some(last) = self.objects.remove(uid) {
            self.deleted.push_front(last);
            self.deleted.truncate(deleted_kept);
        }
    }
}

fn node_identity(node: &AgentNodeView) -> NodeIdentity {
    let extended = node.status.capacity.iter().filter(|(name, _)| is_extended_resource(name));
    let counts =
        extended.filter_map(|(name, amount)| Some((name.clone(), (amount.millis().ok()? / 1000).try_into().ok()?)));
    NodeIdentity {
        uid: ObjectId::of(&node.metadata).uid,
        capacity: counts.collect(),
        arguments: node.metadata.annotations.as_ref().and_then(NodeArguments::of),
        anchor_request: annotation(&node.metadata, ANCHOR_ANNOTATION).unwrap_or_default().into(),
        boot_id: node.status.node_info.boot_id.clone(),
        kubelet_version: node.status.node_info.kubelet_version.clone(),
    }
}

/// Starts a watch that keeps what `transform` makes of each object.
fn inform<K: Watchable, T: Clone + Default + PartialEq + Send + Sync + 'static>(
    informers: &mut JoinSet<()>,
    client: &Client,
    scope: WatchScope,
    transform: fn(&K) -> T,
    deleted_kept: usize,
) -> StoreReceiver<T> {
    let (sender, receiver) = watch::channel(Arc::new(Store::default()));
    let health = sender.clone();
    let reflector = Reflector::new(client.clone(), ApiResource::erase::<K>(&()), scope).on_every_node().report_health(
        move |is_current| health.send_modify(|store| Arc::make_mut(store).watch_is_current = is_current),
    );
    informers.spawn(reflector.run(move |event: WatchEvent<K>| {
        sender.send_if_modified(|store| match event {
            WatchEvent::Applied(object) => {
                let (uid, kept) = (ObjectId::of(object.meta()).uid, transform(&object));
                let is_modified = store.objects.get(&uid) != Some(&kept) || store.unreadable.contains(&uid);
                if is_modified {
                    Arc::make_mut(store).unreadable.remove(&uid);
                    Arc::make_mut(store).objects.insert(uid, kept);
                }
                is_modified
            }
            WatchEvent::Unreadable(bad) => Arc::make_mut(store).unreadable.insert(ObjectId::of(&bad.metadata).uid),
            WatchEvent::Deleted(id) => {
                Arc::make_mut(store).remove(&id.uid, deleted_kept);
                true
            }
            WatchEvent::Synced => false,
        });
    }));
    receiver
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::{Value, json};
    use tokio::time::sleep;

    use super::*;
    use crate::k8s::fake_api_server::FakeApiServer;

    fn pod(uid: &str, priority: Value) -> Value {
        json!({"metadata": {"name": uid, "uid": uid}, "spec": {"priority": priority}})
    }

    /// The numbers of present and of deleted pods, a moment later.
    async fn pod_counts(stores: &mut Stores) -> Option<(usize, usize)> {
        sleep(Duration::from_millis(10)).await;
        stores.snapshot().map(|snapshot| (snapshot.pods.objects.len(), snapshot.pods.deleted.len()))
    }

    #[tokio::test(start_paused = true)]
    async fn there_is_no_snapshot_while_a_watch_is_broken_or_an_object_unreadable() {
        let (client, server) = FakeApiServer::new();
        server.apply("nodes", json!({"metadata": {"name": "node", "uid": "n"}}));
        server.apply("pods", pod("a", json!(1)));
        let mut stores = Stores::start(&client, "node");
        assert!(stores.snapshot().is_none());
        assert_eq!(pod_counts(&mut stores).await, Some((1, 0)));

        server.fail_watches("pods", 500);
        server.delete("pods", pod("a", json!(1)));
        server.apply("pods", pod("b", json!(1)));
        assert_eq!(pod_counts(&mut stores).await, None);
        sleep(Duration::from_secs(2)).await;
        assert_eq!(pod_counts(&mut stores).await, Some((1, 1)));

        server.apply("pods", pod("b", json!("high")));
        assert_eq!(pod_counts(&mut stores).await, None);
        server.apply("pods", pod("b", json!(1)));
        assert_eq!(pod_counts(&mut stores).await, Some((1, 1)));

        server.freeze();
        server.apply("pods", pod("c", json!(1)));
        sleep(Duration::from_secs(26)).await;
        assert_eq!(pod_counts(&mut stores).await, None);
        server.thaw();
        sleep(Duration::from_secs(30)).await;
        assert_eq!(pod_counts(&mut stores).await, Some((2, 1)));
    }
}
