//! Which node takes a pod. Pure: no I/O, async or clock.

mod admitted_workloads;
mod audit;
mod binding;
mod event_handlers;
mod extender;
mod filter_cache;
mod gangs;
mod gauges;
pub mod inspect;
mod node_fit;
mod node_info;
mod node_snapshot;
mod owner_graph;
mod preemption;
mod score;
mod settings;
mod terminating_pods;
#[cfg(test)]
mod tests;
mod ungater;
mod unschedulable;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use smallvec::SmallVec;

use self::admitted_workloads::AdmittedWorkloads;
pub use self::audit::{AuditResult, RejectionCause};
pub use self::binding::{BindDecision, BindPod, BindRequest};
pub use self::extender::CandidateNode;
pub use self::filter_cache::RefusalKind;
use self::filter_cache::{FilterCache, NodeGeneration, RefusalKinds};
use self::gangs::GangTracker;
pub use self::gangs::NodeDelta;
pub use self::gauges::{NodeGauges, NumaGauge};
use self::node_fit::FilterContext;
pub use self::node_info::NodeObject;
use self::node_info::{AssignedPod, Expectation, ExpectedPod, NodeInfo};
pub use self::owner_graph::OwnerEvent;
use self::preemption::PodPreemptor;
use self::score::FitScore;
pub use self::settings::PlacementSettings;
use self::unschedulable::UnschedulablePod;
use crate::kubelet::HardwareInterner;
use crate::model::interner::Interner;
use crate::model::pod::PodFacts;
use crate::model::pod_info::{ControllerRef, PodInfo, QueueSortKey};
use crate::model::selector::Labels;
use crate::model::{Name, ObjectId};
use crate::topology::DomainPath;

/// A point in time, on a clock that never jumps.
pub type MonotonicTime = Duration;

/// An index into [`PlacementCore::nodes`].
type NodeIndex = usize;

#[derive(Clone)]
pub struct PlacementCore {
    settings: PlacementSettings,
    nodes: Vec<NodeInfo>,
    /// For each of `nodes`. Renewed by [`PlacementCore::update_generation`].
    generations: Vec<NodeGeneration>,
    node_indexes: HashMap<Name, NodeIndex>,
    free_indexes: Vec<NodeIndex>,
    /// Live pods, by UID.
    pods: HashMap<Name, PodState>,
    /// The UIDs of unbound pods, by namespace and name: a Binding need not carry a UID.
    unbound: HashMap<(Name, Name), Name>,
    admitted: AdmittedWorkloads,
    gangs: GangTracker,
    preemptions: PodPreemptor,
    /// Seats whose Binding we allowed and have not seen, by pod UID. An uncertain Binding can leave a pod with two.
    reservations: BTreeMap<(Name, NodeIndex), BindReservation>,
    /// In whose line each expected pod stands, and until when.
    expected: BTreeMap<Name, (NodeIndex, MonotonicTime)>,
    /// The last pod that was passed on several nodes, until the gate hears which one the scheduler chose.
    undecided: Option<(Name, MonotonicTime)>,
    unschedulable: BTreeMap<QueueSortKey, UnschedulablePod>,
    takeover_ends: MonotonicTime,
    /// Counts the changes to nodes, and gives each its version.
    edits: u32,
    /// Whether a node pins a kind of pod, or the number of its refusal.
    filter_cache: FilterCache<Result<bool, u16>>,
    refusals: RefusalKinds,
    score_cache: FilterCache<FitScore>,
    facts: Interner<PodFacts>,
    labels: Interner<Labels>,
    owners: Interner<ControllerRef>,
    hardware: HardwareInterner,
    /// What has changed since the last poll.
    changed_nodes: FixedBitSet,
    admissions_changed: bool,
    effects: Vec<PlacementAction>,
}

#[derive(Clone)]
struct PodState {
    pod: Arc<PodInfo>,
    nodes: SmallVec<[NodeIndex; 1]>,
    /// False for a pod that the gate allowed to be created, until the watch shows it.
    exists: bool,
    /// When the gate began to allow it as a pinning pod, time after time, without its being bound.
    allowed_since: Option<MonotonicTime>,
    backoff_until: MonotonicTime,
}

