//! Reads a cluster with the user's own rights, and notes what those do not reach.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use jiff::Timestamp;
use kube::core::ApiResource;
use serde_json::Value;

use crate::analysis::explain::{Explanation, QueuePosition};
use crate::analysis::{ClusterSnapshot, RawManifest, ReadPermissions, ResourceKind, items_at, slim, text_at};
use crate::api::config::{Config, only_document};
use crate::api::install_names::{SERVER, VISIBILITY_GROUP};
use crate::api::node_report::AGENT_LEASE_LABEL;
use crate::k8s::dynamic_client::{DynamicClient, status_of};
use crate::k8s::informer::WatchScope;

const PAGE: usize = 1000;
/// For what only adds to an answer.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct ClusterLoader {
    pub client: DynamicClient,
    /// Where to look if the user may not look everywhere.
    pub namespace: String,
    /// berth's namespace.
    pub berth_namespace: String,
    /// In place of the cluster's.
    pub config: Option<Config>,
}

/// An empty picture, and where its objects can be listed.
pub(super) struct ListPlan {
    pub snapshot: ClusterSnapshot,
    pub scopes: Vec<(ResourceKind, WatchScope)>,
    pub config_file: Option<Value>,
}

pub(super) fn collection(resource: &ApiResource, namespace: &str) -> String {
    let root = if resource.group.is_empty() { "api" } else { "apis" };
    let within = if namespace.is_empty() { String::new() } else { format!("namespaces/{}/", escaped(namespace)) };
    format!("/{root}/{}/{within}{}", resource.api_version, resource.plural)
}

pub(super) fn escaped(text: &str) -> String {
    let escape = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) {
            char::from(byte).into()
        } else {
            format!("%{byte:02X}")
        }
    };
    text.bytes().map(escape).collect()
}

fn list_path(sort: ResourceKind, scope: &WatchScope, limit: usize) -> String {
    let [labels, fields] = [&scope.labels, &scope.fields].map(|it| escaped(it.as_deref().unwrap_or_default()));
    let collection = collection(&sort.resource(), scope.namespace.as_deref().unwrap_or_default());
    format!("{collection}?limit={limit}&labelSelector={labels}&fieldSelector={fields}")
}

impl ClusterLoader {
    /// The outer `None` means that it is forbidden, and the inner one that it does not exist.
    pub(super) async fn try_get(&self, path: &str) -> Result<Option<Option<Value>>> {
        match self.client.find(path).await {
            Err(error) if status_of(&error) == Some(403) => Ok(None),
            found => found.map(Some),
        }
    }

    pub(super) async fn plan_lists(&self) -> Result<ListPlan> {
        let map =
            self.try_get(&format!("/api/v1/namespaces/{}/configmaps/{SERVER}", escaped(&self.berth_namespace))).await;
        let map = map.context("cannot reach the cluster")?;
        let mut permissions =
            ReadPermissions { lacks_config: map.is_none() && self.config.is_none(), ..ReadPermissions::default() };
        let text = map
            .flatten()
            .and_then(|map| Some(map["data"]["config.json"].as_str()?.to_owned()))
            .filter(|_| self.config.is_none());
        let stored =
            text.as_deref().map(Config::parse).transpose().context("cannot use berth's ConfigMap; pass --config")?;
        let config = self.config.clone().or(stored.map(|(config, _)| config)).unwrap_or_default();
        let mut scopes = Vec::new();
        for (sort, whole, found) in
            try_join_all(ResourceKind::ALL.iter().map(|sort| self.probe(*sort, &config))).await?
        {
            if !whole {
                permissions
                    .limited
                    .insert(sort, found.as_ref().and_then(|scope| scope.namespace.as_deref()).map(Into::into));
            }
            scopes.extend(found.map(|scope| (sort, scope)));
        }
        let config_file = text.and_then(|text| only_document(&text).ok());
        Ok(ListPlan {
            snapshot: ClusterSnapshot::new(Arc::new(config), Timestamp::now(), permissions),
            scopes,
            config_file,
        })
    }

    /// Whether all of a kind can be seen, and where there is any to list.
    async fn probe(&self, sort: ResourceKind, config: &Config) -> Result<(ResourceKind, bool, Option<WatchScope>)> {
        let mut scope = WatchScope::default();
        if sort == ResourceKind::Lease {
            (scope.namespace, scope.labels) =
                (Some(config.namespace.to_string()), Some(format!("{AGENT_LEASE_LABEL}=true")));
        }
        let mut found = self.try_get(&list_path(sort, &scope, 1)).await?;
        let whole = found.is_some();
        if !whole && sort.is_namespaced() && sort != ResourceKind::Lease {
            scope.namespace = Some(self.namespace.clone());
            found = self.try_get(&list_path(sort, &scope, 1)).await?;
        }
        scope.fields = (sort == ResourceKind::Pod).then(|| "status.phase!=Succeeded,status.phase!=Failed".into());
        Ok((sort, whole, found.flatten().map(|_| scope)))
    }

