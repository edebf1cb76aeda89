//! Compares what the binding webhook predicted for a pod with what the kubelet then did.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::PlacementAction;
use super::node_cache::NodeCache;
use super::node_info::{AssignedPod, NodeInfo};
use super::terminating_pods::{MAX_TERMINATING_PODS, numa_nodes_of, subsets};
use crate::api::node_report::{Report, ReportedPod, ReportedPodState};
use crate::kubelet::{AdmitResult, Kubelet, NumaAssignment, NumaIds, snapshot};
use crate::model::pod::{ContainerRole, PodShape};
use crate::model::pod_info::{KubeletPhase, PodInfo};
use crate::model::{Name, Resources, Uid};

/// The kubelet's reasons that berth sets out to prevent, beside `OutOf...`.
const MODELLED_REASONS: [&str; 12] = [
    "PodFeatureUnsupported",
    "PodLevelResourcesNotSupported",
    "SupplementalGroupsPolicyNotSupported",
    "SysctlForbidden",
    "TopologyAffinityError",
    "SMTAlignmentError",
    "UnexpectedAdmissionError",
    "NodeAffinity",
    "NodePorts",
    "TaintToleration",
    "PodOSNotSupported",
    "PodOSSelectorNodeLabelDoesNotMatch",
];

#[derive(Clone)]
pub(super) enum PredictedOutcome {
    /// The pod is exempt, or was bound without the binding webhook.
    Unchecked,
    /// The binding webhook would have stopped the pod, but for shadow mode.
    ShadowAllowed,
    /// The pod passed the filter. If it pins, the prediction is kept until a report shows the pod.
    Passed { numa_nodes: NumaIds, prediction: Option<Box<PredictionInput>> },
}

impl PredictedOutcome {
    /// `is_aligned` if the pod has DRA devices on the assignment's NUMA node.
    pub fn passed(node: &NodeInfo, assignment: Option<NumaAssignment>, anchor: Option<u32>, is_aligned: bool) -> Self {
        let prediction = assignment.as_ref().and_then(|_| {
            let allocatable = node.facts()?.allocatable.clone();
            let kubelet = node.model()?;
            Some(Box::new(PredictionInput {
                report: node.report()?.clone(),
                kubelet: anchor.map_or_else(|| kubelet.clone(), |numa_node| kubelet.anchored(numa_node)),
                is_aligned,
                allocatable,
                batch: BTreeSet::new(),
            }))
        });
        Self::Passed { numa_nodes: assignment.map(|pinned| pinned.numa_nodes).unwrap_or_default(), prediction }
    }

    pub fn add_to_batch<'a>(&mut self, pods: impl Iterator<Item = &'a Uid>) {
        if let Self::Passed { prediction: Some(prediction), .. } = self {
            prediction.batch.extend(pods.cloned());
        }
    }

    /// The value of the pod's annotation.
    pub fn numa_nodes(&self) -> Option<String> {
        match self {
            Self::Passed { numa_nodes, .. } if numa_nodes.count() > 0 => Some(numa_nodes.to_string()),
            _ => None,
        }
    }
}

/// What the prediction for a pinning pod was made from.
#[derive(Clone)]
pub(super) struct PredictionInput {
    report: Arc<Report>,
    kubelet: Kubelet,
    is_aligned: bool,
    allocatable: Resources,
    /// The pods that have been in flight together with it. Empty for a pod that has gone alone.
    batch: BTreeSet<Uid>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AuditResult {
    /// The pod got what was predicted.
    Confirmed,
    /// With a line for `berth predict` that replays it, for a pod that pins.
    Miss { what: String, rejected: bool, snapshot: Option<String> },
    /// A rejection that was not a miss.
    Rejected { cause: RejectionCause, reason: Name },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RejectionCause {
    /// Shadow mode let the pod through; berth would have prevented this.
    Preventable,
    /// The kubelet restarted and failed a pod that it had admitted.
    Readmission,
    /// The pod is exempt, or did not pass the binding webhook.
    Unchecked,
    /// Another pod ended just before its admission, and the freed capacity drew an early container away from the rest.
    UnannouncedEnd,
    /// Node pressure, shutdown and the like.
    Unmodelled,
}

impl RejectionCause {
    pub const ALL: [Self; 5] =
        [Self::Preventable, Self::Readmission, Self::Unchecked, Self::UnannouncedEnd, Self::Unmodelled];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Preventable => "preventable",
            Self::Readmission => "readmission",
            Self::Unchecked => "unchecked",
            Self::UnannouncedEnd => "unannounced_end",
            Self::Unmodelled => "unmodelled",
        }
    }
}

