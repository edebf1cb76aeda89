//! From the text of a file to its objects, each of which knows its lines.

mod source;
mod yaml;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

pub(super) use self::source::SourceFile;
use self::source::range_in;
use super::object::{ManifestData, ServerMetadata};
use super::{ManifestKey, Packer, RawManifest};
use crate::api::config::{embedded_configuration, may_embed_configuration, only_document};
use crate::api::validate::Problem;
use crate::model::Name;

/// An AppWrapper around a JobSet, with its managed fields, has about 40 levels.
const MAX_DEPTH: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Location {
    pub file: Name,
    pub line: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    Error,
    Warning,
}

/// Something wrong in a file. `object` and `field` may be empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Diagnostic {
    #[serde(flatten)]
    pub at: Location,
    pub severity: Severity,
    pub object: String,
    pub field: String,
    pub message: String,
}

impl Diagnostic {
    pub fn error(file: &str, line: usize, message: impl Into<String>) -> Self {
        let at = Location { file: file.into(), line };
        Self { at, severity: Severity::Error, object: String::new(), field: String::new(), message: message.into() }
    }

    pub fn warning(file: &str, line: usize, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(file, line, message) }
    }

    pub fn about(object: &RawManifest, severity: Severity, field: &str, message: impl Into<String>) -> Self {
        let at = object.locate(field);
        Self { at, severity, object: object.key.to_string(), field: field.into(), message: message.into() }
    }

    pub fn of_problem(object: &RawManifest, problem: &Problem) -> Self {
        Self::about(object, Severity::Error, &problem.field, &problem.message)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.severity == Severity::Error { "error" } else { "warning" };
        write!(f, "{}:{}: {severity}: ", self.at.file, self.at.line)?;
        for part in [&self.object, &self.field].into_iter().filter(|part| !part.is_empty()) {
            write!(f, "{part}: ")?;
        }
        f.write_str(&self.message)
    }
}

/// What some files hold, in their order.
#[derive(Debug)]
pub struct Manifests {
    pub objects: Vec<RawManifest>,
    pub diagnostics: Vec<Diagnostic>,
    /// The namespace of objects that name none.
    namespace: Name,
    packer: Packer,
}

/// A file as JSON, while it is being read.
struct FileText<'a> {
    json: &'a str,
    source: Arc<SourceFile>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ObjectHead<'a> {
    #[serde(default)]
    api_version: Value,
    #[serde(default)]
    kind: Value,
    #[serde(borrow)]
    metadata: Option<&'a RawValue>,
    spec: Option<&'a RawValue>,
    items: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ObjectNames {
    name: Value,
    generate_name: Value,
    namespace: Value,
}

impl Manifests {
    pub fn new(namespace: &str) -> Self {
        Self { objects: Vec::new(), diagnostics: Vec::new(), namespace: namespace.into(), packer: Packer::default() }
    }

    /// Takes YAML documents, or JSON values one after the other.
    pub fn add(&mut self, file: &str, mut content: String) {
        // Joining files with `cat` leaves their byte order marks at the start of lines.
        if content.contains('\u{feff}') {
            content = content.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
        }
        let (source, json, documents) = match json_values(&content) {
            Some(documents) => {
                let starts = content.match_indices('\n').map(|(offset, _)| offset as u32 + 1);
                let source = SourceFile::new(file, starts.zip(2..));
                (source, content, documents)
            }
            None => yaml::convert(file, &{ content }, &mut self.diagnostics),
        };
        let text = FileText { json: &json, source: Arc::new(source) };
        for range in documents {
            self.add_value(&text, &json[range], ("", ""), 0);
        }
    }

