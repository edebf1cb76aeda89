//! Lets the queues decide, with stand-ins for the API server and for the jobs' controllers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::{ClusterSnapshot, RawManifest, ResourceKind, WorkloadPhase};
use crate::api::kueue::{self, Conditions, Workload, condition, new_condition, reason};
use crate::model::{NamespacedName, ObjectId};
use crate::queueing::{WorkloadChange, WorkloadEventKind, WorkloadWrite};

/// The queues pause for moments after a fruitless search. Timeouts and back-offs, which are longer, do not run out.
const HORIZON: Duration = Duration::from_secs(2);
/// Queues that still decide after this many rounds preempt each other for ever.
const MAX_ROUNDS: usize = 10_000;

pub struct Simulation {
    pub snapshot: ClusterSnapshot,
    /// Each Workload that was written to, and what it was before; in the order of the first write.
    pub(super) touched: Vec<(NamespacedName, WorkloadPhase)>,
    pub(super) evictions: BTreeMap<NamespacedName, Eviction>,
    pub(super) did_not_converge: bool,
    seen: BTreeSet<NamespacedName>,
    stopping: Vec<NamespacedName>,
    /// The queues' time, which runs ahead of the picture's by their pauses.
    clock: Timestamp,
}

#[derive(Clone, Debug)]
pub(super) struct Eviction {
    pub message: String,
    pub preemptor: Option<NamespacedName>,
}

impl Simulation {
    pub(super) fn of(mut snapshot: ClusterSnapshot, objects: Vec<RawManifest>) -> Self {
        snapshot.put_in_order(objects);
        snapshot.assume_agents_alive();
        snapshot.placement.assume_in_flight_pods_admitted();
        let stopping =
            snapshot.workloads.iter().filter(|(_, it)| it.phase == WorkloadPhase::Stopping).map(|(key, _)| key.clone());
        let (touched, evictions, seen) = Default::default();
        Self {
            stopping: stopping.collect(),
            clock: snapshot.now,
            snapshot,
            touched,
            evictions,
            seen,
            did_not_converge: false,
        }
    }

    pub fn store(&mut self, workload: &Workload) {
        let key = NamespacedName::from(&ObjectId::of(&workload.metadata));
        let json = serde_json::to_string(workload).unwrap_or_default();
        self.snapshot.put(RawManifest::with_json(
            ResourceKind::Workload.key(&key.namespace, &key.name),
            kueue::API_VERSION,
            json,
        ));
        if WorkloadPhase::of(workload) == WorkloadPhase::Stopping {
            self.stopping.push(key);
        }
    }

    /// Decides and writes until nothing more follows.
    pub fn run_until_stable(&mut self) {
        let start = self.snapshot.now.max(self.clock);
        let (mut now, end) = (start, start.checked_add(HORIZON).unwrap_or(start));
        for _ in 0..MAX_ROUNDS {
            self.clock = now;
            self.snapshot.sync_topology_nodes();
            let (writes, stopping) = (self.snapshot.queues.decide(now).writes, std::mem::take(&mut self.stopping));
            if writes.is_empty() && stopping.is_empty() {
                match self.snapshot.queues.next_deadline().filter(|due| *due <= end) {
                    Some(due) => now = due.max(now),
                    None => return self.snapshot.placement.discard_effects(),
                }
            }
            writes.into_iter().for_each(|write| self.perform(write));
            stopping.iter().for_each(|key| self.stop(key));
        }
        self.did_not_converge = true;
    }

    fn perform(&mut self, write: WorkloadWrite) {
        let key = NamespacedName::from(&write.object);
        let Some(mut workload) = self.snapshot.workload(&key).filter(|_| self.snapshot.queues.is_current(&write))
        else {
            return;
        };
        if self.seen.insert(key.clone()) {
            self.touched.push((key.clone(), WorkloadPhase::of(&workload)));
        }
        let winner = write.events.iter().find(|event| matches!(event.kind, WorkloadEventKind::Preempting { .. }));
        for event in &write.events {
            if let WorkloadEventKind::Evicted { message, .. } = &event.kind {
                let preemptor = winner.map(|event| NamespacedName::from(&event.object));
                self.evictions.insert(key.clone(), Eviction { message: message.clone(), preemptor });
            }
        }
        let had_quota = workload.has_reservation();
        match write.change {
            WorkloadChange::Status { wanted, .. } => workload.status.clone_from(&wanted),
            WorkloadChange::Deactivate => workload.spec.active = false,
            WorkloadChange::Delete => return self.delete(&key),
        }
        if had_quota && !workload.has_reservation() {
            self.end_pods(&key);
        }
        self.store(&workload);
    }

    pub(super) fn delete(&mut self, key: &NamespacedName) {
        self.end_pods(key);
        self.snapshot.remove(&ResourceKind::Workload.key(&key.namespace, &key.name));
    }

    /// The second step of an eviction: the job's pods end at once.
    fn stop(&mut self, key: &NamespacedName) {
        let Some(mut workload) =
            self.snapshot.workload(key).filter(|it| WorkloadPhase::of(it) == WorkloadPhase::Stopping)
        else {
            return;
        };
        let Some(evicted) = workload.status.conditions.holding(condition::EVICTED).cloned() else { return };
        let (now, returns) = (self.snapshot.now, matches!(&*evicted.reason, reason::PREEMPTED | reason::NODE_FAILURES));
        self.end_pods(key);
        workload.status.release_quota(reason::PENDING, &evicted.message, None, now);
        workload.status.conditions.set(new_condition(
            condition::REQUEUED,
            returns,
            &evicted.reason,
            &evicted.message,
            now,
        ));
        self.store(&workload);
    }

    fn end_pods(&mut self, workload: &NamespacedName) {
        let pods: Vec<_> =
            self.snapshot.pods_of(workload).map(|(pod, _)| ResourceKind::Pod.key(&pod.namespace, &pod.name)).collect();
        pods.iter().for_each(|pod| self.snapshot.remove(pod));
        if !pods.is_empty() {
            self.snapshot.placement.assume_in_flight_pods_admitted();
        }
    }

    /// Creates a Workload now.
    pub fn submit(&mut self, mut workload: Workload) {
        workload.metadata.creation_timestamp = Some(kueue::whole_seconds(self.snapshot.now));
        self.store(&workload);
        self.run_until_stable();
    }
}
