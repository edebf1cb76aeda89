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

use super::brief::PodBrief;
use super::{Brief, Key, Object, Sight, Sort};
use crate::api::config::Config;
use crate::api::kueue::{self, PriorityClassKind, ResourceFlavor, Workload, WorkloadPriorityClass};
use crate::api::node::NodeView;
use crate::api::node_report::{NodeReport, lease_name};
use crate::api::pod::PodView;
use crate::api::validate::Problem;
use crate::kinds::plan::Definitions;
use crate::model::{Name, ObjectId};
use crate::placement::ledger::Ledger;
use crate::placement::{Moment, NodeUpdate, Pod, Rules};
use crate::queueing::{LocalKey, Queues};

pub(super) const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

pub struct Picture {
    pub config: Arc<Config>,
    pub now: Timestamp,
    pub sight: Sight,
    pub objects: BTreeMap<Key, Object>,
    pub workloads: BTreeMap<LocalKey, Brief>,
    pub(super) pods: BTreeMap<LocalKey, PodBrief>,
    pub(super) unreadable: BTreeMap<Key, Problem>,
    pub(super) queues: Queues,
    pub(super) ledger: Ledger,
    /// Whether agents' Leases are read. Otherwise every agent counts as alive.
    pub(super) heeds_leases: bool,
    flavors: BTreeMap<Name, ResourceFlavor>,
    changes: u64,
}

impl Picture {
    pub fn new(config: Arc<Config>, now: Timestamp, sight: Sight) -> Self {
        let (queues, ledger) = (Queues::new(config.clone()), Ledger::new(Rules::new(&config)));
        let (objects, workloads, pods, unreadable, flavors) = Default::default();
        let heeds_leases = sight.has_all(&[Sort::Lease]);
        Self {
            config,
            now,
            sight,
            objects,
            workloads,
            pods,
            unreadable,
            queues,
            ledger,
            heeds_leases,
            flavors,
            changes: 0,
        }
    }

    /// The same settings and time, and no objects.
    pub(super) fn emptied(&self) -> Self {
        Self { heeds_leases: self.heeds_leases, ..Self::new(self.config.clone(), self.now, self.sight.clone()) }
    }

    /// Call it after changes, and before any question.
    pub fn observe(&mut self) {
        self.vouch_for_agents();
        self.ledger.discard_effects();
        self.pass_survey();
        self.queues.observe(self.now);
    }

    pub(super) fn vouch_for_agents(&mut self) {
        let reports = self.all(Sort::NodeReport).filter(|_| !self.heeds_leases);
        let (now, nodes) = (self.moment(), reports.map(|it| it.key.name.clone()).collect::<Vec<_>>());
        nodes.iter().for_each(|node| self.ledger.set_heartbeat(node, Some(now), now));
    }

    pub(super) fn pass_survey(&mut self) {
        if self.queues.wants_survey() {
            self.queues.set_survey(self.ledger.survey(self.moment()));
        }
    }

    pub(super) fn moment(&self) -> Moment {
        Duration::from_secs(self.now.as_second().try_into().unwrap_or(0))
    }

    /// Whether everything that the queues decide by is known.
    pub fn is_whole(&self) -> bool {
        let has_rest = self.sight.has_all(&[
            Sort::AdmissionCheck,
            Sort::Namespace,
            Sort::LimitRange,
            Sort::RuntimeClass,
            Sort::Topology,
        ]);
        self.sight.has_quota() && has_rest && (self.sight.has_nodes() || !self.has(Sort::Topology))
    }

    pub fn all(&self, sort: Sort) -> impl Iterator<Item = &Object> {
        let first = sort.key("", "");
        let objects = self.objects.range(first.clone()..).map(|(_, object)| object);
        objects.take_while(move |object| object.key.kind == first.kind && object.key.group == first.group)
    }

    pub fn has(&self, sort: Sort) -> bool {
        self.all(sort).next().is_some()
    }

