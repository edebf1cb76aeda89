//! Which nodes a pod set's volumes, affinity and anti-affinity rule out, given the pods that are there or are to come.

use std::collections::{BTreeMap, BTreeSet};

use super::PodSetRules;
use crate::api::kueue::HOSTNAME_LABEL;
use crate::model::node::NodeFacts;
use crate::model::pod::rules::PodSelector;
use crate::model::pod::volumes::VolumeAffinity;
use crate::model::pod_info::PodInfo;
use crate::model::reason::Exclusion;
use crate::model::selector::Labels;
use crate::model::{Name, NamespacedName};
use crate::topology::TasSnapshot;
use crate::topology::node_store::TasNodeIndex;
use crate::topology::reservations::DomainReservationId;

/// Values by node label.
#[derive(Default)]
struct Domains<'a>(BTreeMap<&'a str, BTreeSet<&'a str>>);

enum Affinity<'a> {
    /// There is none, or it is not judged.
    Anywhere,
    /// The domains that have a pod which meets all terms.
    Beside(Domains<'a>),
    /// No such pod exists, and the pod set's own are such. So its first pod goes anywhere, and the rest follow.
    Together,
}

pub(super) struct RuleCheck<'a> {
    pub rules: &'a PodSetRules,
    volumes: Vec<(&'a Name, &'a VolumeAffinity)>,
    forbidden: Domains<'a>,
    affinity: Affinity<'a>,
    /// The labels of which each value takes one pod of the set.
    self_repelling: Vec<&'a str>,
    /// For each spread constraint, the pods that it counts.
    pub spread_peers: Vec<BTreeMap<TasNodeIndex, u32>>,
}

/// Where the pod set's own pods have gone so far.
#[derive(Clone, Default)]
pub(super) struct OwnPods<'a> {
    taken: BTreeSet<(&'a str, &'a str)>,
    first: Option<&'a Labels>,
}

impl<'a> Domains<'a> {
    fn add(&mut self, key: &'a str, node: Option<&'a NodeFacts>) {
        if let Some(value) = node.and_then(|node| node.labels.get(key)) {
            self.0.entry(key).or_default().insert(value);
        }
    }

    fn has(&self, key: &str, node: &NodeFacts) -> bool {
        self.0.get(key).zip(node.labels.get(key)).is_some_and(|(values, own)| values.contains(own))
    }
}

impl<'a> RuleCheck<'a> {
    pub fn new(snapshot: &'a TasSnapshot, rules: &'a PodSetRules) -> Self {
        let PodSetRules { namespace, shared, .. } = rules;
        let mut forbidden = snapshot.repelling_domains(rules);
        for term in &shared.anti_affinity {
            for node in snapshot.peers(namespace, &[&term.pods], true).into_keys() {
                forbidden.add(&term.topology_key, snapshot.facts_of(node));
            }
        }
        let mut beside = Domains::default();
        let selectors: Vec<_> = shared.affinity.iter().map(|term| &term.pods).collect();
        for node in snapshot.peers(namespace, &selectors, true).into_keys() {
            shared.affinity.iter().for_each(|term| beside.add(&term.topology_key, snapshot.facts_of(node)));
        }
        let affinity = match rules.follows_other_pods() {
            _ if selectors.is_empty() => Affinity::Anywhere,
            // The pod that it waits for may come at any time.
            true if snapshot.is_emptied() => Affinity::Anywhere,
            false if beside.0.is_empty() => Affinity::Together,
            _ => Affinity::Beside(beside),
        };
        let self_repelling = shared.anti_affinity.iter().filter(|term| rules.is_selected_by(&term.pods, namespace));
        let spread_peers =
            shared.spread.iter().map(|rule| snapshot.peers(namespace, &Vec::from_iter(&rule.peers), false));
        Self {
            rules,
            volumes: snapshot.volumes_of(namespace, &shared.claims),
            forbidden,
            affinity,
            self_repelling: self_repelling.map(|term| term.topology_key.as_str()).collect(),
            spread_peers: spread_peers.collect(),
        }
    }

