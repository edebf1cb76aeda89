//! Finds out at apply time whether a job can ever run in its queue.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::cache::{ClusterQueueInfo, CohortHierarchy, CohortInfo, QueueObjects};
use super::workload::{PodSetShape, TotalRequests};
use crate::api::config::Config;
use crate::api::kueue;
use crate::model::reason::QueueReason;
use crate::model::{Name, ObjectId};

/// The quotas of a cluster with nothing running. Build it anew when a queue, cohort or flavor changes.
pub struct FeasibilityChecker {
    objects: QueueObjects,
    hierarchy: CohortHierarchy,
}

impl FeasibilityChecker {
    pub fn new<'a>(
        config: &Config,
        queues: impl IntoIterator<Item = &'a kueue::ClusterQueue>,
        cohorts: impl IntoIterator<Item = &'a kueue::Cohort>,
        flavors: impl IntoIterator<Item = &'a kueue::ResourceFlavor>,
        topologies: impl IntoIterator<Item = &'a kueue::Topology>,
    ) -> Self {
        let name = |metadata: &ObjectMeta| ObjectId::of(metadata).name;
        let mut objects = QueueObjects::new(Arc::new(config.clone()));
        for flavor in flavors {
            objects.set_flavor(&name(&flavor.metadata), Some(flavor));
        }
        for topology in topologies {
            objects.set_topology(&name(&topology.metadata), Some(topology));
        }
        for cohort in cohorts {
            objects.set_cohort(&name(&cohort.metadata), Some(CohortInfo::of(cohort)));
        }
        for queue in queues {
            objects.set_queue(&name(&queue.metadata), Some(ClusterQueueInfo::of(queue)));
        }
        let mut hierarchy = CohortHierarchy::default();
        hierarchy.rebuild(objects.take_changed(), &objects);
        Self { objects, hierarchy }
    }

    /// Why these pod sets could not be admitted even if nothing else ran. LimitRanges and RuntimeClasses are left
    /// out. There is no answer for a ClusterQueue that does not exist.
    pub fn never_fits(&self, cluster_queue: &str, pod_sets: &[kueue::PodSet]) -> Option<QueueReason> {
        let (tree, queue) = self.hierarchy.queue(cluster_queue)?;
        let flavors = self.objects.flavors();
        let defaults = self.objects.request_defaults(&Name::default());
        let verdict = PodSetShape::parse_all(pod_sets).and_then(|sets| {
            let requests = TotalRequests::of(&sets, &[], &defaults)?;
            Ok(requests.never_fits(&requests.in_queue(queue, flavors, None)?, queue, tree.quota(), flavors))
        });
        verdict.unwrap_or_else(|reason| Some(*reason))
    }
}
