//! What the metrics say about the Workloads that are not admitted.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::api::kueue::{Conditions, condition, reason};
use crate::model::{Name, NamespacedName, Resources};
use crate::queueing::cache::{CohortTree, WorkloadStage};
use crate::queueing::workload::{WorkloadState, admission_checks};
use crate::queueing::{ClusterQueueReport, QueueingCore};

/// Why a Workload is not admitted, as its conditions say.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Unadmitted {
    /// With the reason of its QuotaReserved condition.
    NoReservation(Name),
    AwaitingChecks,
    AwaitingTopology,
}

/// How many Workloads of `BestEffortFIFO` queues wait for their turn, as against a change.
#[derive(Default)]
pub struct UntriedWorkloads {
    pub queues: BTreeMap<Name, usize>,
    pub locals: BTreeMap<NamespacedName, usize>,
}

impl Unadmitted {
    pub(in crate::queueing) fn of(workload: &WorkloadState) -> Option<Self> {
        if workload.is(condition::ADMITTED) || workload.is(condition::FINISHED) || workload.spec.deleting {
            return None;
        }
        Some(match workload.status().conditions.of_type(condition::QUOTA_RESERVED) {
            None => Self::NoReservation(Name::new_static(reason::PENDING_EVALUATION)),
            Some(reserved) if reserved.status != "True" => Self::NoReservation(Name::new(&reserved.reason)),
            Some(_) if admission_checks::unready(workload).is_empty() => Self::AwaitingTopology,
            Some(_) => Self::AwaitingChecks,
        })
    }

    /// The reason and the underlying cause.
    pub fn labels(&self) -> (&'static str, &str) {
        match self {
            Self::NoReservation(cause) => (reason::NO_RESERVATION, cause),
            Self::AwaitingChecks => (reason::UNSATISFIED_ADMISSION_CHECKS, ""),
            Self::AwaitingTopology => (reason::PENDING_DELAYED_TOPOLOGY_REQUESTS, ""),
        }
    }
}

impl QueueingCore {
    /// There are some while a preemptor waits for its victims, and while admission is blocked.
    pub fn untried_workloads(&self) -> UntriedWorkloads {
        let mut untried = UntriedWorkloads::default();
        for queue in self.cache.hierarchy.trees().flat_map(CohortTree::queues).filter(|queue| !queue.spec.strict) {
            let ids = self.queues.tree(queue.tree).untried(queue.index);
            for workload in ids.iter().filter_map(|id| self.workloads.get(*id)) {
                *untried.locals.entry(workload.spec.local.clone()).or_default() += 1;
            }
            untried.queues.insert(queue.name.clone(), ids.len());
        }
        untried
    }

    /// What all that count as pending in the ClusterQueue request, by covered resource.
    pub fn pending_resources(&self, queue: &ClusterQueueReport) -> Resources {
        let (mut sums, in_line) = queue.requests_in_line();
        if in_line == queue.stats.pending() {
            return sums;
        }
        // The others are kept out of the line, as all are while the queue is inactive.
        let covered: Vec<_> = queue.quotas().map(|(_, resource, _)| resource).collect();
        for workload in queue.stats.workloads().filter_map(|id| self.workloads.get(id)) {
            if workload.stage() == Some(WorkloadStage::Inadmissible)
                && workload.queue_entry().is_none()
                && let Some(requests) = workload.total_requests(&self.cache.objects)
            {
                for (_, total) in requests.by_pod_set() {
                    for (resource, amount) in total.iter().filter(|(resource, _)| covered.contains(resource)) {
                        *sums.entry(resource) += amount;
                    }
                }
            }
        }
        sums
    }

    /// The ClusterQueue that admitted the Workload, and when.
    pub fn admission_of(&self, workload: &NamespacedName) -> Option<(Name, Timestamp)> {
        let mut slices = self.workloads.named(workload);
        let workload =
            slices.find(|it| it.admission().is_some() && it.has_the_pods()).or(self.workloads.find(workload))?;
        Some((Name::new(&workload.status().admission.as_ref()?.cluster_queue), workload.since(condition::ADMITTED)?))
    }
}
