//! Reconciles a job that can be suspended with its Workload. Follows Kueue's `pkg/controller/jobframework`.

use std::cmp::Reverse;

use super::common::{
    admission_check_event, adopt, after_retention, after_stop, blocked, delete_workload, prebuilt_missing,
    start_failed, started, stop_reason, sync_labels, with_new_workload,
};
use super::{JobAction, ReconcileContext, ReconcileResult, remove_finalizer, status, with_object};
use crate::api::kueue::Workload;
use crate::jobs::workload::JobWorkload;
use crate::jobs::{GenericJob, JobEdit, PodSetTarget, construct_workload, template};

/// Whether a job gets a Workload of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueMembership {
    /// The job needs a Workload.
    Queued,
    /// The job runs outside any quota.
    Unqueued,
    /// The job runs on the quota of a queued ancestor.
    Child { parent_may_run: bool },
}

/// `owned` are the Workloads that the job controls, and `prebuilt` is the one that it names, if that exists.
pub fn reconcile_job(
    job: &GenericJob,
    membership: QueueMembership,
    owned: &[&JobWorkload],
    prebuilt: Option<&JobWorkload>,
    context: &ReconcileContext,
) -> ReconcileResult {
    if job.deleting {
        return JobAction::Nothing.into();
    }
    if let Some(outcome) = &job.outcome {
        let is_open =
            |workload: &JobWorkload| !workload.state.is_finished() && (workload.has_finalizer || !workload.deleting);
        return match owned.iter().find(|workload| is_open(workload)) {
            Some(workload) if workload.deleting => remove_finalizer(workload),
            Some(workload) => status::finish_with(workload, outcome, context.now),
            None => JobAction::Nothing.into(),
        };
    }
    let named = owned.iter().filter(|workload| job.prebuilt.as_ref().is_none_or(|name| workload.id.name == *name));
    let current = named.max_by_key(|workload| preference(job, workload)).or(owned.first()).copied();
    if let Some(extra) = owned.iter().find(|workload| current.is_some_and(|current| current.id != workload.id)) {
        return delete_workload(extra, "The job has another Workload");
    }
    match (membership, current) {
        (QueueMembership::Queued, None) => without_workload(job, prebuilt, context),
        (QueueMembership::Queued, Some(workload)) => with_workload(job, workload, context),
        // A job that leaves the queues while it runs keeps its quota to the end.
        (_, Some(workload)) if workload.state.is_admitted() && !job.suspended => with_workload(job, workload, context),
        (_, Some(workload)) => {
            let restoring = job.suspended.then(|| restore(job, Some(workload), context)).flatten();
            restoring.unwrap_or_else(|| delete_workload(workload, "The job is no longer queued"))
        }
        (QueueMembership::Child { parent_may_run: false }, None) if !job.suspended => {
            let action = if context.fresh { JobAction::EditJob(JobEdit::SuspendChild) } else { JobAction::Reread };
            action.with_event("Suspended", "The job's parent is not admitted")
        }
        (_, None) => JobAction::Nothing.into(),
    }
}

/// Of several Workloads, a job keeps the one that it runs under, or else one that describes it, or else the oldest.
fn preference(job: &GenericJob, workload: &JobWorkload) -> impl Ord + use<> {
    let JobWorkload { id, state, created, .. } = workload;
    (was_started(job, &id.name), matches(job, workload), state.is_admitted(), Reverse(*created))
}

fn without_workload(job: &GenericJob, prebuilt: Option<&JobWorkload>, context: &ReconcileContext) -> ReconcileResult {
    if let Some(result) = prebuilt.and_then(|workload| adopt(job, workload, context)) {
        return result;
    }
    if !job.suspended {
        return if context.fresh {
            stop(job, None, "The job has no Workload", context)
        } else {
            JobAction::Reread.into()
        };
    }
    if let Some(result) = restore(job, None, context) {
        return result;
    }
    match &job.prebuilt {
        Some(name) => prebuilt_missing(name, context),
        None => with_new_workload(job, context, |workload| JobAction::CreateWorkload(Box::new(workload)).into()),
    }
}

