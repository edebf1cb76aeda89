//! Everything that administrators have set up, by name. Each setter takes `None` for an object that is gone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{LimitRange, Namespace};
use k8s_openapi::api::node::v1::RuntimeClass;

use super::{ClusterQueueInfo, CohortInfo, LocalQueueInfo, ParsedPolicy};
use crate::api::config::Config;
use crate::api::kueue::{self, Admission, Conditions, StopPolicy, condition};
use crate::dra::DeviceCatalog;
use crate::model::flavor::FlavorInfo;
use crate::model::reason::InactiveReason;
use crate::model::selector::{Labels, Selector};
use crate::model::{Name, NamespacedName, Resources};
use crate::queueing::tas::{TasFlavor, TasFlavors};
use crate::queueing::workload::{LimitRangeItem, RequestDefaults, core_amounts};
use crate::topology::FlavorTopology;

/// Bounds every walk up or down a tree.
const MAX_LEVELS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum HierarchyKey {
    Cohort(Name),
    Queue(Name),
}

impl HierarchyKey {
    pub fn queue(&self) -> Option<&Name> {
        if let Self::Queue(name) = self { Some(name) } else { None }
    }
}

#[derive(Clone, Debug, Default)]
pub struct QueueObjects {
    config: Arc<Config>,
    queues: BTreeMap<Name, Arc<ClusterQueueInfo>>,
    /// As they are without their policies, which come and go on their own.
    plain_queues: BTreeMap<Name, Arc<ClusterQueueInfo>>,
    policies: BTreeMap<Name, ParsedPolicy>,
    cohorts: BTreeMap<Name, CohortInfo>,
    /// By the name of the parent, which need not exist as an object.
    children: BTreeMap<Name, BTreeSet<HierarchyKey>>,
    flavors: BTreeMap<Name, FlavorInfo>,
    /// The levels of each Topology.
    topologies: BTreeMap<Name, Vec<Name>>,
    checks: BTreeMap<Name, AdmissionCheckInfo>,
    local_queues: BTreeMap<NamespacedName, LocalQueueInfo>,
    namespaces: BTreeMap<Name, Labels>,
    limit_ranges: BTreeMap<NamespacedName, Vec<LimitRangeItem>>,
    /// By RuntimeClass.
    overheads: BTreeMap<Name, Resources>,
    pub devices: DeviceCatalog,
    /// The cohorts and ClusterQueues whose trees have to be rebuilt.
    changed: BTreeSet<HierarchyKey>,
}

#[derive(Clone, Debug, PartialEq)]
struct AdmissionCheckInfo {
    active: bool,
    /// Whether it makes the nodes that a Workload will run on.
    provisions: bool,
}

/// Sets or removes an entry. Returns whether that changed anything.
fn put<K: Ord + Clone, V: PartialEq>(map: &mut BTreeMap<K, V>, key: &K, value: Option<V>) -> bool {
    if map.get(key) == value.as_ref() {
        return false;
    }
    match value {
        Some(value) => map.insert(key.clone(), value),
        None => map.remove(key),
    };
    true
}

pub fn in_namespace<'a, V>(
    map: &'a BTreeMap<NamespacedName, V>,
    namespace: &Name,
) -> impl Iterator<Item = (&'a NamespacedName, &'a V)> + use<'a, V> {
    let first = NamespacedName { namespace: namespace.clone(), name: Name::default() };
    map.range(first.clone()..).take_while(move |(key, _)| key.namespace == first.namespace)
}

fn queue_keys<'a>(names: impl Iterator<Item = &'a Name>) -> Vec<HierarchyKey> {
    names.cloned().map(HierarchyKey::Queue).collect()
}

impl QueueObjects {
    pub fn new(config: Arc<Config>) -> Self {
        Self { devices: DeviceCatalog::new(&config.resources), config, ..Self::default() }
    }

    pub fn set_queue(&mut self, name: &Name, mut spec: Option<ClusterQueueInfo>) {
        if let Some(spec) = &mut spec {
            spec.admission_fair_sharing &= self.config.admission_fair_sharing.is_some();
        }
        put(&mut self.plain_queues, name, spec.map(Arc::new));
        self.merge_policy(name);
    }

