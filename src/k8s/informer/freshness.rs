//! Whether a watch is known to be current, and since when it has not been.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use tokio::sync::Notify;
use tokio::time::Instant;

/// The watches that have metrics.
static EXPORTED: Mutex<Vec<Weak<Freshness>>> = Mutex::new(Vec::new());

/// One watch's state. Its reflector writes it.
pub(in crate::k8s) struct Freshness {
    pub kind: String,
    /// Tells the reflector that somebody knows of a change that it has not delivered.
    pub missed_event: Notify,
    /// Up to where the handlers have seen every change; 0 if that is unknown.
    pub resource_version: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    stale_since: Option<Instant>,
    /// The last sign that the watch was current. `None` until it is exported.
    current_at: Option<Instant>,
}

/// A watch that has failed or missed a deadline, and has not caught up since.
#[derive(Clone, Debug, PartialEq)]
pub struct StaleWatch {
    pub kind: String,
    pub stale_for: Duration,
}

impl Freshness {
    pub fn new(kind: &str) -> Self {
        Self {
            kind: kind.to_owned(),
            missed_event: Notify::new(),
            resource_version: AtomicU64::new(0),
            state: Mutex::default(),
        }
    }

    pub fn stale_for(&self) -> Option<Duration> {
        self.state.lock().stale_since.map(|since| since.elapsed())
    }

    /// Returns whether the watch was fresh until now.
    pub fn mark_stale(&self) -> bool {
        let mut state = self.state.lock();
        let was_fresh = state.stale_since.is_none();
        state.stale_since.get_or_insert_with(Instant::now);
        was_fresh
    }

    /// Returns for how long the watch had been stale.
    pub fn mark_fresh(&self) -> Option<Duration> {
        let mut state = self.state.lock();
        state.current_at = state.current_at.map(|_| Instant::now());
        state.stale_since.take().map(|since| since.elapsed())
    }

    /// Gives the watch metrics, for as long as it exists.
    pub fn export(self: &Arc<Self>) {
        if self.state.lock().current_at.is_some() {
            return;
        }
        self.state.lock().current_at = Some(Instant::now());
        let mut exported = EXPORTED.lock();
        exported.retain(|watch| watch.strong_count() > 0);
        exported.push(Arc::downgrade(self));
    }
}

impl fmt::Display for StaleWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "berth's {} watch has been stale for {}s", self.kind, self.stale_for.as_secs())
    }
}

/// Of several watches of one kind, it shows the worst.
#[derive(Debug)]
pub(in crate::k8s) struct WatchCollector;

impl Collector for WatchCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (mut ages, mut stale) = (BTreeMap::<String, f64>::new(), BTreeMap::<String, f64>::new());
        for watch in EXPORTED.lock().iter().filter_map(Weak::upgrade) {
            let state = watch.state.lock();
            for (gauge, since) in [(&mut ages, state.current_at), (&mut stale, state.stale_since)] {
                let worst = gauge.entry(watch.kind.clone()).or_default();
                *worst = worst.max(since.map_or(0.0, |since| since.elapsed().as_secs_f64()));
            }
        }
        for (name, help, samples) in [
            ("berth_watch_age_seconds", "Time since the last sign that the watch was current.", ages),
            ("berth_watch_stale_seconds", "For how long the watch has been failing or behind; 0 if it is not.", stale),
        ] {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (kind, seconds) in samples {
                family.encode_family(&[("kind", kind)])?.encode_gauge(&seconds)?;
            }
        }
        Ok(())
    }
}
