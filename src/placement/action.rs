//! The output of placement: what its controller is to do in the cluster, or to report.

use super::AuditResult;
use crate::model::{Name, ObjectId};
use crate::topology::DomainPath;

#[derive(Clone, Debug, PartialEq)]
pub enum PlacementAction {
    /// Make the scheduler try this pod again.
    Activate(ObjectId),
    /// Record an event that says why the pod is unschedulable.
    Explain(ObjectId, String),
    /// Read the pod, and call [`super::PlacementCore::found_unbound`] if it is unbound or gone.
    Verify(ObjectId),
    /// Put the predicted NUMA nodes on the pod.
    Annotate(ObjectId, String),
    /// Add the domain to the pod's node selector, and remove its topology scheduling gate.
    Ungate(ObjectId, DomainPath),
    /// Evict a pod that waits for a domain which its gang no longer has, so that its controller makes another.
    EvictForReplacement(ObjectId),
    /// Evict all of these pods, or none.
    Evict { victims: Vec<ObjectId>, preemptor: ObjectId, node: Name },
    /// Record on the Node that it has had a report.
    MarkReported(ObjectId),
    /// The node's kubelet is of this version, which is newer than the model was tested on.
    UntestedKubelet(ObjectId, Name),
    /// A prediction has been compared with what the kubelet did.
    Audited { pod: ObjectId, node: Name, finding: AuditResult },
}
