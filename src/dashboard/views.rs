//! The JSON behind each view. Each is cut to what one screen shows, so its size does not follow the number of jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use axum::extract::Query;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::history::{HistoryCache, HistoryChoice, Quotas, Source};
use crate::analysis::explain::{WhatIf, explain, explain_without_workload};
use crate::analysis::lookup::current_workload;
use crate::analysis::node_map::{ResourceRow, allocations, node_counts, node_rows};
use crate::analysis::overview::{
    QueueRow, WorkloadFilter, WorkloadPage, find_queue, list_workloads, queue_tree, status_counts,
};
use crate::analysis::pods::fits_of;
use crate::analysis::search::Search;
use crate::analysis::timeline::timeline;
use crate::analysis::{ClusterSnapshot, JobStatus, ReadPermissions, ResourceKind, WorkloadPhase};
use crate::loader::{ClusterLoader, Contact, LiveSnapshot, owner_to_read};
use crate::model::{Name, NamespacedName};

const PAGE: usize = 50;
const NEAREST_NODES: usize = 8;

pub struct Views {
    live: LiveSnapshot,
    source: Source,
    history: HistoryCache,
    /// Only its jobs are listed and counted, unless it is empty.
    namespace: String,
    /// Trials copy the cluster, so they take turns.
    what_ifs: Arc<Semaphore>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ViewQuery {
    namespace: String,
    /// Of a Workload or a pod.
    name: String,
    /// As `Job/train`. It outlasts the name of its Workload, which changes when the job is submitted again.
    job: String,
    queue: String,
    phase: String,
    search: String,
    page: usize,
    resource: String,
    node: String,
    period: String,
}

/// What every view says of the state that it shows.
struct Frame {
    at: Option<Timestamp>,
    permissions: ReadPermissions,
    contact: Contact,
}

/// One node on the map.
#[derive(Serialize)]
struct NodeTile<'a> {
    name: &'a Name,
    /// For each NUMA node, or for the whole node: how much is taken, in percent, and whether the rest is stranded.
    cells: Vec<(u8, bool)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trouble: Option<&'a String>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    taints: &'a [String],
    /// For the job that the query names: fits, near, far or never.
    #[serde(skip_serializing_if = "Option::is_none")]
    fit: Option<&'static str>,
}

impl ViewQuery {
    fn key(&self, snapshot: &ClusterSnapshot) -> NamespacedName {
        let named = NamespacedName { namespace: Name::new(&self.namespace), name: Name::new(&self.name) };
        current_workload(snapshot.store(), &self.job, &named).unwrap_or(named)
    }
}

impl From<ViewQuery> for HistoryChoice {
    fn from(ViewQuery { period, queue, resource, search, page, .. }: ViewQuery) -> Self {
        Self { period, queue, resource, search, page }
    }
}

impl Views {
    pub fn new(live: LiveSnapshot, source: Source, namespace: Option<String>) -> Self {
        let (namespace, what_ifs) = (namespace.unwrap_or_default(), Arc::new(Semaphore::new(1)));
        Self { live, source, history: HistoryCache::default(), namespace, what_ifs }
    }

    fn loader(&self) -> Option<&ClusterLoader> {
        if let Source::Cluster(loader) = &self.source { Some(loader) } else { None }
    }

