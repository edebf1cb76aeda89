//! The line of a file that each part of its JSON came from.

use std::collections::BTreeMap;
use std::ops::Range;

use parking_lot::Mutex;
use serde_json::value::RawValue;

use super::Location;
use crate::model::Name;

/// A search reads this many lengths at most.
const MAX_RUN: usize = 128;

/// Where each value of an object or a list is written, by its key or index.
type Children = BTreeMap<String, Range<usize>>;

/// It does not keep the JSON: each object has its own part, and that part's offset.
#[derive(Debug)]
pub struct SourceFile {
    pub file: Name,
    runs: Vec<LineRun>,
    /// Of each line but the last of each run. A large file has millions of lines.
    lengths: Vec<u8>,
    /// By the offset of their parent. An object with thousands of faults is then parsed once, not once for each.
    children: Mutex<BTreeMap<usize, Children>>,
}

/// Short lines that follow each other.
#[derive(Debug)]
struct LineRun {
    offset: u32,
    line: u32,
    /// In `lengths`.
    first: usize,
}

impl SourceFile {
    /// `lines` are offsets in the JSON, in order, each with the line of the file that begins there.
    pub fn new(file: &str, lines: impl IntoIterator<Item = (u32, u32)>) -> Self {
        let (mut runs, mut lengths, mut last) = (Vec::<LineRun>::new(), Vec::new(), (0_u32, 0_u32));
        for (offset, line) in lines {
            let has_room = runs.last().is_some_and(|run| lengths.len() - run.first < MAX_RUN);
            match offset.checked_sub(last.0).and_then(|length| u8::try_from(length).ok()) {
                Some(length) if has_room && line.checked_sub(last.1) == Some(1) => lengths.push(length),
                _ => runs.push(LineRun { offset, line, first: lengths.len() }),
            }
            last = (offset, line);
        }
        Self { file: file.into(), runs, lengths, children: Mutex::default() }
    }

    pub fn line_at(&self, offset: usize) -> usize {
        let after = self.runs.partition_point(|run| run.offset as usize <= offset);
        let Some(run) = self.runs[..after].last() else { return 1 };
        let end = self.runs.get(after).map_or(self.lengths.len(), |next| next.first);
        let starts = self.lengths[run.first..end].iter().scan(run.offset as usize, |start, length| {
            *start += usize::from(*length);
            Some(*start)
        });
        run.line as usize + starts.take_while(|start| *start <= offset).count()
    }

    /// `object` is the JSON at the offset `start`.
    pub fn locate(&self, start: usize, object: &str, mut field: &str) -> Location {
        let (mut offset, mut here) = (start, start..start + object.len());
        let mut known = self.children.lock();
        while !field.is_empty() {
            let json = &object[here.start - start..here.end - start];
            let children = known.entry(here.start).or_insert_with(|| children_of(here.start, json));
            // Keys may have dots in them, so the longest one that the path goes on with is taken.
            let rest = field.strip_prefix(['.', '[']).unwrap_or(field);
            let ends = [rest.len()].into_iter().chain(rest.rmatch_indices(['.', '[', ']']).map(|(end, _)| end));
            let found = ends.filter(|end| *end > 0).find_map(|end| Some((end, children.get(&rest[..end])?)));
            let Some((end, child)) = found else { break };
            // The byte before a key's value is still on the key's line.
            offset = child.start - usize::from(json.starts_with('{'));
            (here, field) = (child.clone(), rest[end..].trim_start_matches(']'));
        }
        Location { file: self.file.clone(), line: self.line_at(offset) }
    }
}

/// `part` must be a slice of `whole`.
pub(super) fn range_in(whole: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

fn children_of(start: usize, parent: &str) -> Children {
    let values = serde_json::from_str::<BTreeMap<String, &RawValue>>(parent).unwrap_or_else(|_| {
        let items = serde_json::from_str::<Vec<&RawValue>>(parent).unwrap_or_default();
        items.into_iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
    });
    let ranges = values.into_iter().map(|(key, value)| (key, range_in(parent, value.get())));
    ranges.map(|(key, range)| (key, start + range.start..start + range.end)).collect()
}

#[cfg(test)]
mod tests {
    use super::SourceFile;

    #[test]
    fn each_offset_has_the_line_that_a_plain_search_finds() {
        let (mut random, mut lines) = (fastrand::Rng::with_seed(1), vec![(3, 2)]);
        for index in 0..1000 {
            let is_odd = index > 300 && random.u8(..10) == 0;
            let (length, skipped) = if is_odd { (random.u32(250..260), random.u32(..2)) } else { (random.u32(..9), 0) };
            lines.push((lines[index].0 + length, lines[index].1 + 1 + skipped));
        }
        let source = SourceFile::new("file", lines.clone());
        for offset in 0..lines[1000].0 + 5 {
            let line = lines[..lines.partition_point(|(start, _)| *start <= offset)].last().map_or(1, |it| it.1);
            assert_eq!(source.line_at(offset as usize), line as usize, "at {offset}");
        }
    }
}
