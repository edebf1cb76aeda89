//! What happens to one Workload because of its own state, its queues' state and the time.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    WorkloadChange, WorkloadEventKind, WorkloadState, admission_checks, after, pods_ready, preemption_gates,
    seconds_between,
};
use crate::api::config::{Config, RequeuingStrategy};
use crate::api::kueue::{
    Admission, CheckState, Conditions, EvictionCount, RequeueState, StopPolicy, condition, reason, whole_seconds,
};
use crate::model::reason::{QueueReason, Span};
use crate::queueing::cache::{ClusterQueueInfo, LocalQueueInfo};
use crate::queueing::tas;

pub struct LifecycleContext<'a> {
    pub config: &'a Config,
    pub local: Option<&'a LocalQueueInfo>,
    /// The queue in which it holds quota, or else the one that its LocalQueue names.
    pub queue: Option<&'a ClusterQueueInfo>,
    pub now: Timestamp,
}

/// Makes the changes that are due, and returns when to look again.
pub fn reconcile(workload: &mut WorkloadState, context: &LifecycleContext) -> Option<Timestamp> {
    if !workload.is_writable(context.now) {
        return workload.write_backoff.as_ref().map(|backoff| backoff.until);
    }
    if workload.spec.deleting {
        return None;
    }
    if let Some(finished) = workload.since(condition::FINISHED) {
        return expire(workload, finished, context);
    }
    pods_ready::sync(workload, context.config, context.now);
    preemption_gates::sync(workload, context.now);
    if !workload.spec.active {
        release_if_unowned(workload, context.now);
        evict_deactivated(workload, context.now);
        return None;
    }
    forget_cause_of_deactivation(workload, context.now);
    if workload.is(condition::DEACTIVATION_TARGET) {
        workload.request(WorkloadChange::Deactivate);
        return None;
    }
    if let Some(queue) = context.queue {
        admission_checks::sync(workload, queue, context.now);
    }
    if let Some(message) = admission_checks::describe(workload, CheckState::Rejected) {
        deactivate(workload, reason::ADMISSION_CHECK, "AdmissionCheckRejected", message, context.now);
        None
    } else if workload.admission().is_none() {
        requeue(workload, context)
    } else if workload.status().admission.is_some() && !workload.is(condition::EVICTED) {
        reconcile_reserved(workload, context)
    } else {
        None
    }
}

fn expire(workload: &mut WorkloadState, finished: Timestamp, context: &LifecycleContext) -> Option<Timestamp> {
    // Its job is not finished, and would get a new Workload that fails in the same way.
    let failed_to_start =
        workload.status().conditions.find_true(condition::FINISHED)?.reason == reason::FAILED_TO_START;
    if failed_to_start && workload.spec.has_controller {
        return None;
    }
    let due = after(finished, context.config.object_retention_policies.workloads.after_finished?);
    if due <= context.now && workload.request(WorkloadChange::Delete) {
        workload.record_event(WorkloadEventKind::Expired);
    }
    Some(due).filter(|due| *due > context.now)
}

pub fn set_quota_reservation(
    workload: &mut WorkloadState,
    admission: Admission,
    queue: &ClusterQueueInfo,
    now: Timestamp,
) {
    let mut message = reservation_message(&admission);
    workload.edit().admission = Some(admission);
    workload.overtaken_since = None;
    admission_checks::sync(workload, queue, now);
    let checks = admission_checks::unready(workload);
    let awaits_checks = !checks.is_empty();
    if awaits_checks {
        message = format!("{message}. {}", QueueReason::AwaitingChecks { checks });
    }
    workload.set_condition(condition::QUOTA_RESERVED, true, reason::QUOTA_RESERVED, &message, now);
    for kind in [condition::EVICTED, condition::PREEMPTED, condition::BLOCKED_ON_PREEMPTION_GATES] {
        if let Some(past) = workload.status().conditions.find_true(kind) {
            workload.set_condition(kind, false, reason::QUOTA_RESERVED, &format!("Earlier: {}", past.message), now);
        }
    }
    workload.record_event(WorkloadEventKind::Reserved { waited: workload.seconds_queued(now), awaits_checks });
    if is_ready_to_admit(workload) {
        admit(workload, None, now);
    } else if workload.status().conditions.of_type(condition::ADMITTED).is_some() {
        // It must not go on saying that there is no reservation.
        let why = if awaits_checks {
            reason::UNSATISFIED_ADMISSION_CHECKS
        } else {
            reason::PENDING_DELAYED_TOPOLOGY_REQUESTS
        };
        workload.set_condition(condition::ADMITTED, false, why, "The Workload holds quota, and may not run yet", now);
    }
}

