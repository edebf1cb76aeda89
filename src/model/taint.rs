//! Taints and tolerations.

use std::fmt;

use k8s_openapi::api::core::v1 as core;

use super::Name;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: Name,
}

/// An empty `key` or `effect` stands for all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: Name,
    pub operator: Name,
    pub value: Name,
    pub effect: Name,
}

fn text(field: &Option<String>) -> Name {
    field.as_deref().unwrap_or_default().into()
}

impl From<&core::Taint> for Taint {
    fn from(taint: &core::Taint) -> Self {
        Self { key: Name::new(&taint.key), value: text(&taint.value), effect: Name::new(&taint.effect) }
    }
}

impl From<&core::Toleration> for Toleration {
    fn from(core::Toleration { key, operator, value, effect, .. }: &core::Toleration) -> Self {
        Self { key: text(key), operator: text(operator), value: text(value), effect: text(effect) }
    }
}

impl Taint {
    /// Whether it keeps new pods away; `PreferNoSchedule` does not.
    pub fn blocks_scheduling(&self) -> bool {
        self.effect == "NoSchedule" || self.evicts()
    }

    /// The only effect that the kubelet itself checks.
    pub fn evicts(&self) -> bool {
        self.effect == "NoExecute"
    }

    /// Whether Kubernetes sets it for a state of the node, such as a cordon, and takes it off again.
    pub fn is_of_node_condition(&self) -> bool {
        self.key.starts_with("node.kubernetes.io/")
    }

    pub fn is_tolerated_by<'a>(&self, tolerations: impl IntoIterator<Item = &'a Toleration>) -> bool {
        tolerations.into_iter().any(|toleration| toleration.tolerates(self))
    }
}

impl Toleration {
    pub fn is_numeric(&self) -> bool {
        matches!(self.operator.as_str(), "Gt" | "Lt")
    }

    fn tolerates(&self, taint: &Taint) -> bool {
        let order = || Some(taint.value.parse::<i64>().ok()?.cmp(&self.value.parse().ok()?));
        let value_matches = match self.operator.as_str() {
            "" | "Equal" => self.value == taint.value,
            "Exists" => true,
            "Gt" => order().is_some_and(|order| order.is_gt()),
            "Lt" => order().is_some_and(|order| order.is_lt()),
            _ => false,
        };
        value_matches
            && (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect)
    }
}

/// As `kubectl taint` writes it.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn tolerations_match_key_value_and_effect() {
        let taint = Taint { key: "spot".into(), value: "5".into(), effect: "NoSchedule".into() };
        let cases = [
            (json!({"key": "spot", "value": "5"}), true),
            (json!({"key": "spot", "value": "6"}), false),
            (json!({"key": "spot", "operator": "Exists", "effect": "NoExecute"}), false),
            (json!({"key": "other", "operator": "Exists"}), false),
            (json!({"operator": "Exists"}), true),
            (json!({"key": "spot", "operator": "Gt", "value": "4"}), true),
            (json!({"key": "spot", "operator": "Lt", "value": "4"}), false),
        ];
        for (toleration, tolerated) in cases {
            let parsed: core::Toleration = serde_json::from_value(toleration.clone()).unwrap();
            assert_eq!(taint.is_tolerated_by([&Toleration::from(&parsed)]), tolerated, "{toleration}");
        }
    }
}
