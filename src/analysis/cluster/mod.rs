//! A cluster as far as it is known: its objects, and the server's two cores with those objects applied.

mod copy_on_write;
mod devices;
mod owners;
mod scheduling;
mod shared_map;
mod simulation;
mod slices;
mod snapshot;
mod store;
mod waiting_message;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Namespace;

use self::copy_on_write::CopyOnWrite;
pub use self::scheduling::SimulatedPods;
pub(super) use self::scheduling::{NOT_SIMULATED, Placements};
pub use self::shared_map::ObjectMap;
pub(super) use self::simulation::{Eviction, Simulation, SimulationLog};
pub use self::snapshot::ClusterSnapshot;
pub use self::store::ObjectStore;
use super::summary::{PodSummary, admission_state};
use super::{ManifestKey, RawManifest, ReadPermissions, ResourceKind, WorkloadSummary};
use crate::api::config::Config;
use crate::api::kueue::Workload;
use crate::api::node::NodeView;
use crate::api::node_report::{NodeReport, lease_name};
use crate::api::pod::PodView;
use crate::api::volume::VolumeView;
use crate::dra::{DraEvent, DraKind};
use crate::model::pod::volumes::VolumeAffinity;
use crate::model::pod_info::PodInfo;
use crate::model::{Name, NamespacedName, ObjectId};
use crate::placement::{MonotonicTime, NodeObject, PlacementCore, PlacementSettings};
use crate::queueing::QueueingCore;

pub(super) const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

/// Takes any number of changes. The cores can be read only through [`Self::snapshot`], which brings them up to date.
#[derive(Clone)]
pub struct ClusterModel {
    config: Arc<Config>,
    now: Timestamp,
    permissions: ReadPermissions,
    store: ObjectStore,
    queueing: CopyOnWrite<QueueingCore>,
    placement: CopyOnWrite<PlacementCore>,
    /// Whether agents' Leases are read. Otherwise every agent counts as alive.
    reads_leases: bool,
    /// For files that have neither Nodes nor Pods, and so say nothing of them.
    lacks_nodes: bool,
    /// The last resourceVersion given to a Workload, or number to a simulated pod.
    version: u64,
    /// Whether the cores have changes that they have not reconciled.
    is_stale: bool,
}

impl ClusterModel {
    pub fn new(config: Arc<Config>, now: Timestamp, permissions: ReadPermissions) -> Self {
        Self {
            store: ObjectStore::default(),
            queueing: CopyOnWrite::new(QueueingCore::new(config.clone())),
            placement: CopyOnWrite::new(PlacementCore::new(PlacementSettings::new(&config).without_jobs())),
            reads_leases: permissions.has_all(&[ResourceKind::Lease]),
            lacks_nodes: false,
            version: 0,
            is_stale: true,
            config,
            now,
            permissions,
        }
        .noting_unlisted_devices()
    }

    pub(super) fn reading_leases(self, reads_leases: bool) -> Self {
        Self { reads_leases, ..self }
    }

    pub(super) fn lacking_nodes(self, lacks_nodes: bool) -> Self {
        Self { lacks_nodes, ..self }
    }

    /// Whether it can be told which nodes there are, and what runs on them.
    pub(super) fn knows_nodes(&self) -> bool {
        self.permissions.has_nodes() && !self.lacks_nodes
    }

    pub(super) fn assumes_pods_run(&self) -> bool {
        self.lacks_nodes
    }

