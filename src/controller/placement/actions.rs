//! Polls the placement core for actions, sends them, and decides what a failure leads to.

use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::PlacementController;
use super::action_queue::{ActionQueue, QueueKey, QueuedAction};
use super::executor::ActionExecutor;
use crate::api::node::NodeView;
use crate::api::pod::PodView;
use crate::controller::run::{self, Controller, Requests, Requeue};
use crate::controller::{Manager, Role};
use crate::k8s::events::EventRecorder;
use crate::k8s::{ApiError, Backoff};
use crate::model::Uid;
use crate::placement::PlacementAction;

/// Changes that come closer together than this share one poll.
const POLL_PAUSE: Duration = Duration::from_millis(10);
/// The same for changes to jobs and queues.
const LATER_POLL_PAUSE: Duration = Duration::from_millis(100);
/// Between the slices of one poll, so that Bindings get the lock.
const SLICE_PAUSE: Duration = Duration::from_millis(1);
const IDLE_POLL: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const MAX_RETRY: Duration = Duration::from_secs(60);
/// Enough to ride out a restart of the API server.
const POD_ANNOTATION_ATTEMPTS: u32 = 12;
/// The API server drops events after an hour, so a refusal that lasts is reported again.
const REPORT_INTERVAL: Duration = Duration::from_hours(1);

/// Informer events are not among these: their handlers write to the core directly.
#[derive(Debug)]
enum PlacementInput {
    PollDue,
    Ended(QueuedAction, Result<(), ApiError>),
    RetryDue(QueuedAction),
    /// An action that only reports something, and so is not queued, has ended.
    Reported,
}

struct ActionController {
    placement: PlacementController,
    executor: ActionExecutor,
    events: EventRecorder,
    is_poll_due: bool,
    queue: ActionQueue,
    /// When a refused write was last reported on each object.
    refusals: HashMap<Uid, Instant>,
}

pub(super) fn start(placement: PlacementController, manager: &mut Manager) {
    let controller = ActionController {
        executor: ActionExecutor::new(placement.clone(), manager),
        events: manager.events.clone(),
        placement,
        is_poll_due: true,
        queue: ActionQueue::default(),
        refusals: HashMap::default(),
    };
    run::spawn(manager, controller, run::channel().1);
}

impl Controller for ActionController {
    type Input = PlacementInput;
    const BATCH: usize = 1;
    const NAME: &str = "placement_actions";
    const ACTS_AS: Role = Role::CatchingUp;

    fn has_synced(&self) -> bool {
        self.placement.0.readiness.informers.is_synced()
    }

    fn stand_by(&mut self) -> bool {
        self.placement.edit(|core, now| core.stand_by(now));
        false
    }

    fn promote(&mut self) {
        self.placement.edit(|core, _| core.promote());
    }

    fn handle(&mut self, input: PlacementInput, requests: &mut Requests<PlacementInput>) {
        match input {
            PlacementInput::PollDue => self.is_poll_due = true,
            PlacementInput::Ended(queued, result) => {
                self.queue.done(&QueueKey::of(&queued.action));
                if let Err(error) = result {
                    self.failed(queued, &error, requests);
                }
            }
            PlacementInput::RetryDue(queued) => self.queue.add(queued),
            PlacementInput::Reported => {}
        }
    }

    fn queue_depth(&self) -> usize {
        self.queue.depth()
    }

    fn reconcile(&mut self, requests: &mut Requests<PlacementInput>) -> Requeue {
        if self.is_poll_due {
            self.is_poll_due = false;
            self.poll(requests);
        }
        for queued in self.queue.start() {
            let executor = self.executor.clone();
            requests.start(async move {
                let result = executor.execute(&queued.action).await;
                PlacementInput::Ended(queued, result)
            });
        }
        Requeue::Never
    }
}

