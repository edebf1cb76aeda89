//! Keeps a job and its Workload in step.

use super::common::{
    admission_check_event, adopt, after_stop, blocked, constructed, delete_workload, prebuilt_missing, start_failed,
    started, stop_reason, sync_labels,
};
use super::{JobAction, ReconcileContext, ReconcileResult, remove_finalizer, status, with_object};
use crate::api::kueue::{Workload, reason};
use crate::jobs::workload::JobWorkload;
use crate::jobs::{GenericJob, JobEdit, PodSetTarget, construct_workload, start, template};

/// How a job stands to the queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueMembership {
    Queued,
    Unqueued,
    /// It runs on the quota of a queued ancestor.
    Child {
        parent_may_run: bool,
    },
}

/// `owned` are the Workloads that the job controls, and `prebuilt` is the one that it names, if that exists.
pub fn reconcile_job(
    job: &GenericJob,
    membership: QueueMembership,
    owned: &[&JobWorkload],
    prebuilt: Option<&JobWorkload>,
    around: &ReconcileContext,
) -> ReconcileResult {
    if job.deleting {
        return JobAction::Nothing.into();
    }
    if let Some(outcome) = &job.outcome {
        let why = if outcome.succeeded { reason::SUCCEEDED } else { reason::FAILED };
        return match owned.iter().find(|workload| !workload.finished && (workload.has_finalizer || !workload.deleting))
        {
            Some(workload) if workload.deleting => remove_finalizer(workload),
            Some(workload) => status::finish(workload, why, &outcome.message, around.now),
            None => JobAction::Nothing.into(),
        };
    }
    let named = |workload: &&&JobWorkload| job.prebuilt.as_ref().is_none_or(|name| workload.id.name == *name);
    let current = owned.iter().filter(named).max_by_key(|workload| workload.admitted).or(owned.first()).copied();
    if let Some(extra) = owned.iter().find(|workload| current.is_some_and(|current| current.id != workload.id)) {
        return delete_workload(extra, "The job has another Workload");
    }
    match (membership, current) {
        (QueueMembership::Queued, None) => without_workload(job, prebuilt, around),
        (QueueMembership::Queued, Some(workload)) => with_workload(job, workload, around),
        // A job that leaves the queues while it runs keeps its quota to the end.
        (_, Some(workload)) if workload.admitted && !job.suspended => with_workload(job, workload, around),
        (_, Some(workload)) => {
            let restoring = job.suspended.then(|| settle(job, Some(workload), around)).flatten();
            restoring.unwrap_or_else(|| delete_workload(workload, "The job is no longer queued"))
        }
        (QueueMembership::Child { parent_may_run: false }, None) if !job.suspended && !around.fresh => {
            JobAction::Reread.into()
        }
        (QueueMembership::Child { parent_may_run: false }, None) if !job.suspended => {
            ReconcileResult::from(JobAction::EditJob(JobEdit::SuspendChild))
                .telling("Suspended", "The job's parent is not admitted")
        }
        (_, None) => JobAction::Nothing.into(),
    }
}

fn without_workload(job: &GenericJob, prebuilt: Option<&JobWorkload>, around: &ReconcileContext) -> ReconcileResult {
    if let Some(step) = prebuilt.and_then(|claim| adopt(job, claim, around)) {
        return step;
    }
    if !job.suspended && !around.fresh {
        return JobAction::Reread.into();
    }
    if let Some(step) = stop(job, None, "The job has no Workload", around) {
        return step;
    }
    match &job.prebuilt {
        Some(name) => prebuilt_missing(name, around),
        None => constructed(job, around, |workload| JobAction::CreateWorkload(Box::new(workload)).into()),
    }
}

