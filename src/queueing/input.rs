//! Facts in. Each setter takes `None` for an object that is gone, and only notes what has to be looked at again.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{LimitRange, Namespace};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::catalog::{Check, NodeKey, in_namespace, put};
use super::request::{LimitRule, core_amounts};
use super::spec::{CohortSpec, Flavor, LocalSpec, QueueSpec, levels_of};
use super::template::PodSet;
use super::workload::{Facts, PodSets, Workload, seconds_between};
use super::{Happening, LocalKey, Queues, Write};
use crate::api::kueue::{self, Conditions, WorkloadStatus, condition, reason};
use crate::model::reason::QueueReason;
use crate::model::{Name, ObjectId};

impl Queues {
    pub fn set_cluster_queue(&mut self, name: &Name, queue: Option<&kueue::ClusterQueue>) {
        self.put_queue(name, queue.map(QueueSpec::of));
    }

    /// It keeps the quota that it had, and admits nothing.
    pub fn set_unreadable_cluster_queue(&mut self, name: &Name, error: &str) {
        let last = self.catalog.queues.get(name).map(|spec| QueueSpec::clone(spec)).unwrap_or_default();
        self.put_queue(name, Some(QueueSpec { defect: Some(cannot_read(error)), ..last }));
    }

    fn put_queue(&mut self, name: &Name, mut spec: Option<QueueSpec>) {
        spec.iter_mut().for_each(|spec| spec.by_past_usage &= self.config.admission_fair_sharing.is_some());
        if self.catalog.set_queue(name, spec) {
            self.changed_nodes.insert(NodeKey::Queue(name.clone()));
        }
    }

    pub fn set_cohort(&mut self, name: &Name, cohort: Option<&kueue::Cohort>) {
        self.put_cohort(name, cohort.map(CohortSpec::of));
    }

    /// Its limits are unknown, so the queues below it admit nothing.
    pub fn set_unreadable_cohort(&mut self, name: &Name, error: &str) {
        let last = self.catalog.cohorts.get(name).cloned().unwrap_or_default();
        self.put_cohort(name, Some(CohortSpec { defect: Some(cannot_read(error)), ..last }));
    }

    fn put_cohort(&mut self, name: &Name, spec: Option<CohortSpec>) {
        let standing =
            |spec: Option<&CohortSpec>| spec.map(|it| (it.parent.clone(), it.defect.clone())).unwrap_or_default();
        // A new parent can close or open a cycle, which decides whether the queues below are active.
        let reaches_down = standing(self.catalog.cohorts.get(name)) != standing(spec.as_ref());
        let node = NodeKey::Cohort(name.clone());
        if self.catalog.set_cohort(name, spec) {
            self.changed_nodes.extend(if reaches_down { self.catalog.subtree(&node) } else { [node].into() });
        }
    }

    pub fn set_flavor(&mut self, name: &Name, flavor: Option<&kueue::ResourceFlavor>) {
        if put(&mut self.catalog.flavors, name, flavor.map(Flavor::of)) {
            self.changed_nodes.extend(self.catalog.queues_with_flavor(name).cloned().map(NodeKey::Queue));
        }
    }

    pub fn set_topology(&mut self, name: &Name, topology: Option<&kueue::Topology>) {
        if put(&mut self.catalog.topologies, name, topology.and_then(levels_of)) {
            let queues =
                self.catalog.flavors_with_topology(name).flat_map(|flavor| self.catalog.queues_with_flavor(flavor));
            self.changed_nodes.extend(queues.cloned().map(NodeKey::Queue));
        }
    }

    pub fn set_admission_check(&mut self, name: &Name, check: Option<&kueue::AdmissionCheck>) {
        let check = check.map(|check| Check {
            active: check.status.conditions.is_true(condition::ACTIVE),
            provisions: check.spec.controller_name == kueue::controller::PROVISIONING_REQUEST,
        });
        if put(&mut self.catalog.checks, name, check) {
            self.changed_nodes.extend(self.catalog.queues_with_check(name).cloned().map(NodeKey::Queue));
        }
    }

    pub fn set_local_queue(&mut self, key: &LocalKey, local: Option<&kueue::LocalQueue>) {
        if put(&mut self.catalog.locals, key, local.map(LocalSpec::of)) {
            self.past.adopt(key, local);
            self.to_review.extend(&self.books.local(key).members);
        }
    }

    pub fn set_namespace(&mut self, name: &Name, namespace: Option<&Namespace>) {
        if put(&mut self.catalog.namespaces, name, namespace.map(|it| it.metadata.labels.iter().flatten().collect())) {
            self.review_namespace(name);
        }
    }

    pub fn set_limit_range(&mut self, key: &LocalKey, range: Option<&LimitRange>) {
        if put(&mut self.catalog.limit_ranges, key, range.map(LimitRule::all_of)) {
            self.review_namespace(&key.namespace);
        }
    }

    fn review_namespace(&mut self, namespace: &Name) {
        self.to_review.extend(in_namespace(&self.books.locals, namespace).flat_map(|(_, tally)| &tally.members));
    }

