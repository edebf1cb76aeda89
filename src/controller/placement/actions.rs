//! Polls the placement core for actions, and runs them in order, a limited number at a time.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::PlacementController;
use super::executor::ActionExecutor;
use crate::controller::Manager;
use crate::controller::run::{self, Controller, Requests, Requeue};
use crate::model::Uid;
use crate::placement::{MonotonicTime, PlacementAction};

/// Changes that come closer together than this share one poll.
const POLL_PAUSE: Duration = Duration::from_millis(10);
const IDLE_POLL: Duration = Duration::from_secs(1);
const PARALLEL_ACTIONS: usize = 32;

/// Informer events are not among these: their handlers write to the core directly.
#[derive(Debug)]
pub(super) enum PlacementInput {
    PollDue,
    ActionEnded,
    /// A `Verify` action has ended, and found the pod unbound or gone.
    FoundUnbound {
        pod: Uid,
        read_at: MonotonicTime,
    },
}

struct ActionController {
    placement: PlacementController,
    executor: ActionExecutor,
    is_poll_due: bool,
    queue: VecDeque<PlacementAction>,
    in_flight: usize,
}

pub(super) fn start(placement: PlacementController, manager: &mut Manager) {
    let executor = ActionExecutor::new(placement.clone(), manager);
    let controller = ActionController { placement, executor, is_poll_due: true, queue: VecDeque::new(), in_flight: 0 };
    run::spawn(manager, controller, run::channel().1);
}

impl Controller for ActionController {
    type Input = PlacementInput;
    const BATCH: usize = 1;

    /// Readiness is checked before each poll instead, as it can end.
    fn has_synced(&self) -> bool {
        true
    }

    fn handle(&mut self, input: PlacementInput, _: &mut Requests<PlacementInput>) {
        match input {
            PlacementInput::PollDue => self.is_poll_due = true,
            PlacementInput::ActionEnded => self.in_flight -= 1,
            PlacementInput::FoundUnbound { pod, read_at } => {
                self.in_flight -= 1;
                self.placement.edit(|core, _| core.found_unbound(&pod, read_at));
            }
        }
    }

    fn reconcile(&mut self, requests: &mut Requests<PlacementInput>) -> Requeue {
        if self.is_poll_due {
            self.is_poll_due = false;
            let shared = self.placement.0.clone();
            if shared.readiness.check().is_ok() {
                let actions = shared.core.lock().poll(shared.clock.now());
                self.queue.extend(actions);
            }
            requests.start(async move {
                sleep(POLL_PAUSE).await;
                _ = timeout(IDLE_POLL, shared.needs_poll.notified()).await;
                PlacementInput::PollDue
            });
        }
        while self.in_flight < PARALLEL_ACTIONS
            && let Some(action) = self.queue.pop_front()
        {
            self.in_flight += 1;
            requests.start(self.executor.clone().execute(action));
        }
        Requeue::Never
    }
}
