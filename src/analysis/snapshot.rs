//! A cluster as far as it is known, held in the server's own decision state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::Resource;
use serde::de::DeserializeOwned;

use super::summary::PodSummary;
use super::{ManifestKey, RawManifest, ReadPermissions, ResourceKind, WorkloadSummary};
use crate::api::config::Config;
use crate::api::kueue::{self, PriorityClassKind, ResourceFlavor, Workload, WorkloadPriorityClass};
use crate::api::node::NodeView;
use crate::api::node_report::{NodeReport, lease_name};
use crate::api::pod::PodView;
use crate::api::validate::Problem;
use crate::jobs::reconcile::Definitions;
use crate::model::pod_info::PodInfo;
use crate::model::{Name, NamespacedName, ObjectId};
use crate::placement::{MonotonicTime, NodeObject, PlacementCore, PlacementSettings};
use crate::queueing::QueueingCore;

pub(super) const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

pub struct ClusterSnapshot {
    pub config: Arc<Config>,
    pub now: Timestamp,
    pub permissions: ReadPermissions,
    pub objects: BTreeMap<ManifestKey, RawManifest>,
    pub workloads: BTreeMap<NamespacedName, WorkloadSummary>,
    pub(super) pods: BTreeMap<NamespacedName, PodSummary>,
    pub(super) unreadable: BTreeMap<ManifestKey, Problem>,
    pub(super) queues: QueueingCore,
    pub(super) placement: PlacementCore,
    /// Whether agents' Leases are read. Otherwise every agent counts as alive.
    pub(super) reads_leases: bool,
    flavors: BTreeMap<Name, ResourceFlavor>,
    changes: u64,
}

impl ClusterSnapshot {
    pub fn new(config: Arc<Config>, now: Timestamp, permissions: ReadPermissions) -> Self {
        let (queues, placement) =
            (QueueingCore::new(config.clone()), PlacementCore::new(PlacementSettings::new(&config)));
        let (objects, workloads, pods, unreadable, flavors) = Default::default();
        let heeds_leases = permissions.has_all(&[ResourceKind::Lease]);
        Self {
            config,
            now,
            permissions,
            objects,
            workloads,
            pods,
            unreadable,
            queues,
            placement,
            reads_leases: heeds_leases,
            flavors,
            changes: 0,
        }
    }

    /// The same settings and time, and no objects.
    pub(super) fn emptied(&self) -> Self {
        Self { reads_leases: self.reads_leases, ..Self::new(self.config.clone(), self.now, self.permissions.clone()) }
    }

    /// Call it after changes, and before any question.
    pub fn observe(&mut self) {
        self.assume_agents_alive();
        self.placement.discard_effects();
        self.sync_topology_nodes();
        self.queues.observe(self.now);
    }

    pub(super) fn assume_agents_alive(&mut self) {
        let reports = self.all(ResourceKind::NodeReport).filter(|_| !self.reads_leases);
        let (now, nodes) = (self.monotonic_now(), reports.map(|it| it.key.name.clone()).collect::<Vec<_>>());
        nodes.iter().for_each(|node| self.placement.set_heartbeat(node, Some(now), now));
    }

    pub(super) fn sync_topology_nodes(&mut self) {
        if self.queues.needs_nodes() {
            self.queues.apply_node_delta(self.placement.take_node_delta(self.monotonic_now()));
        }
    }

    pub(super) fn monotonic_now(&self) -> MonotonicTime {
        Duration::from_secs(self.now.as_second().try_into().unwrap_or(0))
    }

    /// Whether everything that the queues decide by is known.
    pub fn is_complete(&self) -> bool {
        let has_rest = self.permissions.has_all(&[
            ResourceKind::AdmissionCheck,
            ResourceKind::Namespace,
            ResourceKind::LimitRange,
            ResourceKind::RuntimeClass,
            ResourceKind::Topology,
        ]);
        self.permissions.has_quota() && has_rest && (self.permissions.has_nodes() || !self.has(ResourceKind::Topology))
    }

    pub fn all(&self, sort: ResourceKind) -> impl Iterator<Item = &RawManifest> {
        let first = sort.key("", "");
        let objects = self.objects.range(first.clone()..).map(|(_, object)| object);
        objects.take_while(move |object| object.key.kind == first.kind && object.key.group == first.group)
    }

    pub fn has(&self, sort: ResourceKind) -> bool {
        self.all(sort).next().is_some()
    }

    pub fn get(&self, sort: ResourceKind, namespace: &str, name: &str) -> Option<&RawManifest> {
        self.objects.get(&sort.key(namespace, name))
    }

