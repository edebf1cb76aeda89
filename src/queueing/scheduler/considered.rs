//! What a cycle found for each head, for the log at debug level.

use super::{AssignmentMode, CycleEntry};
use crate::model::Name;
use crate::queueing::WorkloadId;
use crate::queueing::workload::{WorkloadState, WorkloadStore};

/// `J` is a [`WorkloadId`] within the cycle, and then a job as `namespace/Kind/name`.
#[derive(Debug)]
pub struct Considered<J = String> {
    pub job: J,
    pub queue: Name,
    /// What it could get if it were alone.
    pub verdict: &'static str,
    pub borrows: bool,
    pub victims: Vec<J>,
    /// Whether that still held beside the heads that came before it.
    pub is_chosen: bool,
}

impl Considered<WorkloadId> {
    pub(super) fn of(entry: &CycleEntry, is_chosen: bool) -> Self {
        let verdict = match entry.assignment.mode {
            AssignmentMode::NoFit if entry.is_gated => "PreemptionGated",
            AssignmentMode::NoFit => "NoFit",
            AssignmentMode::NoVictims => "NoVictims",
            AssignmentMode::Preempt => "Preempt",
            AssignmentMode::Reclaim => "Reclaim",
            AssignmentMode::Fit => "Fit",
        };
        let victims = entry.assignment.victim_workloads().map(|victim| victim.id).collect();
        let (job, queue, borrows) = (entry.head.order.id, entry.queue.name.clone(), entry.assignment.height > 0);
        Self { job, queue, verdict, borrows, victims, is_chosen }
    }

    pub fn named(&self, workloads: &WorkloadStore) -> Considered {
        let of_workload = |it: &WorkloadState| format!("{}/{}", it.spec.object.namespace, it.spec.job());
        let name = |id: &WorkloadId| workloads.get(*id).map_or_else(|| "pods without a Workload".into(), of_workload);
        let (job, victims) = (name(&self.job), self.victims.iter().map(name).collect());
        let Self { verdict, borrows, is_chosen, .. } = *self;
        Considered { job, queue: self.queue.clone(), verdict, borrows, victims, is_chosen }
    }
}
