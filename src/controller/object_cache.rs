//! A cache of the few, rarely changing objects that jobs refer to.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::api::ObjectMeta;
use parking_lot::{RwLock, RwLockReadGuard};
use serde::Deserialize;

use super::Manager;
use super::object_change::ObjectChange;
use crate::api::config::Config;
use crate::api::kueue::{
    ClusterQueue, Cohort, LocalQueue, PriorityClassKind, ResourceFlavor, Topology, WorkloadPriorityClass,
};
use crate::api::meta::{ObjectId, without_managed_fields};
use crate::api::queue_policy::QueuePolicy;
use crate::jobs::reconcile::Definitions;
use crate::k8s::informer::Watchable;
use crate::model::Name;
use crate::model::NamespacedName;
use crate::model::queue_policy::QueuePolicyInfo;
use crate::model::selector::Labels;
use crate::queueing::FeasibilityChecker;

#[derive(Clone, Default)]
pub struct ObjectCache(Arc<RwLock<CachedObjects>>);

#[derive(Default)]
pub struct CachedObjects {
    flavors: BTreeMap<Name, Arc<ResourceFlavor>>,
    /// Only with a `managedJobsNamespaceSelector`, the one setting that needs them.
    pub namespaces: BTreeMap<Name, Labels>,
    workload_priorities: BTreeMap<Name, i32>,
    /// With whether it is a global default.
    pod_priorities: BTreeMap<Name, (i32, bool)>,
    pub cluster_queues: BTreeMap<Name, ClusterQueue>,
    cohorts: BTreeMap<Name, Cohort>,
    topologies: BTreeMap<Name, Arc<Topology>>,
    /// By namespace and name: the ClusterQueue.
    pub local_queues: BTreeMap<NamespacedName, Name>,
    /// The valid ones, by ClusterQueue.
    pub policies: BTreeMap<Name, Arc<QueuePolicyInfo>>,
    /// Built on first use, and dropped when quota changes.
    feasibility: OnceLock<FeasibilityChecker>,
}

/// What changed in an [`ObjectCache`].
#[derive(Debug)]
pub enum CacheUpdate {
    Namespace(Name),
    WorkloadPriority { name: Name, former_value: Option<i32> },
    Other,
}

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Namespace)]
pub struct NamespaceView {
    #[serde(deserialize_with = "without_managed_fields")]
    metadata: ObjectMeta,
}

impl NamespaceView {
    pub fn labels(&self) -> Labels {
        self.metadata.labels.iter().flatten().collect()
    }
}

impl ObjectCache {
    /// Flavors, priority classes and namespaces. `notify` is called once a change can be read.
    pub fn of_definitions(manager: &mut Manager, notify: impl Fn(CacheUpdate) + Clone + Send + 'static) -> Self {
        let cache = Self::default();
        cache.watch::<ResourceFlavor>(manager, notify.clone(), |cached, id, flavor| {
            store(&mut cached.flavors, id.name, flavor).then(|| cached.quota_changed())
        });
        cache.watch::<WorkloadPriorityClass>(manager, notify.clone(), |cached, id, class| {
            let former_value = cached.workload_priorities.get(&id.name).copied();
            let changed = store(&mut cached.workload_priorities, id.name.clone(), class.map(|class| class.value));
            changed.then_some(CacheUpdate::WorkloadPriority { name: id.name, former_value })
        });
        cache.watch::<PriorityClass>(manager, notify.clone(), |cached, id, class| {
            let entry = class.map(|class| (class.value.unwrap_or(0), class.global_default == Some(true)));
            store(&mut cached.pod_priorities, id.name, entry).then_some(CacheUpdate::Other)
        });
        if manager.config.managed_jobs_namespace_selector.is_some() {
            cache.watch::<NamespaceView>(manager, notify, |cached, id, namespace| {
                let changed = store(&mut cached.namespaces, id.name.clone(), namespace.map(|view| view.labels()));
                changed.then_some(CacheUpdate::Namespace(id.name))
            });
        }
        cache
    }

