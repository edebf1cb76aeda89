//! Everything that administrators have set up, by name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::LocalKey;
use super::request::LimitRule;
use super::siting::{Ground, Grounds};
use super::spec::{CohortSpec, Flavor, LocalSpec, QueueSpec};
use super::tree::Tree;
use crate::api::kueue::{Admission, StopPolicy};
use crate::model::reason::Inactivity;
use crate::model::selector::{Labels, Selector};
use crate::model::{Name, Resources};
use crate::placement::topology::Terrain;

/// Bounds every walk up or down a tree.
const MOST_LEVELS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NodeKey {
    Cohort(Name),
    Queue(Name),
}

#[derive(Debug, Default)]
pub struct Catalog {
    pub queues: BTreeMap<Name, Arc<QueueSpec>>,
    pub cohorts: BTreeMap<Name, CohortSpec>,
    /// By the name of the parent, which need not exist as an object.
    children: BTreeMap<Name, BTreeSet<NodeKey>>,
    pub flavors: BTreeMap<Name, Flavor>,
    /// The levels of each.
    pub topologies: BTreeMap<Name, Vec<Name>>,
    pub checks: BTreeMap<Name, Check>,
    pub locals: BTreeMap<LocalKey, LocalSpec>,
    pub namespaces: BTreeMap<Name, Labels>,
    pub limit_ranges: BTreeMap<LocalKey, Vec<LimitRule>>,
    /// By RuntimeClass.
    pub overheads: BTreeMap<Name, Resources>,
}

#[derive(Debug, PartialEq)]
pub struct Check {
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

impl Catalog {
    /// Returns whether anything changed.
    pub fn set_queue(&mut self, name: &Name, spec: Option<QueueSpec>) -> bool {
        self.relink(NodeKey::Queue(name.clone()), |catalog| put(&mut catalog.queues, name, spec.map(Arc::new)))
    }

    /// Returns whether anything changed.
    pub fn set_cohort(&mut self, name: &Name, spec: Option<CohortSpec>) -> bool {
        self.relink(NodeKey::Cohort(name.clone()), |catalog| put(&mut catalog.cohorts, name, spec))
    }

    fn relink(&mut self, node: NodeKey, change: impl FnOnce(&mut Self) -> bool) -> bool {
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

    fn parent_of(&self, node: &NodeKey) -> Option<&Name> {
        match node {
            NodeKey::Cohort(name) => self.cohorts.get(name)?.parent.as_ref(),
            NodeKey::Queue(name) => self.queues.get(name)?.cohort.as_ref(),
        }
    }

    fn ancestors(&self, node: &NodeKey) -> impl Iterator<Item = &Name> + use<'_> {
        std::iter::successors(self.parent_of(node), |name| self.cohorts.get(*name)?.parent.as_ref())
    }

    fn is_rootless(&self, node: &NodeKey) -> bool {
        self.ancestors(node).nth(MOST_LEVELS).is_some()
    }

    /// A queue whose ancestors never end stands alone; such a cohort is in no tree, like a node that does not exist.
    pub fn root_of(&self, node: &NodeKey) -> Option<NodeKey> {
        let rootless = self.is_rootless(node);
        let exists = match node {
            NodeKey::Cohort(name) => !rootless && (self.cohorts.contains_key(name) || self.children.contains_key(name)),
            NodeKey::Queue(name) => self.queues.contains_key(name),
        };
        let top = if rootless { None } else { self.ancestors(node).last() };
        exists.then(|| top.map_or_else(|| node.clone(), |name| NodeKey::Cohort(name.clone())))
    }

    /// The node and everything below it, even in a cycle.
    pub fn subtree(&self, node: &NodeKey) -> BTreeSet<NodeKey> {
        let (mut found, mut open) = (BTreeSet::new(), vec![node]);
        while let Some(node) = open.pop() {
            if let (true, NodeKey::Cohort(name)) = (found.insert(node.clone()), node) {
                open.extend(self.children.get(name).into_iter().flatten());
            }
        }
        found
    }

