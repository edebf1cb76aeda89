//! Elastic jobs on the three pure cores together, one write at a time. Stand-ins play the API server, the Job
//! controller, the scheduler and the kubelets. Every pod takes 1 CPU, and every object's UID is unique.

mod cases;
mod kubernetes;
mod random;
mod ray;
mod topology;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::config::Config;
use crate::api::json::text;
use crate::api::kueue::{
    CheckState, Conditions, HOSTNAME_LABEL, ResourceFlavor, Workload, annotation, condition, label,
};
use crate::api::validate;
use crate::jobs::pod::GatedPod;
use crate::jobs::reconcile::{Ancestor, JobAction, JobKey, JobLister, JobScope, Reconciler};
use crate::jobs::workload::JobWorkload;
use crate::jobs::{GenericJob, IntegrationType, JobEdit, batch_job, metadata_of};
use crate::model::workload::AdmissionState;
use crate::model::{Name, NamespacedName, ObjectId};
use crate::placement::{NodeObject, OwnerEvent, PlacementAction, PlacementCore, PlacementSettings};
use crate::queueing::{QueueingCore, WorkloadChange, WorkloadWrite};

/// The rack is the first letter.
const NODES: [&str; 4] = ["a1", "a2", "b1", "b2"];

#[derive(Clone, Copy, Debug, Default)]
struct Setup {
    quota: u32,
    /// With this many CPUs on each node, the flavor has a Topology.
    node_cpus: Option<u32>,
    has_check: bool,
    /// Fields of the Configuration.
    config: &'static str,
}

struct World {
    setup: Setup,
    scope: JobScope,
    queue: Value,
    flavor: ResourceFlavor,
    seconds: u64,
    version: u64,
    jobs: BTreeMap<String, Value>,
    workloads: BTreeMap<String, Workload>,
    pods: BTreeMap<String, Value>,
    queueing: QueueingCore,
    placement: PlacementCore,
    /// Decided, and not sent yet.
    writes: VecDeque<WorkloadWrite>,
    actions: VecDeque<PlacementAction>,
    /// Whether `settle` ends the pods that are being deleted.
    ends_pods: bool,
    /// The most CPUs that the queue has ever reported.
    peak: u32,
    /// How often berth has suspended a job.
    stops: u32,
    log: Vec<String>,
}

/// What the job controller has cached.
struct Cached(BTreeMap<JobKey, GenericJob>, BTreeMap<NamespacedName, JobWorkload>);

impl JobLister for Cached {
    fn job(&self, key: &JobKey) -> Option<&GenericJob> {
        self.0.get(key)
    }

    fn pods_of(&self, _: &JobKey) -> impl Iterator<Item = &GatedPod> {
        std::iter::empty()
    }

    fn workload(&self, key: &NamespacedName) -> Option<&JobWorkload> {
        self.1.get(key)
    }

    fn workloads_of(&self, key: &JobKey) -> impl Iterator<Item = &JobWorkload> {
        self.1.values().filter(|workload| JobKey::of_workload(workload).as_ref() == Some(key))
    }

    fn ancestor(&self, _: &GenericJob) -> Option<&Option<Ancestor>> {
        Some(&None)
    }
}

