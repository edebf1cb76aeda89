//! Reconciles an elastic job with its Workload slices. Has the role of Kueue's `pkg/workloadslicing`.
//!
//! The job follows its *current* slice by the ordinary rules, as if it had that slice's size. This file adds only what
//! the difference in size calls for: shrinking in place, and at most one *waiting* slice. Queueing finishes a slice
//! once its replacement is admitted.

use std::cmp::Reverse;

use serde_json::json;

use super::common::{delete_workload, sync_labels};
use super::job::{QueueMembership, matches, reconcile_job};
use super::{JobAction, ReconcileContext, ReconcileResult, patch, status, with_object};
use crate::api::kueue::annotation::{self, PODS_LEFT};
use crate::api::kueue::reason;
use crate::jobs::workload::{JobWorkload, WorkloadPodSet};
use crate::jobs::{GenericJob, JobEdit, JobPodSet, construct_workload, elastic};
use crate::model::Name;

/// An autoscaler can make a slice every few seconds, so older finished ones are deleted.
const KEPT_SLICES: usize = 20;

/// Whether the job is reconciled here.
pub(super) fn has_slices(job: &GenericJob, owned: &[&JobWorkload]) -> bool {
    job.elastic.is_some() && !job.deleting && job.outcome.is_none() && owned.iter().all(|it| it.slice.is_some())
}

/// `wanted` is the size of each pod set; `None` while that is not known.
pub(super) fn reconcile_slices(
    job: &GenericJob,
    wanted: Option<&[i32]>,
    membership: QueueMembership,
    owned: &[&JobWorkload],
    prebuilt: Option<&JobWorkload>,
    context: &ReconcileContext,
) -> ReconcileResult {
    let open: Vec<_> = owned.iter().copied().filter(|slice| !slice.is_history()).collect();
    let current = current_slice(job, &open);
    let view = as_ordinary_job(job, current, context);
    let mut result = reconcile_job(&view, membership, current.as_slice(), prebuilt, context);
    for_real_job(&mut result.action, job, &view, owned, context);
    let Some(current) = current else { return result };
    // The cache may show the end of one slice before the admission of the next.
    if !job.suspended && !current.state.is_admitted() && !context.fresh {
        return JobAction::Reread.into();
    }
    let is_in_sync = job.error.is_none() && matches(&view, current);
    let wanted = wanted.filter(|_| is_in_sync && job.prebuilt.is_none());
    let slices = Slices { job, wanted, current, runs: is_in_sync && current.may_run(), owned, context };
    let mut others: Vec<_> = open.iter().copied().filter(|slice| slice.id != current.id).collect();
    others.sort_by_key(|slice| (!slice.state.has_quota_reservation(), &slice.id.name));
    let waiting = others.iter().copied().find(|slice| slice.replaces() == Some(&current.id.name));
    let of_others = others.iter().find_map(|slice| match waiting {
        Some(waiting) if waiting.id == slice.id => slices.waiting(slice),
        _ => slices.stray(slice),
    });
    let is_idle = result.action.is_idle();
    // Nothing may delay stopping the job.
    let own = (result.action != JobAction::EditJob(JobEdit::Suspend)).then(|| {
        let last = || slices.grow().filter(|_| others.is_empty()).or_else(|| slices.prune());
        of_others.or_else(|| slices.shrink(current)).or_else(|| is_idle.then(last).flatten())
    });
    own.flatten().unwrap_or(result)
}

fn is_replaced(slice: &JobWorkload, open: &[&JobWorkload]) -> bool {
    open.iter().any(|next| next.state.is_admitted() && next.replaces() == Some(&slice.id.name))
}

fn was_started(job: &GenericJob, slice: &JobWorkload) -> bool {
    job.pod_sets.iter().any(|set| set.info.name_on_pods() == Some(slice.name_on_pods().as_str()))
}

