//! The NUMA check for a pod that wants its DRA devices on the NUMA node of all that the kubelet pins.

use std::borrow::Cow;

use super::PodClaims;
use crate::dra::NodeDevices;
use crate::kubelet::{Kubelet, NumaAssignment};
use crate::model::reason::{AlignmentReason, PlacementReason};
use crate::model::{Reason, Resolvability, Uid};
use crate::placement::numa_fit::{NumaFit, admit, check_unpinned, predict};
use crate::placement::terminating_pods::predict_for_every_release;

/// A node once the pods that are ahead of one have got their devices.
struct Ahead {
    devices: NodeDevices,
    /// The NUMA node to which each of them will be steered, if it can be.
    anchors: Vec<(Uid, u32)>,
}

/// Where a pod can have everything.
pub(super) struct AlignedFit {
    pub numa_node: u32,
    /// `None` if the kubelet pins nothing of the pod.
    pub assignment: Option<NumaAssignment>,
    /// With those held that the pods ahead will take.
    pub devices: NodeDevices,
}

pub(in crate::placement) fn check(fit: NumaFit<'_>, claims: &PodClaims) -> Result<Option<NumaAssignment>, Reason> {
    find(fit, claims, &fit.node.devices).map(|found| found.assignment)
}

/// Takes the lowest NUMA node that will do, as the kubelet and the plans for gangs do.
pub(super) fn find(fit: NumaFit<'_>, claims: &PodClaims, devices: &NodeDevices) -> Result<AlignedFit, Reason> {
    let NumaFit { node, pod, .. } = fit;
    let Some(kubelet) = fit.pinning_kubelet()? else {
        if !pod.facts.aligns_only_devices() {
            check_unpinned(node, pod)?;
        }
        let numa_node = claims.numa_nodes(node, devices)?.iter().next().unwrap_or_default();
        return Ok(AlignedFit { numa_node, assignment: None, devices: devices.clone() });
    };
    fit.check_in_flight()?;
    let Ahead { devices, anchors } = Ahead::of(fit, kubelet, devices);
    let fit = NumaFit { anchors: &anchors, ..fit };
    let devices_on = match claims.numa_nodes(node, &devices) {
        Ok(devices_on) => devices_on,
        Err(reason) => {
            let of_kubelet = predict(kubelet, pod).err().filter(|it| it.resolvability() == Resolvability::Never);
            return Err(of_kubelet.unwrap_or(reason.into()));
        }
    };
    let accept = |numa_node, assignment: NumaAssignment| -> Result<AlignedFit, Reason> {
        fit.check_nominated_pods(kubelet, &assignment.allocation)?;
        Ok(AlignedFit { numa_node, assignment: Some(assignment), devices: devices.clone() })
    };
    let steers = pod.wants_one_numa_node && kubelet.steers(&pod.facts.shape);
    let mut passing = None;
    for id in devices_on.iter().filter(|_| steers) {
        let anchors = [&anchors[..], &[(pod.uid().clone(), id)][..]].concat();
        match predict_for_every_release(NumaFit { anchors: &anchors, ..fit }, kubelet) {
            Ok(assignment) if assignment.numa_nodes.iter().eq([id]) => return accept(id, assignment),
            Err(Reason::Placement(reason)) if reason.is_transient() => passing = Some(reason),
            _ => {}
        }
    }
    if let Some(reason) = passing {
        return Err(reason.into());
    }
    let assignment = predict_for_every_release(fit, kubelet)?;
    let is_beside = |id: &u32| devices_on.iter().any(|other| other == *id);
    let pinned_to = assignment.numa_nodes;
    match pinned_to.iter().find(is_beside) {
        Some(id) if !steers && pinned_to.count() == 1 => accept(id, assignment),
        Some(_) if !steers && !node.in_flight.terminating.is_empty() => {
            let (pods, age) = (node.in_flight.terminating.len(), node.report_age(fit.context.now));
            Err(PlacementReason::PodsEnding { pods, report_age_seconds: age.as_secs() }.into())
        }
        _ => {
            let pinned_to = pinned_to.iter().next().filter(|_| !steers);
            Err(AlignmentReason::DevicesElsewhere { pinned_to, devices_on }.into())
        }
    }
}

impl Ahead {
    fn of(fit: NumaFit<'_>, kubelet: &Kubelet, devices: &NodeDevices) -> Self {
        let mut ahead = Self { devices: devices.clone(), anchors: Vec::new() };
        let mut kubelet = Cow::Borrowed(kubelet);
        for other in fit.pods_ahead() {
            let claims = PodClaims::of(fit.context.dra, other).ok().flatten().filter(|_| other.wants_one_numa_node);
            let found = claims.and_then(|claims| {
                kubelet.steerings(&other.facts.shape).find_map(|(anchor, steered)| {
                    let assignment = predict(&steered, other).ok()?;
                    let allocation =
                        claims.allocate_on(fit.node, &ahead.devices, assignment.numa_nodes.iter().next()?)?;
                    Some((anchor, assignment, allocation))
                })
            });
            match found {
                Some((anchor, assignment, allocation)) => {
                    kubelet.to_mut().add_pod(other.uid().clone(), &assignment.allocation);
                    ahead.devices.hold(&allocation);
                    ahead.anchors.extend(anchor.map(|id| (other.uid().clone(), id)));
                }
                None => _ = admit(&mut kubelet, other),
            }
        }
        ahead
    }
}
