//! Finds the pods on the nodes that a rule is about, without passing over all pods each time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::Name;
use crate::model::memo::Memo;
use crate::model::pod::rules::{AffinityTerm, PodSelector};
use crate::model::pod_info::PodInfo;
use crate::topology::NodeSnapshot;
use crate::topology::node_store::{NodeStore, TasNodeIndex};

/// Beyond these, all results are dropped and redone as they are asked for.
const MAX_SELECTORS: usize = 256;
const MAX_CHANGED_NODES: usize = 16_384;

type PodsByNode = BTreeMap<TasNodeIndex, Vec<Arc<PodInfo>>>;
/// With the namespace of the pod that has the rule.
type InNamespace<T> = (T, Name);

#[derive(Clone, Default)]
pub struct PeerIndex {
    /// The nodes that have a pod with each term. A workload's pods all have the same.
    anti_affinity: HashMap<InNamespace<Arc<AffinityTerm>>, BTreeSet<TasNodeIndex>>,
    selected: Memo<HashMap<InNamespace<PodSelector>, SelectedPods>>,
    /// In order of change. Empty while no selector has been asked for.
    changed_nodes: Vec<TasNodeIndex>,
}

#[derive(Clone)]
struct SelectedPods {
    pods: Arc<PodsByNode>,
    changes_read: usize,
}

impl PeerIndex {
    pub fn add_node(&mut self, index: TasNodeIndex, node: &NodeSnapshot) {
        for key in anti_affinity_terms(node) {
            self.anti_affinity.entry(key).or_default().insert(index);
        }
        self.note_change(index);
    }

    pub fn remove_node(&mut self, index: TasNodeIndex, node: &NodeSnapshot) {
        for key in anti_affinity_terms(node) {
            let Some(nodes) = self.anti_affinity.get_mut(&key) else { continue };
            nodes.remove(&index);
            if nodes.is_empty() {
                self.anti_affinity.remove(&key);
            }
        }
        self.note_change(index);
    }

    fn note_change(&mut self, index: TasNodeIndex) {
        let selected = self.selected.get_mut();
        if self.changed_nodes.len() > MAX_CHANGED_NODES {
            self.changed_nodes.clear();
            selected.clear();
        }
        if !selected.is_empty() {
            self.changed_nodes.push(index);
        }
    }

    /// Each term with its pod's namespace, and the nodes that have such a pod; in no particular order.
    pub(super) fn anti_affinity(&self) -> impl Iterator<Item = (&Arc<AffinityTerm>, &Name, &BTreeSet<TasNodeIndex>)> {
        self.anti_affinity.iter().map(|((term, namespace), nodes)| (term, namespace, nodes))
    }

    pub(super) fn select(&self, nodes: &NodeStore, selector: &PodSelector, own_namespace: &Name) -> Arc<PodsByNode> {
        let on = |node: &NodeSnapshot| {
            let pods = node.pods.iter().filter(|pod| selector.matches(own_namespace, &pod.id.namespace, &pod.labels));
            Some(pods.cloned().collect::<Vec<_>>()).filter(|pods| !pods.is_empty())
        };
        let mut all = self.selected.lock();
        if all.len() > MAX_SELECTORS {
            all.clear();
        }
        let selected = all.entry((selector.clone(), own_namespace.clone())).or_insert_with(|| SelectedPods {
            pods: Arc::new(nodes.snapshots().filter_map(|(index, node)| Some((index, on(node)?))).collect()),
            changes_read: self.changed_nodes.len(),
        });
        for &index in &self.changed_nodes[selected.changes_read..] {
            match nodes.get(index).and_then(|node| on(&node.snapshot)) {
                Some(pods) => Arc::make_mut(&mut selected.pods).insert(index, pods),
                None => Arc::make_mut(&mut selected.pods).remove(&index),
            };
        }
        selected.changes_read = self.changed_nodes.len();
        selected.pods.clone()
    }
}

fn anti_affinity_terms(node: &NodeSnapshot) -> impl Iterator<Item = InNamespace<Arc<AffinityTerm>>> {
    node.pods.iter().flat_map(|pod| {
        let terms = pod.rules.iter().flat_map(|rules| &rules.anti_affinity);
        terms.map(|term| (term.clone(), pod.id.namespace.clone()))
    })
}
