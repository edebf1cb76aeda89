//! ClusterQueue, Cohort, LocalQueue, ResourceFlavor and AdmissionCheck.

use std::collections::BTreeSet;

use super::{MULTI_KUEUE, Problems, syntax, template};
use crate::api::config::parse_duration;
use crate::api::kueue::{
    AdmissionCheck, BorrowWithinCohortPolicy, ClusterQueue, ClusterQueueSpec, Cohort, FairSharing, FlavorSearch,
    LocalQueue, ReclaimWithinCohort, ResourceFlavor, ResourceGroup, ResourceQuota, annotation, controller,
};
use crate::api::meta;

const MAX_FLAVORS: usize = 256;
const MAX_RESOURCES: usize = 256;
const MAX_PAIRS_PER_GROUP: usize = 512;

/// The ClusterQueue or Cohort whose quota is validated.
#[derive(Clone, Copy)]
struct QuotaOwner {
    /// The field that names the cohort above, if it is unset.
    missing_parent: Option<&'static str>,
    /// Otherwise a Cohort, which may lend what its members hold too.
    is_queue: bool,
}

pub fn cluster_queue(queue: &ClusterQueue) -> Problems {
    let spec = &queue.spec;
    let mut problems = Problems::default();
    let missing_parent = spec.cohort_name.is_none().then_some("spec.cohortName (spec.cohort in v1beta1)");
    let owner = QuotaOwner { missing_parent, is_queue: true };
    resource_groups(&spec.resource_groups, owner, &mut problems);
    weight(spec.fair_sharing.as_ref(), &mut problems);
    policies(spec, &mut problems);
    admission_check_rules(spec, &mut problems);
    if let Some(selector) = &spec.namespace_selector {
        problems.check_selector("spec.namespaceSelector.", selector);
    }
    if spec.concurrent_admission_policy.is_some() {
        problems.unsupported("spec.concurrentAdmissionPolicy", "concurrent admission");
    }
    for key in [annotation::STARVATION_GUARD, annotation::MIN_RUN_TIME] {
        let field = format_args!("metadata.annotations[{key}]");
        match meta::annotation(&queue.metadata, key).map(|text| parse_duration(syntax::shortened(text))) {
            Some(Err(error)) => problems.add(field, error),
            Some(Ok(duration)) if duration.is_zero() => {
                problems.add(field, "must be above 0; remove it to turn it off")
            }
            _ => {}
        }
    }
    problems
}

pub fn cohort(cohort: &Cohort) -> Problems {
    let spec = &cohort.spec;
    let mut problems = Problems::default();
    let missing_parent = spec.parent_name.is_none().then_some("spec.parentName");
    let owner = QuotaOwner { missing_parent, is_queue: false };
    resource_groups(&spec.resource_groups, owner, &mut problems);
    weight(spec.fair_sharing.as_ref(), &mut problems);
    problems
}

pub fn local_queue(queue: &LocalQueue) -> Problems {
    let mut problems = Problems::default();
    weight(queue.spec.fair_sharing.as_ref(), &mut problems);
    problems
}

pub fn resource_flavor(flavor: &ResourceFlavor) -> Problems {
    let spec = &flavor.spec;
    let mut problems = Problems::default();
    problems.check_labels("spec.nodeLabels", &spec.node_labels);
    let mut seen = BTreeSet::new();
    for (index, taint) in spec.node_taints.iter().enumerate() {
        let field = format!("spec.nodeTaints[{index}]");
        problems.check(format_args!("{field}.key"), syntax::qualified_name(&taint.key));
        problems.check(format_args!("{field}.value"), syntax::label_value(taint.value.as_deref().unwrap_or_default()));
        problems.check(format_args!("{field}.effect"), template::taint_effect(&taint.effect));
        if !seen.insert((&taint.key, &taint.effect)) {
            problems.add(field, "an earlier taint has the same key and effect; keep one");
        }
    }
    template::tolerations("spec.tolerations", &spec.tolerations, &mut problems);
    if spec.topology_name.is_some() && spec.node_labels.is_empty() {
        problems
            .add_invalid("spec.nodeLabels", "topologyName needs at least one label that selects the flavor's nodes");
    }
    problems
}

pub fn resource_flavor_update(new: &ResourceFlavor, old: &ResourceFlavor) -> Problems {
    let mut problems = resource_flavor(new).without_preexisting(&resource_flavor(old));
    if old.spec.topology_name.is_some() && new.spec.topology_name != old.spec.topology_name {
        problems.add_invalid("spec.topologyName", "cannot change once it is set; create another flavor");
    }
    problems
}

pub fn admission_check(check: &AdmissionCheck) -> Problems {
    let mut problems = Problems::default();
    if check.spec.controller_name == controller::MULTI_KUEUE {
        problems.add("spec.controllerName", format_args!("berth does not offer {MULTI_KUEUE}; leave this check out"));
    }
    problems
}