    pub fn get(&self, sort: Sort, namespace: &str, name: &str) -> Option<&Object> {
        self.objects.get(&sort.key(namespace, name))
    }

    pub fn read<T: Resource + DeserializeOwned>(&self, sort: Sort, namespace: &str, name: &str) -> Option<T> {
        read(self.get(sort, namespace, name)?).ok()
    }

    pub fn workload(&self, key: &LocalKey) -> Option<Workload> {
        self.read(Sort::Workload, &key.namespace, &key.name)
    }

    /// The ClusterQueue in which a Workload has quota, or waits for it.
    pub fn queue_of(&self, key: &LocalKey) -> Option<Name> {
        let brief = self.workloads.get(key)?;
        let local = LocalKey { namespace: key.namespace.clone(), name: brief.local_queue.clone() };
        brief.reserved_in.clone().or_else(|| Some(self.queues.local_report(&local)?.queue.clone()))
    }

    pub fn put(&mut self, object: Object) {
        self.feed(&object.key, Some(&object));
        self.objects.insert(object.key.clone(), object);
    }

    pub fn remove(&mut self, key: &Key) {
        self.feed(key, None);
        self.objects.remove(key);
    }

    fn feed(&mut self, key: &Key, object: Option<&Object>) {
        self.unreadable.remove(key);
        let (name, local, now) = (&key.name, key.local(), self.moment());
        macro_rules! set {
            ($setter:ident, $id:expr $(, $unreadable:ident)?) => {{
                let parsed = self.parse(object);
                self.queues.$setter($id, parsed.as_ref());
                $(if let Some(problem) = self.unreadable.get(key) {
                    self.queues.$unreadable($id, &format!("{}: {}", problem.field, problem.message));
                })?
            }};
        }
        match key.sort() {
            Some(Sort::ClusterQueue) => set!(set_cluster_queue, name, set_unreadable_cluster_queue),
            Some(Sort::Cohort) => set!(set_cohort, name, set_unreadable_cohort),
            Some(Sort::AdmissionCheck) => set!(set_admission_check, name),
            Some(Sort::Topology) => set!(set_topology, name),
            Some(Sort::LimitRange) => set!(set_limit_range, &local),
            Some(Sort::RuntimeClass) => set!(set_runtime_class, name),
            Some(Sort::LocalQueue) => {
                set!(set_local_queue, &local);
                if self.get(Sort::Namespace, "", &key.namespace).is_none() {
                    self.feed_namespace(&key.namespace, None);
                }
            }
            Some(Sort::Namespace) => {
                let namespace = self.parse(object);
                self.feed_namespace(name, namespace);
            }
            Some(Sort::ResourceFlavor) => {
                let flavor: Option<ResourceFlavor> = self.parse(object);
                self.queues.set_flavor(name, flavor.as_ref());
                self.ledger.set_flavor(name.clone(), flavor.as_ref());
                self.flavors.remove(name);
                self.flavors.extend(flavor.map(|flavor| (name.clone(), flavor)));
            }
            Some(Sort::Workload) => self.feed_workload(local, object),
            Some(Sort::Pod) => self.feed_pod(local, object),
            Some(Sort::Node) => {
                let update = self.parse::<NodeView>(object).and_then(|node| NodeUpdate::of(&node).ok());
                self.ledger.set_node(name, update);
            }
            Some(Sort::NodeReport) => {
                let report = self.parse::<NodeReport>(object).map(|report| Arc::new(report.spec));
                self.ledger.set_report(name, report, now);
            }
            Some(Sort::Lease) if self.heeds_leases => self.feed_lease(key, object),
            _ => {}
        }
    }

    fn parse<T: Resource + DeserializeOwned>(&mut self, object: Option<&Object>) -> Option<T> {
        let object = object?;
        read(object).map_err(|problem| self.unreadable.insert(object.key.clone(), problem)).ok()
    }