    pub fn set_policy(&mut self, name: &Name, policy: Option<ParsedPolicy>) {
        if put(&mut self.policies, name, policy) {
            self.merge_policy(name);
        }
    }

    pub fn policy(&self, queue: &str) -> Option<&ParsedPolicy> {
        self.policies.get(queue)
    }

    fn merge_policy(&mut self, name: &Name) {
        let spec = self.plain_queues.get(name).map(|spec| ClusterQueueInfo::clone(spec).with_policy(self.policy(name)));
        let key = HierarchyKey::Queue(name.clone());
        let old_parent = self.parent_of(&key).cloned();
        if put(&mut self.queues, name, spec.map(Arc::new)) {
            self.relink(&key, old_parent);
            self.changed.insert(key);
        }
    }

    pub fn set_cohort(&mut self, name: &Name, spec: Option<CohortInfo>) {
        let key = HierarchyKey::Cohort(name.clone());
        let old_parent = self.parent_of(&key).cloned();
        let old_defect = self.cohort_defect(name).cloned();
        if !put(&mut self.cohorts, name, spec) {
            return;
        }
        // A new parent can close or open a cycle. That, and a defect, decide whether the queues below are active.
        let affects_subtree =
            old_parent.as_ref() != self.parent_of(&key) || old_defect.as_ref() != self.cohort_defect(name);
        self.relink(&key, old_parent);
        self.changed.extend(if affects_subtree { self.subtree(&key) } else { [key].into() });
    }

    pub fn set_flavor(&mut self, name: &Name, flavor: Option<&kueue::ResourceFlavor>) {
        if put(&mut self.flavors, name, flavor.map(FlavorInfo::of)) {
            self.changed.extend(queue_keys(self.queues_with_flavor(name)));
        }
    }

    /// A Topology without levels, which the schema does not allow, counts as missing.
    pub fn set_topology(&mut self, name: &Name, topology: Option<&kueue::Topology>) {
        let levels = topology.iter().flat_map(|topology| &topology.spec.levels);
        let levels: Vec<_> = levels.map(|level| Name::new(&level.node_label)).collect();
        if put(&mut self.topologies, name, (!levels.is_empty()).then_some(levels)) {
            let queues = self.flavors_with_topology(name).flat_map(|flavor| self.queues_with_flavor(flavor));
            self.changed.extend(queue_keys(queues));
        }
    }

    pub fn set_admission_check(&mut self, name: &Name, check: Option<&kueue::AdmissionCheck>) {
        let check = check.map(|check| AdmissionCheckInfo {
            active: check.status.conditions.is_true(condition::ACTIVE),
            provisions: check.spec.controller_name == kueue::controller::PROVISIONING_REQUEST,
        });
        if put(&mut self.checks, name, check) {
            self.changed.extend(queue_keys(self.queues_with_check(name)));
        }
    }

    /// Returns whether anything changed, as the next three do.
    pub fn set_local_queue(&mut self, key: &NamespacedName, local: Option<&kueue::LocalQueue>) -> bool {
        put(&mut self.local_queues, key, local.map(LocalQueueInfo::of))
    }

    pub fn set_namespace(&mut self, name: &Name, namespace: Option<&Namespace>) -> bool {
        let labels = namespace.map(|namespace| namespace.metadata.labels.iter().flatten().collect());
        put(&mut self.namespaces, name, labels)
    }

    pub fn set_limit_range(&mut self, key: &NamespacedName, range: Option<&LimitRange>) -> bool {
        put(&mut self.limit_ranges, key, range.map(LimitRangeItem::all_of))
    }

    pub fn set_runtime_class(&mut self, name: &Name, class: Option<&RuntimeClass>) -> bool {
        let overhead = class.and_then(|class| class.overhead.as_ref());
        put(&mut self.overheads, name, overhead.map(|overhead| core_amounts(overhead.pod_fixed.as_ref())))
    }

