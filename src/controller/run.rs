//! The loop that every controller runs on: handle a batch of inputs, reconcile, and wait for more. On a standby it
//! handles the same inputs, and starts no request.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until};

use super::lock::StateLock;
use super::{CurrentRole, Manager, Role};
use crate::k8s::{Pacer, metrics};

pub(super) const SYNC_POLL: Duration = Duration::from_millis(10);
/// A promotion first has to reconcile the changes of at most this long.
const STAND_BY_PERIOD: Duration = Duration::from_secs(1);

pub(super) trait Controller: Send + 'static {
    /// All that can happen to the controller: events from informers, and the results of its requests.
    /// Inputs hold users' pod templates, so they are never logged.
    type Input: Debug + Send + 'static;
    /// The most inputs that are handled between two calls of [`Self::reconcile`].
    const BATCH: usize;
    /// Labels the time under its lock, and the depth of its queue.
    const NAME: &'static str;
    /// It stands by until the replica has this role.
    const ACTS_AS: Role = Role::Leader;
    /// Under load, inputs gather for this long between two reconciles.
    const SPACING: Duration = Duration::ZERO;

    /// The first reconcile comes once this is true, and all inputs that were sent until then have been handled.
    fn has_synced(&self) -> bool;
    fn handle(&mut self, input: Self::Input, requests: &mut Requests<Self::Input>);
    /// A standby's reconcile. It does what would delay a promotion, and drops the work that would otherwise pile up.
    /// Returns whether more is due.
    fn stand_by(&mut self) -> bool;
    /// Comes just before the first reconcile, and queues all that is due.
    fn promote(&mut self);
    /// Starts the requests that the state calls for.
    fn reconcile(&mut self, requests: &mut Requests<Self::Input>) -> Requeue;
    /// How much work is due, and waits for its turn. Inputs that wait are counted besides.
    fn queue_depth(&self) -> usize {
        0
    }
}

/// When to reconcile again if no input comes first.
pub(super) enum Requeue {
    Never,
    /// As soon as other tasks have had a turn.
    Now,
    At(Instant),
}

impl Requeue {
    fn time_left(&self, now: Instant) -> Duration {
        match self {
            Self::Never => Duration::MAX,
            Self::Now => Duration::ZERO,
            Self::At(instant) => instant.saturating_duration_since(now),
        }
    }

    async fn wait(self) {
        match self {
            Self::Never => std::future::pending().await,
            Self::Now => tokio::task::yield_now().await,
            Self::At(instant) => sleep_until(instant).await,
        }
    }
}

/// The requests and timers under way. They belong to the controller's task, so none outlives our leadership.
///
/// They run on the workers, beside their connections. From the controller's thread, each of a request's ten steps
/// through the client would wake another thread.
pub(super) struct Requests<I>(JoinSet<I>);

impl<I: Send + 'static> Requests<I> {
    pub fn start(&mut self, request: impl Future<Output = I> + Send + 'static) {
        // Boxed, so that the task's code is compiled once for each controller.
        self.0.spawn(request.boxed());
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}

/// A request's panic is its controller's. One is cancelled only when the runtime stops.
fn result_of<I>(ended: Result<I, JoinError>) -> Option<I> {
    match ended {
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        ended => ended.ok(),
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
) -> Arc<StateLock<C>> {
    let controller = Arc::new(StateLock::new(C::NAME, controller));
    manager.spawn(on_own_thread(run(controller.clone(), inputs, manager.role.clone())));
    controller
}

/// Keeps a long reconcile off the workers that answer requests. The task still uses their timers and connections, so
/// none of those waits for it either. It ends when the returned future is dropped.
pub(super) async fn on_own_thread(task: impl Future<Output = ()> + Send + 'static) {
    if !has_own_threads() {
        return task.await;
    }
    let runtime = Handle::current();
    let (_alive, dropped) = oneshot::channel::<()>();
    let until_dropped = async {
        tokio::select! {
            biased;
            _ = dropped => {}
            () = task => {}
        }
    };
    if let Err(error) = tokio::task::spawn_blocking(move || runtime.block_on(until_dropped)).await {
        tracing::error!(%error, "a controller has failed");
    }
}

/// False only in tests, where a paused clock would stand still while a blocking task runs.
fn has_own_threads() -> bool {
    Handle::current().runtime_flavor() != RuntimeFlavor::CurrentThread
}

async fn run<C: Controller>(controller: Arc<StateLock<C>>, mut inputs: UnboundedReceiver<C::Input>, role: CurrentRole) {
    let mut requests = Requests(JoinSet::new());
    let mut batch = Vec::new();
    let mut stand_by_at = Instant::now();
    loop {
        // Both are read first, so that every input that was sent before they came true is handled below.
        let (is_promoted, has_synced) = (role.get() >= C::ACTS_AS, controller.lock().has_synced());
        let waiting = inputs.len();
        for input in batch.drain(..).chain(std::iter::from_fn(|| inputs.try_recv().ok()).take(waiting)) {
            controller.lock().handle(input, &mut requests);
        }
        if is_promoted && has_synced {
            break;
        }
        if stand_by_at <= Instant::now() {
            let pause = match has_synced {
                false => SYNC_POLL,
                true if controller.lock().stand_by() => Duration::ZERO,
                true => STAND_BY_PERIOD,
            };
            stand_by_at = Instant::now() + pause;
        }
        tokio::select! {
            1.. = inputs.recv_many(&mut batch, C::BATCH) => {}
            () = role.reaches(C::ACTS_AS), if !is_promoted => {}
            () = sleep_until(stand_by_at) => {}
        }
    }
    controller.lock().promote();
    let (depth, mut pacer) = (metrics::queue_depth(C::NAME), Pacer::new(C::SPACING));
    loop {
        let requeue = {
            let mut controller = controller.lock();
            for input in batch.drain(..) {
                controller.handle(input, &mut requests);
            }
            let requeue = controller.reconcile(&mut requests);
            depth.set((controller.queue_depth() + inputs.len()) as i64);
            requeue
        };
        let now = Instant::now();
        let pause = pacer.pause(now).min(requeue.time_left(now));
        if !pause.is_zero() && inputs.len() < C::BATCH && has_own_threads() {
            // The runtime's timer would wake a worker too.
            std::thread::sleep(pause);
        }
        tokio::select! {
            biased;
            Some(ended) = requests.0.join_next() => batch.extend(result_of(ended)),
            // A count of 0 means that no sender is left.
            1.. = inputs.recv_many(&mut batch, C::BATCH) => {}
            () = requeue.wait() => {}
        }
        batch.extend(std::iter::from_fn(|| requests.0.try_join_next()).filter_map(result_of));
        let room = C::BATCH.saturating_sub(batch.len()).min(inputs.len());
        batch.extend(std::iter::from_fn(|| inputs.try_recv().ok()).take(room));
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
