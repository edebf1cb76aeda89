//! Queued batch Jobs, and the labels and annotations that jobs of every kind share.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{MULTI_KUEUE, Problems, elastic, syntax, template, topology_requests};
use crate::api::job::{self, JobView};
use crate::api::kueue::{annotation, controller, label};
use crate::api::meta;

const SUSPEND_FIRST: &str = "cannot change while the job runs; deactivate its Workload first, or create a new job";

pub fn label_field(key: &str) -> String {
    format!("metadata.labels[{key}]")
}

pub fn annotation_field(key: &str) -> String {
    format!("metadata.annotations[{key}]")
}

/// A Job that is being created.
pub fn job(job: &JobView) -> Problems {
    let mut problems = invariants(job);
    min_parallelism(job, &mut problems);
    problems
}

pub fn job_update(job: &JobView, old: &JobView, has_default_queue: bool) -> Problems {
    let mut problems = invariants(job).without_preexisting(&invariants(old));
    let minimum = |job: &JobView| meta::annotation(&job.metadata, annotation::JOB_MIN_PARALLELISM).map(str::to_owned);
    // A partly admitted Job may run with just its minimum, so the rule holds only when that is set.
    if minimum(job) != minimum(old) {
        min_parallelism(job, &mut problems);
    }
    let (was_running, runs) = (!old.spec.suspend, !job.spec.suspend);
    if was_running && minimum(old).is_some() && job.parallelism() != old.parallelism() {
        problems.add("spec.parallelism", SUSPEND_FIRST);
    }
    if was_running && runs && job.completions_follow_parallelism() != old.completions_follow_parallelism() {
        problems.add(annotation_field(annotation::JOB_COMPLETIONS_EQUAL_PARALLELISM), SUSPEND_FIRST);
    }
    problems.extend(job_metadata_update(&job.metadata, &old.metadata, (was_running, runs), has_default_queue));
    problems
}

/// `was_running` and `runs` say whether the job is unsuspended before and after the update.
pub fn job_metadata_update(
    new: &ObjectMeta,
    old: &ObjectMeta,
    (was_running, runs): (bool, bool),
    has_default_queue: bool,
) -> Problems {
    let mut problems = Problems::default();
    if runs && job::queue_name(new) != job::queue_name(old) {
        problems.add(label_field(label::QUEUE_NAME), SUSPEND_FIRST);
    } else if has_default_queue && job::queue_name(new).is_none() && job::queue_name(old).is_some() {
        let message = "cannot be removed, as this namespace has a default queue; set it to \"default\" instead";
        problems.add(label_field(label::QUEUE_NAME), message);
    }
    elastic::stays_elastic(new, old, &mut problems);
    // A MultiKueue manager names each new slice in the job.
    if runs && !job::is_elastic(old) && job::prebuilt_workload(new) != job::prebuilt_workload(old) {
        problems.add(label_field(label::PREBUILT_WORKLOAD_NAME), SUSPEND_FIRST);
    }
    if (was_running || runs) && job::max_execution_seconds(new) != job::max_execution_seconds(old) {
        problems.add(label_field(label::MAX_EXEC_TIME_SECONDS), SUSPEND_FIRST);
    }
    match (job::priority_class(old), job::priority_class(new)) {
        (Some(_), None) => problems.add(label_field(label::PRIORITY_CLASS), "cannot be removed; name another class"),
        (None, Some(_)) if runs => problems.add(label_field(label::PRIORITY_CLASS), SUSPEND_FIRST),
        _ => {}
    }
    no_new_admission_gates(new, old, &mut problems);
    problems
}

