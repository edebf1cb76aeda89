//! Runs the queueing core against the cluster, as Kueue's scheduler loop and `pkg/controller/core` do.

mod event_handlers;
mod events;
mod metrics;
mod past;
mod patch;
mod status_writer;
mod visibility;
mod workload_writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{LimitRange, Namespace};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use tokio::time::{Instant, sleep};

use self::metrics::QueueMetrics;
use self::status_writer::{StatusKey, StatusKind, StatusWriter, StoredStatus};
pub use self::visibility::PendingWorkloads;
use self::workload_writer::{PendingWrite, WorkloadWriter};
use super::object_change::ObjectChange;
use super::placement::PlacementController;
use super::run::{self, Controller, Requests, Requeue};
use super::{Manager, decision_log};
use crate::api::kueue::{AdmissionCheck, ClusterQueue, Cohort, LocalQueue, ResourceFlavor, Topology, Workload};
use crate::api::queue_policy::QueuePolicy;
use crate::api::reservation::Reservation;
use crate::k8s::ApiError;
use crate::k8s::QUEUEING_SPACING;
use crate::k8s::events::EventRecorder;
use crate::model::{Name, NamespacedName};
use crate::queueing::{PastRun, PastUsage, QueueingCore, WorkloadEvent};

/// Deadlines are on the wall clock, which can be set while we sleep.
const MAX_SLEEP: Duration = Duration::from_secs(10);
/// Changes on the nodes alone cause a reconcile no more often than this.
const NODE_DELTA_INTERVAL: Duration = Duration::from_millis(50);
/// The capacity that waiting gangs cannot use is worked out no more often than this.
const STRANDED_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug)]
enum QueueingInput {
    Workload(ObjectChange<Workload>),
    ClusterQueue(ObjectChange<ClusterQueue>),
    LocalQueue(ObjectChange<LocalQueue>),
    Cohort(ObjectChange<Cohort>),
    ResourceFlavor(ObjectChange<ResourceFlavor>),
    Topology(ObjectChange<Topology>),
    AdmissionCheck(ObjectChange<AdmissionCheck>),
    Namespace(ObjectChange<Namespace>),
    LimitRange(ObjectChange<LimitRange>),
    RuntimeClass(ObjectChange<RuntimeClass>),
    PriorityClass(ObjectChange<PriorityClass>),
    QueuePolicy(ObjectChange<QueuePolicy>),
    Reservation(ObjectChange<Reservation>),
    PastUsage(Name, Vec<PastUsage>),
    PastRuns(Vec<PastRun>),
    NodesChanged,
    ChargesChanged,
    WorkloadWriteEnded(Box<PendingWrite>, Result<(), ApiError>),
    /// The write's back-off is over.
    WorkloadRetryDue(Box<PendingWrite>),
    StatusWriteEnded(StatusKey, Result<(), ApiError>),
}

/// Only its own task changes it. Scrapes and the visibility API read it under the lock of [`run::spawn`].
struct QueueingController {
    core: QueueingCore,
    placement: PlacementController,
    workloads: WorkloadWriter,
    statuses: StatusWriter,
    metrics: QueueMetrics,
    events: EventRecorder,
    unsynced_informers: Arc<AtomicUsize>,
    /// Until the first reconcile, the core's state is partial.
    has_reconciled: bool,
    /// A [`QueueingInput::NodesChanged`] is still to come.
    awaits_nodes: bool,
    /// The same for a [`QueueingInput::ChargesChanged`].
    awaits_charges: bool,
    next_stranded: Timestamp,
}

pub fn start(manager: &mut Manager, placement: PlacementController) -> PendingWorkloads {
    let (sender, inputs) = run::channel();
    let mut core = QueueingCore::new(manager.config.clone());
    if decision_log::is_verbose() {
        core.report_considered();
    }
    let controller = QueueingController {
        core,
        placement,
        workloads: WorkloadWriter::new(manager.api.clone()),
        statuses: StatusWriter::new(manager.api.clone()),
        metrics: QueueMetrics::new(&manager.config.metrics, manager.gate_removals.clone()),
        events: manager.events.clone(),
        unsynced_informers: event_handlers::subscribe(manager, sender.clone()),
        has_reconciled: false,
        awaits_nodes: false,
        awaits_charges: false,
        next_stranded: Timestamp::MIN,
    };
    let controller = run::spawn(manager, controller, inputs);
    if manager.config.berth.history.enabled {
        manager.spawn(run::on_own_thread(past::feed(manager.api.clone(), controller.clone(), sender)));
    }
    manager.metrics.register_collector(Box::new(metrics::QueueCollector(controller.clone())));
    PendingWorkloads::new(controller, &mut manager.informers)
}