    pub fn set_runtime_class(&mut self, name: &Name, class: Option<&RuntimeClass>) {
        let overhead = class.and_then(|class| class.overhead.as_ref()).map(|it| core_amounts(it.pod_fixed.as_ref()));
        if put(&mut self.catalog.overheads, name, overhead) {
            let uses = |sets: &[PodSet]| sets.iter().any(|set| set.runtime_class.as_ref() == Some(name));
            let users = self.workloads.iter().filter(|(_, workload)| workload.facts.sets.as_deref().is_ok_and(uses));
            self.to_review.extend(users.map(|(id, _)| id));
        }
    }

    pub fn set_workload(&mut self, workload: &kueue::Workload, now: Timestamp) {
        let known =
            self.ids.get(&LocalKey::from(&ObjectId::of(&workload.metadata))).and_then(|id| self.workloads.get(id));
        let has_same_spec =
            |facts: &&Facts| facts.generation.is_some() && facts.generation == workload.metadata.generation;
        let sets = match known.map(|known| &known.facts).filter(has_same_spec) {
            Some(facts) if !facts.read_only => facts.sets.clone(),
            _ => PodSet::parse_all(&workload.spec.pod_sets).map(|sets| self.share_shape(sets)),
        };
        self.put_workload(workload, Facts::of(workload, sets, false), now);
    }

    fn share_shape(&mut self, sets: Vec<PodSet>) -> Arc<[PodSet]> {
        self.shapes.get(&sets[..]).cloned().unwrap_or_else(|| {
            let sets = Arc::<[PodSet]>::from(sets);
            self.shapes.insert(sets.clone());
            sets
        })
    }

    /// Keeps what can still be read, so that the quota it holds stays taken.
    pub fn set_unreadable_workload(&mut self, metadata: &ObjectMeta, json: &Value, error: &str, now: Timestamp) {
        let mut workload = salvage(json);
        workload.metadata = metadata.clone();
        let sets = Err(Box::new(QueueReason::Unreadable { error: error.into() }));
        self.put_workload(&workload, Facts::of(&workload, sets, true), now);
    }

    fn put_workload(&mut self, object: &kueue::Workload, facts: Facts, now: Timestamp) {
        let version = Name::new(object.metadata.resource_version.as_deref().unwrap_or_default());
        let id = *self.ids.entry(LocalKey::from(&facts.object)).or_insert_with(|| {
            self.sequence += 1;
            self.sequence
        });
        let Some(workload) = self.workloads.get_mut(&id) else {
            self.workloads.insert(id, Box::new(Workload::new(facts, version, &object.status)));
            self.to_review.insert(id);
            return;
        };
        // A fresh list repeats versions that we know, and says nothing about the write in flight.
        if workload.version != version {
            self.notices
                .extend(doings_of_others(workload, &object.status, now).into_iter().map(|it| workload.notice(it)));
            let old = workload.observe(facts, version, &object.status);
            self.to_review.insert(id);
            self.forget_shape(old.sets);
        }
    }

    pub fn remove_workload(&mut self, object: &ObjectId) {
        let Some(id) = self.ids.remove(&LocalKey::from(object)) else { return };
        self.unfile(id);
        self.withdraw_promise(object);
        self.post(id, None);
        self.set_timer(id, None);
        if let Some(workload) = self.workloads.remove(&id) {
            self.forget_shape(workload.facts.sets);
        }
    }

    fn forget_shape(&mut self, sets: PodSets) {
        // The other reference is the pool's.
        if let Some(last) = sets.ok().filter(|sets| Arc::strong_count(sets) == 2) {
            self.shapes.remove(&last);
        }
    }

    /// The write has certainly not been made, and no newer version of the object will show that.
    pub fn write_refused(&mut self, Write { id, version, .. }: &Write, error: String, now: Timestamp) {
        if let Some(workload) = self.workloads.get_mut(id).filter(|workload| workload.version == *version) {
            workload.refused(error, now);
            self.to_review.insert(*id);
        }
    }

    /// Whether the write could still succeed, as far as we know.
    pub fn is_current(&self, Write { id, version, .. }: &Write) -> bool {
        self.workloads.get(id).is_some_and(|workload| workload.version == *version)
    }
}

fn cannot_read(error: &str) -> String {
    format!("it cannot be read ({error}); fix or delete it")
}

fn doings_of_others(workload: &Workload, new: &WorkloadStatus, now: Timestamp) -> Vec<Happening> {
    let (old, mut happenings) = (workload.stored(), Vec::new());
    let began = |kind| new.conditions.holding(kind).filter(|_| !old.conditions.is_true(kind));
    if began(condition::FINISHED).is_some() {
        happenings.push(Happening::Finished);
    }
    if began(condition::PODS_READY).is_some_and(|ready| ready.reason != reason::RECOVERED) {
        let since_admission = seconds_between(workload.since(condition::ADMITTED).unwrap_or(now), now);
        happenings.push(Happening::Ready { waited: workload.seconds_queued(now), since_admission });
    }
    if let (Some(evicted), Some(_), None) = (new.conditions.holding(condition::EVICTED), &old.admission, &new.admission)
    {
        let took = seconds_between(evicted.last_transition_time.0, now);
        happenings.push(Happening::Released { reason: evicted.reason.clone(), took });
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
