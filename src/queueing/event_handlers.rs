//! Facts in. Each setter takes `None` for an object that is gone, and only notes what has to be looked at again.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{LimitRange, Namespace};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::cache::objects::{AdmissionCheckInfo, HierarchyKey, in_namespace, put};
use super::cache::spec::{ClusterQueueInfo, CohortInfo, FlavorInfo, LocalQueueInfo, levels_of};
use super::workload::pod_requests::{LimitRangeItem, core_amounts};
use super::workload::pod_set::PodSetShape;
use super::workload::{ParsedPodSets, WorkloadSpecInfo, WorkloadState, seconds_between};
use super::{QueueingCore, WorkloadEventKind, WorkloadWrite};
use crate::api::kueue::{self, Conditions, WorkloadStatus, condition, reason};
use crate::model::reason::QueueReason;
use crate::model::{Name, NamespacedName, ObjectId};

impl QueueingCore {
    pub fn set_cluster_queue(&mut self, name: &Name, queue: Option<&kueue::ClusterQueue>) {
        self.put_queue(name, queue.map(ClusterQueueInfo::of));
    }

    /// It keeps the quota that it had, and admits nothing.
    pub fn set_unreadable_cluster_queue(&mut self, name: &Name, error: &str) {
        let last = self.objects.queues.get(name).map(|spec| ClusterQueueInfo::clone(spec)).unwrap_or_default();
        self.put_queue(name, Some(ClusterQueueInfo { defect: Some(cannot_read(error)), ..last }));
    }

    fn put_queue(&mut self, name: &Name, mut spec: Option<ClusterQueueInfo>) {
        spec.iter_mut().for_each(|spec| spec.by_past_usage &= self.config.admission_fair_sharing.is_some());
        if self.objects.set_queue(name, spec) {
            self.changed_hierarchy.insert(HierarchyKey::Queue(name.clone()));
        }
    }

    pub fn set_cohort(&mut self, name: &Name, cohort: Option<&kueue::Cohort>) {
        self.put_cohort(name, cohort.map(CohortInfo::of));
    }

    /// Its limits are unknown, so the queues below it admit nothing.
    pub fn set_unreadable_cohort(&mut self, name: &Name, error: &str) {
        let last = self.objects.cohorts.get(name).cloned().unwrap_or_default();
        self.put_cohort(name, Some(CohortInfo { defect: Some(cannot_read(error)), ..last }));
    }

    fn put_cohort(&mut self, name: &Name, spec: Option<CohortInfo>) {
        let standing =
            |spec: Option<&CohortInfo>| spec.map(|it| (it.parent.clone(), it.defect.clone())).unwrap_or_default();
        // A new parent can close or open a cycle, which decides whether the queues below are active.
        let reaches_down = standing(self.objects.cohorts.get(name)) != standing(spec.as_ref());
        let node = HierarchyKey::Cohort(name.clone());
        if self.objects.set_cohort(name, spec) {
            self.changed_hierarchy.extend(if reaches_down { self.objects.subtree(&node) } else { [node].into() });
        }
    }

    pub fn set_flavor(&mut self, name: &Name, flavor: Option<&kueue::ResourceFlavor>) {
        if put(&mut self.objects.flavors, name, flavor.map(FlavorInfo::of)) {
            self.changed_hierarchy.extend(self.objects.queues_with_flavor(name).cloned().map(HierarchyKey::Queue));
        }
    }

    pub fn set_topology(&mut self, name: &Name, topology: Option<&kueue::Topology>) {
        if put(&mut self.objects.topologies, name, topology.and_then(levels_of)) {
            let queues =
                self.objects.flavors_with_topology(name).flat_map(|flavor| self.objects.queues_with_flavor(flavor));
            self.changed_hierarchy.extend(queues.cloned().map(HierarchyKey::Queue));
        }
    }

    pub fn set_admission_check(&mut self, name: &Name, check: Option<&kueue::AdmissionCheck>) {
        let check = check.map(|check| AdmissionCheckInfo {
            active: check.status.conditions.is_true(condition::ACTIVE),
            provisions: check.spec.controller_name == kueue::controller::PROVISIONING_REQUEST,
        });
        if put(&mut self.objects.checks, name, check) {
            self.changed_hierarchy.extend(self.objects.queues_with_check(name).cloned().map(HierarchyKey::Queue));
        }
    }

