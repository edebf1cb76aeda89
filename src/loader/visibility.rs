//! Places in line and start times from the visibility API, for users who may not list a ClusterQueue's Workloads.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Deserialize;
use tokio::time::{Instant, timeout};

use super::ClusterLoader;
use super::cluster::{OPTIONAL_TIMEOUT, PAGE};
use crate::analysis::WorkloadPhase;
use crate::analysis::explain::{Explanation, QueuePosition};
use crate::analysis::overview::WorkloadRow;
use crate::api::install_names::VISIBILITY_GROUP;
use crate::api::json::{items, text};
use crate::api::validate::syntax;
use crate::k8s::guess_resource;
use crate::model::Name;
use crate::model::start::StartTimes;

struct InLine {
    /// In the ClusterQueue, from 1.
    position: usize,
    start: StartTimes,
}

impl ClusterLoader {
    /// Gives a place and start times to the waiting rows, if they are among the first of their LocalQueue.
    pub async fn add_places(&self, rows: &mut [WorkloadRow]) {
        let waits = |row: &WorkloadRow| row.phase == WorkloadPhase::Waiting;
        let queue_of = |row: &WorkloadRow| (row.namespace.clone(), row.local_queue.clone());
        for queue in rows.iter().filter(|row| waits(row)).map(queue_of).collect::<BTreeSet<_>>() {
            // If the server is down, each further request would wait as long.
            let began = Instant::now();
            let mut line = self.line(&queue.0, &queue.1, 0).await.unwrap_or_default();
            if line.is_empty() && began.elapsed() >= OPTIONAL_TIMEOUT {
                return;
            }
            for row in rows.iter_mut().filter(|row| waits(row) && queue_of(row) == queue) {
                let Some(InLine { position, start }) = line.remove(&row.workload) else { continue };
                row.place.get_or_insert(position);
                if !row.never && !start.is_unknown() {
                    row.start = start;
                }
            }
        }
    }

    /// For a Workload whose position is known only in its LocalQueue, and for one whose start the server knows better:
    /// it has also seen the jobs that are gone.
    pub(super) async fn add_place(&self, explanation: &mut Explanation) -> Option<()> {
        let in_local_queue = explanation.place.as_ref().filter(|place| place.line.starts_with("LocalQueue"));
        let offset = in_local_queue.map(|known| known.position.saturating_sub(PAGE as usize / 2));
        let from = offset.or(explanation.asks_for_start.then_some(0))?;
        let mut line = self.line(&explanation.namespace, explanation.local_queue.as_ref()?, from).await?;
        let InLine { position, start } = line.remove(explanation.workload.as_ref()?)?;
        if explanation.asks_for_start && !start.is_unknown() {
            explanation.set_start(start, Timestamp::now());
        }
        let line = format!("ClusterQueue {}", offset.and(explanation.cluster_queue.as_ref())?);
        explanation.place = Some(QueuePosition { position, of: None, line });
        Some(())
    }

    /// One page of a LocalQueue's pending Workloads.
    async fn line(&self, namespace: &str, local_queue: &str, offset: usize) -> Option<BTreeMap<Name, InLine>> {
        syntax::subdomain(local_queue).ok()?;
        let api =
            self.client.resource(&guess_resource(&format!("{VISIBILITY_GROUP}/v1beta2"), "LocalQueue"), namespace);
        let path =
            format!("{}/{local_queue}/pendingworkloads?offset={offset}&limit={PAGE}&startTimes=true", api.path());
        let pending = timeout(OPTIONAL_TIMEOUT, self.client.find(&path)).await.ok()?.ok()??;
        let positions = items(&pending["items"]).iter().filter_map(|item| {
            let position = item["positionInClusterQueue"].as_u64()? as usize + 1;
            let start = StartTimes::deserialize(&item["start"]).unwrap_or_default();
            Some((Name::new(text(&item["metadata"]["name"])), InLine { position, start }))
        });
        Some(positions.collect())
    }
}