    /// `implied` is the version and kind of a typed list's items, which may leave them out.
    fn add_value(&mut self, text: &FileText, json: &str, implied: (&str, &str), lists: usize) {
        let (source, start) = (&text.source, range_in(text.json, json).start);
        let fault = |message: String| Diagnostic::error(&source.file, source.line_at(start), message);
        if lists > 8 {
            return self.diagnostics.push(fault("lists are nested more than 8 deep; is this the right file?".into()));
        }
        if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) {
            for item in items {
                self.add_value(text, item.get(), implied, lists + 1);
            }
            return;
        }
        let head = match serde_json::from_str::<ObjectHead>(json) {
            Ok(head) => head,
            Err(error) if json.starts_with('{') => return self.diagnostics.push(fault(error.to_string())),
            Err(_) => return,
        };
        let api_version = head.api_version.as_str().unwrap_or(implied.0);
        let kind = head.kind.as_str().unwrap_or(implied.1);
        if let Some((item_kind, items)) = kind.strip_suffix("List").zip(head.items) {
            let implied = (if item_kind.is_empty() { "" } else { api_version }, item_kind);
            return self.add_value(text, items.get(), implied, lists + 1);
        }
        if ["", "ConfigMap"].contains(&kind) && may_embed_configuration(json) && self.add_embedded(source, start, json)
        {
            return;
        }
        if api_version.is_empty() || kind.is_empty() {
            // Anything else is not meant for a cluster: Helm values, say.
            if head.metadata.is_some() && (head.spec.is_some() || api_version != kind) {
                let lacking = if kind.is_empty() { "kind" } else { "apiVersion" };
                self.diagnostics.push(fault(format!("this object has no {lacking}; add it, or check its spelling")));
            }
            return;
        }
        if is_too_deep(json) {
            let message = format!("it is nested more than {MAX_DEPTH} levels deep; is this the right file?");
            return self.diagnostics.push(fault(message));
        }
        let names: ObjectNames = head.metadata.and_then(|it| serde_json::from_str(it.get()).ok()).unwrap_or_default();
        let name = match (names.name.as_str().filter(|name| !name.is_empty()), names.generate_name.as_str()) {
            (None, Some(stem)) => format!("{stem}{}", self.objects.len() + 1),
            (name, _) => name.unwrap_or_default().into(),
        };
        let namespace = names.namespace.as_str().filter(|name| !name.is_empty()).unwrap_or(&self.namespace);
        let key = ManifestKey::new(api_version, kind, namespace, &name);
        let metadata = head.metadata.and_then(|it| serde_json::from_str::<ServerMetadata>(it.get()).ok());
        let is_stored = metadata.is_some_and(|metadata| metadata.uid.is_some());
        let (text, source) = (self.packer.pack(json), Some((source.clone(), start)));
        self.objects.push(ManifestData { key, api_version: api_version.into(), text, source, is_stored }.into());
    }

    /// Returns whether the document holds a Configuration. All of that is located at the field that holds it.
    fn add_embedded(&mut self, source: &SourceFile, start: usize, json: &str) -> bool {
        let document = serde_json::from_str(json).unwrap_or_default();
        let Some((field, text)) = embedded_configuration(&document) else { return false };
        let at = source.locate(start, json, &field);
        match only_document(text) {
            Ok(configuration) => self.objects.push(RawManifest::of(&configuration).at(at)),
            Err(error) => self.diagnostics.push(Diagnostic::error(&at.file, at.line, format!("{field}: {error}"))),
        }
        true
    }
}

fn json_values(content: &str) -> Option<Vec<Range<usize>>> {
    if !content.trim_start().starts_with(['{', '[']) {
        return None;
    }
    let values = serde_json::Deserializer::from_str(content).into_iter::<&RawValue>();
    values.map(|value| value.ok().map(|value| range_in(content, value.get()))).collect()
}

fn is_too_deep(json: &str) -> bool {
    // Counting is much quicker than following the quotes, and settles it for most objects.
    json.bytes().filter(|byte| matches!(byte, b'{' | b'[')).count() > MAX_DEPTH && depth_of(json) > MAX_DEPTH
}

fn depth_of(json: &str) -> usize {
    let (mut depth, mut deepest) = (0_usize, 0);
    let mut quoted = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => quoted = !quoted,
            b'{' | b'[' if !quoted => depth += 1,
            b'}' | b']' if !quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}
