//! Rewrites YAML as JSON text, event by event, and notes the line that each part came from.
//!
//! No tree is built, so memory follows the size of the file. Scalars mean what they mean to kubectl: YAML 1.1.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use serde_json::value::RawValue;
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, StrInput};

use super::{Diagnostic, MAX_DEPTH, SourceFile};
use crate::api::config::syntax_hint;

/// Anchors and aliases may copy this many bytes, and four times the size of the file on top.
const FREE_COPIES: usize = 8 << 20;

type YamlResult<T = ()> = Result<T, (usize, String)>;

struct Converter<'a> {
    events: Parser<'a, StrInput<'a>>,
    line: usize,
    json: Vec<u8>,
    lines: Vec<(u32, u32)>,
    anchors: HashMap<usize, Vec<u8>>,
    budget: usize,
    duplicate_keys: Vec<(usize, String)>,
}

/// The JSON of the documents before the first error, one after the other, and where each of them lies.
pub(super) fn convert(
    file: &str,
    yaml: &str,
    diagnostics: &mut Vec<Diagnostic>,
) -> (SourceFile, String, Vec<Range<usize>>) {
    let mut options = Options::default();
    options.set_emit_comments(false);
    let mut converter = Converter {
        events: Parser::new_from_str_with_options(yaml, options),
        line: 1,
        // Growing would copy it, and untouched room takes no memory.
        json: Vec::with_capacity(yaml.len()),
        lines: Vec::new(),
        anchors: HashMap::default(),
        budget: FREE_COPIES + 4 * yaml.len(),
        duplicate_keys: Vec::new(),
    };
    let mut documents = Vec::new();
    if let Err((line, message)) = converter.stream(&mut documents) {
        let near: Vec<_> = yaml.lines().skip(line.saturating_sub(3)).take(3).collect();
        diagnostics.push(Diagnostic::error(file, line, message + syntax_hint(&near.join("\n"))));
    }
    for (line, key) in converter.duplicate_keys {
        diagnostics.push(Diagnostic::warning(file, line, format!("the key {key} is given twice, and this one counts")));
    }
    let json = String::from_utf8(converter.json).unwrap_or_default();
    documents.retain(|range| range.end <= json.len());
    (SourceFile::new(file, converter.lines), json, documents)
}

impl<'a> Converter<'a> {
    fn stream(&mut self, documents: &mut Vec<Range<usize>>) -> YamlResult {
        loop {
            match self.next()? {
                Event::StreamEnd => return Ok(()),
                Event::DocumentStart(..) => {
                    self.anchors.clear();
                    let (start, first) = (self.json.len(), self.next()?);
                    self.node(first, 0)?;
                    documents.push(start..self.json.len());
                }
                _ => {}
            }
        }
    }

