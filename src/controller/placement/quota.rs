//! Placement's side of quota: the exchange with queueing, and the answer to an in-place resize.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::PlacementController;
use crate::dra::DeviceCatalog;
use crate::model::booking::JobEnds;
use crate::model::charge::{ChargeDelta, QuotaReply};
use crate::model::pod_info::PodInfo;
use crate::placement::{BindDecision, BindPod};

/// Changes that come closer together than this share one look at the charges.
const CHARGES_PAUSE: Duration = Duration::from_millis(5);
/// A charge can also end with the passing of time, of which no change tells.
const CHARGES_POLL: Duration = Duration::from_secs(1);

impl PlacementController {
    /// `None` until the informers have synced. Placement's handlers run before queueing's, and write to the core at
    /// once, so the charges never rest on older Workloads than queueing has.
    pub fn take_charges(&self) -> Option<ChargeDelta> {
        let is_synced = self.0.readiness.informers.is_synced();
        let mut core = self.0.core.lock();
        (is_synced && !core.dra().catalog().is_pending()).then(|| core.take_charges(self.0.clock.now()))
    }

    /// `None` unless it has changed.
    pub fn take_device_catalog(&self) -> Option<DeviceCatalog> {
        self.0.core.lock().take_device_catalog()
    }

    pub fn apply_quota_reply(&self, reply: QuotaReply) {
        let is_empty = reply.free.is_empty() && reply.preempted.is_empty();
        if !is_empty && self.0.core.lock().apply_quota_reply(reply) {
            self.notify_changed();
        }
    }

    pub fn set_job_ends(&self, ends: JobEnds) {
        if !ends.changes.is_empty() {
            self.edit(|core, _| core.set_job_ends(ends));
        }
    }

    /// Resolves once there are charges to take.
    pub async fn charges_changed(self) {
        let mut looked = Instant::now();
        loop {
            sleep_until(looked + CHARGES_PAUSE).await;
            looked = Instant::now();
            let changed = self.0.changed.notified();
            if self.0.core.lock().has_charges_to_take() {
                return;
            }
            _ = timeout(CHARGES_POLL, changed).await;
        }
    }

    /// For the Binding of this pod, once it has been allowed.
    pub fn charge_annotation(&self, pod: &BindPod) -> Option<String> {
        self.0.core.lock().charge_annotation(pod)
    }

    /// The error is the message of a refusal.
    pub async fn respond_to_resize(&self, resized: &PodInfo, dry_run: bool, max_hold: Duration) -> Result<(), String> {
        let (shared, deadline) = (&self.0, Instant::now() + max_hold);
        let stale = || shared.readiness.informers.stalest().map(|watch| watch.to_string());
        if let Some(unready) = shared.readiness.check().err().map(String::from).or_else(stale) {
            let may_pass = shared.fail_open || resized.charge.is_none();
            return if may_pass { Ok(()) } else { Err(format!("{unready}; try again")) };
        }
        let mut is_first = true;
        let (reason, is_shadowed) = loop {
            let changed = shared.changed.notified();
            let decision = shared.core.lock().decide_resize(resized, dry_run, shared.clock.now());
            // A held request tells of itself only once: those that woke each other on every try would never rest.
            if std::mem::take(&mut is_first) || !matches!(decision, BindDecision::Hold(_)) {
                self.notify_changed();
            }
            match decision {
                BindDecision::Allow(_) => return Ok(()),
                BindDecision::ShadowAllow(reason) => break (reason, true),
                BindDecision::Hold(_) if Instant::now() < deadline && timeout_at(deadline, changed).await.is_ok() => {}
                BindDecision::Hold(reason) | BindDecision::Refuse(reason) => {
                    break (reason, shared.settings.is_shadow());
                }
            }
        };
        if !dry_run {
            shared.metrics.count_refusal(if is_shadowed { "shadow" } else { "resize" }, reason.code());
        }
        if is_shadowed { Ok(()) } else { Err(format!("pod {} cannot be resized: {reason}", resized.id)) }
    }
}
