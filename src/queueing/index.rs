//! Derives from a Workload's state where it belongs: in a line, among the holders, or nowhere; and in the books.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::cache::cohort_tree::{AdmittedWorkload, CohortTree, PreemptionOrder, QueueIndex};
use super::cache::quota::{QuotaUsage, add_to};
use super::cache::usage::{FlavorResourceAmounts, UsageEntry, WorkloadStage};
use super::queue::pending_queue::{EquivalenceClass, QueueOrder};
use super::tas::requests::TasPodSets;
use super::workload::pod_requests::RequestDefaults;
use super::workload::queue_requests::TotalRequests;
use super::workload::{WorkloadLocation, WorkloadState, admission_checks, lifecycle};
use super::{QueueingCore, WorkloadId, tas};
use crate::api::kueue::{CheckState, Conditions, StopPolicy, condition, reason};
use crate::model::Name;
use crate::model::reason::QueueReason;

/// A Workload that belongs in a line.
pub struct PendingWorkload<'a> {
    pub tree: &'a CohortTree,
    pub queue: QueueIndex,
    pub requests: TotalRequests<'a>,
    pub class: EquivalenceClass,
}

fn out<T>(reason: QueueReason) -> Result<T, Box<QueueReason>> {
    Err(Box::new(reason))
}

/// Whether the controller of its job has taken it out of the queue.
pub fn is_on_hold(workload: &WorkloadState) -> bool {
    let reserved = workload.status().conditions.of_type(condition::QUOTA_RESERVED);
    reserved.is_some_and(|it| it.reason == "OnHold") || workload.is("WaitingForReplacementPods")
}

impl QueueingCore {
    /// The ClusterQueue in which it has or had quota, or else the one that its LocalQueue names.
    pub(super) fn queue_of(&self, workload: &WorkloadState) -> Option<Name> {
        let admission =
            workload.admission().or(workload.status().admission.as_ref().filter(|_| workload.is(condition::FINISHED)));
        let named = || Some(self.objects.local_queues.get(&workload.spec.local)?.queue.clone());
        admission.map(|admission| Name::new(&admission.cluster_queue)).or_else(named)
    }

