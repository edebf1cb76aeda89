//! A cluster's objects as JSON text, with summaries of its Workloads and Pods.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::shared_map::{ObjectMap, SummaryMap};
use crate::analysis::summary::PodSummary;
use crate::analysis::{ManifestKey, RawManifest, ResourceKind, WorkloadPhase, WorkloadSummary};
use crate::api::kueue::{PriorityClassKind, ResourceFlavor, Workload, WorkloadPriorityClass};
use crate::api::validate::Problem;
use crate::jobs::reconcile::Definitions;
use crate::model::{Name, NamespacedName, ObjectId};

#[derive(Clone, Default)]
pub struct ObjectStore {
    objects: ObjectMap,
    unreadable: BTreeMap<ManifestKey, Problem>,
    workloads: SummaryMap<WorkloadSummary>,
    pods: SummaryMap<PodSummary>,
    /// A namespace, one of a pod's [links](PodSummary::links), and the pod's name.
    pod_links: BTreeSet<(Name, Name, Name)>,
    /// A namespace, a slice name, and an unfinished slice that has it.
    slices: BTreeSet<(Name, Name, Name)>,
    flavors: BTreeMap<Name, ResourceFlavor>,
}

impl ObjectStore {
    pub fn objects(&self) -> &ObjectMap {
        &self.objects
    }

    pub fn unreadable(&self) -> impl Iterator<Item = (&RawManifest, &Problem)> {
        self.unreadable.iter().filter_map(|(key, problem)| Some((self.objects.get(key)?, problem)))
    }

    pub fn workloads(&self) -> &SummaryMap<WorkloadSummary> {
        &self.workloads
    }

    pub fn pods(&self) -> &SummaryMap<PodSummary> {
        &self.pods
    }

    pub fn all(&self, kind: ResourceKind) -> impl Iterator<Item = &RawManifest> {
        let first = kind.key("", "");
        let objects = self.objects.range(first.clone()..).map(|(_, object)| object);
        objects.take_while(move |object| object.key.kind == first.kind && object.key.group == first.group)
    }

    pub fn read_all<T: Resource + DeserializeOwned>(&self, kind: ResourceKind) -> impl Iterator<Item = T> {
        self.all(kind).filter_map(|object| object.read().ok())
    }

    pub fn has(&self, kind: ResourceKind) -> bool {
        self.all(kind).next().is_some()
    }

    pub fn get(&self, kind: ResourceKind, namespace: &str, name: &str) -> Option<&RawManifest> {
        self.objects.get(&kind.key(namespace, name))
    }

    pub fn read<T: Resource + DeserializeOwned>(&self, kind: ResourceKind, namespace: &str, name: &str) -> Option<T> {
        self.get(kind, namespace, name)?.read().ok()
    }

    pub fn workload(&self, key: &NamespacedName) -> Option<Workload> {
        self.read(ResourceKind::Workload, &key.namespace, &key.name)
    }

    pub fn pod(&self, key: &NamespacedName) -> Option<Value> {
        self.get(ResourceKind::Pod, &key.namespace, &key.name).map(RawManifest::value)
    }

    /// A Workload's job, as `Job/train in team`.
    pub fn describe_job(&self, key: &NamespacedName) -> Option<String> {
        Some(format!("{} in {}", self.workloads.get(key)?.title(key), key.namespace))
    }

    pub fn workloads_in(&self, namespace: &Name) -> impl Iterator<Item = (&NamespacedName, &WorkloadSummary)> {
        in_namespace(&self.workloads, namespace.clone())
    }

    pub fn pods_in(&self, namespace: &Name) -> impl Iterator<Item = (&NamespacedName, &PodSummary)> {
        in_namespace(&self.pods, namespace.clone())
    }

