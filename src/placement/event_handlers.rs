//! Facts from the watches.

use std::sync::Arc;

use smallvec::SmallVec;

use super::audit::PredictedOutcome;
use super::node_info::{AssignedPod, NodeObject, ReportedKubelet};
use super::{MonotonicTime, NodeIndex, OwnerEvent, PlacementAction, PlacementCore, PodState};
use crate::api::kueue::{ResourceFlavor, Workload};
use crate::api::node_report::Report;
use crate::model::pod_info::{KubeletPhase, PodInfo};
use crate::model::{Name, ObjectId};

/// The newest minor version of Kubernetes whose kubelet the model has been run against.
const NEWEST_TESTED_MINOR: u32 = 34;

impl PlacementCore {
    pub fn set_pod(&mut self, mut pod: PodInfo, now: MonotonicTime) {
        let before = self.pods.get(pod.uid());
        if before.is_some_and(|tracked| tracked.exists && *tracked.pod == pod) {
            return;
        }
        if pod.is_terminal() {
            self.audit_end(&pod);
            return self.remove_pod(pod.uid());
        }
        let first_sight = before.is_none();
        self.facts.intern(&mut pod.facts);
        self.labels.intern(&mut pod.labels);
        pod.owner.iter_mut().for_each(|owner| self.owners.intern(owner));
        let pod = Arc::new(pod);
        let before = self.pods.get(pod.uid()).map(|tracked| (tracked.pod.clone(), tracked.nodes.clone()));
        let seats = before.as_ref().map(|(_, seats)| seats.clone()).unwrap_or_default();
        if let Some((old, _)) = &before {
            self.unlist(old);
        }
        let tracked = self.pods.entry(pod.uid().clone()).or_insert_with(|| PodState::new(pod.clone()));
        (tracked.pod, tracked.exists) = (pod.clone(), true);
        match &pod.node {
            Some(node) => self.bind(&pod, node, &seats, now),
            None => self.list_unbound(&pod, &seats, first_sight),
        }
    }

    pub fn remove_pod(&mut self, uid: &Name) {
        let Some(PodState { pod, nodes, .. }) = self.pods.get(uid) else { return };
        let (pod, seats) = (pod.clone(), nodes.clone());
        for index in seats {
            self.forget_pod(uid, index);
        }
        self.unlist(&pod);
        self.forget_filter_result(&pod);
        self.end_nomination(uid);
        self.pods.remove(uid);
    }

    fn audit_end(&mut self, pod: &PodInfo) {
        if let (KubeletPhase::Rejected(reason), Some(node)) = (&pod.phase, &pod.node)
            && let Some(host) = self.node(node)
            && let Some(assigned) = host.assigned_pod(pod.uid())
        {
            let finding = assigned.audit_rejection(reason, host);
            self.effects.push(PlacementAction::Audited { pod: pod.id.clone(), node: node.clone(), finding });
        }
    }

    /// A pod binds once, so its reservations elsewhere can no longer land.
    fn bind(&mut self, pod: &Arc<PodInfo>, node: &Name, seats: &SmallVec<[NodeIndex; 1]>, now: MonotonicTime) {
        self.forget_filter_result(pod);
        self.end_nomination(pod.uid());
        let index = self.index_for(node);
        let was_reserved = self.reservations.contains_key(&(pod.uid().clone(), index));
        let mut assigned =
            AssignedPod { pod: pod.clone(), since: now, reported: false, predicted: PredictedOutcome::Unchecked };
        if !seats.contains(&index) {
            self.nodes[index].invalidate_predictions(|| PredictedOutcome::Unchecked);
        }
        for held in seats {
            if let Some(old) = self.forget_pod(pod.uid(), *held).filter(|_| *held == index) {
                assigned = AssignedPod { pod: pod.clone(), ..old };
            }
        }
        if let Some(reported) = &self.nodes[index].reported
            && !assigned.reported
        {
            assigned.audit_report(&reported.report);
        }
        if let Some(predicted) = assigned.predicted.numa_nodes().filter(|_| was_reserved && !self.settings.shadow)
            && pod.annotated_numa_nodes.as_deref() != Some(&predicted)
        {
            self.effects.push(PlacementAction::Annotate(pod.id.clone(), predicted));
        }
        self.assume_pod(index, assigned);
    }

    fn list_unbound(&mut self, pod: &Arc<PodInfo>, reserved: &[NodeIndex], first_sight: bool) {
        self.unbound.insert((pod.id.namespace.clone(), pod.id.name.clone()), pod.uid().clone());
        for index in reserved {
            if let Some(old) = self.nodes[*index].remove_pod(pod.uid()) {
                self.admitted.set_placed(&old.pod, false);
                self.assume_pod(*index, AssignedPod { pod: pod.clone(), ..old });
            }
        }
        if let Some(node) = pod.nominated_node.as_ref().filter(|_| !pod.deleting) {
            let index = self.index_for(node);
            self.edit_node(index, |node| node.nominated_pods.insert(pod.uid().clone(), pod.clone()));
        }
        self.renew_nomination(pod);
        self.gangs.set_unbound(pod, Some(pod));
        if first_sight && pod.refused_before {
            self.resume_waiting(pod);
        }
    }

