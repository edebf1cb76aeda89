//! The settings of an install. They are the chart's values, with the chart's defaults.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{PartCondition, ValueSource};
use crate::api::config::Config;
use crate::api::json::text;
use crate::api::validate::{Problems, syntax};
use crate::api::version::TESTED_KUBERNETES;
use crate::manifests::{Issuer, Wiring};
use crate::pki::hex;

/// The name that an image has once it is built as the install guide says, before it is pushed.
pub const LOCAL_IMAGE: &str = concat!("localhost/berth:", env!("CARGO_PKG_VERSION"));
pub(super) const SCHEDULER_REPOSITORY: &str = "registry.k8s.io/kube-scheduler";
/// Maps that hold whatever the user likes.
const FREE_FORM: [&str; 4] = ["config", "resources", "nodeSelector", "labels"];

pub(super) static DEFAULTS: LazyLock<Value> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../../../deploy/chart/values.yaml")).expect("a test reads the defaults")
});

#[derive(Clone, Serialize, Deserialize)]
pub struct Values {
    pub namespace: String,
    kubernetes: String,
    tree: Value,
}

impl Values {
    /// Lays `given` over the defaults, as Helm does. `kubernetes` is the API server's `gitVersion`.
    pub fn new(given: &Value, namespace: &str, kubernetes: &str) -> Result<Self> {
        let mut problems = Problems::default();
        check(given, &schema(), "", &mut problems);
        problems.check("the namespace", syntax::dns_label(namespace));
        ensure!(problems.is_empty(), "{problems}");
        let mut tree = DEFAULTS.clone();
        json_patch::merge(&mut tree, given);
        if text(&tree["image"]).is_empty() {
            tree["image"] = LOCAL_IMAGE.into();
        }
        // Vendors add a suffix that the image does not have.
        let kubernetes =
            format!("v{}", kubernetes.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default());
        let numbers = kubernetes[1..].split('.').map(str::parse::<u32>).collect::<Result<Vec<_>, _>>();
        ensure!(
            numbers.is_ok_and(|numbers| numbers.len() == 3),
            "write the Kubernetes version as in {TESTED_KUBERNETES}, not {kubernetes}"
        );
        let values = Self { namespace: namespace.to_owned(), kubernetes, tree };
        values.config()?;
        Ok(values)
    }

    pub fn config(&self) -> Result<Config> {
        let (config, _) = Config::from_document(self.tree["config"].clone()).context("cannot use the configuration")?;
        Ok(Config { namespace: self.namespace.as_str().into(), ..config })
    }

    /// The same install, with or without the queues.
    pub fn with_queueing(&self, queueing: bool) -> Self {
        let mut changed = self.clone();
        changed.tree["config"]["berth"]["queueing"] = queueing.into();
        changed
    }

    pub fn meets(&self, condition: PartCondition) -> bool {
        match condition {
            PartCondition::Always => true,
            PartCondition::Queueing => self.tree["config"]["berth"]["queueing"] != false,
            PartCondition::OwnScheduler => self.tree["wiring"] == "own-scheduler",
            PartCondition::CertManager => self.tree["certificates"] == "cert-manager",
            PartCondition::Monitoring => self.tree["monitoring"]["enabled"] == true,
        }
    }
}

impl ValueSource for Values {
    fn get(&self, key: &str) -> Value {
        let config = &self.tree["config"];
        match key {
            "namespace" => self.namespace.as_str().into(),
            "configText" => format!("{config:#}").into(),
            "configDigest" => hex(digest(&SHA256, format!("{config:#}").as_bytes()).as_ref()).into(),
            "failsOpen" => (config["berth"]["shadow"] == true || config["berth"]["gateFailOpen"] == true).into(),
            "scheduler.image" if text(&self.tree["scheduler"]["image"]).is_empty() => {
                format!("{SCHEDULER_REPOSITORY}:{}", self.kubernetes).into()
            }
            _ => key.split('.').fold(&self.tree, |tree, field| &tree[field]).clone(),
        }
    }
}

/// How the command line and the values spell a choice.
pub fn spelling(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// A JSON Schema, which follows from the defaults.
pub(super) fn schema() -> Value {
    fn of(name: &str, default: &Value) -> Value {
        match (name, default) {
            ("wiring", _) => one_of::<Wiring>(),
            ("certificates", _) => one_of::<Issuer>(),
            (_, Value::Object(fields)) if !FREE_FORM.contains(&name) => {
                let properties: Value =
                    fields.iter().map(|(name, default)| (name.clone(), of(name, default))).collect();
                json!({"type": "object", "properties": properties, "additionalProperties": false})
            }
            _ => json!({"type": type_of(default)}),
        }
    }
    let mut schema = of("", &DEFAULTS);
    // Helm passes this to every chart that is part of another.
    schema["properties"]["global"] = json!({"type": "object"});
    schema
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

fn check(given: &Value, schema: &Value, path: &str, problems: &mut Problems) {
    let field = if path.is_empty() { "the values" } else { &path[1..] };
    if schema.is_null() {
        problems.add(field, "unknown field; check its spelling and indentation");
    } else if schema["type"] != type_of(given) {
        problems.add(field, format_args!("must be of type {}, not {}", text(&schema["type"]), type_of(given)));
    } else if schema["enum"].as_array().is_some_and(|choices| !choices.contains(given)) {
        problems.add(field, format_args!("must be one of {}", schema["enum"]));
    } else if let Some((fields, known)) = given.as_object().zip(schema.get("properties")) {
        for (name, value) in fields {
            check(value, &known[name], &format!("{path}.{name}"), problems);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_value_is_refused_by_name() {
        let cases = [
            (json!({"server": {"replica": 3}}), "server.replica: unknown field"),
            (json!({"server": {"replicas": "3"}}), "server.replicas: must be of type integer"),
            (json!({"wiring": "own"}), "wiring: must be one of"),
            (json!([]), "the values: must be of type object"),
            (json!({"config": {"berth": {"queuing": false}}}), "berth.queuing"),
        ];
        for (given, words) in cases {
            let error = format!("{:#}", Values::new(&given, "berth", "1.34.0").err().unwrap());
            assert!(error.contains(words), "{error}");
        }
    }

    #[test]
    fn the_scheduler_has_the_clusters_version_without_a_vendors_suffix() {
        for version in ["v1.35.2", "1.35.2", "v1.35.2-eks-1a2b", "v1.35.2+k3s1"] {
            let values = Values::new(&json!({}), "berth", version).unwrap();
            assert_eq!(values.get("scheduler.image"), format!("{SCHEDULER_REPOSITORY}:v1.35.2"));
        }
        assert!(Values::new(&json!({}), "berth", "latest").is_err());
    }
}
