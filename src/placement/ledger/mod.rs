//! The ledger: every node, and every pod that is on one or on its way to one.
//!
//! Facts come in through `observe`; the scheduler asks through `advice` and the API server through `gate`. What the
//! cluster should then be told comes out of [`Ledger::poll`].

mod advice;
mod gangs;
mod gate;
mod gauges;
pub mod inspect;
mod memo;
mod observe;
mod preemption;
#[cfg(test)]
mod tests;
mod ungating;
mod waiting;

use std::collections::BTreeMap;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use smallvec::SmallVec;

pub use self::advice::Offer;
use self::gangs::Gangs;
pub use self::gangs::Survey;
pub use self::gate::{Applicant, Attempt, Ruling};
pub use self::gauges::{NodeGauges, NumaGauge};
pub use self::memo::Refusal;
use self::memo::{Glance, Memo, Refusals};
use self::preemption::Preemptions;
use self::waiting::Waiting;
use super::claims::Claims;
use super::fit::Context;
use super::kubelet::Hardware;
use super::lineage::Owner;
use super::node::{Certainty, Expected, Node, Seat};
use super::pod::Rank;
use super::score::Quality;
use super::shared::Shared;
use super::topology::Path;
use super::{Finding, Moment, Pod, Rules};
use crate::model::pod::PodFacts;
use crate::model::selector::Labels;
use crate::model::{Name, ObjectId};

/// An index into [`Ledger::nodes`].
type Slot = usize;

pub struct Ledger {
    rules: Rules,
    nodes: Vec<Node>,
    /// For each of `nodes`. Renewed by [`Ledger::glance_at`].
    glances: Vec<Glance>,
    slots: HashMap<Name, Slot>,
    free_slots: Vec<Slot>,
    /// Live pods, by UID.
    pods: HashMap<Name, Tracked>,
    /// The UIDs of unbound pods, by namespace and name: a Binding need not carry a UID.
    unbound: HashMap<(Name, Name), Name>,
    claims: Claims,
    gangs: Gangs,
    preemptions: Preemptions,
    /// Seats whose Binding we allowed and have not seen, by pod UID. An uncertain Binding can leave a pod with two.
    reservations: BTreeMap<(Name, Slot), Reservation>,
    /// In whose line each expected pod stands, and until when.
    expected: BTreeMap<Name, (Slot, Moment)>,
    /// The last pod that was passed on several nodes, until the gate hears which one the scheduler chose.
    undecided: Option<(Name, Moment)>,
    waiting: BTreeMap<Rank, Waiting>,
    takeover_ends: Moment,
    /// Counts the changes to nodes, and gives each its version.
    edits: u32,
    /// Whether a node pins a kind of pod, or the number of its refusal.
    verdicts: Memo<Result<bool, u16>>,
    refusals: Refusals,
    qualities: Memo<Quality>,
    facts: Shared<PodFacts>,
    labels: Shared<Labels>,
    owners: Shared<Owner>,
    hardware: Hardware,
    /// What has changed since the last poll.
    changed_nodes: FixedBitSet,
    claims_changed: bool,
    effects: Vec<Effect>,
}

struct Tracked {
    pod: Arc<Pod>,
    seats: SmallVec<[Slot; 1]>,
    /// False for a pod that the gate allowed to be created, until the watch shows it.
    exists: bool,
    /// When the gate began to allow it as a pinning pod, time after time, without its being bound.
    allowed_since: Option<Moment>,
    benched_until: Moment,
}

impl Tracked {
    fn new(pod: Arc<Pod>) -> Self {
        Self { pod, seats: SmallVec::new(), exists: false, allowed_since: None, benched_until: Moment::ZERO }
    }
}

struct Reservation {
    /// After this, the API server can no longer commit the request.
    deadline: Moment,
    check_at: Moment,
    /// Who is creating the pod with a nodeName.
    creator: Option<Name>,
}

/// What the ledger asks of the cluster, or has to tell.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Make the scheduler try this pod again.
    Wake(ObjectId),
    /// Tell the pod's owner why it waits.
    Explain(ObjectId, String),
    /// Read the pod, and call [`Ledger::found_unbound`] if it is unbound or gone.
    Verify(ObjectId),
    /// Put the predicted NUMA nodes on the pod.
    Annotate(ObjectId, String),
    /// Add the domain to the pod's node selector, and lift its topology gate.
    Ungate(ObjectId, Path),
    /// Evict a pod that waits for a domain which its gang no longer has, so that its controller makes another.
    Displace(ObjectId),
    /// Evict all of these pods, or none.
    Evict {
        victims: Vec<ObjectId>,
        preemptor: ObjectId,
        node: Name,
    },
    /// Record on the Node that it has had a report.
    Mark(ObjectId),
    /// The node's kubelet is of this version, which is newer than the model was tested on.
    Untested(ObjectId, Name),
    Audited {
        pod: ObjectId,
        node: Name,
        finding: Finding,
    },
}

