//! A cache of the few, rarely changing objects that jobs refer to.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::api::ObjectMeta;
use parking_lot::{RwLock, RwLockReadGuard};
use serde::Deserialize;

use super::Startup;
use super::watch::{Change, Watchable};
use crate::api::config::Config;
use crate::api::kueue::{
    ClusterQueue, Cohort, LocalQueue, PriorityClassKind, ResourceFlavor, Topology, WorkloadPriorityClass,
};
use crate::api::meta::{ObjectId, without_managed_fields};
use crate::kinds::plan::Definitions;
use crate::model::Name;
use crate::model::selector::Labels;
use crate::queueing::Advisor;

#[derive(Clone, Default)]
pub struct Catalog(Arc<RwLock<Contents>>);

#[derive(Default)]
pub struct Contents {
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
    advisor: OnceLock<Advisor>,
}

/// What changed in a catalog.
pub enum Update {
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

impl Catalog {
    /// Flavors, priority classes and namespaces. `notify` is called once a change can be read.
    pub fn of_definitions(startup: &mut Startup, notify: impl Fn(Update) + Clone + Send + 'static) -> Self {
        let catalog = Self::default();
        catalog.follow(startup, notify.clone(), |contents, id, flavor: Option<&Arc<ResourceFlavor>>| {
            store(&mut contents.flavors, id.name, flavor.cloned()).then(|| contents.quota_changed())
        });
        catalog.follow(startup, notify.clone(), |contents, id, class: Option<&Arc<WorkloadPriorityClass>>| {
            let changed = store(&mut contents.workload_priorities, id.name.clone(), class.map(|class| class.value));
            changed.then_some(Update::WorkloadPriority(id.name))
        });
        catalog.follow(startup, notify.clone(), |contents, id, class: Option<&Arc<PriorityClass>>| {
            let entry = class.map(|class| (class.value.unwrap_or(0), class.global_default == Some(true)));
            store(&mut contents.pod_priorities, id.name, entry).then_some(Update::Other)
        });
        if startup.config.managed_jobs_namespace_selector.is_some() {
            catalog.follow(startup, notify, |contents, id, namespace: Option<&Arc<NamespaceView>>| {
                let changed = store(&mut contents.namespaces, id.name.clone(), namespace.map(|view| view.labels()));
                changed.then_some(Update::Namespace(id.name))
            });
        }
        catalog
    }

    /// The definitions, and the queues too.
    pub fn with_queues(startup: &mut Startup) -> Self {
        let catalog = Self::of_definitions(startup, drop);
        catalog.follow(startup, drop, |contents, id, queue: Option<&Arc<ClusterQueue>>| {
            // Its status changes all the time.
            let spec = queue.map(|queue| ClusterQueue {
                metadata: named(&id),
                spec: queue.spec.clone(),
                ..ClusterQueue::default()
            });
            store(&mut contents.cluster_queues, id.name, spec).then(|| contents.quota_changed())
        });
        catalog.follow(startup, drop, |contents, id, cohort: Option<&Arc<Cohort>>| {
            let spec =
                cohort.map(|cohort| Cohort { metadata: named(&id), spec: cohort.spec.clone(), ..Cohort::default() });
            store(&mut contents.cohorts, id.name, spec).then(|| contents.quota_changed())
        });
        catalog.follow(startup, drop, |contents, id, topology: Option<&Arc<Topology>>| {
            store(&mut contents.topologies, id.name, topology.cloned()).then(|| contents.quota_changed())
        });
        catalog.follow(startup, drop, |contents, id, queue: Option<&Arc<LocalQueue>>| {
            let target = queue.map(|queue| Name::new(&queue.spec.cluster_queue));
            store(&mut contents.local_queues, (id.namespace, id.name), target).then_some(Update::Other)
        });
        catalog
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Contents> {
        self.0.read()
    }

    fn follow<T: Watchable>(
        &self,
        startup: &mut Startup,
        notify: impl Fn(Update) + Send + 'static,
        apply: fn(&mut Contents, ObjectId, Option<&Arc<T>>) -> Option<Update>,
    ) {
        let catalog = self.clone();
        startup.watches.subscribe(move |change: Change<T>| {
            let (id, object) = match change {
                Change::Applied(object) => (ObjectId::of(object.meta()), Some(object)),
                Change::Unreadable(bad) => (ObjectId::of(&bad.metadata), None),
                Change::Deleted(id) => (id, None),
                Change::Synced => return,
            };
            let update = apply(&mut catalog.0.write(), id, object.as_ref());
            update.into_iter().for_each(&notify);
        });
    }
}

impl Contents {
    pub fn advisor(&self, config: &Config) -> &Advisor {
        let (queues, topologies) = (self.cluster_queues.values(), self.topologies.values().map(Arc::as_ref));
        self.advisor.get_or_init(|| Advisor::new(config, queues, self.cohorts.values(), self.flavors(), topologies))
    }

    pub fn flavors(&self) -> impl Iterator<Item = &ResourceFlavor> {
        self.flavors.values().map(Arc::as_ref)
    }

    fn quota_changed(&mut self) -> Update {
        self.advisor.take();
        Update::Other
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

impl Definitions for Contents {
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
