//! Which job runs next. Pure: no I/O, async or clock.
//!
//! Tell [`QueueingCore`] about objects with its `set_*` methods, then call [`QueueingCore::decide`] and
//! [`QueueingCore::next_explanation`], and carry out the [`WorkloadWrite`]s. Call them again after each change, and at
//! [`QueueingCore::next_deadline`].
//!
//! A waiting Workload goes from `request` (what it counts for) and `ask` (the same in its queue's terms) into a line
//! (`order`). A `cycle` takes the head of each line in a `tree`, picks a `flavor` against `quota`, and looks for
//! victims (`preempt`). `lifecycle` changes a Workload's status, and `filing` derives everything else from that.

pub mod cache;
mod decide;
mod event_handlers;
mod feasibility;
mod index;
pub mod queue;
mod scheduler;
pub mod status;
mod tas;
#[cfg(test)]
mod tests;
mod workload;
mod write;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use self::cache::objects::{self, HierarchyKey};
pub use self::cache::usage::{QueueStats, WorkloadStage};
use self::cache::{hierarchy, usage};
pub use self::feasibility::FeasibilityChecker;
use self::queue::admission_fair_sharing;
pub use self::queue::visibility::{PendingPosition, QueueRef};
use self::status::pending_reasons;
pub use self::status::{ChangedStatuses, ClusterQueueReport, CohortReport, LocalQueueReport};
use self::workload::pod_set;
pub use self::write::{WorkloadChange, WorkloadEvent, WorkloadEventKind, WorkloadWrite};
use crate::api::config::Config;
use crate::model::Name;
use crate::model::NamespacedName;

/// Numbers Workloads in the order in which they were first seen, which settles ties in age.
pub type WorkloadId = u64;

/// The queues of one cluster.
#[derive(Clone, Default)]
pub struct QueueingCore {
    config: Arc<Config>,
    objects: objects::QueueObjects,
    hierarchy: hierarchy::CohortHierarchy,
    usage: usage::QueueUsage,
    tas: tas::TasState,
    fair_sharing: admission_fair_sharing::UsageHistory,
    workloads: HashMap<WorkloadId, Box<workload::WorkloadState>>,
    ids: HashMap<NamespacedName, WorkloadId>,
    shapes: HashSet<Arc<[pod_set::PodSetShape]>>,
    /// The last number given to a Workload or a reservation.
    sequence: u64,
    timers: BTreeSet<(Timestamp, WorkloadId)>,

    // What the next `decide` has to look at.
    changed_hierarchy: BTreeSet<HierarchyKey>,
    to_reconcile: BTreeSet<WorkloadId>,
    to_write: Vec<WorkloadId>,

    messages: pending_reasons::MessageBacklog,
    changed: ChangedStatuses,
    events: Vec<WorkloadEvent>,
}

/// What one call of [`QueueingCore::decide`] came to.
#[derive(Debug, Default)]
pub struct Decisions {
    pub writes: Vec<WorkloadWrite>,
    /// What others did, as seen since the last call.
    pub events: Vec<WorkloadEvent>,
    /// Whether any Workload was tried, and whether any got quota.
    pub tried: bool,
    pub admitted: bool,
    /// Queues whose head lost its victims, or their room, to another queue's.
    pub skipped_preemptors: Vec<Name>,
}

impl QueueingCore {
    pub fn new(config: Arc<Config>) -> Self {
        Self { config, ..Self::default() }
    }
}
