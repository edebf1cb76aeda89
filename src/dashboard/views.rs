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

use crate::gather::{Cluster, Live};
use crate::insight::map::{NodeRow, Room};
use crate::insight::overview::Filter;
use crate::insight::story::Story;
use crate::insight::{Phase, Picture, Sort};
use crate::model::Name;
use crate::queueing::LocalKey;

const PAGE: usize = 50;
const NEAREST_NODES: usize = 8;

pub struct Views {
    live: Live,
    cluster: Option<Cluster>,
    /// Trials copy the cluster, so they take turns.
    trials: Arc<Semaphore>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Wish {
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
struct Tile<'a> {
    name: &'a Name,
    /// For each NUMA node, or for the whole node: how much is taken, in percent, and whether the rest is stranded.
    cells: Vec<(u8, bool)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trouble: Option<&'a String>,
    /// For the job that was asked about: fits, near, far or never.
    #[serde(skip_serializing_if = "Option::is_none")]
    fit: Option<&'static str>,
}

impl Wish {
    fn key(&self) -> LocalKey {
        LocalKey { namespace: Name::new(&self.namespace), name: Name::new(&self.name) }
    }
}

impl Views {
    pub fn new(live: Live, cluster: Option<Cluster>) -> Self {
        Self { live, cluster, trials: Arc::new(Semaphore::new(1)) }
    }

    async fn ask<T: Send + 'static>(&self, question: impl FnOnce(&mut Picture) -> T + Send + 'static) -> Option<T> {
        let live = self.live.clone();
        tokio::task::spawn_blocking(move || live.ask(question)).await.ok()?
    }

    pub async fn answer(&self, view: &str, uri: &Uri) -> Response {
        let wish = match Query::<Wish>::try_from_uri(uri) {
            Ok(Query(wish)) => wish,
            Err(error) => return error.into_response(),
        };
        let data = match view {
            "queues" => self.ask(queues).await,
            "jobs" => self.ask(move |picture| jobs(picture, &wish)).await,
            "nodes" => self.ask(move |picture| nodes(picture, &wish)).await,
            "story" => self.story(wish).await,
            "advice" => self.advice(wish).await,
            _ => return StatusCode::NOT_FOUND.into_response(),
        };
        let live = self.live.clone();
        let frame = move || (live.ask(|picture| (picture.now, picture.sight.gaps())), live.outage());
        let (known, outage) = tokio::task::spawn_blocking(frame).await.unwrap_or_default();
        let (at, unseen) = known.unzip();
        let mut answer = json!({"ready": data.is_some(), "live": self.cluster.is_some(), "at": at, "unseen": unseen.unwrap_or_default(), "outage": outage});
        answer["data"] = data.into();
        Json(answer).into_response()
    }

    async fn story(&self, wish: Wish) -> Option<Value> {
        let tell = move |picture: &mut Picture| -> Option<Story> {
            let (key, pod) = (wish.key(), Sort::Pod.key(&wish.namespace, &wish.name));
            picture
                .story(&key, None)
                .or_else(|| Some(picture.story_without_workload(&pod, &picture.objects.get(&pod)?.value())))
        };
        let mut story = self.ask(tell).await?;
        if let Some((cluster, story)) = self.cluster.as_ref().zip(story.as_mut()) {
            cluster.complete(story).await;
        }
        Some(json!(story))
    }

    async fn advice(&self, wish: Wish) -> Option<Value> {
        let turn = self.trials.clone().acquire_owned().await.ok()?;
        let trials = self.ask(move |picture| picture.trials(&wish.key())).await?;
        let advice = tokio::task::spawn_blocking(move || (trials.map(|it| it.advise()).unwrap_or_default(), turn).0);
        Some(json!(advice.await.ok()?))
    }
}

