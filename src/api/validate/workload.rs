use serde::Deserialize;
use serde_json::Value;

use super::{MULTI_KUEUE, Problems, elastic, job, syntax, template, topology_requests};
use crate::api::job::is_elastic;
use crate::api::kueue::{
    Admission, AdmissionCheckState, CheckState, PodSet, PriorityClassKind, TopologyAssignment, Workload,
};
use crate::api::quantity::Quantity;

const HOLDS_QUOTA: &str = "cannot change while the Workload holds quota; set spec.active to false first";

/// What must hold for the whole life of a Workload.
pub fn workload(workload: &Workload) -> Problems {
    let mut problems = pod_sets(&workload.spec.pod_sets);
    job::shared_annotations(&workload.metadata, &mut problems);
    let is_slice = is_elastic(&workload.metadata);
    for (index, _) in workload.spec.pod_sets.iter().enumerate().filter(|(_, set)| is_slice && set.min_count.is_some()) {
        problems.add(format_args!("spec.podSets[{index}].minCount"), elastic::NOT_PARTIAL);
    }
    let status = &workload.status;
    for (field, used) in [
        ("status.clusterName", status.cluster_name.is_some()),
        ("status.nominatedClusterNames", !status.nominated_cluster_names.is_empty()),
    ] {
        if used {
            problems.unsupported(field, MULTI_KUEUE);
        }
    }
    match &status.admission {
        Some(held) if workload.has_quota_reserved_condition() => admission(workload, held, &mut problems),
        None if workload.has_quota_reserved_condition() => {
            problems.add("status.admission", "must be set while QuotaReserved is True")
        }
        _ => {}
    }
    for (index, set) in status.admission.iter().flat_map(|held| &held.pod_set_assignments).enumerate() {
        if let Some(assignment) = &set.topology_assignment {
            let field = format!("status.admission.podSetAssignments[{index}].topologyAssignment");
            topology_assignment(&field, assignment, &mut problems);
        }
    }
    for (index, pods) in status.reclaimable_pods.iter().enumerate() {
        let field = format!("status.reclaimablePods[{index}]");
        // A slice shrinks before its reclaimable pods can follow.
        let set = pod_set(workload, &field, &pods.name, &mut problems).filter(|_| !is_slice);
        if let Some(set) = set.filter(|set| pods.count > set.count) {
            problems
                .add(format_args!("{field}.count"), format_args!("must be at most the pod set's count, {}", set.count));
        }
    }
    pod_set_updates(workload, &mut problems);
    problems
}

pub fn pod_sets(sets: &[PodSet]) -> Problems {
    let mut problems = Problems::default();
    for (index, set) in sets.iter().enumerate() {
        let field = format!("spec.podSets[{index}]");
        template::pod_template(&format!("{field}.template"), &set.template, &mut problems);
        if set.min_count.is_some_and(|minimum| minimum > set.count) {
            problems
                .add_invalid(format_args!("{field}.minCount"), format_args!("must be at most count, {}", set.count));
        }
    }
    problems.extend(topology_requests(sets, |index| format!("spec.podSets[{index}].topologyRequest")));
    if sets.iter().filter(|set| set.min_count.is_some()).count() > 1 {
        problems.add("spec.podSets", "only one pod set may have a minCount");
    }
    problems
}

/// The pod set that an entry of the status names.
fn pod_set<'a>(workload: &'a Workload, field: &str, name: &str, problems: &mut Problems) -> Option<&'a PodSet> {
    let sets = &workload.spec.pod_sets;
    let found = sets.iter().find(|set| set.name == name);
    if found.is_none() {
        let names = sets.iter().map(|set| set.name.as_str()).collect::<Vec<_>>().join(", ");
        problems.add(format_args!("{field}.name"), format_args!("there is no pod set {name:?}; use one of: {names}"));
    }
    found
}

