//! Reads a cluster with the user's own rights, and notes what those do not reach.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use kube::core::ApiResource;
use serde_json::Value;
use tokio::time::timeout;

use crate::analysis::explain::Explanation;
use crate::analysis::{ClusterModel, Packer, RawManifest, ReadPermissions, ResourceKind, slim};
use crate::api::config::{Config, only_document};
use crate::api::install_names::SERVER;
use crate::api::json::items;
use crate::api::kueue::framework;
use crate::api::node_report::AGENT_LEASE_LABEL;
use crate::k8s::informer::WatchScope;
use crate::k8s::{ApiClient, ApiError, guess_resource};

pub(super) const PAGE: u32 = 1000;
/// For requests that only add to an explanation.
pub(super) const OPTIONAL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct ClusterLoader {
    pub client: ApiClient,
    /// Where to look if the user may not look everywhere.
    pub namespace: String,
    pub berth_namespace: String,
    /// Replaces the configuration that is stored in the cluster.
    pub config: Option<Config>,
}

/// An empty state, and where its objects can be listed.
pub(super) struct ListPlan {
    pub cluster: ClusterModel,
    pub scopes: Vec<(ResourceKind, WatchScope)>,
    pub config_file: Option<Value>,
}

/// The result of a read that RBAC may forbid.
pub(super) enum Fetched {
    Found(Value),
    NotFound,
    Forbidden,
}

impl Fetched {
    fn of(result: Result<Option<Value>, ApiError>, path: &str) -> Result<Self> {
        match result {
            Ok(found) => Ok(found.map_or(Self::NotFound, Self::Found)),
            Err(ApiError::Forbidden(_)) => Ok(Self::Forbidden),
            Err(error) => Err(error).with_context(|| format!("cannot read {path}")),
        }
    }

    pub fn found(self) -> Option<Value> {
        if let Self::Found(value) = self { Some(value) } else { None }
    }
}

fn list_params(scope: &WatchScope, limit: u32) -> ListParams {
    ListParams { label_selector: scope.labels.clone(), field_selector: scope.fields.clone(), ..Default::default() }
        .limit(limit)
}

impl ClusterLoader {
    pub(super) async fn get(&self, resource: &ApiResource, namespace: &str, name: &str) -> Result<Fetched> {
        let api = self.client.resource(resource, namespace);
        Fetched::of(api.get(name).await, &format!("{}/{name}", api.path()))
    }

    pub(super) async fn plan_lists(&self) -> Result<ListPlan> {
        let config_map = self.get(&guess_resource("v1", "ConfigMap"), &self.berth_namespace, SERVER).await;
        let config_map = config_map.context("cannot reach the cluster")?;
        let lacks_config = matches!(config_map, Fetched::Forbidden) && self.config.is_none();
        let config_map = config_map.found().filter(|_| self.config.is_none()).unwrap_or_default();
        let file = config_map["data"]["config.json"].as_str();
        let stored = file.map(Config::parse).transpose().context("cannot use berth's ConfigMap; pass --config")?;
        let config = self.config.clone().or(stored.map(|(config, _)| config));
        let (knows_config, config) = (config.is_some(), config.unwrap_or_default());
        let mut permissions = ReadPermissions { lacks_config, knows_config, ..ReadPermissions::default() };
        let mut scopes = Vec::new();
        let access = try_join_all(ResourceKind::ALL.iter().map(|kind| self.check_access(*kind, &config))).await?;
        for (kind, (sees_all, scope)) in ResourceKind::ALL.iter().zip(access) {
            if !sees_all {
                permissions
                    .limited
                    .insert(*kind, scope.as_ref().and_then(|it| it.namespace.as_deref()).map(Into::into));
            }
            scopes.extend(scope.map(|scope| (*kind, scope)));
        }
        let cluster = ClusterModel::new(Arc::new(config), Timestamp::now(), permissions);
        Ok(ListPlan { cluster, scopes, config_file: file.and_then(|file| only_document(file).ok()) })
    }

    /// Whether all of a kind can be seen, and where there is any to list.
    async fn check_access(&self, kind: ResourceKind, config: &Config) -> Result<(bool, Option<WatchScope>)> {
        let mut scope = WatchScope::default();
        if kind == ResourceKind::Lease {
            scope.namespace = Some(config.namespace.to_string());
            scope.labels = Some(format!("{AGENT_LEASE_LABEL}=true"));
        }
        let mut first = self.list_one(kind, &scope).await?;
        let sees_all = !matches!(first, Fetched::Forbidden);
        if !sees_all && kind.is_namespaced() && kind != ResourceKind::Lease {
            scope.namespace = Some(self.namespace.clone());
            first = self.list_one(kind, &scope).await?;
        }
        scope.fields = (kind == ResourceKind::Pod).then(|| "status.phase!=Succeeded,status.phase!=Failed".into());
        Ok((sees_all, first.found().map(|_| scope)))
    }

