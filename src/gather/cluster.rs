//! Reads a cluster with the user's own rights, and notes what those do not reach.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use jiff::Timestamp;
use kube::core::ApiResource;
use serde_json::Value;

use crate::api::config::{Config, only_document};
use crate::api::node_report::AGENT_LEASE_LABEL;
use crate::controller::watch::Scope;
use crate::insight::story::{Place, Story};
use crate::insight::{Object, Picture, Sight, Sort, items_at, slim, text_at};
use crate::install::names::{SERVER, VISIBILITY_GROUP};
use crate::install::remote::{Remote, status_of};

const PAGE: usize = 1000;
/// For what only adds to an answer.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Cluster {
    pub remote: Remote,
    /// Where to look if the user may not look everywhere.
    pub namespace: String,
    /// berth's namespace.
    pub home: String,
    /// In place of the cluster's.
    pub config: Option<Config>,
}

/// An empty picture, and where its objects can be listed.
pub(super) struct Survey {
    pub picture: Picture,
    pub scopes: Vec<(Sort, Scope)>,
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

fn list_path(sort: Sort, scope: &Scope, limit: usize) -> String {
    let [labels, fields] = [&scope.labels, &scope.fields].map(|it| escaped(it.as_deref().unwrap_or_default()));
    let collection = collection(&sort.resource(), scope.namespace.as_deref().unwrap_or_default());
    format!("{collection}?limit={limit}&labelSelector={labels}&fieldSelector={fields}")
}

impl Cluster {
    /// The outer `None` means that it is forbidden, and the inner one that it does not exist.
    pub(super) async fn try_get(&self, path: &str) -> Result<Option<Option<Value>>> {
        match self.remote.find(path).await {
            Err(error) if status_of(&error) == Some(403) => Ok(None),
            found => found.map(Some),
        }
    }

    pub(super) async fn survey(&self) -> Result<Survey> {
        let map = self.try_get(&format!("/api/v1/namespaces/{}/configmaps/{SERVER}", escaped(&self.home))).await;
        let map = map.context("cannot reach the cluster")?;
        let mut sight = Sight { lacks_config: map.is_none() && self.config.is_none(), ..Sight::default() };
        let text = map
            .flatten()
            .and_then(|map| Some(map["data"]["config.json"].as_str()?.to_owned()))
            .filter(|_| self.config.is_none());
        let stored =
            text.as_deref().map(Config::parse).transpose().context("cannot use berth's ConfigMap; pass --config")?;
        let config = self.config.clone().or(stored.map(|(config, _)| config)).unwrap_or_default();
        let mut scopes = Vec::new();
        for (sort, whole, found) in try_join_all(Sort::ALL.iter().map(|sort| self.probe(*sort, &config))).await? {
            if !whole {
                sight.limited.insert(sort, found.as_ref().and_then(|scope| scope.namespace.as_deref()).map(Into::into));
            }
            scopes.extend(found.map(|scope| (sort, scope)));
        }
        let config_file = text.and_then(|text| only_document(&text).ok());
        Ok(Survey { picture: Picture::new(Arc::new(config), Timestamp::now(), sight), scopes, config_file })
    }

    /// Whether all of a kind can be seen, and where there is any to list.
    async fn probe(&self, sort: Sort, config: &Config) -> Result<(Sort, bool, Option<Scope>)> {
        let mut scope = Scope::default();
        if sort == Sort::Lease {
            (scope.namespace, scope.labels) =
                (Some(config.namespace.to_string()), Some(format!("{AGENT_LEASE_LABEL}=true")));
        }
        let mut found = self.try_get(&list_path(sort, &scope, 1)).await?;
        let whole = found.is_some();
        if !whole && sort.is_namespaced() && sort != Sort::Lease {
            scope.namespace = Some(self.namespace.clone());
            found = self.try_get(&list_path(sort, &scope, 1)).await?;
        }
        scope.fields = (sort == Sort::Pod).then(|| "status.phase!=Succeeded,status.phase!=Failed".into());
        Ok((sort, whole, found.flatten().map(|_| scope)))
    }

