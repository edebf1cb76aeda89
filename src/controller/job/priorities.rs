//! Which Workloads are to take the value of their WorkloadPriorityClass. Not all, because users may set a priority by hand.

use std::time::Duration;

use foldhash::HashSet;
use tokio::time::Instant;

use crate::jobs::workload::JobWorkload;
use crate::model::{Name, NamespacedName};

/// Longer than a request and a broken watch take to show a Workload that was written with a former value.
const FORMER_VALUE_KEPT: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(super) struct StalePriorities {
    pub workloads: HashSet<NamespacedName>,
    /// With the class's name, and when it changed.
    former_values: Vec<(Name, i32, Instant)>,
}

impl StalePriorities {
    pub fn add_former_value(&mut self, class: Name, value: i32) {
        self.former_values.retain(|(.., since)| since.elapsed() < FORMER_VALUE_KEPT);
        self.former_values.push((class, value, Instant::now()));
    }

    /// A class can change while the write that names it is under way, so that the change finds no such Workload.
    pub fn observe(&mut self, workload: &JobWorkload, cached: Option<&JobWorkload>) {
        let Some((class, priority)) = workload.priority_class.as_deref().zip(workload.priority) else { return };
        let had_class = cached.is_some_and(|it| it.id == workload.id && it.priority_class == workload.priority_class);
        let is_former = |(name, value, since): &(Name, i32, Instant)| {
            name == class && *value == priority && since.elapsed() < FORMER_VALUE_KEPT
        };
        // One that was made by hand has no finalizer.
        if workload.has_finalizer && !had_class && self.former_values.iter().any(is_former) {
            self.workloads.insert((&workload.id).into());
        }
    }
}
