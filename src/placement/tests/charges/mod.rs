//! What pods are charged, with the placement core and the queueing core side by side, as the server connects them.

mod cases;
mod devices;
mod random;

use jiff::Timestamp;

use super::*;
use crate::api::kueue::{CHARGED_TO_ANNOTATION, Conditions, Workload, condition, new_condition};
use crate::model::{NamespacedName, ObjectId};
use crate::queueing::{QueueingCore, WorkloadChange};

const GPU: &str = "example.com/gpu";
const MUCH_LATER: &str = "2100-01-01T00:00:00Z";

/// One namespace with the ClusterQueue `q`, and one node that holds anything. Every object's UID is its name.
struct Tenant {
    placement: PlacementFixture,
    queueing: QueueingCore,
    config: Arc<Config>,
    queue: Value,
    jobs: BTreeMap<String, Value>,
    workloads: BTreeMap<String, Workload>,
    pods: BTreeMap<String, Value>,
    /// DRA objects, the latest last.
    dra: Vec<Value>,
    version: u64,
}

fn read<T: serde::de::DeserializeOwned>(object: &Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

fn object(name: &str, owner: Option<(&str, &str)>) -> Value {
    with(json!({"metadata": {"namespace": "team", "name": name, "uid": name}}), owned_by(owner))
}

fn owned_by(owner: Option<(&str, &str)>) -> Value {
    let references = owner.map(|(kind, name)| {
        let api_version = if kind == "Pod" { "v1" } else { "batch/v1" };
        json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": true}])
    });
    json!({"metadata": {"ownerReferences": references}})
}

fn requesting(requests: Value) -> Value {
    json!({"spec": {"containers": [{"name": "app", "resources": {"requests": requests}}]}})
}

fn sized(cpus: impl ToString) -> Value {
    requesting(json!({"cpu": cpus.to_string()}))
}

fn deleted_at(time: &str) -> Value {
    json!({"metadata": {"deletionTimestamp": time}})
}

impl Tenant {
    /// Every pod must be queued. `berth` is that section of the configuration.
    fn new(cpus: u32, berth: &str) -> Self {
        let config = format!(
            "{{apiVersion: config.kueue.x-k8s.io/v1beta2, kind: Configuration, manageJobsWithoutQueueName: true, \
             integrations: {{frameworks: [batch/job, pod]}}, berth: {{{berth}}}}}"
        );
        let config = Arc::new(Config::parse(&config).unwrap().0);
        let group = |flavor, resource, quota| {
            let flavors = json!([{"name": flavor, "resources": [{"name": resource, "nominalQuota": quota}]}]);
            json!({"coveredResources": [resource], "flavors": flavors})
        };
        let spec = json!({
            "namespaceSelector": {},
            "preemption": {"withinClusterQueue": "LowerPriority"},
            "resourceGroups": [group("plain", "cpu", cpus), group("gpu", GPU, 1)],
        });
        let mut tenant = Self {
            placement: PlacementFixture::new(&[]),
            queueing: QueueingCore::default(),
            config,
            queue: json!({"metadata": {"name": "q"}, "spec": spec}),
            jobs: BTreeMap::new(),
            workloads: BTreeMap::new(),
            pods: BTreeMap::new(),
            dra: Vec::new(),
            version: 0,
        };
        tenant.restart(false);
        tenant
    }

    /// New cores, which have only the objects to go by.
    fn restart(&mut self, pods_first: bool) {
        self.placement.core = PlacementCore::new(PlacementSettings::new(&self.config));
        self.queueing = QueueingCore::new(self.config.clone());
        let (pods, workloads) = (self.pods.clone(), self.workloads.clone());
        for pod in pods.values().filter(|_| pods_first) {
            self.placement.set_pod(pod);
        }
        for (name, labels) in [("a", json!({"pool": "plain"})), ("gpu", json!({"pool": "gpu"}))] {
            self.placement.set_node(&json!({"metadata": {"name": name, "uid": name, "labels": labels}}));
        }
        for (name, labels) in [("plain", json!({})), ("gpu", json!({"pool": "gpu"}))] {
            let flavor = read(&json!({"metadata": {"name": name}, "spec": {"nodeLabels": labels}}));
            self.placement.core.set_flavor(name.into(), Some(&flavor));
            self.queueing.set_flavor(&name.into(), Some(&flavor));
        }
        for object in &self.dra {
            self.placement.core.apply_dra(crate::dra::tests::event(object), self.placement.now);
        }
        self.edit_queue(json!({}));
        let local = NamespacedName { namespace: "team".into(), name: "main".into() };
        self.queueing.set_local_queue(&local, Some(&read(&json!({"metadata": {}, "spec": {"clusterQueue": "q"}}))));
        self.placement.core.set_local_queue(local, Some("q".into()));
        self.placement.core.set_namespace("team".into(), Some(true));
        for job in self.jobs.clone().into_values() {
            self.put_job(job);
        }
        for workload in workloads.into_values() {
            self.put_workload(workload);
        }
        for pod in pods.values() {
            self.placement.set_pod(pod);
        }
        self.settle();
    }

    fn edit_queue(&mut self, change: Value) {
        json_patch::merge(&mut self.queue, &change);
        self.placement.core.set_cluster_queue(&"q".into(), Some(&read(&self.queue)));
        self.queueing.set_cluster_queue(&"q".into(), Some(&read(&self.queue)));
    }

    fn clock(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + self.placement.now
    }

    /// Runs both cores, and makes their writes, until nothing more follows.
    fn settle(&mut self) {
        for _ in 0..100 {
            let delta = self.placement.core.take_charges(self.placement.now);
            self.queueing.apply_excesses(delta.excesses);
            if let Some(catalog) = self.placement.core.take_device_catalog() {
                self.queueing.set_device_catalog(catalog);
            }
            let writes = self.queueing.decide(self.clock()).writes;
            self.placement.core.apply_quota_reply(self.queueing.quota_reply(delta.asked));
            let mut is_quiet = writes.is_empty();
            for write in writes {
                let WorkloadChange::Status { wanted, .. } = write.change else { panic!("{write:?}") };
                let stored = self.workloads[write.object.name.as_str()].clone();
                self.put_workload(Workload { status: Arc::unwrap_or_clone(wanted), ..stored });
            }
            for action in self.placement.poll() {
                let (pod, change) = match action {
                    PlacementAction::RecordCharge(pod, record) => {
                        (pod, json!({"metadata": {"annotations": {CHARGED_TO_ANNOTATION: record}}}))
                    }
                    PlacementAction::DeleteLeftover(pod) => (pod, deleted_at(MUCH_LATER)),
                    PlacementAction::Activate(pod) => (pod, json!({"metadata": {"labels": {"woken": "yes"}}})),
                    _ => continue,
                };
                self.put_pod(with(self.pods[pod.name.as_str()].clone(), change));
                is_quiet = false;
            }
            if is_quiet && !self.placement.core.has_charges_to_take() {
                return;
            }
        }
        panic!("the cores do not come to rest");
    }

    fn put_job(&mut self, job: Value) {
        let job = with(job, json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "main"}}}));
        let metadata = crate::jobs::metadata_of(&job);
        let is_child = metadata.owner_references.is_some();
        let event = if is_child { OwnerEvent::of_queued_child(&metadata) } else { OwnerEvent::of(&metadata, true) };
        self.placement.core.apply_owner_event(event);
        self.jobs.insert(metadata.name.unwrap(), job);
    }

    fn put_workload(&mut self, mut workload: Workload) {
        self.version += 1;
        workload.metadata.resource_version = Some(self.version.to_string());
        self.placement.core.set_workload(&workload);
        self.queueing.set_workload(&workload, self.clock());
        self.workloads.insert(workload.metadata.name.clone().unwrap(), workload);
    }

    fn put_pod(&mut self, pod: Value) {
        self.placement.set_pod(&pod);
        self.pods.insert(pod["metadata"]["name"].as_str().unwrap().into(), pod);
    }

    /// A Job or a lone pod, with a Workload of the same name.
    fn submit(&mut self, kind: &str, name: &str, count: u32, cpus: u32, priority: i32) {
        match kind {
            "Pod" => self.put_pod(with(object(name, None), sized(cpus))),
            _ => self.put_job(object(name, None)),
        }
        let sets = json!([{"name": "main", "count": count, "template": sized(cpus)}]);
        let spec = json!({"queueName": "main", "priority": priority, "podSets": sets});
        let workload =
            with(object(name, Some((kind, name))), json!({"metadata": {"uid": format!("w-{name}")}, "spec": spec}));
        self.put_workload(read(&workload));
        self.settle();
    }

    fn delete_workload(&mut self, name: &str) {
        if let Some(workload) = self.workloads.remove(name) {
            let id = ObjectId::of(&workload.metadata);
            self.placement.core.remove_workload(&id.uid);
            self.queueing.remove_workload(&id);
        }
        self.settle();
    }

    /// Leaves its pods running, without an owner.
    fn orphan(&mut self, job: &str) {
        let is_its = |pod: &Value| pod["metadata"]["ownerReferences"][0]["name"] == job;
        for pod in self.pods.clone().into_values().filter(is_its) {
            self.put_pod(with(pod, owned_by(None)));
        }
        self.jobs.remove(job);
        self.placement.core.apply_owner_event(OwnerEvent::Deleted(job.into()));
        self.delete_workload(job);
    }

    /// What the job controller does once an evicted Job has no active pods, which does not mean that they are gone.
    fn release(&mut self, name: &str) {
        let mut workload = self.workloads[name].clone();
        workload.status.release_quota("Pending", "", None, self.clock());
        workload.status.conditions.set(new_condition(condition::REQUEUED, true, "Preempted", "", self.clock()));
        self.put_workload(workload);
        self.settle();
    }

    fn is(&self, workload: &str, kind: &str) -> bool {
        self.workloads[workload].status.conditions.is_true(kind)
    }

    fn edit_pod(&mut self, name: &str, change: Value) {
        self.put_pod(with(self.pods[name].clone(), change));
        self.settle();
    }

    fn remove_pod(&mut self, name: &str) {
        self.pods.remove(name);
        self.placement.core.remove_pod(&name.into());
        self.settle();
    }

    /// Creates a pod of this Job, and binds it.
    fn start(&mut self, name: &str, job: &str, fields: Value) -> String {
        self.put_pod(with(object(name, Some(("Job", job))), fields));
        self.bind(name, "a")
    }

    /// A held request is decided again after queueing's next turn.
    fn after_hold(&mut self, mut decide: impl FnMut(&mut PlacementFixture) -> String) -> String {
        let first = decide(&mut self.placement);
        if first != "hold QuotaPending" {
            return first;
        }
        self.settle();
        decide(&mut self.placement)
    }

    fn bind(&mut self, name: &str, node: &str) -> String {
        let request = binding(&self.pods[name], node);
        let answer = self.after_hold(|placement| placement.decide(&request));
        if answer == "allow" {
            let annotations = json!({CHARGED_TO_ANNOTATION: self.placement.core.charge_annotation(&request.pod)});
            self.edit_pod(name, json!({"metadata": {"annotations": annotations}, "spec": {"nodeName": node}}));
        }
        answer
    }

    fn create_on_node(&mut self, pod: Value) -> String {
        let pod = on("a", &pod);
        let new = BindPod::New { pod: Arc::new(parse(&pod)), creator: "tenant".into() };
        let request = BindRequest { pod: new, ..binding(&pod, "a") };
        let answer = self.after_hold(|placement| placement.decide(&request));
        if answer == "allow" {
            self.put_pod(pod);
            self.settle();
        }
        answer
    }

    /// Only asks the webhook.
    fn ask_to_resize(&mut self, name: &str, cpus: u32, dry_run: bool) -> String {
        let resized = parse(&with(self.pods[name].clone(), sized(cpus)));
        self.after_hold(|placement| match placement.core.decide_resize(&resized, dry_run, placement.now) {
            BindDecision::Allow(_) => "allow".into(),
            BindDecision::Hold(reason) => format!("hold {}", reason.code()),
            BindDecision::Refuse(reason) | BindDecision::ShadowAllow(reason) => reason.to_string(),
        })
    }

    fn resize(&mut self, name: &str, cpus: u32) -> String {
        let answer = self.ask_to_resize(name, cpus, false);
        if answer == "allow" {
            self.edit_pod(name, sized(cpus));
        }
        answer
    }

    /// As the ClusterQueue's status would give it.
    fn usage_of(&self, flavor: &str, resource: &str) -> f64 {
        let stats = self.queueing.queue_report(&"q".into()).unwrap().stats;
        stats.admitted.get(&(flavor.into(), resource.into())).map_or(0.0, |amount| amount.as_f64())
    }

    fn usage(&self) -> f64 {
        self.usage_of("plain", "cpu")
    }
}
