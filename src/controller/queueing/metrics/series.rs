//! A store of time series from which all the series of one queue can be dropped.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use crate::api::Name;

const LATENCY_BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

/// The labels that name the queue or cohort come first.
pub(super) type MetricLabels = Vec<(&'static str, Name)>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Metric {
    /// Without `kueue_`. One that Kueue lacks starts with `berth_` instead.
    name: &'static str,
    kind: MetricKind,
    help: &'static str,
    /// Puts `local_queue_` before the name.
    for_local_queues: bool,
}

impl Metric {
    pub const fn new(name: &'static str, kind: MetricKind, help: &'static str) -> Self {
        Self { name, kind, help, for_local_queues: false }
    }

    /// The metric's twin for LocalQueues.
    pub const fn local(self) -> Self {
        Self { for_local_queues: true, ..self }
    }
}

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

type Family = BTreeMap<MetricLabels, MetricValue>;

#[derive(Default)]
pub(super) struct Series(BTreeMap<Metric, Family>);

pub(super) fn label(key: &'static str, value: &str) -> (&'static str, Name) {
    (key, Name::new(value))
}

impl Series {
    /// Adds to a number, or observes in a histogram.
    pub fn add(&mut self, metric: Metric, labels: MetricLabels, amount: f64) {
        let value = self.0.entry(metric).or_default().entry(labels).or_insert_with(|| match metric.kind {
            MetricKind::Waits(count) => {
                let buckets = [1.0].into_iter().chain(exponential_buckets(2.5, 2.0, count - 1));
                MetricValue::Histogram(Histogram::new(buckets))
            }
            MetricKind::Latency => MetricValue::Histogram(Histogram::new(LATENCY_BUCKETS)),
            MetricKind::Gauge | MetricKind::Counter | MetricKind::Untyped => MetricValue::Number(0.0),
        });
        match value {
            MetricValue::Number(number) => *number += amount,
            MetricValue::Histogram(histogram) => histogram.observe(amount),
        }
    }

    pub fn forget(&mut self, owner: &[(&'static str, Name)]) {
        for family in self.0.values_mut() {
            family.retain(|labels, _| !labels.starts_with(owner));
        }
    }

    pub fn retain(&mut self, metric: Metric, keep: impl Fn(&MetricLabels) -> bool) {
        if let Some(family) = self.0.get_mut(&metric) {
            family.retain(|labels, _| keep(labels));
        }
    }

    pub fn encode(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        self.0.iter().try_for_each(|(metric, family)| encode_family(metric, family, encoder))
    }

    /// Frees each family once it is written, so that a scrape never holds both all series and all their text.
    pub fn encode_and_drop(self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        self.0.into_iter().try_for_each(|(metric, family)| encode_family(&metric, &family, encoder))
    }
}

fn encode_family(metric: &Metric, family: &Family, encoder: &mut DescriptorEncoder) -> fmt::Result {
    let Metric { name, kind, help, for_local_queues } = metric;
    let name = match (name.starts_with("berth_"), for_local_queues) {
        (true, _) => (*name).to_owned(),
        (false, true) => format!("kueue_local_queue_{name}"),
        (false, false) => format!("kueue_{name}"),
    };
    let metric_type = match kind {
        MetricKind::Gauge => MetricType::Gauge,
        MetricKind::Counter => MetricType::Counter,
        MetricKind::Untyped => MetricType::Unknown,
        MetricKind::Waits(_) | MetricKind::Latency => MetricType::Histogram,
    };
    let mut encoder = encoder.encode_descriptor(&name, help, None, metric_type)?;
    for (labels, value) in family {
        // Only the leader runs the queues.
        let labels = labels.iter().map(|(key, value)| (*key, value.as_str()));
        let labels: Vec<_> = labels.chain([("replica_role", "leader")]).collect();
        let mut encoder = encoder.encode_family(&labels)?;
        match value {
            MetricValue::Histogram(histogram) => histogram.encode(encoder)?,
            MetricValue::Number(count) if *kind == MetricKind::Counter => {
                encoder.encode_counter::<NoLabelSet, _, f64>(count, None)?
            }
            MetricValue::Number(number) => encoder.encode_gauge(number)?,
        }
    }
    Ok(())
}
