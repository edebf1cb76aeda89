//! Sorts nodes at rest into classes that give one pod the same result, so that the filter checks one node of each.
//!
//! The first pod of a shape meets every node. Reading thousands of [`NodeInfo`]s would wait on memory for milliseconds, so
//! a class comes from a small [`NodeDigest`]. Nothing here decides: whatever a check reads must be part of the class.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use smallvec::SmallVec;

use super::filter::PodFilter;
use super::node_info::NodeInfo;
use crate::kubelet::{EquivalenceHash, FreeCounts, Kubelet, NeededCounts, depends_only_on_counts};
use crate::model::Amount;
use crate::model::node::NodeFacts;
use crate::model::resources::PODS;
use crate::model::selector::NodeRequirement;

#[derive(Clone)]
pub(super) struct NodeDigest {
    /// Of all that the checks read, but for labels, ports and amounts. The nodes of one pool usually share it.
    node_type: u64,
    /// In thousandths, for each allocatable resource in its order.
    free: SmallVec<[i64; 8]>,
    /// `None` without a report.
    kubelet: Option<EquivalenceHash>,
    pub free_counts: Option<FreeCounts>,
}

impl NodeDigest {
    /// `None` for a node that is in no class.
    pub fn of(node: &NodeInfo) -> Option<Self> {
        let NodeFacts { name: _, labels: _, ready: _, cordoned: _, taints, allocatable, os, strict_groups, features } =
            node.facts()?;
        let kubelet = if node.reported.is_some() { Some(node.equivalence_hash()?) } else { None };
        let mut node_type = FixedState::default().build_hasher();
        (taints, os, strict_groups, features, node.had_report(), node.model().map(Kubelet::machine_hash))
            .hash(&mut node_type);
        let mut free = SmallVec::new();
        for (name, all) in allocatable.iter() {
            (name, all.is_zero()).hash(&mut node_type);
            let used = if name == PODS { Amount::from_units(node.usage.pods) } else { node.usage.requests.get(name) };
            free.push(i64::try_from(all.less(used).millis()).ok().filter(|free| *free < i64::MAX)?);
        }
        let free_counts = node.model().and_then(Kubelet::free_counts);
        (free.len() <= u64::BITS as usize).then(|| Self { node_type: node_type.finish(), free, kubelet, free_counts })
    }
}

/// One pod's requests, in the terms of one type of node.
struct Needs {
    totals: SmallVec<[i64; 8]>,
    counts: Option<NeededCounts>,
    pins_several_containers: bool,
}

/// The classes for one pod. They stay the same from call to call.
pub(super) struct NodeClasses<'a, 'b> {
    filter: &'a PodFilter<'b>,
    by_counts: bool,
    /// Whether each node's labels or ports have to be read.
    is_selective: bool,
    /// For the type of the last node, which is usually that of the next.
    current: Option<(u64, Needs)>,
    other_types: HashMap<u64, Needs>,
}

impl<'a, 'b> NodeClasses<'a, 'b> {
    pub fn new(filter: &'a PodFilter<'b>) -> Self {
        let facts = &filter.pod.facts;
        let is_selective = facts.node_requirement != NodeRequirement::default()
            || !facts.host_ports.is_empty()
            || filter.is_limited_by_workload();
        Self {
            filter,
            by_counts: depends_only_on_counts(&facts.shape),
            is_selective,
            current: None,
            other_types: HashMap::default(),
        }
    }

    /// For a node with a [`PodFilter::cacheable_generation`]. It leaves out the node's DRA devices.
    pub fn of(&mut self, node: &NodeInfo, digest: Option<&NodeDigest>) -> Option<u64> {
        let (digest, filter) = (digest?, self.filter);
        if self.current.as_ref().is_none_or(|(node_type, _)| *node_type != digest.node_type) {
            let needs = self.other_types.remove(&digest.node_type).unwrap_or_else(|| Needs::of(filter, node));
            self.other_types.extend(self.current.replace((digest.node_type, needs)));
        }
        let (_, needs) = self.current.as_ref()?;
        // Without `totals`, the pod names a resource that a digest counts in another way.
        if needs.totals.len() != digest.free.len() || (digest.kubelet.is_none() && filter.claims().is_some()) {
            return None;
        }
        let mut short = 0_u64;
        for (needed, free) in needs.totals.as_slice().iter().zip(digest.free.as_slice()) {
            short = short << 1 | u64::from(needed > free);
        }
        let kubelet = match (&digest.free_counts, &needs.counts, digest.kubelet) {
            (Some(free), Some(needed), _) => free.class_for(needed),
            (.., Some(hash)) => (hash.get(self.by_counts), 0),
            (.., None) => {
                let required = filter.context.settings.require_report.as_ref();
                (0, required.is_some_and(|it| node.facts().is_some_and(|facts| it.matches(&facts.labels))).into())
            }
        };
        let selected = if self.is_selective { selection(filter, node)? } else { 0 };
        Some(FixedState::default().hash_one((digest.node_type, short, kubelet, selected)))
    }

    /// With several pinned containers, the score also depends on which pod holds what.
    pub fn for_score(&mut self, node: &NodeInfo, digest: Option<&NodeDigest>) -> Option<u64> {
        let class = self.of(node, digest)?;
        (!self.current.as_ref()?.1.pins_several_containers).then_some(class)
    }
}

/// One bit for each check of the node's name, labels and ports.
fn selection(filter: &PodFilter, node: &NodeInfo) -> Option<u8> {
    let (pod, facts) = (&filter.pod.facts, node.facts()?);
    let results = [
        filter.check_flavor_labels(node).is_ok(),
        filter.check_maintenance(node).is_ok(),
        pod.node_requirement.matches_node(&facts.name, &facts.labels),
        pod.host_ports.iter().any(|port| node.usage.host_ports.iter().any(|used| used.conflicts_with(port))),
    ];
    Some(results.into_iter().fold(0, |bits, result| bits << 1 | u8::from(result)))
}

impl Needs {
    fn of(filter: &PodFilter, node: &NodeInfo) -> Self {
        let shape = &filter.pod.facts.shape;
        let needed = |name: &str| if name == PODS { Amount::from_units(1) } else { shape.total.get(name) };
        let listed = node.facts().filter(|_| shape.total.find(PODS).is_none()).into_iter();
        let names = listed.flat_map(|facts| facts.allocatable.iter());
        Self {
            totals: names.map(|(name, _)| needed(name).millis().clamp(0, i64::MAX.into()) as i64).collect(),
            counts: node.model().and_then(|kubelet| kubelet.needed_counts(shape)),
            pins_several_containers: node.model().is_some_and(|kubelet| kubelet.pins_several_containers(shape)),
        }
    }
}
