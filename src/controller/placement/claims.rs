//! The answers on a claim's allocation, the gate's reads of claims, and the writes that alignment needs.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};

use super::PlacementController;
use crate::api::anchor::ANCHOR_ANNOTATION;
use crate::api::dra::ResourceClaimView;
use crate::api::node::NodeView;
use crate::dra::ClaimInfo;
use crate::k8s::{ApiClient, ApiError};
use crate::model::reason::PlacementReason;
use crate::model::{Name, ObjectId, Reason};
use crate::placement::{AllocationDecision, BindDecision, BindRequest, BindingClaims};

/// The longest that any but an aligned pod waits for the reads that could show its device to be taken.
const OVERLAP_TIMEOUT: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// A Node's status is written often.
const ANCHOR_ATTEMPTS: usize = 5;

impl PlacementController {
    /// It never waits. An error leaves the call to the leader, or else to the webhook's failure policy.
    pub fn answer_allocation(&self, claim: ClaimInfo, dry_run: bool) -> Result<AllocationDecision, &'static str> {
        let shared = &self.0;
        let id = claim.id.clone();
        let decision = {
            let mut core = shared.core.lock();
            match shared.readiness.check() {
                Ok(()) => core.decide_allocation(claim, dry_run, shared.clock.now()),
                Err(why) if core.is_for_aligned_pod(&claim) => return Err(why),
                Err(_) => return Ok(AllocationDecision::Keep),
            }
        };
        self.notify_changed();
        tracing::debug!(claim = %id, ?decision, "decided on an allocation");
        if !dry_run {
            shared.metrics.count_allocation(&decision);
        }
        Ok(decision)
    }
}

/// Comes before the core's decision on a Binding, which `None` leaves it to.
pub(super) async fn check(
    placement: &PlacementController,
    request: &BindRequest,
    deadline: Instant,
) -> Option<BindDecision> {
    let claims = placement.0.core.lock().claims_of_binding(request)?;
    if !claims.are_aligned {
        let deadline = deadline.min(Instant::now() + OVERLAP_TIMEOUT);
        return timeout_at(deadline, confirmed_overlap(placement, request, claims))
            .await
            .ok()?
            .map(BindDecision::Refuse);
    }
    // A replica that is not ready gives no answer for such a pod.
    placement.0.readiness.check().ok()?;
    timeout_at(deadline, catch_up(placement, request, &claims)).await.err()?;
    let name = request.pod.id().name.clone();
    Some(BindDecision::Hold(PlacementReason::NotSeen { kind: "current claims of", name }.into()))
}

/// The cache may still show the allocation of an earlier attempt.
async fn catch_up(
    placement: &PlacementController,
    request: &BindRequest,
    BindingClaims { claims, .. }: &BindingClaims,
) {
    let namespace = &request.pod.id().namespace;
    let read = join_all(claims.iter().map(|(name, _)| read_claim(placement, namespace, name))).await;
    let read: Vec<_> = read.into_iter().flatten().collect();
    placement
        .wait_while(|core, _| (!read.iter().all(|claim| core.has_seen_claim(claim))).then_some(Duration::MAX))
        .await;
}

/// Tries until it has an answer. `None` if there is no such claim, or berth may only list it.
async fn read_claim(placement: &PlacementController, namespace: &str, name: &str) -> Option<Arc<ClaimInfo>> {
    loop {
        match placement.0.direct_reads.claim(namespace, name).await {
            Ok(claim) => return claim,
            Err(error) if error.status().is_some_and(|status| status.code == 403) => return None,
            Err(_) => sleep(RETRY_DELAY).await,
        }
    }
}

/// Needs neither the Lease nor a current watch: the cache only says which claims are worth a read.
async fn confirmed_overlap(
    placement: &PlacementController,
    request: &BindRequest,
    claims: BindingClaims,
) -> Option<Reason> {
    let (reads, namespace) = (&placement.0.direct_reads, &request.pod.id().namespace);
    let mut own = Vec::new();
    for (name, cached) in claims.claims {
        own.push(match cached {
            Some(claim) => claim,
            None => reads.claim(namespace, &name).await.ok()??,
        });
    }
    // Allocations that were stored unchecked while berth was down come to their Bindings just as it starts.
    placement.wait_while(|core, _| core.is_listing_claims().then_some(Duration::MAX)).await;
    let (_, others) = placement.0.core.lock().overlap(&request.node, &own, &[])?;
    let mut read = Vec::new();
    for other in others {
        let current = reads.claim(&other.id.namespace, &other.id.name).await.ok()?;
        read.push((other, current));
    }
    let mut current = Vec::<Arc<ClaimInfo>>::new();
    for claim in own {
        current.extend(reads.claim(namespace, &claim.id.name).await.ok()?);
    }
    let (reason, _) = placement.0.core.lock().overlap(&request.node, &current, &read)?;
    Some(reason)
}

/// Each claim with the resourceVersion at which it was found unused.
pub(super) async fn release(
    placement: &PlacementController,
    client: &ApiClient,
    namespace: &str,
    claims: &[(Name, Name)],
) -> Result<(), ApiError> {
    for (name, version) in claims {
        let status = json!({"allocation": null, "reservedFor": null, "devices": null});
        let patch = json!({"metadata": {"resourceVersion": version}, "status": status});
        client.of::<ResourceClaimView>(namespace).patch_status(name, &patch).await?;
        placement.0.metrics.released_claims.inc();
    }
    Ok(())
}

/// The version is read before the core is asked, so a request that has been replaced cannot land after its successor.
pub(super) async fn move_anchor(
    placement: &PlacementController,
    client: &ApiClient,
    node: &ObjectId,
    request: &str,
) -> Result<(), ApiError> {
    let nodes = client.of::<NodeView>("");
    for _ in 0..ANCHOR_ATTEMPTS {
        let Some(found) = nodes.get::<NodeView>(&node.name).await? else { break };
        if !placement.0.core.lock().wants_anchor(&node.name, request) {
            break;
        }
        let metadata =
            json!({"resourceVersion": found.metadata.resource_version, "annotations": {ANCHOR_ANNOTATION: request}});
        match nodes.patch(&node.name, &json!({"metadata": metadata})).await {
            Err(error) if error.is_outdated() => {}
            written => return written.map(drop),
        }
    }
    Ok(())
}
