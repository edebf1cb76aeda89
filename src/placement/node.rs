//! One node in the ledger: its report, the pods on it, and those on their way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::audit::Forecast;
use super::kubelet::{Kubelet, Likeness};
use super::{Moment, Pod};
use crate::api::meta;
use crate::api::node::NodeView;
use crate::api::node_report::{HeldState, REPORTED_ANNOTATION, Report};
use crate::model::node::{NodeFacts, NodeUsage};
use crate::model::reason::KubeletReason;
use crate::model::resources::BadAmount;
use crate::model::{Name, ObjectId};

/// What placement keeps of a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeUpdate {
    pub(super) facts: NodeFacts,
    pub(super) uid: Name,
    pub(super) boot_id: Name,
    /// It carries the annotation that says that it has had a report.
    pub(super) marked: bool,
}

impl NodeUpdate {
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

#[derive(Default)]
pub(super) struct Node {
    pub name: Name,
    /// `None` while only pods, a report or a Lease name it.
    pub object: Option<NodeUpdate>,
    pub reported: Option<Reported>,
    /// We have asked for the Node to be marked, and not yet seen it so.
    pub marking: bool,
    /// When the agent last renewed its Lease.
    pub heard_at: Option<Moment>,
    /// Reserved and bound pods, by UID.
    seats: BTreeMap<Name, Seat>,
    pub usage: NodeUsage,
    /// Pods that may come next, in the order expected.
    pub line: Vec<Expected>,
    pub nominees: BTreeMap<Name, Arc<Pod>>,
    pub transit: Transit,
    /// Among its pods. Derived by [`Node::refresh`].
    pub lowest_priority: Option<i32>,
    /// Of its model, if that is current. Derived by [`Node::refresh`].
    pub likeness: Option<Likeness>,
    /// Changes with its object, its report, its seats and its nominees.
    pub version: u32,
}

pub(super) struct Reported {
    pub report: Arc<Report>,
    pub model: Result<Kubelet, KubeletReason>,
    pub at: Moment,
}

pub(super) struct Seat {
    pub pod: Arc<Pod>,
    pub since: Moment,
    /// A report has shown it, so it is past admission even once the report drops it.
    pub reported: bool,
    pub forecast: Forecast,
}

pub(super) struct Expected {
    pub pod: Arc<Pod>,
    pub certainty: Certainty,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Certainty {
    /// The scheduler was prompted to try it again.
    Woken,
    /// The extender passed it.
    Advised,
    /// Its Binding waits at the gate.
    Held,
}

/// Where the kubelet may differ from its report. Derived by [`Node::refresh`].
#[derive(Default)]
pub(super) struct Transit {
    /// Pinning pods that are allowed or bound, and not yet reported; oldest first.
    pub arriving: Vec<(Moment, Arc<Pod>)>,
    /// Pods that the kubelet is admitting and we know nothing of.
    pub unknown_arrivals: usize,
    /// Pods that hold something in the report, and are deleted, terminal or gone.
    pub ending: Vec<Name>,
}

impl Node {
    /// Stands in for a node that the ledger does not have.
    pub fn unseen(name: Name, object: Option<NodeUpdate>) -> Self {
        Self { name, object, ..Self::default() }
    }

    pub fn facts(&self) -> Option<&NodeFacts> {
        self.object.as_ref().map(|object| &object.facts)
    }

    pub fn model(&self) -> Option<&Kubelet> {
        self.reported.as_ref()?.model.as_ref().ok()
    }

    pub fn seat(&self, uid: &str) -> Option<&Seat> {
        self.seats.get(uid)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.seats.values().map(|seat| &seat.pod)
    }

    /// Call [`Self::refresh`] after changing what is `reported`.
    pub fn seats_mut(&mut self) -> impl Iterator<Item = &mut Seat> {
        self.seats.values_mut()
    }

    pub fn insert_seat(&mut self, seat: Seat) {
        self.usage.add(&seat.pod.facts);
        if let Some(replaced) = self.seats.insert(seat.pod.uid().clone(), seat) {
            self.usage.remove(&replaced.pod.facts);
        }
    }

    pub fn remove_seat(&mut self, uid: &str) -> Option<Seat> {
        self.seats.remove(uid).inspect(|seat| self.usage.remove(&seat.pod.facts))
    }

    /// Whether the report describes this Node and this boot of it.
    pub fn report_is_current(&self) -> bool {
        self.reported.as_ref().zip(self.object.as_ref()).is_some_and(|(reported, object)| {
            reported.report.node_uid == object.uid && reported.report.boot_id == object.boot_id
        })
    }

    pub fn is_vacant(&self) -> bool {
        (self.object.is_none() && self.reported.is_none() && self.heard_at.is_none())
            && (self.seats.is_empty() && self.line.is_empty() && self.nominees.is_empty())
    }

    pub fn refresh(&mut self) {
        self.transit = Transit::default();
        self.lowest_priority = self.pods().map(|pod| pod.priority).min();
        self.likeness = self.model().filter(|_| self.report_is_current()).map(Kubelet::likeness);
        let Some(Reported { report, model, .. }) = &self.reported else { return };
        let (mut known, mut staying) = (BTreeSet::new(), BTreeSet::new());
        for seat in self.seats.values().filter(|seat| seat.pod.pinnable) {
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
                self.transit.arriving.push((seat.since, pod.clone()));
            }
        }
        self.transit.arriving.sort_by_key(|(since, _)| *since);
        for (uid, held) in report.pods.iter().filter(|(_, held)| !held.containers.is_empty()) {
            match held.state {
                HeldState::Admitting if !known.contains(uid) => self.transit.unknown_arrivals += 1,
                HeldState::Admitted if !staying.contains(uid) => self.transit.ending.push(uid.clone()),
                _ => {}
            }
        }
    }
}
