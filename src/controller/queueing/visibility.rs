//! Lists pending Workloads for the visibility API.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use super::QueueingController;
use crate::api::interned;
use crate::api::kueue::{Workload, whole_seconds};
use crate::controller::lock::StateLock;
use crate::controller::object_change::ObjectChange;
use crate::controller::run;
use crate::k8s::informer::{Informers, WatchEvent};
use crate::model::workload::AdmissionState;
use crate::model::{Name, ObjectId, Uid};
use crate::queueing::{PendingPosition, QueueRef, StartForecast};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Owner {
    api_version: Name,
    kind: Name,
    name: Name,
    uid: Uid,
}

/// Its methods wait for a queueing cycle to end, so they must not be called on a worker.
#[derive(Clone)]
pub struct PendingWorkloads {
    controller: Arc<StateLock<QueueingController>>,
    /// For Workloads without quota. No decision needs the owners, so the core does not keep them.
    owners: Arc<Mutex<HashMap<Uid, Box<[Owner]>>>>,
}

impl PendingWorkloads {
    pub(super) fn new(controller: Arc<StateLock<QueueingController>>, informers: &mut Informers) -> Self {
        let pending = Self { controller, owners: Arc::default() };
        let owners = pending.owners.clone();
        informers.add_handler(move |event: WatchEvent<Workload>| {
            let Some(ObjectChange { id, object, .. }) = ObjectChange::readable(event) else { return };
            let is_pending = |state: AdmissionState| !state.has_quota_reservation() && !state.is_finished();
            let owned = object.filter(|workload| workload.metadata.owner_references.is_some());
            let Some(workload) = owned.filter(|workload| is_pending(AdmissionState::of(&workload.status))) else {
                return drop(owners.lock().remove(&id.uid));
            };
            let references = workload.metadata.owner_references.iter().flatten().map(|owner| Owner {
                api_version: Name::new(&owner.api_version),
                kind: Name::new(&owner.kind),
                name: interned(&owner.name),
                uid: Uid::new(&owner.uid),
            });
            owners.lock().insert(id.uid, references.collect());
        });
        pending
    }

    pub fn is_complete(&self) -> bool {
        self.controller.lock().has_reconciled
    }

    /// PendingWorkload objects, or `None` if there is no such queue.
    pub fn list(&self, queue: &QueueRef, offset: usize, limit: usize, with_starts: bool) -> Option<Vec<Value>> {
        let controller = self.controller.lock();
        let (mut starts, now) = (StartForecast::default(), run::now());
        let item = |pending: PendingPosition| {
            let ObjectId { namespace, name, uid } = pending.object;
            // Locked for one Workload at a time, as the informer waits for it on a worker.
            let owners = json!(self.owners.lock().get(uid).map_or(&[][..], Box::as_ref));
            let mut item = json!({
                "metadata": {"namespace": namespace, "name": name, "creationTimestamp": whole_seconds(pending.created), "ownerReferences": owners},
                "priority": pending.priority,
                "localQueueName": pending.local.name,
                "positionInClusterQueue": pending.position_in_cluster_queue,
                "positionInLocalQueue": pending.position_in_local_queue,
            });
            if with_starts {
                item["start"] = json!(controller.core.start_of(&pending.object.into(), &mut starts, now));
            }
            item
        };
        Some(controller.core.pending(queue)?.into_iter().skip(offset).take(limit).map(item).collect())
    }
}