/// For a pod that the informer shows as terminal. `None` unless the kubelet rejected it.
pub(super) fn audit_rejection(nodes: &NodeCache, pod: &PodInfo) -> Option<PlacementAction> {
    let KubeletPhase::Rejected(reason) = &pod.phase else { return None };
    let node = nodes.get(pod.node.as_ref()?)?;
    let finding = classify_rejection(node.assigned_pod(pod.uid())?, reason, node);
    Some(PlacementAction::Audited { pod: pod.id.clone(), node: node.name.clone(), finding })
}

fn classify_rejection(AssignedPod { pod, predicted, .. }: &AssignedPod, reason: &Name, node: &NodeInfo) -> AuditResult {
    let modelled = reason.starts_with("OutOf") || MODELLED_REASONS.contains(&reason.as_str());
    let cause = match predicted {
        _ if pod.phase == KubeletPhase::Admitted => RejectionCause::Readmission,
        _ if !modelled => RejectionCause::Unmodelled,
        PredictedOutcome::Unchecked => RejectionCause::Unchecked,
        PredictedOutcome::ShadowAllowed => RejectionCause::Preventable,
        PredictedOutcome::Passed { prediction: Some(prediction), .. }
            if prediction.was_invalidated_by_termination(pod, node) =>
        {
            RejectionCause::UnannouncedEnd
        }
        PredictedOutcome::Passed { prediction, .. } => {
            let what = format!("berth expected an admission, but the kubelet said {reason}");
            let snapshot = prediction.as_ref().map(|prediction| prediction.snapshot(pod));
            return AuditResult::Miss { what, rejected: true, snapshot };
        }
    };
    AuditResult::Rejected { cause, reason: reason.clone() }
}

/// For a pod with DRA devices, when a report first shows it. A prediction can be right and the pod still misaligned, if
/// another has ended unannounced.
pub(super) fn audit_alignment(assigned: &AssignedPod, report: &Report, node: &Name) -> Option<PlacementAction> {
    let PredictedOutcome::Passed { numa_nodes, prediction: Some(prediction) } = &assigned.predicted else {
        return None;
    };
    let held = report.pods.get(assigned.pod.kubelet_uid()).filter(|_| prediction.is_aligned)?;
    let mut pinned_to = NumaIds::default();
    held.containers.values().for_each(|holding| pinned_to |= numa_nodes_of(holding, report));
    let (pod, node, devices_on) = (assigned.pod.id.clone(), node.clone(), *numa_nodes);
    (held.state == ReportedPodState::Admitted && !pinned_to.is_empty()).then_some(PlacementAction::AlignmentAudited {
        pod,
        node,
        devices_on,
        pinned_to,
    })
}

/// Notes that a report shows the pod. `None` if there is nothing to compare, now or because too much else has changed.
pub(super) fn audit_report(assigned: &mut AssignedPod, report: &Report) -> Option<AuditResult> {
    let held = report.pods.get(assigned.pod.kubelet_uid()).filter(|held| held.state == ReportedPodState::Admitted)?;
    assigned.reported = true;
    let PredictedOutcome::Passed { prediction, .. } = &mut assigned.predicted else { return None };
    prediction.take()?.compare(&assigned.pod, held, report)
}

