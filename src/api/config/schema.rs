//! A JSON Schema of the file, for Helm. It is found by asking [`Config`]'s own `Deserialize` what it expects.
//!
//! It knows every key and most types. Rules between settings are left to [`Config::from_document`].

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};
use serde_json::{Value, json};

use super::read::{V1BETA1, V1BETA2};
use super::unsupported::{IGNORED, IGNORED_IN_V1BETA1, REFUSED};
use super::{Config, feature_gates};
use crate::api::kueue::FRAMEWORKS;

/// Stands for the items of a list, and for the values of a map.
const ANY: &str = "*";

pub fn json_schema() -> Value {
    let mut schema = schema_at(&[]);
    let mut set = |path: &str, setting| {
        *path.split('.').fold(&mut schema, |parent, field| &mut parent["properties"][field]) = setting;
    };
    // What is taken out of the file before the rest is deserialized.
    set("apiVersion", json!({"enum": [V1BETA2, V1BETA1]}));
    set("kind", json!({"enum": ["Configuration"]}));
    set("leaderElection.leaderElect", typed("boolean"));
    for section in ["waitForPodsReady", "fairSharing"] {
        set(&format!("{section}.enable"), typed("boolean"));
    }
    for (path, keys, _) in IGNORED.iter().chain(IGNORED_IN_V1BETA1) {
        let keys: Value = keys.iter().map(|key| (*key, json!({}))).collect();
        set(path, json!({"properties": keys, "additionalProperties": false}));
    }
    for (path, why) in REFUSED {
        set(path, json!({"enum": [null, [], {}], "description": why}));
    }
    set("featureGates", feature_gates::json_schema());
    schema["properties"]["integrations"]["properties"]["frameworks"]["items"] =
        json!({"enum": FRAMEWORKS.map(|known| known.name)[..]});
    schema
}

/// As in Go, null is the same as leaving a setting out.
fn typed(name: &str) -> Value {
    json!({"type": [name, "null"]})
}

fn only(properties: Value) -> Value {
    json!({"type": ["object", "null"], "properties": properties, "additionalProperties": false})
}

fn schema_at(path: &[&'static str]) -> Value {
    let below = |step: &'static str| schema_at(&[path, &[step]].concat());
    match Config::deserialize(Probe(path)).err().unwrap_or(Expected::Anything) {
        Expected::Fields(fields) => only(fields.iter().map(|field| (*field, below(field))).collect()),
        Expected::Map => json!({"type": ["object", "null"], "additionalProperties": below(ANY)}),
        Expected::List => json!({"type": ["array", "null"], "items": below(ANY)}),
        Expected::Variants(names) => json!({"enum": names.iter().copied().map(Some).chain([None]).collect::<Vec<_>>()}),
        Expected::Type(name) => typed(name),
        Expected::Anything => json!({}),
    }
}

/// What was asked for at the end of a path. It is an error, so that no value has to be made up.
#[derive(Debug, thiserror::Error)]
#[error("{self:?}")]
enum Expected {
    Fields(&'static [&'static str]),
    Map,
    List,
    Variants(&'static [&'static str]),
    Type(&'static str),
    Anything,
}

impl de::Error for Expected {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Anything
    }
}

/// Acts as a document that holds only this path.
#[derive(Clone, Copy)]
struct Probe<'a>(&'a [&'static str]);

macro_rules! expects {
    ($($name:literal: $($method:ident)*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Expected> {
            Err(Expected::Type($name))
        }
    )*)*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Expected;

    expects! {
        "boolean": deserialize_bool;
        "integer": deserialize_i32 deserialize_i64 deserialize_u16 deserialize_u32 deserialize_u64;
        "number": deserialize_f32 deserialize_f64;
        "string": deserialize_str deserialize_string;
    }

    forward_to_deserialize_any! {
        i8 i16 u8 char bytes byte_buf unit unit_struct newtype_struct tuple tuple_struct identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Expected> {
        Err(Expected::Anything)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Expected> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Expected> {
        if self.0.is_empty() { Err(Expected::List) } else { visitor.visit_seq(self) }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Expected> {
        if self.0.is_empty() { Err(Expected::Map) } else { visitor.visit_map(self) }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Expected> {
        if self.0.is_empty() { Err(Expected::Fields(fields)) } else { visitor.visit_map(self) }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, Expected> {
        Err(Expected::Variants(variants))
    }
}

impl<'de> MapAccess<'de> for Probe<'_> {
    type Error = Expected;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Expected> {
        seed.deserialize(self.0[0].into_deserializer()).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Expected> {
        seed.deserialize(Probe(&self.0[1..]))
    }
}

impl<'de> SeqAccess<'de> for Probe<'_> {
    type Error = Expected;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Expected> {
        self.next_value_seed(seed).map(Some)
    }
}