fn resource_groups(groups: &[ResourceGroup], owner: QuotaOwner, problems: &mut Problems) {
    let (mut resources, mut flavors) = (BTreeSet::new(), BTreeSet::new());
    for (index, group) in groups.iter().enumerate() {
        let field = format!("spec.resourceGroups[{index}]");
        for (index, name) in group.covered_resources.iter().enumerate() {
            let field = format_args!("{field}.coveredResources[{index}]");
            problems.check(field, syntax::qualified_name(name));
            if !resources.insert(name) {
                problems
                    .add(field, format_args!("{:?} is covered twice; keep it in one group", syntax::shortened(name)));
            }
        }
        for (index, flavor) in group.flavors.iter().enumerate() {
            let field = format!("{field}.flavors[{index}]");
            if !flavors.insert(&flavor.name) {
                let message = format_args!("{:?} is listed twice; a flavor belongs to one group", flavor.name);
                problems.add(format_args!("{field}.name"), message);
            }
            if !flavor.resources.iter().map(|quota| &quota.name).eq(&group.covered_resources) {
                let covered = group.covered_resources.join(", ");
                let message =
                    format_args!("must follow coveredResources; list {}, in that order", syntax::shortened(&covered));
                problems.add(format_args!("{field}.resources"), message);
            }
            for (index, quota) in flavor.resources.iter().enumerate() {
                resource_quota(&format!("{field}.resources[{index}]"), quota, owner, problems);
            }
        }
        let pairs = group.covered_resources.len().saturating_mul(group.flavors.len());
        if pairs > MAX_PAIRS_PER_GROUP {
            let message =
                format_args!("has {pairs} pairs of flavor and resource; split it to stay within {MAX_PAIRS_PER_GROUP}");
            problems.add(field, message);
        }
    }
    for (count, max, what) in [(flavors.len(), MAX_FLAVORS, "flavors"), (resources.len(), MAX_RESOURCES, "resources")] {
        if count > max {
            problems.add("spec.resourceGroups", format_args!("lists {count} {what}; keep to {max}"));
        }
    }
}

fn resource_quota(field: &str, quota: &ResourceQuota, owner: QuotaOwner, problems: &mut Problems) {
    let nominal = template::amount(format_args!("{field}.nominalQuota"), &quota.nominal_quota, problems);
    for (name, limit) in [("borrowingLimit", &quota.borrowing_limit), ("lendingLimit", &quota.lending_limit)] {
        let Some(limit) = limit else { continue };
        let field = format_args!("{field}.{name}");
        let limit = template::amount(field, limit, problems);
        if let Some(parent) = owner.missing_parent {
            let message = format!("needs a cohort to share with; set {parent}, or remove the limit");
            match name == "borrowingLimit" && owner.is_queue {
                true => problems.add_invalid(field, message),
                false => problems.add(field, message),
            }
        }
        if name == "lendingLimit" && owner.is_queue && nominal.is_some() && limit > nominal {
            problems.add(field, format_args!("is more than there is to lend; use at most {}", quota.nominal_quota));
        }
    }
}

fn weight(sharing: Option<&FairSharing>, problems: &mut Problems) {
    const FIELD: &str = "spec.fairSharing.weight";
    let Some(weight) = sharing.and_then(|sharing| sharing.weight.as_ref()) else { return };
    if template::amount(FIELD, weight, problems) == Some(1) {
        problems.add(FIELD, "is too small to divide by; use 0, or more than 1n");
    }
}

fn policies(spec: &ClusterQueueSpec, problems: &mut Problems) {
    if spec.preemption.borrow_within_cohort.policy != BorrowWithinCohortPolicy::Never
        && spec.preemption.reclaim_within_cohort == ReclaimWithinCohort::Never
    {
        problems.add_invalid(
            "spec.preemption.borrowWithinCohort.policy",
            "needs reclaimWithinCohort set to LowerPriority or Any",
        );
    }
    let search = &spec.flavor_fungibility;
    if search.preference.is_some()
        && [search.when_can_borrow, search.when_can_preempt] != [FlavorSearch::TryNextFlavor; 2]
    {
        let message = "needs whenCanBorrow and whenCanPreempt both set to TryNextFlavor";
        problems.add_invalid("spec.flavorFungibility.preference", message);
    }
}

fn admission_check_rules(spec: &ClusterQueueSpec, problems: &mut Problems) {
    let flavors: BTreeSet<_> = spec.resource_groups.iter().flat_map(|group| &group.flavors).map(|f| &f.name).collect();
    let rules = spec.admission_checks_strategy.iter().flat_map(|strategy| &strategy.admission_checks);
    // A queue that has no quota yet may name the flavors that it will get.
    if flavors.is_empty() {
        return;
    }
    for (index, rule) in rules.enumerate() {
        for flavor in rule.on_flavors.iter().filter(|flavor| !flavors.contains(flavor)) {
            problems.add(
                format_args!("spec.admissionChecksStrategy.admissionChecks[{index}].onFlavors"),
                format_args!("{flavor:?} is not a flavor of this queue; add it to resourceGroups, or remove it here"),
            );
        }
    }
}
