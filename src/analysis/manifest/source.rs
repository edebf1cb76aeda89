//! A file as JSON, which knows the line of each field.

use std::collections::BTreeMap;
use std::ops::Range;

use parking_lot::Mutex;
use serde_json::value::RawValue;

use super::Location;
use crate::model::Name;

/// Where each value of an object or a list is written, by its key or index.
type Children = BTreeMap<String, Range<usize>>;

#[derive(Debug)]
pub struct SourceFile {
    pub file: Name,
    pub json: String,
    /// Offsets in `json`, in order, each with the line of the file that begins there.
    lines: Vec<(u32, u32)>,
    /// By the offset of their parent. An object with thousands of faults is then parsed once, not once for each.
    children: Mutex<BTreeMap<usize, Children>>,
}

impl SourceFile {
    pub fn new(file: &str, json: String, lines: Vec<(u32, u32)>) -> Self {
        Self { file: file.into(), json, lines, children: Mutex::default() }
    }

    pub fn unlocated(json: String) -> Self {
        Self::new("", json, Vec::new())
    }

    pub fn offset_of(&self, part: &str) -> usize {
        part.as_ptr().addr() - self.json.as_ptr().addr()
    }

    pub fn line_at(&self, offset: usize) -> usize {
        let after = self.lines.partition_point(|(start, _)| *start as usize <= offset);
        after.checked_sub(1).map_or(1, |index| self.lines[index].1 as usize)
    }

    pub fn locate(&self, object: Range<usize>, mut field: &str) -> Location {
        let (mut offset, mut here) = (object.start, object);
        let mut known = self.children.lock();
        while !field.is_empty() {
            let children = known.entry(here.start).or_insert_with(|| self.children_of(&self.json[here.clone()]));
            // Keys may have dots in them, so the longest one that the path goes on with is taken.
            let rest = field.strip_prefix(['.', '[']).unwrap_or(field);
            let ends = [rest.len()].into_iter().chain(rest.rmatch_indices(['.', '[', ']']).map(|(end, _)| end));
            let found = ends.filter(|end| *end > 0).find_map(|end| Some((end, children.get(&rest[..end])?)));
            let Some((end, child)) = found else { break };
            // The byte before a key's value is still on the key's line.
            offset = child.start - usize::from(self.json[here].starts_with('{'));
            (here, field) = (child.clone(), rest[end..].trim_start_matches(']'));
        }
        Location { file: self.file.clone(), line: self.line_at(offset) }
    }

    fn children_of(&self, parent: &str) -> Children {
        let values = serde_json::from_str::<BTreeMap<String, &RawValue>>(parent).unwrap_or_else(|_| {
            let items = serde_json::from_str::<Vec<&RawValue>>(parent).unwrap_or_default();
            items.into_iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        });
        let range = |value: &str| self.offset_of(value)..self.offset_of(value) + value.len();
        values.into_iter().map(|(key, value)| (key, range(value.get()))).collect()
    }
}