impl PodState {
    fn new(pod: Arc<PodInfo>) -> Self {
        Self { pod, nodes: SmallVec::new(), exists: false, allowed_since: None, backoff_until: MonotonicTime::ZERO }
    }
}

#[derive(Clone)]
struct BindReservation {
    /// After this, the API server can no longer commit the request.
    deadline: MonotonicTime,
    check_at: MonotonicTime,
    /// Who is creating the pod with a nodeName.
    creator: Option<Name>,
}

/// What the ledger asks of the cluster, or has to tell.
#[derive(Clone, Debug, PartialEq)]
pub enum PlacementAction {
    /// Make the scheduler try this pod again.
    Activate(ObjectId),
    /// Tell the pod's owner why it waits.
    Explain(ObjectId, String),
    /// Read the pod, and call [`PlacementCore::found_unbound`] if it is unbound or gone.
    Verify(ObjectId),
    /// Put the predicted NUMA nodes on the pod.
    Annotate(ObjectId, String),
    /// Add the domain to the pod's node selector, and lift its topology gate.
    Ungate(ObjectId, DomainPath),
    /// Evict a pod that waits for a domain which its gang no longer has, so that its controller makes another.
    EvictForReplacement(ObjectId),
    /// Evict all of these pods, or none.
    Evict {
        victims: Vec<ObjectId>,
        preemptor: ObjectId,
        node: Name,
    },
    /// Record on the Node that it has had a report.
    MarkReported(ObjectId),
    /// The node's kubelet is of this version, which is newer than the model was tested on.
    UntestedKubelet(ObjectId, Name),
    Audited {
        pod: ObjectId,
        node: Name,
        finding: AuditResult,
    },
}

impl PlacementCore {
    pub fn new(rules: PlacementSettings) -> Self {
        Self {
            settings: rules,
            nodes: Vec::new(),
            generations: Vec::new(),
            node_indexes: HashMap::default(),
            free_indexes: Vec::new(),
            pods: HashMap::default(),
            unbound: HashMap::default(),
            admitted: AdmittedWorkloads::default(),
            gangs: GangTracker::default(),
            preemptions: PodPreemptor::default(),
            reservations: BTreeMap::new(),
            expected: BTreeMap::new(),
            undecided: None,
            unschedulable: BTreeMap::new(),
            takeover_ends: MonotonicTime::ZERO,
            edits: 0,
            filter_cache: FilterCache::default(),
            refusals: RefusalKinds::default(),
            score_cache: FilterCache::default(),
            facts: Interner::default(),
            labels: Interner::default(),
            owners: Interner::default(),
            hardware: HardwareInterner::default(),
            changed_nodes: FixedBitSet::new(),
            admissions_changed: false,
            effects: Vec::new(),
        }
    }

    /// Until then, Bindings that an earlier leader allowed may still land, so no pinning pod is placed.
    pub fn take_over(&mut self, until: MonotonicTime) {
        self.takeover_ends = until;
    }

    /// Whether a successor can start without waiting.
    pub fn is_settled(&self, now: MonotonicTime) -> bool {
        self.reservations.is_empty() && now >= self.takeover_ends
    }

    /// Call it after changes, and about once a second. Its cost follows the pods that wait or are on their way.
    pub fn poll(&mut self, now: MonotonicTime) -> Vec<PlacementAction> {
        if !self.takeover_ends.is_zero() && now >= self.takeover_ends {
            self.takeover_ends = MonotonicTime::ZERO;
            self.changed_nodes.insert_range(..);
        }
        let lapsed: Vec<_> =
            self.expected.iter().filter(|(_, (_, until))| *until <= now).map(|it| it.0.clone()).collect();
        lapsed.iter().for_each(|uid| self.unexpect(uid));
        self.verify_overdue(now);
        self.check_heartbeats(now);
        self.refresh_gangs(now);
        self.ungate(now);
        self.activate_fitting(now);
        self.preempt(now);
        self.explain_waiting(now);
        for index in self.changed_nodes.ones() {
            if self.nodes[index].is_unused() && self.node_indexes.remove(&self.nodes[index].name).is_some() {
                self.nodes[index] = NodeInfo::default();
                self.free_indexes.push(index);
            }
        }
        self.changed_nodes.clear();
        self.admissions_changed = false;
        std::mem::take(&mut self.effects)
    }