    /// The same settings and time, and no objects.
    pub fn emptied(&self) -> Self {
        let empty = Self::new(self.config.clone(), self.now, self.permissions.clone());
        empty.reading_leases(self.reads_leases).lacking_nodes(self.lacks_nodes)
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub(super) fn monotonic_now(&self) -> MonotonicTime {
        monotonic(self.now)
    }

    pub fn permissions(&self) -> &ReadPermissions {
        &self.permissions
    }

    pub fn store(&self) -> &ObjectStore {
        &self.store
    }

    /// Whether everything that queueing decides by is known.
    pub(super) fn is_complete(&self) -> bool {
        use ResourceKind::{AdmissionCheck, LimitRange, Namespace, RuntimeClass, Topology};
        self.permissions.has_quota()
            && self.knows_devices()
            && self.permissions.has_all(&[AdmissionCheck, Namespace, LimitRange, RuntimeClass, Topology])
            && self.permissions.has_all(&[ResourceKind::QueuePolicy, ResourceKind::Reservation])
            && (self.permissions.has_nodes() || !self.store.has(Topology))
    }

    /// Reconciles all changes since the last snapshot. It admits and preempts nothing.
    pub fn snapshot(&mut self) -> ClusterSnapshot<'_> {
        if self.is_stale {
            self.assume_agents_alive();
            self.placement.discard_actions();
            self.sync_topology_nodes();
            self.sync_charges();
            self.queueing.reconcile_without_scheduling(self.now);
            self.placement.set_job_ends(self.queueing.take_job_ends());
            if self.permissions.has_quota() {
                let queues = self.queueing.queue_reports().map(|queue| queue.name.clone()).collect();
                self.placement.apply_quota_reply(self.queueing.quota_reply(queues));
            }
            self.is_stale = false;
        }
        ClusterSnapshot(self)
    }

    /// Undoes what reconciling has left to be written, as a standby does. What is still due is made again.
    pub(super) fn discard_writes(&mut self) {
        self.queueing.discard_writes();
        self.is_stale = true;
    }

    fn assume_agents_alive(&mut self) {
        if !self.reads_leases {
            let now = self.monotonic_now();
            for report in self.store.all(ResourceKind::NodeReport) {
                self.placement.set_heartbeat(&report.key.name, Some(now), now);
            }
        }
    }

    fn sync_topology_nodes(&mut self) {
        let now = self.monotonic_now();
        if self.queueing.needs_nodes() {
            self.queueing.apply_node_delta(self.placement.take_node_delta(now));
        } else {
            self.placement.track_scheduler_rules(now);
        }
    }

    fn sync_charges(&mut self) {
        if let Some(catalog) = self.placement.take_device_catalog() {
            self.queueing.set_device_catalog(catalog);
        }
        self.queueing.apply_excesses(self.placement.take_charges(monotonic(self.now)).excesses);
    }

    pub fn set_time(&mut self, now: Timestamp) {
        self.now = now;
        self.is_stale = true;
    }

    /// Workloads go in by age, which settles ties as it did in a server that watched them come.
    pub fn put_all(&mut self, mut objects: Vec<RawManifest>) {
        objects.sort_by_cached_key(|object| {
            let kind = object.key.resource_kind();
            let metadata = (kind == Some(ResourceKind::Workload)).then(|| object.server_metadata());
            (kind, metadata.map(|it| (it.creation_timestamp, it.resource_version.parse::<u64>().ok())))
        });
        for object in objects {
            self.put(object);
        }
    }

    pub fn put(&mut self, object: RawManifest) {
        self.apply(&object.key, Some(&object));
        self.store.insert(object);
    }

    pub fn remove(&mut self, key: &ManifestKey) {
        self.apply(key, None);
        self.store.remove(key);
    }