fn with_workload(job: &GenericJob, workload: &JobWorkload, context: &ReconcileContext) -> ReconcileResult {
    let matches = matches(job, workload);
    let may_run = matches && workload.may_run();
    if !may_run && !job.suspended {
        // An edit may have made the old templates invalid for this job, and nothing must keep it from stopping.
        let why = stop_reason(workload, matches);
        return if matches { stop(job, Some(workload), why, context) } else { suspend(why) };
    }
    let must_restore = job.suspended && (!may_run || job.stopping);
    if must_restore && let Some(result) = restore(job, Some(workload), context) {
        return result;
    }
    if workload.deleting {
        return delete_workload(workload, "");
    }
    if let Some(result) = after_stop(job, workload, matches, context) {
        return result;
    }
    if let Some(result) = status::reclaimable_pods(job, workload) {
        return result;
    }
    // A missing priority class must not keep an admitted job from starting.
    let running = match (workload.may_run(), job.suspended) {
        (true, true) => Some(with_object(workload, |object| unsuspend(job, workload, object, context))),
        (true, false) if !was_started(job, &workload.id.name) && resumed_early(job, workload, context) => {
            let why = "The job was resumed by hand before it had its flavor; it will start again";
            Some(suspend(why))
        }
        (true, false) if job.error.is_none() => status::pods_ready(job, workload, context),
        _ => None,
    };
    running.or_else(|| sync_labels(job, workload, context)).unwrap_or_else(|| reconcile_waiting(workload, context))
}

/// Whether the job runs without something that admission adds. Early versions of Kueue left no mark of their own.
fn resumed_early(job: &GenericJob, workload: &JobWorkload, context: &ReconcileContext) -> bool {
    let Some(object) = &workload.object else { return false };
    job.pod_sets.iter().zip(workload.pod_sets.iter()).any(|(set, queued)| {
        set.info.with_admission(set.first_index, &queued.name, object, context.definitions).is_ok_and(|info| {
            info.without_own_keys() != set.info.without_own_keys() || info.scheduling_gates != set.info.scheduling_gates
        })
    })
}

/// Whether the Workload still describes the job.
pub(super) fn matches(job: &GenericJob, workload: &JobWorkload) -> bool {
    let has_started = !job.suspended || was_started(job, &workload.id.name);
    // Whoever prebuilt a Workload chose its placement, and a started job carries what admission added.
    let compare_placement = job.prebuilt.is_none() && !has_started;
    let sets_match = job.pod_sets.iter().zip(workload.pod_sets.iter()).all(|(set, queued)| {
        // Pod sets pair up by position, so a prebuilt Workload may name them as it likes.
        (set.name == queued.name || job.prebuilt.is_some())
            && set.min_count == queued.min_count
            // A job that starts over needs the quota that it gave back.
            && !(workload.may_run() && queued.reclaimable > 0 && set.still_needed.is_none())
            && if has_started { queued.fits_admission(set) } else { set.count == queued.count }
            // A manager counts some kinds in its own way. Placement charges each pod what it asks for.
            && (workload.is_copy || queued.has_template_of(set, compare_placement))
    });
    let sets_match = sets_match && job.pod_sets.len() == workload.pod_sets.len();
    (sets_match || job.error.is_some()) && workload.matches_labels_of(job)
}

fn was_started(job: &GenericJob, workload: &str) -> bool {
    job.pod_sets.iter().any(|set| set.info.started_under() == Some(workload))
}

fn suspend(why: &str) -> ReconcileResult {
    JobAction::EditJob(JobEdit::Suspend).with_event("Stopped", why)
}

/// Suspends a job, and restores its templates in the same write if its kind allows that.
fn stop(job: &GenericJob, workload: Option<&JobWorkload>, why: &str, context: &ReconcileContext) -> ReconcileResult {
    if !job.stops_in_one_write || job.error.is_some() {
        return suspend(why);
    }
    match queued_pod_sets(job, workload, has_started(job, workload, context)) {
        Some(targets) => update_pod_sets(job, targets, false).action.with_event("Stopped", why),
        None if context.fresh => suspend(why),
        None => JobAction::Reread.into(),
    }
}

/// Waits for the pods of a suspended job to go, and then takes out of its templates what admission added.
/// `None` once the job is as its owner wrote it.
fn restore(job: &GenericJob, workload: Option<&JobWorkload>, context: &ReconcileContext) -> Option<ReconcileResult> {
    if job.has_active_pods {
        return Some(JobAction::Nothing.into());
    }
    let has_started = has_started(job, workload, context);
    if !has_started && !job.stopping {
        return None;
    }
    let Some(targets) = queued_pod_sets(job, workload, has_started) else { return Some(JobAction::Reread.into()) };
    let resized = job.pod_sets.iter().zip(&targets).any(|(set, target)| set.count != target.count);
    (job.stopping || resized || changes_templates(job, &targets)).then(|| update_pod_sets(job, targets, false))
}

