//! Runs the queueing core against the cluster.

mod announce;
mod feeds;
mod metrics;
mod patch;
mod pending;
mod publish;
mod workloads;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use self::metrics::Metrics;
pub use self::pending::Pending;
use self::publish::Publisher;
use self::workloads::Writer;
use super::Startup;
use super::events::Events;
use super::placement::Placement;
use crate::queueing::{Notice, Queues};

/// Bounds how long the state stays locked.
const UPDATES_PER_STEP: usize = 1024;
/// Deadlines are on the wall clock, which can be set while we sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
/// Changes on the nodes alone start a step no more often than this.
const SURVEY_SPACING: Duration = Duration::from_millis(50);

/// News from a watch, or the outcome of a request.
type Update = Box<dyn FnOnce(&mut State) + Send>;
type Request = BoxFuture<'static, Update>;

/// Only the task of [`run`] changes it; scrapes read it.
struct State {
    queues: Queues,
    placement: Placement,
    writer: Writer,
    publisher: Publisher,
    metrics: Metrics,
    events: Events,
    /// Watches that have not delivered their first list.
    unsynced: usize,
}

pub fn start(startup: &mut Startup, placement: Placement) -> Pending {
    let (updates, receiver) = mpsc::unbounded_channel();
    let state = Arc::new(Mutex::new(State {
        unsynced: feeds::subscribe(&mut startup.watches, &updates),
        queues: Queues::new(startup.config.clone()),
        placement: placement.clone(),
        writer: Writer::new(startup.client.clone()),
        publisher: Publisher::new(startup.client.clone()),
        metrics: Metrics::new(&startup.config.metrics),
        events: startup.events.clone(),
    }));
    startup.metrics.register_collector(Box::new(metrics::Scrape(state.clone())));
    startup.spawn(run(state.clone(), placement, receiver));
    Pending::new(state, &mut startup.watches)
}

async fn run(state: Arc<Mutex<State>>, placement: Placement, mut receiver: mpsc::UnboundedReceiver<Update>) {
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
            (pause.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP), state.queues.wants_survey())
        };
        tokio::select! {
            _ = receiver.recv_many(&mut updates, UPDATES_PER_STEP) => {}
            Some(update) = requests.next() => updates.push(update),
            () = tokio::time::sleep(pause) => {}
            () = async { tokio::join!(nodes_changed, tokio::time::sleep(SURVEY_SPACING)); }, if follows_nodes => {}
        }
    }
}

impl State {
    /// Decides, starts the requests that follow from that, and returns when to come back at the latest.
    fn step(&mut self, send: &mut dyn FnMut(Request)) -> Option<Timestamp> {
        if self.unsynced > 0 {
            return None;
        }
        let (began, now) = (Instant::now(), Timestamp::now());
        if self.queues.wants_survey() {
            let Some(survey) = self.placement.survey() else { return Some(now + SURVEY_SPACING) };
            self.queues.set_survey(survey);
        }
        let decisions = self.queues.decide(now);
        self.metrics.decided(&decisions, began.elapsed());
        self.announce(&decisions.notices);
        self.writer.enqueue(decisions.writes);
        let explanation = self.writer.send(&mut self.queues, now, send);
        let status = self.publisher.send(&mut self.queues, now, send);
        [self.queues.next_deadline(), explanation, status].into_iter().flatten().min()
    }

    fn announce(&mut self, notices: &[Notice]) {
        for notice in notices {
            announce::as_event(notice, &self.events);
            self.metrics.count(notice, &self.queues);
        }
    }
}
