//! Derives from a Workload's state where it belongs: in a pending queue, in the cache as admitted, or in neither.
//! Has the role of the Workload controller in Kueue's `pkg/controller/core`.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::lifecycle::{self, LifecycleContext};
use super::{PendingWorkload, WorkloadLocation, WorkloadState, slices};
use crate::api::config::Config;
use crate::api::kueue::{Conditions, StopPolicy, condition, reason};
use crate::model::charge::AccountKey;
use crate::model::{Amount, Name};
use crate::queueing::cache::{
    AdmittedWorkload, Cache, ClusterQueueState, FlavorResourceAmounts, PreemptionOrder, UsageEntry, WorkloadStage,
};
use crate::queueing::queue::QueueManager;
use crate::queueing::status::{ChangedStatuses, MessageBacklog, Unadmitted};
use crate::queueing::tas;
use crate::queueing::timeline::BackfillLine;

/// One Workload, with the parts that follow its state. Only this type adds Workloads to them and removes them.
pub struct WorkloadReconciler<'a> {
    pub workload: &'a mut WorkloadState,
    pub config: &'a Config,
    pub cache: &'a mut Cache,
    pub queues: &'a mut QueueManager,
    pub messages: &'a mut MessageBacklog,
    pub changed: &'a mut ChangedStatuses,
}