impl Ledger {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            nodes: Vec::new(),
            glances: Vec::new(),
            slots: HashMap::default(),
            free_slots: Vec::new(),
            pods: HashMap::default(),
            unbound: HashMap::default(),
            claims: Claims::default(),
            gangs: Gangs::default(),
            preemptions: Preemptions::default(),
            reservations: BTreeMap::new(),
            expected: BTreeMap::new(),
            undecided: None,
            waiting: BTreeMap::new(),
            takeover_ends: Moment::ZERO,
            edits: 0,
            verdicts: Memo::default(),
            refusals: Refusals::default(),
            qualities: Memo::default(),
            facts: Shared::default(),
            labels: Shared::default(),
            owners: Shared::default(),
            hardware: Hardware::default(),
            changed_nodes: FixedBitSet::new(),
            claims_changed: false,
            effects: Vec::new(),
        }
    }

    /// Until then, Bindings that an earlier leader allowed may still land, so no pinning pod is placed.
    pub fn take_over(&mut self, until: Moment) {
        self.takeover_ends = until;
    }

    /// Whether a successor can start without waiting.
    pub fn is_settled(&self, now: Moment) -> bool {
        self.reservations.is_empty() && now >= self.takeover_ends
    }

    /// Call it after changes, and about once a second. Its cost follows the pods that wait or are on their way.
    pub fn poll(&mut self, now: Moment) -> Vec<Effect> {
        if !self.takeover_ends.is_zero() && now >= self.takeover_ends {
            self.takeover_ends = Moment::ZERO;
            self.changed_nodes.insert_range(..);
        }
        let lapsed: Vec<_> =
            self.expected.iter().filter(|(_, (_, until))| *until <= now).map(|it| it.0.clone()).collect();
        lapsed.iter().for_each(|uid| self.unexpect(uid));
        self.verify_overdue(now);
        self.notice_silences(now);
        self.refresh_gangs(now);
        self.ungate(now);
        self.wake_fitting(now);
        self.preempt(now);
        self.explain_waiting(now);
        for slot in self.changed_nodes.ones() {
            if self.nodes[slot].is_vacant() && self.slots.remove(&self.nodes[slot].name).is_some() {
                self.nodes[slot] = Node::default();
                self.free_slots.push(slot);
            }
        }
        self.changed_nodes.clear();
        self.claims_changed = false;
        std::mem::take(&mut self.effects)
    }

    fn context(&self, now: Moment, counting: Option<Certainty>) -> Context<'_> {
        Context { rules: &self.rules, now, takeover_ends: self.takeover_ends, counting }
    }

    fn node(&self, name: &str) -> Option<&Node> {
        self.slots.get(name).map(|slot| &self.nodes[*slot])
    }

    fn slot_for(&mut self, name: &Name) -> Slot {
        *self.slots.entry(name.clone()).or_insert_with(|| {
            let slot = self.free_slots.pop().unwrap_or_else(|| {
                self.nodes.push(Node::default());
                self.glances.push(Glance::default());
                self.nodes.len() - 1
            });
            self.nodes[slot].name = name.clone();
            self.changed_nodes.grow_and_insert(slot);
            slot
        })
    }

    /// Every change to a node goes through here, so that what is derived from it stays true.
    fn edit_node<T>(&mut self, slot: Slot, edit: impl FnOnce(&mut Node) -> T) -> T {
        let node = &mut self.nodes[slot];
        let result = edit(node);
        node.refresh();
        self.edits = self.edits.wrapping_add(1);
        node.version = self.edits;
        self.gangs.node_changed(&node.name);
        self.changed_nodes.insert(slot);
        self.glance_at(slot);
        result
    }

    fn glance_at(&mut self, slot: Slot) {
        self.glances[slot] = Glance::at(&self.nodes[slot]);
    }

    fn take_seat(&mut self, slot: Slot, seat: Seat) {
        let pod = seat.pod.clone();
        self.claims.set_placed(&pod, true);
        let tracked = self.pods.entry(pod.uid().clone()).or_insert_with(|| Tracked::new(pod.clone()));
        if !tracked.seats.contains(&slot) {
            tracked.seats.push(slot);
        }
        self.edit_node(slot, |node| node.insert_seat(seat));
    }

    fn leave_seat(&mut self, uid: &Name, slot: Slot) -> Option<Seat> {
        self.reservations.remove(&(uid.clone(), slot));
        let seat = self.edit_node(slot, |node| node.remove_seat(uid))?;
        let tracked = self.pods.get_mut(uid)?;
        tracked.seats.retain(|own| *own != slot);
        if tracked.seats.is_empty() {
            self.claims.set_placed(&seat.pod, false);
            self.claims_changed = true;
            tracked.allowed_since = None;
            if !tracked.exists {
                self.pods.remove(uid);
            }
        }
        Some(seat)
    }

    /// Puts the pod in the node's line, where it keeps its place if it has one.
    fn expect(&mut self, pod: &Arc<Pod>, slot: Slot, certainty: Certainty, until: Moment) {
        if self.expected.get(pod.uid()).is_some_and(|(current, _)| *current != slot) {
            self.unexpect(pod.uid());
        }
        self.expected.insert(pod.uid().clone(), (slot, until));
        let line = &mut self.nodes[slot].line;
        match line.iter_mut().find(|expected| expected.pod.uid() == pod.uid()) {
            Some(expected) => expected.certainty = certainty,
            None => line.push(Expected { pod: pod.clone(), certainty }),
        }
        self.glance_at(slot);
    }

    fn unexpect(&mut self, uid: &Name) {
        if let Some((slot, _)) = self.expected.remove(uid) {
            self.nodes[slot].line.retain(|expected| expected.pod.uid() != uid);
            self.changed_nodes.insert(slot);
            self.glance_at(slot);
        }
    }

    /// The scheduler has moved on from whatever we last told it about this pod.
    fn forget_advice(&mut self, pod: &Pod) {
        self.unexpect(pod.uid());
        self.waiting.remove(&pod.rank());
        self.undecided.take_if(|(uid, _)| uid == pod.uid());
    }
}
