//! Holds an assignment that exists against the rules of the real pods, and of the pods that have come since.

use std::collections::BTreeMap;

use super::PodSetRules;
use super::check::{OwnPods, RuleCheck};
use crate::model::node::NodeFacts;
use crate::model::pod_info::PodInfo;
use crate::model::reason::Exclusion;
use crate::model::{Name, NamespacedName};
use crate::topology::{DomainPath, TasCache};

#[derive(Clone, Copy)]
pub struct ReviewScope {
    /// Whether terminating pods count as gone.
    pub after_termination: bool,
    /// Whether a real pod of each of the gang's pod sets has been seen, with all of its labels.
    pub knows_all_pod_sets: bool,
}

impl TasCache {
    /// By domain: how many of the pod set's reserved pods may not go there, and why. Spread constraints are not judged.
    pub fn ruled_out(
        &self,
        pod_set: (&NamespacedName, &Name),
        scope: ReviewScope,
    ) -> BTreeMap<&DomainPath, (u32, Exclusion)> {
        let mut snapshot = self.snapshot();
        snapshot.after_termination = scope.after_termination;
        let (nodes, reservations) = (snapshot.nodes, snapshot.reservations);
        let sets = reservations.pod_sets(pod_set.0).filter(|(set, _)| set.name == *pod_set.1);
        let Some((set, ids)) = sets.last() else { return BTreeMap::new() };
        let Some(rules) = &set.requirements.rules else { return BTreeMap::new() };
        let ids: Vec<_> = ids.filter(|id| reservations[*id].reserved.total > 0).collect();
        for id in &ids {
            snapshot.release(*id, u32::MAX);
        }
        let mut check = RuleCheck::new(&snapshot, rules);
        if check.is_idle() {
            return BTreeMap::new();
        }
        if !scope.knows_all_pod_sets {
            check.excuse_unmet_affinity();
        }
        let (mut own, mut ruled_out) = (OwnPods::default(), BTreeMap::new());
        for reservation in ids.into_iter().map(|id| &reservations[id]) {
            let (mut left, mut cause) = (reservation.reserved.total, None);
            for (index, node) in nodes.in_domain(&reservation.path) {
                let facts = &node.snapshot.facts;
                while left > 0 && node.snapshot.accepts(&set.requirements) {
                    if let Some(why) = check.limit(index, facts).err().or_else(|| check.conflict(&own, facts)) {
                        cause = Some(why);
                        break;
                    }
                    check.add(&mut own, facts);
                    left -= 1;
                }
            }
            ruled_out.extend(cause.filter(|_| left > 0).map(|cause| (&reservation.path, (left, cause))));
        }
        ruled_out
    }

    /// The nodes in the domain of a reservation.
    pub fn nodes_in<'a>(&'a self, path: &'a DomainPath) -> impl Iterator<Item = &'a NodeFacts> {
        self.snapshot().nodes.in_domain(path).map(|(_, node)| &node.snapshot.facts)
    }

    /// For the tools: which of these rules keeps one pod off a node, given the pods that are bound.
    pub fn exclusions_of(&self, pod: &PodInfo) -> BTreeMap<Name, Exclusion> {
        let shared = pod.rules.as_deref().cloned().unwrap_or_default();
        let (namespace, labels) = (pod.id.namespace.clone(), Some(pod.labels.clone()));
        let rules = PodSetRules { namespace, labels, shared, ..PodSetRules::default() };
        let mut snapshot = self.snapshot();
        // Its own place is among those that are reserved for its gang.
        for id in pod
            .gang()
            .iter()
            .flat_map(|gang| self.snapshot().reservations.pod_sets(gang))
            .flat_map(|(set, ids)| ids.filter(|_| pod.pod_set.as_ref() == Some(&set.name)))
        {
            snapshot.release(id, u32::MAX);
        }
        let check = RuleCheck::new(&snapshot, &rules);
        let nodes = snapshot.nodes.snapshots().take_while(|_| !check.is_idle());
        nodes
            .filter_map(|(index, node)| Some((node.facts.name.clone(), check.limit(index, &node.facts).err()?)))
            .collect()
    }
}
