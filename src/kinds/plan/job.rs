//! Keeps a job and its Workload in step.

use super::upkeep::{
    adopt, after_stop, blocked, check_news, composed, discard, follow_labels, obstructed, prebuilt_missing, started,
    why_stop,
};
use super::{Action, Step, Surroundings, remove_finalizer, status, with_object};
use crate::api::kueue::{Workload, reason};
use crate::kinds::claim::Claim;
use crate::kinds::{Edit, Job, PodSetTarget, compose, start, template};

/// How a job stands to the queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Queued,
    Unqueued,
    /// It runs on the quota of a queued ancestor.
    Child {
        parent_may_run: bool,
    },
}

/// `owned` are the Workloads that the job controls, and `prebuilt` is the one that it names, if that exists.
pub fn plan_job(
    job: &Job,
    standing: Standing,
    owned: &[&Claim],
    prebuilt: Option<&Claim>,
    around: &Surroundings,
) -> Step {
    if job.deleting {
        return Action::Rest.into();
    }
    if let Some(outcome) = &job.outcome {
        let why = if outcome.succeeded { reason::SUCCEEDED } else { reason::FAILED };
        return match owned.iter().find(|claim| !claim.finished && (claim.has_finalizer || !claim.deleting)) {
            Some(claim) if claim.deleting => remove_finalizer(claim),
            Some(claim) => status::finish(claim, why, &outcome.message, around.now),
            None => Action::Rest.into(),
        };
    }
    let named = |claim: &&&Claim| job.prebuilt.as_ref().is_none_or(|name| claim.id.name == *name);
    let current = owned.iter().filter(named).max_by_key(|claim| claim.admitted).or(owned.first()).copied();
    if let Some(extra) = owned.iter().find(|claim| current.is_some_and(|current| current.id != claim.id)) {
        return discard(extra, "The job has another Workload");
    }
    match (standing, current) {
        (Standing::Queued, None) => without_workload(job, prebuilt, around),
        (Standing::Queued, Some(claim)) => with_workload(job, claim, around),
        // A job that leaves the queues while it runs keeps its quota to the end.
        (_, Some(claim)) if claim.admitted && !job.suspended => with_workload(job, claim, around),
        (_, Some(claim)) => {
            let restoring = job.suspended.then(|| settle(job, Some(claim), around)).flatten();
            restoring.unwrap_or_else(|| discard(claim, "The job is no longer queued"))
        }
        (Standing::Child { parent_may_run: false }, None) if !job.suspended && !around.fresh => Action::Reread.into(),
        (Standing::Child { parent_may_run: false }, None) if !job.suspended => {
            Step::from(Action::EditJob(Edit::Hold)).telling("Suspended", "The job's parent is not admitted")
        }
        (_, None) => Action::Rest.into(),
    }
}

fn without_workload(job: &Job, prebuilt: Option<&Claim>, around: &Surroundings) -> Step {
    if let Some(step) = prebuilt.and_then(|claim| adopt(job, claim, around)) {
        return step;
    }
    if !job.suspended && !around.fresh {
        return Action::Reread.into();
    }
    if let Some(step) = stop(job, None, "The job has no Workload", around) {
        return step;
    }
    match &job.prebuilt {
        Some(name) => prebuilt_missing(name, around),
        None => composed(job, around, |workload| Action::CreateWorkload(Box::new(workload)).into()),
    }
}

fn with_workload(job: &Job, claim: &Claim, around: &Surroundings) -> Step {
    let matches = matches(job, claim);
    if (!matches || !claim.lets_run() || (job.stopping && job.suspended))
        && let Some(step) = stop(job, Some(claim), why_stop(claim, matches), around)
    {
        return step;
    }
    if claim.deleting {
        return discard(claim, "");
    }
    if let Some(step) = after_stop(job, claim, matches, around) {
        return step;
    }
    if let Some(step) = status::reclaimable_pods(job, claim) {
        return step;
    }
    // A missing priority class must not keep an admitted job from starting.
    let running = match (claim.lets_run(), job.suspended) {
        (true, true) => Some(with_object(claim, |workload| start(job, claim, workload, around))),
        (true, false) if jumped_the_start(job, claim, around) => {
            stop(job, Some(claim), "The job was resumed by hand before it had its flavor; it will start again", around)
        }
        (true, false) if job.flaw.is_none() => status::pods_ready(job, claim, around.now),
        _ => None,
    };
    running.or_else(|| follow_labels(job, claim, around)).unwrap_or_else(|| wait(claim, around))
}

/// Whether the job runs without something that admission adds. Early versions of Kueue left no mark of their own.
fn jumped_the_start(job: &Job, claim: &Claim, around: &Surroundings) -> bool {
    let Some(workload) = claim.object.as_deref().filter(|_| !is_marked(job, &claim.id.name)) else { return false };
    job.pod_sets.iter().zip(&claim.pod_sets).any(|(set, claimed)| {
        start::directives(&set.directives, set.first_index, &claimed.name, workload, around.definitions).is_ok_and(
            |started| {
                started.without_own_keys() != set.directives.without_own_keys() || started.gates != set.directives.gates
            },
        )
    })
}

