//! Brings the cache, the pending queues and the nodes in line with a Workload or a queue that has changed.

use jiff::Timestamp;

use super::cache::{Cache, CohortTree, HierarchyKey};
use super::charges::Leftovers;
use super::queue::{QueueManager, UsageHistory};
use super::status::{ChangedStatuses, MessageBacklog};
use super::tas::{GangUpdate, TasState};
use super::timeline::{self, PastRun};
use super::workload::{WorkloadId, WorkloadReconciler, WorkloadStore};
use crate::api::config::Config;
use crate::model::NamespacedName;
use crate::topology::TasAssignment;

/// The parts of the core that follow the objects.
pub(super) struct Reconciler<'a> {
    pub config: &'a Config,
    pub workloads: &'a mut WorkloadStore,
    pub cache: &'a mut Cache,
    pub leftovers: &'a mut Leftovers,
    pub queues: &'a mut QueueManager,
    pub tas: &'a mut TasState,
    pub usage_history: &'a mut UsageHistory,
    pub messages: &'a mut MessageBacklog,
    pub changed: &'a mut ChangedStatuses,
}

impl Reconciler<'_> {
    pub fn rebuild_hierarchy(&mut self) {
        let changed = self.cache.objects.take_changed();
        if changed.is_empty() {
            return;
        }
        // The Workloads of a changed ClusterQueue leave its tree, and are reconciled into the new one.
        let ids =
            changed.iter().filter_map(HierarchyKey::queue).flat_map(|name| self.cache.usage.queue(name).workloads());
        for id in ids.collect::<Vec<_>>() {
            if let Some(mut reconciler) = self.of_workload(id) {
                reconciler.remove_from_tree();
            }
            self.workloads.enqueue([id]);
        }
        for (key, local) in self.cache.objects.local_queues() {
            if changed.contains(&HierarchyKey::Queue(local.queue.clone())) {
                self.changed.locals.insert(key.clone());
                self.usage_history.mark_stale(key);
            }
        }
        let queues = changed.iter().filter_map(HierarchyKey::queue);
        self.changed.policies.extend(queues.filter(|name| self.cache.objects.policy(name).is_some()).cloned());
        self.cache.bookings.queues_changed();
        let rebuilt = self.cache.hierarchy.rebuild(changed, &self.cache.objects);
        timeline::reclassify_for_backfill(&rebuilt, self.cache, self.workloads);
        self.queues.rebuild(&rebuilt, &self.cache.hierarchy);
        for member in rebuilt.members {
            match member {
                HierarchyKey::Cohort(name) => self.changed.cohorts.insert(name),
                HierarchyKey::Queue(name) => {
                    self.messages.quota_changed(&name);
                    self.changed.queues.insert(name)
                }
            };
        }
    }

    fn of_workload(&mut self, id: WorkloadId) -> Option<WorkloadReconciler<'_>> {
        let Self { workloads, config, cache, queues, messages, changed, .. } = self;
        Some(WorkloadReconciler { workload: workloads.get_mut(id)?, config, cache, queues, messages, changed })
    }

    pub fn reconcile_workload(&mut self, id: WorkloadId, now: Timestamp) {
        self.workloads.link_slices(id);
        let due = self.of_workload(id).and_then(|mut reconciler| reconciler.reconcile(now));
        self.workloads.set_timer(id, due);
        let Some(workload) = self.workloads.get(id) else {
            return self.leftovers.add_to_tree(id, self.cache, self.queues);
        };
        if let Some(run) = PastRun::of(workload) {
            self.cache.run_times.learn(run);
        }
        let (is_saved, slices) = (workload.is_saved(), self.workloads.related_slices(workload));
        self.reserve_gang(id, None);
        if !is_saved {
            self.workloads.enqueue_write(id);
        }
        // At once, so that no cycle sees the quota of two slices together, or of neither.
        for slice in slices {
            if self.workloads.has_stale_links(slice) {
                self.reconcile_workload(slice, now);
            }
        }
    }

    /// The slices of one job share a gang.
    fn reserve_gang(&mut self, id: WorkloadId, topology: Option<&TasAssignment>) {
        let Some(workload) = self.workloads.get(id) else { return };
        match self.workloads.gang_holder(&workload.pods_key()).filter(|holder| holder.id != id) {
            Some(holder) => {
                self.tas.reserve(holder, &self.cache.objects, None);
                self.tas.check_soon(id);
            }
            None => self.tas.reserve(workload, &self.cache.objects, topology),
        }
    }

    pub fn reconcile_gangs(&mut self, now: Timestamp) {
        self.tas.update_cache(self.workloads);
        for id in self.tas.take_due(now) {
            match self.tas.reconcile_assignment(id, self.workloads, &self.cache.objects, now) {
                GangUpdate::None => {}
                GangUpdate::Message(warning) => {
                    self.workloads.enqueue_write(id);
                    if let Some(warning) = warning {
                        self.workloads.record_event(*warning);
                    }
                }
                GangUpdate::State => self.reconcile_workload(id, now),
                GangUpdate::Assignment(assignment) => self.assume(id, assignment.as_ref(), now),
            }
        }
        if self.tas.take_requeue(now) {
            for queue in self.cache.hierarchy.trees().flat_map(CohortTree::queues) {
                if queue.uses_tas() && !self.queues.pending(queue).is_empty() {
                    self.queues.change(queue.tree).requeue_inadmissible();
                    self.messages.recheck_after_cycle(&queue.name);
                }
            }
        }
    }

    /// Counts a new or changed admission in the cache and on the nodes, before its write is confirmed.
    pub fn assume(&mut self, id: WorkloadId, topology: Option<&TasAssignment>, now: Timestamp) {
        self.reserve_gang(id, topology);
        self.reconcile_workload(id, now);
        self.tas.update_cache(self.workloads);
    }

    /// Returns the id that the Workload had.
    pub fn remove_workload(&mut self, key: &NamespacedName) -> Option<WorkloadId> {
        let id = self.workloads.find(key)?.id;
        if let Some(mut reconciler) = self.of_workload(id) {
            reconciler.remove();
        }
        let workload = self.workloads.get(id)?;
        self.cache.bookings.forget(workload);
        let (gang, slices) = (workload.pods_key(), self.workloads.related_slices(workload));
        self.workloads.remove(id);
        self.tas.forget(id);
        if self.workloads.gang_holder(&gang).is_none() {
            self.tas.release(gang);
        }
        self.workloads.enqueue(slices);
        Some(id)
    }
}
