//! The rules of a pod that kube-scheduler enforces, and that depend on more than the node: required affinity and
//! anti-affinity between pods, `DoNotSchedule` spread constraints, and volume claims.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PodAffinityTerm, TopologySpreadConstraint};

use crate::api::pod::{PodAffinityView, PodSpecView, PodView};
use crate::model::Name;
use crate::model::selector::{Labels, Selector};

const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";
/// The labels without a prefix that Kubernetes' controllers add to the pods of a template.
const CONTROLLER_LABELS: [&str; 4] = ["job-name", "controller-uid", "pod-template-hash", "controller-revision-hash"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodRules {
    pub affinity: Vec<Arc<AffinityTerm>>,
    pub anti_affinity: Vec<Arc<AffinityTerm>>,
    pub spread: Vec<SpreadConstraint>,
    /// The names of PersistentVolumeClaims.
    pub claims: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AffinityTerm {
    pub topology_key: Name,
    pub pods: PodSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSelector {
    labels: Selector,
    /// With neither of these, it selects in the namespace of the pod that has the rule.
    namespaces: Vec<Name>,
    namespace_selector: Option<Selector>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SpreadConstraint {
    pub topology_key: Name,
    pub max_skew: u32,
    pub min_domains: u32,
    /// `None` if no pod outside the pod set counts.
    pub peers: Option<PodSelector>,
    pub selects_itself: bool,
    pub honors_node_affinity: bool,
    pub honors_taints: bool,
}

/// The labels of the pod that has the rules.
#[derive(Clone, Copy)]
struct OwnLabels<'a> {
    labels: &'a Labels,
    /// A controller may add more to the pods that it makes from a template.
    is_template: bool,
}

impl PodRules {
    /// `None` for a pod without any. Once it is bound, only its anti-affinity still matters, to other pods.
    pub fn of_pod(pod: &PodView, labels: &Labels, is_bound: bool) -> Option<Self> {
        // The tools make up pods from templates.
        let own = OwnLabels { labels, is_template: !is_bound && pod.metadata.creation_timestamp.is_none() };
        let rules = if is_bound {
            let terms = pod.spec.affinity.as_ref().and_then(|affinity| affinity.pod_anti_affinity.as_ref());
            Self { anti_affinity: own.terms(terms), ..Self::default() }
        } else {
            let mut rules = Self::of(&pod.spec, own);
            let name = pod.metadata.name.as_deref().unwrap_or_default();
            let ephemeral = pod.spec.volumes.iter().filter(|volume| volume.ephemeral.is_some());
            rules.claims.extend(ephemeral.map(|volume| Name::from(format!("{name}-{}", volume.name))));
            rules
        };
        (rules != Self::default()).then_some(rules)
    }

    /// Without `has_all_labels`, it leaves out the terms whose meaning depends on labels that only the pods will have.
    pub fn of_template(spec: &PodSpecView, labels: &Labels, has_all_labels: bool) -> Self {
        Self::of(spec, OwnLabels { labels, is_template: !has_all_labels })
    }

    fn of(spec: &PodSpecView, own: OwnLabels) -> Self {
        let affinity = spec.affinity.as_ref();
        let hard = spec.topology_spread_constraints.iter().filter(|rule| rule.when_unsatisfiable == "DoNotSchedule");
        let claims = spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        Self {
            affinity: own.terms(affinity.and_then(|affinity| affinity.pod_affinity.as_ref())),
            anti_affinity: own.terms(affinity.and_then(|affinity| affinity.pod_anti_affinity.as_ref())),
            spread: hard.map(|constraint| own.spread(constraint)).collect(),
            claims: claims.map(|claim| claim.claim_name.clone()).collect(),
        }
    }

    pub fn concern_other_pods(&self) -> bool {
        !(self.affinity.is_empty() && self.anti_affinity.is_empty() && self.spread.is_empty())
    }
}

impl PodSelector {
    /// `own_namespace` is that of the pod that has the rule.
    pub fn matches(&self, own_namespace: &str, namespace: &str, labels: &Labels) -> bool {
        let is_in_namespace = match &self.namespace_selector {
            None if self.namespaces.is_empty() => namespace == own_namespace,
            _ if self.namespaces.iter().any(|listed| listed == namespace) => true,
            None => false,
            Some(all) if *all == Selector::default() => true,
            Some(by_name) => by_name.matches(&[(NAMESPACE_LABEL, namespace)].into_iter().collect()),
        };
        is_in_namespace && self.labels.matches(labels)
    }
}

impl OwnLabels<'_> {
    fn terms(self, view: Option<&PodAffinityView>) -> Vec<Arc<AffinityTerm>> {
        view.iter().flat_map(|view| &view.required).filter_map(|term| self.term(term)).map(Arc::new).collect()
    }

    /// `None` for a term that selects nothing, or that cannot be judged here.
    fn term(self, term: &PodAffinityTerm) -> Option<AffinityTerm> {
        let namespace_selector = term.namespace_selector.as_ref().map(Selector::from);
        if namespace_selector.iter().flat_map(Selector::keys).any(|key| key != NAMESPACE_LABEL) {
            return None;
        }
        let selector = Selector::from(term.label_selector.as_ref()?);
        let labels = self.complete(selector, term.match_label_keys.as_deref(), term.mismatch_label_keys.as_deref())?;
        let namespaces = term.namespaces.iter().flatten().map(Name::new).collect();
        let pods = PodSelector { labels, namespaces, namespace_selector };
        Some(AffinityTerm { topology_key: Name::new(&term.topology_key), pods })
    }

    fn spread(self, constraint: &TopologySpreadConstraint) -> SpreadConstraint {
        let selector = constraint.label_selector.as_ref().map(Selector::from);
        let (peers, selects_itself) =
            match selector.map(|selector| self.complete(selector, constraint.match_label_keys.as_deref(), None)) {
                Some(Some(labels)) if labels != Selector::default() => {
                    let selects_itself = labels.matches(self.labels);
                    (Some(PodSelector { labels, ..PodSelector::default() }), selects_itself)
                }
                // A label that its controller adds is there to tell this job's pods from all others.
                Some(None) => (None, true),
                _ => (None, false),
            };
        SpreadConstraint {
            topology_key: Name::new(&constraint.topology_key),
            max_skew: constraint.max_skew.max(1).unsigned_abs(),
            min_domains: constraint.min_domains.unwrap_or(1).max(1).unsigned_abs(),
            peers,
            selects_itself,
            honors_node_affinity: constraint.node_affinity_policy.as_deref() != Some("Ignore"),
            honors_taints: constraint.node_taints_policy.as_deref() == Some("Honor"),
        }
    }

    /// Adds `matchLabelKeys` and `mismatchLabelKeys`. `None` if the result depends on a label that may yet be added.
    fn complete(self, mut selector: Selector, same: Option<&[String]>, other: Option<&[String]>) -> Option<Selector> {
        if self.is_template && selector.keys().any(|key| self.labels.get(key).is_none() && is_added_later(key)) {
            return None;
        }
        for (keys, operator) in [(same, "In"), (other, "NotIn")] {
            for key in keys.unwrap_or_default() {
                match self.labels.get(key) {
                    Some(value) => selector.require(key, operator, value),
                    None if self.is_template => return None,
                    None => {}
                }
            }
        }
        Some(selector)
    }
}

/// Whether a controller or an operator might put this label on a pod. Theirs have a prefix, with few exceptions.
fn is_added_later(key: &str) -> bool {
    CONTROLLER_LABELS.contains(&key) || (key.contains('/') && !key.starts_with("app.kubernetes.io/"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_term_selects_by_labels_and_namespaces_or_is_left_out() {
        let own: Labels = [("app", "web"), ("tier", "1")].into_iter().collect();
        let other: Labels = [("app", "web"), ("tier", "2")].into_iter().collect();
        let by_name = json!({"matchLabels": {NAMESPACE_LABEL: "far"}});
        // The fields of the term, the other pod's namespace, and the result for a pod and for a template.
        let cases = [
            (json!({}), "team", [Some(true); 2]),
            (json!({}), "far", [Some(false); 2]),
            (json!({"namespaces": ["far"]}), "far", [Some(true); 2]),
            (json!({"namespaces": ["far"]}), "team", [Some(false); 2]),
            (json!({"namespaceSelector": {}}), "far", [Some(true); 2]),
            (json!({"namespaceSelector": by_name}), "far", [Some(true); 2]),
            (json!({"namespaceSelector": by_name}), "team", [Some(false); 2]),
            (json!({"namespaceSelector": {"matchLabels": {"owner": "x"}}}), "team", [None; 2]),
            (json!({"labelSelector": null}), "team", [None; 2]),
            (json!({"matchLabelKeys": ["tier"]}), "team", [Some(false); 2]),
            (json!({"mismatchLabelKeys": ["tier"]}), "team", [Some(true); 2]),
            (json!({"matchLabelKeys": ["revision"]}), "team", [Some(true), None]),
            (json!({"labelSelector": {"matchLabels": {"example.com/job": "x"}}}), "team", [Some(false), None]),
            (json!({"labelSelector": {"matchLabels": {"role": "db"}}}), "team", [Some(false); 2]),
        ];
        for (fields, namespace, expected) in cases {
            let mut term = json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}});
            json_patch::merge(&mut term, &fields);
            let spec = json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
            let selects = [true, false].map(|has_all_labels| {
                let rules = PodRules::of_template(&serde_json::from_value(spec.clone()).unwrap(), &own, has_all_labels);
                rules.affinity.first().map(|term| term.pods.matches("team", namespace, &other))
            });
            assert_eq!(selects, expected, "{fields} in {namespace}");
        }
    }
}
