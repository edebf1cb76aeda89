//! Caches each node's result for each equivalence class of pods, so that an extender call costs only the nodes that
//! have changed. A Binding is always checked afresh.

use foldhash::HashMap;

use super::MonotonicTime;
use super::filter::FilterContext;
use super::node_cache::NodeIndex;
use super::node_info::NodeInfo;
use crate::kubelet::NumaAssignment;
use crate::model::Reason;

/// Beyond this many, the least recently used class is dropped. Each costs about 12 bytes per node.
const MAX_POD_CLASSES: usize = 128;
/// For each class of pods. Beyond this many, all are dropped.
const MAX_KUBELET_CLASSES: usize = 3000;

/// A [`Reason`] without its numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RefusalKind {
    pub code: &'static str,
    pub summary: &'static str,
    pub(super) is_about_numa_capacity: bool,
}

impl From<Reason> for RefusalKind {
    fn from(reason: Reason) -> Self {
        Self { code: reason.code(), summary: reason.summary(), is_about_numa_capacity: reason.is_about_numa_capacity() }
    }
}

/// The filter's result for one node, in four bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Pinned,
    Unpinned,
    /// With a position in [`RefusalKinds`].
    Refused(u16),
}

/// Numbers the few distinct refusals.
#[derive(Clone, Default)]
pub(super) struct RefusalKinds(Vec<RefusalKind>);

impl RefusalKinds {
    pub fn verdict(&mut self, result: Result<Option<NumaAssignment>, Reason>) -> Verdict {
        let refusal = match result {
            Ok(Some(_)) => return Verdict::Pinned,
            Ok(None) => return Verdict::Unpinned,
            Err(reason) => RefusalKind::from(reason),
        };
        let position = self.0.iter().position(|known| *known == refusal).unwrap_or_else(|| {
            self.0.push(refusal);
            self.0.len() - 1
        });
        Verdict::Refused(position as u16)
    }

    pub fn refusal(&self, verdict: Verdict) -> Option<RefusalKind> {
        if let Verdict::Refused(position) = verdict { Some(self.0[usize::from(position)]) } else { None }
    }
}

/// Changes whenever a cached result for the node may be stale. Small, so that thousands fit in the processor's cache.
#[derive(Clone, Copy, Default)]
pub(super) struct NodeGeneration {
    /// `None` while pods are on their way in or out, or the node is known only by name.
    generation: Option<u32>,
    is_reported: bool,
    last_heartbeat: Option<MonotonicTime>,
}

impl NodeGeneration {
    pub fn of(node: &NodeInfo) -> Self {
        let is_reported = node.reported.is_some();
        let at_rest = node.expected_pods.is_empty() && node.nominated_pods.is_empty() && node.in_flight.is_empty();
        let generation = (at_rest && (is_reported || node.object.is_some())).then_some(node.generation);
        Self { generation, is_reported, last_heartbeat: node.last_heartbeat }
    }

    /// `None` also while the node's report cannot be trusted, as that ends with no change to the node.
    pub fn if_cacheable(&self, context: FilterContext<'_>) -> Option<u32> {
        let FilterContext { settings, now, takeover_ends, .. } = context;
        let is_trusted = || now >= takeover_ends && !settings.is_heartbeat_overdue(self.last_heartbeat, now);
        self.generation.filter(|_| !self.is_reported || is_trusted())
    }
}

/// The most recently used class comes last.
#[derive(Clone)]
pub(super) struct FilterCache<T>(Vec<CachedResults<T>>);

#[derive(Clone)]
pub(super) struct CachedResults<T> {
    pod_hash: u64,
    /// Each with the generation of the node that gave it.
    by_node: Vec<Option<(u32, T)>>,
    by_kubelet: ResultsByKubelet<T>,
}

/// Results by a kubelet's equivalence hash, from whichever node.
#[derive(Clone)]
pub(super) struct ResultsByKubelet<T>(HashMap<u64, T>);

impl<T> Default for FilterCache<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> FilterCache<T> {
    pub fn for_pod(&mut self, pod_hash: u64) -> &mut CachedResults<T> {
        if let Some(position) = self.0.iter().rposition(|results| results.pod_hash == pod_hash) {
            self.0[position..].rotate_left(1);
        } else {
            if self.0.len() == MAX_POD_CLASSES {
                self.0.remove(0);
            }
            self.0.push(CachedResults {
                pod_hash,
                by_node: Vec::new(),
                by_kubelet: ResultsByKubelet(HashMap::default()),
            });
        }
        let last = self.0.len() - 1;
        &mut self.0[last]
    }
}

impl<T: Copy> CachedResults<T> {
    pub fn get(&mut self, index: NodeIndex, generation: u32, compute: impl FnOnce(&mut ResultsByKubelet<T>) -> T) -> T {
        if self.by_node.len() <= index.0 {
            self.by_node.resize(index.0 + 1, None);
        }
        match self.by_node[index.0] {
            Some((cached, result)) if cached == generation => result,
            _ => self.by_node[index.0].insert((generation, compute(&mut self.by_kubelet))).1,
        }
    }
}

impl<T: Copy> ResultsByKubelet<T> {
    pub fn get(&mut self, equivalence_hash: Option<u64>, compute: impl FnOnce() -> T) -> T {
        let Some(equivalence_hash) = equivalence_hash else { return compute() };
        if self.0.len() >= MAX_KUBELET_CLASSES {
            self.0.clear();
        }
        *self.0.entry(equivalence_hash).or_insert_with(compute)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_lasts_until_its_node_changes_or_its_class_is_the_least_recently_used() {
        let mut cache = FilterCache::default();
        let mut look_up = |class, generation, truth: bool| {
            let results = cache.for_pod(class);
            let known = results.by_node.get(3).copied().flatten().is_some();
            assert_eq!(results.get(NodeIndex(3), generation, |_| truth), truth);
            known
        };
        assert!(!look_up(0, 1, true));
        assert!(look_up(0, 2, false));
        for class in 1..MAX_POD_CLASSES as u64 {
            assert!(!look_up(class, 2, true));
        }
        assert!(look_up(0, 2, false));
        assert!(!look_up(1000, 2, true));
        assert!(!look_up(1, 2, true));
    }
}