fn with_workload(job: &GenericJob, claim: &JobWorkload, around: &ReconcileContext) -> ReconcileResult {
    let matches = matches(job, claim);
    if (!matches || !claim.may_run() || (job.stopping && job.suspended))
        && let Some(step) = stop(job, Some(claim), stop_reason(claim, matches), around)
    {
        return step;
    }
    if claim.deleting {
        return delete_workload(claim, "");
    }
    if let Some(step) = after_stop(job, claim, matches, around) {
        return step;
    }
    if let Some(step) = status::reclaimable_pods(job, claim) {
        return step;
    }
    // A missing priority class must not keep an admitted job from starting.
    let running = match (claim.may_run(), job.suspended) {
        (true, true) => Some(with_object(claim, |workload| start(job, claim, workload, around))),
        (true, false) if jumped_the_start(job, claim, around) => {
            stop(job, Some(claim), "The job was resumed by hand before it had its flavor; it will start again", around)
        }
        (true, false) if job.error.is_none() => status::pods_ready(job, claim, around.now),
        _ => None,
    };
    running.or_else(|| sync_labels(job, claim, around)).unwrap_or_else(|| wait(claim, around))
}

/// Whether the job runs without something that admission adds. Early versions of Kueue left no mark of their own.
fn jumped_the_start(job: &GenericJob, claim: &JobWorkload, around: &ReconcileContext) -> bool {
    let Some(workload) = claim.object.as_deref().filter(|_| !is_marked(job, &claim.id.name)) else { return false };
    job.pod_sets.iter().zip(&claim.pod_sets).any(|(set, claimed)| {
        start::pod_set_info(&set.info, set.first_index, &claimed.name, workload, around.definitions).is_ok_and(
            |started| started.without_own_keys() != set.info.without_own_keys() || started.gates != set.info.gates,
        )
    })
}

/// Whether the Workload still describes the job.
fn matches(job: &GenericJob, workload: &JobWorkload) -> bool {
    let has_started = !job.suspended || is_marked(job, &workload.id.name);
    // Whoever prebuilt a Workload chose its placement, and a started job carries what admission added.
    let compare_placement = job.prebuilt.is_none() && !has_started;
    let sets_match = job.pod_sets.iter().zip(&workload.pod_sets).all(|(set, claimed)| {
        // Pod sets pair up by position, so a prebuilt Workload may name them as it likes.
        (set.name == claimed.name || job.prebuilt.is_some())
            && set.min_count == claimed.min_count
            // A job that starts over needs the quota that it gave back.
            && !(workload.may_run() && claimed.reclaimable > 0 && set.still_needed.is_none())
            && if has_started { claimed.covers(set) } else { set.count == claimed.count }
            && claimed.fingerprint.is_some_and(|claimed| {
                claimed.requests == set.fingerprint.requests
                    && (!compare_placement || claimed.placement == set.fingerprint.placement)
            })
    });
    let is_known = job.error.is_none();
    (!is_known || (sets_match && job.pod_sets.len() == workload.pod_sets.len())) && workload.matches_labels_of(job)
}

fn is_marked(job: &GenericJob, workload: &str) -> bool {
    job.pod_sets.iter().any(|set| set.info.started_under() == Some(workload))
}

/// The next step towards a suspended job without pods, as its owner wrote it. `None` once it is there.
fn stop(
    job: &GenericJob,
    workload: Option<&JobWorkload>,
    why: &str,
    around: &ReconcileContext,
) -> Option<ReconcileResult> {
    if job.suspended {
        return settle(job, workload, around);
    }
    Some(ReconcileResult::from(JobAction::EditJob(JobEdit::Suspend)).telling("Stopped", why))
}

