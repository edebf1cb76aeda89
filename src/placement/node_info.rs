//! One node in the ledger: its report, the pods on it, and those on their way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::MonotonicTime;
use super::audit::PredictedOutcome;
use crate::api::meta;
use crate::api::node::NodeView;
use crate::api::node_report::{HeldState, REPORTED_ANNOTATION, Report};
use crate::kubelet::{EquivalenceHash, Kubelet};
use crate::model::node::{NodeFacts, NodeUsage};
use crate::model::pod_info::PodInfo;
use crate::model::reason::KubeletReason;
use crate::model::resources::BadAmount;
use crate::model::{Name, ObjectId};

/// What placement keeps of a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeObject {
    pub(super) facts: NodeFacts,
    pub(super) uid: Name,
    pub(super) boot_id: Name,
    /// It carries the annotation that says that it has had a report.
    pub(super) marked: bool,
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

#[derive(Clone, Default)]
pub(super) struct NodeInfo {
    pub name: Name,
    /// `None` while only pods, a report or a Lease name it.
    pub object: Option<NodeObject>,
    pub reported: Option<ReportedKubelet>,
    /// We have asked for the Node to be marked, and not yet seen it so.
    pub marking: bool,
    /// When the agent last renewed its Lease.
    pub last_heartbeat: Option<MonotonicTime>,
    /// Reserved and bound pods, by UID.
    assigned_pods: BTreeMap<Name, AssignedPod>,
    pub usage: NodeUsage,
    /// Pods that may come next, in the order expected.
    pub expected_pods: Vec<ExpectedPod>,
    pub nominated_pods: BTreeMap<Name, Arc<PodInfo>>,
    pub in_flight: InFlightPods,
    /// Among its pods. Derived by [`NodeInfo::refresh`].
    pub lowest_priority: Option<i32>,
    /// Of its model, if that is current. Derived by [`NodeInfo::refresh`].
    pub equivalence_hash: Option<EquivalenceHash>,
    /// Changes with its object, its report, its seats and its nominees.
    pub generation: u32,
}

#[derive(Clone)]
pub(super) struct ReportedKubelet {
    pub report: Arc<Report>,
    pub model: Result<Kubelet, KubeletReason>,
    pub at: MonotonicTime,
}

#[derive(Clone)]
pub(super) struct AssignedPod {
    pub pod: Arc<PodInfo>,
    pub since: MonotonicTime,
    /// A report has shown it, so it is past admission even once the report drops it.
    pub reported: bool,
    pub predicted: PredictedOutcome,
}

#[derive(Clone)]
pub(super) struct ExpectedPod {
    pub pod: Arc<PodInfo>,
    pub expectation: Expectation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Expectation {
    /// The scheduler was prompted to try it again.
    Activated,
    /// The extender passed it.
    PassedFilter,
    /// Its Binding waits at the gate.
    BindingHeld,
}

/// Where the kubelet may differ from its report. Derived by [`NodeInfo::refresh`].
#[derive(Clone, Default)]
pub(super) struct InFlightPods {
    /// Pinning pods that are allowed or bound, and not yet reported; oldest first.
    pub arriving: Vec<(MonotonicTime, Arc<PodInfo>)>,
    /// Pods that the kubelet is admitting and we know nothing of.
    pub unknown_arrivals: usize,
    /// Pods that hold something in the report, and are deleted, terminal or gone.
    pub terminating: Vec<Name>,
}

impl NodeInfo {
    /// Stands in for a node that the ledger does not have.
    pub fn unseen(name: Name, object: Option<NodeObject>) -> Self {
        Self { name, object, ..Self::default() }
    }

    pub fn facts(&self) -> Option<&NodeFacts> {
        self.object.as_ref().map(|object| &object.facts)
    }

    pub fn model(&self) -> Option<&Kubelet> {
        self.reported.as_ref()?.model.as_ref().ok()
    }

    pub fn assigned_pod(&self, uid: &str) -> Option<&AssignedPod> {
        self.assigned_pods.get(uid)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Arc<PodInfo>> {
        self.assigned_pods.values().map(|seat| &seat.pod)
    }

    /// Call [`Self::refresh`] after changing what is `reported`.
    pub fn assigned_pods_mut(&mut self) -> impl Iterator<Item = &mut AssignedPod> {
        self.assigned_pods.values_mut()
    }

    pub fn add_pod(&mut self, seat: AssignedPod) {
        self.usage.add(&seat.pod.facts);
        if let Some(replaced) = self.assigned_pods.insert(seat.pod.uid().clone(), seat) {
            self.usage.remove(&replaced.pod.facts);
        }
    }

    pub fn remove_pod(&mut self, uid: &str) -> Option<AssignedPod> {
        self.assigned_pods.remove(uid).inspect(|seat| self.usage.remove(&seat.pod.facts))
    }

    /// Whether the report describes this Node and this boot of it.
    pub fn report_is_current(&self) -> bool {
        self.reported.as_ref().zip(self.object.as_ref()).is_some_and(|(reported, object)| {
            reported.report.node_uid == object.uid && reported.report.boot_id == object.boot_id
        })
    }

    pub fn is_unused(&self) -> bool {
        (self.object.is_none() && self.reported.is_none() && self.last_heartbeat.is_none())
            && (self.assigned_pods.is_empty() && self.expected_pods.is_empty() && self.nominated_pods.is_empty())
    }

    pub fn refresh(&mut self) {
        self.in_flight = InFlightPods::default();
        self.lowest_priority = self.pods().map(|pod| pod.priority).min();
        self.equivalence_hash = self.model().filter(|_| self.report_is_current()).map(Kubelet::equivalence_hash);
        let Some(ReportedKubelet { report, model, .. }) = &self.reported else { return };
        let (mut known, mut staying) = (BTreeSet::new(), BTreeSet::new());
        for seat in self.assigned_pods.values().filter(|seat| seat.pod.pinnable) {
            let pod = &seat.pod;
            known.insert(pod.kubelet_uid());
            if !pod.deleting {
                staying.insert(pod.kubelet_uid());
            }
            let pins = model.as_ref().map_or(true, |kubelet| kubelet.pins(&pod.facts.shape));
            let arriving = match report.pods.get(pod.kubelet_uid()) {
                Some(held) => held.state == HeldState::Admitting,
                // A mirror appears only after its static pod was admitted.
                None => !seat.reported && pod.static_uid.is_none(),
            };
            if pins && arriving {
                self.in_flight.arriving.push((seat.since, pod.clone()));
            }
        }
        self.in_flight.arriving.sort_by_key(|(since, _)| *since);
        for (uid, held) in report.pods.iter().filter(|(_, held)| !held.containers.is_empty()) {
            match held.state {
                HeldState::Admitting if !known.contains(uid) => self.in_flight.unknown_arrivals += 1,
                HeldState::Admitted if !staying.contains(uid) => self.in_flight.terminating.push(uid.clone()),
                _ => {}
            }
        }
    }
}
