//! One node: its object, its report, the pods on it, and the pods that are on their way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::audit::{PredictedOutcome, audit_alignment, audit_report};
use super::numa_fit::predict;
use super::{MonotonicTime, PlacementAction, PlacementSettings};
use crate::api::meta;
use crate::api::node::NodeView;
use crate::api::node_report::{REPORTED_ANNOTATION, Report, ReportedPod, ReportedPodState};
use crate::dra::NodeDevices;
use crate::kubelet::{EquivalenceHash, HardwareInterner, Kubelet};
use crate::model::node::{NodeFacts, NodeUsage};
use crate::model::node_features::DraResources;
use crate::model::pod_info::{KubeletPhase, PodInfo};
use crate::model::reason::{KubeletReason, PlacementReason};
use crate::model::resources::BadAmount;
use crate::model::selector::Selector;
use crate::model::{Name, ObjectId, Uid};

/// What placement keeps of a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeObject {
    pub(super) facts: NodeFacts,
    uid: Uid,
    boot_id: Name,
    /// The Node carries the annotation that says that it has had a report.
    marked: bool,
}

impl NodeObject {
    pub fn of(view: &NodeView) -> Result<Self, BadAmount> {
        let uid = ObjectId::of(&view.metadata).uid;
        Ok(Self {
            facts: NodeFacts::parse(view)?,
            marked: meta::annotation(&view.metadata, REPORTED_ANNOTATION) == Some(&uid),
            boot_id: view.status.node_info.boot_id.clone(),
            uid,
        })
    }
}

/// Only the `NodeCache` can change one. The methods that do so keep the derived fields true.
#[derive(Clone, Default)]
pub(super) struct NodeInfo {
    pub name: Name,
    /// `None` while only pods, a report or a Lease name the node.
    pub object: Option<NodeObject>,
    pub reported: Option<ReportedKubelet>,
    /// The Node is to be marked as reported, and has not yet been seen so.
    pub mark_requested: bool,
    /// When the agent last renewed its Lease.
    pub last_heartbeat: Option<MonotonicTime>,
    /// Assumed and bound pods.
    assigned_pods: BTreeMap<Uid, AssignedPod>,
    /// Pods that may come next, in the order expected.
    pub expected_pods: Vec<ExpectedPod>,
    pub nominated_pods: BTreeMap<Uid, Arc<PodInfo>>,
    pub devices: NodeDevices,
    /// Changes with the object, the report, the devices, the assigned pods and the nominated pods.
    pub generation: u32,

    // Derived from the fields above.
    pub usage: NodeUsage,
    pub in_flight: InFlightPods,
    pub lowest_priority: Option<i32>,
    /// Whether the report describes this Node and this boot of it.
    pub report_is_current: bool,
}

#[derive(Clone)]
pub(super) struct ReportedKubelet {
    pub report: Arc<Report>,
    pub model: Result<Kubelet, KubeletReason>,
    equivalence_hash: Option<EquivalenceHash>,
    received_at: MonotonicTime,
}

impl ReportedKubelet {
    pub fn new(mut report: Arc<Report>, hardware: &mut HardwareInterner, now: MonotonicTime) -> Self {
        let model = hardware.kubelet_from_report(&mut report);
        Self { equivalence_hash: model.as_ref().ok().map(Kubelet::equivalence_hash), report, model, received_at: now }
    }
}

#[derive(Clone)]
pub(super) struct AssignedPod {
    pub pod: Arc<PodInfo>,
    pub since: MonotonicTime,
    /// A report has shown the pod, so it is past admission even once the report drops it.
    pub reported: bool,
    pub predicted: PredictedOutcome,
}

impl AssignedPod {
    pub fn new(pod: &Arc<PodInfo>, predicted: PredictedOutcome, now: MonotonicTime) -> Self {
        Self { pod: pod.clone(), since: now, reported: false, predicted }
    }
}

#[derive(Clone)]
pub(super) struct ExpectedPod {
    pub pod: Arc<PodInfo>,
    expectation: Expectation,
}

