//! A node in the form on which TAS and preemption try things out.

use std::borrow::Cow;
use std::sync::Arc;

use super::node_info::{NodeInfo, ReportedKubelet};
use super::numa_fit::admit_steered;
use super::pod_cache::PodCache;
use super::{MonotonicTime, PlacementSettings};
use crate::api::anchor::requested_numa_node;
use crate::dra::{ClaimInfo, NodeDevices};
use crate::model::pod_info::PodInfo;
use crate::topology::{FreeCapacity, KubeletView, NodeSnapshot, PodRequirements};

/// Capacity is held for the nominated pods that `is_held` picks. `as_member` gives each pod the gang and the pod set
/// that it counts for.
pub(super) fn snapshot(
    node: &NodeInfo,
    pods: &PodCache,
    settings: &PlacementSettings,
    now: MonotonicTime,
    is_held: impl Fn(&PodInfo) -> bool,
    as_member: impl Fn(&Arc<PodInfo>) -> Arc<PodInfo>,
) -> Option<NodeSnapshot> {
    let facts = node.facts()?.clone();
    let hold = |mut capacity: FreeCapacity| {
        for pod in node.nominated_pods.values().filter(|pod| node.assigned_pod(pod.uid()).is_none() && is_held(pod)) {
            capacity.add_pod(&PodRequirements::of(pod));
        }
        capacity
    };
    let devices = without_unbound_pods(&node.devices, pods, &is_held);
    // A claim outlasts its pod for a moment.
    let mut lasting = devices.clone();
    lasting.release_claims(|claim| claim.is_only_for(|uid| pods.get(uid).is_none_or(|pod| pod.deleting)));
    let has_terminating_pods = !node.in_flight.terminating.is_empty()
        || node.pods().any(|pod| pod.deleting)
        || lasting.held().len() < devices.held().len();
    let capacity = hold(FreeCapacity::new(node.usage.clone(), kubelet_view(node, settings, now)).with_devices(devices));
    let after_termination =
        has_terminating_pods.then(|| hold(capacity_after_termination(node, settings, now).with_devices(lasting)));
    Some(NodeSnapshot::new(facts, capacity, after_termination, node.pods().map(as_member).collect()))
}

/// The scheduler allocates a pod's claims before it binds the pod. Until then a gang's pod is counted by its
/// reservation, and any other must not push a reservation off the node before the binding webhook has seen it.
fn without_unbound_pods(devices: &NodeDevices, pods: &PodCache, is_stranger: impl Fn(&PodInfo) -> bool) -> NodeDevices {
    let awaits_binding = |claim: &ClaimInfo| {
        let is_on_its_way = |pod: &PodInfo| !claim.reserved_for.is_empty() || !is_stranger(pod);
        claim.is_only_for(|uid| !pods.is_assigned(uid) && pods.get(uid).is_some_and(|pod| is_on_its_way(pod)))
    };
    let mut devices = devices.clone();
    // Other nodes would not learn of the Binding, so a shared device is taken at once.
    devices.release(|held| !held.device.is_shared && held.claim.as_deref().is_some_and(awaits_binding));
    devices
}

pub(super) fn capacity_after_termination(
    node: &NodeInfo,
    settings: &PlacementSettings,
    now: MonotonicTime,
) -> FreeCapacity {
    let mut view = kubelet_view(node, settings, now);
    if let KubeletView::Model(kubelet) = &mut view {
        for uid in &node.in_flight.terminating {
            kubelet.remove_pod(uid);
        }
    }
    let mut capacity = FreeCapacity::new(node.usage.clone(), view).with_devices(node.devices.clone());
    for pod in node.pods().filter(|pod| pod.deleting) {
        capacity.remove_pod(pod);
    }
    capacity
}

fn kubelet_view(node: &NodeInfo, settings: &PlacementSettings, now: MonotonicTime) -> KubeletView {
    match &node.reported {
        None if node.missing_report(settings).is_none() => KubeletView::Unreported,
        Some(ReportedKubelet { report, model, .. }) if node.report_is_current => match model {
            Ok(kubelet) if !settings.is_heartbeat_overdue(node.last_heartbeat, now) => {
                let mut kubelet = Cow::Borrowed(kubelet);
                for (_, pod) in &node.in_flight.arriving {
                    let anchor = requested_numa_node(&report.anchor_request).filter(|_| pod.facts.shape.has_anchor());
                    admit_steered(&mut kubelet, pod, anchor);
                }
                KubeletView::Model(kubelet.into_owned())
            }
            _ => KubeletView::Unreliable(Some(report.clone())),
        },
        _ => KubeletView::Unreliable(None),
    }
}
