//! Which job runs next. Pure: no I/O, async or clock.
//!
//! Give [`QueueingCore`] the objects through its `set_*` methods, then call [`QueueingCore::decide`] and
//! [`QueueingCore::next_explanation`], and carry out the [`WorkloadWrite`]s. Call them again after each change, and at
//! [`QueueingCore::next_deadline`].
//!
//! `workload` stores the Workloads, and reconciles each into a pending `queue` or, if it holds quota, into the `cache`.
//! The `scheduler` runs cycles on snapshots of the cache. `tas` keeps topology assignments valid, and `status` reports
//! on queues and explains why Workloads wait. This file only calls those parts in order.

mod booking;
mod cache;
mod charges;
mod devices;
mod feasibility;
mod policy;
mod queue;
mod scheduler;
pub mod status;
mod tas;
#[cfg(test)]
mod tests;
mod timeline;
mod workload;

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{LimitRange, Namespace};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

pub use self::booking::{ReservationReport, conflict_in_queue};
use self::cache::{Cache, ClusterQueueInfo, CohortInfo, CohortTree, HierarchyKey, QueueObjects, TreeId};
pub use self::cache::{QueueStats, WorkloadStage};
use self::charges::Leftovers;
pub use self::feasibility::FeasibilityChecker;
pub use self::policy::{BudgetBalance, PastUsage, QueuePolicyReport};
pub use self::queue::visibility::{PendingPosition, QueueRef};
use self::queue::{QueueManager, UsageHistory, visibility};
pub use self::scheduler::Considered;
use self::scheduler::{AdmissionDecision, CycleInput, PreemptionDecision, Scheduler};
use self::status::inspect::{self, HierarchyEntry};
pub use self::status::{ChangedStatuses, ClusterQueueReport, CohortReport, LocalQueueReport, Unadmitted};
use self::status::{MessageBacklog, PendingReasons};
use self::tas::{GangUpdate, TasState};
use self::timeline::StartLog;
pub use self::timeline::{PastRun, ReservedStart, StartForecast, StartOutcome};
pub use self::workload::{WorkloadChange, WorkloadEvent, WorkloadEventKind, WorkloadId, WorkloadWrite};
use self::workload::{WorkloadReconciler, WorkloadStore};
use crate::api::config::Config;
use crate::api::kueue;
use crate::model::reason::QueueReason;
use crate::model::{Name, NamespacedName, ObjectId, Resources};
use crate::topology::{NodeDelta, StrandedNodes, TasAssignment};

/// How many heads one `decide` tries, so that writes go out and events come in during a long search.
const HEADS_PER_CALL: usize = 4096;
/// How many messages one `next_explanation` finds up to date before it returns.
const MESSAGES_PER_CALL: usize = 1024;

/// The queues of one cluster.
#[derive(Clone, Default)]
pub struct QueueingCore {
    config: Arc<Config>,
    workloads: WorkloadStore,
    cache: Cache,
    leftovers: Leftovers,
    queues: QueueManager,
    scheduler: Scheduler,
    tas: TasState,
    usage_history: UsageHistory,
    starts: StartLog,
    messages: MessageBacklog,
    changed: ChangedStatuses,
}

/// What one call of [`QueueingCore::decide`] came to.
#[derive(Debug, Default)]
pub struct Decisions {
    pub writes: Vec<WorkloadWrite>,
    /// What others did, as seen since the last call.
    pub events: Vec<WorkloadEvent>,
    /// Whether any Workload was tried, and whether any got quota.
    pub tried: bool,
    pub admitted: bool,
    /// ClusterQueues whose head lost its victims, or their capacity, to another queue's.
    pub skipped_preemptors: Vec<Name>,
    /// Empty unless [`QueueingCore::report_considered`] was called.
    pub considered: Vec<Considered>,
}

fn cannot_read(error: &str) -> Option<String> {
    Some(format!("it cannot be read ({error}); fix or delete it"))
}

/// Event handlers. Each takes `None` for an object that is gone, and only notes what has to be reconciled.
impl QueueingCore {
    pub fn new(config: Arc<Config>) -> Self {
        let cache = Cache { objects: QueueObjects::new(config.clone()), ..Cache::default() };
        Self { config, cache, ..Self::default() }
    }

    pub fn report_considered(&mut self) {
        self.scheduler.reports_considered = true;
    }

    pub fn set_cluster_queue(&mut self, name: &Name, queue: Option<&kueue::ClusterQueue>) {
        self.cache.objects.set_queue(name, queue.map(ClusterQueueInfo::of));
    }

