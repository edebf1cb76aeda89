//! A topology assignment lists its domains in v1beta1, and packs them into slices in v1beta2.

use serde_json::{Value, json};

use super::{Fields, take};
use crate::api::kueue::{AssignedDomain, AssignmentSlice, TopologyAssignment};

fn assignments(object: &mut Fields) -> impl Iterator<Item = &mut Fields> {
    let sets = object.get_mut("status").and_then(|status| status.pointer_mut("/admission/podSetAssignments"));
    let sets = sets.and_then(Value::as_array_mut).into_iter().flatten();
    sets.filter_map(|set| set.get_mut("topologyAssignment")?.as_object_mut())
}

pub(super) fn to_slices(workload: &mut Fields) {
    for assignment in assignments(workload) {
        let Some(domains) = take::<Vec<AssignedDomain>>(assignment, "domains") else { continue };
        let levels = vec![String::new(); domains.first().map_or(0, |domain| domain.values.len().min(16))];
        assignment.insert("slices".into(), json!(TopologyAssignment::new(levels, &domains).slices));
    }
}

pub(super) fn to_domains(workload: &mut Fields) {
    for assignment in assignments(workload) {
        let Some(slices) = take::<Vec<AssignmentSlice>>(assignment, "slices") else { continue };
        let packed = TopologyAssignment { levels: Vec::new(), slices };
        assignment.insert("domains".into(), json!(packed.domains().collect::<Vec<_>>()));
    }
}
