//! Why berth keeps a pod off a node, where the kubelet's own verdict is not the cause.

use std::fmt;

use super::{AlignmentReason, DeviceProblem, DeviceShortage, Resolvability};
use crate::api::node_report::REPORTED_ANNOTATION;
use crate::api::pod::NUMA_ANNOTATION;
use crate::model::booking::Window;
use crate::model::taint::Taint;
use crate::model::{Amount, Name};

#[derive(Clone, Debug, PartialEq)]
pub enum PlacementReason {
    /// The error starts with a field's path below `spec`.
    UnreadablePod {
        error: String,
    },
    /// The pod's NUMA annotation is not `single`.
    BadAlignment {
        value: Name,
    },
    /// The informer has not shown this unbound pod, its Job or its node.
    NotSeen {
        kind: &'static str,
        name: Name,
    },
    /// `None` if the Job has no Workload to name.
    NotAdmitted {
        workload: Option<Name>,
    },
    /// As many pods are placed as the Workload holds quota for.
    OverAdmittedCount {
        workload: Name,
        admitted: u32,
    },
    /// Every pod of its namespace needs a Workload, and neither the pod nor an owner is queued.
    NotQueued,
    /// The pod needs `amount` more than its Workload holds for it, which exceeds its margin and the free quota together.
    BeyondQuota {
        queue: Name,
        resource: Name,
        amount: Amount,
        margin: Amount,
        free: Amount,
    },
    /// The pod asks for a resource that its pod set did not, and that its queue does not cover.
    NoQuotaFor {
        queue: Name,
        resource: Name,
        amount: Amount,
    },
    /// The pod cleans up after a job that is in no queue, and `margin` is what such pods have left.
    CleanupBeyondMargin {
        resource: Name,
        amount: Amount,
        margin: Amount,
    },
    /// The pod's claims cannot be evaluated, or counted under quota.
    Devices(Box<DeviceProblem>),
    /// The node cannot give the pod its DRA devices. `ever` if it could with no other pod on it.
    NoDevices {
        shortage: Box<DeviceShortage>,
        ever: bool,
    },
    /// The pod needs free quota, which queueing may be spending at this moment.
    QuotaPending {
        queue: Name,
    },
    /// The assigned ResourceFlavor has been deleted.
    FlavorMissing {
        flavor: Name,
    },
    /// The node lacks one of the assigned flavor's `nodeLabels`.
    FlavorLabel {
        flavor: Name,
        key: Name,
        value: Name,
    },
    /// The pod does not tolerate one of the assigned flavor's `nodeTaints`.
    FlavorTaint {
        flavor: Name,
        taint: Taint,
    },
    /// The pod's job may not have ended when this Reservation closes the node.
    Maintenance {
        reservation: Name,
        window: Window,
    },
    /// `required` if `berth.requireReport` matches the node; otherwise the node had a NodeReport before.
    NoReport {
        required: bool,
    },
    /// The NodeReport is from an earlier boot or Node object.
    StaleReport,
    /// The agent lists a problem in the NodeReport.
    ReportProblem {
        message: String,
    },
    /// With the time since the agent's last heartbeat; `None` if it has no Lease.
    AgentSilent {
        seconds: Option<u64>,
    },
    /// A leader ended without handing over, and what it allowed may still land.
    Takeover {
        seconds: u64,
    },
    /// The verdict depends on earlier pods that the NodeReport does not show yet.
    InFlight {
        pods: usize,
        report_age_seconds: u64,
    },
    /// The verdict depends on whether terminating pods have released their resources.
    PodsEnding {
        pods: usize,
        report_age_seconds: u64,
    },
    /// The capacity is held for a nominated pod of the same or a higher priority.
    RoomNominated,
    /// The capacity is reserved for an admitted gang.
    RoomPromised,
    /// The node is outside the Workload's topology assignment.
    OutsideDomain {
        workload: Name,
    },
    /// The pod names a gang that its owners do not lead to.
    NotOfGang {
        workload: Name,
    },
    /// The binding webhook keeps allowing the pod, and it never gets bound.
    BindingsFail {
        seconds: u64,
    },
    /// One user has too many pods in flight that were created with a `nodeName`.
    TooManyDirectPods {
        limit: usize,
    },
    /// The pod wants a single NUMA node, and the kubelet would pin nothing of it.
    NotPinned,
    /// The pod wants a single NUMA node, and may get several. `ever` if an empty node would give it one.
    NotAligned {
        numa_nodes: String,
        ever: bool,
    },
    Alignment(Box<AlignmentReason>),
}

