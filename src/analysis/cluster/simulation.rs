//! Runs the queueing core, with stand-ins for the API server and for the jobs' controllers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::scheduling::PodBatch;
use super::{ClusterModel, waiting_message};
use crate::analysis::summary::admission_state;
use crate::analysis::{ManifestKey, RawManifest, ResourceKind, WorkloadPhase};
use crate::api::kueue::{self, Conditions, Workload, condition, new_condition, reason};
use crate::model::NamespacedName;
use crate::model::charge::AccountKey;
use crate::queueing::{WorkloadChange, WorkloadEventKind, WorkloadWrite};

/// The core pauses for moments after a fruitless search. Timeouts and back-offs, which are longer, do not run out.
const HORIZON: Duration = Duration::from_secs(2);
/// Queues that still decide after this many rounds preempt each other for ever.
const MAX_ROUNDS: usize = 10_000;

#[derive(Clone)]
pub struct Simulation {
    pub cluster: ClusterModel,
    pub log: SimulationLog,
    written: BTreeSet<NamespacedName>,
    /// Evicted Workloads whose jobs stop in the next round.
    stopping: Vec<NamespacedName>,
    /// Admitted Workloads whose pods have yet to be made.
    pub(super) unstarted: Vec<NamespacedName>,
    /// Pods that were made up, and have found no node.
    pub(super) unplaced: Vec<PodBatch>,
    /// How often a pod has been tried on a node.
    pub fit_checks: usize,
    /// The core's time, which runs ahead of the cluster's by the core's pauses.
    clock: Timestamp,
}

#[derive(Clone, Default)]
pub struct SimulationLog {
    /// Each Workload that was written to, with its phase before; in the order of the first write.
    pub written: Vec<(NamespacedName, WorkloadPhase)>,
    pub evictions: BTreeMap<NamespacedName, Eviction>,
    pub did_not_converge: bool,
}

#[derive(Clone)]
pub struct Eviction {
    pub message: String,
    pub preemptor: Option<NamespacedName>,
}

impl Simulation {
    pub fn new(mut cluster: ClusterModel) -> Self {
        cluster.assume_agents_alive();
        cluster.placement.assume_in_flight_pods_admitted();
        let stopping = cluster.store.workloads().iter().filter(|(_, it)| it.phase == WorkloadPhase::Stopping);
        let stopping = stopping.map(|(key, _)| key.clone()).collect();
        let (log, written, unstarted, unplaced, fit_checks) = Default::default();
        Self { clock: cluster.now, cluster, log, written, stopping, unstarted, unplaced, fit_checks }
    }

    /// Creates a Workload now.
    pub fn submit(&mut self, mut workload: Workload) {
        workload.metadata.creation_timestamp = Some(kueue::whole_seconds(self.cluster.now));
        self.save(&workload);
        self.run_until_stable();
    }