    pub(super) fn defaults_for(&self, workload: &WorkloadState) -> RequestDefaults<'_> {
        RequestDefaults {
            limit_rules: self.objects.limit_rules(&workload.spec.object.namespace),
            overheads: &self.objects.overheads,
            config: &self.config.resources,
        }
    }

    pub(super) fn total_requests<'a>(
        &self,
        workload: &'a WorkloadState,
    ) -> Result<TotalRequests<'a>, Box<QueueReason>> {
        let defaults = self.defaults_for(workload);
        TotalRequests::of(
            workload.spec.sets.as_ref().map_err(Box::clone)?,
            &workload.status().reclaimable_pods,
            &defaults,
        )
    }

    /// For an unfinished Workload without quota: its place in a line, or what keeps it out.
    pub(super) fn as_pending<'a>(
        &'a self,
        workload: &'a WorkloadState,
        now: Timestamp,
    ) -> Result<PendingWorkload<'a>, Box<QueueReason>> {
        let facts = &workload.spec;
        facts.sets.as_ref().map_err(Box::clone)?;
        if !facts.active || workload.is(condition::DEACTIVATION_TARGET) {
            return out(QueueReason::Deactivated);
        }
        if let Some(by) = &facts.gates {
            return out(QueueReason::Gated { by: by.clone() });
        }
        let (tree, queue) = self.open_queue_for(workload)?;
        held_back(workload, now)?;
        let requests = self.total_requests(workload)?;
        let is_sited = !tree.queues[queue].tas_flavors.0.is_empty();
        let tas =
            is_sited.then(|| TasPodSets::of(requests.sets, &self.defaults_for(workload), &facts.object.namespace));
        let ask = requests.in_queue(&tree.queues[queue], &self.objects.flavors, tas)?;
        let sub_queue = tree.queues[queue].spec.by_past_usage.then(|| facts.local.clone());
        Ok(PendingWorkload {
            tree,
            queue,
            requests,
            class: EquivalenceClass { priority: facts.priority, sub_queue, requests: ask },
        })
    }

    fn open_queue_for(&self, workload: &WorkloadState) -> Result<(&CohortTree, QueueIndex), Box<QueueReason>> {
        let key = &workload.spec.local;
        let queue = match self.objects.local_queues.get(key) {
            None if key.name.is_empty() => return out(QueueReason::NoQueueName),
            None => return out(QueueReason::LocalQueueMissing { queue: key.name.clone() }),
            Some(local) if local.stop == StopPolicy::None => local.queue.clone(),
            Some(_) => return out(QueueReason::LocalQueueStopped { queue: key.name.clone() }),
        };
        let Some((tree, index)) = self.hierarchy.queue(&queue) else {
            return out(QueueReason::ClusterQueueMissing { queue });
        };
        let member = &tree.queues[index];
        if let Some(cause) = member.inactive.clone() {
            return out(QueueReason::ClusterQueueInactive { queue, cause });
        }
        if !self.objects.selects(&member.spec, &key.namespace) {
            let (namespace, has_selector) = (key.namespace.clone(), member.spec.namespaces.is_some());
            return out(QueueReason::NamespaceNotSelected { queue, namespace, has_selector });
        }
        Ok((tree, index))
    }

    pub(super) fn add_or_update(&mut self, id: WorkloadId, now: Timestamp) {
        let Some(workload) = self.workloads.get(&id) else { return };
        let (local, queue, holdings) = (workload.spec.local.clone(), self.queue_of(workload), workload.usage());
        let stage = match (workload.admission().and(queue.as_ref()), workload.is(condition::FINISHED)) {
            (Some(queue), _) => {
                let stage = match (workload.is(condition::ADMITTED), workload.is(condition::PODS_READY)) {
                    (false, _) => WorkloadStage::Reserved,
                    (true, false) => WorkloadStage::Starting,
                    (true, true) => WorkloadStage::Ready,
                };
                self.file_holder(id, queue, &holdings, now);
                stage
            }
            (None, true) => {
                self.remove_from_tree(id);
                WorkloadStage::Finished
            }
            (None, false) => {
                self.messages.add(&local, id);
                self.file_waiting(id, now)
            }
        };
        self.reserve_topology(id, None);
        self.update_usage(id, Some(UsageEntry { local, queue, stage, usage: holdings }));
    }

    fn file_holder(&mut self, id: WorkloadId, queue: &Name, holdings: &FlavorResourceAmounts, now: Timestamp) {
        if !self
            .workloads
            .get(&id)
            .is_some_and(|it| matches!(&it.location, WorkloadLocation::Admitted(held, _) if held == queue))
        {
            self.remove_from_tree(id);
        }
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        let before =
            if let WorkloadLocation::Admitted(_, seniority) = workload.location { Some(seniority) } else { None };
        let reserved = before.map_or_else(
            || {
                self.sequence += 1;
                Reverse((workload.since(condition::QUOTA_RESERVED).unwrap_or(now).as_second(), self.sequence))
            },
            |before| before.reserved,
        );
        let seniority = PreemptionOrder { priority: workload.spec.priority, reserved };
        let queued_at = workload.queued_at(self.config.wait_for_pods_ready.requeuing_strategy.timestamp);
        self.hierarchy.change(queue, |tree, member| {
            let (node, spec, mut usage) = (tree.queues[member].node, &tree.queues[member].spec, QuotaUsage::new());
            for ((flavor, resource), amount) in holdings {
                add_to(&mut usage, tree.quota.ensure_quota(node, flavor, resource), *amount);
            }
            let too_young = lifecycle::protected_until(workload, Some(spec)).is_some_and(|until| until > now);
            let admitted = AdmittedWorkload {
                id,
                node,
                preemption_order: seniority,
                queued_at,
                sub_queue: spec.by_past_usage.then(|| workload.spec.local.clone()),
                usage,
                gang: (workload.admission().filter(|admission| tas::has_topology_reservation(admission)))
                    .map(|_| Box::new(tas::key_of(&workload.spec.object))),
                evicted: workload.is(condition::EVICTED)
                    || workload.spec.deleting
                    || workload.status().admission.is_none(),
                protected: too_young,
                unwritable: !workload.is_writable(now),
            };
            if !admitted.evicted {
                tree.loop_guard.stays(id);
            }
            tree.add_workload(member, before, admitted);
            workload.location = WorkloadLocation::Admitted(queue.clone(), seniority);
        });
    }

    fn file_waiting(&mut self, id: WorkloadId, now: Timestamp) -> WorkloadStage {
        let Some(workload) = self.workloads.get(&id) else { return WorkloadStage::Idle };
        let contender = self.as_pending(workload, now);
        let Ok(PendingWorkload { tree, queue: member, class, .. }) = contender else {
            let facts = &workload.spec;
            let open = self.objects.local_queues.get(&facts.local).is_some_and(|local| local.stop == StopPolicy::None);
            let pending = open && facts.active && facts.gates.is_none() && !facts.deleting && !is_on_hold(workload);
            self.remove_from_tree(id);
            return if pending { WorkloadStage::Inadmissible } else { WorkloadStage::Idle };
        };
        let (queue, strict) = (tree.queues[member].name.clone(), tree.queues[member].spec.strict);
        let queued_at = workload.queued_at(self.config.wait_for_pods_ready.requeuing_strategy.timestamp);
        let order = QueueOrder { priority: Reverse(class.priority), queued_at, id };
        if !matches!(&workload.location, WorkloadLocation::Pending(at, entry) if *at == queue && entry.order == order && *entry.class == class)
        {
            self.remove_from_tree(id);
            let entry = self.hierarchy.change(&queue, |tree, member| {
                tree.pending_changed(member);
                tree.pending[member].push(order, class)
            });
            self.messages.front_changed(&queue, strict);
            if let (Some(workload), Some(entry)) = (self.workloads.get_mut(&id), entry) {
                workload.location = WorkloadLocation::Pending(queue, entry);
            }
        }
        if strict { WorkloadStage::BehindHead } else { WorkloadStage::Inadmissible }
    }

    /// Takes the Workload out of its tree.
    pub(super) fn remove_from_tree(&mut self, id: WorkloadId) {
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        match std::mem::take(&mut workload.location) {
            WorkloadLocation::Unqueued => None,
            WorkloadLocation::Admitted(queue, seniority) => self.hierarchy.change(&queue, |tree, member| {
                let evicted = workload.status().conditions.holding(condition::EVICTED);
                let preempted = evicted.is_some_and(|evicted| evicted.reason == reason::PREEMPTED);
                tree.loop_guard.released(id, preempted);
                tree.remove_workload(member, seniority);
            }),
            WorkloadLocation::Pending(queue, entry) => self.hierarchy.change(&queue, |tree, member| {
                let spec = &tree.queues[member].spec;
                // Others may have been set aside for the sake of this one.
                let held_others = spec.starvation_guard.is_some() || workload.admission().is_none();
                self.messages.front_changed(&queue, spec.strict);
                tree.loop_guard.left_queue(id);
                tree.pending[member].remove(&entry);
                tree.pending_changed(member);
                if held_others {
                    tree.requeue_inadmissible();
                }
            }),
        };
    }

    pub(super) fn update_usage(&mut self, id: WorkloadId, entry: Option<UsageEntry>) {
        let Some(workload) = self.workloads.get_mut(&id).filter(|workload| workload.entry != entry) else { return };
        let old = std::mem::replace(&mut workload.entry, entry);
        self.usage.update(id, old.as_ref(), workload.entry.as_ref());
        let is_elsewhere = |old: &&UsageEntry| {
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
fn held_back(workload: &WorkloadState, now: Timestamp) -> Result<(), Box<QueueReason>> {
    if let Some(refusal) = workload.refusal.as_ref().filter(|refusal| refusal.until > now) {
        return out(QueueReason::WriteRefused { error: refusal.error.clone() });
    }
    if let Some(until) = lifecycle::backoff_end(workload).filter(|until| *until > now) {
        return out(QueueReason::BackingOff { until });
    }
    let requeued = workload.status().conditions.of_type(condition::REQUEUED);
    if workload.spec.deleting || is_on_hold(workload) || requeued.is_some_and(|it| it.status == "False") {
        return out(QueueReason::OnHold);
    }
    let checks: Vec<_> =
        admission_checks::in_state(workload, CheckState::Retry).map(|check| Name::new(&check.name)).collect();
    if checks.is_empty() { Ok(()) } else { out(QueueReason::AwaitingChecks { checks }) }
}
