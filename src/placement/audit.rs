//! Compares what the gate expected of a pod with what the kubelet then did.

use std::sync::Arc;

use serde_json::{Value, json};

use super::node_info::{AssignedPod, NodeInfo};
use super::terminating_pods::{MAX_ENDING_PODS, subsets};
use crate::api::node_report::{HeldPod, HeldState, Report};
use crate::kubelet::{AdmitResult, Kubelet, NumaMask, snapshot};
use crate::model::pod::{ContainerRole, PodShape};
use crate::model::pod_info::{KubeletPhase, PodInfo};
use crate::model::{Name, Resources};

/// The kubelet's reasons that berth sets out to prevent, beside `OutOf...`.
const MODELLED_REASONS: [&str; 11] = [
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

#[derive(Clone, Default)]
pub(super) enum PredictedOutcome {
    /// It is exempt, or was bound without the gate.
    #[default]
    Unchecked,
    /// The gate would have stopped it, but for shadow mode.
    ShadowAllowed,
    /// The gate passed it. For a pod that pins, the prediction is kept until a report shows the pod.
    Passed { numa_nodes: NumaMask, prediction: Option<Box<PredictionInput>> },
}

impl PredictedOutcome {
    /// The value of the pod's annotation.
    pub fn numa_nodes(&self) -> Option<String> {
        match self {
            Self::Passed { numa_nodes, .. } if numa_nodes.count() > 0 => Some(numa_nodes.to_string()),
            _ => None,
        }
    }
}

/// What a pinning pod was judged on.
#[derive(Clone)]
pub(super) struct PredictionInput {
    pub report: Arc<Report>,
    pub kubelet: Kubelet,
    pub allocatable: Resources,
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
    /// Shadow mode let it through; berth would have prevented this.
    Preventable,
    /// The kubelet restarted and failed a pod that it had admitted.
    Readmission,
    /// The pod is exempt, or did not pass the gate.
    Unchecked,
    /// Another pod ended just before its admission, and the freed room drew an early container away from the rest.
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

impl NodeInfo {
    /// A pod that the gate did not pass may reach the kubelet first, so those on their way share its blame.
    pub fn invalidate_predictions(&mut self, blame: fn() -> PredictedOutcome) {
        let on_their_way =
            self.assigned_pods_mut().filter(|seat| !seat.reported && seat.pod.phase == KubeletPhase::BeforeAdmission);
        for seat in on_their_way.filter(|seat| matches!(seat.predicted, PredictedOutcome::Passed { .. })) {
            seat.predicted = blame();
        }
    }
}

impl AssignedPod {
    /// Call it when the watch shows that the kubelet rejected the pod.
    pub fn audit_rejection(&self, reason: &Name, node: &NodeInfo) -> AuditResult {
        let modelled = reason.starts_with("OutOf") || MODELLED_REASONS.contains(&reason.as_str());
        let cause = match &self.predicted {
            _ if self.pod.phase == KubeletPhase::Admitted => RejectionCause::Readmission,
            _ if !modelled => RejectionCause::Unmodelled,
            PredictedOutcome::Unchecked => RejectionCause::Unchecked,
            PredictedOutcome::ShadowAllowed => RejectionCause::Preventable,
            PredictedOutcome::Passed { prediction: Some(prediction), .. } if prediction.was_upset(&self.pod, node) => {
                RejectionCause::UnannouncedEnd
            }
            PredictedOutcome::Passed { prediction, .. } => {
                return AuditResult::Miss {
                    what: format!("berth expected an admission, but the kubelet said {reason}"),
                    rejected: true,
                    snapshot: prediction.as_ref().map(|prediction| prediction.snapshot(&self.pod)),
                };
            }
        };
        AuditResult::Rejected { cause, reason: reason.clone() }
    }

    /// Call it with each new report. `None` if there is nothing to compare, now or because too much else has changed.
    pub fn audit_report(&mut self, report: &Report) -> Option<AuditResult> {
        let held = report.pods.get(self.pod.kubelet_uid()).filter(|held| held.state == HeldState::Admitted)?;
        self.reported = true;
        let PredictedOutcome::Passed { prediction, .. } = &mut self.predicted else { return None };
        prediction.take()?.compare(&self.pod, held, report)
    }
}

impl PredictionInput {
    fn was_upset(&self, pod: &PodInfo, node: &NodeInfo) -> bool {
        let has_ended =
            |uid: &Name| node.in_flight.terminating.contains(uid) || node.model().is_some_and(|now| !now.has_pod(uid));
        self.kubelet.rejected_if_terminated(&pod.facts.shape).any(has_ended)
    }

    fn compare(&self, pod: &PodInfo, held: &HeldPod, after: &Report) -> Option<AuditResult> {
        let holds = |report: &Report, uid: &Name| {
            report.pods.get(uid).is_some_and(|it| it.state == HeldState::Admitted && !it.containers.is_empty())
        };
        let before = &*self.report;
        let departed: Vec<_> = before.pods.keys().filter(|uid| holds(before, uid) && !holds(after, uid)).collect();
        let intruded = after.pods.keys().any(|uid| uid != pod.uid() && holds(after, uid) && !holds(before, uid));
        let same_machine = before.settings == after.settings && before.devices == after.devices;
        let exited = matches!(self.kubelet.predict(&pod.facts.shape), AdmitResult::Admit(it) if it.was_released(held));
        if intruded || exited || !same_machine || departed.len() > MAX_ENDING_PODS {
            return None;
        }
        // Any of the departed pods may have let go before this one was admitted.
        let mut differences = subsets(&departed).map(|released| {
            let mut kubelet = self.kubelet.clone();
            released.iter().for_each(|uid| kubelet.remove_pod(uid));
            match kubelet.predict(&pod.facts.shape) {
                AdmitResult::Admit(grant) => grant.contradicts(held),
                _ => Some(String::new()),
            }
        });
        match differences.next().flatten() {
            Some(what) if differences.all(|difference| difference.is_some()) => {
                // One may also have let go between two containers, which no prediction shows.
                let conclusive = departed.is_empty() || pod.facts.shape.containers.len() == 1;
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
fn spec_of(shape: &PodShape) -> Value {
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
