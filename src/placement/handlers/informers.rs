//! Events from the informers. `None` stands for an object that is gone.

use std::sync::Arc;

use crate::api::kueue::{ResourceFlavor, Workload};
use crate::api::node_report::Report;
use crate::api::volume::ClaimView;
use crate::model::flavor::FlavorInfo;
use crate::model::pod::volumes::VolumeAffinity;
use crate::model::pod_info::PodInfo;
use crate::model::selector::Selector;
use crate::model::{Name, NamespacedName, ObjectId, Uid};
use crate::placement::cluster_state::ClusterState;
use crate::placement::{
    MonotonicTime, NodeDelta, NodeObject, OwnerEvent, PlacementAction, PlacementCore, audit, slices,
};

impl PlacementCore {
    pub fn set_pod(&mut self, pod: PodInfo, now: MonotonicTime) {
        let ClusterState { settings, nodes, pods, admitted, gangs, .. } = &mut self.cluster;
        if pods.is_unchanged(&pod) {
            return;
        }
        if pod.is_terminal() {
            self.actions.extend(audit::audit_rejection(nodes, &pod));
            return self.remove_pod(pod.uid());
        }
        let (pod, old) = pods.update(pod, nodes, admitted);
        gangs.update_pod(old.as_deref(), Some(&pod));
        self.elastic.update_pod(old.as_deref(), Some(&pod));
        let Some(node) = &pod.node else {
            self.preemptor.renew_nomination(nodes, &pod);
            pods.note_failed_binding(&pod, old.as_deref(), nodes, now);
            if old.is_none() && pod.refused_before {
                self.unschedulable.add_refused_earlier(&pod);
                admitted.mark_changed();
            }
            return self.note_refusal_in_status(&pod, now);
        };
        if let Some(numa_nodes) = pods.confirm_bound(&pod, nodes.index_for(node), nodes, admitted, now)
            && !settings.shadow
            && pod.annotated_numa_nodes.as_deref() != Some(&numa_nodes)
        {
            self.actions.push(PlacementAction::Annotate(pod.id.clone(), numa_nodes));
        }
        self.preemptor.end_nomination(nodes, pod.uid());
        self.forget_filter_result(&pod);
    }

    pub fn remove_pod(&mut self, uid: &Uid) {
        let ClusterState { nodes, pods, admitted, gangs, .. } = &mut self.cluster;
        let Some(pod) = pods.remove(uid, nodes, admitted) else { return };
        admitted.charges.release(uid);
        gangs.update_pod(Some(&pod), None);
        self.elastic.update_pod(Some(&pod), None);
        self.preemptor.end_nomination(nodes, uid);
        self.forget_filter_result(&pod);
    }

    pub fn set_node(&mut self, name: &Name, object: Option<NodeObject>) {
        self.cluster.nodes.set_object(name, object, &mut self.actions);
        self.cluster.refresh_devices(name);
    }

    pub fn set_report(&mut self, name: &Name, report: Option<Arc<Report>>, now: MonotonicTime) {
        self.cluster.nodes.set_report(name, report, now, &mut self.actions);
        self.cluster.refresh_devices(name);
    }

    /// When the node's agent last renewed its Lease.
    pub fn set_heartbeat(&mut self, name: &Name, renewed_at: Option<MonotonicTime>, now: MonotonicTime) {
        self.cluster.nodes.set_heartbeat(name, renewed_at, &self.cluster.settings, now);
    }

    pub fn set_workload(&mut self, workload: &Workload) {
        let uid = Uid::new(workload.metadata.uid.as_deref().unwrap_or_default());
        let (before, now) = (self.slices.remove(&uid), self.slices.insert(workload));
        if let Some(before) = before.filter(|before| Some(before) != now.as_ref()) {
            self.slices_changed(&before);
        }
        let Some(key) = now else { return self.track_workload(workload) };
        self.untrack_workload(&uid);
        self.slices_changed(&key);
    }

    pub fn remove_workload(&mut self, uid: &Uid) {
        match self.slices.remove(uid) {
            Some(key) => self.slices_changed(&key),
            None => self.untrack_workload(uid),
        }
    }

    fn slices_changed(&mut self, key: &NamespacedName) {
        match self.slices.current(key) {
            Some(current) => self.track_workload(&current),
            None => self.untrack_workload(&slices::shared_uid(key)),
        }
        self.elastic.slices_changed(key);
    }

    fn track_workload(&mut self, workload: &Workload) {
        self.cluster.admitted.set_workload(workload);
        self.cluster.gangs.set_workload(workload);
        self.surplus.set_workload(workload);
    }

    fn untrack_workload(&mut self, uid: &Uid) {
        self.cluster.admitted.remove_workload(uid);
        self.cluster.gangs.remove_workload(uid);
        self.surplus.remove_workload(uid);
    }

    pub fn apply_owner_event(&mut self, event: OwnerEvent) {
        self.cluster.admitted.apply_owner_event(event);
    }

    /// Whether the namespace's Jobs can be queued at all; `None` once it is gone.
    pub fn set_namespace(&mut self, name: Name, managed: Option<bool>) {
        self.cluster.admitted.set_namespace(name, managed);
    }

    pub fn set_flavor(&mut self, name: Name, flavor: Option<&ResourceFlavor>) {
        self.cluster.set_flavor(name, flavor.map(FlavorInfo::of));
    }

    pub fn set_claim(&mut self, id: &ObjectId, claim: Option<&ClaimView>) {
        self.cluster.gangs.set_claim(id.into(), claim);
    }

    /// Also `None` for a PersistentVolume that every node can use.
    pub fn set_volume(&mut self, name: &Name, affinity: Option<VolumeAffinity>) {
        self.cluster.gangs.set_volume(name, affinity);
    }

    /// What a PodDisruptionBudget selects, and how many disruptions it allows.
    pub fn set_disruption_budget(&mut self, id: &ObjectId, budget: Option<(Selector, i32)>) {
        self.preemptor.set_budget(id.into(), budget, &mut self.unschedulable);
    }

    /// For queueing, which keeps a `TasCache` of its own. The first delta has every node.
    pub fn take_node_delta(&mut self, now: MonotonicTime) -> NodeDelta {
        self.cluster.gangs.activate();
        self.cluster.refresh_gangs(now);
        self.cluster.gangs.take_node_delta(&self.cluster.nodes)
    }

    /// Whether a poll has found something for the next [`Self::take_node_delta`].
    pub fn has_news_for_queueing(&self) -> bool {
        self.cluster.gangs.has_unsent_review()
    }
}
