//! Labels, and the selectors that match them.

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::Name;
use crate::api::pod::PodSpecView;

/// Sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Vec<(Name, Name)>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        let index = self.0.binary_search_by(|(own, _)| own.as_str().cmp(key)).ok()?;
        Some(&self.0[index].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    /// The first of these labels that `other` lacks or has with another value.
    pub fn first_missing_from(&self, other: &Self) -> Option<(&Name, &Name)> {
        self.iter().find(|(key, value)| other.get(key) != Some(value))
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut pairs: Vec<_> = pairs.into_iter().map(|(key, value)| (Name::new(key), Name::new(value))).collect();
        pairs.sort();
        Self(pairs)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct SelectorRequirement {
    key: Name,
    operator: Name,
    values: Vec<Name>,
}

impl SelectorRequirement {
    fn new(key: &str, operator: &str, values: Option<&[String]>) -> Self {
        let values = values.unwrap_or_default().iter().map(Name::new).collect();
        Self { key: key.into(), operator: operator.into(), values }
    }

    fn all_of(requirements: Option<&[NodeSelectorRequirement]>) -> Vec<Self> {
        requirements.unwrap_or_default().iter().map(|r| Self::new(&r.key, &r.operator, r.values.as_deref())).collect()
    }

    /// An operator that we do not know matches nothing.
    fn matches(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|own| own == value));
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator.as_str() {
            "In" => listed(),
            "NotIn" => !listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => order().is_some_and(|order| order.is_gt()),
            "Lt" => order().is_some_and(|order| order.is_lt()),
            _ => false,
        }
    }
}

/// A label selector. The empty one matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector {
    labels: Labels,
    expressions: Vec<SelectorRequirement>,
}

impl From<&LabelSelector> for Selector {
    fn from(selector: &LabelSelector) -> Self {
        let rules = selector.match_expressions.iter().flatten();
        let expressions = rules.map(|rule| SelectorRequirement::new(&rule.key, &rule.operator, rule.values.as_deref()));
        Self { labels: selector.match_labels.iter().flatten().collect(), expressions: expressions.collect() }
    }
}

impl Selector {
    pub fn keys(&self) -> impl Iterator<Item = &Name> {
        self.labels.iter().map(|(key, _)| key).chain(self.expressions.iter().map(|expression| &expression.key))
    }

    /// Adds an expression with one value, unless it has that one.
    pub fn require(&mut self, key: &str, operator: &str, value: &str) {
        let expression = SelectorRequirement { key: key.into(), operator: operator.into(), values: vec![value.into()] };
        if !self.expressions.contains(&expression) {
            self.expressions.push(expression);
        }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.labels.first_missing_from(labels).is_none()
            && self.expressions.iter().all(|expression| expression.matches(labels.get(&expression.key)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct NodeSelectorTerm {
    on_labels: Vec<SelectorRequirement>,
    /// `matchFields`, whose only field is the node's name.
    on_name: Vec<SelectorRequirement>,
}

/// A pod's `nodeSelector` and required node affinity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeRequirement {
    selector: Labels,
    /// Alternatives; `None` without required affinity.
    terms: Option<Vec<NodeSelectorTerm>>,
}

impl NodeRequirement {
    pub fn of(spec: &PodSpecView) -> Self {
        Self { selector: spec.node_selector.iter().collect(), ..Self::of_affinity(spec.required_node_affinity()) }
    }

    pub fn of_affinity(required: Option<&NodeSelector>) -> Self {
        let terms = required.map(|affinity| {
            let terms = affinity.node_selector_terms.iter().map(|term| NodeSelectorTerm {
                on_labels: SelectorRequirement::all_of(term.match_expressions.as_deref()),
                on_name: SelectorRequirement::all_of(term.match_fields.as_deref()),
            });
            terms.collect()
        });
        Self { selector: Labels::default(), terms }
    }

    /// Takes these keys out of the `nodeSelector`.
    pub fn unselect(&mut self, is_dropped: impl Fn(&Name) -> bool) {
        self.selector.0.retain(|(key, _)| !is_dropped(key));
    }

    /// A key that is selected with two values matches no node.
    pub fn also_select(&mut self, labels: &Labels) {
        self.selector.0.extend_from_slice(&labels.0);
        self.selector.0.sort();
        self.selector.0.dedup();
    }

    /// The value that the `nodeSelector` asks for.
    pub fn selects(&self, key: &str) -> Option<&str> {
        self.selector.get(key)
    }

    pub fn matches_node(&self, name: &str, labels: &Labels) -> bool {
        let holds = |term: &NodeSelectorTerm| {
            !(term.on_labels.is_empty() && term.on_name.is_empty())
                && term.on_labels.iter().all(|expression| expression.matches(labels.get(&expression.key)))
                && term.on_name.iter().all(|expression| expression.matches(Some(name)))
        };
        self.selector.first_missing_from(labels).is_none() && self.terms.as_ref().is_none_or(|t| t.iter().any(holds))
    }

    /// Whether a node with these labels, and any others, could match: only the keys that are present count.
    pub fn allows_labels(&self, labels: &Labels) -> bool {
        let holds = |term: &NodeSelectorTerm| {
            term.on_labels.iter().all(|rule| labels.get(&rule.key).is_none_or(|value| rule.matches(Some(value))))
        };
        self.selector.iter().all(|(key, wanted)| labels.get(key).is_none_or(|value| value == wanted))
            && self.terms.as_ref().is_none_or(|terms| terms.is_empty() || terms.iter().any(holds))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn labels() -> Labels {
        [("pool", "gpu"), ("generation", "5")].into_iter().collect()
    }

    fn with_terms(terms: Value) -> Value {
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        json!({"affinity": {"nodeAffinity": required}})
    }

    fn term(key: &str, operator: &str, values: &[&str]) -> Value {
        json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
    }

    #[test]
    fn a_node_needs_every_key_and_a_flavor_only_its_own() {
        let by_name = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["other"]}]});
        let cases = [
            (json!({}), true, true),
            (json!({"nodeSelector": {"pool": "gpu"}}), true, true),
            (json!({"nodeSelector": {"pool": "cpu"}}), false, false),
            (json!({"nodeSelector": {"zone": "a"}}), false, true),
            (with_terms(json!([term("pool", "NotIn", &["gpu"])])), false, false),
            (with_terms(json!([term("pool", "DoesNotExist", &[]), term("generation", "Gt", &["4"])])), true, true),
            (with_terms(json!([term("generation", "Lt", &["5"])])), false, false),
            (with_terms(json!([term("zone", "Exists", &[])])), false, true),
            (with_terms(json!([by_name])), false, true),
            (with_terms(json!([{}])), false, true),
        ];
        for (spec, on_node, in_flavor) in cases {
            let requirement = NodeRequirement::of(&serde_json::from_value(spec.clone()).unwrap());
            assert_eq!(requirement.matches_node("n1", &labels()), on_node, "{spec}");
            assert_eq!(requirement.allows_labels(&labels()), in_flavor, "{spec}");
        }
    }

    #[test]
    fn label_selectors() {
        let cases = [
            (json!({}), true),
            (json!({"matchLabels": {"pool": "gpu", "zone": "a"}}), false),
            (term("zone", "NotIn", &["a"]), true),
            (term("pool", "Resembles", &["gpu"]), false),
        ];
        for (selector, matches) in cases {
            let parsed: LabelSelector = serde_json::from_value(selector.clone()).unwrap();
            assert_eq!(Selector::from(&parsed).matches(&labels()), matches, "{selector}");
        }
    }
}
