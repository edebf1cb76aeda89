//! Keeps the fleet in step with the Workloads that have been promised room, and mends or ends a promise that fails.

pub mod requests;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;

use self::requests::TasPodSets;
use super::queue::pending_queue::EquivalenceClass;
use super::scheduler::flavor_assigner::FlavorIndexes;
use super::workload::pod_set::count_of;
use super::workload::{WorkloadState, admission_checks, after, lifecycle};
use super::{QueueingCore, WorkloadEventKind, WorkloadId};
use crate::api::kueue::{
    Admission, Conditions, DelayedTopologyRequest, HOSTNAME_LABEL, Named, PodSetAssignment, condition, reason,
};
use crate::model::reason::{QueueReason, Shortfall};
use crate::model::{Name, NamespacedName, ObjectId};
use crate::placement::NodeDelta;
use crate::topology::{DomainPath, Gang, GangPodSet, PodRequirements, TasAssignment, TasCache, TasRequest};

/// Changes on the nodes give waiting gangs another try no more often than this.
const WAKE_SPACING: Duration = Duration::from_millis(500);
/// How long room may be missing before a gang is replanned. One that has started rides out a kubelet's restart.
const GRACE_BEFORE_START: Duration = Duration::from_secs(2);
const GRACE_AFTER_START: Duration = Duration::from_secs(10);

type Shortfalls = HashMap<(Name, Arc<EquivalenceClass>, FlavorIndexes), Option<Shortfall>>;

#[derive(Clone, Default)]
pub struct TasState {
    pub cache: TasCache,
    has_nodes: bool,
    /// Those that have a pod without a node.
    awaited: BTreeSet<NamespacedName>,
    /// Whose promise has to be looked at.
    to_check: BTreeSet<WorkloadId>,
    /// Whose room is missing, with when to act on that.
    lost_capacity: BTreeMap<WorkloadId, Timestamp>,
    capacity_changed: bool,
    next_requeue: Timestamp,
    /// Until the fleet changes.
    pub shortfalls: RefCell<Shortfalls>,
}

impl TasState {
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let at_once = (!self.to_check.is_empty()).then_some(Timestamp::MIN);
        self.lost_capacity
            .values()
            .copied()
            .chain(at_once)
            .chain(self.capacity_changed.then_some(self.next_requeue))
            .min()
    }
}

pub fn key_of(object: &ObjectId) -> NamespacedName {
    NamespacedName { namespace: object.namespace.clone(), name: object.name.clone() }
}

pub fn is_delayed(assignment: &PodSetAssignment) -> bool {
    assignment.delayed_topology_request == Some(DelayedTopologyRequest::Pending)
}

pub fn has_topology_reservation(admission: &Admission) -> bool {
    admission.pod_set_assignments.iter().any(|set| set.topology_assignment.is_some())
}

/// Writes the plan's pod sets into the admission.
pub fn assign(admission: &mut Admission, plan: &TasAssignment) {
    for set in &mut admission.pod_set_assignments {
        if let Some(assignment) = DomainPath::assignment(plan.domains(&set.name)) {
            set.topology_assignment = Some(assignment);
        }
    }
}

fn flavors_of(assignment: &PodSetAssignment) -> BTreeSet<&str> {
    assignment.flavors.values().map(String::as_str).collect()
}

/// What the admission checks have added to the pod set's template.
fn add_updates(requirements: &mut PodRequirements, workload: &WorkloadState, set: &str) {
    let updates = workload.status().admission_checks.iter().flat_map(|check| &check.pod_set_updates);
    for update in updates.filter(|update| update.name == set) {
        requirements.facts.node_requirement.also_select(&update.node_selector.iter().collect());
        requirements.facts.tolerations.extend(update.tolerations.iter().map(Into::into));
    }
}

impl QueueingCore {
    /// Whether decisions depend on the nodes. If so, pass on a survey before each `decide`.
    pub fn needs_nodes(&self) -> bool {
        self.tas.has_nodes || !self.objects.topologies.is_empty()
    }

    pub fn apply_node_delta(&mut self, NodeDelta { nodes, awaited }: NodeDelta) {
        let gangs = &mut self.tas;
        gangs.has_nodes = true;
        gangs.capacity_changed |= !nodes.is_empty();
        nodes.into_iter().for_each(|(name, site)| gangs.cache.set_node(&name, site));
        if let Some(awaited) = awaited {
            gangs.awaited = awaited;
        }
    }

    /// Makes the fleet's promise to the Workload what its admission says.
    pub(super) fn reserve_topology(&mut self, id: WorkloadId, plan: Option<&TasAssignment>) {
        let Some(workload) = self.workloads.get(&id) else { return };
        if workload.admission().is_some_and(|admission| admission.pod_set_assignments.iter().any(is_delayed)) {
            self.tas.to_check.insert(id);
        }
        match self.gang_of(workload) {
            Some(gang) => self.tas.cache.set_gang(&key_of(&workload.spec.object), Some(gang), plan),
            None => self.release_topology(&workload.spec.object.clone()),
        }
    }

