//! Topology-aware scheduling (TAS): keeps the TAS cache in step with the Workloads that have a topology assignment,
//! and repairs an assignment in which pods cannot run, or evicts its Workload.

mod observed;
mod replan;
mod replica_sets;
mod requests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;

use self::observed::Expiry;
pub use self::observed::ObservedPods;
use self::replica_sets::RefusedReplicaSets;
pub use self::requests::*;
use super::cache::{ClusterQueueState, QueueObjects};
use super::queue::EquivalenceClass;
use super::scheduler::FlavorIndexes;
use super::workload::{
    WorkloadEvent, WorkloadEventKind, WorkloadId, WorkloadState, WorkloadStore, admission_checks, after,
};
use crate::api::kueue::{Admission, Conditions, DelayedTopologyRequest, Named, PodSetAssignment, condition, reason};
use crate::model::memo::Memo;
use crate::model::reason::{QueueReason, Shortfall};
use crate::model::{Name, NamespacedName};
use crate::topology::{DomainPath, GangReport, NodeDelta, TasAssignment, TasCache, TasUpdate};

/// Changes on the nodes requeue pending gangs no more often than this.
const REQUEUE_SPACING: Duration = Duration::from_millis(500);
/// How long capacity may be missing before a gang is repaired. One that has started rides out a kubelet's restart.
const GRACE_BEFORE_START: Duration = Duration::from_secs(2);
const GRACE_AFTER_START: Duration = Duration::from_secs(10);
/// As in the Workload's schema.
const MAX_UNHEALTHY_NODES: usize = 8;
/// The API server drops an event after an hour.
const MAX_WARNING_SPACING: Duration = Duration::from_mins(30);

#[derive(Clone, Default)]
pub struct TasState {
    cache: TasCache,
    /// Changes that `cache` does not have yet.
    update: TasUpdate,
    has_nodes: bool,
    /// What placement last said about each gang.
    reports: HashMap<NamespacedName, Arc<GangReport>>,
    /// The gangs whose report is new since the last [`Self::update_cache`].
    reported: Vec<NamespacedName>,
    replica_sets: RefusedReplicaSets,
    /// The Workloads whose topology assignment has to be checked at once.
    to_check: BTreeSet<WorkloadId>,
    /// When to act on the Workloads that lack capacity or have misplaced pods, or to forget the pods of an evicted one.
    lost_capacity: BTreeMap<WorkloadId, Timestamp>,
    /// The Workloads whose second pass fails: when to warn of that again, and the pause before it.
    second_pass_warnings: BTreeMap<WorkloadId, (Timestamp, Duration)>,
    capacity_changed: bool,
    next_requeue: Timestamp,
    /// Valid until the capacity in `cache` changes.
    shortfalls: Memo<HashMap<ShortfallKey, Option<Shortfall>>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct ShortfallKey {
    queue: Name,
    class: Arc<EquivalenceClass>,
    flavors: FlavorIndexes,
}

/// What [`TasState::reconcile_assignment`] has changed in a Workload.
pub enum GangUpdate {
    None,
    /// Its second pass has failed. Its message may have changed, and a warning may be due.
    Message(Option<Box<WorkloadEvent>>),
    /// Its unhealthy nodes, its back-off, or what its pods are taken to need.
    State,
    /// It has a new topology assignment, or else has been evicted.
    Assignment(Option<TasAssignment>),
}

pub fn is_delayed(assignment: &PodSetAssignment) -> bool {
    assignment.delayed_topology_request == Some(DelayedTopologyRequest::Pending)
}

pub fn has_topology_assignment(admission: &Admission) -> bool {
    admission.pod_set_assignments.iter().any(|set| set.topology_assignment.is_some())
}

/// Writes the topology assignment of each pod set that has one into the admission.
pub fn assign(admission: &mut Admission, assignment: &TasAssignment) {
    for set in &mut admission.pod_set_assignments {
        if let Some(domains) = DomainPath::assignment(assignment.domains(&set.name)) {
            set.topology_assignment = Some(domains);
        }
    }
}

impl TasState {
    pub fn cache(&self) -> &TasCache {
        &self.cache
    }

    pub fn has_nodes(&self) -> bool {
        self.has_nodes
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let at_once = (!self.to_check.is_empty()).then_some(Timestamp::MIN);
        let requeue = self.capacity_changed.then_some(self.next_requeue);
        self.lost_capacity.values().copied().chain(at_once).chain(requeue).min()
    }

    pub fn apply_node_delta(&mut self, NodeDelta { nodes, claims, gangs }: NodeDelta) {
        self.has_nodes = true;
        self.capacity_changed |= !nodes.is_empty() || !claims.is_empty();
        for (name, snapshot) in nodes {
            self.update.set_node(name, snapshot);
        }
        for (key, affinity) in claims {
            self.update.set_claim(key, affinity);
        }
        for (key, report) in gangs {
            match report {
                Some(report) => self.reports.insert(key.clone(), report),
                None => self.reports.remove(&key),
            };
            self.reported.push(key);
        }
    }

