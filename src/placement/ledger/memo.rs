//! Remembers what each node answered for each kind of pod, so that a question costs only the nodes that changed.
//!
//! It serves the extender alone. The gate always judges afresh.

use foldhash::HashMap;

use super::Slot;
use crate::model::Reason;
use crate::placement::Moment;
use crate::placement::fit::Context;
use crate::placement::node::Node;

/// The kind that was asked about longest ago makes room. Each costs about 12 bytes per node.
const MOST_KINDS: usize = 128;
/// For each kind. Beyond this many, all are forgotten.
const MOST_LIKENESSES: usize = 3000;

/// A [`Reason`] without its numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Refusal {
    pub code: &'static str,
    pub summary: &'static str,
    pub(super) is_about_numa_room: bool,
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self { code: reason.code(), summary: reason.summary(), is_about_numa_room: reason.is_about_numa_room() }
    }
}

/// Gives each of the few distinct refusals a number.
#[derive(Default)]
pub(super) struct Refusals(Vec<Refusal>);

impl Refusals {
    pub fn number(&mut self, refusal: Refusal) -> u16 {
        let known = self.0.iter().position(|known| *known == refusal);
        known.unwrap_or_else(|| {
            self.0.push(refusal);
            self.0.len() - 1
        }) as u16
    }

    pub fn get(&self, number: u16) -> Refusal {
        self.0[usize::from(number)]
    }
}

/// The little of a node that tells whether its last answer holds. Thousands of these fit in the processor's cache.
#[derive(Clone, Copy, Default)]
pub(super) struct Glance {
    /// `None` while pods are on their way in or out, or the node is known only by name.
    version: Option<u32>,
    is_reported: bool,
    heard_at: Option<Moment>,
}

impl Glance {
    pub fn at(node: &Node) -> Self {
        let (transit, is_reported) = (&node.transit, node.reported.is_some());
        let at_rest = (node.line.is_empty() && node.nominees.is_empty())
            && (transit.arriving.is_empty() && transit.unknown_arrivals == 0 && transit.ending.is_empty());
        let version = (at_rest && (is_reported || node.object.is_some())).then_some(node.version);
        Self { version, is_reported, heard_at: node.heard_at }
    }

    /// The node's version, if that and the kind of pod alone decide what it says of a pod without a seat.
    pub fn settled_version(&self, context: Context<'_>) -> Option<u32> {
        let is_trusted = || context.now >= context.takeover_ends && !context.is_silent(self.heard_at);
        self.version.filter(|_| !self.is_reported || is_trusted())
    }
}

/// The latest kind comes last.
pub(super) struct Memo<T>(Vec<Answers<T>>);

pub(super) struct Answers<T> {
    kind: u64,
    /// With the version of the node that gave it.
    by_slot: Vec<Option<(u32, T)>>,
    alike: Alike<T>,
}

/// By the likeness of a kubelet: what it answered, on whichever node.
pub(super) struct Alike<T>(HashMap<u64, T>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Memo<T> {
    pub fn take(&mut self, kind: u64) -> Answers<T> {
        let known = self.0.iter().rposition(|answers| answers.kind == kind);
        let blank = || Answers { kind, by_slot: Vec::new(), alike: Alike(HashMap::default()) };
        known.map_or_else(blank, |index| self.0.remove(index))
    }

    pub fn put_back(&mut self, answers: Answers<T>) {
        if self.0.len() == MOST_KINDS {
            self.0.remove(0);
        }
        self.0.push(answers);
    }
}

impl<T: Copy> Answers<T> {
    pub fn get(&mut self, slot: Slot, version: u32, work_out: impl FnOnce(&mut Alike<T>) -> T) -> T {
        if self.by_slot.len() <= slot {
            self.by_slot.resize(slot + 1, None);
        }
        if let Some((_, answer)) = self.by_slot[slot].filter(|(known, _)| *known == version) {
            return answer;
        }
        self.by_slot[slot].insert((version, work_out(&mut self.alike))).1
    }
}

impl<T: Copy> Alike<T> {
    pub fn get(&mut self, likeness: Option<u64>, work_out: impl FnOnce() -> T) -> T {
        let Some(likeness) = likeness else { return work_out() };
        if self.0.len() >= MOST_LIKENESSES {
            self.0.clear();
        }
        *self.0.entry(likeness).or_insert_with(work_out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_lasts_until_its_node_changes_or_its_kind_is_the_oldest() {
        let mut memo = Memo::default();
        let mut ask = |kind, version, truth: bool| {
            let mut answers = memo.take(kind);
            let known = answers.by_slot.get(3).copied().flatten().is_some();
            assert_eq!(answers.get(3, version, |_| truth), truth);
            memo.put_back(answers);
            known
        };
        assert!(!ask(0, 1, true));
        assert!(ask(0, 2, false));
        (1..MOST_KINDS as u64).for_each(|kind| assert!(!ask(kind, 2, true)));
        assert!(ask(0, 2, false));
        assert!(!ask(1000, 2, true));
        assert!(!ask(1, 2, true));
    }
}
