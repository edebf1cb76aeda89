//! Derives from a Workload's state where it belongs: in a line, among the holders, or nowhere; and in the books.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::ask::Demand;
use super::books::{Entry, Holdings, Stage};
use super::order::{Class, Rank};
use super::quota::{Usage, add_to};
use super::request::Defaults;
use super::siting::Siting;
use super::tree::{Holder, MemberId, Seniority, Tree};
use super::workload::{Place, Workload};
use super::{Queues, WorkloadId, checks, gangs, lifecycle};
use crate::api::kueue::{CheckState, Conditions, StopPolicy, condition, reason};
use crate::model::Name;
use crate::model::reason::QueueReason;

/// A Workload that belongs in a line.
pub struct Contender<'a> {
    pub tree: &'a Tree,
    pub member: MemberId,
    pub demand: Demand<'a>,
    pub class: Class,
}

fn out<T>(reason: QueueReason) -> Result<T, Box<QueueReason>> {
    Err(Box::new(reason))
}

/// Whether the controller of its job has taken it out of the queue.
pub fn is_on_hold(workload: &Workload) -> bool {
    let reserved = workload.status().conditions.of_type(condition::QUOTA_RESERVED);
    reserved.is_some_and(|it| it.reason == "OnHold") || workload.is("WaitingForReplacementPods")
}

impl Queues {
    /// The ClusterQueue in which it has or had quota, or else the one that its LocalQueue names.
    pub(super) fn queue_of(&self, workload: &Workload) -> Option<Name> {
        let admission =
            workload.admission().or(workload.status().admission.as_ref().filter(|_| workload.is(condition::FINISHED)));
        let named = || Some(self.catalog.locals.get(&workload.facts.local)?.queue.clone());
        admission.map(|admission| Name::new(&admission.cluster_queue)).or_else(named)
    }