    /// One that is not known has just the label that the API server gives to all.
    fn feed_namespace(&mut self, name: &Name, namespace: Option<Namespace>) {
        let mut namespace = namespace.unwrap_or_default();
        namespace.metadata.labels.get_or_insert_default().insert(NAMESPACE_LABEL.into(), name.to_string());
        self.queues.set_namespace(name, Some(&namespace));
    }

    fn feed_workload(&mut self, key: LocalKey, object: Option<&Object>) {
        let (mut workload, before) = (self.parse::<Workload>(object), self.workloads.remove(&key));
        let uid = workload.as_ref().map(|it| ObjectId::of(&it.metadata).uid);
        if before.as_ref().map(|it| &it.uid) != uid.as_ref() || uid.is_none() {
            let uid = before.map(|it| it.uid).unwrap_or_default();
            self.ledger.remove_workload(&uid);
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
            self.ledger.set_workload(workload);
        } else {
            self.ledger.remove_workload(&ObjectId::of(&workload.metadata).uid);
        }
        self.workloads.insert(key, Brief::of(workload));
    }

    fn feed_pod(&mut self, key: LocalKey, object: Option<&Object>) {
        let pod = self.parse::<PodView>(object);
        let brief = pod.as_ref().map(PodBrief::of);
        if let Some(before) = self.pods.remove(&key).filter(|it| Some(&it.uid) != brief.as_ref().map(|it| &it.uid)) {
            self.ledger.remove_pod(&before.uid);
        }
        if let Some((pod, brief)) = pod.zip(brief) {
            self.ledger.set_pod(Pod::of(&pod), self.moment());
            self.pods.insert(key, brief);
        }
    }

    /// A renewal that we watch happen is timed by our clock, as the server does.
    fn feed_lease(&mut self, key: &Key, object: Option<&Object>) {
        let renewal = |object: &Object| {
            let spec = read::<Lease>(object).ok()?.spec?;
            Some((Name::new(spec.holder_identity.filter(|node| lease_name(node) == key.name)?), spec.renew_time?.0))
        };
        let now = self.moment();
        match (self.objects.get(key).and_then(renewal), object.and_then(renewal)) {
            (Some((node, _)), None) => self.ledger.set_heartbeat(&node, None, now),
            (None, Some((node, at))) => {
                let claimed = Duration::from_secs(at.as_second().try_into().unwrap_or(0));
                self.ledger.set_heartbeat(&node, Some(claimed.min(now)), now);
            }
            (Some(before), Some(after)) if before != after => self.ledger.set_heartbeat(&after.0, Some(now), now),
            _ => {}
        }
    }
}

/// With the identity that the API server would have given it.
pub(super) fn read<T: Resource + DeserializeOwned>(object: &Object) -> Result<T, Problem> {
    let (mut parsed, key) = (object.parse::<T>()?, &object.key);
    let metadata = parsed.meta_mut();
    metadata.name = Some(key.name.to_string());
    metadata.namespace = Some(key.namespace.to_string()).filter(|namespace| !namespace.is_empty());
    if matches!(key.sort(), Some(Sort::Pod | Sort::Workload)) {
        metadata.uid.get_or_insert_with(|| key.to_string());
    }
    Ok(parsed)
}

impl Definitions for Picture {
    fn flavor(&self, name: &str) -> Option<&kueue::ResourceFlavor> {
        self.flavors.get(name)
    }

    fn priority(&self, kind: PriorityClassKind, name: &str) -> Option<i32> {
        match kind {
            PriorityClassKind::PriorityClass => self.read::<PriorityClass>(Sort::PriorityClass, "", name)?.value,
            PriorityClassKind::WorkloadPriorityClass => {
                Some(self.read::<WorkloadPriorityClass>(Sort::WorkloadPriorityClass, "", name)?.value)
            }
        }
    }

    fn default_priority_class(&self) -> Option<Name> {
        let classes = self.all(Sort::PriorityClass).filter_map(|object| read::<PriorityClass>(object).ok());
        let lowest = classes.filter(|class| class.global_default == Some(true)).min_by_key(|class| class.value);
        lowest.map(|class| ObjectId::of(&class.metadata).name)
    }
}
