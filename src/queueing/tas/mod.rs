//! Topology-aware scheduling (TAS): keeps the TAS cache in step with the Workloads that have a topology assignment,
//! and repairs an assignment whose capacity is gone, or evicts its Workload.

mod requests;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;

pub use self::requests::*;
use super::cache::{ClusterQueueState, QueueObjects};
use super::queue::EquivalenceClass;
use super::scheduler::FlavorIndexes;
use super::workload::{
    WorkloadEventKind, WorkloadId, WorkloadState, WorkloadStore, admission_checks, after, lifecycle,
};
use crate::api::kueue::{
    Admission, Conditions, DelayedTopologyRequest, HOSTNAME_LABEL, Named, PodSetAssignment, condition, reason,
};
use crate::model::reason::{QueueReason, Shortfall};
use crate::model::{Name, NamespacedName};
use crate::topology::{DomainPath, NodeDelta, TasAssignment, TasCache, TasUpdate};

/// Changes on the nodes requeue pending gangs no more often than this.
const REQUEUE_SPACING: Duration = Duration::from_millis(500);
/// How long capacity may be missing before a gang is repaired. One that has started rides out a kubelet's restart.
const GRACE_BEFORE_START: Duration = Duration::from_secs(2);
const GRACE_AFTER_START: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct TasState {
    cache: TasCache,
    /// Changes that `cache` does not have yet.
    update: TasUpdate,
    has_nodes: bool,
    /// The gangs that have a pod without a node.
    awaited: BTreeSet<NamespacedName>,
    /// The Workloads whose topology assignment has to be checked at once.
    to_check: BTreeSet<WorkloadId>,
    /// The Workloads that lack capacity, with when to act on that.
    lost_capacity: BTreeMap<WorkloadId, Timestamp>,
    capacity_changed: bool,
    next_requeue: Timestamp,
    /// Valid until the capacity in `cache` changes.
    shortfalls: RefCell<HashMap<ShortfallKey, Option<Shortfall>>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct ShortfallKey {
    queue: Name,
    class: Arc<EquivalenceClass>,
    flavors: FlavorIndexes,
}

/// What [`TasState::reconcile_assignment`] has changed in a Workload's status.
pub enum GangUpdate {
    None,
    Message,
    UnhealthyNodes,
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

fn set_unhealthy_nodes(workload: &mut WorkloadState, nodes: Vec<Named>) -> GangUpdate {
    if workload.status().unhealthy_nodes == nodes {
        return GangUpdate::None;
    }
    workload.edit().unhealthy_nodes = nodes;
    GangUpdate::UnhealthyNodes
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

    pub fn apply_node_delta(&mut self, NodeDelta { nodes, awaited }: NodeDelta) {
        self.has_nodes = true;
        self.capacity_changed |= !nodes.is_empty();
        for (name, snapshot) in nodes {
            self.update.set_node(name, snapshot);
        }
        if let Some(awaited) = awaited {
            self.awaited = awaited;
        }
    }

    /// Makes the Workload's reservation what its admission says. The nodes of `assignment` are tried first.
    pub fn reserve(&mut self, workload: &WorkloadState, objects: &QueueObjects, assignment: Option<&TasAssignment>) {
        if workload.admission().is_some_and(|admission| admission.pod_set_assignments.iter().any(is_delayed)) {
            self.to_check.insert(workload.id);
        }
        let key = NamespacedName::from(&workload.spec.object);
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
        self.to_check.extend(changes.gangs.iter().filter_map(|key| Some(workloads.find(key)?.id)));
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
        let due = self.lost_capacity.remove(&id);
        let Some(workload) = workloads.get_mut(id) else { return GangUpdate::None };
        if workload.is(condition::EVICTED) || workload.admission().is_none() {
            return GangUpdate::None;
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
        let key = NamespacedName::from(&workload.spec.object);
        if self.cache.domain_statuses(&key).all(|domain| domain.unreserved == 0) {
            return set_unhealthy_nodes(workload, Vec::new());
        }
        let has_bound_pods = self.cache.domain_statuses(&key).any(|domain| domain.bound > 0);
        let has_started = has_bound_pods || !workload.status().reclaimable_pods.is_empty();
        match due {
            Some(due) if due <= now => self.repair(workload, objects, has_started, now),
            Some(due) => self.check_again(id, Some(due)),
            None if has_started => self.check_again(id, Some(after(now, GRACE_AFTER_START))),
            None => self.check_again(id, Some(after(now, GRACE_BEFORE_START))),
        }
    }

    pub fn check_soon(&mut self, id: WorkloadId) {
        self.to_check.insert(id);
    }

    fn check_again(&mut self, id: WorkloadId, due: Option<Timestamp>) -> GangUpdate {
        self.lost_capacity.extend(due.map(|due| (id, due)));
        GangUpdate::None
    }

    fn repair(
        &mut self,
        workload: &mut WorkloadState,
        objects: &QueueObjects,
        has_started: bool,
        now: Timestamp,
    ) -> GangUpdate {
        let key = NamespacedName::from(&workload.spec.object);
        let requests = admitted_requests(workload, objects, |set| set.topology_assignment.is_some());
        let lost: Vec<_> = self.cache.domain_statuses(&key).filter(|domain| domain.unreserved > 0).collect();
        let Some(first) = lost.first() else { return GangUpdate::None };
        let pods: u64 = lost.iter().map(|domain| u64::from(domain.unreserved)).sum();
        let what = format!("The room for {pods} of its pods is gone, first in {}", first.path);
        let is_whole = |found: &TasAssignment| lost.iter().all(|domain| !found.domains(domain.set).is_empty());
        let found = self.cache.repair(&key, &requests).filter(is_whole);
        if let Some(found) = &found {
            let Some(admission) = &mut workload.edit().admission else { return GangUpdate::None };
            assign(admission, found);
            let message = format!("{what}; they have a new place");
            workload.record_event(WorkloadEventKind::Warning { reason: "Replanned", message });
        } else if has_started && !self.awaited.contains(&key) {
            // No pod waits for that capacity, which may be that of one that is done.
            let hosts = lost.iter().filter_map(|domain| domain.path.0.last()).filter(|(key, _)| key == HOSTNAME_LABEL);
            let hosts: BTreeSet<_> = hosts.map(|(_, host)| host.to_string()).collect();
            self.lost_capacity.insert(workload.id, after(now, GRACE_AFTER_START));
            return set_unhealthy_nodes(workload, hosts.into_iter().take(8).map(|name| Named { name }).collect());
        } else {
            let message = format!("{what}, and no other place meets its topology request, so it is queued again");
            lifecycle::evict(workload, reason::NODE_FAILURES, "", &message, now);
        }
        workload.edit().unhealthy_nodes.clear();
        GangUpdate::Assignment(found)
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
        if known.message.starts_with(&format!("{why:#}")) {
            return GangUpdate::None;
        }
        let message = why.to_string();
        workload.set_condition(condition::QUOTA_RESERVED, true, reason::QUOTA_RESERVED, &message, now);
        workload.record_event(WorkloadEventKind::Warning { reason: "SecondPassFailed", message });
        GangUpdate::Message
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
        self.shortfalls.borrow_mut().entry(key).or_insert_with_key(find).clone()
    }
}
