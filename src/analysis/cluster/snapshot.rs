//! Read access to the cores.

use std::ops::Deref;

use super::ClusterModel;
use crate::api::kueue::{Conditions, condition};
use crate::model::pod_info::PodInfo;
use crate::model::start::StartTimes;
use crate::model::{Name, NamespacedName};
use crate::placement::{PlacementCore, StrandedNodes};
use crate::queueing::{QueueRef, QueueingCore, StartForecast};

/// A [`ClusterModel`] whose cores are up to date. No object can change while the snapshot borrows it.
pub struct ClusterSnapshot<'a>(pub(super) &'a mut ClusterModel);

impl Deref for ClusterSnapshot<'_> {
    type Target = ClusterModel;

    fn deref(&self) -> &ClusterModel {
        self.0
    }
}

impl ClusterSnapshot<'_> {
    pub fn queueing(&self) -> &QueueingCore {
        &self.queueing
    }

    pub fn placement(&self) -> &PlacementCore {
        &self.placement
    }

    /// Filters the pod as the extender would, so that placement's gauges show the capacity that it cannot use.
    pub fn note_refusals(&mut self, pod: PodInfo) {
        let now = self.monotonic_now();
        self.0.placement.note_refusals(pod, now);
    }

    /// Does the same for the gangs that wait for room, and returns what they cannot use.
    pub fn note_waiting_gangs(&mut self) -> StrandedNodes {
        let stranded = self.queueing.stranded_nodes(self.now);
        self.0.placement.set_stranded_by_gangs(stranded.clone());
        stranded
    }

    /// The ClusterQueue in which a Workload has quota, or waits for it.
    pub fn queue_of(&self, key: &NamespacedName) -> Option<Name> {
        let summary = self.store.workloads().get(key)?;
        let local = summary.local_queue_key(key);
        summary.reserved_in.clone().or_else(|| Some(self.queueing.local_report(&local)?.queue.clone()))
    }

    /// Each LocalQueue with its ClusterQueue.
    pub fn local_queues(&self) -> impl Iterator<Item = (NamespacedName, &Name)> {
        self.store.all(super::ResourceKind::LocalQueue).filter_map(|object| {
            let key = object.key.namespaced_name();
            self.queueing.local_report(&key).map(|report| report.queue).map(|queue| (key, queue))
        })
    }

    /// Whether start times can be worked out here. Otherwise only the server can give them.
    pub fn knows_starts(&self) -> bool {
        use super::ResourceKind::{QueuePolicy, Reservation};
        self.is_complete() && self.permissions.has_all(&[QueuePolicy, Reservation])
    }

    /// Where they cannot, those that the server has published for a job that is first in line.
    pub fn start_of(&self, key: &NamespacedName, known: &mut StartForecast) -> StartTimes {
        if self.knows_starts() {
            return self.queueing.start_of(key, known, self.now);
        }
        let workload = self.store.workload(key).unwrap_or_default();
        let mark = workload.status.conditions.find_true(condition::START_RESERVED);
        let start = mark.map(|mark| StartTimes::from_message(&mark.message)).unwrap_or_default();
        let [likely, latest] = [start.likely, start.latest].map(|time| time.filter(|time| *time >= self.now));
        StartTimes { likely, latest, ..start }
    }

    /// The pending Workloads of a ClusterQueue, in order; none where that cannot be known.
    pub fn pending_in(&self, queue: &Name) -> Vec<NamespacedName> {
        if !self.permissions.has_quota() {
            return Vec::new();
        }
        let pending = self.queueing.pending(&QueueRef::Cluster(queue.clone()));
        pending.into_iter().flatten().map(|position| position.object.into()).collect()
    }
}
