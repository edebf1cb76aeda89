//! A child whose operator never updates it, but makes it again when it is gone: a RayService's RayCluster.
//!
//! KubeRay is sure to copy `suspend` only to a cluster that it creates, and does nothing more for a service while one of its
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
        // The service would report this cluster as active for ever, and so keep its quota.
        (true, true) if parent.has_active_pods && children.active.as_ref() == Some(&child.id.name) => "was stopped",
        (false, true) => "was started, and will get a cluster that is not suspended",
        _ => return None,
    };
    Some(JobAction::DeleteJob.with_event("Deleted", format!("Its owner {} {why}", parent.id.name)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::kueue::framework;
    use crate::jobs::Integration;

    #[test]
    fn a_stopped_service_loses_its_active_cluster_even_if_the_operator_has_suspended_that() {
        let status = json!({"activeServiceStatus": {"rayClusterName": "old"}});
        let spec = json!({"suspend": true, "headGroupSpec": {"template": {"spec": {"containers": [{"name": "ray"}]}}}});
        let service =
            json!({"metadata": {"name": "s", "uid": "s"}, "spec": {"rayClusterConfig": spec}, "status": status});
        let service = Integration::built_in(&framework::RAY_SERVICE).read(&service, None);
        let owner =
            json!({"apiVersion": "ray.io/v1", "kind": "RayService", "name": "s", "uid": "s", "controller": true});
        for (name, expected) in [("old", Some(JobAction::DeleteJob)), ("new", None)] {
            let cluster = json!({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec});
            let cluster = Integration::built_in(&framework::RAY_CLUSTER).read(&cluster, None);
            assert_eq!(reconcile_recreated_child(&cluster, &service).map(|result| result.action), expected);
        }
    }
}