impl PlacementReason {
    /// The code, and a phrase without numbers.
    fn names(&self) -> (&'static str, &'static str) {
        match self {
            Self::UnreadablePod { .. } => ("UnreadablePod", "the pod cannot be read"),
            Self::BadAlignment { .. } => ("BadAlignment", "the pod's NUMA annotation is invalid"),
            Self::NotSeen { .. } => ("NotSeen", "still catching up with the API server"),
            Self::NotAdmitted { .. } => ("NotAdmitted", "the pod's Workload is not admitted"),
            Self::OverAdmittedCount { .. } => ("OverAdmittedCount", "the pod is beyond its Workload's admitted count"),
            Self::NotQueued => ("NotQueued", "the pod belongs to no queued job"),
            Self::BeyondQuota { .. } => ("BeyondQuota", "the pod needs more quota than is free"),
            Self::NoQuotaFor { .. } => ("NoQuotaFor", "the pod asks for a resource that its queue does not cover"),
            Self::CleanupBeyondMargin { .. } => ("CleanupBeyondMargin", "the pod is too large to run without a queue"),
            Self::Devices(problem) => problem.names(),
            Self::Alignment(reason) => reason.names(),
            Self::NoDevices { .. } => ("NoDevices", "the node lacks the pod's DRA devices"),
            Self::QuotaPending { .. } => ("QuotaPending", "still working out the free quota"),
            Self::FlavorMissing { .. } => ("FlavorMissing", "the assigned flavor does not exist"),
            Self::FlavorLabel { .. } => ("FlavorLabel", "the node is not of the assigned flavor"),
            Self::FlavorTaint { .. } => ("FlavorTaint", "the pod does not tolerate the assigned flavor"),
            Self::Maintenance { .. } => ("Maintenance", "the job could run into the node's maintenance"),
            Self::NoReport { .. } => ("NoReport", "the node has no NodeReport"),
            Self::StaleReport => ("StaleReport", "the node's report is from an earlier boot"),
            Self::ReportProblem { .. } => ("ReportProblem", "the node's agent reports a problem"),
            Self::AgentSilent { .. } => ("AgentSilent", "the node's agent is silent"),
            Self::Takeover { .. } => ("Takeover", "waiting out the last leader's Bindings"),
            Self::InFlight { .. } => ("InFlight", "the node is still admitting other pods"),
            Self::PodsEnding { .. } => ("PodsEnding", "ending pods have yet to let go"),
            Self::RoomNominated => ("RoomNominated", "the room is held for a nominated pod"),
            Self::RoomPromised => ("RoomPromised", "the room is promised to an admitted job"),
            Self::OutsideDomain { .. } => ("OutsideDomain", "the node is outside the job's topology assignment"),
            Self::NotOfGang { .. } => ("NotOfGang", "the pod names a Workload that is not its own"),
            Self::BindingsFail { .. } => ("BindingsFail", "the pod's Bindings keep failing"),
            Self::TooManyDirectPods { .. } => ("TooManyDirectPods", "too many pods with a nodeName at once"),
            Self::NotPinned => ("NotPinned", "the node would not pin the pod to a NUMA node"),
            Self::NotAligned { .. } => ("NotAligned", "the pod would not be sure of a single NUMA node"),
        }
    }

