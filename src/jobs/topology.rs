//! What a job's pod sets ask of the topology, and when their pods wait for a domain.

use crate::api::kueue::{PodTemplate, TopologyRequest, Workload};

/// The pod labels that give a kind's pods their ranks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodIndexLabels {
    pub index_label: Option<String>,
    /// The label that numbers the groups within a pod set, and how many there are.
    pub sub_groups: Option<(String, i32)>,
}

/// An error names the annotation.
pub fn request(template: &PodTemplate, ranks: &PodIndexLabels) -> Result<Option<Box<TopologyRequest>>, String> {
    let annotations = template.view().map_err(|error| error.to_string())?.metadata.annotations.unwrap_or_default();
    let asked =
        TopologyRequest::from_annotations(&annotations).map_err(|(key, rule)| format!("annotation {key}: {rule}"))?;
    let (sub_group_index_label, sub_group_count) = ranks.sub_groups.clone().unzip();
    let request =
        TopologyRequest { pod_index_label: ranks.index_label.clone(), sub_group_index_label, sub_group_count, ..asked };
    Ok((request != TopologyRequest::default()).then(|| Box::new(request)))
}

/// Whether this pod set's pods start with the topology gate.
pub fn is_gated(workload: &Workload, pod_set: &str) -> bool {
    let mut assignments = workload.status.admission.iter().flat_map(|admission| &admission.pod_set_assignments);
    assignments.any(|assignment| assignment.name == pod_set && assignment.topology_assignment.is_some())
}
