//! Counters of what history records, and the state of its store.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::history::{JobRecord, Outcome, ResourceTime, UsageTable};
use crate::model::Name;

type Seconds = Family<[(&'static str, String); 4], Counter<f64, AtomicU64>>;

#[derive(Default)]
pub(super) struct HistoryMetrics {
    used: Seconds,
    borrowed: Seconds,
    preempted: Seconds,
    ended: Family<[(&'static str, String); 2], Counter>,
    pub bytes: Gauge,
    pub failures: Counter,
    pub lost_jobs: Counter,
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
    pub fn job_started(&self, job: &JobRecord) {
        let Some(run) = job.runs.last() else { return };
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

    pub fn count_usage(&self, usage: &UsageTable) {
        for (key, times) in &usage.0 {
            for (resource, time) in times {
                self.add([&key.queue, &key.namespace, &key.flavor, resource], *time);
            }
        }
    }

    fn add(&self, values: [&Name; 4], time: ResourceTime) {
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
    }
}
