//! Writes to Workloads and events about them, as values.

use std::sync::Arc;

use super::WorkloadId;
use crate::api::kueue::WorkloadStatus;
use crate::model::{Name, NamespacedName, ObjectId};
use crate::queueing::scheduler::PreemptionReason;

/// A change to one Workload. The core acts as if it had been made, and makes no other to that Workload, until it
/// sees the next version of the object or is told that the write was refused.
#[derive(Clone, Debug)]
pub struct WorkloadWrite {
    pub id: WorkloadId,
    pub object: ObjectId,
    /// The write must fail unless the object still has this resourceVersion.
    pub version: Name,
    pub change: WorkloadChange,
    /// What has happened if the write succeeds.
    pub events: Vec<WorkloadEvent>,
}

#[derive(Clone, Debug)]
pub enum WorkloadChange {
    Status {
        stored: Arc<WorkloadStatus>,
        wanted: Arc<WorkloadStatus>,
    },
    /// Sets `spec.active` to false.
    Deactivate,
    Delete,
}

/// Becomes a Kubernetes Event, a metric, or both.
#[derive(Clone, Debug)]
pub struct WorkloadEvent {
    pub object: ObjectId,
    /// As `Job/train`.
    pub job: Name,
    /// Empty if it is not known.
    pub user: Name,
    pub local: NamespacedName,
    /// Empty if its LocalQueue does not exist.
    pub queue: Name,
    pub priority_class: Name,
    pub kind: WorkloadEventKind,
}

/// Times are in seconds. `waited` runs from when the Workload was created or last requeued.
#[derive(Clone, Debug)]
pub enum WorkloadEventKind {
    Reserved {
        waited: f64,
        awaits_checks: bool,
    },
    Admitted {
        waited: f64,
        for_checks: Option<f64>,
    },
    Ready {
        waited: f64,
        since_admission: f64,
    },
    Evicted {
        reason: &'static str,
        cause: String,
        message: String,
        first_time: bool,
        since_ready: Option<f64>,
    },
    Preempted {
        cause: PreemptionReason,
        by_queue: Name,
        message: String,
    },
    /// On the preemptor, once for each victim. One of those that were chosen together has the message for all.
    Preempting {
        summary: Option<String>,
    },
    /// The quota of an evicted Workload came back.
    Released {
        reason: String,
        took: f64,
    },
    Warning {
        reason: &'static str,
        message: String,
    },
    /// A larger slice has taken over.
    Replaced {
        message: String,
    },
    Finished,
    Expired,
}