    /// A response calls this once, so that all it says is of one state, and it waits for the lock only once.
    async fn read<T: Send + 'static>(
        &self,
        view: impl FnOnce(&mut ClusterSnapshot) -> T + Send + 'static,
    ) -> (Option<T>, Frame) {
        let live = self.live.clone();
        let read = move || live.read(|snapshot| (view(snapshot), (snapshot.now(), snapshot.permissions().clone())));
        let (answer, contact) = tokio::task::spawn_blocking(read).await.unwrap_or_default();
        let (data, known) = answer.unzip();
        let (at, permissions) = known.unzip();
        (data, Frame { at, permissions: permissions.unwrap_or_default(), contact })
    }

    pub async fn respond(&self, view: &str, uri: &Uri) -> Response {
        let query = match Query::<ViewQuery>::try_from_uri(uri) {
            Ok(Query(query)) => query,
            Err(error) => return error.into_response(),
        };
        let namespace = self.namespace.clone();
        let (data, frame) = match view {
            "queues" => self.read(move |snapshot| queues(snapshot, &namespace)).await,
            "jobs" => self.jobs(query).await,
            "nodes" => self.read(move |snapshot| nodes(snapshot, &query)).await,
            "history" => self.history(query.into()).await,
            "timeline" => self.read(move |snapshot| time_ahead(snapshot, &query, &namespace)).await,
            "story" => self.explanation(query).await,
            "advice" => self.suggestions(query).await,
            _ => return StatusCode::NOT_FOUND.into_response(),
        };
        let Frame { at, mut permissions, contact } = frame;
        // Files may have no configuration, but nobody is forbidden to see it.
        permissions.lacks_config &= self.loader().is_some();
        let forbidden = self.loader().filter(|_| !permissions.has_any(ResourceKind::Workload));
        let mut body = json!({
            "live": self.loader().is_some(), "at": at, "confirmedAt": contact.confirmed_at, "outage": contact.outage,
            "unseen": permissions.gaps(), "namespace": self.namespace,
            "forbiddenNamespace": forbidden.map(|loader| &loader.namespace),
        });
        (body["ready"], body["data"]) = (data.is_some().into(), data.into());
        Json(body).into_response()
    }

    /// While the cluster is lost, the last state is shown without waiting for requests that would fail.
    fn reachable_loader(&self, frame: &Frame) -> Option<&ClusterLoader> {
        self.loader().filter(|_| frame.contact.outage.is_none())
    }

    async fn jobs(&self, query: ViewQuery) -> (Option<Value>, Frame) {
        let namespace = self.namespace.clone();
        let (found, frame) = self.read(move |snapshot| job_page(snapshot, &query, &namespace)).await;
        let Some((mut page, queue)) = found else { return (None, frame) };
        if let Some(loader) = self.reachable_loader(&frame).filter(|_| !frame.permissions.has_quota()) {
            loader.add_places(&mut page.rows).await;
        }
        (Some(json!({"total": page.total, "rows": page.rows, "pageSize": PAGE, "queue": queue})), frame)
    }

    async fn history(&self, choice: HistoryChoice) -> (Option<Value>, Frame) {
        let (quotas, frame) = self.read(|snapshot| Quotas::of(snapshot)).await;
        let Some(quotas) = quotas else { return (None, frame) };
        let outage = frame.contact.outage.as_deref();
        (self.history.view(&self.source, outage, self.namespace.clone(), choice, quotas).await, frame)
    }

    async fn explanation(&self, query: ViewQuery) -> (Option<Value>, Frame) {
        let of_workload_or_pod = move |snapshot: &mut ClusterSnapshot| {
            let (key, pod) = (query.key(snapshot), ResourceKind::Pod.key(&query.namespace, &query.name));
            let of_pod = || Some(explain_without_workload(snapshot, &pod, &snapshot.store().pod(&key)?));
            explain(snapshot, &key, None).or_else(of_pod)
        };
        let (found, frame) = self.read(of_workload_or_pod).await;
        let Some(mut explanation) = found else { return (None, frame) };
        if let Some((loader, explanation)) = self.reachable_loader(&frame).zip(explanation.as_mut()) {
            loader.complete(explanation).await;
        }
        (Some(json!(explanation)), frame)
    }

    /// The trials run without the lock. They keep the permit even if the client goes away.
    async fn suggestions(&self, query: ViewQuery) -> (Option<Value>, Frame) {
        let permit = self.what_ifs.clone().acquire_owned().await;
        let (found, frame) = self
            .read(move |snapshot| {
                let key = query.key(snapshot);
                (WhatIf::new(snapshot, &key), owner_to_read(snapshot.store(), &key))
            })
            .await;
        let Some((what_if, owner)) = found else { return (None, frame) };
        let what_if = match (what_if, self.reachable_loader(&frame)) {
            (Some(what_if), Some(loader)) => Some(what_if.knowing(loader.read_owner(owner).await)),
            (what_if, _) => what_if,
        };
        let trials = tokio::task::spawn_blocking(move || (what_if.map(WhatIf::suggest).unwrap_or_default(), permit).0);
        (trials.await.ok().map(|suggestions| json!(suggestions)), frame)
    }
}

fn queues(snapshot: &mut ClusterSnapshot, namespace: &str) -> Value {
    let mut phases = BTreeMap::<WorkloadPhase, usize>::new();
    for workload in snapshot.store().workloads().values() {
        *phases.entry(workload.phase).or_default() += 1;
    }
    let (permissions, node_counts) = (snapshot.permissions(), node_counts(snapshot));
    let pods = snapshot.store().pods().iter().filter(|(key, _)| ["", &key.namespace].contains(&namespace));
    let unplaced = pods.filter(|(_, pod)| pod.awaits_node()).count();
    json!({
        "tree": queue_tree(snapshot), "phases": phases,
        "statuses": permissions.has_any(ResourceKind::Workload).then(|| status_counts(snapshot, namespace)),
        "nodes": node_counts.as_ref().map(|counts| counts.all), "nodeCounts": node_counts,
        "unplaced": permissions.has_any(ResourceKind::Pod).then_some(unplaced),
    })
}