fn admission(workload: &Workload, admission: &Admission, problems: &mut Problems) {
    const FIELD: &str = "status.admission.podSetAssignments";
    if admission.pod_set_assignments.len() != workload.spec.pod_sets.len() {
        problems.add_invalid(FIELD, "must have one entry for each pod set");
    }
    for (index, assignment) in admission.pod_set_assignments.iter().enumerate() {
        let field = format!("{FIELD}[{index}]");
        pod_set(workload, &field, &assignment.name, problems);
        for (name, quantity) in &assignment.resource_usage {
            let field = format_args!("{field}.resourceUsage[{}]", syntax::shortened(name));
            let Some(nanos) = template::amount(field, quantity, problems) else { continue };
            let units = nanos.unsigned_abs().div_ceil(if name == "cpu" { 1_000_000 } else { 1_000_000_000 });
            // `jobs` counts the Workload, not its pods.
            if let Some(count @ 1..) = assignment.count.filter(|_| name != "jobs")
                && !units.is_multiple_of(count.unsigned_abs().into())
            {
                problems.add(field, format_args!("must be a multiple of count, {count}"));
            }
        }
    }
}

/// The packed lists must agree with each other, or they would unpack to other domains than were meant.
fn topology_assignment(field: &str, assignment: &TopologyAssignment, problems: &mut Problems) {
    for (index, slice) in assignment.slices.iter().enumerate() {
        let field = format!("{field}.slices[{index}]");
        let (levels, domains) = (assignment.levels.len(), slice.domain_count);
        if slice.values_per_level.len() != levels {
            problems.add_invalid(
                format_args!("{field}.valuesPerLevel"),
                format_args!("must have one entry for each of the {levels} levels"),
            );
        }
        let counts = Some(slice.pod_counts.individual.len()).filter(|listed| *listed > 0);
        let counts = ("podCounts".to_owned(), "individual", slice.pod_counts.universal.is_some(), counts);
        let values = slice.values_per_level.iter().enumerate().map(|(level, values)| {
            let listed = values.individual.as_ref().map(|individual| individual.roots.len());
            (format!("valuesPerLevel[{level}]"), "individual.roots", values.universal.is_some(), listed)
        });
        for (part, list, is_universal, listed) in values.chain([counts]) {
            if is_universal == listed.is_some() {
                problems.add_invalid(format_args!("{field}.{part}"), "must have either universal or individual");
            } else if listed.is_some_and(|listed| Ok(listed) != domains.try_into()) {
                problems.add_invalid(
                    format_args!("{field}.{part}.{list}"),
                    format_args!("must have domainCount entries, {domains}"),
                );
            }
        }
    }
}

fn pod_set_updates(workload: &Workload, problems: &mut Problems) {
    for (index, check) in workload.status.admission_checks.iter().enumerate() {
        for (position, update) in check.pod_set_updates.iter().enumerate() {
            let field = format!("status.admissionChecks[{index}].podSetUpdates[{position}]");
            pod_set(workload, &field, &update.name, problems);
            problems.check_labels(format_args!("{field}.labels"), &update.labels);
            problems.check_labels(format_args!("{field}.nodeSelector"), &update.node_selector);
            template::tolerations(format_args!("{field}.tolerations"), &update.tolerations, problems);
            for key in update.annotations.keys() {
                template::annotation_key(format_args!("{field}.annotations"), key, problems);
            }
        }
    }
}