/// Whether the Workload still describes the job.
fn matches(job: &Job, claim: &Claim) -> bool {
    let has_started = !job.suspended || is_marked(job, &claim.id.name);
    // Whoever prebuilt a Workload chose its placement, and a started job carries what admission added.
    let compare_placement = job.prebuilt.is_none() && !has_started;
    let sets_match = job.pod_sets.iter().zip(&claim.pod_sets).all(|(set, claimed)| {
        // Pod sets pair up by position, so a prebuilt Workload may name them as it likes.
        (set.name == claimed.name || job.prebuilt.is_some())
            && set.min_count == claimed.min_count
            // A job that starts over needs the quota that it gave back.
            && !(claim.lets_run() && claimed.reclaimable > 0 && set.still_needed.is_none())
            && if has_started { claimed.covers(set) } else { set.count == claimed.count }
            && claimed.fingerprint.is_some_and(|claimed| {
                claimed.demand == set.fingerprint.demand
                    && (!compare_placement || claimed.placement == set.fingerprint.placement)
            })
    });
    let is_known = job.flaw.is_none();
    (!is_known || (sets_match && job.pod_sets.len() == claim.pod_sets.len())) && claim.has_terms_of(job)
}

fn is_marked(job: &Job, workload: &str) -> bool {
    job.pod_sets.iter().any(|set| set.directives.started_under() == Some(workload))
}

/// The next step towards a suspended job without pods, as its owner wrote it. `None` once it is there.
fn stop(job: &Job, claim: Option<&Claim>, why: &str, around: &Surroundings) -> Option<Step> {
    if job.suspended {
        return settle(job, claim, around);
    }
    Some(Step::from(Action::EditJob(Edit::Stop)).telling("Stopped", why))
}

fn settle(job: &Job, claim: Option<&Claim>, around: &Surroundings) -> Option<Step> {
    if job.has_active_pods {
        return Some(Action::Rest.into());
    }
    let marked = match claim {
        Some(claim) => is_marked(job, &claim.id.name),
        None => is_marked(job, &compose::workload_name(&around.kind.resource, &job.id)),
    };
    if !marked && !job.stopping {
        return None;
    }
    let workload = match claim.filter(|_| marked).map(|claim| claim.object.as_deref()) {
        Some(None) => return Some(Action::Reread.into()),
        workload => workload.flatten(),
    };
    let targets = job.pod_sets.iter().enumerate().map(|(index, set)| {
        match claim.zip(workload).and_then(|(claim, workload)| as_queued(job, index, claim, workload)) {
            Some(target) => target,
            None if marked => PodSetTarget { count: set.count, directives: set.directives.without_own_keys() },
            None => PodSetTarget { count: set.count, directives: set.directives.clone() },
        }
    });
    let targets: Vec<_> = targets.collect();
    let resized = job.pod_sets.iter().zip(&targets).any(|(set, target)| set.count != target.count);
    (job.stopping || resized || changes_templates(job, &targets)).then(|| shape(job, targets, false))
}

/// A pod set as it was before admission.
fn as_queued(job: &Job, index: usize, claim: &Claim, workload: &Workload) -> Option<PodSetTarget> {
    let set = job.pod_sets.get(index)?;
    let by_name = claim.pod_sets.iter().position(|claimed| claimed.name == set.name);
    let index = if job.prebuilt.is_some() { Some(index) } else { by_name }?;
    let claimed = claim.pod_sets.get(index)?;
    // Any other size is its owner's choice.
    let reduced = claimed.min_count.is_some() && set.count == claimed.granted;
    let mut directives = template::read(&workload.spec.pod_sets.get(index)?.template).ok()?.1;
    directives.gates = set.directives.without_own_keys().gates;
    Some(PodSetTarget { count: if reduced { claimed.count } else { set.count }, directives })
}

fn changes_templates(job: &Job, targets: &[PodSetTarget]) -> bool {
    job.pod_sets.iter().zip(targets).any(|(set, target)| set.directives != target.directives)
}

fn shape(job: &Job, pod_sets: Vec<PodSetTarget>, run: bool) -> Step {
    let thaw = job.frozen && changes_templates(job, &pod_sets);
    Action::EditJob(if thaw { Edit::Thaw } else { Edit::Shape { pod_sets, run } }).into()
}

fn start(job: &Job, claim: &Claim, workload: &Workload, around: &Surroundings) -> Step {
    if let Some(flaw) = &job.flaw {
        return blocked(format!("The job cannot start: {flaw}"), around);
    }
    // Someone suspended the job by hand. Its templates are as admission left them.
    let resuming = is_marked(job, &claim.id.name) && job.frozen;
    let mut targets = Vec::new();
    for (set, claimed) in job.pod_sets.iter().zip(&claim.pod_sets) {
        let directives = match resuming {
            true => Ok(set.directives.clone()),
            false => start::directives(&set.directives, set.first_index, &claimed.name, workload, around.definitions),
        };
        match directives {
            Ok(directives) => targets.push(PodSetTarget { count: claimed.size_for(set), directives }),
            Err(obstacle) => return obstructed(obstacle, claim, around),
        }
    }
    let run = !job.resume_separately || !changes_templates(job, &targets);
    match shape(job, targets, run) {
        step if !run || step.action == Action::EditJob(Edit::Thaw) => step,
        step => started(step, workload),
    }
}

fn wait(claim: &Claim, around: &Surroundings) -> Step {
    let retention = around.config.object_retention_policies.workloads.after_deactivated_by_kueue;
    if let Some(end) = claim.deactivated_at.zip(retention).and_then(|(since, kept)| since.checked_add(kept).ok()) {
        return match (end > around.now, around.fresh) {
            (true, _) => Action::RestUntil(end).into(),
            (false, false) => Action::Reread.into(),
            (false, true) => {
                Step::from(Action::DeleteJob).telling("Deleted", "The job was deactivated, and its retention is over")
            }
        };
    }
    check_news(claim)
}