    pub fn take_changed(&mut self) -> BTreeSet<HierarchyKey> {
        std::mem::take(&mut self.changed)
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn queue(&self, name: &str) -> Option<&Arc<ClusterQueueInfo>> {
        self.queues.get(name)
    }

    pub fn queue_names(&self) -> impl Iterator<Item = &Name> {
        self.queues.keys()
    }

    pub fn cohort(&self, name: &str) -> Option<&CohortInfo> {
        self.cohorts.get(name)
    }

    pub fn flavors(&self) -> &BTreeMap<Name, FlavorInfo> {
        &self.flavors
    }

    pub fn local_queues(&self) -> &BTreeMap<NamespacedName, LocalQueueInfo> {
        &self.local_queues
    }

    pub fn has_topologies(&self) -> bool {
        !self.topologies.is_empty()
    }

    pub fn flavors_with_topology(&self, topology: &str) -> impl Iterator<Item = &Name> {
        let flavors = self.flavors.iter().filter(move |(_, flavor)| flavor.topology.as_deref() == Some(topology));
        flavors.map(|(name, _)| name)
    }

    pub fn queues_with_flavor(&self, flavor: &str) -> impl Iterator<Item = &Name> {
        self.queues.iter().filter(move |(_, spec)| spec.flavors().any(|name| name == flavor)).map(|(name, _)| name)
    }

    pub fn queues_with_check(&self, check: &str) -> impl Iterator<Item = &Name> {
        let queues = self.queues.iter().filter(move |(_, spec)| spec.checks.iter().any(|rule| rule.name == check));
        queues.map(|(name, _)| name)
    }

    /// A namespace that has not been seen yet passes only the selector that passes all.
    pub fn selects(&self, spec: &ClusterQueueInfo, namespace: &Name) -> bool {
        let Some(selector) = &spec.namespaces else { return false };
        *selector == Selector::default()
            || self.namespaces.get(namespace).is_some_and(|labels| selector.matches(labels))
    }

    pub fn request_defaults(&self, namespace: &Name) -> RequestDefaults<'_> {
        let ranges = in_namespace(&self.limit_ranges, namespace);
        let limit_rules = ranges.flat_map(|(key, rules)| rules.iter().map(|rule| (&key.name, rule))).collect();
        RequestDefaults {
            limit_rules,
            overheads: &self.overheads,
            config: &self.config.resources,
            devices: &self.devices,
            namespace: namespace.clone(),
        }
    }

    fn relink(&mut self, key: &HierarchyKey, old_parent: Option<Name>) {
        if let Some(parent) = old_parent
            && let Some(siblings) = self.children.get_mut(&parent)
        {
            siblings.remove(key);
            if siblings.is_empty() {
                self.children.remove(&parent);
            }
        }
        if let Some(parent) = self.parent_of(key).cloned() {
            self.children.entry(parent).or_default().insert(key.clone());
        }
    }

    fn parent_of(&self, key: &HierarchyKey) -> Option<&Name> {
        match key {
            HierarchyKey::Cohort(name) => self.cohorts.get(name)?.parent.as_ref(),
            HierarchyKey::Queue(name) => self.queues.get(name)?.cohort.as_ref(),
        }
    }

    fn cohort_defect(&self, name: &Name) -> Option<&String> {
        self.cohorts.get(name)?.defect.as_ref()
    }

