//! The state of the queues at the time of a scrape.

use super::series::{Metric, MetricKind, MetricLabels, Series, label};
use super::{QueueMetrics, local_labels, queue_labels};
use crate::api::Name;
use crate::api::small_map::SmallMap;
use crate::model::reason::InactiveReason;
use crate::model::{Amount, NamespacedName};
use crate::queueing::{
    ClusterQueueReport, CohortReport, LocalQueueReport, QueuePolicyReport, QueueStats, QueueingCore, WorkloadStage,
};

const fn gauge(name: &'static str, help: &'static str) -> Metric {
    Metric::new(name, MetricKind::Gauge, help)
}

const PENDING: Metric = gauge("pending_workloads", "Waiting Workloads: for their turn (active), or for a change");
const UNADMITTED: Metric =
    gauge("unadmitted_workloads", "Workloads that are not admitted, by what their conditions say");
const RESERVING: Metric = gauge("reserving_active_workloads", "Unfinished Workloads that hold quota");
const RUNNING: Metric = gauge("admitted_active_workloads", "Unfinished Workloads that are admitted");
const FINISHED: Metric = gauge("finished_workloads", "Finished Workloads that still exist");
const SKIPS: Metric = gauge("admission_cycle_preemption_skips", "Preemptors that had to yield in the last round");
const QUEUE_STATUS: Metric = gauge("cluster_queue_status", "1 for the state that the ClusterQueue is in");
const QUEUE_INFO: Metric = gauge("cluster_queue_info", "The ClusterQueue's place in its cohort tree");
const QUEUE_SHARE: Metric = gauge("cluster_queue_weighted_share", "Thousandths borrowed, divided by the weight");
const QUEUE_RESERVED: Metric = gauge("cluster_queue_resource_reservation", "Held by all Workloads with quota");
const QUEUE_USED: Metric = gauge("cluster_queue_resource_usage", "Held by admitted Workloads");
const QUEUE_PENDING: Metric = gauge("cluster_queue_resource_pending", "Asked for by the pending Workloads");
const NOMINAL: Metric = gauge("cluster_queue_nominal_quota", "The queue's own quota");
const BORROWING: Metric = gauge("cluster_queue_borrowing_limit", "The most that the queue may borrow");
const LENDING: Metric = gauge("cluster_queue_lending_limit", "The most that the queue lends");
const LOCAL_STATUS: Metric = gauge("status", "1 for the value of the LocalQueue's Active condition");
const LOCAL_RESERVED: Metric = gauge("resource_reservation", "Held by all Workloads with quota");
const LOCAL_USED: Metric = gauge("resource_usage", "Held by admitted Workloads");
const LOCAL_PAST: Metric = gauge("admission_fair_sharing_usage", "Weighted past usage; the lowest goes first");
const COHORT_INFO: Metric = gauge("cohort_info", "The cohort's place in its tree");
const COHORT_SHARE: Metric = gauge("cohort_weighted_share", "Thousandths borrowed, divided by the weight");
const COHORT_QUOTA: Metric = gauge("cohort_subtree_quota", "The cohort's own quota and what its children lend");
const COHORT_RESERVED: Metric = gauge("cohort_subtree_resource_reservations", "Held in the queues below the cohort");
const COHORT_RUNNING: Metric = gauge("cohort_subtree_admitted_active_workloads", "Admitted below the cohort");

const BUDGET: Metric = gauge("berth_budget_resource_hours", "A QueuePolicy's budget, and what is spent and committed");
const HELD_BACK: Metric = gauge("berth_policy_held_workloads", "Workloads that a user's cap or the budget holds back");

fn of_policy(series: &mut Series, policy: &QueuePolicyReport) {
    let labels = queue_labels(policy.name);
    for (cause, count) in [("user_cap", policy.capped), ("budget", policy.out_of_budget)] {
        series.add(HELD_BACK, with(&labels, &[("cause", cause)]), count as f64);
    }
    for balance in &policy.budget {
        for (part, amount) in [("budget", balance.budget), ("spent", balance.spent), ("committed", balance.committed)] {
            series.add(
                BUDGET,
                with(&labels, &[("resource", balance.resource), ("part", part)]),
                amount.as_f64() / 3600.0,
            );
        }
    }
}

pub(super) fn read(core: &QueueingCore, metrics: &QueueMetrics) -> Series {
    let mut series = Series::default();
    for cohort in core.cohort_reports() {
        of_cohort(&mut series, &cohort);
    }
    super::reservations::read(&mut series, core);
    for policy in core.policy_reports() {
        of_policy(&mut series, &policy);
    }
    let untried = core.untried_workloads();
    for queue in core.queue_reports() {
        of_queue(&mut series, &queue, untried.queues.get(queue.name).copied().unwrap_or(0));
        let skips = metrics.preemption_skips.get(queue.name).copied().unwrap_or(0);
        series.add(SKIPS, queue_labels(queue.name), skips as f64);
        if metrics.settings.enable_cluster_queue_resources {
            of_queue_resources(&mut series, &queue, core);
        }
    }
    for (key, local) in metrics.locals.iter().filter_map(|key| Some((key, core.local_report(key)?))) {
        of_local(&mut series, key, &local, untried.locals.get(key).copied().unwrap_or(0));
        of_unadmitted(
            &mut series,
            UNADMITTED.local(),
            &with(&local_labels(key), &[("cluster_queue", local.queue)]),
            local.stats,
        );
    }
    series
}