fn has_started(job: &GenericJob, workload: Option<&JobWorkload>, context: &ReconcileContext) -> bool {
    match workload {
        Some(workload) => was_started(job, &workload.id.name),
        None => was_started(job, &construct_workload::workload_name(&context.integration.resource, &job.id)),
    }
}

/// The pod sets without what admission added. `None` if that takes the whole Workload, which has not been read.
fn queued_pod_sets(job: &GenericJob, workload: Option<&JobWorkload>, has_started: bool) -> Option<Vec<PodSetTarget>> {
    let started_under = workload.filter(|_| has_started);
    if started_under.is_some_and(|workload| workload.object.is_none()) {
        return None;
    }
    let mut targets = Vec::new();
    for (index, set) in job.pod_sets.iter().enumerate() {
        let queued = started_under.and_then(|workload| as_queued(job, index, workload));
        let info = || if has_started { set.info.without_own_keys() } else { set.info.clone() };
        targets.push(queued.unwrap_or_else(|| PodSetTarget { count: set.count, info: info() }));
    }
    Some(targets)
}

/// A pod set as it was before admission.
fn as_queued(job: &GenericJob, index: usize, workload: &JobWorkload) -> Option<PodSetTarget> {
    let set = job.pod_sets.get(index)?;
    let by_name = workload.pod_sets.iter().position(|queued| queued.name == set.name);
    let index = if job.prebuilt.is_some() { Some(index) } else { by_name }?;
    let queued = workload.pod_sets.get(index)?;
    // Any other size is the job owner's choice. Once somebody has cleared the admission, its size is no longer known.
    let is_cleared = workload.object.as_ref()?.status.admission.is_none();
    let reduced = queued.min_count.is_some_and(|min| {
        set.count == queued.admitted_count || (is_cleared && (min..queued.count).contains(&set.count))
    });
    let mut info = template::read(&workload.object.as_ref()?.spec.pod_sets.get(index)?.template).ok()?.1;
    info.scheduling_gates = set.info.without_own_keys().scheduling_gates;
    Some(PodSetTarget { count: if reduced { queued.count } else { set.count }, info })
}

fn changes_templates(job: &GenericJob, targets: &[PodSetTarget]) -> bool {
    job.pod_sets.iter().zip(targets).any(|(set, target)| set.info != target.info)
}

fn update_pod_sets(job: &GenericJob, pod_sets: Vec<PodSetTarget>, unsuspend: bool) -> ReconcileResult {
    let reset = job.needs_start_time_reset && changes_templates(job, &pod_sets);
    JobAction::EditJob(if reset { JobEdit::ResetStartTime } else { JobEdit::UpdatePodSets { pod_sets, unsuspend } })
        .into()
}

fn unsuspend(
    job: &GenericJob,
    workload: &JobWorkload,
    object: &Workload,
    context: &ReconcileContext,
) -> ReconcileResult {
    if let Some(error) = &job.error {
        return blocked(format!("The job cannot start: {error}"), context);
    }
    // Someone suspended the job by hand. Its templates are as admission left them.
    let resuming = was_started(job, &workload.id.name) && job.needs_start_time_reset;
    let mut targets = Vec::new();
    for (set, queued) in job.pod_sets.iter().zip(workload.pod_sets.iter()) {
        let admitted = || set.info.with_admission(set.first_index, &queued.name, object, context.definitions);
        match if resuming { Ok(set.info.clone()) } else { admitted() } {
            Ok(info) => targets.push(PodSetTarget { count: queued.size_for(set), info }),
            Err(error) => return start_failed(error, workload, context),
        }
    }
    let unsuspend = !job.resume_separately || !changes_templates(job, &targets);
    match update_pod_sets(job, targets, unsuspend) {
        result if !unsuspend || result.action == JobAction::EditJob(JobEdit::ResetStartTime) => result,
        result => started(result, object),
    }
}

fn reconcile_waiting(workload: &JobWorkload, context: &ReconcileContext) -> ReconcileResult {
    let action = if context.fresh { JobAction::DeleteJob } else { JobAction::Reread };
    after_retention(workload, context, |why| action.with_event("Deleted", why))
        .unwrap_or_else(|| admission_check_event(workload))
}
