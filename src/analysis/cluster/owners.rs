//! Tells placement who owns a pod's controller, so that it counts a job's pods as it does in the server.
//!
//! The tools list no jobs. For a pod that is further below its job, as a JobSet's are, the Workload that it names stands
//! in for the owners between.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

use super::ClusterModel;
use crate::model::{Name, NamespacedName, Uid};
use crate::placement::OwnerEvent;

impl ClusterModel {
    pub(super) fn link_controller(&mut self, controller: &Uid, workload: &NamespacedName) {
        let Some([job]) = self.store.workloads().get(workload).map(|it| &it.owners[..]) else { return };
        if job.uid == *controller || job.key.kind == "Pod" {
            return;
        }
        let owner = OwnerReference {
            api_version: format!("{}/v1", job.key.group),
            kind: job.key.kind.to_string(),
            name: job.key.name.to_string(),
            uid: job.uid.to_string(),
            controller: Some(true),
            block_owner_deletion: None,
        };
        let (uid, owner_references) = (Some(controller.to_string()), Some(vec![owner]));
        self.placement
            .apply_owner_event(OwnerEvent::of(&ObjectMeta { uid, owner_references, ..Default::default() }, false));
    }

    /// For the pods that came before their Workload.
    pub(super) fn link_controllers_of(&mut self, workload: &NamespacedName) {
        let mut controllers: Vec<_> =
            self.store.pods_of(workload).filter_map(|(_, pod)| pod.controller.clone()).collect();
        controllers.dedup();
        for controller in &controllers {
            self.link_controller(controller, workload);
        }
    }

    pub(super) fn unlink_if_unused(&mut self, namespace: &Name, controller: Uid) {
        if self.store.pods_linked_to(namespace, &controller).next().is_none() {
            self.placement.apply_owner_event(OwnerEvent::Deleted(controller));
        }
    }
}
