//! Turns the core's decisions on a Binding into one webhook response, waiting briefly where that is likely to help.

use std::time::Duration;

use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, timeout_at};

use super::PlacementController;
use super::ordinary_binding::{self, UnknownPod};
use crate::controller::decision_log::PodDecision;
use crate::k8s::informer::StaleWatch;
use crate::model::NamespacedName;
use crate::placement::{BindDecision, BindRequest};

/// Nothing signals that a watch has caught up, if it has no events.
const STALE_POLL: Duration = Duration::from_millis(100);
/// Each held Binding takes one of the scheduler's API Priority and Fairness seats, of which it has about 100.
pub(super) const MAX_HELD_BINDINGS: usize = 64;

/// The call that asks. A Binding can come twice, as only a mutating webhook can annotate it and only a validating one
/// sees its final form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BindingPhase {
    Mutating,
    /// A mutating call that is the last for an ordinary pod, and leaves any hold that runs out to the validating one.
    ShortMutating,
    Validating,
    /// No webhook has been called. Whatever is not allowed in time is left to those of the scheduler's own Binding.
    BindVerb,
}

#[derive(Debug, PartialEq)]
pub enum BindingAnswer {
    /// The pod is ordinary, so no other call need be made for it.
    AllowOrdinary,
    /// With the predicted NUMA nodes, for a pod that pins.
    Allow(Option<String>),
    Refuse(String),
    /// The validating call, which has more time, is to decide.
    Deferred,
    /// This replica cannot say, so the webhook's failure policy must.
    Unavailable(String),
    /// Nor can it say whether the pod is ordinary.
    UnknownPod,
}

/// Why the core's decision cannot be had.
enum Undecided {
    NotReady(&'static str),
    Stale(StaleWatch),
}

/// Ends the core's hold however the wait ends, a dropped request included.
struct HeldBinding<'a> {
    placement: &'a PlacementController,
    request: &'a BindRequest,
    phase: BindingPhase,
    began: Instant,
    _permit: Option<SemaphorePermit<'a>>,
}

impl Drop for HeldBinding<'_> {
    fn drop(&mut self) {
        // The lock may be poisoned, and a second panic would end the process without a handover.
        if std::thread::panicking() {
            return;
        }
        self.placement.edit(|core, now| match self.phase {
            BindingPhase::BindVerb => core.suspend_hold(self.request, now),
            _ => core.cancel_hold(self.request),
        });
        self.placement.0.metrics.hold_seconds.observe(self.began.elapsed().as_secs_f64());
    }
}

