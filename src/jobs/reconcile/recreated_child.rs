//! A child whose operator never updates it, but makes it again when it is gone: a RayService's RayCluster.
//!
//! KubeRay copies `suspend` to a cluster only when it creates it, and does nothing more for a service while one of its
//! clusters has no head. So berth stops and starts such a child by deleting it.

use super::{JobAction, ReconcileResult};
use crate::jobs::GenericJob;

/// `None` if the child can stay.
pub fn reconcile_recreated_child(child: &GenericJob, parent: &GenericJob) -> Option<ReconcileResult> {
    let children = parent.recreated_children.as_ref()?;
    let is_own = child.parent.as_ref().is_some_and(|owner| owner.uid == *parent.id.uid);
    let why = match (parent.suspended, child.suspended) {
        _ if !is_own || child.deleting || parent.deleting => return None,
        _ if children.superseded.as_ref() == Some(&child.id.name) => "is upgraded, and has quota for one cluster only",
        (true, false) => "was stopped",
        (false, true) => "was started, and will get a cluster that is not suspended",
        _ => return None,
    };
    Some(JobAction::DeleteJob.with_event("Deleted", format!("Its owner {} {why}", parent.id.name)))
}