fn queues(picture: &mut Picture) -> Value {
    let mut phases = BTreeMap::<Phase, usize>::new();
    picture.workloads.values().for_each(|it| *phases.entry(it.phase).or_default() += 1);
    json!({"tree": picture.tree(), "phases": phases, "nodes": picture.all(Sort::Node).count(), "unplaced": picture.unplaced_pods()})
}

fn jobs(picture: &Picture, wish: &Wish) -> Value {
    let phases: &[Phase] = match wish.phase.as_str() {
        "waiting" => &[Phase::Waiting, Phase::Held],
        "admitted" => &[Phase::Reserved, Phase::Admitted, Phase::Stopping],
        "finished" => &[Phase::Finished],
        _ => &[],
    };
    let page = picture.list(
        &Filter { queue: &wish.queue, namespace: "", words: &wish.search, phases },
        wish.page.saturating_mul(PAGE),
        PAGE,
    );
    let (mut branches, mut own) = (if wish.queue.is_empty() { Vec::new() } else { picture.tree() }, None);
    while let Some(mut branch) = branches.pop() {
        branches.append(&mut branch.children);
        own = own.or(Some(branch).filter(|it| it.name == wish.queue && it.kind != "Cohort"));
    }
    json!({"total": page.total, "rows": page.rows, "pageSize": PAGE, "queue": own})
}

fn nodes(picture: &mut Picture, wish: &Wish) -> Value {
    let (rows, fits) = (picture.nodes(), if wish.name.is_empty() { Vec::new() } else { picture.fits_of(&wish.key()) });
    let resources: BTreeSet<_> = rows.iter().flat_map(|row| &row.totals).map(|room| room.resource.as_str()).collect();
    let resource = if resources.contains(wish.resource.as_str()) { &wish.resource } else { "cpu" };
    let fit_on: foldhash::HashMap<_, _> = fits.iter().map(|fit| (&fit.node, fit)).collect();
    let (mut zones, mut stranded) = (BTreeMap::<&str, BTreeMap<&str, Vec<Tile>>>::new(), 0.0);
    let search = wish.search.to_lowercase();
    let is_sought = |row: &&NodeRow| {
        search
            .split_whitespace()
            .all(|word| [&*row.name, &row.zone, &row.rack].iter().any(|it| it.to_lowercase().contains(word)))
    };
    for row in rows.iter().filter(is_sought) {
        let is_shown = |room: &&Room| room.resource == resource;
        let mut rooms: Vec<_> = row.numa_nodes.iter().filter_map(|numa| numa.room.iter().find(is_shown)).collect();
        if rooms.is_empty() {
            rooms.extend(row.totals.iter().find(is_shown));
        }
        stranded += rooms.iter().filter(|room| room.stranded).map(|room| room.free).sum::<f64>();
        let taken = |room: &Room| {
            if room.allocatable > 0.0 { (100.0 - 100.0 * room.free / room.allocatable).round() as u8 } else { 100 }
        };
        let fit = fit_on.get(&row.name).map(|fit| match fit {
            _ if fit.fits => "fits",
            _ if fit.never => "never",
            _ if fit.nearness >= 0.75 => "near",
            _ => "far",
        });
        let tile = Tile {
            name: &row.name,
            cells: rooms.into_iter().map(|room| (taken(room), room.stranded)).collect(),
            trouble: row.trouble.as_ref(),
            fit,
        };
        zones.entry(&row.zone).or_default().entry(&row.rack).or_default().push(tile);
    }
    let chosen = rows.iter().find(|row| row.name == wish.node);
    let chosen =
        chosen.map(|row| json!({"row": row, "holdings": picture.holdings(&row.name), "fit": fit_on.get(&row.name)}));
    let zones: Vec<(_, Vec<_>)> = zones.into_iter().map(|(zone, racks)| (zone, racks.into_iter().collect())).collect();
    json!({
        "zones": zones, "count": rows.len(), "resources": resources, "resource": resource, "stranded": stranded,
        "nearest": fits[..fits.len().min(NEAREST_NODES)], "chosen": chosen,
    })
}