    pub fn set_local_queue(&mut self, key: &NamespacedName, local: Option<&kueue::LocalQueue>) {
        if put(&mut self.objects.local_queues, key, local.map(LocalQueueInfo::of)) {
            self.fair_sharing.adopt(key, local);
            self.to_reconcile.extend(&self.usage.local(key).workloads);
        }
    }

    pub fn set_namespace(&mut self, name: &Name, namespace: Option<&Namespace>) {
        if put(&mut self.objects.namespaces, name, namespace.map(|it| it.metadata.labels.iter().flatten().collect())) {
            self.review_namespace(name);
        }
    }

    pub fn set_limit_range(&mut self, key: &NamespacedName, range: Option<&LimitRange>) {
        if put(&mut self.objects.limit_ranges, key, range.map(LimitRangeItem::all_of)) {
            self.review_namespace(&key.namespace);
        }
    }

    fn review_namespace(&mut self, namespace: &Name) {
        self.to_reconcile.extend(in_namespace(&self.usage.locals, namespace).flat_map(|(_, stats)| &stats.workloads));
    }

    pub fn set_runtime_class(&mut self, name: &Name, class: Option<&RuntimeClass>) {
        let overhead = class.and_then(|class| class.overhead.as_ref()).map(|it| core_amounts(it.pod_fixed.as_ref()));
        if put(&mut self.objects.overheads, name, overhead) {
            let uses = |sets: &[PodSetShape]| sets.iter().any(|set| set.runtime_class.as_ref() == Some(name));
            let users = self.workloads.iter().filter(|(_, workload)| workload.spec.sets.as_deref().is_ok_and(uses));
            self.to_reconcile.extend(users.map(|(id, _)| id));
        }
    }

    pub fn set_workload(&mut self, workload: &kueue::Workload, now: Timestamp) {
        let known = self
            .ids
            .get(&NamespacedName::from(&ObjectId::of(&workload.metadata)))
            .and_then(|id| self.workloads.get(id));
        let has_same_spec =
            |facts: &&WorkloadSpecInfo| facts.generation.is_some() && facts.generation == workload.metadata.generation;
        let sets = match known.map(|known| &known.spec).filter(has_same_spec) {
            Some(facts) if !facts.read_only => facts.sets.clone(),
            _ => PodSetShape::parse_all(&workload.spec.pod_sets).map(|sets| self.share_shape(sets)),
        };
        self.put_workload(workload, WorkloadSpecInfo::of(workload, sets, false), now);
    }

    fn share_shape(&mut self, sets: Vec<PodSetShape>) -> Arc<[PodSetShape]> {
        self.shapes.get(&sets[..]).cloned().unwrap_or_else(|| {
            let sets = Arc::<[PodSetShape]>::from(sets);
            self.shapes.insert(sets.clone());
            sets
        })
    }

    /// Keeps what can still be read, so that the quota it holds stays taken.
    pub fn set_unreadable_workload(&mut self, metadata: &ObjectMeta, json: &Value, error: &str, now: Timestamp) {
        let mut workload = salvage(json);
        workload.metadata = metadata.clone();
        let sets = Err(Box::new(QueueReason::Unreadable { error: error.into() }));
        self.put_workload(&workload, WorkloadSpecInfo::of(&workload, sets, true), now);
    }

    fn put_workload(&mut self, object: &kueue::Workload, facts: WorkloadSpecInfo, now: Timestamp) {
        let version = Name::new(object.metadata.resource_version.as_deref().unwrap_or_default());
        let id = *self.ids.entry(NamespacedName::from(&facts.object)).or_insert_with(|| {
            self.sequence += 1;
            self.sequence
        });
        let Some(workload) = self.workloads.get_mut(&id) else {
            self.workloads.insert(id, Box::new(WorkloadState::new(facts, version, &object.status)));
            self.to_reconcile.insert(id);
            return;
        };
        // A fresh list repeats versions that we know, and says nothing about the write in flight.
        if workload.version != version {
            self.events
                .extend(doings_of_others(workload, &object.status, now).into_iter().map(|it| workload.event(it)));
            let old = workload.observe(facts, version, &object.status);
            self.to_reconcile.insert(id);
            self.forget_shape(old.sets);
        }
    }

