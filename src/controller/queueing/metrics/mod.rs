//! Metrics under Kueue's names and labels. Counters and histograms follow what happens; gauges are read off the core.

mod gauges;
mod reservations;
mod series;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;

use self::series::{Metric, MetricKind, MetricLabels, Series, label};
use super::QueueingController;
use crate::api::kueue::LocalQueue;
use crate::api::{Name, config};
use crate::controller::gate_removals::{GateRemoval, GateRemovals};
use crate::controller::lock::StateLock;
use crate::model::NamespacedName;
use crate::model::selector::Selector;
use crate::queueing::{Decisions, QueueingCore, ReservedStart, StartOutcome, WorkloadEvent, WorkloadEventKind};

const COUNTER: MetricKind = MetricKind::Counter;
const WAIT: MetricKind = MetricKind::Waits(14);

const ATTEMPTS: Metric = Metric::new("admission_attempts", COUNTER, "Rounds in which Workloads were tried");
const ATTEMPT_TIME: Metric =
    Metric::new("admission_attempt_duration_seconds", MetricKind::Latency, "Time spent on one round");
const RESERVED: Metric = Metric::new("quota_reserved_workloads", COUNTER, "Workloads that were given quota");
const ADMITTED: Metric = Metric::new("admitted_workloads", COUNTER, "Workloads that were admitted");
const FINISHED: Metric = Metric::new("finished_workloads_total", MetricKind::Untyped, "Workloads that finished");
const EVICTED: Metric = Metric::new("evicted_workloads", COUNTER, "Evictions");
const EVICTED_ONCE: Metric = Metric::new("evicted_workloads_once", COUNTER, "Workloads evicted at least once");
const PREEMPTED: Metric = Metric::new("preempted_workloads", COUNTER, "Preemptions, by the preemptor's queue");
const REPLACED: Metric = Metric::new("replaced_workload_slices", COUNTER, "Slices that a larger one replaced");
const IN_COHORT: Metric = Metric::new("cohort_subtree_admitted_workloads", COUNTER, "Admissions below the cohort");
const RESERVED_WAIT: Metric = Metric::new("quota_reserved_wait_time_seconds", WAIT, "From queueing to getting quota");
const ADMISSION_WAIT: Metric =
    Metric::new("admission_wait_time_seconds", MetricKind::Waits(16), "From queueing to admission");
const CHECKS_WAIT: Metric = Metric::new("admission_checks_wait_time_seconds", WAIT, "From getting quota to admission");
const READY_WAIT: Metric = Metric::new("ready_wait_time_seconds", WAIT, "From queueing until the pods are ready");
const START_WAIT: Metric = Metric::new("admitted_until_ready_wait_time_seconds", WAIT, "From admission to ready pods");
const READY_TO_EVICTED: Metric = Metric::new("pods_ready_to_evicted_time_seconds", WAIT, "From ready pods to eviction");
const EVICTION_TIME: Metric =
    Metric::new("workload_eviction_latency_seconds", WAIT, "From eviction until quota is free");
const GATE_REMOVAL_TIME: Metric = Metric::new(
    "pod_scheduling_gate_removal_seconds",
    MetricKind::Latency,
    "From admission until a pod's gate is removed",
);

const START_ERROR: Metric = Metric::new(
    "berth_likely_start_error_seconds",
    MetricKind::Waits(16),
    "How far from its first likely start a job that was first in line got its quota",
);
const LATEST_STARTS: Metric = Metric::new("berth_latest_starts", COUNTER, "Latest starts that were kept or missed");

#[derive(Default)]
pub(super) struct QueueMetrics {
    gate_removals: GateRemovals,
    /// Whether a ClusterQueue or a Cohort has changed, which can end a cohort that has no object.
    pub hierarchy_changed: bool,
    settings: config::Metrics,
    series: Series,
    /// The LocalQueues that have series of their own.
    locals: BTreeSet<NamespacedName>,
    /// By ClusterQueue, in the last scheduling cycle that tried anything.
    preemption_skips: BTreeMap<Name, usize>,
}

pub(super) struct QueueCollector(pub Arc<StateLock<QueueingController>>);

fn queue_labels(queue: &Name) -> MetricLabels {
    vec![label("cluster_queue", queue)]
}

fn local_labels(key: &NamespacedName) -> MetricLabels {
    vec![label("name", &key.name), label("namespace", &key.namespace)]
}

impl QueueMetrics {
    pub fn new(settings: &config::Metrics, gate_removals: GateRemovals) -> Self {
        Self { settings: settings.clone(), gate_removals, ..Self::default() }
    }

    pub fn observe_local_queue(&mut self, key: &NamespacedName, local: Option<&LocalQueue>) {
        let config::LocalQueueMetrics { enable, local_queue_selector } = &self.settings.local_queue_metrics;
        let selector = local_queue_selector.as_ref().map(Selector::from).unwrap_or_default();
        if *enable && local.is_some_and(|local| selector.matches(&local.metadata.labels.iter().flatten().collect())) {
            self.locals.insert(key.clone());
        } else if self.locals.remove(key) {
            self.series.forget(&local_labels(key));
        }
    }

    pub fn forget_queue(&mut self, name: &Name) {
        self.series.forget(&queue_labels(name));
        self.series.forget(&[label("preempting_cluster_queue", name)]);
    }

    pub fn forget_cohort(&mut self, name: &Name) {
        self.series.forget(&[label("cohort", name)]);
    }