fn settle(job: &GenericJob, claim: Option<&JobWorkload>, around: &ReconcileContext) -> Option<ReconcileResult> {
    if job.has_active_pods {
        return Some(JobAction::Nothing.into());
    }
    let marked = match claim {
        Some(claim) => is_marked(job, &claim.id.name),
        None => is_marked(job, &construct_workload::workload_name(&around.kind.resource, &job.id)),
    };
    if !marked && !job.stopping {
        return None;
    }
    let workload = match claim.filter(|_| marked).map(|claim| claim.object.as_deref()) {
        Some(None) => return Some(JobAction::Reread.into()),
        workload => workload.flatten(),
    };
    let targets = job.pod_sets.iter().enumerate().map(|(index, set)| {
        match claim.zip(workload).and_then(|(claim, workload)| as_queued(job, index, claim, workload)) {
            Some(target) => target,
            None if marked => PodSetTarget { count: set.count, info: set.info.without_own_keys() },
            None => PodSetTarget { count: set.count, info: set.info.clone() },
        }
    });
    let targets: Vec<_> = targets.collect();
    let resized = job.pod_sets.iter().zip(&targets).any(|(set, target)| set.count != target.count);
    (job.stopping || resized || changes_templates(job, &targets)).then(|| shape(job, targets, false))
}

/// A pod set as it was before admission.
fn as_queued(job: &GenericJob, index: usize, claim: &JobWorkload, workload: &Workload) -> Option<PodSetTarget> {
    let set = job.pod_sets.get(index)?;
    let by_name = claim.pod_sets.iter().position(|claimed| claimed.name == set.name);
    let index = if job.prebuilt.is_some() { Some(index) } else { by_name }?;
    let claimed = claim.pod_sets.get(index)?;
    // Any other size is its owner's choice.
    let reduced = claimed.min_count.is_some() && set.count == claimed.admitted_count;
    let mut info = template::read(&workload.spec.pod_sets.get(index)?.template).ok()?.1;
    info.gates = set.info.without_own_keys().gates;
    Some(PodSetTarget { count: if reduced { claimed.count } else { set.count }, info })
}

fn changes_templates(job: &GenericJob, targets: &[PodSetTarget]) -> bool {
    job.pod_sets.iter().zip(targets).any(|(set, target)| set.info != target.info)
}

fn shape(job: &GenericJob, pod_sets: Vec<PodSetTarget>, run: bool) -> ReconcileResult {
    let thaw = job.needs_start_time_reset && changes_templates(job, &pod_sets);
    JobAction::EditJob(if thaw { JobEdit::ResetStartTime } else { JobEdit::UpdatePodSets { pod_sets, run } }).into()
}

fn start(job: &GenericJob, claim: &JobWorkload, workload: &Workload, around: &ReconcileContext) -> ReconcileResult {
    if let Some(flaw) = &job.error {
        return blocked(format!("The job cannot start: {flaw}"), around);
    }
    // Someone suspended the job by hand. Its templates are as admission left them.
    let resuming = is_marked(job, &claim.id.name) && job.needs_start_time_reset;
    let mut targets = Vec::new();
    for (set, claimed) in job.pod_sets.iter().zip(&claim.pod_sets) {
        let info = match resuming {
            true => Ok(set.info.clone()),
            false => start::pod_set_info(&set.info, set.first_index, &claimed.name, workload, around.definitions),
        };
        match info {
            Ok(info) => targets.push(PodSetTarget { count: claimed.size_for(set), info }),
            Err(obstacle) => return start_failed(obstacle, claim, around),
        }
    }
    let run = !job.resume_separately || !changes_templates(job, &targets);
    match shape(job, targets, run) {
        step if !run || step.action == JobAction::EditJob(JobEdit::ResetStartTime) => step,
        step => started(step, workload),
    }
}

fn wait(workload: &JobWorkload, around: &ReconcileContext) -> ReconcileResult {
    let retention = around.config.object_retention_policies.workloads.after_deactivated_by_kueue;
    if let Some(end) = workload.deactivated_at.zip(retention).and_then(|(since, kept)| since.checked_add(kept).ok()) {
        return match (end > around.now, around.fresh) {
            (true, _) => JobAction::RequeueAt(end).into(),
            (false, false) => JobAction::Reread.into(),
            (false, true) => ReconcileResult::from(JobAction::DeleteJob)
                .telling("Deleted", "The job was deactivated, and its retention is over"),
        };
    }
    admission_check_event(workload)
}
