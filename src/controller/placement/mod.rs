//! Owns the placement core: keeps it current, answers the extender and the binding webhook from it, and carries out
//! its actions.

mod action_queue;
mod actions;
mod binding;
mod claims;
mod direct_reads;
mod dra_informers;
mod event_handlers;
mod executor;
mod metrics;
mod ordinary_binding;
mod own_binding;
mod owner_informers;
mod passed_pods;
mod quota;
mod resource_quota;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep, timeout};

pub use self::binding::{BindingAnswer, BindingPhase};
use self::direct_reads::DirectReads;
use self::metrics::PlacementMetrics;
use self::own_binding::OwnBindings;
pub use self::own_binding::{BindOutcome, first_attempt_version};
use self::passed_pods::PassedPods;
use super::history::HistoryLink;
use super::lock::StateLock;
use super::{Manager, Readiness, run};
use crate::model::pod_info::PodInfo;
use crate::model::{Name, Uid};
use crate::placement::{
    BindRequest, CandidateNode, MonotonicTime, OpenReservations, PlacementCore, PlacementSettings, RefusalKind,
};
use crate::topology::NodeDelta;

/// How long a clean stop waits to see the Bindings that it has allowed.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(1);
/// How far our view of a preemption may trail the scheduler's.
const VICTIMS_TIMEOUT: Duration = Duration::from_secs(1);
/// For work on every node that no Binding should wait for.
const NODES_PER_LOCK: usize = 128;

#[derive(Clone)]
pub struct PlacementController(Arc<PlacementShared>);

struct PlacementShared {
    core: StateLock<PlacementCore>,
    settings: PlacementSettings,
    fail_open: bool,
    clock: Clock,
    readiness: Readiness,
    direct_reads: DirectReads,
    passed_pods: PassedPods,
    own_bindings: OwnBindings,
    /// Wakes all that wait for a change to the core.
    changed: Arc<Notify>,
    /// The same for [`actions`], which must not miss a change that comes between its waits.
    needs_poll: Notify,
    /// For changes to jobs and queues, which come in floods, and seldom to a pod that waits.
    needs_later_poll: Notify,
    held_bindings: Semaphore,
    metrics: PlacementMetrics,
    history: HistoryLink,
}

/// The Unix time at start, plus the time since.
struct Clock {
    started: Instant,
    origin: MonotonicTime,
}

impl Clock {
    fn at(&self, instant: Instant) -> MonotonicTime {
        self.origin + instant.saturating_duration_since(self.started)
    }

    fn now(&self) -> MonotonicTime {
        self.at(Instant::now())
    }
}

pub fn start(manager: &mut Manager, readiness: Readiness) -> PlacementController {
    let settings = PlacementSettings::new(&manager.config);
    let placement = PlacementController(Arc::new(PlacementShared {
        core: StateLock::new("placement", PlacementCore::new(settings.clone())),
        settings,
        fail_open: manager.config.berth.gate_fail_open || manager.config.berth.shadow,
        clock: Clock { started: Instant::now(), origin: run::now().as_duration().try_into().unwrap_or_default() },
        readiness,
        passed_pods: PassedPods::default(),
        direct_reads: DirectReads::new(manager.api.clone()),
        own_bindings: OwnBindings::new(manager.api.clone()),
        changed: Arc::default(),
        needs_poll: Notify::new(),
        needs_later_poll: Notify::new(),
        held_bindings: Semaphore::new(binding::MAX_HELD_BINDINGS),
        metrics: PlacementMetrics::default(),
        history: manager.history.clone(),
    }));
    metrics::register(&placement, &mut manager.metrics);
    event_handlers::subscribe(&placement, manager);
    actions::start(placement.clone(), manager);
    placement
}