fn current_slice<'a>(job: &GenericJob, open: &[&'a JobWorkload]) -> Option<&'a JobWorkload> {
    open.iter().copied().max_by_key(|slice| {
        let waits = !slice.state.is_admitted() && open.iter().any(|other| slice.replaces() == Some(&other.id.name));
        let state = (was_started(job, slice), slice.state.is_admitted(), slice.state.has_quota_reservation());
        (!is_replaced(slice, open), !waits, state, Reverse(slice.created), &slice.id.name)
    })
}

/// How many pods the slice holds quota for, or asks for.
fn held(set: &WorkloadPodSet) -> i32 {
    set.count.saturating_sub(set.reclaimable).max(0)
}

fn needed(set: &JobPodSet, count: i32) -> i32 {
    set.still_needed.map_or(count, |needed| needed.min(count))
}

/// The job as it would be if it had been started under this slice, at this slice's size.
fn as_ordinary_job(job: &GenericJob, slice: Option<&JobWorkload>, context: &ReconcileContext) -> GenericJob {
    let mut view = GenericJob { stops_in_one_write: false, ..job.clone() };
    let started_under = match slice {
        Some(slice) => was_started(job, slice).then(|| slice.id.name.to_string()),
        None => Some(construct_workload::workload_name(&context.integration.resource, &job.id)),
    };
    for set in view.pod_sets.iter_mut().filter(|set| set.info.started_under().is_some()) {
        let others = set.info.annotations.iter().filter(|(key, _)| *key != annotation::WORKLOAD);
        let others = others.map(|(key, value)| (key.as_str(), value.as_str()));
        set.info.annotations =
            others.chain(started_under.as_deref().map(|name| (annotation::WORKLOAD, name))).collect();
    }
    let Some(slice) = slice else { return view };
    view.prebuilt = job.prebuilt.as_ref().map(|_| slice.id.name.clone());
    // Without quota, the slice simply follows the job.
    if slice.state.has_quota_reservation() || job.prebuilt.is_some() || was_started(job, slice) {
        for (set, queued) in view.pod_sets.iter_mut().zip(slice.pod_sets.iter()) {
            set.count = queued.count;
            if queued.reclaimable > 0 {
                set.still_needed = Some(needed(set, held(queued)));
            }
        }
        let admitted: i64 = view.pod_sets.iter().map(|set| i64::from(set.count)).sum();
        let is_larger = job.pod_sets.iter().zip(&view.pod_sets).any(|(real, set)| real.count > set.count);
        let has_grown = is_larger || job.elastic.as_ref().is_some_and(|elastic| elastic.cluster.is_some());
        view.pods_ready |= has_grown && job.elastic.as_ref().is_some_and(|elastic| elastic.ready_pods >= admitted);
    }
    view
}

/// Takes out of an action what only the view has.
fn for_real_job(
    action: &mut JobAction,
    job: &GenericJob,
    view: &GenericJob,
    owned: &[&JobWorkload],
    context: &ReconcileContext,
) {
    match action {
        JobAction::CreateWorkload(first) => elastic::make_first_slice(first, job, &context.integration.resource, owned),
        JobAction::EditJob(JobEdit::UpdatePodSets { pod_sets, unsuspend }) => {
            for ((target, real), seen) in pod_sets.iter_mut().zip(&job.pod_sets).zip(&view.pod_sets) {
                target.count = real.count;
                if target.info == seen.info {
                    target.info = real.info.clone();
                }
                // Kueue copies a running job's templates into its next slice, with the marks of its start.
                if !*unsuspend {
                    target.info = target.info.without_own_keys();
                }
            }
        }
        _ => {}
    }
}

struct Slices<'a> {
    job: &'a GenericJob,
    /// `None` if berth is not to resize anything.
    wanted: Option<&'a [i32]>,
    current: &'a JobWorkload,
    /// Whether the job may run under the current slice.
    runs: bool,
    owned: &'a [&'a JobWorkload],
    context: &'a ReconcileContext<'a>,
}

