//! The nodes, and what has changed on them. With `pod_cache`, the counterpart of kube-scheduler's
//! `pkg/scheduler/backend/cache`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use super::audit::PredictedOutcome;
use super::filter_cache::NodeGeneration;
use super::node_class::NodeDigest;
use super::node_info::{AssignedPod, Expectation, NodeInfo, NodeObject, ReportedKubelet};
use super::{MonotonicTime, PlacementAction, PlacementSettings};
use crate::api::node_report::Report;
use crate::api::version::{TESTED_MINOR, minor_version};
use crate::dra::NodeDevices;
use crate::kubelet::HardwareInterner;
use crate::model::node_features::DraResources;
use crate::model::pod_info::PodInfo;
use crate::model::{Name, Uid};

/// How long an expected pod counts on a node without a Binding. It covers the scheduler's longest back-off.
const EXPECTATION_LIFETIME: Duration = Duration::from_secs(11);

/// A node's position in the [`NodeCache`], and its bit in a set of nodes. Reused once nothing names the node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NodeIndex(pub usize);

/// Lends out nodes only for reading, so every change passes through [`Self::edit`].
#[derive(Clone, Default)]
pub(super) struct NodeCache {
    nodes: Vec<NodeInfo>,
    /// These have one entry for each of `nodes`. A walk over all nodes reads them, and leaves `nodes` alone.
    generations: Vec<NodeGeneration>,
    digests: Vec<Option<NodeDigest>>,
    occupancy: Vec<Occupancy>,
    last_generation: u32,
    indexes: HashMap<Name, NodeIndex>,
    free_indexes: Vec<NodeIndex>,
    /// On which node each expected pod is counted, and until when.
    expected: BTreeMap<Uid, (NodeIndex, MonotonicTime)>,
    /// The nodes that may take other pods than at the last poll.
    changed: FixedBitSet,
    /// The nodes whose TAS snapshot is out of date. `None` until snapshots are first taken.
    stale_snapshots: Option<BTreeSet<Name>>,
    hardware: HardwareInterner,
    dra_resources: DraResources,
}

/// What decides whether a node is searched for victims.
#[derive(Clone, Copy, Default)]
pub(super) struct Occupancy {
    pub lowest_priority: Option<i32>,
    /// Pods are on their way in or out.
    pub is_busy: bool,
}

impl Occupancy {
    fn of(NodeInfo { in_flight, expected_pods, lowest_priority, .. }: &NodeInfo) -> Self {
        let is_quiet = in_flight.terminating.is_empty() && in_flight.arriving.is_empty() && expected_pods.is_empty();
        Self { lowest_priority: *lowest_priority, is_busy: !is_quiet }
    }
}

impl std::ops::Index<NodeIndex> for NodeCache {
    type Output = NodeInfo;

    fn index(&self, index: NodeIndex) -> &NodeInfo {
        &self.nodes[index.0]
    }
}

impl NodeCache {
    pub fn get(&self, name: &str) -> Option<&NodeInfo> {
        self.index_of(name).map(|index| &self[index])
    }

    pub fn index_of(&self, name: &str) -> Option<NodeIndex> {
        self.indexes.get(name).copied()
    }

