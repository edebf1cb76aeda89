//! The JSON behind each view. Each is cut to what one screen shows, so its size does not follow the number of jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use axum::extract::Query;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::analysis::explain::Explanation;
use crate::analysis::node_map::{NodeRow, ResourceRow};
use crate::analysis::overview::WorkloadFilter;
use crate::analysis::{ClusterSnapshot, ResourceKind, WorkloadPhase};
use crate::loader::{ClusterLoader, LiveSnapshot};
use crate::model::{Name, NamespacedName};

const PAGE: usize = 50;
const NEAREST_NODES: usize = 8;

pub struct Views {
    live: LiveSnapshot,
    cluster: Option<ClusterLoader>,
    /// Trials copy the cluster, so they take turns.
    what_ifs: Arc<Semaphore>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ViewQuery {
    namespace: String,
    name: String,
    queue: String,
    phase: String,
    search: String,
    page: usize,
    resource: String,
    node: String,
}

/// One node on the map.
#[derive(Serialize)]
struct NodeTile<'a> {
    name: &'a Name,
    /// For each NUMA node, or for the whole node: how much is taken, in percent, and whether the rest is stranded.
    cells: Vec<(u8, bool)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trouble: Option<&'a String>,
    /// For the job that was asked about: fits, near, far or never.
    #[serde(skip_serializing_if = "Option::is_none")]
    fit: Option<&'static str>,
}

impl ViewQuery {
    fn key(&self) -> NamespacedName {
        NamespacedName { namespace: Name::new(&self.namespace), name: Name::new(&self.name) }
    }
}

impl Views {
    pub fn new(live: LiveSnapshot, cluster: Option<ClusterLoader>) -> Self {
        Self { live, cluster, what_ifs: Arc::new(Semaphore::new(1)) }
    }

    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut ClusterSnapshot) -> T + Send + 'static,
    ) -> Option<T> {
        let live = self.live.clone();
        tokio::task::spawn_blocking(move || live.read(question)).await.ok()?
    }

    pub async fn answer(&self, view: &str, uri: &Uri) -> Response {
        let wish = match Query::<ViewQuery>::try_from_uri(uri) {
            Ok(Query(wish)) => wish,
            Err(error) => return error.into_response(),
        };
        let data = match view {
            "queues" => self.ask(queues).await,
            "jobs" => self.ask(move |snapshot| jobs(snapshot, &wish)).await,
            "nodes" => self.ask(move |snapshot| nodes(snapshot, &wish)).await,
            "story" => self.story(wish).await,
            "advice" => self.advice(wish).await,
            _ => return StatusCode::NOT_FOUND.into_response(),
        };
        let live = self.live.clone();
        let frame = move || (live.read(|snapshot| (snapshot.now, snapshot.permissions.gaps())), live.outage());
        let (known, outage) = tokio::task::spawn_blocking(frame).await.unwrap_or_default();
        let (at, unseen) = known.unzip();
        let mut answer = json!({"ready": data.is_some(), "live": self.cluster.is_some(), "at": at, "unseen": unseen.unwrap_or_default(), "outage": outage});
        answer["data"] = data.into();
        Json(answer).into_response()
    }

    async fn story(&self, wish: ViewQuery) -> Option<Value> {
        let tell = move |snapshot: &mut ClusterSnapshot| -> Option<Explanation> {
            let (key, pod) = (wish.key(), ResourceKind::Pod.key(&wish.namespace, &wish.name));
            snapshot
                .explain(&key, None)
                .or_else(|| Some(snapshot.explain_without_workload(&pod, &snapshot.objects.get(&pod)?.value())))
        };
        let mut explanation = self.ask(tell).await?;
        if let Some((cluster, explanation)) = self.cluster.as_ref().zip(explanation.as_mut()) {
            cluster.complete(explanation).await;
        }
        Some(json!(explanation))
    }

    async fn advice(&self, wish: ViewQuery) -> Option<Value> {
        let turn = self.what_ifs.clone().acquire_owned().await.ok()?;
        let trials = self.ask(move |snapshot| snapshot.what_if(&wish.key())).await?;
        let advice = tokio::task::spawn_blocking(move || (trials.map(|it| it.suggest()).unwrap_or_default(), turn).0);
        Some(json!(advice.await.ok()?))
    }
}

