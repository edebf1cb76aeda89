//! The maintenance windows that keep queued pods off nodes. Queueing accepts them, and evicts what is there already.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::{MonotonicTime, PlacementCore};
use crate::api::reservation::Reservation;
use crate::model::booking::{Booking, ClosedNodes, JobEnds, Maintenance};
use crate::model::{Name, NamespacedName};

#[derive(Clone, Default)]
pub(super) struct MaintenanceWindows {
    windows: BTreeMap<Name, Arc<Maintenance>>,
    /// Any other admitted job counts as endless.
    job_ends: HashMap<NamespacedName, i64>,
}

/// Placement's clock starts from the Unix time.
fn second(now: MonotonicTime) -> i64 {
    now.as_secs().try_into().unwrap_or(i64::MAX)
}

impl MaintenanceWindows {
    /// For a pod of the Workload that `workload` gives. No node is closed to a pod that has none.
    pub fn closed_to(&self, now: MonotonicTime, workload: impl FnOnce() -> Option<NamespacedName>) -> ClosedNodes {
        let workload = if self.windows.is_empty() { None } else { workload() };
        let ends = workload.map(|key| self.job_ends.get(&key).copied().unwrap_or(i64::MAX));
        ends.map(|ends| ClosedNodes::between(self.windows.values(), second(now), ends)).unwrap_or_default()
    }

    /// Returns whether a window has ended.
    pub fn expire(&mut self, now: MonotonicTime) -> bool {
        let before = self.windows.len();
        self.windows.retain(|_, maintenance| maintenance.window.end > second(now));
        self.windows.len() < before
    }
}

impl PlacementCore {
    pub fn set_job_ends(&mut self, JobEnds { changes, is_late }: JobEnds) {
        for (key, ends) in changes {
            match ends {
                Some(ends) => self.cluster.maintenance.job_ends.insert(key, ends),
                None => self.cluster.maintenance.job_ends.remove(&key),
            };
        }
        if is_late {
            self.cluster.nodes.mark_all_changed();
        }
    }

    /// A window counts from the moment that it is seen, unless its status says that it was refused.
    pub fn set_reservation(&mut self, name: &Name, reservation: Option<&Reservation>) {
        let booking = reservation.filter(|it| it.is_accepted() != Some(false)).and_then(|it| Booking::of(it).ok());
        let (new, windows) = (booking.as_ref().and_then(Booking::maintenance), &mut self.cluster.maintenance.windows);
        if windows.get(name) != new {
            match new {
                Some(new) => windows.insert(name.clone(), new.clone()),
                None => windows.remove(name),
            };
            self.cluster.nodes.mark_all_changed();
        }
    }
}