    /// Does what the server's event handlers do. `None` is a deletion.
    fn apply(&mut self, key: &ManifestKey, object: Option<&RawManifest>) {
        self.is_stale = true;
        let (name, now) = (&key.name, self.monotonic_now());
        macro_rules! set {
            ($setter:ident, $id:expr $(, $unreadable:ident)?) => {{
                self.queueing.$setter($id, self.store.parse(object).as_ref());
                $(if let Some(error) = object.and(self.store.parse_error(key)) {
                    self.queueing.$unreadable($id, &error);
                })?
            }};
        }
        match key.resource_kind() {
            Some(ResourceKind::ClusterQueue) => {
                set!(set_cluster_queue, name, set_unreadable_cluster_queue);
                self.placement.set_cluster_queue(name, self.store.parse(object).as_ref());
            }
            Some(ResourceKind::QueuePolicy) => {
                match (self.store.parse(object), object.and(self.store.parse_error(key))) {
                    (_, Some(error)) => self.queueing.set_unreadable_queue_policy(name, &error),
                    (policy, None) => self.queueing.set_queue_policy(name, policy.as_ref(), self.now),
                }
            }
            Some(ResourceKind::PriorityClass) => set!(set_priority_class, name),
            Some(ResourceKind::Reservation) => {
                let reservation = self.store.parse(object);
                self.queueing.set_reservation(name, reservation.as_ref(), self.now);
                self.placement.set_reservation(name, reservation.as_ref());
            }
            Some(ResourceKind::Cohort) => set!(set_cohort, name, set_unreadable_cohort),
            Some(ResourceKind::AdmissionCheck) => set!(set_admission_check, name),
            Some(ResourceKind::Topology) => set!(set_topology, name),
            Some(ResourceKind::LimitRange) => set!(set_limit_range, &key.namespaced_name()),
            Some(ResourceKind::RuntimeClass) => set!(set_runtime_class, name),
            Some(ResourceKind::LocalQueue) => {
                set!(set_local_queue, &key.namespaced_name());
                if self.store.get(ResourceKind::Namespace, "", &key.namespace).is_none() {
                    self.apply_namespace(&key.namespace, None);
                }
            }
            Some(ResourceKind::Namespace) => self.apply_namespace(name, object),
            Some(ResourceKind::ResourceFlavor) => {
                let flavor = self.store.parse(object);
                self.queueing.set_flavor(name, flavor.as_ref());
                self.placement.set_flavor(name.clone(), flavor.as_ref());
                self.store.set_flavor(name, flavor);
            }
            Some(ResourceKind::Workload) => self.apply_workload(key.namespaced_name(), object),
            Some(ResourceKind::Pod) => self.apply_pod(key.namespaced_name(), object),
            Some(ResourceKind::Node) => {
                let node = self.store.parse::<NodeView>(object).and_then(|node| NodeObject::of(&node).ok());
                self.placement.set_node(name, node);
            }
            Some(ResourceKind::DeviceClass) => self.apply_dra(DraKind::Class, key, object, DraEvent::class),
            Some(ResourceKind::ResourceSlice) => self.apply_dra(DraKind::Slice, key, object, DraEvent::slice),
            Some(ResourceKind::ResourceClaim) => self.apply_dra(DraKind::Claim, key, object, DraEvent::claim),
            Some(ResourceKind::ResourceClaimTemplate) => {
                self.apply_dra(DraKind::Template, key, object, DraEvent::template)
            }
            Some(ResourceKind::PersistentVolume) => {
                let affinity = self.store.parse::<VolumeView>(object).and_then(|volume| VolumeAffinity::of(&volume));
                self.placement.set_volume(name, affinity);
            }
            Some(ResourceKind::PersistentVolumeClaim) => {
                let id = ObjectId { namespace: key.namespace.clone(), name: name.clone(), ..ObjectId::default() };
                self.placement.set_claim(&id, self.store.parse(object).as_ref());
            }
            Some(ResourceKind::NodeReport) => {
                // A clone has none of the spare room that parsing leaves in each pod's lists.
                let report = self.store.parse::<NodeReport>(object).as_ref().map(|it| Arc::new(it.spec.clone()));
                self.placement.set_report(name, report, now);
            }
            Some(ResourceKind::Lease) if self.reads_leases => self.apply_lease(key, object),
            _ => {}
        }
    }

    /// A Namespace that is not known has just the label that the API server gives to all.
    fn apply_namespace(&mut self, name: &Name, object: Option<&RawManifest>) {
        let mut namespace: Namespace = self.store.parse(object).unwrap_or_default();
        namespace.metadata.labels.get_or_insert_default().insert(NAMESPACE_LABEL.into(), name.to_string());
        self.queueing.set_namespace(name, Some(&namespace));
    }

