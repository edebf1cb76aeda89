//! What a cycle decides, and how each decision changes the Workloads. Reconciling them then updates the cache.

use jiff::Timestamp;

use super::{FlavorIndexes, PreemptionReason};
use crate::api::kueue::{condition, reason};
use crate::model::Name;
use crate::queueing::cache::ClusterQueueState;
use crate::queueing::queue::starvation_guard::WATCHED_CLASSES;
use crate::queueing::queue::{PendingQueue, QueueEntry};
use crate::queueing::status::MessageBacklog;
use crate::queueing::workload::{PodSetCounts, WorkloadState, WorkloadStore, lifecycle};
use crate::queueing::{WorkloadEventKind, WorkloadId, tas};
use crate::topology::TasAssignment;

const MAX_NAMED_VICTIMS: usize = 8;

#[derive(Debug, Default)]
pub struct CycleResult {
    pub admissions: Vec<AdmissionDecision>,
    pub preemptions: Vec<PreemptionDecision>,
    /// ClusterQueues whose head found victims, but lost them or their capacity to an earlier entry.
    pub skipped_preemptors: Vec<Name>,
    /// Workloads that have begun to wait for their victims' minimum run time, or for a preemption gate.
    pub new_reasons: Vec<WorkloadId>,
    pub considered: Vec<super::Considered<WorkloadId>>,
    /// How many heads were nominated. Those that were only passed over count for a fraction.
    pub heads: usize,
    /// Whether another cycle could decide something.
    pub again: bool,
}

impl CycleResult {
    pub fn has_decided(&self) -> bool {
        !self.admissions.is_empty() || !self.preemptions.is_empty()
    }
}

#[derive(Debug)]
pub struct AdmissionDecision {
    pub queue: Name,
    pub entry: QueueEntry,
    pub counts: PodSetCounts,
    pub flavors: FlavorIndexes,
    pub topology: Option<TasAssignment>,
}

#[derive(Debug)]
pub struct PreemptionDecision {
    pub preemptor: WorkloadId,
    pub by_queue: Name,
    pub victim: WorkloadId,
    pub reason: PreemptionReason,
}

impl AdmissionDecision {
    pub fn reserve_quota(&self, workload: &mut WorkloadState, queue: &ClusterQueueState, now: Timestamp) {
        let Ok(sets) = &workload.spec.sets else { return };
        let mut admission = self.entry.class.requests.admission(queue, sets, &self.counts, &self.flavors);
        if let Some(topology) = &self.topology {
            tas::assign(&mut admission, topology);
        }
        lifecycle::set_quota_reservation(workload, admission, &queue.spec, now);
    }

    /// Notes the Workloads ahead of this one that could have used one of its flavors, for their messages.
    pub fn mark_overtaken(
        &self,
        pending: &PendingQueue,
        workloads: &mut WorkloadStore,
        messages: &mut MessageBacklog,
        now: Timestamp,
    ) {
        for (ahead, class) in pending.ahead_of(self.entry.order).take(WATCHED_CLASSES) {
            let Some(overtaken) = workloads.get_mut(ahead.id) else { continue };
            let mut taken = self.entry.class.requests.groups.iter().zip(&self.flavors);
            if overtaken.overtaken_since.is_none()
                && taken.any(|(request, flavor)| class.requests.allows(request.flavor(*flavor)))
            {
                overtaken.overtaken_since = Some(Box::new(now));
                messages.mark_stale(overtaken);
            }
        }
    }
}

impl PreemptionDecision {
    /// For the one event that a preemptor gets for all of its victims. It names those of the same namespace.
    pub fn summary(decisions: &[Self], workloads: &WorkloadStore) -> Option<String> {
        let namespace = &workloads.get(decisions.first()?.preemptor)?.spec.object.namespace;
        let victims: Vec<_> = decisions.iter().filter_map(|it| Some(&workloads.get(it.victim)?.spec.object)).collect();
        let own = victims.iter().filter(|victim| victim.namespace == *namespace);
        let named: Vec<_> = own.take(MAX_NAMED_VICTIMS).map(|victim| victim.name.as_str()).collect();
        Some(match (victims.len(), &named[..]) {
            (1, []) => "Preempted a job of another namespace".into(),
            (1, [name]) => format!("Preempted Workload {name}"),
            (count, []) => format!("Preempted {count} jobs of other namespaces"),
            (count, _) if count == named.len() => format!("Preempted Workloads {}", named.join(", ")),
            (count, _) => format!("Preempted {count} jobs, among them Workloads {}", named.join(", ")),
        })
    }

    pub fn evict(
        &self,
        preemptor: &WorkloadState,
        victim: &mut WorkloadState,
        summary: Option<String>,
        now: Timestamp,
    ) {
        let same_namespace = preemptor.spec.object.namespace == victim.spec.object.namespace;
        let queue = match self.reason {
            PreemptionReason::InClusterQueue => String::new(),
            _ => format!(" in ClusterQueue {}", self.by_queue),
        };
        // The UID tells a tenant nothing, and leads `berth why` to the job for those who may see it.
        let who = match same_namespace {
            true => format!("Workload {}{queue}", preemptor.spec.object.name),
            false => format!("a job of another namespace{queue} (UID: {})", &*preemptor.spec.object.uid),
        };
        let why = match self.reason {
            PreemptionReason::InClusterQueue => "which ranks higher in the same ClusterQueue",
            PreemptionReason::Reclamation => "whose queue takes back the quota that it lent",
            PreemptionReason::FairSharing => "whose queue has less than its fair share of the cohort",
            PreemptionReason::ReclaimWhileBorrowing => "which has a higher priority for the quota that both borrow",
        };
        let message = format!("Preempted for {who}, {why}");
        victim.set_condition(condition::PREEMPTED, true, self.reason.code(), &message, now);
        lifecycle::evict(victim, reason::PREEMPTED, "", &message, now);
        victim.record_event(WorkloadEventKind::Preempted {
            cause: self.reason,
            by_queue: self.by_queue.clone(),
            message,
        });
        victim.attach_event(preemptor.event(WorkloadEventKind::Preempting { summary }));
    }
}
