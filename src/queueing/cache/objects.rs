//! Everything that administrators have set up, by name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::cohort_tree::CohortTree;
use super::spec::{ClusterQueueInfo, CohortInfo, FlavorInfo, LocalQueueInfo};
use crate::api::kueue::{Admission, StopPolicy};
use crate::model::reason::InactiveReason;
use crate::model::selector::{Labels, Selector};
use crate::model::{Name, NamespacedName, Resources};
use crate::queueing::tas::requests::{TasFlavor, TasFlavors};
use crate::queueing::workload::pod_requests::LimitRangeItem;
use crate::topology::FlavorTopology;

/// Bounds every walk up or down a tree.
const MAX_LEVELS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum HierarchyKey {
    Cohort(Name),
    Queue(Name),
}

#[derive(Clone, Debug, Default)]
pub struct QueueObjects {
    pub queues: BTreeMap<Name, Arc<ClusterQueueInfo>>,
    pub cohorts: BTreeMap<Name, CohortInfo>,
    /// By the name of the parent, which need not exist as an object.
    children: BTreeMap<Name, BTreeSet<HierarchyKey>>,
    pub flavors: BTreeMap<Name, FlavorInfo>,
    /// The levels of each.
    pub topologies: BTreeMap<Name, Vec<Name>>,
    pub checks: BTreeMap<Name, AdmissionCheckInfo>,
    pub local_queues: BTreeMap<NamespacedName, LocalQueueInfo>,
    pub namespaces: BTreeMap<Name, Labels>,
    pub limit_ranges: BTreeMap<NamespacedName, Vec<LimitRangeItem>>,
    /// By RuntimeClass.
    pub overheads: BTreeMap<Name, Resources>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AdmissionCheckInfo {
    pub active: bool,
    /// Whether it makes the nodes that a Workload will run on.
    pub provisions: bool,
}

/// Sets or removes an entry. Returns whether that changed anything.
pub fn put<K: Ord + Clone, V: PartialEq>(map: &mut BTreeMap<K, V>, key: &K, value: Option<V>) -> bool {
    let changed = map.get(key) != value.as_ref();
    match value {
        Some(value) if changed => drop(map.insert(key.clone(), value)),
        Some(_) => {}
        None => drop(map.remove(key)),
    }
    changed
}

impl QueueObjects {
    /// Returns whether anything changed.
    pub fn set_queue(&mut self, name: &Name, spec: Option<ClusterQueueInfo>) -> bool {
        self.relink(HierarchyKey::Queue(name.clone()), |objects| put(&mut objects.queues, name, spec.map(Arc::new)))
    }

    /// Returns whether anything changed.
    pub fn set_cohort(&mut self, name: &Name, spec: Option<CohortInfo>) -> bool {
        self.relink(HierarchyKey::Cohort(name.clone()), |objects| put(&mut objects.cohorts, name, spec))
    }

    fn relink(&mut self, node: HierarchyKey, change: impl FnOnce(&mut Self) -> bool) -> bool {
        if let Some(parent) = self.parent_of(&node).cloned() {
            let siblings = self.children.entry(parent.clone()).or_default();
            siblings.remove(&node);
            if siblings.is_empty() {
                self.children.remove(&parent);
            }
        }
        let changed = change(self);
        if let Some(parent) = self.parent_of(&node).cloned() {
            self.children.entry(parent).or_default().insert(node);
        }
        changed
    }

    fn parent_of(&self, node: &HierarchyKey) -> Option<&Name> {
        match node {
            HierarchyKey::Cohort(name) => self.cohorts.get(name)?.parent.as_ref(),
            HierarchyKey::Queue(name) => self.queues.get(name)?.cohort.as_ref(),
        }
    }

    fn ancestors(&self, node: &HierarchyKey) -> impl Iterator<Item = &Name> + use<'_> {
        std::iter::successors(self.parent_of(node), |name| self.cohorts.get(*name)?.parent.as_ref())
    }

