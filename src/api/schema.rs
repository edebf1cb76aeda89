//! The parts of the CRDs' schemas that cannot be derived.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::json;

use super::cpu_set::CpuSet;
use super::quantity::Quantity;

/// Gives a type a fixed schema. With `struct`, it also defines the type, for use in `#[schemars(with = ...)]`.
macro_rules! schema {
    (struct $name:ident = $schema:tt) => {
        pub(super) struct $name;
        schema!($name = $schema);
    };
    ($name:ident = $schema:tt) => {
        impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

schema!(CpuSet = { "type": "string" });

schema!(Quantity = {
    "x-kubernetes-int-or-string": true,
    "pattern": r"^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$",
});

schema!(struct Subdomain = {
    "type": "string",
    "maxLength": 253,
    "pattern": r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$",
});

schema!(struct DnsLabel = { "type": "string", "maxLength": 63, "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$" });

schema!(struct DateTime = { "type": "string", "format": "date-time" });

// Atomic, so that the API server tracks one owner for the object and not one per field.
schema!(struct Untouched = {
    "type": "object",
    "x-kubernetes-preserve-unknown-fields": true,
    "x-kubernetes-map-type": "atomic",
});

schema!(struct Conditions = {
    "type": "array",
    "maxItems": 16,
    "x-kubernetes-list-type": "map",
    "x-kubernetes-list-map-keys": ["type"],
    "items": {
        "type": "object",
        "required": ["lastTransitionTime", "message", "reason", "status", "type"],
        "properties": {
            "type": { "type": "string", "maxLength": 316 },
            "status": { "type": "string", "enum": ["True", "False", "Unknown"] },
            "reason": { "type": "string", "minLength": 1, "maxLength": 1024 },
            "message": { "type": "string", "maxLength": 32768 },
            "lastTransitionTime": { "type": "string", "format": "date-time" },
            "observedGeneration": { "type": "integer", "format": "int64", "minimum": 0 },
        },
    },
});

schema!(struct Tolerations = {
    "type": "array",
    "maxItems": 8,
    "items": {
        "type": "object",
        "properties": {
            "key": { "type": "string" },
            "operator": { "type": "string" },
            "value": { "type": "string" },
            "effect": { "type": "string" },
            "tolerationSeconds": { "type": "integer", "format": "int64" },
        },
    },
});

schema!(struct Taints = {
    "type": "array",
    "maxItems": 8,
    "items": {
        "type": "object",
        "required": ["effect", "key"],
        "properties": {
            "key": { "type": "string" },
            "value": { "type": "string" },
            "effect": { "type": "string", "enum": ["NoSchedule", "PreferNoSchedule", "NoExecute"] },
            "timeAdded": { "type": "string", "format": "date-time" },
        },
    },
});

schema!(struct Selector = {
    "type": "object",
    "x-kubernetes-map-type": "atomic",
    "properties": {
        "matchLabels": { "type": "object", "additionalProperties": { "type": "string" } },
        "matchExpressions": {
            "type": "array",
            "items": {
                "type": "object",
                "required": ["key", "operator"],
                "properties": {
                    "key": { "type": "string" },
                    "operator": { "type": "string" },
                    "values": { "type": "array", "items": { "type": "string" } },
                },
            },
        },
    },
});

pub(super) fn keyed_by(schema: &mut Schema, keys: &[&str]) {
    schema.insert("x-kubernetes-list-type".into(), json!("map"));
    schema.insert("x-kubernetes-list-map-keys".into(), json!(keys));
}

pub(super) fn by_name(schema: &mut Schema) {
    keyed_by(schema, &["name"]);
}

pub(super) fn set(schema: &mut Schema) {
    schema.insert("x-kubernetes-list-type".into(), json!("set"));
}

/// Adds a CEL rule.
pub(super) fn rule(rule: &'static str, message: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| {
        let rules = schema.ensure_object().entry("x-kubernetes-validations").or_insert(json!([]));
        if let Some(rules) = rules.as_array_mut() {
            rules.push(json!({ "rule": rule, "message": message }));
        }
    }
}
