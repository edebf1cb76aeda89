//! One node as gangs see it, and how many more pods of a shape it holds.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::GangKey;
use crate::api::node_report::Report;
use crate::api::pod::is_extended_resource;
use crate::model::node::{NodeFacts, NodeUsage};
use crate::model::pod::PodFacts;
use crate::model::reason::Exclusion;
use crate::model::resources::PODS;
use crate::model::{Amount, Name};
use crate::placement::Pod;
use crate::placement::fit::predict_shape;
use crate::placement::kubelet::{Kubelet, Likeness, check_node, goes_by_counts, might_pin};

/// More pods than any kubelet runs. It bounds the count for a pod that asks for nothing.
const MOST_PODS: u32 = 1024;

/// What placement depends on in each pod of a pod set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Probe {
    pub facts: PodFacts,
    pub wants_one_numa_node: bool,
}

/// A node at one moment.
pub struct Site {
    pub facts: NodeFacts,
    pub(super) room: Room,
    /// If some pods are on their way out: the room once they have gone.
    pub(super) after_endings: Option<Room>,
    /// Its pods that name a Workload.
    pub(super) members: Vec<Arc<Pod>>,
    emptied: OnceLock<Room>,
}

#[derive(Clone)]
pub enum Pins {
    /// It has never had a report, so it is judged by totals.
    Unreported,
    Model(Kubelet),
    /// It takes no pod that it might pin. The report, if there is a current one, tells which those are.
    Doubtful(Option<Arc<Report>>),
}

#[derive(Clone)]
pub struct Room {
    usage: NodeUsage,
    pins: Pins,
    likeness: Likeness,
}

/// For one probe: what kubelets of a likeness hold, when counted up to a limit.
pub(super) type Memo = HashMap<(u64, u32), Result<u32, Exclusion>>;

impl Probe {
    pub fn of(pod: &Pod) -> Self {
        Self { facts: PodFacts::clone(&pod.facts), wants_one_numa_node: pod.wants_one_numa_node }
    }

    fn wants_devices(&self) -> bool {
        self.facts.shape.total.iter().any(|(name, amount)| is_extended_resource(name) && !amount.is_zero())
    }
}

impl Site {
    pub(in crate::placement) fn new(
        facts: NodeFacts,
        room: Room,
        after_endings: Option<Room>,
        members: Vec<Arc<Pod>>,
    ) -> Self {
        Self { facts, room, after_endings, members, emptied: OnceLock::new() }
    }

    pub(in crate::placement) fn is_doubtful(&self) -> bool {
        matches!(self.room.pins, Pins::Doubtful(_))
    }

    /// What keeps the pod away however much room there is. With `lasting`, only what will not pass by itself.
    pub(super) fn bars(&self, probe: &Probe, lasting: bool) -> Option<Exclusion> {
        let (node, pod) = (&self.facts, &probe.facts);
        if !lasting && (!node.ready || node.cordoned) {
            return Some(if node.ready { Exclusion::Cordoned } else { Exclusion::NotReady });
        }
        let taints = node.taints.iter().filter(|taint| !(lasting && taint.key.starts_with("node.kubernetes.io/")));
        match taints.filter(|taint| taint.blocks_scheduling()).find(|taint| !taint.is_tolerated_by(&pod.tolerations)) {
            Some(taint) => Some(Exclusion::Taint(taint.key.clone())),
            None => (!pod.node_requirement.matches_node(&node.name, &node.labels)).then_some(Exclusion::Selector),
        }
    }

    /// With no pod on it, and any doubt about its report gone.
    pub(super) fn emptied(&self) -> &Room {
        self.emptied.get_or_init(|| {
            let pins = if let Pins::Model(kubelet) = &self.room.pins {
                Pins::Model(kubelet.emptied())
            } else {
                Pins::Unreported
            };
            Room::new(NodeUsage::default(), pins)
        })
    }

    pub(super) fn members_of(&self, gang: &GangKey) -> impl Iterator<Item = &Arc<Pod>> {
        self.members
            .iter()
            .filter(|pod| pod.workload.as_ref() == Some(&gang.name) && pod.id.namespace == gang.namespace)
    }
}

impl Room {
    pub fn new(usage: NodeUsage, pins: Pins) -> Self {
        let mut room = Self { usage, pins, likeness: Likeness::default() };
        room.note_change();
        room
    }

    fn note_change(&mut self) {
        if let Pins::Model(kubelet) = &self.pins {
            self.likeness = kubelet.likeness();
        }
    }