    async fn list(&self, sort: ResourceKind, scope: &WatchScope) -> Result<Vec<RawManifest>> {
        let (path, mut objects, mut next) = (list_path(sort, scope, PAGE), Vec::new(), String::new());
        while let Some(mut page) = self.client.find(&format!("{path}&continue={next}")).await? {
            let items = page["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
            objects.extend(items.into_iter().map(|item| slim(sort, item)));
            next = escaped(text_at(&page, "/metadata/continue"));
            if next.is_empty() {
                break;
            }
        }
        Ok(objects)
    }

    /// With berth's configuration file, if the cluster has one.
    pub async fn snapshot(&self) -> Result<(ClusterSnapshot, Option<Value>)> {
        self.fill(self.plan_lists().await?).await
    }

    /// Only these kinds, and only the one namespace.
    pub async fn namespace_snapshot(&self, sorts: &[ResourceKind]) -> Result<ClusterSnapshot> {
        let mut delta = self.plan_lists().await?;
        delta.scopes.retain(|(sort, _)| sorts.contains(sort));
        delta
            .scopes
            .iter_mut()
            .for_each(|(sort, scope)| scope.namespace = sort.is_namespaced().then(|| self.namespace.clone()));
        Ok(self.fill(delta).await?.0)
    }

    async fn fill(
        &self,
        ListPlan { mut snapshot, scopes, config_file }: ListPlan,
    ) -> Result<(ClusterSnapshot, Option<Value>)> {
        let mut objects = Vec::new();
        // Reports and Leases age fastest, so they are read last.
        let (quick, slow): (Vec<_>, Vec<_>) = scopes.iter().partition(|it| it.0 > ResourceKind::Pod);
        for scopes in [slow, quick] {
            snapshot.now = Timestamp::now();
            objects.extend(
                try_join_all(scopes.iter().map(|(sort, scope)| self.list(*sort, scope))).await?.into_iter().flatten(),
            );
        }
        snapshot.put_all(objects);
        Ok((snapshot, config_file))
    }

    async fn if_quick(&self, path: &str) -> Option<Value> {
        tokio::time::timeout(PATIENCE, self.client.find(path)).await.ok()?.ok()?
    }

    /// Adds what only the cluster can tell: events, and the place in a line that the user may not list.
    pub async fn complete(&self, explanation: &mut Explanation) {
        let (kind, name) = explanation.job.split_once('/').unwrap_or_default();
        let mut subjects = vec![(kind, name)];
        subjects.extend(
            [("Workload", &explanation.workload), ("Pod", &explanation.pod)]
                .into_iter()
                .filter_map(|(kind, name)| Some((kind, name.as_deref()?))),
        );
        subjects.sort();
        subjects.dedup();
        let (namespace, mut events) = (escaped(&explanation.namespace), Vec::new());
        for (kind, name) in subjects {
            let fields = escaped(&format!("involvedObject.kind={kind},involvedObject.name={name}"));
            match self.if_quick(&format!("/api/v1/namespaces/{namespace}/events?fieldSelector={fields}")).await {
                Some(list) => events.extend(items_at(&list, "/items").cloned()),
                None if explanation.unseen.iter().all(|gap| gap != "events") => {
                    explanation.unseen.push("events".into())
                }
                None => {}
            }
        }
        explanation.add_events(&events);
        let Some((own, local)) = explanation
            .place
            .as_ref()
            .filter(|it| it.line.starts_with("LocalQueue"))
            .zip(explanation.local_queue.as_ref())
        else {
            return;
        };
        let (local, offset) = (escaped(local), own.position.saturating_sub(PAGE / 2));
        let path = format!(
            "/apis/{VISIBILITY_GROUP}/v1beta2/namespaces/{namespace}/localqueues/{local}/pendingworkloads?offset={offset}&limit={PAGE}"
        );
        let Some((pending, queue)) = self.if_quick(&path).await.zip(explanation.cluster_queue.as_ref()) else { return };
        let item = items_at(&pending, "/items")
            .find(|it| Some(text_at(it, "/metadata/name")) == explanation.workload.as_deref());
        if let Some(position) = item.and_then(|it| it["positionInClusterQueue"].as_u64()) {
            explanation.place = Some(QueuePosition {
                position: position as usize + 1,
                of: None,
                line: format!("ClusterQueue {queue}"),
            });
        }
    }
}