fn holds(report: &Report, uid: &Uid) -> bool {
    report.pods.get(uid).is_some_and(|pod| pod.state == ReportedPodState::Admitted && !pod.containers.is_empty())
}

impl PredictionInput {
    pub fn is_batched_with(&self, uid: &Uid) -> bool {
        self.batch.contains(uid)
    }

    /// Whether the machine has changed, or a pod that the prediction does not count has been admitted.
    pub fn is_outdated_by(&self, after: &Report, pod: &PodInfo) -> bool {
        let before = &*self.report;
        let is_counted = |uid: &Uid| uid == pod.uid() || self.is_batched_with(uid) || holds(before, uid);
        after.pods.keys().any(|uid| holds(after, uid) && !is_counted(uid))
            || before.settings != after.settings
            || before.devices != after.devices
    }

    fn was_invalidated_by_termination(&self, pod: &PodInfo, node: &NodeInfo) -> bool {
        let has_ended =
            |uid: &Uid| node.in_flight.terminating.contains(uid) || node.model().is_some_and(|now| !now.has_pod(uid));
        self.kubelet.rejected_if_terminated(&pod.facts.shape).any(has_ended)
    }

    fn compare(&self, pod: &PodInfo, held: &ReportedPod, after: &Report) -> Option<AuditResult> {
        let before = &*self.report;
        let departed: Vec<_> = before.pods.keys().filter(|uid| holds(before, uid) && !holds(after, uid)).collect();
        let exited = matches!(self.kubelet.predict(&pod.facts.shape), AdmitResult::Admit(it) if it.was_released(held));
        if exited || self.is_outdated_by(after, pod) || departed.len() > MAX_TERMINATING_PODS {
            return None;
        }
        // Any of the departed pods may have been released before this one was admitted.
        let mut differences = subsets(&departed).map(|released| {
            let mut kubelet = self.kubelet.clone();
            for uid in released {
                kubelet.remove_pod(uid);
            }
            match kubelet.predict(&pod.facts.shape) {
                AdmitResult::Admit(allocation) if self.batch.is_empty() => allocation.contradicts(held),
                // The order within a batch decides which CPUs a pod gets.
                AdmitResult::Admit(allocation) => allocation.into_inexact().contradicts(held),
                _ => Some(String::new()),
            }
        });
        match differences.next().flatten() {
            Some(what) if differences.all(|difference| difference.is_some()) => {
                // One may also have been released between two containers or two pods of a batch, which no prediction shows.
                let conclusive =
                    departed.is_empty() || (pod.facts.shape.containers.len() == 1 && self.batch.is_empty());
                conclusive.then(|| AuditResult::Miss { what, rejected: false, snapshot: Some(self.snapshot(pod)) })
            }
            _ => Some(AuditResult::Confirmed),
        }
    }

    fn snapshot(&self, pod: &PodInfo) -> String {
        snapshot(&self.report, &self.allocatable, &spec_of(&pod.facts.shape))
    }
}

/// As much of a pod's spec as decides what the kubelet pins.
pub(super) fn spec_of(shape: &PodShape) -> Value {
    let resources =
        |requests: &Resources, limits: &Resources| json!({"requests": requests.to_list(), "limits": limits.to_list()});
    let list = |apps: bool| -> Vec<Value> {
        let chosen = shape.containers.iter().filter(|container| (container.role == ContainerRole::App) == apps);
        let described = chosen.map(|container| {
            let restart_policy = (container.role == ContainerRole::Sidecar).then_some("Always");
            let resources = resources(&container.requests, &container.limits);
            json!({"name": container.name, "restartPolicy": restart_policy, "resources": resources})
        });
        described.collect()
    };
    let pod_level = shape.pod_level.as_ref().map(|pod| resources(&pod.requests, &pod.limits));
    json!({"initContainers": list(false), "containers": list(true), "resources": pod_level})
}
