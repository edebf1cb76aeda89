//! The JSON Schema of the chart's values, which Helm enforces, and the same check for `--values`.

use clap::ValueEnum;
use regex_lite::Regex;
use serde_json::{Value, json};

use super::values::{DEFAULTS, spelling};
use crate::api::install_names::SCHEDULER_NAME;
use crate::api::json::{items, text};
use crate::api::validate::Problems;
use crate::manifests::platforms::PLATFORMS;
use crate::manifests::{Issuer, Wiring};

/// Maps that are passed on as they are, for the API server to check.
const FREE_FORM: [&str; 7] =
    ["config", "resources", "nodeSelector", "labels", "affinity", "podSecurityContext", "securityContext"];
/// Absolute, and not the root itself.
const NODE_PATH: &str = r"/+[^/.].*";

/// It follows from the defaults. `config` has its own check, with better messages.
pub(super) fn schema() -> Value {
    let mut schema = of("", &DEFAULTS);
    // Helm passes this to every chart that is part of another.
    schema["properties"]["global"] = json!({"type": "object"});
    schema
}

fn of(path: &str, default: &Value) -> Value {
    let list_of = |item| json!({"type": "array", "items": item});
    let matching = |pattern: &str| json!({"type": "string", "pattern": format!("^({pattern})$")});
    let port = |lowest: u16| json!({"type": "integer", "minimum": lowest, "maximum": u16::MAX});
    match (path.rsplit('.').next().unwrap_or_default(), default) {
        _ if path == ".scheduler.config" => scheduler_configuration(),
        ("wiring", _) => one_of::<Wiring>(),
        ("certificates", _) => one_of::<Issuer>(),
        ("commonLabels" | "podLabels" | "podAnnotations", _) => map_of("string"),
        ("extraArgs", _) => list_of(typed("string")),
        ("env" | "topologySpreadConstraints" | "from" | "apiServer", _) => list_of(typed("object")),
        ("apiServerPorts", _) => json!({"type": "array", "items": port(1), "minItems": 1}),
        // The server is not root.
        ("port", _) => port(1024),
        ("version", _) => matching(r"|v1\.[0-9]+\.[0-9]+"),
        ("platform", _) => {
            json!({"type": "string", "enum": std::iter::once("").chain(PLATFORMS.map(|it| it.name)).collect::<Value>()})
        }
        ("kubeletDir" | "kubeletConfig" | "kubeletConfigDir", _) => matching(&format!("|{NODE_PATH}")),
        (name, Value::Object(fields)) if !FREE_FORM.contains(&name) => {
            only(fields.iter().map(|(name, default)| (name, of(&format!("{path}.{name}"), default))).collect())
        }
        _ => typed(type_of(default)),
    }
}

/// The fields of a KubeSchedulerConfiguration that berth does not depend on, and the scheduler's feature gates.
fn scheduler_configuration() -> Value {
    let among = |choices: &[&str]| json!({"type": "string", "enum": choices});
    let [string, integer, boolean] = ["string", "integer", "boolean"].map(typed);
    // With a sample of the nodes, berth could refuse them all while another one fits.
    let every_node = json!({"type": "integer", "enum": [100]});
    let profile = only(json!({
        // The cluster's own profile can be copied as it is. It is renamed.
        "schedulerName": among(&[SCHEDULER_NAME, "default-scheduler"]),
        "percentageOfNodesToScore": every_node,
        "plugins": typed("object"),
        "pluginConfig": typed("array"),
    }));
    only(json!({
        "apiVersion": among(&["kubescheduler.config.k8s.io/v1"]),
        "kind": among(&["KubeSchedulerConfiguration"]),
        "featureGates": map_of("boolean"),
        "profiles": {"type": "array", "items": profile, "maxItems": 1},
        "extenders": {"type": "array", "items": typed("object")},
        "clientConnection": only(json!({"qps": typed("number"), "burst": integer})),
        "leaderElection": only(json!({"leaseDuration": string, "renewDeadline": string, "retryPeriod": string})),
        "percentageOfNodesToScore": every_node,
        "parallelism": integer,
        "podInitialBackoffSeconds": integer,
        "podMaxBackoffSeconds": integer,
        "enableProfiling": boolean,
        "enableContentionProfiling": boolean,
        "delayCacheUntilActive": boolean,
    }))
}

fn typed(name: &str) -> Value {
    json!({"type": name})
}

fn map_of(name: &str) -> Value {
    json!({"type": "object", "additionalProperties": typed(name)})
}

fn only(properties: Value) -> Value {
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

fn one_of<T: ValueEnum>() -> Value {
    json!({"type": "string", "enum": T::value_variants().iter().map(spelling).collect::<Value>()})
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// `path` is empty at first.
pub(super) fn check(given: &Value, schema: &Value, path: &str, problems: &mut Problems) {
    let field = path.strip_prefix('.').unwrap_or("the values");
    if let Some(fault) = fault(given, schema) {
        return problems.add(field, fault);
    }
    for (index, item) in items(given).iter().enumerate().filter(|_| schema["items"].is_object()) {
        check(item, &schema["items"], &format!("{path}[{index}]"), problems);
    }
    for (name, value) in given.as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        match schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]) {
            Value::Bool(false) => problems.add(&path[1..], "unknown field; check its spelling and indentation"),
            known @ Value::Object(_) if !value.is_null() => check(value, known, &path, problems),
            _ => {}
        }
    }
}

/// What is wrong with the value itself, whatever it holds.
fn fault(given: &Value, schema: &Value) -> Option<String> {
    let (wanted, found) = (text(&schema["type"]), type_of(given));
    let is_outside = |size: Option<f64>, lowest: &str, highest: &str| {
        size.is_some_and(|size| {
            schema[lowest].as_f64().is_some_and(|it| size < it) || schema[highest].as_f64().is_some_and(|it| size > it)
        })
    };
    let pattern = schema["pattern"].as_str().and_then(|pattern| Regex::new(pattern).ok());
    if wanted != found && (wanted, found) != ("number", "integer") {
        Some(format!("must be of type {wanted}, not {found}"))
    } else if schema["enum"].as_array().is_some_and(|choices| !choices.contains(given)) {
        Some(format!("must be one of {}", schema["enum"]))
    } else if is_outside(given.as_f64(), "minimum", "maximum") {
        Some(format!("must be from {} to {}", schema["minimum"], schema["maximum"]))
    } else if is_outside(given.as_array().map(|list| list.len() as f64), "minItems", "maxItems") {
        Some(match schema.get("maxItems") {
            Some(most) => format!("may list at most {most}"),
            None => format!("must list at least {}", schema["minItems"]),
        })
    } else {
        pattern.filter(|pattern| !pattern.is_match(text(given))).map(|pattern| format!("must match {pattern}"))
    }
}
