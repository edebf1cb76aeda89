//! Reads what a [`HistoryQuery`] needs, from a cluster or from files.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use kube::api::ListParams;
use serde::de::DeserializeOwned;

use super::ClusterLoader;
use super::cluster::PAGE;
use crate::analysis::{ManifestKey, RawManifest, ResourceKind};
use crate::api::history::{Page, PageInfo, Series, by_series, is_page, sort_pages};
use crate::api::json::text;
use crate::api::kueue::{ClusterQueue, LocalQueue, Workload};
use crate::history::{Filter, History, HistoryInput, HistoryQuery, JobRow, Needs, Observation, Period};
use crate::k8s::{ApiError, history};
use crate::model::{Name, NamespacedName, ObjectId};

/// A head can be replaced between the list and the read.
const ATTEMPTS: usize = 3;

impl ClusterLoader {
    pub async fn history(&self, query: &HistoryQuery) -> Result<History> {
        Ok(History::new(self.history_input(query).await?, Timestamp::now()))
    }

    /// Without a namespace in the query: all of them, or else the loader's.
    pub async fn history_input(&self, query: &HistoryQuery) -> Result<HistoryInput> {
        let mut input = HistoryInput::default();
        let mut namespace = query.namespace.clone().unwrap_or_default();
        let mut is_allowed = self.may_list_history(&namespace).await?;
        if !is_allowed && namespace.is_empty() {
            namespace = Name::new(&self.namespace);
            is_allowed = self.may_list_history(&namespace).await?;
            input.notes.push(format!("You may not see other namespaces, so this is only about {namespace}."));
        }
        if !is_allowed {
            bail!(
                "you may not list historypages.berth.dev in the namespace {namespace}; name your own with -n, or ask for \
                 the role kueue-batch-user-role"
            );
        }
        let observe = |workload: Workload| Observation::of(&workload);
        input.workloads = self.list_parsed(ResourceKind::Workload, &namespace, observe).await?;
        if input.workloads.is_none() {
            input.notes.push("You may not list Workloads, so the last seconds or minutes may be missing.".into());
        }
        let local_queues = self.list_parsed(ResourceKind::LocalQueue, &namespace, |local| Some(local_queue(&local)));
        input.local_queues = local_queues.await?.unwrap_or_default();
        if namespace.is_empty() && query.needs != Needs::Jobs {
            let queues = self.list_parsed(ResourceKind::ClusterQueue, "", Some::<ClusterQueue>).await?;
            input.cluster_queues = queues.unwrap_or_default();
        }
        for _ in 0..ATTEMPTS {
            input.listed = match history::list(&self.client, &Series::Cluster).await {
                Err(ApiError::Forbidden(_) | ApiError::NotFound(_)) => Vec::new(),
                listed => listed.context("cannot list clusterhistorypages")?,
            };
            let own = history::list(&self.client, &Series::Namespace(namespace.clone())).await;
            input.listed.extend(own.context("cannot list historypages")?);
            let selected = query.select(&input.listed, &busy_namespaces(&input), Timestamp::now());
            input.pages = history::read(&self.client, selected).await.context("cannot read history")?;
            let is_replaced = |head: &PageInfo| {
                let is_head = |page: &&Page| (&page.info.series, page.info.number) == (&head.series, head.number);
                input.pages.iter().find(is_head).is_some_and(|page| page.spec.progress.is_empty())
            };
            if !by_series(&input.listed).filter_map(<[PageInfo]>::last).any(is_replaced) {
                break;
            }
        }
        Ok(input)
    }

    /// The record of the last job of this name that has ended, if history has one and can be read.
    pub(super) async fn last_record(&self, job: &ManifestKey) -> Option<JobRow> {
        let filter = Filter { namespace: Some(job.namespace.clone()), ..Filter::default() };
        let is_named = |row: &JobRow| match job.resource_kind() {
            Some(ResourceKind::Workload) => row.workload == job.name && !row.leftover,
            _ => row.kind == job.kind && row.name == job.name,
        };
        // Most questions are about last night, which takes few pages.
        for period in [Period::last(Duration::from_hours(24), Timestamp::now()), Period::ALL] {
            let query = HistoryQuery { namespace: filter.namespace.clone(), period, needs: Needs::Jobs };
            let rows = self.history(&query).await.ok()?.jobs(&filter, period).jobs;
            let last = rows.into_iter().filter(|row| is_named(row) && row.ended.is_some()).max_by_key(|row| row.ended);
            if last.is_some() {
                return last;
            }
        }
        None
    }

