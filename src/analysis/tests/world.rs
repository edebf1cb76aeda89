//! A small GPU cluster that runs. The server's queueing core admits its jobs. Its Job controller, scheduler and kubelets
//! are written here, and share no code with the tools that they judge.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::{input, job, kueue, node, with, workload_of};
use crate::analysis::cluster::Simulation;
use crate::analysis::explain::{Explanation, WhatIf, explain};
use crate::analysis::jobs::{SubmitResult, submissions};
use crate::analysis::{ClusterModel, RawManifest, ReadPermissions, ResourceKind, WorkloadPhase};
use crate::api::json::{items, text};
use crate::api::kueue::{Workload, label};

pub const GPU: &str = "example.com/gpu";
pub const HOST: &str = "kubernetes.io/hostname";

/// Two NUMA nodes, with 7 and 8 CPUs and with 4 GPUs each, under single-numa-node.
pub fn gpu_node(name: &str, rack: &str) -> Vec<Value> {
    let mut objects = node(name, rack);
    objects[0]["status"]["allocatable"][GPU] = json!(8);
    let devices: Vec<_> =
        (0..8).map(|id| json!({"id": format!("gpu{id}"), "numa": [id / 4], "healthy": true})).collect();
    objects[1]["spec"]["devices"] = json!({GPU: {"devices": devices}});
    objects
}

/// A ClusterQueue and a LocalQueue of one name, with ample CPUs and memory. `gpus` is the quota without its name.
pub fn gpu_queue(name: &str, gpus: Value, more: Value) -> Vec<Value> {
    let ample = [("cpu", "1000"), ("memory", "1Ti")].map(|(name, quota)| json!({"name": name, "nominalQuota": quota}));
    let flavor = json!({"name": "standard", "resources": [ample[0], ample[1], with(gpus, json!({"name": GPU}))]});
    let group = json!({"coveredResources": ["cpu", "memory", GPU], "flavors": [flavor]});
    let spec = with(json!({"namespaceSelector": {}, "resourceGroups": [group]}), more);
    vec![kueue("ClusterQueue", name, spec), kueue("LocalQueue", name, json!({"clusterQueue": name}))]
}

/// The flavor `standard`, for the nodes of the zone east.
pub fn flavor(has_topology: bool) -> Vec<Value> {
    let levels = json!({"levels": [{"nodeLabel": "example.com/rack"}, {"nodeLabel": HOST}]});
    let spec =
        json!({"nodeLabels": {"topology.kubernetes.io/zone": "east"}, "topologyName": has_topology.then_some("racks")});
    let flavor = kueue("ResourceFlavor", "standard", spec);
    [flavor].into_iter().chain(has_topology.then(|| kueue("Topology", "racks", levels))).collect()
}

/// Each pod has one CPU.
pub fn gpu_job(name: &str, queue: &str, pods: u32, gpus: u32) -> Value {
    let mut job = job(name, queue, pods, 1);
    job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"][GPU] = json!(gpus);
    job
}

#[derive(Clone)]
pub struct World {
    pub cluster: ClusterModel,
    /// The Jobs' manifests, by name.
    pub jobs: BTreeMap<String, Value>,
    /// By the pod's UID: its node, and the ids of its CPUs and GPUs.
    held: BTreeMap<String, (String, [Vec<u64>; 2])>,
    /// For the order of pods, and for their nodes. Without it, each goes to the first node that takes it.
    pub random: Option<fastrand::Rng>,
    pods_made: usize,
}

impl World {
    pub fn new(objects: &[Vec<Value>]) -> Self {
        let (jobs, held, random, pods_made) = Default::default();
        Self { cluster: input(&objects.concat()).cluster.lacking_nodes(false), jobs, held, random, pods_made }
    }

    pub fn all(&self, kind: ResourceKind) -> Vec<Value> {
        self.cluster.store().all(kind).map(RawManifest::value).collect()
    }

    pub fn edit(&mut self, kind: ResourceKind, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut object = self.all(kind).into_iter().find(|it| it["metadata"]["name"] == name).unwrap();
        edit(&mut object);
        self.cluster.put(RawManifest::of(&object));
    }

    pub fn patch(&mut self, kind: ResourceKind, name: &str, patch: Value) {
        self.edit(kind, name, |object| json_patch::merge(object, &patch));
        self.settle();
    }

    fn workload_for(&self, job: &Value) -> Workload {
        match submissions(&self.cluster.emptied(), &[RawManifest::of(job)]).pop() {
            Some((_, SubmitResult::Queued(mut workloads))) => workloads.remove(0),
            _ => panic!("{job} is not queued"),
        }
    }