    /// Without those that are too deep to be in any tree.
    pub fn children(&self, cohort: &Name) -> impl DoubleEndedIterator<Item = &HierarchyKey> + use<'_> {
        self.children.get(cohort).into_iter().flatten().filter(|child| !self.is_rootless(child))
    }

    fn ancestors(&self, key: &HierarchyKey) -> impl Iterator<Item = &Name> + use<'_> {
        std::iter::successors(self.parent_of(key), |name| self.cohorts.get(*name)?.parent.as_ref())
    }

    fn is_rootless(&self, key: &HierarchyKey) -> bool {
        self.ancestors(key).nth(MAX_LEVELS).is_some()
    }

    /// A queue whose ancestors never end stands alone; such a cohort is in no tree, like one that does not exist.
    pub fn root_of(&self, key: &HierarchyKey) -> Option<HierarchyKey> {
        let rootless = self.is_rootless(key);
        let exists = match key {
            HierarchyKey::Cohort(name) => {
                !rootless && (self.cohorts.contains_key(name) || self.children.contains_key(name))
            }
            HierarchyKey::Queue(name) => self.queues.contains_key(name),
        };
        let top = if rootless { None } else { self.ancestors(key).last() };
        exists.then(|| top.map_or_else(|| key.clone(), |name| HierarchyKey::Cohort(name.clone())))
    }

    /// The cohort and everything below it, even in a cycle.
    fn subtree(&self, cohort: &HierarchyKey) -> BTreeSet<HierarchyKey> {
        let mut found = BTreeSet::new();
        let mut to_visit = vec![cohort];
        while let Some(key) = to_visit.pop() {
            if let (true, HierarchyKey::Cohort(name)) = (found.insert(key.clone()), key) {
                to_visit.extend(self.children.get(name).into_iter().flatten());
            }
        }
        found
    }

    pub fn inactive_reason(&self, name: &Name, spec: &ClusterQueueInfo) -> Option<InactiveReason> {
        let key = HierarchyKey::Queue(name.clone());
        let mut topologies = spec.flavors().filter_map(|name| self.flavors.get(name)?.topology.as_ref());
        let checks = || spec.checks.iter().map(|rule| &rule.name);
        let cohort_defect = |name: &Name| Some(format!("Cohort {name}: {}", self.cohort_defect(name)?));
        Some(if spec.terminating {
            InactiveReason::Terminating
        } else if spec.stop != StopPolicy::None {
            InactiveReason::Stopped
        } else if let Some(defect) = &spec.defect {
            InactiveReason::Invalid(defect.clone())
        } else if let Some(flavor) = spec.flavors().find(|name| !self.flavors.contains_key(*name)) {
            InactiveReason::FlavorMissing(flavor.clone())
        } else if let Some(check) = checks().find(|name| !self.checks.contains_key(*name)) {
            InactiveReason::CheckMissing(check.clone())
        } else if let Some(check) = checks().find(|name| self.checks.get(*name).is_some_and(|check| !check.active)) {
            InactiveReason::CheckInactive(check.clone())
        } else if let Some(topology) = topologies.find(|name| !self.topologies.contains_key(*name)) {
            InactiveReason::TopologyMissing(topology.clone())
        } else if self.is_rootless(&key) {
            InactiveReason::CohortCycle(spec.cohort.clone()?)
        } else {
            InactiveReason::Invalid(self.ancestors(&key).find_map(cohort_defect)?)
        })
    }

    pub fn tas_flavors<'a>(
        &self,
        names: impl Iterator<Item = &'a Name>,
        queue: Option<&ClusterQueueInfo>,
    ) -> TasFlavors {
        let flavors: Vec<_> = names.filter_map(|name| self.flavors.get_key_value(name)).collect();
        if flavors.iter().all(|(_, flavor)| flavor.topology.is_none()) {
            return TasFlavors::default();
        }
        let tas_flavors = flavors.into_iter().map(|(name, flavor)| {
            let topology = flavor.topology.as_ref().and_then(|topology| self.topologies.get_key_value(topology));
            let topology = topology.map(|(topology, levels)| FlavorTopology {
                flavor: name.clone(),
                topology: topology.clone(),
                labels: flavor.labels.clone(),
                levels: levels.clone(),
            });
            let rules = queue.iter().flat_map(|queue| &queue.checks);
            let mut rules = rules.filter(|rule| rule.on_flavors.is_empty() || rule.on_flavors.contains(name));
            let provisioned = rules.any(|rule| self.checks.get(&rule.name).is_some_and(|check| check.provisions));
            TasFlavor { name: name.clone(), flavor: flavor.clone(), topology: topology.map(Arc::new), provisioned }
        });
        TasFlavors(tas_flavors.collect())
    }

    /// With the assigned flavors too: running work can outlive its flavor's entry in the queue, and the queue itself.
    pub fn tas_flavors_of(&self, admission: &Admission) -> TasFlavors {
        let queue = self.queue(&admission.cluster_queue).map(Arc::as_ref);
        let assigned = admission.pod_set_assignments.iter().flat_map(|set| set.flavors.values());
        let assigned: BTreeSet<_> = assigned.map(Name::new).collect();
        self.tas_flavors(queue.into_iter().flat_map(ClusterQueueInfo::flavors).chain(&assigned), queue)
    }
}
