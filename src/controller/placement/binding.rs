//! Turns the core's decisions on a Binding into one webhook response, waiting briefly where that is likely to help.

use std::time::Duration;

use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, timeout_at};

use super::PlacementController;
use crate::placement::{BindDecision, BindRequest};

/// Half of the webhook's timeout.
const MAX_HOLD: Duration = Duration::from_secs(5);
/// Each held Binding takes one of the scheduler's API Priority and Fairness seats, of which it has about 100.
pub(super) const MAX_HELD_BINDINGS: usize = 64;

/// A Binding comes twice, as only a mutating webhook can annotate it and only a validating one sees its final form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WebhookPhase {
    Mutating,
    Validating,
}

/// Removes the pod from the node's expected pods however the wait ends, a dropped request included.
struct HeldBinding<'a> {
    placement: &'a PlacementController,
    request: &'a BindRequest,
    began: Instant,
    _permit: Option<SemaphorePermit<'a>>,
}

impl Drop for HeldBinding<'_> {
    fn drop(&mut self) {
        self.placement.edit(|core, _| core.cancel_hold(self.request));
        self.placement.0.metrics.hold_seconds.observe(self.began.elapsed().as_secs_f64());
    }
}

pub(super) async fn respond(
    placement: &PlacementController,
    request: &BindRequest,
    phase: WebhookPhase,
) -> Result<Option<String>, String> {
    let shared = &placement.0;
    let count = |result| {
        if !request.dry_run && (phase == WebhookPhase::Validating || result == "refused") {
            shared.metrics.count_decision(result);
        }
    };
    let (reason, is_shadowed) = match wait_for_decision(placement, request).await {
        Err(_) if shared.fail_open || shared.settings.is_exempt(request) => return Ok(None),
        Err(unready) => return Err(format!("{unready}; try again")),
        Ok(BindDecision::Allow(numa_nodes)) => {
            count("allowed");
            return Ok(numa_nodes);
        }
        Ok(BindDecision::ShadowAllow(reason)) => (reason, true),
        Ok(BindDecision::Hold(reason) | BindDecision::Refuse(reason)) => (reason, false),
    };
    let (result, stage) = if is_shadowed { ("shadowed", "shadow") } else { ("refused", "gate") };
    let pod = request.pod.id();
    tracing::debug!(%pod, node = %request.node, %reason, "{result}");
    count(result);
    if !request.dry_run {
        shared.metrics.count_refusal(stage, reason.code());
    }
    if is_shadowed {
        return Ok(None);
    }
    Err(format!("pod {pod} cannot go to node {}: {}", request.node, reason.redacted_for(&pod.namespace)))
}

/// A `Hold` here is one that has run out of time.
async fn wait_for_decision(
    placement: &PlacementController,
    request: &BindRequest,
) -> Result<BindDecision, &'static str> {
    let shared = &placement.0;
    let began = Instant::now();
    let mut held = None;
    loop {
        let changed = shared.changed.notified();
        let (decision, must_reach_standbys) = {
            let mut core = shared.core.lock();
            // Under the lock, so that nothing is reserved after a handover has looked at the reservations.
            shared.readiness.check()?;
            (core.decide_binding(request, shared.clock.now()), core.must_reach_standbys(request))
        };
        if !matches!(decision, BindDecision::Hold(_)) {
            placement.notify_changed();
            if must_reach_standbys && matches!(decision, BindDecision::Allow(_)) {
                shared.readiness.lease.standbys().replicate().await?;
            }
            return Ok(decision);
        }
        if held.is_none() {
            let permit = shared.held_bindings.try_acquire().ok();
            let full = permit.is_none();
            held = Some(HeldBinding { placement, request, began, _permit: permit });
            if full {
                return Ok(decision);
            }
            // Only the first time: held Bindings that notified each other on every try would never rest.
            placement.notify_changed();
        }
        if began.elapsed() >= MAX_HOLD || timeout_at(began + MAX_HOLD, changed).await.is_err() {
            return Ok(decision);
        }
    }
}