/// Whether its checks have passed, and no topology assignment is still delayed.
fn is_ready_to_admit(workload: &WorkloadState) -> bool {
    let mut sets = workload.admission().into_iter().flat_map(|admission| &admission.pod_set_assignments);
    admission_checks::unready(workload).is_empty() && !sets.any(tas::is_delayed)
}

fn reservation_message(admission: &Admission) -> String {
    format!("Quota reserved in ClusterQueue {}", admission.cluster_queue)
}

fn admit(workload: &mut WorkloadState, for_checks: Option<f64>, now: Timestamp) {
    // A tenant cannot read the QueuePolicy, and has only this to tell the default limit by.
    let message = match workload.time_limit().filter(|_| workload.spec.max_run_seconds.is_none()) {
        Some(limit) => format!("The job may run for {} in all, the default time limit of its queue", Span(limit)),
        None => "The job may run".into(),
    };
    workload.set_condition(condition::ADMITTED, true, reason::ADMITTED, &message, now);
    workload.record_event(WorkloadEventKind::Admitted { waited: workload.seconds_queued(now), for_checks });
}

/// Step one of an eviction. The quota stays held until the job's controller has stopped the job.
pub fn evict(workload: &mut WorkloadState, why: &'static str, cause: &str, message: &str, now: Timestamp) {
    let full_reason = match (why, cause) {
        (reason::DEACTIVATED, cause) if !cause.is_empty() => format!("{}{cause}", reason::DEACTIVATED_DUE_TO),
        _ => why.to_owned(),
    };
    let still_stopping = workload.is(condition::EVICTED);
    let awaits_its_maker = !workload.spec.has_controller && workload.spec.active && workload.admission().is_some();
    let message = &match awaits_its_maker {
        true => format!(
            "{message}. No job controls it, so it holds its quota until its admission is cleared or it is deactivated"
        ),
        false => message.to_owned(),
    };
    workload.set_condition(condition::EVICTED, true, &full_reason, message, now);
    admission_checks::reset(workload, now);
    preemption_gates::close_all(workload, &full_reason, message, now);
    workload.edit().unhealthy_nodes.clear();
    if workload.admission().is_none() || still_stopping {
        return;
    }
    let counts = &mut workload.edit().scheduling_stats.get_or_insert_default().evictions;
    let known = counts.iter_mut().find(|known| known.reason == why && known.underlying_cause == cause);
    let first_time = known.is_none();
    match known {
        Some(known) => known.count = known.count.saturating_add(1),
        None => counts.push(EvictionCount { reason: why.into(), underlying_cause: cause.into(), count: 1 }),
    }
    let since_ready = workload.since(condition::PODS_READY).map(|ready| seconds_between(ready, now));
    let (cause, message) = (cause.into(), message.into());
    workload.record_event(WorkloadEventKind::Evicted { reason: why, cause, message, first_time, since_ready });
}

/// Step two of a deactivation, for a Workload that has no job whose controller could take it. After any other eviction
/// that step is for whoever made the Workload, who alone knows when its work has stopped.
fn release_if_unowned(workload: &mut WorkloadState, now: Timestamp) {
    let is_due = !workload.spec.has_controller && workload.is_saved() && workload.admission().is_some();
    let Some(evicted) = workload.status().conditions.find_true(condition::EVICTED).filter(|_| is_due).cloned() else {
        return;
    };
    release(workload, reason::PENDING, &evicted.message, now);
    let at_once = [reason::PREEMPTED, reason::NODE_FAILURES].contains(&evicted.reason.as_str());
    workload.set_condition(condition::REQUEUED, at_once, &evicted.reason, &evicted.message, now);
}

fn release(workload: &mut WorkloadState, why: &str, message: &str, now: Timestamp) {
    let generation = workload.spec.generation;
    workload.edit().release_quota(why, message, generation, now);
}

/// Records the cause first, since `spec.active` cannot be written together with the status.
fn deactivate(workload: &mut WorkloadState, cause: &str, event: &'static str, message: String, now: Timestamp) {
    workload.set_condition(condition::DEACTIVATION_TARGET, true, cause, &message, now);
    workload.record_event(WorkloadEventKind::Warning { reason: event, message });
}

