//! Decides a Binding: the last check before a pod reaches its kubelet. An allowed pod gets a reservation, which lasts
//! until the informer shows the pod bound, or a read shows that the Binding has failed.

use std::sync::Arc;
use std::time::Duration;

use super::alignment::{gate, steering};
use super::audit::PredictedOutcome;
use super::cluster_state::ClusterState;
use super::filter::PodFilter;
use super::node_cache::NodeIndex;
use super::node_info::{AssignedPod, Expectation};
use super::{MonotonicTime, PlacementSettings, batch, dra, ordinary};
use crate::model::pod_info::PodInfo;
use crate::model::reason::PlacementReason;
use crate::model::{Name, ObjectId, Reason};

/// Open reservations for pods that one user creates with a nodeName. Each normally lasts milliseconds.
const MAX_DIRECT_PODS: usize = 64;
/// A creation that has not shown by then has most likely failed, so it is worth a read to find the cause.
const CREATION_TIME: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct BindRequest {
    pub pod: BindPod,
    pub node: Name,
    pub dry_run: bool,
    /// The API server goes ahead whatever the decision.
    pub observe_only: bool,
}

#[derive(Clone)]
pub enum BindPod {
    /// A Binding, whose UID may be empty.
    Existing(ObjectId),
    /// A Binding whose pod the informer has not shown, with that pod as a read gave it.
    Read(Arc<PodInfo>),
    /// A pod that is being created with a nodeName.
    New { pod: Arc<PodInfo>, creator: Name },
}

impl BindPod {
    pub fn id(&self) -> &ObjectId {
        match self {
            Self::Existing(id) => id,
            Self::New { pod, .. } | Self::Read(pod) => &pod.id,
        }
    }

    fn creator(&self) -> Option<&Name> {
        if let Self::New { creator, .. } = self { Some(creator) } else { None }
    }
}

#[derive(Debug, PartialEq)]
pub enum BindDecision {
    /// With the predicted NUMA nodes, for a pod that pins.
    Allow(Option<String>),
    /// Decide again after the next change, and call [`super::PlacementCore::cancel_hold`] when giving up.
    Hold(Reason),
    Refuse(Reason),
    /// Shadow mode allows what would have been held or refused.
    ShadowAllow(Reason),
}

/// What a decision changes, unless the request is a dry run.
pub(super) enum BindEffect {
    Reserve(AssignedPod, BindReservation),
    /// The pod keeps or takes its position among the node's expected pods.
    Expect(Expectation),
    /// The pod is no longer expected anywhere.
    Forget,
}

#[derive(Clone)]
pub(super) struct BindReservation {
    /// After this, the API server can no longer commit the request.
    pub deadline: MonotonicTime,
    pub verify_at: MonotonicTime,
    /// Who is creating the pod with a nodeName.
    pub creator: Option<Name>,
}

pub(super) fn decide(
    cluster: &ClusterState,
    request: &BindRequest,
    pod: &Arc<PodInfo>,
    index: NodeIndex,
    now: MonotonicTime,
) -> (BindDecision, BindEffect) {
    let reserve = |predicted| {
        let deadline = now + cluster.settings.bind_deadline;
        let creator = request.pod.creator().cloned();
        let verify_at = if creator.is_some() { deadline.min(now + CREATION_TIME) } else { deadline };
        let reservation = BindReservation { deadline, verify_at, creator };
        BindEffect::Reserve(AssignedPod::new(pod, predicted, now), reservation)
    };
    if request.observe_only || cluster.settings.exempts(pod) {
        return (BindDecision::Allow(None), reserve(PredictedOutcome::Unchecked));
    }
    match check(cluster, request, pod, index, now) {
        Ok(predicted) => (BindDecision::Allow(predicted.numa_nodes()), reserve(predicted)),
        Err(reason) if cluster.settings.shadow => {
            (BindDecision::ShadowAllow(reason), reserve(PredictedOutcome::ShadowAllowed))
        }
        Err(Reason::Placement(reason)) if reason.is_transient() => {
            let effect = match reason {
                PlacementReason::InFlight { .. } | PlacementReason::Alignment(_) => {
                    BindEffect::Expect(Expectation::BindingHeld)
                }
                // The pod waits for something of its own, so it must not block the Bindings behind it.
                _ if cluster.nodes.expected_node(pod.uid()) == Some(index) => {
                    BindEffect::Expect(Expectation::PassedFilter)
                }
                _ => BindEffect::Forget,
            };
            (BindDecision::Hold(reason.into()), effect)
        }
        Err(reason) => (BindDecision::Refuse(reason), BindEffect::Forget),
    }
}

/// For a Binding whose pod the informer has not shown as unbound.
pub(super) fn decide_unseen_pod(settings: &PlacementSettings, request: &BindRequest) -> BindDecision {
    if settings.shadow || settings.is_exempt(request) {
        // The pod will be counted once the informer shows it bound.
        return BindDecision::Allow(None);
    }
    BindDecision::Hold(PlacementReason::NotSeen { kind: "unbound Pod", name: request.pod.id().name.clone() }.into())
}

/// Unless the pod is ordinary: two limits on reservations, and then the filter, which never uses cached results here.
fn check(
    cluster: &ClusterState,
    request: &BindRequest,
    pod: &PodInfo,
    index: NodeIndex,
    now: MonotonicTime,
) -> Result<PredictedOutcome, Reason> {
    let node = &cluster.nodes[index];
    if ordinary::is_ordinary(cluster, pod) {
        return ordinary::check(node, pod).map(|()| PredictedOutcome::passed(node, None, None, false));
    }
    if request.pod.creator().is_some_and(|creator| cluster.pods.reservations_by(creator) >= MAX_DIRECT_PODS) {
        return Err(PlacementReason::TooManyDirectPods { limit: MAX_DIRECT_PODS }.into());
    }
    let backoff = cluster.pods.remaining_backoff(pod.uid(), now);
    if !backoff.is_zero() {
        return Err(PlacementReason::BindingsFail { seconds: backoff.as_secs() }.into());
    }
    let filter = PodFilter::pre_filter(cluster, pod, cluster.context(now, None))?;
    let is_aligned = gate::check_claims(cluster, pod, node)?;
    let assignment = filter.check(node).map_err(|reason| gate::or_pods_ahead(reason, cluster, pod, node, now))?;
    node.facts().map_or(Ok(()), |facts| dra::check_claims(facts, pod))?;
    let steered = assignment.as_ref().filter(|_| node.model().is_some_and(|kubelet| kubelet.steers(&pod.facts.shape)));
    let anchor = steered.and_then(|pinned| pinned.numa_nodes.iter().next()).filter(|_| is_aligned);
    if steered.is_some() && !request.dry_run && !cluster.settings.shadow {
        steering::check_anchor(cluster, pod, node, anchor, now)?;
    }
    let standing = batch::standing_prediction(node, pod).cloned();
    Ok(standing.unwrap_or_else(|| PredictedOutcome::passed(node, assignment, anchor, is_aligned)))
}