fn time_ahead(snapshot: &ClusterSnapshot, query: &ViewQuery, namespace: &str) -> Value {
    json!(timeline(snapshot, &WorkloadFilter { namespace, words: &query.search, ..WorkloadFilter::default() }))
}

fn job_page(snapshot: &ClusterSnapshot, query: &ViewQuery, namespace: &str) -> (WorkloadPage, Option<QueueRow>) {
    let phases: &[WorkloadPhase] = match query.phase.as_str() {
        "admitted" => &[WorkloadPhase::Reserved, WorkloadPhase::Admitted, WorkloadPhase::Stopping],
        "finished" => &[WorkloadPhase::Finished],
        _ => &[],
    };
    let statuses: Vec<_> = JobStatus::ALL.into_iter().filter(|it| query.phase == "waiting" && it.waits()).collect();
    let filter = WorkloadFilter { queue: &query.queue, namespace, words: &query.search, phases, statuses: &statuses };
    let page = list_workloads(snapshot, &filter, query.page.saturating_mul(PAGE), PAGE);
    let queue = if query.queue.is_empty() { None } else { find_queue(queue_tree(snapshot), &query.queue) };
    (page, queue)
}

fn nodes(snapshot: &mut ClusterSnapshot, query: &ViewQuery) -> Value {
    let rows = node_rows(snapshot);
    let fits = if query.name.is_empty() { Vec::new() } else { fits_of(snapshot, &query.key(snapshot)) };
    let resources: BTreeSet<_> =
        rows.iter().flat_map(|row| &row.totals).map(|capacity| capacity.resource.as_str()).collect();
    let resource = if resources.contains(query.resource.as_str()) { &query.resource } else { "cpu" };
    let fit_on: foldhash::HashMap<_, _> = fits.iter().map(|fit| (&fit.node, fit)).collect();
    let mut zones = BTreeMap::<&str, BTreeMap<&str, Vec<NodeTile>>>::new();
    let mut stranded = 0.0;
    let search = Search::new(&query.search);
    let is_sought = search.of_nodes(snapshot.store());
    for row in rows.iter().filter(|row| is_sought(&row.name, [&row.zone, &row.rack])) {
        let is_shown = |capacity: &&ResourceRow| capacity.resource == resource;
        let mut shown: Vec<_> = row.numa_nodes.iter().filter_map(|numa| numa.room.iter().find(is_shown)).collect();
        if shown.is_empty() {
            shown.extend(row.totals.iter().find(is_shown));
        }
        stranded += shown.iter().filter(|capacity| capacity.stranded).map(|capacity| capacity.free).sum::<f64>();
        let taken = |capacity: &ResourceRow| {
            if capacity.allocatable > 0.0 {
                (100.0 - 100.0 * (capacity.free - capacity.unpinned) / capacity.allocatable).round() as u8
            } else {
                100
            }
        };
        let fit = fit_on.get(&row.name).map(|fit| match fit {
            _ if fit.fits => "fits",
            _ if fit.never => "never",
            _ if fit.nearness >= 0.75 => "near",
            _ => "far",
        });
        let cells = shown.into_iter().map(|capacity| (taken(capacity), capacity.stranded)).collect();
        let tile = NodeTile { name: &row.name, cells, trouble: row.trouble.as_ref(), taints: &row.taints, fit };
        zones.entry(&row.zone).or_default().entry(&row.rack).or_default().push(tile);
    }
    let chosen = rows.iter().find(|row| row.name == query.node);
    let chosen = chosen
        .map(|row| json!({"row": row, "holdings": allocations(snapshot, &row.name), "fit": fit_on.get(&row.name)}));
    let zones: Vec<(_, Vec<_>)> = zones.into_iter().map(|(zone, racks)| (zone, racks.into_iter().collect())).collect();
    json!({
        "zones": zones, "count": rows.len(), "resources": resources, "resource": resource, "stranded": stranded,
        "nearest": fits[..fits.len().min(NEAREST_NODES)], "chosen": chosen,
    })
}