    fn next(&mut self) -> YamlResult<Event<'a>> {
        match self.events.next() {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) => Err((error.marker().line(), format!("this is not valid YAML: {}", error.info()))),
            None => Ok(Event::StreamEnd),
        }
    }

    fn fail<T>(&self, message: impl Into<String>) -> YamlResult<T> {
        Err((self.line, message.into()))
    }

    fn note_line(&mut self) {
        let [offset, line] = [self.json.len(), self.line].map(|number| number.try_into().unwrap_or(u32::MAX));
        if self.lines.last().is_none_or(|(_, last)| *last != line) {
            self.lines.push((offset, line));
        }
    }

    fn charge(&mut self, bytes: usize) -> YamlResult {
        let Some(left) = self.budget.checked_sub(bytes) else {
            return self.fail("its aliases expand to over 8 MiB and four times the file; write the values out");
        };
        self.budget = left;
        Ok(())
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> YamlResult {
        if depth > MAX_DEPTH {
            return self.fail(format!("it is nested more than {MAX_DEPTH} levels deep; is this the right file?"));
        }
        let (start, anchor) = (self.json.len(), event.anchor_id());
        match &event {
            Event::Scalar(text, style, ..) => {
                let as_text = event.tag().is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                match (*style == ScalarStyle::Plain && !as_text).then(|| resolve(text)).flatten() {
                    Some(json) => self.json.extend(json.as_bytes()),
                    None => _ = serde_json::to_writer(&mut self.json, &**text),
                }
            }
            Event::Alias(id) => {
                let Some(size) = self.anchors.get(id).map(Vec::len) else {
                    return self.fail("this alias lies inside its own anchor; write the value out");
                };
                self.charge(size)?;
                self.json.extend(&self.anchors[id]);
            }
            Event::SequenceStart(..) => self.sequence(depth + 1)?,
            Event::MappingStart(..) => self.mapping(depth + 1)?,
            _ => return self.fail("this is not valid YAML: a value is missing"),
        }
        if let Some(id) = anchor {
            self.charge(self.json.len() - start)?;
            self.anchors.insert(id, self.json[start..].to_vec());
        }
        Ok(())
    }

    fn close(&mut self, bracket: u8) {
        self.json.pop_if(|last| *last == b',');
        self.json.push(bracket);
    }

    fn sequence(&mut self, depth: usize) -> YamlResult {
        self.note_line();
        self.json.push(b'[');
        loop {
            match self.next()? {
                Event::SequenceEnd => break,
                item => {
                    self.note_line();
                    self.node(item, depth)?;
                    self.json.push(b',');
                }
            }
        }
        self.close(b']');
        Ok(())
    }

    fn mapping(&mut self, depth: usize) -> YamlResult {
        self.note_line();
        self.json.push(b'{');
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        loop {
            let (key, start) = (self.next()?, self.json.len());
            match &key {
                Event::MappingEnd => break,
                Event::Scalar(text, ScalarStyle::Plain, ..) if text == "<<" => {
                    let (noted, sources) = (self.lines.len(), self.next()?);
                    self.node(sources, depth)?;
                    self.lines.truncate(noted);
                    merged.push(self.json.split_off(start));
                    continue;
                }
                Event::Scalar(text, ..) => {
                    self.note_line();
                    _ = serde_json::to_writer(&mut self.json, &**text);
                    self.anchors.extend(key.anchor_id().map(|id| (id, self.json[start..].to_vec())));
                }
                Event::Alias(id) if self.anchors.get(id).is_some_and(|json| json.starts_with(b"\"")) => {
                    self.node(key, depth)?;
                }
                _ => return self.fail("a key must be a plain word"),
            }
            let (key, line, value) = (start..self.json.len(), self.line, self.next()?);
            self.json.push(b':');
            self.node(value, depth)?;
            self.json.push(b',');
            entries.push(MappingEntry { key, end: self.json.len(), line });
        }
        self.keep_last_of_each_key(&mut entries);
        if !merged.is_empty() {
            self.merge(&merged, &entries)?;
        }
        self.close(b'}');
        Ok(())
    }

    /// Earlier entries are blanked, so that offsets stay true.
    fn keep_last_of_each_key(&mut self, entries: &mut [MappingEntry]) {
        entries.sort_by(|a, b| self.json[a.key.clone()].cmp(&self.json[b.key.clone()]));
        for pair in entries.windows(2) {
            let key = &self.json[pair[1].key.clone()];
            if self.json[pair[0].key.clone()] == *key {
                self.duplicate_keys.push((pair[1].line, String::from_utf8_lossy(key).into()));
                self.json[pair[0].key.start..pair[0].end].fill(b' ');
            }
        }
    }

    /// A mapping's own keys win, and then the first source's.
    fn merge(&mut self, merged: &[Vec<u8>], own: &[MappingEntry]) -> YamlResult {
        type Fields<'t> = BTreeMap<String, &'t RawValue>;
        let mut fields = Fields::new();
        for json in merged {
            let sources = serde_json::from_slice(json).or_else(|_| serde_json::from_slice(json).map(|one| vec![one]));
            let Ok::<Vec<Fields>, _>(sources) = sources else {
                return self.fail("<< takes a mapping or a list of mappings");
            };
            for (key, value) in sources.into_iter().flatten() {
                fields.entry(key).or_insert(value);
            }
        }
        for key in own.iter().filter_map(|entry| serde_json::from_slice::<String>(&self.json[entry.key.clone()]).ok()) {
            fields.remove(&key);
        }
        for (key, value) in fields {
            _ = serde_json::to_writer(&mut self.json, &key);
            self.json.extend([b":", value.get().as_bytes(), b","].concat());
        }
        Ok(())
    }
}

struct MappingEntry {
    key: Range<usize>,
    end: usize,
    line: usize,
}

/// The JSON of a plain scalar that is not a string.
fn resolve(text: &str) -> Option<smol_str::SmolStr> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => "null".into(),
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "y" | "Y" => "true".into(),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "n" | "N" => "false".into(),
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            number(&text.replace('_', ""))?.into()
        }
        _ => return None,
    })
}

fn number(text: &str) -> Option<String> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text.strip_prefix('+').unwrap_or(text)), |rest| (-1, rest));
    let (radix, digits) = match digits.split_at_checked(2) {
        Some(("0x", rest)) => (16, rest),
        Some(("0o", rest)) => (8, rest),
        Some(("0b", rest)) => (2, rest),
        _ => (if digits.starts_with('0') { 8 } else { 10 }, digits),
    };
    if let Some(whole) = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+')) {
        return Some((i128::from(whole) * sign).to_string());
    }
    text.parse::<f64>().ok().filter(|float| float.is_finite()).map(|float| float.to_string())
}