    /// The ClusterQueue keeps the quota that it had, and admits nothing.
    pub fn set_unreadable_cluster_queue(&mut self, name: &Name, error: &str) {
        let last = self.cache.objects.queue(name).map(|spec| ClusterQueueInfo::clone(spec)).unwrap_or_default();
        self.cache.objects.set_queue(name, Some(ClusterQueueInfo { defect: cannot_read(error), ..last }));
    }

    pub fn set_cohort(&mut self, name: &Name, cohort: Option<&kueue::Cohort>) {
        self.cache.objects.set_cohort(name, cohort.map(CohortInfo::of));
    }

    /// The Cohort's limits are unknown, so the queues below it admit nothing.
    pub fn set_unreadable_cohort(&mut self, name: &Name, error: &str) {
        let last = self.cache.objects.cohort(name).cloned().unwrap_or_default();
        self.cache.objects.set_cohort(name, Some(CohortInfo { defect: cannot_read(error), ..last }));
    }

    pub fn set_flavor(&mut self, name: &Name, flavor: Option<&kueue::ResourceFlavor>) {
        self.cache.objects.set_flavor(name, flavor);
    }

    pub fn set_topology(&mut self, name: &Name, topology: Option<&kueue::Topology>) {
        self.cache.objects.set_topology(name, topology);
    }

    pub fn set_admission_check(&mut self, name: &Name, check: Option<&kueue::AdmissionCheck>) {
        self.cache.objects.set_admission_check(name, check);
    }

    pub fn set_local_queue(&mut self, key: &NamespacedName, local: Option<&kueue::LocalQueue>) {
        if self.cache.objects.set_local_queue(key, local) {
            self.usage_history.set_local_queue(key, local);
            self.workloads.enqueue(self.cache.usage.local(key).workloads());
        }
    }

    /// For a standby, which admits nothing and so cannot work out past usage: takes it from the leader's status.
    pub fn adopt_past_usage(&mut self, key: &NamespacedName, local: &kueue::LocalQueue) {
        if local.status.fair_sharing.as_ref().is_some_and(|status| status.admission_fair_sharing_status.is_some()) {
            self.usage_history.set_local_queue(key, None);
            self.usage_history.set_local_queue(key, Some(local));
        }
    }

    pub fn set_namespace(&mut self, name: &Name, namespace: Option<&Namespace>) {
        if self.cache.objects.set_namespace(name, namespace) {
            self.workloads.enqueue(self.cache.usage.workloads_in(name));
        }
    }

    pub fn set_limit_range(&mut self, key: &NamespacedName, range: Option<&LimitRange>) {
        if self.cache.objects.set_limit_range(key, range) {
            self.workloads.enqueue(self.cache.usage.workloads_in(&key.namespace));
        }
    }

    pub fn set_runtime_class(&mut self, name: &Name, class: Option<&RuntimeClass>) {
        if self.cache.objects.set_runtime_class(name, class) {
            self.workloads.enqueue_users_of(name);
        }
    }

    pub fn set_workload(&mut self, workload: &kueue::Workload, now: Timestamp) {
        self.messages.charge_if_new(workload, now);
        self.workloads.set(workload, now);
    }

    /// Keeps what can still be read, so that the quota that the Workload holds stays taken.
    pub fn set_unreadable_workload(&mut self, metadata: &ObjectMeta, json: &Value, error: &str, now: Timestamp) {
        self.workloads.set_unreadable(metadata, json, error, now);
    }

    pub fn remove_workload(&mut self, object: &ObjectId) {
        let key = NamespacedName::from(object);
        let Some(id) = self.workloads.find(&key).map(|workload| workload.id) else { return };
        if let Some(mut reconciler) = self.reconciler(id) {
            reconciler.remove();
        }
        let Some(workload) = self.workloads.get(id) else { return };
        self.cache.bookings.forget(workload);
        let (gang, slices) = (workload.pods_key(), self.workloads.related_slices(workload));
        self.workloads.remove(id);
        self.starts.forget(id);
        if self.workloads.gang_holder(&gang).is_none() {
            self.tas.release(gang);
        }
        self.workloads.enqueue(slices);
    }

    /// Whether decisions depend on the nodes. If so, call [`Self::apply_node_delta`] before each `decide`.
    pub fn needs_nodes(&self) -> bool {
        self.tas.has_nodes() || self.cache.bookings.needs_nodes() || self.cache.objects.has_topologies()
    }

    pub fn apply_node_delta(&mut self, delta: NodeDelta) {
        if !delta.nodes.is_empty() {
            self.booked_nodes_changed();
        }
        self.tas.apply_node_delta(delta);
    }