/// Why a pod is expected on a node, from the least certain to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Expectation {
    /// The scheduler was prompted to try the pod again.
    Activated,
    /// The extender passed the pod.
    PassedFilter,
    /// The binding webhook holds the pod's Binding.
    BindingHeld,
}

/// Where the kubelet may differ from its report.
#[derive(Clone, Default)]
pub(super) struct InFlightPods {
    /// Pinning pods that are assumed or bound, and not yet reported; oldest first.
    pub arriving: Vec<(MonotonicTime, Arc<PodInfo>)>,
    /// Pods that the kubelet is admitting and the informer has not shown.
    pub unknown_arrivals: usize,
    /// Pods that hold something in the report, and are deleted, terminal or gone.
    pub terminating: Vec<Uid>,
}

impl InFlightPods {
    pub fn is_empty(&self) -> bool {
        self.arriving.is_empty() && self.unknown_arrivals == 0 && self.terminating.is_empty()
    }
}

impl NodeInfo {
    /// Stands in for a node that the cache does not have.
    pub fn unseen(name: Name, object: Option<NodeObject>) -> Self {
        Self { name, object, ..Self::default() }
    }

    pub fn facts(&self) -> Option<&NodeFacts> {
        self.object.as_ref().map(|object| &object.facts)
    }

    pub fn report(&self) -> Option<&Arc<Report>> {
        self.reported.as_ref().map(|reported| &reported.report)
    }

    pub fn model(&self) -> Option<&Kubelet> {
        self.reported.as_ref()?.model.as_ref().ok()
    }

    /// The kubelet model's equivalence hash, if the report is current.
    pub fn equivalence_hash(&self) -> Option<EquivalenceHash> {
        self.reported.as_ref()?.equivalence_hash.filter(|_| self.report_is_current)
    }

    /// The Node that the report describes.
    pub fn reported_id(&self) -> ObjectId {
        let uid = self.report().map(|report| report.node_uid.clone()).unwrap_or_default();
        ObjectId { namespace: Name::default(), name: self.name.clone(), uid }
    }

