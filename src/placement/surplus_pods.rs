//! Tells a job, once for each admission, that it has a pod beyond its admitted count.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::cluster_state::ClusterState;
use super::{MonotonicTime, PlacementAction};
use crate::api::kueue::Workload;
use crate::model::reason::PlacementReason;
use crate::model::workload::AdmissionState;
use crate::model::{Name, ObjectId, Uid};

/// A replacement pod is often tried before the end of the old one has been seen. That is not worth a warning.
const DELAY: Duration = Duration::from_secs(5);
/// A poll runs under placement's lock.
const PODS_PER_POLL: usize = 64;

#[derive(Clone, Default)]
pub(super) struct SurplusPods {
    /// By the UID of a Workload that may run: its job, or `None` once that has been told.
    jobs: HashMap<Uid, Option<Arc<Job>>>,
    /// Pods that their Workload did not let in, and when to look at each again.
    refused: VecDeque<(MonotonicTime, Uid)>,
    is_queued: HashSet<Uid>,
}

#[derive(Clone)]
struct Job {
    api_version: Name,
    kind: Name,
    id: ObjectId,
}

impl SurplusPods {
    pub fn set_workload(&mut self, workload: &Workload) {
        let ObjectId { namespace, uid, .. } = ObjectId::of(&workload.metadata);
        match workload.metadata.owner_references.as_deref() {
            Some([owner]) if owner.kind != "Pod" && AdmissionState::of(&workload.status).may_run() => {
                self.jobs.entry(uid).or_insert_with(|| Some(Arc::new(Job::of(namespace, owner))));
            }
            _ => self.remove_workload(&uid),
        }
    }

    pub fn remove_workload(&mut self, uid: &Uid) {
        self.jobs.remove(uid);
    }

    pub fn note_refusal(&mut self, pod: &Uid, now: MonotonicTime) {
        if self.is_queued.insert(pod.clone()) {
            self.refused.push_back((now + DELAY, pod.clone()));
        }
    }

    pub fn report(&mut self, cluster: &ClusterState, now: MonotonicTime, actions: &mut Vec<PlacementAction>) {
        for _ in 0..PODS_PER_POLL {
            let Some((_, pod)) = self.refused.pop_front_if(|(due, _)| *due <= now) else { return };
            self.is_queued.remove(&pod);
            actions.extend(self.warning(cluster, &pod));
        }
    }

    fn warning(&mut self, cluster: &ClusterState, uid: &Uid) -> Option<PlacementAction> {
        let pod = cluster.pods.get(uid).filter(|pod| !pod.deleting && !cluster.pods.is_assigned(uid))?;
        let job = self.jobs.get_mut(cluster.admitted.workload_of(pod)?.0).filter(|job| job.is_some())?;
        let Err(reason @ PlacementReason::OverAdmittedCount { .. }) = cluster.admitted.check_quota(pod) else {
            return None;
        };
        let Job { api_version, kind, id } = Arc::unwrap_or_clone(job.take()?);
        Some(PlacementAction::OverAdmittedCount {
            api_version,
            kind,
            job: id,
            message: surplus_message(&pod.id.name, &reason),
        })
    }
}

impl Job {
    fn of(namespace: Name, owner: &OwnerReference) -> Self {
        let id = ObjectId { namespace, name: Name::new(&owner.name), uid: Uid::new(&owner.uid) };
        Self { api_version: Name::new(&owner.api_version), kind: Name::new(&owner.kind), id }
    }
}

/// What the event and `berth why` say to the owner of a job.
pub fn surplus_message(pod: &str, reason: &PlacementReason) -> String {
    format!(
        "Pod {pod} is one more than the job was admitted for: {reason}. To run more at once, raise the job's count."
    )
}
