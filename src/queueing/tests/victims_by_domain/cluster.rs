//! Nodes of 2 × 4 GPUs in racks of two, with running jobs on the NUMA nodes that a test chooses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, from_value, json};

use crate::api::kueue::{HOSTNAME_LABEL, condition, new_condition, whole_seconds};
use crate::model::pod_info::PodInfo;
use crate::placement::{NodeObject, PlacementCore, PlacementSettings};
use crate::queueing::tests::fixture::{Job, QueueingFixture, group, job};
use crate::topology::DomainPath;

pub const GPU: &str = "example.com/gpu";
pub const GPUS_PER_NUMA_NODE: u32 = 4;
const NOW: Duration = Duration::from_secs(100_000);

pub struct GpuCluster {
    pub fixture: QueueingFixture,
    placement: PlacementCore,
    /// By node: the pod that has each GPU.
    holders: Vec<[Option<String>; 8]>,
    changed: BTreeSet<usize>,
}

fn containers(gpus: u32) -> Value {
    json!([{"name": "app", "resources": {"requests": {GPU: gpus}, "limits": {GPU: gpus}}}])
}

fn node_name(node: usize) -> String {
    format!("n{node:04}")
}

pub fn gpu_job(name: &str, queue: &str, pods: usize, gpus: u32) -> Job {
    job(name, queue, 0).pod(json!({"containers": containers(gpus)})).pod_set(json!({"name": "main", "count": pods}))
}

impl GpuCluster {
    pub fn new(config: &str, nodes: usize) -> Self {
        let fixture = QueueingFixture::with_config(config);
        let placement = PlacementCore::new(PlacementSettings::new(&fixture.config));
        let mut cluster =
            Self { fixture, placement, holders: vec![Default::default(); nodes], changed: (0..nodes).collect() };
        let levels = json!([{"nodeLabel": "rack"}, {"nodeLabel": HOSTNAME_LABEL}]);
        cluster.fixture.apply("Topology", "t", json!({"spec": {"levels": levels}}));
        cluster.add_flavor("f", json!({"pool": "p"}));
        cluster.fixture.stops_jobs = false;
        for node in 0..nodes {
            let name = node_name(node);
            let labels = json!({"pool": "p", "rack": format!("r{}", node / 2), HOSTNAME_LABEL: name});
            let status = json!({"allocatable": {GPU: "8"}, "conditions": [{"type": "Ready", "status": "True"}]});
            let node = from_value(json!({"metadata": {"name": name, "labels": labels}, "status": status})).unwrap();
            cluster.placement.set_node(&name.as_str().into(), Some(NodeObject::of(&node).unwrap()));
            cluster.placement.set_heartbeat(&name.as_str().into(), Some(NOW), NOW);
        }
        cluster
    }

    pub fn add_flavor(&mut self, name: &str, labels: Value) {
        self.fixture.apply("ResourceFlavor", name, json!({"spec": {"topologyName": "t", "nodeLabels": labels}}));
    }

    pub fn queue(&mut self, name: &str, gpus: usize, mut more: Value) {
        more["resourceGroups"] = json!([group(GPU, &format!("f={gpus}"))]);
        self.fixture.queue(name, "", more);
    }

    /// An admitted job with a pod on each of these NUMA nodes, which are numbered through the cluster.
    pub fn run(&mut self, name: &str, queue: &str, priority: i32, gpus: u32, numa_nodes: &[usize]) {
        self.run_in("f", name, queue, priority, gpus, numa_nodes);
    }

