//! Validates a value against an OpenAPI schema, as the API server does with strict field validation.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use k8s_openapi::api::{apps, batch, core, scheduling};
use regex_lite::Regex;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::analysis::closest;
use crate::api::config::Config;
use crate::api::json;
use crate::api::validate::{Problems, syntax};
use crate::manifests::Endpoint;
use crate::manifests::crds::crds;

/// By `apiVersion` and kind, with the definitions that they refer to.
pub struct Schemas {
    pub kinds: BTreeMap<(String, String), Value>,
    pub metadata: Value,
    pub pod_template: Value,
    definitions: Map<String, Value>,
}

pub static SCHEMAS: LazyLock<Schemas> = LazyLock::new(|| {
    let mut generator = SchemaSettings::draft07().into_generator();
    let mut kinds = BTreeMap::new();
    macro_rules! add {
        ($($kind:ty),*) => {$({
            use k8s_openapi::Resource;
            kinds.insert((<$kind>::API_VERSION.into(), <$kind>::KIND.into()), generator.subschema_for::<$kind>().to_value());
        })*};
    }
    add!(batch::v1::Job, batch::v1::CronJob, core::v1::Pod, core::v1::LimitRange);
    add!(apps::v1::Deployment, apps::v1::StatefulSet, scheduling::v1::PriorityClass);
    let metadata = generator.subschema_for::<k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta>().to_value();
    let pod_template = generator.subschema_for::<core::v1::PodTemplateSpec>().to_value();
    for crd in crds(&Endpoint::Service { namespace: String::new() }, &Config::default()) {
        for version in json::items(&crd["spec"]["versions"]) {
            let api_version = format!("{}/{}", json::text(&crd["spec"]["group"]), json::text(&version["name"]));
            let mut schema = version["schema"]["openAPIV3Schema"].clone();
            json_patch::merge(&mut schema, &json!({"properties": {"apiVersion": {}, "kind": {}}}));
            schema["properties"]["metadata"] = metadata.clone();
            kinds.insert((api_version, json::text(&crd["spec"]["names"]["kind"]).into()), schema);
        }
    }
    Schemas { kinds, metadata, pod_template, definitions: generator.take_definitions(false) }
});

/// Keeps the patterns and rules that it has compiled.
#[derive(Default)]
pub struct SchemaValidator {
    patterns: RefCell<BTreeMap<String, Option<Regex>>>,
    rules: RefCell<BTreeMap<String, Option<cel::Program>>>,
}

fn resolve(schema: &Value) -> (&str, &Value) {
    let reference = schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str());
    let name = reference.and_then(|it| it.rsplit('/').next()).unwrap_or_default();
    (name, SCHEMAS.definitions.get(name).unwrap_or(schema))
}

fn child(path: &str, key: &str) -> String {
    format!("{path}{}{}", if path.is_empty() { "" } else { "." }, syntax::shortened(key))
}

impl SchemaValidator {
    pub fn check(&self, path: &str, value: &Value, schema: &Value, problems: &mut Problems) {
        let (name, schema) = resolve(schema);
        let takes_either =
            name.ends_with("Quantity") || name.ends_with("IntOrString") || schema["x-kubernetes-int-or-string"] == true;
        let wanted = match (schema["type"].as_str(), value) {
            (_, Value::String(_) | Value::Number(_)) if takes_either => return,
            _ if takes_either => "a number, or a text such as \"500m\"",
            (Some("string"), Value::Bool(_) | Value::Number(_)) => "a text; put it in quotes",
            (Some("integer" | "number" | "boolean"), Value::String(text))
                if serde_json::from_str::<Value>(text).is_ok() =>
            {
                "written without quotes"
            }
            (Some("string"), _) if !value.is_string() => "a text",
            (Some("integer"), _) if !value.is_i64() => "a whole number",
            (Some("number"), _) if !value.is_number() => "a number",
            (Some("boolean"), _) if !value.is_boolean() => "true or false",
            (Some("array"), _) if !value.is_array() => "a list; start each item with \"- \"",
            (Some("object"), _) if !value.is_object() => "a mapping of keys to values",
            _ => "",
        };
        if !wanted.is_empty() {
            return problems.add(path, format_args!("must be {wanted}"));
        }
        let mut own = Problems::default();
        match value {
            Value::Object(fields) => self.check_fields(path, fields, schema, &mut own),
            Value::Array(items) => self.check_items(path, items, schema, &mut own),
            _ => self.check_scalar(path, value, schema, &mut own),
        }
        for rule in json::items(&schema["x-kubernetes-validations"]).iter().filter(|_| own.is_empty()) {
            if self.breaks(json::text(&rule["rule"]), value) {
                problems.add(path, json::text(&rule["message"]));
            }
        }
        problems.extend(own);
    }