    pub(super) fn pods_linked_to(&self, namespace: &Name, link: &str) -> impl Iterator<Item = &Name> + use<'_> {
        let first = (namespace.clone(), Name::new(link), Name::default());
        let entries = self.pod_links.range(first.clone()..);
        entries.take_while(move |it| it.0 == first.0 && it.1 == first.1).map(|(.., pod)| pod)
    }

    /// By name. One owner can have several Workloads, so a pod that names another is left out.
    pub fn pods_of(&self, key: &NamespacedName) -> impl Iterator<Item = (&NamespacedName, &PodSummary)> + use<'_> {
        let Some(workload) = self.workloads.get(key) else { return Vec::new().into_iter() };
        let sibling = |name: &Name| NamespacedName { namespace: key.namespace.clone(), name: name.clone() };
        if let Some(slice) = &workload.slice {
            let names = self.pods_linked_to(&key.namespace, &slice.slice_name);
            let pods = names.filter_map(|name| self.pods.get_key_value(&sibling(name)));
            return Vec::from_iter(pods.filter(|(_, pod)| self.slice_of_pod(&key.namespace, pod) == Some(key)))
                .into_iter();
        }
        let mut names: BTreeSet<_> = self.pods_linked_to(&key.namespace, &key.name).collect();
        for owner in &workload.owners {
            names.extend(self.pods_linked_to(&key.namespace, &owner.uid));
            names.extend((owner.key.kind == "Pod").then_some(&owner.key.name));
        }
        let is_other = |name: &Name| *name != key.name && self.workloads.contains_key(&sibling(name));
        let pods = names.into_iter().filter_map(|name| self.pods.get_key_value(&sibling(name)));
        let own =
            pods.filter(|(_, it)| it.belongs_to(&key.name, workload) && !it.workload.as_ref().is_some_and(is_other));
        own.collect::<Vec<_>>().into_iter()
    }

    pub fn workload_of_pod(&self, key: &NamespacedName) -> Option<NamespacedName> {
        let pod = self.pods.get(key)?;
        if let Some(slice) = self.slice_of_pod(&key.namespace, pod) {
            return Some(slice.clone());
        }
        let named = pod.workload.clone().map(|name| NamespacedName { namespace: key.namespace.clone(), name });
        named.filter(|named| self.workloads.contains_key(named)).or_else(|| {
            let own = self.workloads_in(&key.namespace).find(|(key, workload)| pod.belongs_to(&key.name, workload));
            own.map(|(key, _)| key.clone())
        })
    }

    pub(super) fn insert(&mut self, object: RawManifest) {
        self.objects.insert(object);
    }

    pub(super) fn remove(&mut self, key: &ManifestKey) {
        self.objects.remove(key);
        self.unreadable.remove(key);
    }

    /// Records whether the object can be read.
    pub(super) fn parse<T: Resource + DeserializeOwned>(&mut self, object: Option<&RawManifest>) -> Option<T> {
        let object = object?;
        let parsed = object.read();
        set(&mut self.unreadable, object.key.clone(), parsed.as_ref().err().cloned());
        parsed.ok()
    }

    pub(super) fn parse_error(&self, key: &ManifestKey) -> Option<String> {
        self.unreadable.get(key).map(|problem| format!("{}: {}", problem.field, problem.message))
    }

    pub(super) fn set_workload(&mut self, key: NamespacedName, summary: Option<WorkloadSummary>) {
        let entry = |it: &WorkloadSummary| {
            let slice = it.slice.as_ref().filter(|_| it.phase != WorkloadPhase::Finished)?;
            Some((key.namespace.clone(), slice.slice_name.clone(), key.name.clone()))
        };
        if let Some(old) = self.workloads.get(&key).and_then(entry) {
            self.slices.remove(&old);
        }
        self.slices.extend(summary.as_ref().and_then(entry));
        self.workloads.set(key, summary);
    }

    pub(super) fn unfinished_slices(
        &self,
        namespace: &Name,
        slice_name: &Name,
    ) -> impl Iterator<Item = (&NamespacedName, &WorkloadSummary)> + use<'_> {
        let first = (namespace.clone(), slice_name.clone(), Name::default());
        let entries = self.slices.range(first.clone()..).take_while(move |it| it.0 == first.0 && it.1 == first.1);
        entries.filter_map(|it| {
            self.workloads.get_key_value(&NamespacedName { namespace: it.0.clone(), name: it.2.clone() })
        })
    }

    pub(super) fn set_pod(&mut self, key: NamespacedName, summary: Option<PodSummary>) {
        let entry = |link| (key.namespace.clone(), link, key.name.clone());
        for link in self.pods.get(&key).into_iter().flat_map(PodSummary::links) {
            self.pod_links.remove(&entry(link));
        }
        self.pod_links.extend(summary.iter().flat_map(PodSummary::links).map(entry));
        self.pods.set(key, summary);
    }

    pub(super) fn set_flavor(&mut self, name: &Name, flavor: Option<ResourceFlavor>) {
        set(&mut self.flavors, name.clone(), flavor);
    }
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

fn in_namespace<V>(map: &SummaryMap<V>, namespace: Name) -> impl Iterator<Item = (&NamespacedName, &V)> {
    let first = NamespacedName { namespace: namespace.clone(), name: Name::default() };
    map.range(first..).take_while(move |(key, _)| key.namespace == namespace)
}

impl Definitions for ObjectStore {
    fn flavor(&self, name: &str) -> Option<&ResourceFlavor> {
        self.flavors.get(name)
    }

    fn priority(&self, kind: PriorityClassKind, name: &str) -> Option<i32> {
        if kind == PriorityClassKind::PriorityClass {
            return self.read::<PriorityClass>(ResourceKind::PriorityClass, "", name)?.value;
        }
        Some(self.read::<WorkloadPriorityClass>(ResourceKind::WorkloadPriorityClass, "", name)?.value)
    }

    fn default_priority_class(&self) -> Option<Name> {
        let classes = self.read_all::<PriorityClass>(ResourceKind::PriorityClass);
        let lowest = classes.filter(|class| class.global_default == Some(true)).min_by_key(|class| class.value);
        lowest.map(|class| ObjectId::of(&class.metadata).name)
    }
}
