//! Whether a pod is beyond its Workload's admitted count.
//!
//! Placement counts by owners, which the tools do not list. This counts the pods that name the Workload, and so needs
//! nothing that a tenant cannot read.

use serde_json::Value;

use crate::analysis::ClusterSnapshot;
use crate::analysis::summary::PodSummary;
use crate::api::kueue::{PodSetAssignment, label};
use crate::model::NamespacedName;
use crate::model::reason::PlacementReason;
use crate::model::workload::{pod_count, remaining_pods};

pub(super) fn over_count(
    snapshot: &ClusterSnapshot,
    key: &NamespacedName,
    pod: &NamespacedName,
) -> Option<PlacementReason> {
    let store = snapshot.store();
    // A StatefulSet can have several Workloads.
    let is_own = |pod: &PodSummary| pod.workload.as_ref().is_none_or(|name| *name == key.name);
    store.pods().get(pod).filter(|pod| pod.awaits_node() && is_own(pod))?;
    let (workload, pod) = (store.workload(key)?, store.pod(pod)?);
    let assignments = &workload.status.admission.as_ref()?.pod_set_assignments;
    let admitted = |assignment: &PodSetAssignment| {
        let set = workload.spec.pod_sets.iter().find(|set| set.name == assignment.name);
        let requested = set.map_or(0, |set| pod_count(set.count));
        let remaining = remaining_pods(&workload.status.reclaimable_pods, &assignment.name, requested);
        assignment.count.map_or(requested, pod_count).min(remaining)
    };
    let pod_set = |pod: &Value| assignments.iter().position(|it| pod["metadata"]["labels"][label::POD_SET] == it.name);
    let placed = store.pods_of(key).filter(|(_, pod)| pod.node.is_some() && !pod.ended && is_own(pod));
    let placed =
        placed.filter_map(|(key, _)| store.pod(key)).filter(|it| it["metadata"]["deletionTimestamp"].is_null());
    let placed: Vec<_> = placed.map(|pod| pod_set(&pod)).collect();
    let of_set =
        pod_set(&pod).map(|own| (admitted(&assignments[own]), placed.iter().filter(|it| **it == Some(own)).count()));
    let of_all = (assignments.iter().map(admitted).fold(0, u32::saturating_add), placed.len());
    let mut limits = of_set.into_iter().chain([of_all]).filter(|_| !assignments.is_empty());
    let (admitted, _) = limits.find(|(admitted, placed)| *placed >= *admitted as usize)?;
    Some(PlacementReason::OverAdmittedCount { workload: key.name.clone(), admitted })
}
