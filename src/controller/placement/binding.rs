//! Turns the ledger's rulings into one answer for the API server, waiting briefly where that is likely to help.

use std::time::{Duration, Instant};

use tokio::sync::SemaphorePermit;
use tokio::time::timeout_at;

use super::PlacementController;
use crate::placement::{BindDecision, BindRequest};

/// Half of the webhook's timeout.
const MAX_HOLD: Duration = Duration::from_secs(5);
/// Each held Binding takes one of the scheduler's seats in the API server, of which it has about 100.
pub(super) const MAX_HOLDS: usize = 64;

/// A Binding comes twice, as only a mutating webhook can annotate it and only a validating one sees its final form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WebhookPhase {
    Mutating,
    Validating,
}

/// Takes the pod out of the node's line however the wait ends, a dropped request included.
struct HeldBinding<'a> {
    placement: &'a PlacementController,
    request: &'a BindRequest,
    began: Instant,
    _permit: Option<SemaphorePermit<'a>>,
}

impl Drop for HeldBinding<'_> {
    fn drop(&mut self) {
        self.placement.edit(|placement, _| placement.cancel_hold(self.request));
        self.placement.0.metrics.observe_hold(self.began.elapsed());
    }
}

impl PlacementController {
    /// The predicted NUMA nodes of an allowed pod that pins, or the message of a refusal.
    pub async fn decide_binding(&self, attempt: &BindRequest, stage: WebhookPhase) -> Result<Option<String>, String> {
        let count = |result| {
            if !attempt.dry_run && (stage == WebhookPhase::Validating || result == "refused") {
                self.0.metrics.count_decision(result);
            }
        };
        let (reason, outcome) = match self.final_ruling(attempt).await {
            Err(_) if self.0.fail_open || self.0.settings.is_exempt(attempt) => return Ok(None),
            Err(unready) => return Err(format!("{unready}; try again")),
            Ok(BindDecision::Allow(numa_nodes)) => {
                count("allowed");
                return Ok(numa_nodes);
            }
            Ok(BindDecision::ShadowAllow(reason)) => (reason, "shadowed"),
            Ok(BindDecision::Hold(reason) | BindDecision::Refuse(reason)) => (reason, "refused"),
        };
        let pod = attempt.pod.id();
        tracing::debug!(%pod, node = %attempt.node, %reason, "{outcome}");
        count(outcome);
        if !attempt.dry_run {
            self.0.metrics.count_refusal(if outcome == "refused" { "gate" } else { "shadow" }, reason.code());
        }
        if outcome == "shadowed" {
            return Ok(None);
        }
        Err(format!("pod {pod} cannot go to node {}: {}", attempt.node, reason.seen_from(&pod.namespace)))
    }

    pub fn is_shadow(&self) -> bool {
        self.0.settings.is_shadow()
    }

    /// A `Hold` here is one that has run out of time.
    async fn final_ruling(&self, attempt: &BindRequest) -> Result<BindDecision, &'static str> {
        let (began, mut hold) = (Instant::now(), None);
        loop {
            let changed = self.0.changed.notified();
            let decision = {
                let mut placement = self.0.core.lock();
                // Under the lock, so that nothing is reserved after a handover has looked at the ledger.
                self.0.readiness.check()?;
                placement.decide_binding(attempt, self.0.clock.now())
            };
            if !matches!(decision, BindDecision::Hold(_)) {
                self.announce_change();
                return Ok(decision);
            }
            if hold.is_none() {
                let permit = self.0.holds.try_acquire().ok();
                let full = permit.is_none();
                hold = Some(HeldBinding { placement: self, request: attempt, began, _permit: permit });
                if full {
                    return Ok(decision);
                }
                // Only the first time: holds that woke each other on every try would never rest.
                self.announce_change();
            }
            if began.elapsed() >= MAX_HOLD || timeout_at((began + MAX_HOLD).into(), changed).await.is_err() {
                return Ok(decision);
            }
        }
    }
}