impl Slices<'_> {
    fn finish(&self, slice: &JobWorkload, why: &str, message: &str) -> Option<ReconcileResult> {
        (!slice.state.is_finished()).then(|| status::finish(slice, why, message, self.context.now))
    }

    /// For a slice that no pod runs under.
    fn let_go(&self, slice: &JobWorkload) -> Option<ReconcileResult> {
        if slice.deleting {
            return Some(delete_workload(slice, "")).filter(|result| result.action != JobAction::Nothing);
        }
        let is_stopping = slice.state.is_evicted() && slice.state.holds_quota();
        is_stopping.then(|| status::release_quota(self.job, slice, self.context.now))
    }

    /// Neither current nor waiting.
    fn stray(&self, slice: &JobWorkload) -> Option<ReconcileResult> {
        if self.current.replaces() == Some(&slice.id.name) && self.current.state.is_admitted() {
            let deactivate = || patch(self.current, json!({"spec": {"active": false}}));
            return (!slice.is_active_slice() && self.current.is_active_slice()).then(deactivate);
        }
        if self.job.prebuilt.is_some() {
            return self.let_go(slice);
        }
        self.finish(slice, reason::OUT_OF_SYNC, "The job has another slice")
    }

    /// Whether the job needs more than the current slice holds. `None` if that is not known.
    fn needs_more(&self) -> Option<bool> {
        let mut sets = self.job.pod_sets.iter().zip(self.current.pod_sets.iter()).zip(self.wanted?);
        Some(sets.any(|((set, queued), count)| *count > queued.count || needed(set, *count) > held(queued)))
    }

    fn waiting(&self, slice: &JobWorkload) -> Option<ReconcileResult> {
        if slice.deleting || self.job.prebuilt.is_some() {
            return self.let_go(slice);
        }
        if self.job.error.is_some() && self.current.may_run() {
            return None;
        }
        if !self.runs {
            return self.after_stop(slice);
        }
        let is_settled = self.current.slice.as_ref().is_some_and(|current| current.pods_left.is_none());
        if is_settled && self.needs_more() == Some(false) {
            return self.finish(slice, reason::OUT_OF_SYNC, "The job no longer needs to grow");
        }
        let resize = || match (slice.state.has_quota_reservation(), self.wanted) {
            // One that waits for its checks is not put back in line. The job grows again after it.
            (true, _) => self.shrink(slice),
            (false, Some(wanted)) if !has_counts(slice, wanted) => Some(resize(slice, wanted, None)),
            (false, _) => None,
        };
        let labels = || sync_labels(self.job, slice, self.context).filter(|it| it.action != JobAction::Blocked);
        self.let_go(slice).or_else(resize).or_else(|| status::reclaimable_pods(self.job, slice)).or_else(labels)
    }

    /// One of the two slices has to go. As in Kueue it is a preempted one, unless that has something to remember: a
    /// deactivation, a back-off or the time that the job has run.
    fn after_stop(&self, waiting: &JobWorkload) -> Option<ReconcileResult> {
        let Self { job, current, .. } = *self;
        let is_preempted = status::eviction(current).is_some_and(|why| why.reason == reason::PREEMPTED);
        let has_retried = current.object.as_ref().is_some_and(|object| object.status.requeue_state.is_some());
        let may_go = current.state.holds_quota() && current.max_seconds.is_none() && !has_retried;
        if !(is_preempted && may_go && current.is_active_slice() && waiting.is_active_slice()) {
            return self.finish(waiting, reason::OUT_OF_SYNC, "The slice that it was to replace has stopped");
        }
        let has_stopped = job.suspended && !job.has_active_pods && !job.stopping && !was_started(job, current);
        let message = "Preempted; the job waits in its larger slice";
        self.finish(current, reason::WORKLOAD_SLICE_REPLACED, message).filter(|_| has_stopped)
    }

    /// Counts and reclaimable pods cannot be written together, so with some of those it takes three writes.
    fn shrink(&self, slice: &JobWorkload) -> Option<ReconcileResult> {
        let Some(left) = slice.slice.as_ref()?.pods_left.as_ref() else {
            let wanted = self.wanted.filter(|_| slice.state.expects_pods() && !slice.deleting)?;
            let counts: Vec<_> = slice.pod_sets.iter().zip(wanted).map(|(set, count)| set.count.min(*count)).collect();
            let left = slice
                .pod_sets
                .iter()
                .any(|set| set.reclaimable > 0)
                .then(|| slice.pod_sets.iter().map(|set| held(set).to_string()).collect::<Vec<_>>().join(","));
            return (!has_counts(slice, &counts)).then(|| resize(slice, &counts, left));
        };
        let sets = self.job.pod_sets.iter().zip(slice.pod_sets.iter()).zip(left);
        let sets =
            sets.map(|((set, queued), left)| (queued, queued.count - needed(set, queued.count).min(*left).max(0)));
        let sets: Vec<_> = sets.collect();
        if !slice.state.holds_quota() || sets.iter().all(|(queued, count)| queued.reclaimable == *count) {
            return Some(patch(slice, json!({"metadata": {"annotations": {PODS_LEFT: null}}})));
        }
        let pods = sets.iter().filter(|(_, count)| *count > 0);
        let pods: Vec<_> = pods.map(|(queued, count)| json!({"name": queued.name, "count": count})).collect();
        Some(patch(slice, json!({"status": {"reclaimablePods": pods}})))
    }

    fn grow(&self) -> Option<ReconcileResult> {
        let wanted = self.wanted.filter(|_| self.runs && !self.job.suspended && self.needs_more() == Some(true))?;
        self.current.is_active_slice().then(|| {
            with_object(self.current, |object| {
                let next = elastic::next_slice(self.current, object, wanted, self.owned);
                let name = next.metadata.name.as_deref().unwrap_or_default();
                let message = format!("The job has grown; {name} asks for quota for {}", pods(wanted));
                JobAction::CreateWorkload(Box::new(next)).with_event("CreatedWorkload", message)
            })
        })
    }

    fn prune(&self) -> Option<ReconcileResult> {
        let history = || self.owned.iter().filter(|slice| slice.is_history() && !slice.deleting);
        // A MultiKueue manager deletes its own copies.
        let is_due = self.job.prebuilt.is_none() && history().count() > KEPT_SLICES;
        let oldest = history().filter(|_| is_due).min_by_key(|it| (it.created, &it.id.name))?;
        Some(delete_workload(oldest, "").action.into())
    }
}