    pub fn assigned_pod(&self, uid: &Uid) -> Option<&AssignedPod> {
        self.assigned_pods.get(uid)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Arc<PodInfo>> {
        self.assigned_pods.values().map(|assigned| &assigned.pod)
    }

    /// The expected pods before `pod` that are at least this certain. `None` counts no pod.
    pub fn expected_ahead(&self, pod: &PodInfo, least: Option<Expectation>) -> impl Iterator<Item = &PodInfo> {
        let ahead = self.expected_pods.iter().take_while(|other| other.pod.uid() != pod.uid());
        ahead.filter(move |other| least.is_some_and(|least| other.expectation >= least)).map(|other| &*other.pod)
    }

    /// The nominated pods that outrank `pod`, and are neither assigned nor counted as expected. Two nominated pods of
    /// equal priority never block each other.
    pub fn nominated_ahead(&self, pod: &PodInfo, least: Option<Expectation>) -> impl Iterator<Item = &PodInfo> {
        let least_priority = i64::from(pod.priority) + i64::from(self.nominated_pods.contains_key(pod.uid()));
        self.nominated_pods.values().map(|nominated| &**nominated).filter(move |nominated| {
            i64::from(nominated.priority) >= least_priority
                && self.assigned_pod(nominated.uid()).is_none()
                && self.expected_ahead(pod, least).all(|other| other.uid() != nominated.uid())
        })
    }

    /// For a node without a report: why it should have one.
    pub fn missing_report(&self, settings: &PlacementSettings) -> Option<PlacementReason> {
        let selects = |selector: &Selector| self.facts().is_none_or(|facts| selector.matches(&facts.labels));
        let required = settings.require_report.as_ref().is_some_and(selects);
        (required || self.had_report()).then_some(PlacementReason::NoReport { required })
    }

    /// For a node without a report: whether it has had one.
    pub fn had_report(&self) -> bool {
        self.reported.is_none() && (self.mark_requested || self.object.as_ref().is_some_and(|object| object.marked))
    }

    pub fn heartbeat_timeout(&self, settings: &PlacementSettings, now: MonotonicTime) -> Option<PlacementReason> {
        let seconds = self.last_heartbeat.map(|renewed_at| now.saturating_sub(renewed_at).as_secs());
        settings.is_heartbeat_overdue(self.last_heartbeat, now).then_some(PlacementReason::AgentSilent { seconds })
    }

    /// The time since the agent last wrote its report or renewed its Lease.
    pub fn report_age(&self, now: MonotonicTime) -> Duration {
        let received_at = self.reported.as_ref().map(|reported| reported.received_at);
        now.saturating_sub(self.last_heartbeat.max(received_at).unwrap_or(now))
    }

    pub fn is_unused(&self) -> bool {
        (self.object.is_none() && self.reported.is_none() && self.last_heartbeat.is_none())
            && (self.assigned_pods.is_empty() && self.expected_pods.is_empty() && self.nominated_pods.is_empty())
    }

    /// Adds what the Node itself does not say.
    pub fn complete_features(&self, facts: &mut NodeFacts, dra_resources: DraResources) {
        facts.features.dra_resources = dra_resources;
        facts.features.set_report(self.report().map(|report| &**report));
    }

    /// The object has been through [`Self::complete_features`].
    pub fn set_object(&mut self, object: Option<NodeObject>) {
        self.mark_requested &= object.as_ref().is_some_and(|object| !object.marked);
        self.object = object;
        self.update_features();
        self.update_derived();
    }

    /// Also audits the predictions for the pods that the report shows.
    pub fn set_report(&mut self, reported: Option<ReportedKubelet>, actions: &mut Vec<PlacementAction>) {
        if let Some(ReportedKubelet { report, .. }) = &reported {
            let same_boot = self.report().is_some_and(|old| old.boot_id == report.boot_id);
            for assigned in self.assigned_pods.values_mut() {
                assigned.reported &= same_boot;
                actions.extend(audit_alignment(assigned, report, &self.name));
                if let Some(finding) = audit_report(assigned, report) {
                    let pod = assigned.pod.id.clone();
                    actions.push(PlacementAction::Audited { pod, node: self.name.clone(), finding });
                }
            }
        }
        self.reported = reported;
        self.update_features();
        self.update_derived();
    }

    /// Returns, once only, the action that annotates the Node as having had a report.
    pub fn request_reported_annotation(&mut self) -> Option<PlacementAction> {
        let object = self.object.as_ref()?;
        if self.report()?.node_uid != object.uid || object.marked || self.mark_requested {
            return None;
        }
        self.mark_requested = true;
        Some(PlacementAction::MarkReported(self.reported_id()))
    }

    pub fn add_pod(&mut self, assigned: AssignedPod) {
        self.usage.add(&assigned.pod.facts);
        if let Some(replaced) = self.assigned_pods.insert(assigned.pod.uid().clone(), assigned) {
            self.usage.remove(&replaced.pod.facts);
        }
        self.update_derived();
        let arriving = &self.in_flight.arriving;
        for (_, pod) in arriving.iter().filter(|_| arriving.len() > 1) {
            if let Some(assigned) = self.assigned_pods.get_mut(pod.uid()) {
                assigned.predicted.add_to_batch(arriving.iter().map(|(_, other)| other.uid()));
            }
        }
    }

    pub fn remove_pod(&mut self, uid: &Uid) -> Option<AssignedPod> {
        let assigned = self.assigned_pods.remove(uid)?;
        self.usage.remove(&assigned.pod.facts);
        self.update_derived();
        Some(assigned)
    }

    pub fn expect(&mut self, pod: &Arc<PodInfo>, expectation: Expectation) {
        match self.expected_pods.iter_mut().find(|expected| expected.pod.uid() == pod.uid()) {
            Some(expected) => expected.expectation = expectation,
            None => self.expected_pods.push(ExpectedPod { pod: pod.clone(), expectation }),
        }
    }

    /// A pod that did not pass the filter may reach the kubelet first, so the pods on their way share its `outcome`.
    pub fn invalidate_predictions(&mut self, outcome: &PredictedOutcome) {
        for assigned in self.assigned_pods.values_mut() {
            let is_on_its_way = !assigned.reported && assigned.pod.phase == KubeletPhase::BeforeAdmission;
            if is_on_its_way && matches!(assigned.predicted, PredictedOutcome::Passed { .. }) {
                assigned.predicted = outcome.clone();
            }
        }
    }

    /// Plays the kubelet and the agent in a simulation: releases the terminating pods, and admits the arriving ones.
    pub fn simulate_kubelet(&mut self) {
        for assigned in self.assigned_pods.values_mut() {
            assigned.reported = true;
        }
        if let Some(ReportedKubelet { report, model: Ok(kubelet), equivalence_hash, .. }) = &mut self.reported {
            let held_pods = &mut Arc::make_mut(report).pods;
            held_pods.retain(|_, held| held.state == ReportedPodState::Admitted);
            for uid in &self.in_flight.terminating {
                kubelet.remove_pod(uid);
                held_pods.remove(uid);
            }
            for (_, pod) in &self.in_flight.arriving {
                let Ok(assignment) = predict(kubelet, pod) else { continue };
                kubelet.add_pod(pod.kubelet_uid().clone(), &assignment.allocation);
                let containers = assignment.allocation.holdings().map(|(name, held)| (name.clone(), held)).collect();
                let ObjectId { namespace, name, .. } = pod.id.clone();
                let held = ReportedPod { namespace, name, state: ReportedPodState::Admitted, containers };
                held_pods.insert(pod.kubelet_uid().clone(), held);
            }
            *equivalence_hash = Some(kubelet.equivalence_hash());
        }
        self.update_derived();
    }

    /// The report has the kubelet's feature gates, and the Node says which of the report's devices DRA has replaced.
    fn update_features(&mut self) {
        let Some(NodeObject { facts, .. }) = &mut self.object else { return };
        facts.features.set_report(self.reported.as_ref().map(|reported| &*reported.report));
        if let Some(ReportedKubelet { model: Ok(kubelet), equivalence_hash, .. }) = &mut self.reported
            && kubelet.set_dra_resources(|resource| facts.is_served_by_dra(resource))
        {
            *equivalence_hash = Some(kubelet.equivalence_hash());
        }
    }

    fn update_derived(&mut self) {
        self.lowest_priority = self.pods().map(|pod| pod.priority).min();
        let both = self.report().zip(self.object.as_ref());
        self.report_is_current =
            both.is_some_and(|(report, object)| report.node_uid == object.uid && report.boot_id == object.boot_id);
        self.in_flight = InFlightPods::default();
        let Some(ReportedKubelet { report, model, .. }) = &self.reported else { return };
        let (mut known, mut staying) = (BTreeSet::new(), BTreeSet::new());
        for AssignedPod { pod, since, reported, .. } in self.assigned_pods.values().filter(|own| own.pod.pinnable) {
            known.insert(pod.kubelet_uid());
            if !pod.deleting {
                staying.insert(pod.kubelet_uid());
            }
            let pins = model.as_ref().map_or(true, |kubelet| kubelet.pins(&pod.facts.shape));
            let arriving = match report.pods.get(pod.kubelet_uid()) {
                Some(held) => held.state == ReportedPodState::Admitting,
                // A mirror pod appears only after its static pod was admitted.
                None => !reported && pod.static_uid.is_none(),
            };
            if pins && arriving {
                self.in_flight.arriving.push((*since, pod.clone()));
            }
        }
        self.in_flight.arriving.sort_by_key(|(since, _)| *since);
        for (uid, held) in report.pods.iter().filter(|(_, held)| !held.containers.is_empty()) {
            match held.state {
                ReportedPodState::Admitting if !known.contains(uid) => self.in_flight.unknown_arrivals += 1,
                ReportedPodState::Admitted if !staying.contains(uid) => self.in_flight.terminating.push(uid.clone()),
                _ => {}
            }
        }
    }
}
