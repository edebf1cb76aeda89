//! Paths into JSON objects, such as `spec.groups[0].template`. Nothing here panics on an odd shape.

use std::fmt::{self, Display};

use serde_json::{Map, Value};

const MAX_SEGMENTS: usize = 32;
const MAX_INDEX: usize = 999;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldPath(Vec<Segment>);

#[derive(Clone, Debug, PartialEq)]
enum Segment {
    Field(String),
    Index(usize),
}

impl FieldPath {
    pub fn of(fields: &[&str]) -> Self {
        Self(fields.iter().map(|name| Segment::Field((*name).into())).collect())
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let invalid = || format!("write a path such as spec.groups[0].template, of at most {MAX_SEGMENTS} steps");
        let mut segments = Vec::new();
        for part in text.split('.') {
            let mut pieces = part.split('[');
            let name = pieces.next().unwrap_or_default();
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-') {
                return Err(invalid());
            }
            segments.push(Segment::Field(name.into()));
            for piece in pieces {
                let index = piece.strip_suffix(']').and_then(|digits| digits.parse().ok());
                segments.push(Segment::Index(index.filter(|index| *index <= MAX_INDEX).ok_or_else(invalid)?));
            }
        }
        if segments.len() > MAX_SEGMENTS { Err(invalid()) } else { Ok(Self(segments)) }
    }

    pub fn field(&self, name: &str) -> Self {
        self.join(&Self::of(&[name]))
    }

    pub fn index(&self, index: usize) -> Self {
        self.join(&Self(vec![Segment::Index(index)]))
    }

    pub fn join(&self, rest: &Self) -> Self {
        Self([&self.0[..], &rest.0].concat())
    }

    /// A null counts as absent.
    pub fn get<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        let found = self.0.iter().try_fold(root, |value, segment| match segment {
            Segment::Field(name) => value.get(name),
            Segment::Index(index) => value.get(index),
        });
        found.filter(|value| !value.is_null())
    }

    /// The value at this path, after creating any map or list that is missing on the way.
    pub fn make<'a>(&self, root: &'a mut Value) -> &'a mut Value {
        self.0.iter().fold(root, |value, segment| match segment {
            Segment::Field(name) => {
                if !value.is_object() {
                    *value = Map::new().into();
                }
                &mut value[name]
            }
            Segment::Index(index) => {
                let mut items = if let Value::Array(items) = value.take() { items } else { Vec::new() };
                items.resize(items.len().max(index + 1), Map::new().into());
                *value = items.into();
                &mut value[index]
            }
        })
    }

    pub fn set(&self, root: &mut Value, value: impl Into<Value>) {
        *self.make(root) = value.into();
    }

    pub fn remove(&self, root: &mut Value) -> Option<Value> {
        let (Segment::Field(name), parent) = self.0.split_last()? else { return None };
        self.get(root)?;
        Self(parent.into()).make(root).as_object_mut()?.remove(name)
    }
}

impl Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, segment)| match segment {
            Segment::Field(name) => write!(f, "{}{name}", if position == 0 { "" } else { "." }),
            Segment::Index(index) => write!(f, "[{index}]"),
        })
    }
}

/// Applies a JSON merge patch, and drops the maps that it leaves empty.
pub fn merge(value: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else { return value.clone_from(patch) };
    for (key, change) in changes {
        let field = FieldPath::of(&[key]).make(value);
        merge(field, change);
        if field.is_null() || field.as_object().is_some_and(Map::is_empty) {
            value.as_object_mut().map(|fields| fields.remove(key));
        }
    }
}

/// A whole number, brought within the range of a count.
pub fn number(value: &Value) -> Option<i32> {
    value.as_i64().map(|number| number.clamp(0, i32::MAX.into()) as i32)
}