fn has_counts(slice: &JobWorkload, counts: &[i32]) -> bool {
    slice.pod_sets.iter().map(|set| &set.count).eq(counts)
}

fn pods(counts: &[i32]) -> String {
    match counts.iter().copied().map(i64::from).sum::<i64>() {
        1 => "1 pod".into(),
        pods => format!("{pods} pods"),
    }
}

fn resize(slice: &JobWorkload, counts: &[i32], pods_left: Option<String>) -> ReconcileResult {
    with_object(slice, |object| {
        let mut sets = object.spec.pod_sets.clone();
        for (set, count) in sets.iter_mut().zip(counts) {
            set.count = *count;
        }
        let change = json!({"metadata": {"annotations": {PODS_LEFT: pods_left}}, "spec": {"podSets": sets}});
        patch(slice, change).with_event("UpdatedWorkload", format!("{} is now for {}", slice.id.name, pods(counts)))
    })
}

/// The size of each of the job's pod sets, going by the child that has its pods, if it names one.
pub(super) fn wanted_counts(job: &GenericJob, child: Option<&GenericJob>) -> Option<Vec<i32>> {
    if job.suspended || job.elastic.as_ref()?.cluster.is_none() {
        return Some(job.pod_sets.iter().map(|set| set.count).collect());
    }
    let is_own = |child: &&GenericJob| child.parent.as_ref().is_some_and(|owner| owner.uid == *job.id.uid);
    let child = child.filter(is_own).filter(|child| !child.deleting && child.error.is_none())?;
    let count_in_child = |name: &Name| child.pod_sets.iter().find(|set| set.name == *name).map(|set| set.count);
    Some(job.pod_sets.iter().map(|set| count_in_child(&set.name).unwrap_or(set.count)).collect())
}