    /// The write has certainly not been made, and no newer version of the object will show that.
    pub fn write_refused(&mut self, write: &WorkloadWrite, error: String, now: Timestamp) {
        self.workloads.write_refused(write, error, now);
    }

    /// Whether the write could still succeed, as far as we know.
    pub fn is_current(&self, write: &WorkloadWrite) -> bool {
        self.workloads.is_current(write)
    }
}

/// Decisions.
impl QueueingCore {
    /// Reconciles what has changed, runs scheduling cycles, and returns the writes that follow from both.
    pub fn decide(&mut self, now: Timestamp) -> Decisions {
        self.reconcile(now);
        self.stop_overdue_leftovers(now);
        self.follow_bookings(false, now);
        let mut decisions = Decisions { events: self.workloads.take_events(), ..Decisions::default() };
        self.admit_booked(&mut decisions, now);
        let mut heads = 0;
        while heads < HEADS_PER_CALL && !self.cache.is_admission_blocked() {
            let Some(tree) = self.queues.next_tree_to_schedule(now) else { break };
            self.refresh_plan(tree, now);
            heads += self.run_cycle(tree, &mut decisions, now);
            self.note_reserved_starts(tree, now);
        }
        Decisions { writes: self.workloads.take_writes(), tried: heads > 0, ..decisions }
    }

    /// Reconciles as `decide` does, but admits and preempts nothing, and reports no events. The writes that have
    /// become due are left for a later `decide`, on this core or on a clone.
    pub fn reconcile_without_scheduling(&mut self, now: Timestamp) {
        self.reconcile(now);
        self.follow_bookings(true, now);
        self.refresh_plans(now);
        self.workloads.take_events();
        self.workloads.compact_writes();
    }

    /// For a standby. Undoes the changes that `reconcile_without_scheduling` has left to be written, as their cause may
    /// have passed since. Those that are still due are made again.
    pub fn discard_writes(&mut self) {
        for id in self.workloads.discard_writes() {
            self.tas.check_soon(id);
        }
        self.messages.retain(|id| self.workloads.get(id).is_some());
    }