    async fn list_one(&self, kind: ResourceKind, scope: &WatchScope) -> Result<Fetched> {
        let api = self.client.resource(&kind.resource(), scope.namespace.as_deref().unwrap_or_default());
        Fetched::of(api.list_page(&list_params(scope, 1)).await, api.path())
    }

    async fn list(&self, kind: ResourceKind, scope: &WatchScope) -> Result<Vec<RawManifest>> {
        let api = self.client.resource(&kind.resource(), scope.namespace.as_deref().unwrap_or_default());
        let mut packer = Packer::default();
        let objects = api.list(list_params(scope, PAGE), |object| Some(slim(kind, object).packed(&mut packer))).await;
        objects.with_context(|| format!("cannot read {}", api.path()))
    }

    /// Also gives berth's configuration file, if the cluster has one.
    pub async fn load(&self) -> Result<(ClusterModel, Option<Value>)> {
        let plan = self.plan_lists().await?;
        Ok((self.fill(plan.cluster, &plan.scopes).await?, plan.config_file))
    }

    /// Only these kinds, and only the one namespace.
    pub async fn load_namespace(&self, kinds: &[ResourceKind]) -> Result<ClusterModel> {
        let ListPlan { cluster, mut scopes, .. } = self.plan_lists().await?;
        scopes.retain(|(kind, _)| kinds.contains(kind));
        for (kind, scope) in &mut scopes {
            scope.namespace = kind.is_namespaced().then(|| self.namespace.clone());
        }
        self.fill(cluster, &scopes).await
    }

    async fn fill(&self, mut cluster: ClusterModel, scopes: &[(ResourceKind, WatchScope)]) -> Result<ClusterModel> {
        let mut objects = Vec::new();
        // Reports and Leases age fastest, so they are read last.
        let (last, first): (Vec<_>, Vec<_>) = scopes.iter().partition(|(kind, _)| *kind > ResourceKind::Pod);
        for scopes in [first, last] {
            cluster.set_time(Timestamp::now());
            let lists = try_join_all(scopes.iter().map(|(kind, scope)| self.list(*kind, scope))).await?;
            objects.extend(lists.into_iter().flatten());
        }
        cluster.put_all(objects);
        Ok(cluster)
    }

    /// `None` if the user may not list them.
    pub(super) async fn jobs_owned_by(&self, owner: &Value) -> Result<Option<Vec<Value>>> {
        let api = self.client.resource(&framework::JOB.resource(), &self.namespace);
        let is_own = |job: &Value| {
            items(&job["metadata"]["ownerReferences"]).iter().any(|it| it["uid"] == owner["metadata"]["uid"])
        };
        match api.list(ListParams::default().limit(PAGE), |job| Some(job).filter(is_own)).await {
            Err(ApiError::Forbidden(_)) => Ok(None),
            jobs => jobs.map(Some).with_context(|| format!("cannot read {}", api.path())),
        }
    }

    /// Adds what only the API server has: Events, start times, and the position in a ClusterQueue that the user may not list.
    pub async fn complete(&self, explanation: &mut Explanation) {
        let mut objects = BTreeSet::from([explanation.job.split_once('/').unwrap_or_default()]);
        objects.extend(explanation.workload.as_deref().map(|name| ("Workload", name)));
        objects.extend(explanation.pod.as_deref().map(|name| ("Pod", name)));
        let api = self.client.of::<Event>(&explanation.namespace);
        let mut events = Vec::new();
        for (kind, name) in objects {
            let params =
                ListParams::default().fields(&format!("involvedObject.kind={kind},involvedObject.name={name}"));
            if let Ok(Ok(Some(list))) = timeout(OPTIONAL_TIMEOUT, api.list_page(&params)).await {
                events.extend_from_slice(items(&list["items"]));
            } else if explanation.unseen.iter().all(|gap| gap != "events") {
                explanation.unseen.push("events".into());
            }
        }
        explanation.add_events(&events, Timestamp::now());
        self.add_place(explanation).await;
    }
}