    /// Call it before the core sees a change to a Workload, which may end its admission.
    pub fn time_gate_removals(&mut self, core: &QueueingCore) {
        for GateRemoval { gate, workload, is_group, at } in self.gate_removals.take() {
            let Some((queue, admitted)) = core.admission_of(&workload) else { continue };
            let more = [label("name", gate), label("is_group", &is_group.to_string())];
            let took = at.duration_since(admitted).as_secs_f64().max(0.0);
            self.series.add(GATE_REMOVAL_TIME, [&queue_labels(&queue), &more[..]].concat(), took);
        }
    }

    pub fn decided(&mut self, decisions: &Decisions, took: Duration, core: &QueueingCore) {
        self.time_gate_removals(core);
        if std::mem::take(&mut self.hierarchy_changed) {
            self.series
                .retain(IN_COHORT, |labels| labels.first().is_some_and(|(_, name)| core.cohort_report(name).is_some()));
        }
        if decisions.tried {
            let result = vec![label("result", if decisions.admitted { "success" } else { "inadmissible" })];
            self.series.add(ATTEMPTS, result.clone(), 1.0);
            self.series.add(ATTEMPT_TIME, result, took.as_secs_f64());
            self.preemption_skips.clear();
            for queue in &decisions.skipped_preemptors {
                *self.preemption_skips.entry(queue.clone()).or_default() += 1;
            }
        }
    }

    pub fn compare_starts(&mut self, core: &mut QueueingCore) {
        for ReservedStart { object, start } in core.take_reserved_starts() {
            tracing::debug!(workload = %object, likely = ?start.likely, latest = ?start.latest, "reserved a start");
        }
        for StartOutcome { queue, seconds_after_likely, kept_latest } in core.take_start_outcomes() {
            let labels = |name, value| [queue_labels(&queue), vec![label(name, value)]].concat();
            if let Some(error) = seconds_after_likely {
                self.series.add(
                    START_ERROR,
                    labels("started", if error > 0 { "later" } else { "earlier" }),
                    error.abs() as f64,
                );
            }
            if let Some(kept) = kept_latest {
                self.series.add(LATEST_STARTS, labels("result", "kept"), f64::from(kept));
                self.series.add(LATEST_STARTS, labels("result", "missed"), f64::from(!kept));
            }
        }
    }

    pub fn count(&mut self, event: &WorkloadEvent, core: &QueueingCore) {
        let Some(queue) = core.queue_report(&event.queue) else { return };
        let class = [label("priority_class", &event.priority_class)];
        let of_queue = |more: &[_]| [&queue_labels(queue.name), more].concat();
        match &event.kind {
            WorkloadEventKind::Reserved { waited, .. } => {
                self.add_for_queues(event, &class, &[(RESERVED, 1.0), (RESERVED_WAIT, *waited)])
            }
            WorkloadEventKind::Admitted { waited, for_checks } => {
                self.add_for_queues(event, &class, &[(ADMITTED, 1.0), (ADMISSION_WAIT, *waited)]);
                self.add_for_queues(event, &class, for_checks.map(|waited| (CHECKS_WAIT, waited)).as_slice());
                for cohort in queue.cohorts() {
                    self.series.add(IN_COHORT, [&[label("cohort", cohort)][..], &class].concat(), 1.0);
                }
            }
            WorkloadEventKind::Ready { waited, since_admission } => {
                self.add_for_queues(event, &class, &[(READY_WAIT, *waited), (START_WAIT, *since_admission)]);
            }
            WorkloadEventKind::Evicted { reason, cause, first_time, since_ready, .. } => {
                let why = [label("reason", reason), label("underlying_cause", cause)];
                let all = [&why[..], &class].concat();
                self.add_for_queues(event, &all, &[(EVICTED, 1.0)]);
                self.series.add(EVICTED_ONCE, of_queue(&all), f64::from(*first_time));
                if let Some(ran) = since_ready {
                    self.series.add(READY_TO_EVICTED, of_queue(&why), *ran);
                }
            }
            WorkloadEventKind::Preempted { cause, by_queue, .. } => {
                let labels = vec![label("preempting_cluster_queue", by_queue), label("reason", cause.code())];
                self.series.add(PREEMPTED, labels, 1.0);
            }
            WorkloadEventKind::Released { reason, took } => {
                self.series.add(EVICTION_TIME, of_queue(&[label("reason", reason)]), *took);
            }
            WorkloadEventKind::Replaced { .. } => self.series.add(REPLACED, of_queue(&[]), 1.0),
            WorkloadEventKind::Finished => self.add_for_queues(event, &class, &[(FINISHED, 1.0)]),
            WorkloadEventKind::Preempting { .. } | WorkloadEventKind::Warning { .. } | WorkloadEventKind::Expired => {}
        }
    }

    /// For the ClusterQueue, and for the LocalQueue.
    fn add_for_queues(&mut self, event: &WorkloadEvent, more: &[(&'static str, Name)], values: &[(Metric, f64)]) {
        for (metric, value) in values {
            self.series.add(*metric, [&queue_labels(&event.queue), more].concat(), *value);
            if self.locals.contains(&event.local) {
                self.series.add(metric.local(), [&local_labels(&event.local), more].concat(), *value);
            }
        }
    }
}

impl Collector for QueueCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut controller = self.0.lock();
        let QueueingController { core, metrics, has_reconciled, .. } = &mut *controller;
        metrics.time_gate_removals(core);
        let gauges = if *has_reconciled { gauges::read(core, metrics) } else { Series::default() };
        metrics.series.encode(&mut encoder)?;
        drop(controller);
        gauges.encode_and_drop(&mut encoder)
    }
}

impl fmt::Debug for QueueCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("queue metrics")
    }
}