    async fn list(&self, sort: Sort, scope: &Scope) -> Result<Vec<Object>> {
        let (path, mut objects, mut next) = (list_path(sort, scope, PAGE), Vec::new(), String::new());
        while let Some(mut page) = self.remote.find(&format!("{path}&continue={next}")).await? {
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
    pub async fn picture(&self) -> Result<(Picture, Option<Value>)> {
        self.fill(self.survey().await?).await
    }

    /// Only these kinds, and only the one namespace.
    pub async fn own_picture(&self, sorts: &[Sort]) -> Result<Picture> {
        let mut survey = self.survey().await?;
        survey.scopes.retain(|(sort, _)| sorts.contains(sort));
        survey
            .scopes
            .iter_mut()
            .for_each(|(sort, scope)| scope.namespace = sort.is_namespaced().then(|| self.namespace.clone()));
        Ok(self.fill(survey).await?.0)
    }

    async fn fill(&self, Survey { mut picture, scopes, config_file }: Survey) -> Result<(Picture, Option<Value>)> {
        let mut objects = Vec::new();
        // Reports and Leases age fastest, so they are read last.
        let (quick, slow): (Vec<_>, Vec<_>) = scopes.iter().partition(|it| it.0 > Sort::Pod);
        for scopes in [slow, quick] {
            picture.now = Timestamp::now();
            objects.extend(
                try_join_all(scopes.iter().map(|(sort, scope)| self.list(*sort, scope))).await?.into_iter().flatten(),
            );
        }
        picture.put_all(objects);
        Ok((picture, config_file))
    }

    async fn if_quick(&self, path: &str) -> Option<Value> {
        tokio::time::timeout(PATIENCE, self.remote.find(path)).await.ok()?.ok()?
    }

    /// Adds what only the cluster can tell: events, and the place in a line that the user may not list.
    pub async fn complete(&self, story: &mut Story) {
        let (kind, name) = story.job.split_once('/').unwrap_or_default();
        let mut subjects = vec![(kind, name)];
        subjects.extend(
            [("Workload", &story.workload), ("Pod", &story.pod)]
                .into_iter()
                .filter_map(|(kind, name)| Some((kind, name.as_deref()?))),
        );
        subjects.sort();
        subjects.dedup();
        let (namespace, mut events) = (escaped(&story.namespace), Vec::new());
        for (kind, name) in subjects {
            let fields = escaped(&format!("involvedObject.kind={kind},involvedObject.name={name}"));
            match self.if_quick(&format!("/api/v1/namespaces/{namespace}/events?fieldSelector={fields}")).await {
                Some(list) => events.extend(items_at(&list, "/items").cloned()),
                None if story.unseen.iter().all(|gap| gap != "events") => story.unseen.push("events".into()),
                None => {}
            }
        }
        story.hear(&events);
        let Some((own, local)) =
            story.place.as_ref().filter(|it| it.line.starts_with("LocalQueue")).zip(story.local_queue.as_ref())
        else {
            return;
        };
        let (local, offset) = (escaped(local), own.position.saturating_sub(PAGE / 2));
        let path = format!(
            "/apis/{VISIBILITY_GROUP}/v1beta2/namespaces/{namespace}/localqueues/{local}/pendingworkloads?offset={offset}&limit={PAGE}"
        );
        let Some((pending, queue)) = self.if_quick(&path).await.zip(story.cluster_queue.as_ref()) else { return };
        let item =
            items_at(&pending, "/items").find(|it| Some(text_at(it, "/metadata/name")) == story.workload.as_deref());
        if let Some(position) = item.and_then(|it| it["positionInClusterQueue"].as_u64()) {
            story.place =
                Some(Place { position: position as usize + 1, of: None, line: format!("ClusterQueue {queue}") });
        }
    }
}
