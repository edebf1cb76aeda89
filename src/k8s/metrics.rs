//! Metrics of the API layer. They are the process's own, as in client-go, so that no caller has to pass them around.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::informer::freshness::WatchCollector;

type Label<V = &'static str> = (&'static str, V);

const BUCKETS: [f64; 9] = [0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 5.0, 10.0, 30.0];

static REQUESTS: LazyLock<Family<[Label<String>; 2], Counter>> = LazyLock::new(Family::default);
static REQUEST_SECONDS: LazyLock<Family<[Label; 1], Histogram>> =
    LazyLock::new(|| Family::new_with_constructor(|| Histogram::new(BUCKETS)));
static WATCH_FAILURES: LazyLock<Family<[Label<String>; 2], Counter>> = LazyLock::new(Family::default);
static QUEUE_DEPTH: LazyLock<Family<[Label; 1], Gauge>> = LazyLock::new(Family::default);
static DROPPED_EVENTS: LazyLock<Counter> = LazyLock::new(Counter::default);

pub fn register(registry: &mut Registry) {
    registry.register("berth_api_requests", "Requests to the API server, by their outcome", REQUESTS.clone());
    let help = "How long the API server took to begin its answer";
    registry.register("berth_api_request_duration_seconds", help, REQUEST_SECONDS.clone());
    registry.register("berth_watch_failures", "Lists and watches that failed or stalled", WATCH_FAILURES.clone());
    registry.register("berth_workqueue_depth", "Work that is due, and waits for its turn", QUEUE_DEPTH.clone());
    registry.register("berth_events_dropped", "Events that could not be written", DROPPED_EVENTS.clone());
    registry.register_collector(Box::new(WatchCollector));
}

/// The gauge of one work queue, which its owner keeps current.
pub fn queue_depth(name: &'static str) -> Gauge {
    QUEUE_DEPTH.get_or_create(&[("name", name)]).clone()
}

pub(super) fn count_request(method: &'static str, code: &str, took: Duration) {
    REQUESTS.get_or_create(&[("method", method.to_owned()), ("code", code.to_owned())]).inc();
    REQUEST_SECONDS.get_or_create(&[("method", method)]).observe(took.as_secs_f64());
}

pub(super) fn watch_failures(kind: &str, reason: &str) -> Counter {
    WATCH_FAILURES.get_or_create(&[("kind", kind.to_owned()), ("reason", reason.to_owned())]).clone()
}

pub(super) fn count_dropped_event() {
    DROPPED_EVENTS.inc();
}

/// The value of one series, such as `berth_watch_stale{kind="Pod"}`, in a scrape.
#[cfg(test)]
pub fn sample(series: &str) -> Option<f64> {
    let (mut registry, mut text) = (Registry::default(), String::new());
    register(&mut registry);
    prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
    text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}