impl Controller for QueueingController {
    type Input = QueueingInput;
    /// Bounds how long the controller stays locked.
    const BATCH: usize = 1024;
    const NAME: &str = "queueing";
    const SPACING: Duration = QUEUEING_SPACING;

    fn has_synced(&self) -> bool {
        self.unsynced_informers.load(Ordering::Acquire) == 0
    }

    /// An unreadable object counts as missing, except for the kinds that hold or use quota.
    fn handle(&mut self, input: QueueingInput, requests: &mut Requests<QueueingInput>) {
        let Self { core, statuses, metrics, .. } = self;
        metrics.time_gate_removals(core);
        metrics.hierarchy_changed |= matches!(input, QueueingInput::ClusterQueue(_) | QueueingInput::Cohort(_));
        match input {
            QueueingInput::Workload(change) => match (change.object, change.unreadable) {
                (Some(workload), _) => core.set_workload(&workload, run::now()),
                (None, Some(bad)) => {
                    let json = serde_json::from_str(bad.json.get()).unwrap_or_default();
                    core.set_unreadable_workload(&bad.metadata, &json, &bad.error, run::now());
                }
                (None, None) => core.remove_workload(&change.id),
            },
            QueueingInput::ClusterQueue(change) => {
                match &change.unreadable {
                    Some(bad) => core.set_unreadable_cluster_queue(&change.id.name, &bad.error),
                    None => core.set_cluster_queue(&change.id.name, change.object.as_deref()),
                }
                statuses.observe(StatusKind::ClusterQueue, &change, |queue| {
                    StoredStatus::ClusterQueue(queue.status.clone())
                });
                if change.object.is_none() && change.unreadable.is_none() {
                    metrics.forget_queue(&change.id.name);
                }
            }
            QueueingInput::LocalQueue(change) => {
                let key = NamespacedName::from(&change.id);
                core.set_local_queue(&key, change.object.as_deref());
                if let Some(local) = change.object.as_deref().filter(|_| !self.has_reconciled) {
                    core.adopt_past_usage(&key, local);
                }
                metrics.observe_local_queue(&key, change.object.as_deref());
                statuses
                    .observe(StatusKind::LocalQueue, &change, |queue| StoredStatus::LocalQueue(queue.status.clone()));
            }
            QueueingInput::Cohort(change) => {
                match &change.unreadable {
                    Some(bad) => core.set_unreadable_cohort(&change.id.name, &bad.error),
                    None => core.set_cohort(&change.id.name, change.object.as_deref()),
                }
                statuses.observe(StatusKind::Cohort, &change, |cohort| StoredStatus::Cohort(cohort.status.clone()));
                if change.object.is_none() && change.unreadable.is_none() {
                    metrics.forget_cohort(&change.id.name);
                }
            }
            QueueingInput::ResourceFlavor(change) => {
                core.set_flavor(&change.id.name, change.object.as_deref());
                statuses.observe(StatusKind::ResourceFlavor, &change, |_| StoredStatus::None);
            }
            QueueingInput::Topology(change) => {
                core.set_topology(&change.id.name, change.object.as_deref());
                statuses.observe(StatusKind::Topology, &change, |_| StoredStatus::None);
            }
            QueueingInput::AdmissionCheck(change) => {
                core.set_admission_check(&change.id.name, change.object.as_deref());
                statuses.observe(StatusKind::AdmissionCheck, &change, |_| StoredStatus::None);
            }
            QueueingInput::Namespace(change) => core.set_namespace(&change.id.name, change.object.as_deref()),
            QueueingInput::LimitRange(change) => core.set_limit_range(&(&change.id).into(), change.object.as_deref()),
            QueueingInput::RuntimeClass(change) => core.set_runtime_class(&change.id.name, change.object.as_deref()),
            QueueingInput::PriorityClass(change) => core.set_priority_class(&change.id.name, change.object.as_deref()),
            QueueingInput::QueuePolicy(change) => {
                match &change.unreadable {
                    Some(bad) => core.set_unreadable_queue_policy(&change.id.name, &bad.error),
                    None => core.set_queue_policy(&change.id.name, change.object.as_deref(), run::now()),
                }
                statuses.observe(StatusKind::QueuePolicy, &change, |policy| {
                    StoredStatus::QueuePolicy(policy.status.clone().unwrap_or_default())
                });
            }
            // One that cannot be read stays as it was, as it does for placement.
            QueueingInput::Reservation(change) if change.unreadable.is_some() => {}
            QueueingInput::Reservation(change) => {
                core.set_reservation(&change.id.name, change.object.as_deref(), run::now());
                statuses.observe(StatusKind::Reservation, &change, |reservation| {
                    StoredStatus::Reservation(reservation.status.clone().unwrap_or_default())
                });
            }
            QueueingInput::PastUsage(queue, usage) => core.set_past_usage(&queue, &usage, run::now()),
            QueueingInput::PastRuns(runs) => runs.into_iter().for_each(|run| core.learn_run_time(run)),
            QueueingInput::NodesChanged => self.awaits_nodes = false,
            QueueingInput::ChargesChanged => self.awaits_charges = false,
            QueueingInput::WorkloadWriteEnded(pending, result) => {
                let events = self.workloads.write_ended(*pending, result, core, &self.events, requests);
                self.record_events(&events);
            }
            QueueingInput::WorkloadRetryDue(pending) => self.workloads.retry(*pending),
            QueueingInput::StatusWriteEnded(key, result) => statuses.write_ended(key, result),
        }
    }

