//! Places in line from the visibility API, for users who may not list a ClusterQueue's Workloads.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::timeout;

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

impl ClusterLoader {
    /// Gives a place to the waiting rows that lack one, if they are among the first of their LocalQueue.
    pub async fn add_places(&self, rows: &mut [WorkloadRow]) {
        let lacks_place = |row: &WorkloadRow| row.phase == WorkloadPhase::Waiting && row.place.is_none();
        let queue_of = |row: &WorkloadRow| (row.namespace.clone(), row.local_queue.clone());
        for queue in rows.iter().filter(|row| lacks_place(row)).map(queue_of).collect::<BTreeSet<_>>() {
            let positions = self.positions(&queue.0, &queue.1, 0).await.unwrap_or_default();
            for row in rows.iter_mut().filter(|row| lacks_place(row) && queue_of(row) == queue) {
                row.place = positions.get(&row.workload).copied();
            }
        }
    }

    /// For a Workload whose position is known only in its LocalQueue.
    pub(super) async fn position_in_cluster_queue(&self, explanation: &Explanation) -> Option<QueuePosition> {
        let known = explanation.place.as_ref().filter(|place| place.line.starts_with("LocalQueue"))?;
        let line = format!("ClusterQueue {}", explanation.cluster_queue.as_ref()?);
        let offset = known.position.saturating_sub(PAGE as usize / 2);
        let positions = self.positions(&explanation.namespace, explanation.local_queue.as_ref()?, offset).await?;
        Some(QueuePosition { position: *positions.get(explanation.workload.as_ref()?)?, of: None, line })
    }

    /// One page of a LocalQueue's pending Workloads, each with its position in the ClusterQueue, from 1.
    async fn positions(&self, namespace: &str, local_queue: &str, offset: usize) -> Option<BTreeMap<Name, usize>> {
        syntax::subdomain(local_queue).ok()?;
        let api =
            self.client.resource(&guess_resource(&format!("{VISIBILITY_GROUP}/v1beta2"), "LocalQueue"), namespace);
        let path = format!("{}/{local_queue}/pendingworkloads?offset={offset}&limit={PAGE}", api.path());
        let pending = timeout(OPTIONAL_TIMEOUT, self.client.find(&path)).await.ok()?.ok()??;
        let positions = items(&pending["items"]).iter().filter_map(|item| {
            Some((Name::new(text(&item["metadata"]["name"])), item["positionInClusterQueue"].as_u64()? as usize + 1))
        });
        Some(positions.collect())
    }
}
