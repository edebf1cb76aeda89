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

use super::{Reflector, WatchEvent, WatchScope};
use crate::api::Name;
use crate::api::kueue::RbacRule;
use crate::k8s::{ApiClient, ApiError, REQUEST_TIMEOUT, parse};

/// How often to call [`DynamicInformers::refresh`].
pub(crate) const PERIOD: Duration = Duration::from_secs(2);
/// How often to check that a watched kind is still there.
const RECHECK: Duration = Duration::from_secs(60);

pub(crate) struct WatchedKind {
    pub resource: ApiResource,
    pub rights: Vec<RbacRule>,
    /// Most installs lack those rights for good, so it is seldom worth asking again.
    pub is_optional: bool,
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
    client: ApiClient,
    /// By the kind's key.
    entries: BTreeMap<Name, KindEntry>,
}

impl DynamicInformers {
    pub fn new(client: Client) -> Self {
        Self { client: ApiClient::new(client), entries: BTreeMap::new() }
    }

    /// Starts over with a kind, or drops it.
    pub fn set(&mut self, key: Name, wanted: Option<WatchedKind>) {
        self.entries.remove(&key);
        if let Some(wanted) = wanted {
            self.entries.insert(key, KindEntry { wanted, state: None, checked: Instant::now(), watch: JoinSet::new() });
        }
    }

    pub fn state(&self, key: &str) -> Option<&Availability> {
        self.entries.get(key)?.state.as_ref()
    }

    /// Starts and ends watches, and returns the kinds whose availability changed.
    pub async fn refresh(&mut self) -> Vec<(Name, Availability)> {
        let mut changes = Vec::new();
        match tokio::time::timeout(REQUEST_TIMEOUT, self.refresh_due(&mut changes)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!(%error, "cannot tell which job kinds are installed; retrying"),
            Err(_) => tracing::warn!("the API server is slow to tell which job kinds are installed; retrying"),
        }
        changes
    }

    async fn refresh_due(&mut self, changes: &mut Vec<(Name, Availability)>) -> anyhow::Result<()> {
        for entry in self.entries.values_mut() {
            // A watch that has panicked is started again.
            entry.watch.try_join_next();
        }
        let is_due = |entry: &KindEntry| {
            let is_settled = entry.wanted.is_optional && matches!(entry.state, Some(Availability::Forbidden(_)));
            (entry.watch.is_empty() && !is_settled) || entry.checked.elapsed() > RECHECK
        };
        if !self.entries.values().any(is_due) {
            return Ok(());
        }
        let versions = self.client.kube().list_api_groups().await?.groups.into_iter().flat_map(|group| group.versions);
        let mut served: BTreeMap<_, Option<Vec<APIResource>>> =
            versions.map(|version| (version.group_version, None)).collect();
        for (key, entry) in self.entries.iter_mut().filter(|(_, entry)| is_due(entry)) {
            let WatchedKind { resource, rights, deliver, .. } = &entry.wanted;
            if let Some(resources @ None) = served.get_mut(&resource.api_version) {
                // One broken API group must not keep the others from being looked at.
                let Ok(list) = self.client.kube().list_api_group_resources(&resource.api_version).await else {
                    continue;
                };
                *resources = Some(list.resources);
            }
            let mut resources = served.get(&resource.api_version).into_iter().flatten().flatten();
            let is_served =
                resources.any(|api| api.name == resource.plural && api.kind == resource.kind && api.namespaced);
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
                let reflector = Reflector::new(self.client.kube().clone(), resource.clone(), WatchScope::default());
                entry.watch.spawn(reflector.run_untyped(move |event| deliver(event)));
            }
            entry.checked = Instant::now();
            if entry.state.replace(state.clone()).as_ref() != Some(&state) {
                changes.push((key.clone(), state));
            }
        }
        Ok(())
    }
}

async fn missing_rights(client: &ApiClient, rights: &[RbacRule]) -> Result<Vec<String>, ApiError> {
    let reviews = client.of::<SelfSubjectAccessReview>("");
    let mut missing = Vec::new();
    for RbacRule { api_groups: [group], resources, verbs } in rights {
        for name in resources {
            let (resource, subresource) = name.split_once('/').unwrap_or((name, ""));
            for verb in *verbs {
                let access = json!({"group": group, "resource": resource, "subresource": subresource, "verb": verb});
                let review: Value = parse(&reviews.create(json!({"spec": {"resourceAttributes": access}})).await?)?;
                if review["status"]["allowed"] != true {
                    missing.push(format!("{verb} {resource}.{group}/{subresource}").trim_end_matches('/').to_owned());
                }
            }
        }
    }
    Ok(missing)
}