    /// [`Self::index_of`] for each.
    pub fn indexes_of<'a>(&self, names: impl ExactSizeIterator<Item = &'a str>) -> Vec<Option<NodeIndex>> {
        // Between two calls the table leaves the processor's cache. One read in order costs less than a miss for each name.
        if names.len() > self.indexes.len() / 8 {
            std::hint::black_box(self.indexes.values().fold(0, |all, index| all | index.0));
        }
        names.map(|name| self.index_of(name)).collect()
    }

    /// Includes free indexes, whose nodes are empty.
    pub fn indexes(&self) -> impl ExactSizeIterator<Item = NodeIndex> + use<> {
        (0..self.nodes.len()).map(NodeIndex)
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeIndex, &NodeInfo)> {
        self.indexes().zip(&self.nodes)
    }

    pub fn names(&self) -> BTreeSet<Name> {
        self.indexes.keys().cloned().collect()
    }

    pub fn generation(&self, index: NodeIndex) -> &NodeGeneration {
        &self.generations[index.0]
    }

    /// As of the node's current generation.
    pub fn digest(&self, index: NodeIndex) -> Option<&NodeDigest> {
        self.digests[index.0].as_ref()
    }

    /// By node index.
    pub fn occupancy(&self) -> &[Occupancy] {
        &self.occupancy
    }

    /// Adds the node if it is new.
    pub fn index_for(&mut self, name: &Name) -> NodeIndex {
        if let Some(index) = self.index_of(name) {
            return index;
        }
        let index = self.free_indexes.pop().unwrap_or_else(|| {
            self.nodes.push(NodeInfo::default());
            self.generations.push(NodeGeneration::default());
            self.digests.push(None);
            self.occupancy.push(Occupancy::default());
            NodeIndex(self.nodes.len() - 1)
        });
        self.indexes.insert(name.clone(), index);
        self.edit(index, |node| node.name = name.clone());
        self.mark_changed(index);
        index
    }

    /// The one place that changes a node, and renews its [`NodeGeneration`].
    fn edit<T>(&mut self, index: NodeIndex, edit: impl FnOnce(&mut NodeInfo) -> T) -> T {
        let result = edit(&mut self.nodes[index.0]);
        self.generations[index.0] = NodeGeneration::of(&self.nodes[index.0]);
        self.occupancy[index.0] = Occupancy::of(&self.nodes[index.0]);
        result
    }

    /// For a change that outdates the node's cached filter results and its TAS snapshot.
    fn edit_and_invalidate<T>(&mut self, index: NodeIndex, edit: impl FnOnce(&mut NodeInfo) -> T) -> T {
        let generation = self.last_generation.wrapping_add(1);
        self.last_generation = generation;
        self.mark_changed(index);
        self.mark_snapshot_stale(index);
        let result = self.edit(index, |node| {
            node.generation = generation;
            edit(node)
        });
        self.digests[index.0] = NodeDigest::of(&self.nodes[index.0]);
        result
    }

    pub fn set_devices(&mut self, index: NodeIndex, devices: NodeDevices) {
        if !self[index].devices.is_same(&devices) {
            self.edit_and_invalidate(index, |node| node.devices = devices);
        }
    }

    pub fn set_dra_resources(&mut self, resources: DraResources) {
        if std::mem::replace(&mut self.dra_resources, resources) != self.dra_resources {
            for index in self.indexes() {
                if let Some(mut object) = self[index].object.clone() {
                    self[index].complete_features(&mut object.facts, self.dra_resources.clone());
                    self.edit_and_invalidate(index, |node| node.set_object(Some(object)));
                }
            }
        }
    }

    pub fn set_object(&mut self, name: &Name, mut object: Option<NodeObject>, actions: &mut Vec<PlacementAction>) {
        if let Some(object) = &mut object {
            let index = self.index_for(name);
            self[index].complete_features(&mut object.facts, self.dra_resources.clone());
        }
        if self.get(name).and_then(|node| node.object.as_ref()) != object.as_ref() {
            let index = self.index_for(name);
            self.edit_and_invalidate(index, |node| node.set_object(object));
            actions.extend(self.edit(index, NodeInfo::request_reported_annotation));
        }
    }

    pub fn set_report(
        &mut self,
        name: &Name,
        report: Option<Arc<Report>>,
        now: MonotonicTime,
        actions: &mut Vec<PlacementAction>,
    ) {
        let index = self.index_for(name);
        let old_version = self[index].report().map(|old| &old.kubelet_version);
        let version = report.as_ref().map(|new| &new.kubelet_version);
        let untested = version.filter(|version| Some(*version) != old_version && is_untested(version)).cloned();
        let reported = report.map(|report| ReportedKubelet::new(report, &mut self.hardware, now));
        self.edit_and_invalidate(index, |node| node.set_report(reported, actions));
        actions.extend(untested.map(|version| PlacementAction::UntestedKubelet(self[index].reported_id(), version)));
        actions.extend(self.edit(index, NodeInfo::request_reported_annotation));
    }

    pub fn set_heartbeat(
        &mut self,
        name: &Name,
        renewed_at: Option<MonotonicTime>,
        settings: &PlacementSettings,
        now: MonotonicTime,
    ) {
        let index = self.index_for(name);
        if renewed_at.is_none() || settings.is_heartbeat_overdue(self[index].last_heartbeat, now) {
            self.mark_changed(index);
            self.mark_snapshot_stale(index);
        }
        self.edit(index, |node| node.last_heartbeat = renewed_at);
    }

    pub fn add_pod(&mut self, index: NodeIndex, assigned: AssignedPod) {
        self.edit_and_invalidate(index, |node| node.add_pod(assigned));
    }

    pub fn remove_pod(&mut self, index: NodeIndex, uid: &Uid) -> Option<AssignedPod> {
        self.edit_and_invalidate(index, |node| node.remove_pod(uid))
    }

    pub fn nominate(&mut self, index: NodeIndex, pod: &Arc<PodInfo>) {
        self.edit_and_invalidate(index, |node| node.nominated_pods.insert(pod.uid().clone(), pod.clone()));
    }

    pub fn remove_nomination(&mut self, index: NodeIndex, uid: &Uid) {
        self.edit_and_invalidate(index, |node| node.nominated_pods.remove(uid));
    }

    pub fn invalidate_predictions(&mut self, index: NodeIndex, outcome: &PredictedOutcome) {
        self.edit(index, |node| node.invalidate_predictions(outcome));
    }

    pub fn simulate_kubelet(&mut self, index: NodeIndex) {
        if !self[index].in_flight.is_empty() {
            self.edit_and_invalidate(index, NodeInfo::simulate_kubelet);
        }
    }

    pub fn expected_node(&self, uid: &Uid) -> Option<NodeIndex> {
        self.expected.get(uid).map(|(index, _)| *index)
    }

    /// Counts the pod on the node until its Binding comes. A pod that is expected there already keeps its position.
    pub fn expect(&mut self, pod: &Arc<PodInfo>, index: NodeIndex, expectation: Expectation, now: MonotonicTime) {
        if self.expected_node(pod.uid()) != Some(index) {
            self.unexpect(pod.uid());
        }
        self.expected.insert(pod.uid().clone(), (index, now + EXPECTATION_LIFETIME));
        self.edit(index, |node| node.expect(pod, expectation));
    }

    pub fn unexpect(&mut self, uid: &Uid) {
        if let Some((index, _)) = self.expected.remove(uid) {
            self.edit(index, |node| node.expected_pods.retain(|expected| expected.pod.uid() != uid));
            self.mark_changed(index);
        }
    }

    pub fn unexpect_pod_group(&mut self, member: &PodInfo) {
        let nodes: BTreeSet<_> = self.expected.values().map(|(index, _)| *index).collect();
        let expected = nodes.into_iter().flat_map(|index| &self[index].expected_pods).map(|expected| &expected.pod);
        let members: Vec<_> = expected.filter(|pod| pod.shares_pod_group(member)).cloned().collect();
        for pod in members {
            self.unexpect(pod.uid());
        }
    }

    pub fn expire_expectations(&mut self, now: MonotonicTime) {
        let expired = self.expected.iter().filter(|(_, (_, until))| *until <= now);
        for uid in expired.map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
            self.unexpect(&uid);
        }
    }

    pub fn changed(&self) -> Vec<NodeIndex> {
        self.changed.ones().map(NodeIndex).collect()
    }

    pub fn mark_changed(&mut self, index: NodeIndex) {
        self.changed.grow_and_insert(index.0);
    }

    pub fn mark_all_changed(&mut self) {
        self.changed.insert_range(..);
    }

    /// Also drops the changed nodes that nothing names any more.
    pub fn clear_changes(&mut self) {
        for index in self.changed() {
            if self[index].is_unused() && self.indexes.remove(&self.nodes[index.0].name).is_some() {
                self.edit(index, |node| *node = NodeInfo::default());
                self.free_indexes.push(index);
            }
        }
        self.changed.clear();
    }

    pub fn mark_snapshot_stale(&mut self, index: NodeIndex) {
        if let Some(stale) = &mut self.stale_snapshots {
            stale.insert(self.nodes[index.0].name.clone());
        }
    }

    /// The first call returns every node.
    pub fn take_stale_snapshots(&mut self) -> BTreeSet<Name> {
        self.stale_snapshots.replace(BTreeSet::new()).unwrap_or_else(|| self.names())
    }

    #[cfg(test)]
    pub fn expects_no_pod(&self) -> bool {
        self.expected.is_empty()
    }
}

fn is_untested(version: &str) -> bool {
    !version.is_empty() && minor_version(version).is_none_or(|minor| minor > TESTED_MINOR)
}