    fn stand_by(&mut self) -> bool {
        if self.catch_up_with_placement().is_some() {
            self.core.reconcile_without_scheduling(run::now());
            self.placement.set_job_ends(self.core.take_job_ends());
            self.core.discard_writes();
            self.core.take_changed();
        }
        self.statuses.clear_queue();
        false
    }

    fn promote(&mut self) {
        self.statuses.enqueue_all();
    }

    fn queue_depth(&self) -> usize {
        self.workloads.depth()
    }

    fn reconcile(&mut self, requests: &mut Requests<QueueingInput>) -> Requeue {
        self.has_reconciled = true;
        // Subscribed to before the nodes are read, so that no change is missed.
        let nodes_changed = self.placement.changed();
        let deadline = self.decide_and_write(requests);
        if self.core.needs_nodes() && !self.awaits_nodes {
            self.awaits_nodes = true;
            requests.start(async {
                tokio::join!(nodes_changed, sleep(NODE_DELTA_INTERVAL));
                QueueingInput::NodesChanged
            });
        }
        if !std::mem::replace(&mut self.awaits_charges, true) {
            requests.start(self.placement.clone().charges_changed().map(|()| QueueingInput::ChargesChanged));
        }
        Requeue::At(Instant::now() + deadline.map_or(MAX_SLEEP, run::time_until).min(MAX_SLEEP))
    }
}

impl QueueingController {
    /// Returns when to come back at the latest.
    fn decide_and_write(&mut self, requests: &mut Requests<QueueingInput>) -> Option<Timestamp> {
        let (began, now) = (Instant::now(), run::now());
        let Some(asked) = self.catch_up_with_placement() else { return Some(now + NODE_DELTA_INTERVAL) };
        let decisions = self.core.decide(now);
        self.placement.apply_quota_reply(self.core.quota_reply(asked));
        self.placement.set_job_ends(self.core.take_job_ends());
        self.metrics.decided(&decisions, began.elapsed(), &self.core);
        decisions.considered.iter().for_each(decision_log::considered);
        self.metrics.compare_starts(&mut self.core);
        self.record_events(&decisions.events);
        self.workloads.enqueue(decisions.writes);
        let next_explanation = self.workloads.send(&mut self.core, now, requests);
        let next_status = self.statuses.send(&mut self.core, now, requests);
        [self.core.next_deadline(), next_explanation, next_status, self.report_stranded(now)]
            .into_iter()
            .flatten()
            .min()
    }

    /// For placement's gauges. If it is too soon, returns when to try again.
    fn report_stranded(&mut self, now: Timestamp) -> Option<Timestamp> {
        if !self.core.needs_nodes() {
            return None;
        }
        // The clock may have been set back.
        if now < self.next_stranded && self.next_stranded <= now + STRANDED_INTERVAL {
            return Some(self.next_stranded);
        }
        self.next_stranded = now + STRANDED_INTERVAL;
        self.placement.set_stranded_by_gangs(self.core.stranded_nodes(now));
        None
    }

    /// Takes in the nodes and the pods' charges, and returns the queues whose free quota placement asks for.
    /// `None` while placement has yet to read the cluster.
    fn catch_up_with_placement(&mut self) -> Option<Vec<Name>> {
        if self.core.needs_nodes() {
            self.core.apply_node_delta(self.placement.take_node_delta()?);
        }
        let charges = self.placement.take_charges()?;
        if let Some(catalog) = self.placement.take_device_catalog() {
            self.core.set_device_catalog(catalog);
        }
        self.core.apply_excesses(charges.excesses);
        Some(charges.asked)
    }

    fn record_events(&mut self, events: &[WorkloadEvent]) {
        for event in events {
            events::record(event, &self.events);
            self.metrics.count(event, &self.core);
        }
    }
}
