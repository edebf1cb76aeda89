//! Finds pods that were sent to a host for a Workload which has no topology assignment.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::api::kueue::HOSTNAME_LABEL;
use crate::model::Uid;
use crate::model::pod_info::PodInfo;
use crate::placement::cluster_state::ClusterState;
use crate::placement::{MonotonicTime, PlacementAction};

/// Time for the Workload's admission to be seen, or for the pod to be bound or deleted.
const DELAY: Duration = Duration::from_secs(3);

/// When to look at each again.
#[derive(Clone, Default)]
pub(super) struct StrayPods(BTreeMap<Uid, MonotonicTime>);

/// A pod that berth itself has ungated is left to the job controller.
fn is_stray(cluster: &ClusterState, pod: &PodInfo) -> bool {
    let is_waiting = !pod.deleting && !pod.gated && !pod.managed && !cluster.pods.is_assigned(pod.uid());
    is_waiting && pod.facts.node_requirement.selects(HOSTNAME_LABEL).is_some() && !cluster.gangs.names_a_gang(pod)
}

impl StrayPods {
    pub fn check(&mut self, cluster: &mut ClusterState, now: MonotonicTime, actions: &mut Vec<PlacementAction>) {
        let new = cluster.gangs.take_without_gang();
        let stray = |uid: &Uid| cluster.pods.get(uid).filter(|pod| is_stray(cluster, pod));
        for uid in new.into_iter().filter(|uid| stray(uid).is_some()) {
            self.0.entry(uid).or_insert(now + DELAY);
        }
        let due = self.0.extract_if(.., |_, due| *due <= now).filter_map(|(uid, _)| stray(&uid));
        actions.extend(due.map(|pod| PlacementAction::Fail { pod: pod.id.clone(), if_pending: pod.workload.clone() }));
    }
}
