//! From the text of the file to a checked [`Config`].

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::PreemptionStrategy::{LessThanInitialShare, LessThanOrEqualToFinalShare};
use super::{Config, QuotaCheckStrategy, feature_gates, unsupported};
use crate::api::kueue::FRAMEWORKS;
use crate::api::meta::drop_nulls;
use crate::api::validate::{Problems, syntax};

pub(super) const V1BETA1: &str = "config.kueue.x-k8s.io/v1beta1";
pub(super) const V1BETA2: &str = "config.kueue.x-k8s.io/v1beta2";

/// The size limit of a ConfigMap.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read it: {0}")]
    Read(#[from] std::io::Error),
    #[error("it is larger than 1 MiB; is this the right file?")]
    TooLarge,
    #[error("it is not text in UTF-8 or UTF-16; save it as UTF-8")]
    Encoding,
    #[error("it is not valid YAML: {0}")]
    Syntax(String),
    #[error("it holds {0} YAML documents; keep exactly one")]
    Documents(usize),
    #[error("{0}")]
    Invalid(Problems),
}

impl Config {
    /// Reads a file in either API version. The error does not name the file.
    pub fn load(path: &Path) -> Result<(Self, Vec<String>), ConfigError> {
        Self::from_document(read_configuration(path)?)
    }

    /// The settings, and a notice for each one that is accepted but has no effect on berth.
    pub fn parse(text: &str) -> Result<(Self, Vec<String>), ConfigError> {
        Self::from_document(only_document(text)?)
    }

    pub fn from_document(mut file: Value) -> Result<(Self, Vec<String>), ConfigError> {
        drop_nulls(&mut file);
        let mut problems = Problems::default();
        let v1beta1 = take_header(&mut file, &mut problems);
        if !problems.is_empty() {
            return Err(ConfigError::Invalid(problems));
        }
        if v1beta1 {
            upgrade(&mut file);
        }
        let mut notices = unsupported::remove_unsupported(&mut file, v1beta1, &mut problems);
        let gates = take(&mut file, "featureGates").unwrap_or_else(|| json!({}));
        let features = feature_gates::read(&gates, &mut notices, &mut problems);
        let mut config: Self = match serde_path_to_error::deserialize(file) {
            Ok(config) => config,
            Err(error) => {
                problems.add(error.path(), error.inner());
                return Err(ConfigError::Invalid(problems));
            }
        };
        config.features = features;
        config.tls.check(&mut notices, &mut problems);
        config.check_queueing(&mut problems);
        config.check_resources(&mut problems);
        config.check_integrations(&mut problems);
        config.check_lease(&mut problems);
        config.check_names(&mut problems);
        if problems.is_empty() { Ok((config, notices)) } else { Err(ConfigError::Invalid(problems)) }
    }

    fn check_queueing(&mut self, problems: &mut Problems) {
        if self.features.ignore_pods_ready {
            self.wait_for_pods_ready = super::WaitForPodsReady::default();
            self.wait_for_pods_ready.is_disabled = true;
        }
        // Kueue reads a zero in these two as "not set".
        if self.wait_for_pods_ready.timeout.is_zero() {
            self.wait_for_pods_ready.timeout = super::WaitForPodsReady::default().timeout;
        }
        if let Some(sharing) = &mut self.admission_fair_sharing {
            if sharing.usage_sampling_interval.is_zero() {
                sharing.usage_sampling_interval = super::AdmissionFairSharing::default().usage_sampling_interval;
            }
            for (name, _) in sharing.resource_weights.iter().filter(|(_, weight)| **weight < 0.0) {
                problems.add(format!("admissionFairSharing.resourceWeights[{name}]"), "must be 0 or more");
            }
        }
        if let Some(sharing) = &self.fair_sharing
            && !matches!(sharing.preemption_strategies[..], [_] | [LessThanOrEqualToFinalShare, LessThanInitialShare])
        {
            problems.add(
                "fairSharing.preemptionStrategies",
                "list LessThanOrEqualToFinalShare, LessThanInitialShare, or both in that order",
            );
        }
    }

    fn check_lease(&self, problems: &mut Problems) {
        let lease = &self.leader_election;
        problems.check("leaderElection.resourceName", syntax::subdomain(&lease.lease_name));
        if ![Duration::ZERO, lease.retry_period, lease.renew_deadline, lease.lease_duration].is_sorted_by(|a, b| a < b)
        {
            problems.add("leaderElection", "choose durations with 0 < retryPeriod < renewDeadline < leaseDuration");
        }
    }

    fn check_resources(&self, problems: &mut Problems) {
        let resources = &self.resources;
        if resources.quota_check_strategy == QuotaCheckStrategy::IgnoreUndeclared
            && !resources.exclude_resource_prefixes.is_empty()
        {
            problems.add("resources.excludeResourcePrefixes", "does not combine with IgnoreUndeclared; remove one");
        }
        for (name, quantity) in &self.berth.pod_margin {
            let path = format!("berth.podMargin[{}]", syntax::shortened(name));
            problems.check(&path, syntax::qualified_name(name));
            if problems.check_quantity(&path, quantity).is_some_and(|nanos| nanos < 0) {
                problems.add(path, "must be 0 or more");
            }
        }
        super::devices::check(&resources.device_class_mappings, problems);
        let mut inputs = BTreeSet::new();
        for (index, transformation) in resources.transformations.iter().enumerate() {
            problems
                .check_quantities(format_args!("resources.transformations[{index}].outputs"), &transformation.outputs);
            let path = format!("resources.transformations[{index}].input");
            problems.check(&path, syntax::qualified_name(&transformation.input));
            if !inputs.insert(&transformation.input) {
                problems.add(path, format!("{:?} is transformed twice; merge the outputs", transformation.input));
            }
        }
    }