    /// At least 1, or why none.
    pub(super) fn holds(&self, node: &NodeFacts, probe: &Probe, memo: &mut Memo) -> Result<u32, Exclusion> {
        let limit = self.by_totals(node, probe)?;
        let Some(kubelet) = self.pinning_kubelet(probe)? else { return Ok(limit) };
        let likeness = self.likeness.get(goes_by_counts(&probe.facts.shape));
        let counted = memo.entry((likeness, limit)).or_insert_with(|| {
            let first = predict_shape(kubelet, &probe.facts.shape, probe.wants_one_numa_node);
            first.map_err(|reason| Exclusion::Kubelet(reason.summary()))?;
            Ok(self.clone().take(node, probe, limit))
        });
        counted.clone()
    }

    fn by_totals(&self, node: &NodeFacts, probe: &Probe) -> Result<u32, Exclusion> {
        let pod = &probe.facts;
        let slots = node.allocatable.find(PODS).map_or(MOST_PODS.into(), Amount::units) - i128::from(self.usage.pods);
        let mut pods = slots.min(MOST_PODS.into());
        if pods <= 0 {
            return Err(Exclusion::Short(Name::new_static(PODS)));
        }
        for (name, amount) in pod.shape.total.iter().filter(|(_, amount)| *amount > Amount::ZERO) {
            let free = node.allocatable.get(name).less(self.usage.requests.get(name));
            if free < amount {
                return Err(Exclusion::Short(name.clone()));
            }
            pods = pods.min(free.millis() / amount.millis());
        }
        if pod.os.is_some() || pod.os_label.is_some() || pod.strict_groups || !pod.host_ports.is_empty() {
            check_node(node, &self.usage, pod).map_err(|reason| Exclusion::Kubelet(reason.summary()))?;
        }
        Ok(if pod.host_ports.is_empty() { pods as u32 } else { 1 })
    }

    /// The model, if the kubelet has a say beyond totals.
    fn pinning_kubelet(&self, probe: &Probe) -> Result<Option<&Kubelet>, Exclusion> {
        let shape = &probe.facts.shape;
        let unpinned =
            |numa_nodes| if probe.wants_one_numa_node && numa_nodes != 1 { Err(Exclusion::Unpinned) } else { Ok(None) };
        match &self.pins {
            Pins::Unreported => unpinned(0),
            Pins::Doubtful(report) => {
                let may_pin = report.as_ref().map_or(shape.guaranteed, |report| might_pin(report, shape));
                if may_pin || probe.wants_devices() { Err(Exclusion::Doubtful) } else { unpinned(0) }
            }
            Pins::Model(kubelet) if kubelet.pins(shape) || kubelet.check_settings(shape).is_err() => Ok(Some(kubelet)),
            Pins::Model(kubelet) => unpinned(kubelet.numa_nodes().count()),
        }
    }

    /// Adds up to `count` such pods, and returns how many fitted.
    pub fn take(&mut self, node: &NodeFacts, probe: &Probe, count: u32) -> u32 {
        let Ok((limit, pinned)) =
            self.by_totals(node, probe).and_then(|it| Ok((it, self.pinning_kubelet(probe)?.is_some())))
        else {
            return 0;
        };
        let mut taken = 0;
        while taken < count.min(limit) && (!pinned || self.pin(probe)) {
            self.usage.add(&probe.facts);
            taken += 1;
        }
        if pinned {
            self.note_change();
        }
        taken
    }

    /// Adds a pod that goes there whether or not it seems to fit.
    pub fn put(&mut self, probe: &Probe) {
        if self.pin(probe) {
            self.note_change();
        }
        self.usage.add(&probe.facts);
    }

    fn pin(&mut self, probe: &Probe) -> bool {
        let Pins::Model(kubelet) = &mut self.pins else { return false };
        let Ok(pinning) = predict_shape(kubelet, &probe.facts.shape, probe.wants_one_numa_node) else { return false };
        kubelet.hold_anonymously(&pinning.grant);
        true
    }

    pub fn remove(&mut self, pod: &Pod) {
        self.usage.remove(&pod.facts);
        if let Pins::Model(kubelet) = &mut self.pins {
            kubelet.release(pod.kubelet_uid());
            self.note_change();
        }
    }

    /// Leaves no room for anything.
    pub(super) fn close(&mut self) {
        self.usage.pods = u32::MAX;
    }
}