    pub fn read<T: Resource + DeserializeOwned>(&self, sort: ResourceKind, namespace: &str, name: &str) -> Option<T> {
        read(self.get(sort, namespace, name)?).ok()
    }

    pub fn workload(&self, key: &NamespacedName) -> Option<Workload> {
        self.read(ResourceKind::Workload, &key.namespace, &key.name)
    }

    /// The ClusterQueue in which a Workload has quota, or waits for it.
    pub fn queue_of(&self, key: &NamespacedName) -> Option<Name> {
        let summary = self.workloads.get(key)?;
        let local = NamespacedName { namespace: key.namespace.clone(), name: summary.local_queue.clone() };
        summary.reserved_in.clone().or_else(|| Some(self.queues.local_report(&local)?.queue.clone()))
    }

    pub fn put(&mut self, object: RawManifest) {
        self.feed(&object.key, Some(&object));
        self.objects.insert(object.key.clone(), object);
    }

    pub fn remove(&mut self, key: &ManifestKey) {
        self.feed(key, None);
        self.objects.remove(key);
    }

    fn feed(&mut self, key: &ManifestKey, object: Option<&RawManifest>) {
        self.unreadable.remove(key);
        let (name, local, now) = (&key.name, key.namespaced_name(), self.monotonic_now());
        macro_rules! set {
            ($setter:ident, $id:expr $(, $unreadable:ident)?) => {{
                let parsed = self.parse(object);
                self.queues.$setter($id, parsed.as_ref());
                $(if let Some(problem) = self.unreadable.get(key) {
                    self.queues.$unreadable($id, &format!("{}: {}", problem.field, problem.message));
                })?
            }};
        }
        match key.resource_kind() {
            Some(ResourceKind::ClusterQueue) => set!(set_cluster_queue, name, set_unreadable_cluster_queue),
            Some(ResourceKind::Cohort) => set!(set_cohort, name, set_unreadable_cohort),
            Some(ResourceKind::AdmissionCheck) => set!(set_admission_check, name),
            Some(ResourceKind::Topology) => set!(set_topology, name),
            Some(ResourceKind::LimitRange) => set!(set_limit_range, &local),
            Some(ResourceKind::RuntimeClass) => set!(set_runtime_class, name),
            Some(ResourceKind::LocalQueue) => {
                set!(set_local_queue, &local);
                if self.get(ResourceKind::Namespace, "", &key.namespace).is_none() {
                    self.feed_namespace(&key.namespace, None);
                }
            }
            Some(ResourceKind::Namespace) => {
                let namespace = self.parse(object);
                self.feed_namespace(name, namespace);
            }
            Some(ResourceKind::ResourceFlavor) => {
                let flavor: Option<ResourceFlavor> = self.parse(object);
                self.queues.set_flavor(name, flavor.as_ref());
                self.placement.set_flavor(name.clone(), flavor.as_ref());
                self.flavors.remove(name);
                self.flavors.extend(flavor.map(|flavor| (name.clone(), flavor)));
            }
            Some(ResourceKind::Workload) => self.feed_workload(local, object),
            Some(ResourceKind::Pod) => self.feed_pod(local, object),
            Some(ResourceKind::Node) => {
                let update = self.parse::<NodeView>(object).and_then(|node| NodeObject::of(&node).ok());
                self.placement.set_node(name, update);
            }
            Some(ResourceKind::NodeReport) => {
                let report = self.parse::<NodeReport>(object).map(|report| Arc::new(report.spec));
                self.placement.set_report(name, report, now);
            }
            Some(ResourceKind::Lease) if self.reads_leases => self.feed_lease(key, object),
            _ => {}
        }
    }

    fn parse<T: Resource + DeserializeOwned>(&mut self, object: Option<&RawManifest>) -> Option<T> {
        let object = object?;
        read(object).map_err(|problem| self.unreadable.insert(object.key.clone(), problem)).ok()
    }

    /// One that is not known has just the label that the API server gives to all.
    fn feed_namespace(&mut self, name: &Name, namespace: Option<Namespace>) {
        let mut namespace = namespace.unwrap_or_default();
        namespace.metadata.labels.get_or_insert_default().insert(NAMESPACE_LABEL.into(), name.to_string());
        self.queues.set_namespace(name, Some(&namespace));
    }

