//! JSON merge patches that touch only what changed, and only the version that they were made for.

use serde::Serialize;
use serde_json::{Map, Value, json};

pub(super) fn status_change<T: Serialize>(stored: &T, wanted: &T) -> Value {
    json!({"status": difference(json!(stored), json!(wanted))})
}

/// The API server refuses the patch unless the object still has this resourceVersion.
pub(super) fn for_version(mut patch: Value, version: &str) -> Value {
    patch["metadata"]["resourceVersion"] = version.into();
    patch
}

fn difference(old: Value, new: Value) -> Value {
    match (old, new) {
        (Value::Object(mut old), Value::Object(new)) => {
            let mut patch = Map::new();
            for (key, value) in new {
                let before = old.remove(&key);
                if before.as_ref() != Some(&value) {
                    patch.insert(key, difference(before.unwrap_or_default(), value));
                }
            }
            patch.extend(old.into_iter().map(|(key, _)| (key, Value::Null)));
            Value::Object(patch)
        }
        (_, new) => new,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_holds_only_the_difference() {
        let stored = json!({"same": [1], "gone": 1, "list": [1], "nested": {"same": 1, "gone": 2}});
        let wanted = json!({"same": [1], "new": {"a": 1}, "list": [1, 2], "nested": {"same": 1}});
        let status = json!({"gone": null, "new": {"a": 1}, "list": [1, 2], "nested": {"gone": null}});
        let patch = for_version(status_change(&stored, &wanted), "7");
        assert_eq!(patch, json!({"metadata": {"resourceVersion": "7"}, "status": status}));
    }
}