    /// The manifest with its priority class taken out, and the value of that.
    fn without_class(&self, job: &Value) -> (Value, i32) {
        let class = self.cluster.store().get(
            ResourceKind::WorkloadPriorityClass,
            "",
            text(&job["metadata"]["labels"][label::PRIORITY_CLASS]),
        );
        let plain = with(job.clone(), json!({"metadata": {"labels": {label::PRIORITY_CLASS: null}}}));
        (plain, class.map_or(0, |class| class.value()["value"].as_i64().unwrap() as i32))
    }

    pub fn submit(&mut self, mut job: Value) {
        job["metadata"]["namespace"] = job["metadata"]["namespace"].as_str().unwrap_or("team").into();
        self.cluster.set_time(self.cluster.now() + Duration::from_secs(3));
        let (plain, priority) = self.without_class(&job);
        let mut workload = self.workload_for(&plain);
        workload.spec.priority = Some(priority);
        workload.metadata.uid = Some(format!("{:08x}", self.cluster.now().as_second()));
        workload.metadata.creation_timestamp = Some(crate::api::kueue::whole_seconds(self.cluster.now()));
        self.cluster.put(RawManifest::of_workload(&workload));
        self.jobs.insert(text(&job["metadata"]["name"]).into(), job);
        self.settle();
    }

    /// As the job controller has a waiting job's Workload follow it.
    pub fn update(&mut self, job: Value) {
        let name = text(&job["metadata"]["name"]).to_owned();
        let (plain, priority) = self.without_class(&job);
        let spec = with(json!(self.workload_for(&plain).spec), json!({"priority": priority, "active": null}));
        self.jobs.insert(name.clone(), job);
        self.patch(ResourceKind::Workload, &workload_of(&self.cluster, &name).name, json!({"spec": spec}));
    }

    pub fn delete(&mut self, job: &str) {
        let key = workload_of(&self.cluster, job);
        for pod in self.pods_of(job) {
            self.cluster.remove(&RawManifest::of(&pod).key);
        }
        self.cluster.remove(&ResourceKind::Workload.key(&key.namespace, &key.name));
        self.jobs.remove(job);
        self.settle();
    }

    pub fn pods_of(&self, job: &str) -> Vec<Value> {
        self.all(ResourceKind::Pod)
            .into_iter()
            .filter(|it| it["metadata"]["ownerReferences"][0]["name"] == job)
            .collect()
    }

    pub fn is_admitted(&self, job: &str) -> bool {
        self.cluster.store().workloads()[&workload_of(&self.cluster, job)].phase == WorkloadPhase::Admitted
    }

    pub fn runs(&self, job: &str) -> bool {
        self.is_admitted(job) && self.pods_of(job).iter().all(|pod| pod["spec"]["nodeName"].is_string())
    }

    pub fn settle(&mut self) {
        self.report();
        let mut simulation = Simulation::new(self.cluster.clone());
        simulation.run_until_stable();
        // Only the objects are kept, as by an API server.
        self.cluster = simulation.cluster.emptied();
        self.cluster.put_all(simulation.cluster.store().objects().values().cloned().collect());
        for job in self.jobs.keys().cloned().collect::<Vec<_>>() {
            if self.is_admitted(&job) && self.pods_of(&job).is_empty() {
                self.create_pods(&job);
            }
        }
        self.report();
        let mut pending = self.all(ResourceKind::Pod);
        pending.retain(|pod| pod["spec"]["nodeName"].is_null());
        self.random.iter_mut().for_each(|random| random.shuffle(&mut pending));
        pending.into_iter().for_each(|pod| self.schedule(pod));
        self.report();
    }

