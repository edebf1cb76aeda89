//! Watches kinds that may not be installed, or that berth may not read, from the moment that changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::Client;
use kube::core::ApiResource;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::{WatchEvent, watch_kind};
use crate::api::kueue::Right;
use crate::k8s::client::{self, ApiError, ResourceClient};
use crate::model::Name;

/// How often to look for what is missing.
pub(crate) const PERIOD: Duration = Duration::from_secs(2);
/// How often to check that a watched kind is still there.
const RECHECK: Duration = Duration::from_secs(60);

pub(crate) struct WatchedKind {
    pub resource: ApiResource,
    pub rights: Vec<Right>,
    pub deliver: Arc<dyn Fn(WatchEvent<Box<RawValue>>) + Send + Sync>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Availability {
    Watched,
    NotServed,
    /// With each missing right, such as `patch jobsets.jobset.x-k8s.io`.
    Forbidden(Vec<String>),
}

struct KindEntry {
    wanted: WatchedKind,
    /// `None` until the API server has answered.
    state: Option<Availability>,
    checked: Instant,
    /// Dropping it ends the watch.
    watch: JoinSet<()>,
}

pub(crate) struct DynamicInformers {
    client: Client,
    /// By the kind's key.
    entries: BTreeMap<Name, KindEntry>,
}

impl DynamicInformers {
    pub fn new(client: Client) -> Self {
        Self { client, entries: BTreeMap::new() }
    }

    /// Starts over with a kind, or drops it.
    pub fn set(&mut self, key: Name, wanted: Option<WatchedKind>) {
        match wanted {
            Some(wanted) => self
                .entries
                .insert(key, KindEntry { wanted, state: None, checked: Instant::now(), watch: JoinSet::new() }),
            None => self.entries.remove(&key),
        };
    }

    pub fn state(&self, key: &str) -> Option<&Availability> {
        self.entries.get(key)?.state.as_ref()
    }

    /// Starts and ends watches, and returns the kinds whose availability changed.
    pub async fn probe(&mut self) -> Vec<(Name, Availability)> {
        let mut changes = Vec::new();
        match tokio::time::timeout(client::TIMEOUT, self.probe_due(&mut changes)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!(%error, "cannot tell which job kinds are installed; retrying"),
            Err(_) => tracing::warn!("the API server is slow to tell which job kinds are installed; retrying"),
        }
        changes
    }

    async fn probe_due(&mut self, changes: &mut Vec<(Name, Availability)>) -> anyhow::Result<()> {
        self.entries.values_mut().for_each(|entry| _ = entry.watch.try_join_next());
        let is_due = |entry: &KindEntry| entry.watch.is_empty() || entry.checked.elapsed() > RECHECK;
        if !self.entries.values().any(is_due) {
            return Ok(());
        }
        let versions = self.client.list_api_groups().await?.groups.into_iter().flat_map(|group| group.versions);
        let mut served: BTreeMap<_, Option<Vec<APIResource>>> = versions.map(|it| (it.group_version, None)).collect();
        for (key, entry) in self.entries.iter_mut().filter(|(_, entry)| is_due(entry)) {
            let WatchedKind { resource, rights, deliver } = &entry.wanted;
            if let Some(resources @ None) = served.get_mut(&resource.api_version) {
                // One broken API group must not keep the others from being looked at.
                let Ok(list) = self.client.list_api_group_resources(&resource.api_version).await else { continue };
                *resources = Some(list.resources);
            }
            let mut resources = served.get(&resource.api_version).into_iter().flatten().flatten();
            let is_served = resources.any(|it| it.name == resource.plural && it.kind == resource.kind && it.namespaced);
            let missing = if is_served { missing_rights(&self.client, rights).await? } else { Vec::new() };
            let state = match (is_served, missing.is_empty()) {
                (false, _) => Availability::NotServed,
                (true, false) => Availability::Forbidden(missing),
                (true, true) => Availability::Watched,
            };
            if state != Availability::Watched {
                entry.watch = JoinSet::new();
            } else if entry.watch.is_empty() {
                let deliver = deliver.clone();
                entry.watch.spawn(watch_kind(self.client.clone(), resource.clone(), move |change| deliver(change)));
            }
            entry.checked = Instant::now();
            if entry.state.replace(state.clone()).as_ref() != Some(&state) {
                changes.push((key.clone(), state));
            }
        }
        Ok(())
    }
}

async fn missing_rights(client: &Client, rights: &[Right]) -> Result<Vec<String>, ApiError> {
    let reviews = ResourceClient { client, kind: &ApiResource::erase::<SelfSubjectAccessReview>(&()), namespace: "" };
    let mut missing = Vec::new();
    for Right { api_groups: [group], resources, verbs } in rights {
        for name in resources {
            let (resource, subresource) = name.split_once('/').unwrap_or((name, ""));
            for verb in *verbs {
                let asked = json!({"group": group, "resource": resource, "subresource": subresource, "verb": verb});
                let answer: Value =
                    client::parse(&reviews.create(json!({"spec": {"resourceAttributes": asked}})).await?)?;
                if answer["status"]["allowed"] != true {
                    missing.push(format!("{verb} {resource}.{group}/{subresource}").trim_end_matches('/').to_owned());
                }
            }
        }
    }
    Ok(missing)
}