    /// When `decide` has something to do even if nothing changes. It may be in the past.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let cycle = self.queues.next_deadline().filter(|_| !self.cache.is_admission_blocked());
        let deadlines =
            [cycle, self.workloads.next_deadline(), self.usage_history.next_sample(), self.tas.next_deadline()];
        deadlines
            .into_iter()
            .flatten()
            .chain(self.cache.policies.next_deadline())
            .chain(self.cache.bookings.next_deadline())
            .min()
    }

    /// Takes in all changes since the last call, and the passing of time.
    fn reconcile(&mut self, now: Timestamp) {
        self.rebuild_hierarchy();
        self.decide_bookings(now);
        self.usage_history.sample_if_due(&self.cache, now);
        self.usage_history.update_scores(&self.cache, &mut self.queues, &mut self.messages, &mut self.changed);
        self.age_leftovers(now);
        self.reorder_for_past_runs();
        for id in self.workloads.take_due(now) {
            self.reconcile_workload(id, now);
        }
        self.reconcile_gangs(now);
        self.apply_policies(now);
    }

    fn rebuild_hierarchy(&mut self) {
        let changed = self.cache.objects.take_changed();
        if changed.is_empty() {
            return;
        }
        // The Workloads of a changed ClusterQueue leave its tree, and are reconciled into the new one.
        let ids =
            changed.iter().filter_map(HierarchyKey::queue).flat_map(|name| self.cache.usage.queue(name).workloads());
        for id in ids.collect::<Vec<_>>() {
            if let Some(mut reconciler) = self.reconciler(id) {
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
        self.reclassify_for_backfill(&rebuilt);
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

    fn reconciler(&mut self, id: WorkloadId) -> Option<WorkloadReconciler<'_>> {
        let Self { workloads, config, cache, queues, messages, changed, .. } = self;
        Some(WorkloadReconciler { workload: workloads.get_mut(id)?, config, cache, queues, messages, changed })
    }

    fn reconcile_workload(&mut self, id: WorkloadId, now: Timestamp) {
        self.workloads.link_slices(id);
        let due = self.reconciler(id).and_then(|mut reconciler| reconciler.reconcile(now));
        self.workloads.set_timer(id, due);
        self.learn_from(id);
        let Some(workload) = self.workloads.get(id) else { return self.add_leftover_to_tree(id) };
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

    fn reconcile_gangs(&mut self, now: Timestamp) {
        self.tas.update_cache(&self.workloads);
        for id in self.tas.take_due(now) {
            match self.tas.reconcile_assignment(id, &mut self.workloads, &self.cache.objects, now) {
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

    /// Runs cycles up to one that decides something, and carries that out. Returns how many heads it tried.
    fn run_cycle(&mut self, id: TreeId, decisions: &mut Decisions, now: Timestamp) -> usize {
        let Some(tree) = self.cache.hierarchy.tree(id) else { return 0 };
        let strategies = self.config.fair_sharing.as_ref().map_or(&[][..], |sharing| &sharing.preemption_strategies);
        // Trees take turns cycle by cycle, which matters where they share nodes.
        let max_heads = if self.queues.has_cycle_due() { 0 } else { HEADS_PER_CALL };
        let (topology, bookings) = (self.tas.cache(), &self.cache.bookings);
        let input = CycleInput { tree, topology, strategies, bookings, now, max_heads };
        let result = self.scheduler.schedule(&input, self.queues.tree_mut(id));
        if result.again {
            self.queues.request_cycle(id);
        }
        self.messages.cycle_ran(tree);
        decisions.considered.extend(result.considered.iter().map(|head| head.named(&self.workloads)));
        for workload in result.new_reasons.iter().filter_map(|id| self.workloads.get(*id)) {
            self.messages.mark_stale(workload);
        }
        for of_preemptor in result.preemptions.chunk_by(|a, b| a.preemptor == b.preemptor) {
            let mut summary = PreemptionDecision::summary(of_preemptor, &self.workloads);
            for preemption in of_preemptor {
                self.preempt(id, preemption, &mut summary, now);
            }
        }
        for admission in &result.admissions {
            if !self.cache.is_admission_blocked() {
                self.admit(admission, now);
            }
        }
        decisions.admitted |= !result.admissions.is_empty();
        decisions.skipped_preemptors.extend(result.skipped_preemptors);
        result.heads
    }

    /// The first victim that is a Workload takes the `summary` of them all.
    fn preempt(&mut self, tree: TreeId, decision: &PreemptionDecision, summary: &mut Option<String>, now: Timestamp) {
        self.preempt_leftover(decision.victim);
        if let [Some(preemptor), Some(victim)] = self.workloads.get_two_mut(decision.preemptor, decision.victim) {
            decision.evict(preemptor, victim, summary.take(), now);
            self.messages.mark_stale(preemptor);
            self.queues.tree_mut(tree).loop_guard.evicting(decision.preemptor, decision.victim);
            self.reconcile_workload(decision.victim, now);
        }
    }

    fn admit(&mut self, decision: &AdmissionDecision, now: Timestamp) {
        let id = decision.entry.order.id;
        let Some((tree, queue)) = self.cache.hierarchy.queue(&decision.queue) else { return };
        if !self.cache.bookings.still_allow(tree, queue, decision, now) {
            return;
        }
        // An earlier admission of the same cycle may have reached a user's cap, or used up the budget.
        if self.queues.pending(queue).is_parked(&decision.entry.class) {
            return;
        }
        // The same cycle may have preempted the slice whose quota this one counts on.
        let Some(workload) = self.workloads.get_mut(id).filter(|it| it.slice_obstacle().is_none()) else { return };
        decision.reserve_quota(workload, queue, now);
        if let (Some(local), Some(settings)) = (&decision.entry.class.sub_queue, &self.config.admission_fair_sharing) {
            self.usage_history.charge(local, &workload.added_usage(), settings);
        }
        if !queue.spec.backfills() {
            decision.mark_overtaken(self.queues.pending(queue), &mut self.workloads, &mut self.messages, now);
        }
        self.starts.started(id, &queue.name, now);
        self.assume(id, decision.topology.as_ref(), now);
        self.usage_history.update_scores(&self.cache, &mut self.queues, &mut self.messages, &mut self.changed);
        self.apply_policies(now);
        self.messages.charge_admission_write(now);
    }

    /// Counts a new or changed admission in the cache and on the nodes, before its write is confirmed.
    fn assume(&mut self, id: WorkloadId, topology: Option<&TasAssignment>, now: Timestamp) {
        self.reserve_gang(id, topology);
        self.reconcile_workload(id, now);
        self.tas.update_cache(&self.workloads);
    }

    /// The next message to bring up to date. These writes matter less than those of `decide`.
    pub fn next_explanation(&mut self, now: Timestamp) -> Option<WorkloadWrite> {
        if self.next_explanation_time()? > now {
            return None;
        }
        self.messages.collect_stale(&self.cache, &self.queues, &self.workloads, now);
        for _ in 0..MESSAGES_PER_CALL {
            let id = self.messages.pop()?;
            let workload = self.workloads.get(id).filter(|workload| MessageBacklog::may_write(workload, now));
            if let Some(why) = workload.and_then(|workload| self.pending_reasons().explain(workload, now))
                && let Some(write) = self.messages.write(self.workloads.get_mut(id)?, &why, &self.cache.objects, now)
            {
                return Some(write);
            }
        }
        None
    }

    /// When `next_explanation` may have something. It may be in the past.
    pub fn next_explanation_time(&self) -> Option<Timestamp> {
        let has_cycles_to_run = self.queues.has_cycle_due() && !self.cache.is_admission_blocked();
        self.messages.next_deadline().filter(|_| !has_cycles_to_run)
    }
}

/// Questions. The answers are as of the last `decide` or `reconcile_without_scheduling`.
impl QueueingCore {
    fn pending_reasons(&self) -> PendingReasons<'_> {
        PendingReasons { cache: &self.cache, queues: &self.queues, workloads: &self.workloads, tas: &self.tas }
    }

    /// Why the Workload is not admitted; `None` if it is, has finished or does not exist.
    pub fn why(&self, workload: &NamespacedName, now: Timestamp) -> Option<QueueReason> {
        self.pending_reasons().explain(self.workloads.find(workload)?, now)
    }

    pub fn stranded_nodes(&self, now: Timestamp) -> StrandedNodes {
        self.pending_reasons().stranded_nodes(now)
    }

    /// `None` if there is no such queue. Workloads that something holds back are listed by their rank too.
    pub fn pending(&self, queue: &QueueRef) -> Option<Vec<PendingPosition<'_>>> {
        visibility::pending_workloads(queue, &self.cache, &self.queues, &self.workloads)
    }

    /// What all of a Workload's pods count for, with defaults and transformations.
    pub fn total_requests(&self, workload: &NamespacedName) -> Option<Resources> {
        let mut total = Resources::default();
        for (_, requests) in self.workloads.find(workload)?.total_requests(&self.cache.objects)?.by_pod_set() {
            total.add(&requests);
        }
        Some(total)
    }

    pub fn take_changed(&mut self) -> ChangedStatuses {
        let mut changed = std::mem::take(&mut self.changed);
        // Under fair sharing, a ClusterQueue's usage changes the share of each cohort above it.
        if self.config.fair_sharing.is_some() {
            for report in changed.queues.iter().filter_map(|name| self.queue_report(name)) {
                changed.cohorts.extend(report.cohorts().cloned());
            }
        }
        changed
    }

    pub fn queue_report(&self, name: &Name) -> Option<ClusterQueueReport<'_>> {
        ClusterQueueReport::of(name, &self.cache, &self.queues)
    }

    pub fn queue_reports(&self) -> impl Iterator<Item = ClusterQueueReport<'_>> {
        self.cache.objects.queue_names().filter_map(|name| self.queue_report(name))
    }

    pub fn cohort_report(&self, name: &Name) -> Option<CohortReport<'_>> {
        CohortReport::of(name, &self.cache)
    }

    /// For implicit cohorts as well.
    pub fn cohort_reports(&self) -> impl Iterator<Item = CohortReport<'_>> {
        self.cache.hierarchy.trees().flat_map(CohortTree::cohorts).filter_map(|(_, name)| self.cohort_report(name))
    }

    pub fn local_report(&self, key: &NamespacedName) -> Option<LocalQueueReport<'_>> {
        LocalQueueReport::of(key, &self.cache, &self.usage_history)
    }

    /// The root of each tree, by name.
    pub fn hierarchy_roots(&self) -> Vec<HierarchyEntry> {
        inspect::hierarchy_roots(&self.cache.hierarchy)
    }

    /// What a ClusterQueue could take now, by resource group, flavor and resource.
    pub fn free_quota(&self, queue: &Name) -> Vec<Vec<(Name, Resources)>> {
        self.cache.hierarchy.queue(queue).map(|(tree, queue)| inspect::free_quota(tree, queue)).unwrap_or_default()
    }

    pub fn is_flavor_in_use(&self, flavor: &str) -> bool {
        self.cache.objects.queues_with_flavor(flavor).next().is_some()
    }

    pub fn is_topology_in_use(&self, topology: &str) -> bool {
        self.cache.objects.flavors_with_topology(topology).next().is_some()
    }

    pub fn is_check_in_use(&self, check: &str) -> bool {
        self.cache.objects.queues_with_check(check).next().is_some()
    }
}