    pub fn delete_job(&mut self, job: &ManifestKey) {
        let workloads = self.cluster.store.workloads_in(&job.namespace);
        let own = workloads.filter(|(_, workload)| workload.owners.iter().any(|owner| owner.key == *job));
        for key in own.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.delete(&key);
        }
    }

    /// Decides and writes until nothing more follows.
    pub fn run_until_stable(&mut self) {
        self.clock = self.clock.max(self.cluster.now);
        let end = self.clock.checked_add(HORIZON).unwrap_or(self.clock);
        for _ in 0..MAX_ROUNDS {
            self.cluster.sync_topology_nodes();
            self.cluster.sync_charges();
            let writes = self.cluster.queueing.decide(self.clock).writes;
            let leftovers = self.cluster.queueing.quota_reply(Vec::new()).preempted;
            self.cluster.placement.set_job_ends(self.cluster.queueing.take_job_ends());
            self.cluster.is_stale = false;
            let stopping = std::mem::take(&mut self.stopping);
            if writes.is_empty() && stopping.is_empty() && leftovers.is_empty() {
                match self.cluster.queueing.next_deadline().filter(|due| *due <= end) {
                    Some(due) => self.clock = self.clock.max(due),
                    None => return self.cluster.placement.discard_actions(),
                }
            }
            for write in writes {
                self.apply_write(write);
            }
            for key in &stopping {
                self.stop_job(key);
            }
            for account in &leftovers {
                self.delete_leftovers(account);
            }
        }
        self.log.did_not_converge = true;
    }

    fn apply_write(&mut self, write: WorkloadWrite) {
        let key = NamespacedName::from(&write.object);
        if !self.cluster.queueing.is_current(&write) {
            return;
        }
        let Some(mut workload) = self.cluster.store.workload(&key) else { return };
        if self.written.insert(key.clone()) {
            self.log.written.push((key.clone(), WorkloadPhase::of(&workload)));
        }
        let preempting = write.events.iter().find(|event| matches!(event.kind, WorkloadEventKind::Preempting { .. }));
        for event in &write.events {
            if let WorkloadEventKind::Evicted { message, .. } = &event.kind {
                let preemptor = preempting.map(|event| NamespacedName::from(&event.object));
                self.log.evictions.insert(key.clone(), Eviction { message: message.clone(), preemptor });
            }
        }
        let was_admitted = WorkloadPhase::of(&workload) == WorkloadPhase::Admitted;
        let had_quota = admission_state(&workload).has_quota_reservation();
        match write.change {
            WorkloadChange::Status { wanted, .. } => waiting_message::write_status(&mut workload, &wanted),
            WorkloadChange::Deactivate => workload.spec.active = false,
            WorkloadChange::Delete => return self.delete(&key),
        }
        if had_quota && !admission_state(&workload).has_quota_reservation() {
            self.delete_pods(&key);
        }
        if !was_admitted && WorkloadPhase::of(&workload) == WorkloadPhase::Admitted {
            self.unstarted.push(key);
        }
        self.save(&workload);
    }

    pub(super) fn save(&mut self, workload: &Workload) {
        let object = RawManifest::of_workload(workload);
        if WorkloadPhase::of(workload) == WorkloadPhase::Stopping {
            self.stopping.push(object.key.namespaced_name());
        }
        self.cluster.put(object);
    }

    pub fn delete(&mut self, key: &NamespacedName) {
        self.delete_pods(key);
        self.cluster.remove(&ResourceKind::Workload.key(&key.namespace, &key.name));
    }

    /// The second step of an eviction: the job's pods end at once.
    fn stop_job(&mut self, key: &NamespacedName) {
        let workload = self.cluster.store.workload(key).filter(|it| WorkloadPhase::of(it) == WorkloadPhase::Stopping);
        let Some(mut workload) = workload else { return };
        let Some(evicted) = workload.status.conditions.find_true(condition::EVICTED).cloned() else { return };
        let now = self.cluster.now;
        let is_requeued = matches!(&*evicted.reason, reason::PREEMPTED | reason::NODE_FAILURES);
        let requeued = new_condition(condition::REQUEUED, is_requeued, &evicted.reason, &evicted.message, now);
        self.delete_pods(key);
        workload.status.release_quota(reason::PENDING, &evicted.message, None, now);
        workload.status.conditions.set(requeued);
        self.save(&workload);
    }

    fn delete_leftovers(&mut self, account: &AccountKey) {
        for pod in self.cluster.placement.running_pods_of(account) {
            self.cluster.end_pod(&NamespacedName::from(&pod));
        }
        self.cluster.placement.assume_in_flight_pods_admitted();
    }

    pub fn delete_pod(&mut self, pod: &NamespacedName) {
        self.cluster.end_pod(pod);
        self.cluster.placement.assume_in_flight_pods_admitted();
    }

    pub(super) fn delete_pods(&mut self, workload: &NamespacedName) {
        self.unplaced.retain(|batch| batch.owner != *workload);
        let pods: Vec<_> = self.cluster.store.pods_of(workload).map(|(pod, _)| pod.clone()).collect();
        for pod in &pods {
            self.cluster.end_pod(pod);
        }
        if !pods.is_empty() {
            self.cluster.placement.assume_in_flight_pods_admitted();
        }
    }
}