    pub fn code(&self) -> &'static str {
        self.names().0
    }

    pub fn summary(&self) -> &'static str {
        self.names().1
    }

    pub fn resolvability(&self) -> Resolvability {
        match self {
            Self::UnreadablePod { .. }
            | Self::BadAlignment { .. }
            | Self::NotQueued
            | Self::NoQuotaFor { .. }
            | Self::FlavorMissing { .. }
            | Self::FlavorLabel { .. }
            | Self::FlavorTaint { .. }
            | Self::OutsideDomain { .. }
            | Self::NotOfGang { .. }
            | Self::NotPinned
            | Self::NotAligned { ever: false, .. } => Resolvability::Never,
            Self::NoDevices { ever: false, .. } => Resolvability::Never,
            Self::Devices(problem) => problem.resolvability(),
            Self::Alignment(reason) => reason.resolvability(),
            _ => Resolvability::NotNow,
        }
    }

    /// Whether it usually passes within moments, so that the binding webhook should hold its answer and not refuse.
    pub fn is_transient(&self) -> bool {
        if let Self::Alignment(reason) = self {
            return matches!(**reason, AlignmentReason::Steering { .. });
        }
        matches!(
            self,
            Self::NotSeen { .. }
                | Self::QuotaPending { .. }
                | Self::InFlight { .. }
                | Self::PodsEnding { .. }
                | Self::TooManyDirectPods { .. }
        )
    }
}

