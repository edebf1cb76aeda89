//! What the other controllers have to do with history.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::HistoryInput;
use crate::controller::decision_log::PodDecision;
use crate::controller::run::InputSender;
use crate::jobs::workload::JobWorkload;
use crate::model::Uid;

/// How long a Workload keeps its finalizer at most for a record that cannot be written.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// The same for one that holds quota until it is gone.
const MAX_WAIT_WITH_QUOTA: Duration = Duration::from_secs(5);
/// For a Workload that was asked about after it had gone.
const FORGET_AFTER: Duration = Duration::from_secs(600);

type Waker = Box<dyn FnOnce() + Send>;

/// Until history has been started, nothing waits for it.
#[derive(Clone, Default)]
pub(in crate::controller) struct HistoryLink(Arc<Shared>);

#[derive(Default)]
struct Shared {
    inputs: OnceLock<InputSender<HistoryInput>>,
    finalizers: Mutex<Finalizers>,
}

#[derive(Default)]
struct Finalizers {
    are_kept: bool,
    recorded: HashSet<Uid>,
    /// With when each was first asked about.
    waiting: HashMap<Uid, (Instant, Vec<Waker>)>,
}

impl HistoryLink {
    /// How much longer a Workload is to keep its finalizer. `wake` is called if it is recorded before then.
    pub fn wait_for_record(&self, workload: &JobWorkload, wake: impl FnOnce() + Send + 'static) -> Option<Duration> {
        let mut finalizers = self.0.finalizers.lock();
        if !finalizers.are_kept || finalizers.recorded.contains(&workload.id.uid) {
            return None;
        }
        let (since, wakers) = finalizers.waiting.entry(workload.id.uid.clone()).or_insert((Instant::now(), Vec::new()));
        let limit = if workload.state.holds_quota() { MAX_WAIT_WITH_QUOTA } else { MAX_WAIT };
        let left = limit.checked_sub(since.elapsed()).filter(|left| !left.is_zero())?;
        wakers.push(Box::new(wake));
        Some(left)
    }

    /// History knows the pod's job, queue and user.
    pub fn log(&self, decision: PodDecision) {
        match self.0.inputs.get() {
            Some(inputs) => inputs.send(HistoryInput::PodDecision(Box::new(decision))),
            None => decision.log(None),
        }
    }

    pub(super) fn connect(&self, inputs: InputSender<HistoryInput>, keeps_finalizers: bool) {
        self.0.inputs.get_or_init(|| inputs);
        self.0.finalizers.lock().are_kept = keeps_finalizers;
    }

    pub(super) fn release(&self, recorded: Vec<Uid>) {
        let mut finalizers = self.0.finalizers.lock();
        for uid in recorded {
            finalizers.waiting.remove(&uid).into_iter().flat_map(|(_, wakers)| wakers).for_each(|wake| wake());
            finalizers.recorded.insert(uid);
        }
    }

    /// For a Workload that has no finalizer any more.
    pub(super) fn forget(&self, uid: &Uid) {
        let mut finalizers = self.0.finalizers.lock();
        finalizers.recorded.remove(uid);
        finalizers.waiting.remove(uid);
    }

    pub(super) fn forget_old(&self) {
        self.0.finalizers.lock().waiting.retain(|_, (since, _)| since.elapsed() < FORGET_AFTER);
    }
}
