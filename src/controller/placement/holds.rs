//! Turns the ledger's rulings into one answer for the API server, waiting briefly where that is likely to help.

use std::time::{Duration, Instant};

use tokio::sync::SemaphorePermit;
use tokio::time::timeout_at;

use super::Placement;
use crate::placement::ledger::{Attempt, Ruling};

/// Half of the webhook's timeout.
const LONGEST_HOLD: Duration = Duration::from_secs(5);
/// Each held Binding takes one of the scheduler's seats in the API server, of which it has about 100.
pub(super) const MOST_HOLDS: usize = 64;

/// A Binding comes twice, as only a mutating webhook can annotate it and only a validating one sees its final form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Annotate,
    Check,
}

/// Takes the pod out of the node's line however the wait ends, a dropped request included.
struct Hold<'a> {
    placement: &'a Placement,
    attempt: &'a Attempt,
    began: Instant,
    _permit: Option<SemaphorePermit<'a>>,
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.placement.edit(|ledger, _| ledger.withdraw(self.attempt));
        self.placement.0.metrics.observe_hold(self.began.elapsed());
    }
}

impl Placement {
    /// The predicted NUMA nodes of an allowed pod that pins, or the message of a refusal.
    pub async fn gate(&self, attempt: &Attempt, stage: Stage) -> Result<Option<String>, String> {
        let count = |result| {
            if !attempt.dry_run && (stage == Stage::Check || result == "refused") {
                self.0.metrics.count_decision(result);
            }
        };
        let (reason, outcome) = match self.final_ruling(attempt).await {
            Err(_) if self.0.fail_open || self.0.rules.excuses(attempt) => return Ok(None),
            Err(unready) => return Err(format!("{unready}; try again")),
            Ok(Ruling::Allow(numa_nodes)) => {
                count("allowed");
                return Ok(numa_nodes);
            }
            Ok(Ruling::Overlook(reason)) => (reason, "shadowed"),
            Ok(Ruling::Hold(reason) | Ruling::Refuse(reason)) => (reason, "refused"),
        };
        let pod = attempt.applicant.id();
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
        self.0.rules.is_shadow()
    }

    /// A `Hold` here is one that has run out of time.
    async fn final_ruling(&self, attempt: &Attempt) -> Result<Ruling, &'static str> {
        let (began, mut hold) = (Instant::now(), None);
        loop {
            let changed = self.0.changed.notified();
            let ruling = {
                let mut ledger = self.0.ledger.lock();
                // Under the lock, so that nothing is reserved after a handover has looked at the ledger.
                self.0.readiness.check()?;
                ledger.gate(attempt, self.0.clock.now())
            };
            if !matches!(ruling, Ruling::Hold(_)) {
                self.announce_change();
                return Ok(ruling);
            }
            if hold.is_none() {
                let permit = self.0.holds.try_acquire().ok();
                let full = permit.is_none();
                hold = Some(Hold { placement: self, attempt, began, _permit: permit });
                if full {
                    return Ok(ruling);
                }
                // Only the first time: holds that woke each other on every try would never rest.
                self.announce_change();
            }
            if began.elapsed() >= LONGEST_HOLD || timeout_at((began + LONGEST_HOLD).into(), changed).await.is_err() {
                return Ok(ruling);
            }
        }
    }
}
