//! Whether an unfinished Workload without quota belongs in a pending queue, and if not, why.

use std::sync::Arc;

use jiff::Timestamp;

use super::{TotalRequests, WorkloadState, admission_checks, lifecycle, preemption_gates};
use crate::api::kueue::{CheckState, Conditions, StopPolicy, condition, reason};
use crate::model::reason::{QueueReason, SliceObstacle};
use crate::model::{Name, NamespacedName};
use crate::queueing::cache::{Cache, ClusterQueueState, CohortTree};
use crate::queueing::policy::PolicyClass;
use crate::queueing::queue::EquivalenceClass;
use crate::queueing::tas::TasPodSets;

pub struct PendingWorkload<'a> {
    pub tree: &'a CohortTree,
    pub queue: &'a ClusterQueueState,
    pub requests: TotalRequests<'a>,
    pub class: EquivalenceClass,
}

impl<'a> PendingWorkload<'a> {
    pub fn of(workload: &'a WorkloadState, cache: &'a Cache, now: Timestamp) -> Result<Self, Box<QueueReason>> {
        let mut pending = Self::without_booking(workload, cache, now)?;
        cache.bookings.keeps_out(workload, &mut pending, cache, now).map_or(Ok(pending), |reason| Err(reason.into()))
    }

    /// As if it named no Reservation.
    pub fn without_booking(
        workload: &'a WorkloadState,
        cache: &'a Cache,
        now: Timestamp,
    ) -> Result<Self, Box<QueueReason>> {
        let spec = &workload.spec;
        let sets = spec.sets.as_ref().map_err(Box::clone)?;
        if !spec.active || workload.is(condition::DEACTIVATION_TARGET) {
            return Err(QueueReason::Deactivated.into());
        }
        if spec.held {
            return Err(QueueReason::Held.into());
        }
        if let Some(by) = &spec.gates {
            return Err(QueueReason::Gated { by: by.clone() }.into());
        }
        let (tree, queue) = open_queue(&spec.local, cache)?;
        if let Some(reason) = cache.policies.refusal(workload, sets, queue, cache.objects.config()) {
            return Err(reason.into());
        }
        if let Some(reason) = held_back(workload, now).or_else(|| workload.slice_obstacle()) {
            return Err(reason.into());
        }
        let defaults = cache.objects.request_defaults(&spec.object.namespace);
        let requests = TotalRequests::of(sets, &workload.status().reclaimable_pods, &defaults)?;
        for set in sets.iter().filter(|_| queue.uses_tas()) {
            let devices = defaults.devices.requests_of_template(&defaults.namespace, &set.pod.facts);
            devices.map_err(|problem| QueueReason::Devices(Box::new(problem)))?;
        }
        let tas = queue.uses_tas().then(|| TasPodSets::of(workload, sets, &defaults));
        let mut in_queue = requests.in_queue(queue, cache.objects.flavors(), tas)?;
        if workload.previous_slice().is_some_and(|previous| !in_queue.replace(previous, queue)) {
            return Err(workload.cannot_replace(SliceObstacle::OtherFlavors).into());
        }
        let mut class = EquivalenceClass {
            priority: spec.priority,
            may_preempt: preemption_gates::closed(workload).next().is_none(),
            sub_queue: workload.sub_queue(&queue.spec),
            policy: None,
            holds_for: if cache.bookings.has_upcoming_quota() { workload.holds_for() } else { i64::MAX },
            requests: Arc::new(in_queue),
        };
        if tree.backfills() {
            class.holds_for = workload.holds_in(queue, &class.requests);
        }
        class.policy = PolicyClass::of(workload, queue, &class.requests);
        Ok(Self { tree, queue, requests, class })
    }
}

/// The ClusterQueue behind a LocalQueue, if both take Workloads from that namespace.
fn open_queue<'a>(
    key: &NamespacedName,
    cache: &'a Cache,
) -> Result<(&'a CohortTree, &'a ClusterQueueState), Box<QueueReason>> {
    let name = match cache.objects.local_queues().get(key) {
        None if key.name.is_empty() => return Err(QueueReason::NoQueueName.into()),
        None => return Err(QueueReason::LocalQueueMissing { queue: key.name.clone() }.into()),
        Some(local) if local.stop == StopPolicy::None => local.queue.clone(),
        Some(_) => return Err(QueueReason::LocalQueueStopped { queue: key.name.clone() }.into()),
    };
    let Some((tree, queue)) = cache.hierarchy.queue(&name) else {
        return Err(QueueReason::ClusterQueueMissing { queue: name }.into());
    };
    if let Some(cause) = queue.inactive.clone() {
        return Err(QueueReason::ClusterQueueInactive { queue: name, cause }.into());
    }
    if !cache.objects.selects(&queue.spec, &key.namespace) {
        let has_selector = queue.spec.namespaces.is_some();
        let namespace = key.namespace.clone();
        return Err(QueueReason::NamespaceNotSelected { queue: name, namespace, has_selector }.into());
    }
    Ok((tree, queue))
}

/// What keeps a Workload out of a queue that is open to it.
fn held_back(workload: &WorkloadState, now: Timestamp) -> Option<QueueReason> {
    if let Some(backoff) = workload.write_backoff.as_ref().filter(|backoff| backoff.until > now) {
        return Some(QueueReason::WriteRefused { error: backoff.error.clone() });
    }
    if let Some(until) = lifecycle::backoff_end(workload).filter(|until| *until > now) {
        let evicted = workload.status().conditions.find_true(condition::EVICTED);
        let cause = evicted.filter(|evicted| evicted.reason == reason::NODE_FAILURES).map(|it| it.message.clone());
        return Some(QueueReason::BackingOff { until, cause });
    }
    let requeued = workload.status().conditions.of_type(condition::REQUEUED);
    if workload.spec.deleting || workload.is_on_hold() || requeued.is_some_and(|requeued| requeued.status == "False") {
        return Some(QueueReason::OnHold);
    }
    let retrying = admission_checks::in_state(workload, CheckState::Retry);
    let checks: Vec<_> = retrying.map(|check| Name::new(&check.name)).collect();
    (!checks.is_empty()).then_some(QueueReason::AwaitingChecks { checks })
}
