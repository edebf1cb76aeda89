//! Remembers what each node answered for each kind of pod, so that a question costs only the nodes that changed.
//!
//! It serves the extender alone. The gate always judges afresh.

use foldhash::HashMap;

use super::node_fit::FilterContext;
use super::node_info::NodeInfo;
use super::{MonotonicTime, NodeIndex};
use crate::model::Reason;

/// The kind that was asked about longest ago makes room. Each costs about 12 bytes per node.
const MAX_POD_CLASSES: usize = 128;
/// For each kind. Beyond this many, all are forgotten.
const MAX_KUBELET_CLASSES: usize = 3000;

/// A [`Reason`] without its numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RefusalKind {
    pub code: &'static str,
    pub summary: &'static str,
    pub(super) is_about_numa_room: bool,
}

impl From<Reason> for RefusalKind {
    fn from(reason: Reason) -> Self {
        Self { code: reason.code(), summary: reason.summary(), is_about_numa_room: reason.is_about_numa_room() }
    }
}

/// Gives each of the few distinct refusals a number.
#[derive(Clone, Default)]
pub(super) struct RefusalKinds(Vec<RefusalKind>);

impl RefusalKinds {
    pub fn number(&mut self, refusal: RefusalKind) -> u16 {
        let known = self.0.iter().position(|known| *known == refusal);
        known.unwrap_or_else(|| {
            self.0.push(refusal);
            self.0.len() - 1
        }) as u16
    }

    pub fn get(&self, number: u16) -> RefusalKind {
        self.0[usize::from(number)]
    }
}

/// The little of a node that tells whether its last answer holds. Thousands of these fit in the processor's cache.
#[derive(Clone, Copy, Default)]
pub(super) struct NodeGeneration {
    /// `None` while pods are on their way in or out, or the node is known only by name.
    generation: Option<u32>,
    is_reported: bool,
    last_heartbeat: Option<MonotonicTime>,
}

impl NodeGeneration {
    pub fn of(node: &NodeInfo) -> Self {
        let (transit, is_reported) = (&node.in_flight, node.reported.is_some());
        let at_rest = (node.expected_pods.is_empty() && node.nominated_pods.is_empty())
            && (transit.arriving.is_empty() && transit.unknown_arrivals == 0 && transit.terminating.is_empty());
        let version = (at_rest && (is_reported || node.object.is_some())).then_some(node.generation);
        Self { generation: version, is_reported, last_heartbeat: node.last_heartbeat }
    }

    /// The node's version, if that and the kind of pod alone decide what it says of a pod without a seat.
    pub fn cacheable_generation(&self, context: FilterContext<'_>) -> Option<u32> {
        let is_trusted = || context.now >= context.takeover_ends && !context.is_heartbeat_overdue(self.last_heartbeat);
        self.generation.filter(|_| !self.is_reported || is_trusted())
    }
}

/// The latest kind comes last.
#[derive(Clone)]
pub(super) struct FilterCache<T>(Vec<CachedResults<T>>);

#[derive(Clone)]
pub(super) struct CachedResults<T> {
    pod_hash: u64,
    /// With the version of the node that gave it.
    by_node: Vec<Option<(u32, T)>>,
    by_kubelet: ResultsByKubelet<T>,
}

/// By the likeness of a kubelet: what it answered, on whichever node.
#[derive(Clone)]
pub(super) struct ResultsByKubelet<T>(HashMap<u64, T>);

impl<T> Default for FilterCache<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> FilterCache<T> {
    pub fn take(&mut self, kind: u64) -> CachedResults<T> {
        let known = self.0.iter().rposition(|answers| answers.pod_hash == kind);
        let blank =
            || CachedResults { pod_hash: kind, by_node: Vec::new(), by_kubelet: ResultsByKubelet(HashMap::default()) };
        known.map_or_else(blank, |index| self.0.remove(index))
    }

    pub fn put_back(&mut self, answers: CachedResults<T>) {
        if self.0.len() == MAX_POD_CLASSES {
            self.0.remove(0);
        }
        self.0.push(answers);
    }
}

impl<T: Copy> CachedResults<T> {
    pub fn get(&mut self, index: NodeIndex, version: u32, work_out: impl FnOnce(&mut ResultsByKubelet<T>) -> T) -> T {
        if self.by_node.len() <= index {
            self.by_node.resize(index + 1, None);
        }
        if let Some((_, answer)) = self.by_node[index].filter(|(known, _)| *known == version) {
            return answer;
        }
        self.by_node[index].insert((version, work_out(&mut self.by_kubelet))).1
    }
}

impl<T: Copy> ResultsByKubelet<T> {
    pub fn get(&mut self, equivalence_hash: Option<u64>, work_out: impl FnOnce() -> T) -> T {
        let Some(equivalence_hash) = equivalence_hash else { return work_out() };
        if self.0.len() >= MAX_KUBELET_CLASSES {
            self.0.clear();
        }
        *self.0.entry(equivalence_hash).or_insert_with(work_out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_lasts_until_its_node_changes_or_its_kind_is_the_oldest() {
        let mut memo = FilterCache::default();
        let mut ask = |kind, version, truth: bool| {
            let mut answers = memo.take(kind);
            let known = answers.by_node.get(3).copied().flatten().is_some();
            assert_eq!(answers.get(3, version, |_| truth), truth);
            memo.put_back(answers);
            known
        };
        assert!(!ask(0, 1, true));
        assert!(ask(0, 2, false));
        (1..MAX_POD_CLASSES as u64).for_each(|kind| assert!(!ask(kind, 2, true)));
        assert!(ask(0, 2, false));
        assert!(!ask(1000, 2, true));
        assert!(!ask(1, 2, true));
    }
}