    fn feed_workload(&mut self, key: NamespacedName, object: Option<&RawManifest>) {
        let (mut workload, before) = (self.parse::<Workload>(object), self.workloads.remove(&key));
        let uid = workload.as_ref().map(|it| ObjectId::of(&it.metadata).uid);
        if before.as_ref().map(|it| &it.uid) != uid.as_ref() || uid.is_none() {
            let uid = before.map(|it| it.uid).unwrap_or_default();
            self.placement.remove_workload(&uid);
            self.queues.remove_workload(&ObjectId { namespace: key.namespace.clone(), name: key.name.clone(), uid });
        }
        let Some(object) = object else { return };
        // The core passes over a version or a generation that it has seen, and files need have neither.
        self.changes += 1;
        let readable = workload.is_some();
        let workload = workload.get_or_insert_with(|| {
            let mut stand_in = Workload::default();
            (stand_in.metadata.namespace, stand_in.metadata.name) =
                (Some(key.namespace.to_string()), Some(key.name.to_string()));
            stand_in
        });
        (workload.metadata.resource_version, workload.metadata.generation) = (Some(self.changes.to_string()), None);
        match self.unreadable.get(&object.key).filter(|_| !readable) {
            Some(Problem { field, message }) => {
                let error = format!("{field}: {message}");
                self.queues.set_unreadable_workload(&workload.metadata, &object.value(), &error, self.now);
            }
            None => self.queues.set_workload(workload, self.now),
        }
        if workload.has_reservation() {
            self.placement.set_workload(workload);
        } else {
            self.placement.remove_workload(&ObjectId::of(&workload.metadata).uid);
        }
        self.workloads.insert(key, WorkloadSummary::of(workload));
    }

    fn feed_pod(&mut self, key: NamespacedName, object: Option<&RawManifest>) {
        let pod = self.parse::<PodView>(object);
        let summary = pod.as_ref().map(PodSummary::of);
        if let Some(before) = self.pods.remove(&key).filter(|it| Some(&it.uid) != summary.as_ref().map(|it| &it.uid)) {
            self.placement.remove_pod(&before.uid);
        }
        if let Some((pod, summary)) = pod.zip(summary) {
            self.placement.set_pod(PodInfo::of(&pod), self.monotonic_now());
            self.pods.insert(key, summary);
        }
    }

    /// A renewal that we watch happen is timed by our clock, as the server does.
    fn feed_lease(&mut self, key: &ManifestKey, object: Option<&RawManifest>) {
        let renewal = |object: &RawManifest| {
            let spec = read::<Lease>(object).ok()?.spec?;
            Some((Name::new(spec.holder_identity.filter(|node| lease_name(node) == key.name)?), spec.renew_time?.0))
        };
        let now = self.monotonic_now();
        match (self.objects.get(key).and_then(renewal), object.and_then(renewal)) {
            (Some((node, _)), None) => self.placement.set_heartbeat(&node, None, now),
            (None, Some((node, at))) => {
                let claimed = Duration::from_secs(at.as_second().try_into().unwrap_or(0));
                self.placement.set_heartbeat(&node, Some(claimed.min(now)), now);
            }
            (Some(before), Some(after)) if before != after => self.placement.set_heartbeat(&after.0, Some(now), now),
            _ => {}
        }
    }
}

/// With the identity that the API server would have given it.
pub(super) fn read<T: Resource + DeserializeOwned>(object: &RawManifest) -> Result<T, Problem> {
    let (mut parsed, key) = (object.parse::<T>()?, &object.key);
    let metadata = parsed.meta_mut();
    metadata.name = Some(key.name.to_string());
    metadata.namespace = Some(key.namespace.to_string()).filter(|namespace| !namespace.is_empty());
    if matches!(key.resource_kind(), Some(ResourceKind::Pod | ResourceKind::Workload)) {
        metadata.uid.get_or_insert_with(|| key.to_string());
    }
    Ok(parsed)
}

impl Definitions for ClusterSnapshot {
    fn flavor(&self, name: &str) -> Option<&kueue::ResourceFlavor> {
        self.flavors.get(name)
    }

    fn priority(&self, kind: PriorityClassKind, name: &str) -> Option<i32> {
        match kind {
            PriorityClassKind::PriorityClass => {
                self.read::<PriorityClass>(ResourceKind::PriorityClass, "", name)?.value
            }
            PriorityClassKind::WorkloadPriorityClass => {
                Some(self.read::<WorkloadPriorityClass>(ResourceKind::WorkloadPriorityClass, "", name)?.value)
            }
        }
    }

    fn default_priority_class(&self) -> Option<Name> {
        let classes = self.all(ResourceKind::PriorityClass).filter_map(|object| read::<PriorityClass>(object).ok());
        let lowest = classes.filter(|class| class.global_default == Some(true)).min_by_key(|class| class.value);
        lowest.map(|class| ObjectId::of(&class.metadata).name)
    }
}