pub fn workload_update(new: &Workload, old: &Workload) -> Problems {
    let mut problems = workload(new).without_preexisting(&workload(old));
    elastic::slice_update(&new.metadata, &old.metadata, &mut problems);
    job::no_new_admission_gates(&new.metadata, &old.metadata, &mut problems);
    if old.has_quota_reserved_condition() {
        reserved_spec(new, old, &mut problems);
    }
    if old.has_quota_reserved_condition() && new.has_quota_reserved_condition() {
        let now = |name: &str| new.status.reclaimable_pods.iter().find(|pods| pods.name == name).map(|pods| pods.count);
        let fewer = old.status.reclaimable_pods.iter().filter(|pods| now(&pods.name).unwrap_or(0) < pods.count);
        for pods in fewer.filter(|pods| !elastic::may_reclaim_fewer(new, pods, now(&pods.name).unwrap_or(0))) {
            let message = format_args!("the quota has been given back; keep {:?} at {} or more", pods.name, pods.count);
            problems.add("status.reclaimablePods", message);
        }
    }
    if new.has_admitted_condition()
        && old.has_admitted_condition()
        && new.spec.maximum_execution_time_seconds != old.spec.maximum_execution_time_seconds
    {
        problems.add_invalid("spec.maximumExecutionTimeSeconds", HOLDS_QUOTA);
    }
    if !old.status.has_stale_admission()
        && let (Some(new), Some(old)) = (&new.status.admission, &old.status.admission)
        && normalized_admission(new) != normalized_admission(old)
    {
        problems.add("status.admission", "can be set and cleared, but not edited");
    }
    let is_ready = |check: &&AdmissionCheckState| check.state == CheckState::Ready;
    for (index, check) in new.status.admission_checks.iter().enumerate().filter(|(_, check)| is_ready(check)) {
        let before = old.status.admission_checks.iter().filter(is_ready).find(|before| before.name == check.name);
        if before.is_some_and(|before| before.pod_set_updates != check.pod_set_updates) {
            let message = "cannot change while the check is Ready; set its state to Retry first";
            problems.add(format_args!("status.admissionChecks[{index}].podSetUpdates"), message);
        }
    }
    problems
}

/// A client may spell a quantity its own way when it writes the status back. Topology is replanned in place.
fn normalized_admission(admission: &Admission) -> Admission {
    let mut admission = admission.clone();
    for set in &mut admission.pod_set_assignments {
        (set.topology_assignment, set.delayed_topology_request) = (None, None);
        for (_, quantity) in set.resource_usage.iter_mut() {
            if let Ok(nanos) = quantity.nanos() {
                *quantity = format!("{nanos}n").as_str().into();
            }
        }
    }
    admission
}

fn reserved_spec(new: &Workload, old: &Workload, problems: &mut Problems) {
    let (now, before) = (&new.spec, &old.spec);
    if now.pod_sets.len() != before.pod_sets.len() {
        problems.add("spec.podSets", HOLDS_QUOTA);
    }
    for (index, (set, old)) in now.pod_sets.iter().zip(&before.pod_sets).enumerate() {
        let same = (&set.name, set.min_count, &set.topology_request)
            == (&old.name, old.min_count, &old.topology_request)
            && (set.template == old.template || normalized_template(set) == normalized_template(old));
        if !same || set.count > old.count {
            problems.add(format_args!("spec.podSets[{index}]"), HOLDS_QUOTA);
        }
    }
    if new.has_quota_reserved_condition() && now.queue_name != before.queue_name {
        problems.add_invalid("spec.queueName", HOLDS_QUOTA);
    }
    let renamed_class = [now, before].iter().all(|spec| {
        spec.priority_class_ref.as_ref().is_some_and(|class| class.kind == PriorityClassKind::WorkloadPriorityClass)
    });
    if now.priority_class_ref != before.priority_class_ref && !renamed_class {
        problems.add_invalid("spec.priorityClassRef", HOLDS_QUOTA);
    }
}

/// The template without what Go clients add when they write an object back: nulls and empty maps.
fn normalized_template(set: &PodSet) -> Value {
    let mut template = set.template.parse().unwrap_or_default();
    normalize(&mut template);
    template
}

fn normalize(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(normalize),
        Value::Object(map) => {
            for (key, child) in map.iter_mut() {
                normalize(child);
                if let ("requests" | "limits", Value::Object(list)) = (key.as_str(), child) {
                    list.values_mut().for_each(normalize_quantity);
                }
            }
            map.retain(|_, child| !child.is_null() && child.as_object().is_none_or(|map| !map.is_empty()));
        }
        _ => {}
    }
}

fn normalize_quantity(value: &mut Value) {
    if let Some(nanos) = Quantity::deserialize(&*value).ok().and_then(|quantity| quantity.nanos().ok()) {
        *value = nanos.to_string().into();
    }
}
