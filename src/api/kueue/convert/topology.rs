//! A topology assignment lists its domains in v1beta1, and packs them into slices in v1beta2.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Fields, take};
use crate::api::kueue::{AssignmentSlice, IndividualValues, LevelValues, PodCounts};

/// The schema's limit for one slice. A few bytes can claim billions of domains, so no more than this are unpacked.
const MAX_DOMAINS: usize = 100_000;

#[derive(Serialize, Deserialize)]
struct Domain {
    values: Vec<String>,
    count: i32,
}

pub(super) fn assignments(object: &mut Fields) -> impl Iterator<Item = &mut Fields> {
    let sets = object.get_mut("status").and_then(|status| status.pointer_mut("/admission/podSetAssignments"));
    let sets = sets.and_then(Value::as_array_mut).into_iter().flatten();
    sets.filter_map(|set| set.get_mut("topologyAssignment")?.as_object_mut())
}

pub(super) fn to_slices(assignment: &mut Fields) {
    let Some(domains) = take::<Vec<Domain>>(assignment, "domains") else { return };
    let slices = domains.chunks(MAX_DOMAINS).map(|domains| {
        let level = |level: usize| {
            let roots = domains.iter().map(|domain| domain.values.get(level).cloned().unwrap_or_default()).collect();
            LevelValues { universal: None, individual: Some(IndividualValues { prefix: None, suffix: None, roots }) }
        };
        AssignmentSlice {
            domain_count: domains.len() as i32,
            values_per_level: (0..domains.first().map_or(0, |domain| domain.values.len().min(16))).map(level).collect(),
            pod_counts: PodCounts { universal: None, individual: domains.iter().map(|domain| domain.count).collect() },
        }
    });
    assignment.insert("slices".into(), json!(slices.collect::<Vec<_>>()));
}

pub(super) fn to_domains(assignment: &mut Fields) {
    let Some(slices) = take::<Vec<AssignmentSlice>>(assignment, "slices") else { return };
    let domains =
        slices.iter().flat_map(|slice| (0..slice.domain_count.max(0) as usize).map(move |index| domain(slice, index)));
    assignment.insert("domains".into(), json!(domains.take(MAX_DOMAINS).collect::<Vec<_>>()));
}

fn domain(slice: &AssignmentSlice, index: usize) -> Domain {
    let value = |level: &LevelValues| match &level.individual {
        Some(each) => {
            [each.prefix.as_ref(), each.roots.get(index), each.suffix.as_ref()].into_iter().flatten().cloned().collect()
        }
        None => level.universal.clone().unwrap_or_default(),
    };
    let counts = &slice.pod_counts;
    let count = counts.individual.get(index).copied().or(counts.universal).unwrap_or_default();
    Domain { values: slice.values_per_level.iter().map(value).collect(), count }
}