    /// The definitions, and the queues too. Statuses are left out, as they change all the time.
    pub fn with_queues(manager: &mut Manager) -> Self {
        let cache = Self::of_definitions(manager, drop);
        cache.watch::<ClusterQueue>(manager, drop, |cached, id, queue| {
            let spec = queue.map(|queue| queue.spec.clone());
            let queue = spec.map(|spec| ClusterQueue { metadata: named(&id), spec, ..ClusterQueue::default() });
            store(&mut cached.cluster_queues, id.name, queue).then(|| cached.quota_changed())
        });
        cache.watch::<Cohort>(manager, drop, |cached, id, cohort| {
            let spec = cohort.map(|cohort| cohort.spec.clone());
            let cohort = spec.map(|spec| Cohort { metadata: named(&id), spec, ..Cohort::default() });
            store(&mut cached.cohorts, id.name, cohort).then(|| cached.quota_changed())
        });
        cache.watch::<Topology>(manager, drop, |cached, id, topology| {
            store(&mut cached.topologies, id.name, topology).then(|| cached.quota_changed())
        });
        cache.watch::<LocalQueue>(manager, drop, |cached, id, queue| {
            let cluster_queue = queue.map(|queue| Name::new(&queue.spec.cluster_queue));
            store(&mut cached.local_queues, (&id).into(), cluster_queue).then_some(CacheUpdate::Other)
        });
        let for_policies = cache.clone();
        manager.informers.add_optional_handler::<QueuePolicy>(move |event| {
            if let Some(ObjectChange { id, object, .. }) = ObjectChange::of(event) {
                let policy = object.and_then(|policy| QueuePolicyInfo::of(&policy).ok()).map(Arc::new);
                store(&mut for_policies.0.write().policies, id.name, policy);
            }
        });
        cache
    }

    pub fn read(&self) -> RwLockReadGuard<'_, CachedObjects> {
        self.0.read()
    }

    /// An unreadable object counts as missing.
    fn watch<T: Watchable>(
        &self,
        manager: &mut Manager,
        notify: impl Fn(CacheUpdate) + Send + 'static,
        apply: fn(&mut CachedObjects, ObjectId, Option<Arc<T>>) -> Option<CacheUpdate>,
    ) {
        let cache = self.clone();
        manager.informers.add_handler(move |event| {
            let update =
                ObjectChange::of(event).and_then(|change| apply(&mut cache.0.write(), change.id, change.object));
            if let Some(update) = update {
                notify(update);
            }
        });
    }
}

impl CachedObjects {
    pub fn feasibility(&self, config: &Config) -> &FeasibilityChecker {
        let (queues, topologies) = (self.cluster_queues.values(), self.topologies.values().map(Arc::as_ref));
        self.feasibility
            .get_or_init(|| FeasibilityChecker::new(config, queues, self.cohorts.values(), self.flavors(), topologies))
    }

    pub fn flavors(&self) -> impl Iterator<Item = &ResourceFlavor> {
        self.flavors.values().map(Arc::as_ref)
    }

    /// Whether it is a PriorityClass that pods get without naming it.
    pub fn is_default_priority_class(&self, name: &str) -> bool {
        self.pod_priorities.get(name).is_some_and(|(_, is_default)| *is_default)
    }

    fn quota_changed(&mut self) -> CacheUpdate {
        self.feasibility.take();
        CacheUpdate::Other
    }
}

fn named(id: &ObjectId) -> ObjectMeta {
    ObjectMeta { name: Some(id.name.to_string()), ..ObjectMeta::default() }
}

/// Returns whether the map changed.
fn store<K: Ord, V: PartialEq>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> bool {
    let changed = map.get(&key) != value.as_ref();
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
    changed
}

impl Definitions for CachedObjects {
    fn flavor(&self, name: &str) -> Option<&ResourceFlavor> {
        self.flavors.get(name).map(Arc::as_ref)
    }

    fn priority(&self, kind: PriorityClassKind, name: &str) -> Option<i32> {
        match kind {
            PriorityClassKind::WorkloadPriorityClass => self.workload_priorities.get(name).copied(),
            PriorityClassKind::PriorityClass => self.pod_priorities.get(name).map(|(value, _)| *value),
        }
    }

    fn default_priority_class(&self) -> Option<Name> {
        let defaults = self.pod_priorities.iter().filter(|(_, (_, default))| *default);
        defaults.min_by_key(|(_, (value, _))| *value).map(|(name, _)| name.clone())
    }
}
