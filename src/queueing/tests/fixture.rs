//! A cluster in virtual time: it stores Workloads as the API server does, and stops evicted jobs as their controller
//! does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::api::config::Config;
use super::api::kueue::{self, Conditions, Workload, condition, new_condition, reason};
use super::api::meta;
use super::model::{Name, NamespacedName, ObjectId};
use super::queueing::{QueueingCore, WorkloadChange, WorkloadEvent, WorkloadWrite};

pub const NAMESPACE: &str = "team";
/// Far more rounds than any test's input needs.
const MAX_ROUNDS: usize = 500;

pub struct QueueingFixture {
    pub queues: QueueingCore,
    pub now: Timestamp,
    pub config: Arc<Config>,
    /// By kind and name.
    pub setup: BTreeMap<(String, String), Value>,
    /// By name, which is unique over all namespaces here.
    pub workloads: BTreeMap<String, Workload>,
    pub events: Vec<WorkloadEvent>,
    pub writes: usize,
    /// Whether `settle` takes the second step of evictions.
    pub stops_jobs: bool,
    stopping: Vec<String>,
    version: u64,
}

/// A Workload in the making.
#[derive(Clone)]
pub struct Job(pub Value);

/// One pod, in the LocalQueue of that name.
pub fn job(name: &str, queue: &str, cpus: impl ToString) -> Job {
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name, "controller": true});
    let container = json!({"name": "app", "resources": {"requests": {"cpu": cpus.to_string()}}});
    Job(json!({
        "metadata": {"name": name, "namespace": NAMESPACE, "uid": name, "ownerReferences": [owner]},
        "spec": {"queueName": queue, "podSets": [{"template": {"spec": {"containers": [container]}}}]},
    }))
}

impl Job {
    pub fn with(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.0, &patch);
        self
    }

    pub fn priority(self, priority: i32) -> Self {
        self.with(json!({"spec": {"priority": priority}}))
    }

    pub fn pod_set(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.0["spec"]["podSets"][0], &patch);
        self
    }

    pub fn pod(self, patch: Value) -> Self {
        self.pod_set(json!({"template": {"spec": patch}}))
    }

    pub fn requests(self, requests: Value) -> Self {
        self.pod(json!({"containers": [{"name": "app", "resources": {"requests": requests}}]}))
    }
}