    pub fn remove_workload(&mut self, object: &ObjectId) {
        let Some(id) = self.ids.remove(&NamespacedName::from(object)) else { return };
        self.remove_from_tree(id);
        self.release_topology(object);
        self.update_usage(id, None);
        self.set_timer(id, None);
        if let Some(workload) = self.workloads.remove(&id) {
            self.forget_shape(workload.spec.sets);
        }
    }

    fn forget_shape(&mut self, sets: ParsedPodSets) {
        // The other reference is the pool's.
        if let Some(last) = sets.ok().filter(|sets| Arc::strong_count(sets) == 2) {
            self.shapes.remove(&last);
        }
    }

    /// The write has certainly not been made, and no newer version of the object will show that.
    pub fn write_refused(&mut self, WorkloadWrite { id, version, .. }: &WorkloadWrite, error: String, now: Timestamp) {
        if let Some(workload) = self.workloads.get_mut(id).filter(|workload| workload.version == *version) {
            workload.refused(error, now);
            self.to_reconcile.insert(*id);
        }
    }

    /// Whether the write could still succeed, as far as we know.
    pub fn is_current(&self, WorkloadWrite { id, version, .. }: &WorkloadWrite) -> bool {
        self.workloads.get(id).is_some_and(|workload| workload.version == *version)
    }
}

fn cannot_read(error: &str) -> String {
    format!("it cannot be read ({error}); fix or delete it")
}

fn doings_of_others(workload: &WorkloadState, new: &WorkloadStatus, now: Timestamp) -> Vec<WorkloadEventKind> {
    let (old, mut happenings) = (workload.stored(), Vec::new());
    let began = |kind| new.conditions.holding(kind).filter(|_| !old.conditions.is_true(kind));
    if began(condition::FINISHED).is_some() {
        happenings.push(WorkloadEventKind::Finished);
    }
    if began(condition::PODS_READY).is_some_and(|ready| ready.reason != reason::RECOVERED) {
        let since_admission = seconds_between(workload.since(condition::ADMITTED).unwrap_or(now), now);
        happenings.push(WorkloadEventKind::Ready { waited: workload.seconds_queued(now), since_admission });
    }
    if let (Some(evicted), Some(_), None) = (new.conditions.holding(condition::EVICTED), &old.admission, &new.admission)
    {
        let took = seconds_between(evicted.last_transition_time.0, now);
        happenings.push(WorkloadEventKind::Released { reason: evicted.reason.clone(), took });
    }
    happenings
}

/// The queue, the states and the usage of a Workload, each read on its own.
fn salvage(json: &Value) -> kueue::Workload {
    fn read<'a, T: Deserialize<'a> + Default>(value: &'a Value, path: &str) -> T {
        value.pointer(path).and_then(|part| T::deserialize(part).ok()).unwrap_or_default()
    }
    let items = |path| json.pointer(path).and_then(Value::as_array).into_iter().flatten();
    let mut workload = kueue::Workload::default();
    workload.spec.queue_name = read(json, "/spec/queueName");
    for item in items("/status/conditions").filter(|item| read::<&str>(item, "/status") == "True") {
        workload.status.conditions.push(kueue::new_condition(read(item, "/type"), true, "", "", Timestamp::UNIX_EPOCH));
    }
    let assignments = items("/status/admission/podSetAssignments").map(|item| kueue::PodSetAssignment {
        flavors: read(item, "/flavors"),
        resource_usage: read(item, "/resourceUsage"),
        ..Default::default()
    });
    let queue: Option<String> = read(json, "/status/admission/clusterQueue");
    workload.status.admission =
        queue.map(|cluster_queue| kueue::Admission { cluster_queue, pod_set_assignments: assignments.collect() });
    workload
}