impl fmt::Display for PlacementReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnreadablePod { error } => write!(f, "cannot read spec.{error}"),
            Self::BadAlignment { value } => {
                write!(f, "the annotation {NUMA_ANNOTATION} is {value:?}; set it to \"single\" or remove it")
            }
            Self::NotSeen { kind, name } => write!(f, "berth has seen no {kind} {name} yet; try again"),
            Self::NotAdmitted { workload: Some(name) } => {
                write!(f, "its Workload is not admitted; `kubectl describe workload {name}` says why")
            }
            Self::NotAdmitted { workload: None } => f.write_str("its Job is queued, and has no admitted Workload yet"),
            Self::OverAdmittedCount { workload, admitted } => write!(
                f,
                "Workload {workload} holds quota for {}, and that many are placed; it starts when one of them ends",
                count(*admitted as usize, "pod")
            ),
            Self::NotQueued => f.write_str(
                "every pod in its namespace needs quota, and it belongs to no queued job; create it anew, without an owner",
            ),
            Self::BeyondQuota { queue, resource, amount, margin, free } => {
                let [amount, free] = [amount, free].map(|amount| amount.to_quantity(resource));
                write!(f, "it needs {amount} {resource} beyond the quota that its job holds for it")?;
                if !margin.is_zero() {
                    write!(f, ", of which berth.podMargin allows {}", margin.to_quantity(resource))?;
                }
                write!(f, ", and ClusterQueue {queue} has {free} free; ask for less, or wait for other pods to end")
            }
            Self::NoQuotaFor { queue, resource, amount } => write!(
                f,
                "it asks for {} {resource}, which its job was not admitted with and ClusterQueue {queue} does not cover; \
                 remove the request, or have it covered or listed in berth.podMargin",
                amount.to_quantity(resource)
            ),
            Self::CleanupBeyondMargin { resource, amount, margin } => write!(
                f,
                "it needs {} {resource} to clean up after a job that is in no queue, and such pods have {} of \
                 berth.podMargin left; ask for less, or wait for the others to end",
                amount.to_quantity(resource),
                margin.to_quantity(resource)
            ),
            Self::Devices(problem) => write!(f, "{problem}"),
            Self::Alignment(reason) => write!(f, "{reason}"),
            Self::NoDevices { shortage, ever: true } => write!(f, "{shortage}; it waits for other pods to end"),
            Self::NoDevices { shortage, .. } => {
                write!(f, "{shortage}, even with no other pod; check the node's DRA driver, or change the claim")
            }
            Self::QuotaPending { queue } => {
                write!(f, "it needs free quota of ClusterQueue {queue}, which berth is still working out; try again")
            }
            Self::FlavorMissing { flavor } => {
                write!(f, "its assigned ResourceFlavor {flavor} is gone; create it again")
            }
            Self::FlavorLabel { flavor, key, value } => {
                write!(f, "its assigned flavor {flavor} is for nodes labelled {key}={value}, which this one is not")
            }
            Self::FlavorTaint { flavor, taint } => write!(
                f,
                "it does not tolerate the taint {taint} of its assigned flavor {flavor}; \
                 add a toleration to the job or the flavor"
            ),
            Self::Maintenance { reservation, window } => write!(
                f,
                "Reservation {reservation} closes the node for maintenance {window}, and no time limit ends its job \
                 before; wait for that to end, or submit the job with a limit that leaves time for its grace period"
            ),
            Self::NoReport { required: true } => {
                f.write_str("the node matches berth.requireReport and has no NodeReport; start berth's agent there")
            }
            Self::NoReport { required: false } => write!(
                f,
                "the node's NodeReport is gone; start berth's agent there, \
                 or remove the node's {REPORTED_ANNOTATION} annotation to stop checking it"
            ),
            Self::StaleReport => {
                f.write_str("the NodeReport is from an earlier boot or Node; check that berth's agent runs there")
            }
            Self::ReportProblem { message } => write!(f, "the NodeReport has a problem: {message}"),
            Self::AgentSilent { seconds: Some(seconds) } => {
                write!(f, "the NodeReport is {seconds} s old, as berth's agent there is silent; start it again")
            }
            Self::AgentSilent { seconds: None } => {
                f.write_str("the NodeReport is of unknown age, as berth's agent there has no Lease; start it again")
            }
            Self::Takeover { seconds } => write!(
                f,
                "berth restarted without a handover, and waits {seconds} s more for Bindings that it allowed before"
            ),
            Self::InFlight { pods, report_age_seconds: age } => write!(
                f,
                "the kubelet has yet to admit {}, as far as a NodeReport of {age} s ago shows; \
                 if this lasts, check the kubelet and berth's agent there",
                count(*pods, "earlier pod")
            ),
            Self::PodsEnding { pods, report_age_seconds: age } => write!(
                f,
                "the fit depends on {} that a NodeReport of {age} s ago still shows; \
                 if this lasts, check the pods and berth's agent there",
                count(*pods, "ending pod")
            ),
            Self::RoomNominated => f.write_str("the room is held for a nominated pod of the same or a higher priority"),
            Self::RoomPromised => {
                f.write_str("the room is promised to an admitted job whose pods are on their way; wait for other room")
            }
            Self::OutsideDomain { workload } => {
                write!(f, "the node is outside the topology assignment in the status of Workload {workload}")
            }
            Self::NotOfGang { workload } => write!(
                f,
                "it names Workload {workload}, which is not that of its owner; remove the annotation {}",
                crate::api::kueue::annotation::WORKLOAD
            ),
            Self::BindingsFail { seconds } => write!(
                f,
                "its Bindings keep failing after berth allows them, which blocks other pods, so it is not tried for {seconds} s; \
                 its earlier events show what denies them"
            ),
            Self::TooManyDirectPods { limit } => {
                write!(f, "this user has {limit} pods with a nodeName on their way; create them more slowly")
            }
            Self::NotPinned => write!(
                f,
                "it has {NUMA_ANNOTATION}: single, but nothing of it would be pinned here; make it Guaranteed with \
                 whole CPUs, and run berth's agent on nodes with the static CPU policy"
            ),
            Self::NotAligned { numa_nodes, ever } => write!(
                f,
                "it has {NUMA_ANNOTATION}: single, but the kubelet could give it NUMA nodes {numa_nodes}; {}",
                if *ever { "it waits for room on one" } else { "ask for less, or remove the annotation" }
            ),
        }
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
