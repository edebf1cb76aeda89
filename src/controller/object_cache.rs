//! A cache of the few, rarely changing objects that jobs refer to.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::api::ObjectMeta;
use parking_lot::{RwLock, RwLockReadGuard};
use serde::Deserialize;

use super::Manager;
use crate::api::config::Config;
use crate::api::kueue::{
    ClusterQueue, Cohort, LocalQueue, PriorityClassKind, ResourceFlavor, Topology, WorkloadPriorityClass,
};
use crate::api::meta::{ObjectId, without_managed_fields};
use crate::jobs::reconcile::Definitions;
use crate::k8s::informer::{WatchEvent, Watchable};
use crate::model::Name;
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
    pub local_queues: BTreeMap<(Name, Name), Name>,
    /// Built when first asked for, and dropped when quota changes.
    feasibility: OnceLock<FeasibilityChecker>,
}

/// What changed in a catalog.
pub enum CacheUpdate {
    Namespace(Name),
    WorkloadPriority(Name),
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
        let objects = Self::default();
        objects.follow(manager, notify.clone(), |contents, id, flavor: Option<&Arc<ResourceFlavor>>| {
            store(&mut contents.flavors, id.name, flavor.cloned()).then(|| contents.quota_changed())
        });
        objects.follow(manager, notify.clone(), |contents, id, class: Option<&Arc<WorkloadPriorityClass>>| {
            let changed = store(&mut contents.workload_priorities, id.name.clone(), class.map(|class| class.value));
            changed.then_some(CacheUpdate::WorkloadPriority(id.name))
        });
        objects.follow(manager, notify.clone(), |contents, id, class: Option<&Arc<PriorityClass>>| {
            let entry = class.map(|class| (class.value.unwrap_or(0), class.global_default == Some(true)));
            store(&mut contents.pod_priorities, id.name, entry).then_some(CacheUpdate::Other)
        });
        if manager.config.managed_jobs_namespace_selector.is_some() {
            objects.follow(manager, notify, |contents, id, namespace: Option<&Arc<NamespaceView>>| {
                let changed = store(&mut contents.namespaces, id.name.clone(), namespace.map(|view| view.labels()));
                changed.then_some(CacheUpdate::Namespace(id.name))
            });
        }
        objects
    }

    /// The definitions, and the queues too.
    pub fn with_queues(manager: &mut Manager) -> Self {
        let objects = Self::of_definitions(manager, drop);
        objects.follow(manager, drop, |contents, id, queue: Option<&Arc<ClusterQueue>>| {
            // Its status changes all the time.
            let spec = queue.map(|queue| ClusterQueue {
                metadata: named(&id),
                spec: queue.spec.clone(),
                ..ClusterQueue::default()
            });
            store(&mut contents.cluster_queues, id.name, spec).then(|| contents.quota_changed())
        });
        objects.follow(manager, drop, |contents, id, cohort: Option<&Arc<Cohort>>| {
            let spec =
                cohort.map(|cohort| Cohort { metadata: named(&id), spec: cohort.spec.clone(), ..Cohort::default() });
            store(&mut contents.cohorts, id.name, spec).then(|| contents.quota_changed())
        });
        objects.follow(manager, drop, |contents, id, topology: Option<&Arc<Topology>>| {
            store(&mut contents.topologies, id.name, topology.cloned()).then(|| contents.quota_changed())
        });
        objects.follow(manager, drop, |contents, id, queue: Option<&Arc<LocalQueue>>| {
            let target = queue.map(|queue| Name::new(&queue.spec.cluster_queue));
            store(&mut contents.local_queues, (id.namespace, id.name), target).then_some(CacheUpdate::Other)
        });
        objects
    }

    pub fn read(&self) -> RwLockReadGuard<'_, CachedObjects> {
        self.0.read()
    }

    fn follow<T: Watchable>(
        &self,
        manager: &mut Manager,
        notify: impl Fn(CacheUpdate) + Send + 'static,
        apply: fn(&mut CachedObjects, ObjectId, Option<&Arc<T>>) -> Option<CacheUpdate>,
    ) {
        let objects = self.clone();
        manager.informers.add_handler(move |change: WatchEvent<T>| {
            let (id, object) = match change {
                WatchEvent::Applied(object) => (ObjectId::of(object.meta()), Some(object)),
                WatchEvent::Unreadable(bad) => (ObjectId::of(&bad.metadata), None),
                WatchEvent::Deleted(id) => (id, None),
                WatchEvent::Synced => return,
            };
            let update = apply(&mut objects.0.write(), id, object.as_ref());
            update.into_iter().for_each(&notify);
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