impl PlacementController {
    /// For each candidate node, why it is refused.
    pub async fn filter(
        &self,
        pod: PodInfo,
        nodes: &[CandidateNode],
    ) -> Result<Vec<Option<RefusalKind>>, &'static str> {
        let pod = Arc::new(pod);
        if self.0.core.lock().is_ordinary(&pod) {
            self.0.passed_pods.add(pod.clone());
        }
        if self.lets_pass_unchecked(&pod)? {
            return Ok(vec![None; nodes.len()]);
        }
        let undecided = |core: &PlacementCore, now| core.undecided_until(&pod, now).map(|until| until - now);
        self.wait_while(undecided).await;
        let victims = |core: &PlacementCore, now| core.awaits_victims(&pod, nodes, now).then_some(VICTIMS_TIMEOUT);
        let _ = timeout(VICTIMS_TIMEOUT, self.wait_while(victims)).await;
        let refusals = self.edit(|core, now| core.filter(&pod, nodes, now));
        // Reasons count only if every node is refused.
        if refusals.iter().all(Option::is_some) {
            let mut counted = Vec::new();
            for RefusalKind { code, .. } in refusals.iter().flatten() {
                if !counted.contains(code) {
                    counted.push(*code);
                    self.0.metrics.count_refusal("filter", code);
                }
            }
        }
        Ok(refusals)
    }

    pub fn prioritize(&self, pod: PodInfo, nodes: &[CandidateNode]) -> Result<Vec<u8>, &'static str> {
        if self.lets_pass_unchecked(&pod)? {
            return Ok(vec![0; nodes.len()]);
        }
        Ok(self.edit(|core, now| core.prioritize(&Arc::new(pod), nodes, now)))
    }

    /// For each node and the victims that the scheduler has picked there: victims that really free enough, if any do.
    pub fn review_victims(
        &self,
        pod: &PodInfo,
        proposals: &[(Name, Vec<Uid>)],
    ) -> Result<Vec<Option<Vec<Uid>>>, &'static str> {
        if self.lets_pass_unchecked(pod)? {
            return Ok(proposals.iter().map(|(_, victims)| Some(victims.clone())).collect());
        }
        Ok(self.edit(|core, now| core.review_victims(pod, proposals, now)))
    }

    /// An ordinary pod passes while this replica is not ready or a watch is stale. Any other needs readiness.
    fn lets_pass_unchecked(&self, pod: &PodInfo) -> Result<bool, &'static str> {
        let ready = self.0.readiness.check();
        let is_unsure = ready.is_err() || self.0.readiness.informers.stale_for().is_some();
        if is_unsure && self.0.core.lock().is_ordinary(pod) { Ok(true) } else { ready.map(|()| false) }
    }

    /// Comes within about `max_hold`.
    pub async fn answer_binding(
        &self,
        request: &BindRequest,
        phase: BindingPhase,
        max_hold: Duration,
    ) -> BindingAnswer {
        binding::respond(self, request, phase, max_hold).await
    }

    pub fn is_shadow(&self) -> bool {
        self.0.settings.is_shadow()
    }

    /// `None` until the informers have synced.
    pub fn take_node_delta(&self) -> Option<NodeDelta> {
        let is_synced = self.0.readiness.informers.is_synced();
        is_synced.then(|| self.0.core.lock().take_node_delta(self.0.clock.now()))
    }

    /// Resolves after the next change to the core.
    pub fn changed(&self) -> impl Future<Output = ()> + use<> {
        self.0.changed.clone().notified_owned()
    }

    /// The warning for someone who creates such a pod.
    pub async fn never_fits_warning(&self, pod: &PodInfo) -> Option<String> {
        self.0.readiness.check().ok()?;
        let (ranges, mut refusals) = (self.0.core.lock().node_ranges(NODES_PER_LOCK), Vec::new());
        for range in ranges {
            refusals.extend(self.0.core.lock().never_fits_on(range, pod).ok()?);
            sleep(Duration::from_millis(1)).await;
        }
        Some(refusals.into_iter().min()?.warning)
    }

    /// Until then, Bindings that the last leader allowed may still land.
    pub fn take_over(&self, until: Instant) {
        let seconds = until.saturating_duration_since(Instant::now()).as_secs();
        tracing::info!(seconds, "the last leader did not hand over; pinning pods wait out its Bindings");
        self.edit(|core, _| core.take_over(self.0.clock.at(until)));
    }

    pub fn export_reservations(&self) -> OpenReservations {
        self.0.core.lock().export_reservations(self.0.clock.now())
    }

    pub fn adopt_reservations(&self, open: &OpenReservations, received: Instant) {
        tracing::info!(count = open.count(), "adopting the last leader's reservations");
        self.edit(|core, _| core.adopt_reservations(open, self.0.clock.at(received)));
    }

    /// Once the Lease is given up: whether every Binding that we allowed has been seen.
    pub async fn drain_reservations(&self) -> bool {
        let open = |core: &PlacementCore, now| (!core.is_safe_to_hand_over(now)).then_some(SETTLE_TIMEOUT);
        timeout(SETTLE_TIMEOUT, self.wait_while(open)).await.is_ok()
    }

    #[cfg(test)]
    pub fn panic_under_lock(&self) {
        self.edit(|_, _| panic!("on purpose"))
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut PlacementCore, MonotonicTime) -> T) -> T {
        let result = edit(&mut self.0.core.lock(), self.0.clock.now());
        self.notify_changed();
        result
    }

    /// [`Self::edit`] for a job, a Workload or a queue. Held Bindings hear of it at once, and background work soon.
    fn edit_queued(&self, edit: impl FnOnce(&mut PlacementCore)) {
        edit(&mut self.0.core.lock());
        self.0.changed.notify_waiters();
        self.0.needs_later_poll.notify_one();
    }

    fn notify_changed(&self) {
        self.0.changed.notify_waiters();
        self.0.needs_poll.notify_one();
    }

    /// `pending` gives the longest to wait before it is called again, or `None` to stop.
    async fn wait_while(&self, pending: impl Fn(&PlacementCore, MonotonicTime) -> Option<Duration>) {
        loop {
            let changed = self.0.changed.notified();
            let Some(longest) = pending(&self.0.core.lock(), self.0.clock.now()) else { return };
            let _ = timeout(longest, changed).await;
        }
    }
}