fn evict_deactivated(workload: &mut WorkloadState, now: Timestamp) {
    if let Some(target) = workload.status().conditions.find_true(condition::DEACTIVATION_TARGET).cloned() {
        // Retention runs from the time in Evicted, which must not be that of an eviction long past.
        let past = |kind: &str| kind == condition::EVICTED && workload.admission().is_none();
        let kept = workload.status().conditions.iter().filter(|kept| kept.type_ != target.type_ && !past(&kept.type_));
        workload.edit().conditions = kept.cloned().collect();
        let message = format!("{}. {}", target.message, QueueReason::Deactivated);
        evict(workload, reason::DEACTIVATED, &target.reason, &message, now);
    } else if !workload.is(condition::EVICTED) {
        evict(workload, reason::DEACTIVATED, "", &QueueReason::Deactivated.to_string(), now);
    }
    if workload.status().requeue_state.is_some() {
        workload.edit().requeue_state = None;
    }
    // Once it is reactivated, a job that ran out of time starts with its full allowance.
    let evicted = workload.status().conditions.find_true(condition::EVICTED);
    let ran_out = evicted.is_some_and(|evicted| evicted.reason.ends_with(reason::MAXIMUM_EXECUTION_TIME_EXCEEDED));
    if ran_out && workload.status().accumulated_past_execution_time_seconds.is_some() {
        workload.edit().accumulated_past_execution_time_seconds = None;
    }
}

/// A job that we deactivated may be deleted for it. One that was reactivated and then paused by its owner must not be.
fn forget_cause_of_deactivation(workload: &mut WorkloadState, now: Timestamp) {
    let evicted = workload.status().conditions.find_true(condition::EVICTED);
    if evicted.is_some_and(|evicted| evicted.reason.starts_with(reason::DEACTIVATED_DUE_TO)) {
        workload.set_condition(condition::EVICTED, true, reason::DEACTIVATED, "The Workload was deactivated", now);
    }
}

/// Lets an evicted Workload back into the queue once what kept it out is over.
fn requeue(workload: &mut WorkloadState, context: &LifecycleContext) -> Option<Timestamp> {
    if workload.is(condition::ADMITTED) {
        release(workload, reason::PENDING, "Its admission was removed", context.now);
    } else if workload.status().has_stale_admission() {
        workload.edit().admission = None;
    }
    if let Some(until) = backoff_end(workload) {
        if until > context.now {
            return Some(until);
        }
        let state = &mut workload.edit().requeue_state;
        let count = state.as_ref().and_then(|state| state.count);
        *state = count.map(|count| RequeueState { count: Some(count), requeue_at: None });
    }
    let held = workload.status().conditions.of_type(condition::REQUEUED).filter(|held| held.status == "False")?;
    let (why, message) = match held.reason.as_str() {
        why if why.starts_with(reason::DEACTIVATED) => (reason::REACTIVATED, "The Workload is active again"),
        reason::PODS_READY_TIMEOUT | reason::ADMISSION_CHECK => (reason::BACKOFF_FINISHED, "The back-off is over"),
        reason::LOCAL_QUEUE_STOPPED if context.local?.stop == StopPolicy::None => {
            (reason::LOCAL_QUEUE_RESTARTED, "The LocalQueue is no longer stopped")
        }
        reason::CLUSTER_QUEUE_STOPPED if context.queue?.stop == StopPolicy::None => {
            (reason::CLUSTER_QUEUE_RESTARTED, "The ClusterQueue is no longer stopped")
        }
        _ => return None,
    };
    workload.set_condition(condition::REQUEUED, true, why, message, context.now);
    None
}

pub fn backoff_end(workload: &WorkloadState) -> Option<Timestamp> {
    Some(workload.status().requeue_state.as_ref()?.requeue_at.as_ref()?.0)
}

pub fn back_off(workload: &mut WorkloadState, until: Timestamp) {
    let until = backoff_end(workload).map_or(until, |known| known.max(until));
    workload.edit().requeue_state.get_or_insert_default().requeue_at = Some(whole_seconds(until));
}