fn queues(snapshot: &mut ClusterSnapshot) -> Value {
    let mut phases = BTreeMap::<WorkloadPhase, usize>::new();
    snapshot.workloads.values().for_each(|it| *phases.entry(it.phase).or_default() += 1);
    json!({"tree": snapshot.tree(), "phases": phases, "nodes": snapshot.all(ResourceKind::Node).count(), "unplaced": snapshot.unplaced_pods()})
}

fn jobs(snapshot: &ClusterSnapshot, wish: &ViewQuery) -> Value {
    let phases: &[WorkloadPhase] = match wish.phase.as_str() {
        "waiting" => &[WorkloadPhase::Waiting, WorkloadPhase::Held],
        "admitted" => &[WorkloadPhase::Reserved, WorkloadPhase::Admitted, WorkloadPhase::Stopping],
        "finished" => &[WorkloadPhase::Finished],
        _ => &[],
    };
    let page = snapshot.list(
        &WorkloadFilter { queue: &wish.queue, namespace: "", words: &wish.search, phases },
        wish.page.saturating_mul(PAGE),
        PAGE,
    );
    let (mut branches, mut own) = (if wish.queue.is_empty() { Vec::new() } else { snapshot.tree() }, None);
    while let Some(mut branch) = branches.pop() {
        branches.append(&mut branch.children);
        own = own.or(Some(branch).filter(|it| it.name == wish.queue && it.kind != "Cohort"));
    }
    json!({"total": page.total, "rows": page.rows, "pageSize": PAGE, "queue": own})
}

fn nodes(snapshot: &mut ClusterSnapshot, wish: &ViewQuery) -> Value {
    let (rows, fits) =
        (snapshot.nodes(), if wish.name.is_empty() { Vec::new() } else { snapshot.fits_of(&wish.key()) });
    let resources: BTreeSet<_> = rows.iter().flat_map(|row| &row.totals).map(|room| room.resource.as_str()).collect();
    let resource = if resources.contains(wish.resource.as_str()) { &wish.resource } else { "cpu" };
    let fit_on: foldhash::HashMap<_, _> = fits.iter().map(|fit| (&fit.node, fit)).collect();
    let (mut zones, mut stranded) = (BTreeMap::<&str, BTreeMap<&str, Vec<NodeTile>>>::new(), 0.0);
    let search = wish.search.to_lowercase();
    let is_sought = |row: &&NodeRow| {
        search
            .split_whitespace()
            .all(|word| [&*row.name, &row.zone, &row.rack].iter().any(|it| it.to_lowercase().contains(word)))
    };
    for row in rows.iter().filter(is_sought) {
        let is_shown = |room: &&ResourceRow| room.resource == resource;
        let mut rooms: Vec<_> = row.numa_nodes.iter().filter_map(|numa| numa.room.iter().find(is_shown)).collect();
        if rooms.is_empty() {
            rooms.extend(row.totals.iter().find(is_shown));
        }
        stranded += rooms.iter().filter(|room| room.stranded).map(|room| room.free).sum::<f64>();
        let taken = |room: &ResourceRow| {
            if room.allocatable > 0.0 { (100.0 - 100.0 * room.free / room.allocatable).round() as u8 } else { 100 }
        };
        let fit = fit_on.get(&row.name).map(|fit| match fit {
            _ if fit.fits => "fits",
            _ if fit.never => "never",
            _ if fit.nearness >= 0.75 => "near",
            _ => "far",
        });
        let tile = NodeTile {
            name: &row.name,
            cells: rooms.into_iter().map(|room| (taken(room), room.stranded)).collect(),
            trouble: row.trouble.as_ref(),
            fit,
        };
        zones.entry(&row.zone).or_default().entry(&row.rack).or_default().push(tile);
    }
    let chosen = rows.iter().find(|row| row.name == wish.node);
    let chosen = chosen
        .map(|row| json!({"row": row, "holdings": snapshot.allocations(&row.name), "fit": fit_on.get(&row.name)}));
    let zones: Vec<(_, Vec<_>)> = zones.into_iter().map(|(zone, racks)| (zone, racks.into_iter().collect())).collect();
    json!({
        "zones": zones, "count": rows.len(), "resources": resources, "resource": resource, "stranded": stranded,
        "nearest": fits[..fits.len().min(NEAREST_NODES)], "chosen": chosen,
    })
}
