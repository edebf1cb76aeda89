//! One log line for each decision about a job, with the same fields whoever made it.

use serde_json::json;

use crate::api::kueue::{Conditions, condition, reason};
use crate::history::{JobRecord, timestamp_of};
use crate::model::{Name, NamespacedName, ObjectId};
use crate::queueing::{Considered, WorkloadChange, WorkloadEvent, WorkloadEventKind, WorkloadWrite};

/// `BERTH_LOG=berth=info,berth::decision=off` turns these lines off.
const TARGET: &str = "berth::decision";

/// Logs what a write to a Workload has made happen.
pub(super) fn written(write: &WorkloadWrite) {
    let find = |wanted: fn(&WorkloadEventKind) -> bool| write.events.iter().find(|event| wanted(&event.kind));
    let preemptor = find(|kind| matches!(kind, WorkloadEventKind::Preempting { .. }));
    let names_preemptor = find(|kind| matches!(kind, WorkloadEventKind::Preempted { .. })).is_some();
    for event in &write.events {
        let line = Line { event, other: None, waited: None, flavors: None };
        match &event.kind {
            WorkloadEventKind::Reserved { waited, awaits_checks: true } => {
                let line = Line { waited: Some(*waited), flavors: flavors(write), ..line };
                line.log("reservation", reason::QUOTA_RESERVED, "The job has quota, and waits for admission checks");
            }
            WorkloadEventKind::Admitted { waited, .. } => {
                let line = Line { waited: Some(*waited), flavors: flavors(write), ..line };
                line.log("admission", reason::ADMITTED, "The job may run");
            }
            WorkloadEventKind::Preempted { cause, message, .. } => {
                Line { other: preemptor, ..line }.log("preemption", cause.code(), message);
            }
            WorkloadEventKind::Evicted { reason: why, cause, message, .. } if *why != reason::PREEMPTED => {
                line.log(
                    "eviction",
                    if cause.is_empty() || *why != reason::DEACTIVATED { why } else { cause },
                    message,
                );
            }
            // For a Reservation, which the message names.
            WorkloadEventKind::Evicted { cause, message, .. } if !names_preemptor => {
                line.log("preemption", cause, message);
            }
            WorkloadEventKind::Warning { reason: why @ "Replanned", message } => line.log("replan", why, message),
            _ => {}
        }
    }
}

/// As `cpu=spot, nvidia.com/gpu=h100`.
fn flavors(write: &WorkloadWrite) -> Option<String> {
    let WorkloadChange::Status { wanted, .. } = &write.change else { return None };
    let all = wanted.admission.as_ref()?.pod_set_assignments.iter().flat_map(|set| &set.flavors);
    let named: std::collections::BTreeSet<_> = all.map(|(resource, flavor)| format!("{resource}={flavor}")).collect();
    Some(Vec::from_iter(named).join(", "))
}

struct Line<'a> {
    event: &'a WorkloadEvent,
    other: Option<&'a WorkloadEvent>,
    waited: Option<f64>,
    flavors: Option<String>,
}

impl Line<'_> {
    fn log(self, decision: &str, reason: &str, message: &str) {
        let Self { event, other, waited, flavors } = self;
        tracing::info!(
            target: TARGET,
            decision,
            namespace = event.object.namespace.as_str(),
            job = event.job.as_str(),
            workload = event.object.name.as_str(),
            queue = event.queue.as_str(),
            user = event.user.as_str(),
            reason,
            other = other.map(|other| format!("{}/{}", other.object.namespace, other.job)),
            other_queue = other.map(|other| other.queue.as_str()),
            other_user = other.map(|other| other.user.as_str()),
            wait_seconds = waited.map(|seconds| seconds.round() as u64),
            flavors,
            "{message}"
        );
    }
}

pub(super) fn is_verbose() -> bool {
    tracing::enabled!(target: TARGET, tracing::Level::DEBUG)
}

pub(super) fn considered(head: &Considered) {
    tracing::debug!(
        target: TARGET,
        decision = "considered",
        job = head.job.as_str(),
        queue = head.queue.as_str(),
        reason = head.verdict,
        borrows = head.borrows,
        victims = head.victims.join(","),
        chosen = head.is_chosen,
        "A cycle has tried the head of a queue"
    );
}

/// At debug level: why a Workload has to wait, whenever that changes.
pub(super) fn waiting(write: &WorkloadWrite) {
    let WorkloadChange::Status { stored, wanted } = &write.change else { return };
    let [before, after] = [stored, wanted].map(|status| status.conditions.of_type(condition::QUOTA_RESERVED));
    if let Some(waits) = after.filter(|now| now.status == "False" && before.is_none_or(|it| it.message != now.message))
    {
        tracing::debug!(
            target: TARGET,
            decision = "wait",
            namespace = write.object.namespace.as_str(),
            workload = write.object.name.as_str(),
            reason = waits.reason.as_str(),
            "{}",
            waits.message
        );
    }
}

/// The whole record, for those who keep logs for longer than history.
pub(super) fn finish(job: &JobRecord) {
    let Some(end) = &job.end else { return };
    tracing::info!(
        target: TARGET,
        decision = "finish",
        namespace = job.namespace.as_str(),
        job = format!("{}/{}", job.kind, job.name),
        workload = job.workload.as_str(),
        queue = job.cluster_queue.as_str(),
        user = job.user.as_str(),
        reason = %end.outcome,
        uid = &*job.uid,
        ended = %timestamp_of(end.at),
        wait_seconds = job.wait_seconds(end.at),
        run_seconds = job.run_seconds(end.at),
        evictions = job.evictions.values().copied().fold(0, u32::saturating_add),
        resource_seconds = %json!(job.resource_seconds(end.at)),
        nodes = Vec::from_iter(job.nodes.iter().map(Name::as_str)).join(","),
        "{}",
        if end.message.is_empty() { "The job has ended" } else { end.message.as_str() }
    );
}

/// What placement has decided about a pod, which need not be a queued job's.
pub(super) struct PodDecision {
    pub decision: &'static str,
    pub pod: ObjectId,
    /// The one that the pod names.
    pub workload: Option<NamespacedName>,
    /// Empty if it plays no part.
    pub node: Name,
    pub reason: &'static str,
    /// The other party, if that is not the node.
    pub other: Option<ObjectId>,
    pub message: String,
}

impl PodDecision {
    pub fn log(&self, job: Option<&JobRecord>) {
        let Self { decision, pod, workload, node, reason, other, message } = self;
        let other = other.as_ref().map(|pod| format!("{}/Pod/{}", pod.namespace, pod.name));
        let other = other.or_else(|| (!node.is_empty()).then(|| format!("Node/{node}")));
        tracing::info!(
            target: TARGET,
            decision = *decision,
            namespace = pod.namespace.as_str(),
            job = job.map_or_else(|| format!("Pod/{}", pod.name), |job| format!("{}/{}", job.kind, job.name)),
            workload = workload.as_ref().map_or("", |workload| workload.name.as_str()),
            queue = job.map_or("", |job| job.cluster_queue.as_str()),
            user = job.map_or("", |job| job.user.as_str()),
            reason = *reason,
            other,
            pod = pod.name.as_str(),
            node = node.as_str(),
            "{message}"
        );
    }
}