    fn context(&self, now: MonotonicTime, counting: Option<Expectation>) -> FilterContext<'_> {
        FilterContext { settings: &self.settings, now, takeover_ends: self.takeover_ends, min_expectation: counting }
    }

    fn node(&self, name: &str) -> Option<&NodeInfo> {
        self.node_indexes.get(name).map(|index| &self.nodes[*index])
    }

    fn index_for(&mut self, name: &Name) -> NodeIndex {
        *self.node_indexes.entry(name.clone()).or_insert_with(|| {
            let index = self.free_indexes.pop().unwrap_or_else(|| {
                self.nodes.push(NodeInfo::default());
                self.generations.push(NodeGeneration::default());
                self.nodes.len() - 1
            });
            self.nodes[index].name = name.clone();
            self.changed_nodes.grow_and_insert(index);
            index
        })
    }

    /// Every change to a node goes through here, so that what is derived from it stays true.
    fn edit_node<T>(&mut self, index: NodeIndex, edit: impl FnOnce(&mut NodeInfo) -> T) -> T {
        let node = &mut self.nodes[index];
        let result = edit(node);
        node.refresh();
        self.edits = self.edits.wrapping_add(1);
        node.generation = self.edits;
        self.gangs.node_changed(&node.name);
        self.changed_nodes.insert(index);
        self.update_generation(index);
        result
    }

    fn update_generation(&mut self, index: NodeIndex) {
        self.generations[index] = NodeGeneration::of(&self.nodes[index]);
    }

    fn assume_pod(&mut self, index: NodeIndex, assigned: AssignedPod) {
        let pod = assigned.pod.clone();
        self.admitted.set_placed(&pod, true);
        let tracked = self.pods.entry(pod.uid().clone()).or_insert_with(|| PodState::new(pod.clone()));
        if !tracked.nodes.contains(&index) {
            tracked.nodes.push(index);
        }
        self.edit_node(index, |node| node.add_pod(assigned));
    }

    fn forget_pod(&mut self, uid: &Name, index: NodeIndex) -> Option<AssignedPod> {
        self.reservations.remove(&(uid.clone(), index));
        let assigned = self.edit_node(index, |node| node.remove_pod(uid))?;
        let tracked = self.pods.get_mut(uid)?;
        tracked.nodes.retain(|own| *own != index);
        if tracked.nodes.is_empty() {
            self.admitted.set_placed(&assigned.pod, false);
            self.admissions_changed = true;
            tracked.allowed_since = None;
            if !tracked.exists {
                self.pods.remove(uid);
            }
        }
        Some(assigned)
    }

    /// Puts the pod in the node's line, where it keeps its place if it has one.
    fn expect(&mut self, pod: &Arc<PodInfo>, index: NodeIndex, expectation: Expectation, until: MonotonicTime) {
        if self.expected.get(pod.uid()).is_some_and(|(current, _)| *current != index) {
            self.unexpect(pod.uid());
        }
        self.expected.insert(pod.uid().clone(), (index, until));
        let line = &mut self.nodes[index].expected_pods;
        match line.iter_mut().find(|expected| expected.pod.uid() == pod.uid()) {
            Some(expected) => expected.expectation = expectation,
            None => line.push(ExpectedPod { pod: pod.clone(), expectation }),
        }
        self.update_generation(index);
    }

    fn unexpect(&mut self, uid: &Name) {
        if let Some((index, _)) = self.expected.remove(uid) {
            self.nodes[index].expected_pods.retain(|expected| expected.pod.uid() != uid);
            self.changed_nodes.insert(index);
            self.update_generation(index);
        }
    }

    /// The scheduler has moved on from whatever we last told it about this pod.
    fn forget_filter_result(&mut self, pod: &PodInfo) {
        self.unexpect(pod.uid());
        self.unschedulable.remove(&pod.sort_key());
        self.undecided.take_if(|(uid, _)| uid == pod.uid());
    }
}
