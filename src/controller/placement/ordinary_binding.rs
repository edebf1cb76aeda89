//! Tells whether a Binding's pod is ordinary, and decides it if so. That needs no leadership and no current watch.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::{PlacementController, claims};
use crate::placement::{BindDecision, BindPod, BindRequest, MonotonicTime, PlacementCore};

/// How far the Pod informer usually trails the scheduler's. A read before then would mostly be wasted.
const INFORMER_LAG: Duration = Duration::from_millis(20);
/// The longest that an ordinary pod waits for the read that could confirm its refusal.
const RECHECK_TIMEOUT: Duration = Duration::from_millis(500);

/// Neither the informer nor a read has shown the pod in time.
pub(super) struct UnknownPod;

/// `None` if the pod is neither ordinary nor bound already, and its claims leave the decision to the core.
pub(super) async fn decide(
    placement: &PlacementController,
    request: &BindRequest,
    deadline: Instant,
) -> Result<Option<BindDecision>, UnknownPod> {
    let read = timeout_at(deadline, read_if_unseen(placement, request)).await.map_err(|_| UnknownPod)?;
    // A scheduler repeats a Binding whose answer it did not get. The UID makes sure that this one cannot bind anything.
    if read.as_ref().is_some_and(|read| is_bound(&read.pod)) && !request.pod.id().uid.is_empty() {
        return Ok(Some(BindDecision::Allow(None)));
    }
    let request = read.as_ref().unwrap_or(request);
    if let Some(decision) = claims::check(placement, request, deadline).await {
        return Ok(Some(decision));
    }
    let by_cache = if_ordinary(placement, request, |core, now| core.decide_binding(request, now));
    if !matches!(by_cache, Some(BindDecision::Refuse(_))) {
        return Ok(by_cache);
    }
    let deadline = deadline.min(Instant::now() + RECHECK_TIMEOUT);
    let node = timeout_at(deadline, placement.0.direct_reads.node(&request.node)).await.ok().flatten();
    Ok(if_ordinary(placement, request, |core, now| core.recheck_binding(request, node.as_ref(), now)))
}

fn is_bound(pod: &BindPod) -> bool {
    matches!(pod, BindPod::Read(pod) if pod.node.is_some())
}

/// The request with its pod as the scheduler sent it or the API server has it, if the informer does not show the pod first.
async fn read_if_unseen(placement: &PlacementController, request: &BindRequest) -> Option<BindRequest> {
    let shared = &placement.0;
    let read = async {
        sleep(INFORMER_LAG).await;
        shared.readiness.informers.report_missed_event("Pod");
        match shared.passed_pods.get(&request.pod.id().uid).filter(|pod| pod.id == *request.pod.id()) {
            Some(pod) => Some(pod),
            None => shared.direct_reads.pod(request.pod.id()).await.map(Arc::new),
        }
    };
    let pod = tokio::select! {
        biased;
        () = placement.wait_while(|core, _| (!core.knows(&request.pod)).then_some(Duration::MAX)) => return None,
        pod = read => pod?,
    };
    // The API server turns down a second Binding by itself.
    let is_bound = pod.node.is_some();
    Some(BindRequest {
        pod: BindPod::Read(pod),
        node: request.node.clone(),
        dry_run: request.dry_run || is_bound,
        observe_only: request.observe_only || is_bound,
    })
}

fn if_ordinary(
    placement: &PlacementController,
    request: &BindRequest,
    decide: impl FnOnce(&mut PlacementCore, MonotonicTime) -> BindDecision,
) -> Option<BindDecision> {
    let shared = &placement.0;
    let decision = {
        let mut core = shared.core.lock();
        if !core.binds_ordinary_pod(request) {
            return None;
        }
        // Under the lock, so that nothing is reserved after a handover has looked at the reservations.
        if shared.readiness.check().is_err() {
            return Some(BindDecision::Allow(None));
        }
        decide(&mut core, shared.clock.now())
    };
    placement.notify_changed();
    Some(decision)
}
