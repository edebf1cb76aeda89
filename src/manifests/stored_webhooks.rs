//! Reads the `webhooks` of a configuration that the API server has stored.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Endpoint;
use crate::api::json::{items, text};

/// It sees nothing but test calls.
pub fn is_probe(hook: &Value) -> bool {
    hook["name"] == "probe.berth.dev"
}

/// Whether berth is on the path of any real request.
pub fn are_on(webhooks: &Value) -> bool {
    !items(webhooks).iter().all(is_probe)
}

/// How the first webhook reaches a berth outside the cluster.
pub fn url_endpoint(webhooks: &Value) -> Option<Endpoint> {
    let client = &webhooks[0]["clientConfig"];
    let authority = text(&client["url"]).strip_prefix("https://")?.split('/').next()?;
    let ca = String::from_utf8(BASE64_STANDARD.decode(text(&client["caBundle"])).ok()?).ok()?;
    Some(Endpoint::Url { url: format!("https://{authority}"), ca })
}

/// Ignores the order, and what the API server fills in or leaves out.
pub fn are_same(stored: &Value, wanted: &Value) -> bool {
    let plain = |webhooks| {
        let mut hooks: Vec<_> = items(webhooks).iter().map(without_defaults).collect();
        hooks.sort_by(|a, b| text(&a["name"]).cmp(text(&b["name"])));
        hooks
    };
    plain(stored) == plain(wanted)
}

fn without_defaults(value: &Value) -> Value {
    let is_default = |key: &str, value: &Value| match key {
        "matchPolicy" => value == "Equivalent",
        "reinvocationPolicy" => value == "Never",
        "scope" => value == "*",
        "timeoutSeconds" => value == 10,
        _ => value.is_null() || *value == json!({}) || *value == json!([]),
    };
    match value {
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| (key.clone(), without_defaults(value)));
            fields.filter(|(key, value)| !is_default(key, value)).collect()
        }
        Value::Array(list) => list.iter().map(without_defaults).collect(),
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifests::with;

    #[test]
    fn only_a_difference_that_has_an_effect_counts() {
        let hook = json!({"name": "a", "rules": [{"resources": ["pods"]}], "matchConditions": []});
        let cases = [
            (json!({"matchConditions": null, "objectSelector": {}, "matchPolicy": "Equivalent"}), true),
            (json!({"timeoutSeconds": 10, "rules": [{"resources": ["pods"], "scope": "*"}]}), true),
            (json!({"timeoutSeconds": 2}), false),
            (json!({"rules": [{"resources": ["pods", "jobs"]}]}), false),
            (json!({"objectSelector": {"matchLabels": {"a": "b"}}}), false),
        ];
        for (change, same) in cases {
            let stored = json!([{"name": "b"}, with(hook.clone(), change.clone())]);
            assert_eq!(are_same(&stored, &json!([hook, {"name": "b"}])), same, "{change}");
        }
        assert!(!are_same(&json!([hook, {"name": "b"}]), &json!([hook])));
    }
}
