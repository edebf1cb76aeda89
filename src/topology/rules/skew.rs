//! One spread constraint, while pods are added one by one as kube-scheduler's PodTopologySpread plugin would allow.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::model::node::NodeFacts;
use crate::model::pod::rules::SpreadConstraint;

/// A clone costs what has been added, and not the number of domains.
#[derive(Clone)]
pub(super) struct Skew<'a> {
    constraint: &'a SpreadConstraint,
    /// By the value of the topology key, for every eligible domain.
    existing: Rc<BTreeMap<&'a str, u32>>,
    added: BTreeMap<&'a str, u32>,
    /// How many eligible domains have each number of pods.
    domains_with: BTreeMap<u32, u32>,
}

impl<'a> Skew<'a> {
    /// From the eligible nodes, each with the pods on it that the constraint counts.
    pub fn new(constraint: &'a SpreadConstraint, nodes: impl Iterator<Item = (&'a NodeFacts, u32)>) -> Self {
        let mut existing = BTreeMap::new();
        for (value, pods) in nodes.filter_map(|(node, pods)| Some((node.labels.get(&constraint.topology_key)?, pods))) {
            *existing.entry(value).or_default() += pods;
        }
        let mut domains_with = BTreeMap::new();
        for pods in existing.values() {
            *domains_with.entry(*pods).or_default() += 1;
        }
        Self { constraint, existing: Rc::new(existing), added: BTreeMap::new(), domains_with }
    }

    fn pods_in(&self, value: &str) -> u32 {
        self.existing.get(value).unwrap_or(&0) + self.added.get(value).unwrap_or(&0)
    }

    pub fn allows(&self, node: &NodeFacts) -> bool {
        let SpreadConstraint { topology_key, max_skew, min_domains, selects_itself, .. } = self.constraint;
        let has_enough_domains = self.existing.len() >= *min_domains as usize;
        let least = self.domains_with.keys().next().filter(|_| has_enough_domains).unwrap_or(&0);
        let after = |value| self.pods_in(value) + u32::from(*selects_itself);
        node.labels.get(topology_key).is_some_and(|value| after(value).saturating_sub(*least) <= *max_skew)
    }

    pub fn add(&mut self, node: &'a NodeFacts) {
        let value = node.labels.get(&self.constraint.topology_key).filter(|value| self.existing.contains_key(value));
        let Some(value) = value.filter(|_| self.constraint.selects_itself) else { return };
        let before = self.pods_in(value);
        *self.added.entry(value).or_default() += 1;
        *self.domains_with.entry(before + 1).or_default() += 1;
        match self.domains_with.get_mut(&before) {
            Some(domains @ 2..) => *domains -= 1,
            _ => _ = self.domains_with.remove(&before),
        }
    }
}