fn read<T: DeserializeOwned>(object: &Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

fn with(mut object: Value, change: Value) -> Value {
    json_patch::merge(&mut object, &change);
    object
}

fn template() -> Value {
    json!({"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "1"}}}]}})
}

fn elastic(kind: &str, name: &str, priority: i32, spec: Value) -> Value {
    let labels = json!({label::QUEUE_NAME: "main", label::PRIORITY_CLASS: format!("p{priority}")});
    let annotations = json!({annotation::ELASTIC_JOB: "true"});
    let metadata =
        json!({"namespace": "team", "name": name, "uid": name, "labels": labels, "annotations": annotations});
    let api_version = if kind == "Job" { "batch/v1" } else { "ray.io/v1" };
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

fn job(name: &str, pods: u32, priority: i32) -> Value {
    elastic("Job", name, priority, json!({"suspend": true, "parallelism": pods, "template": template()}))
}

impl World {
    fn with_quota(quota: u32) -> Self {
        Self::new(Setup { quota, ..Setup::default() })
    }

    fn new(setup: Setup) -> Self {
        let config = format!(
            "{{apiVersion: config.kueue.x-k8s.io/v1beta2, kind: Configuration, \
             integrations: {{frameworks: [batch/job, ray.io/raycluster, ray.io/rayjob, ray.io/rayservice]}}, {}}}",
            setup.config
        );
        let quotas = json!([{"name": "cpu", "nominalQuota": setup.quota}, {"name": "memory", "nominalQuota": "9Gi"}]);
        let queue = json!({"metadata": {"name": "q"}, "spec": {
            "namespaceSelector": {},
            "preemption": {"withinClusterQueue": "LowerPriority"},
            "resourceGroups": [{"coveredResources": ["cpu", "memory"], "flavors": [{"name": "f", "resources": quotas}]}],
            "admissionChecksStrategy": setup.has_check.then(|| json!({"admissionChecks": [{"name": "check"}]})),
        }});
        let flavor = json!({"nodeLabels": {"pool": "p"}, "topologyName": setup.node_cpus.map(|_| "racks")});
        let mut world = Self {
            setup,
            scope: JobScope::new(Arc::new(Config::parse(&config).unwrap().0)),
            queue,
            flavor: read(&json!({"metadata": {"name": "f"}, "spec": flavor})),
            seconds: 100_000,
            version: 0,
            jobs: BTreeMap::new(),
            workloads: BTreeMap::new(),
            pods: BTreeMap::new(),
            queueing: QueueingCore::default(),
            placement: PlacementCore::default(),
            writes: VecDeque::new(),
            actions: VecDeque::new(),
            ends_pods: true,
            peak: 0,
            stops: 0,
            log: Vec::new(),
        };
        world.crash();
        world
    }

    fn uptime(&self) -> Duration {
        Duration::from_secs(self.seconds)
    }

    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + self.uptime()
    }

    /// What was not sent is lost, and the new cores have only the objects to go by.
    fn crash(&mut self) {
        self.log.push("crash".into());
        (self.writes, self.actions) = Default::default();
        self.queueing = QueueingCore::new(self.scope.config.clone());
        self.placement = PlacementCore::new(PlacementSettings::new(&self.scope.config));
        for name in NODES {
            let labels = json!({"pool": "p", "rack": &name[..1], HOSTNAME_LABEL: name});
            let allocatable = json!({"cpu": self.setup.node_cpus.unwrap_or(99), "memory": "9Gi", "pods": 110});
            let status = json!({"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]});
            let node = json!({"metadata": {"name": name, "uid": name, "labels": labels}, "status": status});
            self.placement.set_node(&name.into(), Some(NodeObject::of(&read(&node)).unwrap()));
        }
        let levels = json!({"spec": {"levels": [{"nodeLabel": "rack"}, {"nodeLabel": HOSTNAME_LABEL}]}});
        self.queueing.set_topology(&"racks".into(), self.setup.node_cpus.map(|_| read(&levels)).as_ref());
        let active =
            json!({"type": "Active", "status": "True", "reason": "R", "message": "", "lastTransitionTime": self.now()});
        let check = json!({"spec": {"controllerName": "example.com/check"}, "status": {"conditions": [active]}});
        self.queueing.set_admission_check(&"check".into(), Some(&read(&check)));
        self.queueing.set_flavor(&"f".into(), Some(&self.flavor));
        self.placement.set_flavor("f".into(), Some(&self.flavor));
        self.edit_queue(json!({}));
        let local = NamespacedName { namespace: "team".into(), name: "main".into() };
        self.queueing.set_local_queue(&local, Some(&read(&json!({"metadata": {}, "spec": {"clusterQueue": "q"}}))));
        self.placement.set_local_queue(local, Some("q".into()));
        self.placement.set_namespace("team".into(), Some(true));
        for job in self.jobs.clone().into_values() {
            self.put_job(job);
        }
        for workload in self.workloads.values() {
            self.placement.set_workload(workload);
            self.queueing.set_workload(workload, Timestamp::UNIX_EPOCH + Duration::from_secs(self.seconds));
        }
        for pod in self.pods.clone().into_values() {
            self.put_pod(pod);
        }
    }

    fn edit_queue(&mut self, change: Value) {
        json_patch::merge(&mut self.queue, &change);
        self.placement.set_cluster_queue(&"q".into(), Some(&read(&self.queue)));
        self.queueing.set_cluster_queue(&"q".into(), Some(&read(&self.queue)));
    }

    fn put_job(&mut self, job: Value) {
        self.placement.apply_owner_event(OwnerEvent::of(&metadata_of(&job), true));
        self.jobs.insert(text(&job["metadata"]["name"]).into(), job);
    }

    fn edit_job(&mut self, name: &str, change: Value) {
        self.log.push(format!("{name}: {change}"));
        self.put_job(with(self.jobs[name].clone(), change));
    }

    /// Whatever berth writes has to pass its own webhook.
    fn put_workload(&mut self, mut workload: Workload) {
        self.version += 1;
        workload.metadata.resource_version = Some(self.version.to_string());
        let name = workload.metadata.name.clone().unwrap();
        let problems = match self.workloads.get(&name) {
            Some(old) => validate::workload_update(&workload, old),
            None => validate::workload(&workload),
        };
        assert!(problems.is_empty(), "{problems}\n{}", self.story());
        self.log.push(format!("{name} is {}", describe(&workload)));
        let finalizers = workload.metadata.finalizers.as_deref().unwrap_or_default();
        if workload.metadata.deletion_timestamp.is_some() && finalizers.is_empty() {
            let id = ObjectId::of(&workload.metadata);
            self.placement.remove_workload(&id.uid);
            self.queueing.remove_workload(&id);
            self.workloads.remove(&name);
        } else {
            self.placement.set_workload(&workload);
            self.queueing.set_workload(&workload, self.now());
            self.workloads.insert(name, workload);
        }
    }

    fn create_workload(&mut self, workload: Value) {
        self.seconds += 1;
        let identity = json!({"uid": format!("{:06}", self.version), "creationTimestamp": self.now()});
        assert!(!self.workloads.contains_key(text(&workload["metadata"]["name"])), "{}", self.story());
        self.put_workload(read(&with(workload, json!({"metadata": identity}))));
    }

    fn edit_workload(&mut self, name: &str, change: Value) {
        self.put_workload(read(&with(json!(self.workloads[name]), change)));
    }

    /// One step of the job controller, for the first object that has one from `start` on.
    fn reconcile_jobs(&mut self, start: usize) -> bool {
        let integration = |job: &Value| self.scope.integrations.of_object(job).unwrap().clone();
        let jobs = self.jobs.values().map(|job| (integration(job).key.clone(), integration(job).read(job, None)));
        let workloads = self.workloads.values().map(|workload| JobWorkload::of(Arc::new(workload.clone())));
        let cached = Cached(
            jobs.map(|(kind, job)| (JobKey::new(kind, &job.id), job)).collect(),
            workloads.map(|workload| ((&workload.id).into(), workload)).collect(),
        );
        let (namespace_labels, now) = (&BTreeMap::new(), self.now());
        let reconciler = Reconciler {
            lister: &cached,
            scope: &self.scope,
            definitions: &self.flavor,
            namespace_labels,
            now,
            fresh: true,
        };
        let of_jobs =
            cached.0.iter().filter(|(_, job)| job.parent.is_none()).map(|(key, job)| (Some(job), reconciler.job(key)));
        let mut steps: Vec<_> =
            of_jobs.chain(cached.1.keys().map(|key| (None, reconciler.workload(key, false)))).collect();
        steps.retain(|(_, result)| !matches!(result.action, JobAction::Nothing | JobAction::RequeueAt(_)));
        if steps.is_empty() {
            return false;
        }
        let (job, result) = steps.swap_remove(start % steps.len());
        match (result.action, job) {
            (JobAction::EditJob(edit), Some(job)) => self.apply_edit(job, &edit),
            (JobAction::CreateWorkload(workload), _) => self.create_workload(json!(workload)),
            (JobAction::PatchWorkload { id, patch, .. }, _) => self.edit_workload(&id.name, patch),
            (JobAction::DeleteWorkload { id, .. }, _) => self.delete_workload(&id.name),
            (action, _) => panic!("{action:?}: {:?}\n{}", result.event, self.story()),
        }
        true
    }

    fn delete_workload(&mut self, name: &str) {
        self.edit_workload(name, json!({"metadata": {"deletionTimestamp": self.now()}}));
    }

    fn apply_edit(&mut self, job: &GenericJob, edit: &JobEdit) {
        let name = job.id.name.as_str();
        if *edit == JobEdit::Suspend {
            self.stops += 1;
            let has_cause = |it: &&Workload| it.is_evicted() || it.metadata.deletion_timestamp.is_some();
            assert!(self.open_slices(name).iter().any(has_cause), "{name} was stopped for nothing\n{}", self.story());
        }
        let mut object = self.jobs[name].clone();
        match &self.scope.integrations.of_object(&object).unwrap().clone().integration_type {
            IntegrationType::Custom(custom) => {
                custom.edit(&mut object, None, edit).unwrap();
                self.put_job(object);
            }
            _ => self.edit_job(name, batch_job::patch(job, edit)),
        }
    }

    /// Returns whether queueing has writes to send.
    fn decide(&mut self) -> bool {
        let now = self.now();
        if self.queueing.needs_nodes() {
            self.queueing.apply_node_delta(self.placement.take_node_delta(self.uptime()));
        }
        let delta = self.placement.take_charges(self.uptime());
        self.queueing.apply_excesses(delta.excesses);
        self.writes.extend(self.queueing.decide(now).writes);
        self.writes.extend(std::iter::from_fn(|| self.queueing.next_explanation(now)));
        self.placement.apply_quota_reply(self.queueing.quota_reply(delta.asked));
        self.peak = self.peak.max(self.usage());
        !self.writes.is_empty()
    }

    /// Writes are sent side by side, so any of them may land first.
    fn send_write(&mut self, position: usize) -> bool {
        let Some(write) = self.writes.remove(position % self.writes.len().max(1)) else { return false };
        let stored = self.workloads.get(write.object.name.as_str());
        let Some(mut workload) =
            stored.filter(|it| it.metadata.resource_version.as_deref() == Some(&write.version)).cloned()
        else {
            return true;
        };
        match write.change {
            WorkloadChange::Status { wanted, .. } => workload.status = Arc::unwrap_or_clone(wanted),
            WorkloadChange::Deactivate => workload.spec.active = false,
            WorkloadChange::Delete => panic!("nothing expires here"),
        }
        self.put_workload(workload);
        true
    }

    fn settle(&mut self) {
        let mut quiet = 0;
        for _ in 0..2000 {
            let is_busy =
                [self.reconcile_jobs(0), self.decide(), self.send_write(0), self.run_kubernetes()].contains(&true);
            // Gangs are requeued, and messages written, only after a pause.
            quiet = if is_busy { 0 } else { quiet + 1 };
            self.seconds += u64::from(!is_busy);
            if quiet > 2 {
                return;
            }
        }
        panic!("it does not settle\n{}", self.story());
    }

    fn wait(&mut self, seconds: u64) {
        self.seconds += seconds;
        self.settle();
    }

    fn submit(&mut self, job: Value) {
        self.put_job(job);
        self.settle();
    }

    fn scale(&mut self, job: &str, pods: u32) {
        self.edit_job(job, json!({"spec": {"parallelism": pods}}));
        self.settle();
    }

    /// For every Workload that waits for its check. Returns whether there was one.
    fn answer_checks(&mut self, state: CheckState) -> bool {
        let awaits = |it: &&Workload| {
            AdmissionState::of(&it.status).expects_pods()
                && it.status.admission_checks.iter().any(|check| check.state == CheckState::Pending)
        };
        let waiting: Vec<_> = self.workloads.values().filter(awaits).cloned().collect();
        for mut workload in waiting.iter().cloned() {
            workload.status.admission_checks[0].state = state;
            self.put_workload(workload);
        }
        !waiting.is_empty()
    }

    /// The oldest first.
    fn slices(&self, job: &str) -> Vec<&Workload> {
        let is_own = |it: &&Workload| it.metadata.owner_references.iter().flatten().any(|owner| owner.name == job);
        let mut slices: Vec<_> = self.workloads.values().filter(is_own).collect();
        slices.sort_by_key(|slice| &slice.metadata.uid);
        slices
    }

    fn open_slices(&self, job: &str) -> Vec<&Workload> {
        self.slices(job).into_iter().filter(|slice| !slice.is_finished()).collect()
    }

    fn slice_name(&self, job: &str, position: usize) -> String {
        self.slices(job)[position].metadata.name.clone().unwrap()
    }

    fn message(&self, workload: &str) -> &str {
        self.workloads[workload].status.conditions.of_type(condition::QUOTA_RESERVED).map_or("", |it| &it.message)
    }

    fn usage(&self) -> u32 {
        let status = self.queueing.queue_report(&"q".into()).unwrap().status(&Default::default(), None, self.now());
        let cpus = status.flavors_reservation.iter().flat_map(|flavor| &flavor.resources).filter(|it| it.name == "cpu");
        cpus.map(|cpus| (cpus.total.as_ref().unwrap().millis().unwrap() as u32).div_ceil(1000)).sum()
    }

    /// The job's slices, its pods on nodes and not, and the queue's usage.
    fn state(&self, job: &str) -> String {
        let slices: Vec<_> = self.slices(job).into_iter().map(describe).collect();
        let (running, all) = (self.running(job).len(), self.live_pods(job).len());
        format!("{}; {running} run, {} wait; usage {}", slices.join(", "), all - running, self.usage())
    }

    fn story(&self) -> String {
        format!("{:?}\n{}", self.setup, self.log[self.log.len().saturating_sub(120)..].join("\n"))
    }
}

/// Such as `1+3 admitted`.
fn describe(workload: &Workload) -> String {
    let state = AdmissionState::of(&workload.status);
    let stage = match workload.status.conditions.find_true(condition::FINISHED) {
        Some(end) => end.reason.as_str(),
        None if state.is_evicted() && state.holds_quota() => "stopping",
        None if state.is_admitted() => "admitted",
        None if state.holds_quota() => "reserved",
        None if workload.spec.active => "pending",
        None => "inactive",
    };
    let counts: Vec<_> = workload.spec.pod_sets.iter().map(|set| set.count.to_string()).collect();
    format!("{} {}", counts.join("+"), stage.replace("WorkloadSliceReplaced", "replaced"))
}