    /// Also heeds the claims of one pod.
    pub fn with_claims(mut self, snapshot: &'a TasSnapshot, claims: &'a [Name]) -> Self {
        self.volumes.extend(snapshot.volumes_of(&self.rules.namespace, claims));
        self
    }

    /// For when the pod that its affinity is about may be among those that have not been seen yet.
    pub fn excuse_unmet_affinity(&mut self) {
        if matches!(&self.affinity, Affinity::Beside(domains) if domains.0.is_empty()) {
            self.affinity = Affinity::Anywhere;
        }
    }

    /// Whether every node is allowed.
    pub fn is_idle(&self) -> bool {
        self.volumes.is_empty() && self.forbidden.0.is_empty() && !self.rules.shared.concern_other_pods()
    }

    pub fn must_stay_together(&self) -> bool {
        matches!(self.affinity, Affinity::Together)
    }

    pub fn repels_itself(&self, node: &NodeFacts) -> bool {
        self.self_repelling.iter().any(|key| node.labels.get(key).is_some())
    }

    /// The most pods of the set that the node may take, or why none.
    pub fn limit(&self, index: TasNodeIndex, node: &NodeFacts) -> Result<u32, Exclusion> {
        let shared = &self.rules.shared;
        if let Some((claim, _)) = self.volumes.iter().find(|(_, volume)| !volume.allows(node)) {
            return Err(Exclusion::Volume((*claim).clone()));
        }
        let is_met = |key: &Name| match &self.affinity {
            Affinity::Beside(domains) => domains.has(key, node),
            _ => node.labels.get(key).is_some(),
        };
        if !shared.affinity.iter().all(|term| is_met(&term.topology_key)) {
            return Err(Exclusion::PodAffinity);
        }
        if self.forbidden.0.keys().any(|key| self.forbidden.has(key, node)) {
            return Err(Exclusion::PodAntiAffinity);
        }
        let mut limit = if self.repels_itself(node) { 1 } else { u32::MAX };
        for (rule, peers) in shared.spread.iter().zip(&self.spread_peers) {
            if node.labels.get(&rule.topology_key).is_none() {
                return Err(Exclusion::SpreadLabel(rule.topology_key.clone()));
            }
            // An ungated pod selects its host, so the scheduler sees one domain, and takes the minimum to be zero.
            let selects_host = node.labels.get(HOSTNAME_LABEL).is_some();
            if selects_host && rule.honors_node_affinity && rule.min_domains > 1 && rule.selects_itself {
                limit = limit.min(rule.max_skew.saturating_sub(peers.get(&index).copied().unwrap_or(0)));
            }
        }
        Ok(limit)
    }

    /// What keeps one more pod of the set off the node, because of where its others are.
    pub fn conflict(&self, own: &OwnPods, node: &NodeFacts) -> Option<Exclusion> {
        let is_taken = |key: &&str| node.labels.get(key).is_some_and(|value| own.taken.contains(&(*key, value)));
        if self.self_repelling.iter().any(is_taken) {
            return Some(Exclusion::PodAntiAffinity);
        }
        let first = own.first.filter(|_| self.must_stay_together())?;
        let mut keys = self.rules.shared.affinity.iter().map(|term| &term.topology_key);
        keys.any(|key| first.get(key) != node.labels.get(key)).then_some(Exclusion::PodAffinity)
    }

    pub fn add(&self, own: &mut OwnPods<'a>, node: &'a NodeFacts) {
        own.first.get_or_insert(&node.labels);
        own.taken.extend(self.self_repelling.iter().filter_map(|key| Some((*key, node.labels.get(key)?))));
    }
}