    /// Makes the Workload's reservation what its admission says. The nodes of `assignment` are tried first.
    pub fn reserve(&mut self, workload: &WorkloadState, objects: &QueueObjects, assignment: Option<&TasAssignment>) {
        if workload.admission().is_some_and(|admission| admission.pod_set_assignments.iter().any(is_delayed)) {
            self.to_check.insert(workload.id);
        }
        if workload.observed.as_ref().is_some_and(|observed| observed.needs_timer(workload.admission().is_some()))
            || self.replica_sets.concern(workload)
        {
            self.to_check.insert(workload.id);
        }
        let key = workload.pods_key();
        match gang_of(workload, objects) {
            Some(gang) => self.update.set_gang(key, Some(gang), assignment),
            None => self.release(key),
        }
    }

    pub fn release(&mut self, key: NamespacedName) {
        self.capacity_changed |= self.update.release_gang(&self.cache, key);
    }

    /// Applies the changes to nodes and reservations so far, and notes the gangs that they affect.
    pub fn update_cache(&mut self, workloads: &WorkloadStore) {
        let changes = self.cache.apply(std::mem::take(&mut self.update));
        if !changes.nodes.is_empty() || self.capacity_changed {
            self.shortfalls.get_mut().clear();
        }
        let gangs = changes.gangs.into_iter().chain(self.reported.drain(..));
        self.to_check
            .extend(gangs.filter_map(|key| Some(workloads.gang_holder(&key).or_else(|| workloads.find(&key))?.id)));
    }

    /// Whether it is time to give pending gangs another try. True once for each such time.
    pub fn take_requeue(&mut self, now: Timestamp) -> bool {
        let is_due = self.capacity_changed && self.next_requeue <= now;
        if is_due {
            self.capacity_changed = false;
            self.next_requeue = after(now, REQUEUE_SPACING);
        }
        is_due
    }

    /// The Workloads to [check](Self::check) now.
    pub fn take_due(&mut self, now: Timestamp) -> BTreeSet<WorkloadId> {
        let mut ids = std::mem::take(&mut self.to_check);
        ids.extend(self.lost_capacity.iter().filter(|(_, due)| **due <= now).map(|(id, _)| *id));
        ids
    }

    /// Looks after one Workload's topology assignment, and plans the next check while something is wrong.
    pub fn reconcile_assignment(
        &mut self,
        id: WorkloadId,
        workloads: &mut WorkloadStore,
        objects: &QueueObjects,
        now: Timestamp,
    ) -> GangUpdate {
        let mut due = self.lost_capacity.remove(&id);
        let mut sets =
            workloads.get(id).and_then(WorkloadState::admission).into_iter().flat_map(|it| &it.pod_set_assignments);
        if !sets.any(is_delayed) {
            self.second_pass_warnings.remove(&id);
        }
        let yields_gang = workloads.yields_gang(id);
        let Some(workload) = workloads.get_mut(id) else { return GangUpdate::None };
        if yields_gang && workload.admission().is_none_or(|it| !it.pod_set_assignments.iter().any(is_delayed)) {
            return GangUpdate::None;
        }
        if self.replica_sets.pass_on(workload, now) {
            self.check_again(id, due);
            return GangUpdate::State;
        }
        let has_quota = workload.admission().is_some();
        match workload.observed.as_mut().map(|observed| observed.expire(has_quota, now)) {
            Some(Expiry::Forgotten) => return GangUpdate::State,
            Some(Expiry::At(due)) => return self.check_again(id, Some(due)),
            _ if !has_quota => return GangUpdate::None,
            _ if workload.is(condition::EVICTED) => return self.check_until_saved(workload, now),
            Some(Expiry::Kept) => due = None,
            Some(Expiry::None) | None => {}
        }
        if self.learn_from_report(workload) {
            // It is checked again once the cache has its new requirements.
            self.check_soon(id);
            self.check_again(id, due);
            return GangUpdate::State;
        }
        if !workload.is_writable(now) {
            let until = workload.write_backoff.as_ref().map(|backoff| backoff.until);
            return self.check_again(id, until.filter(|until| *until > now));
        }
        let Some(admission) = &workload.status().admission else { return GangUpdate::None };
        if admission.pod_set_assignments.iter().any(is_delayed) {
            return match due.filter(|due| *due > now) {
                None if admission_checks::unready(workload).is_empty() => self.second_pass(workload, objects, now),
                due => self.check_again(id, due),
            };
        }
        let key = workload.pods_key();
        let misplaced = self.misplaced(workload);
        // Placement has given the scheduler its time already.
        let due = if misplaced.iter().any(replan::is_refusal) { Some(now) } else { due };
        if misplaced.is_empty() && self.cache.domain_statuses(&key).all(|domain| domain.unreserved == 0) {
            return self.list_unhealthy_nodes(workload);
        }
        let has_bound_pods = self.cache.domain_statuses(&key).any(|domain| domain.bound > 0);
        let has_started = has_bound_pods || !workload.status().reclaimable_pods.is_empty();
        let due = due.unwrap_or(after(now, if has_started { GRACE_AFTER_START } else { GRACE_BEFORE_START }));
        if due <= now {
            return self.replan(workload, objects, has_started, now);
        }
        self.check_again(id, Some(due));
        self.list_unhealthy_nodes(workload)
    }