impl ActionController {
    fn poll(&mut self, requests: &mut Requests<PlacementInput>) {
        let shared = self.placement.0.clone();
        let (mut actions, mut is_unfinished) = (Vec::new(), false);
        // What a stale watch has missed could make an eviction needless.
        if shared.readiness.check().is_ok() && shared.readiness.informers.stale_for().is_none() {
            let mut core = shared.core.lock();
            actions = core.poll_slice(shared.clock.now(), &shared.core.stopwatch(|| shared.clock.now()));
            is_unfinished = core.has_unfinished_poll();
            if core.has_news_for_queueing() {
                shared.changed.notify_waiters();
            }
        }
        for action in actions {
            if !action.is_report() {
                self.queue.add(QueuedAction { action, backoff: None });
                continue;
            }
            let executor = self.executor.clone();
            requests.start(async move {
                // A report goes to the event recorder or the log, and cannot fail.
                _ = executor.execute(&action).await;
                PlacementInput::Reported
            });
        }
        requests.start(async move {
            if is_unfinished {
                sleep(SLICE_PAUSE).await;
                return PlacementInput::PollDue;
            }
            let polled = Instant::now();
            let after = |changed, pause| async move {
                Notify::notified(changed).await;
                sleep_until(polled + pause).await;
            };
            tokio::select! {
                () = after(&shared.needs_poll, POLL_PAUSE) => {}
                () = after(&shared.needs_later_poll, LATER_POLL_PAUSE) => {}
                () = sleep(IDLE_POLL) => {}
            }
            PlacementInput::PollDue
        });
    }

    /// A retry waits outside the queue, so that it keeps no other action from being sent.
    fn failed(&mut self, mut queued: QueuedAction, error: &ApiError, requests: &mut Requests<PlacementInput>) {
        let action = &queued.action;
        if error.is_outdated() || matches!(error, ApiError::UidMismatch(_)) {
            return;
        }
        if error.is_rejected() {
            self.report_refusal(action, error);
        } else {
            tracing::warn!(object = %action.object(), %error, "cannot {}", action.purpose());
        }
        let backoff = queued.backoff.get_or_insert_with(|| Backoff::new(FIRST_RETRY, MAX_RETRY));
        let delay = backoff.next_delay();
        let retries = match action {
            // Without the mark, the node would count as ordinary once its report is deleted and berth restarts.
            PlacementAction::MarkReported(_) => true,
            // It is asked for once, and a preemptor waits for it.
            PlacementAction::DeleteLeftover(_) => true,
            PlacementAction::RecordCharge(..) | PlacementAction::Fail { if_pending: Some(_), .. } => {
                !error.is_rejected()
            }
            PlacementAction::Activate(_) | PlacementAction::Annotate(..) | PlacementAction::MoveAnchor(..) => {
                !error.is_rejected() && backoff.failures() < POD_ANNOTATION_ATTEMPTS
            }
            // The core repeats the others for as long as they are needed.
            _ => false,
        };
        if retries {
            requests.start(async move {
                sleep(delay).await;
                PlacementInput::RetryDue(queued)
            });
        }
    }

    fn report_refusal(&mut self, action: &PlacementAction, error: &ApiError) {
        let object = action.object();
        if self.refusals.get(&object.uid).is_some_and(|reported| reported.elapsed() < REPORT_INTERVAL) {
            return;
        }
        if self.refusals.len() == self.refusals.capacity() {
            self.refusals.retain(|_, reported| reported.elapsed() < REPORT_INTERVAL);
        }
        self.refusals.insert(object.uid.clone(), Instant::now());
        let message = format!(
            "berth cannot {}, because the API server refused: {error}. Allow berth's ServiceAccount to make that request",
            action.purpose()
        );
        tracing::warn!(%object, message);
        match action {
            PlacementAction::MarkReported(_) | PlacementAction::MoveAnchor(..) => {
                self.events.warning::<NodeView>(object, "WriteRefused", message)
            }
            _ => self.events.warning::<PodView>(object, "WriteRefused", message),
        }
    }
}
