//! Which job runs next. Pure: no I/O, async or clock.
//!
//! Give [`QueueingCore`] the objects through its `set_*` methods, then call [`QueueingCore::decide`] and
//! [`QueueingCore::next_explanation`], and carry out the [`WorkloadWrite`]s. Call them again after each change, and at
//! [`QueueingCore::next_deadline`].
//!
//! `workload` stores the Workloads, and the `reconciler` moves each into a pending `queue` or, if it holds quota, into the
//! `cache`. The `scheduler` runs cycles on snapshots of the cache, and the `admitter` carries out what they decide. `tas`
//! keeps topology assignments valid, and `status` reports on queues and explains why Workloads wait. This file only calls
//! those parts in order.

mod admitter;
mod booking;
mod cache;
mod charges;
mod devices;
mod feasibility;
mod policy;
mod queue;
mod reconciler;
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

use self::admitter::Admitter;
pub use self::booking::{ReservationReport, conflict_in_queue};
use self::cache::{Cache, ClusterQueueInfo, CohortInfo, CohortTree, QueueObjects, TreeId};
pub use self::cache::{QueueStats, WorkloadStage};
use self::charges::Leftovers;
pub use self::feasibility::FeasibilityChecker;
pub use self::policy::{BudgetBalance, PastUsage, QueuePolicyReport};
pub use self::queue::visibility::{PendingPosition, QueueRef};
use self::queue::{QueueManager, UsageHistory, visibility};
use self::reconciler::Reconciler;
pub use self::scheduler::Considered;
use self::scheduler::{CycleInput, Scheduler};
use self::status::inspect::{self, HierarchyEntry};
pub use self::status::{ChangedStatuses, ClusterQueueReport, CohortReport, LocalQueueReport, Unadmitted};
use self::status::{MessageBacklog, PendingReasons};
use self::tas::TasState;
use self::timeline::StartLog;
pub use self::timeline::{PastRun, ReservedStart, StartForecast, StartOutcome};
use self::workload::WorkloadStore;
pub use self::workload::{WorkloadChange, WorkloadEvent, WorkloadEventKind, WorkloadId, WorkloadWrite};
use crate::api::config::Config;
use crate::api::kueue;
use crate::api::reservation::Reservation;
use crate::model::booking::JobEnds;
use crate::model::reason::QueueReason;
use crate::model::{Name, NamespacedName, ObjectId, Resources};
use crate::topology::{NodeDelta, StrandedNodes};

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
        if let Some(old) = self.cache.objects.local_queues().get(key).filter(|_| local.is_none())
            && let Some((_, queue)) = self.cache.hierarchy.queue(&old.queue)
            && queue.spec.admission_fair_sharing
        {
            self.queues.change(queue.tree).pending_mut(queue.index).remove_score(key);
        }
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

    pub fn set_reservation(&mut self, name: &Name, reservation: Option<&Reservation>, now: Timestamp) {
        self.cache.bookings.set(name, reservation, now);
        self.changed.reservations.extend(reservation.map(|_| name.clone()));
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
        if let Some(id) = self.reconciler().remove_workload(&NamespacedName::from(object)) {
            self.starts.forget(id);
        }
    }

    /// Whether decisions depend on the nodes. If so, call [`Self::apply_node_delta`] before each `decide`.
    pub fn needs_nodes(&self) -> bool {
        self.tas.has_nodes() || self.cache.bookings.needs_nodes() || self.cache.objects.has_topologies()
    }

    pub fn apply_node_delta(&mut self, delta: NodeDelta) {
        if !delta.nodes.is_empty() {
            self.cache.bookings.nodes_changed();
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
        booking::follow(&mut self.reconciler(), false, now);
        let mut decisions = Decisions { events: self.workloads.take_events(), ..Decisions::default() };
        decisions.admitted = booking::admit_own_jobs(&mut self.admitter(), now);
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
        booking::follow(&mut self.reconciler(), true, now);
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
        self.messages.retain(|id| self.workloads.get(id).is_some(), |name| self.cache.objects.queue(name).is_some());
        self.leftovers.forget_ended();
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
        self.reconciler().rebuild_hierarchy();
        booking::decide(&mut self.reconciler(), now);
        self.usage_history.sample_if_due(&self.cache, now);
        self.usage_history.update_scores(&self.cache, &mut self.queues, &mut self.messages, &mut self.changed);
        self.leftovers.age(&mut self.cache, &mut self.queues, now);
        self.reorder_for_past_runs();
        let mut parts = self.reconciler();
        for id in parts.workloads.take_due(now) {
            parts.reconcile_workload(id, now);
        }
        parts.reconcile_gangs(now);
        policy::apply(&mut parts, now);
    }

    fn reconciler(&mut self) -> Reconciler<'_> {
        self.admitter().parts
    }

    fn admitter(&mut self) -> Admitter<'_> {
        let Self { config, workloads, cache, leftovers, queues, tas, usage_history, starts, messages, changed, .. } =
            self;
        let parts = Reconciler { config, workloads, cache, leftovers, queues, tas, usage_history, messages, changed };
        Admitter { parts, starts }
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
        self.admitter().carry_out(id, &result, now);
        decisions.admitted |= !result.admissions.is_empty();
        decisions.skipped_preemptors.extend(result.skipped_preemptors);
        result.heads
    }

    /// Call it after each `decide`, before its writes are sent.
    pub fn take_job_ends(&mut self) -> JobEnds {
        self.cache.bookings.job_ends.take()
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

    pub fn reservation_report(&self, name: &Name) -> Option<ReservationReport<'_>> {
        ReservationReport::of(name, &self.cache.bookings)
    }

    /// By name.
    pub fn reservation_reports(&self) -> impl Iterator<Item = ReservationReport<'_>> {
        self.cache.bookings.names().filter_map(|name| self.reservation_report(name))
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