    fn list_unhealthy_nodes(&self, workload: &mut WorkloadState) -> GangUpdate {
        let hosts = self.cache.failed_hosts(&workload.pods_key());
        let nodes: Vec<_> =
            hosts.iter().take(MAX_UNHEALTHY_NODES).map(|host| Named { name: host.to_string() }).collect();
        if workload.status().unhealthy_nodes == nodes {
            return GangUpdate::None;
        }
        workload.edit().unhealthy_nodes = nodes;
        GangUpdate::State
    }

    fn learn_from_report(&self, workload: &mut WorkloadState) -> bool {
        let Some(report) = self.reports.get(&workload.pods_key()) else { return false };
        let pods = workload.spec.sets.iter().flat_map(|sets| sets.iter()).map(|set| set.count as usize).sum();
        !report.requirements.is_empty() && workload.observed.get_or_insert_default().learn(report, pods)
    }

    pub fn forget(&mut self, id: WorkloadId) {
        self.second_pass_warnings.remove(&id);
    }

    pub fn check_soon(&mut self, id: WorkloadId) {
        self.to_check.insert(id);
    }

    fn check_again(&mut self, id: WorkloadId, due: Option<Timestamp>) -> GangUpdate {
        self.lost_capacity.extend(due.map(|due| (id, due)));
        GangUpdate::None
    }

    /// An eviction whose write fails is undone. That leaves the gang as it was, so nothing else would call for a check.
    fn check_until_saved(&mut self, workload: &WorkloadState, now: Timestamp) -> GangUpdate {
        self.check_again(workload.id, (!workload.is_saved()).then(|| after(now, GRACE_BEFORE_START)))
    }

    /// Assigns the delayed pod sets, once the admission checks have provided nodes.
    fn second_pass(&mut self, workload: &mut WorkloadState, objects: &QueueObjects, now: Timestamp) -> GangUpdate {
        if let Some(found) = self.cache.snapshot().find_assignment(&admitted_requests(workload, objects, is_delayed)) {
            let Some(admission) = &mut workload.edit().admission else { return GangUpdate::None };
            assign(admission, &found);
            for set in admission.pod_set_assignments.iter_mut().filter(|set| is_delayed(set)) {
                set.delayed_topology_request = Some(DelayedTopologyRequest::Ready);
            }
            return GangUpdate::Assignment(Some(found));
        }
        let why = self.delayed_shortfall(workload, objects, now);
        let known = workload.status().conditions.of_type(condition::QUOTA_RESERVED);
        let Some((why, known)) = why.zip(known) else { return GangUpdate::None };
        self.lost_capacity.insert(workload.id, after(now, GRACE_BEFORE_START));
        let message = why.to_string();
        if !known.message.starts_with(&format!("{why:#}")) {
            workload.set_condition(condition::QUOTA_RESERVED, true, reason::QUOTA_RESERVED, &message, now);
        }
        let (due, pause) = self.second_pass_warnings.entry(workload.id).or_insert((now, GRACE_BEFORE_START / 2));
        if *due > now {
            return GangUpdate::Message(None);
        }
        *pause = MAX_WARNING_SPACING.min(*pause * 2);
        *due = after(now, *pause);
        GangUpdate::Message(Some(
            workload.event(WorkloadEventKind::Warning { reason: "SecondPassFailed", message }).into(),
        ))
    }

    /// What the nodes lack for the delayed pod sets of a Workload that holds quota.
    pub fn delayed_shortfall(
        &self,
        workload: &WorkloadState,
        objects: &QueueObjects,
        now: Timestamp,
    ) -> Option<QueueReason> {
        let shortfall = Box::new(self.cache.shortfall(&admitted_requests(workload, objects, is_delayed))?);
        Some(QueueReason::NoRoom { shortfall, quota_is_lent: false, at: now })
    }

    /// What the nodes lack for the pending Workloads of a class, with these flavors.
    pub fn shortfall(
        &self,
        queue: &ClusterQueueState,
        class: &Arc<EquivalenceClass>,
        flavors: FlavorIndexes,
    ) -> Option<Shortfall> {
        let find = |key: &ShortfallKey| {
            self.cache.shortfall(&class.requests.tas_requests(queue, class.requests.min_counts(), &key.flavors))
        };
        let key = ShortfallKey { queue: queue.name.clone(), class: class.clone(), flavors };
        self.shortfalls.lock().entry(key).or_insert_with_key(find).clone()
    }
}