    pub(super) fn release_topology(&mut self, object: &ObjectId) {
        if self.tas.cache.has_gangs() && self.tas.cache.domain_statuses(&key_of(object)).next().is_some() {
            self.tas.cache.set_gang(&key_of(object), None, None);
            self.tas.capacity_changed = true;
        }
    }

    fn gang_of(&self, workload: &WorkloadState) -> Option<Gang> {
        let admission = workload.admission().filter(|admission| has_topology_reservation(admission))?;
        let (sets, flavors) = (workload.spec.sets.as_ref().ok()?, self.objects.queue_flavors(admission));
        let tas = TasPodSets::of(sets, &self.defaults_for(workload), &workload.spec.object.namespace);
        let promised = sets.iter().enumerate().filter_map(|(index, set)| {
            let assignment = admission.pod_set_assignments.iter().find(|assignment| assignment.name == set.name)?;
            let mut requirements = tas.requirements(index, &flavors_of(assignment), &flavors);
            add_updates(&mut requirements, workload, &set.name);
            Some(GangPodSet {
                name: set.name.clone(),
                domains: DomainPath::all_of(assignment.topology_assignment.as_ref()?),
                requirements: Arc::new(requirements),
                priority: workload.spec.priority,
                remaining: set.remaining(&workload.status().reclaimable_pods),
                group: set.topology.group.clone(),
                spread_group: set.topology.spread_group.clone(),
            })
        });
        Gang::new(promised.collect())
    }

    /// For the pod sets of a Workload that holds quota.
    fn needs_of(&self, workload: &WorkloadState, wanted: impl Fn(&PodSetAssignment) -> bool) -> Vec<TasRequest> {
        let (Some(admission), Ok(sets)) = (workload.admission(), &workload.spec.sets) else { return Vec::new() };
        let flavors = self.objects.queue_flavors(admission);
        let tas = TasPodSets::of(sets, &self.defaults_for(workload), &workload.spec.object.namespace);
        let needs = sets.iter().enumerate().filter_map(|(index, set)| {
            let assignment = admission.pod_set_assignments.iter().find(|it| it.name == set.name && wanted(it))?;
            let count = assignment.count.map_or(set.count, count_of);
            let (mut need, _) = tas.request(index, &flavors_of(assignment), count, &flavors)?;
            add_updates(Arc::make_mut(&mut need.requirements), workload, &set.name);
            Some(need)
        });
        needs.collect()
    }

    pub(super) fn reserve_on_nodes(&mut self) {
        let settled = self.tas.cache.reserve_on_nodes();
        if !settled.nodes.is_empty() || self.tas.capacity_changed {
            self.tas.shortfalls.get_mut().clear();
        }
        let ids = settled
            .gangs
            .into_iter()
            .filter_map(|NamespacedName { namespace, name }| self.ids.get(&NamespacedName { namespace, name }));
        self.tas.to_check.extend(ids);
    }

    pub(super) fn reconcile_gangs(&mut self, now: Timestamp) {
        self.reserve_on_nodes();
        let due = self.tas.lost_capacity.iter().filter(|(_, due)| **due <= now).map(|(id, _)| *id);
        for id in due.chain(std::mem::take(&mut self.tas.to_check)).collect::<BTreeSet<_>>() {
            let due = self.tas.lost_capacity.remove(&id);
            let next = self.tend(id, due, now);
            self.tas.lost_capacity.extend(next.map(|due| (id, due)));
        }
        if self.tas.capacity_changed && self.tas.next_requeue <= now {
            (self.tas.capacity_changed, self.tas.next_requeue) = (false, after(now, WAKE_SPACING));
            for queue in self.hierarchy.requeue_tas_workloads() {
                self.messages.watch(&queue);
            }
        }
    }

    /// Returns when to look again, while something is wrong.
    fn tend(&mut self, id: WorkloadId, due: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
        let workload = self.workloads.get(&id).filter(|it| !it.is(condition::EVICTED))?;
        workload.admission()?;
        if !workload.is_writable(now) {
            return workload.refusal.as_ref().map(|refusal| refusal.until).filter(|until| *until > now);
        }
        let admission = workload.status().admission.as_ref()?;
        if admission.pod_set_assignments.iter().any(is_delayed) {
            return match due.filter(|due| *due > now) {
                None if admission_checks::unready(workload).is_empty() => self.place_delayed(id, now),
                pause => pause,
            };
        }
        let (key, topology) = (key_of(&workload.spec.object), &self.tas.cache);
        if topology.domain_statuses(&key).all(|place| place.unreserved == 0) {
            self.list_unhealthy(id, Vec::new(), now);
            return None;
        }
        let has_started = topology.domain_statuses(&key).any(|place| place.bound > 0)
            || !workload.status().reclaimable_pods.is_empty();
        let later = after(now, if has_started { GRACE_AFTER_START } else { GRACE_BEFORE_START });
        match due {
            Some(due) if due <= now => (!self.replan(id, &key, has_started, now)?).then_some(later),
            due => due.or(Some(later)),
        }
    }