    fn check_integrations(&self, problems: &mut Problems) {
        for (index, name) in self.integrations.frameworks.iter().enumerate() {
            let path = format!("integrations.frameworks[{index}]");
            match FRAMEWORKS.iter().find(|known| known.name == name) {
                Some(known) if self.integrations.external(&known.key()).is_some() => {
                    problems.add(path, format!("{name} is in externalFrameworks too; keep one of the two"));
                }
                Some(_) => {}
                None => {
                    let names = FRAMEWORKS.map(|known| known.name).join(", ");
                    problems.add(path, format!("unknown framework {name:?}; write a JobKind, or use one of: {names}"));
                }
            }
        }
    }

    fn check_names(&self, problems: &mut Problems) {
        problems.check("namespace", syntax::dns_label(&self.namespace));
        for (index, name) in self.berth.exempt_namespaces.iter().enumerate() {
            problems.check(format_args!("berth.exemptNamespaces[{index}]"), syntax::dns_label(name));
        }
        for (index, key) in self.integrations.label_keys_to_copy.iter().enumerate() {
            problems.check(format_args!("integrations.labelKeysToCopy[{index}]"), syntax::qualified_name(key));
        }
    }
}

/// The document in a file, or the Configuration inside it if it is a ConfigMap or Kueue's Helm values.
pub fn read_configuration(path: &Path) -> Result<Value, ConfigError> {
    let document = read_document(path)?;
    match super::embedded_configuration(&document) {
        Some((_, text)) => only_document(text),
        None => Ok(document),
    }
}

/// The one YAML or JSON document in a file.
pub fn read_document(path: &Path) -> Result<Value, ConfigError> {
    let mut bytes = Vec::new();
    if std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(ConfigError::TooLarge);
    }
    only_document(&decode(bytes).ok_or(ConfigError::Encoding)?)
}

/// Windows tools save text as UTF-16 with a byte order mark.
pub fn decode(bytes: Vec<u8>) -> Option<String> {
    let unit: fn([u8; 2]) -> u16 = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes).ok(),
    };
    let (pairs, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
}

/// The likely cause of a syntax error in or near this text, to follow the parser's message.
pub fn syntax_hint(text: &str) -> &'static str {
    let has_line = |start| text.lines().any(|line| line.trim_start().starts_with(start));
    match text {
        _ if text.contains('\u{a0}') => "; it has a no-break space (U+00A0), so type a plain one in its place",
        _ if has_line("```") => "; remove the Markdown fence",
        _ if has_line("//") => "; start comments with #",
        _ if text.contains("{{") => "; if this is a Helm template, pass the output of `helm template`",
        _ => "",
    }
}

pub fn only_document(text: &str) -> Result<Value, ConfigError> {
    let text = text.trim_start_matches('\u{feff}');
    let mut documents: Vec<Value> = serde_saphyr::from_multiple(text)
        .map_err(|error| ConfigError::Syntax(format!("{error}{}", syntax_hint(text).replacen("; ", "\nhint: ", 1))))?;
    documents.retain(|document| !document.is_null());
    <[Value; 1]>::try_from(documents).map(|[file]| file).map_err(|documents| ConfigError::Documents(documents.len()))
}

/// Removes the setting at a dotted path.
pub(super) fn take(file: &mut Value, path: &str) -> Option<Value> {
    match path.split_once('.') {
        Some((section, rest)) => take(file.get_mut(section)?, rest),
        None => file.as_object_mut()?.remove(path),
    }
}

/// Returns whether the file is in v1beta1.
fn take_header(file: &mut Value, problems: &mut Problems) -> bool {
    match take(file, "kind") {
        Some(kind) if kind == "Configuration" => {}
        Some(kind) if kind == "ConfigMap" => {
            problems.add("kind", "this ConfigMap holds no Configuration; pass Kueue's or berth's")
        }
        _ => problems.add("kind", "must be Configuration"),
    }
    let version = take(file, "apiVersion").unwrap_or_default();
    if version != V1BETA1 && version != V1BETA2 {
        problems.add("apiVersion", format!("must be {V1BETA2} or {V1BETA1}"));
    }
    version == V1BETA1
}

/// v1beta1 switches two sections with `enable`, and has other defaults for them.
fn upgrade(file: &mut Value) {
    let sections = [
        ("waitForPodsReady", json!({ "timeout": "5m", "blockAdmission": true })),
        ("fairSharing", json!({ "preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"] })),
    ];
    for (name, mut section) in sections {
        let Some(written) = file.get_mut(name).filter(|written| written.is_object()) else { continue };
        match written.get("enable") {
            None | Some(Value::Bool(false)) => drop(take(file, name)),
            Some(Value::Bool(true)) => {
                take(written, "enable");
                json_patch::merge(&mut section, written);
                *written = section;
            }
            // Left in place, it is reported as an unknown field.
            Some(_) => {}
        }
    }
}

/// A misspelt key would otherwise give the selector that matches everything.
pub(super) fn strict_selector<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<LabelSelector>, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    struct Selector {
        match_labels: Option<BTreeMap<String, String>>,
        match_expressions: Option<Vec<Requirement>>,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Requirement {
        key: String,
        operator: String,
        values: Option<Vec<String>>,
    }
    let Selector { match_labels, match_expressions } = Selector::deserialize(deserializer)?;
    let convert = |Requirement { key, operator, values }| LabelSelectorRequirement { key, operator, values };
    let match_expressions = match_expressions.map(|list| list.into_iter().map(convert).collect());
    let selector = LabelSelector { match_labels, match_expressions };
    let mut problems = Problems::default();
    problems.check_selector("", &selector);
    if problems.is_empty() { Ok(Some(selector)) } else { Err(D::Error::custom(problems)) }
}
