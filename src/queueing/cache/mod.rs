//! Cohorts, ClusterQueues, their quota and the Workloads that hold it. Follows Kueue's `pkg/cache/scheduler`.

mod cohort_tree;
mod hierarchy;
mod objects;
mod quota;
mod quota_view;
mod snapshot;
mod spec;
mod usage;

use std::collections::BTreeMap;

pub use self::cohort_tree::*;
pub use self::hierarchy::*;
pub use self::objects::*;
pub use self::quota::*;
pub use self::quota_view::*;
pub use self::snapshot::*;
pub use self::spec::*;
pub use self::usage::*;
use crate::model::charge::{AccountKey, FlavorAmounts};
use crate::queueing::booking::Bookings;
use crate::queueing::policy::PolicyState;
use crate::queueing::timeline::RunTimes;

#[derive(Clone, Default)]
pub struct Cache {
    pub objects: QueueObjects,
    /// Built from `objects`.
    pub hierarchy: CohortHierarchy,
    pub usage: QueueUsage,
    pub bookings: Bookings,
    pub policies: PolicyState,
    pub run_times: RunTimes,
    /// What the pods of a Workload that holds quota take beyond it.
    pub excesses: BTreeMap<AccountKey, FlavorAmounts>,
}

impl Cache {
    /// Whether `waitForPodsReady.blockAdmission` stops all admissions now.
    pub fn is_admission_blocked(&self) -> bool {
        self.objects.config().wait_for_pods_ready.block_admission && self.usage.has_starting_workloads()
    }
}