/// What must hold for the whole life of a Job.
fn invariants(job: &JobView) -> Problems {
    let mut problems = job_metadata(&job.metadata);
    template::pod_template("spec.template", &job.spec.template, &mut problems);
    problems.extend(topology_requests(&[job.pod_set()], |_| "spec.template.metadata.annotations".into()));
    if job.spec.managed_by.as_deref() == Some(controller::MULTI_KUEUE) {
        problems.unsupported("spec.managedBy", MULTI_KUEUE);
    }
    if job::is_elastic(&job.metadata) && meta::annotation(&job.metadata, annotation::JOB_MIN_PARALLELISM).is_some() {
        problems.add(annotation_field(annotation::JOB_MIN_PARALLELISM), elastic::NOT_PARTIAL);
    }
    let key = annotation::JOB_COMPLETIONS_EQUAL_PARALLELISM;
    // Partial admission leaves the completions of a partly done Job alone.
    let fixed_size = job.spec.completion_mode.as_deref() == Some("Indexed")
        && (job.spec.completions == Some(job.parallelism()) || job.is_partly_done());
    match meta::annotation(&job.metadata, key).map(job::boolean) {
        Some(None) => problems.add(annotation_field(key), "must be \"true\" or \"false\""),
        Some(Some(true)) if !fixed_size => {
            problems.add(annotation_field(key), "needs completionMode: Indexed, and completions equal to parallelism");
        }
        _ => {}
    }
    problems
}

fn min_parallelism(job: &JobView, problems: &mut Problems) {
    let key = annotation::JOB_MIN_PARALLELISM;
    let pods = job.pod_count();
    if meta::annotation(&job.metadata, key).is_some() && job.min_parallelism().is_none_or(|minimum| minimum >= pods) {
        let message = format_args!("must be a whole number, at least 1 and below the Job's count of pods, {pods}");
        problems.add(annotation_field(key), message);
    }
}

pub fn job_metadata(metadata: &ObjectMeta) -> Problems {
    let mut problems = Problems::default();
    if let Some(queue) = meta::label(metadata, label::QUEUE_NAME) {
        problems.check(label_field(label::QUEUE_NAME), syntax::subdomain(queue));
    }
    if let Some(workload) = job::prebuilt_workload(metadata) {
        problems.check(label_field(label::PREBUILT_WORKLOAD_NAME), syntax::subdomain(workload));
    }
    if meta::label(metadata, label::MAX_EXEC_TIME_SECONDS).is_some_and(|text| job::positive(text).is_none()) {
        problems
            .add(label_field(label::MAX_EXEC_TIME_SECONDS), "must be a whole number of seconds, from 1 to 2147483647");
    }
    shared_annotations(metadata, &mut problems);
    problems
}

/// The annotations that a job passes on to its Workload.
pub(super) fn shared_annotations(metadata: &ObjectMeta, problems: &mut Problems) {
    if meta::annotation(metadata, annotation::HOLD).is_some_and(|text| job::boolean(text).is_none()) {
        problems.add(annotation_field(annotation::HOLD), "must be \"true\" or \"false\"");
    }
    let mut seen = BTreeSet::new();
    for gate in admission_gates(metadata) {
        let named = gate.split_once('/').is_some_and(|(domain, name)| {
            syntax::subdomain(domain).is_ok() && !name.is_empty() && name.chars().all(|c| c.is_ascii_graphic())
        });
        if !named || gate.len() > 63 || !seen.insert(gate) {
            let gate = syntax::shortened(gate);
            let message = format_args!(
                "{gate:?} is not valid; list distinct names like example.com/gate, of at most 63 characters"
            );
            problems.add(annotation_field(annotation::ADMISSION_GATED_BY), message);
        }
    }
}

pub(super) fn no_new_admission_gates(new: &ObjectMeta, old: &ObjectMeta, problems: &mut Problems) {
    if !admission_gates(new).collect::<BTreeSet<_>>().is_subset(&admission_gates(old).collect()) {
        let message = "gates can be added only at creation; later they can only be removed";
        problems.add(annotation_field(annotation::ADMISSION_GATED_BY), message);
    }
}

fn admission_gates(metadata: &ObjectMeta) -> impl Iterator<Item = &str> {
    job::admission_gates(metadata).into_iter().flat_map(|list| list.split(',')).map(str::trim)
}
