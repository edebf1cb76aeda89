//! Lets a pinning pod be in flight beside others, where the kubelet gives each the same NUMA node in every order. Such
//! pods are a batch.

use super::audit::PredictedOutcome;
use super::node_info::{Expectation, NodeInfo};
use super::numa_fit::{NumaFit, STUCK_AFTER};
use crate::kubelet::Kubelet;
use crate::model::pod_info::PodInfo;

/// Of a batch, and of the pods that the extender expects on a node if all may go in batches.
const MAX_PODS: usize = 24;

/// For a pod that would have to wait if pods went one at a time.
pub(super) fn may_join(fit: NumaFit<'_>, kubelet: &Kubelet) -> bool {
    let NumaFit { node, pod, context, .. } = fit;
    if node.in_flight.unknown_arrivals > 0 || !is_eligible(pod) || !kubelet.admits_by_sums(&pod.facts.shape) {
        return false;
    }
    if context.min_expectation.is_some() {
        let goes_in_batches = |other: &PodInfo| is_eligible(other) && kubelet.admits_by_sums(&other.facts.shape);
        return has_room(fit) && fit.pods_ahead().all(goes_in_batches);
    }
    // A Binding comes twice. Pods of one batch that waited for each other's report would never be bound.
    let is_repeated = node.assigned_pod(pod.uid()).is_some();
    if is_repeated && standing_prediction(node, pod).is_some() {
        return true;
    }
    let is_first_in_line = || node.expected_ahead(pod, Some(Expectation::BindingHeld)).next().is_none();
    if !(is_repeated || (has_room(fit) && is_first_in_line())) || !fit.pods_ahead().all(is_eligible) {
        return false;
    }
    let shapes: Vec<_> = fit.pods_ahead().chain([pod]).map(|pod| &pod.facts.shape).collect();
    let Some(common) = kubelet.numa_node_in_any_order(&shapes, &node.in_flight.terminating) else { return false };
    // The others have been annotated with their NUMA node.
    let was_promised_it = |other: &PodInfo| {
        let predicted = node.assigned_pod(other.uid()).map(|assigned| &assigned.predicted);
        matches!(predicted, Some(PredictedOutcome::Passed { numa_nodes, .. }) if *numa_nodes == common)
    };
    is_repeated || fit.pods_ahead().all(was_promised_it)
}

/// The prediction with which a pod was allowed, if its batch is in flight and the node has since only gained room. That
/// can move a pod of a batch to a lower NUMA node, but neither split it nor get it rejected.
pub(super) fn standing_prediction<'a>(node: &'a NodeInfo, pod: &PodInfo) -> Option<&'a PredictedOutcome> {
    let predicted = &node.assigned_pod(pod.uid())?.predicted;
    let PredictedOutcome::Passed { prediction: Some(prediction), .. } = predicted else { return None };
    let arriving = node.in_flight.arriving.iter().map(|(_, other)| &**other);
    let mut others = arriving.filter(|other| other.uid() != pod.uid()).peekable();
    let is_in_batch = others.peek().is_some() && others.all(|other| prediction.is_batched_with(other.uid()));
    (is_in_batch && is_eligible(pod) && !prediction.is_outdated_by(node.report()?, pod)).then_some(predicted)
}

/// DRA devices are chosen for one order. And a release between two containers could split a pod.
fn is_eligible(pod: &PodInfo) -> bool {
    !pod.has_claims() && (!pod.wants_one_numa_node || pod.facts.shape.containers.len() == 1)
}

fn has_room(fit: NumaFit<'_>) -> bool {
    let oldest = fit.node.in_flight.arriving.first();
    fit.pods_ahead().count() < MAX_PODS
        && oldest.is_none_or(|(since, _)| fit.context.now.saturating_sub(*since) <= STUCK_AFTER)
}