impl TasSnapshot<'_> {
    pub(super) fn facts_of(&self, node: TasNodeIndex) -> Option<&NodeFacts> {
        Some(&self.nodes.get(node)?.snapshot.facts)
    }

    /// The claims among these whose volume not every node can use.
    pub(super) fn volumes_of<'s>(
        &'s self,
        namespace: &Name,
        claims: &'s [Name],
    ) -> Vec<(&'s Name, &'s VolumeAffinity)> {
        let key = |claim: &Name| NamespacedName { namespace: namespace.clone(), name: claim.clone() };
        claims.iter().filter_map(|claim| Some((claim, &**self.claims.get(&key(claim))?))).collect()
    }

    /// A terminating pod that has a successor stands for that one.
    fn counts(&self, pod: &PodInfo, with_terminating: bool) -> bool {
        let is_gone = pod.deleting && (self.after_termination || !with_terminating);
        let is_removed =
            !self.removed_gangs.is_empty() && pod.gang().is_some_and(|gang| self.removed_gangs.contains(&gang));
        !is_removed && (!is_gone || self.reservations.has_successor(pod))
    }

    /// The pods that have yet to come: those of these reservations, and the assumed ones.
    fn planned_pods(
        &self,
        ids: impl Iterator<Item = DomainReservationId>,
    ) -> impl Iterator<Item = (&PodSetRules, TasNodeIndex, u32)> {
        let is_held = |id: &DomainReservationId| !self.removed_gangs.contains(&self.reservations[*id].gang);
        let reserved = ids.take_while(|_| !self.is_emptied()).filter(is_held).flat_map(move |id| {
            let reservation = &self.reservations[id];
            let nodes = reservation.reserved.by_node.iter();
            nodes.map(move |(node, pods)| (&reservation.requirements, *node, self.still_reserved(id, *node, *pods)))
        });
        let assumed = self.assumed.iter().flat_map(|(node, sets)| sets.iter().map(|(set, pods)| (set, *node, *pods)));
        let all = reserved.chain(assumed).filter(|(_, _, pods)| *pods > 0);
        all.filter_map(|(requirements, node, pods)| Some((requirements.rules.as_deref()?, node, pods)))
    }

    /// By node, how many pods all of these select. None if there is no selector.
    fn peers(
        &self,
        namespace: &Name,
        selectors: &[&PodSelector],
        with_terminating: bool,
    ) -> BTreeMap<TasNodeIndex, u32> {
        let mut counts = BTreeMap::new();
        let Some((first, others)) = selectors.split_first() else { return counts };
        if !self.is_emptied() {
            for (node, pods) in self.nodes.peers.select(self.nodes, first, namespace).iter() {
                let is_selected =
                    |pod: &PodInfo| others.iter().all(|it| it.matches(namespace, &pod.id.namespace, &pod.labels));
                for _ in pods.iter().filter(|pod| self.counts(pod, with_terminating) && is_selected(pod)) {
                    *counts.entry(*node).or_default() += 1;
                }
            }
        }
        for (rules, node, pods) in self.planned_pods(self.reservations.with_reserved_pods()) {
            if selectors.iter().all(|selector| rules.is_selected_by(selector, namespace)) {
                *counts.entry(node).or_default() += pods;
            }
        }
        counts
    }

    /// The domains of the pods whose anti-affinity is against this pod set.
    fn repelling_domains(&self, rules: &PodSetRules) -> Domains<'_> {
        let mut domains = Domains::default();
        for (term, namespace, nodes) in self.nodes.peers.anti_affinity().take_while(|_| !self.is_emptied()) {
            if !rules.is_selected_by(&term.pods, namespace) {
                continue;
            }
            let has_term = |pod: &PodInfo| {
                pod.id.namespace == *namespace && pod.rules.as_ref().is_some_and(|own| own.anti_affinity.contains(term))
            };
            for node in nodes.iter().filter_map(|node| self.nodes.get(*node)) {
                if node.snapshot.pods.iter().any(|pod| has_term(pod) && self.counts(pod, true)) {
                    domains.add(&term.topology_key, Some(&node.snapshot.facts));
                }
            }
        }
        for (other, node, _) in self.planned_pods(self.reservations.with_anti_affinity()) {
            for term in
                other.shared.anti_affinity.iter().filter(|term| rules.is_selected_by(&term.pods, &other.namespace))
            {
                domains.add(&term.topology_key, self.facts_of(node));
            }
        }
        domains
    }
}