fn read<T: DeserializeOwned>(object: &Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

/// One resource group, from flavors such as `f=4 spot=8+2-3`: nominal quota, borrowing limit and lending limit.
pub fn group(resource: &str, flavors: &str) -> Value {
    let flavors = flavors.split_whitespace().map(|flavor| {
        let (name, figures) = flavor.split_once('=').unwrap();
        let (figures, lending) = figures.split_once('-').map_or((figures, None), |(rest, limit)| (rest, Some(limit)));
        let (nominal, borrowing) = figures.split_once('+').map_or((figures, None), |(rest, limit)| (rest, Some(limit)));
        let quota =
            json!({"name": resource, "nominalQuota": nominal, "borrowingLimit": borrowing, "lendingLimit": lending});
        json!({"name": name, "resources": [quota]})
    });
    json!({"coveredResources": [resource], "flavors": flavors.collect::<Vec<_>>()})
}

impl QueueingFixture {
    pub fn new() -> Self {
        Self::with_config("")
    }

    /// From fields of the Configuration file.
    pub fn with_config(fields: &str) -> Self {
        let text = format!("apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n{fields}");
        Self::empty(Arc::new(Config::parse(&text).unwrap().0))
    }

    fn empty(config: Arc<Config>) -> Self {
        Self {
            queues: QueueingCore::new(config.clone()),
            now: "2030-01-01T00:00:00Z".parse().unwrap(),
            config,
            setup: BTreeMap::new(),
            workloads: BTreeMap::new(),
            events: Vec::new(),
            writes: 0,
            stops_jobs: true,
            stopping: Vec::new(),
            version: 0,
        }
    }

    /// The same objects, as a new process would find them.
    pub fn restarted(&self) -> Self {
        let mut fixture = Self { now: self.now, version: self.version, ..Self::empty(self.config.clone()) };
        for workload in self.workloads.values() {
            fixture.store(workload.clone());
        }
        for ((kind, name), object) in &self.setup {
            fixture.apply(kind, name, object.clone());
        }
        fixture
    }

    /// Merges the patch into the object; `null` deletes it. A name such as `other/a` gives a namespace.
    pub fn apply(&mut self, kind: &str, name: &str, patch: Value) {
        let entry = (kind.to_owned(), name.to_owned());
        let mut object = self.setup.remove(&entry).unwrap_or_default();
        json_patch::merge(&mut object, &patch);
        let object = Some(&object).filter(|object| !object.is_null());
        let (namespace, name) = name.split_once('/').unwrap_or((NAMESPACE, name));
        let (key, name) = (NamespacedName { namespace: namespace.into(), name: name.into() }, &Name::new(name));
        match kind {
            "ClusterQueue" => self.queues.set_cluster_queue(name, object.map(read).as_ref()),
            "QueuePolicy" => self.queues.set_queue_policy(name, object.map(read).as_ref(), self.now),
            "Reservation" => self.queues.set_reservation(name, object.map(read).as_ref(), self.now),
            "Cohort" => self.queues.set_cohort(name, object.map(read).as_ref()),
            "ResourceFlavor" => self.queues.set_flavor(name, object.map(read).as_ref()),
            "Topology" => self.queues.set_topology(name, object.map(read).as_ref()),
            "AdmissionCheck" => self.queues.set_admission_check(name, object.map(read).as_ref()),
            "LocalQueue" => self.queues.set_local_queue(&key, object.map(read).as_ref()),
            "Namespace" => self.queues.set_namespace(name, object.map(read).as_ref()),
            "LimitRange" => self.queues.set_limit_range(&key, object.map(read).as_ref()),
            "RuntimeClass" => self.queues.set_runtime_class(name, object.map(read).as_ref()),
            _ => panic!("no such kind: {kind}"),
        }
        self.setup.extend(object.map(|object| (entry, object.clone())));
    }

    /// A ClusterQueue with CPU quota in the cohort `all`, its flavors, and a LocalQueue of the same name.
    pub fn queue(&mut self, name: &str, flavors: &str, more: Value) {
        let mut spec = json!({"cohortName": "all", "namespaceSelector": {}, "resourceGroups": [group("cpu", flavors)]});
        json_patch::merge(&mut spec, &more);
        let groups = spec["resourceGroups"].as_array().unwrap();
        for flavor in groups.iter().flat_map(|group| group["flavors"].as_array().unwrap()) {
            self.apply("ResourceFlavor", flavor["name"].as_str().unwrap(), json!({}));
        }
        self.apply("ClusterQueue", name, json!({"spec": spec}));
        self.apply("LocalQueue", name, json!({"spec": {"clusterQueue": name}}));
    }

    /// Creates the Workload a second after the last, and decides nothing yet.
    pub fn add(&mut self, job: Job) {
        self.now += Duration::from_secs(1);
        self.store(read(&job.with(json!({"metadata": {"creationTimestamp": kueue::whole_seconds(self.now)}})).0));
    }

    pub fn submit(&mut self, job: Job) {
        self.add(job);
        self.settle();
    }

    fn store(&mut self, mut workload: Workload) {
        self.version += 1;
        workload.metadata.resource_version = Some(self.version.to_string());
        self.queues.set_workload(&workload, self.now);
        let name = workload.metadata.name.clone().unwrap();
        if workload.is_evicted()
            && workload.has_quota_reserved_condition()
            && meta::controller(&workload.metadata).is_some()
        {
            self.stopping.push(name.clone());
        }
        self.workloads.insert(name, workload);
    }

    /// A change by another client. Nothing is decided yet.
    pub fn edit(&mut self, name: &str, change: impl FnOnce(&mut Workload)) {
        let mut workload = self.workloads.remove(name).unwrap();
        change(&mut workload);
        self.store(workload);
    }

    pub fn set_condition(&mut self, name: &str, kind: &str, holds: bool, why: &str) {
        let condition = new_condition(kind, holds, why, "", self.now);
        self.edit(name, |workload| {
            workload.status.conditions.set(condition);
        });
    }

    pub fn finish(&mut self, name: &str) {
        self.set_condition(name, condition::FINISHED, true, reason::SUCCEEDED);
        self.settle();
    }

    pub fn delete(&mut self, name: &str) {
        self.queues.remove_workload(&ObjectId::of(&self.workloads.remove(name).unwrap().metadata));
    }

    pub fn perform(&mut self, write: WorkloadWrite) {
        let name = write.object.name.as_str();
        if self.workloads.get(name).and_then(|stored| stored.metadata.resource_version.as_deref())
            != Some(&write.version)
        {
            return;
        }
        self.writes += 1;
        match write.change {
            WorkloadChange::Status { wanted, .. } => {
                self.edit(name, |workload| workload.status = Arc::unwrap_or_clone(wanted))
            }
            WorkloadChange::Deactivate => self.edit(name, |workload| workload.spec.active = false),
            WorkloadChange::Delete => self.delete(name),
        }
        self.events.extend(write.events);
    }

    /// The second step of an eviction.
    pub fn stop(&mut self, name: &str) {
        let workload =
            self.workloads.get(name).filter(|stored| stored.has_quota_reserved_condition() && !stored.is_finished());
        let Some(evicted) = workload.and_then(|stored| stored.status.conditions.find_true(condition::EVICTED)).cloned()
        else {
            return;
        };
        let at_once = [reason::PREEMPTED, reason::NODE_FAILURES].contains(&evicted.reason.as_str());
        let requeued = new_condition(condition::REQUEUED, at_once, &evicted.reason, "", self.now);
        let now = self.now;
        self.edit(name, |workload| {
            workload.status.release_quota(reason::PENDING, &evicted.message, None, now);
            workload.status.conditions.set(requeued);
        });
    }

    /// Decides and writes until nothing more follows at this instant. Panics if that never ends.
    pub fn settle(&mut self) {
        for _ in 0..MAX_ROUNDS {
            let decisions = self.queues.decide(self.now);
            self.events.extend(decisions.events);
            let mut writes = decisions.writes;
            writes.extend(std::iter::from_fn(|| self.queues.next_explanation(self.now)));
            let stopping = if self.stops_jobs { std::mem::take(&mut self.stopping) } else { Vec::new() };
            if writes.is_empty() && stopping.is_empty() && self.next_deadline().is_none_or(|due| due > self.now) {
                return;
            }
            for write in writes {
                self.perform(write);
            }
            for name in &stopping {
                self.stop(name);
            }
        }
        panic!("the queues do not settle");
    }

    fn next_deadline(&self) -> Option<Timestamp> {
        self.queues.next_deadline().into_iter().chain(self.queues.next_explanation_time()).min()
    }

    /// Jumps from one deadline to the next, so that a missing deadline shows.
    pub fn wait(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        self.settle();
        while let Some(due) = self.next_deadline().filter(|due| *due <= end) {
            self.now = due;
            self.settle();
        }
        self.now = end;
    }

    /// The admitted Workloads that have neither finished nor been evicted, each with its first flavor.
    pub fn placed(&self) -> BTreeMap<&str, &str> {
        let running = self.workloads.iter().filter(|(_, workload)| {
            workload.has_admitted_condition() && !workload.is_finished() && !workload.is_evicted()
        });
        let flavors = running.map(|(name, workload)| {
            let flavors = &workload.status.admission.as_ref().unwrap().pod_set_assignments[0].flavors;
            (name.as_str(), flavors.values().next().map_or("", String::as_str))
        });
        flavors.collect()
    }

    pub fn running(&self) -> Vec<&str> {
        self.placed().into_keys().collect()
    }

    /// As `status reason`, or empty if there is no such condition.
    pub fn condition(&self, name: &str, kind: &str) -> String {
        let condition = self.workloads[name].status.conditions.of_type(kind);
        condition.map(|found| format!("{} {}", found.status, found.reason)).unwrap_or_default()
    }

    /// What its owner reads in the QuotaReserved condition.
    pub fn message(&self, name: &str) -> &str {
        &self.workloads[name].status.conditions.of_type(condition::QUOTA_RESERVED).unwrap().message
    }

    pub fn status(&self, queue: &str) -> kueue::ClusterQueueStatus {
        self.queues.queue_report(&queue.into()).unwrap().status(&Default::default(), None, self.now)
    }

    /// Reserved and borrowed, of the first resource of the first flavor.
    pub fn usage(&self, queue: &str) -> [String; 2] {
        let usage = self.status(queue).flavors_reservation.remove(0).resources.remove(0);
        [usage.total, usage.borrowed].map(|quantity| quantity.unwrap().to_string())
    }
}