    async fn may_list_history(&self, namespace: &str) -> Result<bool> {
        let api = self.client.resource(&Series::Namespace(namespace.into()).resource(), namespace);
        match api.list_page(&ListParams::default().limit(1)).await {
            Ok(Some(_)) => Ok(true),
            Ok(None) => {
                bail!("the cluster has no CRD historypages.berth.dev; install this version of berth, with queueing")
            }
            Err(ApiError::Forbidden(_)) => Ok(false),
            Err(error) => Err(error).context("cannot reach the cluster"),
        }
    }

    /// `None` if the user may not list them.
    async fn list_parsed<T: DeserializeOwned, K>(
        &self,
        kind: ResourceKind,
        namespace: &str,
        keep: impl Fn(T) -> Option<K>,
    ) -> Result<Option<Vec<K>>> {
        let api = self.client.resource(&kind.resource(), namespace);
        match api.list(ListParams::default().limit(PAGE), |object| keep(serde_json::from_value(object).ok()?)).await {
            Err(ApiError::Forbidden(_)) => Ok(None),
            listed => listed.map(Some).with_context(|| format!("cannot read {}", api.path())),
        }
    }
}

fn busy_namespaces(input: &HistoryInput) -> BTreeSet<Name> {
    match &input.workloads {
        Some(workloads) => workloads.iter().map(|seen| seen.namespace().clone()).collect(),
        None => input.listed.iter().map(|page| Name::new(page.series.namespace())).collect(),
    }
}

fn local_queue(local: &LocalQueue) -> (NamespacedName, Name) {
    ((&ObjectId::of(&local.metadata)).into(), Name::new(&local.spec.cluster_queue))
}

/// When a snapshot among the objects was taken.
pub fn snapshot_time(objects: &[RawManifest]) -> Option<Timestamp> {
    let head = objects.iter().rfind(|object| object.key.group == "berth.dev" && object.key.kind == "Snapshot")?;
    text(&head.written()["takenAt"]).parse().ok()
}

/// From `berth snapshot --history`, or from pages that were saved with kubectl.
pub fn history_of_files(objects: &[RawManifest], query: &HistoryQuery) -> History {
    let of_kind = |kind| objects.iter().filter(move |object| object.key.resource_kind() == Some(kind));
    let pages = objects.iter().filter(|object| is_page(&object.key.group, &object.key.kind));
    // Of the same page in several files, the one that was written last.
    let mut pages: Vec<_> = pages.filter_map(|object| Page::parse(&object.json())).collect();
    pages.sort_by_key(|page| (page.info.series.clone(), page.info.number, std::cmp::Reverse(page.info.index.written)));
    pages.dedup_by_key(|page| (page.info.series.clone(), page.info.number));
    let taken = snapshot_time(objects);
    let workloads = of_kind(ResourceKind::Workload).filter_map(|object| Observation::of(&object.parse().ok()?));
    let mut input = HistoryInput {
        listed: pages.iter().map(|page| page.info.clone()).collect(),
        workloads: taken.map(|_| workloads.collect()),
        cluster_queues: of_kind(ResourceKind::ClusterQueue).filter_map(|object| object.parse().ok()).collect(),
        local_queues: of_kind(ResourceKind::LocalQueue).filter_map(|it| Some(local_queue(&it.parse().ok()?))).collect(),
        ..HistoryInput::default()
    };
    sort_pages(&mut input.listed);
    if pages.is_empty() {
        input.notes.push("The files hold no history; `berth snapshot --history` saves it.".into());
    }
    let written = pages.iter().map(|page| crate::history::timestamp_of(page.info.index.written)).max();
    let now = taken.or(written).unwrap_or_else(Timestamp::now);
    let selected = query.select(&input.listed, &busy_namespaces(&input), now);
    pages.retain(|page| {
        selected.binary_search_by_key(&(&page.info.series, page.info.number), |it| (&it.series, it.number)).is_ok()
    });
    History::new(HistoryInput { pages, ..input }, now)
}
