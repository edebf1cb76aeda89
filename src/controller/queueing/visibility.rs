//! Lists waiting Workloads for the visibility API.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::QueueingController;
use crate::api::kueue::{Workload, whole_seconds};
use crate::api::meta::ObjectId;
use crate::k8s::informer::{Informers, WatchEvent};
use crate::model::Name;
use crate::queueing::{PendingPosition, QueueRef};

/// The API version, kind, name and UID of each owner.
type Owners = Box<[[Name; 4]]>;

#[derive(Clone)]
pub struct PendingWorkloads {
    state: Arc<Mutex<QueueingController>>,
    /// By UID, for Workloads without quota. No decision needs them, so the core does not keep them.
    owners: Arc<Mutex<HashMap<Name, Owners>>>,
}

impl PendingWorkloads {
    pub(super) fn new(state: Arc<Mutex<QueueingController>>, informers: &mut Informers) -> Self {
        let pending = Self { state, owners: Arc::default() };
        let owners = pending.owners.clone();
        informers.add_handler(move |change: WatchEvent<Workload>| match change {
            WatchEvent::Applied(workload) => {
                let uid = ObjectId::of(&workload.metadata).uid;
                if workload.has_reservation() || workload.is_finished() {
                    return drop(owners.lock().remove(&uid));
                }
                let references = workload.metadata.owner_references.iter().flatten();
                let references = references.map(|it| [&it.api_version, &it.kind, &it.name, &it.uid].map(Name::new));
                owners.lock().insert(uid, references.collect());
            }
            WatchEvent::Deleted(id) => drop(owners.lock().remove(&id.uid)),
            WatchEvent::Unreadable(_) | WatchEvent::Synced => {}
        });
        pending
    }

    pub fn is_complete(&self) -> bool {
        self.state.lock().unsynced == 0
    }

    /// PendingWorkload objects, or `None` if there is no such queue.
    pub fn list(&self, whose: &QueueRef, offset: usize, limit: usize) -> Option<Vec<Value>> {
        let (state, owners) = (self.state.lock(), self.owners.lock());
        let item = |waiting: PendingPosition| {
            let ObjectId { namespace, name, uid } = waiting.object;
            let owner = |[version, kind, name, uid]: &[Name; 4]| json!({"apiVersion": version, "kind": kind, "name": name, "uid": uid});
            let owners: Value = owners.get(uid).into_iter().flatten().map(owner).collect();
            json!({
                "metadata": {"namespace": namespace, "name": name, "creationTimestamp": whole_seconds(waiting.created), "ownerReferences": owners},
                "priority": waiting.priority,
                "localQueueName": waiting.local.name,
                "positionInClusterQueue": waiting.position_in_cluster_queue,
                "positionInLocalQueue": waiting.position_in_local_queue,
            })
        };
        Some(state.core.pending(whose)?.into_iter().skip(offset).take(limit).map(item).collect())
    }
}
