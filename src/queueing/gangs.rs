//! Keeps the fleet in step with the Workloads that have been promised room, and mends or ends a promise that fails.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;

use super::flavor::Choices;
use super::order::Class;
use super::siting::Siting;
use super::template::count_of;
use super::workload::{Workload, after};
use super::{Happening, LocalKey, Queues, WorkloadId, checks, lifecycle};
use crate::api::kueue::{
    Admission, Conditions, DelayedTopologyRequest, HOSTNAME_LABEL, Named, PodSetAssignment, condition, reason,
};
use crate::model::reason::{QueueReason, Shortfall};
use crate::model::{Name, ObjectId};
use crate::placement::ledger::Survey;
use crate::placement::topology::{Fleet, Gang, GangKey, GangSet, Need, Path, Plan, Probe};

/// Changes on the nodes give waiting gangs another try no more often than this.
const WAKE_SPACING: Duration = Duration::from_millis(500);
/// How long room may be missing before a gang is replanned. One that has started rides out a kubelet's restart.
const GRACE_BEFORE_START: Duration = Duration::from_secs(2);
const GRACE_AFTER_START: Duration = Duration::from_secs(10);

type Shortfalls = HashMap<(Name, Arc<Class>, Choices), Option<Shortfall>>;

#[derive(Default)]
pub struct Gangs {
    pub fleet: Fleet,
    surveyed: bool,
    /// Those that have a pod without a node.
    awaited: BTreeSet<GangKey>,
    /// Whose promise has to be looked at.
    suspects: BTreeSet<WorkloadId>,
    /// Whose room is missing, with when to act on that.
    troubled: BTreeMap<WorkloadId, Timestamp>,
    room_changed: bool,
    next_wake: Timestamp,
    /// Until the fleet changes.
    pub shortfalls: RefCell<Shortfalls>,
}

impl Gangs {
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let at_once = (!self.suspects.is_empty()).then_some(Timestamp::MIN);
        self.troubled.values().copied().chain(at_once).chain(self.room_changed.then_some(self.next_wake)).min()
    }
}

pub fn key_of(object: &ObjectId) -> GangKey {
    GangKey { namespace: object.namespace.clone(), name: object.name.clone() }
}

pub fn is_delayed(assignment: &PodSetAssignment) -> bool {
    assignment.delayed_topology_request == Some(DelayedTopologyRequest::Pending)
}

pub fn has_room_promised(admission: &Admission) -> bool {
    admission.pod_set_assignments.iter().any(|set| set.topology_assignment.is_some())
}

/// Writes the plan's pod sets into the admission.
pub fn assign(admission: &mut Admission, plan: &Plan) {
    for set in &mut admission.pod_set_assignments {
        if let Some(assignment) = Path::assignment(plan.domains(&set.name)) {
            set.topology_assignment = Some(assignment);
        }
    }
}

fn flavors_of(assignment: &PodSetAssignment) -> BTreeSet<&str> {
    assignment.flavors.values().map(String::as_str).collect()
}

/// What the admission checks have added to the pod set's template.
fn add_updates(probe: &mut Probe, workload: &Workload, set: &str) {
    let updates = workload.status().admission_checks.iter().flat_map(|check| &check.pod_set_updates);
    for update in updates.filter(|update| update.name == set) {
        probe.facts.node_requirement.also_select(&update.node_selector.iter().collect());
        probe.facts.tolerations.extend(update.tolerations.iter().map(Into::into));
    }
}

impl Queues {
    /// Whether decisions depend on the nodes. If so, pass on a survey before each `decide`.
    pub fn wants_survey(&self) -> bool {
        self.gangs.surveyed || !self.catalog.topologies.is_empty()
    }

    pub fn set_survey(&mut self, Survey { sites, awaited }: Survey) {
        let gangs = &mut self.gangs;
        gangs.surveyed = true;
        gangs.room_changed |= !sites.is_empty();
        sites.into_iter().for_each(|(name, site)| gangs.fleet.set_site(&name, site));
        if let Some(awaited) = awaited {
            gangs.awaited = awaited;
        }
    }