    pub fn run_in(&mut self, flavor: &str, name: &str, queue: &str, priority: i32, gpus: u32, numa_nodes: &[usize]) {
        let mut hosts = BTreeMap::<_, u32>::new();
        for (index, numa_node) in numa_nodes.iter().enumerate() {
            let (pod, node) = (format!("{name}/{index}"), numa_node / 2);
            let free = self.holders[node][numa_node % 2 * 4..][..4].iter_mut().filter(|holder| holder.is_none());
            assert_eq!(free.take(gpus as usize).map(|holder| *holder = Some(pod.clone())).count(), gpus as usize);
            let metadata = json!({
                "namespace": "team", "name": pod, "uid": pod,
                "labels": {"kueue.x-k8s.io/podset": "main", "job": name}, "annotations": {"kueue.x-k8s.io/workload": name},
            });
            let spec = json!({"nodeName": node_name(node), "containers": containers(gpus)});
            let pod = json!({"metadata": metadata, "spec": spec, "status": {"startTime": "2030-01-01T00:00:00Z"}});
            self.placement.set_pod(PodInfo::of(&from_value(pod).unwrap()), NOW);
            self.changed.insert(node);
            let path = DomainPath([(HOSTNAME_LABEL.into(), node_name(node).into())].into());
            *hosts.entry(path).or_default() += 1;
        }
        let assignment = json!({
            "name": "main", "count": numa_nodes.len(), "flavors": {GPU: flavor},
            "resourceUsage": {GPU: gpus * numa_nodes.len() as u32},
            "topologyAssignment": DomainPath::assignment(&Vec::from_iter(hosts)),
        });
        let conditions = [condition::QUOTA_RESERVED, condition::ADMITTED]
            .map(|kind| new_condition(kind, true, kind, "", whole_seconds(self.fixture.now).0));
        let status =
            json!({"admission": {"clusterQueue": queue, "podSetAssignments": [assignment]}, "conditions": conditions});
        self.fixture
            .add(gpu_job(name, queue, numa_nodes.len(), gpus).priority(priority).with(json!({"status": status})));
    }

    /// Ends the job's pods, and with them the job.
    pub fn end(&mut self, name: &str) {
        for (node, holders) in self.holders.iter_mut().enumerate() {
            for holder in holders {
                if let Some(pod) = holder.take_if(|pod| pod.split('/').next() == Some(name)) {
                    self.placement.remove_pod(&pod.as_str().into());
                    self.changed.insert(node);
                }
            }
        }
        self.fixture.stop(name);
        self.fixture.delete(name);
        self.settle();
    }

    pub fn submit(&mut self, job: Job) {
        self.settle();
        self.fixture.add(job);
        self.settle();
    }

    fn settle(&mut self) {
        for node in std::mem::take(&mut self.changed) {
            let mut by_pod = BTreeMap::<_, Vec<_>>::new();
            for (gpu, pod) in self.holders[node].iter().enumerate().filter_map(|(gpu, pod)| Some((gpu, pod.as_ref()?)))
            {
                by_pod.entry(pod).or_default().push(gpu.to_string());
            }
            let pods = by_pod.into_iter().map(|(pod, gpus)| {
                (pod.clone(), json!({"state": "Admitted", "containers": {"app": {"devices": {GPU: gpus}}}}))
            });
            let devices = (0..8).map(|gpu| json!({"id": gpu.to_string(), "numa": [gpu / 4], "healthy": true}));
            let report = json!({
                "settings": {"topologyPolicy": "single-numa-node", "topologyScope": "pod", "cpuPolicy": "none", "memoryPolicy": "None"},
                "numaNodes": ([0, 1].map(|id| json!({"id": id, "cores": [{"cpus": id.to_string(), "socket": id}]}))),
                "devices": {GPU: {"devices": devices.collect::<Value>()}},
                "pods": pods.collect::<Value>(),
            });
            self.placement.set_report(&node_name(node).into(), Some(Arc::new(from_value(report).unwrap())), NOW);
        }
        self.fixture.queues.apply_node_delta(self.placement.take_node_delta(NOW));
        self.fixture.wait(2);
    }

    pub fn evicted(&self) -> Vec<String> {
        self.fixture.workloads.iter().filter(|(_, it)| it.is_evicted()).map(|(name, _)| name.clone()).collect()
    }

    /// Ends the victims one by one, and checks that no other goes meanwhile and that the preemptor then starts.
    #[track_caller]
    pub fn finish_preemption(&mut self, preemptor: &str, mut victims: Vec<String>, case: &str) {
        while let Some(victim) = victims.pop() {
            assert!(!self.fixture.running().contains(&preemptor), "{victim} was needless: {case}");
            self.end(&victim);
            assert!(self.evicted().iter().all(|name| victims.contains(name)), "more went after {victim}: {case}");
        }
        assert!(self.fixture.running().contains(&preemptor), "{}: {case}", self.fixture.message(preemptor));
    }
}