/// Looks after a Workload that holds quota and has not been evicted.
fn reconcile_reserved(workload: &mut WorkloadState, context: &LifecycleContext) -> Option<Timestamp> {
    let now = context.now;
    if let Some(message) = admission_checks::describe(workload, CheckState::Retry) {
        if let Some(until) = admission_checks::retry_time(workload).filter(|until| *until > now) {
            back_off(workload, until);
        }
        evict(workload, reason::ADMISSION_CHECK, "", &message, now);
        return None;
    }
    if !workload.is(condition::ADMITTED) {
        admit_or_cancel(workload, context);
    }
    let admitted = workload.since(condition::ADMITTED)?;
    if context.local.is_some_and(|local| local.stop == StopPolicy::HoldAndDrain) {
        evict(workload, reason::LOCAL_QUEUE_STOPPED, "", "The LocalQueue is being drained", now);
        return None;
    }
    if context.queue.is_some_and(|queue| queue.stop == StopPolicy::HoldAndDrain) {
        evict(workload, reason::CLUSTER_QUEUE_STOPPED, "", "The ClusterQueue is being drained", now);
        return None;
    }
    let out_of_time = workload.run_deadline();
    let unready = readiness_deadline(workload, admitted, context.config);
    if out_of_time.is_some_and(|deadline| deadline <= now) {
        let (cause, limit) = (reason::MAXIMUM_EXECUTION_TIME_EXCEEDED, workload.time_limit()?.as_secs());
        deactivate(workload, cause, cause, format!("The job has used up its maximum execution time of {limit}s"), now);
    } else if let Some((_, cause)) = unready.filter(|(deadline, _)| *deadline <= now) {
        time_out(workload, cause, &context.config.wait_for_pods_ready.requeuing_strategy, now);
    }
    let deadlines = [out_of_time, unready.map(|(deadline, _)| deadline), protected_until(workload, context.queue)];
    deadlines.into_iter().flatten().filter(|deadline| *deadline > now).min()
}

/// A reservation that waits for checks ends when they pass, or when one of its queues stops or goes.
fn admit_or_cancel(workload: &mut WorkloadState, context: &LifecycleContext) {
    let local_open = context.local.is_some_and(|local| local.stop == StopPolicy::None);
    if let Some(admission) = workload.admission().filter(|_| is_ready_to_admit(workload)) {
        let message = reservation_message(admission);
        let for_checks = workload.since(condition::QUOTA_RESERVED).map(|since| seconds_between(since, context.now));
        workload.set_condition(condition::QUOTA_RESERVED, true, reason::QUOTA_RESERVED, &message, context.now);
        admit(workload, for_checks, context.now);
    } else if !local_open || context.queue.is_none_or(|queue| queue.terminating || queue.stop != StopPolicy::None) {
        admission_checks::reset(workload, context.now);
        let message = "Its queue was stopped or deleted before the checks passed";
        release(workload, reason::INADMISSIBLE, message, context.now);
    }
}

/// The end of its minimum run time.
pub fn protected_until(workload: &WorkloadState, queue: Option<&ClusterQueueInfo>) -> Option<Timestamp> {
    // Otherwise a job could stay protected by growing.
    let earlier = workload.status().accumulated_past_execution_time_seconds.filter(|_| workload.continues_a_run());
    let earlier = Duration::from_secs(earlier.unwrap_or(0).try_into().unwrap_or(0));
    Some(after(workload.since(condition::ADMITTED)?, queue?.min_run_time?.saturating_sub(earlier)))
}

fn readiness_deadline(
    workload: &WorkloadState,
    admitted: Timestamp,
    config: &Config,
) -> Option<(Timestamp, &'static str)> {
    let settings = &config.wait_for_pods_ready;
    match workload.status().conditions.of_type(condition::PODS_READY) {
        _ if settings.is_disabled => None,
        Some(ready) if ready.status == "True" => None,
        // No controller reports on its pods, and the configuration sets no timeout.
        None if !workload.spec.has_controller && !settings.is_configured => None,
        Some(lost) if lost.reason == reason::WAIT_FOR_RECOVERY => {
            Some((after(lost.last_transition_time.0, settings.recovery_timeout()?), reason::WAIT_FOR_RECOVERY))
        }
        _ => Some((after(admitted, settings.timeout), reason::WAIT_FOR_START)),
    }
}

fn time_out(workload: &mut WorkloadState, cause: &str, strategy: &RequeuingStrategy, now: Timestamp) {
    let earlier = workload.status().requeue_state.as_ref().and_then(|state| state.count).unwrap_or(0).max(0);
    if let Some(limit) = strategy.backoff_limit_count.filter(|limit| earlier.unsigned_abs() >= *limit) {
        let message = format!("Its pods were not ready in time, and it has used all {limit} of its retries");
        return deactivate(workload, reason::REQUEUING_LIMIT_EXCEEDED, reason::REQUEUING_LIMIT_EXCEEDED, message, now);
    }
    let doubled = strategy.backoff_base_seconds.saturating_mul(2_u32.saturating_pow(earlier.unsigned_abs()));
    back_off(workload, after(now, Duration::from_secs(doubled.min(strategy.backoff_max_seconds).into())));
    workload.edit().requeue_state.get_or_insert_default().count = Some(earlier.saturating_add(1));
    let message = "Its pods were not all ready within the timeout of waitForPodsReady; their events say why";
    evict(workload, reason::PODS_READY_TIMEOUT, cause, message, now);
}