    /// Makes the fleet's promise to the Workload what its admission says.
    pub(super) fn promise(&mut self, id: WorkloadId, plan: Option<&Plan>) {
        let Some(workload) = self.workloads.get(&id) else { return };
        if workload.admission().is_some_and(|admission| admission.pod_set_assignments.iter().any(is_delayed)) {
            self.gangs.suspects.insert(id);
        }
        match self.gang_of(workload) {
            Some(gang) => self.gangs.fleet.promise(&key_of(&workload.facts.object), Some(gang), plan),
            None => self.withdraw_promise(&workload.facts.object.clone()),
        }
    }

    pub(super) fn withdraw_promise(&mut self, object: &ObjectId) {
        if self.gangs.fleet.has_gangs() && self.gangs.fleet.places(&key_of(object)).next().is_some() {
            self.gangs.fleet.promise(&key_of(object), None, None);
            self.gangs.room_changed = true;
        }
    }

    fn gang_of(&self, workload: &Workload) -> Option<Gang> {
        let admission = workload.admission().filter(|admission| has_room_promised(admission))?;
        let (sets, grounds) = (workload.facts.sets.as_ref().ok()?, self.catalog.grounds_of(admission));
        let siting = Siting::of(sets, &self.defaults_for(workload), &workload.facts.object.namespace);
        let promised = sets.iter().enumerate().filter_map(|(index, set)| {
            let assignment = admission.pod_set_assignments.iter().find(|assignment| assignment.name == set.name)?;
            let mut probe = siting.probe(index, &flavors_of(assignment), &grounds);
            add_updates(&mut probe, workload, &set.name);
            Some(GangSet {
                name: set.name.clone(),
                domains: Path::all_of(assignment.topology_assignment.as_ref()?),
                probe: Arc::new(probe),
                priority: workload.facts.priority,
                wanted: set.remaining(&workload.status().reclaimable_pods),
                group: set.wish.group.clone(),
                spread_group: set.wish.spread_group.clone(),
            })
        });
        Gang::new(promised.collect())
    }

    /// For the pod sets of a Workload that holds quota.
    fn needs_of(&self, workload: &Workload, wanted: impl Fn(&PodSetAssignment) -> bool) -> Vec<Need> {
        let (Some(admission), Ok(sets)) = (workload.admission(), &workload.facts.sets) else { return Vec::new() };
        let grounds = self.catalog.grounds_of(admission);
        let siting = Siting::of(sets, &self.defaults_for(workload), &workload.facts.object.namespace);
        let needs = sets.iter().enumerate().filter_map(|(index, set)| {
            let assignment = admission.pod_set_assignments.iter().find(|it| it.name == set.name && wanted(it))?;
            let count = assignment.count.map_or(set.count, count_of);
            let (mut need, _) = siting.need(index, &flavors_of(assignment), count, &grounds)?;
            add_updates(Arc::make_mut(&mut need.probe), workload, &set.name);
            Some(need)
        });
        needs.collect()
    }

    pub(super) fn settle_fleet(&mut self) {
        let settled = self.gangs.fleet.settle();
        if !settled.nodes.is_empty() || self.gangs.room_changed {
            self.gangs.shortfalls.get_mut().clear();
        }
        let ids = settled
            .gangs
            .into_iter()
            .filter_map(|GangKey { namespace, name }| self.ids.get(&LocalKey { namespace, name }));
        self.gangs.suspects.extend(ids);
    }

    pub(super) fn tend_gangs(&mut self, now: Timestamp) {
        self.settle_fleet();
        let due = self.gangs.troubled.iter().filter(|(_, due)| **due <= now).map(|(id, _)| *id);
        for id in due.chain(std::mem::take(&mut self.gangs.suspects)).collect::<BTreeSet<_>>() {
            let due = self.gangs.troubled.remove(&id);
            let next = self.tend(id, due, now);
            self.gangs.troubled.extend(next.map(|due| (id, due)));
        }
        if self.gangs.room_changed && self.gangs.next_wake <= now {
            (self.gangs.room_changed, self.gangs.next_wake) = (false, after(now, WAKE_SPACING));
            for queue in self.forest.wake_sited() {
                self.explanations.watch(&queue);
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
                None if checks::unready(workload).is_empty() => self.place_delayed(id, now),
                pause => pause,
            };
        }
        let (key, fleet) = (key_of(&workload.facts.object), &self.gangs.fleet);
        if fleet.places(&key).all(|place| place.stranded == 0) {
            self.list_unhealthy(id, Vec::new(), now);
            return None;
        }
        let has_started =
            fleet.places(&key).any(|place| place.bound > 0) || !workload.status().reclaimable_pods.is_empty();
        let later = after(now, if has_started { GRACE_AFTER_START } else { GRACE_BEFORE_START });
        match due {
            Some(due) if due <= now => (!self.replan(id, &key, has_started, now)?).then_some(later),
            due => due.or(Some(later)),
        }
    }