    fn is_rootless(&self, node: &HierarchyKey) -> bool {
        self.ancestors(node).nth(MAX_LEVELS).is_some()
    }

    /// A queue whose ancestors never end stands alone; such a cohort is in no tree, like a node that does not exist.
    pub fn root_of(&self, node: &HierarchyKey) -> Option<HierarchyKey> {
        let rootless = self.is_rootless(node);
        let exists = match node {
            HierarchyKey::Cohort(name) => {
                !rootless && (self.cohorts.contains_key(name) || self.children.contains_key(name))
            }
            HierarchyKey::Queue(name) => self.queues.contains_key(name),
        };
        let top = if rootless { None } else { self.ancestors(node).last() };
        exists.then(|| top.map_or_else(|| node.clone(), |name| HierarchyKey::Cohort(name.clone())))
    }

    /// The node and everything below it, even in a cycle.
    pub fn subtree(&self, node: &HierarchyKey) -> BTreeSet<HierarchyKey> {
        let (mut found, mut open) = (BTreeSet::new(), vec![node]);
        while let Some(node) = open.pop() {
            if let (true, HierarchyKey::Cohort(name)) = (found.insert(node.clone()), node) {
                open.extend(self.children.get(name).into_iter().flatten());
            }
        }
        found
    }

    /// The tree below a root, with nobody in it. All of its cohorts come before its queues.
    pub fn build_tree(&self, root: &HierarchyKey) -> CohortTree {
        let (mut tree, implicit) = (CohortTree::default(), CohortInfo::default());
        let (mut open, mut queues) = (vec![(root, None)], Vec::new());
        while let Some((node, parent)) = open.pop() {
            match node {
                HierarchyKey::Queue(name) => queues.extend(self.queues.get(name).map(|spec| (name, parent, spec))),
                HierarchyKey::Cohort(name) => {
                    let spec = self.cohorts.get(name).unwrap_or(&implicit);
                    let id = tree.quota.add_node(name.clone(), parent, spec.weight, &spec.groups);
                    let children = self.children.get(name).into_iter().flatten().rev();
                    open.extend(children.filter(|child| !self.is_rootless(child)).map(|child| (child, Some(id))));
                }
            }
        }
        for (name, parent, spec) in queues {
            tree.add_queue(
                name.clone(),
                parent,
                spec.clone(),
                self.inactivity(name, spec),
                self.grounds(spec.flavors(), Some(spec)),
            );
        }
        tree.quota.seal();
        tree
    }

    fn inactivity(&self, name: &Name, spec: &ClusterQueueInfo) -> Option<InactiveReason> {
        let node = HierarchyKey::Queue(name.clone());
        let topologies = || spec.flavors().filter_map(|name| self.flavors.get(name)?.topology.as_ref());
        let check = |state| {
            spec.checks.iter().map(|(name, _)| name).find(|name| self.checks.get(*name).map(|it| it.active) == state)
        };
        let cohort_defect = |name: &Name| Some(format!("Cohort {name}: {}", self.cohorts.get(name)?.defect.as_ref()?));
        (spec.terminating.then_some(InactiveReason::Terminating))
            .or((spec.stop != StopPolicy::None).then_some(InactiveReason::Stopped))
            .or_else(|| spec.defect.clone().map(InactiveReason::Invalid))
            .or_else(|| {
                spec.flavors()
                    .find(|name| !self.flavors.contains_key(*name))
                    .cloned()
                    .map(InactiveReason::FlavorMissing)
            })
            .or_else(|| check(None).cloned().map(InactiveReason::CheckMissing))
            .or_else(|| check(Some(false)).cloned().map(InactiveReason::CheckInactive))
            .or_else(|| {
                topologies()
                    .find(|name| !self.topologies.contains_key(*name))
                    .cloned()
                    .map(InactiveReason::TopologyMissing)
            })
            .or_else(|| spec.cohort.clone().filter(|_| self.is_rootless(&node)).map(InactiveReason::CohortCycle))
            .or_else(|| self.ancestors(&node).find_map(cohort_defect).map(InactiveReason::Invalid))
    }