    fn check_fields(&self, path: &str, fields: &Map<String, Value>, schema: &Value, problems: &mut Problems) {
        let (known, mut meant) = (schema["properties"].as_object(), BTreeSet::new());
        for (key, value) in fields.iter().filter(|(key, _)| !(path.is_empty() && *key == "status")) {
            match (known.and_then(|known| known.get(key)), &schema["additionalProperties"]) {
                (Some(field), _) => self.check(&child(path, key), value, field, problems),
                (None, entry @ Value::Object(_)) => {
                    self.check(&format!("{path}[{}]", syntax::shortened(key)), value, entry, problems)
                }
                _ if known.is_none() || schema["x-kubernetes-preserve-unknown-fields"] == true => {}
                _ => {
                    let names = || known.into_iter().flatten().map(|(name, _)| name.as_str());
                    let is_longer_form =
                        |name: &&str| name.strip_suffix("Name") == Some(key) || key.strip_suffix("Name") == Some(name);
                    let intended = closest(key, names()).or_else(|| names().find(is_longer_form));
                    let parent_field = || {
                        known.into_iter().flatten().find(|(_, field)| resolve(field).1["properties"].get(key).is_some())
                    };
                    let hint = match (intended, parent_field()) {
                        (Some(name), _) => format!("did you mean {name}?"),
                        (None, Some((parent, _))) => format!("it belongs under {parent}"),
                        _ if names().count() <= 8 => {
                            format!("the fields here are {}", names().collect::<Vec<_>>().join(", "))
                        }
                        _ => "check its spelling and its indentation".into(),
                    };
                    meant.extend(intended);
                    problems.add(child(path, key), format_args!("there is no such field; {hint}"));
                }
            }
        }
        for name in json::items(&schema["required"]).iter().filter_map(Value::as_str) {
            let has_default =
                known.and_then(|known| known.get(name)).is_some_and(|field| field.get("default").is_some());
            if !fields.contains_key(name) && !meant.contains(name) && !has_default {
                problems.add(child(path, name), "is required; add it");
            }
        }
        check_size(path, fields.len(), schema, "Properties", "entries", problems);
    }

    fn check_items(&self, path: &str, items: &[Value], schema: &Value, problems: &mut Problems) {
        let mut seen = BTreeSet::new();
        for (index, item) in items.iter().enumerate() {
            let path = format!("{path}[{index}]");
            self.check(&path, item, &schema["items"], problems);
            let keys =
                json::items(&schema["x-kubernetes-list-map-keys"]).iter().filter_map(|key| item.get(key.as_str()?));
            let identity: Vec<_> = match json::text(&schema["x-kubernetes-list-type"]) {
                "set" => vec![item.to_string()],
                _ => keys.map(Value::to_string).collect(),
            };
            if !identity.is_empty() && !seen.insert(identity.clone()) {
                let identity = identity.join(" ");
                problems.add(path, format_args!("{} is listed twice; remove one", syntax::shortened(&identity)));
            }
        }
        check_size(path, items.len(), schema, "Items", "items", problems);
    }

    fn check_scalar(&self, path: &str, value: &Value, schema: &Value, problems: &mut Problems) {
        if let Some(allowed) = schema["enum"].as_array().filter(|allowed| !allowed.contains(value)) {
            let names: Vec<_> = allowed.iter().filter_map(Value::as_str).collect();
            let intended = closest(value.as_str().unwrap_or_default(), names.iter().copied());
            let hint =
                intended.map_or(format!("use one of {}", names.join(", ")), |name| format!("did you mean {name}?"));
            problems.add(path, format_args!("{} is not allowed; {hint}", syntax::shortened(&value.to_string())));
        }
        if let Some(number) = value.as_f64() {
            let widest = if schema["format"] == "int32" { f64::from(i32::MAX) } else { f64::MAX };
            let min = schema["minimum"].as_f64().unwrap_or(-widest - 1.0);
            let max = schema["maximum"].as_f64().unwrap_or(widest);
            if number < min {
                problems.add(path, format_args!("must be {min} or more"));
            } else if number > max {
                problems.add(path, format_args!("must be {max} or less"));
            }
        }
        let Some(text) = value.as_str() else { return };
        check_size(path, text.chars().count(), schema, "Length", "characters", problems);
        if let Some(pattern) = schema["pattern"].as_str() {
            let mut patterns = self.patterns.borrow_mut();
            let regex = patterns.entry(pattern.into()).or_insert_with(|| Regex::new(pattern).ok());
            if regex.as_ref().is_some_and(|regex| !regex.is_match(text)) {
                let in_words = syntax::subdomain(text).err().filter(|_| pattern.starts_with("^[a-z0-9]"));
                problems.add(path, in_words.unwrap_or(format!("{:?} must match {pattern}", syntax::shortened(text))));
            }
        }
    }

    /// A rule that compares with the old object holds at creation.
    fn breaks(&self, rule: &str, value: &Value) -> bool {
        let mut rules = self.rules.borrow_mut();
        let compile = || cel::Program::compile(rule).ok().filter(|_| !rule.contains("oldSelf"));
        let Some(program) = rules.entry(rule.into()).or_insert_with(compile) else { return false };
        let mut context = cel::Context::default();
        context.add_variable("self", value).is_ok() && matches!(program.execute(&context), Ok(cel::Value::Bool(false)))
    }
}

fn check_size(path: &str, size: usize, schema: &Value, suffix: &str, noun: &str, problems: &mut Problems) {
    let bound = |prefix| schema[format!("{prefix}{suffix}")].as_u64();
    if let Some(min) = bound("min").filter(|min| (size as u64) < *min) {
        problems.add(path, format_args!("has {size} {noun}, and needs at least {min}"));
    }
    if let Some(max) = bound("max").filter(|max| size as u64 > *max) {
        problems.add(path, format_args!("has {size} {noun}, and may have at most {max}"));
    }
}
