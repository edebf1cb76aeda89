//! A store of time series from which all those of one queue can be dropped.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use crate::api::Name;

/// Those that say whose series it is come first.
pub(super) type MetricLabels = Vec<(&'static str, Name)>;

/// The name without `kueue_`, the shape and the help text.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Metric(pub &'static str, pub MetricKind, pub &'static str);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum MetricKind {
    Gauge,
    Counter,
    /// A counter whose name, less `_total`, is that of a gauge: OpenMetrics allows no two families of one name.
    Untyped,
    /// A histogram with this many buckets, from a second to hours.
    Waits(u16),
    Latency,
}

enum MetricValue {
    Number(f64),
    Histogram(Histogram),
}

/// By metric, and whether it is that metric's twin for LocalQueues.
#[derive(Default)]
pub(super) struct Series(BTreeMap<(Metric, bool), BTreeMap<MetricLabels, MetricValue>>);

pub(super) fn label(key: &'static str, value: &str) -> (&'static str, Name) {
    (key, Name::new(value))
}

impl Series {
    /// Adds to a number, or observes in a histogram.
    pub fn add(&mut self, metric: Metric, local: bool, labels: MetricLabels, amount: f64) {
        let value = self.0.entry((metric, local)).or_default().entry(labels).or_insert_with(|| match metric.1 {
            MetricKind::Waits(buckets) => MetricValue::Histogram(Histogram::new(
                [1.0].into_iter().chain(exponential_buckets(2.5, 2.0, buckets - 1)),
            )),
            MetricKind::Latency => {
                MetricValue::Histogram(Histogram::new([0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0]))
            }
            MetricKind::Gauge | MetricKind::Counter | MetricKind::Untyped => MetricValue::Number(0.0),
        });
        match value {
            MetricValue::Number(number) => *number += amount,
            MetricValue::Histogram(histogram) => histogram.observe(amount),
        }
    }

    pub fn forget(&mut self, owner: &[(&'static str, Name)]) {
        self.0.values_mut().for_each(|family| family.retain(|labels, _| !labels.starts_with(owner)));
    }

    pub fn encode(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        for ((Metric(name, shape, help), local), family) in &self.0 {
            let name = format!("kueue_{}{name}", if *local { "local_queue_" } else { "" });
            let kind = match shape {
                MetricKind::Gauge => MetricType::Gauge,
                MetricKind::Counter => MetricType::Counter,
                MetricKind::Untyped => MetricType::Unknown,
                MetricKind::Waits(_) | MetricKind::Latency => MetricType::Histogram,
            };
            let mut encoder = encoder.encode_descriptor(&name, help, None, kind)?;
            for (labels, value) in family {
                // Only the leader runs the queues.
                let labels =
                    labels.iter().map(|(key, value)| (*key, value.as_str())).chain([("replica_role", "leader")]);
                let labels: Vec<_> = labels.collect();
                let mut encoder = encoder.encode_family(&labels)?;
                match value {
                    MetricValue::Histogram(histogram) => histogram.encode(encoder)?,
                    MetricValue::Number(count) if *shape == MetricKind::Counter => {
                        encoder.encode_counter::<NoLabelSet, _, f64>(count, None)?
                    }
                    MetricValue::Number(number) => encoder.encode_gauge(number)?,
                }
            }
        }
        Ok(())
    }
}