    pub(super) fn defaults_for(&self, workload: &Workload) -> Defaults<'_> {
        Defaults {
            limit_rules: self.catalog.limit_rules(&workload.facts.object.namespace),
            overheads: &self.catalog.overheads,
            config: &self.config.resources,
        }
    }

    pub(super) fn demand_of<'a>(&self, workload: &'a Workload) -> Result<Demand<'a>, Box<QueueReason>> {
        let defaults = self.defaults_for(workload);
        Demand::of(workload.facts.sets.as_ref().map_err(Box::clone)?, &workload.status().reclaimable_pods, &defaults)
    }

    /// For an unfinished Workload without quota: its place in a line, or what keeps it out.
    pub(super) fn contender<'a>(
        &'a self,
        workload: &'a Workload,
        now: Timestamp,
    ) -> Result<Contender<'a>, Box<QueueReason>> {
        let facts = &workload.facts;
        facts.sets.as_ref().map_err(Box::clone)?;
        if !facts.active || workload.is(condition::DEACTIVATION_TARGET) {
            return out(QueueReason::Deactivated);
        }
        if let Some(by) = &facts.gates {
            return out(QueueReason::Gated { by: by.clone() });
        }
        let (tree, member) = self.open_queue_for(workload)?;
        held_back(workload, now)?;
        let demand = self.demand_of(workload)?;
        let is_sited = !tree.members[member].grounds.0.is_empty();
        let siting = is_sited.then(|| Siting::of(demand.sets, &self.defaults_for(workload), &facts.object.namespace));
        let ask = demand.ask(&tree.members[member], &self.catalog.flavors, siting)?;
        let lane = tree.members[member].spec.by_past_usage.then(|| facts.local.clone());
        Ok(Contender { tree, member, demand, class: Class { priority: facts.priority, lane, ask } })
    }

    fn open_queue_for(&self, workload: &Workload) -> Result<(&Tree, MemberId), Box<QueueReason>> {
        let key = &workload.facts.local;
        let queue = match self.catalog.locals.get(key) {
            None if key.name.is_empty() => return out(QueueReason::NoQueueName),
            None => return out(QueueReason::LocalQueueMissing { queue: key.name.clone() }),
            Some(local) if local.stop == StopPolicy::None => local.queue.clone(),
            Some(_) => return out(QueueReason::LocalQueueStopped { queue: key.name.clone() }),
        };
        let Some((tree, index)) = self.forest.queue(&queue) else {
            return out(QueueReason::ClusterQueueMissing { queue });
        };
        let member = &tree.members[index];
        if let Some(cause) = member.inactive.clone() {
            return out(QueueReason::ClusterQueueInactive { queue, cause });
        }
        if !self.catalog.selects(&member.spec, &key.namespace) {
            let (namespace, has_selector) = (key.namespace.clone(), member.spec.namespaces.is_some());
            return out(QueueReason::NamespaceNotSelected { queue, namespace, has_selector });
        }
        Ok((tree, index))
    }

    pub(super) fn file(&mut self, id: WorkloadId, now: Timestamp) {
        let Some(workload) = self.workloads.get(&id) else { return };
        let (local, queue, holdings) = (workload.facts.local.clone(), self.queue_of(workload), workload.holdings());
        let stage = match (workload.admission().and(queue.as_ref()), workload.is(condition::FINISHED)) {
            (Some(queue), _) => {
                let stage = match (workload.is(condition::ADMITTED), workload.is(condition::PODS_READY)) {
                    (false, _) => Stage::Reserved,
                    (true, false) => Stage::Starting,
                    (true, true) => Stage::Ready,
                };
                self.file_holder(id, queue, &holdings, now);
                stage
            }
            (None, true) => {
                self.unfile(id);
                Stage::Finished
            }
            (None, false) => {
                self.explanations.add(&local, id);
                self.file_waiting(id, now)
            }
        };
        self.promise(id, None);
        self.post(id, Some(Entry { local, queue, stage, holdings }));
    }

    fn file_holder(&mut self, id: WorkloadId, queue: &Name, holdings: &Holdings, now: Timestamp) {
        if !self.workloads.get(&id).is_some_and(|it| matches!(&it.place, Place::Holding(held, _) if held == queue)) {
            self.unfile(id);
        }
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        let before = if let Place::Holding(_, seniority) = workload.place { Some(seniority) } else { None };
        let reserved = before.map_or_else(
            || {
                self.sequence += 1;
                Reverse((workload.since(condition::QUOTA_RESERVED).unwrap_or(now).as_second(), self.sequence))
            },
            |before| before.reserved,
        );
        let seniority = Seniority { priority: workload.facts.priority, reserved };
        let queued_at = workload.queued_at(self.config.wait_for_pods_ready.requeuing_strategy.timestamp);
        self.forest.change(queue, |tree, member| {
            let (node, spec, mut usage) = (tree.members[member].node, &tree.members[member].spec, Usage::new());
            for ((flavor, resource), amount) in holdings {
                add_to(&mut usage, tree.quota.cell_for(node, flavor, resource), *amount);
            }
            let too_young = lifecycle::protected_until(workload, Some(spec)).is_some_and(|until| until > now);
            let holder = Holder {
                id,
                node,
                seniority,
                queued_at,
                lane: spec.by_past_usage.then(|| workload.facts.local.clone()),
                usage,
                gang: (workload.admission().filter(|admission| gangs::has_room_promised(admission)))
                    .map(|_| Box::new(gangs::key_of(&workload.facts.object))),
                evicted: workload.is(condition::EVICTED)
                    || workload.facts.deleting
                    || workload.status().admission.is_none(),
                protected: too_young,
                unwritable: !workload.is_writable(now),
            };
            if !holder.evicted {
                tree.repeats.stays(id);
            }
            tree.hold(member, before, holder);
            workload.place = Place::Holding(queue.clone(), seniority);
        });
    }

    fn file_waiting(&mut self, id: WorkloadId, now: Timestamp) -> Stage {
        let Some(workload) = self.workloads.get(&id) else { return Stage::Idle };
        let contender = self.contender(workload, now);
        let Ok(Contender { tree, member, class, .. }) = contender else {
            let facts = &workload.facts;
            let open = self.catalog.locals.get(&facts.local).is_some_and(|local| local.stop == StopPolicy::None);
            let pending = open && facts.active && facts.gates.is_none() && !facts.deleting && !is_on_hold(workload);
            self.unfile(id);
            return if pending { Stage::Parked } else { Stage::Idle };
        };
        let (queue, strict) = (tree.members[member].name.clone(), tree.members[member].spec.strict);
        let queued_at = workload.queued_at(self.config.wait_for_pods_ready.requeuing_strategy.timestamp);
        let rank = Rank { priority: Reverse(class.priority), queued_at, id };
        if !matches!(&workload.place, Place::Waiting(at, ticket) if *at == queue && ticket.rank == rank && *ticket.class == class)
        {
            self.unfile(id);
            let ticket = self.forest.change(&queue, |tree, member| {
                tree.line_changed(member);
                tree.lines[member].join(rank, class)
            });
            self.explanations.front_changed(&queue, strict);
            if let (Some(workload), Some(ticket)) = (self.workloads.get_mut(&id), ticket) {
                workload.place = Place::Waiting(queue, ticket);
            }
        }
        if strict { Stage::InTurn } else { Stage::Parked }
    }

    /// Takes the Workload out of its tree.
    pub(super) fn unfile(&mut self, id: WorkloadId) {
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        match std::mem::take(&mut workload.place) {
            Place::Outside => None,
            Place::Holding(queue, seniority) => self.forest.change(&queue, |tree, member| {
                let evicted = workload.status().conditions.holding(condition::EVICTED);
                let preempted = evicted.is_some_and(|evicted| evicted.reason == reason::PREEMPTED);
                tree.repeats.released(id, preempted);
                tree.release(member, seniority);
            }),
            Place::Waiting(queue, ticket) => self.forest.change(&queue, |tree, member| {
                let spec = &tree.members[member].spec;
                // Others may have been set aside for the sake of this one.
                let held_others = spec.starvation_guard.is_some() || workload.admission().is_none();
                self.explanations.front_changed(&queue, spec.strict);
                tree.repeats.left_the_line(id);
                tree.lines[member].leave(&ticket);
                tree.line_changed(member);
                if held_others {
                    tree.wake();
                }
            }),
        };
    }

    pub(super) fn post(&mut self, id: WorkloadId, entry: Option<Entry>) {
        let Some(workload) = self.workloads.get_mut(&id).filter(|workload| workload.entry != entry) else { return };
        let old = std::mem::replace(&mut workload.entry, entry);
        self.books.post(id, old.as_ref(), workload.entry.as_ref());
        let is_elsewhere = |old: &&Entry| {
            workload.entry.as_ref().is_none_or(|new| (&new.local, &new.queue) != (&old.local, &old.queue))
        };
        for entry in old.iter().filter(is_elsewhere).chain(&workload.entry) {
            self.changed.locals.insert(entry.local.clone());
            self.changed.queues.extend(entry.queue.clone());
        }
    }

    pub(super) fn set_timer(&mut self, id: WorkloadId, due: Option<Timestamp>) {
        let Some(workload) = self.workloads.get_mut(&id).filter(|workload| workload.timer != due) else { return };
        if let Some(old) = std::mem::replace(&mut workload.timer, due) {
            self.timers.remove(&(old, id));
        }
        self.timers.extend(due.map(|due| (due, id)));
    }
}

/// What keeps a Workload out of a queue that is open to it.
fn held_back(workload: &Workload, now: Timestamp) -> Result<(), Box<QueueReason>> {
    if let Some(refusal) = workload.refusal.as_ref().filter(|refusal| refusal.until > now) {
        return out(QueueReason::WriteRefused { error: refusal.error.clone() });
    }
    if let Some(until) = lifecycle::backoff_end(workload).filter(|until| *until > now) {
        return out(QueueReason::BackingOff { until });
    }
    let requeued = workload.status().conditions.of_type(condition::REQUEUED);
    if workload.facts.deleting || is_on_hold(workload) || requeued.is_some_and(|it| it.status == "False") {
        return out(QueueReason::OnHold);
    }
    let checks: Vec<_> = checks::in_state(workload, CheckState::Retry).map(|check| Name::new(&check.name)).collect();
    if checks.is_empty() { Ok(()) } else { out(QueueReason::AwaitingChecks { checks }) }
}