    fn apply_workload(&mut self, key: NamespacedName, object: Option<&RawManifest>) {
        let parsed = self.store.parse::<Workload>(object);
        let uid = parsed.as_ref().map(|workload| ObjectId::of(&workload.metadata).uid);
        let old_uid = self.store.workloads().get(&key).map(|old| old.uid.clone());
        if uid.is_none() || uid != old_uid {
            let uid = old_uid.unwrap_or_default();
            self.placement.remove_workload(&uid);
            self.queueing.remove_workload(&ObjectId { namespace: key.namespace.clone(), name: key.name.clone(), uid });
        }
        let Some(object) = object else { return self.store.set_workload(key, None) };
        let mut workload = parsed.unwrap_or_else(|| {
            let mut stand_in = Workload::default();
            stand_in.metadata.namespace = Some(key.namespace.to_string());
            stand_in.metadata.name = Some(key.name.to_string());
            stand_in
        });
        // The core skips a version or a generation that it has seen, and files need have neither.
        self.version += 1;
        workload.metadata.resource_version = Some(self.version.to_string());
        workload.metadata.generation = None;
        let summary = WorkloadSummary::of(&workload);
        waiting_message::hide(&mut workload);
        match self.store.parse_error(&object.key) {
            Some(error) => self.queueing.set_unreadable_workload(&workload.metadata, &object.value(), &error, self.now),
            None => self.queueing.set_workload(&workload, self.now),
        }
        if admission_state(&workload).has_quota_reservation() {
            self.placement.set_workload(&workload);
        } else {
            self.placement.remove_workload(&ObjectId::of(&workload.metadata).uid);
        }
        self.store.set_workload(key.clone(), Some(summary));
        self.link_controllers_of(&key);
    }

    fn apply_pod(&mut self, key: NamespacedName, object: Option<&RawManifest>) {
        let pod = self.store.parse::<PodView>(object);
        let summary = pod.as_ref().zip(object).map(|(pod, object)| PodSummary::of(pod, object));
        if let Some(old) = self.store.pods().get(&key)
            && summary.as_ref().is_none_or(|new| new.uid != old.uid)
        {
            self.placement.remove_pod(&old.uid);
        }
        if let Some(PodSummary { controller: Some(controller), workload: Some(name), .. }) = &summary {
            self.link_controller(controller, &NamespacedName { namespace: key.namespace.clone(), name: name.clone() });
        }
        if let Some(pod) = pod {
            self.placement.set_pod(PodInfo::of(&pod), monotonic(self.now));
        }
        let old_controller = self.store.pods().get(&key).and_then(|old| old.controller.clone());
        self.store.set_pod(key.clone(), summary);
        if let Some(controller) = old_controller {
            self.unlink_if_unused(&key.namespace, controller);
        }
    }

    /// A renewal that we watch happen is timed by our clock, as the server does.
    fn apply_lease(&mut self, key: &ManifestKey, object: Option<&RawManifest>) {
        let renewal = |object: &RawManifest| {
            let spec = object.read::<Lease>().ok()?.spec?;
            Some((Name::new(spec.holder_identity.filter(|node| lease_name(node) == key.name)?), spec.renew_time?.0))
        };
        let now = self.monotonic_now();
        match (self.store.objects().get(key).and_then(renewal), object.and_then(renewal)) {
            (Some((node, _)), None) => self.placement.set_heartbeat(&node, None, now),
            (None, Some((node, at))) => self.placement.set_heartbeat(&node, Some(monotonic(at).min(now)), now),
            (Some(before), Some(after)) if before != after => self.placement.set_heartbeat(&after.0, Some(now), now),
            _ => {}
        }
    }
}

fn monotonic(time: Timestamp) -> MonotonicTime {
    Duration::from_secs(time.as_second().try_into().unwrap_or(0))
}
