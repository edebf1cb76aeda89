//! Keeps the ledger: feeds it from the cluster, answers the extender and the gate from it, and acts on what it asks.

mod actions;
mod binding;
mod event_handlers;
mod evictions;
mod metrics;
pub mod owner_informers;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;

pub use self::binding::WebhookPhase;
use self::metrics::PlacementMetrics;
use super::{Manager, Readiness};
use crate::model::Name;
use crate::model::pod_info::PodInfo;
use crate::placement::{CandidateNode, MonotonicTime, NodeDelta, PlacementCore, PlacementSettings, RefusalKind};

/// How long a clean stop waits to see the Bindings that it has allowed.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(1);
/// How far our view of a preemption may trail the scheduler's.
const VICTIMS_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct PlacementController(Arc<PlacementShared>);

struct PlacementShared {
    core: Mutex<PlacementCore>,
    settings: PlacementSettings,
    fail_open: bool,
    clock: Clock,
    readiness: Readiness,
    /// For requests that wait on the ledger.
    changed: Notify,
    /// For the task that polls it.
    poll: Notify,
    holds: Semaphore,
    metrics: PlacementMetrics,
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
    let rules = PlacementSettings::new(&manager.config);
    let placement = PlacementController(Arc::new(PlacementShared {
        core: Mutex::new(PlacementCore::new(rules.clone())),
        settings: rules,
        fail_open: manager.config.berth.gate_fail_open || manager.config.berth.shadow,
        clock: Clock { started: Instant::now(), origin: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() },
        readiness,
        changed: Notify::new(),
        poll: Notify::new(),
        holds: Semaphore::new(binding::MAX_HOLDS),
        metrics: PlacementMetrics::default(),
    }));
    metrics::register(&placement, &mut manager.metrics);
    event_handlers::subscribe(&placement, manager);
    actions::start(&placement, manager);
    placement
}

impl PlacementController {
    /// For each offer, why it is refused.
    pub async fn filter(
        &self,
        pod: PodInfo,
        offers: &[CandidateNode],
    ) -> Result<Vec<Option<RefusalKind>>, &'static str> {
        self.0.readiness.check()?;
        let undecided = |placement: &PlacementCore, now| placement.undecided_until(&pod, now).map(|until| until - now);
        self.wait_while(undecided).await;
        let victims =
            |placement: &PlacementCore, now| placement.awaits_victims(&pod, offers, now).then_some(VICTIMS_TIMEOUT);
        let _ = timeout(VICTIMS_TIMEOUT, self.wait_while(victims)).await;
        let refusals = self.edit(|placement, now| placement.filter(&Arc::new(pod), offers, now));
        if let Some(reasons) = refusals.iter().map(|it| it.map(|it| it.code)).collect::<Option<BTreeSet<_>>>() {
            reasons.into_iter().for_each(|reason| self.0.metrics.count_refusal("filter", reason));
        }
        Ok(refusals)
    }

    pub fn prioritize(&self, pod: PodInfo, offers: &[CandidateNode]) -> Result<Vec<u8>, &'static str> {
        self.0.readiness.check()?;
        Ok(self.edit(|placement, now| placement.prioritize(&Arc::new(pod), offers, now)))
    }

    /// For each node and the victims that the scheduler has picked there: victims that really make room, if any do.
    pub fn review_victims(
        &self,
        pod: &PodInfo,
        proposals: &[(Name, Vec<Name>)],
    ) -> Result<Vec<Option<Vec<Name>>>, &'static str> {
        self.0.readiness.check()?;
        Ok(self.edit(|placement, now| placement.review_victims(pod, proposals, now)))
    }

    /// `None` until the ledger has read the cluster.
    pub fn take_node_delta(&self) -> Option<NodeDelta> {
        self.0.readiness.check().ok()?;
        Some(self.0.core.lock().take_node_delta(self.0.clock.now()))
    }

    /// Resolves after the next change to the ledger.
    pub fn changed(&self) -> impl Future<Output = ()> {
        self.0.changed.notified()
    }

    /// What to tell someone who creates such a pod.
    pub fn warning(&self, pod: &PodInfo) -> Option<String> {
        self.0.readiness.check().ok()?;
        self.0.core.lock().warning(pod)
    }

    /// Until then, Bindings that the last leader allowed may still land.
    pub fn take_over(&self, until: Instant) {
        let seconds = until.saturating_duration_since(Instant::now()).as_secs();
        tracing::info!(seconds, "the last leader did not hand over; pinning pods wait out its Bindings");
        self.edit(|placement, _| placement.take_over(self.0.clock.at(until)));
    }

    /// Once the mandate is given up: whether every Binding that we allowed has been seen.
    pub async fn drain_reservations(&self) -> bool {
        let open = |placement: &PlacementCore, now| (!placement.is_settled(now)).then_some(SETTLE_TIMEOUT);
        timeout(SETTLE_TIMEOUT, self.wait_while(open)).await.is_ok()
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut PlacementCore, MonotonicTime) -> T) -> T {
        let result = edit(&mut self.0.core.lock(), self.0.clock.now());
        self.announce_change();
        result
    }

    fn announce_change(&self) {
        self.0.changed.notify_waiters();
        self.0.poll.notify_one();
    }

    /// `pending` gives the longest to wait before it is asked again, or `None` to stop.
    async fn wait_while(&self, pending: impl Fn(&PlacementCore, MonotonicTime) -> Option<Duration>) {
        loop {
            let changed = self.0.changed.notified();
            let Some(patience) = pending(&self.0.core.lock(), self.0.clock.now()) else { return };
            let _ = timeout(patience, changed).await;
        }
    }
}
