//! The integration for Kubernetes' own Job. Follows Kueue's `pkg/controller/jobs/job`.

use serde_json::{Value, json};

use super::elastic::ElasticJob;
use super::{GenericJob, JobEdit, JobOutcome, JobPodSet, JobSource, PodIndexLabels, SourceTemplate, template};
use crate::api::job::{JobConditionView, JobView, is_elastic};
use crate::api::kueue::{MAIN_POD_SET, annotation};

pub const INDEX_LABEL: &str = "batch.kubernetes.io/job-completion-index";

/// A JSON merge patch that holds nothing but the change.
pub fn patch(job: &GenericJob, edit: &JobEdit) -> Value {
    let (targets, unsuspend) = match edit {
        JobEdit::Suspend => {
            return json!({"metadata": {"annotations": {annotation::STOPPING: "true"}}, "spec": {"suspend": true}});
        }
        JobEdit::SuspendChild => return json!({"spec": {"suspend": true}}),
        JobEdit::ResetStartTime => return json!({"status": {"startTime": null}}),
        JobEdit::UpdatePodSets { pod_sets, unsuspend } => (pod_sets, unsuspend),
    };
    let mut patch = json!({"spec": {"suspend": !unsuspend}});
    if job.stopping {
        patch["metadata"] = json!({"annotations": {annotation::STOPPING: null}});
    }
    for (set, target) in job.pod_sets.iter().zip(targets) {
        if let Some(template) = set.info.patch_to(&target.info) {
            patch["spec"]["template"] = template;
        }
        if set.count != target.count {
            patch["spec"]["parallelism"] = target.count.into();
            // Once some indexes are done, fewer completions would drop work.
            if job.work_follows_count && (target.count > set.count || set.still_needed.is_none()) {
                patch["spec"]["completions"] = target.count.into();
            }
        }
    }
    patch
}

pub fn summarize(view: &JobView, with_source: bool) -> Result<GenericJob, String> {
    let JobView { metadata, spec, status, .. } = view;
    let job = GenericJob { suspended: spec.suspend, outcome: outcome(view), ..GenericJob::from_metadata(metadata) };
    if job.outcome.is_some() {
        return Ok(job);
    }
    let count = view.pod_count();
    let (hash, info) = template::read(&spec.template).map_err(|error| format!("spec.template: {error}"))?;
    let pod_set = JobPodSet {
        name: MAIN_POD_SET.into(),
        count,
        min_count: view.min_parallelism().map(|minimum| minimum.min(count)).filter(|minimum| *minimum > 0),
        still_needed: still_needed(view),
        first_index: 0,
        hash,
        declared_requests: None,
        info,
    };
    Ok(GenericJob {
        needs_start_time_reset: status.start_time.is_some(),
        has_active_pods: status.active > 0,
        pods_ready: pods_ready(view),
        work_follows_count: view.completions_follow_parallelism(),
        elastic: ElasticJob::of_batch_job(view),
        pod_sets: Box::new([pod_set]),
        source: with_source.then(|| source(view)),
        ..job
    })
}

fn source(view: &JobView) -> Box<JobSource> {
    let indexes = PodIndexLabels { index_label: Some(INDEX_LABEL.into()), sub_groups: None };
    let template = SourceTemplate { field: "spec.template".into(), template: view.spec.template.clone(), indexes };
    Box::new(JobSource { metadata: view.metadata.clone(), templates: vec![template], ..JobSource::default() })
}

fn outcome(view: &JobView) -> Option<JobOutcome> {
    let end = view.end()?;
    Some(JobOutcome { succeeded: end.kind == "Complete", message: end.message.clone() })
}

/// Whether no pod is awaited. One that the Job controller will never make is not.
fn pods_ready(view: &JobView) -> bool {
    let JobView { spec, status, .. } = view;
    let uncounted = status.uncounted_terminated_pods.as_ref().map_or(0, |pods| pods.succeeded.len());
    let ready = i64::from(status.ready.unwrap_or(0)) + uncounted as i64;
    let is_ending = |condition: &JobConditionView| {
        condition.status == "True" && (condition.kind == "SuccessCriteriaMet" || condition.kind == "FailureTarget")
    };
    // Without completions, the first success ends the replacing of pods.
    let only_active = (spec.completions.is_none() && status.succeeded > 0).then_some(status.active);
    ready + i64::from(status.succeeded) >= view.pod_count().into()
        || only_active.or_else(|| still_needed(view)).is_some_and(|awaited| ready >= awaited.into())
        || status.conditions.iter().any(is_ending)
}

fn still_needed(view: &JobView) -> Option<i32> {
    let JobView { metadata, spec, status, .. } = view;
    let work = spec.completions.unwrap_or(view.parallelism());
    // Once a Job has shrunk, its status counts indexes that it no longer has, until the Job controller catches up.
    let end = Some(work).filter(|_| is_elastic(metadata));
    let count = |list: &String| count_indexes(list, end);
    let succeeded = status.completed_indexes.as_ref().filter(|_| end.is_some()).map_or(status.succeeded, count);
    let done = succeeded.saturating_add(status.failed_indexes.as_ref().map_or(0, count));
    (done > 0).then(|| work.saturating_sub(done).max(0))
}

/// Counts a list such as `1,3-5`, below `end`.
fn count_indexes(list: &str, end: Option<i32>) -> i32 {
    let length = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        last.parse::<i32>()
            .ok()?
            .min(end.map_or(i32::MAX, |end| end.saturating_sub(1)))
            .checked_sub(first.parse().ok()?)?
            .checked_add(1)
    };
    list.split(',').filter_map(length).fold(0, |sum, length| sum.saturating_add(length.max(0)))
}
