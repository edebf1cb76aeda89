//! Caches each node's result for each equivalence class of pods, so that an extender call costs only the nodes that
//! have changed. A Binding is always checked afresh.

use foldhash::HashMap;

use super::MonotonicTime;
use super::node_cache::NodeIndex;
use super::node_info::NodeInfo;
use crate::kubelet::NumaAssignment;
use crate::model::Reason;

/// Beyond this many, the least recently used class is dropped. Each costs about 12 bytes per node.
const MAX_POD_CLASSES: usize = 128;
/// For each class of pods. Beyond this many, all are dropped.
const MAX_NODE_CLASSES: usize = 3000;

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
    pub fn if_cacheable(&self, oldest_heartbeat: MonotonicTime) -> Option<u32> {
        match self.last_heartbeat {
            _ if !self.is_reported => self.generation,
            Some(renewed_at) if renewed_at >= oldest_heartbeat => self.generation,
            _ => None,
        }
    }
}

/// Keeps a `T` for each node, and a `C` for each class of nodes. The most recently used class of pods comes last.
#[derive(Clone)]
pub(super) struct FilterCache<T, C = T>(Vec<CachedResults<T, C>>);

#[derive(Clone)]
pub(super) struct CachedResults<T, C> {
    pod_hash: u64,
    /// Each with the generation of the node that gave it.
    by_node: Vec<Option<(u32, T)>>,
    by_class: ResultsByClass<C>,
}

/// Results by a [class of nodes](super::node_class), from whichever node.
#[derive(Clone)]
pub(super) struct ResultsByClass<C>(HashMap<u64, C>);

impl<T, C> Default for FilterCache<T, C> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy, C> FilterCache<T, C> {
    /// With room for this many nodes.
    pub fn for_pod(&mut self, pod_hash: u64, nodes: usize) -> &mut CachedResults<T, C> {
        if let Some(position) = self.0.iter().rposition(|results| results.pod_hash == pod_hash) {
            self.0[position..].rotate_left(1);
        } else {
            if self.0.len() == MAX_POD_CLASSES {
                self.0.remove(0);
            }
            self.0.push(CachedResults { pod_hash, by_node: Vec::new(), by_class: ResultsByClass(HashMap::default()) });
        }
        let last = self.0.len() - 1;
        let results = &mut self.0[last];
        results.by_node.reserve_exact(nodes.saturating_sub(results.by_node.len()));
        results.by_node.resize(nodes, None);
        results
    }
}

impl<T: Copy, C> CachedResults<T, C> {
    pub fn get(&mut self, index: NodeIndex, generation: u32, compute: impl FnOnce(&mut ResultsByClass<C>) -> T) -> T {
        match &mut self.by_node[index.0] {
            Some((cached, result)) if *cached == generation => *result,
            entry => entry.insert((generation, compute(&mut self.by_class))).1,
        }
    }
}

impl<C: Copy> ResultsByClass<C> {
    pub fn get(&mut self, class: Option<u64>, compute: impl FnOnce() -> C) -> C {
        let Some(class) = class else { return compute() };
        if self.0.len() >= MAX_NODE_CLASSES {
            self.0.clear();
        }
        *self.0.entry(class).or_insert_with(compute)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_lasts_until_its_node_changes_or_its_class_is_the_least_recently_used() {
        let mut cache = FilterCache::<bool>::default();
        let mut look_up = |class, generation, truth: bool| {
            let results = cache.for_pod(class, 4);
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