pub(super) async fn respond(
    placement: &PlacementController,
    request: &BindRequest,
    phase: BindingPhase,
    max_hold: Duration,
) -> BindingAnswer {
    let shared = &placement.0;
    let (pod, deadline) = (request.pod.id(), Instant::now() + max_hold);
    let is_never_refused = shared.settings.is_shadow() || shared.settings.is_exempt(request);
    let ordinary = match is_never_refused {
        true => Ok(None),
        false => ordinary_binding::decide(placement, request, deadline).await,
    };
    let (decision, is_ordinary) = match ordinary {
        Err(UnknownPod) => return BindingAnswer::UnknownPod,
        Ok(Some(decision)) => (Ok(decision), true),
        Ok(None) => (wait_for_decision(placement, request, phase, deadline).await, false),
    };
    let count = |result| {
        let is_last_call = phase == BindingPhase::Validating || (phase == BindingPhase::ShortMutating && is_ordinary);
        if !request.dry_run && (is_last_call || result == "refused") {
            shared.metrics.count_decision(result);
        }
    };
    let refuse = |result, stage, code, reason: &dyn std::fmt::Display| {
        count(result);
        if !request.dry_run {
            shared.metrics.count_refusal(stage, code);
            let workload = shared.core.lock().workload_named_by(&request.pod);
            shared.history.log(PodDecision {
                decision: if result == "refused" { "refusal" } else { "shadowRefusal" },
                pod: pod.clone(),
                workload: workload.map(|name| NamespacedName { namespace: pod.namespace.clone(), name }),
                node: request.node.clone(),
                reason: code,
                other: None,
                message: reason.to_string(),
            });
        }
        if result == "refused" {
            placement.edit(|core, now| core.note_refused_binding(request, now));
        }
        format!("pod {pod} cannot go to node {}: {reason}", request.node)
    };
    match decision {
        Err(_) | Ok(BindDecision::Hold(_) | BindDecision::Refuse(_)) if phase == BindingPhase::BindVerb => {
            BindingAnswer::Deferred
        }
        Err(_) if is_never_refused => BindingAnswer::Allow(None),
        Err(_) | Ok(BindDecision::Hold(_)) if phase == BindingPhase::ShortMutating => BindingAnswer::Deferred,
        Err(Undecided::NotReady(why)) => BindingAnswer::Unavailable(format!("{why}; try again")),
        Err(Undecided::Stale(watch)) => {
            BindingAnswer::Refuse(refuse("refused", "gate", "StaleWatch", &format!("{watch}; try again")))
        }
        Ok(BindDecision::Allow(numa_nodes)) => {
            count("allowed");
            if is_ordinary { BindingAnswer::AllowOrdinary } else { BindingAnswer::Allow(numa_nodes) }
        }
        Ok(BindDecision::ShadowAllow(reason)) => {
            refuse("shadowed", "shadow", reason.code(), &reason);
            BindingAnswer::Allow(None)
        }
        Ok(BindDecision::Hold(reason) | BindDecision::Refuse(reason)) => {
            BindingAnswer::Refuse(refuse("refused", "gate", reason.code(), &reason.redacted_for(&pod.namespace)))
        }
    }
}

/// A `Hold` here is one that has run out of time.
async fn wait_for_decision(
    placement: &PlacementController,
    request: &BindRequest,
    phase: BindingPhase,
    deadline: Instant,
) -> Result<BindDecision, Undecided> {
    let shared = &placement.0;
    let began = Instant::now();
    let waits_for_watches = !shared.fail_open && !shared.settings.is_exempt(request);
    let mut held = None;
    loop {
        let changed = shared.changed.notified();
        let (decision, must_reach_standbys) = {
            let mut core = shared.core.lock();
            // Under the lock, so that nothing is reserved after a handover has looked at the reservations.
            shared.readiness.check().map_err(Undecided::NotReady)?;
            match shared.readiness.informers.stalest().filter(|_| waits_for_watches) {
                Some(watch) => (Err(Undecided::Stale(watch)), false),
                None => (Ok(core.decide_binding(request, shared.clock.now())), core.must_reach_standbys(request)),
            }
        };
        if shared.core.lock().has_actions() {
            shared.needs_poll.notify_one();
        }
        let retry_at = match decision {
            Ok(BindDecision::Hold(_)) => deadline,
            Err(_) => deadline.min(Instant::now() + STALE_POLL),
            Ok(_) => {
                placement.notify_changed();
                let is_allowed = matches!(decision, Ok(BindDecision::Allow(_)));
                // After the reservation, which the next pod's filter may wait for. The standbys hear of a round at once.
                if is_allowed && phase == BindingPhase::BindVerb {
                    drop(held.take());
                    shared.own_bindings.wait_for_round().await;
                }
                if is_allowed && must_reach_standbys {
                    shared.readiness.lease.standbys().replicate().await.map_err(Undecided::NotReady)?;
                }
                return decision;
            }
        };
        if held.is_none() {
            let permit = shared.held_bindings.try_acquire().ok();
            let full = permit.is_none();
            held = Some(HeldBinding { placement, request, phase, began, _permit: permit });
            if full {
                return decision;
            }
            // Only the first time: held Bindings that notified each other on every try would never rest.
            placement.notify_changed();
        }
        if Instant::now() >= deadline {
            return decision;
        }
        _ = timeout_at(retry_at, changed).await;
    }
}