    /// Returns whether that has settled the matter.
    fn replan(&mut self, id: WorkloadId, key: &GangKey, has_started: bool, now: Timestamp) -> Option<bool> {
        let needs = self.needs_of(self.workloads.get(&id)?, |assignment| assignment.topology_assignment.is_some());
        let lost: Vec<_> = self.gangs.fleet.places(key).filter(|place| place.stranded > 0).collect();
        let (pods, first) = (lost.iter().map(|place| u64::from(place.stranded)).sum::<u64>(), lost.first()?.path);
        let what = format!("The room for {pods} of its pods is gone, first in {first}");
        let hosts = lost.iter().filter_map(|place| place.path.0.last()).filter(|(level, _)| level == HOSTNAME_LABEL);
        let hosts: BTreeSet<_> = hosts.map(|(_, host)| host.to_string()).collect();
        let is_whole = |plan: &Plan| lost.iter().all(|place| !plan.domains(place.set).is_empty());
        let plan = self.gangs.fleet.repair(key, &needs).filter(is_whole);
        let workload = self.workloads.get_mut(&id)?;
        match &plan {
            Some(plan) => {
                assign(workload.edit().admission.as_mut()?, plan);
                workload.announce(Happening::Warning {
                    reason: "Replanned",
                    message: format!("{what}; they have a new place"),
                });
            }
            // No pod asks for that room, which may be that of one that is done.
            None if has_started && !self.gangs.awaited.contains(key) => {
                self.list_unhealthy(id, hosts.into_iter().take(8).map(|name| Named { name }).collect(), now);
                return Some(false);
            }
            None => {
                let message = format!("{what}, and no other place meets its topology request, so it is queued again");
                lifecycle::evict(workload, reason::NODE_FAILURES, "", &message, now);
            }
        }
        workload.edit().unhealthy_nodes.clear();
        self.adopt(id, plan.as_ref(), now);
        Some(true)
    }

    fn list_unhealthy(&mut self, id: WorkloadId, nodes: Vec<Named>, now: Timestamp) {
        if let Some(workload) = self.workloads.get_mut(&id).filter(|it| it.status().unhealthy_nodes != nodes) {
            workload.edit().unhealthy_nodes = nodes;
            self.review(id, now);
        }
    }

    pub(super) fn adopt(&mut self, id: WorkloadId, plan: Option<&Plan>, now: Timestamp) {
        self.promise(id, plan);
        self.review(id, now);
        self.settle_fleet();
    }

    pub(super) fn delayed_shortfall(&self, workload: &Workload, now: Timestamp) -> Option<QueueReason> {
        let shortfall = Box::new(self.gangs.fleet.shortfall(&self.needs_of(workload, is_delayed))?);
        Some(QueueReason::NoRoom { shortfall, at: now })
    }

    /// The second pass, once the checks have provided nodes.
    fn place_delayed(&mut self, id: WorkloadId, now: Timestamp) -> Option<Timestamp> {
        let workload = self.workloads.get(&id)?;
        let Some(plan) = self.gangs.fleet.trial().place(&self.needs_of(workload, is_delayed)) else {
            let (why, workload) = (self.delayed_shortfall(workload, now)?, self.workloads.get_mut(&id)?);
            let known = workload.status().conditions.of_type(condition::QUOTA_RESERVED)?;
            if !known.message.starts_with(&format!("{why:#}")) {
                workload.set_condition(condition::QUOTA_RESERVED, true, reason::QUOTA_RESERVED, &why.to_string(), now);
                workload.announce(Happening::Warning { reason: "SecondPassFailed", message: why.to_string() });
                self.to_write.push(id);
            }
            return Some(after(now, GRACE_BEFORE_START));
        };
        let admission = self.workloads.get_mut(&id)?.edit().admission.as_mut()?;
        assign(admission, &plan);
        for set in admission.pod_set_assignments.iter_mut().filter(|set| is_delayed(set)) {
            set.delayed_topology_request = Some(DelayedTopologyRequest::Ready);
        }
        self.adopt(id, Some(&plan), now);
        None
    }
}