    /// The tree below a root, with nobody in it. All of its cohorts come before its queues.
    pub fn plant(&self, root: &NodeKey) -> Tree {
        let (mut tree, implicit) = (Tree::default(), CohortSpec::default());
        let (mut open, mut queues) = (vec![(root, None)], Vec::new());
        while let Some((node, parent)) = open.pop() {
            match node {
                NodeKey::Queue(name) => queues.extend(self.queues.get(name).map(|spec| (name, parent, spec))),
                NodeKey::Cohort(name) => {
                    let spec = self.cohorts.get(name).unwrap_or(&implicit);
                    let id = tree.quota.add_node(name.clone(), parent, spec.weight, &spec.groups);
                    let children = self.children.get(name).into_iter().flatten().rev();
                    open.extend(children.filter(|child| !self.is_rootless(child)).map(|child| (child, Some(id))));
                }
            }
        }
        for (name, parent, spec) in queues {
            tree.add_member(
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

    fn inactivity(&self, name: &Name, spec: &QueueSpec) -> Option<Inactivity> {
        let node = NodeKey::Queue(name.clone());
        let topologies = || spec.flavors().filter_map(|name| self.flavors.get(name)?.topology.as_ref());
        let check = |state| {
            spec.checks.iter().map(|(name, _)| name).find(|name| self.checks.get(*name).map(|it| it.active) == state)
        };
        let cohort_defect = |name: &Name| Some(format!("Cohort {name}: {}", self.cohorts.get(name)?.defect.as_ref()?));
        (spec.terminating.then_some(Inactivity::Terminating))
            .or((spec.stop != StopPolicy::None).then_some(Inactivity::Stopped))
            .or_else(|| spec.defect.clone().map(Inactivity::Invalid))
            .or_else(|| {
                spec.flavors().find(|name| !self.flavors.contains_key(*name)).cloned().map(Inactivity::FlavorMissing)
            })
            .or_else(|| check(None).cloned().map(Inactivity::CheckMissing))
            .or_else(|| check(Some(false)).cloned().map(Inactivity::CheckInactive))
            .or_else(|| {
                topologies().find(|name| !self.topologies.contains_key(*name)).cloned().map(Inactivity::TopologyMissing)
            })
            .or_else(|| spec.cohort.clone().filter(|_| self.is_rootless(&node)).map(Inactivity::CohortCycle))
            .or_else(|| self.ancestors(&node).find_map(cohort_defect).map(Inactivity::Invalid))
    }

    fn grounds<'a>(&self, flavors: impl Iterator<Item = &'a Name>, queue: Option<&QueueSpec>) -> Grounds {
        let flavors: Vec<_> = flavors.filter_map(|name| self.flavors.get_key_value(name)).collect();
        if flavors.iter().all(|(_, flavor)| flavor.topology.is_none()) {
            return Grounds::default();
        }
        let grounds = flavors.into_iter().map(|(name, flavor)| {
            let topology = flavor.topology.as_ref().and_then(|topology| self.topologies.get_key_value(topology));
            let terrain = topology.map(|(topology, levels)| {
                let (topology, levels, labels) = (topology.clone(), levels.clone(), flavor.labels.clone());
                Arc::new(Terrain { flavor: name.clone(), topology, labels, levels })
            });
            let mut checks =
                queue.iter().flat_map(|queue| &queue.checks).filter(|(_, on)| on.is_empty() || on.contains(name));
            let provisioned = checks.any(|(check, _)| self.checks.get(check).is_some_and(|check| check.provisions));
            Ground { name: name.clone(), flavor: flavor.clone(), terrain, provisioned }
        });
        Grounds(grounds.collect())
    }

    /// Running work can outlive its flavor's entry in the queue, and the queue itself.
    pub fn grounds_of(&self, admission: &Admission) -> Grounds {
        let queue = self.queues.get(admission.cluster_queue.as_str()).map(Arc::as_ref);
        let assigned = admission.pod_set_assignments.iter().flat_map(|set| set.flavors.values());
        let assigned: BTreeSet<_> = assigned.map(Name::new).collect();
        self.grounds(queue.into_iter().flat_map(QueueSpec::flavors).chain(&assigned), queue)
    }

    pub fn flavors_with_topology(&self, topology: &str) -> impl Iterator<Item = &Name> {
        self.flavors
            .iter()
            .filter(move |(_, flavor)| flavor.topology.as_deref() == Some(topology))
            .map(|(name, _)| name)
    }

    /// A namespace that has not been seen yet passes only the selector that passes all.
    pub fn selects(&self, spec: &QueueSpec, namespace: &Name) -> bool {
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
    pub fn limit_rules(&self, namespace: &Name) -> Vec<(&Name, &LimitRule)> {
        let ranges = in_namespace(&self.limit_ranges, namespace);
        ranges.flat_map(|(key, rules)| rules.iter().map(|rule| (&key.name, rule))).collect()
    }
}

pub fn in_namespace<'a, V>(
    map: &'a BTreeMap<LocalKey, V>,
    namespace: &Name,
) -> impl Iterator<Item = (&'a LocalKey, &'a V)> + use<'a, V> {
    let first = LocalKey { namespace: namespace.clone(), name: Name::default() };
    map.range(first.clone()..).take_while(move |(key, _)| key.namespace == first.namespace)
}