    fn create_pods(&mut self, job: &str) {
        let workload = self.cluster.store().workload(&workload_of(&self.cluster, job)).unwrap();
        let assignment = &workload.status.admission.as_ref().unwrap().pod_set_assignments[0];
        let hosts: Vec<_> = match &assignment.topology_assignment {
            Some(topology) => {
                topology.domains().flat_map(|it| vec![it.values.last().cloned(); it.count as usize]).collect()
            }
            None => vec![None; assignment.count.unwrap() as usize],
        };
        for host in hosts {
            self.pods_made += 1;
            let (name, of) = (format!("{job}-{}", self.pods_made), &workload.metadata);
            let metadata = json!({
                "namespace": of.namespace, "name": name, "uid": name, "ownerReferences": of.owner_references,
                "labels": {label::POD_SET: "main"}, "annotations": {"kueue.x-k8s.io/workload": of.name},
            });
            let spec = json!({"nodeSelector": {"topology.kubernetes.io/zone": "east", HOST: host}});
            let status = json!({"phase": "Pending", "qosClass": "Guaranteed"});
            let added =
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status});
            self.cluster.put(RawManifest::of(&with(self.jobs[job]["spec"]["template"].clone(), added)));
        }
    }

    /// The ids that the kubelet would give the pod: those of the first NUMA node that has enough.
    fn allocation(&self, node: &Value, pod: &Value) -> Option<[Vec<u64>; 2]> {
        let (spec, name) = (&pod["spec"], &node["metadata"]["name"]);
        let is_selected = spec["nodeSelector"]
            .as_object()
            .into_iter()
            .flatten()
            .all(|(key, value)| node["metadata"]["labels"][key] == *value);
        let is_tolerated = |taint: &Value| items(&spec["tolerations"]).iter().any(|it| it["key"] == taint["key"]);
        let is_open = node["spec"]["unschedulable"] != true && node["status"]["conditions"][0]["status"] == "True";
        if !(is_selected && is_open && items(&node["spec"]["taints"]).iter().all(is_tolerated)) {
            return None;
        }
        let wanted = ["cpu", GPU].map(|it| {
            spec["containers"][0]["resources"]["limits"][it].to_string().trim_matches('"').parse::<usize>().unwrap_or(0)
        });
        [[1..8, 0..4], [8..16, 4..8]].into_iter().find_map(|ids| {
            let taken = [0, 1].map(|kind| {
                let is_free = |id: &u64| !self.held.values().any(|(on, held)| *name == **on && held[kind].contains(id));
                ids[kind].clone().filter(is_free).take(wanted[kind]).collect::<Vec<_>>()
            });
            (taken.each_ref().map(Vec::len) == wanted).then_some(taken)
        })
    }

    pub fn schedule(&mut self, pod: Value) {
        let nodes = self.all(ResourceKind::Node);
        let mut fits: Vec<_> =
            nodes.iter().filter_map(|it| Some((text(&it["metadata"]["name"]), self.allocation(it, &pod)?))).collect();
        self.random.iter_mut().for_each(|random| random.shuffle(&mut fits));
        let Some((node, ids)) = fits.into_iter().next() else { return };
        self.held.insert(text(&pod["metadata"]["uid"]).into(), (node.into(), ids));
        self.cluster
            .put(RawManifest::of(&with(pod, json!({"spec": {"nodeName": node}, "status": {"phase": "Running"}}))));
    }

    /// As the agents would.
    fn report(&mut self) {
        let pods = self.all(ResourceKind::Pod);
        let pod = |uid: &str| pods.iter().find(|pod| pod["metadata"]["uid"] == uid);
        self.held.retain(|uid, _| pod(uid).is_some());
        for mut report in self.all(ResourceKind::NodeReport) {
            let here = self.held.iter().filter(|(_, (node, _))| report["metadata"]["name"] == **node);
            let entries = here.map(|(uid, (_, [cpus, gpus]))| {
                let cpus = cpus.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
                let devices = json!({GPU: (!gpus.is_empty()).then(|| gpus.iter().map(|id| format!("gpu{id}")).collect::<Vec<_>>())});
                let containers = json!({"app": {"cpus": cpus, "devices": with(json!({}), devices)}});
                let namespace = &pod(uid).unwrap()["metadata"]["namespace"];
                (uid.clone(), json!({"namespace": namespace, "name": uid, "state": "Admitted", "containers": containers}))
            });
            report["spec"]["pods"] = Value::Object(entries.collect());
            self.cluster.put(RawManifest::of(&report));
        }
    }

    /// What `berth why` reads with these rights.
    pub fn seen_with(&self, permissions: ReadPermissions) -> ClusterModel {
        let is_seen =
            |it: &&RawManifest| it.key.resource_kind().is_some_and(|kind| permissions.has(kind, &it.key.namespace));
        let objects = self.cluster.store().objects().values().filter(is_seen).cloned();
        let objects = objects.chain(self.jobs.values().map(RawManifest::of)).collect();
        let mut cluster =
            ClusterModel::new(self.cluster.config().clone(), self.cluster.now(), permissions).reading_leases(false);
        cluster.put_all(objects);
        cluster
    }

    pub fn why(&self, job: &str) -> Explanation {
        why_in(self.seen_with(ReadPermissions::default()), job)
    }
}

/// The rights of `kueue-batch-user-role` in the namespace `team`, and to read these kinds there.
pub fn tenant(more: &[ResourceKind]) -> ReadPermissions {
    let is_own = |kind| matches!(kind, ResourceKind::LocalQueue | ResourceKind::Workload) || more.contains(&kind);
    let limited = ResourceKind::ALL.iter().map(|kind| (*kind, is_own(*kind).then(|| "team".into())));
    ReadPermissions { limited: limited.collect(), lacks_config: true, knows_config: false }
}

pub fn why_in(mut cluster: ClusterModel, job: &str) -> Explanation {
    let key = workload_of(&cluster, job);
    let snapshot = cluster.snapshot();
    let mut explanation = explain(&snapshot, &key, None).unwrap();
    if let Some(what_if) = WhatIf::new(&snapshot, &key) {
        explanation.add_suggestions(what_if.suggest());
    }
    explanation
}
