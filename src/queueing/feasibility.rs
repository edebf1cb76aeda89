//! Tells at apply time whether a job can ever run in its queue.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::cache::hierarchy::CohortHierarchy;
use super::cache::objects::{HierarchyKey, QueueObjects};
use super::cache::spec::{ClusterQueueInfo, CohortInfo, FlavorInfo, levels_of};
use super::workload::pod_requests::RequestDefaults;
use super::workload::pod_set::PodSetShape;
use super::workload::queue_requests::TotalRequests;
use crate::api::config::{self, Config};
use crate::api::kueue;
use crate::model::reason::QueueReason;
use crate::model::{Name, ObjectId};

/// The quotas of a cluster with nothing running. Build it anew when a queue, cohort or flavor changes.
pub struct FeasibilityChecker {
    config: config::Resources,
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
        let (mut objects, mut hierarchy) = (QueueObjects::default(), CohortHierarchy::default());
        objects.flavors.extend(flavors.into_iter().map(|flavor| (name(&flavor.metadata), FlavorInfo::of(flavor))));
        objects.topologies.extend(topologies.into_iter().filter_map(|it| Some((name(&it.metadata), levels_of(it)?))));
        for cohort in cohorts {
            objects.set_cohort(&name(&cohort.metadata), Some(CohortInfo::of(cohort)));
        }
        for queue in queues {
            objects.set_queue(&name(&queue.metadata), Some(ClusterQueueInfo::of(queue)));
        }
        hierarchy.rebuild(&objects.queues.keys().cloned().map(HierarchyKey::Queue).collect::<BTreeSet<_>>(), &objects);
        Self { config: config.resources.clone(), objects, hierarchy }
    }

    /// Why these pod sets could not be admitted even if nothing else ran. LimitRanges and RuntimeClasses are left
    /// out. There is no answer for a ClusterQueue that does not exist.
    pub fn never_fits(&self, cluster_queue: &str, pod_sets: &[kueue::PodSet]) -> Option<QueueReason> {
        let (tree, queue) = self.hierarchy.queue(&Name::new(cluster_queue))?;
        let (queue, flavors) = (&tree.queues[queue], &self.objects.flavors);
        let defaults =
            RequestDefaults { limit_rules: Vec::new(), overheads: &self.objects.overheads, config: &self.config };
        let verdict = PodSetShape::parse_all(pod_sets).and_then(|sets| {
            let requests = TotalRequests::of(&sets, &[], &defaults)?;
            Ok(requests.never_fits(&requests.in_queue(queue, flavors, None)?, queue, &tree.quota, flavors))
        });
        verdict.unwrap_or_else(|reason| Some(*reason))
    }
}