    /// Returns whether that has settled the matter.
    fn replan(&mut self, id: WorkloadId, key: &NamespacedName, has_started: bool, now: Timestamp) -> Option<bool> {
        let needs = self.needs_of(self.workloads.get(&id)?, |assignment| assignment.topology_assignment.is_some());
        let lost: Vec<_> = self.tas.cache.domain_statuses(key).filter(|place| place.unreserved > 0).collect();
        let (pods, first) = (lost.iter().map(|place| u64::from(place.unreserved)).sum::<u64>(), lost.first()?.path);
        let what = format!("The room for {pods} of its pods is gone, first in {first}");
        let hosts = lost.iter().filter_map(|place| place.path.0.last()).filter(|(level, _)| level == HOSTNAME_LABEL);
        let hosts: BTreeSet<_> = hosts.map(|(_, host)| host.to_string()).collect();
        let is_whole = |plan: &TasAssignment| lost.iter().all(|place| !plan.domains(place.set).is_empty());
        let plan = self.tas.cache.repair(key, &needs).filter(is_whole);
        let workload = self.workloads.get_mut(&id)?;
        match &plan {
            Some(plan) => {
                assign(workload.edit().admission.as_mut()?, plan);
                workload.record_event(WorkloadEventKind::Warning {
                    reason: "Replanned",
                    message: format!("{what}; they have a new place"),
                });
            }
            // No pod asks for that room, which may be that of one that is done.
            None if has_started && !self.tas.awaited.contains(key) => {
                self.list_unhealthy(id, hosts.into_iter().take(8).map(|name| Named { name }).collect(), now);
                return Some(false);
            }
            None => {
                let message = format!("{what}, and no other place meets its topology request, so it is queued again");
                lifecycle::evict(workload, reason::NODE_FAILURES, "", &message, now);
            }
        }
        workload.edit().unhealthy_nodes.clear();
        self.assume_admitted(id, plan.as_ref(), now);
        Some(true)
    }

    fn list_unhealthy(&mut self, id: WorkloadId, nodes: Vec<Named>, now: Timestamp) {
        if let Some(workload) = self.workloads.get_mut(&id).filter(|it| it.status().unhealthy_nodes != nodes) {
            workload.edit().unhealthy_nodes = nodes;
            self.reconcile_workload(id, now);
        }
    }

    pub(super) fn assume_admitted(&mut self, id: WorkloadId, plan: Option<&TasAssignment>, now: Timestamp) {
        self.reserve_topology(id, plan);
        self.reconcile_workload(id, now);
        self.reserve_on_nodes();
    }

    pub(super) fn delayed_shortfall(&self, workload: &WorkloadState, now: Timestamp) -> Option<QueueReason> {
        let shortfall = Box::new(self.tas.cache.shortfall(&self.needs_of(workload, is_delayed))?);
        Some(QueueReason::NoRoom { shortfall, at: now })
    }

    /// The second pass, once the checks have provided nodes.
    fn place_delayed(&mut self, id: WorkloadId, now: Timestamp) -> Option<Timestamp> {
        let workload = self.workloads.get(&id)?;
        let Some(plan) = self.tas.cache.snapshot().find_assignment(&self.needs_of(workload, is_delayed)) else {
            let (why, workload) = (self.delayed_shortfall(workload, now)?, self.workloads.get_mut(&id)?);
            let known = workload.status().conditions.of_type(condition::QUOTA_RESERVED)?;
            if !known.message.starts_with(&format!("{why:#}")) {
                workload.set_condition(condition::QUOTA_RESERVED, true, reason::QUOTA_RESERVED, &why.to_string(), now);
                workload
                    .record_event(WorkloadEventKind::Warning { reason: "SecondPassFailed", message: why.to_string() });
                self.to_write.push(id);
            }
            return Some(after(now, GRACE_BEFORE_START));
        };
        let admission = self.workloads.get_mut(&id)?.edit().admission.as_mut()?;
        assign(admission, &plan);
        for set in admission.pod_set_assignments.iter_mut().filter(|set| is_delayed(set)) {
            set.delayed_topology_request = Some(DelayedTopologyRequest::Ready);
        }
        self.assume_admitted(id, Some(&plan), now);
        None
    }
}
