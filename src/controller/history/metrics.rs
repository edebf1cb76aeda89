//! Counters of what history records, and the state of its store.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::time::Instant;

use crate::history::{JobRecord, Outcome, ResourceTime, UsageTable};
use crate::model::Name;

/// Enough for the last usage of a deleted namespace to be counted and scraped.
const KEPT_AFTER_DELETION: Duration = Duration::from_mins(15);

type UsageLabels = [(&'static str, String); 4];
type Seconds = Family<UsageLabels, Counter<f64, AtomicU64>>;

#[derive(Default)]
pub(super) struct HistoryMetrics {
    used: Seconds,
    borrowed: Seconds,
    preempted: Seconds,
    ended: Family<[(&'static str, String); 2], Counter>,
    namespaces: HashMap<Name, NamespaceSeries>,
    pub bytes: Gauge,
    pub failures: Counter,
    pub lost_jobs: Counter,
}

#[derive(Default)]
struct NamespaceSeries {
    labels: HashSet<UsageLabels>,
    deleted: Option<Instant>,
}

impl HistoryMetrics {
    pub fn new(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        let seconds = [
            ("berth_resource_seconds", "Quota that admitted jobs held, times seconds", &metrics.used),
            ("berth_borrowed_resource_seconds", "The part of that above the nominal quota", &metrics.borrowed),
            ("berth_preempted_resource_seconds", "The part of that in runs that were preempted", &metrics.preempted),
        ];
        for (name, help, family) in seconds {
            registry.register(name, help, family.clone());
        }
        registry.register("berth_jobs_ended", "Jobs that have ended, by outcome", metrics.ended.clone());
        registry.register("berth_history_bytes", "The size of all stored history", metrics.bytes.clone());
        registry.register("berth_history_failures", "Requests for history that failed", metrics.failures.clone());
        let help = "Jobs whose records could not be stored in time";
        registry.register("berth_history_lost_jobs", help, metrics.lost_jobs.clone());
        metrics
    }

    /// A counter that first appears with a value shows no increase.
    pub fn job_started(&mut self, job: &JobRecord) {
        let Some(run) = job.runs.last() else { return };
        self.set_deleted(&job.namespace, None);
        for (flavor, resource, _) in &run.held {
            self.add([&run.queue, &job.namespace, flavor, resource], ResourceTime::default());
        }
        for outcome in [Outcome::Succeeded, Outcome::Failed, Outcome::Deleted] {
            self.count_ended(&run.queue, outcome, 0);
        }
    }

    pub fn job_ended(&self, job: &JobRecord) {
        self.count_ended(&job.cluster_queue, job.outcome(), 1);
    }

    fn count_ended(&self, queue: &Name, outcome: Outcome, jobs: u64) {
        self.ended
            .get_or_create(&[("cluster_queue", queue.to_string()), ("outcome", outcome.to_string())])
            .inc_by(jobs);
    }

    pub fn count_usage(&mut self, usage: &UsageTable) {
        for (key, times) in &usage.0 {
            for (resource, time) in times {
                self.add([&key.queue, &key.namespace, &key.flavor, resource], *time);
            }
        }
    }

    /// A namespace may be created again under the same name.
    pub fn set_deleted(&mut self, namespace: &Name, deleted: Option<Instant>) {
        if let Some(series) = self.namespaces.get_mut(namespace) {
            series.deleted = deleted;
        }
    }

    pub fn forget_deleted_namespaces(&mut self) {
        let is_old = |series: &NamespaceSeries| series.deleted.is_some_and(|at| at.elapsed() > KEPT_AFTER_DELETION);
        for labels in self.namespaces.extract_if(|_, series| is_old(series)).flat_map(|(_, series)| series.labels) {
            for family in [&self.used, &self.borrowed, &self.preempted] {
                family.remove(&labels);
            }
        }
    }

    fn add(&mut self, values: [&Name; 4], time: ResourceTime) {
        // The encoder does not escape, and a status that was written by hand may hold any text.
        let plain = |text: &Name| text.replace(|c: char| c == '"' || c == '\\' || c.is_control(), "_");
        // Prometheus gives each target a label `namespace` of its own.
        let names = ["cluster_queue", "job_namespace", "flavor", "resource"];
        let labels: [_; 4] = std::array::from_fn(|index| (names[index], plain(values[index])));
        for (family, seconds) in
            [(&self.used, time.used), (&self.borrowed, time.borrowed), (&self.preempted, time.preempted)]
        {
            family.get_or_create(&labels).inc_by(seconds.max(0.0));
        }
        self.namespaces.entry(values[1].clone()).or_default().labels.insert(labels);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_series_of_a_deleted_namespace_go_after_a_while() {
        let mut registry = Registry::default();
        let mut metrics = HistoryMetrics::new(&mut registry);
        for namespace in ["stays", "goes"] {
            metrics.add(["main", namespace, "default", "cpu"].map(Name::new).each_ref(), ResourceTime::default());
        }
        metrics.set_deleted(&"goes".into(), Some(Instant::now()));
        for expected in [[3, 3], [3, 0]] {
            tokio::time::advance(Duration::from_mins(10)).await;
            metrics.forget_deleted_namespaces();
            let mut text = String::new();
            prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
            assert_eq!(["\"stays\"", "\"goes\""].map(|name| text.matches(name).count()), expected);
        }
    }
}
