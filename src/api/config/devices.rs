//! `resources.deviceClassMappings`: which quota the devices of each DeviceClass count against.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::api::validate::{Problems, syntax};

const MAX_MAPPINGS: usize = 16;
const MAX_CLASSES: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct DeviceClassMapping {
    /// The resource in ClusterQueues.
    pub name: String,
    pub device_class_names: Vec<String>,
    /// Without any, each device counts as one.
    pub sources: Vec<QuotaSource>,
}

/// One of the two is set.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct QuotaSource {
    pub counter: Option<SourceOfDevices>,
    pub capacity: Option<SourceOfDevices>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct SourceOfDevices {
    /// Of the counter or the capacity.
    pub name: String,
    pub driver: String,
    pub device_selector: SourceSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct SourceSelector {
    pub cel: SourceExpression,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct SourceExpression {
    pub expression: String,
}

impl DeviceClassMapping {
    fn counter(&self) -> Option<&str> {
        self.sources.iter().find_map(|source| Some(source.counter.as_ref()?.name.as_str()))
    }
}

pub(super) fn check(mappings: &[DeviceClassMapping], problems: &mut Problems) {
    const PATH: &str = "resources.deviceClassMappings";
    if mappings.len() > MAX_MAPPINGS {
        return problems.add(PATH, format!("has more than {MAX_MAPPINGS} entries; map several classes to one name"));
    }
    for (index, mapping) in mappings.iter().enumerate() {
        let (path, earlier) = (format!("{PATH}[{index}]"), &mappings[..index]);
        problems.check(format_args!("{path}.name"), syntax::qualified_name(&mapping.name));
        if earlier.iter().any(|other| other.name == mapping.name) {
            problems.add(format_args!("{path}.name"), "is mapped twice; list all its classes in one entry");
        }
        if !(1..=MAX_CLASSES).contains(&mapping.device_class_names.len()) {
            problems.add(format_args!("{path}.deviceClassNames"), format!("list 1 to {MAX_CLASSES} DeviceClasses"));
        }
        let mut seen = BTreeSet::new();
        for (index, class) in mapping.device_class_names.iter().enumerate() {
            let path = format!("{path}.deviceClassNames[{index}]");
            problems.check(&path, syntax::subdomain(class));
            let clashes = |other: &DeviceClassMapping| {
                other.device_class_names.contains(class)
                    && other.counter().zip(mapping.counter()).is_none_or(|(one, other)| one == other)
            };
            if !seen.insert(class) || earlier.iter().any(clashes) {
                problems.add(path, "is mapped twice; a class may be in two entries only for different counters");
            }
        }
        check_sources(&path, mapping, problems);
    }
}

fn check_sources(path: &str, mapping: &DeviceClassMapping, problems: &mut Problems) {
    if mapping.counter().is_some() && mapping.sources.iter().any(|source| source.capacity.is_some()) {
        problems.add(format_args!("{path}.sources"), "mixes counter and capacity; keep one kind");
    }
    for (index, source) in mapping.sources.iter().enumerate() {
        let (kind, source) = match (&source.counter, &source.capacity) {
            (Some(source), None) => ("counter", source),
            (None, Some(source)) => ("capacity", source),
            _ => {
                problems.add(format_args!("{path}.sources[{index}]"), "set either counter or capacity");
                continue;
            }
        };
        let path = format!("{path}.sources[{index}].{kind}");
        problems.check(format_args!("{path}.name"), syntax::qualified_name(&source.name));
        problems.check(format_args!("{path}.driver"), syntax::subdomain(&source.driver));
        let (expression, path) =
            (&source.device_selector.cel.expression, format!("{path}.deviceSelector.cel.expression"));
        if expression.is_empty() {
            problems.add(path, "is required; write true for all of the driver's devices");
        } else if let Err(error) = crate::api::device_selector::parse(expression) {
            problems.add(path, error);
        }
    }
}