    fn unlist(&mut self, pod: &PodInfo) {
        if pod.node.is_none() {
            self.gangs.set_unbound(pod, None);
        }
        let key = (pod.id.namespace.clone(), pod.id.name.clone());
        if self.unbound.get(&key) == Some(pod.uid()) {
            self.unbound.remove(&key);
        }
        if let Some(index) = pod.nominated_node.as_ref().and_then(|node| self.node_indexes.get(node)) {
            self.edit_node(*index, |node| node.nominated_pods.remove(pod.uid()));
        }
    }

    /// `None` for a Node that is gone.
    pub fn set_node(&mut self, name: &Name, update: Option<NodeObject>) {
        if self.node(name).and_then(|node| node.object.as_ref()) == update.as_ref() {
            return;
        }
        let index = self.index_for(name);
        self.edit_node(index, |node| {
            node.marking &= update.as_ref().is_some_and(|object| !object.marked);
            node.object = update;
        });
        self.mark_if_reported(index);
    }

    /// `None` for a report that is gone.
    pub fn set_report(&mut self, name: &Name, report: Option<Arc<Report>>, now: MonotonicTime) {
        let index = self.index_for(name);
        let modelled = report.map(|mut report| (self.hardware.model(&mut report), report));
        let (findings, upgraded) = self.edit_node(index, |node| {
            let before = node.reported.take().map(|reported| reported.report);
            let Some((model, report)) = modelled else { return (Vec::new(), None) };
            let same_boot = before.as_ref().is_some_and(|before| before.boot_id == report.boot_id);
            let audit = |assigned: &mut AssignedPod| {
                assigned.reported &= same_boot;
                Some((assigned.pod.id.clone(), assigned.audit_report(&report)?))
            };
            let findings = node.assigned_pods_mut().filter_map(audit).collect();
            let version = report.kubelet_version.clone();
            let upgraded = before.is_none_or(|before| before.kubelet_version != version).then_some(version);
            node.reported = Some(ReportedKubelet { model, report, at: now });
            (findings, upgraded)
        });
        let audited =
            findings.into_iter().map(|(pod, finding)| PlacementAction::Audited { pod, node: name.clone(), finding });
        self.effects.extend(audited);
        if let Some(version) = upgraded.filter(|version| is_untested(version)) {
            self.effects.push(PlacementAction::UntestedKubelet(self.node_id(index), version));
        }
        self.mark_if_reported(index);
    }

    /// When the node's agent last renewed its Lease; `None` if it has none.
    pub fn set_heartbeat(&mut self, name: &Name, heard_at: Option<MonotonicTime>, now: MonotonicTime) {
        let index = self.index_for(name);
        if heard_at.is_none() || self.nodes[index].heartbeat_timeout(self.context(now, None)).is_some() {
            self.changed_nodes.insert(index);
            self.gangs.node_changed(name);
        }
        self.nodes[index].last_heartbeat = heard_at;
        self.update_generation(index);
    }

    fn mark_if_reported(&mut self, index: NodeIndex) {
        let node = &mut self.nodes[index];
        let (Some(object), Some(reported)) = (&node.object, &node.reported) else { return };
        if reported.report.node_uid == object.uid && !object.marked && !node.marking {
            node.marking = true;
            self.effects.push(PlacementAction::MarkReported(self.node_id(index)));
        }
    }

    fn node_id(&self, index: NodeIndex) -> ObjectId {
        let node = &self.nodes[index];
        let uid = node.reported.as_ref().map(|reported| reported.report.node_uid.clone()).unwrap_or_default();
        ObjectId { namespace: Name::default(), name: node.name.clone(), uid }
    }

    pub fn set_workload(&mut self, workload: &Workload) {
        self.admitted.set_workload(workload);
        self.gangs.set_workload(workload);
        self.admissions_changed = true;
    }

    pub fn remove_workload(&mut self, uid: &Name) {
        self.admitted.remove_workload(uid);
        self.gangs.remove_workload(uid);
        self.admissions_changed = true;
    }

    pub fn apply_owner_event(&mut self, news: OwnerEvent) {
        self.admissions_changed |= self.admitted.owners.apply(news);
    }

    /// Whether the namespace's Jobs can be queued at all.
    pub fn set_namespace(&mut self, name: Name, managed: bool) {
        self.admitted.set_namespace(name, managed);
        self.admissions_changed = true;
    }

    /// `None` for a flavor that is gone.
    pub fn set_flavor(&mut self, name: Name, flavor: Option<&ResourceFlavor>) {
        self.gangs.set_flavor(&name, flavor);
        self.admitted.set_flavor(name, flavor);
        self.admissions_changed = true;
        self.changed_nodes.insert_range(..);
    }
}

fn is_untested(version: &str) -> bool {
    let minor = version.strip_prefix("v1.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    !version.is_empty() && minor.is_none_or(|minor| minor > NEWEST_TESTED_MINOR)
}
