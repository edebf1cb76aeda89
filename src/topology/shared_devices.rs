//! DRA devices that several nodes reach.
//!
//! A node's own count of pods takes all of them for free, so that it depends on no other node. Here each goes to one pod,
//! which lowers the counts to what the nodes hold together.

use std::collections::BTreeSet;

use super::constraints::{LevelConstraint, ResolvedConstraints};
use super::domain_tree::{DomainId, Level};
use super::node_store::TasNodeIndex;
use super::{NodeSnapshot, TasRequest, TasSnapshot};
use crate::dra::{HeldDevice, NodeDevices, PodDevices};
use crate::model::Uid;

#[derive(Clone)]
struct SharedDevices<'a> {
    snapshot: &'a TasSnapshot<'a>,
    /// The pods whose claims count as released.
    gone: BTreeSet<&'a Uid>,
    /// For pods that have yet to come.
    promised: Vec<HeldDevice>,
}

impl<'a> SharedDevices<'a> {
    fn new(snapshot: &'a TasSnapshot<'a>) -> Self {
        let node = |index: TasNodeIndex| Some(&*snapshot.nodes.get(index)?.snapshot);
        let mut gone = BTreeSet::new();
        for gang in &snapshot.removed_gangs {
            let nodes = snapshot.nodes_of(gang).into_iter().filter_map(node);
            gone.extend(nodes.flat_map(|node| node.pods_of_gang(gang)).map(|pod| pod.uid()));
        }
        if snapshot.after_termination {
            let pods = snapshot.nodes.with_terminating_pods().iter().copied().filter_map(node).flat_map(|it| &it.pods);
            let is_gone = pods.filter(|pod| pod.deleting && !snapshot.reservations.has_successor(pod));
            gone.extend(is_gone.map(|pod| pod.uid()));
        }
        Self { snapshot, gone, promised: Vec::new() }
    }

    /// Gives devices to up to `pods` pods on the node, and returns to how many. `own` has what is taken of its own.
    fn give(&mut self, node: &NodeSnapshot, mut own: NodeDevices, wanted: &PodDevices, pods: u32) -> u32 {
        if !wanted.may_use_shared_devices(&own, &node.facts) {
            return pods;
        }
        let real = match &node.after_termination {
            _ if self.snapshot.is_emptied() => node.empty_capacity(),
            Some(capacity) if self.snapshot.after_termination => capacity,
            _ => &node.capacity,
        };
        own.release(|held| held.device.is_shared);
        own.extend(real.shared_holds().iter().chain(&self.promised).cloned());
        own.release_claims(|claim| claim.is_only_for(|pod| self.gone.contains(pod)));
        let (given, _) = own.hold_up_to(wanted, &node.facts, pods);
        self.promised =
            own.held().iter().filter(|held| held.device.is_shared && held.claim.is_none()).cloned().collect();
        given
    }

    /// Gives devices to the reserved pods of at least this priority, and to the assumed ones. Returns to how many.
    fn keep_promises(&mut self, priority: i32) -> u32 {
        let snapshot = self.snapshot;
        let mut promises = Vec::new();
        for id in snapshot.reservations.with_reserved_pods().filter(|_| !snapshot.is_emptied()) {
            let reservation = &snapshot.reservations[id];
            if reservation.priority >= priority && !snapshot.removed_gangs.contains(&reservation.gang) {
                for (&node, &pods) in &reservation.reserved.by_node {
                    promises.push((node, &reservation.requirements, snapshot.still_reserved(id, node, pods)));
                }
            }
        }
        for (&node, sets) in &snapshot.assumed {
            promises.extend(sets.iter().map(|(requirements, pods)| (node, requirements, *pods)));
        }
        let mut kept = 0;
        for (index, requirements, pods) in promises {
            let Some((entry, wanted)) = snapshot.nodes.get(index).zip(requirements.devices.as_ref()) else { continue };
            let node = &*entry.snapshot;
            let capacity = if snapshot.is_emptied() { node.empty_capacity() } else { &node.capacity };
            kept += self.give(node, capacity.devices().clone(), wanted, pods);
        }
        kept
    }
}

impl TasSnapshot<'_> {
    /// Lowers the counts of the scope's nodes, so that any assignment within the constraints has its shared devices.
    pub(super) fn divide_shared_devices(
        &self,
        scope: DomainId,
        request: &TasRequest,
        constraints: &ResolvedConstraints,
        counts: &mut [u32],
    ) {
        let level = match constraints.level {
            _ if request.count == 1 => Level::MAX,
            LevelConstraint::Required(level) if constraints.spread.is_none_or(|spread| level < spread) => level,
            _ => 0,
        };
        self.divide_within(scope, level, request, counts);
    }

    /// Only one domain of the level will be used, so each can count on all the devices. Its first nodes get them.
    pub(super) fn divide_within(&self, scope: DomainId, level: Level, request: &TasRequest, counts: &mut [u32]) {
        let Some(wanted) = &request.requirements.devices else { return };
        let tree = self.domain_tree(request);
        let may_use = |index: &TasNodeIndex| {
            let node = self.nodes.get(*index).map(|entry| &entry.snapshot);
            node.is_some_and(|node| wanted.may_use_shared_devices(node.capacity.devices(), &node.facts))
        };
        if !tree.nodes.iter().any(may_use) {
            return;
        }
        let mut before = SharedDevices::new(self);
        before.keep_promises(i32::MIN);
        let level = level.clamp(scope.level, tree.node_level());
        for index in tree.within(scope, level) {
            let mut shared = before.clone();
            for position in tree.within(DomainId { level, index }, tree.node_level()) {
                let Some((node, capacity)) = self.node_with_capacity(tree.nodes[position]) else { continue };
                let pods = counts[position].min(request.count);
                counts[position] = shared.give(&node.snapshot, capacity.devices().clone(), wanted, pods);
            }
        }
    }

    /// Whether as many reserved pods of at least its priority get their shared devices with this pod as without it. The
    /// nodes show its allocated claims already, and `unallocated` is what else it asks for.
    pub fn keeps_shared_devices(&self, node: &str, pod: &Uid, unallocated: Option<&PodDevices>, priority: i32) -> bool {
        let Some((_, node)) = self.nodes.find(node) else { return true };
        let (mut with, mut without) = (SharedDevices::new(self), SharedDevices::new(self));
        without.gone.insert(pod);
        if let Some(wanted) = unallocated {
            with.give(&node.snapshot, node.snapshot.capacity.devices().clone(), wanted, 1);
        }
        with.keep_promises(priority) >= without.keep_promises(priority)
    }
}
