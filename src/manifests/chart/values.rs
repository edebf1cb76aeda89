//! The settings of an install. They are the chart's values, with the chart's defaults.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema::{check, schema};
use super::source::{Function, is_set};
use super::{PartCondition, ValueSource};
use crate::api::config::Config;
use crate::api::json::{items, text};
use crate::api::validate::{Problems, syntax};
use crate::api::version::TESTED_KUBERNETES;
use crate::manifests::platforms::vendor_in;

/// The name that an image has once it is built as the install guide says, before it is pushed.
pub const LOCAL_IMAGE: &str = concat!("localhost/berth:", env!("CARGO_PKG_VERSION"));
const KUBELET_PORT: u16 = 10250;

pub(super) static DEFAULTS: LazyLock<Value> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../../../deploy/chart/values.yaml")).expect("a test reads the defaults")
});

#[derive(Clone, Serialize, Deserialize)]
pub struct Values {
    pub namespace: String,
    kubernetes: String,
    /// The platform that the version named.
    #[serde(default)]
    vendor: String,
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
        let vendor = vendor_in(kubernetes).to_owned();
        // Vendors add a suffix that the image does not have.
        let kubernetes =
            format!("v{}", kubernetes.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default());
        let numbers = kubernetes[1..].split('.').map(str::parse::<u32>).collect::<Result<Vec<_>, _>>();
        ensure!(
            numbers.is_ok_and(|numbers| numbers.len() == 3),
            "write the Kubernetes version as in {TESTED_KUBERNETES}, not {kubernetes}"
        );
        let values = Self { namespace: namespace.to_owned(), kubernetes, vendor, tree };
        ensure!(
            values.get("server.hostNetwork") == false || values.get("server.port") != KUBELET_PORT,
            "server.port: with server.hostNetwork, port {KUBELET_PORT} is the kubelet's; choose another"
        );
        values.config()?;
        Ok(values)
    }

    pub fn config(&self) -> Result<Config> {
        let (config, _) = Config::from_document(self.get("config")).context("cannot use the configuration")?;
        Ok(Config { namespace: self.namespace.as_str().into(), ..config })
    }

    /// The same install, with or without the queues.
    pub fn with_queueing(&self, queueing: bool) -> Self {
        let mut changed = self.clone();
        changed.tree["config"] = self.get("config");
        changed.tree["config"]["berth"]["queueing"] = queueing.into();
        changed
    }

    pub fn meets(&self, condition: PartCondition) -> bool {
        is_set(&condition.value(self))
    }
}

impl ValueSource for Values {
    fn get(&self, key: &str) -> Value {
        let fields: Vec<_> = key.split('.').collect();
        let walk = |tree: &Value, fields: &[&str]| fields.iter().fold(tree, |tree, field| &tree[field]).clone();
        match key {
            "namespace" => self.namespace.as_str().into(),
            "kubernetesVersion" => self.kubernetes.as_str().into(),
            "kubernetesVendor" => self.vendor.as_str().into(),
            // A setting is missing if it was given as null, or if an older berth saved these values in a backup.
            _ => {
                let (setting, inside) = fields.split_at(fields.len().min(2));
                let given = Some(walk(&self.tree, setting)).filter(|value| !value.is_null());
                walk(&given.unwrap_or_else(|| walk(&DEFAULTS, setting)), inside)
            }
        }
    }

    fn call(&self, function: Function, arguments: &[Value]) -> Value {
        function.apply(arguments)
    }

    fn optional(&self, value: Value) -> Value {
        Some(value).filter(is_set).unwrap_or_default()
    }

    fn when(&self, condition: Value, items: Vec<Value>) -> Vec<Value> {
        if is_set(&condition) { items } else { Vec::new() }
    }

    fn each(&self, collection: Value, item: &dyn Fn(Value, Value) -> Value) -> Vec<Value> {
        let entries = collection.as_object().into_iter().flatten().map(|(key, value)| (key.as_str().into(), value));
        let listed = items(&collection).iter().enumerate().map(|(index, value)| (index.into(), value));
        entries.chain(listed).map(|(key, value)| item(key, value.clone())).collect()
    }

    fn entries(&self, map: Value) -> Value {
        map
    }
}

/// How the command line and the values spell a choice.
pub fn spelling(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