impl WorkloadReconciler<'_> {
    /// Makes the changes to the Workload that are due, and moves it accordingly. Returns when to reconcile it again.
    pub fn reconcile(&mut self, now: Timestamp) -> Option<Timestamp> {
        self.follow_default_limit();
        let queue = self.cluster_queue().and_then(|name| self.cache.objects.queue(&name)).map(|spec| &**spec);
        let local = self.cache.objects.local_queues().get(&self.workload.spec.local);
        let due = slices::reconcile(self.workload, &LifecycleContext { config: self.config, local, queue, now });

        let queue = self.cluster_queue();
        let warning_time = self.cache.policies.has(queue.as_ref()).then(|| self.warn_of_the_end(now)).flatten();
        let closing_time = self.follow_bookings(queue.as_ref(), now);
        let mut usage = self.workload.counted_usage();
        let stage = if let Some(queue) = queue.as_ref().filter(|_| self.workload.admission().is_some()) {
            let account = AccountKey { workload: self.workload.pods_key(), queue: queue.clone() };
            let excess = self.cache.excesses.get(&account).filter(|_| self.workload.has_the_pods()).cloned();
            // Only a lone pod takes less than its quota, and a slice that bears its name must not profit by that.
            let is_slice = self.workload.spec.slice.is_some();
            usage.extend(excess.into_iter().flatten().filter(|(_, amount)| !is_slice || *amount > Amount::ZERO));
            self.add_admitted(queue, &usage, now);
            match (self.workload.is(condition::ADMITTED), self.workload.is(condition::PODS_READY)) {
                (false, _) => WorkloadStage::Reserved,
                (true, false) => WorkloadStage::Starting,
                (true, true) => WorkloadStage::Ready,
            }
        } else if self.workload.is(condition::FINISHED) {
            self.remove_from_tree();
            WorkloadStage::Finished
        } else {
            self.messages.mark_stale(self.workload);
            self.add_pending(now)
        };
        self.drop_reserved_start(now);
        let (local, unadmitted) = (self.workload.spec.local.clone(), Unadmitted::of(self.workload));
        self.set_usage(Some(UsageEntry { local, queue, stage, unadmitted, usage }));
        due.into_iter().chain(warning_time).chain(closing_time).min()
    }

    /// Returns when further nodes close to the Workload.
    fn follow_bookings(&mut self, queue: Option<&Name>, now: Timestamp) -> Option<Timestamp> {
        self.cache.bookings.track(self.workload, self.config, now);
        if self.cache.bookings.is_empty() && self.workload.closed_nodes.is_empty() {
            return None;
        }
        let is_placed_here = self.cache.hierarchy.queue(queue?)?.1.uses_tas() && !self.workload.is(condition::FINISHED);
        is_placed_here.then(|| self.cache.bookings.close_nodes(self.workload, now)).flatten()
    }

    fn follow_default_limit(&mut self) {
        let (queue, policies) = (self.cluster_queue(), &self.cache.policies);
        self.workload.follow_default_limit(|admitted| policies.default_limit(queue.as_ref(), admitted));
    }

    /// Returns when the warning is due, if it is still to come.
    fn warn_of_the_end(&mut self, now: Timestamp) -> Option<Timestamp> {
        // The Workload may just have lost its admission.
        self.follow_default_limit();
        self.cache.policies.record_event(self.workload.take_warning(now));
        self.workload.warning_time()
    }

    /// The ClusterQueue in which the Workload has or had quota, or else the one that its LocalQueue names.
    fn cluster_queue(&self) -> Option<Name> {
        let workload = &*self.workload;
        let finished = || workload.status().admission.as_ref().filter(|_| workload.is(condition::FINISHED));
        match workload.admission().or_else(finished) {
            Some(admission) => Some(Name::new(&admission.cluster_queue)),
            None => Some(self.cache.objects.local_queues().get(&workload.spec.local)?.queue.clone()),
        }
    }

    fn add_admitted(&mut self, name: &Name, usage: &FlavorResourceAmounts, now: Timestamp) {
        let (before, reserved) = match &self.workload.location {
            WorkloadLocation::Admitted(queue, order) if queue == name => (Some(*order), order.reserved),
            _ => {
                self.remove_from_tree();
                let second = self.workload.since(condition::QUOTA_RESERVED).unwrap_or(now).as_second();
                (None, Reverse((second, self.cache.hierarchy.next_reservation())))
            }
        };
        let Some((tree, index)) = self.cache.hierarchy.queue_mut(name) else { return };
        self.cache.policies.set_run(name, self.workload, usage);
        let workload = &mut *self.workload;
        let usage = tree.resolve_usage(index, usage);
        let queue = tree.queue(index);
        let has_topology = workload.admission().is_some_and(tas::has_topology_assignment);
        let ends = if workload.is(condition::ADMITTED) { workload.ends_if_started(now) } else { i64::MAX };
        let ends = if tree.backfills() { ends.min(workload.ends_by_eviction()) } else { ends };
        let booked_until = self.cache.bookings.member_until(workload.id);
        let admitted = AdmittedWorkload {
            id: workload.id,
            node: queue.node,
            preemption_order: PreemptionOrder { priority: workload.spec.priority, reserved },
            queued_at: workload.queue_order(self.config).queued_at,
            ends: ends.max(booked_until.unwrap_or(i64::MIN)),
            sub_queue: workload.sub_queue(&queue.spec),
            usage,
            gang: (has_topology && workload.has_the_pods()).then(|| Box::new(workload.pods_key())),
            evicted: workload.is(condition::EVICTED) || workload.spec.deleting || workload.status().admission.is_none(),
            protected: lifecycle::protected_until(workload, Some(&queue.spec)).is_some_and(|until| until > now),
            unwritable: !workload.is_writable(now) || workload.is_replaced() || booked_until.is_some(),
        };
        if !admitted.evicted {
            self.queues.tree_mut(tree.id()).loop_guard.still_running(workload.id);
        }
        workload.location = WorkloadLocation::Admitted(name.clone(), admitted.preemption_order);
        self.queues.tree_changed(tree.id(), tree.add_workload(index, before, admitted));
    }

    fn add_pending(&mut self, now: Timestamp) -> WorkloadStage {
        let Ok(PendingWorkload { queue, class, .. }) = PendingWorkload::of(self.workload, self.cache, now) else {
            self.remove_from_tree();
            let spec = &self.workload.spec;
            let local = self.cache.objects.local_queues().get(&spec.local);
            let is_open = local.is_some_and(|local| local.stop == StopPolicy::None);
            let is_pending = is_open
                && spec.active
                && !spec.held
                && spec.gates.is_none()
                && !spec.deleting
                && !self.workload.is_on_hold();
            return if is_pending { WorkloadStage::Inadmissible } else { WorkloadStage::Idle };
        };
        let stage = if queue.spec.strict { WorkloadStage::BehindHead } else { WorkloadStage::Inadmissible };
        let order = self.workload.queue_order(self.config);
        if let WorkloadLocation::Pending(name, entry) = &self.workload.location
            && (name, entry.order, &*entry.class) == (&queue.name, order, &class)
        {
            self.update_line();
            return stage;
        }
        self.messages.front_changed(queue);
        let ClusterQueueState { tree, index, .. } = *queue;
        let name = queue.name.clone();
        self.remove_from_tree();
        self.cache.policies.note_pending(&name, &class);
        let class = self.queues.share_requests(class);
        let entry = self.queues.change(tree).pending_mut(index).push(order, class);
        self.workload.location = WorkloadLocation::Pending(name, entry);
        self.update_line();
        stage
    }

    fn update_line(&mut self) {
        let WorkloadLocation::Pending(name, entry) = &self.workload.location else { return };
        let Some((tree, queue)) = self.cache.hierarchy.queue(name).filter(|(_, it)| it.spec.backfills()) else {
            return;
        };
        let member = BackfillLine::member(self.workload, entry, queue, tree.quota(), &self.cache.run_times);
        if !self.queues.pending(queue).line.has(&member) {
            self.queues.change(queue.tree).pending_mut(queue.index).line.set(entry, member);
        }
    }

    /// A job that has left its line does not come back as the first.
    fn drop_reserved_start(&mut self, now: Timestamp) {
        let is_in_line = |name: &Name| self.cache.objects.queue(name).is_some_and(|queue| queue.backfills());
        if self.workload.is(condition::START_RESERVED)
            && self.workload.is_writable(now)
            && !self.workload.spec.deleting
            && !matches!(&self.workload.location, WorkloadLocation::Pending(name, _) if is_in_line(name))
        {
            self.workload.edit().conditions.retain(|it| it.type_ != condition::START_RESERVED);
        }
    }

    /// Takes the Workload out of its pending queue, or out of the admitted Workloads of its ClusterQueue.
    pub fn remove_from_tree(&mut self) {
        let id = self.workload.id;
        match std::mem::take(&mut self.workload.location) {
            WorkloadLocation::Unqueued => {}
            WorkloadLocation::Admitted(name, order) => {
                self.cache.policies.end_run(&name, id);
                let Some((tree, index)) = self.cache.hierarchy.queue_mut(&name) else { return };
                let evicted = self.workload.status().conditions.find_true(condition::EVICTED);
                let preempted = evicted.is_some_and(|evicted| evicted.reason == reason::PREEMPTED);
                self.queues.tree_mut(tree.id()).loop_guard.released(id, preempted);
                self.queues.tree_changed(tree.id(), tree.remove_workload(index, order));
            }
            WorkloadLocation::Pending(name, entry) => {
                let Some((_, queue)) = self.cache.hierarchy.queue(&name) else { return };
                self.messages.front_changed(queue);
                let queues = self.queues.change(queue.tree);
                queues.loop_guard.left_queue(id);
                queues.pending_mut(queue.index).remove(&entry);
                queues.pending_mut(queue.index).line.remove(id);
                // Others may be inadmissible for the sake of this one.
                if queue.spec.starvation_guard.is_some() || self.workload.admission().is_none() {
                    queues.requeue_inadmissible();
                }
            }
        }
    }

    /// For a Workload that has been deleted.
    pub fn remove(&mut self) {
        self.remove_from_tree();
        self.set_usage(None);
    }

    fn set_usage(&mut self, entry: Option<UsageEntry>) {
        if self.workload.usage_entry.as_deref() != entry.as_ref() {
            let entries = [self.workload.usage_entry.as_deref(), entry.as_ref()];
            self.cache.usage.update(self.workload.id, entries, self.changed);
            self.workload.usage_entry = entry.map(|entry| self.cache.usage.share(entry));
        }
    }
}
