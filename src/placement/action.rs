//! The output of placement: what its controller is to do in the cluster, or to report.

use super::AuditResult;
use crate::model::numa::NumaIds;
use crate::model::{Name, ObjectId};
use crate::topology::DomainPath;

#[derive(Clone, Debug, PartialEq)]
pub enum PlacementAction {
    /// Make the scheduler try this pod again.
    Activate(ObjectId),
    /// Record an event that says why the pod is unschedulable.
    Explain(ObjectId, String),
    /// Record an event on a job that has more pods than it was admitted for.
    OverAdmittedCount { api_version: Name, kind: Name, job: ObjectId, message: String },
    /// Read the pod, and call [`super::PlacementCore::found_unbound`] if it is unbound or gone.
    Verify(ObjectId),
    /// Put the predicted NUMA nodes on the pod.
    Annotate(ObjectId, String),
    /// Put on the pod the annotation that says where it is charged.
    RecordCharge(ObjectId, String),
    /// Delete a pod that has outlived its Workload, and whose quota a preemptor needs.
    DeleteLeftover(ObjectId),
    /// Add the domain to the pod's node selector, and remove its topology scheduling gate.
    Ungate(ObjectId, DomainPath),
    /// Remove the scheduling gate of elastic jobs.
    UngateElastic(ObjectId),
    /// Evict a pod that waits for a domain which its gang no longer has, so that its controller makes another.
    EvictForReplacement(ObjectId),
    /// Mark as failed a pod that waits for a place which its Workload does not have. With `if_pending`, only if a read
    /// shows that Workload to be waiting for its first admission.
    Fail { pod: ObjectId, if_pending: Option<Name> },
    /// Evict all of these pods, or none.
    Evict { victims: Vec<ObjectId>, preemptor: ObjectId, node: Name },
    /// Clear the allocations of these claims of the pod, each if it still has this resourceVersion.
    ReleaseClaims(ObjectId, Vec<(Name, Name)>),
    /// Put this request for the NUMA anchor on the Node, while [`super::PlacementCore::wants_anchor`].
    MoveAnchor(ObjectId, Name),
    /// A report shows where the kubelet has pinned a pod with DRA devices.
    AlignmentAudited { pod: ObjectId, node: Name, devices_on: NumaIds, pinned_to: NumaIds },
    /// Record on the Node that it has had a report.
    MarkReported(ObjectId),
    /// The node's kubelet is of this version, which is newer than the model was tested on.
    UntestedKubelet(ObjectId, Name),
    /// A prediction has been compared with what the kubelet did.
    Audited { pod: ObjectId, node: Name, finding: AuditResult },
}

impl PlacementAction {
    /// The pod, job or Node that the action is for. For `Evict`, that is the preemptor.
    pub fn object(&self) -> &ObjectId {
        match self {
            Self::Activate(object)
            | Self::Explain(object, _)
            | Self::OverAdmittedCount { job: object, .. }
            | Self::Verify(object)
            | Self::Annotate(object, _)
            | Self::RecordCharge(object, _)
            | Self::DeleteLeftover(object)
            | Self::Ungate(object, _)
            | Self::UngateElastic(object)
            | Self::EvictForReplacement(object)
            | Self::Fail { pod: object, .. }
            | Self::Evict { preemptor: object, .. }
            | Self::ReleaseClaims(object, _)
            | Self::MoveAnchor(object, _)
            | Self::AlignmentAudited { pod: object, .. }
            | Self::MarkReported(object)
            | Self::UntestedKubelet(object, _)
            | Self::Audited { pod: object, .. } => object,
        }
    }

    /// Whether it only tells people something, and changes no pod or node.
    pub fn is_report(&self) -> bool {
        matches!(
            self,
            Self::Explain(..)
                | Self::OverAdmittedCount { .. }
                | Self::UntestedKubelet(..)
                | Self::Audited { .. }
                | Self::AlignmentAudited { .. }
        )
    }

    /// Completes the sentence "berth cannot ...".
    pub fn purpose(&self) -> &'static str {
        match self {
            Self::Activate(_) => "annotate the pod so that the scheduler tries it again",
            Self::Verify(_) => "read the pod to check its reservation",
            Self::Annotate(..) => "annotate the pod with its NUMA nodes",
            Self::RecordCharge(..) => "annotate the pod with the queue that it is charged to",
            Self::DeleteLeftover(_) => "delete the pod, which has outlived its Workload and is preempted",
            Self::Ungate(..) => "give the pod its topology domain",
            Self::UngateElastic(_) => "remove the pod's scheduling gate, now that its job is admitted for it",
            Self::EvictForReplacement(_) => "evict the pod, whose topology domain is gone",
            Self::Fail { .. } => "mark the pod as failed, as its Workload has no place where it waits",
            Self::Evict { .. } => "evict other pods for the pod",
            Self::ReleaseClaims(..) => "clear the allocation of the pod's claims, which a refusal has left",
            Self::MoveAnchor(..) => "annotate the node so that its agent steers the kubelet",
            Self::MarkReported(_) => "annotate the node as having had a report",
            Self::Explain(..)
            | Self::OverAdmittedCount { .. }
            | Self::UntestedKubelet(..)
            | Self::Audited { .. }
            | Self::AlignmentAudited { .. } => "record an event",
        }
    }
}
