//! Runs the queueing core against the cluster.

mod event_handlers;
mod events;
mod metrics;
mod patch;
mod status_writer;
mod visibility;
mod workload_writer;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use self::metrics::QueueMetrics;
use self::status_writer::StatusWriter;
pub use self::visibility::PendingWorkloads;
use self::workload_writer::WorkloadWriter;
use super::Manager;
use super::placement::PlacementController;
use crate::k8s::events::EventRecorder;
use crate::queueing::{QueueingCore, WorkloadEvent};

/// Bounds how long the state stays locked.
const UPDATES_PER_STEP: usize = 1024;
/// Deadlines are on the wall clock, which can be set while we sleep.
const MAX_SLEEP: Duration = Duration::from_secs(10);
/// Changes on the nodes alone start a step no more often than this.
const NODE_DELTA_INTERVAL: Duration = Duration::from_millis(50);

/// News from a watch, or the outcome of a request.
type Update = Box<dyn FnOnce(&mut QueueingController) + Send>;
type Request = BoxFuture<'static, Update>;

/// Only the task of [`run`] changes it; scrapes read it.
struct QueueingController {
    core: QueueingCore,
    placement: PlacementController,
    writer: WorkloadWriter,
    statuses: StatusWriter,
    metrics: QueueMetrics,
    events: EventRecorder,
    /// Watches that have not delivered their first list.
    unsynced: usize,
}

pub fn start(manager: &mut Manager, placement: PlacementController) -> PendingWorkloads {
    let (updates, receiver) = mpsc::unbounded_channel();
    let state = Arc::new(Mutex::new(QueueingController {
        unsynced: event_handlers::subscribe(&mut manager.informers, &updates),
        core: QueueingCore::new(manager.config.clone()),
        placement: placement.clone(),
        writer: WorkloadWriter::new(manager.client.clone()),
        statuses: StatusWriter::new(manager.client.clone()),
        metrics: QueueMetrics::new(&manager.config.metrics),
        events: manager.events.clone(),
    }));
    manager.metrics.register_collector(Box::new(metrics::QueueCollector(state.clone())));
    manager.spawn(run(state.clone(), placement, receiver));
    PendingWorkloads::new(state, &mut manager.informers)
}

async fn run(
    state: Arc<Mutex<QueueingController>>,
    placement: PlacementController,
    mut receiver: mpsc::UnboundedReceiver<Update>,
) {
    let mut updates = Vec::<Update>::new();
    // Requests belong to this task, so that none outlives our leadership.
    let mut requests = FuturesUnordered::new();
    loop {
        let nodes_changed = placement.changed();
        let (pause, follows_nodes) = {
            let mut state = state.lock();
            updates.drain(..).for_each(|update| update(&mut state));
            let deadline = state.step(&mut |request| requests.push(request));
            let pause =
                deadline.map(|deadline| Timestamp::now().duration_until(deadline).try_into().unwrap_or_default());
            (pause.unwrap_or(MAX_SLEEP).min(MAX_SLEEP), state.core.needs_nodes())
        };
        tokio::select! {
            _ = receiver.recv_many(&mut updates, UPDATES_PER_STEP) => {}
            Some(update) = requests.next() => updates.push(update),
            () = tokio::time::sleep(pause) => {}
            () = async { tokio::join!(nodes_changed, tokio::time::sleep(NODE_DELTA_INTERVAL)); }, if follows_nodes => {}
        }
    }
}

impl QueueingController {
    /// Decides, starts the requests that follow from that, and returns when to come back at the latest.
    fn step(&mut self, send: &mut dyn FnMut(Request)) -> Option<Timestamp> {
        if self.unsynced > 0 {
            return None;
        }
        let (began, now) = (Instant::now(), Timestamp::now());
        if self.core.needs_nodes() {
            let Some(delta) = self.placement.take_node_delta() else { return Some(now + NODE_DELTA_INTERVAL) };
            self.core.apply_node_delta(delta);
        }
        let decisions = self.core.decide(now);
        self.metrics.decided(&decisions, began.elapsed());
        self.record_events(&decisions.events);
        self.writer.enqueue(decisions.writes);
        let explanation = self.writer.send(&mut self.core, now, send);
        let status = self.statuses.send(&mut self.core, now, send);
        [self.core.next_deadline(), explanation, status].into_iter().flatten().min()
    }

    fn record_events(&mut self, events: &[WorkloadEvent]) {
        for event in events {
            events::record(event, &self.events);
            self.metrics.count(event, &self.core);
        }
    }
}
