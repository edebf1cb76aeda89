//! The nodes that a job's flavors lead to.

use super::ClusterSnapshot;
use crate::api::kueue::Workload;
use crate::jobs::reconcile::Definitions;
use crate::model::flavor::FlavorInfo;
use crate::model::pod_info::PodInfo;
use crate::model::resources::PODS;
use crate::model::selector::Labels;
use crate::model::{Name, ObjectId};

/// For each resource group that a pod draws on, the flavors that it has or may get, with their node labels.
#[derive(Default)]
pub(super) struct FlavorChoices(Vec<Vec<(Name, Labels)>>);

impl FlavorChoices {
    pub fn of(snapshot: &ClusterSnapshot, workload: &Workload, pod: &PodInfo) -> Self {
        let info = |name: &str| Some((Name::new(name), FlavorInfo::of(snapshot.store().flavor(name)?)));
        if let Some(admission) = &workload.status.admission {
            let sets = &admission.pod_set_assignments;
            let own = sets.iter().filter(|set| sets.len() == 1 || pod.pod_set.as_deref() == Some(&set.name));
            let flavors = own.flat_map(|set| set.flavors.values()).filter_map(|name| info(name));
            return Self(flavors.map(|(name, flavor)| vec![(name, flavor.labels)]).collect());
        }
        let queue = snapshot.queue_of(&(&ObjectId::of(&workload.metadata)).into());
        let is_wanted = |resource: &Name| resource == PODS || !pod.facts.shape.total.get(resource).is_zero();
        let is_allowed = |flavor: &FlavorInfo| {
            flavor.untolerated_taint(&pod.facts.tolerations).is_none()
                && pod.facts.node_requirement.allows_labels(&flavor.labels)
        };
        let mut groups = Vec::new();
        for group in queue.iter().flat_map(|queue| snapshot.queueing().free_quota(queue)) {
            let wanted = group.iter().filter(|(_, free)| free.iter().any(|(resource, _)| is_wanted(resource)));
            let allowed = wanted.filter_map(|(name, _)| info(name)).filter(|(_, flavor)| is_allowed(flavor));
            let allowed: Vec<_> = allowed.map(|(name, flavor)| (name, flavor.labels)).collect();
            groups.extend((!allowed.is_empty()).then_some(allowed));
        }
        Self(groups)
    }

    pub fn lead_to(&self, snapshot: &ClusterSnapshot, node: &str) -> bool {
        let Some(node) = snapshot.placement().node_facts(node) else { return false };
        self.0.iter().all(|group| group.iter().any(|(_, labels)| labels.first_missing_from(&node.labels).is_none()))
    }

    /// If a flavor has no node at all, a clause that says so. An autoscaler may add some, once there are pods for them.
    pub fn empty_pool(&self, snapshot: &ClusterSnapshot) -> Option<String> {
        let nodes = || snapshot.placement().all_node_facts();
        let is_empty = |labels: &Labels| nodes().all(|node| labels.first_missing_from(&node.labels).is_some());
        match self.0.iter().flatten().find(|(_, labels)| labels.iter().next().is_some() && is_empty(labels)) {
            Some((flavor, labels)) => {
                let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
                Some(format!("flavor {flavor} has no nodes now, as none is labelled {}", labels.join(",")))
            }
            None => nodes().next().is_none().then(|| "the cluster has no nodes now".into()),
        }
    }
}
