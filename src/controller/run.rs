//! The loop that every controller runs on: handle a batch of inputs, reconcile, and wait for more.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, sleep, sleep_until};

use super::Manager;

pub(super) const SYNC_POLL: Duration = Duration::from_millis(10);

pub(super) trait Controller: Send + 'static {
    /// All that can happen to the controller: events from informers, and the results of its requests.
    /// Inputs hold users' pod templates, so they are never logged.
    type Input: Debug + Send + 'static;
    /// The most inputs that are handled between two calls of [`Self::reconcile`].
    const BATCH: usize;

    /// The first reconcile comes once this is true, and all inputs that were sent until then have been handled.
    fn has_synced(&self) -> bool;
    fn handle(&mut self, input: Self::Input, requests: &mut Requests<Self::Input>);
    /// Starts the requests that the state calls for.
    fn reconcile(&mut self, requests: &mut Requests<Self::Input>) -> Requeue;
}

/// When to reconcile again if no input comes first.
pub(super) enum Requeue {
    Never,
    /// As soon as other tasks have had a turn.
    Now,
    At(Instant),
}

/// The requests and timers under way. They belong to the controller's task, so none outlives our leadership.
pub(super) struct Requests<I>(FuturesUnordered<BoxFuture<'static, I>>);

impl<I> Requests<I> {
    pub fn start(&mut self, request: impl Future<Output = I> + Send + 'static) {
        self.0.push(Box::pin(request));
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}

/// Passes inputs to a controller, which handles them in order.
pub(super) struct InputSender<I>(UnboundedSender<I>);

impl<I> InputSender<I> {
    pub fn send(&self, input: I) {
        // The receiver goes only when the server stops.
        _ = self.0.send(input);
    }
}

impl<I> Clone for InputSender<I> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

pub(super) fn channel<I>() -> (InputSender<I>, UnboundedReceiver<I>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (InputSender(sender), receiver)
}

/// Returns the controller, for readers such as scrapes. A batch of inputs and its reconcile hold the lock together.
pub(super) fn spawn<C: Controller>(
    manager: &mut Manager,
    controller: C,
    inputs: UnboundedReceiver<C::Input>,
) -> Arc<Mutex<C>> {
    let controller = Arc::new(Mutex::new(controller));
    manager.spawn(run(controller.clone(), inputs));
    controller
}

async fn run<C: Controller>(controller: Arc<Mutex<C>>, mut inputs: UnboundedReceiver<C::Input>) {
    let mut requests = Requests(FuturesUnordered::new());
    loop {
        let synced = controller.lock().has_synced();
        while let Ok(input) = inputs.try_recv() {
            controller.lock().handle(input, &mut requests);
        }
        if synced {
            break;
        }
        sleep(SYNC_POLL).await;
    }
    let mut batch = Vec::new();
    loop {
        let requeue = {
            let mut controller = controller.lock();
            for input in batch.drain(..) {
                controller.handle(input, &mut requests);
            }
            controller.reconcile(&mut requests)
        };
        let deadline = async {
            match requeue {
                Requeue::Never => std::future::pending().await,
                Requeue::Now => tokio::task::yield_now().await,
                Requeue::At(instant) => sleep_until(instant).await,
            }
        };
        tokio::select! {
            // A count of 0 means that no sender is left.
            1.. = inputs.recv_many(&mut batch, C::BATCH) => {}
            Some(result) = requests.0.next() => batch.push(result),
            () = deadline => {}
        }
    }
}

/// The wall clock of all controllers. In tests it follows tokio's paused clock.
pub(super) fn now() -> Timestamp {
    #[cfg(test)]
    return super::tests::now();
    #[cfg(not(test))]
    Timestamp::now()
}

/// Zero for a time that has passed.
pub(super) fn time_until(time: Timestamp) -> Duration {
    now().duration_until(time).try_into().unwrap_or_default()
}