fn with(labels: &MetricLabels, more: &[(&'static str, &str)]) -> MetricLabels {
    labels.iter().cloned().chain(more.iter().map(|(key, value)| label(key, value))).collect()
}

fn amount_of(sums: &SmallMap<(Name, Name), Amount>, flavor: &Name, resource: &Name) -> f64 {
    sums.get(&(flavor.clone(), resource.clone())).map_or(0.0, |amount| amount.as_f64())
}

/// `variant` picks the metric for ClusterQueues or its twin for LocalQueues.
fn of_stats(
    series: &mut Series,
    variant: fn(Metric) -> Metric,
    labels: &MetricLabels,
    stats: &QueueStats,
    untried: usize,
) {
    let active = stats.count(WorkloadStage::BehindHead) + untried;
    for (status, count) in [("active", active), ("inadmissible", stats.pending().saturating_sub(active))] {
        series.add(variant(PENDING), with(labels, &[("status", status)]), count as f64);
    }
    series.add(variant(RESERVING), labels.clone(), stats.reserving() as f64);
    series.add(variant(RUNNING), labels.clone(), stats.running() as f64);
    series.add(variant(FINISHED), labels.clone(), stats.count(WorkloadStage::Finished) as f64);
}

fn of_unadmitted(series: &mut Series, metric: Metric, labels: &MetricLabels, stats: &QueueStats) {
    for (why, count) in &stats.unadmitted {
        let (reason, cause) = why.labels();
        series.add(metric, with(labels, &[("reason", reason), ("underlying_cause", cause)]), *count as f64);
    }
}

fn of_queue(series: &mut Series, queue: &ClusterQueueReport, untried: usize) {
    let labels = queue_labels(queue.name);
    of_stats(series, |metric| metric, &labels, queue.stats, untried);
    of_unadmitted(series, UNADMITTED, &labels, queue.stats);
    let state = match queue.inactive {
        None => "active",
        Some(InactiveReason::Terminating) => "terminating",
        Some(_) => "pending",
    };
    for status in ["pending", "active", "terminating"] {
        series.add(QUEUE_STATUS, with(&labels, &[("status", status)]), f64::from(status == state));
    }
    let [parent, root] = [queue.cohorts().next(), queue.cohorts().last()].map(|name| name.map_or("", Name::as_str));
    series.add(QUEUE_INFO, with(&labels, &[("parent_cohort", parent), ("root_cohort", root)]), 1.0);
    if let Some(share) = queue.share {
        // Kueue has NaN for a queue of weight 0 that borrows, and infinity for such a cohort.
        let share = Some(share.exact()).filter(|share| share.is_finite()).unwrap_or(f64::NAN);
        series.add(QUEUE_SHARE, with(&labels, &[("cohort", parent)]), share);
    }
    for labels in queue.cohorts().map(|cohort| vec![label("cohort", cohort)]) {
        for ((flavor, resource), amount) in &queue.stats.reserved {
            series.add(COHORT_RESERVED, with(&labels, &[("flavor", flavor), ("resource", resource)]), amount.as_f64());
        }
        series.add(COHORT_RUNNING, labels, queue.stats.running() as f64);
    }
}

fn of_queue_resources(series: &mut Series, queue: &ClusterQueueReport, core: &QueueingCore) {
    let (labels, cohort) = (queue_labels(queue.name), queue.cohorts().next().map_or("", Name::as_str));
    for (flavor, resource, limits) in queue.quotas() {
        let labels = with(&labels, &[("cohort", cohort), ("flavor", flavor), ("resource", resource)]);
        let limit = |limit: Option<Amount>| limit.map_or(f64::INFINITY, Amount::as_f64);
        series.add(QUEUE_RESERVED, labels.clone(), amount_of(&queue.stats.reserved, flavor, resource));
        series.add(QUEUE_USED, labels.clone(), amount_of(&queue.stats.admitted, flavor, resource));
        series.add(NOMINAL, labels.clone(), limits.nominal.as_f64());
        series.add(BORROWING, labels.clone(), limit(limits.borrowing));
        series.add(LENDING, labels, limit(limits.lending));
    }
    for (resource, amount) in core.pending_resources(queue).iter() {
        series.add(QUEUE_PENDING, with(&labels, &[("resource", resource)]), amount.as_f64());
    }
}

fn of_local(series: &mut Series, key: &NamespacedName, local: &LocalQueueReport, untried: usize) {
    let labels = local_labels(key);
    of_stats(series, Metric::local, &labels, local.stats, untried);
    let state = if local.inactive.is_none() { "True" } else { "False" };
    for active in ["True", "False", "Unknown"] {
        series.add(LOCAL_STATUS.local(), with(&labels, &[("active", active)]), f64::from(active == state));
    }
    for (flavor, resource) in local.flavor_resources() {
        let labels = with(&labels, &[("flavor", flavor), ("resource", resource)]);
        series.add(LOCAL_RESERVED.local(), labels.clone(), amount_of(&local.stats.reserved, flavor, resource));
        series.add(LOCAL_USED.local(), labels, amount_of(&local.stats.admitted, flavor, resource));
    }
    if let Some((score, _)) = local.past_usage {
        series.add(LOCAL_PAST.local(), with(&labels, &[("cluster_queue", local.queue)]), score);
    }
}

fn of_cohort(series: &mut Series, cohort: &CohortReport) {
    let (labels, parent) = (vec![label("cohort", cohort.name)], cohort.parent().map_or("", Name::as_str));
    series.add(COHORT_INFO, with(&labels, &[("parent_cohort", parent), ("root_cohort", cohort.root())]), 1.0);
    for (flavor, resource, total) in cohort.quotas() {
        let labels = with(&labels, &[("flavor", flavor), ("resource", resource)]);
        series.add(COHORT_QUOTA, labels.clone(), total.as_f64());
        series.add(COHORT_RESERVED, labels, 0.0);
    }
    if let Some(share) = cohort.share {
        series.add(COHORT_SHARE, labels, share.exact());
    }
}