    fn grounds<'a>(&self, flavors: impl Iterator<Item = &'a Name>, queue: Option<&ClusterQueueInfo>) -> TasFlavors {
        let flavors: Vec<_> = flavors.filter_map(|name| self.flavors.get_key_value(name)).collect();
        if flavors.iter().all(|(_, flavor)| flavor.topology.is_none()) {
            return TasFlavors::default();
        }
        let grounds = flavors.into_iter().map(|(name, flavor)| {
            let topology = flavor.topology.as_ref().and_then(|topology| self.topologies.get_key_value(topology));
            let terrain = topology.map(|(topology, levels)| {
                let (topology, levels, labels) = (topology.clone(), levels.clone(), flavor.labels.clone());
                Arc::new(FlavorTopology { flavor: name.clone(), topology, labels, levels })
            });
            let mut checks =
                queue.iter().flat_map(|queue| &queue.checks).filter(|(_, on)| on.is_empty() || on.contains(name));
            let provisioned = checks.any(|(check, _)| self.checks.get(check).is_some_and(|check| check.provisions));
            TasFlavor { name: name.clone(), flavor: flavor.clone(), topology: terrain, provisioned }
        });
        TasFlavors(grounds.collect())
    }

    /// Running work can outlive its flavor's entry in the queue, and the queue itself.
    pub fn queue_flavors(&self, admission: &Admission) -> TasFlavors {
        let queue = self.queues.get(admission.cluster_queue.as_str()).map(Arc::as_ref);
        let assigned = admission.pod_set_assignments.iter().flat_map(|set| set.flavors.values());
        let assigned: BTreeSet<_> = assigned.map(Name::new).collect();
        self.grounds(queue.into_iter().flat_map(ClusterQueueInfo::flavors).chain(&assigned), queue)
    }

    pub fn flavors_with_topology(&self, topology: &str) -> impl Iterator<Item = &Name> {
        self.flavors
            .iter()
            .filter(move |(_, flavor)| flavor.topology.as_deref() == Some(topology))
            .map(|(name, _)| name)
    }

    /// A namespace that has not been seen yet passes only the selector that passes all.
    pub fn selects(&self, spec: &ClusterQueueInfo, namespace: &Name) -> bool {
        spec.namespaces.as_ref().is_some_and(|selector| {
            *selector == Selector::default() || self.namespaces.get(namespace).is_some_and(|it| selector.matches(it))
        })
    }

    pub fn queues_with_flavor(&self, flavor: &str) -> impl Iterator<Item = &Name> {
        self.queues.iter().filter(move |(_, spec)| spec.flavors().any(|name| name == flavor)).map(|(name, _)| name)
    }

    pub fn queues_with_check(&self, check: &str) -> impl Iterator<Item = &Name> {
        let listing = self.queues.iter().filter(move |(_, spec)| spec.checks.iter().any(|(name, _)| name == check));
        listing.map(|(name, _)| name)
    }

    /// Each rule with the name of its LimitRange.
    pub fn limit_rules(&self, namespace: &Name) -> Vec<(&Name, &LimitRangeItem)> {
        let ranges = in_namespace(&self.limit_ranges, namespace);
        ranges.flat_map(|(key, rules)| rules.iter().map(|rule| (&key.name, rule))).collect()
    }
}

pub fn in_namespace<'a, V>(
    map: &'a BTreeMap<NamespacedName, V>,
    namespace: &Name,
) -> impl Iterator<Item = (&'a NamespacedName, &'a V)> + use<'a, V> {
    let first = NamespacedName { namespace: namespace.clone(), name: Name::default() };
    map.range(first.clone()..).take_while(move |(key, _)| key.namespace == first.namespace)
}
