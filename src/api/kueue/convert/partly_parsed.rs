//! An object of which only the fields that conversion reads are parsed. The rest, such as pod templates, stays text.
//!
//! The API server has every write converted for its cache of the other version, so this is berth's most frequent call.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Fields;
use crate::api::Name;

/// All that [`convert`](super::convert) reads or writes in each section.
const CONVERTED: [(&str, &[&str]); 3] = [
    ("metadata", &["annotations"]),
    (
        "spec",
        &[
            "admissionChecks",
            "admissionChecksStrategy",
            "cohort",
            "cohortName",
            "flavorFungibility",
            "priorityClassName",
            "priorityClassRef",
            "priorityClassSource",
            "retryDelayMinutes",
        ],
    ),
    (
        "status",
        &[
            "accumulatedPastExecutionTimeSeconds",
            "accumulatedPastExexcutionTimeSeconds",
            "admission",
            "flavorUsage",
            "flavorsUsage",
        ],
    ),
];

type TextFields<'a> = BTreeMap<Name, &'a RawValue>;

pub struct PartlyParsed<'a> {
    /// To pass to [`convert`](super::convert).
    pub parsed: Value,
    /// The other fields of each section.
    text: Vec<(&'static str, TextFields<'a>)>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Part<'a> {
    Text(&'a RawValue),
    Parsed(&'a Value),
    Section(BTreeMap<&'a str, Part<'a>>),
}

impl<'a> PartlyParsed<'a> {
    /// Keeps all metadata but `managedFields`, which can be half of an object. The API server puts back its own copy.
    pub fn of(json: &'a [u8]) -> serde_json::Result<Self> {
        let (mut parsed, mut text) = (Fields::new(), Vec::new());
        for (key, json) in serde_json::from_slice::<TextFields>(json)? {
            let section = CONVERTED.iter().find(|(name, _)| *name == key && json.get().starts_with('{'));
            let Some(&(section, converted)) = section else {
                parsed.insert(key.into(), serde_json::from_str(json.get())?);
                continue;
            };
            let (mut fields, mut rest) = (Fields::new(), serde_json::from_str::<TextFields>(json.get())?);
            for &name in converted {
                if let Some(json) = rest.remove(name) {
                    fields.insert(name.into(), serde_json::from_str(json.get())?);
                }
            }
            if section == "metadata" {
                rest.remove("managedFields");
            }
            parsed.insert(section.into(), fields.into());
            text.push((section, rest));
        }
        Ok(Self { parsed: parsed.into(), text })
    }

    /// Appends the whole object as JSON.
    pub fn write(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        let mut object = parts(&self.parsed);
        for (section, rest) in &self.text {
            let mut fields = parts(&self.parsed[*section]);
            fields.extend(rest.iter().map(|(name, json)| (name.as_str(), Part::Text(json))));
            object.insert(*section, Part::Section(fields));
        }
        serde_json::to_writer(out, &object)
    }
}

fn parts(object: &Value) -> BTreeMap<&str, Part<'_>> {
    object.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), Part::Parsed(value))).collect()
}
